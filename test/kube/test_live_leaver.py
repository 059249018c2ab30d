"""rotate_all.yml on two control planes and an etcd of Kubespray's. Each test starts where the last one ended."""

import json
from collections.abc import Iterator
from typing import Any

import pytest

from lab import Lab
from lab.certs import install_stock_certs
from lab.kubernetes import CERT_DIR, CONFIG_DIR, PATIENCE, Kubernetes
from lab.shell import wait_for
from lab.stories import fingerprints, refusal
from lab.systemd import install_etcd

pytestmark = pytest.mark.slow

BACKED_UP = f"{CONFIG_DIR} /etc/ssl/etcd /var/lib/kubelet/pki /root/.kube"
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
    }
    lab.inventory(["cp1"], lab, variables=variables)
    lab["cp1"].run("cp", f"{CONFIG_DIR}/admin.conf", "/root/stolen.conf")
    lab["cp2"].run(f"tar -cPf /root/backup.tar {BACKED_UP}")
    return cluster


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
    lab.playbook("rotate_all.yml", check=True)
    predicted = result(lab)

    lab.playbook("rotate_all.yml")

    done = result(lab)
    assert certificates_and_programs(predicted) == certificates_and_programs(done)
    # A program that ends by itself on the way has loaded its files.
    assert predicted["totals"]["restarted"] >= done["totals"]["restarted"] > 20
    assert {step["reason"] for step in done["steps"]} <= {"", "rotated", "rotation_files"}
    refused = {(entry["host"], entry["credential"]) for entry in done["refused"]}
    assert {("cp1", "the old admin-cp1.pem"), ("cp1", "the old admin.conf"), ("cp2", "the old admin.conf")} <= refused
    assert '"action":"refused","what":"the old admin.conf"' in lab["cp2"].path(HISTORY).read_text()
    assert not copy_reads_through_cp2(lab)


def test_the_same_command_changes_nothing_and_fails_with_nothing_to_try(lab: Lab, cluster: Kubernetes) -> None:
    history = lab["cp1"].path(HISTORY).read_text()
    lab["cp2"].run(f"rm -r {CONFIG_DIR}/.clustercerts-backup {CERT_DIR}/.clustercerts-backup")

    run = lab.playbook("rotate_all.yml", may_fail=True)

    assert refusal(run) == "unproven"
    assert [failure["host"] for failure in result(lab)["failures"]] == ["cp2"]
    assert not result(lab)["steps"]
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
    assert not copy_reads_through_cp2(lab)
