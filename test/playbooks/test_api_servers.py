"""Rotation and recovery under two real API servers. The tests share one cluster, in order."""

import itertools
import json
import shutil
import threading
import time
from contextlib import contextmanager

import pytest

from lab import Lab, install_etcd
from lab.certs import install_stock_certs
from lab.kubernetes import Kubernetes
from lab.stories import accepted_on, fingerprints, public_keys, refusal, restarts

MEMBERS, CONTROL_PLANES = ["e1", "e2", "e3"], ["cp1", "cp2"]
ANCHOR = "/usr/local/share/ca-certificates/etcd-ca.crt"


@pytest.fixture(scope="module")
def lab():
    with Lab([*MEMBERS, *CONTROL_PLANES]) as lab:
        members, control_planes = lab.hosts[:3], lab.hosts[3:]
        lab.etcd = install_etcd(lab, MEMBERS)
        install_stock_certs(members, control_planes)
        lab.etcd.start()
        lab.kube = Kubernetes(control_planes, etcd=members).up()
        lab.inventory(MEMBERS, CONTROL_PLANES)
        lab.playbook("etcd_certs.yml")  # makes the links between the control planes' pairs
        yield lab


@contextmanager
def writes_through_the_api_servers(lab):
    """Creates config maps, trying the other server on failure, and checks afterwards that each is there."""
    acknowledged, gaps, stop = [], [0.0], threading.Event()

    def write():
        last, servers = time.monotonic(), itertools.cycle(lab.kube.control_planes)
        for number in itertools.takewhile(lambda _: not stop.wait(0.3), itertools.count()):
            create = ["create", "configmap", f"write-{number}", "--request-timeout=1s"]
            if lab.kube.kubectl(*create, on=next(servers), check=False).returncode == 0:
                acknowledged.append(f"write-{number}")
                gaps.append(time.monotonic() - last)
                last = time.monotonic()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield gaps
    finally:
        stop.set()
        writer.join()
    stored = json.loads(lab.kube.kubectl("get", "configmaps", "--output=json").stdout)["items"]
    assert len(acknowledged) > 10
    assert set(acknowledged) <= {item["metadata"]["name"] for item in stored}


def test_rotation_under_writes(lab, tmp_path):
    first = lab["e1"]
    old_client = tuple(shutil.copy(path, tmp_path) for path in lab.etcd["e1"].pair("member"))
    old_ca, old_keys = (first.cert_dir / "ca.pem").read_text(), public_keys(lab)
    first.run(f"cp /etc/ssl/etcd/ssl/ca.pem {ANCHOR} && update-ca-certificates")

    with lab.etcd.writer() as writes, writes_through_the_api_servers(lab) as gaps:
        # The run ends between the two API servers.
        dies = {"LAB_KILL_AFTER_CHANGE": "Restart the API server"}
        killed = lab.playbook("rotate_etcd_ca.yml", env=dies, may_fail=True)
        assert killed.code < 0
        ordinary = lab.playbook("etcd_certs.yml")
        resumed = lab.playbook("rotate_etcd_ca.yml")

    print(f"longest gap: {writes.longest_gap:.2f} s to etcd, {max(gaps):.2f} s through the API servers")
    assert writes.safe
    assert not ordinary.changed
    steps = [task.name for task in resumed.tasks if task.status == "changed"]
    assert steps[0].endswith("Restart the API server on cp2"), "no phase passes while one has not restarted"
    assert sorted(name for name in restarts(killed) + restarts(resumed) if "etcd" in name) == [
        f"etcd on {name}" for name in sorted(MEMBERS * 2)
    ]
    assert not accepted_on(lab.etcd, old_client)
    assert not public_keys(lab) & old_keys
    assert fingerprints(first.path(ANCHOR)) == fingerprints(first.cert_dir / "ca.pem")
    assert old_ca.splitlines()[-2] not in first.path("/etc/ssl/certs/ca-certificates.crt").read_text()
    assert all(lab.kube.ready(host) for host in lab.kube.control_planes)


def test_recovery_brings_the_api_servers_back(lab):
    lab.kube.kubectl("create", "configmap", "kept", "--from-literal=key=value")
    install_stock_certs(lab.hosts[:3], lab.hosts[3:])
    # It cannot reach etcd once it has loaded the new CA, and crashes again and again.
    lab["cp2"].run("kill", "-KILL", str(lab.kube.pid(lab["cp2"], "kube-apiserver")))
    assert refusal(lab.playbook("etcd_certs.yml", may_fail=True)) == "ca_untrusted"

    lab.playbook("recover_etcd.yml", extra_vars={"etcd_certs_allow_outage": True})

    for host in lab.kube.control_planes:
        assert lab.kube.kubectl("get", "configmap", "kept", "--output=jsonpath={.data.key}", on=host).stdout == "value"
    assert not lab.playbook("recover_etcd.yml").changed
