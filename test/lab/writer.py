"""Continuous writes during a `with` block, checked when it ends. test/writer does the work."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lab.shell import Arg, LabError
from lab.tools import tool


@dataclass
class Writes:
    """Filled in when the block ends."""

    acknowledged: int = 0
    lost: int = 0
    longest_gap: float = 0  # seconds
    quorum_lost: bool = False

    @property
    def safe(self) -> bool:
        return self.acknowledged > 0 and not self.lost and not self.quorum_lost


class Writer:
    def __init__(self, prefix: list[str], urls: list[str], ca: Path, cert: Path, key: Path) -> None:
        self._command: list[Arg] = [*prefix, tool("writer") / "writer", "-cacert", ca, "-cert", cert, "-key", key]
        self._command += urls
        self._writes = Writes()

    def __enter__(self) -> Writes:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        if not (self._process.stdout and self._process.stdout.readline()):
            raise LabError(f"the writer did not start: {self._process.communicate()[1]}")
        return self._writes

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self._process.kill()
            self._process.communicate()
            return
        report, errors = self._process.communicate()
        if self._process.returncode:
            raise LabError(f"the writer failed: {errors}")
        vars(self._writes).update(json.loads(report))
