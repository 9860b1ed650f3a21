import json

import numpy as np
import pandas as pd
import pytest

import harness as api
from harness.dataset.store import load
from tests.support import H100, harness, harness_json, shared


def test_real_watts_go_from_import_to_a_scored_model(tmp_path):
    out = tmp_path / "h100"
    document = harness_json("import", "example:h100", "--out", out)
    meter = pd.concat(pd.read_csv(path) for path in H100.glob("*_meter.csv.gz"))
    (target,) = (channel for channel in document["channels"] if channel["name"] == "power_avg_w")
    assert (target["unit"], target["samples"]) == ("W", len(meter))
    assert target["mean"] == pytest.approx(meter["power_avg_w"].mean())
    assert (load(out).metadata.title, len(load(out).runs)) == ("h100", 23)
    harness("train", out, "--model", "linear", "--out", tmp_path / "model.json")
    features = json.dumps(json.loads((tmp_path / "model.json").read_text())["features"])
    assert "sm_pct" in features
    assert not any(name in features for name in ("power_instant_w", "power_avg_w", "energy_j"))


def test_a_refused_import_leaves_nothing(tmp_path):
    result = harness("import", H100 / "apps_meter.csv.gz", "--out", tmp_path / "out", status=2)
    for name in ("power_instant_w", "power_avg_w", "energy_j"):
        assert f"{name} (mean 426." in result.stderr
    assert not any(tmp_path.iterdir())


def two_clocks(folder, step_w):
    """Write a meter's log in UTC, and the events of a node in UTC+2 that is 0.9 s ahead."""
    lengths_s = [2, 2.3, 1.4, 3.1, 1.9, 1.2, 3, 2, 3]
    phases = [*["sync_low", "sync_high"] * 3, "sync_low", "run", "idle"]
    edges_s = 5 + np.cumsum([0, *lengths_s])
    time_s = np.arange(0.01, 30, 0.02)
    high = np.searchsorted(edges_s, time_s) % 2 == 0
    watts = 100 + step_w * (high & (time_s > edges_s[0]) & (time_s < edges_s[-1]))
    start = pd.Timestamp("2027-06-01 12:00")
    meter = {"time": start + pd.to_timedelta(time_s, "s"), "Power [W]": watts}
    pd.DataFrame(meter).to_csv(folder / "meter.csv", index=False)
    local = start + pd.to_timedelta(edges_s + 7200.9, "s")
    events = {"start_s": local[:-1], "end_s": local[1:], "workload": "step", "phase": phases}
    pd.DataFrame(events).to_csv(folder / "events.csv", index=False)
    return folder / "meter.csv", "--events", folder / "events.csv", "--out", folder / "out"


def test_two_machines_with_two_clocks(tmp_path):
    document = harness_json("import", *two_clocks(tmp_path, step_w=100))
    assert document["runs"][0]["energy_j"] == pytest.approx(400, abs=2)
    (fit,) = document["alignment"]
    assert fit["lag_s"] + fit["window_s"] / 2 == pytest.approx(-7200.9, abs=0.02)
    assert 0 < fit["uncertainty_s"] < 0.1
    assert any("read as UTC" in warning for warning in document["warnings"])


def test_a_refused_alignment_keeps_the_recording_and_leaves_a_report(tmp_path):
    result = harness("import", *two_clocks(tmp_path, step_w=0), status=2)
    assert f"harness dataset {tmp_path / 'out'}" in result.stderr
    assert "cannot align the meter" in (tmp_path / "out/report.html").read_text()
    harness("dataset", tmp_path / "out", status=2)
    document = harness_json("dataset", tmp_path / "out", "--lag", "-7200.9")
    assert "stuck" in document["runs"][0]["message"] and document["runs"][0]["energy_j"] is None


def test_repeated_timestamps_are_kept_and_named(tmp_path):
    table = shared("bsc-xeon-e5-2640/tidy.parquet")
    # A third of its rows share their time with another run's, as if of a second machine.
    assert "--series 1" in harness("import", table, "--out", tmp_path / "out", status=2).stderr
    document = harness_json("import", table, "--series", 1, "--out", tmp_path / "out")
    assert document["rows"]["samples"] == 11_799
    assert any("repeat a timestamp" in warning for warning in document["warnings"])


def test_events_in_local_time_do_not_label_the_watts_of_another_hour(tmp_path):
    random = np.random.default_rng(0)
    load_pct = np.repeat(random.uniform(0, 100, 90), 60)
    local = pd.date_range("2027-01-20 10:00", periods=len(load_pct), freq="s")
    unix_s = local[0].timestamp() - 3600 + np.arange(len(local))
    tables = {
        "meter": {"time": local, "power_w": 60 + load_pct + random.normal(0, 1, len(local))},
        "cpu": {"time_s": unix_s, "cpu_pct": load_pct},
        "events": {"start": [local[120]], "end": [local[180]], "workload": "a"},
    }
    for name, table in tables.items():
        pd.DataFrame(table).to_csv(tmp_path / f"{name}.csv", index=False)
    files = [tmp_path / f"{name}.csv" for name in tables]
    refusal = harness("import", *files, "--out", tmp_path / "unsure", status=2).stderr
    assert "1.00 h" in refusal and "--timezone" in refusal
    document = harness_json("import", *files, "--timezone", "+01:00", "--out", tmp_path / "rack")
    assert document["runs"][0]["mean_power_w"] == pytest.approx(60 + load_pct[150], abs=1)
    assert load(tmp_path / "rack").metadata.title == "rack"


def test_the_function_returns_the_dataset_and_prints_nothing(tmp_path, capfd):
    log = tmp_path / "meter.csv"
    log.write_text("time,P\n" + "".join(f"{t},{50_000 + t % 2 * 2000}\n" for t in range(40)))
    result = api.import_logs(
        f"n1={log}", out=tmp_path / "r", unit={"P": "mW"}, start=1_800_000_000, steps="raw"
    )
    samples = result.dataset.samples
    assert (samples["power_w"].mean(), set(samples["node"])) == (51, {"n1"})
    assert samples["time_s"].min() == 1_800_000_000
    assert "taken_as_seconds" in [note.code for note in result.notes]
    assert result.report.is_file() and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"files": []}, "no log"),
        ({"files": [3]}, "of the type int"),
        ({"files": "absent.csv"}, "does not exist"),
        ({"files": "example:h200"}, "did you mean 'h100'"),
        ({"dates": "ymd"}, "dates='ymd'"),
        ({"unit": {"P": "horsepower"}}, "unit='P=horsepower'"),
        ({"period": 0}, "period=0"),
        ({"period": "soon"}, "soon"),
        ({"start": "noon"}, "'noon' is not a time"),
        ({"timezone": 1}, "timezone"),
        ({"event": "e.csv"}, "no option `event`"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, arguments, message):
    with pytest.raises(api.HarnessError, match=message):
        api.import_logs(**{"files": "example:h100", "out": tmp_path / "r"} | arguments)
    assert not any(tmp_path.iterdir())


def test_files_may_come_from_a_glob(tmp_path):
    (tmp_path / "meter.csv").write_text("time_s,power_w\n0,50\n1,52\n2,51\n")
    result = api.import_logs(tmp_path.glob("*.csv"), out=tmp_path / "r")
    assert list(result.dataset.samples["power_w"]) == [50, 52, 51]
