"""A cluster that stock Kubespray installed is, in this order, adopted, upgraded, resized, recovered and handed back."""

import pytest

from kubespray.story import (
    CLIENTS,
    LATER_PLAY,
    MEMBERS,
    changed_by_us,
    cluster_state,
    differences,
    disk_state,
    facts_asserted,
    hosts_of,
    our_tasks,
    restarted,
    restarted_by_us,
)
from lab import Lab, installed_etcd
from lab.certs import cert_states, file_states, sans
from lab.kubespray import Kubespray


def write_inventory(kubespray, members=MEMBERS, **variables):
    kubespray.inventory(members, ["cp"], ["w1", "w2"], **variables)


@pytest.fixture(scope="module")
def lab():
    with Lab(MEMBERS + CLIENTS) as lab:
        yield lab


@pytest.fixture(scope="module")
def stock(lab):
    kubespray = Kubespray(lab)
    write_inventory(kubespray)
    kubespray.run("cluster.yml")
    installed_etcd(lab, MEMBERS).etcdctl("put", "written", "under stock")
    return kubespray


@pytest.fixture(scope="module")
def stock_files(stock):
    return file_states(stock.dir)


@pytest.fixture(scope="module")
def kubespray(stock, stock_files):
    stock.install()
    return stock


def intact(lab, members=MEMBERS):
    etcd = installed_etcd(lab, members)
    values = {etcd.etcdctl("get", "--print-value-only", "written", on=member).stdout for member in members}
    return etcd.healthy() and values == {"under stock\n"}


def test_check_mode_predicts_the_adoption(lab, kubespray):
    before = disk_state(lab)
    assert not changed_by_us(kubespray.run("cluster.yml", "--diff", check=True))
    assert not differences(before, disk_state(lab))


@pytest.mark.core
def test_adoption_changes_nothing(lab, kubespray):
    before = cluster_state(lab)
    run = kubespray.run("cluster.yml", LATER_PLAY, extra_vars={"expect_changed": []})
    assert not changed_by_us(run)
    assert not differences(before, cluster_state(lab))
    assert facts_asserted(run) == set(CLIENTS)


@pytest.mark.core
def test_upgrade_converges_the_certificates(lab, kubespray):
    minor = "3.6" if kubespray.release >= (2, 31) else "3.5"  # earlier releases cannot run 3.6
    kubespray.use_etcd(minor)
    write_inventory(kubespray, etcd_cert_alt_ips=["192.0.2.200"])
    run = kubespray.run("upgrade-cluster.yml", LATER_PLAY, extra_vars={"expect_changed": []})
    assert changed_by_us(run) == set(MEMBERS)
    assert restarted_by_us(run) == (set(MEMBERS) if minor == "3.6" else set())
    assert intact(lab)
    etcd = installed_etcd(lab, MEMBERS)
    for member in etcd:
        assert "192.0.2.200" in sans(member.pair("member")[0])
        assert f", {minor}." in etcd.etcdctl("endpoint", "status", on=member.name).stdout


@pytest.fixture(scope="module")
def joining(lab, kubespray):
    """The run that added e4, and what it changed. Kubespray wants an odd number of members unless told otherwise."""
    lab.add("e4")
    write_inventory(kubespray, [*MEMBERS, "e4"])
    before = cluster_state(lab)
    run = kubespray.run("cluster.yml", extra_vars={"ignore_assert_errors": True, "etcd_retries": 10})
    return run, differences(before, cluster_state(lab))


@pytest.fixture(scope="module")
def removal(lab, kubespray, joining):
    """No Kubernetes runs here, so there is no node to drain or delete."""
    if kubespray.release[:2] == (2, 28):  # it asks Kubernetes for the node's address, even where `ip` is set
        lab["cp"].write("/usr/local/bin/kubectl", "#!/bin/sh\n", 0o755)
    variables = {"node": "e4", "skip_confirmation": True, "reset_nodes": False, "ignore_assert_errors": True}
    kubespray.run("remove-node.yml", "--skip-tags=pre-remove,post-remove", tags="all", extra_vars=variables)
    installed_etcd(lab, ["e4"])["e4"].stop()
    write_inventory(kubespray)


@pytest.mark.core
def test_an_added_member_joins_and_no_client_changes(lab, joining):
    assert intact(lab, [*MEMBERS, "e4"])
    _, changes = joining
    assert hosts_of(changes) == {*MEMBERS, "e4"}
    assert restarted(changes) == {"e4"}, "running members do not read the list of members in etcd.env"
    for member in installed_etcd(lab, [*MEMBERS, "e4"]):
        assert {"e4", lab["e4"].ip} <= sans(member.pair("member")[0])


def test_a_run_after_remove_node_changes_no_certificate(lab, kubespray, removal):
    assert len(installed_etcd(lab, MEMBERS).etcdctl("member", "list").stdout.splitlines()) == len(MEMBERS)
    before = cert_states(lab)
    assert not changed_by_us(kubespray.run("cluster.yml"))
    assert not differences(before, cert_states(lab))
    assert intact(lab)


def test_recover_control_plane_brings_a_wiped_member_back(lab, kubespray, removal):
    ca = (lab["e1"].cert_dir / "ca.pem").read_text()
    lab["e3"].run("systemctl stop etcd && rm -r /var/lib/etcd /etc/ssl/etcd /etc/etcd.env")
    broken = lab.dir / "broken.ini"
    broken.write_text("[broken_etcd]\ne3 etcd_member_name=etcd3\n[broken_kube_control_plane]\n")
    lab["cp"].write("/etc/kubernetes/manifests/kube-apiserver.yaml", "")  # its last play edits this

    # Its own plays have no tags.
    options = {"tags": "etcd,untagged", "limit": "etcd,kube_control_plane", "extra_vars": {"etcd_retries": 10}}
    run = kubespray.run("recover-control-plane.yml", f"--inventory={broken}", **options)

    assert "Delete old certificates" in run.changed
    assert changed_by_us(run) == {"e3"}
    assert (lab["e3"].cert_dir / "ca.pem").read_text() == ca
    assert intact(lab)


def test_uninstall_warns_and_stock_works_again(lab, kubespray, stock_files, removal):
    warning = kubespray.uninstall()
    assert "--limit" in warning
    assert "ca-key.pem" in warning
    assert {name for name in differences(stock_files, file_states(kubespray.dir)) if "__pycache__" not in name} == set()

    ca = (lab["e1"].cert_dir / "ca.pem").read_text()
    run = kubespray.run("cluster.yml")
    assert not our_tasks(run)
    assert any("run cert generation script" in name for name in run.changed)
    assert (lab["e1"].cert_dir / "ca.pem").read_text() == ca
    assert intact(lab)
