"""What the page says, read from its text and its figures' data."""

import base64
import shutil

import numpy as np
import pytest
from scipy import stats

from harness import load
from harness.core.errors import DataError
from harness.core.journal import Gap
from harness.dataset.build import build_dataset
from harness.dataset.options import Options
from harness.report.page import build_report
from tests.dataset.recordings import T0, channel, ns
from tests.report import labs
from tests.report.labs import HOSTILE, dots, figures, lines, verdict
from tests.support import harness, harness_json


def test_the_verdict_names_failures_origin_and_warnings(campaign):
    said = verdict(campaign / "report.html")
    assert "1 of 10 runs did not pass" in said
    assert "Runs passed 9 of 10" in said
    assert f"broken, run 1, on n1: failed (exit 1: {HOSTILE})" in said
    assert "Data Simulated" in said
    assert "Model's" not in said  # an error on simulated watts is no accuracy


def test_the_real_recording_passes_and_has_the_papers_figures(h100):
    said = verdict(h100 / "report.html")
    assert "All 23 runs passed" in said
    assert "Data Imported" in said
    assert "on unseen workloads" in said
    assert set(figures(h100 / "report.html")) >= {
        "Energy by workload",
        "Lag and window of power_avg_w",
        "Estimate and measurement over time",
        "Residuals over time",
        "Histogram of residuals",
        "Estimate against measurement",
        "Error by workload and model",
    }


def phases_start(campaign):
    trace = figures(campaign / "report.html")["Power over time: n1"]["views"][0]
    ticks = np.frombuffer(base64.b64decode(trace["trace"]["phases"]["spans"]), "<u4")
    return ticks[0] / 2**32 * trace["x"]["range"][1]


def test_meters_with_different_lags_share_one_time_axis(campaign):
    drawn = lines(figures(campaign / "report.html")["Power over time: n1"]["views"][0])
    assert list(drawn) == ["wall_w", "bmc_w"]
    phases = load(campaign).phases.query("node == 'n1' and phase == 'run'")
    zero_s = load(campaign).phases.start_s.min() - phases_start(campaign)
    for time_s, watts in drawn.values():
        for end_s in phases.end_s - zero_s:
            # A reading whose window is centred on a step lies halfway up it.
            before, at, after = np.interp([end_s - 1.6, end_s, end_s + 1.6], time_s, watts)
            assert at == pytest.approx((before + after) / 2, abs=0.15 * (before - after))


def test_energy_has_students_interval_and_leaves_out_failed_runs(campaign):
    view = figures(campaign / "report.html")["Energy by workload"]["views"][0]
    runs = load(campaign).runs.query("workload == 'cg_2400MHz'")
    joules = runs.groupby("run").energy_j.sum()
    [series], place = view["series"], view["y"]["names"].index("cg_2400MHz")
    half_j = joules.sem() * stats.t.ppf(0.975, 1)
    assert series["x"][place] == pytest.approx(joules.mean())
    assert series["high"][place] == pytest.approx(joules.mean() + half_j)
    assert "broken" not in dots(view)


def test_a_frequency_sweep_has_a_line_for_each_workload(campaign):
    view = figures(campaign / "report.html")["One solution by frequency"]["views"][2]
    assert (view["name"], len(view["series"])) == ("Mean power (W)", 2)
    sweep = next(series for series in view["series"] if series["name"] == "cg")
    assert sweep["x"] == [1200, 2400]
    assert sweep["y"] == pytest.approx([2 * 130, 2 * 160], rel=0.01)


def test_compare_and_ablate_leave_their_figures_until_the_dataset_changes(campaign, tmp_path):
    drawn = figures(campaign / "report.html")
    assert list(dots(drawn["Cleaning ablation"]["views"][0])) == ["raw", "t", "s", "ts"]
    by_server = drawn["Error by server and model"]["views"][0]["series"]
    assert [trace["name"] for trace in by_server] == ["linear", "xgboost"]

    build_dataset(shutil.copytree(campaign, tmp_path / "copy"), Options(steps="t"))
    report = build_report(tmp_path / "copy")
    assert "Cleaning ablation" not in figures(report)
    assert "ablation.json is left out: the dataset has changed" in verdict(report)


def test_the_report_follows_training_and_rebuilding(campaign, tmp_path):
    copy = shutil.copytree(campaign, tmp_path / "copy")
    report, stale = copy / "report.html", "model.json is left out: it did not learn from"
    train = ["train", copy, "--model", "mean", "--out", copy / "model.json"]
    harness(*train)
    harness("dataset", copy)
    assert "The model mean estimates" in report.read_text()
    harness("dataset", copy, "--steps", "t")
    assert stale in verdict(report)
    assert "The model mean estimates" not in report.read_text()
    harness(*train)
    assert stale not in verdict(report)


def test_a_long_trace_keeps_its_spike_and_its_gap(fleet):
    drawn = figures(fleet / "report.html")
    assert [view["name"] for view in drawn["Power over time"]["views"]] == [
        f"n{i}" for i in range(1, 7)
    ]
    for view in drawn["Power over time"]["views"]:
        time_s, watts = lines(view)["wall_w (thinned)"]
        assert len(watts) < 101_000
        assert np.nanmax(watts) == labs.SPIKE_W
        assert time_s[np.nanargmax(watts)] == pytest.approx(T0 + 50_000, abs=0.01)
        assert time_s[np.isnan(watts)] - T0 == pytest.approx([90_000], abs=2)
    assert "cover only 9" in verdict(fleet / "report.html")


def test_a_meter_that_never_came_back_counts_as_missing(tmp_path):
    streams = {
        node: (T0 + np.arange(rows + 1.0), {channel(node=node): np.arange(rows + 1.0)})
        for node, rows in (("a", 100), ("b", 50))
    }
    path = labs.record(tmp_path, streams, [Gap(stream="b", start_ns=ns(T0 + 50), reason="gone")])
    assert "Meter coverage 75%" in verdict(build_report(path))


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_next_to_no_readings_still_give_a_report(tmp_path, rows):
    streams = {"wall": (T0 + np.arange(rows, dtype=float), {channel(): np.full(rows, 50.0)})}
    report = build_report(labs.record(tmp_path, streams))
    assert f"{rows} sample" in verdict(report)
    assert len(figures(report)) == min(rows, 1)


def test_an_unfinished_campaign_is_not_called_sound(campaign, tmp_path):
    journal = shutil.copytree(campaign, tmp_path / "copy") / "journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    assert "it is still going, or it was killed" in verdict(build_report(journal.parent))


def test_variants_have_a_front_for_each_size_and_learning_curves(variants):
    drawn = figures(variants / "report.html")
    assert {"Learning curves", "Energy by frequency"} <= set(drawn)
    for view, (size, runs) in zip(
        drawn["Pareto front"]["views"], load(variants).runs.groupby("size"), strict=True
    ):
        front = view["series"][1]
        assert view["name"] == f"size {size}"
        assert front["x"][0] == runs.runtime_s.min()
        assert front["y"][-1] == runs.energy_j.min()


def test_a_campaign_with_no_meter_says_so(tmp_path):
    report = build_report(labs.variants(tmp_path, 6, metered=False))
    assert "No meter gave a node's power" in verdict(report)
    assert list(figures(report)) == ["Variants from fastest to slowest"]


def test_a_replay_needs_no_dataset(replay):
    assert list(figures(replay / "report.html")) == ["Pareto front", "The search"]
    assert "9 measurements, of which 0 failed" in verdict(replay / "report.html")


def test_the_same_data_gives_the_same_bytes_anywhere(campaign, tmp_path):
    copy = shutil.copytree(campaign, tmp_path / "copy")
    document = harness_json("report", copy, "--out", tmp_path / "again.html")
    assert document["report"] == str(tmp_path / "again.html")
    assert (tmp_path / "again.html").read_bytes() == (campaign / "report.html").read_bytes()


@pytest.mark.parametrize("content", ['{"format": 1', '{"format": 99}', "[]"])
def test_a_damaged_model_costs_only_its_own_figures(campaign, tmp_path, content):
    copy = shutil.copytree(campaign, tmp_path / "copy")
    (copy / "model.json").write_text(content)
    report = build_report(copy)
    assert "model.json is left out" in verdict(report)
    assert "Energy by workload" in figures(report)


def test_an_edited_tuning_is_refused_and_the_old_report_stays(replay, tmp_path):
    file = shutil.copytree(replay, tmp_path / "copy") / "tuning.json"
    file.write_text(file.read_text().replace('"stage"', '"step"'))
    with pytest.raises(DataError, match=r"tuning\.json"):
        build_report(file.parent)
    assert file.with_name("report.html").read_bytes() == (replay / "report.html").read_bytes()


def test_bad_arguments_are_refused(campaign, tmp_path):
    assert "give a result directory" in harness("report", tmp_path, status=2).stderr
    assert (
        ".html" in harness("report", campaign, "--out", campaign / "journal.jsonl", status=2).stderr
    )


def test_a_deposit_has_a_trace_for_each_of_its_recordings(tmp_path):
    sources = [labs.recording(tmp_path / f"{n}", 1, n, origin="measured") for n in (300, 900)]
    about = ["--title", "Two days", "--author", "Doe, Jo", "--license", "CC0-1.0"]
    harness("publish", *sources, "--out", tmp_path / "deposit", *about)
    report = build_report(tmp_path / "deposit")
    assert "19 min 58 s in 2 recordings" in verdict(report)
    drawn = [figure["views"][0] for figure in figures(report).values()]
    assert [len(lines(view)["wall_w"][0]) for view in drawn] == pytest.approx([285, 855], abs=3)
    assert len({view["name"] for view in drawn}) == 2
