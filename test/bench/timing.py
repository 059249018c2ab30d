"""Timing playbook runs."""

import time
from collections.abc import Callable
from pathlib import Path

FLOOR = Path(__file__).with_name("floor.yml")


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def show(label: str, value: float, note: str = "") -> None:
    print(f"  {label:<42}{value:8.2f} s   {note}", flush=True)
