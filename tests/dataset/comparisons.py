"""Simulated comparisons and regions with a known truth, paced as the live commands pace them."""

import numpy as np

from harness.campaign.pacing import Pacing
from harness.campaign.runner import MIN_REPETITIONS
from harness.campaign.timing import READINGS_A_COMPARED_RUN
from harness.core.journal import Phase
from harness.dataset.build import build_dataset
from harness.dataset.channels import judge_and_align
from harness.dataset.options import Options
from harness.dataset.ratios import SampleMean, are_known, ratio
from harness.dataset.regions import regions
from harness.dataset.schedule import Schedule
from harness.dataset.signals.energy import total_energy
from harness.dataset.signals.raw import raw_channel_of
from tests.dataset.recordings import T0, Load, channel, entries_of, write
from tests.dataset.trials import align

MAX_REPEAT = 10


def comparison(seed, period_s, *, equal, drifts):
    """Return the true ratio of two programs' energies, and the one that `measure` would give.

    The meter is judged, aligned and integrated anew at each repetition, as the command does.
    """
    rng = np.random.default_rng(seed)
    pacing, load = Pacing("auto", period_s), Load()
    start_s, extra_w = np.full(2, rng.uniform(0.1, 0.5)), np.full(2, rng.uniform(30, 90))
    if not equal:
        start_s[1] *= rng.uniform(0.5, 1.5)
        extra_w[1] *= rng.uniform(0.7, 1.3)
    scatter, runs, marks = rng.uniform(0.002, 0.04), [], []
    load.pattern(pacing.opening(8, is_long=False), 60)
    for repetition in range(1, MAX_REPEAT + 1):
        for which in rng.permutation(2):
            one_s = start_s[which] * (1 + rng.normal(0, scatter))
            rounds = np.ceil(max(1, READINGS_A_COMPARED_RUN * period_s) / one_s)
            load.add(rounds * one_s, extra_w[which], "run", "AB"[which], repetition)
            runs.append((which, rounds, *load.knots_s[-2:]))
            load.add(pacing.rest_s(len(runs)), 0, "idle", "AB"[which], repetition).add(0.05)
        if repetition >= MIN_REPETITIONS:
            load.add(0.5)  # for the analysis, and the rest after it
            marks.append((len(runs), len(load.events), load.knots_s[-1]))
            load.add(pacing.rest_s(0))
    lag_s = rng.uniform(0, 1) * period_s
    stamp_s, watts = load.meter(rng, lag_s, period_s, period_s, rng.uniform(0.2, 2), 0, 0.002)
    # Up to a tenth of the idle power over the longest comparison, with a swing on top.
    share = (stamp_s - T0) / (stamp_s[-1] - T0)
    swing = np.sin(2 * np.pi * (share * rng.uniform(1, 3) + rng.uniform()))
    drift_w = drifts * (rng.uniform(-10, 10) * share + rng.uniform(0, 2) * swing)
    watts = (watts + drift_w).round(1)
    described = channel(period_s=period_s, kind="mean")
    for count, events, now_s in marks:
        raw = raw_channel_of(described, stamp_s[stamp_s < now_s], watts[stamp_s < now_s])
        phases = [e for e in entries_of(load.events[:events]) if isinstance(e, Phase)]
        schedule = Schedule(sorted(phases, key=lambda phase: phase.start_ns))
        aligned = judge_and_align([raw], ["wall_w"], schedule, Options(), "shared")[0]
        which, rounds, first_s, last_s = np.array(runs[:count]).T
        energy = total_energy([aligned.signals["wall_w"]], first_s, last_s)
        each_j, doubt_j = energy.energy_j / rounds, energy.uncertainty_j / rounds
        own = [(which == number) & np.isfinite(each_j) for number in (0, 1)]
        means = [SampleMean.of(each_j[rows], doubt_j[rows]) for rows in own]
        if are_known(means, 5.0, MIN_REPETITIONS):
            break
    true_j = start_s * (load.idle_w + drift_w[stamp_s < now_s].mean() + extra_w)
    return true_j[1] / true_j[0], ratio(means[1], means[0])


def comparison_rates(seeds, period_s, *, equal, drifts):
    """Return the percentages of intervals that hold the truth, and that leave out 1."""
    found = [comparison(seed, period_s, equal=equal, drifts=drifts) for seed in seeds]
    held = [result.low <= truth <= result.high for truth, result in found]
    return 100 * np.mean(held), 100 * np.mean([result.differs for _, result in found])


def paced_alignment(seed, mode, runs=20):
    """Return the error of a 1 Hz meter's middle, and the time added to each run."""
    rng = np.random.default_rng(seed)
    pacing, load, gain_w, own_s = Pacing(mode, 1.0), Load(), rng.uniform(20, 120), 0.0
    load.pattern(pacing.opening(runs, is_long=False), gain_w)
    for number in range(runs):
        load.pattern(pacing.before_run(number, 0), gain_w, f"w{number}")
        load.add(run_s := rng.uniform(8, 20), rng.uniform(20, 90), "run", f"w{number}")
        load.add(pacing.rest_s(number), 0, "idle", f"w{number}").add(0.1)
        own_s += run_s
    load.pattern(pacing.closing(runs, is_long=False), gain_w)
    lag_s = rng.uniform(0, 3)
    meter = load.meter(rng, lag_s, noise_w=gain_w * rng.uniform(0.005, 0.05), jitter_s=0.005)
    found = align(load, *meter, imported=False)
    error_s = found.lag_s - lag_s + (found.window_s - 1) / 2 if found else np.nan
    return error_s, (load.knots_s[-1] - T0 - own_s) / runs


def short_regions(
    path, seed, count=40, pause_s=(0.3, 2.5), noise_w=1.0, nested=False, before_s=0, after_s=0
):
    """Return the true joules of a 0.3 s region on a 1 Hz meter, and the regions that are found.

    They are `nested` in a phase of the whole run, as a monitor's are, or else alternate with one.
    Work with no name of its own lasts `before_s` before each repetition, and `after_s` after it.
    """
    rng = np.random.default_rng(seed)
    pacing, load, extra_w = Pacing("auto", 1.0), Load(), rng.uniform(30, 90)
    load.pattern(pacing.opening(20, is_long=False), 60)
    between, first_s = None if nested else "wait", load.knots_s[-1]
    for _ in range(count):
        load.add(rng.uniform(*pause_s), 0, between, "w")
        steps = (before_s, 60, between), (0.3, extra_w, "solve"), (after_s, 60, between)
        for length_s, watts, name in steps:
            if length_s:
                load.add(length_s, watts, name, "w")
    load.add(1.5, 0, between, "w")
    if nested:
        load.events.append((first_s, load.knots_s[-1], "w", 1, "monitor"))
    load.add(2, 0, "idle", "w").pattern(pacing.closing(20, is_long=False), 60)
    stamp_s, watts = load.meter(rng, rng.uniform(0, 1), noise_w=noise_w, jitter_s=0.005)
    streams = {"meter": (stamp_s, {channel(kind="mean"): watts})}
    found = regions(build_dataset(write(path, streams, entries_of(load.events), "campaign")))
    return 0.3 * (load.idle_w + extra_w), found.set_index("region")
