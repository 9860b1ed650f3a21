"""Times that only the order of the rows settles, in tables of several hosts."""

import numpy as np
import pandas as pd
import pytest

import harness as api
from harness.core.errors import DataError
from harness.core.recording import read_recording
from harness.dataset.signals.raw import read_raw
from harness.importers.log import ImportOptions
from harness.importers.recording import LogFile, write_recording
from harness.tables import reading
from harness.tables.times import find_zone
from tests.support import harness

PARIS = ImportOptions(zone=find_zone("Europe/Paris"))
ORDERS = {
    "by host": (["host", "unix_s"], True),
    "by time": (["unix_s", "host"], True),
    "newest first": (["host", "unix_s"], False),
}


def night(start="2026-10-24 23:00", end="2026-10-25 03:00", step="10s", form="%Y-%m-%d %H:%M:%S"):
    """Return two hosts' rows. Paris turns its clocks back at 01:00 UTC, and watts tell the time."""
    moments = pd.date_range(start, end, freq=step, tz="UTC")
    unix_s = (moments - pd.Timestamp(0, tz="UTC")).total_seconds()
    local = moments.tz_convert("Europe/Paris").strftime(form)
    rows = {"time": local, "unix_s": unix_s, "power_w": 100 + (unix_s - unix_s[0]) / 100}
    return pd.concat(pd.DataFrame(rows).assign(host=host) for host in "ab")


def imported(folder, frame, settings=PARIS):
    file = folder / "log.parquet"
    frame.drop(columns="unix_s").to_parquet(file, index=False)
    write_recording([LogFile(file)], folder / "r", settings)
    with read_raw(read_recording(folder / "r")) as raw:
        return {host: raw.channels[f"{host}/power_w"].between(-np.inf, np.inf) for host in "ab"}


def require_true_times(found, frame, shift_s=0):
    for host, (time_s, watts) in found.items():
        true = frame[frame["host"] == host].sort_values("unix_s")
        assert np.allclose(time_s + shift_s, true["unix_s"], rtol=0, atol=1e-3)
        assert np.allclose(watts, true["power_w"])


@pytest.mark.parametrize("batch_rows", [2**19, 500])
@pytest.mark.parametrize("order", ORDERS)
def test_each_host_passes_the_autumn_hour_by_itself(tmp_path, monkeypatch, order, batch_rows):
    monkeypatch.setattr(reading, "BATCH_ROWS", batch_rows)
    columns, ascending = ORDERS[order]
    frame = night().sort_values(columns, ascending=ascending)
    require_true_times(imported(tmp_path, frame), frame)


@pytest.mark.parametrize("span", [{"step": "1h"}, {"step": "30min"}, {"start": "2026-10-25 01:20"}])
def test_slow_logs_and_one_that_begins_in_the_second_hour(tmp_path, span):
    frame = night(**span)
    require_true_times(imported(tmp_path, frame), frame)


@pytest.mark.parametrize("order", ["by local time", "shuffled"])
def test_rows_whose_order_is_lost_are_refused(tmp_path, order):
    frame = (
        night().sort_values("time")
        if order != "shuffled"
        else night().sample(frac=1, random_state=0)
    )
    with pytest.raises(DataError, match="happened twice in Europe/Paris"):
        imported(tmp_path, frame)


def test_without_a_zone_two_hosts_are_refused_as_one_is(tmp_path):
    with pytest.raises(DataError, match="daylight saving"):
        imported(tmp_path, night(), ImportOptions())


@pytest.mark.parametrize("order", ["by host", "by time"])
def test_each_host_passes_midnight_by_itself(tmp_path, order):
    frame = night("2026-06-01 21:00", "2026-06-01 23:00", form="%H:%M:%S")
    frame = frame.sort_values(ORDERS[order][0])
    midnight_s = pd.Timestamp("2026-06-01", tz="Europe/Paris").timestamp()
    require_true_times(imported(tmp_path, frame, ImportOptions()), frame, midnight_s)


def test_both_hosts_get_the_same_energy_for_a_run_in_the_second_hour(tmp_path):
    frame = night(step="1s")
    frame.drop(columns="unix_s").to_csv(tmp_path / "log.csv", index=False)
    start_s = frame["unix_s"].min() + 7500
    (tmp_path / "e.csv").write_text(f"start_s,end_s,workload\n{start_s},{start_s + 3000},w\n")
    options = ["--events", "e.csv", "--timezone", "Europe/Paris", "--lag", 0]
    harness("import", "log.csv", *options, "--out", "r", cwd=tmp_path)
    true_j = 3000 * (100 + (7500 + 1500) / 100)
    assert api.load(tmp_path / "r").runs["energy_j"].tolist() == pytest.approx([true_j] * 2, 1e-3)
