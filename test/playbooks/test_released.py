"""What an earlier release left half done, today's playbooks finish."""

import json
import shutil
from pathlib import Path

import pytest

from lab import Lab
from lab.certs import cert_states
from lab.kubernetes import CERT_DIR, CONFIG_DIR, Kubernetes
from lab.released import NoSuchCommit, build_release
from lab.stories import accepted_on, fingerprints, public_keys, refusal, restarts

pytestmark = pytest.mark.slow

ROTATE = "rotate_etcd_ca.yml"
MEMBERS = ["etcd on e1", "etcd on e2", "etcd on e3"]


def playbooks_of(commit: str, directory: Path) -> Path:
    try:
        return build_release(commit, directory)
    except NoSuchCommit as error:
        pytest.skip(f"NOT RUN: {error}")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return playbooks_of("a3cecbc", tmp_path_factory.mktemp("released")) / ROTATE


@pytest.mark.xdist_group("released")  # so that it is built once
@pytest.mark.parametrize(
    ("stop", "restarted"),
    [
        pytest.param({"env": {"LAB_KILL_AFTER_CHANGE": "etcd on e"}, "may_fail": True}, 1, id="killed in the roll"),
        pytest.param({"extra_vars": {"etcd_certs_rotate_until": "reissue"}}, 3, id="stopped with new leaves"),
    ],
)
def test_a_rotation_that_the_release_began_is_finished(stock, released, tmp_path, stop, restarted):
    old_ca, old_keys = fingerprints(stock["e1"].cert_dir / "ca.pem"), public_keys(stock)
    old_client = tuple(shutil.copy(path, tmp_path) for path in stock.etcd["e1"].pair("member"))

    with stock.etcd.writer() as writes:
        # That release would stop for Cilium on etcd, although none is installed.
        began = stock.playbook(released, "-e", "cilium_identity_allocation_mode=crd", **stop)
        staged = fingerprints(stock["e1"].cert_dir / "ca-next.pem")
        assert fingerprints(stock["w1"].cert_dir / "ca.pem") == old_ca + staged
        assert len(restarts(began)) == restarted
        finished = stock.playbook(ROTATE)

    assert all(task.path.startswith(str(released.parents[1])) for task in began.tasks)
    assert writes.safe
    assert sorted(restarts(began) + restarts(finished)) == sorted(2 * MEMBERS), "no step is taken twice"
    assert [fingerprints(host.cert_dir / "ca.pem") for host in stock] == [staged] * 5
    assert not accepted_on(stock.etcd, old_client)
    assert not public_keys(stock) & old_keys
    assert not [name for name in cert_states(stock) if name.split("/")[1].startswith(("ca-next", "ca-retiring"))]
    worker = stock["w1"].cert_dir / "node-w1.pem", stock["w1"].cert_dir / "node-w1-key.pem"
    assert stock.etcd.etcdctl("get", "kept", pair=worker).stdout.split() == ["kept", "value"]
    assert not stock.playbook("etcd_certs.yml").changed


def test_the_second_releases_rotation_is_finished_and_its_timer_taken_over(tmp_path: Path) -> None:
    then = playbooks_of("f123b73", tmp_path)
    with Lab(["cp"]) as lab:
        (host,) = lab
        variables = {
            "etcd_deployment_type": "kubeadm",
            "kube_asymmetric_encryption_algorithm": "ECDSA-P256",
            "kube_certs_allow_outage": True,
            "renew_timer_schedule": "*-12-24 03:00",
        }
        lab.inventory(["cp"], ["cp"], variables=variables)
        cluster = Kubernetes([host]).up()
        host.run("cp", f"{CONFIG_DIR}/admin.conf", "/root/stolen.conf")
        begin = {"kube_certs_rotate_from": fingerprints(host.path(f"{CERT_DIR}/ca.crt"))[0]}
        lab.playbook(then / "timer.yml")
        lab.playbook(then / "rotate_kube_ca.yml", extra_vars=begin | {"kube_certs_rotate_until": "trust"})
        staged = fingerprints(host.path(f"{CERT_DIR}/ca-next.crt"))
        history = json.loads(host.run("clustercerts history --format json").stdout)
        program = host.run("sha256sum $(command -v clustercerts)").stdout

        assert refusal(lab.playbook("rotate_all.yml", extra_vars=begin, may_fail=True)) == "rotation_in_progress"
        lab.playbook("rotate_kube_ca.yml", extra_vars=begin)
        lab.playbook("timer.yml")

        assert fingerprints(host.path(f"{CERT_DIR}/ca.crt")) == staged
        assert not host.path(f"{CERT_DIR}/rotation.json").exists()
        cluster.kubectl("get", "namespaces")
        stolen = ["--kubeconfig=/root/stolen.conf", "--insecure-skip-tls-verify", "get", "--raw=/api"]
        assert "logged in" in host.run("kubectl", *stolen, check=False).stderr
        assert host.run("sha256sum $(command -v clustercerts)").stdout != program
        host.run("systemctl is-active clustercerts-renew.timer && systemctl start clustercerts-renew.service")
        assert not lab.playbook("timer.yml").changed
        now = json.loads(host.run("clustercerts history --format json").stdout)
        assert len(now) > len(history) > 10
        assert now[: len(history)] == history
