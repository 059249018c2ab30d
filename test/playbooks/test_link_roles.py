"""Our roles around small ones of Kubespray's shape, where that needs no Kubernetes. test/cluster has the real ones."""

import json

import pytest

from lab import ROOT, Loopback

TOPIC = "Control plane | Restart apiserver"
REMOVE = {
    "name": "Control plane | Remove apiserver container containerd/crio",
    "shell": "crictl pods --name kube-apiserver -q | xargs crictl rmp",
    "listen": TOPIC,
}
LAST = {"role": "kubernetes/preinstall", "tags": "resolvconf", "dns_late": True}
LAST |= {"when": "dns_mode != 'none' and resolvconf_mode == 'host_resolvconf'"}


@pytest.fixture(scope="module")
def lab():
    with Loopback(1, control_plane=["cp1"]) as lab:
        variables = {"dns_mode": "coredns", "resolvconf_mode": "none", "certs_result_file": lab.dir / "result.json"}
        places = {host.name: dict.fromkeys(("kube_config_dir", "kube_manifest_dir"), host.dir) for host in lab}
        lab.inventory(*lab.groups, variables=variables, host_vars=places)
        yield lab


def cluster_yml(directory, **files):
    play = {"hosts": "kube_control_plane", "gather_facts": False}
    files = {
        "roles/kubernetes/preinstall/tasks/main": [{"fail": {}, "when": "breaks is defined"}],
        "roles/kubernetes/control-plane/handlers/main": [REMOVE],
        "playbooks/cluster": [play | {"roles": ["kubernetes/preinstall"]}, play | {"roles": [LAST]}],
        **files,
    }
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / f"{name}.yml").write_text(json.dumps(content))
    (directory / "playbooks/roles").mkdir()
    (directory / "playbooks/roles/kubernetes").symlink_to(ROOT / "roles/kubernetes")
    return directory / "playbooks/cluster.yml"


def plans(run):
    return len([task for task in run.tasks if task.action == "certs_plan kube"])


def status(lab):
    return json.loads((lab.dir / "result.json").read_text())["status"]


@pytest.mark.core
def test_the_run_ends_with_us_although_kubesprays_last_play_is_off(lab, tmp_path):
    playbook = cluster_yml(tmp_path)
    assert plans(lab.playbook(playbook)) == 2
    assert status(lab) == "unchanged"

    assert lab.playbook(playbook, extra_vars={"breaks": True}, may_fail=True).code != 0
    assert status(lab) == "unfinished"

    # The plan that is left is that of the restarts.
    assert plans(lab.playbook(playbook, "--skip-tags=kube-certs")) == 1
    assert status(lab) == "unchanged"


@pytest.mark.parametrize(
    "files",
    [
        {"roles/kubernetes/control-plane/handlers/main": [REMOVE | {"name": "Renamed"}]},
        {"roles/kubernetes/control-plane/handlers/main": [REMOVE | {"listen": [TOPIC, "Another"]}]},
        {"roles/kubernetes/preinstall/handlers/more": [{"name": "New", "command": "pkill kube-apiserver"}]},
        {"roles/kubernetes/control-plane/tasks/setup": [{"shell": REMOVE["shell"]}]},
        {"roles/kubernetes/control-plane/tasks/setup": [{"command": "kubeadm init phase certs apiserver"}]},
    ],
)
def test_a_release_that_could_go_round_the_gate_or_undo_a_rotation_is_refused(lab, tmp_path, files):
    run = lab.playbook(cluster_yml(tmp_path, **files), may_fail=True)
    assert run.code != 0
    assert "could restart all API servers at once" in run.output
