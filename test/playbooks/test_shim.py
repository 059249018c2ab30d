"""The shim around a small role of Kubespray's shape, with real etcd. test/kubespray has the real role."""

import json

import pytest

from lab.stories import refusal, restarts
from lab.tools import ROOT, etcd_bin

RESTART = {"systemd_service": {"name": "no-such-unit", "state": "restarted"}, "check_mode": True}
HANDLERS = [
    {"name": "Backup", "debug": {}, "listen": "Restart etcd"},
    {"name": "Restart etcd", "fail": {"msg": "the ungated handler ran"}},
    {"name": "Restart etcd-events", "fail": {"msg": "the ungated handler ran"}},
]
TASKS = [
    {"include_tasks": "check_certs.yml", "when": "cert_management == 'script'"},
    {"include_tasks": "gen_certs_script.yml", "when": "cert_management == 'script'"},
    {"set_fact": {"etcd_current_version": "3.5.36"}},
    {"fail": {"msg": "all members were stopped"}, "when": "etcd_current_version != ''"},
    {"file": {"src": "{{ binary }}", "dest": "{{ bin_dir }}/etcd", "state": "link"}, "notify": "Restart etcd"},
    {
        "copy": {"content": "{{ env[inventory_hostname] }}{{ extra }}\n", "dest": "{{ etcd_certs_env_dir }}/etcd.env"},
        "notify": "Restart etcd",
    },
]


def write_checkout(directory, **files):
    files = {
        "galaxy": {"version": "2.31.0"},
        "roles/adduser/tasks/main": [],
        "roles/etcd/defaults/main": {"etcd_cluster_setup": True, "etcd_events_cluster_setup": False},
        "roles/etcd/handlers/main": HANDLERS,
        "roles/etcd/tasks/main": TASKS,
        **files,
    }
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / f"{name}.yml").write_text(json.dumps(content))
    (directory / "playbooks/roles").mkdir(parents=True)
    (directory / "playbooks/install_etcd.yml").write_text(
        "- hosts: etcd\n  gather_facts: false\n  any_errors_fatal: true\n  roles:\n    - role: etcd\n      tags: etcd\n"
    )
    # The links of the first release, which must be enough.
    for role in ("etcd", "etcd_certs", "etcd_restart"):
        (directory / "playbooks/roles" / role).symlink_to(ROOT / "roles" / role)
    return directory


def runner(lab, checkout):
    fixed = {
        "env": {member.name: member.env_file.read_text() for member in lab.etcd},
        "ansible_os_family": "Flatcar",
    }

    def run(extra="", minor=None, patience=180, **options):
        variables = {**fixed, "extra": extra, "etcd_certs_restart_timeout": patience}
        variables |= {"binary": etcd_bin(minor) / "etcd", "etcd_version": f"{minor or 3.5}.0"}
        env = {"ANSIBLE_ROLES_PATH": str(checkout / "roles")}
        return lab.playbook(checkout / "playbooks/install_etcd.yml", extra_vars=variables, env=env, **options)

    return run


@pytest.mark.core
def test_a_bad_setting_costs_one_member_and_the_corrected_one_is_rolled(stock, tmp_path):
    run, pids = runner(stock, write_checkout(tmp_path)), stock.etcd.pids()
    with stock.etcd.writer() as writes:
        failed = run("ETCD_MAX_TXN_OPS=plenty", patience=5, may_fail=True)
        assert refusal(failed) == "restart_failed"
        assert "Backup" in [task.name for task in failed.tasks]
        (lost,) = [member for member in stock.etcd if member.pid() != pids[member.name]]

        # The run gets as far as correcting the file. Kubespray's own role would also start the member.
        assert refusal(run("ETCD_MAX_TXN_OPS=256", may_fail=True)) == "drift_unknown"
        lost.start()
        stock.etcd.wait_healthy()
        leader = stock.etcd.leader().name
        rolled = restarts(run("ETCD_MAX_TXN_OPS=256"))
    assert writes.safe
    assert sorted(rolled) == [f"etcd on {member.name}" for member in stock.etcd if member is not lost]
    assert leader == lost.name or rolled[-1] == f"etcd on {leader}"


@pytest.mark.slow
def test_the_upgrade_to_3_6_rolls_twice(stock, tmp_path):
    if ", 3.5." not in stock.etcd.etcdctl("endpoint", "status").stdout:
        pytest.skip("NOT RUN: it starts from etcd 3.5")
    run = runner(stock, write_checkout(tmp_path))
    with stock.etcd.writer() as writes:
        rolled = restarts(run(minor="3.6"))
    assert writes.safe
    assert sorted(rolled[:3]) == sorted(rolled[3:]) == ["etcd on e1", "etcd on e2", "etcd on e3"]
    for member in stock.etcd:
        assert ", 3.6." in stock.etcd.etcdctl("endpoint", "status", on=member.name).stdout
        assert '"snapshot-count":1,' in member.log()


@pytest.mark.parametrize(
    "files",
    [
        {"roles/etcd/handlers/main": [HANDLERS[0], {**HANDLERS[1], "name": "Reload etcd"}, HANDLERS[2]]},
        {"roles/etcd/handlers/main": [*HANDLERS, {"name": "Again", **RESTART, "listen": "Restart etcd"}]},
        {"roles/etcd/tasks/configure": [RESTART]},
        {"roles/etcd/tasks/clean_v2_store": [{**RESTART, "when": "another_variable"}]},
    ],
)
def test_a_release_whose_restarts_cannot_be_taken_over_is_refused(new, tmp_path, files):
    run = runner(new, write_checkout(tmp_path, **files))(may_fail=True)
    assert run.code != 0
    assert "could restart etcd without the quorum gate" in run.output
    assert not run.changed
