"""Readings that cannot be true give no energy, and sound ones beside them keep theirs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harness as api
from harness.core.judge.evidence import Load as Evidence
from harness.core.judge.watts import habits_of, judge_watts
from harness.dataset.build import build_dataset
from harness.dataset.signals import raw_lines, signal
from tests.dataset.recordings import T0, Load, channel, entries_of, feature, write
from tests.support import harness, harness_json, shared

TRUE_J = 20_000
KINDS = ("import", "campaign")
COUNTER = {"name": "energy_j", "unit": "J", "kind": "counter"}


def three_runs(noise_w=1.0, extra_w=100):
    """Return three runs of 100 s at 200 W, from 20, 140 and 260 s, and a 1 Hz meter of them."""
    load = Load().add(20)
    for run in (1, 2, 3):
        load.add(100, extra_w, "run", "w", run).add(20)
    return load, *load.meter(np.random.default_rng(0), noise_w=noise_w)


def built(path, load, stamp_s, values, made="import", counters=None, **fields):
    meter = channel(**fields)
    streams = {"meter": (stamp_s, {meter: values})} | ({"counters": counters} if counters else {})
    targets = {"node": [meter.name]}
    return build_dataset(write(path, streams, entries_of(load.events), made, targets=targets))


def between(stamp_s, start_s, end_s):
    return (stamp_s >= T0 + start_s) & (stamp_s < T0 + end_s)


def require_only_second_withheld(dataset, reason):
    runs = dataset.runs
    assert runs.status.tolist() == ["ok", "low_coverage", "ok"]
    assert runs.energy_j.tolist() == pytest.approx([TRUE_J, np.nan, TRUE_J], rel=0.005, nan_ok=True)
    assert reason in {stretch.reason for stretch in dataset.metadata.condemned}
    assert "gap" in runs.message[1] and runs.message[1].count(";") >= 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("noise_w", [1, 0])
@pytest.mark.parametrize("span_s", [(130, 250), (130, 160), (200, 252)])
def test_a_meter_that_is_stuck_across_a_change_of_load(tmp_path, kind, noise_w, span_s):
    load, stamp_s, watts = three_runs(noise_w)
    stuck = between(stamp_s, *span_s)
    watts[stuck] = watts[stuck][0]
    dataset = built(tmp_path, load, stamp_s, watts, kind)
    require_only_second_withheld(dataset, "stuck")
    assert pd.read_csv(tmp_path / "raw/meter.csv").iloc[:, 1].tolist() == watts.tolist()


def test_a_quiet_meter_that_is_stuck_while_the_counters_move(tmp_path):
    rng, load = np.random.default_rng(0), Load()
    for _ in range(40):
        load.add(10, rng.uniform(0, 100))
    stamp_s, watts = load.meter(rng, noise_w=0)
    watts[200:260] = watts[200]
    dataset = built(tmp_path, load, stamp_s, watts, "record", load.counters(rng))
    (stretch,) = dataset.metadata.condemned
    assert (stretch.reason, stretch.end_s) == ("stuck", pytest.approx(stamp_s[259], abs=1))


@pytest.mark.parametrize("noise_w", [0, 0.6])
def test_a_meter_that_is_stuck_at_idle_through_the_only_run(tmp_path, noise_w):
    rng, load = np.random.default_rng(0), Load().add(60).add(100, 100, "run", "w", 1).add(60)
    stamp_s, watts = load.meter(rng, noise_w=noise_w)
    watts = watts.round()
    watts[between(stamp_s, 50, 170)] = 100
    watts[[5, 200]] = 101
    dataset = built(tmp_path, load, stamp_s, watts, "import", load.counters(rng))
    assert dataset.runs.energy_j.isna().all()
    assert {stretch.reason for stretch in dataset.metadata.condemned} == {"stuck"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("watts_w", "reason"), [(0, "zero"), (65535, "sentinel"), (-200, "negative")]
)
def test_a_long_stretch_that_cannot_be_true(tmp_path, kind, watts_w, reason):
    load, stamp_s, watts = three_runs()
    watts[between(stamp_s, 150, 220)] = watts_w
    require_only_second_withheld(built(tmp_path, load, stamp_s, watts, kind), reason)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("code", [65535, 4294967295, 6553.5, -1, 9.91e37])
def test_one_error_code_is_a_lost_reading(tmp_path, kind, code):
    load, stamp_s, watts = three_runs()
    watts[190] = code
    dataset = built(tmp_path, load, stamp_s, watts, kind)
    assert dataset.runs.energy_j.tolist() == pytest.approx([TRUE_J] * 3, rel=0.005)
    assert dataset.samples.power_w.between(90, 210).all()
    assert dataset.metadata.channels[0].mean == pytest.approx(np.delete(watts, 190).mean())


@pytest.mark.parametrize(
    ("wrong_w", "reason"), [([2500], "spike"), ([-262_000], "negative"), ([0, 400], "zero")]
)
def test_a_spike_a_wrap_or_a_dip_with_its_rebound(tmp_path, wrong_w, reason):
    load, stamp_s, watts = three_runs()
    watts[190 : 190 + len(wrong_w)] = wrong_w
    dataset = built(tmp_path, load, stamp_s, watts)
    require_only_second_withheld(dataset, reason)
    assert dataset.samples.power_w.between(90, 210).all()


def test_a_reading_that_may_be_a_burst_stays_and_widens_the_interval(tmp_path):
    load, stamp_s, watts = three_runs()
    watts[190] = 600
    dataset = built(tmp_path, load, stamp_s, watts)
    sound, burst, _ = dataset.runs.itertuples()
    assert not dataset.metadata.condemned
    assert burst.energy_j == pytest.approx(TRUE_J + 400, abs=50)
    assert sound.energy_uncertainty_j < 50 and burst.energy_uncertainty_j > 400


@pytest.mark.parametrize("meter", ["capped", "coarse", "no noise", "slow to renew", "burst"])
def test_a_true_plateau_a_coarse_bmc_and_a_real_burst_are_sound(tmp_path, meter):
    load, stamp_s, watts = three_runs(0 if meter == "no noise" else 1)
    if meter == "capped":
        watts[watts > 195] = 200
    elif meter == "coarse":
        watts = (watts / 20).round() * 20
    elif meter == "slow to renew":
        watts = watts[np.arange(len(watts)) // 5 * 5]
    elif meter == "burst":
        watts[between(stamp_s, 125, 131)] *= 9
    dataset = built(tmp_path, load, stamp_s, watts)
    assert not dataset.metadata.condemned
    assert dataset.runs.energy_j.tolist() == pytest.approx([TRUE_J] * 3, rel=0.02)


def test_a_node_that_is_switched_off_truly_reads_zero(tmp_path):
    load, stamp_s, watts = three_runs()
    watts[between(stamp_s, 125, 135)] = 0
    dataset = built(tmp_path, load, stamp_s, watts)
    assert (dataset.samples.power_w == 0).sum() == 10 and set(dataset.runs.status) == {"ok"}


@pytest.mark.parametrize("meter", [{}, COUNTER], ids=["watts", "counter"])
@pytest.mark.parametrize("sensor", ["steady", "cools", "silent", "inlet"])
def test_no_power_is_a_fault_if_the_node_stays_hot(tmp_path, meter, sensor):
    random, stamp_s = np.random.default_rng(0), T0 + np.arange(900.0)
    is_zero = between(stamp_s, 400, 599)
    watts = np.where(is_zero, 0, random.normal(200, 2, 900))
    celsius = random.normal(22 if sensor == "inlet" else 40, 0.3, 900)
    if sensor == "cools":
        celsius[is_zero] -= 18 * (1 - np.exp(-np.arange(199) / 300))
    elif sensor == "silent":
        celsius[is_zero] = np.nan
    heat = stamp_s, {feature("temp_c", 1, "C"): celsius}
    values = watts.cumsum() if meter else watts
    dataset = built(tmp_path, Load(), stamp_s, values, counters=heat, **meter)
    lost_s = sum(one.end_s - one.start_s for one in dataset.metadata.condemned)
    assert lost_s == pytest.approx(199 if sensor == "steady" else 0, abs=2)


def test_a_meter_that_is_wired_backwards_gives_no_energy(tmp_path):
    load, stamp_s, watts = three_runs()
    assert built(tmp_path, load, stamp_s, -watts, "campaign").runs.energy_j.isna().all()


def counter():
    load, stamp_s, watts = three_runs()
    return load, stamp_s, 1e5 + np.cumsum(watts)


@pytest.mark.parametrize("length_s", [5, 30, 90])
def test_a_counter_that_freezes(tmp_path, length_s):
    load, stamp_s, joules = counter()
    rises_j = np.diff(joules, prepend=0) * ~between(stamp_s, 145, 145 + length_s)
    dataset = built(tmp_path, load, stamp_s, np.cumsum(rises_j), **COUNTER)
    require_only_second_withheld(dataset, "frozen")


def test_a_counter_that_never_moves_gives_no_energy_and_no_model(tmp_path):
    load, stamp_s, joules = counter()
    path = write(
        tmp_path,
        {
            "probe": (
                stamp_s,
                {channel(**COUNTER): 0 * joules + 5e4, feature(period_s=1): joules % 7},
            )
        },
        entries_of(load.events),
        "campaign",
        targets={"node": ["energy_j"]},
    )
    runs = build_dataset(path).runs
    assert runs.energy_j.isna().all() and runs.message.str.contains("stopped counting").all()
    harness("train", path, status=2)


@pytest.mark.parametrize("astray_j", [-500, -1e5, 4e9])
@pytest.mark.parametrize("wrap", [None, 262143.3])
def test_a_counter_that_dips_and_comes_back(tmp_path, astray_j, wrap):
    load, stamp_s, joules = counter()
    joules[190] += astray_j
    dataset = built(tmp_path, load, stamp_s, joules, **COUNTER, wrap=wrap)
    assert dataset.runs.energy_j.tolist() == pytest.approx([TRUE_J] * 3, rel=0.005)
    assert dataset.samples.power_w.between(90, 210).all()


def test_a_counter_that_jumps_as_after_a_sleep_of_the_controller(tmp_path):
    load, stamp_s, joules = counter()
    joules[190:] += 3600 * 98
    require_only_second_withheld(built(tmp_path, load, stamp_s, joules, **COUNTER), "spike")


@pytest.mark.parametrize("length_s", [100, 3000])
@pytest.mark.parametrize("first_kwh", [12.341, 12.346])
def test_a_coarse_counter_gives_an_honest_interval_or_nothing(tmp_path, length_s, first_kwh):
    time_s = T0 + np.arange(length_s + 600.0)
    kwh = np.floor((first_kwh + (time_s - T0) * 500 / 3.6e6) * 100) / 100
    pd.DataFrame({"time_s": time_s, "energy_kwh": kwh}).to_csv(tmp_path / "m.csv", index=False)
    (tmp_path / "e.csv").write_text(f"start_s,end_s,workload\n{T0 + 300},{T0 + 300 + length_s},w")
    harness("import", tmp_path / "m.csv", "--events", tmp_path / "e.csv", "--out", tmp_path / "r")
    dataset = api.load(tmp_path / "r")
    assert dataset.samples.power_w.to_numpy() == pytest.approx(500, rel=0.02)
    (run,) = dataset.runs.itertuples()
    assert (length_s == 100 and np.isnan(run.energy_j)) or (
        abs(run.energy_j - 500 * length_s) < min(run.energy_uncertainty_j, 0.03 * 500 * length_s)
    )


@pytest.mark.parametrize("rows", ["stop", "are empty"])
def test_a_meter_that_dies_for_good_is_missing_time(tmp_path, rows):
    time_s = T0 + np.arange(600.0)
    watts = 100 + np.random.default_rng(0).normal(0, 1, 600).round(1)
    frame = pd.concat(pd.DataFrame({"time_s": time_s, "node": n, "power_w": watts}) for n in "ab")
    is_dead = (frame.node == "b") & (frame.time_s >= T0 + 300)
    frame = frame[~is_dead] if rows == "stop" else frame.assign(power_w=frame.power_w.mask(is_dead))
    frame.to_csv(tmp_path / "m.csv", index=False)
    (dead,) = harness_json("import", tmp_path / "m.csv", "--out", tmp_path / "r")["condemned"]
    assert (dead["node"], dead["reason"], dead["end_s"] - dead["start_s"]) == ("b", "dead", 300)
    page = (tmp_path / "r/report.html").read_text()
    assert "cover only 74.9%" in page and "b/power_w stopped for good" in page


def test_small_blocks_are_judged_alike(tmp_path, monkeypatch):
    load, stamp_s, watts = three_runs()
    watts[between(stamp_s, 130, 160)], watts[50] = watts[132], 65535
    whole = built(tmp_path, load, stamp_s, watts)
    monkeypatch.setattr(raw_lines, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(signal, "CHUNK_VALUES", 50)
    pieces = build_dataset(tmp_path, out=tmp_path / "pieces")
    assert pieces.metadata.condemned == whole.metadata.condemned != []
    pd.testing.assert_frame_equal(pieces.runs, whole.runs, atol=1e-4)


@given(st.integers(0, 2**32), st.sampled_from([0.1, 1, 5]), st.sampled_from([0, 0.3, 1, 5]))
def test_noise_and_rounding_alone_are_never_condemned(seed, step_w, noise_w):
    rng = np.random.default_rng(seed)
    levels_w = rng.uniform(60, 200, 20).repeat(rng.integers(5, 100, 20))
    watts = ((levels_w + rng.normal(0, noise_w, len(levels_w))) / step_w).round() * step_w
    stamp_s = np.arange(len(watts), dtype=float)
    assert not judge_watts(stamp_s, watts, habits_of(stamp_s, watts, 1), Evidence(), "whole")


@pytest.mark.parametrize("name", ["bsc-opteron-6234", "xu3-cbench", "g5k-gemini"])
def test_real_streams_are_sound(tmp_path, name):
    table = shared(f"{name}/tidy.parquet")
    assert not harness_json("import", table, "--power", "power_w", "--out", tmp_path)["condemned"]
