"""Someone has left with a copy of a control plane. The tests run in order, on one whole cluster."""

import json
import re
from functools import partial

import pytest

from cluster.mirror import SHELL_IMAGE
from cluster.node import Nodes
from cluster.test_lifecycle import NEW, assert_works, certificates, faults
from cluster.whole import PATIENCE, WholeCluster
from kube import story
from kube.traffic import Traffic
from lab.kubernetes import CERT_DIR
from lab.shell import wait_for
from lab.stories import fingerprints, refusal

CONTROL_PLANES, NODES = ["node1", "node2"], ["node1", "node2", "node3"]

# Both read their CA once, as client-go does. A refused connection is tried again, on whichever API server comes next.
CALLER = """
    account=/var/run/secrets/kubernetes.io/serviceaccount; cp $account/ca.crt /tmp; first=$(cat $account/token)
    while sleep 1; do
      curl --silent --output /dev/null --write-out '%%{http_code} %%{errormsg}\\n' --cacert /tmp/ca.crt \
        --connect-timeout 2 --max-time 20 --oauth2-bearer "%s" https://$KUBERNETES_SERVICE_HOST/api
    done
"""
CALLERS = {"reloads": CALLER % "$(cat $account/token)", "reads-once": CALLER % "$first"}

STEAL = """
    set -e; mkdir /root/stolen; cd /root/stolen; cp -rL /etc/kubernetes/ssl /etc/kubernetes/*admin.conf .
    cp -rL /etc/ssl/etcd/ssl etcd; cp -L /var/lib/kubelet/pki/kubelet-client-current.pem kubelet.pem
    cat ssl/front-proxy-client.crt ssl/front-proxy-client.key >proxy.pem
    for name in admin super-admin; do
      sed -n 's/.*client-.*-data: //p' $name.conf | while read -r part; do echo $part | base64 -d; done >$name.pem
    done
    openssl req -x509 -nodes -CA ssl/ca.crt -CAkey ssl/ca.key -subj /O=system:masters/CN=eve \
      -addext basicConstraints=CA:FALSE -keyout eve.key -out eve.crt
    cat eve.crt eve.key >forged.pem; kubectl create token default --duration=8h >token
"""
LOGINS = {name: f"--cert {name}.pem" for name in ("admin", "super-admin", "kubelet", "forged")}
LOGINS |= {"front proxy": "--cert proxy.pem -H 'X-Remote-User: eve'", "token": "--oauth2-bearer $(cat token)"}


@pytest.fixture(scope="module")
def cluster():
    with Nodes([]) as lab:
        cluster = WholeCluster(lab)
        cluster.inventory(etcd=NODES, control_plane=CONTROL_PLANES, workers=["node3"])
        cluster.set(kubeconfig_localhost=True)
        cluster.install()
        cluster.run("cluster.yml")
        for name, script in CALLERS.items():
            cluster.kubectl("create", "deployment", name, f"--image={SHELL_IMAGE}", "--", "sh", "-c", script)
        cluster.kubectl("rollout", "status", "deployment", f"--timeout={PATIENCE}s")
        lab["node1"].run(STEAL)
        yield cluster


def doors_open_to_the_copy(cluster):
    def curl(options):
        return cluster.lab["node1"].run(f"cd /root/stolen; curl -sk --max-time 30 {options}", check=False).stdout

    found = set()
    for host in cluster.control_planes:
        for name, login in LOGINS.items():
            answer = json.loads(curl(f"{login} https://{host.ip}:6443/api"))
            if answer.get("code") != 401:
                assert answer["kind"] == "APIVersions", answer
                found.add(f"{name} on {host}")
    for name in NODES:
        pair = "--cert etcd/node-node1.pem --key etcd/node-node1-key.pem"
        if "etcdserver" in curl(f"{pair} https://{cluster.lab[name].ip}:2379/version"):
            found.add(f"etcd on {name}")
    return found


def answers_to(cluster, caller):
    """What a pod has been told, leaving out a server that was away or still starting."""
    logs = partial(cluster.kubectl, "logs", f"deployment/{caller}")
    logs(check=False)  # An API server drops the connection on which it first uses a new login for kubelets.
    lines = logs().stdout.splitlines()
    return {line.strip() for line in lines if not line.startswith(("000", "503")) or "SSL certificate" in line}


def restart(cluster, listing, but=None):
    """Run the commands that a run printed."""
    for namespace, workload in set(re.findall(r"kubectl -n (\S+) rollout restart ([\w/-]+)", listing)):
        if workload != but:
            cluster.kubectl("-n", namespace, "rollout", "restart", workload)
            cluster.kubectl("-n", namespace, "rollout", "status", workload, f"--timeout={PATIENCE}s")


def ready_since(cluster):
    path = '{.items[*].status.conditions[?(@.type=="Ready")].lastTransitionTime}'
    return cluster.kubectl("get", "nodes", f"--output=jsonpath={path}").stdout


def test_rotate_all_shuts_the_copy_out_under_writes(cluster):
    lab = cluster.lab
    assert len(doors_open_to_the_copy(cluster)) == 15
    old_keys, ready = story.keys_in_use(lab), ready_since(cluster)
    begin = {"kube_certs_rotate_from": fingerprints(lab["node1"].path(f"{CERT_DIR}/ca.crt"))[0]}

    with Traffic(lab, cluster.control_planes) as traffic:
        stopped = lab.playbook("rotate_all.yml", "--become", extra_vars=begin, may_fail=True)
        assert refusal(stopped) == "dependents_remain", stopped
        assert "rollout restart deployment/reads-once" in stopped.output
        assert answers_to(cluster, "reads-once") == {"200"}
        restart(cluster, stopped.output, but="deployment/reloads")
        run = lab.playbook("rotate_all.yml", "--become", extra_vars=begin | {"kube_certs_rotate_now": True})

    print(f"{len(traffic.acknowledged)} writes, longest gap {traffic.longest_gap:.1f} s")
    assert traffic.faults == []
    assert traffic.lost(cluster.kubectl("get", "configmaps", "--output=name").stdout) == []
    assert traffic.most_down["API server"] == 1
    assert ready_since(cluster) == ready
    assert answers_to(cluster, "reloads") == {"200"}
    assert doors_open_to_the_copy(cluster) == set()
    assert [name for key, name in story.keys_in_use(lab).items() if key in old_keys] == []

    restart(cluster, run.output)
    wait_for("the old pods to end", lambda: "Terminating" not in cluster.kubectl("get", "pods", "-A").stdout, PATIENCE)
    lab.playbook("rotate_kube_ca.yml", "--become", extra_vars={"kube_certs_rotate_until": "finish"})
    assert faults(cluster) == set()
    assert_works(cluster, NEW, NODES)
    artifact = (lab.inventory_file.parent / "artifacts/admin.conf").read_text()
    lab["node1"].run("cat >/root/artifact && kubectl --kubeconfig=/root/artifact get --raw=/api", stdin=artifact)


def test_kubeadm_is_content_and_a_kubelet_renews_its_own_login(cluster):
    signer, worker = cluster.lab["node1"], cluster.lab["node3"]
    for host in cluster.control_planes:
        story.assert_a_year_is_left(host)
    user = "--client-name system:node:node3 --org system:nodes --validity-period 150s"
    config = signer.run(f"kubeadm kubeconfig user {user}").stdout
    short = story.field_of(config, "client-certificate") + story.field_of(config, "client-key")
    worker.run(f"cat >{story.KUBELET_CURRENT} && systemctl restart kubelet", stdin=short)

    wait_for("a new login", lambda: worker.run("cat", story.KUBELET_CURRENT).stdout != short, PATIENCE)

    assert re.search(r"kubelet-client-\d{4}-", worker.run("readlink", story.KUBELET_CURRENT).stdout)
    worker.run("openssl", "verify", "-CAfile", f"{CERT_DIR}/ca.crt", story.KUBELET_CURRENT)


def test_cluster_yml_changes_no_certificate_and_scale_yml_adds_a_worker(cluster):
    files = certificates(cluster)
    cluster.run("cluster.yml")
    assert certificates(cluster) == files

    cluster.inventory(etcd=NODES, control_plane=CONTROL_PLANES, workers=["node3", "node4"])
    cluster.run("scale.yml", limit="node4")
    assert_works(cluster, NEW, [*NODES, "node4"])


def test_cluster_yml_between_phases_does_no_harm(cluster):
    cluster.lab.playbook("rotate_kube_ca.yml", "--become", extra_vars={"kube_certs_rotate_until": "reissue"})
    files = certificates(cluster)

    cluster.run("cluster.yml")

    assert certificates(cluster) == files
    assert_works(cluster, NEW, [*NODES, "node4"])
