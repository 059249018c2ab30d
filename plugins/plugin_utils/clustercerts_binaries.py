"""Finds the built binaries on the controller, and builds them where an install has none or `git pull` outdated them."""

from __future__ import annotations

import fcntl
import mmap
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import clustercerts_journal as journal
from ansible.errors import AnsibleActionFail

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "library"
CHECKSUMS, CRCS = LIBRARY / "SHA256SUMS", LIBRARY / "CKSUMS"
# The digest of the source that they were built from.
SOURCE = LIBRARY / "SOURCE"
# One comparison serves a whole run.
COMPARED = journal.DIRECTORY / "clustercerts-built"

# uname -m, where it differs from Go's name.
MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "arm": "armv7l", "386": "i686", "loong64": "loongarch64"}


@dataclass(frozen=True)
class Binary:
    path: Path
    checksum: str
    crc: str

    def followed_by(self, payload: bytes) -> bytes:
        """Mapping the file spares each host's fork a second copy of it."""
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return b"".join([content, payload])


def by_machine() -> dict[str, Binary]:
    """The binaries, by what `uname -m` prints on the hosts that they fit."""
    if not COMPARED.exists():
        # A run's first forks all get here at once.
        with COMPARED.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not COMPARED.exists() and _needs_build():
                _build()
            COMPARED.touch()
    return _built()


def _needs_build() -> bool:
    """Goes by content: dates say nothing after a checkout of an older commit, a copy or an unpacking."""
    if not all(path.exists() for path in (CHECKSUMS, CRCS, SOURCE)):
        return True
    digest = subprocess.run(["bash", "scripts/source.sh", "digest"], cwd=ROOT, capture_output=True, check=False)
    return digest.stdout != SOURCE.read_bytes()


def _built() -> dict[str, Binary]:
    binaries, crcs = {}, {name: crc for crc, _, name in map(str.split, CRCS.read_text().splitlines())}
    for line in CHECKSUMS.read_text().splitlines():
        checksum, name = line.split()
        arch = name.rpartition("-")[2]
        binaries[MACHINES.get(arch, arch)] = Binary(LIBRARY / name, checksum, crcs[name])
    return binaries


def _build() -> None:
    if not shutil.which("go"):
        fault = "binaries that were built from another source" if CHECKSUMS.exists() else "no binaries"
        raise AnsibleActionFail(
            f"{ROOT} has {fault}, and building them needs Go on the controller\n"
            "hint: install Go, or install the collection's tarball, which holds them"
        )
    lock = os.open(ROOT, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Another fork may have built them while this one waited.
        if not _needs_build():
            return
        env = dict(os.environ)
        if built := [path.name.rpartition("-")[2] for path in LIBRARY.glob("clustercerts-linux-*")]:
            env["ARCHES"] = " ".join(built)
        command = ["bash", "scripts/build.sh"]
        build = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    finally:
        os.close(lock)
    if build.returncode != 0:
        raise AnsibleActionFail(f"cannot build the binaries in {ROOT}: {build.stderr.strip()}")
