"""Whether a column of energy is a counter, or holds the energy of each interval."""

import re
from typing import Literal

import numpy as np

from harness.core.arrays import Floats
from harness.tables.headers import fold

EnergyKind = Literal["counter", "interval"]

_NAMES: dict[EnergyKind, str] = {
    "interval": r"(^|_)(delta|diff|interval|increment|per_(sample|row))(_|$)",
    "counter": r"cumul|accum|counter|since_(boot|start|reset)|(joules|hours)_total",
}
# Chance seldom gives this many rises and no fall.
MIN_RISES = 3
# A value this many times its usual step is a running total.
LEVEL_RATIO = 50
# No computer draws this, so it rules out that a column holds the energy of each interval.
IMPOSSIBLE_W = 1e5


def kind_named(header: str) -> EnergyKind | None:
    """Return the kind that a header states."""
    return next((kind for kind, form in _NAMES.items() if re.search(form, fold(header))), None)


def kind_shown(joules: Floats, period_s: float) -> EnergyKind | None:
    """Return the kind that readings, in order of time, leave in no doubt."""
    steps = np.diff(joules)
    rises, falls = steps[steps > 0], np.flatnonzero(steps < 0)
    if len(joules) < 2:
        return "counter"  # it gives no watts either way
    moves = len(rises) + len(falls)
    if len(falls) >= max(2, moves / 4):
        return "interval"
    if not len(falls) and len(rises) >= MIN_RISES:
        return "counter"
    if np.median(joules) / period_s > IMPOSSIBLE_W:
        return "counter"
    if len(rises) < MIN_RISES:
        return None
    # A counter falls when it starts again, or by a fault that is small beside its level.
    step = np.median(rises)
    restarts = joules[falls + 1] < np.maximum(joules[falls] / 10, 2 * step)
    restarts &= joules[falls] > MIN_RISES * step
    dips = joules[falls] > LEVEL_RATIO * step
    return "counter" if (restarts | dips).all() and len(falls) <= max(1, moves / 8) else None


def counter_watts(time_s: Floats, joules: Floats) -> Floats:
    """Return a counter's watts from each rise to the next, or over all if it seldom rises."""
    changed = np.flatnonzero(np.diff(joules, prepend=np.nan) != 0)
    rises, spans_s = np.diff(joules[changed]), np.diff(time_s[changed])
    known = (rises > 0) & (spans_s > 0)
    if 0 < known.sum() < MIN_RISES:
        return np.array([rises[known].sum() / np.ptp(time_s)])
    return np.asarray(rises[known] / spans_s[known])
