"""What a tuning asks for, and what its measurements show: the winner and the Pareto front."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from harness.core.channel import Origin
from harness.core.config import Scalar
from harness.core.errors import ConfigError, suggest

FORMAT = 1
EDP = "edp_js"
OBJECTIVES = {"energy": "energy_j", "time": "runtime_s", "power": "power_w", "edp": EDP}
STRATEGIES = ("guided", "pareto", "paper", "random")
"""Each is a method of `Search`."""
MAX_BUDGET = 100_000

Variant = dict[str, Scalar]
TuningRow = dict[str, Any]
"""A point's parameters, then `stage`, `status` and the outcomes of one measurement."""


class TuningFile(msgspec.Struct, kw_only=True):
    """`tuning.json`."""

    format: int = FORMAT
    title: str
    origin: Origin
    covers: str = ""
    strategy: str
    objective: str
    power_cap_w: float | None = None
    slowdown_pct: float | None = None
    seed: int
    budget: int
    parameters: list[str]
    measurements: int
    best: TuningRow | None = None
    baseline: TuningRow | None = None
    ratio_intervals: dict[str, tuple[float, float]] = {}
    """For an outcome, the 95% interval of the winner's value over the baseline's."""
    pareto: list[TuningRow] = []
    history: list[TuningRow]
    notes: list[str] = []


class CheckedTuningFile(TuningFile, kw_only=True):
    """Decode this, so that a file edited by hand is refused at once and not halfway through use."""

    def __post_init__(self) -> None:
        for rows, keys, numbers in (
            (self.history, [*self.parameters, "stage", "status"], []),
            (self.pareto, [], ["runtime_s", "energy_j"]),
            ([self.best] if self.best else [], [], [self.objective]),
            ([self.baseline] if self.baseline else [], [], []),
        ):
            for row in rows:
                msgspec.convert([row.get(name) for name in OBJECTIVES.values()], list[float | None])
                msgspec.convert([row.get(name) for name in numbers], list[float])
                msgspec.convert([row.get(name) for name in keys], list[Scalar])


@dataclass(frozen=True)
class Goal:
    """The outcome to minimise, and the limits that the winner keeps to."""

    objective: str = "energy_j"
    power_cap_w: float | None = None
    slowdown_pct: float | None = None
    """How much slower than the fastest variant measured (under the cap) the winner may be."""
    front: bool = False
    """Both time and energy are wanted, for their Pareto front."""

    @property
    def needs_power(self) -> bool:
        return self.needs != ["runtime_s"]

    @property
    def needs(self) -> list[str]:
        """The outcomes without which a measurement is of no use."""
        limits = {"power_w": self.power_cap_w, "runtime_s": self.slowdown_pct}
        limited = [name for name, limit in limits.items() if limit is not None]
        both = ["runtime_s", "energy_j"] if self.front else []
        return list(dict.fromkeys([self.objective, *limited, *both]))

    def limits(self, variants: Sequence[TuningRow]) -> dict[str, float]:
        """Return the greatest allowed value of each limited outcome, given these variants."""
        limits = {} if self.power_cap_w is None else {"power_w": self.power_cap_w}
        if self.slowdown_pct is not None and (allowed := within(variants, limits)):
            fastest_s = min(variant["runtime_s"] for variant in allowed)
            limits["runtime_s"] = fastest_s * (1 + self.slowdown_pct / 100)
        return limits

    def ranked(self, variants: Sequence[TuningRow]) -> list[TuningRow]:
        """Return the variants that keep to the limits, best first."""
        return sorted(within(variants, self.limits(variants)), key=lambda row: row[self.objective])


def objective_named(name: str) -> str:
    """Return the column of an objective, which may be named as in `energy` or `energy_j`."""
    objective = OBJECTIVES.get(name.lower(), name.lower())
    if objective not in OBJECTIVES.values():
        known = [*OBJECTIVES, *OBJECTIVES.values()]
        raise ConfigError(f"there is no objective {name!r}", suggest(name, known))
    return objective


def within(variants: Sequence[TuningRow], limits: Mapping[str, float]) -> list[TuningRow]:
    """Return the variants that keep to the limits."""
    return [row for row in variants if all(row[name] <= top for name, top in limits.items())]


def checked(outcomes: TuningRow, needs: Sequence[str]) -> TuningRow:
    """Complete one measurement, and fail it if it lacks a positive value that the goal needs."""
    row = {"status": "ok", **{k: v for k, v in outcomes.items() if v is not None and v == v}}

    def has(*names: str) -> bool:
        return all(name in row and 0 < row[name] < math.inf for name in names)

    if "energy_j" not in row and has("power_w", "runtime_s"):
        row["energy_j"] = row["power_w"] * row["runtime_s"]
    if "power_w" not in row and has("energy_j", "runtime_s"):
        row["power_w"] = row["energy_j"] / row["runtime_s"]
    if EDP in needs and has("energy_j", "runtime_s"):
        row[EDP] = row["energy_j"] * row["runtime_s"]
    if row["status"] == "ok" and (lacking := [name for name in needs if not has(name)]):
        row |= {"status": "failed", "message": f"no positive {lacking[0]} was measured"}
    return row


def median_row(rows: Sequence[TuningRow]) -> TuningRow:
    """Return the median of each number that all these measurements have."""
    if len(rows) == 1:
        return {name: value for name, value in rows[0].items() if type(value) in (int, float)}
    numeric = [k for k in rows[0] if all(type(row.get(k)) in (int, float) for row in rows)]
    return {name: statistics.median(row[name] for row in rows) for name in numeric}


def variants_of(history: Sequence[TuningRow], parameters: Sequence[str]) -> list[TuningRow]:
    """Return one row a point. A point that failed its last measurement is left out.

    A finalist's first measurement is dropped: it was picked for being low, perhaps by luck.
    """
    by_point: dict[tuple[Scalar, ...], list[TuningRow]] = {}
    for row in history:
        by_point.setdefault(tuple(row[name] for name in parameters), []).append(row)
    variants = []
    for values, rows in by_point.items():
        if rows[-1]["status"] == "ok":
            good = [row for row in rows if row["status"] == "ok"]
            good = [row for row in good if row["stage"] == "finalist"] or good
            point = dict(zip(parameters, values, strict=True))
            medians = {k: v for k, v in median_row(good).items() if not k.startswith("predicted_")}
            variants.append(point | medians | point | {"measurements": len(good)})
    return variants


def winner(history: Sequence[TuningRow], parameters: Sequence[str], goal: Goal) -> TuningRow | None:
    """Return the best of the variants that were measured again, or failing that of all."""
    variants = variants_of(history, parameters)
    ranked = goal.ranked([row for row in variants if row["measurements"] > 1])
    return next(iter(ranked or goal.ranked(variants)), None)


def pareto_front(variants: Sequence[TuningRow]) -> list[TuningRow]:
    """Return the variants that no other beats in both time and energy, fastest first."""
    complete = [row for row in variants if min(row.get("runtime_s", 0), row.get("energy_j", 0)) > 0]
    front: list[TuningRow] = []
    for row in sorted(complete, key=lambda row: (row["runtime_s"], row["energy_j"])):
        if not front or row["energy_j"] < front[-1]["energy_j"]:
            front.append(row)
    return front
