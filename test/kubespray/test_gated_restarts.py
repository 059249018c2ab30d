"""The restarts that Kubespray asks for, under continuous writes. The five members are shared, in this order."""

from itertools import pairwise
from pathlib import Path

import pytest

from kubespray.story import differences, etcd_pids, our_tasks, restarted, restarted_by_us
from lab import Lab, installed_etcd
from lab.kubespray import Kubespray

FIVE = ["e1", "e2", "e3", "e4", "e5"]
GOOD = {"ETCD_MAX_TXN_OPS": "256"}
BAD = {"ETCD_MAX_TXN_OPS": "plenty"}


def write_inventory(kubespray, members=FIVE, **variables):
    kubespray.inventory(members, ["e1"], ["e1"], **variables)


def write_five(kubespray, settings):
    """With v2 on, as Kubespray had it up to 2.30, so that the upgrade has a log to clear."""
    v2 = {"ETCD_ENABLE_V2": "true"} if "3.5." in kubespray.etcd_version else {}
    write_inventory(kubespray, etcd_events_cluster_enabled=True, etcd_extra_vars={**v2, **settings})


def refusals(run):
    assert run.code != 0
    return [(task.result.get("refusal"), task.result["msg"]) for task in our_tasks(run) if task.status == "failed"]


def outage(member):
    """When systemd last began to stop the member, and when it was ready again. The hosts share one clock."""
    moments = ("ActiveExitTimestampMonotonic", "ActiveEnterTimestampMonotonic")
    return [int(member.host.run("systemctl", "show", "--value", "-p", at, member.service).stdout) for at in moments]


def order_of_restarts(etcd):
    """Fails if any two overlapped."""
    members = sorted(etcd, key=outage)
    for earlier, later in pairwise(members):
        assert 0 < outage(earlier)[0] < outage(earlier)[1] < outage(later)[0]
    return [member.name for member in members]


def log_a_v2_request(lab, member):
    """With v2 on, a health check is one."""
    cert, key = member.pair("admin")
    address = member.client_url.removeprefix("https://")
    client = ["openssl", "s_client", "-quiet", "-connect", address, "-cert", cert, "-key", key]
    assert '"health":"true"' in lab.run(*client, stdin="GET /health HTTP/1.0\r\n\r\n", check=False).stdout


def environment(member):
    return member.host.run("cat", Path("/proc") / str(member.pid()) / "environ").stdout.split("\0")


@pytest.fixture(scope="module")
def lab():
    with Lab(FIVE) as lab:
        yield lab


@pytest.fixture(scope="module")
def kubespray(lab):
    kubespray = Kubespray(lab, "3.5")
    kubespray.install()
    write_five(kubespray, {})
    run = kubespray.run("cluster.yml")
    assert not run.results("etcd_restart_if_drift"), "a first install needs no restart"
    return kubespray


@pytest.mark.core
def test_changed_settings_restart_one_member_at_a_time_and_the_leader_last(lab, kubespray):
    etcd, events = installed_etcd(lab, FIVE), installed_etcd(lab, FIVE, "etcd-events")
    leaders = [etcd.leader().name, events.leader().name]
    write_five(kubespray, GOOD)
    with etcd.writer() as writes, events.writer() as event_writes:
        run = kubespray.run("cluster.yml")
    print(writes, event_writes)
    assert writes.safe
    assert event_writes.safe
    assert restarted_by_us(run) == set(FIVE)
    assert [order_of_restarts(cluster)[-1] for cluster in (etcd, events)] == leaders
    assert all("ETCD_MAX_TXN_OPS=256" in environment(member) for member in (*etcd, *events))
    assert len(run.changed["Backup etcd v3 data"]) == len(FIVE)


def test_a_value_that_stops_etcd_costs_one_member_until_it_is_corrected(lab, kubespray):
    etcd = installed_etcd(lab, FIVE)
    before = etcd_pids(lab)
    with etcd.writer() as writes:
        write_five(kubespray, BAD)
        ((code, message),) = refusals(kubespray.run("cluster.yml", may_fail=True))
        assert code == "restart_failed"
        assert "ETCD_MAX_TXN_OPS" in message, "the end of the journal names the cause"
        (lost,) = restarted(differences(before, etcd_pids(lab)))

        assert kubespray.run("cluster.yml", may_fail=True).code != 0
        ((code, _),) = refusals(lab.playbook("etcd_certs.yml", may_fail=True))
        assert code == "quorum_at_risk"
        assert restarted(differences(before, etcd_pids(lab))) == {lost}

        write_five(kubespray, GOOD)
        kubespray.run("cluster.yml")
        assert etcd.healthy()
        assert restarted(differences(before, etcd_pids(lab))) == {lost}
    print(writes)
    assert writes.safe


def test_the_upgrade_to_3_6_loses_no_write_and_never_quorum(lab, kubespray):
    if kubespray.release < (2, 31):
        pytest.skip("NOT RUN: Kubespray runs etcd 3.6 from 2.31 on")
    etcd, events = installed_etcd(lab, FIVE), installed_etcd(lab, FIVE, "etcd-events")
    for cluster in (etcd, events):
        log_a_v2_request(lab, cluster.leader())
    kubespray.use_etcd("3.6")
    write_five(kubespray, GOOD)
    with etcd.writer() as writes, events.writer() as event_writes:
        run = kubespray.run("upgrade-cluster.yml")
    print(writes, event_writes)
    assert writes.safe
    assert event_writes.safe
    assert "Stop etcd" not in run.changed
    for cluster in (etcd, events):
        order_of_restarts(cluster)
        for member in cluster:
            assert ", 3.6." in cluster.etcdctl("endpoint", "status", on=member.name).stdout
            assert "ETCD_SNAPSHOT_COUNT=1" not in environment(member)


@pytest.mark.core
def test_one_member_restarts_only_with_consent_and_a_refusal_is_not_forgotten():
    with Lab(["e1"]) as lab:
        kubespray = Kubespray(lab)
        kubespray.install()
        write_inventory(kubespray, ["e1"])
        kubespray.run("cluster.yml")
        (member,) = installed_etcd(lab, ["e1"])
        pid = member.pid()

        write_inventory(kubespray, ["e1"], etcd_extra_vars=GOOD)
        for check in (True, False):
            ((code, message),) = refusals(kubespray.run("cluster.yml", check=check, may_fail=True))
            assert code == "quorum_at_risk"
            assert "etcd_certs_allow_outage" in message
        assert member.pid() == pid

        run = kubespray.run("cluster.yml", extra_vars={"etcd_certs_allow_outage": True})
        assert "Refresh config | Create etcd config file" not in run.changed
        assert "ETCD_MAX_TXN_OPS=256" in environment(member)
