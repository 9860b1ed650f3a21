import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.journal import Gap
from harness.dataset.build import build_dataset
from harness.dataset.signals.energy import integrate
from harness.dataset.signals.raw import raw_channel_of
from harness.dataset.signals.signal import Signal
from harness.dataset.summary import repetitions
from tests.dataset.recordings import (
    T0,
    Load,
    channel,
    entries_of,
    h100,
    h100_energy_errors_pct,
    ns,
    write,
    write_h100,
)

PACKAGE_J, DRAM_J = 262143.328850, 65712.999613


def one_run(path, time_s, columns, start_s, end_s, entries=(), source="meter"):
    events = entries_of([(T0 + start_s, T0 + end_s, "w", 1, "run")])
    streams = {source: (T0 + np.asarray(time_s, dtype=float), columns)}
    targets = {"node": [next(iter(columns)).name]}
    return build_dataset(write(path, streams, [*events, *entries], "campaign", targets=targets))


def counter(name="package_j", period_s=1.0, wrap=PACKAGE_J):
    return channel(name, "J", period_s, kind="counter", wrap=wrap)


@pytest.mark.parametrize("first", range(0, 20, 3))
def test_h100_runs_match_the_board_s_counter(tmp_path, first):
    frames = h100()
    runs = build_dataset(write_h100(tmp_path, frames, first, counters=False)).runs
    errors_pct = np.abs(h100_energy_errors_pct(frames, runs))
    assert np.median(errors_pct) < 1 and errors_pct.max() < 3


def test_a_wrap_is_energy(tmp_path):
    dataset = one_run(tmp_path, [0, 2], {counter(period_s=2): [262000, 56.671150]}, 0, 2)
    assert dataset.runs.energy_j[0] == pytest.approx(200)
    assert dataset.samples.power_w.tolist() == dataset.samples.package_w.tolist()
    assert dataset.samples.power_w.tolist() == pytest.approx([100])


def test_a_fall_with_no_known_range_is_unknown(tmp_path):
    joules = [3800, 3900, 4000, 0.01, 100.01, 200.01]
    run = one_run(tmp_path, range(6), {counter(wrap=None): joules}, 0, 5).runs.iloc[0]
    assert np.isnan(run.energy_j)
    assert (run.coverage, run.status) == (0.8, "low_coverage")


def test_a_reset_is_not_taken_for_a_wrap(tmp_path):
    dataset = one_run(tmp_path, range(6), {counter(): [3800, 3900, 4000, 1, 101, 201]}, 0, 5)
    assert dataset.samples.power_w.tolist() == pytest.approx([100] * 4)
    assert np.isnan(dataset.runs.energy_j[0])


@pytest.mark.parametrize(("hole_s", "energy_j"), [(0, 720_000), (30, 720_000), (1400, np.nan)])
def test_many_wraps_and_a_gap_that_could_hide_one(tmp_path, hole_s, energy_j):
    time_s = np.arange(3601.0)
    time_s = time_s[(time_s <= 1000) | (time_s >= 1000 + hole_s)]
    runs = one_run(tmp_path, time_s, {counter(): 200 * time_s % PACKAGE_J}, 0, 3600).runs
    assert runs.energy_j[0] == pytest.approx(energy_j, nan_ok=True)


def test_two_readings_an_hour_apart_give_no_energy(tmp_path):
    runs = one_run(tmp_path, [0, 3600], {counter(): [0, 720_000 % PACKAGE_J]}, 0, 3600).runs
    assert np.isnan(runs.energy_j[0])


def test_each_counter_wraps_at_its_own_range(tmp_path):
    columns = {counter(): [1000, 1100], counter("dram_j", wrap=DRAM_J): [65700, 7.000387]}
    dataset = one_run(tmp_path, [0, 1], columns, 0, 1, source="probe")
    assert dataset.samples.loc[0, ["package_w", "dram_w"]].tolist() == pytest.approx([100, 20])
    assert dataset.runs.dram_energy_j[0] == pytest.approx(20)


def test_a_counter_outweighs_glimpses(tmp_path):
    polls = np.arange(5)
    columns = {counter(period_s=15): 1499.1 * polls, channel("glimpse_w", period_s=15): [10] * 5}
    assert one_run(tmp_path, 15 * polls, columns, 15, 30).runs.energy_j[0] == pytest.approx(1499.1)


def test_a_counter_that_is_read_before_it_is_renewed_never_shows_no_power(tmp_path):
    time_s = np.arange(0, 10, 0.05)
    dataset = one_run(tmp_path, time_s, {counter(period_s=0.05): np.arange(200) // 2 * 10}, 1, 9)
    assert dataset.samples.power_w.to_numpy() == pytest.approx(100, rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_two_machines_with_two_clocks(tmp_path, seed):
    """The node is in UTC+2 and 0.9 s ahead; a 2 s step goes from 100 W to 200 W."""
    rng = np.random.default_rng(seed)
    load = Load().campaign(rng, 2, gain_w=100).add(5, 0, "idle").add(2, 100, "run", "step").add(5)
    stamp_s, watts = load.meter(rng, -7200.9, noise_w=0)
    streams = {"meter": (stamp_s, {channel(): watts})}
    dataset = build_dataset(write(tmp_path, streams, entries_of(load.events)))
    found = dataset.metadata.alignment[0]
    assert found.lag_s == pytest.approx(-7200.9, abs=0.01)
    assert 0 < found.uncertainty_s < 0.05
    assert dataset.runs.set_index("workload").energy_j["step"] == pytest.approx(400, abs=1)


def test_one_lost_reading_lowers_coverage_but_not_energy(tmp_path):
    watts = [100.0] * 21
    watts[10] = np.nan
    dataset = one_run(tmp_path, range(21), {channel(): watts}, 0, 20)
    run = dataset.runs.iloc[0]
    assert (run.energy_j, run.coverage, run.status) == (pytest.approx(2000), 0.95, "ok")
    assert dataset.metadata.channels[0].missing == 1


@pytest.mark.parametrize(
    "lost",
    [range(8, 12), range(6), range(17, 30), range(30)],
    ids=["inside", "start", "end", "all"],
)
def test_no_energy_across_a_gap(tmp_path, lost):
    time_s = [t for t in range(-5, 40) if t not in lost]
    run = one_run(tmp_path, time_s, {channel(): [100] * len(time_s)}, 2, 22).runs.iloc[0]
    assert np.isnan(run.energy_j) and np.isnan(run.mean_power_w)
    assert run.coverage < 0.9 and run.status == "low_coverage" and "gap" in run.message


def test_a_logged_gap_is_never_bridged(tmp_path):
    time_s = [t for t in range(30) if t != 10]
    gap = Gap(stream="meter", start_ns=ns(T0 + 9), end_ns=ns(T0 + 11), reason="unplugged")
    dataset = one_run(tmp_path, time_s, {channel(): [100] * 29}, 2, 22, [gap])
    assert np.isnan(dataset.runs.energy_j[0])
    assert any("unplugged" in warning for warning in dataset.metadata.warnings)


def test_a_run_shorter_than_the_window_has_no_energy(tmp_path):
    meter = channel(kind="mean", window_s=1.0)
    run = one_run(tmp_path, range(9), {meter: [100] * 4 + [150] + [100] * 4}, 3.2, 3.7).runs.iloc[0]
    assert np.isnan(run.energy_j) and run.status == "ok" and "no whole reading" in run.message


def test_energy_and_its_uncertainty_against_the_truth(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 60)
    stamp_s, watts = load.meter(rng, 0.3, noise_w=0.3)
    streams = {"meter": (stamp_s, {channel(): watts})}
    runs = build_dataset(write(tmp_path, streams, entries_of(load.events), "campaign")).runs
    truth_j = load.energy_j(runs.end_s) - load.energy_j(runs.start_s)
    assert runs.energy_j.to_numpy() == pytest.approx(truth_j, rel=0.005)
    assert (np.abs(runs.energy_j - truth_j) < runs.energy_uncertainty_j).mean() > 0.8
    assert runs.idle_power_w[0] == pytest.approx(100, abs=0.3)
    dynamic_j = truth_j - 100 * runs.duration_s
    assert runs.dynamic_energy_j.to_numpy() == pytest.approx(dynamic_j, rel=0.03)


def test_intervals_over_repetitions_leave_out_the_warm_up(tmp_path):
    load = Load()
    for run, extra_w in enumerate([90, 10, 20, 30]):
        load.add(10, extra_w, "run", "w", run).add(3, 0, "idle", "w", run)
    time_s = T0 + np.arange(0, 53, 0.5)
    streams = {"meter": (time_s, {channel(kind="mean", period_s=0.5): load.mean_w(time_s, 0.5)})}
    runs = build_dataset(write(tmp_path, streams, entries_of(load.events))).runs
    (mean,) = repetitions(runs).itertuples()
    assert (mean.runs, mean.energy_j) == (3, pytest.approx(1200))
    assert mean.energy_ci_j == pytest.approx(4.303 * 100 / 3**0.5, rel=1e-3)


@given(
    st.lists(st.floats(0.6, 1.6), min_size=30, max_size=30),
    st.floats(1, 5),
    st.floats(6, 10),
    st.sampled_from([{}, {"kind": "mean"}, {"kind": "mean", "window_s": 2.5}]),
)
def test_steady_power_is_exact_however_it_is_sampled(steps_s, start_s, length_s, kind):
    series = raw_channel_of(channel(**kind), T0 - 1 + np.cumsum(steps_s), np.full(30, 80.0))
    span_s = np.array([[T0 + start_s], [T0 + start_s + length_s]])
    energy = integrate(Signal.declared(series), *span_s)
    assert energy.energy_j == pytest.approx(80 * length_s, rel=1e-5)
