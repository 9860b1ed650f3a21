"""Ratios, sweeps and regions, against simulated recordings with a known truth."""

import math

import pandas as pd
import pytest
from pytest import approx

import harness as api
from harness.dataset.ratios import SampleMean, ratio
from tests.dataset import comparisons
from tests.dataset.jobs import Campaign, Loop
from tests.support import harness_json

KEYS = {"workload", "runs", "runtime_s", "energy_j", "energy_ci_j", "mean_power_w", "ratio"}


def campaign(path, **watts):
    """Two nodes make each solution together, in one second."""
    made = Campaign()
    for name, levels_w in watts.items():
        for run, level_w in enumerate(levels_w, 1):
            made.run(name, Loop(1, 3, level_w), run=run)
    return made.build(path).path


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    campaign(folder / "one", a=[299, 300, 301], b=[149, 150, 151], c=[290, 300, 310], d=[200])
    campaign(folder / "two", b=[299, 300, 301, 300, 400])
    return folder


def test_ratios_are_of_whole_jobs_and_say_what_cannot_be_told(results):
    shown = api.summarise(results / "one")
    rows = shown.workloads.set_index("workload")
    assert rows["energy_j"].to_list() == approx([600, 300, 600, 400], rel=0.002)
    assert rows["edp_js"].to_list() == approx([600, 300, 600, 400], rel=0.002)
    assert rows["ratio_low"]["b"] < 0.5 < rows["ratio_high"]["b"] < 0.52
    assert math.isnan(rows["ratio_low"]["d"])
    assert "'b' takes 0.500 of the energy of 'a' (0.49" in str(shown)
    assert "cannot tell 'c' from 'a'" in str(shown) and "one run gives no interval" in str(shown)


def test_the_command_takes_a_baseline_and_writes_csv(results, tmp_path):
    options = "--baseline", "b", "--csv", tmp_path / "s.csv"
    rows = harness_json("show", results / "one", *options)["workloads"]
    assert KEYS | {"ratio_low", "ratio_high"} <= rows[0].keys()
    assert [row["ratio"] for row in rows] == approx([2, 1, 2, 4 / 3], rel=0.005)
    assert pd.read_csv(tmp_path / "s.csv")["ratio"].to_list() == approx([r["ratio"] for r in rows])
    api.summarise(results / "two", csv=tmp_path / "s.csv")
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(api.ConfigError, match="never overwritten"):
        api.summarise(results / "one", csv=tmp_path / "mine.csv")
    with pytest.raises(api.ConfigError, match="no workload 'e'"):
        api.summarise(results / "one", baseline="e")


def test_campaigns_are_compared_by_workload_and_outliers_are_marked(results):
    shown = api.summarise([results / "one", results / "two"])
    last = shown.workloads.iloc[-1]
    assert (last["baseline"], last["outliers"]) == ("b", 1)
    assert last["ratio"] == approx(320 / 150, rel=0.005)
    assert [n.fields["runs"] for n in shown.notes if n.code == "outlying_runs"] == [[5]]


def test_a_folder_is_listed(results):
    listed = api.summarise(results)
    assert [(state.state, state.finished) for state in listed.campaigns] == [
        ("done", 10),
        ("done", 5),
    ]
    assert listed.workloads.empty and str(results / "two") in str(listed)


def test_equal_readings_of_a_coarse_meter_give_no_false_certainty():
    assert not ratio(SampleMean.of([101] * 9, [1] * 9), SampleMean.of([100] * 9, [1] * 9)).differs


@pytest.mark.parametrize("period_s", [1.0, 0.1])
def test_intervals_hold_the_truth_while_the_idle_power_drifts(period_s):
    held, differs = comparisons.comparison_rates(range(8), period_s, equal=False, drifts=True)
    assert held > 85 and differs > 70


@pytest.mark.parametrize("nested", [False, True])
def test_short_regions_are_estimated_together(tmp_path, nested):
    truth_j, found = comparisons.short_regions(tmp_path, 1, nested=nested)
    solve = found.loc["solve"]
    assert (solve["method"], solve["count"]) == ("pooled", 40)
    assert abs(solve["energy_j"] - truth_j) < solve["energy_ci_j"] < 0.05 * truth_j


@pytest.mark.parametrize(
    "before_s, after_s, nested", [(0.2, 0, True), (0.05, 0.45, False), (0.06, 0.06, False)]
)
def test_unnamed_work_beside_a_region_is_not_counted_as_its_own(
    tmp_path, before_s, after_s, nested
):
    design = {"before_s": before_s, "after_s": after_s, "nested": nested}
    truth_j, found = comparisons.short_regions(tmp_path, 1, **design)
    solve = found.loc["solve"]
    assert abs(solve["energy_j"] - truth_j) < solve["energy_ci_j"] < 0.08 * truth_j


@pytest.mark.parametrize("design", [{"count": 4}, {"pause_s": (0.7, 0.7), "noise_w": 3}])
def test_a_region_that_is_rare_or_in_step_with_the_meter_is_withheld(tmp_path, design):
    solve = comparisons.short_regions(tmp_path, 1, **design)[1].loc["solve"]
    assert solve["method"] == "withheld" and math.isnan(solve["energy_j"]) and solve["message"]


def test_patterns_at_the_ends_place_a_meter_and_add_little():
    for seed in range(5):
        error_s, added_s = comparisons.paced_alignment(seed, "auto")
        assert abs(error_s) < 0.03 and added_s < 4


def test_a_looped_steps_region_is_one_start(tmp_path):
    made = Campaign(nodes=("a",))
    made.run("w", Loop(0.5, 6, 200, "first"), Loop(1, 3, 300, "second"))
    found = api.summarise(made.build(tmp_path)).regions.set_index("region")
    assert found["energy_j"].to_dict() == approx({"first": 100, "second": 300}, rel=0.005)
