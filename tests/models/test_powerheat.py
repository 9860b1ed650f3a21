import numpy as np
import pytest

import harness
from harness.core.errors import DataError
from harness.models.scoring.scores import mape_pct
from harness.models.temperature.powerheat import _search_folds
from tests.models.racks import rack
from tests.support import harness_json

ROWS = rack(servers=3, readings=200)


def fitted(model, rows=ROWS, scheduler=None, **options):
    options = {"trials": 2, **options}
    return harness.train(rows, model=model, settings=options, evaluate=False, scheduler=scheduler)


def test_the_reference_cancels_the_coolant_and_is_not_scored(tmp_path):
    ROWS.to_csv(tmp_path / "rack.csv", index=False)
    options = ["--set", "trials=2", "--set", "reference=s0", "--split", "time"]
    result = harness_json(
        "compare", tmp_path / "rack.csv", "--models", "abs-temp,rel-temp", *options
    )
    absolute, relative = (
        next(s for s in result["scores"] if s["model"] == name) for name in ("abs-temp", "rel-temp")
    )
    assert [part["name"] for part in relative["by_node"]] == ["s1", "s2"]
    assert relative["mape_pct"] < 0.8 * absolute["mape_pct"]
    assert relative["dynamic_error_pct"] > relative["mape_pct"]


@pytest.mark.parametrize("metered", [True, False])
def test_a_busy_reference_is_refused(metered):
    rows = ROWS if metered else ROWS.assign(power_w=ROWS["power_w"].mask(ROWS["node"] == "s1"))
    with pytest.raises(DataError, match="s1 is not idle"):
        fitted("rel-temp", rows, reference="s1")


def test_an_inlet_sensor_stands_in_for_the_reference(tmp_path):
    rows = ROWS[ROWS["node"] == "s1"]
    with pytest.raises(DataError, match="or an inlet"):
        fitted("rel-temp", rows)
    rows = rows.assign(inlet_temp_c=10 + 4 * np.sin(rows["time_s"] / 200))
    fitted("rel-temp", rows, procedure="paper").save(tmp_path / "m.json")
    model = harness.load_model(tmp_path / "m.json")
    assert mape_pct(rows["power_w"].to_numpy(), model.predict(rows)) < 4
    assert np.isnan(model.predict(rows.assign(node="never metered"))).all()


@pytest.mark.parametrize("literal", [True, False])
def test_folds_are_blocks_and_nothing_is_shared(literal):
    for train, stop, test in _search_folds(53, literal, 0):
        assert sorted([*train, *stop, *test]) == list(range(53))
        assert (np.diff(test) == 1).all()
        assert (np.diff(stop) == 1).all() != literal


@pytest.mark.system
def test_a_fleet_trains_to_the_same_result_on_a_dask_scheduler(tmp_path):
    from distributed import LocalCluster

    local = {"abs-temp": fitted("abs-temp")}
    local["thermal"] = harness.train(ROWS, model="thermal", evaluate=False)
    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        scheduler_port=0,
        local_directory=tmp_path,
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        address = cluster.scheduler_address
        remote = {
            "abs-temp": fitted("abs-temp", scheduler=address),
            "thermal": harness.train(ROWS, model="thermal", evaluate=False, scheduler=address),
        }
        assert cluster.scheduler.n_tasks >= 6
    for name, model in local.items():
        np.testing.assert_array_equal(remote[name].predict(ROWS), model.predict(ROWS))
