"""Finds the built binaries on the controller, and builds them once where an install has none."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ansible.errors import AnsibleActionFail

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "library"
CHECKSUMS = LIBRARY / "SHA256SUMS"

# uname -m, where it differs from Go's name.
MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "arm": "armv7l", "386": "i686", "loong64": "loongarch64"}


@dataclass(frozen=True)
class Binary:
    path: Path
    checksum: str


def by_machine() -> dict[str, Binary]:
    """The binaries, by what `uname -m` prints on the hosts that they fit."""
    if not CHECKSUMS.exists():
        _build()
    binaries = {}
    for line in CHECKSUMS.read_text().splitlines():
        checksum, name = line.split()
        arch = name.rpartition("-")[2]
        binaries[MACHINES.get(arch, arch)] = Binary(LIBRARY / name, checksum)
    return binaries


def _build() -> None:
    if not shutil.which("go"):
        raise AnsibleActionFail(
            f"{ROOT} has no binaries, and building them needs Go on the controller\n"
            "hint: install Go, or install the collection's tarball, which holds them"
        )
    lock = os.open(ROOT, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Another fork may have built them while this one waited.
        if CHECKSUMS.exists():
            return
        build = subprocess.run(["bash", "scripts/build.sh"], cwd=ROOT, capture_output=True, text=True, check=False)
    finally:
        os.close(lock)
    if build.returncode != 0:
        raise AnsibleActionFail(f"cannot build the binaries in {ROOT}: {build.stderr.strip()}")
