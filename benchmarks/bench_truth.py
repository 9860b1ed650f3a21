"""Whether a run that is `ok` is right, on generated recordings and emulated campaigns."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.figures import Figure, at_least, at_most
from tests.campaign.meter_faults import campaign
from tests.dataset import truth

# The rules were worked out on lower seeds, so these are new to them.
FIRST_SEED = 11_000_000
LIVE_FAULTS = ("", "stale", "unplug", "stale", "freeze")


def measure(quick: bool) -> Iterator[Figure]:
    count = 200 if quick else 2000
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        runs = pd.concat(pool.map(_scored, range(FIRST_SEED, FIRST_SEED + count), chunksize=10))
    where, answered = f"{count} simulated recordings", runs[runs.answered]
    clean, faulty = runs[runs.fault == ""], runs[runs.fault != ""]
    yield Figure(f"{where}: runs with an energy", len(answered), f"of {len(runs)}")
    yield at_most(f"{where}: wrong", 1000 * answered.wrong.mean(), "in 1,000", 1)
    wrong = faulty[faulty.wrong]
    yield at_most(
        f"{where}: wrong because of a fault", sum(map(_is_to_blame, wrong.index, wrong.seed)), "", 0
    )
    yield at_least(f"{where}: clean runs answered", 100 * clean.answered.mean(), "%", 99)
    untouched = faulty[~faulty.touched]
    yield at_least(f"{where}: untouched runs answered", 100 * untouched.answered.mean(), "%", 90)
    held_pct = 100 * answered.held.mean()
    yield Figure(
        f"{where}: truth in the 95% interval",
        held_pct,
        "%",
        goal="92 to 99",
        met=92 <= held_pct <= 99,
    )
    yield from _campaigns(2 if quick else 20)


def _scored(number: int) -> pd.DataFrame:
    return _score(truth.nth(number))


def _score(trial: truth.Trial) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        return truth.score(trial, truth.imported_runs(trial, Path(scratch)))


def _is_to_blame(row: int, number: int) -> bool:
    """Return whether a wrong run is right in the same recording without its fault."""
    sound = truth.generate(number, counter=truth.nth(number).design["counter"])
    return not _score(sound).wrong[row]


def _campaigns(count: int) -> Iterator[Figure]:
    rng, found = np.random.default_rng(0), []
    for number in range(count):
        kind = LIVE_FAULTS[(number + 1) % len(LIVE_FAULTS)]
        faults = [(kind, round(rng.uniform(5, 30), 1), round(rng.uniform(3, 15), 1))] * bool(kind)
        with tempfile.TemporaryDirectory() as scratch:
            lag_s = round(rng.uniform(0, 1.2), 2)
            found.append(campaign(Path(scratch), faults, repeat=3, lag_s=lag_s, status=None)[0])
    runs = pd.concat(found)
    answered = runs[(runs.status == "ok") & ~runs.suspect & runs.energy_j.notna()]
    error_j = (answered.energy_j - answered.true_j).abs()
    wrong = (error_j > 0.03 * answered.true_j) & (error_j > 2 * answered.energy_uncertainty_j)
    where = f"{count} emulated campaigns, most with a stuck, silent or unplugged meter"
    yield Figure(f"{where}: runs with an energy", len(answered), f"of {len(runs)}")
    yield at_most(f"{where}: wrong", wrong.sum(), "", 0)
    yield Figure(f"{where}: largest error", 100 * (error_j / answered.true_j).max(), "%")
