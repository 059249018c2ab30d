"""One command shuts out someone with a copy of a hardened control plane. The tests run in order."""

import base64
import json
import re
import signal
from collections import Counter

import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cluster import secretbox
from cluster.hardened import CONTROL_PLANES, NODES, hardened
from cluster.mirror import SHELL_IMAGE
from cluster.test_lifecycle import NEW, assert_works, certificates, faults
from cluster.test_rotation import LOGINS, STEAL
from cluster.whole import PATIENCE
from kube import story
from kube.traffic import TrafficAndServices
from lab.host import CERT_DIR as ETCD_DIR
from lab.kubernetes import CERT_DIR, KUBEADM_CONFIG
from lab.shell import wait_for
from lab.stories import fingerprints

ENCRYPTION = f"{CERT_DIR}/secrets_encryption.yaml"
UPLOAD = f"kubeadm init phase upload-certs --upload-certs --config {KUBEADM_CONFIG}"
STEAL_MORE = f"""
    cp {KUBEADM_CONFIG} .; kubeadm token create >bootstrap
    kubectl get secret legacy --output=jsonpath={{.data.token}} | base64 -d >legacy
"""
BEARERS = {f"{name} token": f"--oauth2-bearer $(cat {name})" for name in ("legacy", "bootstrap")}

# A service on two nodes, with a budget, whose pods have a token and a probe.
WORKLOAD = f"""
apiVersion: apps/v1
kind: Deployment
metadata: {{name: shop}}
spec:
  replicas: 2
  selector: &selector {{matchLabels: {{app: shop}}}}
  template:
    metadata: {{labels: {{app: shop}}}}
    spec:
      terminationGracePeriodSeconds: 1
      tolerations: [{{operator: Exists}}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{labelSelector: *selector, topologyKey: kubernetes.io/hostname}}
      containers:
        - name: main
          image: {SHELL_IMAGE}
          command: [sleep, infinity]
          readinessProbe: {{exec: {{command: ["true"]}}, timeoutSeconds: 30}}
---
apiVersion: v1
kind: Service
metadata: {{name: shop}}
spec: {{selector: {{app: shop}}, ports: [{{port: 80}}]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{name: shop}}
spec: {{minAvailable: 1, selector: {{matchLabels: {{app: shop}}}}}}
---
apiVersion: v1
kind: Secret
metadata: {{name: legacy, annotations: {{kubernetes.io/service-account.name: default}}}}
type: kubernetes.io/service-account-token
"""


@pytest.fixture(scope="module")
def cluster():
    with hardened() as cluster:
        prepare(cluster)
        yield cluster


def prepare(cluster):
    cluster.set(metrics_server_replicas=2)
    cluster.kubectl("apply", "-f-", stdin=WORKLOAD)
    # A service with one pod has none while that is replaced, whoever does it.
    cluster.kubectl("-n", "kube-system", "scale", "deployment", "metrics-server", "--replicas=2")
    for namespace in ("default", "kube-system"):
        cluster.kubectl("-n", namespace, "rollout", "status", "deployment", f"--timeout={PATIENCE}s")
    cluster.lab["node1"].run(STEAL + STEAL_MORE)


def stolen(cluster, name, pattern):
    return re.search(pattern, cluster.lab["node1"].path(f"/root/stolen/{name}").read_text())[1]


def doors_open_to_the_copy(cluster):
    first, found = cluster.lab["node1"], set()

    def curl(options):
        return first.run(f"cd /root/stolen; curl -sk --max-time 60 {options}", check=False).stdout

    for host in cluster.control_planes:
        for name, login in (LOGINS | BEARERS).items():
            answer = json.loads(curl(f"{login} https://{host.ip}:6443/api"))
            if answer.get("code") != 401:
                assert answer["kind"] == "APIVersions", answer
                found.add(f"{name} on {host}")
    for member in NODES:
        for kind, port in (("node", 2379), ("admin", 2379), ("member", 2380)):
            pair = f"--cert etcd/{kind}-node1.pem --key etcd/{kind}-node1-key.pem"
            if "etcdserver" in curl(f"--http1.1 {pair} https://{cluster.lab[member].ip}:{port}/version"):
                found.add(f"etcd's {kind} pair on {member}")
    if opens_the_upload(cluster, stolen(cluster, "kubeadm-config.yaml", r"certificateKey: (\w+)")):
        found.add("the certificate key")
    if values_opened(cluster, stolen(cluster, "ssl/secrets_encryption.yaml", r"secret: (\S+)")):
        found.add("the encryption key")
    return found


def opens_the_upload(cluster, key):
    """It uploads the CAs' keys as scale.yml does."""
    cluster.lab["node1"].run(UPLOAD)
    data = json.loads(cluster.kubectl("-n", "kube-system", "get", "secret", "kubeadm-certs", "-ojson").stdout)["data"]
    sealed = base64.b64decode(data["ca.key"])
    try:
        return b"PRIVATE KEY" in AESGCM(bytes.fromhex(key)).decrypt(sealed[:12], sealed[12:], None)
    except InvalidTag:
        return False


def values_opened(cluster, key):
    """In a new snapshot from each member."""
    count = 0
    for host in map(cluster.lab.__getitem__, NODES):
        pair = f"--cacert {ETCD_DIR}/ca.pem --cert {ETCD_DIR}/admin-{host}.pem --key {ETCD_DIR}/admin-{host}-key.pem"
        host.run(f"etcdctl --endpoints https://127.0.0.1:2379 {pair} snapshot save /root/new.db")
        count += secretbox.opened(base64.b64decode(key), host.path("/root/new.db").read_bytes())
    return count


def encryption_files(cluster):
    return {host.path(ENCRYPTION).read_text() for host in cluster.control_planes}


def secrets_seen_by(cluster, host):
    return set(cluster.kubectl("get", "secrets", "--output=name", on=host).stdout.split())


def test_one_command_goes_to_the_end_under_writes_and_every_copy_is_worthless(cluster):
    lab, result = cluster.lab, cluster.lab.dir / "result.json"
    assert len(doors_open_to_the_copy(cluster)) == 2 * 8 + 3 * 3 + 2
    old_keys = story.keys_in_use(lab)
    variables = {
        "kube_certs_rotate_from": fingerprints(lab["node1"].path(f"{CERT_DIR}/ca.crt"))[0],
        "kube_certs_restart_pods": True,
        "certs_result_file": result,
    }

    with TrafficAndServices(lab, cluster.control_planes, "secrets") as traffic:
        run = lab.playbook("rotate_all.yml", "--become", extra_vars=variables, timeout=7200)

    print(f"{len(traffic.acknowledged)} writes, longest gap {traffic.longest_gap:.1f} s, {traffic.looks} looks")
    print(*json.loads(result.read_text())["lines"], sep="\n")
    assert doors_open_to_the_copy(cluster) == set()
    assert traffic.faults == []
    assert traffic.acknowledged
    assert traffic.lost(cluster.kubectl("get", "secrets", "--output=name").stdout) == []
    assert traffic.most_down["API server"] == 1
    assert Counter(story.restarts(run))["node3", "kubelet"] == 2
    assert [name for key, name in story.keys_in_use(lab).items() if key in old_keys] == []
    assert not any(host.path(f"{CERT_DIR}/ca-cross.crt").exists() for host in lab), "it has come to finish"
    assert traffic.looks
    assert not traffic.unserved
    assert not lab.playbook("rotate_all.yml", "--become", extra_vars=variables).changed


def test_the_new_keys_work_and_no_backup_has_one(cluster):
    (text,) = encryption_files(cluster)
    key = re.search(r"secret: (\S+)", text)[1]
    assert values_opened(cluster, key) > len(secrets_seen_by(cluster, cluster.lab["node1"]))
    creds = cluster.lab.inventory_file.parent / "credentials/kubeadm_certificate_key.creds"
    assert opens_the_upload(cluster, creds.read_text().strip())
    for host in cluster.lab:
        keys = [*host.path(CERT_DIR).glob("*.key"), *host.cert_dir.glob("*-key.pem")]
        live = [key, *(path.read_text().splitlines()[2] for path in keys if not path.is_symlink())]
        for backup in (path for top in ("/etc/kubernetes", "/etc/ssl/etcd") for path in host.path(top).rglob("*@*")):
            assert not any(line in backup.read_text() for line in live), backup
    assert_works(cluster, NEW, NODES)
    assert faults(cluster) == set()


def test_a_rebooted_control_plane_reads_secrets(cluster):
    host, secrets = cluster.lab["node2"], secrets_seen_by(cluster, cluster.lab["node1"])
    host.stop()
    host.start()
    wait_for("its API server", lambda: cluster.serves(host), PATIENCE, pause=3)
    assert secrets_seen_by(cluster, host) == secrets


def test_cluster_yml_changes_neither_a_certificate_nor_the_encryption_file(cluster):
    before = certificates(cluster), encryption_files(cluster)
    cluster.run("cluster.yml")
    assert (certificates(cluster), encryption_files(cluster)) == before
    assert doors_open_to_the_copy(cluster) == set()


def test_the_encryption_job_is_killed_after_each_step_with_cluster_yml_between(cluster):
    """Kubespray's whole run comes once, while the API servers differ. Otherwise only its tasks for that file run."""
    old, until, has_run_whole = encryption_files(cluster), "retire", False
    secrets = secrets_seen_by(cluster, cluster.lab["node1"])
    for _ in range(40):
        options = {"extra_vars": {"kube_certs_rotate_until": until}, "env": {"LAB_KILL_AFTER_CHANGE": ""}}
        run = cluster.lab.playbook("rotate_encryption_key.yml", "--become", may_fail=True, **options)
        if run.code == 0:
            break
        assert run.code == -signal.SIGKILL, run
        if "Step 1. switch" in run.output and story.restarts(run) and not has_run_whole:
            cluster.run("cluster.yml")
            has_run_whole = True
        else:
            cluster.run("cluster.yml", tags="kube-apiserver", limit="kube_control_plane")
        for host in cluster.control_planes:
            assert secrets_seen_by(cluster, host) == secrets
        until = "finish"
    assert (run.code, has_run_whole) == (0, True)
    (text,) = encryption_files(cluster) - old
    assert values_opened(cluster, re.search(r"secret: (\S+)", text)[1]) > len(secrets)
    assert values_opened(cluster, re.search(r"secret: (\S+)", old.pop())[1]) == 0


def test_a_new_control_plane_joins_and_reads_secrets(cluster):
    files, secrets = encryption_files(cluster), secrets_seen_by(cluster, cluster.lab["node1"])
    cluster.inventory(etcd=NODES, control_plane=[*CONTROL_PLANES, "node4"], workers=["node3"])
    cluster.run("cluster.yml", extra_vars=cluster.joining_control_plane())
    assert encryption_files(cluster) == files
    assert secrets_seen_by(cluster, cluster.lab["node4"]) == secrets
