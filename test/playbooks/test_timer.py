"""timer.yml on hosts with systemd. The tests share one cluster, in order."""

import json
import re

import pytest

from lab import Lab, install_etcd
from lab.certs import cert_states, sans, serial
from lab.shell import sh, wait_for
from lab.stories import public_keys, redate, refusal, verifies
from lab.tools import ROOT, tool

MEMBERS = ["e1", "e2", "e3"]
SETTINGS = {"etcd_certs_key_type": "ecdsa", "certificates_duration": 365, "etcd_certs_restart": "change"}
# Kubespray's sample has variables that plain ansible-core cannot evaluate, and one that writes a password.
SETTINGS |= {"none_of_ours": "{{ lookup('file', '/no/such/file') }}", "certs_result_file": "result.json"}
HOME = "/usr/local/bin/etcd-scripts/timer"
METRICS = "/var/lib/clustercerts/clustercerts.prom"
SUCCESS = "clustercerts_renewal_last_success_timestamp_seconds"
DAY = 86400


@pytest.fixture(scope="module")
def lab():
    with Lab(MEMBERS) as lab:
        lab.etcd = install_etcd(lab, MEMBERS)
        lab.inventory(MEMBERS, variables=SETTINGS)
        lab.playbook("etcd_certs.yml")
        lab.etcd.start()
        yield lab


def traces(host):
    """The files and the loaded units that only the timer has."""
    find = "find /etc /usr/local /var/lib -name 'clustercerts-renew*' -o -name clustercerts -o -name clustercerts.prom"
    units = "systemctl list-units --all --plain --no-legend 'clustercerts*'"
    return host.run(f"{find}; {units}").stdout.splitlines()


def metric(host, name):
    return int(re.search(rf"^{name}\S* (\d+)$", host.path(METRICS).read_text(), re.MULTILINE)[1])


def result(lab):
    return json.loads((lab.dir / "result.json").read_text())


def history(host):
    return json.loads(host.run("clustercerts history --format json").stdout)


def state(host):
    return host.run("systemctl show --value --property=ActiveState clustercerts-renew.service").stdout.strip()


def wait_for_runs(lab):
    wait_for("the timers' runs to end", lambda: all(state(host) != "activating" for host in lab), 600)
    logs = [host.run("journalctl --unit clustercerts-renew").stdout for host in lab]
    assert [state(host) for host in lab] == ["inactive"] * len(MEMBERS), logs


def test_check_mode_and_refusals_leave_nothing(lab):
    lab["e2"].write(
        "/etc/systemd/system/k8s-certs-renew.timer",
        "[Timer]\nOnCalendar=2099-01-01\n[Install]\nWantedBy=multi-user.target\n",
    )
    lab["e2"].run("systemctl enable k8s-certs-renew.timer")
    lab.inventory(MEMBERS, variables=SETTINGS, host_vars={"e3": {"renew_timer_schedule": "whenever"}})

    results = lab.playbook("timer.yml", check=True, may_fail=True).results("renew_timer")

    lab.inventory(MEMBERS, variables=SETTINGS)
    lab["e2"].run("systemctl disable --now k8s-certs-renew.timer")
    assert results["e1"]["changed"]
    assert (results["e2"]["refusal"], results["e3"]["refusal"]) == ("other_timer", "bad_inventory")
    assert [traces(host) for host in lab] == [[], [], []]


def test_a_metrics_directory_that_cannot_be_made_is_refused_before_anything_is_installed(lab):
    lab["e2"].run("mkdir /srv/ro && mount -t tmpfs -o ro tmpfs /srv/ro")
    places = {"e1": "/etc/passwd/metrics", "e2": "/srv/ro/metrics", "e3": "/proc/metrics"}
    options = {"places": places, "renew_timer_metrics_dir": "{{ places[inventory_hostname] }}"}
    for check in (True, False):
        results = lab.playbook("timer.yml", extra_vars=options, check=check, may_fail=True).results("renew_timer")
        assert all(f"cannot write {place}/" in results[host]["msg"] for host, place in places.items()), results
    assert [traces(host) for host in lab] == [[], [], []]


def test_it_is_installed_once_and_reports(lab):
    certs = cert_states(lab)
    assert lab.playbook("timer.yml", "-e", "certs_fail_if_pending=true", check=True, may_fail=True).code == 2
    assert "the timer is on e1, e2, e3" in lab.playbook("timer.yml").output
    assert result(lab)["status"] == "changed"
    assert "/etc/systemd/system/clustercerts-renew.timer" in [step["subject"] for step in result(lab)["steps"]]
    assert not lab.playbook("timer.yml").changed
    assert result(lab)["status"] == "unchanged"
    assert cert_states(lab) == certs
    for host, minute in zip(lab, ("00", "10", "20"), strict=True):
        assert f"03:{minute}:00" in host.run("systemctl show --property=TimersCalendar clustercerts-renew.timer").stdout
        assert metric(host, SUCCESS) > 0
        assert all(line[0] == "#" or '{cluster="inventory"' in line for line in host.path(METRICS).open())
        sh(tool("promtool") / "promtool", "check", "metrics", stdin=host.path(METRICS).read_text())
    assert not lab["e1"].run("systemd-analyze verify /etc/systemd/system/clustercerts-renew*").stderr
    first = next(entry for entry in history(lab["e1"]) if entry["what"].endswith("/member-e1.pem"))
    assert (first["action"], first["new_serial"]) == ("created", serial(lab["e1"].cert_dir / "member-e1.pem"))
    assert first["why"].startswith("missing") and first["by"].endswith("(etcd_certs.yml)")


def test_directories_that_others_can_change_are_named(lab):
    assert not result(lab)["warnings"]
    scripts = "/usr/local/bin/etcd-scripts"
    lab["e1"].run("systemctl stop clustercerts-renew-cleanup.path; chmod g+w /usr/local/bin")
    lab["e1"].run(f"install -d -o nobody /opt/app; mv {scripts} /opt/app; ln -s /opt/app/etcd-scripts {scripts}")
    lab.playbook("timer.yml", limit="e1", check=True)
    lab["e1"].run(f"rm {scripts}; mv /opt/app/etcd-scripts {scripts}; chmod g-w /usr/local/bin")
    lab["e1"].run("systemctl start clustercerts-renew-cleanup.path")

    assert re.findall(r"e1: whoever can change (\S+)", str(result(lab)["warnings"])) == ["/opt/app", "/usr/local/bin"]


def test_a_schedule_is_judged_on_a_host_whose_tmp_is_full(lab):
    lab["e1"].run("mount -t tmpfs -o size=4k full /tmp; head -c 4096 /dev/zero >/tmp/filling")
    unchanged = lab.playbook("timer.yml", limit="e1")
    past = lab.playbook("timer.yml", limit="e1", extra_vars={"renew_timer_schedule": "2020-01-01"}, may_fail=True)
    lab["e1"].run("umount /tmp")

    assert not unchanged.changed
    assert "that time never comes" in past.results("renew_timer")["e1"]["msg"]


def test_a_control_plane_that_is_away_does_not_keep_the_timer_from_the_others(lab):
    lab.inventory(MEMBERS, MEMBERS, variables=SETTINGS)
    lab.playbook("etcd_certs.yml")  # Without a control plane's etcd client pair, the timer's first run would fail.
    lab.inventory(MEMBERS, MEMBERS, variables=SETTINGS, host_vars={"e1": {"ansible_port": 2222}})
    run = lab.playbook("timer.yml", check=True, may_fail=True)
    for host in lab:
        host.run("rm /etc/ssl/etcd/ssl/node-*")
    lab.inventory(MEMBERS, variables=SETTINGS)

    assert "the timer would be on e2, e3" in run.output
    assert "groups.kube_control_plane: (not set) -> e1, e2, e3" in run.output
    assert "timer_behind" not in run.output
    assert (result(lab)["status"], [failure["host"] for failure in result(lab)["failures"]]) == ("failed", ["e1"])


def test_a_login_that_is_not_root_is_told_why_it_cannot_work(lab):
    lab["e1"].run("useradd -m -s /bin/sh guest; cp -r /root/.ssh ~guest; chown -R guest ~guest")
    lab["e1"].run("echo guest:unknown | chpasswd; echo 'guest ALL=(ALL) ALL' >/etc/sudoers.d/guest")
    lab.inventory(MEMBERS, variables=SETTINGS, host_vars={"e1": {"ansible_user": "guest"}})
    audit = lab.playbook("audit.yml", "--become", may_fail=True)
    removal = lab.playbook("timer.yml", limit="e1", extra_vars={"renew_timer_state": "absent"}, may_fail=True)
    lab.inventory(MEMBERS, variables=SETTINGS)

    assert "e1: it was not audited: Missing sudo password" in audit.output
    assert "hint: run with --become" in removal.results("renew_timer")["e1"]["msg"]
    assert result(lab)["steps"] == []


def test_the_metrics_move_and_leave_nothing_behind(lab):
    lab.playbook("timer.yml", limit="e1", extra_vars={"renew_timer_metrics_dir": "/var/lib/collector"})
    assert lab["e1"].path("/var/lib/collector/clustercerts.prom").exists()
    assert not lab["e1"].path(METRICS).parent.exists()

    lab.playbook("timer.yml", limit="e1")
    assert list(lab["e1"].path("/var/lib/collector").iterdir()) == []


def test_only_timer_yml_changes_it_and_the_others_say_that_it_is_behind(lab):
    program = lab["e1"].path(f"{HOME}/clustercerts")
    current = program.read_bytes()
    program.unlink()
    program.write_text("another release")
    lab.inventory(MEMBERS, variables=SETTINGS | {"certificates_duration": 200})
    before = {path: path.read_bytes() for host in lab for path in host.path(HOME).iterdir()}

    run = lab.playbook("etcd_certs.yml", "-vvv")
    warnings = str(result(lab)["warnings"])
    lab.playbook("audit.yml", extra_vars={"cert_audit_output_dir": lab.dir / "audit"})

    assert not run.changed
    assert run.output.count(f"<{lab['e3'].ip}> SSH: EXEC") == 1
    assert {path: path.read_bytes() for path in before} == before
    assert "certificates_duration is 365 for the timer, and 200 for this run" in warnings
    assert "e1: clustercerts-renew.timer: its program is from another release" in warnings
    findings = json.loads((lab.dir / "audit/report.json").read_text())["findings"]
    assert sorted(f["host"] for f in findings if f["code"] == "timer_behind") == ["e1", "e1", "e2", "e3"]

    assert "certificates_duration: 365 -> 200" in lab.playbook("timer.yml").output
    assert program.read_bytes() == current
    lab.playbook("etcd_certs.yml")
    assert not result(lab)["warnings"]
    short = lab.playbook("timer.yml", extra_vars={"certificates_duration": 2}, check=True, may_fail=True)
    assert "the timer runs once a day" in short.results("renew_timer")["e1"]["msg"]


def test_kubesprays_timer_counts_while_systemd_can_fire_it(lab):
    e2 = lab["e2"]
    e2.write("/etc/systemd/system/k8s-certs-renew.service", "[Service]\nType=oneshot\nExecStart=/bin/true\n")
    e2.run("systemctl daemon-reload; systemctl start k8s-certs-renew.timer")  # and not enabled
    beside = e2.run("clustercerts renew --unattended", check=False)
    e2.run("systemctl stop k8s-certs-renew.timer; clustercerts renew --unattended")
    assert "refusing to run beside k8s-certs-renew.timer" in beside.stderr


def test_a_run_of_kubesprays_that_fails_takes_its_mark_away(lab):
    mark, playbook = "/run/clustercerts-kubespray", lab.dir / "kubespray.yml"
    tasks = [
        {"import_role": {"name": str(ROOT / "roles/etcd"), "tasks_from": "mark.yml", "rolespec_validate": False}},
        {"raw": f"mv {mark} /run/seen; cp /run/seen {mark}; false", "delegate_to": "e2"},
    ]
    play = {"hosts": "etcd", "gather_facts": False, "vars": {"kubespray_is_at_work": True}, "tasks": tasks}
    playbook.write_text(json.dumps([play]))
    (lab.dir / "result.json").write_text("{}")

    assert lab.playbook(playbook, "--tags=all", limit="e1", may_fail=True).code == 2

    assert lab["e2"].run("rm /run/seen", check=False).returncode == 0
    assert [host.run("test", "-e", mark, check=False).returncode for host in lab] == [1, 1, 1]
    assert result(lab) == {}


def test_three_timers_at_once_renew_and_take_turns(lab):
    redate(lab, 10 * DAY, ca=False, leaves=True)
    keys, names, pids = public_keys(lab), sans(lab["e1"].cert_dir / "member-e1.pem"), lab.etcd.pids()
    with lab.etcd.writer() as writes:
        for host in lab:
            host.run("systemctl start --no-block clustercerts-renew.service")
        wait_for("a renewal", lambda: all(history(host)[-1]["by"] == "the timer" for host in lab), 300)
        wait_for_runs(lab)

    assert writes.safe
    assert all(pid != pids[name] for name, pid in lab.etcd.pids().items())
    assert (public_keys(lab), sans(lab["e1"].cert_dir / "member-e1.pem")) == (keys, names)
    for host in lab:
        lasts = [
            host.run(f"openssl x509 -checkend {days * DAY} -in /etc/ssl/etcd/ssl/admin-{host}.pem", check=False)
            for days in (199, 201)
        ]
        assert [check.returncode for check in lasts] == [0, 1]
        assert [(e["action"], e["by"]) for e in history(host)[-3:]] == [
            (action, "the timer") for action in ("replaced", "replaced", "restarted")
        ]


def test_the_manuals_way_to_put_a_backup_back_works(lab):
    e2, name = lab["e2"], "member-e2.pem"
    entry = [entry for entry in history(e2) if entry["what"].endswith(name)][-1]
    page = (ROOT / "docs/tasks/restore-a-file.md").read_text().replace("node1", "e2")
    find, restore = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    owner = (e2.cert_dir / name).stat().st_uid

    old = re.search(rf"(\S+): OK\nserial={entry['old_serial']}", e2.run(find).stdout)[1]
    e2.run(find + re.sub(r"old=\S+", f"old={old}", restore))

    assert (serial(e2.cert_dir / name), (e2.cert_dir / name).stat().st_uid) == (entry["old_serial"], owner)
    lab.etcd.wait_healthy()
    e2.run("systemctl start clustercerts-renew.timer clustercerts-renew.service")


def test_what_the_first_run_renews_is_predicted_and_in_the_summary(lab):
    e3 = lab["e3"]
    redate([e3], 10 * DAY, ca=False, leaves=True)
    before = serial(e3.cert_dir / "member-e3.pem")

    lab.playbook("timer.yml", limit="e3", extra_vars={"renew_timer_schedule": "yearly"}, check=True)
    predicted = result(lab)["steps"]
    assert serial(e3.cert_dir / "member-e3.pem") == before
    run = lab.playbook("timer.yml", limit="e3", extra_vars={"renew_timer_schedule": "yearly"})

    assert result(lab)["steps"] == predicted
    assert serial(e3.cert_dir / "member-e3.pem") != before
    assert "renewed 2 (renewal_due): admin-e3.pem, member-e3.pem on e3" in run.output
    assert result(lab)["totals"]["restarted"] == 1


@pytest.mark.slow
def test_members_that_expired_while_off_come_back_at_boot(lab):
    lab.etcd.etcdctl("put", "kept", "yes")
    for host in lab:
        host.stop()
    redate(lab, -DAY, ca=False, leaves=True)
    for host in lab:
        host.start()
    wait_for(
        "a renewal",
        lambda: all(verifies(host.cert_dir / f"admin-{host}.pem", host.cert_dir / "ca.pem") for host in lab),
        300,
    )
    lab.etcd.wait_healthy()
    assert "yes" in lab.etcd.etcdctl("get", "kept").stdout
    wait_for_runs(lab)


def test_a_host_that_cannot_sign_fails_in_good_time(lab):
    e1 = lab["e1"]
    redate([e1], 30 * DAY, ca=False, leaves=True)
    (e1.cert_dir / "ca-key.pem").unlink()
    succeeded = metric(e1, SUCCESS)

    assert e1.run("systemctl start clustercerts-renew.service", check=False).returncode
    run = lab.playbook("timer.yml", limit="e1", may_fail=True)

    assert refusal(run) == "timer_failed"
    assert "member-e1.pem: it ends on" in run.results("renew_timer")["e1"]["msg"]
    assert re.search(r"failed on e1: .*-e1.pem", run.output)
    assert (metric(e1, SUCCESS), metric(e1, "clustercerts_renewal_failed")) == (succeeded, 1)


def test_the_command_rebuilds_a_running_members_pair_with_no_timer_and_no_etcdctl(lab):
    e2 = lab["e2"]
    names, pid = sans(e2.cert_dir / "member-e2.pem"), lab.etcd.pids()["e2"]
    e2.run(f"cp {HOME}/clustercerts /root; mv /usr/local/bin/etcdctl /root; rm /etc/ssl/etcd/ssl/member-e2*")
    audit = e2.run("/root/clustercerts audit --etcd-env-dir /etc", check=False).stdout
    fix = re.search(r"missing: .*member-e2.pem.*\n +fix: (.*)", audit)[1]

    e2.run(f"{fix}; mv /root/etcdctl /usr/local/bin")

    assert fix == "/root/clustercerts renew --etcd-env-dir /etc"
    assert set(names) <= set(sans(e2.cert_dir / "member-e2.pem"))
    assert lab.etcd.healthy() and lab.etcd.pids()["e2"] == pid
    assert (e2.cert_dir / "member-e2-key.pem").stat().st_uid == (e2.cert_dir / "ca.pem").stat().st_uid


def test_a_reset_or_absent_leaves_nothing(lab):
    assert traces(lab["e1"])
    lab["e1"].run("rm -rf /usr/local/bin/etcd-scripts")  # all that reset.yml does about it
    wait_for("the units to remove themselves", lambda: not traces(lab["e1"]), 120)

    run = lab.playbook("timer.yml", extra_vars={"renew_timer_state": "absent"})

    assert list(run.changed.values()) == [["e2", "e3"]]
    assert [traces(host) for host in lab] == [[], [], []]
