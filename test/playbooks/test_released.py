"""What the first release left half done, today's playbooks finish."""

import shutil

import pytest

from lab import ROOT
from lab.certs import cert_states
from lab.shell import sh
from lab.stories import accepted_on, fingerprints, public_keys, restarts

pytestmark = pytest.mark.slow

RELEASE = "a3cecbc"
ROTATE = "rotate_etcd_ca.yml"
MEMBERS = ["etcd on e1", "etcd on e2", "etcd on e3"]


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """That commit's playbook, with its own roles and binary."""
    if sh("git", "cat-file", "-e", f"{RELEASE}^{{commit}}", cwd=ROOT, check=False).returncode:
        pytest.skip(f"NOT RUN: this clone lacks the commit {RELEASE}; run `git fetch --unshallow`")
    directory = tmp_path_factory.mktemp("released")
    sh("git", "archive", f"--output={directory}/files.tar", RELEASE, cwd=ROOT)
    sh("tar", "-xf", "files.tar", cwd=directory)
    sh(directory / "scripts/build.sh", env={"ARCHES": "native"}, timeout=900)
    return directory / "playbooks" / ROTATE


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
        began = stock.playbook(released, **stop)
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
