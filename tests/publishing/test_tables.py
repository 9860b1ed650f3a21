"""Plain tables, which need no times, as deposits; and a deposit's tables as plain ones."""

import shutil

import numpy as np
import pandas as pd
import pytest

import harness as api
from harness.core.errors import ConfigError, DataError
from harness.models.inputs.problem import build_problem
from tests.publishing import sites
from tests.publishing.sites import publish
from tests.support import harness_json


def variants():
    grid = pd.MultiIndex.from_product(
        [[1, 2, 4, 8], [16, 32, 64, 128], [1, 2]], names=["threads", "tile", "repeat"]
    ).to_frame(index=False)
    runtime_s = 9 / grid["threads"] + grid["tile"] / 99 + grid["repeat"] / 50
    return grid.assign(runtime_s=runtime_s, energy_j=runtime_s * (50 + 7 * grid["threads"]))


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def scores(model, split):
    return [s.mae for s in model.card.scores if s.split == split]


def test_a_table_with_no_times_is_published_verified_and_trained_on(tmp_path):
    file, out = saved(table := sites.readings(), tmp_path / "t.csv"), tmp_path / "out"
    published = publish([file], out, no_model=False, model="linear", csv=True)
    samples = published.dataset.samples
    assert "time_s" not in samples and not published.dataset.metadata.rows["runs"]
    numbers = ["cpu_pct", "power_w"]
    assert samples[numbers].to_numpy() == pytest.approx(table[numbers].to_numpy())
    assert set(samples["host"]) == {"node01", "node02"}
    assert samples.groupby("split")["application"].nunique().to_dict() == {"train": 6, "test": 2}
    assert not sites.leaks(out)
    assert f"a table of {len(table)} rows" in str(api.summarise(out))
    assert api.verify(published.archive, retrain=True).passed == [
        "sums",
        "schema",
        "tables",
        "model",
    ]

    of_file, of_deposit = (
        api.train(d, model="linear", out=tmp_path / "m.json") for d in (file, out)
    )
    assert of_deposit.card.features == of_file.card.features == ["cpu_pct"]
    assert scores(of_deposit, "workload") == pytest.approx(scores(of_file, "workload"))
    assert scores(of_deposit, "published")[0] == published.manifest.baseline.scores[0].mae


def test_a_variants_repetitions_stay_on_one_side(tmp_path):
    published = publish([saved(variants(), tmp_path / "t.csv")], tmp_path / "out")
    sides = published.dataset.samples.groupby(["threads", "tile"])["split"].unique().map(tuple)
    assert sides.value_counts().to_dict() == {("train",): 12, ("test",): 4}
    problem = build_problem(tmp_path / "out", "energy_j")
    assert problem.task.features == build_problem(tmp_path / "t.csv", "energy_j").task.features


def test_a_deposit_of_variants_is_replayed_as_its_table_is(tmp_path):
    file = saved(variants().query("repeat == 1"), tmp_path / "t.csv")
    publish([file], tmp_path / "out")
    found = [
        harness_json("tune", "--replay", data, "--budget", 5, "--out", tmp_path / name)["best"]
        for name, data in (("a", file), ("b", tmp_path / "out"))
    ]
    assert found[0] == found[1] is not None


def test_a_tables_own_split_is_kept_and_none_is_drawn_at_random(tmp_path):
    table = sites.readings()[["cpu_pct", "power_w"]]
    sides = np.where(table.index < 50, "train", "test")
    own = publish([saved(table.assign(split=sides), tmp_path / "a.csv")], tmp_path / "a")
    assert list(own.dataset.samples["split"]) == list(sides)
    bare = publish([saved(table, tmp_path / "b.csv")], tmp_path / "b")
    assert bare.dataset.samples["split"].isna().all()
    assert build_problem(tmp_path / "b").usable.all()


def test_what_cannot_be_one_deposit_is_refused(tmp_path, campaigns, deposit):
    file, out = saved(sites.readings(), tmp_path / "t.csv"), tmp_path / "out"
    with pytest.raises(ConfigError, match="cannot share a deposit"):
        publish([file, campaigns[0]], out)
    with pytest.raises(ConfigError, match="only one table of"):
        publish([deposit / "csv/runs.csv"], out)
    with pytest.raises((ConfigError, DataError), match="once"):
        publish([file, shutil.copy(file, tmp_path / "again.csv")], out)
    with pytest.raises(ConfigError, match="simulated"):
        publish([saved(sites.readings().assign(origin="simulated"), file)], out)


def test_a_jobs_nodes_are_added_up_wherever_its_runs_are_read_from(tmp_path):
    source = sites.record(tmp_path / "r", workloads=["a", "b", "c"], one_job=True)
    runs = publish([source], out := tmp_path / "out", csv=True).dataset.runs
    sound = runs[runs["status"] == "ok"]
    totals_j = sorted(sound.groupby("index")["energy_j"].sum())
    assert len(totals_j) == len(sound) / 2
    away = shutil.copy(out / "csv/runs.csv", tmp_path / "away.csv")
    for data in (out, out / "csv/runs.csv", out / "dataset/runs.parquet", away, runs):
        problem = build_problem(data, "energy_j")
        assert sorted(problem.target[problem.usable]) == pytest.approx(totals_j)
