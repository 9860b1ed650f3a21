"""What harness says of its own rows survives when its tables come back in."""

import shutil

import msgspec
import numpy as np
import pandas as pd
import pytest

import harness as api
from harness.core.errors import ConfigError, DataError
from harness.core.journal import RunEnd
from harness.core.notes import free_text
from harness.core.writer import Writer
from harness.dataset.build import build_dataset
from harness.importers.log import ImportOptions
from harness.importers.recording import LogFile, write_recording
from tests.dataset import recordings
from tests.dataset.recordings import Load, channel, entries_of, ns
from tests.publishing.sites import publish
from tests.support import harness, harness_json

RUNS = [("w", 0), ("good", 1), ("good", 2), ("good", 3), ("failed", 1), ("suspect", 1)]


def record(path, runs=RUNS, origin="simulated"):
    """Write a campaign whose runs end as their workloads are called, and build its dataset."""
    rng, load = np.random.default_rng(0), Load()
    for number, (workload, run) in enumerate(runs):
        load.add(5 + number).add(30, 20 + 15 * number, "run", workload, run)
    entries = []
    for entry in entries_of(load.add(5).events):
        if isinstance(entry, RunEnd) and runs[entry.attempt][0] == "failed":
            entry = msgspec.structs.replace(entry, status="failed")
        entries.append(entry)
    for start_s, _, workload, _, _ in load.events:
        if workload == "suspect":
            entries.append(free_text("over range", level="suspect", t_ns=ns(start_s + 9)))
    time_s, watts = load.meter(rng)
    streams = {"meter": (time_s, {channel(origin=origin): watts}), "counters": load.counters(rng)}
    return build_dataset(recordings.write(path, streams, entries, kind="campaign")).path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("round-trips")
    publish([record(folder / "r")], folder / "d", allow_simulated=True, csv=True)
    api.train(folder / "r", folder / "m.json", model="linear", evaluate=False)
    samples = api.load(folder / "r").samples
    samples[["time_s", "cpu_pct"]].to_csv(folder / "counters.csv", index=False)
    harness("predict", "m.json", "counters.csv", "--out", "predicted.csv", cwd=folder)
    respelt = samples.rename(columns=str.title).assign(Origin=" Simulated")
    respelt.to_csv(folder / "saved.csv", index=False, sep=";")
    samples[["time_s", "power_w"]].to_csv(folder / "plain.csv", index=False)
    shutil.copy(folder / "d/csv/samples.csv", folder / "alone.csv")
    return folder


def imported(out, file, power, events=()):
    write_recording([LogFile(file)], out, ImportOptions(power=(power,)), events)
    return build_dataset(out)


@pytest.mark.parametrize(
    ("file", "power"),
    [
        ("r/dataset/samples.parquet", "power_w"),
        ("d/csv/samples.csv", "power_w"),
        ("alone.csv", "power_w"),
        ("saved.csv", "power_w"),
        ("predicted.csv", "predicted_power_w"),
        ("r/raw/meter.csv", "node/wall_w"),
    ],
)
def test_a_simulated_origin_survives_import_and_training(folder, tmp_path, file, power):
    dataset = imported(tmp_path / "again", folder / file, power)
    assert dataset.metadata.origin == "simulated"
    assert set(dataset.samples["origin"]) == {"simulated"}
    with pytest.raises(ConfigError, match="holds simulated readings"):
        publish([dataset.path], tmp_path / "d")
    model = api.train(folder / file, model="mean", target=power, evaluate=False)
    assert model.card.origin == "simulated"


def test_a_measured_table_comes_back_as_imported(tmp_path):
    file = record(tmp_path / "r", origin="measured") / "dataset/samples.parquet"
    assert imported(tmp_path / "again", file, "power_w").metadata.origin == "imported"


@pytest.mark.parametrize(
    ("file", "events"),
    [
        ("r/dataset/samples.parquet", []),
        ("d/csv/samples.csv", []),
        ("alone.csv", []),
        ("plain.csv", ["r/dataset/runs.parquet"]),
    ],
)
def test_warm_ups_failures_and_doubts_survive_import(folder, tmp_path, file, events):
    again = imported(tmp_path / "again", folder / file, "power_w", [folder / e for e in events])
    columns = ["workload", "run", "warmup", "status", "suspect", "origin"]
    pd.testing.assert_frame_equal(again.runs[columns], api.load(folder / "r").runs[columns])


@pytest.mark.parametrize(
    "data", ["r", "d", "r/dataset/samples.parquet", "d/csv/samples.csv", "alone.csv"]
)
def test_every_form_of_the_data_trains_on_the_same_sound_rows(folder, data):
    card = api.train(folder / data, model="linear", evaluate=False).card
    direct = api.load_model(folder / "m.json").card
    assert (card.workloads, card.rows, card.features) == (["good"], direct.rows, direct.features)
    assert card.mean == pytest.approx(direct.mean)


def test_samples_say_which_runs_failed_or_are_suspect(folder):
    samples = api.load(folder / "r").samples
    for flag, workload in (("run_failed", "failed"), ("suspect", "suspect")):
        assert samples[flag].tolist() == (samples["workload"] == workload).tolist()
    assert api.train(samples.copy(), model="mean", evaluate=False).card.workloads == ["good"]


@pytest.mark.parametrize("workload", ["failed", "suspect"])
def test_nothing_is_learnt_where_no_run_counts(tmp_path, workload):
    path = record(tmp_path / "r", [(workload, run) for run in range(1, 8)])
    api.load(path).runs.to_csv(tmp_path / "runs.csv", index=False)
    for data in (path, tmp_path / "runs.csv"):
        with pytest.raises(DataError, match=f"0 usable rows.*7 are in {workload} runs"):
            api.train(data, model="mean", target="energy_j")
    assert api.train(path, model="mean", evaluate=False).card.workloads == []


def test_a_table_with_its_own_word_for_success_loses_only_its_failures():
    frame = pd.DataFrame({"x": range(12), "power_w": range(12), "status": ["passed", "FAILED"] * 6})
    assert api.train(frame, model="mean", evaluate=False).card.rows == 6


@pytest.mark.parametrize("command", ["train", "report"])
def test_a_recording_that_grew_after_its_last_build_is_rebuilt(tmp_path, command):
    time_s = recordings.T0 + np.arange(50.0)
    watts = 100 + np.random.default_rng(0).normal(0, 1, 100).round(1)
    streams = {"meter": (time_s, {channel(): watts[:50]})}
    path = recordings.write(tmp_path / "r", streams, kind="record")
    harness("dataset", path, "--steps", "raw")
    with Writer(path, None) as writer:  # continued, and never built
        rows = [(ns(t_s + 100), [w]) for t_s, w in zip(time_s, watts[50:].tolist(), strict=True)]
        writer.append(writer.declare("meter", "meter", [channel()]), rows)
    options = ["--model", "mean"] if command == "train" else []
    assert "The dataset was rebuilt" in harness(command, path, *options).stderr
    assert (len(api.load(path).samples), api.load(path).metadata.steps) == (100, "raw")
    assert "rebuilt" not in harness(command, path, *options).stderr
    with (path / "raw/meter.2.csv").open("a") as stream:  # as while it is being recorded
        stream.write(f"{ns(recordings.T0 + 150)},100.5\n")
    assert harness_json("train", path, "--model", "mean")["rows"] == 101
