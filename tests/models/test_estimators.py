import json
from dataclasses import dataclass
from importlib.metadata import EntryPoint

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from xgboost import XGBRegressor

from harness import compare, load_model, train
from harness.core.errors import ConfigError, DataError
from harness.models.estimator import Estimator, _registered
from harness.models.live import LiveEstimator
from tests.models.planted import campaign
from tests.support import ROOT, shared

NETWORKS = ["ann-all", "ann-red-pow", "ann-red-res"]
MODELS = ["avg", "load", "cap", "capleak", "aggr", "lr-all", "xgboost", "auto", *NETWORKS]
SMALL = {"shape": "3", "repeats": 2}


@pytest.fixture(scope="module")
def auto():
    return train(campaign(), evaluate=False)


def error_w(model, frame):
    return np.abs(model.predict(frame) - frame["power_w"]).mean()


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_predicts_identically_from_just_its_features(name, tmp_path):
    frame = campaign().assign(flat=1.0)
    frame.loc[::7, "llc_load_misses_per_s"], frame.loc[::11, "cpu_util_pct"] = np.nan, np.inf
    options = SMALL if name in NETWORKS else {}
    model = train(frame, tmp_path / "m.json", model=name, settings=options, evaluate=False)
    needed = json.loads((tmp_path / "m.json").read_text())["features"]
    estimates = load_model(tmp_path / "m.json").predict(frame[needed[::-1]])
    np.testing.assert_array_equal(estimates, model.predict(frame))
    assert np.isfinite(estimates).all() and "flat" not in needed
    assert name == "avg" or error_w(model, frame) < frame["power_w"].std() * 0.6


def test_with_a_shuffled_target_no_model_beats_the_mean():
    frame = campaign()
    frame["power_w"] = np.random.default_rng(1).permutation(frame["power_w"])
    errors = {s.model: s.mae for s in compare(frame, models=MODELS, settings=SMALL, folds=2).scores}
    assert list(errors) == MODELS
    assert min(errors.values()) > 0.98 * errors["avg"]
    assert errors["auto"] < 1.1 * errors["avg"]
    assert "no better than the mean" in train(frame, model="xgboost").card.notes[-1]


def test_aggr_recovers_planted_weights():
    fitted = train(campaign(), model="aggr", evaluate=False).estimator
    np.testing.assert_allclose(fitted.weights, [1e-4, 0.1, 8e-7, 4e-7, 3e-8, 2e-8], rtol=0.05)


def test_an_additive_model_names_what_it_lacks_and_takes_a_mapping():
    frame = campaign().rename(columns={"core0_temp_c": "die", "net_tx_bytes_per_s": "up"})
    with pytest.raises(
        DataError, match=r"lacks core temperature, bytes sent.*settings=.'temperature'"
    ):
        train(frame, model="aggr")
    options = {"temperature": "d*", "sent": "up"}
    assert error_w(train(frame, model="aggr", settings=options, evaluate=False), frame) < 0.1
    with pytest.raises(ConfigError, match="did you mean 'sent'"):
        train(frame, model="aggr", settings={"snet": "up"})


def test_our_trees_agree_with_xgboost():
    frame = campaign()
    frame.loc[::5, "cpu_util_pct"] = np.nan
    model = train(frame, model="xgboost", evaluate=False)
    peer = XGBRegressor(n_jobs=1).fit(frame[model.features], frame["power_w"])
    other = campaign(seed=1).assign(cpu0_freq_mhz=np.nan)
    np.testing.assert_allclose(model.predict(other), peer.predict(other[model.features]), rtol=1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "m.json is damaged"),
        (lambda text: text.replace('"intercept":', '"intercept":1'), "m.json is damaged.*checksum"),
        (lambda text: "[]", "not a model file"),
        (lambda text: '{"format":1,"state":' + "[" * 100_000, "not a model file"),
        (lambda text: text.replace('"format":2', '"format":3'), "format version 3.*upgrade"),
        (lambda text: text.replace('"model":"linear"', '"model":"acme"'), "not installed.*acme"),
    ],
)
def test_a_bad_model_file_is_named(damage, message, tmp_path):
    path = tmp_path / "m.json"
    train(campaign(), path, model="linear", evaluate=False)
    path.write_text(damage(path.read_text()))
    with pytest.raises(DataError, match=message):
        load_model(path)


@pytest.mark.parametrize("name", ["auto", "aggr", "ann-red-res", "xgboost"])
def test_a_model_of_format_1_still_gives_the_estimates_that_it_gave(name):
    folder = ROOT / "tests/formats/1/counters"
    rows = pd.read_csv(folder / "rows.csv")
    np.testing.assert_allclose(
        load_model(folder / f"{name}.json").predict(rows), rows[name], rtol=1e-6
    )


@dataclass
class Median(Estimator):
    """Another package's model, which stores its state itself."""

    def fit(self, frame, target, task):
        self.median = np.median(target, keepdims=True)

    def predict(self, frame):
        return self.median.repeat(len(frame))

    def state(self):
        return {"median": self.median}

    def restore(self, state):
        self.median = np.array(state["median"])


def test_a_plug_in_may_store_its_own_state(monkeypatch, tmp_path):
    monkeypatch.setitem(_registered(), "median", EntryPoint("median", f"{__name__}:Median", ""))
    train(campaign(), tmp_path / "m.json", model="median", evaluate=False)
    estimates = load_model(tmp_path / "m.json").predict(campaign())
    assert set(estimates) == {campaign()["power_w"].median()}


def test_a_missing_feature_is_named(auto):
    with pytest.raises(DataError, match="no column 'cpu_util_pct'"):
        auto.predict(campaign().drop(columns="cpu_util_pct"))


def test_auto_holds_on_new_workloads_and_knows_what_matters(auto):
    new = campaign(16, 1, seed=5).query("workload not in @auto.card.workloads")
    assert error_w(auto, new) < 0.5 * error_w(
        train(campaign(), model="xgboost", evaluate=False), new
    )
    bounds = auto.estimates(new).set_index(new.index)
    assert new["power_w"].between(bounds["lower_power_w"], bounds["upper_power_w"]).mean() > 0.75
    assert next(iter(auto.card.importances)) == "cpu_util_pct"


@given(st.lists(st.floats() | st.none(), min_size=8, max_size=8))
def test_auto_stays_within_plausible_watts_whatever_it_is_given(auto, values):
    (row,) = auto.estimates(pd.DataFrame([values], columns=auto.features, dtype=float)).itertuples()
    low, high = auto.card.ranges["power_w"]
    assert 0.9 * low < row.predicted_power_w < 1.2 * high
    assert row.lower_power_w <= row.predicted_power_w <= row.upper_power_w


def test_rows_beyond_the_training_range_are_flagged(auto):
    frame = campaign()[:3].copy()
    frame.loc[1, "net_tx_bytes_per_s"], frame.loc[2, auto.features] = 1e9, np.nan
    assert auto.estimates(frame)["out_of_range"].tolist() == [False, True, True]


def test_a_blend_that_bets_on_one_member_still_doubts_where_the_others_disagree(auto):
    blend = auto.estimator.blend
    weights = np.zeros_like(blend.weights)
    weights[..., 2] = 1
    estimates = np.full((3, weights.shape[-1]), 0.5)
    estimates[1:, 3:] = 0.8
    near, far = blend.distances
    widths = np.array([0.01, 1, 0, 0])
    _, half = replace(blend, weights=weights, widths=widths)(
        estimates, np.array([far, far, near]), np.zeros(3, bool)
    )
    agreed, disputed, familiar = half
    assert agreed == familiar == pytest.approx(0.01)
    assert disputed > 0.3


def test_an_interval_that_held_too_few_rows_is_widened_by_what_it_lacked(tmp_path):
    frame, fresh = campaign(), campaign(seed=1)
    frame.loc[frame["time_s"] > frame["time_s"].quantile(0.7), "power_w"] += 20
    card = train(frame, out=tmp_path / "model.json", split=["time"]).card
    assert any("held only 0% of the rows on later time" in note for note in card.notes)
    assert card.interval_margin == pytest.approx(20, abs=2)

    widened = load_model(tmp_path / "model.json").estimates(fresh)
    plain = train(frame, evaluate=False).estimates(fresh)
    added = widened - plain.drop(columns="out_of_range")
    assert added["upper_power_w"].median() == pytest.approx(card.interval_margin)
    assert (added["lower_power_w"] < 0).all() and (widened["lower_power_w"] >= 0).all()
    assert (added["predicted_power_w"] == 0).all()
    assert widened["out_of_range"].equals(plain["out_of_range"])


def test_an_interval_that_held_is_left_as_it_is():
    assert train(campaign(), split=["time"]).card.interval_margin == 0


def test_auto_leaves_out_state_that_only_tells_runs_apart():
    frame = campaign()
    frame["mem_free"] = frame.groupby(["workload", "run"])["power_w"].transform("mean") ** 2
    model = train(frame, evaluate=False)
    assert "mem_free" not in model.features and "mem_free" in model.card.notes[0]


@settings(max_examples=12)
@given(st.integers(5, 40), st.integers(1, 8), st.booleans())
def test_auto_takes_the_smallest_tables(rows, columns, flat):
    frame = campaign(1, 1, rows).drop(columns=campaign().columns[4 + columns : -1])
    frame["power_w"] = 42.0 if flat else frame["power_w"]
    model = train(frame.assign(extra=np.arange(rows) % 2), evaluate=False)
    assert error_w(model, frame.assign(extra=0)) <= frame["power_w"].std()


def test_auto_reads_power_from_a_temperatures_past_live_as_in_a_table():
    random = np.random.default_rng(0)
    load, hidden = np.repeat(random.random((2, 60)), 10, axis=1)
    power_w = pd.Series(100 + 50 * load + 50 * hidden)
    temperature = 20 + 0.1 * power_w + 0.3 * power_w.ewm(halflife=8).mean()
    frame = pd.DataFrame(
        {"time_s": range(600), "cpu_util": load, "cpu_temp_c": temperature, "power_w": power_w}
    )
    model = train(frame[:450], evaluate=False)
    whole = model.predict(frame)
    assert np.abs(whole - power_w)[450:].mean() < 0.5 * error_w(
        model, frame[450:].drop(columns="time_s")
    )
    np.testing.assert_allclose(model.predict(frame[::-1])[::-1], whole)
    np.testing.assert_allclose(model.predict(frame[:500]), whole[:500])
    estimator = LiveEstimator(model)
    live = [estimator.estimate(row["time_s"], row).value for row in frame[:150].to_dict("records")]
    np.testing.assert_allclose(live, whole[:150])
    # One lost reading is bridged. Two are a gap, after which the past is forgotten.
    afresh = model.predict(frame[300:])
    np.testing.assert_allclose(model.predict(frame.drop([298, 299]))[298:], afresh)
    assert not np.allclose(model.predict(frame.drop([299]))[299:], afresh)


def test_auto_beats_xgboost_on_real_unseen_workloads():
    frame = pd.read_parquet(shared("xu3-cbench") / "tidy.parquet")[::3]
    ours, peer = compare(frame, models=["auto", "xgboost"], folds=3).scores
    assert ours.mae < 0.8 * peer.mae
    assert 80 < ours.coverage_pct < 97
