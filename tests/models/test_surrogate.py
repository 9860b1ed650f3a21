import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import harness
from harness.core.errors import DataError
from harness.models.scoring.scores import mape_pct
from harness.models.variants.encoding import Encoding, columns_of
from harness.models.variants.gaussian import Chain, _best_product
from tests.models.real import coverage_pct, scored
from tests.support import H100, shared

VARIANTS = pd.read_csv(H100 / "variants.csv")


def campaign(count, rest_w=40.0):
    rng = np.random.default_rng(count)
    rows = pd.DataFrame(2 ** rng.integers(1, 8, (count, 2)), columns=["ti", "tj"])
    rows["freq_mhz"] = rng.choice([1600, 2000, 2400], count)
    rows["runtime_s"] = (1 + 2 / rows["ti"]) * 2000 / rows["freq_mhz"]
    rows["cpu_power_w"] = 20 * (rows["freq_mhz"] / 1600) ** 2
    rows["dimm_power_w"] = 4 + 8 / rows["tj"]
    rows["power_w"] = rows["cpu_power_w"] + rows["dimm_power_w"] + rest_w
    return rows.assign(energy_j=rows["power_w"] * rows["runtime_s"])


def test_the_default_on_variants_beats_the_papers_network():
    rows = VARIANTS.iloc[np.random.default_rng(0).permutation(len(VARIANTS))]
    error, _, estimates = scored((rows[:100], rows[100:]), "energy_j")
    assert error < 0.9 * 6.2
    assert 80 < coverage_pct(estimates, "energy_j") < 98


@pytest.mark.system
def test_a_cliff_in_the_work_of_a_thread_is_found():
    table = pd.read_parquet(shared("kt-gemm-rtx4000ada/tidy.parquet")).sample(
        frac=1, random_state=0
    )
    model = harness.train(table[:250], target="energy_j", evaluate=False)
    assert model.features == list(table.columns[:6])
    assert mape_pct(table["energy_j"][250:].to_numpy(), model.predict(table[250:])) < 0.8 * 11.3


def test_a_product_earns_a_curve_only_where_there_is_one():
    rng = np.random.default_rng(0)
    columns = {name: 2.0 ** rng.integers(1, 8, 80) for name in ("a", "b", "c")}
    encoding = Encoding.of(columns)
    cliff = (columns["a"] * columns["c"] > 256) + rng.normal(0, 0.02, 80)
    whitener = np.eye(80) / 0.3
    assert encoding.spelt(_best_product(encoding, columns, 2 * cliff - 1, whitener)) == "a * c"
    assert _best_product(encoding, columns, rng.normal(0, 0.3, 80), whitener) is None


def test_the_likelihoods_gradient_is_right():
    columns = columns_of(VARIANTS[:25], ["ti", "ui", "msize"])
    chain = Chain(encoding := Encoding.of(columns), np.random.default_rng(0))
    x, y = encoding.encode(columns), np.log(VARIANTS["energy_j"][:25].to_numpy())
    numeric = approx_fprime(
        chain._logs, lambda logs: chain._negative_log_likelihood(logs, x, y)[0], 1e-6
    )
    np.testing.assert_allclose(
        chain._negative_log_likelihood(chain._logs, x, y)[1], numeric, atol=2e-3, rtol=1e-3
    )


def test_text_zeros_blanks_and_a_signed_target_survive_saving(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"layout": rng.choice(["row", "column"], 40), "unroll": rng.choice([0, 2, 4, 8], 40)}
    )
    rows["gain"] = np.where(rows["layout"] == "row", 1, -1) + rows["unroll"] / 8
    rows.loc[3, "unroll"] = np.nan
    model = harness.train(
        rows,
        tmp_path / "m.json",
        model="surrogate",
        target="gain",
        features="layout,unroll",
        evaluate=False,
    )
    estimates = harness.load_model(tmp_path / "m.json").estimates(rows)
    pd.testing.assert_frame_equal(estimates, model.estimates(rows))
    assert (estimates["predicted_gain"] - rows["gain"]).abs().median() < 0.05


def test_trees_and_networks_predict_when_they_are_given_a_share(monkeypatch, tmp_path):
    shares = np.array([0, 0.5, 0.5])
    monkeypatch.setattr("harness.models.variants.surrogate._shares", lambda *_: shares)
    harness.train(campaign(40), tmp_path / "m.json", target="energy_j", evaluate=False)
    test = campaign(100)
    estimate = harness.load_model(tmp_path / "m.json").predict(test)
    assert mape_pct(test["energy_j"].to_numpy(), estimate) < 5


@pytest.mark.parametrize(("rest_w", "tail"), [(0, ""), (40, " + the rest of the power")])
def test_tiwari_combines_the_rails_and_time_into_what_the_target_covers(rest_w, tail, tmp_path):
    options = {"model": "tiwari", "target": "energy_j", "evaluate": False}
    model = harness.train(campaign(80, rest_w), tmp_path / "m.json", **options)
    assert f"Energy = runtime_s * (cpu_power_w + dimm_power_w{tail})." in model.card.notes
    test = campaign(50, rest_w)
    estimate = harness.load_model(tmp_path / "m.json").predict(test[["ti", "tj", "freq_mhz"]])
    assert mape_pct(test["energy_j"].to_numpy(), estimate) < 2


def test_tiwari_refuses_a_target_that_has_no_log():
    with pytest.raises(DataError, match="not always positive"):
        harness.train(campaign(20).eval("gain = ti - 8"), model="tiwari", target="gain")


def test_learning_curves_fall_for_energy_time_and_each_rail():
    model = harness.train(
        campaign(150), model="tiwari", target="energy_j", evaluate=False, curve=True
    )
    curve = pd.DataFrame(model.card.details["learning_curve"])
    ends = curve.groupby("target")["mape_pct"].agg(["first", "last"])
    assert set(ends.index) == {"energy_j", "runtime_s", "cpu_power_w", "dimm_power_w"}
    assert (ends["last"] < ends["first"]).all()
