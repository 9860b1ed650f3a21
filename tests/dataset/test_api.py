"""Building, opening, summarising and reporting from Python."""

import errno
import json
import shutil

import numpy as np
import pytest

import harness as api
from harness.api.finish import UnalignedError, finish
from harness.core.files import to_json
from harness.core.journal import Stream
from harness.core.notes import free_text
from harness.core.recording import read_recording
from tests.dataset.recordings import T0, channel, ns
from tests.report.labs import record
from tests.support import ROOT, harness_json


@pytest.fixture
def campaign(tmp_path):
    return shutil.copytree(ROOT / "tests/formats/2/campaign", tmp_path / "campaign")


@pytest.fixture
def grown(tmp_path):
    """A recording of 30 readings, whose dataset has the first 20."""
    watts = 50 + np.arange(20.0) % 7
    path = record(tmp_path / "grown", {"wall": (T0 + np.arange(20.0), {channel(): watts})})
    [stream] = read_recording(path).of(Stream)
    with (path / stream.file).open("a") as file:
        file.writelines(f"{ns(T0 + second)},{50 + second % 7}\n" for second in range(20, 30))
    return path


def test_a_build_prints_nothing_and_gives_what_the_command_does(campaign, capfd):
    events = []
    dataset = api.build_dataset(str(campaign), steps="tu", progress=events.append)
    assert capfd.readouterr() == ("", "") and events
    assert json.loads(to_json(dataset.document())) == harness_json("dataset", campaign)
    assert "<table>" in dataset._repr_html_() and "SIMULATED" in str(dataset)


@pytest.mark.parametrize("lag", [{"n1": 0.5}, "n1=0.5", ["n1=0.5"]])
def test_options_hold_until_they_are_reset(campaign, lag):
    api.build_dataset(campaign, lag=lag)
    assert api.build_dataset(campaign, window=1).metadata.options.lag_s == {"n1": 0.5}
    assert api.build_dataset(campaign, reset=True).metadata.options.lag_s == {}


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"lags": 1}, "did you mean 'lag'"),
        ({"lag": float("nan")}, "give a number"),
        ({"window": {"n1": "long"}}, "n1=long"),
        ({"steps": 3}, "`steps`"),
        ({"power": [1]}, "`power`"),
        ({"power": "wal_w"}, "did you mean 'wall_w'"),
        ({"psu": "missing.csv"}, "no file"),
    ],
)
def test_a_bad_keyword_is_named_and_changes_nothing(campaign, keywords, named):
    before = (campaign / "dataset/dataset.json").read_bytes()
    with pytest.raises(api.ConfigError, match=named):
        api.build_dataset(campaign, **keywords)
    assert (campaign / "dataset/dataset.json").read_bytes() == before


@pytest.mark.parametrize("name", ["load", "build_dataset", "summarise", "write_report"])
def test_a_bad_path_is_an_error_of_ours(tmp_path, name):
    (tmp_path / "file").touch()
    for path in (None, "a\0b", tmp_path, tmp_path / "missing", tmp_path / "file"):
        with pytest.raises(api.HarnessError):
            getattr(api, name)(path)


def test_a_summary_adds_up_the_nodes_of_a_job(campaign):
    runs = api.load(campaign).runs.query("workload == 'npb_ep_S_dist'")
    costs = api.summarise(campaign).workloads.set_index("workload")
    assert costs.energy_j["npb_ep_S_dist"] == pytest.approx(runs.energy_j.sum())


def test_load_rebuilds_a_dataset_whose_recording_has_grown(grown):
    dataset = api.load(grown)
    assert len(dataset.samples) == 30
    assert [note.code for note in dataset.notes] == ["dataset_rebuilt"]
    assert api.load(grown).notes == []


def test_what_cannot_be_rebuilt_still_opens_and_says_so(grown, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("harness.dataset.build.replacing", refuse)
    dataset = api.load(grown)
    assert len(dataset.samples) == 20
    assert [note.code for note in dataset.notes] == ["dataset_outdated"]
    with pytest.raises(api.DataError, match="Read-only"):
        api.write_report(grown)


def test_the_text_warnings_of_format_1_become_notes(tmp_path):
    path = shutil.copytree(ROOT / "tests/formats/1/campaign", tmp_path / "old")
    file = path / "dataset/dataset.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"warnings": ["a {meter} fell"]}))
    dataset = api.load(path)
    assert dataset.notes[0].text == dataset.metadata.warnings[0] == "a {meter} fell"


def test_a_users_files_outlast_the_finish_of_a_campaign(campaign):
    own = [campaign / "model.json", campaign / "report.html"]
    for file in own:
        file.write_text("mine")
    finished = finish(campaign, train=True)
    assert (finished.model, finished.report) == (None, None)
    assert [note.code for note in finished.notes] == ["own_model_kept", "other_report_kept"]
    assert [file.read_text() for file in own] == ["mine", "mine"]


def rewrite_meters(path, reading):
    for stream in read_recording(path).of(Stream):
        if not stream.from_probe:
            header, *rows = (path / stream.file).read_text().splitlines()
            rows = (row.partition(",")[0] + f",{reading()}" * header.count(",") for row in rows)
            (path / stream.file).write_text("\n".join([header, *rows, ""]))


def test_a_flat_meter_raises_with_the_dataset_that_says_why(campaign):
    rewrite_meters(campaign, lambda: 60)
    with pytest.raises(UnalignedError, match="cannot align the meter") as raised:
        api.build_dataset(campaign)
    dataset = raised.value.result
    assert dataset.runs.energy_j.isna().all()
    assert "meter_unaligned" in [note.code for note in dataset.notes]


def test_the_remedy_for_a_meter_that_cannot_be_placed_is_spelt_for_python(campaign):
    rng = np.random.default_rng(0)
    rewrite_meters(campaign, lambda: round(rng.uniform(60, 110), 1))
    with pytest.raises(UnalignedError) as raised:
        api.build_dataset(campaign)
    assert "lag='n1/wall_w=SECONDS'" in raised.value.remedy


def test_a_failed_run_gives_each_of_its_notes_once(campaign):
    journal = campaign / "journal.jsonl"
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    end = next(entry for entry in entries if entry["type"] == "run_end")
    end |= {"status": "failed", "notes": [free_text("one"), free_text("two")]}
    journal.write_bytes(b"".join(to_json(entry) + b"\n" for entry in entries))
    assert api.build_dataset(campaign).runs.message[0] == "one; two"
