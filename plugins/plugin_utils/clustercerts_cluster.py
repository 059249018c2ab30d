"""The cluster's name, which only the controller knows."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail

VARIABLE = "certs_cluster_name"


def name(variables: Mapping[str, Any], templar: Any) -> str:
    """It also names a directory of reports."""
    given = templar.template(variables.get(VARIABLE, _first_host(variables).get(VARIABLE)))
    if given is None or given == "":
        directory = Path(source(variables)).parent.name
        return "".join(c if c.isprintable() else "_" for c in directory) or "cluster"
    text = str(given).strip()
    is_word = isinstance(given, str | int | float) and not isinstance(given, bool) and text.isprintable()
    if not is_word or "/" in text or text in ("", ".", "..") or len(text.encode()) > 255:
        raise AnsibleActionFail(
            f"cannot use {text[:80]!r} as {VARIABLE}: it must be text that can name a directory\n"
            "hint: give one short line with no slash, such as prod-eu"
        )
    return text


def source(variables: Mapping[str, Any]) -> str:
    """The inventory's file, which is empty for a list of hosts on the command line."""
    file = _first_host(variables).get("inventory_file")
    return os.path.abspath(file) if file else ""


def _first_host(variables: Mapping[str, Any]) -> Mapping[str, Any]:
    """One host speaks for the cluster, whatever --limit is and whichever group has the variable."""
    groups = variables["groups"]
    for group in ("kube_control_plane", "kube-master", "etcd"):
        if groups.get(group):
            own: Mapping[str, Any] = variables["hostvars"].raw_get(groups[group][0])
            return own
    return variables


def refuse_a_namesake(path: Path, report: str) -> None:
    """Two inventories may share a directory, or its name. One that was moved still has its certificates."""
    try:
        earlier, now = json.loads(path.read_text(encoding="utf-8")), json.loads(report)
        held = _certificates(earlier), _certificates(now)
        is_another = earlier["inventory"] != now["inventory"] and all(held) and not held[0] & held[1]
    except (OSError, ValueError, LookupError, TypeError):
        return
    if is_another:
        raise AnsibleActionFail(
            f"refusing to overwrite {path}: it is the audit of another cluster, that of {earlier['inventory']}\n"
            f"hint: give each inventory its own {VARIABLE}; if that cluster is gone, remove {path.parent}"
        )


def _certificates(report: Mapping[str, Any]) -> set[str]:
    return {cert["sha256"] for host in report["hosts"] for file in host["files"] for cert in file["certificates"]}
