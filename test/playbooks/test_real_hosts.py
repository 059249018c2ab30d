"""Faults and odd hosts, over ssh, with etcd under systemd. The tests share one cluster and leave it healthy."""

import collections
import re

import pytest

from lab import Lab, install_etcd
from lab.certs import append_ca, cert_states, sans
from lab.host import SUDO
from lab.leaks import assert_no_etcd_key
from lab.stories import CILIUM_ON_ETCD, fingerprints, other_ca, refusal, restarts, verifies
from lab.tools import ROOT

MEMBERS = ["e1", "e2", "e3"]
SETTINGS = {**CILIUM_ON_ETCD, "etcd_certs_key_type": "ecdsa", "etcd_certs_restart_timeout": 60}
KUBESPRAYS_SSH = {"ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=30m -o ConnectionAttempts=100"}


@pytest.fixture(scope="module")
def cluster():
    with Lab([*MEMBERS, "w1", "w2"]) as lab:
        lab.env |= KUBESPRAYS_SSH
        lab.etcd = install_etcd(lab, MEMBERS)
        lab.events = install_etcd(lab, MEMBERS, "etcd-events")
        # No `ip`, so the addresses must come from the hosts.
        lab.inventory(MEMBERS, workers=["w1"], variables=SETTINGS, host_vars={name: {"ip": None} for name in MEMBERS})
        lab.playbook("etcd_certs.yml")
        lab.etcd.start()
        lab.events.start()
        yield lab


@pytest.fixture
def lab(cluster):
    cluster.inventory(MEMBERS, workers=["w1"], variables=SETTINGS)
    return cluster


def changed_hosts(lab, before):
    after = cert_states(lab)
    return {name.split("/")[0] for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def executions(run):
    return collections.Counter(re.findall(r"^<(\S+)> SSH: EXEC", run.output, re.MULTILINE))


@pytest.mark.core
def test_a_converged_worker_costs_one_execution_and_the_binary_is_uploaded_once(lab):
    (binary,) = lab["w1"].path("/usr/local/bin/etcd-scripts").iterdir()
    uploaded = binary.stat()

    run = lab.playbook("etcd_certs.yml", "-vvv")
    assert executions(run)[lab["w1"].ip] == 1
    assert (binary.stat().st_ino, binary.stat().st_mtime_ns) == (uploaded.st_ino, uploaded.st_mtime_ns)

    content = binary.read_bytes()
    binary.write_text("#!/bin/sh\ntouch /root/tampered\n")
    assert not lab.playbook("etcd_certs.yml", limit="w1").changed
    assert binary.read_bytes() == content
    assert not lab["w1"].path("/root/tampered").exists()


@pytest.mark.slow
def test_a_worker_is_added_under_limit_also_while_a_member_is_unreachable(lab):
    lab.inventory(MEMBERS, workers=["w1", "w2"], variables=SETTINGS)
    before = cert_states(lab)
    lab.playbook("etcd_certs.yml", limit="w2")
    assert changed_hosts(lab, before) == {"w2"}

    lab["w2"].run("rm -r /etc/ssl/etcd")
    lab["e1"].cut_off()
    try:
        # Kubespray's ssh settings alone would wait for minutes, on a new connection or on an open one.
        run = lab.playbook("etcd_certs.yml", limit="w2", timeout=150)
    finally:
        lab["e1"].reconnect()

    assert "host_absent" in run.output
    assert changed_hosts(lab, before) == {"w2"}
    assert verifies(lab["w2"].cert_dir / "node-w2.pem", lab["e1"].cert_dir / "ca.pem")
    lab.etcd.wait_healthy()
    lab.events.wait_healthy()


@pytest.mark.slow
def test_a_new_member_listed_first_gets_the_ca_and_no_worker_changes(lab):
    lab["w2"].run("rm -rf /etc/ssl/etcd")
    ca, before, pids = fingerprints(lab["e1"].cert_dir / "ca.pem"), cert_states(lab), lab.etcd.pids()
    lab.inventory(["w2", *MEMBERS], workers=["w1"], variables=SETTINGS)

    lab.playbook("etcd_certs.yml")

    assert changed_hosts(lab, before) == {"w2", *MEMBERS}
    assert fingerprints(lab["w2"].cert_dir / "ca.pem") == ca
    assert (lab["w2"].cert_dir / "ca-key.pem").read_text() == (lab["e1"].cert_dir / "ca-key.pem").read_text()
    assert {"w2", lab["w2"].ip} <= sans(lab["e3"].cert_dir / "member-e3.pem")
    assert lab.etcd.pids() == pids

    lab.inventory(MEMBERS, workers=["w1"], variables=SETTINGS)
    assert not lab.playbook("etcd_certs.yml").changed, "a removed member's names are tolerated"
    lab.playbook("etcd_certs.yml", extra_vars={"etcd_certs_prune": True})
    assert "w2" not in sans(lab["e3"].cert_dir / "member-e3.pem")


def test_a_wiped_first_member_gets_the_ca_back(lab):
    ca, pids = fingerprints(lab["e2"].cert_dir / "ca.pem"), lab.etcd.pids()
    lab["e1"].run("rm -r /etc/ssl/etcd")

    predicted = lab.playbook("etcd_certs.yml", check=True)
    lab.playbook("etcd_certs.yml")

    assert not restarts(predicted)
    assert fingerprints(lab["e1"].cert_dir / "ca.pem") == ca
    assert lab["e1"].run("cd /etc/ssl/etcd/ssl && stat -c '%a %U:%G' . ca-key.pem").stdout.split("\n")[:2] == [
        "700 etcd:root",
        "640 etcd:root",
    ]
    assert lab.etcd.healthy()
    assert lab.etcd.pids() == pids


def test_quoting_and_drop_ins_are_no_drift_but_a_new_setting_is(lab):
    host, member = lab["e2"], lab.etcd["e2"]
    host.write("/etc/etcd.local", "ETCD_MAX_TXN_OPS=300\n")
    drop_in = '[Service]\nEnvironment="ETCD_NOTE=two words" ETCD_MAX_WALS=6\nEnvironmentFile=/etc/etcd.local\n'
    host.write("/etc/systemd/system/etcd.service.d/local.conf", drop_in)
    member.set_env({"ETCD_MAX_TXN_OPS": 200, "ETCD_QUOTED": r'"a \"b\" $c"'})
    run = lab.playbook("etcd_certs.yml", limit="etcd")
    assert restarts(run) == ["etcd on e2"]
    assert "did not take" not in run.output
    assert "ETCD_MAX_WALS=6" in host.run("cat", f"/proc/{member.pid()}/environ").stdout, "systemd was reloaded"

    member.set_env({"ETCD_MAX_TXN_OPS": 201, "ETCD_INITIAL_CLUSTER_STATE": "existing"})
    assert not lab.playbook("etcd_certs.yml", limit="etcd").changed


@pytest.mark.slow
def test_a_roll_is_refused_with_a_member_down_and_stops_at_one_that_does_not_come_back(lab, tmp_path):
    append_ca([lab[name] for name in MEMBERS], other_ca(tmp_path)[0])
    lab.etcd["e3"].stop()
    pids = lab.etcd.pids()
    assert refusal(lab.playbook("etcd_certs.yml", may_fail=True)) == "quorum_at_risk"
    assert lab.etcd.pids() == pids
    lab.etcd.start()

    for name in MEMBERS:
        lab.etcd[name].set_env({"ETCD_ELECTION_TIMEOUT": "soon"})
    pids, events = lab.etcd.pids(), lab.events.pids()
    run = lab.playbook("etcd_certs.yml", may_fail=True)
    after = lab.etcd.pids()
    for name in MEMBERS:
        lab.etcd[name].set_env({"ETCD_ELECTION_TIMEOUT": 5000})

    assert refusal(run) == "restart_failed"
    assert "soon" in run.output, "the journal says why"
    assert len([name for name in MEMBERS if after[name] != pids[name]]) == 1
    assert lab.events.pids() == events
    lab.etcd.start()
    lab.playbook("etcd_certs.yml", limit="etcd")


@pytest.mark.slow
def test_a_member_that_keeps_crashing_fails_the_run_and_the_audit_until_it_is_stopped(lab):
    drop_in = "/etc/systemd/system/etcd.service.d/crash.conf"
    lab["e3"].write(drop_in, "[Service]\nExecStart=\nExecStart=/usr/local/bin/etcd --no-such-flag\n")
    lab["e3"].run("systemctl daemon-reload; systemctl stop etcd; systemctl start --no-block etcd")
    try:
        run, audit = (lab.playbook(name, may_fail=True) for name in ("etcd_certs.yml", "audit.yml"))
        lab["e3"].run("systemctl stop etcd")
        stopped = lab.playbook("etcd_certs.yml")
    finally:
        lab["e3"].run(f"rm {drop_in}; systemctl daemon-reload; systemctl restart etcd")

    assert (run.code, audit.code) == (2, 2), run.output
    assert "e3: etcd ends whenever systemd starts it" in run.output
    assert "[critical] crashing on e3" in audit.output
    assert "etcd is stopped, and is left so" in stopped.output


def test_only_the_cluster_that_has_drifted_restarts(lab, tmp_path):
    append_ca([lab["e2"]], other_ca(tmp_path)[0])
    lab.etcd["e2"].restart()
    lab.etcd.wait_healthy()

    assert restarts(lab.playbook("etcd_certs.yml")) == ["etcd-events on e2"]


def test_the_modules_run_from_library_on_all_members_at_once(lab, tmp_path):
    append_ca([lab[name] for name in MEMBERS], other_ca(tmp_path)[0])
    playbook = tmp_path / "plain.yml"
    playbook.write_text("""
    - hosts: etcd
      gather_facts: false
      tasks:
        - etcd_cert: {host: "{{ inventory_hostname }}", names: plain.example.test}
        - etcd_restart_if_drift:
    """)
    library = {"ANSIBLE_LIBRARY": str(ROOT / "library")}
    pids = lab.etcd.pids()

    with lab.etcd.writer() as writes:
        lab.playbook(playbook, env=library)

    assert writes.safe
    assert not pids.items() & lab.etcd.pids().items()
    assert "plain.example.test" in sans(lab["e2"].cert_dir / "member-e2.pem")
    assert not lab.playbook(playbook, env=library).changed


SLOW = pytest.mark.slow
SU = {**SUDO, "ansible_become_method": "su"}
READ_ONLY_USR = "mount --bind /usr /usr && mount -o remount,bind,ro /usr"
NEARLY_FULL = "for d in /tmp /var/tmp; do mount -t tmpfs -o size=8m small $d; done"
NOEXEC = "for d in {}; do mount --bind $d $d && mount -o remount,bind,noexec $d; done"


@pytest.fixture
def odd_host(lab):
    host = lab.add(f"odd{len(lab.hosts)}")
    host.add_operator()
    yield host
    host.stop()


@pytest.mark.parametrize(
    ("prepare", "variables", "cached"),
    [
        pytest.param("true", SUDO, True, id="sudo with a password", marks=pytest.mark.core),
        pytest.param("true", {"ansible_pipelining": False}, False, id="no pipelining", marks=pytest.mark.core),
        pytest.param("chmod 777 /usr/local/bin", {}, False, id="a bin_dir that others can write"),
        pytest.param("sed -i '1i printf Welcome' /root/.bashrc", {}, True, id="a greeting with no newline"),
        pytest.param(f"{READ_ONLY_USR} && {NEARLY_FULL}", {}, False, id="a nearly full disk"),
        pytest.param("echo 'Defaults requiretty' >>/etc/sudoers.d/ops", SUDO, False, id="requiretty", marks=SLOW),
        pytest.param("true", SU, False, id="su", marks=SLOW),
        pytest.param(NOEXEC.format("/tmp /var/tmp /root"), {}, True, id="noexec temp", marks=SLOW),
        pytest.param(f"{READ_ONLY_USR} && {NOEXEC.format('/tmp')}", {}, False, id="read-only usr", marks=SLOW),
    ],
)
def test_odd_hosts_get_their_certificate(lab, odd_host, prepare, variables, cached):
    odd_host.run(prepare)
    lab.inventory(MEMBERS, workers=[odd_host], variables=SETTINGS, host_vars={odd_host.name: variables})

    run = lab.playbook("etcd_certs.yml", "-vvv", limit=odd_host.name)

    assert verifies(odd_host.cert_dir / f"node-{odd_host}.pem", lab["e1"].cert_dir / "ca.pem")
    assert odd_host.path("/usr/local/bin/etcd-scripts").exists() == cached
    assert not odd_host.run("find /tmp /var/tmp /run /root /home -name '*clustercerts*'").stdout
    assert_no_etcd_key(run.output, [odd_host, lab["e1"]])


def test_a_host_where_nothing_can_run_names_the_setting(lab, odd_host):
    odd_host.run(NOEXEC.format("/root"))
    lab.inventory(
        MEMBERS, workers=[odd_host], variables=SETTINGS, host_vars={odd_host.name: {"ansible_pipelining": False}}
    )

    assert "ansible_remote_tmp" in lab.playbook("etcd_certs.yml", limit=odd_host.name, may_fail=True).output
