"""The network's facts, for playbooks/inventory.yml. It is not meant for other uses."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

# Outside a collection, no package import can reach the helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

from clustercerts_ansible import Action
from clustercerts_transport import give_up_on_a_dead_host


class ActionModule(Action):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        give_up_on_a_dead_host(self)
        return self.gather_addresses(task_vars or {}) | {"_ansible_verbose_override": True}  # As setup is, under -v.
