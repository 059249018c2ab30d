"""What the forks of one run share: a journal of its tasks, and payloads that are kept out of the output.

Both are in Ansible's own temporary directory, which only this user can read and which goes when the run ends.
"""

from __future__ import annotations

import base64
import fcntl
import json
import re
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ansible import constants

DIRECTORY = Path(constants.DEFAULT_LOCAL_TMP)
JOURNAL = DIRECTORY / "clustercerts-journal"
# It exists while a host has this run's mark, for which the renewal timers stand aside.
MARKED = DIRECTORY / "clustercerts-marked"

# What one task may add, so that no host can crowd out the others.
MAX_TEXT, MAX_OUTCOME, MAX_WARNINGS = 4000, 256_000, 100
# A plan speaks for the whole cluster.
MAX_PLAN = 16_000_000

PAYLOAD = re.compile(r"[A-Za-z0-9+/=]{120,}")
HANDLE = re.compile(r"payload-[0-9a-f]{16}")


def note(host: str, module: str, result: dict[str, Any], *, failure_counts: bool) -> None:
    """Record a task, and take the module's account of it out of the result."""
    outcome, warnings = result.pop("outcome", ""), result.get("warnings")
    failed = failure_counts and (result.get("failed") or result.get("unreachable"))
    max_text, max_outcome = (MAX_OUTCOME, MAX_PLAN) if module == "certs_plan" else (MAX_TEXT, MAX_OUTCOME)
    entry = {
        "Outcome": outcome if isinstance(outcome, str) and len(outcome) <= max_outcome else "damaged",
        "Changed": bool(result.get("changed")),
        "Warnings": [str(text)[:MAX_TEXT] for text in warnings[:MAX_WARNINGS]] if isinstance(warnings, list) else [],
        "Failure": str(result.get("msg") or "it failed")[:max_text] if failed else "",
        "Refusal": str(result.get("refusal", ""))[:MAX_TEXT] if failed else "",
    }
    if any(entry.values()):
        with JOURNAL.open("a") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            journal.write(json.dumps({"Host": host, "Module": module, **entry}) + "\n")


def size() -> int:
    return JOURNAL.stat().st_size if JOURNAL.exists() else 0


def packed() -> str:
    entries = JOURNAL.read_bytes().splitlines() if JOURNAL.exists() else []
    return base64.b64encode(b"[" + b",".join(entries) + b"]").decode()


def hide_payloads(result: Any, longest: int) -> Any:
    """Put a short name in the place of each packed value. The name cannot be guessed by a host."""

    def hide(text: str) -> str:
        if len(text) > longest or not PAYLOAD.fullmatch(text):
            return text
        handle = f"payload-{secrets.token_hex(8)}"
        (DIRECTORY / handle).write_text(text)
        return handle

    return _map_text(result, hide)


def restore_payloads(args: Any) -> Any:
    def restore(text: str) -> str:
        return (DIRECTORY / text).read_text() if HANDLE.fullmatch(text) and (DIRECTORY / text).exists() else text

    return _map_text(args, restore)


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_text(item, change) for item in value]
    return value
