"""Whether a run has to look beyond its own hosts. It is not meant for other uses.

It is a lookup so that a meta task can leave those tasks out, with no fork.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.plugins.lookup import LookupBase

# Outside a collection, no package import can reach the helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

from clustercerts_groups import CONSULTED

DOCUMENTATION = """
name: anything_to_consult
short_description: Tell whether there may be hosts outside the play, clients of etcd or kubeconfigs to look at
description: Returns "maybe" or "no".
"""


class LookupModule(LookupBase):
    def run(self, terms: list[Any], variables: Mapping[str, Any], **_: Any) -> list[str]:
        groups, playing = variables["groups"], set(variables["ansible_play_hosts"])
        hostvars, own = variables["hostvars"], variables["inventory_hostname"]
        if any(host not in playing for group in CONSULTED for host in groups.get(group, [])):
            return ["maybe"]
        # The play's first host may be outside the groups that set Kubernetes' variables.
        first = hostvars[[*groups.get("kube_control_plane", []), own][0]]
        artifacts = first.get("artifacts_dir") or f"{first.get('inventory_dir')}/artifacts"
        has_kubeconfigs = "kube_certs_kubeconfigs" in first or Path(artifacts, "admin.conf").expanduser().exists()
        return ["maybe" if has_kubeconfigs or "etcd_certs_clients" in hostvars[own] else "no"]
