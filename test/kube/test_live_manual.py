"""The task pages' commands, as they are printed. Each test of the one control plane starts where the last ended."""

import json
import os

import pytest
import yaml

from kube import story
from lab import Lab, install_etcd
from lab.certs import install_stock_certs, sans
from lab.hosts import SSH_OPTIONS
from lab.kubernetes import CERT_DIR, CONFIG_DIR, PATIENCE, Kubernetes
from lab.shell import wait_for
from lab.stories import fingerprints, manual
from lab.tools import ROOT, ansible_bin

pytestmark = pytest.mark.slow

VARIABLES = {"etcd_deployment_type": "kubeadm"}


@pytest.fixture(scope="module")
def lab():
    with Lab(["node1"]) as lab:
        lab.inventory(["node1"], ["node1"], variables=VARIABLES)
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    return Kubernetes([lab["node1"]]).up()


def type_in(lab, commands, check=True):
    """In a shell on the controller, which reaches node1 by any name, and has kubectl there."""
    options = f"{SSH_OPTIONS} -i {lab.key} -o User=root -o HostName={lab['node1'].ip}"
    prelude = f"""
        cd {lab.dir}; ln -sf {ROOT}/playbooks {ROOT}/library .; inventory={lab.inventory_file}
        ssh() {{ command ssh {options} "$@"; }}
        scp() {{ command scp {options} "$@"; }}
        kubectl() {{ ssh node1 kubectl --kubeconfig={CONFIG_DIR}/admin.conf "$@"; }}
    """
    env = {**lab.env, "PATH": f"{ansible_bin()}:{os.environ['PATH']}", "LAB_EVENTS": os.devnull}
    return lab.run("bash", "-ec", f"{prelude}\n{commands}", env=env, check=check, timeout=1800)


def test_key_types_with_an_operators_link_drop_in_and_webhook(lab, cluster):
    host = cluster.first
    host.write("/etc/kubelet.d/10-own.conf", json.dumps(
        {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "port": 10999}
    ))  # fmt: skip
    host.write(f"{CERT_DIR}/hook.conf", json.dumps({
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:9", "certificate-authority": "ca.crt"}}],
        "users": [{"name": "u", "user": {"client-certificate": "hook.crt", "client-key": "hook.key"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }))  # fmt: skip
    host.run(f"""
        set -e; cd {CERT_DIR}; mkdir own
        for e in crt key; do
            cp apiserver-kubelet-client.$e hook.$e; mv apiserver.$e own/; ln -s own/apiserver.$e .
        done
        sed -i 's,--config=,--config-dir=/etc/kubelet.d &,' /etc/systemd/system/kubelet.service
        systemctl daemon-reload; systemctl restart kubelet
    """)
    cluster.set_flags(host, "kube-apiserver", {"authentication-token-webhook-config-file": f"{CERT_DIR}/hook.conf"})
    cluster.wait_until_ready()
    wait_for("the kubelet's port", lambda: host.run("ss -Htln sport = 10999").stdout, PATIENCE)
    policy = yaml.safe_load(manual("Key types and lifetimes", "yaml"))
    lab.inventory(["node1"], ["node1"], variables=VARIABLES | policy)

    output = type_in(lab, manual("Renew and repair", "sh")).stdout

    assert "drift_unknown" not in output
    assert (host.path(CERT_DIR) / "apiserver.crt").is_symlink()
    assert story.served(host, 6443) == host.path(f"{CERT_DIR}/own/apiserver.crt").read_text()
    for pem in (story.served(host, 6443), story.served(host, 10999), host.path(f"{CERT_DIR}/hook.crt").read_text()):
        assert "prime256v1" in story.describe(pem, "-text")


def test_names_are_added_and_dropped(lab, cluster):
    served = cluster.first.path(f"{CERT_DIR}/own/apiserver.crt")
    names = yaml.safe_load(manual("1. Add the new names", "yaml"))
    lab.inventory(["node1"], ["node1"], variables=VARIABLES | names)

    assert type_in(lab, manual("1. Add the new names", "sh")).stdout.endswith("ok")

    lab.inventory(["node1"], ["node1"], variables=VARIABLES)
    type_in(lab, manual("3. Drop the old names", "sh"))
    assert "api.example.com" not in str(sans(served))
    assert cluster.ready(cluster.first)


def test_the_runbook_with_only_ssh(lab, cluster):
    admin = cluster.first.path(f"{CONFIG_DIR}/admin.conf")
    cluster.reissue(cluster.first, "1s")
    expired = admin.read_text()
    wait_for("the login to end", lambda: not cluster.ready(cluster.first))

    type_in(lab, manual("Everything has expired: renew with only ssh", "sh"))

    assert admin.read_text() != expired
    assert cluster.ready(cluster.first)


def test_the_timer_takes_over_from_kubesprays(lab, cluster):
    host, unit = cluster.first, "/etc/systemd/system/k8s-certs-renew"
    host.write(f"{unit}.timer", "[Timer]\nOnCalendar=2099-01-01\n[Install]\nWantedBy=timers.target\n")
    host.write(f"{unit}.service", "[Service]\nExecStart=true\n")
    host.run("systemctl enable --now k8s-certs-renew.timer")

    type_in(lab, manual("Move over from auto_renew_certificates", "sh") + manual("Install the timer", "sh"))

    shown = host.run(manual("Install the timer", "sh", skip=1)).stdout
    assert "1 timers listed" in shown and "Finished clustercerts-renew.service" in shown


def test_the_audits_and_the_last_clean_up(lab, cluster):
    host = cluster.first
    host.run("mkdir -p /var/lib/node_exporter /var/backups/clustercerts-snapshots /var/backups/etcd-1")

    type_in(lab, manual("Audit", "sh") + manual("Many clusters", "sh"))
    assert type_in(lab, manual("One node", "sh"), check=False).returncode in (0, 1)
    host.run(manual("One node", "sh", skip=1))
    type_in(lab, manual("After a reset", "sh"))

    assert "hook.crt" in (lab.dir / "clusters.html").read_text()
    assert "hook.crt" in host.path("/var/lib/node_exporter/certs.prom").read_text()
    assert not [*host.path("/var/backups").glob("etcd-*"), *host.path("/var/backups").glob("clustercerts-*")]


def test_kubernetes_cas_are_rotated():
    with Lab(["node1"]) as lab:
        lab.inventory(["node1"], ["node1"], variables=VARIABLES | {"kube_certs_allow_outage": True})
        cluster, ca = Kubernetes(lab).up(), lab["node1"].path(f"{CERT_DIR}/ca.crt")
        old = fingerprints(ca)

        type_in(lab, manual("Rotate Kubernetes' CAs", "sh"))

        assert len(fingerprints(ca)) == 1
        assert fingerprints(ca) != old
        assert not ca.with_name("ca-cross.crt").exists()
        assert cluster.ready(cluster.first)


def test_etcds_ca_is_rotated_and_recovered():
    members = ["node1", "node2", "node3"]
    with Lab(members) as lab:
        etcd, ca = install_etcd(lab, members), lab["node2"].cert_dir / "ca.pem"
        install_stock_certs(lab, [])
        etcd.start()
        lab.inventory(members)
        old = fingerprints(ca)

        type_in(lab, manual("Rotate etcd's CA", "sh"))

        assert len(fingerprints(ca)) == 1
        assert fingerprints(ca) != old
        etcd.etcdctl("put", "kept", "value")

        install_stock_certs(lab, [])
        attempt, with_consent = manual("Recover etcd", "sh").splitlines()
        assert "etcd_certs_allow_outage" in type_in(lab, attempt, check=False).stdout
        type_in(lab, with_consent)

        assert etcd.etcdctl("get", "kept").stdout.split() == ["kept", "value"]
