"""Simulated alignments with a known truth, in memory."""

import numpy as np

from harness.core import sync
from harness.core.journal import Phase
from harness.dataset.channels import judge_and_align
from harness.dataset.options import Options
from harness.dataset.schedule import Schedule
from harness.dataset.signals.raw import raw_channel_of
from tests.dataset.recordings import Load, channel, entries_of

FIVE_SLOTS = [("sync_high" if slot % 2 else "sync_low", 6.0) for slot in range(5)]


def align(load, stamp_s, watts, counters=None, imported=True, **declared):
    """Return the meter's alignment, or None if it is refused."""
    series = [raw_channel_of(channel(**declared), stamp_s, watts)]
    if counters:
        series += [raw_channel_of(c, counters[0], values) for c, values in counters[1].items()]
    phases = [entry for entry in entries_of(load.events) if isinstance(entry, Phase)]
    schedule = Schedule(sorted(phases, key=lambda phase: phase.start_ns))
    clocks = "apart" if imported else "shared"
    found = judge_and_align(series, ["wall_w"], schedule, Options(), clocks)[0].alignment[0]
    return found if found.fitted else None


def short_patterns(rng, gain_w):
    return Load().campaign(rng, rng.integers(3, 12), gain_w)


def one_run(rng, gain_w):
    return Load().campaign(rng, 1, gain_w)


def one_code(rng, gain_w):
    return Load().pattern(sync.full_pattern(1), gain_w).add(rng.uniform(10, 60), 70, "run", "w")


def five_slots(rng, gain_w):
    """The pattern of expetator, before and after a run."""
    load = Load().pattern(FIVE_SLOTS, gain_w).add(rng.uniform(10, 60), 70, "run", "w")
    return load.pattern(FIVE_SLOTS, gain_w)


def trial(seed, plan=short_patterns, window_s=1.0, offset_s=15.0, noise=(0.005, 0.05), **more):
    """Return the lag's error, the middle's, and the stated uncertainty; NaN if refused."""
    rng = np.random.default_rng(seed)
    gain_w = rng.uniform(20, 120)
    load, lag_s = plan(rng, gain_w), rng.uniform(0, offset_s)
    noise_w = gain_w * rng.uniform(*noise)
    meter = load.meter(rng, lag_s, window_s, noise_w=noise_w, jitter_s=0.005)
    if (found := align(load, *meter, **more)) is None:
        return np.nan, np.nan, np.nan
    error_s = found.lag_s - lag_s
    return error_s, error_s + (found.window_s - window_s) / 2, found.uncertainty_s


def stranger(seed, kind, plan=short_patterns, **more):
    """Return the alignment of a meter that never saw the pattern."""
    rng = np.random.default_rng(seed)
    load = plan(rng, 60.0)
    other = Load()
    while other.knots_s[-1] < load.knots_s[-1]:
        other.add(rng.uniform(4, 20), rng.uniform(0, 90) * (kind == "other load"))
    stamp_s, watts = other.meter(rng, rng.uniform(0, 3), noise_w=float(kind != "flat"))
    if kind == "wandering":
        watts = (watts + np.cumsum(rng.normal(0, 3, len(watts)))).round(1)
    return align(load, stamp_s, watts, **more)


def drift_trial(seed, patterns, drift_ppm=200):
    """Return the errors of lag and drift over six hours."""
    rng = np.random.default_rng(seed)
    load = Load()
    if patterns == "each run":
        load.campaign(rng, 70, run_s=(200, 400))
    elif patterns == "both ends":
        load.pattern(sync.full_pattern(1), 60)
        for run in range(72):
            load.add(300, rng.uniform(0, 90), "run", "w", run + 1)
        load.pattern(sync.full_pattern(1), 60)
    else:
        for run in range(360):
            load.pattern(sync.short_pattern(1, 0), 60, "w", run + 1)
            load.add(54.35, rng.uniform(20, 90), "run", "w", run + 1)
    lag_s = rng.uniform(0, 15)
    found = align(load, *load.meter(rng, lag_s, drift=drift_ppm / 1e6, jitter_s=0.005))
    return (found.lag_s - lag_s, found.drift_ppm - drift_ppm) if found else (np.nan, np.nan)
