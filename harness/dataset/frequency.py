"""Whether the cores really held a pinned frequency. The kernel may accept it and do otherwise."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from harness.core.arrays import Floats, Indices
from harness.core.notes import Note
from harness.dataset.aligned_node import AlignedNode
from harness.dataset.schedule import ScheduledRun
from harness.dataset.solutions import StepSpans

PINNED = "freq_read_back_mhz"
TOLERANCE = 0.05
# A core that is less busy reports a low or an old clock, whatever it is pinned to.
BUSY_PCT = 50


def unheld_frequencies(
    node: AlignedNode, runs: Sequence[ScheduledRun], spans: StepSpans
) -> list[Note | None]:
    """Return, for each run, how the cores left their pinned frequency; None if they did not.

    The busy cores' readings decide. Where no core was busy, a run is at fault only if every core
    read too high, since an idle core may well read low.
    """
    pinned_mhz = np.array([_pinned_mhz(run, node.name) for run in runs])
    if np.isnan(pinned_mhz).all() or not len(spans.owner):
        return [None] * len(runs)
    may_boost = np.array([run.start.parameters.get("boost") is True for run in runs])
    busy_count, busy_mhz, busy_error = np.zeros((3, len(runs)))
    lowest_mhz = np.full(len(runs), np.nan)
    for owner, clock_mhz, load_pct in _core_readings(node, spans):
        error = clock_mhz / pinned_mhz[owner] - 1
        error = np.where(may_boost[owner], np.maximum(-error, 0), np.abs(error))
        busy = load_pct >= BUSY_PCT
        busy_count += np.bincount(owner[busy], minlength=len(runs))
        busy_mhz += np.bincount(owner[busy], clock_mhz[busy], len(runs))
        busy_error += np.bincount(owner[busy], error[busy], len(runs))
        np.fmin.at(lowest_mhz, owner, clock_mhz)
    too_high = (lowest_mhz > (1 + TOLERANCE) * pinned_mhz) & ~may_boost
    unheld = np.where(busy_count > 0, busy_error > TOLERANCE * busy_count, too_high)
    seen_mhz = np.where(busy_count > 0, busy_mhz / np.maximum(busy_count, 1), lowest_mhz)
    return [
        Note("frequency_not_held", {"pinned_mhz": float(pinned), "seen_mhz": float(seen)})
        if fault
        else None
        for fault, pinned, seen in zip(unheld, pinned_mhz, seen_mhz, strict=True)
    ]


def _pinned_mhz(run: ScheduledRun, node: str) -> float:
    metrics = run.end.metrics.get(node, {}) if run.end else {}
    pinned = metrics.get(PINNED)
    return pinned if isinstance(pinned, int | float) and pinned > 0 else np.nan


def _core_readings(node: AlignedNode, spans: StepSpans) -> Iterator[tuple[Indices, Floats, Floats]]:
    """Yield each core's readings within the spans: their owners, the clock and the core's load."""
    signals, order = node.signals, np.argsort(spans.start_s)
    named = (re.fullmatch(r"(cpu\d+)_(busy|freq)_mhz", name) for name in signals)
    for core in sorted({found[1] for found in named if found}):
        # The registers tell what the core did, and cpufreq may only tell what was asked of it.
        clock = signals.get(f"{core}_busy_mhz") or signals[f"{core}_freq_mhz"]
        load = signals.get(f"{core}_c0_pct") or signals.get(f"{core}_util_pct")
        readings = clock.readings(spans.start_s.min(), spans.end_s.max())
        end_s = clock.to_node(readings.stamp_s)
        start_s = end_s - clock.period_s
        span = order[(np.searchsorted(spans.start_s[order], start_s, "right") - 1).clip(min=0)]
        inside = (start_s >= spans.start_s[span]) & (end_s <= spans.end_s[span])
        load_pct = np.full(inside.sum(), np.nan)
        if load is not None:
            load_pct = load.means(start_s[inside], end_s[inside])
        yield spans.owner[span[inside]], readings.values[inside], load_pct
