import numpy as np
import pytest

from harness.core import sync
from harness.core.errors import DataError
from harness.core.journal import Phase
from harness.dataset.align.node import fit_channel
from harness.dataset.build import build_dataset
from harness.dataset.options import Options
from tests.dataset import merges, trials
from tests.dataset.recordings import T0, Load, channel, entries_of, feature, h100, write, write_h100


@pytest.fixture(scope="module")
def apps():
    return h100()


def refusal(path):
    """Return why a recording's meter was refused, and require that it gives no energy."""
    dataset = build_dataset(path)
    assert dataset.metadata.alignment[0].method == "refused"
    assert dataset.runs.energy_j.isna().all() and dataset.samples.power_w.isna().all()
    assert set(dataset.runs.status) == {"unaligned"}
    return " ".join(dataset.metadata.warnings)


def middle_s(found):
    return found.lag_s + found.window_s / 2


def recording(path, load, meter, counters=None, **more):
    streams = {"meter": (meter[0], {channel(): meter[1]})}
    if counters:
        streams["counters"] = counters
    return write(path, streams, entries_of(load.events), **more)


@pytest.mark.parametrize("counters", [True, False])
@pytest.mark.parametrize(
    ("first", "offset_s"), [(0, 0), (2, 15), (9, -14 * 3600), (19, 14 * 3600), (17, 1234.567)]
)
def test_h100_window_and_lag_at_any_offset(tmp_path, apps, first, offset_s, counters):
    dataset = build_dataset(write_h100(tmp_path, apps, first, offset_s, counters))
    found = dataset.metadata.alignment[0]
    assert found.window_s == pytest.approx(1.0, abs=0.15)
    assert middle_s(found) - offset_s == pytest.approx(0.56, abs=0.1)
    assert found.drift_ppm == 0


def test_counters_settle_which_pattern_is_which(tmp_path, apps):
    """The patterns are evenly spaced, and the meter's log holds only the middle ones."""
    meter, counters, events = apps
    cut = (meter.iloc[1000:5600], counters, events)
    found = build_dataset(write_h100(tmp_path / "with", cut, offset_s=7200)).metadata.alignment[0]
    assert middle_s(found) == pytest.approx(7200.56, abs=0.1)
    why = refusal(write_h100(tmp_path / "without", cut, offset_s=7200, counters=False))
    assert "ambiguous" in why and "--lag node/power_avg_w=SECONDS" in why


def test_a_hole_over_one_of_many_even_patterns_is_no_obstacle(tmp_path, apps):
    meter = apps[0].drop(range(3000, 3400))
    dataset = build_dataset(write_h100(tmp_path, (meter, *apps[1:]), offset_s=40, counters=False))
    assert middle_s(dataset.metadata.alignment[0]) == pytest.approx(40.56, abs=0.1)
    assert set(dataset.runs.status) == {"ok", "low_coverage"}


def test_another_recording_s_meter_is_refused(tmp_path, apps):
    assert "--lag" in refusal(write_h100(tmp_path, (h100("generic")[0], *apps[1:])))


def test_counters_align_a_log_with_no_pattern(tmp_path, apps):
    dataset = build_dataset(write_h100(tmp_path, apps, offset_s=-3600, phases=["run"]))
    found = dataset.metadata.alignment[0]
    assert found.method == "counters"
    assert abs(middle_s(found) + 3600 - 0.56) < found.uncertainty_s < 0.2


def test_counters_that_trail_the_load_are_moved_too(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 5)
    time_s, columns = load.counters(rng)
    path = recording(tmp_path, load, load.meter(rng, 7200.3), (time_s - 3600.2, columns))
    dataset = build_dataset(path)
    assert dataset.metadata.feature_alignment[0].lag_s == pytest.approx(-3600.2, abs=0.02)
    rows = dataset.samples.dropna(subset="cpu_pct")
    assert np.abs(rows.power_w - 100 - rows.cpu_pct).mean() < 1.5


@pytest.mark.parametrize("patterns", ["each run", "both ends", "evenly spaced"])
@pytest.mark.parametrize("drift_ppm", [200, -200])
def test_six_hours_of_drift(patterns, drift_ppm):
    lag_error_s, drift_error_ppm = trials.drift_trial(1, patterns, drift_ppm)
    assert abs(drift_error_ppm) < 20
    assert abs(lag_error_s) < 0.1


def test_drift_over_days():
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 80, run_s=(1000, 3000))
    found = trials.align(load, *load.meter(rng, 100, drift=-150e-6))
    assert found.drift_ppm == pytest.approx(-150, abs=1)
    assert found.lag_s == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize(
    "plan", [trials.short_patterns, trials.one_run, trials.one_code, trials.five_slots]
)
def test_trials(plan):
    lag_s, middle, uncertainty_s = np.abs([trials.trial(seed, plan) for seed in range(40)]).T
    assert middle.max() < 0.2
    assert np.quantile(lag_s, 0.9) < 0.1
    assert (lag_s <= uncertainty_s).mean() >= 0.85


@pytest.mark.parametrize("kind", ["flat", "noise", "other load", "wandering"])
def test_a_meter_that_never_saw_the_pattern_is_refused(kind):
    for plan in (trials.short_patterns, trials.five_slots):
        assert not any(trials.stranger(seed, kind, plan) for seed in range(8))


def test_a_glitch_does_not_move_the_fit():
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 8)
    stamp_s, watts = load.meter(rng, 4.2)
    watts[np.searchsorted(stamp_s, T0 + 9)] = 2550
    assert trials.align(load, stamp_s, watts).lag_s == pytest.approx(4.2, abs=0.1)


def test_a_flat_meter_is_refused_and_no_lag_mends_it(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 2)
    stamp_s, watts = load.meter(rng, 3)
    path = recording(tmp_path, load, (stamp_s, 0 * watts + 50), kind="campaign")
    assert "flat at 50 W" in refusal(path)
    runs = build_dataset(path, Options(lag_s={"": 3})).runs
    assert runs.energy_j.isna().all() and runs.message.str.contains("stuck").all()


def test_a_lag_by_hand_holds_and_is_suspect_if_the_evidence_rejects_it(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 2)
    stamp_s, watts = load.meter(rng, 3)
    path = recording(tmp_path, load, (stamp_s, watts))
    dataset = build_dataset(path, Options(lag_s={"": 3}, window_s={"wall_w": 1}))
    assert dataset.metadata.alignment[0].method == "manual" and not dataset.runs.suspect.any()
    assert dataset.samples.time_s[0] == pytest.approx(stamp_s[0] - 3)
    assert build_dataset(path, Options(lag_s={"": -3})).runs.suspect.all()


def test_a_meter_from_another_time_that_shows_no_run_is_refused(tmp_path):
    load = Load().add(20, 0, "run", "w")
    path = recording(tmp_path, load, load.meter(np.random.default_rng(0), 7200))
    assert "not recorded at the same time" in refusal(path)


def test_unrelated_counters_leave_the_stamps_alone_and_say_so(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().add(200, 0, "run", "w")
    time_s = T0 + np.arange(200.0)
    counters = (time_s, {feature(period_s=1): rng.uniform(0, 100, 200)})
    metadata = build_dataset(recording(tmp_path, load, load.meter(rng), counters)).metadata
    assert (metadata.alignment[0].method, metadata.alignment[0].lag_s) == ("declared", 0)
    assert "--lag" in " ".join(metadata.warnings), metadata.alignment


def test_other_meters_are_fitted_or_named_and_never_stop_a_build(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 2)
    wall, rail = load.meter(rng, 0.4), load.meter(rng, 0.002, 0, period_s=0.001)
    bmc_s = T0 + np.arange(0, 60, 10.0)
    streams = {
        "wall": (wall[0], {channel(kind="mean", window_s=1.0): wall[1]}),
        "rails": (rail[0], {channel("cpu_w", period_s=0.001, site="cpu"): rail[1] - 80}),
        "bmc": (bmc_s, {channel("bmc_w", period_s=10, site="bmc"): 0 * bmc_s + 112}),
    }
    dataset = build_dataset(write(tmp_path, streams, entries_of(load.events), "campaign"))
    wall, rail, bmc = dataset.metadata.alignment
    assert wall.lag_s == pytest.approx(0.4, abs=0.06)
    assert middle_s(rail) == pytest.approx(0.002, abs=0.01)
    assert not bmc.fitted and "flat" in bmc.note
    runs = dataset.runs
    assert runs.cpu_power_w.to_numpy() == pytest.approx(runs.mean_power_w - 80, abs=2)
    assert np.abs(dataset.samples.power_w - 80 - dataset.samples.cpu_w).mean() < 1.5


def test_runs_stand_in_for_a_pattern_that_got_no_processor_time(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 1, gain_w=0.5)
    dataset = build_dataset(recording(tmp_path, load, load.meter(rng, 0.4), kind="campaign"))
    found = dataset.metadata.alignment[0]
    assert found.method == "phases"
    assert middle_s(found) == pytest.approx(0.9, abs=0.2)


def test_a_meter_polled_faster_than_it_renews(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 6)
    stamp_s, watts = load.meter(rng, 0.3)
    polled = (stamp_s[:, None] + [0, 0.25, 0.5, 0.75]).ravel(), watts.repeat(4)
    dataset = build_dataset(recording(tmp_path, load, polled))
    assert dataset.metadata.alignment[0].lag_s == pytest.approx(0.3, abs=0.05)
    assert dataset.samples.repeat.mean() == pytest.approx(0.75, abs=0.01)
    runs = dataset.runs
    truth_j = load.energy_j(runs.end_s) - load.energy_j(runs.start_s)
    assert runs.energy_j.to_numpy() == pytest.approx(truth_j, rel=0.01)


def test_fit_channel_gives_lag_window_and_gain():
    load = Load().pattern(sync.full_pattern(1), 40)
    stamp_s, watts = load.meter(np.random.default_rng(0), 1.5, window_s=2)
    phases = [entry for entry in entries_of(load.events) if isinstance(entry, Phase)]
    found = fit_channel(channel(), stamp_s * 1e9, watts, phases)
    assert (found.lag_s, found.window_s) == pytest.approx((1.5, 2), abs=0.15)
    assert (found.base_w, found.gain_w) == pytest.approx((100, 40), abs=2)
    assert found.trace.fitted_w == pytest.approx(found.trace.reading_w, abs=4)
    with pytest.raises(DataError, match="flat"):
        fit_channel(channel(), stamp_s * 1e9, 0 * watts, phases)


def test_the_pattern_adds_little_to_a_run():
    lengths_s = [sum(s for _, s in sync.short_pattern(1, index)) for index in range(50)]
    assert np.mean(lengths_s) + sync.settle_s(1) <= 7.6


@pytest.mark.system
def test_xu3_streams_match_their_author_s_merge(tmp_path):
    assert merges.share_within_one_sample(merges.unpack(tmp_path)[-1]) >= 0.99
