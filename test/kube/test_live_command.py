"""The manual's runbook, on three control planes in plain kubeadm's layout that no playbook has touched."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from kube import story
from kube.test_live_expiry import expire_kubelet_certificate, power_cycle
from lab import Lab
from lab.certs import sans
from lab.kubernetes import CERT_DIR, KUBEADM_CONFIG, Kubernetes
from lab.tools import ROOT

pytestmark = pytest.mark.slow

PKI = "/etc/kubernetes/pki"


class Plain(Kubernetes):
    def _cluster(self, lifetime):
        cluster = super()._cluster(lifetime)
        cluster["apiServer"]["certSANs"].append("api.example.test")
        return cluster | {"certificatesDir": PKI}


@pytest.fixture(scope="module")
def lab():
    with Lab(["cp1", "cp2", "cp3"]) as lab:
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    return Plain(lab).up()


def renew(host, *options):
    done = host.run("/root/clustercerts", "renew", *options, check=False, timeout=1500)
    print(f"== {host} {options}: exit {done.returncode}\n{done.stdout}{done.stderr}")
    return done


def test_the_runbook_brings_back_a_cluster_whose_certificates_have_all_expired(lab, cluster):
    cp1, cp2, cp3 = lab
    cluster.kubectl("create", "configmap", "kept")
    names = {host: sans(host.path(f"{PKI}/apiserver.crt")) for host in lab}
    story.give_kubelet_embedded_login(cp1, cp1, "1s", "https://127.0.0.1:6443")
    for host in (cp2, cp3):
        expire_kubelet_certificate(cp1, host)
    for host in lab:
        story.shorten_kubelet_serving(host, days=-1)
        cluster.reissue(host, "1s")
    for host in lab:
        host.run(f"rm {PKI} {KUBEADM_CONFIG} /usr/local/bin/etcdctl; mv {CERT_DIR} {PKI}")
        shutil.copy(ROOT / "library/etcd_cert", host.path("/root/clustercerts"))
    time.sleep(2)
    # cp3 runs on, with the files expired under it.
    with ThreadPoolExecutor() as pool:
        list(pool.map(power_cycle, (cp1, cp2)))
    assert not any(map(cluster.ready, lab))
    findings = json.loads(cp1.run("/root/clustercerts audit --format json", check=False).stdout)["findings"]
    predicted = renew(cp1, "--check")

    first, second, third = (renew(host) for host in lab)

    finished = datetime.now(UTC)
    assert "etcd has no quorum yet" in first.stderr
    assert f"Not looked at: {cp2.ip}, {cp3.ip}." in first.stdout
    assert "Not looked at: cp1, cp2." in third.stdout
    assert (second.returncode, third.returncode) == (0, 0)
    cluster.wait_until_ready()
    story.wait_for_leases(cluster, finished)
    for host in lab:
        cluster.kubectl("get", "configmap", "kept", on=host)
        assert sorted(sans(host.path(f"{PKI}/apiserver.crt"))) == sorted(names[host])
        again = renew(host)
        assert again.returncode == 0 and "changed 0 files, restarted 0 programs" in again.stdout
    assert findings and [f for f in findings if f["fix"] != "/root/clustercerts renew"] == []
    assert predicted.returncode == 0 and f"would be renewed: {PKI}/apiserver.crt" in predicted.stdout


def test_a_lost_certificate_gets_the_names_that_are_still_served(lab, cluster):
    cp3 = lab["cp3"]
    names = sans(cp3.path(f"{PKI}/apiserver.crt"))
    cp3.run(f"rm -r {PKI}/apiserver.crt {PKI}/.clustercerts-backup; truncate -s 200 /etc/kubernetes/scheduler.conf")

    assert renew(cp3).returncode == 0

    assert set(names) <= set(sans(cp3.path(f"{PKI}/apiserver.crt")))
    assert cluster.ready(cp3)
