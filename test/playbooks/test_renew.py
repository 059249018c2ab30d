"""renew.yml does the work of etcd_certs.yml and kube_certs.yml, and looks only once while there is none."""

import pytest

from lab import Loopback
from lab.certs import install_kubernetes_certs, serial
from lab.stories import CILIUM_ON_ETCD

SETTINGS = {**CILIUM_ON_ETCD, "etcd_certs_key_type": "ecdsa"}


@pytest.fixture(scope="module")
def cluster():
    with Loopback(1, ["cp"], ["w1"]) as lab:
        lab.kube_leaf = install_kubernetes_certs(lab["cp"].dir / "kubernetes")
        inventory(lab)
        lab.playbook("renew.yml")
        lab.etcd.start()
        yield lab


@pytest.fixture
def lab(cluster):
    inventory(cluster)
    return cluster


def inventory(lab, **of_cp):
    host_vars = {host.name: {"kube_config_dir": host.dir / "kubernetes"} for host in lab}
    host_vars["cp"] |= of_cp
    lab.inventory(*lab.groups, variables=SETTINGS, host_vars=host_vars)


def steps(run, host):
    return [task.action for task in run.tasks if task.target == host and not task.action.startswith("ansible.")]


def serials(lab):
    return serial(lab["cp"].cert_dir / "node-cp.pem"), serial(lab.kube_leaf)


@pytest.mark.core
def test_a_converged_worker_is_looked_at_once_for_both_plans(lab):
    run = lab.playbook("renew.yml")

    assert steps(run, "w1") == ["certs_survey both"]
    assert [(plan["pending"], plan["kube_is_idle"]) for plan in run.results("certs_plan etcd").values()] == [
        (False, True)
    ]
    assert not run.changed


@pytest.mark.core
def test_kubernetes_is_looked_at_again_after_work_on_etcd(lab):
    before = serials(lab)
    (lab["cp"].cert_dir / "node-cp.pem").unlink()

    run = lab.playbook("renew.yml", extra_vars={"kube_certs_force": True})

    assert not set(serials(lab)) & set(before)
    done = steps(run, "cp")
    assert "certs_apply" in done[: done.index("certs_survey kube")]
    assert "certs_apply" in done[done.index("certs_plan kube") :]
    assert "certs_survey kube" not in steps(run, "e1")


def test_kubernetes_alone_is_renewed_and_a_tag_picks_a_half(lab):
    etcd, kube = serials(lab)
    lab.playbook("renew.yml", "--tags=etcd", extra_vars={"kube_certs_force": True})
    assert serials(lab) == (etcd, kube)

    lab.playbook("renew.yml", extra_vars={"kube_certs_force": True})
    assert serials(lab)[0] == etcd
    assert serials(lab)[1] != kube

    assert steps(lab.playbook("renew.yml", "--tags=kube-certs"), "w1") == ["certs_survey kube"]
    assert steps(lab.playbook("renew.yml", "--skip-tags=kube-certs"), "w1") == ["certs_survey both"]


@pytest.mark.parametrize("skipped", ["etcd", "kube-certs"])
def test_with_one_half_skipped_a_check_still_fails_for_the_other(lab, skipped):
    settings = {"force_etcd_cert_refresh": True, "kube_certs_force": True, "certs_fail_if_pending": True}

    run = lab.playbook("renew.yml", f"--skip-tags={skipped}", extra_vars=settings, check=True, may_fail=True)

    assert [task.action for task in run.tasks if task.status == "failed"] == ["cert_summary"]
    assert "Would renew" in run.output


def test_a_bad_variable_of_kubernetes_fails_the_run_but_does_not_hold_etcd_up(lab):
    inventory(lab, kube_certs_renew_before="soon")
    quiet = lab.playbook("renew.yml", may_fail=True)
    assert quiet.code != 0
    assert "kube_certs_renew_before" in quiet.results("certs_survey kube")["cp"]["msg"]

    (lab["cp"].cert_dir / "node-cp.pem").unlink()
    assert lab.playbook("renew.yml", may_fail=True).code != 0
    assert (lab["cp"].cert_dir / "node-cp.pem").exists()


def test_a_bad_kubeconfig_on_the_controller_fails_the_run_but_does_not_hold_etcd_up(lab):
    (lab["cp"].cert_dir / "node-cp.pem").unlink()
    for _ in ("with work on etcd", "with none"):
        run = lab.playbook("renew.yml", extra_vars={"kube_certs_kubeconfigs": [{"user": "ci"}]}, may_fail=True)
        assert run.code != 0
        assert (lab["cp"].cert_dir / "node-cp.pem").exists()


def test_a_control_plane_that_fails_for_etcd_still_counts_for_kubernetes(lab):
    inventory(lab, etcd_certs_key_type="quantum")
    run = lab.playbook("renew.yml", may_fail=True)

    assert [(task.host, task.action) for task in run.tasks if task.status == "failed"] == [("cp", "certs_survey both")]
    assert [task.target for task in run.tasks if task.action == "certs_plan kube"] == ["cp"]
    assert run.code != 0


def test_either_half_may_be_absent(lab):
    lab.inventory(["e1"], variables=SETTINGS)
    alone = lab.playbook("renew.yml")
    assert steps(alone, "e1") == ["certs_survey both", "certs_plan etcd"]
    assert "Could not match" not in alone.output

    inventory(lab)
    _, kube = serials(lab)
    run = lab.playbook("renew.yml", extra_vars={"etcd_deployment_type": "kubeadm", "kube_certs_force": True})
    assert [plan["pending"] for plan in run.results("certs_plan etcd").values()] == [False]
    assert serials(lab)[1] != kube
