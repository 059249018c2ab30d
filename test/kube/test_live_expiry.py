"""Two real control planes with kubeadm's etcd, and a worker, that were switched off until everything had expired."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from kube import story
from lab import Lab
from lab.certs import serial
from lab.kubernetes import CERT_DIR, Kubernetes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab():
    with Lab(["cp1", "cp2", "w1"]) as lab:
        lab.inventory(["cp1", "cp2"], ["cp1", "cp2"], ["w1"], variables={"etcd_deployment_type": "kubeadm"})
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    return Kubernetes([lab["cp1"], lab["cp2"]], [lab["w1"]]).up()


def expire_kubelet_certificate(signer, node):
    """Replace the one that the kubelet rotates with one for the same key that has ended."""
    pair = node.path(node.path(story.KUBELET_CURRENT).readlink())
    signer.write("/root/pair.pem", pair.read_text())
    request = f"openssl req -new -key /root/pair.pem -subj /O=system:nodes/CN=system:node:{node}"
    resign = f"{request} | openssl x509 -req -CA {CERT_DIR}/ca.crt -CAkey {CERT_DIR}/ca.key -set_serial 1 -days -1"
    pair.write_text(signer.run(f"{resign} && openssl pkey -in /root/pair.pem").stdout)


def power_cycle(host):
    host.stop()
    host.start()


def test_a_cluster_whose_leaves_have_all_expired_comes_back(lab, cluster):
    cp1, cp2, w1 = lab
    cluster.kubectl("create", "configmap", "kept")
    story.give_kubelet_embedded_login(cp1, cp1, "1s", "https://127.0.0.1:6443")
    for host in (cp2, w1):
        expire_kubelet_certificate(cp1, host)
    for host in lab:
        story.shorten_kubelet_serving(host, days=-1)
    for host in cluster.control_planes:
        cluster.reissue(host, "1s")
    time.sleep(2)
    # cp1 and w1 restart with no kubelet that can start. cp2 runs on, with the files expired under it.
    with ThreadPoolExecutor() as pool:
        list(pool.map(power_cycle, (cp1, w1)))
    assert max(story.expirations(cp1).values()).total_seconds() < 0
    assert not any(map(cluster.ready, cluster.control_planes))
    old_key = story.describe(w1.path(w1.path(story.KUBELET_CURRENT).readlink()).read_text(), "-pubkey")

    run = lab.playbook("kube_certs.yml", "--diff", "-vvvv")

    finished = datetime.now(UTC)
    for host in cluster.control_planes:
        cluster.kubectl("get", "configmap", "kept", on=host)
        story.assert_a_year_is_left(host)
        for port, name in ((2379, "server"), (2380, "peer")):
            on_disk = serial(host.path(f"{CERT_DIR}/etcd/{name}.crt"))
            assert story.describe(story.served(host, port), "-serial") == f"serial={on_disk}"
    story.wait_for_leases(cluster, finished)
    renewed = w1.run("cat", story.KUBELET_CURRENT).stdout
    assert story.describe(renewed, "-subject") == "subject=O = system:nodes, CN = system:node:w1"
    assert story.describe(renewed, "-pubkey") != old_key
    story.assert_no_key_in(run.output, lab)

    files = story.files(lab)
    again = lab.playbook("kube_certs.yml")
    assert again.changed == {}, again.output
    assert story.files(lab) == files


def test_kubeadms_etcd_restarts_only_through_the_quorum_gate(lab, cluster):
    cp2 = lab["cp2"]
    cp2.run(f"cat {CERT_DIR}/front-proxy-ca.crt >>{CERT_DIR}/etcd/ca.crt")
    before = cluster.pid(cp2, "etcd")

    refused = lab.playbook("kube_certs.yml", may_fail=True).results_by_target("kube_restart")["cp2"]
    assert refused["refusal"] == "quorum_at_risk"
    assert "kube_certs_allow_outage" in refused["msg"]
    assert cluster.pid(cp2, "etcd") == before

    cp2.run("mkdir -p /opt/bin && mv /usr/local/bin/etcdctl /opt/bin")
    run = lab.playbook("kube_certs.yml", extra_vars={"kube_certs_allow_outage": True, "bin_dir": "/opt/bin"})
    assert story.restarts(run) == [("cp2", "etcd")]
    assert cluster.pid(cp2, "etcd") not in (before, None)
    assert list(cp2.path("/var/backups").rglob("*.db"))
    cluster.wait_until_ready()
    cluster.kubectl("get", "configmap", "kept", on=cp2)
