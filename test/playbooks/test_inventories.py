"""Inventories and variable files as people save and type them."""

import base64
import json
import re
import shlex

import pytest

from lab import ROOT, Lab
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
        "kube_network_plugin: 'cilium '",
        "cilium_identity_allocation_mode: ' kvstore'",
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
        ("etcd_cert_alt_names: [!unsafe '{{ 6 * 7 }}']", '"{{ 6 * 7 }}" is neither'),
        ("etcd_cert_alt_names: ['{{ misspelt }}']", "cannot read etcd_cert_alt_names"),
        ("etcd_certs_renew_before: 30", "such as 30d"),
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


def wanted_names(lab, *args, **options):
    """The names that a first issue would put into certificates."""
    run = lab.playbook("etcd_certs.yml", "--diff", *args, check=True, **options)
    return set(re.findall(r"^\+name: (\S+)$", run.output, re.MULTILINE))


@pytest.mark.core
@pytest.mark.parametrize("control_plane, node", [("kube_control_plane", "kube_node"), ("kube-master", "kube-node")])
def test_the_groups_that_kubespray_makes_bring_their_variables(new, control_plane, node):
    write_ini(new, {"etcd": ["e1"], control_plane: ["e1"], node: ["w1"]})
    write_vars(new, "all.yml", "kube_network_plugin: calico\netcd_certs_key_type: ecdsa")
    write_vars(new, f"{node}.yml", "cilium_identity_allocation_mode: kvstore")
    write_vars(
        new, "k8s_cluster.yml", "kube_network_plugin: cilium\ncluster_name: k8s.test\netcd_cert_alt_ips: [10.0.0.1]"
    )
    write_vars(new, "kube_control_plane.yml", "etcd_cert_alt_ips: ['10.0.0.{{ groups.k8s_cluster | length }}']")

    new.playbook("etcd_certs.yml", "--tags=etcd", env={"ANSIBLE_STRATEGY": "free"})

    names = sans(new["e1"].cert_dir / "member-e1.pem")
    assert names & {"etcd.kube-system.svc.k8s.test", "10.0.0.1", "10.0.0.2"} == {
        "etcd.kube-system.svc.k8s.test",
        "10.0.0.2",
    }
    assert (new["w1"].cert_dir / "node-w1.pem").exists()


def role_playbook(lab, **keywords):
    """As through the link: our role in someone else's play."""
    path = lab.dir / "own.yml"
    path.write_text(
        json.dumps([{"hosts": "all", "gather_facts": False, "roles": [str(ROOT / "roles/etcd_certs")], **keywords}])
    )
    return path


@pytest.mark.core
def test_a_member_outside_the_limit_has_the_variables_of_its_groups(new):
    new.inventory(["e1", "e2"], ["e1", "e2"], variables={"etcd_certs_key_type": "ecdsa"})
    write_vars(new, "k8s_cluster.yml", "etcd_access_address: '{{ inventory_hostname }}.example.test'")
    new.playbook("etcd_certs.yml")
    member = new["e2"].cert_dir / "member-e2.pem"

    for playbook in ("etcd_certs.yml", role_playbook(new)):
        member.unlink()
        new.playbook(playbook, limit="e2")
        assert {"e1.example.test", "e2.example.test"} <= sans(member)


def test_a_role_under_the_free_strategy_is_refused_at_once(new):
    run = new.playbook(role_playbook(new, strategy="free"), may_fail=True)

    assert "strategy: linear" in next(task.result["msg"] for task in run.tasks if task.status == "failed")
    assert not cert_states(new)


@pytest.mark.core
def test_facts_are_fresh_and_of_every_member_before_a_variable_is_read(new):
    cache = new.dir / "facts"
    env = {"ANSIBLE_CACHE_PLUGIN": "jsonfile", "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(cache)}
    stale = {"ansible.builtin.set_fact": {"ansible_system": "stale", "main_ip": "192.0.2.99", "cacheable": True}}
    new.inventory(["e1", "e2"], variables={"etcd_certs_key_type": "ecdsa"})
    new.playbook("etcd_certs.yml")
    new.playbook(role_playbook(new, roles=[], tasks=[stale]), env=env)
    names = [
        "{{ groups.etcd | map('extract', hostvars, 'ansible_system') | join('-') | lower }}",
        "{{ machine }}.test",
        "at-{{ etcd_address }}.test",
        "peer-{{ hostvars.e1.main_ip }}.test",
        "{{ etcd_member_name }}.test",
    ]
    write_vars(
        new,
        "all.yml",
        json.dumps({"etcd_cert_alt_names": names, "machine": "{{ ansible_kernel | default('') | length > 0 }}"}),
    )

    wanted = wanted_names(new, limit="e2", env=env)

    assert wanted == {"linux-linux", "true.test", "at-127.0.2.2.test", "peer-127.0.2.1.test", "etcd2.test"}


def test_a_plain_inventory_with_the_guard_gathers_no_facts(new):
    write_vars(new, "all.yml", (ROOT / "plugins/plugin_utils/clustercerts_guard.yml").read_text())
    new.inventory(["e1"], variables={"ansible_host": "127.0.0.1", "access_ip": "{{ ansible_host }}"})
    assert not new.playbook("etcd_certs.yml", check=True).results("gather_addresses")


def test_the_defaults_of_the_checkout_that_holds_the_inventory_count(new):
    files = {
        "roles/etcd/tasks/gen_certs_script.yml": "",
        "roles/kubespray-defaults/defaults/main/main.yml": "theirs: 'lb.{{ cluster_name }}'",
        "roles/network_plugin/cilium/defaults/main.yml": "---\ncilium_identity_allocation_mode: kvstore\n",
    }

    def read(**variables):
        new.inventory(["e1"], variables=variables)
        run = new.playbook("etcd_certs.yml", check=True, cwd=new["e1"].dir, env={"KUBESPRAY_DIR": ""})
        return json.loads(
            base64.b64decode(next(task.result["survey"] for task in run.tasks if "survey" in task.result))
        )["Inventory"]

    assert read()["cilium_identity_allocation_mode"] == "crd"
    for name, text in files.items():
        (new.dir / name).parent.mkdir(parents=True)
        (new.dir / name).write_text(text)
    found = read(etcd_access_address="{{ theirs }}")
    assert (found["cilium_identity_allocation_mode"], found["etcd_access_address"]) == ("kvstore", "lb.cluster.local")


def test_the_address_is_the_one_that_the_host_routes_from_not_a_cached_one():
    with Lab(["e1"]) as lab:
        (host,) = lab
        lab.inventory([host], host_vars={"e1": {"ip": None}})
        (lab.dir / "facts").mkdir()
        (lab.dir / "facts/e1").write_text(json.dumps({"ansible_default_ipv4": {"address": "192.0.2.99"}}))
        env = {"ANSIBLE_CACHE_PLUGIN": "jsonfile", "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(lab.dir / "facts")}

        def addresses():
            return {name for name in wanted_names(lab, env=env) if name.startswith(("192.", "198."))}

        host.run("ip route replace default nexthop via 192.0.2.253 dev eth0 nexthop via 192.0.2.254 dev eth0")
        assert addresses() == {host.ip}

        host.run("ip address add 198.51.100.7/32 dev eth0")
        host.run("ip route add default via 192.0.2.254 src 198.51.100.7 table 7")
        host.run("ip route add throw 192.0.2.0/24 table 7 && ip rule add lookup 7")
        assert addresses() == {"198.51.100.7"}


@pytest.mark.core
def test_hosts_are_reached_through_the_bastion(new):
    """ssh is a stand-in that notes its arguments."""
    ssh, log = new.dir / "ssh", new.dir / "ssh.log"
    ssh.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >>{log}; exit 255\n')
    ssh.chmod(0o755)
    lines = [
        "bastion ansible_host=127.0.0.8 ansible_user=jump ansible_port=2222",
        "[etcd]",
        "e1 ansible_host=127.0.0.9",
    ]
    new.inventory_file = new.inventory_file.with_name("hosts.ini")
    new.inventory_file.write_text("\n".join(lines))

    new.playbook(
        "etcd_certs.yml",
        extra_vars={"ansible_ssh_private_key_file": "/the/key"},
        env={"ANSIBLE_SSH_EXECUTABLE": str(ssh)},
        may_fail=True,
    )

    (proxy,) = {line for line in log.read_text().splitlines() if line.startswith("ProxyCommand=ssh -W %h:%p")}
    assert proxy.endswith(" -i /the/key -p 2222 jump@127.0.0.8")


def test_a_near_miss_of_a_variable_is_refused_and_other_names_are_not(new):
    misses = {
        "etcd_certs_rotate_untill": "etcd_certs_rotate_until",
        "etcd_cert_prune": "etcd_certs_prune",
        "etcd_crets_allow_outage": "etcd_certs_allow_outage",
        "ETCD_CERTS_RESTART": "etcd_certs_restart",
        "etcd_certs_restart_cmd": "etcd_certs_restart_command",
        "etcd_certs_rotate_to": "etcd_certs_rotate_until",
        "kube_certs_renewbefore": "kube_certs_renew_before",
    }
    others = [
        "vault_etcd_certs_ca_key",
        "etcd_certs_ca_cert_file",
        "etcd_certs_dir",
        "etcd_cert_dir_mode",
        "kube_cert_group",
    ]
    hosts = [new.add(f"n{i}") for i in range(len(misses))]
    host_vars = {host.name: {name: "x"} for host, name in zip(hosts, misses, strict=True)}
    new.inventory(["e1"], [], hosts, variables=dict.fromkeys(others, "x"), host_vars=host_vars)

    run = new.playbook("etcd_certs.yml", check=True, may_fail=True)

    advice = {
        task.host: re.findall(r"mean (\w+)\?", task.result["msg"]) for task in run.tasks if task.status == "failed"
    }
    assert advice == {host.name: [meant] for host, meant in zip(hosts, misses.values(), strict=True)}


def test_a_fallback_sees_kubesprays_default_and_an_undefined_address_is_not_set(new):
    checkout = new.dir / "kubespray"
    for name, text in (
        ("etcd/tasks/gen_certs_script.yml", ""),
        ("kubespray_defaults/defaults/main/main.yml", "zone: a"),
    ):
        (checkout / "roles" / name).parent.mkdir(parents=True)
        (checkout / "roles" / name).write_text(text)
    values = {"etcd_cert_alt_names": ["{{ zone | default('unset') }}.test"], "access_ip": "{{ public_ip }}"}
    new.inventory(["e1"], variables=values)

    run = new.playbook("etcd_certs.yml", "--diff", check=True, extra_vars={"kubespray_dir": checkout})

    assert {"a.test", "127.0.2.1"} <= set(re.findall(r"^\+name: (.*)", run.output, re.MULTILINE))
