"""What a benchmark module reports. Each has `measure(quick) -> Iterator[Figure]`."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    beside: str = ""
    """The peer or floor that was measured in the same run."""
    beside_value: float | None = None
    goal: str = ""
    met: bool | None = None


def at_most(what: str, value: float, unit: str, limit: float) -> Figure:
    return Figure(what, float(value), unit, goal=f"at most {limit:g}", met=bool(value <= limit))


def at_least(what: str, value: float, unit: str, limit: float) -> Figure:
    return Figure(what, float(value), unit, goal=f"at least {limit:g}", met=bool(value >= limit))


def timed(work: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    work()
    return time.perf_counter() - start_s
