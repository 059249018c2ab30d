"""The installer's step that guards inventories. It runs on the controller, and is not meant for other uses."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

# Outside a collection, no package import can reach the helpers.
sys.path.append(str(Path(__file__).resolve().parents[1] / "plugin_utils"))

import clustercerts_guard as guard


class ActionModule(ActionBase):
    """`record` is a file in the checkout that lists its guarded inventories, so that uninstalling finds them."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        args = self._task.args
        record = Path(args["record"]) if args["record"] else None
        given = _inventories(args["inventory"], (task_vars or {}).get("ansible_inventory_sources", []))
        # Paths within the checkout are recorded relative to it, so that a copy of it speaks of its own inventories.
        checkout = record.parents[2] if record else Path()
        lines = record.read_text().splitlines() if record and record.exists() else []
        inventories = sorted({*given, *filter(Path.is_dir, (checkout / line for line in lines))})
        if args["state"] == "present":
            guard.refuse_other_directories(given)

        edits: guard.Edits = {}
        by_hand = {inventory: guard.own_certificates(inventory) for inventory in inventories}
        # Sources that are given together are one inventory, and a guard in one would override the others.
        spared = given if any(by_hand[inventory] for inventory in given) else []
        wanted = inventories if args["state"] == "present" else []
        guarded = [inventory for inventory in wanted if not by_hand[inventory] and inventory not in spared]
        for inventory in inventories:
            edits |= guard.installation(inventory) if inventory in guarded else guard.removal(inventory)
        if record:
            names = [path.relative_to(checkout) if path.is_relative_to(checkout) else path for path in guarded]
            edits[record] = "".join(f"{name}\n" for name in names).encode() or None

        edits = {path: text for path, text in edits.items() if text != (path.read_bytes() if path.exists() else None)}
        if not self._task.check_mode:
            for path, text in edits.items():
                _write(path, text)
        return {
            "changed": bool(edits),
            "guarded": list(map(str, guarded)),
            "unguarded": [str(inventory) for inventory in inventories if inventory not in guarded],
            "by_hand": [str(file) for files in by_hand.values() for file in files],
        }


def _inventories(named: str, sources: list[str]) -> list[Path]:
    """The directories beside which Ansible looks for group_vars: of the inventory named, or else of those after -i."""
    if named and not os.path.exists(os.path.expanduser(named)):
        raise AnsibleActionFail(
            f"there is no inventory {os.path.abspath(named)}\nhint: name its directory, or the file that you give to -i"
        )
    typed = [named] if named else [source for source in sources if source not in constants.DEFAULT_HOST_LIST]
    paths = [Path(os.path.abspath(os.path.expanduser(path))) for path in typed]
    return [path if path.is_dir() else path.parent for path in paths if path.exists()]


def _write(path: Path, text: bytes | None) -> None:
    if text is None:
        path.unlink()
        # An empty group_vars/all would hide a later all.yml.
        for directory in (path.parent, path.parent.parent):
            if directory.name in ("all", "group_vars") and not directory.is_symlink() and not os.listdir(directory):
                directory.rmdir()
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.new")
    if path.exists():
        shutil.copy(path, staged)  # for its mode
    staged.write_bytes(text)
    staged.replace(path)
