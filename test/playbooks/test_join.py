"""Our role around a control plane role that does what kubeadm join does. test/cluster has the real one."""

import json
from pathlib import Path

import pytest

from lab import ROOT, Loopback
from lab.certs import cert_states

JOIN = """
    for file in node-cp1.pem node-cp1-key.pem; do
      [ {{ inventory_hostname }} = cp1 ] || cat {{ hostvars.cp1.etcd_cert_dir }}/$file >{{ etcd_cert_dir }}/$file
      echo "- --etcd-file={{ etcd_cert_dir }}/$file"
    done >{{ kube_manifest_dir }}/kube-apiserver.yaml
"""


@pytest.mark.core
@pytest.mark.skipif(Path("/var/lib/kubelet/config.yaml").exists(), reason="NOT RUN: this machine is a Kubernetes node")
def test_a_control_plane_that_joins_ends_with_its_own_pair_and_no_other(tmp_path):
    theirs, playbook = tmp_path / "roles/kubernetes/control-plane/tasks/main.yml", tmp_path / "playbooks/cluster.yml"
    theirs.parent.mkdir(parents=True)
    theirs.write_text(json.dumps([{"name": "Join", "shell": JOIN}]))
    (tmp_path / "playbooks/roles").mkdir(parents=True)
    for role in ("etcd_certs", "etcd_restart", "kubernetes"):
        (tmp_path / "playbooks/roles" / role).symlink_to(ROOT / "roles" / role)
    play = {"hosts": "kube_control_plane", "gather_facts": False, "roles": ["kubernetes/control-plane"]}
    playbook.write_text(json.dumps([play]))

    with Loopback(1, control_plane=["cp1", "cp2"]) as lab:
        places = {host.name: dict.fromkeys(("kube_config_dir", "kube_manifest_dir"), host.dir) for host in lab}
        variables = {"etcd_deployment_type": "host", "etcd_certs_key_type": "ecdsa"}
        lab.inventory(*lab.groups, variables=variables, host_vars=places)
        lab.playbook("etcd_certs.yml")
        before = {name: state.digest for name, state in cert_states(lab).items()}
        assert lab.playbook(playbook).changed["Join"] == ["cp1", "cp2"]
        after = {name: state.digest for name, state in cert_states(lab).items()}
    assert after == before
