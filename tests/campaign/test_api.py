"""Campaigns, recordings and checks from Python: typed results, and nothing printed."""

import json
from pathlib import Path

import pytest

import harness
from harness.core.journal import RunEnd, RunStart
from harness.core.recording import read_recording
from tests.kernels.building import own_kernel
from tests.kernels.nests import NESTS
from tests.testbed import journal, workload

LOCAL = '[campaign]\nwarmup = false\nmin_run_s = 0.1\n[[node]]\nname = "a"\nhost = "local"\n'
WATCHED = 'emulate = true\n[[node]]\nname = "a"\n[[meter]]\ndriver = "wattsup"\n'


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.toml").write_text(LOCAL)
    yield
    assert capfd.readouterr() == ("", "")


def stop_after_a_run(event):
    if event.note and event.note.code == "attempt_ended":
        raise KeyboardInterrupt


def test_an_interrupted_campaign_keeps_its_runs_and_resumes(tmp_path):
    own = workload(tmp_path / "w", "sleep 0.3; exit {code}", "[parameters]\ncode = 0")
    with pytest.raises(KeyboardInterrupt):
        harness.run_campaign(
            own, settings={"code": [0, 3]}, repeat=1, out="c", progress=stop_after_a_run
        )
    assert len(harness.load("c").runs) == 1

    result = harness.resume("c")
    assert result.dataset.runs.set_index("code")["status"].to_dict() == {0: "ok", 3: "failed"}
    assert (result.directory, result.ok, result.failed_runs) == (Path("c"), False, 1)
    assert len(journal(tmp_path / "c", RunStart)) == 2 and "1 of 2 runs did not" in str(result)
    [failure] = (note for end in journal(tmp_path / "c", RunEnd) for note in end.notes)
    assert failure.fields == {"node": "a", "fault": harness.Note("exit_status", {"status": 3})}


def test_a_command_reads_the_file_that_is_given_as_its_input(tmp_path):
    (tmp_path / "input").write_text("12345")
    result = harness.run_campaign("command", command=["wc", "-c"], stdin="input", repeat=2)
    printed = [file.read_text() for file in result.directory.glob("raw/output/*/*.out")]
    assert result.ok and printed == ["5\n"] * 2


def test_a_dry_run_writes_nothing(tmp_path):
    plan = harness.run_campaign("npb", settings={"kernel": "ep"}, repeat=2, dry_run=True)
    assert plan.measured_runs == 2 and [run["run"] for run in plan.runs] == [1, 2]
    assert [file.name for file in tmp_path.iterdir()] == ["lab.toml"]


def test_the_variants_that_format_1_planned_are_resumed(tmp_path):
    parameters = '[constants]\nN = "size"\n[parameters]\nsize = [40]\ntile = [4, 8]'
    own_kernel(tmp_path / "k", NESTS["symmetric update"], "tile(0, 1, tile)", parameters)
    with pytest.raises(KeyboardInterrupt):
        harness.run_campaign("./k", repeat=2, out="c", progress=stop_after_a_run)
    planned = read_recording(tmp_path / "c").header.plan.runs
    first, rest = (tmp_path / "c/journal.jsonl").read_text().split("\n", 1)
    header, points = json.loads(first), [run.parameters for run in planned[:2]]
    pairs = [[points.index(run.parameters), run.repetition] for run in planned]
    header["plan"] |= {"points": points, "runs": pairs, "notes": []}
    (tmp_path / "c/journal.jsonl").write_text(f"{json.dumps(header)}\n{rest}")

    runs = harness.resume("c").dataset.runs
    assert sorted(zip(runs["tile"], runs["run"], strict=True)) == [(4, 1), (4, 2), (8, 1), (8, 2)]
    assert set(runs["workload"]) == {"k_size40_tile4", "k_size40_tile8"}


@pytest.mark.system
def test_a_recording_reports_its_watts_and_a_check_returns_its_faults(tmp_path):
    (tmp_path / "lab.toml").write_text(WATCHED)
    seen = []
    result = harness.record(duration=3, progress=lambda e: seen.append((e.simulated, {**e.watts})))
    assert result.dataset.metadata.origin == "simulated" and result.gaps == {}
    assert any(simulated and watts.get("a") for simulated, watts in seen)

    (tmp_path / "lab.toml").write_text(WATCHED + "emulator = { gain = 1000 }\n")
    checked = harness.check(quick=True)
    assert not checked.ok and checked.findings[-1].check == "unit" and checked.directory is None
    assert "more than any node draws" in checked.notes[-1].text


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        ("run_campaign", {"names": []}, "no workload is named"),
        ("run_campaign", {"names": 3}, "of the type int"),
        ("run_campaign", {"names": "npb", "repeat": 0}, "repeat=0 is neither"),
        ("run_campaign", {"names": "npb", "repeat": 2.5}, "repeat=2.5 is neither"),
        ("run_campaign", {"names": "npb", "settings": ["size=S"]}, "give a dict"),
        ("run_campaign", {"names": "npb", "max_repeat": 1}, "`max_repeat` cannot be 1"),
        ("run_campaign", {"names": "npb", "variables": "no.json"}, "no.json: No such file"),
        ("run_campaign", {"names": "mm", "sample": 0}, "`sample` cannot be 0"),
        ("run_campaign", {"names": "command"}, "command=['./my-program']"),
        ("run_campaign", {"names": "command", "command": "ls -l"}, "is not a list"),
        ("run_campaign", {"names": "command", "command": ["a\0"]}, "null character"),
        ("run_campaign", {"names": "command", "command": ["ls"], "stdin": "."}, "regular file"),
        ("resume", {"directory": "."}, "not a result directory"),
        ("record", {"duration": "soon"}, "not a duration"),
        ("record", {"duration": 5}, "nothing to record"),
        ("check", {"slot": 1}, "slot=1 is outside"),
    ],
)
def test_a_bad_argument_is_named_as_python_spells_it(tmp_path, function, arguments, words):
    with pytest.raises(harness.HarnessError) as refusal:
        getattr(harness, function)(**arguments)
    assert words in str(refusal.value) and not (tmp_path / "results").exists()
