"""Tables that invite a score far too good, and counters that lie."""

import shutil

import numpy as np
import pandas as pd
import pytest

import harness as api
from harness.core.errors import ConfigError, DataError
from harness.dataset.metadata import Column, Metadata
from harness.dataset.store import Dataset
from harness.models.live import LiveEstimator
from tests.models.planted import campaign
from tests.support import H100, harness_json, shared

TREES = {"model": "xgboost", "settings": {"trees": 15}}


def applications(repeats=8):
    """Each program has counters of its own, and watts that they do not explain."""
    random = np.random.default_rng(0)
    counters, watts = random.random((20, 3)), random.normal(200, 30, 20)
    own = np.repeat(np.arange(20), repeats)
    frame = pd.DataFrame(counters[own] + random.normal(0, 0.002, (len(own), 3))).add_prefix("c")
    frame["power_w"] = watts[own] + random.normal(0, 1, len(own))
    return frame.assign(application=[f"app{k}" for k in own]).sample(frac=1, random_state=0)


def first(data, **options):
    return api.train(data, **TREES | options).card.scores[0]


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board") / "h100"
    streams = [H100 / "apps_meter.csv.gz", H100 / "apps_counters.csv.gz"]
    api.import_logs(streams, events=H100 / "apps_events.csv", power="power_avg_w", out=folder)
    return folder


@pytest.fixture(scope="module")
def server():
    """Return a model of an Opteron (data by Mauro Canuto), and rows of workloads new to it."""
    frame = pd.read_parquet(shared("bsc-opteron-6234") / "tidy.parquet").dropna(subset="cpu_util")
    held = frame["workload"].isin(sorted(frame["workload"].unique())[::3])
    return api.train(frame[~held][::30], evaluate=False), frame[held][::10]


@pytest.mark.parametrize("name", ["application", "Benchmark", "app_name", "program"])
def test_a_workload_column_is_known_by_its_usual_names(name):
    score = first(applications().rename(columns={"application": name}))
    assert score.split == "workload" and score.mae > 20


def test_any_column_can_name_the_workloads_or_be_held_out(tmp_path):
    frame = applications()
    frame["code"] = pd.factorize(frame.pop("application"))[0]
    frame.to_csv(tmp_path / "t.csv", index=False)
    found = harness_json("train", tmp_path / "t.csv", "--model", "linear", "--workload", "code")
    assert found["scores"][0]["split"] == "workload" and "code" not in found["features"]
    model = api.train(frame, split="code", **TREES)
    assert model.card.scores[0].mae > 20 and "unseen values of code" in str(model)
    with pytest.raises(DataError, match="did you mean 'code'"):
        api.train(frame, workload="cod")
    with pytest.raises(ConfigError, match="no split 'cod', and no such column"):
        api.train(frame, split="cod")


def test_a_table_with_no_groups_is_scored_on_clusters_and_its_order_is_not_time():
    frame = applications().drop(columns="application")
    model = api.train(frame, **TREES)
    score = model.card.scores[0]
    assert score.split == "clusters" and score.mae > 20
    assert "clusters of like rows" in str(model) and "time" not in str(model)
    assert first(frame.sort_values("power_w")).mae == score.mae
    with pytest.raises(DataError, match="needs a column time_s"):
        api.train(frame, split="blocks")


@pytest.mark.parametrize(("model", "times"), [("auto", False), ("thermal", False), ("auto", True)])
def test_the_order_of_rows_does_not_change_a_model(model, times):
    frame = campaign(3, 1, 15).drop(columns=[] if times else ["time_s", "workload", "run"])
    one, other = (
        api.train(rows, model=model, evaluate=False)
        for rows in (frame, frame.sort_values("power_w"))
    )
    np.testing.assert_allclose(one.predict(frame), other.predict(frame[::-1])[::-1])


def test_repetitions_of_a_variant_stay_together_whatever_their_counters_read():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(np.ndindex(6, 5, 15), columns=["tile", "unroll", "repetition"])
    own = 5 * frame["tile"] + frame["unroll"]
    frame["stalls"] = random.random(30)[own] + random.normal(0, 1e-3, len(frame))
    frame["page_faults"] = random.integers(5, size=len(frame))
    frame["energy_j"] = random.normal(5000, 800, 30)[own] + random.normal(0, 20, len(frame))
    score = first(frame, target="energy_j")
    assert score.split == "points" and score.mae > 500


def test_a_model_of_temperatures_is_scored_first_on_unseen_workloads():
    frame = pd.read_parquet(shared("g5k-gemini") / "tidy.parquet")[:1200:3]
    card = api.train(frame, folds=2).card
    own = {score.split: score.mae for score in card.scores if score.model == "thermal"}
    assert next(iter(own)) == "workload" and own["workload"] > 2 * own["time"]


def test_the_same_readings_twice_are_refused(board, tmp_path):
    copy = shutil.copytree(board, tmp_path / "copy")
    api.build_dataset(copy, lag=0.3)
    api.load(board).samples[500:2500].to_csv(tmp_path / "part.csv", index=False)
    for other in (board, copy, tmp_path / "part.csv"):
        with pytest.raises(DataError, match="hold the same readings"):
            api.train([board, other])


def measured_at(site, folder, seed):
    (folder / "dataset").mkdir(parents=True)
    campaign(seed=seed).to_parquet(folder / "dataset/samples.parquet")
    pd.DataFrame({"workload": []}).to_parquet(folder / "dataset/runs.parquet")
    columns = {"samples": {"power_w": Column(role="outcome", unit="W", site=site)}}
    return Dataset(folder, Metadata(title="t", kind="import", origin="measured", columns=columns))


@pytest.mark.parametrize("sites", [["wall", "dc"], ["dc+wall"], ["cpu", "cpu+dimm"], ["bmc+gpu"]])
def test_watts_of_different_boundaries_are_not_pooled(sites, tmp_path):
    sources = [measured_at(site, tmp_path / site, k) for k, site in enumerate(sites)]
    with pytest.raises(DataError, match="different boundaries"):
        api.train(sources)


def test_watts_of_one_boundary_are_pooled(tmp_path):
    for sites in (["wall", "bmc", ""], ["cpu+dimm"] * 2):
        sources = [measured_at(s, tmp_path / f"{s}{k}", k) for k, s in enumerate(sites)]
        assert api.train(sources, model="mean", evaluate=False).card.rows == 400 * len(sites)


def test_evaluate_says_when_it_is_given_the_training_rows(tmp_path):
    frame = campaign(rows=100).drop(columns=["time_s", "node", "workload", "run"])
    model = api.train(frame, tmp_path / "m.json", model="linear")
    frame.sample(300, random_state=0).to_csv(tmp_path / "part.csv", index=False)
    again = api.evaluate(tmp_path / "m.json", tmp_path / "part.csv")
    assert again.learnt_rows_pct == 100 and "learnt from about 100% of these rows" in str(again)
    assert "on unseen clusters" in str(again)
    fresh = api.evaluate(model, campaign(seed=1))
    assert fresh.learnt_rows_pct == 0 and not fresh.notes


@pytest.mark.parametrize("factor", [0, np.nan, 1e-3, 1e3])
def test_dead_missing_or_rescaled_counters_set_the_flag_and_widen_the_band(server, factor):
    model, rows = server
    counters = rows.columns[rows.columns.get_loc("instructions") : rows.columns.get_loc("Core_0")]
    busy = rows[rows["cpu_util"] > 20]
    broken = busy.assign(**{name: busy[name] * factor for name in counters})
    sound, found = model.estimates(busy), model.estimates(broken)
    assert found["out_of_range"].mean() > 0.99
    assert busy["power_w"].between(found["lower_power_w"], found["upper_power_w"]).mean() > 0.85
    widths = [(e["upper_power_w"] - e["lower_power_w"]).mean() for e in (sound, found)]
    assert widths[1] > widths[0]
    assert LiveEstimator(model).estimate(0, broken.iloc[0].to_dict()).out_of_range


def test_counters_that_are_zero_only_when_idle_are_dead_under_load(board):
    model, rows = api.train(board, model="linear", evaluate=False), api.load(board).samples
    busy = rows[(rows["gpu_util_pct"] == 100) & ~rows["sync"]]
    profiled = [name for name in model.features if name.endswith("pct") and "util" not in name]
    assert model.estimates(busy)["out_of_range"].mean() < 0.05
    assert model.estimates(busy.assign(**dict.fromkeys(profiled, 0)))["out_of_range"].all()


def test_the_flag_marks_a_few_rows_whose_errors_are_larger():
    rows = pd.read_parquet(shared("bsc-xeon-x5650") / "tidy.parquet").dropna(subset="cpu_util")[
        ::60
    ]
    folds = (rows["workload"].isin(sorted(rows["workload"].unique())[k::3]) for k in range(3))
    found = pd.concat(api.train(rows[~t], evaluate=False).estimates(rows[t]) for t in folds)
    found = found.loc[rows.index]
    errors, flags = (found["predicted_power_w"] - rows["power_w"]).abs(), found["out_of_range"]
    assert 0 < flags.mean() < 0.3 and errors[flags].mean() > 1.3 * errors[~flags].mean()


def test_estimates_keep_a_frames_index_and_predict_takes_arrays_and_mappings():
    model, frame = api.train(campaign(), model="aggr", evaluate=False), campaign(seed=1)
    frame = frame.sort_values("power_w")
    frame["w"] = model.estimates(frame)["predicted_power_w"]
    assert (frame["w"] - frame["power_w"]).abs().max() < 0.5
    own = frame[model.features]
    for given in (own.to_numpy(), own.to_dict("list"), own.to_dict("records")):
        np.testing.assert_allclose(model.predict(given), frame["w"])
    for given in (own.iloc[0], own.iloc[0].to_dict(), own.iloc[0].tolist()):
        np.testing.assert_allclose(model.predict(given), frame["w"][:1])
    with pytest.raises(DataError, match="a table of 8 features"):
        model.predict(np.zeros((3, 2)))


def test_auto_declines_where_nothing_beats_the_mean_and_says_so_first():
    frame = campaign().assign(power_w=np.random.default_rng(0).normal(50, 1, 400))
    model = api.train(frame, evaluate=False)
    assert str(model).startswith("WARNING: nothing in these features")
    np.testing.assert_allclose(model.predict(frame), frame["power_w"].mean(), rtol=1e-3)
