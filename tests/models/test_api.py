"""The functions behind train, evaluate, predict, compare and tune."""

import json

import numpy as np
import pandas as pd
import pytest

import harness
from harness.core.documents import read_document
from harness.core.files import to_json
from harness.tuning.tuning import FORMAT, CheckedTuningFile
from tests.models.planted import campaign
from tests.support import H100, ROOT

VARIANTS = H100 / "variants.csv"


@pytest.fixture(scope="module")
def model():
    return harness.train(campaign(), model="linear", evaluate=False)


def test_the_chain_reports_progress_and_prints_nothing(tmp_path, capfd):
    events, new = [], campaign(seed=1)
    trained = harness.train(
        campaign(), tmp_path / "m.json", model="aggr", split="run", progress=events.append
    )
    scored = harness.evaluate(str(tmp_path / "m.json"), new)
    predicted = harness.predict(trained, new, daily=tmp_path / "days.csv")
    compared = harness.compare(new, models="aggr,mean", folds=np.int64(2))

    errors_w = (predicted.table["predicted_power_w"] - new["power_w"]).abs()
    assert scored.mae == pytest.approx(errors_w.mean()) and scored.mae < 0.1
    assert predicted.days["measured_w"].item() == pytest.approx(new["power_w"].mean(), rel=0.01)
    assert [score.model for score in compared.scores] == ["aggr", "mean"]
    assert events[-1].done == events[-1].total == 6
    assert all("<table>" in r._repr_html_() for r in (trained, scored, predicted, compared))
    assert set(json.loads(to_json(predicted.document()))) == {
        *("path", "daily", "column", "origin"),
        *("rows", "rows_out_of_range", "rows_without_estimate"),
    }
    assert capfd.readouterr() == ("", "")


def test_a_list_of_settings_names_several_columns():
    frame = campaign().rename(columns={"cpu0_freq_mhz": "a", "cpu1_freq_mhz": "b"})
    model = harness.train(frame, model="cap", settings={"frequency": ["a", "b"]}, evaluate=False)
    assert model.features == ["cpu_util_pct", "a", "b"]


def test_a_model_that_loses_to_the_mean_has_a_coded_warning(model):
    frame = campaign().assign(power_w=np.random.default_rng(0).normal(50, 1, 400))
    (warning,) = harness.train(frame, model="xgboost", split="run").card.warnings
    assert warning.code == "model_no_better_than_mean"
    assert harness.train(campaign(), model="linear", split="run").card.warnings == []


def test_a_replay_returns_its_tables_also_when_no_variant_keeps_to_the_cap(tmp_path, capfd):
    search = {"replay": VARIANTS, "budget": 8, "strategy": "random", "size": 2048}
    tuned = harness.tune(**search, settings={"tk": [8, 16]}, out=tmp_path / "a")
    assert len(tuned.history.drop(columns="origin").merge(pd.read_csv(VARIANTS))) == 8
    assert set(tuned.history["msize"]) == {2048} and set(tuned.history["tk"]) <= {8, 16}
    assert tuned.best["energy_j"] == tuned.history["energy_j"].min()
    assert tuned.report == tmp_path / "a/report.html" and "Winner" in str(tuned)
    with pytest.raises(harness.LabError, match="raise `power_cap`") as raised:
        harness.tune(**search, power_cap=10, out=tmp_path / "b")
    assert len(raised.value.result.history) == 8
    assert capfd.readouterr() == ("", "")


def test_a_tuning_of_format_1_opens_whole():
    file = ROOT / "tests/formats/1/tuning/tuning.json"
    opened = read_document(file, CheckedTuningFile, FORMAT, "")
    assert json.loads(to_json(opened)) == {**json.loads(file.read_text()), "ratio_intervals": {}}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: harness.train(3), "`data` is of the type int"),
        (lambda m: harness.train("absent.csv"), "absent.csv"),
        (lambda m: harness.train(campaign(), folds=1), "`folds` cannot be 1"),
        (lambda m: harness.train(campaign(), case=4), "from 1 to 3"),
        (lambda m: harness.train(campaign(), settings=["a=1"]), "give a dict"),
        (lambda m: harness.train(campaign(), features=[1]), "`features` is of the type int"),
        (lambda m: harness.evaluate(None, campaign()), "`model` is of the type NoneType"),
        (lambda m: harness.predict(m, campaign(), out="a", daily="./a"), "the same file"),
        (lambda m: harness.predict(m, campaign(), out=VARIANTS / "a.csv"), "variants.csv"),
        (lambda m: harness.compare(campaign(), case=[7]), "no split 'case7'"),
        (lambda m: harness.ablate(VARIANTS), "`harness.import_logs`"),
        (lambda m: harness.tune(replay=VARIANTS, strategy="_confirm"), "no strategy"),
        (lambda m: harness.tune(replay=VARIANTS, power_cap=float("nan")), "finite number"),
        (lambda m: harness.tune(replay=VARIANTS, settings={"tk": []}), "no value for 'tk'"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(
    call, message, model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(harness.HarnessError, match=message):
        call(model)
    assert not list(tmp_path.iterdir())
