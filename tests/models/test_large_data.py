"""Data too large to hold: batches give the answer of the whole, and a sample stands for it."""

import numpy as np
import pandas as pd
import pytest

import harness
from harness.models.inputs import sampling
from harness.models.inputs.problem import build_problem
from harness.tables import reading, text
from tests.models.planted import campaign
from tests.models.racks import rack


def in_batches(patch, rows):
    chunks = text.chunks
    patch.setattr(reading, "BATCH_ROWS", rows)
    patch.setattr(text, "chunks", lambda path, size=2**12: chunks(path, size))


def saved(frame, path):
    (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path


def outputs(model, data, folder, suffix):
    files = {name: folder / f"{name}{suffix}" for name in ("out", "daily", "runs")}
    result = harness.predict(model, data, **files)
    read = pd.read_csv if suffix == ".csv" else pd.read_parquet
    return [*map(read, files.values()), result.table]


@pytest.fixture(scope="module")
def servers():
    """Three hours across midnight, with a gap, and a stretch without any reading of a sensor."""
    frame = rack(3, 1100).assign(workload="w", run=lambda rows: rows["time_s"] // 3000)
    frame.loc[1200:1650, "cpu_temp_c"] = np.nan
    return frame.assign(time_s=frame["time_s"] + 80_000).drop(index=range(500, 520))


@pytest.fixture(scope="module")
def thermal(servers):
    model = harness.train(servers.groupby("node").head(80), evaluate=False)
    assert model.card.model == "thermal"
    return model


@pytest.mark.parametrize(
    ("order", "suffix"), [("node", ".csv"), ("time_s", ".parquet"), ("power_w", ".parquet")]
)
def test_batches_give_the_estimates_and_energies_of_the_whole(
    servers, thermal, order, suffix, tmp_path, monkeypatch
):
    data = saved(servers.sort_values(order, kind="stable"), tmp_path / f"data{suffix}")
    whole = outputs(thermal, data, tmp_path, suffix)
    in_batches(monkeypatch, 400)
    for batched, expected in zip(outputs(thermal, data, tmp_path, suffix), whole, strict=True):
        pd.testing.assert_frame_equal(batched, expected, rtol=1e-5)
    assert len(whole[1]) == 6 and len(whole[2]) == 12


def test_a_dataset_is_read_in_batches_too(tmp_path, monkeypatch):
    frame = campaign(4, 2, 30)
    harness.import_logs([saved(frame, tmp_path / "log.csv")], out=tmp_path / "r")
    model = harness.train(frame, model="linear", evaluate=False)
    whole = outputs(model, tmp_path / "r", tmp_path, ".csv")
    in_batches(monkeypatch, 50)
    batched = outputs(model, tmp_path / "r", tmp_path, ".csv")
    for own, expected in zip(batched[:3], whole, strict=False):
        pd.testing.assert_frame_equal(own, expected)


def test_a_late_fraction_widens_the_column_that_is_written(tmp_path, monkeypatch):
    model = harness.train(campaign(), model="load", evaluate=False)
    loads = [*range(3000), 0.5, *range(3000)]
    (tmp_path / "in.csv").write_text("\n".join(["cpu_util_pct", *map(str, loads), ""]))
    in_batches(monkeypatch, 500)
    harness.predict(model, tmp_path / "in.csv", out=tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["cpu_util_pct"].tolist() == loads
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.parquet"]


@pytest.fixture(scope="module")
def log():
    """A long, quiet workload, a noisy one a third as long, and a brief one that is far off."""
    random, sizes = np.random.default_rng(0), {"quiet": 150_000, "noisy": 50_000, "brief": 200}
    load = random.uniform(0, 100, rows := sum(sizes.values()))
    error_w = np.repeat([1, 5, 20], [*sizes.values()]) * random.choice([-1, 1], rows)
    workload = np.repeat([*sizes], [*sizes.values()])
    frame = pd.DataFrame({"time_s": np.arange(rows), "workload": workload, "cpu_util_pct": load})
    return frame.assign(power_w=50 + load + error_w)


def test_a_sample_is_the_same_in_batches_and_misses_no_workload(log, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "WHOLE_ROWS", 40_000)
    whole = build_problem(log)
    in_batches(monkeypatch, 4000)
    batched = build_problem(saved(log, tmp_path / "log.parquet"))
    pd.testing.assert_frame_equal(batched.frame, whole.frame)
    assert 15_000 < len(whole.frame) < 40_000
    assert (whole.frame["workload"][whole.usable] == "brief").sum() == 200
    learnt_s = whole.frame["time_s"][~whole.unscored]
    assert (learnt_s - 100).clip(lower=0).isin(whole.frame["time_s"]).all()


def test_scores_of_a_sample_are_those_of_all_rows_and_say_so(log, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "WHOLE_ROWS", 40_000)
    parts = [saved(rows, tmp_path / f"{name}.parquet") for name, rows in log.groupby("workload")]
    mae_w = (log["power_w"] - 50 - log["cpu_util_pct"]).abs().mean()
    model = harness.train(parts, model="linear", split="shuffled")
    assert model.card.scores[0].mae == pytest.approx(mae_w, rel=0.05)
    assert "200,200 rows, so a random sample" in str(model)
    scored = harness.evaluate(model, parts)
    assert scored.mae == pytest.approx(mae_w, rel=0.02)
    assert scored.rows < 40_000 and scored.sampled_from == len(log)
    assert "model_rows_sampled" in [note.code for note in scored.notes]
