"""A cgroup for each host: its systemd needs one, and it lists every process to end.

Only hierarchies without controllers are used, so nothing about this machine's limits changes.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

from lab.shell import wait_for

MOUNT = Path("/sys/fs/cgroup")


def directories(name: str) -> list[Path]:
    hybrid = [MOUNT / kind for kind in ("unified", "systemd") if (MOUNT / kind / "cgroup.procs").exists()]
    return [hierarchy / name for hierarchy in hybrid or [MOUNT]]


def enter(name: str) -> list[str]:
    """Create the cgroup, and return the prefix that runs a command in it."""
    script = ""
    for directory in directories(name):
        directory.mkdir(exist_ok=True)
        script += f"echo $$ >{directory}/cgroup.procs && "
    return ["sh", "-c", script + 'exec "$@"', "sh"]


def processes(name: str) -> list[int]:
    pids: list[int] = []
    for directory, _, _ in os.walk(directories(name)[0]):
        with suppress(OSError):  # the host's systemd removes cgroups as services end
            pids += map(int, Path(directory, "cgroup.procs").read_text().split())
    return pids


def kill(pids: list[int]) -> None:
    for pid in filter(None, pids):  # 0 stands for a process that this PID namespace cannot see
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def destroy(name: str) -> None:
    def removed() -> bool:
        kill(processes(name))
        for top in directories(name):
            for directory, _, _ in os.walk(top, topdown=False):
                with suppress(OSError):
                    os.rmdir(directory)
        return not any(top.exists() for top in directories(name))

    wait_for(f"the processes of {name} to end", removed)
