import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError, DataError
from harness.dataset.build import build_dataset
from harness.dataset.options import Options, parse_steps
from harness.dataset.signals.cleaning import near
from harness.dataset.signals.supply import calibration_points, fit_supply, to_dc_w
from tests.dataset.recordings import T0, Load, channel, entries_of, h100, write


def wall_w(dc_w):
    return dc_w + 5 + 0.05 * dc_w + 0.0006 * dc_w**2


def record(path, time_s, watts, entries=(), **fields):
    return write(path, {"meter": (time_s, {channel(**fields): watts})}, entries)


def test_unique_keeps_true_plateaus_and_the_paper_s_form_does_not(tmp_path):
    rng = np.random.default_rng(0)
    watts = np.append(rng.normal(10.9, 0.015, 500), rng.normal(46, 1, 500)).round(1)
    path = record(tmp_path, T0 + np.arange(1000), watts)
    assert not build_dataset(path).samples.repeat.any()
    assert build_dataset(path, Options(literal="u")).samples.repeat[:500].mean() > 0.95


def test_a_load_that_steps_on_a_beat_is_not_a_stale_meter(tmp_path):
    load = Load()
    for run in range(30):
        load.add(5, 3 * run, "run", "w", run + 1)
    time_s = T0 + np.arange(0.5, 150)
    path = record(tmp_path, time_s, load.mean_w(time_s, 0), entries_of(load.events))
    assert not build_dataset(path).samples.repeat.any()


def test_a_stale_meter_s_plateau_keeps_one_row_a_refresh(tmp_path):
    fresh = np.append(np.random.default_rng(0).normal(100, 5, 50), [60] * 50)
    path = record(tmp_path, T0 + np.arange(500), fresh.repeat(5))
    samples = build_dataset(path).samples
    assert samples.power_w[~samples.repeat].tolist() == fresh.tolist()


def test_the_h100_s_repeated_rows_are_found(tmp_path):
    meter = h100()[0]
    path = record(tmp_path, meter.time_s, meter.power_avg_w, period_s=0.05)
    assert build_dataset(path).samples.repeat.mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("options", "rows"), [({}, 20), ({"literal": "s"}, 8), ({"steps": "tu"}, 0)]
)
def test_steady_guards_for_the_window_if_that_is_longer(tmp_path, options, rows):
    events = entries_of([(T0 + 30, T0 + 60, "w", 1, "run")])
    path = record(tmp_path, T0 + np.arange(90), np.arange(90), events, kind="mean", window_s=5.0)
    samples = build_dataset(path, Options(**options)).samples
    assert (samples.transient.sum(), len(samples)) == (rows, 90)


@given(st.lists(st.integers(0, 60)), st.lists(st.integers(0, 60)), st.integers(0, 5))
def test_near_is_the_plain_definition(times, edges, guard):
    times, edges = np.sort(times).astype(float), np.sort(edges).astype(float)
    assert near(times, edges, guard).tolist() == [any(abs(t - edges) <= guard) for t in times]


def test_psu_needs_a_calibration(tmp_path):
    dataset = build_dataset(record(tmp_path, T0 + np.arange(9), [99] * 9), Options(steps="ptus"))
    assert (dataset.metadata.steps, dataset.samples.power_w[0]) == ("tus", 99)
    assert "--psu" in dataset.metadata.warnings[0]


def test_psu_keeps_both_columns_and_flags_what_it_was_not_calibrated_for(tmp_path):
    dc_w = np.array([20.0, 100, 100, 100, 100, 100, 300])
    events = entries_of([(T0 + 1, T0 + 5, "w", 1, "run")])
    path = record(tmp_path, T0 + np.arange(7), wall_w(dc_w), events)
    dataset = build_dataset(path, Options(psu_points=[(wall_w(w), w) for w in (50, 120, 200)]))
    assert dataset.samples.power_w.tolist() == pytest.approx(dc_w)
    assert dataset.samples.wall_w.tolist() == pytest.approx(wall_w(dc_w))
    assert dataset.samples.psu_outside.tolist() == [True, *[False] * 5, True]
    run = dataset.runs.iloc[0]
    assert (run.energy_j, run.wall_energy_j) == pytest.approx((400, 4 * wall_w(100)))
    assert run.energy_source == "wall_w less psu loss"


@pytest.mark.parametrize("share", [1, 0.4])
def test_psu_from_rails_only_if_they_are_the_whole_load(tmp_path, share):
    time_s = T0 + np.arange(200)
    dc_w = np.random.default_rng(0).uniform(40, 200, 20).repeat(10)
    rails = {
        channel("cpu_w", site="cpu", rail=True): 0.7 * share * dc_w,
        channel("rest_w", rail=True): 0.3 * share * dc_w,
    }
    streams = {"wall": (time_s, {channel(): wall_w(dc_w)}), "powermon2": (time_s, rails)}
    path = write(tmp_path, streams, kind="record")
    if share < 1:
        with pytest.raises(DataError, match="not all that the supply feeds"):
            build_dataset(path, Options(psu_rails=True))
    else:
        samples = build_dataset(path, Options(psu_rails=True)).samples
        assert samples.power_w.tolist() == pytest.approx(dc_w)


def test_a_datasheet_s_points():
    points = np.array(calibration_points("750W:20=90, 50%=94%, 100=91"))
    assert to_dc_w(fit_supply(*points.T), np.array([375 / 0.94])) == pytest.approx(375)


@pytest.mark.parametrize(
    "text", ["wall_w,dc_w\n60.5,50\n", "Bench 3\r\nDC_W;Wall_W\r\n\r\n50;60,5\r\n"]
)
def test_a_calibration_table(tmp_path, text):
    (tmp_path / "psu.csv").write_text(text)
    assert calibration_points(str(tmp_path / "psu.csv")) == [(60.5, 50)]


@pytest.mark.parametrize("text", ["750W:0.2=0.9,0.5=0.94,1=0.91", "750W:20=x", "missing.csv"])
def test_a_bad_calibration_is_refused(text):
    with pytest.raises(ConfigError, match="`psu`"):
        calibration_points(text)


def test_steps_by_letter_or_name():
    assert [parse_steps(text) for text in ("raw", "SUTP", "steady, psu")] == ["", "ptus", "ps"]
    with pytest.raises(ConfigError, match="ptus"):
        parse_steps("clean")
