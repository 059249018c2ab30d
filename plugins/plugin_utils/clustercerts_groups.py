"""The groups that Kubespray makes at run time. Their group_vars apply only to hosts that have joined them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import clustercerts_ansible

# Each group takes in the hosts of these others. k8s_cluster is last, since it builds on the rest.
DERIVED = {
    "kube_control_plane": {"kube-master"},
    "kube_node": {"kube-node"},
    "calico_rr": {"calico-rr"},
    "no_floating": {"no-floating"},
    "k8s_cluster": {"kube_control_plane", "kube_node", "calico_rr", "k8s-cluster"},
}

# The hosts that are consulted even when --limit leaves them out.
CONSULTED = ("etcd", "kube_control_plane", "kube-master")


def lacking(group_names: Iterable[str]) -> list[str]:
    """The groups that a host in these has yet to join."""
    have = set(group_names)
    missing = []
    for group, sources in DERIVED.items():
        if group not in have and have & sources:
            have.add(group)
            missing.append(group)
    return missing


def join(hostvars: Any, hosts: Iterable[str]) -> None:
    """Do what group_by would, in this process's copy of the inventory."""
    inventory = clustercerts_ansible.inventory(hostvars)
    inventory.add_group("k8s_cluster")  # Ansible warns of a play that names a group which does not exist.
    for host in map(inventory.get_host, hosts):
        for group in lacking(group.name for group in host.get_groups()):
            inventory.add_group(group)
            inventory.groups[group].add_host(host)
    inventory.reconcile_inventory()
