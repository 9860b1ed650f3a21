import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import harness
from harness.core.errors import DataError
from harness.models.daily import DailyEnergy
from harness.models.inputs.history import RowHistory
from harness.models.scoring.scores import mape_pct
from tests import support
from tests.models.racks import rack
from tests.models.real import board, coverage_pct, fleet, scored


@pytest.fixture(scope="module")
def rows():
    return rack(servers=6, readings=400)


@pytest.fixture(scope="module")
def model(rows):
    """s4 has five metered readings, and s5 none."""
    early = rows[rows["time_s"] < 3000]
    metered = (early["node"] < "s4") | ((early["node"] == "s4") & (early["time_s"] < 50))
    early = early.assign(power_w=early["power_w"].where(metered))
    return harness.train(early, model="thermal", settings={"reference": "s0"}, evaluate=False)


def test_a_board_is_estimated_on_later_applications():
    error, _, estimates = scored(board(), "power_w")
    assert error < 5.8
    assert 80 < coverage_pct(estimates, "power_w") < 97


@pytest.mark.system
def test_a_real_fleet_beats_a_pooled_line_also_on_servers_that_were_never_metered():
    train, test = (part[part["node"].str.startswith("compute-1-")] for part in fleet())
    strangers = train["node"].unique()[::4]
    metered = train[~train["node"].isin(strangers)]
    errors = {}
    for name in ("thermal", "linear"):
        estimate = harness.train(metered, model=name, evaluate=False).predict(test)
        miss = (estimate / test["power_w"] - 1).abs()
        errors[name] = miss.groupby(test["node"].isin(strangers)).mean()
    assert errors["thermal"][False] < 0.04
    assert errors["thermal"][False] < errors["thermal"][True] < errors["linear"][True]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(20, 3900), st.floats(-30, 30), st.floats(0, 1), st.integers(0, 99))
def test_changing_later_rows_never_changes_an_earlier_prediction(
    model, rows, cut_s, shift_c, dropped, seed
):
    rng, later = np.random.default_rng(seed), rows["time_s"] > cut_s
    changed = rows.copy()
    changed.loc[later, "cpu_temp_c"] += shift_c * rng.random(later.sum())
    changed.loc[later, "time_s"] += 500 * rng.random(later.sum())
    changed = changed[~later | (rng.random(len(rows)) > dropped)]
    before, after = model.predict(rows), model.predict(changed)
    np.testing.assert_allclose(after[changed["time_s"] <= cut_s], before[~later], rtol=1e-6)


def test_the_order_of_rows_and_their_power_do_not_matter(model, rows):
    shuffled = rows.sample(frac=1, random_state=0).drop(columns="power_w")
    np.testing.assert_allclose(model.predict(shuffled), model.predict(rows)[shuffled.index], 1e-6)


def test_less_metering_gives_an_estimate_with_a_wider_interval(model, rows):
    estimates = model.estimates(rows)
    widths = (estimates["upper_power_w"] / estimates["lower_power_w"]).groupby(rows["node"]).mean()
    assert widths["s1"] < widths["s4"] < widths["s5"]
    miss = (estimates["predicted_power_w"] / rows["power_w"] - 1).abs().groupby(rows["node"]).mean()
    assert miss.max() < 0.08


def test_gaps_and_irregular_readings_are_borne(model, rows):
    holed = rows[~rows["time_s"].between(3200, 3500)].sample(frac=0.7, random_state=0)
    late = holed[holed["node"] < "s4"].query("time_s > 3000")
    assert mape_pct(late["power_w"].to_numpy(), model.predict(late)) < 5


@pytest.mark.parametrize("reading", [np.nan, 255, -128])
def test_a_dead_sensor_gives_no_estimate_rather_than_a_guess(model, rows, reading):
    dead = (rows["node"] == "s2") & (rows["time_s"] > 1000)
    estimate = model.predict(rows.assign(cpu_temp_c=rows["cpu_temp_c"].mask(dead, reading)))
    assert np.isnan(estimate[dead & (rows["time_s"] > 1200)]).all()
    assert not np.isnan(estimate[~dead]).any()


def test_a_silent_reference_widens_the_interval(model, rows):
    rows = rows[(rows["node"] != "s0") | (rows["time_s"] < 2000)].reset_index(drop=True)
    widths = model.estimates(rows).eval("upper_power_w / lower_power_w")[rows["node"] == "s1"]
    assert widths.iloc[-1] > widths.iloc[100]


def test_the_reference_must_be_in_the_rows(model, rows):
    with pytest.raises(DataError, match="reference server 's0'"):
        model.predict(rows[rows["node"] != "s0"])


def test_a_saved_model_predicts_the_same(model, rows, tmp_path):
    model.save(tmp_path / "m.json")
    pd.testing.assert_frame_equal(
        harness.load_model(tmp_path / "m.json").estimates(rows), model.estimates(rows)
    )


def test_data_without_temperatures_is_refused(rows):
    with pytest.raises(DataError, match="'temperatures': 'A,B'"):
        harness.train(rows.rename(columns={"cpu_temp_c": "x"}), model="thermal")


def test_trailing_means_forget_by_time_and_keep_servers_apart():
    frame = pd.DataFrame({"time_s": [0, 0, 1, 1000.0, 3], "node": ["a", "b", "a", "a", "b"]})
    timeline = RowHistory(frame, ["node"])
    values = np.array([[10.0], [50], [20], [40], [60]])[timeline.order]
    means = timeline.restored(timeline.trailing(values, 1.0))[:, 0]
    np.testing.assert_allclose(means, [10, 50, 20 - 10 / np.e, 40, 60 - 10 / np.e**3])


def test_daily_energy_is_cut_at_midnight_and_bridges_no_gap():
    time_s = np.r_[np.arange(82_800 - 150, 90_000, 300), np.arange(100_000, 103_601, 300)]
    frame = pd.DataFrame({"node": "a", "time_s": time_s, "predicted_power_w": 200.0})
    energy = DailyEnergy("predicted_power_w")
    energy.add(frame.sample(frac=1, random_state=0))
    days = energy.table()
    assert days["day"].tolist() == ["1970-01-01", "1970-01-02"]
    np.testing.assert_allclose(days["hours"] * 3600, [3750, 3450 + 3600])
    np.testing.assert_allclose(days["energy_kwh"], 0.2 * days["hours"])


def test_two_commands_lead_from_a_table_to_kwh_by_server_and_day(tmp_path):
    rack(servers=3, readings=80).to_csv(tmp_path / "rack.csv", index=False)
    said = support.harness("train", "rack.csv", "--out", "m.json", "--no-evaluate", cwd=tmp_path)
    assert "thermal" in said.stdout
    arguments = ["m.json", "rack.csv", "--out", "rows.csv", "--daily", "days.csv"]
    support.harness("predict", *arguments, cwd=tmp_path)
    days = pd.read_csv(tmp_path / "days.csv")
    assert days["node"].tolist() == ["s0", "s1", "s2"]
    np.testing.assert_allclose(days["mean_w"], days["measured_w"], rtol=0.05)
