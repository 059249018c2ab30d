"""Rotations of a cluster with workloads of every sort. Each test starts where the last ended."""

import json
from collections import Counter

import pytest

from lab import Lab, install_etcd
from lab.certs import install_stock_certs
from lab.host import CERT_DIR as ETCD_CERT_DIR
from lab.kubernetes import CERT_DIR, CONFIG_DIR, PATIENCE, Kubernetes
from lab.shell import wait_for
from lab.stories import CILIUM_ON_ETCD, fingerprints, refusal

pytestmark = pytest.mark.slow

ROTATE = "rotate_kube_ca.yml"
VARIABLES = {
    "etcd_deployment_type": "kubeadm",
    "kube_asymmetric_encryption_algorithm": "ECDSA-P256",
    "kube_certs_allow_outage": True,
}
LEFT = {"bare", "batch", "scratch", "guarded"}
PODS = 12


def pod(**more):
    probe = {"tcpSocket": {"host": "127.0.0.1", "port": 22}, "periodSeconds": 2}
    return {
        "hostNetwork": True,
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "main", "image": "lab.invalid/pause:lab", "readinessProbe": probe}],
        **more,
    }


def workload(cluster, kind, name, template=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": template or pod()}
    cluster.create(kind, name, "apps/v1", spec={"selector": {"matchLabels": labels}, "template": template, **spec})


def pods(cluster):
    """Those that are Ready and are no part of the control plane, as {uid: app}."""
    listed = json.loads(cluster.kubectl("get", "pods", "--selector=app", "--output=json").stdout)["items"]
    return {
        item["metadata"]["uid"]: item["metadata"]["labels"]["app"]
        for item in listed
        if "deletionTimestamp" not in item["metadata"]
        and any(c["type"] == "Ready" and c["status"] == "True" for c in item["status"].get("conditions", []))
    }


@pytest.fixture(scope="module")
def lab():
    with Lab(["cp1"]) as lab:
        lab.inventory(["cp1"], ["cp1"], variables=VARIABLES | {"certs_result_file": lab.dir / "result.json"})
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    # Without a network the node is not Ready, and each new controller manager marks its pods unready.
    network = {"cniVersion": "0.3.1", "name": "lab", "plugins": [{"type": "loopback"}]}
    lab["cp1"].write("/etc/cni/net.d/lab.conflist", json.dumps(network))
    cluster = Kubernetes([lab["cp1"]], controllers=["*"]).up()
    cluster.kubectl("wait", "node/cp1", "--for=condition=Ready", f"--timeout={PATIENCE}s")

    wait_for("the account", lambda: "default" in cluster.kubectl("get", "serviceaccounts").stdout, PATIENCE)
    workload(cluster, "DaemonSet", "driver", updateStrategy={"type": "OnDelete"})
    workload(cluster, "StatefulSet", "vault", replicas=2, updateStrategy={"type": "OnDelete"})
    workload(cluster, "StatefulSet", "guarded", updateStrategy={"rollingUpdate": {"partition": 1}})
    workload(cluster, "Deployment", "single")
    workload(cluster, "Deployment", "pair", replicas=2)
    workload(cluster, "Deployment", "scratch", pod(volumes=[{"name": "data", "emptyDir": {}}]))
    workload(cluster, "ReplicaSet", "plain")
    workload(cluster, "Deployment", "paused")
    cluster.create("Pod", "bare", spec=pod())
    job = {"metadata": {"labels": {"app": "batch"}}, "spec": pod(restartPolicy="Never")}
    cluster.create("Job", "batch", "batch/v1", spec={"template": job})
    for name in ("guarded", "pair"):
        budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}}
        cluster.create("PodDisruptionBudget", name, "policy/v1", spec=budget)
    for name in ("single", "pair", "vault"):
        cluster.create("Service", name, spec={"selector": {"app": name}, "ports": [{"port": 22}]})
    wait_for("the pods", lambda: len(pods(cluster)) == PODS, PATIENCE)
    cluster.kubectl("rollout", "pause", "deployment/paused")
    return cluster


def result(lab):
    return json.loads((lab.dir / "result.json").read_text())


def run_listed_commands(lab, cluster):
    for dependent in result(lab)["dependents"]:
        cluster.first.run(dependent["command"], timeout=PATIENCE)


def watch_endpoints(host):
    watch = f"kubectl --kubeconfig={CONFIG_DIR}/admin.conf get endpointslices -l app --watch --no-headers"
    fields = ("targetRef.uid", "conditions.ready", "conditions.terminating")
    columns = ",".join([":.metadata.labels.app", *(f":.endpoints[*].{field}" for field in fields)])
    host.run(
        "systemd-run", "sh", "-c", f"while sleep 1; do {watch} -o 'custom-columns={columns}' >>/root/endpoints; done"
    )


def assert_no_eviction_left_a_service_unserved(host):
    """A restart of the only kubelet makes all of a service's pods unready. But then none is ending, and none is new."""
    seen = [line.split() for line in host.path("/root/endpoints").read_text().splitlines()]
    assert {service for service, _, _, ending in seen if "true" in ending} == {"single", "pair", "vault"}
    were_ready, gaps = set(), Counter()
    for service, uids, ready, ending in seen:
        were_ready |= {uid for uid, state in zip(uids.split(","), ready.split(","), strict=True) if state == "true"}
        if "true" not in ready:
            assert "true" not in ending, service
            assert set(uids.split(",")) <= were_ready, service
            gaps[service] += 1
    kubelet_starts = host.run("journalctl --unit=kubelet _PID=1").stdout.count("Started")
    assert max(gaps.values(), default=0) < kubelet_starts


def test_once_the_listed_commands_have_run_nothing_is_listed_again(lab, cluster):
    before, account_key = pods(cluster), {"kube_certs_rotate": "sa"}
    assert refusal(lab.playbook(ROTATE, extra_vars=account_key, may_fail=True)) == "dependents_remain"
    assert pods(cluster) == before

    run_listed_commands(lab, cluster)
    cluster.create("Pod", "bare", spec=pod())
    wait_for("new pods", lambda: len(now := pods(cluster)) == PODS and not now.keys() & before.keys(), PATIENCE)

    lab.playbook(ROTATE, extra_vars=account_key)
    assert result(lab)["dependents"] == []


def test_a_rotation_evicts_what_comes_back_and_names_the_rest(lab, cluster):
    host, before = cluster.first, pods(cluster)
    watch_endpoints(host)
    evict = {
        "kube_certs_restart_pods": True,
        "kube_certs_rotate_from": fingerprints(host.path(f"{CERT_DIR}/ca.crt"))[0],
    }

    stopped = lab.playbook(ROTATE, extra_vars=evict, may_fail=True)

    assert refusal(stopped) == "dependents_remain", stopped
    assert {app for uid, app in pods(cluster).items() if uid in before} == LEFT
    assert len(pods(cluster)) == PODS
    assert result(lab)["pods_evicted"] == PODS - len(LEFT)
    assert {entry["who"].split("/")[2].split("-")[0] for entry in result(lab)["dependents"]} == LEFT
    assert any("guarded: its disruption budget" in warning for warning in result(lab)["warnings"])

    cluster.kubectl("delete", "pod/bare", "job/batch", "deployment/scratch", "poddisruptionbudget/guarded")
    lab.playbook(ROTATE, extra_vars=evict)

    assert result(lab)["dependents"] == []
    assert not host.path(f"{CERT_DIR}/ca-cross.crt").exists()
    assert_no_eviction_left_a_service_unserved(host)
    assert not lab.playbook(ROTATE, extra_vars=evict).changed


def test_a_rotation_of_etcds_ca_evicts_a_network_plugin_that_uses_etcd():
    with Lab(["cp1"]) as lab:
        (host,), etcd = lab, install_etcd(lab, ["cp1"])
        install_stock_certs(lab, lab)
        etcd.start()
        host.run(f"""
            mkdir -p /etc/cilium/certs; cd {ETCD_CERT_DIR}
            ln ca.pem /etc/cilium/certs/ca_cert.crt
            ln node-cp1.pem /etc/cilium/certs/cert.crt
            ln node-cp1-key.pem /etc/cilium/certs/key.pem
        """)
        cluster = Kubernetes(lab, etcd=lab, controllers=["*"]).up()
        consent = dict.fromkeys(("etcd_certs_allow_outage", "kube_certs_restart_pods"), True)
        settings = {"etcd_certs_key_type": "ecdsa", "certs_result_file": lab.dir / "result.json"}
        lab.inventory(["cp1"], ["cp1"], variables=CILIUM_ON_ETCD | consent | settings)
        workload(
            cluster, "DaemonSet", "cilium", pod(volumes=[{"name": "etcd", "hostPath": {"path": "/etc/cilium/certs"}}])
        )
        workload(cluster, "Deployment", "other")
        wait_for("the pods", lambda: len(pods(cluster)) == 2, PATIENCE)
        before = pods(cluster)

        lab.playbook("rotate_etcd_ca.yml")

        assert result(lab)["pods_evicted"] == 3
        assert {app: uid in before for uid, app in pods(cluster).items()} == {"cilium": False, "other": True}
