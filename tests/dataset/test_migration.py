"""What release 0.1.0 stored of looped runs gives the cost of one solution today.

`looped-0.1.0.zip` is that release's deposit of a campaign on two emulated nodes, whose programs
sleep for known times.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import harness as api
from harness import verify
from harness.dataset.build import build_dataset
from harness.publishing import seal
from tests.publishing import sites
from tests.support import ROOT, harness, harness_json

ARCHIVE = Path(__file__).with_name("looped-0.1.0.zip")
# The least time of one solution, and the nodes that it adds up.
SLEEPS = {
    "parts": (0.9 + 0.2, 2),  # two looped steps, each one MPI job
    "served": (0.5, 2),  # a looped client, and its server
    "copies": ((0.3 + 0.6) / 2, 1),
    "own": (4, 1),  # not looped, and prints metrics named calls and runtime_s
}


@pytest.fixture
def deposit(tmp_path):
    seal.unpack(ARCHIVE, tmp_path / "deposit")
    return tmp_path / "deposit"


@pytest.fixture(params=["migrated", "migrated without its journal", "rebuilt"])
def dataset(request, deposit, tmp_path):
    if request.param == "rebuilt":
        return build_dataset(deposit / "sources/campaign-1", out=tmp_path / "rebuilt")
    if request.param != "migrated":
        shutil.rmtree(deposit / "sources")
    return api.load(deposit)


def test_old_loops_give_one_solution_on_every_node(dataset):
    costs = dataset.costs.workloads.set_index("workload")
    for workload, (sleep_s, nodes) in SLEEPS.items():
        cost = costs.loc[workload]
        assert cost.job_nodes == nodes and sleep_s < cost.runtime_s < 1.25 * sleep_s
        assert cost.mean_power_w == pytest.approx(nodes * 62, rel=0.06)
    runs = dataset.runs.set_index(["workload", "node"]).sort_index()
    assert list(runs.loc["served", "rounds"]) == [10, 10]
    assert list(runs.loc["parts", "9_rounds"]) == [5, 5]
    assert list(runs.loc["own", ["calls", "metric_runtime_s"]].iloc[0]) == [7, 0.01]
    phases = dataset.phases.query("workload == 'parts' and phase == 'run'")
    assert list(phases.duration_s / phases.runtime_s) == pytest.approx([5, 18, 5, 18])


def test_a_looped_metric_that_may_be_a_sum_is_withheld_and_kept(dataset):
    # 100 items in ten rounds: the journal is the same whether each round printed 10 or 100.
    runs = dataset.runs.set_index("workload").loc[["served", "copies"]]
    assert runs[["items", "energy_j_per_items"]].isna().all(axis=None)
    assert list(runs["loop_items"].dropna()) == [100, 100, 100]
    assert "looped_metrics_withheld" in [note.code for note in dataset.notes]


@pytest.mark.parametrize("how", ["migrated", "migrated without its journal", "rebuilt"])
def test_an_old_rate_is_withheld_and_a_known_mean_stays(tmp_path, how):
    path = shutil.copytree(ROOT / "tests/formats/1/campaign", tmp_path / "campaign")
    stored = pd.read_parquet(path / "dataset/runs.parquet")
    if how == "migrated without its journal":
        (path / "journal.jsonl").unlink()
    runs = (build_dataset(path) if how == "rebuilt" else api.load(path)).runs
    assert runs[["mops", "energy_j_per_mops"]].isna().all(axis=None)
    assert list(runs["loop_mops"]) == list(stored["mops"])
    for name in ("kernel_time_s", "threads", "rounds"):
        assert list(runs[name]) == list(stored[name])


def test_two_loops_with_one_count_keep_only_their_whole(dataset):
    [row] = dataset.runs.query("workload == 'twice'").itertuples()
    assert np.isnan([row.energy_j, row.runtime_s]).all() and "how often each step" in row.message
    assert row.loop_energy_j == pytest.approx(675, rel=0.02)


def test_migrating_and_rebuilding_agree(deposit, tmp_path):
    rebuilt = build_dataset(deposit / "sources/campaign-1", out=tmp_path / "rebuilt")
    migrated = api.load(deposit)
    for table in ("runs", "phases"):
        assert list(getattr(migrated, table)) == list(migrated.metadata.columns[table])
        assert set(getattr(migrated, table)) >= set(getattr(rebuilt, table))
    for name in ("runtime_s", "energy_j", "loop_energy_j", "items", "job_nodes"):
        pd.testing.assert_series_equal(migrated.runs[name], rebuilt.runs[name], rtol=0.01)


@pytest.mark.parametrize("name", ["campaign", "deposit.zip"])
def test_no_stored_value_of_format_1_is_lost(tmp_path, name):
    path = ROOT / "tests/formats/1" / name
    if path.is_file():
        seal.unpack(path, path := tmp_path / "deposit")
    before, dataset = sites.contents(path), api.load(path)
    for table in ("samples", "runs", "phases"):
        stored, loaded = pd.read_parquet(path / f"dataset/{table}.parquet"), getattr(dataset, table)
        for column in stored:
            kept = f"loop_{column}" if f"loop_{column}" in loaded else column
            pd.testing.assert_series_equal(
                loaded[kept], stored[column], check_names=False, check_exact=True
            )
    runs = dataset.runs
    assert list(runs.energy_j * runs.rounds) == pytest.approx(list(runs.loop_energy_j))
    assert sites.contents(path) == before


def test_an_old_deposit_verifies_and_what_differs_today_is_not_damage():
    found = harness_json("verify", ARCHIVE)
    assert found["ok"] and found["problems"] == []
    assert found["passed"] == ["sums", "schema", "model"]
    assert any("has energy_j = " in difference for difference in found["differences"])
    said = harness("verify", ARCHIVE).stdout
    assert "not damage" in said and "Verified" in said and "FAILED" not in said


def test_damage_to_an_old_deposit_is_still_damage(deposit):
    package = deposit / "datapackage.json"
    package.write_text(package.read_text().replace('"unit": "J"', '"unit": "kJ"', 1))
    assert verify(deposit).problems == ["datapackage.json has changed"]
    sites.reseal(deposit)
    assert "does not have the columns" in verify(deposit).problems[0]


def test_a_rebuild_that_this_release_refuses_is_a_difference(deposit):
    manifest = json.loads((deposit / "deposit.json").read_text())
    manifest["sources"][0]["options"]["power"] = ["a_channel_that_is_no_longer_derived"]
    (deposit / "deposit.json").write_text(json.dumps(manifest))
    sites.reseal(deposit)
    verdict = verify(deposit)
    assert not verdict.problems and "no power channel" in verdict.differences[0]
