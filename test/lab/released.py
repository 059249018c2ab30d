"""An earlier release, from this repository's history."""

from pathlib import Path

from lab.shell import LabError, sh
from lab.tools import ROOT


class NoSuchCommit(LabError):
    """The clone is shallow."""


def build_release(commit: str, directory: Path) -> Path:
    """Its playbooks, with its own roles and binary."""
    if sh("git", "cat-file", "-e", f"{commit}^{{commit}}", cwd=ROOT, check=False).returncode:
        raise NoSuchCommit(f"this clone lacks the commit {commit}; run `git fetch --unshallow`")
    sh("git", "archive", f"--output={directory}/files.tar", commit, cwd=ROOT)
    sh("tar", "-xf", "files.tar", cwd=directory)
    sh(directory / "scripts/build.sh", env={"ARCHES": "native"}, timeout=900)
    return directory / "playbooks"
