"""Every use of Ansible's private attributes, each with its reason. ruff refuses one in any other file.

Read this file against a new ansible-core before raising the bound in meta/runtime.yml.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.action import ActionBase
from ansible.release import __version__

CORE = tuple(map(int, __version__.split(".")[:2]))


class Action(ActionBase):
    """Ansible gives a plugin its task, its connection and its ways to run things only under private names."""

    # Without it Ansible refuses `async` on our modules.
    _supports_async = True

    @property
    def task(self) -> Any:
        return self._task

    @property
    def connection(self) -> Any:
        return self._connection

    @property
    def templar(self) -> Any:
        return self._templar

    @property
    def role_path(self) -> Path | None:
        """The variable of that name can be overridden, and this decides who is given a secret."""
        return Path(self._task._role._role_path).resolve() if self._task._role else None

    def shell(self, command: str, stdin: bytes) -> dict[str, Any]:
        """One execution, with become and the task's environment. A binary module takes four, and two uploads."""
        command = f"{self._compute_environment_string()} {command}"
        # Naming the shell keeps Ansible from adding a `sleep 0`, which only a terminal needs.
        return self._low_level_execute_command(command, in_data=stdin, executable=self._play_context.executable)

    def system(self) -> tuple[str, bool]:
        """The machine, and whether it is Flatcar. Facts may be absent or another cluster's, and need Python."""
        output = self._low_level_execute_command("grep -s ^ID= /etc/os-release; uname -m", sudoable=False)["stdout"]
        words = output.replace('"', "").split()
        return words[-1] if words else "unknown", "ID=flatcar" in words

    def run_binary(self, path: Path, args: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        """Ansible's own route, which takes a module by its name alone, and cannot choose one by architecture."""
        self._shared_loader_obj.module_loader.add_directory(str(path.parent))
        self._task.collections = None  # The file's name is not valid within a collection.
        in_background = bool(self._task.async_val)
        try:
            return self._execute_module(path.name, args, task_vars=task_vars, wrap_async=in_background)
        finally:
            if not in_background and not constants.DEFAULT_KEEP_REMOTE_FILES:
                self._remove_tmp_path(self._connection._shell.tmpdir)

    def gather_addresses(self, task_vars: dict[str, Any]) -> dict[str, Any]:
        """As a task of its own, setup would open the host's connection with no bounds."""
        return self._execute_module("ansible.legacy.setup", {"gather_subset": ["!all", "network"]}, None, task_vars)


def inventory(hostvars: Any) -> Any:
    """The public way to change it is group_by or add_host, which cost a fork for each host."""
    return hostvars._inventory


def is_extra_variable(hostvars: Any, name: str) -> bool:
    """A task's variables do not say where each came from."""
    return name in hostvars._variable_manager.extra_vars


def set_variable(hostvars: Any, host: str, name: str, template: Any) -> None:
    """set_fact would cost a fork for each host, and would evaluate the template at once."""
    hostvars._variable_manager.set_host_variable(host, name, template)


def variables_anew(hostvars: Any, host: str, task: Any) -> dict[str, Any]:
    """A task's variables were gathered before its host joined a group, and hostvars lacks those of the play."""
    return hostvars._variable_manager.get_vars(play=task.get_play(), host=inventory(hostvars).get_host(host), task=task)


def untrusted(result: dict[str, Any]) -> dict[str, Any]:
    """Before ansible-core 2.19, text is templated unless it is marked."""
    if CORE >= (2, 19):
        return result
    from ansible.utils.unsafe_proxy import wrap_var

    return wrap_var(result)
