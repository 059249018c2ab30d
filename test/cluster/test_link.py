"""Kubespray's own playbooks, through the link. The tests run in order, on one whole cluster."""

import json
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from cluster.mirror import SHELL_IMAGE
from cluster.node import Nodes
from cluster.test_lifecycle import NEW, OLD, assert_works, certificates, faults
from cluster.test_rotation import CALLERS
from cluster.whole import PATIENCE, WholeCluster
from kube import story
from kube.traffic import Traffic
from lab.kubernetes import CERT_DIR
from lab.stories import refusal

TWO, THREE = ["node1", "node2"], ["node1", "node2", "node3"]
AUDIT_LOG = "/var/log/kubernetes/audit/kube-apiserver-audit.log"


@pytest.fixture(scope="module")
def cluster():
    with Nodes([]) as lab:
        cluster = WholeCluster(lab, OLD)
        cluster.inventory(etcd=["node1"], control_plane=TWO, workers=TWO)
        cluster.set(kubernetes_audit=True, certs_result_file=str(lab.dir / "result.json"))
        cluster.install()
        cluster.run("cluster.yml")
        yield cluster


def result(cluster):
    return json.loads((cluster.lab.dir / "result.json").read_text())


def leave_five_days(host, name):
    def read(file):
        return host.path(f"{CERT_DIR}/{file}").read_bytes()

    old, end = x509.load_pem_x509_certificate(read(name)), datetime.now(UTC) + timedelta(days=5)
    fields = (old.issuer, old.subject, old.public_key(), x509.random_serial_number(), end - story.YEAR, end)
    key = serialization.load_pem_private_key(read("ca.key"), None)
    new = x509.CertificateBuilder(*fields, list(old.extensions)).sign(key, hashes.SHA256())
    host.run(f"cat >{CERT_DIR}/{name}", stdin=new.public_bytes(serialization.Encoding.PEM).decode())


def audit_only(cluster, resource, level="Metadata"):
    cluster.set(audit_policy_custom_rules=json.dumps([{"level": level, "resources": [{"resources": [resource]}]}]))


def assert_audits_only(cluster, resource):
    for host in cluster.control_planes:
        host.run(f": >{AUDIT_LOG}")
        cluster.kubectl("get", "limitranges,podtemplates,resourcequotas", on=host)
        assert set(re.findall(r'"objectRef":{"resource":"(\w+)"', host.run("cat", AUDIT_LOG).stdout)) == {resource}


def api_servers(cluster):
    return {name: pid for name, pid in cluster.pids().items() if name.endswith("/kube-apiserver")}


@contextmanager
def writes(cluster):
    with Traffic(cluster.lab, cluster.control_planes) as traffic:
        yield
    print(f"{len(traffic.acknowledged)} writes, longest gap {traffic.longest_gap:.1f} s")
    server = next(filter(cluster.serves, cluster.control_planes))
    assert traffic.acknowledged
    assert traffic.faults == []
    assert traffic.lost(cluster.kubectl("get", "configmaps", "--output=name", on=server).stdout) == []
    assert traffic.most_down["API server"] == 1


def test_cluster_yml_renews_what_is_due_and_loads_a_new_audit_policy_under_writes(cluster):
    node1, node2 = cluster.control_planes
    leave_five_days(node1, "apiserver.crt")
    story.shorten_kubelet_serving(node2, 5)
    node2.run("systemctl restart kubelet")
    audit_only(cluster, "podtemplates")

    with writes(cluster):
        run = cluster.run("cluster.yml")

    for host, port in ((node1, 6443), (node2, 10250)):
        story.describe(story.served(host, port), "-checkend", str(300 * 24 * 3600))
    assert_audits_only(cluster, "podtemplates")
    assert [host for host, program in story.restarts(run) if program == "kube-apiserver"] == TWO
    assert result(cluster)["status"] == "changed"
    assert "\n".join(result(cluster)["lines"]) in run.output


def test_a_second_run_changes_nothing(cluster):
    files, pids = certificates(cluster), cluster.pids()

    cluster.run("cluster.yml")

    assert certificates(cluster) == files
    assert cluster.pids() == pids
    assert result(cluster)["status"] == "unchanged"


def test_a_refused_restart_for_resolv_conf_is_made_by_the_next_run(cluster):
    node1, node2 = cluster.control_planes
    before, manifest = api_servers(cluster), "/etc/kubernetes/manifests/kube-apiserver.yaml"
    cluster.set(searchdomains=["link.test"])
    node2.run(f"mv {manifest} /root; while pgrep -x kube-apiserver; do sleep 1; done", timeout=PATIENCE)

    refused = cluster.run("cluster.yml", tags="resolvconf", limit="node1", may_fail=True)

    assert refusal(refused) == "no_ready_peer", refused
    assert api_servers(cluster) == {"node1/kube-apiserver": before["node1/kube-apiserver"]}
    node2.run(f"mv /root/kube-apiserver.yaml {manifest}")
    assert_works(cluster, OLD, TWO)

    with writes(cluster):
        cluster.run("cluster.yml", tags="resolvconf")

    for host in (node1, node2):
        assert "link.test" in host.run("cat /proc/$(pgrep -x kube-apiserver)/root/etc/resolv.conf").stdout


class OldClient(Traffic):
    """Shakes hands with every API server, also one that is yet to come, and trusts only the CA from before."""

    def _write(self):
        pass

    def _watch(self):
        for host in self._hosts:
            self._is_down(host, 6443, (self._lab.dir / "old-ca.crt").read_text())


def test_a_control_plane_is_added_between_retire_and_finish(cluster):
    lab = cluster.lab
    (lab.dir / "old-ca.crt").write_text(lab["node1"].path(f"{CERT_DIR}/ca.crt").read_text())
    cluster.kubectl("create", "deployment", "old", f"--image={SHELL_IMAGE}", "--", "sh", "-c", CALLERS["reloads"])
    cluster.kubectl("rollout", "status", "deployment/old", f"--timeout={PATIENCE}s")
    lab.playbook("rotate_kube_ca.yml", "--become", extra_vars={"kube_certs_rotate_now": True})
    assert lab["node1"].path(f"{CERT_DIR}/ca.crt").read_text() != (lab.dir / "old-ca.crt").read_text()
    cluster.inventory(etcd=["node1"], control_plane=THREE, workers=THREE)
    cluster.set(supplementary_addresses_in_ssl_keys=["api.link.test"])
    since = f"--since-time={datetime.now(UTC):%FT%TZ}"

    with OldClient(lab, cluster.control_planes) as client:
        cluster.run("cluster.yml")

    assert client.faults == []
    calls = cluster.kubectl("logs", "deployment/old", since).stdout.splitlines()
    print(f"{len(calls)} calls")
    assert {call.strip() for call in calls} == {"200"}
    assert_works(cluster, OLD, THREE)
    for host in cluster.control_planes:
        assert "api.link.test" in story.describe(story.served(host, 6443), "-ext", "subjectAltName")


def test_a_bad_policy_costs_one_server_and_the_corrected_one_is_loaded(cluster):
    before = api_servers(cluster)
    audit_only(cluster, "limitranges", level="Plenty")

    with writes(cluster):
        failed = cluster.run("cluster.yml", tags="control-plane", may_fail=True)
        assert refusal(failed) == "restart_failed", failed
        assert "Plenty" in result(cluster)["failures"][0]["message"]
        assert [host.name for host in cluster.control_planes if not cluster.serves(host)] == ["node1"]
        assert {name for name, _ in before.items() - api_servers(cluster).items()} == {"node1/kube-apiserver"}

        audit_only(cluster, "limitranges")
        cluster.run("cluster.yml", tags="control-plane")

    assert_audits_only(cluster, "limitranges")


def test_an_upgrade_keeps_the_cross_signed_ca_and_leaves_no_old_dates(cluster):
    def serials():
        ports = [(host, port) for host in cluster.control_planes for port in (6443, 10250)]
        return {story.describe(story.served(host, port), "-serial") for host, port in ports}

    before, pids = serials(), cluster.pids()
    cluster.use_kubernetes(NEW)
    refused = cluster.run("upgrade-cluster.yml", extra_vars={"kubeadm_upgrade_auto_cert_renewal": True}, may_fail=True)
    assert "kubeadm would undo it" in refused.output
    assert cluster.pids() == pids

    with OldClient(cluster.lab, cluster.control_planes) as client:
        cluster.run("upgrade-cluster.yml")

    assert client.faults == []
    assert serials() & before == set()
    assert_works(cluster, NEW, THREE)


def test_the_rotation_is_finished_with_the_new_control_plane(cluster):
    cluster.kubectl("delete", "deployment", "old", "--cascade=foreground")
    finish = {"kube_certs_rotate_until": "finish", "kube_certs_rotate_now": True}
    cluster.lab.playbook("rotate_kube_ca.yml", "--become", extra_vars=finish)
    assert faults(cluster) == set()
