"""A cluster that has only ever known our role. Each test leaves it converged, so any subset can run."""

import itertools
import shutil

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
)
from lab import Lab, installed_etcd, tool
from lab.certs import make_certs, serial
from lab.kubespray import Kubespray
from lab.leaks import assert_no_etcd_key
from lab.shell import wait_for
from lab.stories import fingerprints


def write_inventory(kubespray, **variables):
    workers = [host for host in kubespray.lab if host.name.startswith("w")]
    kubespray.inventory(MEMBERS, ["cp"], workers, etcd_events_cluster_enabled=True, **variables)


@pytest.fixture(scope="module")
def lab():
    with Lab(MEMBERS + CLIENTS) as lab:
        yield lab


@pytest.fixture(scope="module")
def shimmed(lab):
    kubespray = Kubespray(lab)
    kubespray.install()
    write_inventory(kubespray)
    return kubespray


@pytest.fixture(scope="module")
def first_run(shimmed):
    return shimmed.run("cluster.yml", LATER_PLAY, "-vvvv", "--diff", extra_vars={"expect_changed": CLIENTS})


@pytest.fixture
def kubespray(shimmed, first_run):
    write_inventory(shimmed)
    return shimmed


def healthy(lab):
    return all(installed_etcd(lab, MEMBERS, service).healthy() for service in ("etcd", "etcd-events"))


def predict(kubespray, playbook, *args, **options):
    """Run in check mode, and see that nothing is written."""
    before = disk_state(kubespray.lab)
    run = kubespray.run(playbook, *args, "--diff", check=True, **options)
    assert not differences(before, disk_state(kubespray.lab))
    return run


def test_check_mode_predicts_a_first_install(lab, shimmed):
    before = disk_state(lab)
    run = lab.playbook("etcd_certs.yml", "--diff", check=True)
    assert not differences(before, disk_state(lab))
    assert changed_by_us(run) == {*MEMBERS, *CLIENTS}
    files = ["ca.pem", *(f"member-{host}.pem" for host in MEMBERS), *(f"node-{host}.pem" for host in CLIENTS)]
    assert [name for name in files if name not in run.output] == []


@pytest.mark.core
def test_first_install_gives_healthy_clusters_and_both_facts(lab, first_run):
    assert healthy(lab)
    assert changed_by_us(first_run) == {*MEMBERS, *CLIENTS}
    assert facts_asserted(first_run) == set(CLIENTS)
    assert not [task.name for task in first_run.tasks if "run cert generation script" in task.name]
    for name in CLIENTS:
        pair = lab[name].cert_dir / f"node-{name}.pem", lab[name].cert_dir / f"node-{name}-key.pem"
        installed_etcd(lab, MEMBERS).etcdctl("put", name, "was here", pair=pair)


@pytest.mark.core
def test_no_private_key_is_printed_or_cached(lab, shimmed, first_run):
    cached = "".join(file.read_text() for file in shimmed.fact_cache.iterdir())
    assert "SSH: EXEC" in first_run.output
    assert cached
    assert_no_etcd_key(first_run.output + cached, lab)


@pytest.mark.core
def test_second_run_changes_nothing(lab, kubespray):
    before = cluster_state(lab)
    run = kubespray.run("cluster.yml", LATER_PLAY, extra_vars={"expect_changed": []})
    assert not changed_by_us(run)
    assert not differences(before, cluster_state(lab))
    assert facts_asserted(run) == set(CLIENTS)


def test_check_mode_predicts_no_change(kubespray):
    assert not changed_by_us(predict(kubespray, "cluster.yml"))


def test_kube_apiserver_becomes_ready_on_our_certificate(lab, kubespray):
    cp, ssl = lab["cp"], "/etc/ssl/etcd/ssl"
    for program in ("kube-apiserver", "kubectl"):
        shutil.copy(tool("kubernetes") / "bin" / program, cp.path("/opt"))
    cp.run("openssl genrsa -out /root/sa.key 2048")
    cp.write("/root/tokens.csv", "test-token,admin,1,system:masters\n")
    server = f"""systemd-run --unit=apiserver /opt/kube-apiserver --cert-dir=/root/serving
        --etcd-servers={",".join(member.client_url for member in installed_etcd(lab, MEMBERS))}
        --etcd-cafile={ssl}/ca.pem --etcd-certfile={ssl}/node-cp.pem --etcd-keyfile={ssl}/node-cp-key.pem
        --service-account-key-file=/root/sa.key --service-account-signing-key-file=/root/sa.key
        --service-account-issuer=test --service-cluster-ip-range=10.233.0.0/18 --token-auth-file=/root/tokens.csv"""
    kubectl = ["/opt/kubectl", f"--server=https://{cp.ip}:6443", "--token=test-token"]
    kubectl += ["--certificate-authority=/root/serving/apiserver.crt"]
    cp.run(*server.split())
    try:
        wait_for("/readyz", lambda: cp.run(*kubectl, "get", "--raw=/readyz", check=False).stdout == "ok", 300)
        cp.run(*kubectl, "create", "namespace", "proof")
    finally:
        cp.run("systemctl", "kill", "--signal=KILL", "apiserver", check=False)
    assert installed_etcd(lab, MEMBERS).etcdctl("get", "--keys-only", "/registry/namespaces/proof").stdout


@pytest.mark.core
def test_scale_issues_for_the_new_worker_only(lab, kubespray):
    lab.add("w3")
    write_inventory(kubespray)
    before = cluster_state(lab)
    assert changed_by_us(predict(kubespray, "scale.yml", limit="w3")) == {"w3"}

    run = kubespray.run("scale.yml", LATER_PLAY, limit="w3", extra_vars={"expect_changed": ["w3"]})
    assert differences(before, cluster_state(lab)) == {"w3/ca.pem", "w3/node-w3.pem", "w3/node-w3-key.pem"}
    assert changed_by_us(run) == facts_asserted(run) == {"w3"}


def test_scale_needs_no_cached_facts(lab, kubespray):
    lab["w2"].run("rm -r /etc/ssl/etcd")
    kubespray.forget_facts()
    before = cluster_state(lab)

    kubespray.run("scale.yml", limit="w2")

    assert differences(before, cluster_state(lab)) == {"w2/ca.pem", "w2/node-w2.pem", "w2/node-w2-key.pem"}


def test_first_member_gets_the_ca_key_back(lab, kubespray):
    key = lab["e1"].cert_dir / "ca-key.pem"
    key.unlink()
    before = cluster_state(lab)
    assert changed_by_us(predict(kubespray, "cluster.yml")) == {"e1"}

    run = kubespray.run("cluster.yml", "-vvvv", "--diff")
    assert changed_by_us(run) == {"e1"}
    assert differences(before, cluster_state(lab)) == {"e1/ca-key.pem"}
    assert key.read_text() == (lab["e2"].cert_dir / "ca-key.pem").read_text()
    assert_no_etcd_key(run.output, lab)


def test_a_ca_that_is_added_or_removed_restarts_the_drifted_members(lab, kubespray, tmp_path):
    drifted, original = ("e1", "e3"), (lab["e1"].cert_dir / "ca.pem").read_text()
    guest_ca = make_certs(tmp_path, "node-guest").read_text()
    guest = tmp_path / "node-guest.pem", tmp_path / "node-guest-key.pem"
    etcd, events = (installed_etcd(lab, MEMBERS, service) for service in ("etcd", "etcd-events"))

    for bundle in (original + guest_ca, original):
        for name in drifted:
            (lab[name].cert_dir / "ca.pem").write_text(bundle)
        before = cluster_state(lab)
        assert changed_by_us(predict(kubespray, "cluster.yml")) == set(drifted)

        with etcd.writer() as writes, events.writer() as event_writes:
            kubespray.run("cluster.yml")
        assert writes.safe
        assert event_writes.safe
        assert differences(before, cluster_state(lab)) == {f"{name}/pids" for name in drifted}
        for cluster, name in itertools.product((etcd, events), drifted):
            answer = cluster.etcdctl("endpoint", "health", on=name, pair=guest, check=False)
            assert (answer.returncode == 0) == (guest_ca in bundle)


def test_cert_management_script_on_the_command_line_is_refused(lab, kubespray):
    before = cluster_state(lab)
    run = kubespray.run("cluster.yml", extra_vars={"cert_management": "script"}, may_fail=True)
    refusals = [task.result["msg"] for task in our_tasks(run) if task.status == "failed"]
    assert run.code != 0
    assert refusals
    assert all("cert_management" in message for message in refusals)
    assert not differences(before, cluster_state(lab))


def test_none_stands_aside_and_the_secrets_tag_repairs(lab, kubespray):
    # Under that tag alone, Kubespray leaves the workers out of the play.
    (lab["cp"].cert_dir / "node-cp-key.pem").unlink()
    before = cluster_state(lab)
    write_inventory(kubespray, cert_management="none")
    run = kubespray.run("cluster.yml")
    assert not [task.name for task in our_tasks(run) if task.status == "changed"]
    assert not differences(before, cluster_state(lab))

    write_inventory(kubespray)
    run = kubespray.run("cluster.yml", tags="etcd-secrets")
    assert changed_by_us(run) == {"cp"}
    changes = {name.partition("@")[0] for name in differences(before, cluster_state(lab))}
    assert changes == {"cp/node-cp.pem", "cp/node-cp-key.pem", "cp/.clustercerts-backup/node-cp.pem"}


def test_a_forced_refresh_gives_new_keys_under_the_same_ca(lab, kubespray):
    write_inventory(kubespray, force_etcd_cert_refresh=True)
    clients = [host.name for host in lab if host.name not in MEMBERS]
    pairs = [f"{host}/{kind}-{host}" for host in MEMBERS for kind in ("member", "admin")]
    pairs += [f"{host}/node-{host}" for host in clients]
    before, old_serial = cluster_state(lab), serial(lab["cp"].cert_dir / "node-cp.pem")

    kubespray.run("cluster.yml", LATER_PLAY, extra_vars={"expect_changed": clients})
    after = cluster_state(lab)
    assert [pair for pair in pairs if before[f"{pair}-key.pem"].digest == after[f"{pair}-key.pem"].digest] == []
    assert serial(lab["cp"].cert_dir / "node-cp.pem") != old_serial
    changes = differences(before, after)
    assert not hosts_of(name for name in changes if name.endswith(("/ca.pem", "/ca-key.pem")))
    assert not restarted(changes)
    assert healthy(lab)


def test_cluster_yml_between_the_phases_of_a_rotation_does_no_harm(lab, kubespray):
    old = fingerprints(lab["e1"].cert_dir / "ca.pem")
    consent = {"kube_certs_allow_outage": True}
    for phase in ("trust", "reissue"):
        lab.playbook("rotate_etcd_ca.yml", extra_vars=consent | {"etcd_certs_rotate_until": phase})
        before = cluster_state(lab)
        assert not changed_by_us(kubespray.run("cluster.yml"))
        assert not differences(before, cluster_state(lab))

    lab.playbook("rotate_etcd_ca.yml", extra_vars=consent)

    new = fingerprints(lab["e1"].cert_dir / "ca.pem")
    assert len(new) == 1
    assert new != old
    # Between the phases, Kubespray put both CAs there.
    for name in MEMBERS + CLIENTS:
        assert fingerprints(lab[name].path("/usr/local/share/ca-certificates/etcd-ca.crt")) == new
    assert healthy(lab)
