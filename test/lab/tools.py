"""The project's pinned tools, fetched on first use."""

import os
from functools import cache
from pathlib import Path

from lab.shell import sh

ROOT = Path(__file__).resolve().parents[2]


@cache
def tool(name: str) -> Path:
    """The directory of a tool that scripts/tool.sh knows, such as "etcd/3.5"."""
    return Path(sh(ROOT / "scripts/tool.sh", name, timeout=None).stdout.strip())


def ansible_bin() -> Path:
    return tool(f"ansible/{os.environ.get('ANSIBLE_CORE') or '2.17'}") / "bin"


def etcd_bin(version: str | None = None) -> Path:
    return tool(f"etcd/{version or os.environ.get('ETCD_MINOR') or '3.5'}")
