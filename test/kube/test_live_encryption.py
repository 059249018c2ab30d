"""rotate_encryption_key.yml on two control planes. Each test leaves a working cluster, and any may run alone."""

import base64
import json
import re
import secrets
import signal
from collections.abc import Iterator
from typing import Any

import pytest
import yaml

from kube import story
from kube.traffic import Traffic
from lab import Host, Lab
from lab.kubernetes import CERT_DIR, Kubernetes
from lab.stories import refusal

pytestmark = pytest.mark.slow

PLAYBOOK = "rotate_encryption_key.yml"
FILE = f"{CERT_DIR}/secrets_encryption.yaml"
ETCDCTL = f"etcdctl --cacert {CERT_DIR}/etcd/ca.crt --cert {CERT_DIR}/etcd/peer.crt --key {CERT_DIR}/etcd/peer.key"
MARK = "only-in-the-clear"
RESOURCES = ["secrets", "configmaps"]


def as_kubespray(secret: str, resources: list[str], provider: str = "secretbox", name: str = "key") -> str:
    providers = [{provider: {"keys": [{"name": name, "secret": secret}]}}, {"identity": {}}]
    entry = {"resources": resources, "providers": providers}
    return yaml.safe_dump(
        {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [entry]}
    )


def keys(host: Host) -> list[str]:
    return re.findall(r"secret: (\S+)", host.path(FILE).read_text())


def set_variables(lab: Lab, **more: Any) -> None:
    usual = {"etcd_deployment_type": "kubeadm", "certs_result_file": str(lab.dir / "result.json")}
    lab.inventory(lab, lab, variables=usual | more)


@pytest.fixture(scope="module")
def lab() -> Iterator[Lab]:
    with Lab(["cp1", "cp2"]) as lab:
        yield lab


@pytest.fixture(scope="module")
def cluster(lab: Lab) -> Kubernetes:
    """Its API servers have just been given the file, so one Secret is encrypted and the others are not."""
    cluster = Kubernetes(lab).up()
    cluster.create("Secret", "before", stringData={"a": MARK}, immutable=True)
    text = as_kubespray(base64.b64encode(secrets.token_hex(16).encode()).decode(), ["secrets"])
    for host in lab:
        host.write(FILE, text, 0o640)
        cluster.set_flags(host, "kube-apiserver", {"encryption-provider-config": FILE})
    cluster.wait_until_ready()
    cluster.create("Secret", "after", stringData={"a": "b"})
    set_variables(lab)
    return cluster


def assert_all_read(cluster: Kubernetes) -> None:
    for host in cluster.control_planes:
        assert {"secret/before", "secret/after"} <= set(
            cluster.kubectl("get", "secrets,configmaps", "-A", "-oname", on=host).stdout.split()
        )


def audit(lab: Lab) -> set[tuple[str, str]]:
    lab.playbook("audit.yml", extra_vars={"cert_audit_output_dir": lab.dir}, may_fail=True)
    findings = json.loads((lab.dir / "report.json").read_text())["findings"]
    return {(finding["host"], finding["code"]) for finding in findings if finding["path"] == FILE}


def steps(lab: Lab) -> list[tuple[str, str, str]]:
    listed = json.loads((lab.dir / "result.json").read_text())["steps"]
    return sorted((step["host"], step["action"], step["subject"]) for step in listed)


def stored(host: Host, resource: str) -> list[bytes]:
    pairs = json.loads(host.run(f"{ETCDCTL} get --prefix /registry/{resource}/ -wjson").stdout)["kvs"]
    return [base64.b64decode(pair["value"]) for pair in pairs]


def test_under_writes_nothing_is_left_under_the_old_key_or_in_the_clear(lab: Lab, cluster: Kubernetes) -> None:
    set_variables(lab, kube_encryption_resources=RESOURCES)
    first, old, old_values = cluster.first, keys(cluster.first), stored(cluster.first, "secrets")
    first.write("/var/backups/etcd-earlier/snapshot.db", "")
    assert audit(lab) == {("cp1", "encryption_stale"), ("cp2", "encryption_stale")}
    before = story.files(lab)
    lab.playbook(PLAYBOOK, check=True)
    predicted = steps(lab)
    assert story.files(lab) == before

    with Traffic(lab) as traffic:
        run = lab.playbook(PLAYBOOK, "-vvv", "--diff")

    assert steps(lab) == predicted
    assert not traffic.faults
    assert traffic.most_down["API server"] == 1
    assert traffic.acknowledged
    assert not traffic.lost(cluster.kubectl("get", "configmaps", "-oname").stdout)
    assert "on the snapshots cp1:/var/backups/etcd-earlier" in run.output
    (new,) = keys(first)
    assert [new] != old
    assert_all_read(cluster)
    assert all(value.startswith(b"k8s:enc:secretbox:v1:key:") for name in RESOURCES for value in stored(first, name))
    for host in lab:
        assert yaml.safe_load(host.path(FILE).read_text()) == yaml.safe_load(as_kubespray(new, RESOURCES))
        kept = host.path(f"{CERT_DIR}/encryption-keys.txt")
        assert old[0] in kept.read_text()
        assert kept.stat().st_mode & 0o777 == 0o600
        host.run(f"{ETCDCTL} snapshot save /root/new.db")
        snapshot = host.path("/root/new.db").read_bytes()
        assert not [value for value in [MARK.encode(), *old_values] if value in snapshot]
    for secret in (old[0], new):
        assert secret not in run.output
        assert base64.b64decode(secret).decode() not in run.output
    assert not audit(lab)
    assert not lab.playbook(PLAYBOOK, extra_vars={"kube_certs_rotate_until": "finish"}).changed


def test_no_run_restarts_a_server_into_a_renamed_key_and_the_job_mends_it(lab: Lab, cluster: Kubernetes) -> None:
    resources = yaml.safe_load(cluster.first.path(FILE).read_text())["resources"][0]["resources"]
    set_variables(lab, kube_encryption_resources=resources)
    lab["cp2"].write(FILE, as_kubespray(keys(cluster.first)[0], resources, name="key2"), 0o640)
    pids = cluster.pids()
    assert {("cp2", "encryption_unreadable"), ("cp1", "encryption_differs")} <= audit(lab)

    rotation = lab.playbook("rotate_kube_ca.yml", extra_vars={"kube_certs_rotate": "sa"}, may_fail=True)
    arguments = {
        "_clustercerts_module": "kube_restart",
        "component": "kube-apiserver",
        "replaces": pids["cp2", "kube-apiserver"],
    }
    (program,) = lab["cp2"].path("/usr/local/bin/etcd-scripts").glob("clustercerts-*[0-9a-f]")
    direct = lab["cp2"].run(f"/usr/local/bin/etcd-scripts/{program.name} -", stdin=json.dumps(arguments), check=False)

    assert refusal(rotation) == "encryption_unreadable"
    assert not rotation.changed
    assert json.loads(direct.stdout)["refusal"] == "would_not_start"
    assert cluster.pids() == pids

    lab.playbook(PLAYBOOK, extra_vars={"kube_certs_rotate_until": "trust"})
    assert_all_read(cluster)
    assert ("cp2", "encryption_in_progress") in audit(lab)


def test_killed_after_each_step_with_kubesprays_rewrite_between(lab: Lab, cluster: Kubernetes) -> None:
    """As without the link: the first key is kept, and named `key`. Every other time the file is left alone."""
    old = keys(cluster.first)[0]
    until = "retire"
    for kills in range(40):
        run = lab.playbook(
            PLAYBOOK, extra_vars={"kube_certs_rotate_until": until}, env={"LAB_KILL_AFTER_CHANGE": ""}, may_fail=True
        )
        assert_all_read(cluster)
        if run.code == 0:
            break
        assert run.code == -signal.SIGKILL, run
        until = "finish"
        if kills in (1, 6, 12):
            resources = yaml.safe_load(cluster.first.path(FILE).read_text())["resources"][0]["resources"]
            for host in lab:
                host.write(FILE, as_kubespray(keys(cluster.first)[0], resources), 0o640)
    assert run.code == 0
    assert keys(lab["cp1"]) == keys(lab["cp2"])
    assert old not in keys(lab["cp1"])
    assert not audit(lab)


def test_a_refused_object_stops_it_before_the_old_key_goes_and_it_can_go_back(lab: Lab, cluster: Kubernetes) -> None:
    old = keys(cluster.first)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["secrets"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name != 'after'"}],
    }
    api, binding = "admissionregistration.k8s.io/v1", {"policyName": "frozen", "validationActions": ["Deny"]}
    cluster.create("ValidatingAdmissionPolicy", "frozen", api, spec=policy)
    cluster.create("ValidatingAdmissionPolicyBinding", "frozen", api, spec=binding)

    run = lab.playbook(PLAYBOOK, may_fail=True)

    assert refusal(run) == "not_rewritten"
    assert "/registry/secrets/default/after" in run.output
    assert_all_read(cluster)

    lab.playbook(PLAYBOOK, extra_vars={"kube_certs_rotate_until": "rollback"})

    assert keys(lab["cp1"]) == keys(lab["cp2"]) == old
    assert_all_read(cluster)
    cluster.kubectl("delete", "validatingadmissionpolicybinding", "frozen")


def test_aescbc_goes_through_a_passing_name_and_covers_custom_resources(lab: Lab, cluster: Kubernetes) -> None:
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "example.test",
        "scope": "Cluster",
        "names": {"plural": "things", "kind": "Thing"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    cluster.create("CustomResourceDefinition", "things.example.test", "apiextensions.k8s.io/v1", spec=spec)
    cluster.kubectl("wait", "--for=condition=Established", "crd/things.example.test")
    cluster.create("Thing", "one", "example.test/v1")
    set_variables(lab, kube_encryption_algorithm="aescbc", kube_encryption_resources=["*.*"])
    lab.playbook(PLAYBOOK)
    old = keys(cluster.first)

    run = lab.playbook(PLAYBOOK)

    assert "rename:" in run.output
    assert keys(lab["cp1"]) == keys(lab["cp2"]) != old
    for resource in ("secrets", "example.test/things", "minions", "services", "clusterroles"):
        assert all(value.startswith(b"k8s:enc:aescbc:v1:key:") for value in stored(cluster.first, resource))
    assert_all_read(cluster)
    assert cluster.kubectl("get", "things", "-oname").stdout.split() == ["thing.example.test/one"]
