"""Inventories and variable files as people save and type them."""

import json
import shlex

import pytest

from lab.certs import cert_states, sans

CLEAN = {"localhost", "e1", "e2", "e3", "127.0.0.1", "0:0:0:0:0:0:0:1", "127.0.2.1", "127.0.2.2", "127.0.2.3"}


def write_ini(lab, groups, newline="\n"):
    """Replaces the inventory. Ansible goes by the content, whatever the file's name."""
    lines = ["[all]"]
    for host in lab:
        lines += [" ".join([host.name, *(f"{k}={shlex.quote(str(v))}" for k, v in lab.host_vars(host.name).items())])]
    for group, hosts in groups.items():
        lines += [f"[{group}]", *hosts]
    lab.inventory_file = lab.inventory_file.with_name("hosts.ini")
    lab.inventory_file.write_bytes(newline.join([*lines, ""]).encode())


def write_vars(lab, name, text):
    path = lab.inventory_file.with_name("group_vars") / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())


@pytest.mark.core
def test_old_group_names_and_values_as_typed_on_windows(new):
    write_ini(new, {"etcd": ["e1", "e2", "e3"], "kube-master": ["cp"], "kube-node": ["w1"]}, "\r\n")
    typed = [
        "\ufeff---",
        "kube_network_plugin: 'flannel '",
        "etcd_cert_alt_names: ' Etcd.Example.Test., db_1 ,, db_1'",
        "etcd_cert_alt_ips: ['[2001:DB8:0::0001]', '0.0.0.0', null, '']",
        "certificates_key_size: '2048'",
        "certificates_duration: 365.0",
        "etcd_certs_renew_before: 30 days",
        "force_etcd_cert_refresh: 'no'",
        "etcd_certs_prune: 'False'",
        "etcd_certs_restart:",
        "cluster_name:",
    ]
    write_vars(new, "all.yml", "\r\n".join(typed))

    new.playbook("etcd_certs.yml")

    assert sans(new["e1"].cert_dir / "member-e1.pem") == CLEAN | {"etcd.example.test", "db_1", "2001:DB8:0:0:0:0:0:1"}
    assert all((new[name].cert_dir / f"node-{name}.pem").exists() for name in ("cp", "w1"))
    assert not new.playbook("etcd_certs.yml").changed


@pytest.mark.core
def test_variables_may_refer_to_kubesprays_defaults_to_facts_and_to_their_own_host(new):
    names = ["etcd.svc.{{ dns_domain }}", "{{ inventory_hostname }}.example.test", "{{ ansible_system | lower }}"]
    write_vars(new, "etcd.yml", json.dumps({"etcd_cert_alt_names": names, "etcd_access_address": names[1]}))
    new.playbook("etcd_certs.yml")
    (new["e2"].cert_dir / "member-e2.pem").unlink()

    # The other members are then read through delegation.
    new.playbook("etcd_certs.yml", limit="e2")

    expected = {"etcd.svc.cluster.local", "linux", "e1.example.test", "e2.example.test", "e3.example.test"}
    assert sans(new["e2"].cert_dir / "member-e2.pem") == CLEAN | expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("etcd_cert_alt_ips: [10.0.0.256]", 'etcd_cert_alt_ips: "10.0.0.256" is neither'),
        ("etcd_cert_alt_names: [!unsafe '{{ 6 * 7 }}']", '"{{ 6 * 7 }}" is neither'),
        ("etcd_cert_alt_names: ['{{ misspelt }}']", "cannot read etcd_cert_alt_names"),
        ("kube_network_plugin: Cilium", 'kube_network_plugin: "Cilium" is no value'),
        ("etcd_certs_restart: drfit", "did you mean drift?"),
        ("etcd_certs_renew_before: 30", "such as 30d"),
        ("certificates_key_size: large", "certificates_key_size"),
        ("etcd_certs_ca_cert: /path/ca.pem\netcd_certs_ca_key: /path/key.pem", "not a path"),
    ],
)
def test_a_bad_value_is_named_and_nothing_is_written(new, text, message):
    write_vars(new, "all.yml", text)

    run = new.playbook("etcd_certs.yml", may_fail=True)

    assert message in next(task.result["msg"] for task in run.tasks if task.status == "failed")
    assert not cert_states(new)


def test_a_host_name_cannot_lead_out_of_the_directory(new):
    inventory = json.loads(new.inventory_file.read_text())
    inventory["all"]["children"]["kube_node"]["hosts"] = {"../../evil": inventory["all"]["hosts"].pop("w1")}
    new.inventory_file.write_text(json.dumps(inventory))

    run = new.playbook("etcd_certs.yml", may_fail=True)

    assert "cannot be part of a file name" in run.output
    assert not list(new.dir.rglob("*evil*"))
    assert (new["cp"].cert_dir / "node-cp.pem").exists(), "the other hosts are served"


@pytest.mark.parametrize("setting", [{"cert_management": "none"}, {"etcd_deployment_type": "kubeadm"}])
def test_it_stands_aside_where_the_certificates_are_not_ours(new, setting):
    assert not new.playbook("etcd_certs.yml", extra_vars=setting).changed
    assert not cert_states(new)
