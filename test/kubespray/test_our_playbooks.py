"""Our cluster.yml and upgrade_cluster.yml around real Kubespray, as a collection and as a checkout."""

import shutil

import pytest

from kubespray.story import changed_by_us, cluster_state, differences
from lab import ROOT, Lab, installed_etcd
from lab.hosts import SSH_OPTIONS
from lab.kubespray import Kubespray

STOCK_TASKS = ("check_certs.yml", "gen_certs_script.yml")


@pytest.fixture(scope="module")
def kubespray():
    with Lab(["e1", "cp"]) as lab:
        kubespray = Kubespray(lab)
        kubespray.inventory(["e1"], ["cp"], ["cp"])
        collection = lab.dir / "collections/ansible_collections/kubernetes_sigs/kubespray"
        shutil.copytree(kubespray.dir, collection, symlinks=True)
        yield kubespray


def run_with_collection(kubespray, playbook, tags="etcd,kube-certs", **extra_vars):
    lab = kubespray.lab
    env = {"ANSIBLE_COLLECTIONS_PATH": f"{lab.dir}/collections:{kubespray.env['ANSIBLE_COLLECTIONS_PATH']}"}
    env["ANSIBLE_SSH_EXTRA_ARGS"] = SSH_OPTIONS  # Kubespray's defaults replace the lab's common arguments.
    variables = {"minimal_ansible_version": "2.0.0", "maximal_ansible_version": "3.0.0", **extra_vars}
    options = {"extra_vars": variables, "env": {**env, "KUBESPRAY_DIR": ""}, "may_fail": bool(extra_vars)}
    return lab.playbook(playbook, "--become", f"--tags={tags}", **options)


def stock_tasks(run):
    return [task.name for task in run.tasks if any(name in task.path for name in STOCK_TASKS)]


def test_the_collection_installs_etcd_on_our_certificates(kubespray):
    lab = kubespray.lab
    first = run_with_collection(kubespray, "cluster.yml")
    assert changed_by_us(first) == {"e1", "cp"}
    assert installed_etcd(lab, ["e1"]).healthy()
    before = cluster_state(lab)

    second = run_with_collection(kubespray, "upgrade_cluster.yml")

    assert stock_tasks(first) == stock_tasks(second) == []
    assert second.results("certs_plan kube")
    marks = [index for index, task in enumerate(second.tasks) if task.action.endswith("mark_kubespray")]
    theirs = [index for index, task in enumerate(second.tasks) if "/kubernetes_sigs/" in task.path]
    assert marks[0] < theirs[0] and theirs[-1] < marks[-1]
    assert not differences(before, cluster_state(lab))


def test_an_extra_variable_cannot_bring_the_stock_tasks_back(kubespray):
    run = run_with_collection(kubespray, "cluster.yml", cert_management="script")
    assert "leave that variable out" in run.output
    assert run.code != 0
    assert stock_tasks(run) == []


def test_kubeconfig_localhost_is_refused_at_the_start_where_it_needs_a_key_that_stays_outside(kubespray):
    run = run_with_collection(kubespray, "cluster.yml", "client", kubeconfig_localhost=True, kube_certs_signs="leaves")
    refused = "hint: set kubeconfig_localhost to false" in run.output
    assert refused == (kubespray.release >= (2, 31)), run
    assert refused != any("/kubernetes_sigs/" in task.path for task in run.tasks), run


def test_a_checkout_runs_only_with_the_link(kubespray):
    def run():
        ours = ROOT / "playbooks/cluster.yml"
        return kubespray.run(ours, tags="etcd,kube-certs", extra_vars={"kubespray_dir": kubespray.dir}, may_fail=True)

    refused = run()
    kubespray.install()
    linked = run()

    assert "make install" in refused.output
    assert (refused.code != 0, linked.code) == (True, 0)
    assert stock_tasks(refused) == stock_tasks(linked) == []
    assert linked.results("certs_plan etcd")
    assert linked.results("certs_plan kube")
