"""Alignment by all the evidence: it is right, or it says that it does not know."""

import numpy as np
import pytest

from harness.core import sync
from harness.dataset.build import build_dataset
from tests.dataset import merges
from tests.dataset.recordings import (
    Load,
    channel,
    entries_of,
    h100,
    h100_cut,
    write,
    write_h100,
)


def built(path, load, stamp_s, watts, kind="import", events=None):
    entries = entries_of(load.events if events is None else events)
    return build_dataset(write(path, {"meter": (stamp_s, {channel(): watts})}, entries, kind))


def true_j(load):
    runs = np.array([event[:2] for event in load.events if event[4] == "run"])
    return load.energy_j(runs[:, 1]) - load.energy_j(runs[:, 0])


def plain_runs(rng, count=6, even=False):
    load = Load().add(15)
    for run in range(count):
        load.add(20 if even else rng.uniform(10, 40), rng.uniform(30, 120), "run", f"w{run}")
        load.add(10 if even else rng.uniform(8, 15))
    return load


@pytest.fixture(scope="module")
def apps():
    return h100()


@pytest.mark.parametrize(("repetition", "first"), [(1, 1), (1, 2), (1, 11), (2, 3), (2, 18)])
@pytest.mark.parametrize("counters", [True, False])
def test_evenly_spaced_patterns_of_one_repetition(tmp_path, apps, repetition, first, counters):
    path = write_h100(tmp_path, h100_cut(apps, repetition), first, counters=counters)
    found = build_dataset(path).metadata.alignment[0]
    assert (found.lag_s, found.window_s) == pytest.approx((0.06, 1), abs=0.1)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["campaign", "import"])
def test_a_frequency_sweep_gives_pulses_of_unequal_height(tmp_path, seed, kind):
    rng, load = np.random.default_rng(seed), Load()
    for run, gain_w in enumerate(rng.permutation([7, 20, 50] * 2)):
        load.pattern(sync.short_pattern(1, run), gain_w, f"w{run}")
        load.add(rng.uniform(5, 10), gain_w, "run", f"w{run}").add(1.5, 0, "idle", f"w{run}")
    dataset = built(tmp_path, load, *load.meter(rng, noise_w=0.5), kind)
    assert dataset.metadata.alignment[0].lag_s == pytest.approx(0, abs=0.1)
    assert dataset.runs.energy_j.to_numpy() == pytest.approx(true_j(load), rel=0.01)


@pytest.mark.parametrize("lag_s", [0.8, 10, -25, 3600, -19800.4])
@pytest.mark.parametrize("even", [False, True])
def test_the_runs_own_edges_place_a_log_with_no_pattern(tmp_path, lag_s, even):
    rng = np.random.default_rng(1)
    load = plain_runs(rng, even=even)
    dataset = built(tmp_path, load, *load.meter(rng, lag_s))
    found = dataset.metadata.alignment[0]
    assert (found.method, found.lag_s) == ("phases", pytest.approx(lag_s, abs=0.15))
    assert dataset.runs.energy_j.to_numpy() == pytest.approx(true_j(load), rel=0.01)


@pytest.mark.parametrize("kind", ["campaign", "import"])
def test_runs_that_load_nothing_leave_the_pattern_its_say(tmp_path, kind):
    rng, load = np.random.default_rng(0), Load()
    for run in range(3):
        load.pattern(sync.short_pattern(1, run), 45, "w", run + 1).add(5, 0, "run", "w", run + 1)
    found = built(tmp_path, load, *load.meter(rng, 0.6, noise_w=0.3), kind).metadata.alignment[0]
    assert (found.method, found.lag_s) == ("pattern", pytest.approx(0.6, abs=0.1))


@pytest.mark.parametrize("seed", range(5))
def test_a_crowded_node_s_ragged_load_is_aligned_with_a_wide_interval(tmp_path, seed):
    rng, load = np.random.default_rng(seed), Load()
    for run in range(5):
        for phase, length_s in [*sync.short_pattern(1, run), ("run", 5), ("idle", 1.5)]:
            start_s, share = load.knots_s[-1], rng.uniform(0.15, 0.6)
            for piece in np.clip(rng.normal(share, 0.15, 10), 0, 1):
                load.add(length_s / 10, 45 * piece * (phase in ("sync_high", "run")))
            load.events.append((start_s, load.knots_s[-1], f"w{run}", 1, phase))
    runs = built(tmp_path, load, *load.meter(rng, 0.6), "campaign").runs
    assert runs.energy_j.to_numpy() == pytest.approx(true_j(load), rel=0.03)


def test_stamps_that_the_runs_bear_out_stay_as_they_are(tmp_path):
    load = plain_runs(np.random.default_rng(0))
    stamp_s, watts = load.meter(np.random.default_rng(0), window_s=0)
    dataset = built(tmp_path, load, stamp_s, watts)
    assert dataset.samples.time_s.to_numpy() == pytest.approx(stamp_s, abs=1e-6)
    assert not dataset.metadata.warnings


def test_the_log_of_another_machine_gives_no_energy(tmp_path):
    load, other = (plain_runs(np.random.default_rng(seed), 12) for seed in (0, 1))
    dataset = built(tmp_path, load, *other.meter(np.random.default_rng(0)))
    assert set(dataset.runs.status) == {"unaligned"} and dataset.runs.energy_j.isna().all()
    assert "lags of" not in " ".join(dataset.metadata.warnings)


def test_an_ambiguous_log_names_only_lags_that_fit(tmp_path):
    rng = np.random.default_rng(0)
    load = plain_runs(rng, 6, even=True)
    dataset = built(tmp_path, load, *load.meter(rng, 500, window_s=0), events=load.events[:5])
    found = dataset.metadata.alignment[0]
    named_s = [float(word) for word in found.note.split() if word[0].isdigit()]
    assert found.method == "refused" and named_s == pytest.approx([500, 530], abs=1)


@pytest.mark.parametrize("clock", ["meter", "node"])
@pytest.mark.parametrize("step_s", [7, -7])
@pytest.mark.parametrize("pattern", [True, False])
@pytest.mark.parametrize("after", [0, 2, 4])
def test_a_clock_that_steps_between_two_runs(tmp_path, clock, step_s, pattern, after):
    rng, load = np.random.default_rng(after), Load().add(10)
    for run in range(6):
        load.pattern(sync.short_pattern(1, run) if pattern else [], 60, f"w{run}")
        load.add(rng.uniform(10, 30), rng.uniform(30, 120), "run", f"w{run}").add(16)
    at_s = [event[1] for event in load.events if event[4] == "run"][after] + 8
    stamp_s, watts = load.meter(rng, 0.3)
    events = load.events
    if clock == "meter":
        stamp_s = stamp_s + step_s * (stamp_s > at_s)
    else:
        events = [(a + step_s * (a > at_s), b + step_s * (a > at_s), *c) for a, b, *c in events]
    runs = built(tmp_path, load, stamp_s, watts, events=events).runs
    assert runs.energy_j.to_numpy() == pytest.approx(true_j(load), rel=0.01)


def test_one_node_that_cannot_be_placed_costs_no_other_its_energy(tmp_path):
    rng = np.random.default_rng(0)
    load = Load().campaign(rng, 3)
    stamp_s, watts = load.meter(rng, 0.3)
    columns = {channel(node="a"): watts, channel(node="b"): rng.normal(100, 1, len(watts))}
    entries = entries_of(load.events, "a")
    entries += entries_of([(a, b, w and f"{w}b", *c) for a, b, w, *c in load.events], "b", 100)
    runs = build_dataset(write(tmp_path, {"meter": (stamp_s, columns)}, entries, "campaign")).runs
    assert runs.groupby("node").status.agg(set).to_dict() == {"a": {"ok"}, "b": {"unaligned"}}


@pytest.mark.system
@pytest.mark.aside
def test_gemini_s_wattmeter_gives_the_same_energies_wherever_its_clock_is(tmp_path):
    unmoved = merges.gemini_runs(tmp_path / "unmoved", 0)
    cases = [(10, True, 0), (3600, True, 0), (10, False, 0), (0, True, 3600), (0, False, 3600)]
    for number, (moved_s, rapl, events_s) in enumerate(cases):
        runs = merges.gemini_runs(tmp_path / str(number), moved_s, rapl=rapl, events_s=events_s)
        assert runs.energy_j.to_numpy() == pytest.approx(unmoved.energy_j.to_numpy(), rel=0.002)
