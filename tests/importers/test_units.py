"""Units and kinds of energy are stated, known or asked for."""

import pytest

from harness.core.errors import ConfigError, DataError
from tests.importers.conftest import T0


def log(header, values):
    return f"time_s,{header}\n" + "".join(f"{T0 + t},{v}\n" for t, v in enumerate(values))


@pytest.mark.parametrize(
    ("header", "cell", "value"),
    [
        ("Power (BTU/h)", 3412.14, 1000),
        ("power_btu_per_hr", 3412.14, 1000),
        ("Power (1/10 W)", 2000, 200),
        ("Power [x0.01 kW]", 20, 200),
        ("power_deciwatts", 2000, 200),
        ("Power (avg)", 200, 200),
        ("power", "0.2 kW", 200),
        ("Inlet (F)", 212, 100),
        ("inlet_temp_f", 32, 0),
        ("Temperature [K]", 300, 26.85),
        ("temp", "212 °F", 100),
        ("temp", "212 F", 100),
    ],
)
def test_a_known_unit_is_converted(run, header, cell, value):
    result = run(log(header, [cell] * 3))
    assert result.values(*result.channels) == pytest.approx([value] * 3, abs=1e-3)


@pytest.mark.parametrize(
    "header",
    ["Power (dBm)", "power_hp", "Power (W x10)", "Energy [kcal]", "Temp (R)", "energy_raw"],
)
def test_an_unknown_unit_stops_the_import(run, header):
    with pytest.raises(DataError, match="is not known; give the unit"):
        run(log(header, [20, 21, 22]))
    beside = run(log(f"wall_w,{header}", ["90,20"] * 3), power=("wall_w",))
    assert [channel.unit for channel in beside.channels.values()] == ["W", ""]


def test_volt_amperes_and_limits_are_not_the_power(run):
    assert run(log("Power (VA)", [200] * 3)).targets == {}
    with pytest.raises(ConfigError, match="is in VA, and not in watts"):
        run(log("Power (VA)", [200] * 3), power=("Power",))
    with pytest.raises(ConfigError, match="only limits"):
        run(log("power.limit [W]", [300] * 3))
    assert run(log("power_cap_w,power_w", ["300,80"] * 3)).mean_w() == 80


@pytest.mark.parametrize("joules", [[10, 11, 12, 13, 14, 13, 15, 16], [50] * 8, [5, 5, 5, 9, 9, 9]])
def test_energy_that_may_be_either_kind_is_asked_about(run, joules):
    with pytest.raises(DataError, match="energy='energy_j=counter' or energy='energy_j=interval'"):
        run(log("energy_j", joules))
    told = run(log("energy_j", joules), energy={"energy_j": "interval"})
    assert told.values("energy_w") == joules[1:]
    assert run(log("energy_delta_j", joules)).values("energy_delta_w") == joules[1:]


def test_a_counter_that_starts_again_is_a_counter(run):
    result = run(log("energy_j", [100 * (t % 20) + 30 for t in range(50)]))
    assert result.channels["energy_j"].kind == "counter"


@pytest.mark.parametrize(
    ("header", "values", "advice"),
    [
        ("energy", [t * 1e-4 for t in range(9)], "0.0001 W as a counter.*energy=kWh"),
        ("energy", [t * 5e7 for t in range(9)], "too much.*energy=uJ"),
        ("energy_j", [43_000, 41_000, 44_000, 40_000, 45_000], "too much"),
        ("power_w", [43_000] * 3, "43000 W, which is too much.*power_w=W"),
        ("power_w", [1e-4] * 3, "too little"),
        ("power", [0.25] * 3, "power=kW"),
    ],
)
def test_watts_that_are_no_computers_are_not_accepted_unasked(run, header, values, advice):
    with pytest.raises(DataError, match=advice):
        run(log(header, values))


def test_such_watts_are_accepted_if_they_are_meant(run):
    assert run(log("power_w", [43_000] * 3), units={"power_w": "W"}).mean_w() == 43_000
    assert run(log("power_kw", [43] * 3)).mean_w() == 43_000
    assert run(log("power_mw", [2] * 3)).mean_w() == pytest.approx(0.002)


def test_energy_per_interval_needs_times_that_tell_the_interval(run):
    rows = "".join(f"{T0 + i // 10},{5 + i * i % 7}\n" for i in range(50))
    with pytest.raises(DataError, match="more decimals"):
        run("time_s,energy_j\n" + rows, turns=1)


def test_a_rows_energy_is_over_its_own_duration(run):
    result = run(log("duration_ms,energy_j", [f"100,{joules}" for joules in (9, 7, 8, 6, 9)]))
    assert result.values("energy_w") == pytest.approx([90, 70, 80, 60, 90])


def test_a_unit_column_is_that_of_the_power(run):
    assert run(log("power,unit,load", ["5000,mW,3"] * 3)).mean_w() == 5
