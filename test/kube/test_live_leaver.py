"""rotate_all.yml on two control planes and an etcd of Kubespray's. Each test starts where the last one ended."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from lab import Lab
from lab.certs import install_stock_certs
from lab.kubernetes import CERT_DIR, CONFIG_DIR, KUBEADM_CONFIG, PATIENCE, TOKEN, Kubernetes
from lab.shell import wait_for
from lab.stories import fingerprints
from lab.systemd import install_etcd

pytestmark = pytest.mark.slow

BACKED_UP = f"{CONFIG_DIR} /etc/ssl/etcd /var/lib/kubelet/pki /root/.kube"
CERTIFICATE_KEY = "5ca1ab1e" * 8
ETCD_DIR = "/etc/ssl/etcd/ssl"
HISTORY = "/usr/local/bin/kubernetes-scripts/clustercerts-history.jsonl"


@pytest.fixture(scope="module")
def lab() -> Iterator[Lab]:
    with Lab(["cp1", "cp2"]) as lab:
        yield lab


@pytest.fixture(scope="module")
def cluster(lab: Lab) -> Kubernetes:
    etcd = install_etcd(lab, ["cp1"])
    install_stock_certs([lab["cp1"]], lab)
    etcd.start()
    cluster = Kubernetes(lab, etcd=[lab["cp1"]]).up()
    variables = {
        "etcd_certs_allow_outage": True,
        "etcd_certs_key_type": "ecdsa",
        "kube_asymmetric_encryption_algorithm": "ECDSA-P256",
        "certs_result_file": str(lab.dir / "result.json"),
        "kube_certs_rotate_from": fingerprints(lab["cp1"].path(f"{CERT_DIR}/ca.crt"))[0],
        "kubeadm_certificate_key": f"{{{{ lookup('password', '{key_file(lab)}') }}}}",
        "kubeadm_token": TOKEN,
    }
    key_file(lab).parent.mkdir()
    key_file(lab).write_text(CERTIFICATE_KEY + "\n")
    for host in lab:
        config = host.path(KUBEADM_CONFIG)
        config.write_text(config.read_text().replace("{", f'{{"certificateKey": "{CERTIFICATE_KEY}", ', 1))
    lab["cp1"].run(f"kubeadm init phase upload-certs --upload-certs --config {KUBEADM_CONFIG}")
    lab.inventory(["cp1"], lab, variables=variables)
    lab["cp1"].run("cp", f"{CONFIG_DIR}/admin.conf", "/root/stolen.conf")
    lab["cp2"].run(f"tar -cPf /root/backup.tar {BACKED_UP}")
    return cluster


def key_file(lab: Lab) -> Path:
    return lab.inventory_file.parent / "credentials/kubeadm_certificate_key.creds"


def token_gets_in(lab: Lab) -> bool:
    server = f"--server=https://127.0.0.1:6443 --certificate-authority={CERT_DIR}/ca.crt"
    return (
        not lab["cp1"]
        .run(f"kubectl --kubeconfig=/dev/null {server} --token={TOKEN} auth whoami", check=False)
        .returncode
    )


def restarts(result: dict[str, Any]) -> Counter[tuple[str, str]]:
    return Counter((step["host"], step["subject"]) for step in result["steps"] if step["action"] == "restarted")


def result(lab: Lab) -> dict[str, Any]:
    written: dict[str, Any] = json.loads((lab.dir / "result.json").read_text())
    return written


def certificates_and_programs(result: dict[str, Any]) -> set[tuple[str, str, str]]:
    return {(step["host"], step["action"], step["subject"]) for step in result["steps"] if step["action"] != "changed"}


def copy_reads_through_cp2(lab: Lab) -> bool:
    server = f"--server=https://{lab['cp2'].ip}:6443 --insecure-skip-tls-verify --request-timeout=10s"
    return not lab["cp1"].run(f"kubectl --kubeconfig=/root/stolen.conf {server} get secrets -A", check=False).returncode


def test_the_result_has_the_whole_job_before_it_and_each_refusal_after_it(lab: Lab, cluster: Kubernetes) -> None:
    assert copy_reads_through_cp2(lab)
    assert token_gets_in(lab)
    lab.playbook("rotate_all.yml", check=True)
    predicted = result(lab)
    assert key_file(lab).read_text().strip() == CERTIFICATE_KEY

    run = lab.playbook("rotate_all.yml", "-vvv", "--diff")

    done = result(lab)
    assert certificates_and_programs(predicted) == certificates_and_programs(done)
    assert restarts(predicted) == restarts(done)
    assert restarts(done)["cp2", "kube-controller-manager"] == 2
    assert "the kubelet was restarted too" not in " ".join(run.output.split()), "it took a restart for a crash"
    assert {step["reason"] for step in done["steps"]} <= {"", "rotated", "rotation_files"}
    refused = {(entry["host"], entry["credential"]) for entry in done["refused"]}
    assert {("cp1", "the old admin-cp1.pem"), ("cp1", "the old admin.conf"), ("cp2", "the old admin.conf")} <= refused
    assert '"action":"refused","what":"the old admin.conf"' in lab["cp2"].path(HISTORY).read_text()
    assert not copy_reads_through_cp2(lab)
    assert not re.search(f"{CERTIFICATE_KEY}|{TOKEN}|{key_file(lab).read_text().strip()}", run.output)


def test_no_way_to_join_is_left_but_the_variable_that_it_names(lab: Lab, cluster: Kubernetes) -> None:
    assert not token_gets_in(lab)
    assert not cluster.kubectl("get", "secrets", "-n", "kube-system", "--output=name").stdout
    key = key_file(lab).read_text().strip()
    assert re.fullmatch("[0-9a-f]{64}", key)
    assert key != CERTIFICATE_KEY
    for host in lab:
        assert key in host.path(KUBEADM_CONFIG).read_text()
        assert TOKEN not in host.path(KUBEADM_CONFIG).read_text()
    assert result(lab)["still_works"] == [{"kind": "variable", "name": "kubeadm_token"}]
    assert (
        f"kube_certs_rotate_from={fingerprints(lab['cp1'].path(f'{CERT_DIR}/ca.crt'))[0]}" in result(lab)["second_pass"]
    )


def test_the_same_command_lists_what_was_made_and_removes_backups_of_live_keys(lab: Lab, cluster: Kubernetes) -> None:
    backups = [f"{ETCD_DIR}/.clustercerts-backup/{name}@2020" for name in ("ca-next-key.pem", "node-cp2-key.pem")]
    lab["cp1"].run(f"cp {ETCD_DIR}/ca-key.pem {backups[0]}; cp {ETCD_DIR}/admin-cp1-key.pem {backups[1]}")
    cluster.kubectl("create", "clusterrolebinding", "way-back", "--clusterrole=cluster-admin", "--user=eve")
    cluster.kubectl("create", "serviceaccount", "default", check=False)
    for name, privileged in (("plain", "false"), ("root", "true")):
        unplaced = '--overrides={"spec": {"nodeName": "nowhere"}}'
        cluster.kubectl("run", name, "--image=none", f"--privileged={privileged}", unplaced)
    lab["cp1"].run("""
        request=$(openssl req -newkey ed25519 -nodes -keyout /dev/null -subj /CN=eve | base64 -w0)
        echo "{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: eve},
          spec: {request: $request, signerName: kubernetes.io/kube-apiserver-client, usages: [client auth]}}" |
          sed '1i ---' | kubectl create -f-
    """)

    run = lab.playbook("rotate_all.yml", extra_vars={"kubeadm_token": "newtok.0123456789abcdef"})

    assert {step["subject"] for step in result(lab)["steps"]} == {*backups, KUBEADM_CONFIG}
    assert not any(lab["cp1"].path(backup).exists() for backup in backups)
    assert {(entry["kind"], entry["name"]) for entry in result(lab)["still_works"]} == {
        ("certificate", "eve by kubernetes-admin"),
        ("role_binding", "clusterrolebinding/way-back"),
        ("privileged_pod", "default/pod/root"),
    }
    assert "role bindings written since the job began: clusterrolebinding/way-back" in run.output


def test_the_same_command_has_nothing_to_do_when_the_backups_are_gone(lab: Lab, cluster: Kubernetes) -> None:
    history = lab["cp1"].path(HISTORY).read_text()
    lab["cp2"].run(f"rm -r {CONFIG_DIR}/.clustercerts-backup {CERT_DIR}/.clustercerts-backup")

    run = lab.playbook("rotate_all.yml")

    assert not run.changed
    assert result(lab)["status"] == "unchanged"
    assert lab["cp1"].path(HISTORY).read_text() == history


def test_a_restored_control_plane_is_repaired_as_a_whole_or_not_at_all(lab: Lab, cluster: Kubernetes) -> None:
    host = lab["cp2"]
    host.run(f"systemctl stop kubelet; rm -rf {BACKED_UP}; tar -xPf /root/backup.tar")
    host.stop()
    host.start()
    host.run("systemctl start containerd")
    wait_for("its API server", lambda: cluster.pid(host, "kube-apiserver"), PATIENCE)
    old = fingerprints(host.cert_dir / "ca.pem")

    refused = lab.playbook("renew.yml", may_fail=True)
    assert refused.code != 0
    assert "rotate_all.yml -e kube_certs_rotate_until=finish" in refused.output
    assert fingerprints(host.cert_dir / "ca.pem") == old

    lab.playbook("rotate_all.yml", extra_vars={"kube_certs_rotate_until": "finish"})
    assert cluster.ready(host)
    assert CERTIFICATE_KEY not in host.path(KUBEADM_CONFIG).read_text()
    assert not copy_reads_through_cp2(lab)
