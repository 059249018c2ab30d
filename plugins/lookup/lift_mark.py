"""Lets the renewal timers go on after a run of Kubespray that never reaches its last play. It has no other use.

A failure, Ctrl-C and reset.yml all end so. No task runs then, so the same command is given one more playbook.
It is a lookup because only Ansible's main process lives as long as the run, and that evaluates a meta task's condition.
"""

from __future__ import annotations

import atexit
import subprocess
import sys
from pathlib import Path
from typing import Any

from ansible import context
from ansible.plugins.lookup import LookupBase
from ansible.utils.display import Display

# Outside a collection, no package import can reach the helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

from clustercerts_journal import MARKED

DOCUMENTATION = """
name: lift_mark
short_description: Remove Kubespray's mark from the hosts when the run ends, if it is still there
description: Returns "watching".
"""

PLAYBOOK = Path(__file__).resolve().parents[2] / "playbooks/kubespray/lift_mark.yml"


class LookupModule(LookupBase):
    def run(self, terms: list[Any], variables: Any, **_: Any) -> list[str]:
        atexit.unregister(_lift)
        atexit.register(_lift)
        return ["watching"]


def _lift() -> None:
    if not MARKED.exists():
        return
    MARKED.unlink()
    command = [sys.executable, *sys.orig_argv[1:]]
    others = [word for word in command if word in context.CLIARGS["args"]]
    command = [str(PLAYBOOK) if word in others else word for word in command]
    # The result file is the first run's. With no terminal, a prompt for a password fails at once.
    command += ["--extra-vars", '{"certs_result_file": ""}']
    done = others and subprocess.run(command, input=b"", capture_output=True, start_new_session=True, check=False)
    if not done or done.returncode:
        Display().warning(
            "the renewal timers stand aside for four more hours. "
            "hint: remove /run/clustercerts-kubespray on the members and control planes"
        )
