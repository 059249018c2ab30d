"""Reads a host's inventory variables on the controller, for the survey modules.

Passing each variable as a templated option would cost more than the rest of the
task, and would give a delegated task the wrong host's values.
"""

from __future__ import annotations

import base64
import json
import time
from pathlib import Path
from typing import Any

import yaml
from ansible import template
from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase

HERE = Path(__file__).resolve().parent

VARIABLES: dict[str, list[str]] = json.loads((HERE / "surveyed_variables.json").read_text())

# Sending every host the list of all workers would make a run quadratic.
SMALL_GROUPS = {"etcd", "kube_control_plane", "kube-master"}


def _trusted(value: Any) -> Any:
    """From ansible-core 2.19, only strings marked as trusted are templated."""
    if isinstance(value, list):
        return [_trusted(item) for item in value]
    if isinstance(value, str) and hasattr(template, "trust_as_template"):
        return template.trust_as_template(value)
    return value


DEFAULTS = {
    name: _trusted(value) for name, value in yaml.safe_load((HERE / "kubespray_defaults.yml").read_text()).items()
}


class HostVariables:
    """The variables of the host that a task runs on, over Kubespray's defaults."""

    def __init__(self, action: ActionBase, task_vars: dict[str, Any]) -> None:
        self._action = action
        self._task_vars = task_vars
        self._host = str(action._task.delegate_to or task_vars["inventory_hostname"])
        own = task_vars.get("ansible_delegated_vars", {}).get(self._host, task_vars)
        self._variables = {**DEFAULTS, **own, "inventory_hostname": self._host}
        for name, default in DEFAULTS.items():
            if self._variables[name] in (None, "") and not isinstance(default, list):
                self._variables[name] = default
        self._templar = action._templar.copy_with_new_env(available_variables=self._variables)
        self._has_facts = False

    def identity(self) -> dict[str, Any]:
        return {"inventory_hostname": self._host, "group_names": list(self._variables.get("group_names", []))}

    def read(self, names: list[str]) -> dict[str, Any]:
        return {name: self._value(name) for name in names if name in self._variables}

    def _value(self, name: str) -> Any:
        if name == "groups":
            return {group: list(hosts) for group, hosts in self._variables[name].items() if group in SMALL_GROUPS}
        try:
            return self._templar.template(self._variables[name])
        except AnsibleError as error:
            # Some of Kubespray's own defaults rest on facts that it sets only for hosts within --limit.
            if name not in DEFAULTS and name not in self._task_vars["hostvars"].raw_get(self._host):
                return None
            if not self._has_facts:
                self._gather_facts()
                return self._value(name)
            raise AnsibleActionFail(f"cannot read {name} for {self._host}: {error}") from None

    def _gather_facts(self) -> None:
        """Only an inventory that refers to facts pays for them."""
        self._has_facts = True
        result = self._action._execute_module(
            "ansible.legacy.setup", {"gather_subset": "network"}, None, self._task_vars
        )
        if result.get("unreachable"):
            raise AnsibleConnectionFailure(result.get("msg", "unreachable"))
        facts = result.get("ansible_facts", {})
        self._variables.update(facts, ansible_facts={key.removeprefix("ansible_"): facts[key] for key in facts})
        self._templar.available_variables = self._variables


def attach(result: dict[str, Any], inventory: dict[str, Any]) -> dict[str, Any]:
    """Join the host's report to its variables. A host that failed still gets a survey, which says why."""
    broken = result.get("failed") or result.get("unreachable")
    report = result.pop("report", None)
    envelope = {
        "Inventory": inventory,
        "Report": None if broken else report,
        "Problem": str(result.get("msg", "")) if broken else "",
        "Received": int(time.time()),
    }
    result["answered"] = not broken
    result["survey"] = base64.b64encode(json.dumps(envelope, default=str).encode()).decode()
    return result
