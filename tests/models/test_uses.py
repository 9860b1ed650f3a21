"""Adapting a model to another machine, and what a model tells of itself and of runs."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import harness as api
from harness.core.errors import DataError
from harness.models.scikit import PowerRegressor
from tests.models.planted import campaign
from tests.support import harness


def machine(cores, idle_w, gain, seed):
    """Half the workloads use the network, and the first three do not."""
    random = np.random.default_rng(seed)
    workload = np.repeat(np.arange(10), 20)
    load = (random.random(10)[workload] + random.normal(0, 0.1, 200)).clip(0, 1)
    traffic = np.where(workload >= 5, random.random(200), 1e-3 * random.random(200))
    frame = pd.DataFrame({f"cpu{k}_util_pct": 100 * load for k in range(cores)})
    power_w = idle_w + gain * (60 * load + 30 * traffic) + random.normal(0, 0.5, 200)
    return frame.assign(workload=workload, net_tx_bytes_per_s=1e8 * traffic, power_w=power_w)


def test_a_model_is_adapted_across_core_counts_and_saved_whole(tmp_path):
    old, new = api.train(machine(4, 50, 1, 0), evaluate=False), machine(6, 120, 2, 1)
    old.save(tmp_path / "old.json")
    few, rest = new[new["workload"] < 3], new[new["workload"] >= 3]
    few.to_csv(tmp_path / "few.csv", index=False)
    shown = harness("train", "few.csv", "--from", "old.json", "--out", "m.json", cwd=tmp_path)
    assert "Adapted" in shown.stdout and "unseen workloads" in shown.stdout
    adapted, afresh = api.load_model(tmp_path / "m.json"), api.train(few, evaluate=False)
    errors = [api.evaluate(model, rest).mae for model in (adapted, afresh, old)]
    assert errors[0] < 0.7 * min(errors[1:])

    back = machine(2, 20, 0.5, 2)
    again = api.train(back[:60], tmp_path / "b.json", from_model=adapted, evaluate=False)
    assert api.load_model(tmp_path / "b.json").estimates(back).equals(again.estimates(back))
    with pytest.raises(DataError, match="none of the earlier model's features"):
        api.train(few.rename(columns=lambda c: c.replace("_p", "_x")), from_model=old)


def test_each_runs_energy_has_an_interval(tmp_path):
    model, frame = api.train(campaign(), evaluate=False), campaign(seed=1, nodes=2)
    for _ in range(2):  # it may replace its own file
        api.predict(model, frame, runs=tmp_path / "runs.csv")
    runs = pd.read_csv(tmp_path / "runs.csv").set_index(["workload", "run", "node"])
    true_j = frame.groupby(["workload", "run", "node"])["power_w"].sum()[runs.index]
    assert len(runs) == 32 and set(runs["covered_s"]) == {25}
    np.testing.assert_allclose(runs["measured_j"], true_j)
    np.testing.assert_allclose(runs["loop_energy_j"], true_j, rtol=0.01)
    assert true_j.between(runs["lower_j"], runs["upper_j"]).all()
    with pytest.raises(DataError, match="needs time_s"):
        api.predict(model, frame.drop(columns="time_s"), runs=tmp_path / "none.csv")


@pytest.mark.parametrize("batch_rows", [7, 1000])
def test_a_runs_energy_is_that_of_its_own_whole_time(tmp_path, monkeypatch, batch_rows):
    model = api.train(campaign(), model="linear", evaluate=False)
    phases = ["sync_high"] * 5 + ["run"] * 5 + ["idle"] * 3 + ["run"] * 7 + ["idle"] * 5
    frame = campaign(4, 1).assign(phase=phases * 3 + ["idle"] * 25)
    frame["run_failed"] = frame["workload"] == "w2"
    frame.drop(index=range(39, 43)).to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr("harness.tables.reading.BATCH_ROWS", batch_rows)
    result = api.predict(model, tmp_path / "rows.parquet", runs=tmp_path / "runs.csv")
    true_j = [frame["power_w"][5:20].sum(), np.nan, np.nan, frame["power_w"][75:].sum()]
    np.testing.assert_allclose(result.runs["measured_j"], true_j)
    np.testing.assert_allclose(result.runs["loop_energy_j"], true_j, rtol=0.01)
    assert "has no energy" in str(result)


def test_the_summary_names_the_loads_that_the_data_lacks():
    frame = machine(2, 50, 1, 0)
    assert api.train(frame, model="linear", evaluate=False).card.lacking_loads == {}
    model = api.train(frame.query("workload < 5 and cpu0_util_pct > 20"), model="linear")
    assert "an idle processor (generic), network traffic (apache)" in str(model)


def test_linear_models_print_their_formula_with_units_and_importance_in_watts():
    frame = campaign()
    model = api.train(frame, model="aggr", evaluate=False)
    assert re.search(r"power_w = \S+ W \+ \S+ W/\(% MHz\) \* load \* frequency", str(model))
    assert re.search(r"0\.\d+ W/C \* temperature", str(model))
    # Two uniform draws from 20 degrees lie a third of that apart, and each costs 0.1 W.
    for name in ("linear", "xgboost", "auto"):
        model = api.train(frame, model=name, evaluate=False)
        assert model.card.effects["core0_temp_c"] == pytest.approx(2 / 3, rel=0.7)
        assert re.search(r"matter: cpu_util_pct [\d.]+ W", str(model))


def test_scikit_learn_drives_a_model():
    frame = campaign()
    features, power_w = frame[frame.columns[4:-1]], frame["power_w"]
    pipeline = make_pipeline(StandardScaler(), PowerRegressor("linear"))
    assert cross_val_score(clone(pipeline), features, power_w, cv=2).min() > 0.9
    wrapped = PowerRegressor.of(api.train(frame, model="aggr", evaluate=False))
    found = permutation_importance(wrapped, features, power_w, n_repeats=1, random_state=0)
    assert features.columns[found.importances_mean.argmax()] == "cpu_util_pct"
