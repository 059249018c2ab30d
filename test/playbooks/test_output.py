"""What a run prints, and its result file. modules/certsummary tests the words."""

import json
import re

import pytest

from lab import Loopback
from lab.certs import install_kubernetes_certs, x509
from lab.shell import wait_for
from lab.stories import other_ca

PAYLOAD = re.compile(r"[A-Za-z0-9+/]{100}")


@pytest.fixture(scope="module")
def cluster():
    """Three members, which are also a control plane and two workers that have yet to join."""
    with Loopback(3, ["e1"], ["e2", "e3"]) as lab:
        install_kubernetes_certs(lab["e1"].dir / "kubernetes", days=90)
        inventory(lab)
        lab.playbook("etcd_certs.yml")
        lab.etcd.start()
        yield lab


@pytest.fixture
def lab(cluster):
    inventory(cluster)
    return cluster


def inventory(lab, **of_e3):
    host_vars = {host.name: {"kube_config_dir": host.dir / "kubernetes"} for host in lab}
    host_vars["e3"] |= of_e3
    settings = {"etcd_certs_key_type": "ecdsa", "certs_result_file": "results/{{ cluster }}.json", "cluster": "lab"}
    lab.inventory(*lab.groups, variables=settings, host_vars=host_vars)


def result(lab):
    return json.loads((lab.dir / "results/lab.json").read_text())


def headline(run):
    # From 2.19 on, Ansible quotes a task that failed.
    ours = re.sub(r"^\[ERROR\]:.*?\^ column \d+$", "", run.output, flags=re.DOTALL | re.MULTILINE)
    lines = ours.partition("PLAY RECAP")[0].splitlines()
    return [line for line in lines if line and not line.startswith(("ok: ", "fatal: "))][-1]


@pytest.mark.core
def test_a_converged_run_is_short_and_ends_on_the_next_expiry(lab):
    quiet, verbose = lab.playbook("etcd_certs.yml"), lab.playbook("renew.yml", "-v")

    for run in (quiet, lab.playbook("kube_certs.yml"), lab.playbook("renew.yml")):
        assert len(run.output.splitlines()) <= 25, run.output
    assert "skipping" not in verbose.output
    assert headline(quiet).startswith("Nothing to do. Next expiry in 36499 days")
    assert "e2, e3: Kubernetes is not set up" in verbose.output
    assert headline(verbose).startswith("Nothing to do; 1 warning above. Next expiry in 89 days")
    assert len(verbose.output) < len(quiet.output) + 5000
    assert not PAYLOAD.search(verbose.output)
    assert result(lab).items() >= {"version": 1, "status": "unchanged", "lines": [headline(verbose)]}.items()


@pytest.mark.core
def test_check_mode_can_fail_for_pending_work_and_the_real_run_names_the_file(lab):
    lost = lab["e2"].cert_dir / "admin-e2.pem"
    lost.unlink()
    step = {"host": "e2", "action": "issued", "subject": str(lost), "reason": "missing"}

    predicted = lab.playbook("etcd_certs.yml", "-e", "certs_fail_if_pending=true", check=True, may_fail=True)
    assert predicted.code == 2
    assert headline(predicted).startswith("Would issue 1 certificate.")
    assert (result(lab)["status"], result(lab)["steps"]) == ("pending", [step])

    # Under -v the payloads take another way from task to task.
    run = lab.playbook("etcd_certs.yml", "-v", "-e", "certs_fail_if_pending=true")
    assert "issued 1 (missing): admin-e2.pem on e2" in run.output
    assert not PAYLOAD.search(run.output)
    assert (result(lab)["status"], result(lab)["steps"]) == ("changed", [step])
    assert "etcd-admin-e2" in x509(lost, "-subject")


def test_a_first_issue_does_what_its_check_said():
    with Loopback(3, ["e1"], ["e2", "e3"]) as lab:
        inventory(lab)
        lab.playbook("etcd_certs.yml", check=True)
        predicted = result(lab)["steps"]

        run = lab.playbook("etcd_certs.yml")

        assert sorted(result(lab)["steps"], key=str) == sorted(predicted, key=str)
        assert "{{" not in run.output


def test_a_failure_shows_no_payload_and_replaces_the_last_result(lab):
    inventory(lab, etcd_certs_key_type="quantum")
    one = lab.playbook("etcd_certs.yml", may_fail=True)
    assert one.code == 2
    assert headline(one).startswith("FAILED on e3")
    assert not PAYLOAD.search(one.output)

    every = lab.playbook("etcd_certs.yml", extra_vars={"etcd_certs_key_type": "quantum"}, may_fail=True)
    assert every.output.splitlines()[-1].startswith("FAILED on e1, e2, e3")
    assert (result(lab)["status"], len(result(lab)["failures"])) == ("failed", 3)


def test_a_refusal_is_printed_as_its_message_and_hint(lab):
    run = lab.playbook("etcd_certs.yml", extra_vars={"etcd_certs_signs": "leaves"}, may_fail=True)

    assert re.search(r"needs an outside signer.*\nhint: set etcd_certs_ca_cert", run.output)
    (failed,) = (task.result for task in run.tasks if task.status == "failed")
    assert {key for key in failed if not key.startswith("_")} <= {"changed", "msg", "refusal", "exception"}


def test_the_next_expiry_is_the_one_that_an_outside_signer_gave(new, tmp_path):
    ca, _ = other_ca(tmp_path)
    sign = f"openssl x509 -req -copy_extensions copy -CA {ca} -CAkey {tmp_path}/ca-key.pem -days 9"
    outside = {"etcd_certs_signs": "leaves", "etcd_certs_ca_cert": ca.read_text(), "etcd_certs_sign_command": sign}
    new.inventory(["e1"], variables=outside)

    assert re.search(r"Next expiry in [89] days", headline(new.playbook("etcd_certs.yml")))

    asked = {"certificates_duration": 36500, "force_etcd_cert_refresh": True}
    assert "its life is 9 days" in new.playbook("etcd_certs.yml", extra_vars=asked, may_fail=True).output


def test_every_connection_gives_up_on_a_dead_host(new):
    """This ssh notes its options, and runs the command here."""
    ssh, calls = new.dir / "ssh", new.dir / "calls"
    ssh.write_text(f'#!/bin/bash\necho "${{@:1:$#-1}}" >>{calls}\nexec sh -c "${{@: -1}}"\n')
    ssh.chmod(0o755)
    over_ssh = {"ansible_connection": "ssh", "ansible_ssh_executable": ssh, "ansible_ssh_transfer_method": "piped"}
    needs_facts = {"etcd_cert_alt_names": ["{{ ansible_hostname }}.example.test"]}
    new.inventory(["e1"], variables=needs_facts, host_vars={"e1": over_ssh})

    run = new.playbook("etcd_certs.yml")

    assert run.results("gather_addresses")
    assert run.changed
    assert all("ServerAliveInterval=10" in call for call in calls.read_text().splitlines())


def test_an_inventory_with_no_hosts_leaves_no_earlier_result(lab):
    lab.playbook("etcd_certs.yml")
    lab.inventory()

    run = lab.playbook("etcd_certs.yml", extra_vars={"certs_result_file": "results/lab.json"}, may_fail=True)

    assert "the inventory has no hosts" in run.output
    assert result(lab)["status"] == "unfinished"


def test_a_result_file_that_cannot_be_written_stops_the_run_at_its_start(lab):
    run = lab.playbook("etcd_certs.yml", extra_vars={"certs_result_file": lab.inventory_file / "r"}, may_fail=True)
    assert run.code != 0
    assert "cannot write" in run.output
    assert not run.results("certs_survey etcd")


def test_the_audit_fails_from_the_severity_asked_for(lab):
    for severity, code, status in (("critical", 0, "unchanged"), ("warning", 2, "failed")):
        run = lab.playbook("audit.yml", "-v", extra_vars={"cert_audit_fail_on": severity}, may_fail=True)
        assert (run.code, result(lab)["status"], result(lab)["audit_verdict"]) == (code, status, "warning")
        assert not PAYLOAD.search(run.output)
        assert "<html" not in run.output


def test_a_cluster_without_quorum_is_named_and_fails_the_audit(lab):
    try:
        for member, naming_quorum in (("e3", 0), ("e2", 2)):
            lab.etcd[member].stop()
            run = lab.playbook("etcd_certs.yml", may_fail=True)
            assert bool(run.code) == bool(naming_quorum)
            assert str(result(lab)["warnings"]).count("left so, although its cluster has no quorum") == naming_quorum
        audit = lab.playbook("audit.yml", may_fail=True)
    finally:
        lab.etcd.start()

    assert audit.code == 2
    assert "[critical] not_running on e2, e3" in audit.output


def test_a_member_with_no_leader_fails_the_audit_and_a_renewal_but_not_a_run_before_kubespray(lab):
    """The other two have no data, so they could be members that have yet to join."""
    data_dirs = [lab[name].dir / "etcd-data" for name in ("e2", "e3")]
    try:
        for name, data in zip(("e2", "e3"), data_dirs, strict=True):
            lab.etcd[name].stop()
            data.rename(data.with_name("aside"))
        wait_for("e1 to notice", lambda: lab.playbook("audit.yml", may_fail=True).code == 2, 60)
        audit = lab.playbook("audit.yml", may_fail=True)
        lab.playbook("etcd_certs.yml", extra_vars={"etcd_certs_before_kubespray": True})
        run = lab.playbook("renew.yml", may_fail=True)
    finally:
        for data in data_dirs:
            data.with_name("aside").rename(data)
        lab.etcd.start()

    assert "[critical] no_leader on e1" in audit.output
    assert (run.code, result(lab)["status"]) == (2, "failed")
    assert "e1: etcd has no leader" in result(lab)["failures"][0]["message"]


def test_a_rehearsed_rotation_counts_every_phase_that_it_would_run(lab):
    for until, renewed, restarted in (("trust", 0, 3), ("retire", 7, 6)):
        lab.playbook("rotate_etcd_ca.yml", check=True, extra_vars={"etcd_certs_rotate_until": until})
        assert (result(lab)["totals"]["renewed"], result(lab)["totals"]["restarted"]) == (renewed, restarted)


@pytest.mark.slow
def test_a_rotation_shows_its_phases_in_250_lines(lab):
    def steps():
        return sorted((step["host"], step["action"], step["subject"]) for step in result(lab)["steps"])

    lab.playbook("rotate_etcd_ca.yml", check=True)
    predicted = steps()
    run = lab.playbook("rotate_etcd_ca.yml")

    assert steps() == predicted
    assert {step["reason"] for step in result(lab)["steps"]} <= {"", "rotated", "rotation_files"}
    assert len(run.output.splitlines()) <= 250
    phases = re.findall(r"Phase (\w+), step \d of 5", run.output)
    assert phases == ["stage", "trust", "reissue", "retire", "finish"]
    assert "renewed 7 certificates" in headline(run)
    assert "restarted 6 processes" in headline(run)


@pytest.mark.slow
def test_a_controller_without_a_binary_has_a_host_make_the_summary(lab, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import platform\nplatform.machine = lambda: 'unheard-of'\n")
    run = lab.playbook("etcd_certs.yml", env={"PYTHONPATH": str(tmp_path)})

    assert run.results("cert_summary")
    assert headline(run).startswith("Nothing to do")
    assert result(lab)["status"] == "unchanged"


@pytest.mark.core
def test_listing_the_tasks_touches_nothing(lab):
    lab.playbook("etcd_certs.yml")
    assert "decide what is wrong" in lab.playbook("renew.yml", "--list-tasks").output
    assert result(lab)["status"] == "unchanged"
