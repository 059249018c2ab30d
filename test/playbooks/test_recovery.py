"""Clusters whose TLS is already broken. test_api_servers.py adds Kubernetes."""

import datetime
import shutil

import pytest

from lab.certs import cert_states, install_stock_certs
from lab.shell import wait_for
from lab.stories import fingerprints, other_ca, public_keys, redate, refusal, restarts

RECOVER = "recover_etcd.yml"
OUTAGE = {"etcd_certs_allow_outage": True}


def assert_refused_then_recovered(lab, code):
    files, pids = cert_states(lab), lab.etcd.pids()
    ordinary = lab.playbook("etcd_certs.yml", may_fail=True)
    assert refusal(ordinary) == code
    assert RECOVER in ordinary.output
    unasked = lab.playbook(RECOVER, may_fail=True)
    assert refusal(unasked) == "outage_needed"
    assert "restart together" in unasked.output
    assert "restart together" in lab.playbook(RECOVER, extra_vars=OUTAGE, check=True).output
    assert (cert_states(lab), lab.etcd.pids()) == (files, pids)

    lab.playbook(RECOVER, extra_vars=OUTAGE)

    assert_recovered(lab)


def assert_recovered(lab):
    assert lab.etcd.healthy()
    worker = lab["w1"].cert_dir / "node-w1.pem", lab["w1"].cert_dir / "node-w1-key.pem"
    assert lab.etcd.etcdctl("get", "kept", pair=worker).stdout.split() == ["kept", "value"]
    assert not lab.playbook(RECOVER).changed
    assert not lab.playbook("etcd_certs.yml").changed


def start_and_expire(lab, *, ca):
    """The members run on, on their open connections."""
    lab.etcd.start()
    lab.etcd.etcdctl("put", "kept", "value")
    if not ca:
        redate(lab, -60, ca=False, leaves=True)
        return
    # etcd must have loaded the CA that expires, and be healthy before it does, also on a busy machine.
    for member in lab.etcd:
        member.stop()
    end = redate(lab, 40, ca=True, leaves=True)
    lab.etcd.start()
    wait_for("the expiry", lambda: datetime.datetime.now(datetime.UTC) > end + datetime.timedelta(seconds=2))


@pytest.mark.core
def test_a_ca_replaced_on_disk_under_running_members(stock):
    install_stock_certs(stock.hosts[:3], stock.hosts[3:])

    assert_refused_then_recovered(stock, "ca_untrusted")


@pytest.mark.slow
def test_every_ca_file_lost(stock):
    for host in stock.hosts[:3]:
        for name in ("ca.pem", "ca-key.pem"):
            (host.cert_dir / name).unlink()

    assert_refused_then_recovered(stock, "ca_not_found")


@pytest.mark.slow
@pytest.mark.parametrize("key_lost", [False, True])
def test_an_expired_ca_and_leaves(stopped, key_lost):
    start_and_expire(stopped, ca=True)
    keys = public_keys(stopped)
    for host in stopped.hosts[: 3 if key_lost else 1]:
        (host.cert_dir / "ca-key.pem").unlink()

    assert_refused_then_recovered(stopped, "ca_expired")

    assert (public_keys(stopped) == keys) != key_lost, "a CA whose key is at hand is renewed, not replaced"


def test_expired_leaves_need_no_outage(stopped):
    start_and_expire(stopped, ca=False)
    pids = stopped.etcd.pids()

    stopped.playbook("etcd_certs.yml")

    assert stopped.etcd.pids() == pids
    assert_recovered(stopped)


@pytest.mark.slow
def test_members_that_stopped_on_expired_leaves_are_started(stopped):
    start_and_expire(stopped, ca=False)
    for member in stopped.etcd:
        member.stop()

    stopped.playbook(RECOVER)

    assert_recovered(stopped)


@pytest.mark.slow
@pytest.mark.parametrize("restarted", [False, True])
def test_one_member_with_another_ca_needs_no_outage(stock, tmp_path, restarted):
    ca = fingerprints(stock["e2"].cert_dir / "ca.pem")
    stranger = other_ca(tmp_path)[0]
    for name in ("ca.pem", "ca-key.pem"):
        shutil.copy(stranger.with_name(name), stock["e1"].cert_dir)
    if restarted:
        stock.etcd["e1"].restart()
    ordinary = stock.playbook("etcd_certs.yml", may_fail=True)
    assert refusal(ordinary) == "ca_disagreed"
    assert ca[0] in ordinary.output
    assert fingerprints(stranger)[0] in ordinary.output

    run = stock.playbook(RECOVER)

    assert restarts(run) == (["etcd on e1"] if restarted else [])
    assert fingerprints(stock["e1"].cert_dir / "ca.pem") == ca
    assert_recovered(stock)
