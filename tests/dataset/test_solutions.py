"""What one solution costs: in the tables, the summaries, the report, training and replays."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from pytest import approx

from harness.api.campaign_run import steady_labels
from harness.core.journal import Phase
from harness.core.notes import free_text
from harness.models.inputs.sources import open_source
from harness.report.page import build_report
from tests.dataset.jobs import IDLE_W, Campaign, Loop
from tests.dataset.recordings import T0, feature, ns
from tests.publishing.sites import publish
from tests.report.labs import dots, figures
from tests.support import harness, harness_json

CLOSE = {"rel": 0.005}


def test_every_joule_column_is_for_one_solution_on_every_node(tmp_path):
    campaign = Campaign()
    campaign.run("w", Loop(0.25, 40))
    dataset = campaign.build(tmp_path)
    for table in (dataset.runs, dataset.phases.query("phase == 'run'")):
        assert list(table.node) == ["a", "b"]
        for row in table.itertuples():
            assert (row.runtime_s, row.duration_s) == approx((0.25, 10))
            assert (row.energy_j, row.loop_energy_j) == approx((50, 2000), **CLOSE)
            assert (row.dynamic_energy_j, row.mean_power_w) == approx((25, 200), **CLOSE)
            assert 40 * row.energy_uncertainty_j == approx(row.loop_energy_uncertainty_j)
    assert list(dataset.runs.cpu_energy_j) == approx([12.5, 12.5], **CLOSE)


def test_each_step_has_its_own_rounds_and_its_own_metrics(tmp_path):
    campaign = Campaign()
    fast = Loop(0.01, 500, 300, "fast", {"items": (100, "item"), "rate": (50, "op/s")})
    campaign.run("w", fast, Loop(4, 1, 150, "once", {"files": (10, "file")}))
    row = campaign.build(tmp_path).runs.iloc[0]
    assert (row.runtime_s, row.energy_j) == approx((4.01, 3 + 600), **CLOSE)
    assert row.loop_energy_j == approx(1500 + 0.5 * IDLE_W + 600, **CLOSE)
    # The work of an MPI job, which one node prints, took both nodes' energy.
    assert row.energy_j_per_items == approx(2 * 3 / 100, **CLOSE)
    assert row.energy_j_per_rate == approx(2 * 300 / 50, **CLOSE)
    assert row.energy_j_per_files == approx(2 * 600 / 10, **CLOSE)


def test_a_step_too_short_for_the_meter_leaves_only_the_whole(tmp_path):
    campaign = Campaign(("a",))
    campaign.run("w", Loop(0.03, 1), Loop(0.01, 500))
    row = campaign.build(tmp_path).runs.iloc[0]
    assert np.isnan(row.energy_j) and row.loop_energy_j > 1000 and "no whole reading" in row.message


def test_phases_that_a_looped_program_announces(tmp_path):
    campaign = Campaign(("a",))
    campaign.run("w", Loop(2, 2))
    campaign.run("merged", Loop(2, 2))
    names = {1: ["read", "solve", "read", "solve"], 2: ["start", "solve"]}
    for loop in [e for e in campaign.entries if isinstance(e, Phase) and e.phase == "run"]:
        campaign.entries.remove(loop)
        step_ns = (loop.end_ns - loop.start_ns) // len(names[loop.attempt])
        for i, name in enumerate(names[loop.attempt]):
            edges_ns = [loop.start_ns + step_ns * at for at in (i, i + 1)]
            campaign.entries.append(
                replace(loop, phase=name, start_ns=edges_ns[0], end_ns=edges_ns[1])
            )
    dataset = campaign.build(tmp_path)
    assert list(dataset.runs.energy_j) == approx([400, 400], **CLOSE)
    solving = dataset.phases.query("phase == 'solve'")
    assert list(solving.energy_j) == approx([200, 200, np.nan], nan_ok=True, **CLOSE)


def test_a_job_is_added_up_and_copies_are_averaged(tmp_path):
    campaign, lost = Campaign(), {}
    campaign.run("mpi", Loop(0.5, 10, 900), run=0)
    for run, watts in enumerate([190, 200, 210], 1):
        campaign.run("mpi", Loop(0.5, 10, watts), run=run)
        campaign.run("copies", Loop(0.5, 10, watts), run=run, one_job=False)
    campaign.run("mpi", Loop(0.5, 10, 900), run=4, status="failed")
    start_s, _ = campaign.run("mpi", Loop(0.5, 10, 900), run=5)
    campaign.entries.append(free_text("odd", level="suspect", t_ns=ns(T0 + start_s), node="b"))
    start_s, _ = campaign.run("gap", Loop(0.5, 10))
    _, end_s = campaign.run("one copy", Loop(0.5, 10), one_job=False)
    lost["b"] = start_s + 1, end_s - 1
    campaign.build(tmp_path, lost)

    document = harness_json("dataset", tmp_path)
    found = {row["workload"]: row for row in document["workloads"]}
    assert [
        found["mpi"][key] for key in ("runs", "runtime_s", "energy_j", "mean_power_w")
    ] == approx([3, 0.5, 200, 400], **CLOSE)
    assert found["mpi"]["energy_ci_j"] == approx(4.303 * 10 / 3**0.5, rel=0.02)
    assert (found["copies"]["runs"], found["copies"]["energy_j"]) == approx((3, 100), **CLOSE)
    assert (found["gap"]["runs"], found["gap"]["energy_j"]) == (0, None)
    assert found["one copy"]["energy_j"] == approx(100, **CLOSE)
    assert {"duration_s", "duration_ci_s", "energy_j"} <= set(document["repetitions"][0])
    assert "2 nodes together" in harness("dataset", tmp_path).stdout

    drawn = dots(figures(build_report(tmp_path))["Energy by workload"]["views"][0])
    assert drawn == approx({"mpi": 200, "copies": 100, "one copy": 100}, **CLOSE)

    rows = open_source(tmp_path, "energy_j").whole()
    assert rows.frame.query("run == 2").set_index("workload").energy_j.to_dict() == approx(
        {"mpi": 200, "copies": 100}, **CLOSE
    )


def test_a_job_with_an_unmetered_node_has_no_total(tmp_path):
    campaign = Campaign()
    campaign.run("w", Loop(0.5, 10))
    campaign.nodes = ("a",)
    [row] = campaign.build(tmp_path).costs.workloads.itertuples()
    assert (row.runs, row.runtime_s) == (1, 0.5) and np.isnan(row.energy_j)


def test_repeat_auto_goes_by_one_solution(tmp_path):
    campaign = Campaign()
    for run, rounds in enumerate([4, 5, 8], 1):
        campaign.run("same solution", Loop(1, rounds), run=run)
        campaign.run("same loop", Loop(5 / rounds, rounds), run=run)
    campaign.build(tmp_path)
    assert steady_labels(tmp_path, 5) == ["same solution"]


def sweep(campaign, run=1):
    """The loops cost most at the frequency where one solution costs least."""
    for mhz, round_s, watts in ((1200, 0.5, 150), (1700, 0.25, 220), (2300, 0.3125, 200)):
        loop = Loop(round_s, round(5 / round_s), watts + run / 10)
        campaign.run(f"w_{mhz}MHz", loop, run=run, freq_mhz=mhz)
    return campaign


def test_a_sweep_names_the_cheapest_frequency_and_a_replay_finds_it(tmp_path):
    campaign = sweep(sweep(Campaign()), 2)
    start_s, _ = campaign.run("w_800MHz", Loop(0.01, 500), freq_mhz=800)
    campaign.entries.append(free_text("odd", level="suspect", t_ns=ns(T0 + start_s), node="a"))
    [found] = campaign.build(tmp_path / "c").costs.cheapest_frequencies
    assert (found.freq_mhz, found.energy_j) == approx((1700, 110), **CLOSE)
    assert (found.rivals_mhz, found.unknown_mhz) == ([], [800])
    assert "w takes the least energy at 1700 MHz" in build_report(tmp_path / "c").read_text()
    best = harness_json("tune", "--replay", tmp_path / "c", "--out", tmp_path / "t")["best"]
    assert (best["freq_mhz"], best["energy_j"], best["runtime_s"]) == approx(
        (1700, 110, 0.25), **CLOSE
    )


def test_frequencies_that_cannot_be_told_apart_are_not(tmp_path):
    campaign = Campaign(("a",))
    for run, (mhz, watts) in enumerate([(1200, 190), (1200, 210), (2300, 195), (2300, 215)]):
        campaign.run(f"w_{mhz}MHz", Loop(1, 5, watts), run=1 + run % 2, freq_mhz=mhz)
    [found] = campaign.build(tmp_path).costs.cheapest_frequencies
    assert "do not tell it from 2300 MHz" in str(found)


def test_a_directory_and_its_deposit_give_the_same_answer(tmp_path):
    campaign = sweep(Campaign(("quokka-1", "quokka-2")))
    campaign.run("two", Loop(0.1, 50, 300, "x", {"items": (7, "item")}), Loop(0.2, 25, 150, "y"))
    campaign.run("copies", Loop(0.5, 10), one_job=False)
    own = campaign.build(tmp_path / "c")
    public = publish([own.path], tmp_path / "deposit").dataset
    pd.testing.assert_frame_equal(public.costs.workloads, own.costs.workloads)
    assert public.costs.cheapest_frequencies == own.costs.cheapest_frequencies != []
    for table in ("runs", "phases"):
        numbers = getattr(own, table).select_dtypes("number")
        pd.testing.assert_frame_equal(getattr(public, table)[numbers.columns], numbers)


@pytest.mark.parametrize(
    ("cores", "parameters", "status"),
    [
        # Each core's load, and its clock by cpufreq and by the registers.
        ([(100, 3400, None), (0, 3400, None)], {}, "failed"),
        ([(0, 3400, None), (0, 3400, None)], {}, "failed"),
        ([(100, 1200, 3400)], {}, "failed"),
        ([(100, 1200, None), (100, 800, None)], {}, "failed"),
        ([(100, 800, None)], {"boost": True}, "failed"),
        ([(100, 1197, None), (0, 400, None), (2, 3400, None)], {}, "ok"),
        ([(0, 400, None)], {}, "ok"),
        ([(100, 3400, 1200)], {}, "ok"),
        ([(100, 3400, None)], {"boost": True}, "ok"),
    ],
)
def test_a_pinned_frequency_must_be_held_by_the_busy_cores(tmp_path, cores, parameters, status):
    campaign = Campaign(("a",))
    start_s, end_s = campaign.run("w_1200MHz", Loop(1, 5), freq_mhz=1200, **parameters)
    pinned = {"a": {"freq_read_back_mhz": 1200.0}}
    campaign.entries[-1] = replace(campaign.entries[-1], metrics=pinned)
    time_s, columns = np.arange(0, campaign.now_s, 0.25), {}
    inside = (time_s >= start_s) & (time_s <= end_s)
    for core, readings in enumerate(cores):
        for name, value in zip(("util_pct", "freq_mhz", "busy_mhz"), readings, strict=True):
            if value is not None:
                columns[feature(f"cpu{core}_{name}", node="a")] = np.where(inside, value, 100)
    row = campaign.build(tmp_path, streams={"probe": (T0 + time_s, columns)}).runs.iloc[0]
    assert row.status == status
    assert ("did not hold the pinned 1200 MHz" in row.message) == (status == "failed")
