"""Tells a host's renewal timer that Kubespray is at work, or has ended. It is for the roles that wrap Kubespray's."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

# Outside a collection, no package import can reach the helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

from clustercerts_ansible import Action
from clustercerts_journal import MARKED
from clustercerts_transport import give_up_on_a_dead_host

# As in internal/timer. The mark is in memory, so that it changes no disk, and a host that boots can renew at once.
TIMER, MARK = "/etc/systemd/system/clustercerts-renew.timer", "/run/clustercerts-kubespray"


class ActionModule(Action):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        give_up_on_a_dead_host(self)
        at_work = self.task.args["at_work"]
        if not at_work:
            MARKED.unlink(missing_ok=True)
        # Whether a host that is away stops the run is for Kubespray to say.
        with contextlib.suppress(AnsibleError):
            if not self.task.check_mode:
                done = self.shell(f"[ -e {TIMER} ] && {'touch' if at_work else 'rm -f'} {MARK}", b"\n")
                if at_work and done["rc"] == 0:
                    MARKED.touch()
        return {"changed": False}
