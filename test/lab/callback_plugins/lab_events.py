"""Records each task's start and outcome, and the recap as JSON lines in $LAB_EVENTS."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from ansible.plugins.callback import CallbackBase


def plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)


def record(**fields: object) -> None:
    with open(os.environ["LAB_EVENTS"], "a") as events:
        events.write(json.dumps(fields, default=plain) + "\n")


def record_task(outcome: Any, status: str) -> None:
    task = outcome._task
    record(
        name=task.name or task.action,
        action=f"{task.action} {task.args.get('of', '')}".strip(),
        path=task.get_path(),
        host=outcome._host.name,
        target=task.delegate_to or outcome._host.name,
        status=status,
        result=outcome._result,
        ended=time.time(),
    )


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "lab_events"

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool = False) -> None:
        record(start=(task.get_path(), time.monotonic()))

    v2_playbook_on_handler_task_start = v2_playbook_on_task_start

    def v2_runner_on_ok(self, result: Any) -> None:
        record_task(result, "changed" if result.is_changed() else "ok")

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        record_task(result, "ignored" if ignore_errors else "failed")

    def v2_runner_on_unreachable(self, result: Any) -> None:
        record_task(result, "unreachable")

    def v2_playbook_on_stats(self, stats: Any) -> None:
        record(start=("", time.monotonic()))
        record(recap={host: stats.summarize(host) for host in stats.processed})
