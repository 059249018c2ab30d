"""One cluster from its installation to its reset. The tests run in order, and each starts where the last one ended."""

import json

import pytest

from cluster.hardened import HardenedCluster
from cluster.node import Nodes
from cluster.whole import WholeCluster
from kube import story
from lab.certs import cert_states, file_states, serial, x509
from lab.shell import sh, wait_for

OLD, NEW = "1.33.4", "1.34.3"
CONTROL_PLANES = ["node1", "node2"]
POD_USER = "system:serviceaccount:default:default"
SNAPSHOTS = "/var/backups/clustercerts-snapshots"


@pytest.fixture(scope="module", params=[WholeCluster, HardenedCluster], ids=["sample", "hardened"])
def cluster(request):
    with Nodes([]) as lab:
        cluster = request.param(lab, OLD)
        cluster.inventory(etcd=["node1"], control_plane=CONTROL_PLANES, workers=CONTROL_PLANES)
        cluster.install()
        yield cluster


def assert_works(cluster, version, nodes):
    for host in cluster.control_planes:
        wait_for(f"the API server on {host}", lambda host=host: cluster.serves(host), 600)
    assert cluster.ready_nodes() == dict.fromkeys(nodes, f"v{version}")
    assert cluster.user_of_a_pod(nodes[-1]) == POD_USER
    if isinstance(cluster, HardenedCluster):
        cluster.assert_hardened()
        cluster.assert_metrics()


def assert_own_etcd_keys(cluster):
    """Each API server is given its host's pair, and no file on another control plane holds that key."""
    for host in cluster.control_planes:
        manifest = host.path("/etc/kubernetes/manifests/kube-apiserver.yaml").read_text()
        cert, key = (manifest.split(f"--etcd-{flag}=")[1].split()[0] for flag in ("certfile", "keyfile"))
        assert (
            host.run("openssl", "x509", "-noout", "-subject", "-in", cert).stdout == f"subject=CN = etcd-node-{host}\n"
        )
        line = host.run("cat", key).stdout.splitlines()[3]
        for other in cluster.control_planes:
            found = other.run("grep", "-rlF", "--", line, "/etc", "/root", "/tmp", "/var/backups", check=False).stdout
            assert bool(found) == (other is host), f"the key of {host}, on {other}: {found}"


def certificates(cluster):
    """Every certificate, key and kubeconfig, without the backups that Kubespray makes in each run."""
    states = cert_states(cluster.lab)
    for host in cluster.lab:
        for directory in ("/etc/kubernetes", "/var/lib/kubelet/pki"):
            for name, state in file_states(host.path(directory)).items():
                # kubeadm-client.conf is a worker's settings for joining, with a new token in each run.
                if name.endswith((".conf", ".crt", ".key", ".pem", ".pub")) and name != "kubeadm-client.conf":
                    states[f"{host}{directory}/{name}"] = state.digest
    return states


def ends(cluster):
    """When each of Kubernetes' leaves ends, but for those that a kubelet rotates."""
    pems = {}
    for host in cluster.lab:
        for path in [*host.path("/etc/kubernetes/ssl").glob("*.crt"), *host.path(story.KUBELET_PKI).glob("*.crt")]:
            if not path.name.endswith("ca.crt"):
                pems[f"{host}/{path.name}"] = path.read_text()
        for path in host.path("/etc/kubernetes").glob("*.conf"):
            if "client-certificate-data" in path.read_text():
                pems[f"{host}/{path.name}"] = story.field_of(path.read_text(), "client-certificate")
    return {name: story.describe(pem, "-enddate") for name, pem in pems.items()}


def faults(cluster):
    """The audit's warnings and critical findings."""
    cluster.lab.playbook("audit.yml", "--become", may_fail=True)
    report = cluster.lab.dir / "cert-audit/report.json"
    findings = json.loads(report.read_text())["findings"]
    report.unlink()
    return {(finding["code"], finding["host"]) for finding in findings if finding["severity"] != "info"}


def test_cluster_yml_ends_with_ready_nodes_and_a_pod_that_calls_the_api(cluster):
    cluster.run("cluster.yml")
    assert_works(cluster, OLD, CONTROL_PLANES)
    assert faults(cluster) == set()


def test_each_control_plane_has_kept_its_etcd_key(cluster):
    assert_own_etcd_keys(cluster)
    assert not list(cluster.lab["node2"].cert_dir.glob(".clustercerts-backup/node-node2*")), "its pair was replaced"


def test_a_second_run_changes_no_certificate_and_no_pid(cluster):
    files, pids = certificates(cluster), cluster.pids()
    assert {"node1/etcd", "node1/kube-apiserver", "node2/kube-apiserver", "node2/kubelet"} <= set(pids)
    cluster.run("cluster.yml")
    assert certificates(cluster) == files
    assert cluster.pids() == pids


def test_a_pair_that_an_earlier_join_overwrote_is_reported_and_repaired(cluster):
    first, second = cluster.control_planes
    for name in ("node-node1.pem", "node-node1-key.pem"):
        second.run(f"cat >/etc/ssl/etcd/ssl/{name}", stdin=(first.cert_dir / name).read_text())
    assert "etcd-node-node1" in x509(second.cert_dir / "node-node2.pem", "-subject")
    assert faults(cluster) == {("shared_key", "node2")}
    cluster.lab.playbook("etcd_certs.yml", "--become")
    assert_own_etcd_keys(cluster)
    assert faults(cluster) == set()


def test_a_control_plane_that_joins_again_keeps_its_etcd_key(cluster):
    second = cluster.lab["node2"]
    before = serial(second.cert_dir / "node-node2.pem")
    second.run("kubeadm reset --force --cert-dir /etc/kubernetes/ssl", timeout=900)
    cluster.kubectl("delete", "node", "node2")
    cluster.run("cluster.yml", extra_vars=cluster.joining_control_plane())
    assert serial(second.cert_dir / "node-node2.pem") == before
    assert_own_etcd_keys(cluster)
    assert_works(cluster, OLD, CONTROL_PLANES)


def test_the_cluster_works_after_a_rotation_of_etcds_ca(cluster):
    old = serial(cluster.lab["node2"].cert_dir / "ca.pem")
    cluster.lab.playbook("rotate_etcd_ca.yml", "--become", extra_vars={"etcd_certs_allow_outage": True})
    assert serial(cluster.lab["node2"].cert_dir / "ca.pem") != old
    assert_works(cluster, OLD, CONTROL_PLANES)
    assert_own_etcd_keys(cluster)


def test_scale_yml_adds_a_worker(cluster):
    files = certificates(cluster)
    cluster.inventory(etcd=["node1"], control_plane=CONTROL_PLANES, workers=[*CONTROL_PLANES, "node3"])
    cluster.run("scale.yml", limit="node3")
    assert_works(cluster, OLD, [*CONTROL_PLANES, "node3"])
    assert files.items() <= certificates(cluster).items()


def test_upgrade_cluster_yml_moves_to_the_next_kubernetes(cluster):
    etcd_files = cert_states(cluster.lab)
    old = ends(cluster)
    assert {"node2/apiserver.crt", "node2/scheduler.conf"} <= old.keys()
    cluster.use_kubernetes(NEW)
    cluster.run("upgrade-cluster.yml")
    assert_works(cluster, NEW, [*CONTROL_PLANES, "node3"])
    for host in cluster.control_planes:
        assert json.loads(cluster.kubectl("get", "--raw=/version", on=host).stdout)["gitVersion"] == f"v{NEW}"
    assert dict(ends(cluster).items() & old.items()) == {}
    assert cert_states(cluster.lab) == etcd_files
    assert_own_etcd_keys(cluster)
    assert faults(cluster) == set()


def test_reset_yml_leaves_no_key_but_it_leaves_the_snapshots(cluster):
    cluster.run("reset.yml", extra_vars={"reset_confirmation": "yes"})
    assert cluster.pids() == {}
    for host in cluster.lab:
        written = host.dir / "changes"
        assert sh("grep", "-rlIE", "^-----BEGIN .*PRIVATE KEY|client-key-data:", written, check=False).stdout == ""
        ours = {f"/{path.relative_to(written)}" for path in written.rglob("*clustercerts*")}
        assert ours == ({SNAPSHOTS} if host.name == "node1" else set())
    snapshots = list(cluster.lab["node1"].path(SNAPSHOTS).iterdir())
    assert snapshots
    assert all(b"/registry/secrets/" in snapshot.read_bytes() for snapshot in snapshots)
