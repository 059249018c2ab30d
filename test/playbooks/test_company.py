"""A company's rules on real etcd, with the manual's own commands and variables."""

import json

import pytest
import yaml

from lab.certs import x509
from lab.shell import sh
from lab.stories import CILIUM_ON_ETCD, fingerprints, manual, refusal
from lab.vault import dev_vault

pytestmark = pytest.mark.slow

ROTATE = "rotate_etcd_ca.yml"


def configure(lab, variables, outsiders=()):
    absent = dict.fromkeys(("kube_config_dir", "calico_cert_dir", "cilium_cert_dir"), lab.dir / "absent")
    usual = {**CILIUM_ON_ETCD, "etcd_certs_key_type": "ecdsa", **absent}
    inventory = json.loads(lab.inventory(*lab.groups, variables=usual | variables).read_text())
    inventory["all"]["hosts"] |= {name: lab.host_vars(name) for name in outsiders}
    lab.inventory_file.write_text(json.dumps(inventory, default=str))


def audit(lab):
    lab.playbook("audit.yml", may_fail=True)
    return json.loads((lab.dir / "cert-audit/report.json").read_text())


def paths_with(code, report):
    return [finding["path"] for finding in report["findings"] if finding["code"] == code]


def test_a_stock_cluster_reaches_the_policy_in_one_run_under_writes(stock):
    policy = yaml.safe_load(manual("Key types and lifetimes", "yaml"))
    configure(stock, policy | {"etcd_certs_enforce": False})
    differing = paths_with("policy_differs", audit(stock))
    assert len(differing) == 8

    configure(stock, policy)
    with stock.etcd.writer() as writes:
        stock.playbook("etcd_certs.yml")

    print(writes)
    assert writes.safe
    for path in differing:
        assert "prime256v1" in x509(path, "-text")
        assert sh("openssl", "x509", "-in", path, "-checkend", str(91 * 86400), check=False).returncode == 1
    after = audit(stock)
    assert [finding["code"] for finding in after["findings"] if finding["path"] in differing] == []
    assert not stock.playbook("etcd_certs.yml").changed


def test_a_live_cluster_moves_to_vault_and_keeps_no_ca_key(stock):
    with dev_vault(stock.inventory_file.parent) as vault:
        vault.run(manual("Vault", "sh"))
        token = (vault.home / "credentials/etcd-signer.creds").read_text()
        stock.env |= vault.env | {"VAULT_TOKEN": "expired"}
        variables = yaml.safe_load(manual("Vault", "yaml"))
        variables["etcd_certs_sign_command"] += f"; echo $CERT_NAME >>{vault.home}/calls # {token}"
        configure(stock, variables)

        with stock.etcd.writer() as writes:
            run = stock.playbook(ROTATE, "-vvv")

        print(writes)
        assert writes.safe
        assert token not in run.output
        assert len((vault.home / "calls").read_text().split()) == 8
        assert not [key for host in stock for key in host.cert_dir.rglob("ca*key*")]
        issuing = fingerprints(vault.home / "etcd-ca.pem")[:1]
        assert all(fingerprints(host.cert_dir / "ca.pem") == issuing for host in stock)

        worker = stock.add("w2")
        stock.groups[2].append("w2")
        configure(stock, variables)
        stock.playbook("etcd_certs.yml", limit="w2")
        assert reads(stock, worker.cert_dir, "node-w2")

    assert not stock.playbook("etcd_certs.yml").changed


def reads(lab, directory, stem):
    files = [f"--cacert={directory}/ca.pem", f"--cert={directory}/{stem}.pem", f"--key={directory}/{stem}-key.pem"]
    etcdctl = [lab["e1"].dir / "bin/etcdctl", *files, "--command-timeout=60s", "--dial-timeout=60s"]
    return all("value" in sh(*etcdctl, f"--endpoints={m.client_url}", "get", "kept").stdout for m in lab.etcd)


def test_a_declared_client_connects_all_through_a_move_to_an_offline_intermediate(stock):
    directory, requests = stock.add("monitor").dir / "tls", stock.inventory_file.parent / "requests"
    clients = [{"name": "prometheus", "host": "monitor", "dir": directory}, {"name": "backup", "host": "e1"}]
    configure(stock, yaml.safe_load(manual("An offline CA", "yaml")) | {"etcd_certs_clients": clients}, ["monitor"])
    stock.playbook("etcd_certs.yml")
    assert reads(stock, directory, "client-prometheus")

    assert refusal(stock.playbook(ROTATE, may_fail=True)) == "waiting"
    root = "openssl req -x509 -nodes -subj /CN=Company -days 3650 -keyout root-key.pem -out root.pem"
    sh("sh", "-ec", f"cd {requests}\n{root}\n{manual('An offline CA', 'sh')}")

    for phase in ("trust", "reissue", "retire"):
        stock.playbook(ROTATE, extra_vars={"etcd_certs_rotate_until": phase})
        assert reads(stock, directory, "client-prometheus"), phase
        assert reads(stock, stock["e1"].cert_dir, "client-backup"), phase

    assert fingerprints(directory / "ca.pem") == fingerprints(requests / "etcd-ca.crt")
    (directory / "client-prometheus.pem").unlink()
    report = audit(stock)
    assert paths_with("missing", report) == [f"{directory}/client-prometheus.pem"]
    assert paths_with("undeclared_pair", report) == []
