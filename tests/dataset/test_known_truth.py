"""Generated recordings with one fault or none. `benchmarks/bench_truth.py` runs thousands."""

import pandas as pd
import pytest

import harness as api
from tests.dataset import truth
from tests.support import harness


def test_no_wrong_run_is_promised_and_sound_ones_are_answered(tmp_path):
    trials = map(truth.nth, range(4 * len(truth.FAULTS)))
    runs = pd.concat(truth.score(t, truth.imported_runs(t, tmp_path / str(t.seed))) for t in trials)
    assert runs[runs.wrong].empty
    assert runs.answered[runs.fault == ""].mean() >= 0.99
    assert runs.answered[(runs.fault != "") & ~runs.touched].mean() >= 0.9
    assert 0.92 <= runs.held[runs.answered].mean() <= 0.99


@pytest.mark.parametrize("fault", ["", "stuck", "counter dip", "meter clock steps"])
def test_the_command_gives_what_the_functions_do(tmp_path, fault):
    trial = truth.generate(7, fault, runs=5)
    harness("import", *trial.write(tmp_path / "logs"), "--out", tmp_path / "r")
    runs = api.load(tmp_path / "r").runs
    pd.testing.assert_frame_equal(runs, truth.imported_runs(trial, tmp_path / "again"))
    assert not truth.score(trial, runs).wrong.any()


@pytest.mark.parametrize(
    "number",
    [3_001_645, 4_000_285, 4_001_221, 4_001_581, 4_001_941, 6_001_273, 6_001_561, 10_001_953],
)
def test_a_meter_that_sticks_at_an_edge_loses_only_that_run(tmp_path, number):
    trial = truth.nth(number)
    runs = truth.score(trial, truth.imported_runs(trial, tmp_path))
    assert (trial.fault, runs.touched.sum()) == ("stuck", 1)
    assert list(runs.answered) == list(~runs.touched)


def test_even_runs_on_a_noiseless_meter_are_not_taken_for_its_beat(tmp_path):
    trial = truth.nth(4_000_178)
    runs = truth.score(trial, truth.imported_runs(trial, tmp_path))
    assert list(runs.energy_j) == pytest.approx(list(runs.true_j), rel=0.01)


@pytest.mark.parametrize("number", [5_000_771, 7_000_067])
def test_a_run_that_may_lie_in_a_gap_of_a_log_with_doubtful_stamps_is_withheld(tmp_path, number):
    runs = truth.imported_runs(truth.nth(number), tmp_path)
    assert list(runs.status) == ["low_coverage"] and runs.energy_j.isna().all()


def test_a_clock_set_back_just_before_the_log_ends_does_not_mix_two_times(tmp_path):
    trial = truth.nth(6_000_729)
    runs = truth.score(trial, truth.imported_runs(trial, tmp_path))
    assert list(runs.energy_j) == pytest.approx(list(runs.true_j), rel=0.02)


@pytest.mark.parametrize("number", [6_001_631, 8_000_231])
def test_stamps_that_fit_far_fewer_edges_than_another_offset_are_not_believed(tmp_path, number):
    trial = truth.nth(number)
    assert not truth.score(trial, truth.imported_runs(trial, tmp_path)).wrong.any()


def test_the_last_of_three_runs_is_withheld_if_the_clock_stepped_before_it(tmp_path):
    trial = truth.nth(9_001_475)
    runs = truth.score(trial, truth.imported_runs(trial, tmp_path))
    assert list(runs.answered) == [True, True, False]
