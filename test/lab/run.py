"""What a playbook run did."""

import json
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Task:
    """One task's outcome on one host. Skipped tasks are not recorded."""

    name: str
    action: str  # with a step's option "of", as in "certs_plan etcd"
    path: str
    host: str
    target: str  # the host that it was delegated to, if any; else the same
    status: str  # ok, changed, failed, ignored or unreachable
    result: dict[str, Any]
    ended: float  # as time.time()


@dataclass(frozen=True, repr=False)
class Run:
    code: int
    output: str
    recap: dict[str, dict[str, int]]  # host -> ok, changed, unreachable, failures, skipped, rescued, ignored
    tasks: list[Task]
    seconds: list[tuple[str, float]]  # each task's path, and the time until the next began; skipped ones too

    @classmethod
    def read(cls, code: int, output: str, events: Path) -> "Run":
        """Combine a finished process with what callback_plugins/lab_events.py recorded."""
        records = [json.loads(line) for line in events.read_text().splitlines()]
        recap: dict[str, dict[str, int]] = next((record["recap"] for record in records if "recap" in record), {})
        starts = [record["start"] for record in records if "start" in record]
        seconds = [(path, end - start) for (path, start), (_, end) in pairwise(starts)]
        return cls(code, output, recap, [Task(**record) for record in records if "status" in record], seconds)

    @property
    def changed(self) -> dict[str, list[str]]:
        """The hosts on which each task reported a change, by the task's name."""
        hosts: dict[str, set[str]] = {}
        for task in self.tasks:
            if task.status == "changed":
                hosts.setdefault(task.name, set()).add(task.host)
        return {name: sorted(changed) for name, changed in hosts.items()}

    def results(self, module: str) -> dict[str, dict[str, Any]]:
        """The last result of a module on each host."""
        return {task.host: task.result for task in self.tasks if task.action.rpartition(".")[2] == module}

    def results_by_target(self, module: str) -> dict[str, dict[str, Any]]:
        """The same, by the host that it was delegated to."""
        return {task.target: task.result for task in self.tasks if task.action.rpartition(".")[2] == module}

    def __repr__(self) -> str:
        return f"exit code {self.code}, after:\n{self.output[-6000:]}"
