"""Gets the binary onto a host and runs it: one execution per task once it is cached."""

from __future__ import annotations

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

import clustercerts_binaries as binaries
from ansible import constants, context
from ansible.errors import AnsibleActionFail, AnsibleError
from clustercerts_ansible import Action, is_extra_variable, untrusted


def _on_one_line(script: str) -> str:
    continued = ("{", "(", " do", " then", "else", " in", ";;")
    lines = [line for line in map(str.strip, script.splitlines()) if line and not line.startswith("#")]
    return " ".join(line if line.endswith(continued) else f"{line};" for line in lines)


SCRIPT = _on_one_line(Path(__file__).with_name("clustercerts_run.sh").read_text())

# A reply is data. These keys would let a host change the inventory or the facts.
COMMANDING = ("ansible_", "_ansible_", "add_host", "add_group")

FLATCAR_BIN_DIR = "/opt/bin"


class IsFlatcar(Exception):
    """Kubespray gives such a host its own bin_dir, whatever the inventory says. Nothing has run yet."""


def give_up_on_a_dead_host(action: Action) -> None:
    """Kubespray's ssh settings wait minutes for one, and so would a shared connection that was opened with them."""
    connection = action.connection
    if connection.transport == "ssh":
        # ssh takes the first value of an option.
        bounds = "-o ConnectionAttempts=1 -o ConnectTimeout=15 -o ServerAliveInterval=10"
        connection.set_option("ssh_args", f"{bounds} {connection.get_option('ssh_args') or ''}")
        # The name is short because a socket's path has to be.
        connection.set_option("control_path_dir", f"{connection.get_option('control_path_dir')}/cc")


class Transport:
    def __init__(self, action: Action, task_vars: dict[str, Any], bin_dir: str) -> None:
        self._action = action
        self._connection = action.connection
        self._task_vars = task_vars
        delegate = action.task.delegate_to
        self.outside_limit = bool(delegate) and delegate not in task_vars["ansible_play_hosts"]
        # The controller keeps no history.
        self._bin_dir = "" if self.outside_limit and delegate == "localhost" else bin_dir
        self._cache = f"{bin_dir}/etcd-scripts"
        self._is_guess = bin_dir != FLATCAR_BIN_DIR and not is_extra_variable(task_vars["hostvars"], "bin_dir")
        if not self._cache.startswith("/"):
            raise AnsibleActionFail(f"bin_dir must be an absolute path, not {bin_dir!r}")

    def run(self, module: str, args: dict[str, Any]) -> dict[str, Any]:
        # Like check mode, these must leave nothing on a host.
        read_only = self.outside_limit or module == "cert_summary" or args.get("of") in ("audit", "purge")
        planned = self._task_vars.get("certs_round")
        rotating = isinstance(planned, dict) and bool(planned.get("rotating"))
        caller = {"bin_dir": self._bin_dir, "who": _who(), "rotating": rotating}
        if args.get("sign_command"):
            # A local connection would run it in the playbook's directory.
            caller |= {"work_dir": os.getcwd(), "home": os.path.expanduser(f"{constants.ANSIBLE_HOME}/clustercerts")}
        args = {**args, "_clustercerts_module": module, "_clustercerts_caller": caller}
        result = self._over_stdin(args, read_only) if self._can_use_stdin() else None
        return self._ordinary(args) if result is None else result

    def _can_use_stdin(self) -> bool:
        """Pipelining is off by default only because of requiretty, so unless someone turned it off it is tried."""
        become = self._connection.become
        if self._action.task.async_val or not self._connection.has_pipelining or (become and become.name == "su"):
            return False
        if not self._connection.has_option("pipelining") or self._connection.get_option("pipelining"):
            return True
        # The task's own variables always have ansible_pipelining, set or not.
        own = self._task_vars["hostvars"].raw_get(
            self._action.task.delegate_to or self._task_vars["inventory_hostname"]
        )
        if isinstance(own, dict) and ("ansible_pipelining" in own or "ansible_ssh_pipelining" in own):
            return False
        return bool(self._connection.get_option_and_origin("pipelining")[1] == "default")

    def _over_stdin(self, args: dict[str, Any], read_only: bool) -> dict[str, Any] | None:
        task = self._action.task
        flags = {"_ansible_check_mode": bool(task.check_mode), "_ansible_diff": bool(task.diff)}
        payload = json.dumps({**args, **flags}, default=str).encode()
        sums = [f"{binary.checksum}:{binary.crc}" for binary in binaries.by_machine().values()]
        try:
            reply = self._shell(payload, "guessed" if self._is_guess else "cached", *sums)
        except AnsibleError as error:
            # This is how requiretty shows when sudo has a password, and the test below when it has none.
            if "waiting for privilege escalation" in str(error):
                return None
            raise
        if "tty" in reply["stderr"] and not reply["stdout"]:
            return None
        if self._is_guess and re.search(r"^clustercerts-miss flatcar", reply["stdout"], re.MULTILINE):
            raise IsFlatcar
        miss = re.search(r"^clustercerts-miss (\S+) (keep|once)", reply["stdout"], re.MULTILINE)
        if not miss:
            return _parse(reply)
        binary = _binary_for(miss[1])
        upload = binary.followed_by(payload)
        for mode in ["once"] if task.check_mode or read_only or miss[2] == "once" else ["keep", "once"]:
            reply = self._shell(upload, mode, binary.checksum, binary.crc, str(len(upload) - len(payload)))
            if not re.search(r"^clustercerts-miss", reply["stdout"], re.MULTILINE):
                return _parse(reply)
        return None

    def _shell(self, stdin: bytes, mode: str, *args: str) -> dict[str, Any]:
        return self._action.shell(shlex.join(["sh", "-c", SCRIPT, "sh", mode, self._cache, *args]), stdin)

    def _ordinary(self, args: dict[str, Any]) -> dict[str, Any]:
        machine, is_flatcar = self._action.system()
        if is_flatcar and self._is_guess:
            raise IsFlatcar
        result = self._action.run_binary(_binary_for(machine).path, args, self._task_vars)
        if result.get("rc") == 126:
            result["msg"] = (
                "cannot run the clustercerts binary from Ansible's temporary directory\n"
                "hint: set ansible_remote_tmp to a directory that is not mounted noexec"
            )
        return {key: result[key] for key in result if self._action.task.async_val or not key.startswith(COMMANDING)}


def _who() -> str:
    """For the host's history, as in "alice@laptop (renew.yml)"."""
    user = os.environ.get("SUDO_USER") or os.environ.get("USER") or os.environ.get("LOGNAME") or f"uid {os.getuid()}"
    playbooks = ", ".join(
        Path(name).name for name in context.CLIARGS.get("args", ()) if name.endswith((".yml", ".yaml"))
    )
    return f"{user}@{os.uname().nodename} ({playbooks or 'ansible'})"


def _binary_for(machine: str) -> binaries.Binary:
    available = binaries.by_machine()
    if machine not in available:
        raise AnsibleActionFail(
            f"there is no clustercerts binary for {machine!r}, only for {', '.join(available)}\n"
            "hint: build one with `make build ARCHES='amd64 arm64 <Go's name for it>'`"
        )
    return available[machine]


def _parse(reply: dict[str, Any]) -> dict[str, Any]:
    """The result is the last line that is an object: a login script may have printed before it."""
    lines = [line for line in reply["stdout"].split("\n") if line.startswith("{")]
    try:
        result = json.loads(lines[-1])
    except (IndexError, ValueError):
        output = (reply["stderr"] or reply["stdout"]).strip()[-2000:]
        result = {"failed": True, "msg": f"clustercerts ended with status {reply['rc']} and no result: {output}"}
    return untrusted({key: value for key, value in result.items() if not key.startswith(COMMANDING)})
