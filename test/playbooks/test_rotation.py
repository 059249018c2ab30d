"""rotate_etcd_ca.yml and renew_etcd_ca.yml on real etcd. test_api_servers.py adds Kubernetes."""

import collections
import datetime
import os
import shutil
import subprocess

import pytest

from lab.certs import append_ca, cert_states
from lab.leaks import assert_no_etcd_key
from lab.shell import sh
from lab.stories import (
    CILIUM_ON_ETCD,
    accepted_on,
    end_date,
    fingerprints,
    other_ca,
    public_keys,
    redate,
    refusal,
    restarts,
    run_killed_after_each_change,
    verifies,
)
from lab.tools import ansible_bin

ROTATE = "rotate_etcd_ca.yml"


def until(phase):
    return {"etcd_certs_rotate_until": phase}


def bundles(lab):
    """The fingerprints in ca.pem, which must be the same on every host."""
    (common,) = {tuple(fingerprints(host.cert_dir / "ca.pem")) for host in lab}
    return list(common)


def old_client(lab, directory):
    return tuple(shutil.copy(path, directory) for path in lab.etcd["e1"].pair("member"))


def assert_settled(lab):
    assert not [name for name in cert_states(lab) if name.split("/")[1].startswith(("ca-next", "ca-retiring"))]
    assert lab.etcd.etcdctl("get", "kept").stdout.split() == ["kept", "value"]
    assert not lab.playbook("etcd_certs.yml").changed


@pytest.mark.slow
def test_killed_after_each_step_it_resumes_and_ends_with_no_old_key_in_use(stock, tmp_path):
    (old,) = bundles(stock)
    client, keys = old_client(stock, tmp_path), public_keys(stock)
    once = {"etcd_certs_rotate_from": old}
    files = cert_states(stock)
    plan = stock.playbook(ROTATE, check=True)
    assert all(f"] {phase}: " in plan.output for phase in ("stage", "trust", "reissue", "retire"))
    assert cert_states(stock) == files
    processes = set(stock.etcd.pids().items())

    with stock.etcd.writer() as writes:
        kills = run_killed_after_each_change(
            stock, ROTATE, lambda: processes.update(stock.etcd.pids().items()), extra_vars=once
        )

    assert kills >= 12
    assert writes.safe
    assert collections.Counter(name for name, _ in processes) == {"e1": 3, "e2": 3, "e3": 3}, "two restarts each"
    assert len(bundles(stock)) == 1
    assert bundles(stock) != [old]
    assert not accepted_on(stock.etcd, client)
    assert not public_keys(stock) & keys
    assert not stock.playbook(ROTATE, extra_vars=once).changed
    assert_settled(stock)


@pytest.mark.slow
def test_ordinary_runs_and_a_reordered_inventory_between_phases_do_no_harm(stock, tmp_path):
    (old,) = bundles(stock)
    extra = other_ca(tmp_path)[0]
    append_ca([stock["e2"]], extra)
    old_ca = shutil.copy(stock["e1"].cert_dir / "ca.pem", tmp_path / "old.pem")
    worker = stock["w1"].cert_dir / "node-w1.pem"

    for phase in ("trust", "reissue"):
        stock.playbook(ROTATE, extra_vars=until(phase))
        stock.groups[0].reverse()
        stock.inventory(*stock.groups, variables=CILIUM_ON_ETCD)
        assert not stock.playbook(ROTATE, extra_vars=until(phase)).changed
        shutil.rmtree(stock["w1"].cert_dir)
        ordinary = stock.playbook("etcd_certs.yml")
        assert list(ordinary.results("certs_apply")) == ["w1"]
        assert verifies(worker, old_ca) == (phase == "trust"), "it signs with the issuer of the members' leaves"
        assert len(fingerprints(stock["w1"].cert_dir / "ca.pem")) == 2
    stock.playbook(ROTATE)

    (new,) = fingerprints(stock["e1"].cert_dir / "ca.pem")
    assert new != old
    assert fingerprints(stock["e2"].cert_dir / "ca.pem") == [new, *fingerprints(extra)], "the operator's CA stays"
    assert_settled(stock)


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["trust", "reissue"])
def test_rollback_returns_to_the_old_ca(stock, phase):
    old = bundles(stock)
    stock.playbook(ROTATE, extra_vars=until(phase))

    with stock.etcd.writer() as writes:
        stock.playbook(ROTATE, extra_vars=until("rollback"))

    assert writes.safe
    assert bundles(stock) == old
    assert not stock.playbook(ROTATE, extra_vars=until("rollback")).changed
    assert_settled(stock)


def test_it_does_not_begin_without_every_user_of_etcd(stock):
    files = cert_states(stock)

    run = stock.playbook(ROTATE, limit="etcd,cp", may_fail=True)

    assert refusal(run) == "host_absent"
    assert "w1" in run.output
    assert cert_states(stock) == files


def make_pki(directory):
    """A root with two intermediates. Ours has an encrypted key; its sibling has issued a client."""
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "900"]
    for name, issuer in (("root", None), ("ours", "root"), ("sibling", "root"), ("client", "sibling")):
        signed = ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer else []
        protect = ["-passout", "pass:open sesame"] if name == "ours" else ["-nodes"]
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        sh("openssl", "req", "-x509", *curve, *signed, *protect, *files, cwd=directory)


def own_ca_options(directory, passphrase="open sesame"):
    """The CA in a file that Ansible Vault has encrypted."""
    chain = (directory / "root.pem").read_text() + (directory / "ours.pem").read_text()
    values = {"cert": chain, "key": (directory / "ours.key").read_text(), "passphrase": passphrase}
    secrets, password = directory / "secrets.yml", directory / "password"
    secrets.write_text(
        "".join(
            f'etcd_certs_ca_{name}: "{value.encode("unicode_escape").decode()}"\n' for name, value in values.items()
        )
    )
    password.write_text("vault password")
    sh(
        ansible_bin() / "ansible-vault",
        "encrypt",
        f"--vault-password-file={password}",
        secrets,
        env={"LC_ALL": "C.UTF-8"},
    )
    return [f"--extra-vars=@{secrets}", f"--vault-password-file={password}"]


def test_your_own_intermediate_starts_a_new_cluster(new, tmp_path):
    make_pki(tmp_path)
    wrong = new.playbook("etcd_certs.yml", *own_ca_options(tmp_path, "wrong"), may_fail=True)
    assert "passphrase is wrong" in wrong.output
    assert not cert_states(new)

    run = new.playbook("etcd_certs.yml", "-vvvv", "--diff", *own_ca_options(tmp_path))

    new.etcd.start()
    assert bundles(new) == fingerprints(tmp_path / "ours.pem")
    assert not accepted_on(new.etcd, (tmp_path / "client.pem", tmp_path / "client.key"))
    assert_no_etcd_key(run.output, new)
    assert "open sesame" not in run.output
    assert (tmp_path / "ours.key").read_text().splitlines()[2] not in run.output


@pytest.mark.core
def test_a_cluster_that_lost_its_ca_key_rotates_to_your_own_ca(stock, tmp_path):
    make_pki(tmp_path)
    own = own_ca_options(tmp_path)
    for host in stock.hosts[:3]:
        (host.cert_dir / "ca-key.pem").unlink()
    assert "ca_key_lost" in stock.playbook("etcd_certs.yml").output
    assert refusal(stock.playbook("etcd_certs.yml", *own, may_fail=True)) == "ca_differs"

    with stock.etcd.writer() as writes:
        stock.playbook(ROTATE, *own)

    assert writes.safe
    assert bundles(stock) == fingerprints(tmp_path / "ours.pem")
    assert not stock.playbook(ROTATE, *own).changed
    assert_settled(stock)


@pytest.mark.slow
def test_it_stops_for_a_network_plugin_until_its_pods_have_restarted(stock):
    worker = stock["w1"]
    plugin = worker.dir / "calico"
    plugin.mkdir()
    for link, name in (("ca_cert.crt", "ca.pem"), ("cert.crt", "node-w1.pem"), ("key.pem", "node-w1-key.pem")):
        os.link(worker.cert_dir / name, plugin / link)
    program = shutil.copy(shutil.which("sleep"), worker.dir / "calico-node")
    settings = {"kube_network_plugin": "calico", "calico_datastore": "etcd"}
    stock.inventory(*stock.groups, variables=settings, host_vars={"w1": {"calico_cert_dir": plugin}})

    for phase in ("trust", "reissue", "retire"):
        with subprocess.Popen([program, "600"]) as pod:
            try:
                runs = [stock.playbook(ROTATE, may_fail=True) for _ in range(2)]
            finally:
                pod.kill()
        for run in runs:
            assert refusal(run) == "plugin_restart_needed"
            assert "kubectl -n kube-system rollout restart daemonset/calico-node" in run.output
        assert f"after the phase {phase}" in runs[0].tasks[-1].result["msg"]
        assert not runs[1].changed
    stock.playbook(ROTATE)

    assert (plugin / "key.pem").samefile(worker.cert_dir / "node-w1-key.pem")
    assert (plugin / "ca_cert.crt").samefile(worker.cert_dir / "ca.pem")
    assert_settled(stock)


@pytest.mark.core
def test_an_expiring_ca_is_renewed_under_its_key_and_the_leaves_stay(stopped):
    lab = stopped
    redate(lab, 30 * 86400, ca=True, leaves=False)
    lab.etcd.start()
    ordinary = lab.playbook("etcd_certs.yml")
    assert "renew_etcd_ca.yml" in ordinary.output
    assert not ordinary.changed
    before = cert_states(lab)

    with lab.etcd.writer() as writes:
        run = lab.playbook("renew_etcd_ca.yml")

    after = cert_states(lab)
    assert {name for name in before if before[name] != after[name]} == {f"{host}/ca.pem" for host in lab}
    assert end_date(lab["w1"].cert_dir / "ca.pem") > datetime.datetime.now(datetime.UTC) + datetime.timedelta(
        days=36000
    )
    assert len(bundles(lab)) == 1
    assert verifies(lab["w1"].cert_dir / "node-w1.pem", lab["e1"].cert_dir / "ca.pem")
    assert sorted(restarts(run)) == [f"etcd on e{i}" for i in "123"]
    assert writes.safe
    assert not lab.playbook("renew_etcd_ca.yml").changed
