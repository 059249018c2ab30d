"""A new cluster whose every certificate Vault signs, by the manual's commands. The tests run in order."""

import json

import pytest
import yaml

from cluster.node import Nodes
from cluster.test_lifecycle import CONTROL_PLANES, NEW, OLD, assert_own_etcd_keys, assert_works, certificates, faults
from cluster.whole import WholeCluster
from lab import ROOT
from lab.shell import sh
from lab.stories import fingerprints, manual
from lab.vault import dev_vault

NODES = [*CONTROL_PLANES, "node3"]


@pytest.fixture(scope="module")
def cluster():
    with Nodes([]) as lab, dev_vault(lab.inventory_file.parent, lab.prefix) as vault:
        cluster = WholeCluster(lab, OLD)
        cluster.inventory(etcd=["node1"], control_plane=CONTROL_PLANES, workers=["node3"])
        for heading in ("Vault", "Every certificate from Vault"):
            vault.run(manual(heading, "sh"))
            cluster.set(**yaml.safe_load(manual(heading, "yaml")))
        lab.env |= vault.env | {"VAULT_TOKEN": "expired"}
        cluster.install()
        yield cluster


def assert_all_from_vault(cluster):
    home = cluster.lab.inventory_file.parent
    for host in cluster.lab:
        ca = host.path("/etc/kubernetes/ssl/ca.crt")
        assert fingerprints(ca) == fingerprints(home / "kube-ca.pem")[:1]
        login = host.run("cat /var/lib/kubelet/pki/kubelet-client-current.pem").stdout
        sh("openssl", "verify", "-partial_chain", "-CAfile", ca, stdin=login)
        assert not [*ca.parent.glob("**/ca.key*"), *ca.parent.glob("**/.ca.key*"), *host.cert_dir.glob("**/*ca-key*")]
    assert json.loads(cluster.kubectl("get", "csr", "--output=json").stdout)["items"] == []


def test_cluster_yml_builds_it_with_no_ca_key_on_any_host(cluster):
    cluster.run("cluster.yml")

    assert_works(cluster, OLD, NODES)
    assert_all_from_vault(cluster)
    assert_own_etcd_keys(cluster)
    for shared in ("sa.key", "sa.pub", "front-proxy-ca.crt", "front-proxy-ca.key"):
        assert len({host.path(f"/etc/kubernetes/ssl/{shared}").read_text() for host in cluster.control_planes}) == 1
    assert "EXTERNALLY MANAGED" in cluster.control_planes[1].run("kubeadm certs check-expiration").stdout
    assert faults(cluster) == set()
    assert not cluster.lab.playbook("renew.yml", "--become").changed


def test_a_worker_joins_later(cluster):
    files = certificates(cluster)
    cluster.inventory(etcd=["node1"], control_plane=CONTROL_PLANES, workers=["node3", "node4"])

    cluster.run("scale.yml", limit="node4")

    assert_works(cluster, OLD, [*NODES, "node4"])
    assert_all_from_vault(cluster)
    assert files.items() <= certificates(cluster).items()


def test_it_is_upgraded_although_a_control_plane_lacks_the_emergency_login(cluster):
    cluster.control_planes[1].run("rm /etc/kubernetes/super-admin.conf")  # as in a cluster that moved to Vault
    cluster.use_kubernetes(NEW)

    cluster.run(ROOT / "playbooks/upgrade_cluster.yml")

    assert_works(cluster, NEW, [*NODES, "node4"])
    assert_all_from_vault(cluster)
    assert faults(cluster) == set()
