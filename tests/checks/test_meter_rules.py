"""Judging load tests whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from harness.dataset.build import build_dataset
from harness.dataset.wiring import resolution
from tests.checks.rig import LAG_S, RISE_W, WINDOW_S, Meter, judged

OTHERS = [Meter("n2"), Meter("n3")]


def doubts(judge):
    found = [f for f in judge.findings() if f.level in ("fault", "warning")]
    assert all(finding.remedy for finding in found)
    return {(f.level, f.check, f.subject): f for f in found}


def test_a_sound_lab_gets_its_figures_and_no_doubt(tmp_path):
    bmc = Meter("n1", "bmc_w", gain=0.92, step_w=1, noise_w=1, lag_s=0.6)
    rail = Meter("n1", "cpu_w", gain=0.5, period_s=0.05, lag_s=0, window_s=0)
    judge = judged(tmp_path, [Meter("n1"), bmc, rail, Meter("n1", "gpu_w", (), gain=0.3), *OTHERS])
    assert not doubts(judge)
    wall, bmc, rail, gpu, *_ = (asdict(judge.figures(seen)) for seen in judge.observed)
    assert (wall["feeds"], gpu["feeds"]) == (["n1"], [])
    assert (wall["step_w"], bmc["step_w"]) == (0.1, 1)
    assert wall["rise_w"] == pytest.approx(RISE_W, rel=0.02)
    assert (bmc["gain"], bmc["against"]) == (pytest.approx(0.92, abs=0.02), "n1/wall_w")
    assert rail["gain"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("period_s", [1, 5])
def test_a_planted_lag_and_window_are_found_within_a_tenth(tmp_path, seed, period_s):
    slow = Meter("n2", lag_s=LAG_S, window_s=WINDOW_S, period_s=period_s)
    judge = judged(tmp_path, [slow], seed=seed)
    figures = asdict(judge.figures(judge.observed[0]))
    assert figures["lag_s"] == pytest.approx(LAG_S, rel=0.1)
    assert figures["window_s"] == pytest.approx(WINDOW_S, rel=0.1)
    assert (("warning", "timing", "n2/wall_w") in doubts(judge)) == (period_s < WINDOW_S)


def test_a_very_slow_meter_needs_longer_slots_and_is_told_so(tmp_path):
    slow = [Meter("n2", window_s=60)]
    assert "slot=60" in doubts(judged(tmp_path / "a", slow))["fault", "wiring", "n2/wall_w"].remedy
    found = doubts(judged(tmp_path / "b", slow, slot_s=60))["warning", "timing", "n2/wall_w"]
    assert found.figures["window_s"] == pytest.approx(60, rel=0.02)


def test_a_meter_too_slow_to_be_timed_is_still_traced_to_its_node(tmp_path):
    found = doubts(judged(tmp_path, [Meter("n2", window_s=16)]))
    assert list(found) == [("warning", "timing", "n2/wall_w")]
    figures = found["warning", "timing", "n2/wall_w"].figures
    assert (figures["feeds"], figures["lag_s"], figures["gain"]) == (["n2"], None, None)


def test_a_meter_that_repeats_its_value_shows_how_often_it_is_renewed(tmp_path):
    judge = judged(tmp_path, [Meter("n2", window_s=3, hold=3)])
    assert judge.observed[0].refresh_s == pytest.approx(3, rel=0.1)


def test_swapped_outlets_are_named_and_do_not_spoil_the_gains(tmp_path):
    swapped = [Meter("n1", feeds=("n2",)), Meter("n2", feeds=("n1",), gain=1.5)]
    judge = judged(tmp_path, [*swapped, Meter("n1", "bmc_w", gain=1.5), Meter("n3")])
    found = doubts(judge)
    assert set(found) == {("fault", "wiring", "n1/wall_w"), ("fault", "wiring", "n2/wall_w")}
    assert all("n1 and n2 are swapped" in finding.detail for finding in found.values())
    assert judge.figures(judge.observed[2]).against == "n2/wall_w"


def test_a_swap_with_a_node_that_cannot_be_loaded_is_found(tmp_path):
    found = doubts(judged(tmp_path, [Meter("n1", feeds=()), Meter("watched", feeds=("n1",))]))
    assert "follows no node" in found["fault", "wiring", "n1/wall_w"].detail
    assert found["fault", "wiring", "watched/wall_w"].figures["feeds"] == ["n1"]


@pytest.mark.parametrize("count", [2, 6])
def test_an_outlet_that_feeds_several_nodes_is_a_fault(tmp_path, count):
    nodes = tuple(f"n{n}" for n in range(1, 7))
    found = doubts(judged(tmp_path, [Meter("n1", feeds=nodes[:count])], nodes))
    assert "also measures n" in found["fault", "wiring", "n1/wall_w"].detail


def test_no_swap_is_claimed_for_busy_strangers_or_very_late_meters(tmp_path):
    busy = [Meter(f"w{n}", feeds=(), wander_w=100) for n in range(20)]
    judge = judged(tmp_path, [*busy, Meter("n1", lag_s=24), Meter("n2", lag_s=28)])
    assert not [seen for seen in judge.observed if set(seen.feeds) - {seen.channel.node}]


@pytest.mark.parametrize("gain", [1000, 10, 0.1, 1 / 230, 0.001])
def test_a_wrong_unit_is_laid_on_the_right_meter_with_its_factor(tmp_path, gain):
    wrong = Meter("n1", gain=gain, step_w=gain / 10)
    found = doubts(judged(tmp_path, [wrong, Meter("n1", "bmc_w"), *OTHERS]))
    assert list(found) == [("fault", "unit", "n1/wall_w")]
    assert found["fault", "unit", "n1/wall_w"].figures["factor"] == pytest.approx(gain, rel=0.1)


@pytest.mark.parametrize("name", ["wall_w", "power_w"])
@pytest.mark.parametrize("gain", [1000, 10, 0.001, 0])
def test_a_wrong_unit_is_found_with_nothing_to_compare(tmp_path, gain, name):
    judge = judged(tmp_path, [Meter("n1", name, gain=gain)], targets=[f"n1/{name}"])
    assert list(doubts(judge)) == [("fault", "unit", f"n1/{name}")]


def test_a_lone_meter_is_compared_with_those_of_like_nodes(tmp_path):
    found = doubts(judged(tmp_path, [Meter("n1", gain=0.1), *OTHERS]))
    assert list(found) == [("warning", "unit", "n1/wall_w")]


def test_two_supplies_count_as_one_meter_even_if_one_stands_by(tmp_path):
    spare = Meter("n1", "psu2_wall_w", feeds=(), gain=0.02)
    meters = [Meter("n1"), spare, Meter("n1", "bmc_w")]
    found = doubts(judged(tmp_path, meters, targets=["n1/wall_w", "n1/psu2_wall_w"]))
    assert list(found) == [("warning", "wiring", "n1/psu2_wall_w")]


def test_a_meter_on_one_of_two_supplies_disagrees_with_the_bmc(tmp_path):
    found = doubts(judged(tmp_path, [Meter("n1", gain=0.5), Meter("n1", "bmc_w"), *OTHERS]))
    assert found["warning", "gain", "n1/wall_w"].figures["factor"] == pytest.approx(0.5, rel=0.05)


def test_rails_above_the_wall_and_negative_watts_are_faults(tmp_path):
    meters = [Meter("n1"), Meter("n1", "cpu_w", gain=1.3), Meter("n2", gain=-1)]
    found = doubts(judged(tmp_path, meters))
    assert set(found) == {("fault", "rails", "n1/cpu_w"), ("fault", "sign", "n2/wall_w")}


@given(
    st.sampled_from([0.001, 0.1, 1, 2, 21.85]),
    st.lists(st.integers(0, 2000), min_size=5, unique=True),
)
def test_the_resolution_divides_every_difference(step, counts):
    counts = np.array([*counts, counts[0] + 1])
    assert resolution(counts * step) == pytest.approx(step)


def test_values_without_a_step_have_no_resolution():
    assert resolution(np.random.default_rng(0).normal(60, 1, 50)) is None
    assert resolution(np.array([60.0, 105.0, 60.0])) is None


@pytest.mark.parametrize("seed", range(4))
def test_the_readings_of_a_check_give_an_aligned_dataset(tmp_path, seed):
    judged(tmp_path, [Meter("n1"), *OTHERS], seed=seed)
    metadata = build_dataset(tmp_path).metadata
    assert not metadata.warnings
    assert [found.method for found in metadata.alignment] == ["pattern"] * 3
