"""The action plugin behind every clustercerts module. It holds no certificate logic.

Each module's name is a link to this file.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

# Through the shim this file is loaded outside any collection, where no package import can reach its helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

import clustercerts_survey as survey
from clustercerts_names import ROLES, SURVEYED
from clustercerts_transport import Transport


class ActionModule(ActionBase):
    """Runs a module from the binary that fits the host."""

    _supports_async = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        task_vars = task_vars or {}
        super().run(tmp, task_vars)
        module = self._task.action.rpartition(".")[2]
        self._refuse_hosts_out_of_step()
        variables = survey.HostVariables(self, task_vars)
        transport = Transport(self, task_vars, variables.read(["bin_dir"])["bin_dir"])
        if module not in SURVEYED:
            return transport.run(module, self._task.args)

        transport.give_up_early()
        inventory: dict[str, Any] = {}
        try:
            inventory = variables.survey(SURVEYED[module])
            result = transport.run(module, {**self._task.args, "inventory": inventory})
        except AnsibleConnectionFailure as error:
            result = {"unreachable": True, "msg": str(error)}
        except AnsibleActionFail as error:
            result = {"failed": True, "msg": str(error)}
        if result.get("failed") or result.get("unreachable"):
            inventory = {**variables.identity(), **inventory, **variables.read(survey.ADDRESS_FACTS)}
        result = survey.attach(result, inventory)
        # A host outside the play is only consulted. What its silence means is for the plan to say.
        return {**result, "failed": False, "unreachable": False} if transport.outside_limit else result

    def _refuse_hosts_out_of_step(self) -> None:
        """Our roles plan from every host's survey, and restart one host at a time."""
        strategy, role = str(self._task.get_play().strategy), self._task._role
        if strategy.endswith(("free", "host_pinned")) and role and Path(role._role_path).resolve().parent == ROLES:
            raise AnsibleActionFail(
                f"refusing to run under the strategy {strategy}: the hosts must take each step together\n"
                "hint: set `strategy: linear` on the play, or ANSIBLE_STRATEGY=linear for this run"
            )
