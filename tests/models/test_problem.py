"""What is learnt from, what is held out, and how it is scored."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import train
from harness.core.errors import ConfigError, DataError
from harness.dataset.metadata import Column, Metadata
from harness.dataset.store import Dataset
from harness.models.inputs import history
from harness.models.inputs.problem import build_problem
from harness.models.scoring import cases, splits
from harness.models.scoring.scores import score
from tests.models.planted import campaign


def test_outcomes_copies_and_labels_are_never_features_unless_named():
    frame = campaign()
    wobble = np.sin(np.arange(len(frame)))
    leaks = {
        "bmc_w": frame["power_w"] * 0.5 + 3 * wobble,
        "PSU1_Total_Power": wobble,
        "current_a": wobble,
        "energy_j": frame["power_w"].cumsum(),
        "runtime_s": wobble,
        "obs_temperature": wobble,
        "sensor7": frame["power_w"] + 0.2 * wobble,
        "milli": np.where(frame.index % 50, 1000 * frame["power_w"], 0),
        "timestamp": frame["time_s"],
    }
    problem = build_problem(frame.assign(**leaks, flat=1, nothing=np.nan, remark="a"))
    assert set(problem.task.features) == set(frame.columns[4:-1])
    assert set(problem.left_out) == {*leaks, "flat", "nothing", "remark"}
    assert problem.left_out["sensor7"] == "all but equal to the target"
    assert build_problem(frame.assign(**leaks), features=["bmc_w"]).task.features == ("bmc_w",)
    with pytest.raises(ConfigError, match="power_w is the target"):
        build_problem(frame, features=["power_w"])


def test_a_perfect_predictor_is_not_taken_for_a_copy():
    load = np.linspace(0, 100, 50)
    assert build_problem(pd.DataFrame({"u": load, "power_w": 60 + load})).task.features == ("u",)


def test_patterns_warm_ups_and_gaps_stay_out_and_transients_are_only_scored():
    frame = campaign().assign(phase="run", warmup=False, transient=False)
    frame.loc[:4, "phase"], frame.loc[5:7, "warmup"], frame.loc[8:9, "power_w"] = (
        "sync_high",
        True,
        None,
    )
    frame.loc[10:29, "transient"] = True
    card = train(frame, model="linear", split=["workload"]).card
    assert list(card.rows_left_out.values()) == [5, 3, 2, 20]
    assert (card.rows, card.scores[0].rows) == (len(frame) - 30, len(frame) - 10)
    assert card.scores[0].steady_mae is not None


@given(st.integers(1, 7), st.integers(1, 3), st.integers(1, 3))
def test_no_split_has_a_unit_on_both_sides(workloads, runs, nodes):
    problem = build_problem(campaign(workloads, runs, 12, nodes))
    found = splits.choose(problem, ("workload", "run", "node", "time"))
    counts = {"workload": workloads, "run": runs, "node": nodes, "time": 2}
    assert bool(found.pop("clusters", None)) == (workloads == nodes == 1)
    assert list(found) == [name for name, count in counts.items() if count > 1]
    units = {"run": ["workload", "run"], "time": ["time_s"]}
    for name, folds in found.items():
        for fold in folds:
            seen, unseen = (
                set(map(tuple, problem.frame.loc[rows, units.get(name, [name])].to_numpy()))
                for rows in (fold.train, fold.test)
            )
            assert seen and unseen and not seen & unseen
        assert sum(fold.test for fold in folds).max() == 1


def test_a_campaigns_failed_runs_reference_node_and_bmc_are_set_aside(tmp_path):
    samples = campaign(6, 1, 20, nodes=2)
    runs = samples.groupby(["workload", "run", "node"])["time_s"].agg(start_s="min", end_s="max")
    runs = runs.reset_index().assign(status="ok")
    runs.loc[:1, "status"] = "failed"
    retried = runs[2:4].assign(status="failed", end_s=runs["start_s"] + 4)
    runs.loc[2:3, "start_s"] += 5
    columns = {name: Column(role="feature", source="probe") for name in samples.columns[4:-1]}
    columns["core0_temp_c"] = Column(role="feature", source="ipmi")
    about = Metadata(
        title="t", kind="campaign", origin="measured", reference="n2", columns={"samples": columns}
    )
    (tmp_path / "dataset").mkdir()
    samples.to_parquet(tmp_path / "dataset/samples.parquet")
    pd.concat([retried, runs]).to_parquet(tmp_path / "dataset/runs.parquet")
    dataset = Dataset(tmp_path, about)

    card = train(dataset, split=["workload"], folds=2, without=["net_*"]).card
    assert card.rows_left_out == {"in failed runs": 2 * (20 + 5)} and card.origin == "measured"
    assert [part.name for part in card.scores[0].by_node] == ["n1"]
    assert not {"core0_temp_c", "net_tx_bytes_per_s"} & set(card.features)
    named = ["cpu_util_pct", "core0_temp_c"]
    assert train(dataset, features=named, evaluate=False).features == named


def test_two_sources_runs_are_kept_apart():
    first, second = campaign(2, 1), campaign(2, 1, seed=1)
    folds = splits.folds(build_problem([first, second]), "run")
    assert [np.flatnonzero(fold.test).tolist() for fold in folds] == [
        [*range(50)],
        [*range(50, 100)],
    ]


def test_rows_are_shuffled_only_by_name():
    problem = build_problem(campaign().drop(columns=["time_s", "node", "workload", "run"]))
    assert list(splits.choose(problem, ("workload", "time"))) == ["clusters"]
    assert "optimistic" in splits.SPLITS["shuffled"]
    with pytest.raises(DataError, match="needs two nodes"):
        splits.choose(problem, (), ["node"])


def test_the_learning_cases():
    names = [
        "generic",
        "npb_cg_A_local",
        "npb_cg_B_dist",
        "npb_cg_B_local",
        "npb_cg_C_dist",
        "openssl",
    ]
    frame = pd.DataFrame(
        [(n, r, "") for n in names for r in ("10", "2")], columns=["workload", "run", "source"]
    )
    for case, learnt in (
        ("case1", ["generic"]),
        ("case2", ["generic", "npb_cg_B_dist", "openssl"]),
        ("case3", names),
    ):
        train_rows, test_rows = cases.divide(frame, case)
        assert frame[train_rows][["workload", "run"]].to_numpy().tolist() == [
            [n, "2"] for n in learnt
        ]
        assert (test_rows == (frame["run"] == "10")).all()
    with pytest.raises(DataError, match=r"run_campaign\('generic'"):
        cases.divide(frame[2:], "case1")
    with pytest.raises(DataError, match="repeat=2"):
        cases.divide(frame[::2], "case3")


def test_scores_by_hand():
    labels = {
        "source": "",
        "node": "n",
        "workload": "w",
        "run": ["1", "1", "2", "2"],
        "time_s": range(4),
    }
    measured = np.array([100.0, 100, 200, 200])
    estimated = np.array([110.0, 90, 180, 180])
    estimates = np.column_stack([estimated, estimated - 15, estimated + 15])
    found = score("m", "run", pd.DataFrame(labels), measured, estimates, np.zeros(4, bool))
    assert (found.mae, found.dynamic_error_pct, found.coverage_pct) == (15, 15, 50)
    assert (found.mape_pct, found.energy_error_pct) == pytest.approx((10, -100 * 40 / 600))
    (part,) = found.by_workload
    assert (part.runs, part.mae, part.energy_error_pct) == (2, 15, -5)
    assert (part.mae_sd, part.energy_error_sd) == pytest.approx((50**0.5, 50**0.5))


@given(st.permutations(range(12)))
def test_a_trailing_mean_sees_only_earlier_rows_of_its_own_node(order):
    frame = pd.DataFrame({"time_s": np.arange(12.0) // 2, "node": ["a", "b"] * 6})
    frame = frame.assign(source="", workload="", run="").iloc[order]
    values = frame.index.to_numpy(float)[:, None]
    means = history.trailing_means(frame["time_s"].to_numpy(), history.series(frame), values, [2.5])
    expected = [np.nan, np.nan, 0, 1, *range(1, 9)]
    np.testing.assert_array_equal(means[:, 0, 0], np.take(expected, order))
