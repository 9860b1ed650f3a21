import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.tuning.replay import Replay, open_replay
from harness.tuning.search import Search
from harness.tuning.tuning import Goal, pareto_front, winner
from tests.support import shared

TILES = [2**n for n in range(1, 11)]


class Tiles:
    """Ten tiles and a clock: 7e10 points, of which those with t0 <= t1 are valid."""

    axes = {**{f"t{n}": TILES for n in range(10)}, "mhz": list(range(1200, 2500, 200))}

    def sample(self, count, seed):
        rng = np.random.default_rng(seed)
        columns = [rng.choice(values, 3 * count).tolist() for values in self.axes.values()]
        points = (dict(zip(self.axes, row, strict=True)) for row in zip(*columns, strict=True))
        return list(itertools.islice(filter(self.valid, points), count))

    def valid(self, point):
        return point["t0"] <= point["t1"]


def outcomes(point):
    misfit = sum(math.log2(point[name] / 32) ** 2 for name in ("t0", "t1", "t2")) / 20
    return {
        "runtime_s": (1 + misfit) * 1000 / point["mhz"],
        "power_w": 20 + (point["mhz"] / 400) ** 3,
    }


def grid():
    points = [
        {"t0": a, "t1": b, "t2": 32, "mhz": mhz}
        for a, b, mhz in itertools.product(TILES, TILES, Tiles.axes["mhz"])
    ]
    return pd.DataFrame([point | outcomes(point) for point in points])


def replayed(table, **options):
    replay = Replay(table, ["t0", "t1", "t2", "mhz"], "simulated")
    return Search(replay, replay.measure, noisy=False, **options)


def best_of(search):
    return winner(search.history, list(search.space.axes), search.goal)


def test_a_huge_noisy_space_with_failures_is_searched_in_batches_within_the_budget():
    rng, sizes = np.random.default_rng(0), []

    def measure(chosen):
        points = [each.point for each in chosen]
        sizes.append(len(points))
        return [
            {"status": "failed", "message": "no"}
            if point["t3"] == 1024
            else {k: v * rng.lognormal(0, 0.01) for k, v in outcomes(point).items()}
            for point in points
        ]

    search = Search(Tiles(), measure, Goal("runtime_s"), budget=70, batch=4, pool_size=1000)
    search.guided()
    history = pd.DataFrame(search.history)
    assert len(history) == 70
    assert max(sizes[1:-1]) == 4
    assert (history["t0"] <= history["t1"]).all()
    assert ((history["status"] == "failed") == (history["t3"] == 1024)).all()
    assert not history.query("stage != 'finalist'").duplicated(list(Tiles.axes)).any()
    assert best_of(search)["measurements"] == 3
    assert outcomes(best_of(search))["runtime_s"] < 1.12 * 1000 / 2400


def test_a_lucky_measurement_does_not_win():
    replay, seen = Replay(grid()[:20], ["t0", "t1", "t2", "mhz"], "simulated"), Counter()

    def measure(chosen):
        for point in (each.point for each in chosen):
            seen[key := tuple(point.values())] += 1
            lucky = len(seen) == 1 and seen[key] == 1
            yield {"runtime_s": 1e-3} if lucky else outcomes(point)

    search = Search(replay, lambda points: list(measure(points)), Goal("runtime_s"), budget=30)
    search.random()
    assert best_of(search)["runtime_s"] == grid()[:20]["runtime_s"].min()


@pytest.mark.parametrize(
    ("goal", "mhz"),
    [
        (Goal("energy_j"), 1200),
        (Goal("edp_js"), 1400),
        (Goal("runtime_s", power_cap_w=120), 1800),
        (Goal("power_w", slowdown_pct=25), 2000),
    ],
)
def test_each_goal_has_its_own_winner(goal, mhz):
    search = replayed(grid(), goal=goal, budget=50)
    search.guided()
    assert best_of(search)["mhz"] == mhz
    assert {best_of(search)["t0"], best_of(search)["t1"]} <= {16, 32, 64}


@pytest.mark.parametrize("strategy", ["guided", "paper"])
def test_no_row_is_read_before_it_is_measured(strategy, tmp_path):
    def history(table):
        table.to_csv(tmp_path / "table.csv", index=False)
        replay = open_replay(tmp_path / "table.csv", Goal())
        search = Search(replay, replay.measure, budget=25, noisy=False)
        getattr(search, strategy)()
        return pd.DataFrame(search.history)

    table, key = grid(), ["t0", "t1", "mhz"]
    first = history(table)
    unread = ~table.set_index(key).index.isin(first.set_index(key).index)
    table.loc[unread, ["runtime_s", "power_w"]] = np.random.default_rng(0).random((unread.sum(), 2))
    pd.testing.assert_frame_equal(history(table), first)


def test_the_papers_procedure_measures_both_predicted_extremes():
    search = replayed(grid(), budget=60)
    search.paper()
    stages = pd.DataFrame(search.history).groupby("stage")["energy_j"]
    assert stages.size().to_dict() == {"highest": 10, "lowest": 10, "random": 40}
    assert stages.max()["lowest"] < stages.median()["random"] < stages.min()["highest"]


@pytest.mark.parametrize("rows", [1, 2, 14])
def test_a_space_smaller_than_the_budget_is_measured_once(rows):
    search = replayed(grid()[:rows])
    search.guided()
    assert len(search.history) == rows


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), max_size=20))
def test_the_front_is_exactly_what_nothing_beats(pairs):
    front = pareto_front([{"runtime_s": t, "energy_j": e} for t, e in pairs])
    unbeaten = {
        a for a in pairs if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in pairs)
    }
    assert [(row["runtime_s"], row["energy_j"]) for row in front] == sorted(unbeaten)


@pytest.mark.system
def test_a_real_space_is_searched_to_within_three_percent():
    path, found = shared("kt-gemm-rtx4000ada/tidy.parquet"), []
    for seed in range(4):
        replay = open_replay(path, Goal())
        search = Search(replay, replay.measure, seed=seed, noisy=False)
        search.guided()
        found.append(best_of(search)["energy_j"])
    assert np.mean(found) < 1.03 * pd.read_parquet(path)["energy_j"].min()


@pytest.mark.parametrize("strategy", ["guided", "random"])
@pytest.mark.parametrize("stop", [4, 15, 20])
def test_a_search_that_is_cut_anywhere_goes_on_without_repeating(strategy, stop):
    measured = []

    def measure(chosen):
        for each in chosen:
            measured.append((each, outcomes(each.point)))
            if len(measured) == stop:
                raise KeyboardInterrupt
        return [row for _, row in measured[-len(chosen) :]]

    with pytest.raises(KeyboardInterrupt):
        getattr(Search(Tiles(), measure, budget=24, batch=4, pool_size=200), strategy)()
    search = Search(Tiles(), measure, budget=24, batch=4, pool_size=200)
    search.restore(measured)
    getattr(search, strategy)()
    counts = Counter(str(each.point) for each, _ in measured)
    assert len(search.history) == 24 and sorted(counts.values()) == [1] * 15 + [3] * 3


def test_the_pareto_strategy_finds_the_whole_front():
    table = grid().eval("energy_j = runtime_s * power_w")
    search = replayed(table, budget=45)
    search.pareto()
    found, true = (
        {(row["t0"], row["t1"], row["mhz"]) for row in pareto_front(rows)}
        for rows in (search.history, table.to_dict("records"))
    )
    assert len(true) > 4 and len(found & true) >= len(true) - 1


def test_the_search_leaves_a_method_whose_best_is_not_the_best():
    methods = ["LZMA", "LZMA2", "PPMd", "BZip2", "Deflate"]
    table = pd.read_parquet(shared("twins-7z/tidy.parquet"))
    table = table.assign(method=table[methods].idxmax(axis=1)).drop(columns=methods)
    names = [name for name in table if name not in ("runtime_s", "power_w", "energy_j")]
    replay = Replay(table, names, "measured")
    search = Search(replay, replay.measure, seed=4, noisy=False, pool_size=20_000)
    search.guided()
    assert best_of(search)["method"] == "LZMA2"
