"""What earlier releases stored must open, whole. `tests/formats/` is added to, and never edited."""

import shutil

import pandas as pd
import pytest

import harness as api
from harness.core.recording import read_recording
from tests.support import ROOT, harness

FORMATS = ROOT / "tests/formats"


def examples(*names):
    """Run a test on every version's example of these. A version holds only what changed in it."""
    found = sorted(path for name in names for path in FORMATS.glob(f"*/{name}"))
    folders = [path.parent if path.name == "model.json" else path for path in found]
    ids = [str(folder.relative_to(FORMATS)) for folder in folders]
    return pytest.mark.parametrize("stored", folders, ids=ids, indirect=True)


@pytest.fixture
def stored(request, tmp_path):
    copy = shutil.copytree if request.param.is_dir() else shutil.copyfile
    return copy(request.param, tmp_path / request.param.name)


@examples("campaign")
def test_a_recording_opens_and_gives_its_dataset_again(stored):
    lines = (stored / "journal.jsonl").read_bytes().count(b"\n")
    assert len(read_recording(stored).entries) == lines
    old = api.load(stored)
    runs, samples = old.runs, old.samples
    assert samples.equals(pd.read_parquet(stored / "dataset/samples.parquet"))
    assert len(runs) == old.metadata.rows["runs"] > 0
    harness("dataset", stored)
    new = api.load(stored)
    assert new.runs[["workload", "job_nodes"]].equals(runs[["workload", "job_nodes"]])
    for column in ("energy_j", "runtime_s", "loop_energy_j"):
        assert list(new.runs[column]) == pytest.approx(list(runs[column]), rel=0.01)
    assert list(new.samples["power_w"]) == pytest.approx(list(samples["power_w"]), nan_ok=True)


def test_no_stored_value_of_format_2_is_lost():
    path = FORMATS / "2/campaign"
    for table in ("runs", "phases"):
        stored = pd.read_parquet(path / f"dataset/{table}.parquet")
        assert getattr(api.load(path), table)[stored.columns].equals(stored)


@examples("*/model.json")
def test_a_model_predicts_what_it_did(stored):
    rows = pd.read_csv(stored / "predicted.csv")
    column = "predicted_energy_j" if stored.name == "variants" else "predicted_power_w"
    predicted = api.load_model(stored / "model.json").predict(rows.drop(columns=column))
    assert list(predicted) == pytest.approx(list(rows[column]), rel=1e-4, nan_ok=True)


@examples("tuning")
def test_a_tuning_is_reported(stored):
    harness("report", stored)
    assert "Pareto" in (stored / "report.html").read_text()


@examples("deposit.zip", "table-deposit.zip")
def test_a_deposit_verifies(stored):
    assert "Verified" in harness("verify", stored).stdout


def test_flags_that_a_deposit_predates_are_no_difference():
    verified = api.verify(FORMATS / "2/deposit.zip")
    assert "tables" in verified.passed and not verified.differences
