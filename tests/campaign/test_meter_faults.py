"""A campaign notices a meter that goes wrong, by the rules that the dataset is built with."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import harness as api
from harness.core.journal import Stream
from harness.core.writer import Writer, new_header
from harness.recorder.watch import Watch
from tests.campaign.meter_faults import campaign
from tests.dataset.recordings import channel
from tests.report import browser
from tests.support import harness
from tests.testbed import journal


@contextmanager
def watched(path, values, **fields):
    """Yield a watch that has seen 1 Hz readings up to now, and the stamp of each."""
    with Writer(path, new_header("campaign", "test")) as writer:
        watch, meter = Watch(), channel(**fields)
        watch.follow(writer, {"node": [meter]}, runs=True)
        t_ns = (writer.timeline.now_ns() + 10**9 * np.arange(1 - len(values), 1)).tolist()
        rows = [(stamp, [float(value)]) for stamp, value in zip(t_ns, values, strict=True)]
        writer.append(writer.declare("m", "m", [meter]), rows)
        watch.worked("node", [("w", t_ns[30], t_ns[55])])
        yield watch, t_ns


def noisy_w():
    return (
        np.repeat([60, 100, 60], [30, 25, 5]) + np.random.default_rng(0).normal(0, 1, 60)
    ).round(1)


@pytest.mark.parametrize(
    ("value", "why"), [(None, ""), (60.3, "stuck"), (0, "0 W"), (65535, "code")]
)
def test_the_watch_names_the_fault_and_shows_no_such_watts(tmp_path, value, why):
    watts = noisy_w()
    if value is not None:
        watts[25:] = value
    with watched(tmp_path, watts) as (watch, t_ns):
        fault = watch.meter_fault("node", t_ns[30], t_ns[55], 0.9)
        assert why in str(fault) and bool(why) == bool(fault)
        assert watch.watts() == {"node": None if why else watts[-1]}
        assert watch.has_seen("node", t_ns[55]) == (not why)


def test_the_watch_notices_a_frozen_counter(tmp_path):
    joules = np.cumsum(noisy_w() * (np.arange(60) < 35))
    with watched(tmp_path, joules, name="rapl_j", unit="J", kind="counter") as (watch, t_ns):
        assert "stopped counting" in watch.meter_fault("node", t_ns[30], t_ns[55], 0.9).text


@pytest.mark.system
@pytest.mark.aside
def test_a_run_with_a_stuck_meter_is_repeated_and_its_logs_import_alike(tmp_path):
    runs, ends = campaign(tmp_path, [("stale", 19, 13)], sync="each")
    assert [end.status for end in ends].count("low_coverage") == 1
    assert "stuck" in " ".join(end.text for end in ends)
    assert runs.energy_j.to_numpy() == pytest.approx(runs.true_j.to_numpy(), rel=0.03)
    with browser.chromium() as chromium:
        for medium in browser.MEDIA:
            with browser.opened(chromium, tmp_path / "out", medium) as page:
                said, trace = (
                    browser.words(page, medium),
                    browser.figure(page, "Power over time: a"),
                )
                assert "a/wall_w was stuck on one value" in said and "wall_w, left out" in said
                assert page.inner_text(".sign") != "✓"
                assert trace.locator(".legend", has_text="was stuck on one value").count() == 1
                assert trace.locator(".marks .point").count() >= 8

    live = api.load(tmp_path / "out")
    [stream] = [s for s in journal(tmp_path / "out", Stream) if s.source == "wattsup"]
    readings = pd.read_csv(tmp_path / "out" / stream.file)
    log = pd.DataFrame({"time_s": readings.t_ns / 1e9 + 3600, "wall_w": readings["a/wall_w"]})
    log.to_csv(tmp_path / "meter.csv", index=False)
    events = live.phases[["start_s", "end_s", "workload", "run", "phase"]]
    events.to_csv(tmp_path / "events.csv", index=False)
    harness("import", "meter.csv", "events.csv", "--out", "again", cwd=tmp_path)
    again = api.load(tmp_path / "again")
    assert again.runs.energy_j.to_numpy() == pytest.approx(runs.energy_j.to_numpy(), rel=0.01)
    assert {stretch.reason for stretch in again.metadata.condemned} == {"stuck"}
