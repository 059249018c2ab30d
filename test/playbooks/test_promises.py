"""One test for each promise in the README, through the playbook and on real etcd.

For etcd, the Go tests that go deeper:
- A second run changes nothing: TestASecondRunChangesNothing, TestFromAnyDamageOneRunConvergesAsCheckModePredicts
- Kubespray's files are adopted: TestFilesMadeByKubesprayAreAdopted
- etcd serves and trusts what is on disk: TestAfterARunEtcdTrustsWhatIsOnDisk, TestServedSerialDiffersFromTheDisk
- No restart costs quorum: TestNoRestartCostsQuorum, TestRollOfAllMembersAtOnceLosesNoWrite,
  TestNoCombinationOfMemberStatesLetsTheGateBreakQuorum
- No CA as a side effect: TestACAIsNeverReplacedAsASideEffect, TestNoCAIsCreatedUnlessTheClusterIsTrulyNew
- No private key shows or travels: TestNoPrivateKeyIsInAnyReply
- A killed run is finished by the next: TestInterruptedAtAnyStepTheNextRunFinishes,
  TestAPlayInterruptedAtAnyStepIsFinishedByTheNext
- Check mode predicts and leaves nothing: TestCheckModeAndNeverLeaveNothing
- Whoever could connect still can: TestHistories, TestARenewalKeepsTheSubject,
  TestWhatALaterPhaseWouldRefuseIsRefusedBeforeTheFirstWrite
- Exit 0 means working, and hints lead out: test_exit_codes.py, TestHistories,
  TestTheClosingCheckFailsForFilesThatDoNotWork

For Kubernetes, the test in test/kube, and then the Go tests:
- A second run changes nothing: test_short_lived_certificates_are_renewed_with_no_outage, kubetest.Host.Converge
- kubeadm's files are adopted: test_fresh_files_are_adopted_and_a_forced_renewal_keeps_every_identity,
  TestKubeRenewalKeepsAControlPlanesIdentityAndKey
- Processes use what is on disk: test_short_lived_certificates_are_renewed_with_no_outage,
  TestKubeAChangeThatTheFilesDoNotShowIsAFailure
- No restart costs the last API server: test_the_last_ready_api_server_is_not_restarted,
  TestAnAPIServerGoesOnlyWithAReadyPeerOrWithProofThatItServesNobody,
  TestAPIServerRestartsTakeALockThatOutlivesNoHolder, TestTheRulesOfAJob
- No CA as a side effect: test_a_lost_ca_is_not_made_anew, TestInterruptedAtAnyStepTheNextRunFinishes
- No private key shows or travels: test_short_lived_certificates_are_renewed_with_no_outage
- A killed run is finished by the next: test_killed_after_each_change_the_next_run_finishes,
  TestInterruptedAtAnyStepTheNextRunFinishes
- Check mode predicts and leaves nothing: test_many_faults_are_repaired_in_one_run_as_check_mode_predicts
- Whoever could connect still can: test_a_renewal_that_would_shut_a_worker_out_is_refused_until_it_has_the_ca,
  TestARenewalThatWouldShutSomeoneOutIsNotMade, TestALoginThatItsServerRejectsDoesNotReplaceOneThatWorks,
  TestNoProgramIsRestartedIntoFilesWithWhichItWouldNotWork
- Exit 0 means working, and hints lead out: test_a_login_that_does_not_work_fails_the_run,
  TestTheClosingCheckFailsForALoginThatDoesNotWork, TestALoginThatIsLeftAloneFailsTheRunOnceItIsEnding,
  TestAProgramThatShouldWorkAndDoesNotIsNeverGreen
"""

import shutil

import pytest

from lab.certs import append_ca, cert_states, file_states, sans, serial
from lab.leaks import assert_no_etcd_key, assert_no_key
from lab.shell import sh
from lab.stories import (
    accepted_on,
    fingerprints,
    other_ca,
    refusal,
    restarts,
    run_killed_after_each_change,
    verifies,
)


@pytest.mark.core
def test_a_second_run_changes_nothing(new):
    assert new.playbook("etcd_certs.yml").changed
    new.etcd.start()
    files, pids = cert_states(new), new.etcd.pids()

    run = new.playbook("etcd_certs.yml")

    assert {host: counts["changed"] for host, counts in run.recap.items()} == {host.name: 0 for host in new}
    assert (cert_states(new), new.etcd.pids()) == (files, pids)
    assert "WARNING" not in run.output


def test_files_made_by_kubespray_are_adopted_as_they_are(stock):
    files, pids = cert_states(stock), stock.etcd.pids()

    assert not stock.playbook("etcd_certs.yml").changed
    assert (cert_states(stock), stock.etcd.pids()) == (files, pids)


@pytest.mark.core
def test_etcd_serves_and_trusts_what_is_on_disk(stock, tmp_path):
    ca, client = other_ca(tmp_path)
    original = (stock["e1"].cert_dir / "ca.pem").read_text()
    drifted = [stock.etcd.leader().name, next(m.name for m in stock.etcd if m != stock.etcd.leader())]
    append_ca([stock[name] for name in drifted], ca)
    assert not accepted_on(stock.etcd, client)

    with stock.etcd.writer() as writes:
        added = stock.playbook("etcd_certs.yml")
        trusting = accepted_on(stock.etcd, client)
        assert not restarts(stock.playbook("etcd_certs.yml"))
        for name in drifted:
            (stock[name].cert_dir / "ca.pem").write_text(original)
        removed = stock.playbook("etcd_certs.yml")

    assert restarts(added) == [f"etcd on {name}" for name in reversed(drifted)], "the leader goes last"
    assert trusting == {url for name in drifted for url in (stock.etcd[name].client_url, stock.etcd[name].peer_url)}
    assert sorted(restarts(removed)) == sorted(restarts(added))
    assert not accepted_on(stock.etcd, client)
    assert writes.safe
    assert len(list(stock.dir.glob("hosts/*/backups/*/*.db"))) == 2, "one snapshot for each roll"


def test_no_restart_costs_quorum(stock, tmp_path):
    stock.etcd["e3"].stop()
    append_ca([stock["e1"]], other_ca(tmp_path)[0])
    pids = stock.etcd.pids()

    for check in (True, False):
        run = stock.playbook("etcd_certs.yml", check=check, may_fail=True)
        assert refusal(run) == "quorum_at_risk"
        assert "etcd3 is unreachable" in run.results("etcd_restart_if_drift")["e1"]["msg"]
    assert stock.etcd.pids() == pids

    allowed = stock.playbook("etcd_certs.yml", extra_vars={"etcd_certs_allow_outage": "yes"})
    assert restarts(allowed) == ["etcd on e1"]


def test_a_ca_is_never_created_or_replaced_as_a_side_effect(stock):
    members = stock.hosts[:3]
    ca = fingerprints(stock["e2"].cert_dir / "ca.pem")
    shutil.rmtree(stock["e1"].cert_dir)
    stock.playbook("etcd_certs.yml")
    assert [fingerprints(host.cert_dir / "ca.pem") for host in stock] == [ca] * 5
    assert stock.etcd.healthy()

    for host in members:
        shutil.rmtree(host.cert_dir)
    assert refusal(stock.playbook("etcd_certs.yml", may_fail=True)) == "ca_not_found"
    assert not any(host.cert_dir.exists() for host in members)


@pytest.mark.core
def test_no_private_key_is_readable_and_none_leaves_its_host(new):
    cache = new.dir / "facts"
    env = {"ANSIBLE_CACHE_PLUGIN": "jsonfile", "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(cache)}

    run = new.playbook("etcd_certs.yml", "-vvvv", "--diff", env=env)

    seen = (
        run.output + "".join(path.read_text() for path in cache.glob("*")) + repr([task.result for task in run.tasks])
    )
    assert_no_etcd_key(seen, new)
    assert {host.name: sorted(path.name for path in host.cert_dir.glob("*-key.pem")) for host in new} == {
        **{name: [f"admin-{name}-key.pem", "ca-key.pem", f"member-{name}-key.pem"] for name in ("e1", "e2", "e3")},
        **{name: [f"node-{name}-key.pem"] for name in ("cp", "w1")},
    }


def test_killed_at_any_point_the_next_run_finishes(new):
    cas = set()

    kills = run_killed_after_each_change(
        new, "etcd_certs.yml", lambda: cas.update(fingerprints(new["e1"].cert_dir / "ca.pem"))
    )

    assert kills >= 3
    assert len(cas) == 1
    new.etcd.start()
    assert verifies(new["w1"].cert_dir / "node-w1.pem", new["e3"].cert_dir / "ca.pem")
    assert not [name for name in cert_states(new) if ".clustercerts-" in name]


@pytest.mark.core
def test_check_mode_predicts_and_leaves_nothing(stock, tmp_path):
    append_ca([stock["e2"]], other_ca(tmp_path)[0])
    (stock["e1"].cert_dir / "ca-key.pem").unlink()
    (stock["w1"].cert_dir / "node-w1.pem").write_text("")
    settings = {"etcd_cert_alt_names": "etcd.example.test"}
    old_serial = serial(stock["e3"].cert_dir / "member-e3.pem")

    def everything():
        states = {host.name: file_states(host.dir) for host in stock}
        return {(h, name): s for h in states for name, s in states[h].items() if not name.startswith("etcd")}

    before = everything()
    predicted = stock.playbook("etcd_certs.yml", "--diff", extra_vars=settings, check=True)
    assert everything() == before
    actual = stock.playbook("etcd_certs.yml", extra_vars=settings)

    def reasons(run):
        return {host: result["reasons"] for host, result in run.results("certs_apply").items()}

    assert reasons(predicted) == reasons(actual)
    assert sorted(reasons(actual)) == ["e1", "e2", "e3", "w1"]
    assert restarts(predicted) == restarts(actual) == ["etcd on e2"]
    assert f"-serial: {old_serial}" in predicted.output
    assert "+name: etcd.example.test" in predicted.output
    assert "etcd.example.test" in sans(stock["e3"].cert_dir / "member-e3.pem")


def test_check_mode_of_a_first_install_leaves_nothing(new):
    before = file_states(new.dir / "hosts")

    run = new.playbook("etcd_certs.yml", "--diff", check=True)

    assert sorted(run.results("certs_apply")) == sorted(host.name for host in new)
    assert file_states(new.dir / "hosts") == before
    assert not any(host.cert_dir.exists() or (host.dir / "bin/etcd-scripts").exists() for host in new)


def test_whoever_could_connect_before_a_run_can_connect_after_it(stopped):
    """etcd admits clients by a name, and knows the worker as a user."""
    ca, worker = stopped["e1"].cert_dir, stopped["w1"].cert_dir
    pair = worker / "node-w1.pem", worker / "node-w1-key.pem"
    request = sh("openssl", "req", "-new", "-key", pair[1], "-subj", "/CN=calico", "-addext", "subjectAltName=DNS:etcd")
    signing = ["-req", "-copy_extensions", "copy", "-CA", ca / "ca.pem", "-CAkey", ca / "ca-key.pem", "-out", pair[0]]
    sh("openssl", "x509", *signing, stdin=request.stdout)
    for member in stopped.etcd:
        member.set_env({"ETCD_CLIENT_CERT_ALLOWED_HOSTNAME": "etcd"})
    stopped.etcd.start()
    for user in ("root", "calico"):
        stopped.etcd.etcdctl("user", "add", user, "--no-password")
        stopped.etcd.etcdctl("user", "grant-role", user, "root")
    stopped.etcd.etcdctl("auth", "enable")
    old = serial(pair[0])

    run = stopped.playbook("etcd_certs.yml", extra_vars={"force_etcd_cert_refresh": True})

    assert serial(pair[0]) != old
    stopped.etcd.etcdctl("put", "a", "1", pair=pair)
    assert sorted(run.results("certs_check")) == sorted(host.name for host in stopped)


def test_your_own_ca_key_goes_to_no_worker_when_no_member_answers(new, tmp_path):
    ca = other_ca(tmp_path)[0]
    own = {"etcd_certs_ca_cert": ca.read_text(), "etcd_certs_ca_key": ca.with_name("ca-key.pem").read_text()}
    dead = {"ansible_connection": "ssh", "ansible_ssh_executable": "false"}
    # On this route the arguments stay in the worker's temporary directory.
    recorded = {"ansible_pipelining": False}
    new.inventory(*new.groups, host_vars={"e1": dead, "e2": dead, "e3": dead, "w1": recorded})

    run = new.playbook(
        "etcd_certs.yml", limit="w1", extra_vars=own, env={"ANSIBLE_KEEP_REMOTE_FILES": "1"}, may_fail=True
    )

    assert refusal(run) == "host_absent"
    received = "".join(path.read_text() for path in new["w1"].dir.glob("tmp/*/args"))
    assert "certs_plan" in received
    assert_no_key(received, [own["etcd_certs_ca_key"]])
