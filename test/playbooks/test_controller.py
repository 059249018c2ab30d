"""Kubernetes' outside signer and the controller's kubeconfigs, where the play's first host is not a node."""

import json

import yaml

from kube.story import describe, field_of
from lab import Loopback
from lab.certs import install_kubernetes_certs
from lab.stories import manual, verifies


def test_renew_and_the_audit_see_what_is_set_for_k8s_cluster():
    with Loopback(1, ["cp"]) as lab:
        leaf = install_kubernetes_certs(lab["cp"].dir / "kubernetes")
        ca, key = leaf.with_name("ca.crt"), leaf.with_name("ca.key").rename(lab.dir / "signer.key")
        leaf.write_text("")
        host_vars = {host.name: {"kube_config_dir": host.dir / "kubernetes"} for host in lab}
        lab.inventory(*lab.groups, variables={"etcd_certs_key_type": "ecdsa"}, host_vars=host_vars)
        settings = yaml.safe_load(manual("Kubeconfigs on the controller", "yaml")) | {
            "kube_certs_signs": "leaves",
            "kube_certs_ca_cert": ca.read_text(),
            "kube_certs_sign_command": f"T=s3cret openssl x509 -req -copy_extensions copy -CA {ca} -CAkey {key.name}"
            " -days $((CERT_DAYS < 60 ? CERT_DAYS : 60))",
        }
        (group_vars := lab.inventory_file.with_name("group_vars")).mkdir()
        (group_vars / "k8s_cluster.yml").write_text(yaml.safe_dump(settings))

        run = lab.playbook("renew.yml", "-vvv")  # The command finds its key in the working directory.

        assert "s3cret" not in run.output
        assert verifies(leaf, ca)
        assert "life_shortened" in run.output
        kubeconfig = lab.inventory_file.parent / "credentials/ci.conf"
        login = field_of(kubeconfig.read_text(), "client-certificate")
        assert describe(login, "-subject") == "subject=O = deployers, CN = ci"
        assert not lab.playbook("renew.yml").changed

        kubeconfig.unlink()
        lab.playbook("audit.yml", may_fail=True)
        findings = json.loads((lab.dir / "cert-audit/report.json").read_text())["findings"]
        assert [(f["code"], f["path"]) for f in findings if f["host"] == "(controller)"] == [
            ("missing", str(kubeconfig))
        ]
