"""Timing playbook runs."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

FLOOR = Path(__file__).with_name("floor.yml")


def seconds(run: Callable[[], object], repeats: int = 1) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def show(label: str, value: float, note: str = "") -> None:
    print(f"  {label:<42}{value:8.2f} s   {note}", flush=True)
