"""Comparisons and regions against a simulated truth; and how long `measure` takes, live."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import harness
from benchmarks.figures import Figure, at_least, at_most
from harness.core.journal import SessionEnd, SessionStart
from tests.campaign.counter_node import counting
from tests.dataset import comparisons
from tests.testbed import journal

NODE = 'emulate = true\n[[node]]\nname = "a"\nhost = "local"\ncores = 1\n'
ONE_HZ = NODE + '[[meter]]\ndriver = "wattsup"\n'
TEN_HZ = (
    NODE + '[[meter]]\ndriver = "ipmi"\nperiod_s = 0.1\nemulator = { lag_s = 0, window_s = 0.1 }\n'
)
PROGRAMS = [f"timeout {length_s} sh -c 'while :; do :; done'; true" for length_s in (0.2, 0.22)]


def intervals(count: int) -> Iterator[Figure]:
    """Half of the comparisons are of equal programs."""
    for period_s in (1.0, 0.1):
        for drifts in (False, True):
            case = f"{1 / period_s:g} Hz, {'drifting' if drifts else 'steady'}"
            (held, _), (held_equal, differs) = (
                comparisons.comparison_rates(
                    range(equal, count, 2), period_s, equal=bool(equal), drifts=drifts
                )
                for equal in (0, 1)
            )
            yield at_least(f"{case}: intervals that hold", (held + held_equal) / 2, "%", 92)
            yield at_most(f"{case}: equal programs called different", differs, "%", 7)


def regions(folder: Path, count: int, beside_s: float) -> Iterator[Figure]:
    """Unnamed work of up to `beside_s` comes just before each repetition, and just after it."""
    errors, halves = np.zeros((2, count))
    for seed in range(count):
        before_s, after_s = np.random.default_rng(seed).uniform(0, beside_s, 2)
        design = {"nested": seed % 2, "before_s": before_s, "after_s": after_s}
        truth_j, found = comparisons.short_regions(folder / f"{beside_s}-{seed}", seed, **design)
        errors[seed] = abs(found["energy_j"]["solve"] / truth_j - 1)
        halves[seed] = found["energy_ci_j"]["solve"] / truth_j
    what, worst_pct = "worst error of a 0.3 s region at 1 Hz", 100 * float(np.nanmax(errors))
    if beside_s:
        yield Figure(f"{what}, beside up to {beside_s:g} s of unnamed work", worst_pct, "%")
    else:
        yield at_most(what, worst_pct, "%", 5)
    yield at_least("its intervals that hold", 100 * np.mean(errors <= halves), "%", 92)


def alignment(count: int) -> Iterator[Figure]:
    auto_ms, each_ms = (
        1000
        * np.sqrt(np.mean([comparisons.paced_alignment(n, mode)[0] ** 2 for n in range(count)]))
        for mode in ("auto", "each")
    )
    beside = 'sync = "each"'
    yield Figure("lag's error", auto_ms, "ms", beside, each_ms, "no more", auto_ms <= each_ms)


def resolving(folder: Path, what: str, limit_s: float) -> Figure:
    start_s = time.monotonic()
    argv = [sys.executable, "-m", "harness", "measure", "--json", *PROGRAMS]
    said = subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True).stdout
    took_s, row = time.monotonic() - start_s, json.loads(said)["workloads"][1]
    found = f"{row['ratio_low']:.3f} to {row['ratio_high']:.3f} in {row['runs']} runs"
    is_met = took_s <= limit_s and row["ratio_low"] > 1
    return Figure(f"10% on {what} ({found})", took_s, "s", goal=f"{limit_s:g} s", met=is_met)


def overhead(folder: Path, what: str, limit_s: float) -> Figure:
    """All of the recording that is not a run counts, the patterns too."""
    options = {"lab": folder / "lab.toml", "out": folder / "c", "warmup": False, "model": False}
    result = harness.run_campaign("command", command=["sleep", "2"], repeat=20, **options)
    [start], [end] = (journal(result.directory, kind) for kind in (SessionStart, SessionEnd))
    added_s = (end.t_ns - start.t_ns) / 1e9 - result.dataset.runs["duration_s"].sum()
    return at_most(f"time added to each of 20 runs, {what}", added_s / 20, "s", limit_s)


def live(folder: Path) -> Iterator[Figure]:
    (folder / "lab.toml").write_text(TEN_HZ)
    yield resolving(folder, "an emulated 10 Hz meter", 30)
    (folder / "lab.toml").write_text(ONE_HZ)
    yield overhead(folder, "emulated 1 Hz meter", 4)
    with counting(own := folder / "own", campaign=""):
        yield resolving(own, "a stand-in for RAPL", 10)
        yield overhead(own, "a stand-in for RAPL", 1)


def measure(quick: bool) -> Iterator[Figure]:
    yield from intervals(50 if quick else 1000)
    yield from alignment(20 if quick else 100)
    with tempfile.TemporaryDirectory() as folder:
        for beside_s in (0, 0.1, 0.6):
            yield from regions(Path(folder), 10 if quick else 100, beside_s)
        if not quick:
            yield from live(Path(folder))
