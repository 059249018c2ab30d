"""When the playbook restarts etcd, and when it does not."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.certs import append_ca, cert_states, serial
from lab.stories import other_ca, public_keys, restarts

NEW_NAME = {"etcd_cert_alt_ips": ["127.0.9.9"]}


def test_a_new_leaf_needs_no_restart_unless_one_is_asked_for(stock):
    leaf = stock["e1"].cert_dir / "member-e1.pem"
    old, keys = serial(leaf), public_keys(stock)

    run = stock.playbook("etcd_certs.yml", extra_vars=NEW_NAME)
    assert serial(leaf) != old
    assert public_keys(stock) == keys
    assert not restarts(run)

    on_change = {**NEW_NAME, "etcd_certs_restart": "change"}
    assert sorted(restarts(stock.playbook("etcd_certs.yml", extra_vars=on_change))) == [f"etcd on e{i}" for i in "123"]
    assert not stock.playbook("etcd_certs.yml", extra_vars=on_change).changed


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"extra_vars": {"etcd_certs_restart": "never"}}, "etcd_certs_restart is never"),
        ({"extra_vars": {"etcd_cluster_setup": "false"}}, "etcd_cluster_setup is false"),
        ({"limit": "e2,w1"}, "it is outside --limit"),
    ],
)
def test_drift_that_may_not_be_repaired_is_a_warning(stock, tmp_path, options, why):
    append_ca([stock["e1"]], other_ca(tmp_path)[0])

    run = stock.playbook("etcd_certs.yml", **options)

    assert not run.changed
    assert why in " ".join(run.output.split())


def test_two_playbooks_at_once_restart_each_member_once(stock, tmp_path):
    append_ca(stock.hosts[:3], other_ca(tmp_path)[0])

    with stock.etcd.writer() as writes, ThreadPoolExecutor() as pool:
        runs = list(pool.map(stock.playbook, ["etcd_certs.yml"] * 2))

    assert sorted(restarts(runs[0]) + restarts(runs[1])) == [f"etcd on e{i}" for i in "123"]
    assert writes.safe


def test_a_forced_refresh_gives_new_keys_under_the_same_ca(stock):
    before, pids = cert_states(stock), stock.etcd.pids()

    stock.playbook("etcd_certs.yml", extra_vars={"force_etcd_cert_refresh": True})

    after = cert_states(stock)
    own = [f"{h}/{kind}-{h}" for h in ("e1", "e2", "e3") for kind in ("member", "admin")] + ["cp/node-cp", "w1/node-w1"]
    assert {name for name in before if before[name] != after[name]} == {
        n + s for n in own for s in (".pem", "-key.pem")
    }
    assert stock.etcd.pids() == pids
    assert stock.etcd.healthy()
