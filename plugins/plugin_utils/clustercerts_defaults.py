"""Kubespray's defaults, for runs in which its roles are not loaded."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from ansible import template
from ansible.utils.collection_loader import AnsibleCollectionConfig

HERE = Path(__file__).resolve().parent


def _trusted(value: Any) -> Any:
    """From ansible-core 2.19, only strings marked as trusted are templated."""
    if isinstance(value, list):
        return [_trusted(item) for item in value]
    if isinstance(value, dict):
        return {key: _trusted(item) for key, item in value.items()}
    if isinstance(value, str) and hasattr(template, "trust_as_template"):
        return template.trust_as_template(value)
    return value


def _load(path: Path) -> dict[str, Any]:
    return _trusted(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {})


DEFAULTS = _load(HERE / "kubespray_defaults.yml")
DERIVED = _load(HERE / "kubespray_derived.yml")


def of_checkout(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Every default that all of Kubespray's plays have, if a Kubespray can be found."""
    checkout = _find_checkout(variables)
    files = sorted(checkout.glob("roles/kubespray?defaults/*/main/*.yml")) if checkout else []
    return {name: value for path in files for name, value in _load(path).items()}


def cilium_identities(variables: Mapping[str, Any]) -> str:
    """The default is kvstore in 2.27 and crd later. It is in Cilium's role, which the etcd play does not load."""
    checkout = _find_checkout(variables)
    files = checkout.glob("roles/network_plugin/cilium/defaults/main.yml") if checkout else ()
    found = re.search(r"^cilium_identity_allocation_mode: (\w+)", "".join(map(Path.read_text, files)), re.MULTILINE)
    return found[1] if found else "crd"


def _find_checkout(variables: Mapping[str, Any]) -> Path | None:
    marker = "roles/etcd/tasks/gen_certs_script.yml"
    return next((place for place in _places(variables) if os.path.isfile(place / marker)), None)


def _places(variables: Mapping[str, Any]) -> Iterator[Path]:
    yield Path(variables["playbook_dir"]).parent
    for given in filter(None, [variables.get("kubespray_dir"), os.environ.get("KUBESPRAY_DIR"), "."]):
        yield Path(os.path.expanduser(str(given)))
    for source in variables.get("ansible_inventory_sources", []):
        yield from Path(source).parents
    for collections in AnsibleCollectionConfig.collection_paths:
        yield Path(collections, "ansible_collections/kubernetes_sigs/kubespray")
