"""The first step of every playbook, in playbooks/inventory.yml. It is not meant for other uses.

It is a lookup because the condition of a meta task is evaluated in Ansible's main process. group_by, and even a
skipped task, would cost a fork for each host.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.lookup import LookupBase

# Outside a collection, no package import can reach the helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

import clustercerts_groups as groups
from clustercerts_ansible import inventory, set_variable
from clustercerts_defaults import DERIVED
from clustercerts_names import READ
from clustercerts_summary import Summary

DOCUMENTATION = """
name: prepare_inventory
short_description: Give the inventory what Kubespray's first plays give it
description: Adds Kubespray's run-time groups and its bastion, and tells whether a variable needs facts.
"""

ADDRESS_FACTS = [name for name in DERIVED if name.startswith(("main_", "fallback_"))]
# ansible_collections is in the guard.
NO_FACT = r"(host|user|port|connection|limit|version|check_mode|collections|(ssh|become|play|playbook|inventory)_\w+)"
FACT = re.compile(rf"ansible_(?!{NO_FACT}$)")


class LookupModule(LookupBase):
    def run(self, terms: list[Any], variables: Mapping[str, Any], **_: Any) -> list[str]:
        hostvars = variables["hostvars"]
        consulted = [host for group in groups.CONSULTED for host in variables["groups"].get(group, [])]
        # Other hosts stay as they are: a Kubespray that runs next would demand cached facts for them.
        hosts = list(dict.fromkeys([*variables["ansible_play_hosts_all"], *consulted]))
        groups.join(hostvars, hosts)

        Summary(variables, self._templar).watch()

        everyone = inventory(hostvars).groups["all"]
        if "bastion" in inventory(hostvars).hosts and "ansible_ssh_common_args" not in everyone.vars:
            everyone.set_variable("ansible_ssh_common_args", DERIVED["ansible_ssh_common_args"])

        # Kubespray puts Flatcar's Python there, and has Ansible look for it in the same way.
        pythons = constants.config.get_config_value("INTERPRETER_PYTHON_FALLBACK", variables=everyone.vars)
        everyone.set_variable("ansible_interpreter_python_fallback", [*pythons, "/opt/bin/python"])

        needs_facts = _any_needs_facts(hostvars, hosts)
        everyone.set_variable("certs_needs_facts", needs_facts)
        if not needs_facts:
            return ["ready"]
        for host in hostvars:
            for name in ADDRESS_FACTS:
                set_variable(hostvars, host, name, DERIVED[name])
        return ["needs facts"]


def _any_needs_facts(hostvars: Any, hosts: list[str]) -> bool:
    """Goes by the text, since a fact behind `| default` would raise no error."""
    # It grows from host to host, for a variable that one host defines and another reaches through hostvars.
    wanted = {name for name in READ if not FACT.match(name)} - {"groups"}
    for host in hosts:
        own = hostvars.raw_get(host)
        seen = {name for name in wanted if name in own}
        values = [own[name] for name in seen]
        while values:
            for word in _words(values.pop()):
                if word in ADDRESS_FACTS or FACT.match(word):
                    return True
                if word not in seen and word != "groups":
                    seen.add(word)
                    values.append(own.get(word, DERIVED.get(word)))
        wanted |= seen
    return False


def _words(value: Any) -> Iterator[str]:
    """The words in a value's templates. Text from a vault is no str, and stays closed."""
    if isinstance(value, str):
        for expression in re.findall(r"\{[{%].*?[}%]\}", value, re.DOTALL):
            yield from re.findall(r"\w+", expression)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _words(item)
