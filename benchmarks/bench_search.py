"""Surrogates of variant spaces and the search, on measured tables.

The tables are our H100 variants, a GEMM on an RTX 4000 Ada (van der Vlugt et al.) and lrzip's
options (Weber, Kaltenecker et al.).
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, at_most, timed
from benchmarks.sizes import cost
from harness import train
from harness.tuning.replay import open_replay
from harness.tuning.search import Search
from harness.tuning.tuning import Goal
from tests.models.real import coverage_pct, scored
from tests.support import H100, harness, harness_json, shared

GEMM = "kt-gemm-rtx4000ada/tidy.parquet"
LU_POINTS = 666_312


def tables() -> dict[str, tuple[pd.DataFrame, int, float]]:
    """Return each table, its training size and the MAPE of the reference network on it."""
    return {
        "h100": (pd.read_csv(H100 / "variants.csv"), 100, 6.2),
        "kt-gemm": (pd.read_parquet(shared(GEMM)), 300, 11.3),
        "lrzip": (pd.read_parquet(shared("twins-lrzip/tidy.parquet")), 300, 23.3),
    }


def surrogates(seeds: range, thirds: bool) -> Iterator[Figure]:
    ratios = []
    for name, (table, size, reference) in tables().items():

        def trial(
            count: int, model: str, table: pd.DataFrame = table
        ) -> tuple[float, pd.DataFrame]:
            shuffled = (table.iloc[np.random.default_rng(s).permutation(len(table))] for s in seeds)
            splits = ((rows[:count], rows[count : count + 3000]) for rows in shuffled)
            errors, _, rows = zip(
                *(scored(s, "energy_j", "--model", model) for s in splits), strict=True
            )
            return float(np.mean(errors)), pd.concat(rows)

        error, rows = trial(size, "surrogate")
        ratios.append(error / reference)
        what, goal = f"surrogate on {name}, {size} points: MAPE", f"<= 0.95 of {reference}"
        yield Figure(what, error, "%", "tiwari", trial(size, "tiwari")[0], goal, ratios[-1] <= 0.95)
        yield Figure("  points inside its 90% interval", coverage_pct(rows, "energy_j"), "%")
        if thirds:
            error = trial(size // 3, "surrogate")[0]
            yield Figure(f"  with {size // 3} points", error, "%", goal=f"aim {reference}")
    mean = float(np.exp(np.log(ratios).mean()))
    what = "surrogate over the reference network: geometric mean"
    yield Figure(what, mean, "", goal="<= 0.60", met=mean <= 0.6)


def searches(seeds: range, scratch: Path) -> Iterator[Figure]:
    least_j = pd.read_parquet(shared(GEMM))["energy_j"].min()

    def excess_pct(strategy: str, budget: int) -> float:
        options = ["--replay", shared(GEMM), "--strategy", strategy, "--budget", budget]
        found = [harness_json("tune", *options, "--seed", s, cwd=scratch)["best"] for s in seeds]
        return 100 * float(np.mean([best["energy_j"] for best in found]) / least_j - 1)

    start_s = time.perf_counter()
    excess = excess_pct("guided", 100)
    replay_s = (time.perf_counter() - start_s) / len(seeds)
    what, goal = "tune on kt-gemm: above the optimum after 100", "<= 3; aim 2"
    yield Figure(what, excess, "%", "random", excess_pct("random", 100), goal, excess <= 3)
    yield Figure("  one replay, with its report", replay_s, "s")
    if len(seeds) > 5:
        yield Figure("  after 50", excess_pct("guided", 50), "%")
        yield Figure("  by the paper's procedure, after 100", excess_pct("paper", 100), "%")

    cpu_s = cost("tune", "--replay", shared(GEMM), "--budget", 500, cwd=scratch).cpu_s
    yield at_most("a replay of 500 measurements, with its report: CPU time", cpu_s, "s", 10)

    replay, stamps = open_replay(shared(GEMM), Goal()), []
    search = Search(replay, replay.measure, budget=100, noisy=False)
    search.on_batch = lambda history: stamps.append((len(history), time.perf_counter()))
    search.guided()
    slowest_s = float(np.diff([stamp for count, stamp in stamps if count >= 80]).max())
    what = "choosing the next point with up to 100 measured, at worst"
    yield Figure(what, slowest_s, "s", goal="< 0.3", met=slowest_s < 0.3)


def lu_points(count: int, seed: int) -> pd.DataFrame:
    """Return points of LU's 13 parameters, with made-up energies that serve only for timing."""
    rng = np.random.default_rng(seed)
    tiles = ["tj", *(f"{nest}_{tile}" for nest in ("solve", "mm") for tile in ("ti", "tj", "tk"))]
    points = pd.DataFrame(2 ** rng.integers(1, 11, (count, len(tiles))), columns=tiles)
    for tile in ("solve_ti", "solve_tj", "mm_ti", "mm_tj"):
        points[tile.replace("_t", "_u")] = np.minimum(
            2 ** rng.integers(4, size=count), points[tile] // 2
        )
    points["size"] = rng.integers(15, 23, count) * 100
    points["freq_mhz"] = rng.choice([1600, 1730, 1860, 2000, 2130, 2260, 2390], count)
    work = 1 + 4 / points[tiles].min(axis=1) + (points["mm_tj"] * points["mm_tk"] > 2**14)
    noise = rng.lognormal(0, 0.02, count)
    return points.assign(energy_j=work * points["size"] ** 3 / points["freq_mhz"] / 1e4 * noise)


def predictions(sizes: list[int], scratch: Path) -> Iterator[Figure]:
    points, saved = lu_points(LU_POINTS, 1).drop(columns="energy_j"), scratch / "lu.json"
    points.to_csv(scratch / "points.csv", index=False)
    for size in sizes:
        model = train(lu_points(size, 0), saved, target="energy_j", evaluate=False)
        paper = train(lu_points(size, 0), model="tiwari", target="energy_j", evaluate=False)
        own_s, paper_s = (timed(lambda m=m: m.predict(points)) for m in (model, paper))
        what = f"predicting {LU_POINTS:,} LU points from {size} measured"
        yield Figure(what, own_s, "s", "tiwari", paper_s, "<= 5", own_s <= 5)
        command = ["predict", saved, scratch / "points.csv", "--out", scratch / "out.csv"]
        whole_s = timed(lambda command=command: harness(*command))
        yield Figure("  by the command, CSV to CSV with intervals", whole_s, "s")


def measure(quick: bool) -> Iterator[Figure]:
    yield from surrogates(range(1 if quick else 3), thirds=not quick)
    with tempfile.TemporaryDirectory() as scratch:
        yield from searches(range(3 if quick else 15), Path(scratch))
        yield from predictions([300] if quick else [300, 1600], Path(scratch))
