"""Three stacked control planes whose certificates last minutes, with the timer to look after them."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from kube import story
from kube.test_live_expiry import expire_kubelet_certificate
from kube.traffic import Traffic, seconds_left
from lab import Lab
from lab.kubernetes import CERT_DIR, PATIENCE, Kubernetes
from lab.shell import wait_for

pytestmark = pytest.mark.slow

NAMES = ["cp1", "cp2", "cp3"]
LIFE, MARGIN = 240, 140
SETTINGS = {
    "etcd_deployment_type": "kubeadm",
    "kube_cert_validity_period": f"{LIFE}s",
    "kube_certs_renew_before": f"{MARGIN}s",
    "renew_timer_schedule": "*:*:0/20",
}


@pytest.fixture(scope="module")
def lab():
    with Lab(NAMES) as lab:
        lab.inventory(NAMES, NAMES, variables=SETTINGS)
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    cluster = Kubernetes(lab).up()
    lab.playbook("timer.yml")
    hold_timers(lab)
    for host in lab:
        cluster.reissue(host, f"{LIFE}s")
    fire_timers(lab)
    return cluster


def hold_timers(lab):
    for host in lab:
        host.run("systemctl stop clustercerts-renew.timer")
    wait_for("the timers' runs to end", lambda: all(service(host) != "activating" for host in lab), PATIENCE)


def fire_timers(lab):
    for host in lab:
        host.run("systemctl start --no-block clustercerts-renew.timer clustercerts-renew.service")


def service(host):
    return host.run("systemctl show --value --property=ActiveState clustercerts-renew.service").stdout.strip()


def journal(host):
    return host.run("journalctl --boot --output=short --unit clustercerts-renew").stdout


def history(host):
    return json.loads(host.run("clustercerts history --format json").stdout)


def identities(lab):
    """Everything but the dates, and the CAs whole."""
    said = ("-pubkey", "-subject", "-ext", "subjectAltName")
    seen = {}
    for host in lab:
        for path in host.path(CERT_DIR).rglob("*.crt"):
            options = ("-fingerprint",) if path.name.endswith("ca.crt") else said
            seen[path] = sorted(story.describe(path.read_text(), *options).replace(",", " ").split())
        seen[host] = story.describe(story.embedded(host, "/etc/kubernetes/scheduler.conf"), *said)
    return seen


def watch(traffic, lab, until):
    while time.monotonic() < until:
        time.sleep(5)
        assert not traffic.faults and traffic.least_left > 0, [journal(host)[-3000:] for host in lab]


def fire_with_a_playbook(lab):
    """All three timers and a playbook find every certificate due, and every member in need of a restart."""
    hold_timers(lab)
    wait_for("all to be due", lambda: all(max(seconds_left(host)) < MARGIN for host in lab), LIFE)
    for host in lab:
        host.run(f"cat {CERT_DIR}/front-proxy-ca.crt >>{CERT_DIR}/etcd/ca.crt")
    with ThreadPoolExecutor() as pool:
        playbook = pool.submit(lab.playbook, "kube_certs.yml")
        wait_for("the playbook's survey", lambda: playbook.done() or has_surveyed(lab), PATIENCE)
        fire_timers(lab)
        return playbook.result()


def has_surveyed(lab):
    newest = max(lab.dir.glob("run-*/events"), key=lambda events: events.stat().st_mtime_ns)
    return "renew_timer" not in newest.read_text() and "certs_survey kube" in newest.read_text()


def test_five_lifetimes_pass_under_writes(lab, cluster):
    before, began = identities(lab), time.monotonic()
    with Traffic(lab) as traffic:
        watch(traffic, lab, until=began + LIFE)
        fire_with_a_playbook(lab)
        watch(traffic, lab, until=began + 5 * LIFE)
    finished = datetime.now(UTC)

    done = Counter(
        (e["by"].split(" (")[-1], e["action"], e["what"].split("/")[-1]) for host in lab for e in history(host)
    )
    failures = sum(journal(host).count("Failed to start") for host in lab)
    print(f"{len(traffic.acknowledged)} writes, longest gap {traffic.longest_gap:.1f} s, {failures} failed runs")
    print(f"least left {traffic.least_left:.0f} s, most down {dict(traffic.most_down)}, {done}")
    assert not traffic.faults
    assert traffic.least_left > 0
    assert dict(traffic.most_down) == {"API server": 0, "member": 1}
    assert len(traffic.acknowledged) > LIFE
    for host in lab:
        kept = cluster.kubectl("get", "configmaps", "--output=name", on=host).stdout.replace("configmap/", "").split()
        assert set(traffic.acknowledged) <= set(kept)
        assert [e["what"] for e in history(host)].count("etcd") == 1, "each member restarts once, whoever gets to it"
    assert done["the timer", "replaced", "apiserver.crt"] >= 5 * len(NAMES)
    assert identities(lab) == before
    assert failures == 0, [journal(host) for host in lab]
    story.wait_for_leases(cluster, finished)


def test_switched_off_past_expiry_it_comes_back_by_itself(lab, cluster):
    cp1, cp2, _ = lab
    cluster.kubectl("create", "configmap", "kept")
    # Only the boot can start it now.
    lab.playbook("timer.yml", extra_vars={"renew_timer_schedule": "2099-01-01"})
    hold_timers(lab)
    expire_kubelet_certificate(cp1, cp2)
    story.give_kubelet_embedded_login(cp1, cp1, "1s", "https://127.0.0.1:6443")
    kubelet_key = story.describe(cp2.run("cat", story.KUBELET_CURRENT).stdout, "-pubkey")
    for host in lab:
        host.stop()
    wait_for("everything to expire", lambda: all(max(seconds_left(host)) < 0 for host in lab), 2 * LIFE)

    booted = datetime.now(UTC)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda host: host.start(), lab))
    cluster.wait_until_ready()
    print(f"ready {(datetime.now(UTC) - booted).seconds} s after power came back")

    for host in lab:
        cluster.kubectl("get", "configmap", "kept", on=host)
    story.wait_for_leases(cluster, booted)
    wait_for("the timers' runs to end", lambda: all(service(host) != "activating" for host in lab), PATIENCE)
    print(journal(cp2))
    assert [service(host) for host in lab] == ["inactive"] * len(NAMES), [journal(host) for host in lab]
    issued = cp2.path(f"{story.KUBELET_PKI}/kubelet-client-clustercerts.pem").read_text()
    assert story.describe(issued, "-pubkey") == kubelet_key
