"""What earlier releases stored must open, whole. `tests/formats/` is added to, and never edited."""

import shutil

import pandas as pd
import pytest

import harness as api
from harness.core.recording import read_recording
from tests.support import ROOT, harness

VERSIONS = sorted((ROOT / "tests/formats").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_recording_opens_and_gives_its_dataset_again(stored):
    path = stored / "campaign"
    assert len(read_recording(path).entries) == (path / "journal.jsonl").read_bytes().count(b"\n")
    old = api.load(path)
    runs, samples = old.runs, old.samples
    assert samples.equals(pd.read_parquet(path / "dataset/samples.parquet")) and len(runs) == 3
    harness("dataset", path)
    new = api.load(path)
    assert list(new.runs["workload"]) == list(runs["workload"])
    assert list(new.runs["energy_j"]) == pytest.approx(list(runs["energy_j"]), rel=0.01)
    assert list(new.samples["power_w"]) == pytest.approx(list(samples["power_w"]), nan_ok=True)


@pytest.mark.parametrize("name", ["campaign", "temperature", "variants"])
def test_a_model_predicts_what_it_did(stored, name):
    rows = pd.read_csv(stored / name / "predicted.csv")
    column = "predicted_energy_j" if name == "variants" else "predicted_power_w"
    predicted = api.load_model(stored / name / "model.json").predict(rows.drop(columns=column))
    assert list(predicted) == pytest.approx(list(rows[column]), rel=1e-4, nan_ok=True)


def test_a_tuning_is_reported_and_a_deposit_verifies(stored):
    harness("report", stored / "tuning")
    assert "Pareto" in (stored / "tuning/report.html").read_text()
    harness("verify", stored / "deposit.zip")
