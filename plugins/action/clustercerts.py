"""The action plugin behind every clustercerts module. It holds no certificate logic.

Each module's name is a link to this file.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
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
            return transport.run(module, self._args_for_target(module, task_vars))

        transport.give_up_early()
        result = survey.take(module, self._task.args, variables, transport)
        # A host outside the play is only consulted. What its silence means is for the plan to say.
        return {**result, "failed": False, "unreachable": False} if transport.outside_limit else result

    def _args_for_target(self, module: str, task_vars: dict[str, Any]) -> dict[str, Any]:
        """When no member answers, another host runs etcd's plan in order to say so. It must get no secret."""
        target = self._task.delegate_to or task_vars["inventory_hostname"]
        if module == "etcd_plan" and self._in_our_role() and target not in task_vars["groups"].get("etcd", []):
            return {name: value for name, value in self._task.args.items() if not name.startswith("ca_")}
        return dict(self._task.args)

    def _in_our_role(self) -> bool:
        return bool(self._task._role) and Path(self._task._role._role_path).resolve().parent == ROLES

    def _refuse_hosts_out_of_step(self) -> None:
        """Our roles plan from every host's survey, and restart one host at a time."""
        strategy = str(self._task.get_play().strategy)
        if strategy.endswith(("free", "host_pinned")) and self._in_our_role():
            raise AnsibleActionFail(
                f"refusing to run under the strategy {strategy}: the hosts must take each step together\n"
                "hint: set `strategy: linear` on the play, or ANSIBLE_STRATEGY=linear for this run"
            )
