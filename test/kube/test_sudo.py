"""Every playbook on one real control plane, as a user who logs in over ssh and gives sudo a password."""

from collections.abc import Iterator

import pytest

from kube import story
from lab import Lab, install_etcd
from lab.kubernetes import CERT_DIR, Kubernetes
from lab.stories import fingerprints

pytestmark = [pytest.mark.core, pytest.mark.slow]

SETTINGS = {
    "etcd_certs_allow_outage": True,
    "etcd_certs_key_type": "ecdsa",
    "kube_certs_allow_outage": True,
    "kube_asymmetric_encryption_algorithm": "ECDSA-P256",
}


@pytest.fixture(scope="module")
def lab() -> Iterator[Lab]:
    with Lab(["cp"]) as lab:
        lab.inventory(lab, lab, variables=SETTINGS | lab["cp"].add_operator())
        yield lab


@pytest.fixture(scope="module")
def cluster(lab: Lab) -> Kubernetes:
    etcd = install_etcd(lab, ["cp"])
    lab.playbook("etcd_certs.yml")
    etcd.start()
    cluster = Kubernetes(lab, etcd=lab, lifetime="120h").up()
    cluster.kubectl("create", "configmap", "kept")
    return cluster


def test_what_is_due_is_renewed_once(lab, cluster):
    lab.playbook("renew.yml")

    story.assert_a_year_is_left(cluster.first)
    assert not lab.playbook("kube_certs.yml").changed
    lab.playbook("audit.yml")


def test_rotate_all_replaces_every_key(lab, cluster):
    old_keys = story.keys_in_use(lab)
    begin = {"kube_certs_rotate_from": fingerprints(cluster.first.path(f"{CERT_DIR}/ca.crt"))[0]}

    lab.playbook("rotate_all.yml", extra_vars=begin)

    assert [name for key, name in story.keys_in_use(lab).items() if key in old_keys] == []
    cluster.kubectl("get", "configmap", "kept")


def test_the_timer_is_installed(lab, cluster):
    lab.playbook("timer.yml")

    assert "clustercerts" in cluster.first.run("systemctl list-timers").stdout
