"""Writes the guard into an inventory's group_vars/all, and takes it out again.

It goes by the files' text, so it needs no vault password and runs no inventory script.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from ansible.errors import AnsibleActionFail

GUARD = Path(__file__).with_suffix(".yml").read_bytes()
WRITTEN = re.compile(rb"# BEGIN clustercerts guard.*?# END clustercerts guard\r?\n", re.DOTALL)
SETTING = re.compile(rb"^[^#;\n]*?\bcert_management[\"']?\s*[:=](?!=)\s*[\"']?([^\s\"',}]*)", re.MULTILINE)
DOCUMENT_START = re.compile(rb"(\xef\xbb\xbf)?((\s*#.*\n)*\s*---.*\n)?")

# Ansible reads a directory's files in order, and the last setting wins.
FIRST, LAST = "00-clustercerts.yml", "zz-clustercerts.yml"

# A file's new content, or None to remove it.
Edits = dict[Path, bytes | None]


def removal(inventory: Path) -> Edits:
    place = _place(inventory)
    files = [place / FIRST, place / LAST] if place.is_dir() else [place]
    guarded = [path for path in files if path.is_file() and WRITTEN.search(path.read_bytes())]
    return {path: _without_guard(path) or (b"" if path == place else None) for path in guarded}


def own_certificates(inventory: Path) -> list[Path]:
    """The files that turn Kubespray's certificates off. There is then nothing to guard against."""
    return [path for path, value in _settings(inventory) if value != b"script"]


def refuse_other_directories(inventories: list[Path]) -> None:
    for inventory in inventories:
        if not (inventory / "group_vars").is_dir() and not any(map(_is_read, inventory.iterdir())):
            raise AnsibleActionFail(
                f"{inventory} holds neither an inventory file nor group_vars, so a guard there would never be read\n"
                "hint: name the cluster's own directory, such as inventory/mycluster"
            )


def installation(inventory: Path) -> Edits:
    place = _place(inventory)
    # The inventory file's group variables rank below group_vars.
    rivals = [path for path, _ in _settings(inventory) if path.parent != inventory]
    for path in rivals:
        if place not in path.parents or path.relative_to(place).parts[0] >= LAST:
            raise AnsibleActionFail(
                f"cannot guard {inventory}: cert_management in {path} would override the guard\n"
                "hint: remove that setting, since script is the default"
            )
    if place.is_file():
        return {place: _with_guard(place)}
    # Coming first, it gives way to a `cert_management: none` that is added later.
    return {**removal(inventory), place / (LAST if rivals else FIRST): GUARD}


def _place(inventory: Path) -> Path:
    """Ansible reads only the first of these, so a new directory would hide the file."""
    places = [inventory / "group_vars" / f"all{ending}" for ending in ("", ".yml", ".yaml", ".json")]
    return next(filter(Path.exists, places), places[0])


def _settings(inventory: Path) -> Iterator[tuple[Path, bytes]]:
    places = [*inventory.glob("*"), *inventory.glob("*_vars/*"), *inventory.glob("*_vars/*/**/*")]
    for path in filter(_is_read, places):
        # An inventory file may have any name. A file of variables may not.
        if path.parent == inventory or path.suffix in ("", ".yml", ".yaml", ".json"):
            yield from ((path, value) for value in SETTING.findall(_without_guard(path)))


def _is_read(path: Path) -> bool:
    return path.is_file() and not re.search(r"^\.|^README|(~|\.(bak|orig|retry|md|rst))$", path.name)


def _without_guard(path: Path) -> bytes:
    return WRITTEN.sub(b"", path.read_bytes())


def _with_guard(path: Path) -> bytes:
    own = _without_guard(path)
    start = DOCUMENT_START.match(own)
    at = start.end() if start else 0
    text = own[:at] + GUARD + own[at:]
    if path.suffix == ".json" or _keys(text) != ["cert_management", *_keys(own)]:
        raise AnsibleActionFail(
            f"cannot add the guard to {path}, which is encrypted or is not plain YAML\n"
            f"hint: move the file into a new directory {path.with_name('all')}, where the guard gets a file of its own"
        )
    return text


def _keys(text: bytes) -> list[str]:
    try:
        document = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return []
    return [key.value for key, _ in document.value] if isinstance(document, yaml.MappingNode) else []
