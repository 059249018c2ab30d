"""Rotation and recovery under two real API servers. The tests share one cluster, in order.

Three tries in a row that find the port closed mean that both servers were down. The longest gap allowed between writes
is ELECTION plus 30 slow writes (the ninth decile), so it grows on a busy machine, and one outage does not raise it.
"""

import itertools
import json
import shutil
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from lab import Lab, install_etcd
from lab.certs import install_stock_certs
from lab.kubernetes import Kubernetes
from lab.stories import accepted_on, fingerprints, public_keys, refusal, restarts

pytestmark = pytest.mark.slow

MEMBERS, CONTROL_PLANES = ["e1", "e2", "e3"], ["cp1", "cp2"]
ANCHOR = "/usr/local/share/ca-certificates/etcd-ca.crt"
ELECTION = 10  # seconds: the longest that etcd waits for a leader, with Kubespray's timings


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


@dataclass
class Attempt:
    """One try at creating a config map."""

    name: str
    began: float
    ended: float
    error: str | None


def write_until(stop, kube):
    """Takes the servers in turn. Each failure doubles the wait, so that a slow machine gets its writes through."""
    attempts, patience = [], 1
    for number, server in enumerate(itertools.cycle(kube.control_planes)):
        name, began = f"write-{number}", time.monotonic()
        done = kube.kubectl("create", "configmap", name, f"--request-timeout={patience}s", on=server, check=False)
        attempts.append(Attempt(name, began, time.monotonic(), done.stderr if done.returncode else None))
        patience = min(2 * patience, 16) if done.returncode else 1
        if stop.wait(0.3):
            break
    return attempts


@contextmanager
def writes_through_the_api_servers(lab):
    """Checks afterwards that no write is lost, and that the API was never away."""
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write_until, stop, lab.kube)
        try:
            yield
        finally:
            stop.set()
    attempts = writer.result()
    acknowledged = [attempt for attempt in attempts if attempt.error is None]
    stored = json.loads(lab.kube.kubectl("get", "configmaps", "--output=json").stdout)["items"]
    assert len(acknowledged) > 10
    assert {attempt.name for attempt in acknowledged} <= {item["metadata"]["name"] for item in stored}

    # Load makes a server slow, but never closes its port.
    ports = "".join("x" if "refused" in (attempt.error or "") else "." for attempt in attempts)
    assert "x" in ports, "the writer must notice that a server restarts"
    assert "xxx" not in ports, "both API servers were down at once"
    # One outage does not move the ninth decile of the writes' times. Load does, and the limit grows with it.
    usual = statistics.quantiles([attempt.ended - attempt.began for attempt in acknowledged], n=10)[-1]
    moments = [attempts[0].began, *(attempt.ended for attempt in acknowledged), attempts[-1].ended]
    gap, limit = max(later - earlier for earlier, later in itertools.pairwise(moments)), ELECTION + 30 * usual
    print(f"longest gap through the API servers: {gap:.2f} s, of {limit:.1f} s allowed")
    assert gap < limit


def test_rotation_under_writes(lab, tmp_path):
    first = lab["e1"]
    old_client = tuple(shutil.copy(path, tmp_path) for path in lab.etcd["e1"].pair("member"))
    old_ca, old_keys = (first.cert_dir / "ca.pem").read_text(), public_keys(lab)
    first.run(f"cp /etc/ssl/etcd/ssl/ca.pem {ANCHOR} && update-ca-certificates")

    with lab.etcd.writer() as writes, writes_through_the_api_servers(lab):
        # The run ends between the two API servers.
        dies = {"LAB_KILL_AFTER_CHANGE": "kube-apiserver on"}
        killed = lab.playbook("rotate_etcd_ca.yml", env=dies, may_fail=True)
        assert killed.code < 0
        ordinary = lab.playbook("etcd_certs.yml")
        resumed = lab.playbook("rotate_etcd_ca.yml")

    print(f"longest gap to etcd: {writes.longest_gap:.2f} s")
    assert writes.safe
    assert not ordinary.changed
    steps = [task.name for task in resumed.tasks if task.status == "changed"]
    assert steps[0].endswith("kube-apiserver on cp2"), "no phase passes while one has not restarted"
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
