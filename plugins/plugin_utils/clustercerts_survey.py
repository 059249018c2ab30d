"""Reads a host's inventory variables on the controller, for the survey modules.

Passing each variable as a templated option would cost more than the rest of the
task, and would give a delegated task the wrong host's values.
"""

from __future__ import annotations

import base64
import contextlib
import json
import re
import time
from collections.abc import Callable, Iterable
from typing import Any

import clustercerts_cluster as cluster
import clustercerts_defaults as defaults
import clustercerts_groups as groups
from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure, AnsibleError
from clustercerts_ansible import Action, variables_anew
from clustercerts_defaults import DEFAULTS
from clustercerts_names import SURVEYED, refuse_near_misses
from clustercerts_transport import FLATCAR_BIN_DIR, IsFlatcar, Transport

# A cached fact may be stale, or another cluster's. It counts only for a host that does not answer.
ADDRESS_FACTS = ("ansible_default_ipv4", "ansible_default_ipv6")

# Kubespray reads these through `| default`, so a value that is undefined on one host is simply not set there.
OPTIONAL = ("ip", "ip6", "access_ip", "access_ip6")

REFERENCE = re.compile(r"\{\{ (\w+) \}\}")
FALLBACK = re.compile(r"\|\s*(default|d)\(")


class _NotTheInventorys(Exception):
    """A variable that cannot be read, and that the operator did not set."""


class HostVariables:
    """The variables of the host that a task runs on, over Kubespray's defaults."""

    def __init__(self, action: Action, task_vars: dict[str, Any]) -> None:
        self._action = action
        self._task_vars = task_vars
        self._host = str(action.task.delegate_to or task_vars["inventory_hostname"])
        self._own = self._in_all_its_groups(task_vars.get("ansible_delegated_vars", {}).get(self._host, task_vars))
        # The guard in the inventory looks for clustercerts_is_reading.
        self._variables = {**defaults.DERIVED, **DEFAULTS, **self._own, "clustercerts_is_reading": True}
        self._variables["inventory_hostname"] = self._host
        for name, default in DEFAULTS.items():
            if self._variables[name] in (None, "") and not isinstance(default, list):
                self._variables[name] = default
        self._templar = action.templar.copy_with_new_env(available_variables=self._variables)
        self._remedies = [self._add_checkout_defaults, self._gather_facts]

    def _in_all_its_groups(self, own: dict[str, Any]) -> dict[str, Any]:
        """Kubespray's own playbooks make their groups only of the hosts within --limit."""
        if not groups.lacking(own.get("group_names", [])):
            return own
        groups.join(self._task_vars["hostvars"], [self._host])
        return {**own, **variables_anew(self._task_vars["hostvars"], self._host, self._action.task)}

    def identity(self) -> dict[str, Any]:
        return {"inventory_hostname": self._host, "group_names": list(self._variables.get("group_names", []))}

    def read(self, names: Iterable[str]) -> dict[str, Any]:
        values = {}
        for name in names:
            if name in self._own or name in DEFAULTS:
                with contextlib.suppress(_NotTheInventorys):
                    values[name] = self._value(name)
        return values

    def reach(self, work: Callable[[Transport], dict[str, Any]]) -> dict[str, Any]:
        """Does the work with the host's bin_dir, which only the host can tell where it is Flatcar."""
        try:
            return work(Transport(self._action, self._task_vars, self.read(["bin_dir"])["bin_dir"]))
        except IsFlatcar:
            self._variables["bin_dir"] = FLATCAR_BIN_DIR
            self._templar.available_variables = self._variables
            return work(Transport(self._action, self._task_vars, FLATCAR_BIN_DIR))

    def refuse_near_misses(self) -> None:
        refuse_near_misses(self._own, self._host)

    def survey(self, names: list[str]) -> dict[str, Any]:
        values = self.read([name for name in names if name not in ADDRESS_FACTS])
        if "cilium_identity_allocation_mode" in names and not values.get("cilium_identity_allocation_mode"):
            values["cilium_identity_allocation_mode"] = defaults.cilium_identities(self._own)
        if cluster.VARIABLE in names:
            values[cluster.VARIABLE] = cluster.name(self._task_vars, self._action.templar)
        for name in (name.removesuffix("_is_set") for name in names if name.endswith("_is_set")):
            # Within Kubespray's plays, the task's variables have its defaults too.
            if name in self._own and name in self._task_vars["hostvars"].raw_get(self._host):
                values[f"{name}_is_set"] = True
        return values

    def _value(self, name: str) -> Any:
        if name == "groups":
            # Sending every host the list of all workers would make a run quadratic.
            return {group: list(hosts) for group, hosts in self._variables[name].items() if group in groups.CONSULTED}
        if name in DEFAULTS and self._variables[name] is DEFAULTS[name]:
            return self._filled_in(DEFAULTS[name])
        if self._add_checkout_defaults in self._remedies and self._may_hide_a_default(name):
            return self._again(name)
        try:
            return self._templar.template(self._variables[name])
        except AnsibleError as error:
            # Some of Kubespray's own defaults rest on facts that it sets only for hosts within --limit.
            if name not in DEFAULTS and name not in self._task_vars["hostvars"].raw_get(self._host):
                raise _NotTheInventorys from None
            if not self._remedies and name in OPTIONAL and "undefined" in str(error):
                raise _NotTheInventorys from None
            if not self._remedies:
                raise AnsibleActionFail(
                    f"cannot read {name} for {self._host}: {error}\n"
                    "hint: correct it; if it uses a default of Kubespray's, pass -e kubespray_dir=/path/to/kubespray"
                ) from None
        return self._again(name)

    def _filled_in(self, default: Any) -> Any:
        """Our defaults only name each other, and starting Jinja in a fork costs more than the rest of this class."""
        if isinstance(default, list):
            return [self._filled_in(item) for item in default]
        if not isinstance(default, str):
            return default
        if whole := REFERENCE.fullmatch(default):
            return self._value(whole[1])
        return REFERENCE.sub(lambda part: str(self._value(part[1])), default)

    def _may_hide_a_default(self, name: str) -> bool:
        """Behind `| default`, one of Kubespray's variables would be missed with no error."""
        has_fallback = FALLBACK.search(str(self._variables[name]))
        return bool(has_fallback) and name in self._task_vars["hostvars"].raw_get(self._host)

    def _again(self, name: str) -> Any:
        self._remedies.pop(0)()
        self._templar.available_variables = self._variables
        return self._value(name)

    def _add_checkout_defaults(self) -> None:
        self._variables = {**defaults.of_checkout(self._own), **self._variables}

    def _gather_facts(self) -> None:
        """For a play that did not start with inventory.yml."""
        result = self._action.gather_addresses(self._task_vars)
        if result.get("unreachable"):
            raise AnsibleConnectionFailure(result.get("msg", "unreachable"))
        facts = result.get("ansible_facts", {})
        self._variables.update(facts, ansible_facts={key.removeprefix("ansible_"): facts[key] for key in facts})


def take(
    module: str, step: str, args: dict[str, Any], variables: HostVariables, transport: Transport
) -> dict[str, Any]:
    """Run a survey, and join the host's report to its variables. A host that failed still gets one, which says why."""
    inventory: dict[str, Any] = {}
    kube_half: dict[str, Any] = {}
    wants_kube_half = step == "certs_survey both" and "k8s_cluster" in variables.identity()["group_names"]
    try:
        variables.refuse_near_misses()
        inventory = variables.survey(SURVEYED[step])
        if wants_kube_half:
            # renew.yml then looks again, and that survey says what is wrong.
            with contextlib.suppress(AnsibleActionFail):
                kube_half = {"kube_inventory": variables.survey(SURVEYED["certs_survey kube"])}
        result = transport.run(module, {**args, **kube_half, "inventory": inventory})
    except AnsibleConnectionFailure as error:
        result = {"unreachable": True, "msg": str(error)}
    except AnsibleError as error:
        result = {"failed": True, "msg": str(error)}

    report, kube_report = result.pop("report", None), result.pop("kube_report", None)
    result.pop("kube_survey", None)  # A host must not write its own.
    if result.get("failed") or result.get("unreachable"):
        inventory = {**variables.identity(), **inventory, **variables.read(ADDRESS_FACTS)}
        return {**result, "answered": False, "survey": _envelope(inventory, None, str(result.get("msg", "")))}
    result |= {"answered": True, "survey": _envelope(inventory, report)}
    if kube_half and kube_report:
        result["kube_survey"] = _envelope(kube_half["kube_inventory"], kube_report)
    return result


def _envelope(inventory: dict[str, Any], report: Any, problem: str = "") -> str:
    """internal/ansible/survey.go opens it."""
    envelope = {"Inventory": inventory, "Report": report, "Problem": problem, "Received": int(time.time())}
    return base64.b64encode(json.dumps(envelope, default=str).encode()).decode()
