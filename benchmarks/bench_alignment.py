"""How well meters are lined up with their nodes, and how exact the energy of a run is."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.figures import Figure, at_least, at_most
from harness.dataset.build import build_dataset
from tests.dataset import merges, trials
from tests.dataset.recordings import h100, h100_cut, h100_energy_errors_pct, write_h100
from tests.support import ROOT

PLANS = (trials.short_patterns, trials.one_run, trials.one_code, trials.five_slots)
STRANGERS = ("flat", "noise", "other load", "wandering")
WRONG_S = 0.5


def measure(quick: bool) -> Iterator[Figure]:
    yield from _h100()
    yield from _h100_cuts()
    yield from _trials(200 if quick else 1000)
    kinds = ("each run", "both ends", "evenly spaced")
    drifts = [
        trials.drift_trial(seed, kind)[1] for kind in kinds for seed in range(1 if quick else 5)
    ]
    yield at_most("Simulated, 200 ppm over six hours: worst error", np.abs(drifts).max(), "ppm", 20)
    if (ROOT.parent / "shared/data/xu3-cbench").is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            share = min(map(merges.share_within_one_sample, merges.unpack(Path(scratch))))
        yield at_least(
            "xu3-cbench (Nikov): rows within one sample of his merge", 100 * share, "%", 99
        )
        yield from _gemini()


def _h100() -> Iterator[Figure]:
    frames, rows = h100(), []
    for first, offset_s in enumerate(np.linspace(-14 * 3600, 14 * 3600, 20)):
        with tempfile.TemporaryDirectory() as scratch:
            dataset = build_dataset(write_h100(Path(scratch), frames, first, offset_s))
            errors_pct = np.abs(h100_energy_errors_pct(frames, dataset.runs))
        found = dataset.metadata.alignment[0]
        middle_s = found.lag_s + found.window_s / 2 - offset_s
        rows.append([found.window_s - 1, middle_s - 0.56, np.median(errors_pct), errors_pct.max()])
    window_s, middle_s, median_pct, worst_pct = np.abs(rows).max(axis=0)
    where = "h100 at 1 Hz, worst of 20 starting rows and offsets to ±14 h"
    yield at_most(f"{where}: window's error", window_s, "s", 0.15)
    yield at_most(f"{where}: error of the window's middle", middle_s, "s", 0.1)
    yield at_most(f"{where}: median error of a run's energy", median_pct, "%", 1)
    yield at_most(f"{where}: largest error of a run's energy", worst_pct, "%", 3)


def _h100_cuts() -> Iterator[Figure]:
    frames, errors_s = h100(), []
    for repetition, first in itertools.product((1, 2), range(20)):
        with tempfile.TemporaryDirectory() as scratch:
            path = write_h100(Path(scratch), h100_cut(frames, repetition), first)
            found = build_dataset(path).metadata.alignment[0]
        lags_s = np.array([found.lag_s - 0.06, found.lag_s + found.window_s / 2 - 0.56])
        errors_s.append(np.abs(lags_s).max() if found.fitted else np.inf)
    yield at_most(
        "h100 at 1 Hz, worst of 40 cuts to one repetition: lag's error", max(errors_s), "s", 0.1
    )


def _gemini() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        unmoved, *moved = (
            merges.gemini_runs(Path(scratch, str(moved_s)), moved_s).energy_j.to_numpy()
            for moved_s in (0, 10, 3600)
        )
    what = "g5k-gemini (Jay et al.), its wattmeter moved by 10 s and 1 h: largest change of energy"
    yield at_most(what, 100 * np.abs(np.array(moved) / unmoved - 1).max(), "%", 0.2)


def _trials(count: int) -> Iterator[Figure]:
    results = np.abs([trials.trial(10_000 + n, PLANS[n % len(PLANS)]) for n in range(count)])
    lag_s, middle_s, uncertainty_s = results[~np.isnan(results[:, 0])].T
    where = f"{count} simulated 1 Hz meters, 0 to 15 s off"
    yield at_least(f"{where}: accepted", 100 * len(lag_s) / count, "%", 99)
    yield at_most(f"{where}: wrong matches accepted", np.sum(middle_s > WRONG_S), "", 0)
    yield at_most(
        f"{where}: 95th percentile of the lag's error", np.quantile(lag_s, 0.95), "s", 0.1
    )
    covered_pct = 100 * float(np.mean(lag_s <= uncertainty_s))
    yield Figure(
        f"{where}: truth within the 95% interval",
        covered_pct,
        "%",
        goal="about 95",
        met=92 <= covered_pct <= 98,
    )
    fooled = sum(
        trials.stranger(10_000 + n, STRANGERS[n % len(STRANGERS)], PLANS[n % len(PLANS)])
        is not None
        for n in range(count)
    )
    yield at_most(f"{count} simulated meters that never saw the pattern: accepted", fooled, "", 0)
