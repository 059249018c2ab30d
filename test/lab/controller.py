"""The Ansible controller's side of a lab: its inventory and its playbook runs."""

import atexit
import json
import os
import signal
import subprocess
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from lab.run import Run
from lab.shell import Arg, Completed, LabError, sh
from lab.tools import ROOT, ansible_bin

Vars = Mapping[str, Any]


class Controller(ABC):
    """Use it in a `with` block, or call up() and down()."""

    def __init__(self, directory: Path | None = None) -> None:
        # Ansible tries ANSIBLE_HOME as Python, which warns about a word such as 5if after a hyphen.
        self.dir = directory or Path(tempfile.mkdtemp(prefix="cclab_"))
        self.inventory_file = self.dir / "inventory/hosts.yml"
        self.inventory_file.parent.mkdir(parents=True, exist_ok=True)
        self.prefix: list[str] = []  # put before a command, so that it can reach the hosts
        self.env = {
            "ANSIBLE_HOME": str(self.dir / "ansible"),
            "ANSIBLE_NOCOLOR": "1",
            "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).with_name("callback_plugins")),
            "LC_ALL": "C.UTF-8",
        }

    @abstractmethod
    def up(self) -> None: ...

    @abstractmethod
    def down(self) -> None:
        """Remove everything. Safe to repeat, and after a failed up()."""

    @abstractmethod
    def host_vars(self, name: str) -> dict[str, Any]:
        """The inventory variables that lead to a host."""

    def __enter__(self) -> Self:
        atexit.register(self.down)
        interrupt_on_sigterm()
        try:
            self.up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.down()
        atexit.unregister(self.down)

    def run(self, *argv: Arg, **options: Any) -> Completed:
        """Run a command on the controller. The options are those of shell.sh."""
        return sh(*self.prefix, *argv, **options)

    def inventory(
        self,
        etcd: Iterable[object] = (),
        control_plane: Iterable[object] = (),
        workers: Iterable[object] = (),
        *,
        variables: Vars | None = None,
        host_vars: Mapping[str, Vars] | None = None,
    ) -> Path:
        """Write playbook()'s inventory, with no k8s_cluster, like Kubespray's sample. Give hosts or their names."""
        members = {"etcd": etcd, "kube_control_plane": control_plane, "kube_node": workers}
        groups = {group: dict.fromkeys(map(str, hosts)) for group, hosts in members.items()}
        names = [name for group in groups.values() for name in group]
        hosts = {name: {**self.host_vars(name), **(host_vars or {}).get(name, {})} for name in names}
        children: dict[str, Any] = {group: {"hosts": listed} for group, listed in groups.items()}
        everything = {"hosts": hosts, "vars": variables or {}, "children": children}
        self.inventory_file.write_text(json.dumps({"all": everything}, indent=2, default=str))
        return self.inventory_file

    def playbook(
        self,
        name: Arg,
        *args: Arg,
        limit: str | None = None,
        extra_vars: Vars | None = None,
        check: bool = False,
        may_fail: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float | None = 1800,
    ) -> Run:
        """Run one of playbooks/, or any playbook by its absolute path.

        `check` is Ansible's check mode. A failed run raises, unless `may_fail`.
        The working directory is not the project's, and has no ansible.cfg.
        """
        command: list[Arg] = [*self.prefix, ansible_bin() / "ansible-playbook", "-i", self.inventory_file]
        command += [ROOT / "playbooks" / name, *args]
        if limit:
            command += ["--limit", limit]
        if extra_vars:
            command += ["--extra-vars", json.dumps(extra_vars, default=str)]
        if check:
            command += ["--check"]
        logs = Path(tempfile.mkdtemp(prefix="run-", dir=self.dir))
        events, output = logs / "events", logs / "output"
        events.touch()
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("ANSIBLE_")}
        with output.open("w") as log:
            code = subprocess.call(
                command,
                cwd=cwd or self.dir,
                env={**inherited, **self.env, **(env or {}), "LAB_EVENTS": str(events)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=timeout,
            )
        run = Run.read(code, output.read_text(errors="replace"), events)
        if code and not may_fail:
            raise LabError(f"{name} failed with {run!r}")
        return run


def interrupt_on_sigterm() -> None:
    """By default SIGTERM ends Python with no cleanup. pytest would take SystemExit for one failed test and go on."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
