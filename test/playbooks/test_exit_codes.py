"""No playbook is green when it had no hosts, lost one on the way, or left one that cannot connect."""

import json
import shutil

import pytest

from lab import ROOT, Loopback
from lab.certs import append_ca
from lab.shell import sh
from lab.stories import CILIUM_ON_ETCD, other_ca, refusal

# A new playbook is covered as soon as it exists.
PLAYBOOKS = sorted({path.name for path in ROOT.glob("playbooks/*.yml")} - {"install.yml", "inventory.yml"})
EVERYDAY = {"audit.yml", "etcd_certs.yml", "kube_certs.yml", "renew.yml"}


def slow_unless_everyday(playbooks):
    return [pytest.param(name, marks=() if name in EVERYDAY else pytest.mark.slow) for name in playbooks]


@pytest.fixture(scope="module")
def lab():
    """A healthy member and control plane, two workers, and a Kubespray that does nothing, unless told to fail."""
    with Loopback(1, ["e1"], ["w1", "w2"]) as lab:
        inventory(lab)
        lab.playbook("etcd_certs.yml")
        authority = lab["e1"].dir / "kubernetes/ssl"
        authority.mkdir(parents=True)
        own, _ = other_ca(lab.dir / "kubernetes-ca")
        for source, name in (("ca.pem", "ca.crt"), ("ca-key.pem", "ca.key"), ("ca-key.pem", "sa.key")):
            shutil.copy(own.with_name(source), authority / name)
        sh("openssl", "pkey", "-in", authority / "sa.key", "-pubout", "-out", authority / "sa.pub")
        lab.etcd.start()
        playbooks = lab.dir / "kubespray/playbooks"
        playbooks.mkdir(parents=True)
        (playbooks / "roles").symlink_to(ROOT / "roles")
        task = {"fail": {}, "when": "breaks_kubespray is defined"}
        for name in ("cluster.yml", "upgrade_cluster.yml"):
            (playbooks / name).write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [task]}]))
        lab.env["KUBESPRAY_DIR"] = str(playbooks.parent)
        yield lab


@pytest.mark.parametrize("playbook", PLAYBOOKS)
def test_an_inventory_without_hosts_fails(lab, playbook):
    lab.inventory()
    run = lab.playbook(playbook, may_fail=True)
    assert run.code != 0
    assert "inventory.ini in a directory" in run.output


def test_an_inventory_without_hosts_fails_under_a_limit_too(lab):
    lab.inventory()
    run = lab.playbook("etcd_certs.yml", limit="w1", may_fail=True)
    assert run.code != 0
    assert "inventory.ini" in run.output


def inventory(lab, **of_w2):
    host_vars = {host.name: {"kube_config_dir": host.dir / "kubernetes"} for host in lab}
    host_vars["w2"] |= of_w2
    settings = {
        **CILIUM_ON_ETCD,
        "etcd_certs_key_type": "ecdsa",
        "etcd_certs_allow_outage": True,
        "cert_audit_output_dir": lab.dir / "audit",
    }
    lab.inventory(*lab.groups, variables=settings, host_vars=host_vars)


# The encryption key is on no worker.
@pytest.mark.parametrize("playbook", slow_unless_everyday(sorted(set(PLAYBOOKS) - {"rotate_encryption_key.yml"})))
def test_one_lost_worker_fails_the_run(lab, playbook):
    ssh = lab.dir / "dead-ssh"
    ssh.write_text("#!/bin/sh\necho no route to host >&2; exit 255\n")
    ssh.chmod(0o755)
    faults = [{}, {"ansible_connection": "ssh", "ansible_ssh_executable": ssh}, {"kube_apiserver_port": "many"}]

    runs = []
    for fault in faults:
        inventory(lab, **fault)
        runs.append(lab.playbook(playbook, check=True, may_fail=True))

    # These refuse a cluster with no API server, so the reason has to tell the runs apart.
    if playbook in ("renew_kube_ca.yml", "rotate_kube_ca.yml", "rotate_all.yml"):
        assert refusal(runs[0]) == "cannot_probe", runs[0].output
        assert all(
            run.code != 0 and "FAILED on" in run.output and "w2" in run.output.splitlines()[-1] for run in runs[1:]
        )
    else:
        assert [run.code != 0 for run in runs] == [False, True, True], runs[0].output


def test_a_failure_is_not_forgotten_by_the_plays_that_follow(lab):
    inventory(lab, breaks_kubespray=True)
    run = lab.playbook("cluster.yml", check=True, may_fail=True)
    assert run.results("certs_plan kube")
    assert run.code != 0


def test_a_worker_that_fails_while_the_plan_is_carried_out_fails_the_run(lab):
    blocked = lab.dir / "not-a-directory"
    blocked.symlink_to("nowhere/at/all")
    inventory(lab, etcd_cert_dir=blocked)

    run = lab.playbook("etcd_certs.yml", may_fail=True)

    assert [(task.host, task.action) for task in run.tasks if task.status == "failed"] == [("w2", "certs_apply")]
    assert run.code != 0


@pytest.mark.parametrize(
    "playbook", slow_unless_everyday(["etcd_certs.yml", "rotate_etcd_ca.yml", "renew_etcd_ca.yml", "recover_etcd.yml"])
)
def test_a_closing_check_that_fails_fails_the_run(playbook, tmp_path):
    with Loopback(1, ["cp"]) as lab:
        settings = {"etcd_certs_key_type": "ecdsa", "etcd_certs_allow_outage": True}
        lab.inventory(*lab.groups, variables=settings)
        lab.playbook("etcd_certs.yml")
        lab.etcd.start()
        other, _ = other_ca(tmp_path)
        append_ca([lab["e1"]], other)
        # While etcd restarts, something takes the control plane's CA away.
        restart = f"{lab.host_vars('e1')['etcd_certs_restart_command']}; cp {other} {lab['cp'].cert_dir}/ca.pem"

        run = lab.playbook(playbook, extra_vars={"etcd_certs_restart_command": restart}, may_fail=True)

        assert run.code != 0
        assert refusal(run) == "not_working"
        assert run.results("certs_check")["e1"]["connected"] > 0


def test_a_run_that_would_reach_no_host_of_its_own_fails(lab):
    lab.inventory(["e1"])
    listed = json.loads(lab.inventory_file.read_text())
    listed["all"]["hosts"]["jump"] = {"ansible_connection": "local"}
    lab.inventory_file.write_text(json.dumps(listed))

    no_control_plane = [(name, None, "kube_control_plane") for name in ("kube_certs.yml", "rotate_kube_ca.yml")]
    for playbook, limit, message in (*no_control_plane, ("audit.yml", "jump", "--limit")):
        run = lab.playbook(playbook, limit=limit, may_fail=True)
        assert run.code != 0
        assert message in run.output


@pytest.mark.parametrize("fails_on", ["all", "e1"])
def test_the_result_never_says_that_all_is_well_after_a_task_of_kubesprays_has_failed(tmp_path, fails_on):
    """Around the collection, our own play for etcd has ended well by then. e1 is no node, so it is in no later one."""
    plays = tmp_path / "ansible_collections/kubernetes_sigs/kubespray/playbooks"
    plays.mkdir(parents=True)
    fails = {"fail": {}, "when": f"'{fails_on}' in ['all', inventory_hostname]"}
    (plays / "cluster.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [fails]}]))
    env = {"ANSIBLE_COLLECTIONS_PATH": str(tmp_path), "KUBESPRAY_DIR": ""}
    with Loopback(1, ["cp"]) as lab:
        run = lab.playbook("cluster.yml", extra_vars={"certs_result_file": tmp_path / "r"}, env=env, may_fail=True)

    assert run.code != 0
    result = json.loads((tmp_path / "r").read_text())
    assert result["status"] == {"all": "unfinished", "e1": "failed"}[fails_on]
