"""Kills the run, with no clean-up, at the first change by a task whose name holds $LAB_KILL_AFTER_CHANGE."""

import multiprocessing
import os
import signal
from typing import Any

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "lab_kill"  # callbacks run in order of name, so lab_events has recorded the task

    def v2_runner_on_ok(self, result: Any) -> None:
        wanted = os.environ.get("LAB_KILL_AFTER_CHANGE")
        if wanted is not None and result.is_changed() and wanted in result.task_name:
            for worker in multiprocessing.active_children():
                worker.kill()
            os.kill(os.getpid(), signal.SIGKILL)
