"""Kubespray's own tasks for encryption at rest, through the link. On loopback: a manifest stands for an API server."""

import base64
import json
import os
import re
import secrets
import shutil
from pathlib import Path

import pytest

from lab import ROOT, Loopback
from lab.tools import tool

ROLE = "roles/kubernetes/control-plane"


@pytest.fixture
def lab():
    with Loopback(1, control_plane=["cp1", "cp2"]) as lab:
        source, role = Path(os.environ["KUBESPRAY_DIR"], ROLE), lab.dir / "kubespray" / ROLE
        shutil.copytree(source / "templates", role / "templates")
        shutil.copytree(source / "defaults", role / "defaults")
        (role / "tasks").mkdir()
        shutil.copy(source / "tasks/encrypt-at-rest.yml", role / "tasks")
        (role / "templates/flag.j2").write_text("{% if kube_encrypt_secret_data %}on{% endif %}")
        tasks = [
            {"import_tasks": "encrypt-at-rest.yml", "when": ["kube_encrypt_secret_data"], "tags": ["kube-apiserver"]},
            {"template": {"src": "flag.j2", "dest": "{{ kube_config_dir }}/flag"}},
        ]
        (role / "tasks/main.yml").write_text(json.dumps(tasks))
        playbooks = lab.dir / "kubespray/playbooks"
        (playbooks / "roles").mkdir(parents=True)
        (playbooks / "roles/kubernetes").symlink_to(ROOT / "roles/kubernetes")
        play = {"hosts": "kube_control_plane", "gather_facts": False, "roles": ["kubernetes/control-plane"]}
        (playbooks / "cluster.yml").write_text(json.dumps([play]))
        variables = {
            "credentials_dir": lab.dir,
            "etcd_deployment_type": "kubeadm",
            "kube_cert_dir": "{{ kube_config_dir }}/ssl",
            "kube_cert_group": os.getegid(),
            "kube_encrypt_secret_data": True,
            "kube_encryption_resources": ["secrets", "*.apps"],
        }
        places = {host.name: {"kube_config_dir": host.dir} for host in lab}
        lab.inventory(*lab.groups, variables=variables, host_vars=places)
        for host in lab:
            host.cert_dir.mkdir(exist_ok=True)
        lab.env["ANSIBLE_COLLECTIONS_PATH"] = str(tool("collections"))
        yield lab


def file(host):
    return host.cert_dir / "secrets_encryption.yaml"


def cluster_yml(lab, *args, **options):
    return lab.playbook(lab.dir / "kubespray/playbooks/cluster.yml", "-v", *args, **options)


def test_a_file_in_use_is_kept_and_goes_to_a_new_control_plane(lab):
    cp1, cp2 = lab["cp1"], lab["cp2"]
    cluster_yml(lab, limit="cp1")
    container = {"command": ["kube-apiserver", f"--encryption-provider-config={file(cp1)}"]}
    (cp1.dir / "manifests").mkdir()
    (cp1.dir / "manifests/kube-apiserver.yaml").write_text(json.dumps({"spec": {"containers": [container]}}))
    secret = base64.b64encode(secrets.token_hex(16).encode()).decode()
    rotated = re.sub(r"secret: \S+", f"secret: {secret}", file(cp1).read_text())
    file(cp1).write_text(rotated)

    run = cluster_yml(lab, limit="cp2")

    assert file(cp2).read_text() == rotated, "the key in credentials/ is stale, and our bytes are Kubespray's"
    assert secret not in run.output
    assert (cp2.dir / "flag").read_text() == "on"

    cluster_yml(lab, extra_vars={"kube_encrypt_secret_data": True})
    assert file(cp1).read_text() == file(cp2).read_text() == rotated

    second = f"        - name: key\n          secret: {base64.b64encode(bytes(32)).decode()}\n    - identity"
    two_keys = rotated.replace("name: key", "name: key2").replace("    - identity", second)
    file(cp1).write_text(two_keys)
    for args in ([], ["--tags=kube-apiserver"]):
        cluster_yml(lab, *args)
        assert file(cp1).read_text() == two_keys
        assert "name: key2" in file(cp2).read_text()

    run = cluster_yml(lab, extra_vars={"kube_encrypt_secret_data": True}, may_fail=True)
    assert run.code != 0
    assert "would drop or rename a key" in run.output
    assert file(cp1).read_text() == two_keys
