"""The link is untracked, so it outlives `git checkout`. No host is needed to see which role Ansible picks."""

import os

import pytest

from lab import Loopback, tool
from lab.shell import sh

SUPPORTED, TOO_OLD = ("v2.27.1", "v2.31.0"), "v2.26.0"


def test_the_link_survives_a_checkout_of_another_release(tmp_path):
    source, checkout = os.environ["KUBESPRAY_DIR"], tmp_path / "kubespray"
    if not {*SUPPORTED, TOO_OLD} <= set(sh("git", "-C", source, "tag", check=False).stdout.split()):
        pytest.skip("NOT RUN: KUBESPRAY_DIR is not a git clone with Kubespray's tags")
    sh("git", "clone", "--shared", source, checkout)
    env = {"ANSIBLE_COLLECTIONS_PATH": str(tool("collections"))}

    with Loopback() as lab:
        lab.playbook("install.yml", extra_vars={"kubespray_dir": checkout})
        for release in SUPPORTED:
            sh("git", "-C", checkout, "checkout", release)
            listed = lab.playbook(checkout / "cluster.yml", "--list-tasks", "--tags=etcd", env=env, cwd=checkout)
            assert "Run clustercerts" in listed.output

        # The role's first task must refuse. Check mode is a second guard, since these hosts are this machine.
        sh("git", "-C", checkout, "checkout", TOO_OLD)
        play = checkout / "playbooks/etcd_role.yml"
        play.write_text("- {hosts: etcd, gather_facts: false, any_errors_fatal: true, roles: [etcd]}")
        run = lab.playbook(play, env=env, cwd=checkout, check=True, may_fail=True)
        assert "(release 2.26.0) is older than 2.27" in run.output
        assert [task.status for task in run.tasks if "Validating arguments" not in task.name] == ["failed"]
