"""Carries a round's requests to the signers, and their deliveries back.

As variables they would have to be gathered in Jinja, and every host's fork would template those of all the others.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from clustercerts_journal import DIRECTORY

BOX = DIRECTORY / "clustercerts-round"


def clear() -> None:
    shutil.rmtree(BOX, ignore_errors=True)
    BOX.mkdir()


def ask(name: str, request: Any) -> None:
    _file(name, "request").write_text(str(request))


def requests() -> dict[str, str]:
    return {unquote(path.stem): path.read_text() for path in BOX.glob("*.request")}


def deliver(deliveries: Mapping[str, Any]) -> None:
    for name, delivery in deliveries.items():
        with _file(name, "deliveries").open("a") as file:
            file.write(f"{delivery}\n")


def deliveries(name: str) -> list[str]:
    file = _file(name, "deliveries")
    return file.read_text().split() if file.exists() else []


def _file(name: str, kind: str) -> Path:
    return BOX / f"{quote(name, safe='')}.{kind}"
