"""A campaign that is interrupted and resumed is the same experiment, or is refused."""

import os
import signal
import subprocess

import pandas as pd
import pytest

import harness as api
from harness.core.journal import RunEnd, RunStart
from harness.dataset.build import stored_options
from tests.support import HARNESS, harness
from tests.testbed import journal, wait_until, workload

pytestmark = pytest.mark.system

LOCAL = '[campaign]\nwarmup = false\n[[node]]\nname = "a"\nhost = "local"\ncores = 1\n'
TWO_METERS = """
[[meter]]
driver = "wattsup"
[[meter]]
driver = "wattsup"
prefix = "other_"
emulator = { gain = 3 }
"""
SECRET = "sk-Tr0ub4dor-3"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.toml").write_text(LOCAL)


def stop_in_run(number, out, *arguments, ending=signal.SIGKILL, **options):
    """Start a campaign, and end its controller once so many runs have begun."""
    argv = [*HARNESS, "campaign", "--out", str(out), *map(str, arguments)]
    with subprocess.Popen(argv, **options) as process:
        wait_until(lambda: len(journal(out, RunStart)) >= number, "the run begins", 200)
        process.send_signal(ending)
    assert len(journal(out, RunEnd)) == number - 1


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.aside
def test_a_killed_and_resumed_campaign_gives_what_an_unbroken_one_does(tmp_path):
    lab = f'emulate = true\n{LOCAL}target = "wall_w"\n{TWO_METERS}'
    (tmp_path / "lab.toml").write_text(lab)
    own = workload(tmp_path / "w", "sleep {s}", "[parameters]\ns = [4, 6]")
    options = [own, "--repeat", 1, "--power", "other_wall_w", "--psu", "750W:10=80,50=90,100=88"]
    with subprocess.Popen([*HARNESS, "campaign", "--out", "whole", *map(str, options)]) as whole:
        stop_in_run(2, tmp_path / "broken", *options)
        assert not (tmp_path / "broken/dataset").exists()
        harness("resume", "broken")
    assert whole.returncode == 0
    unbroken, resumed = api.load("whole"), api.load("broken")
    assert resumed.metadata.options == unbroken.metadata.options
    assert set(resumed.runs["energy_source"]) == {"other_wall_w less psu loss"}
    same = ["workload", "run", "status", "energy_source", "origin", "s"]
    pd.testing.assert_frame_equal(resumed.runs[same], unbroken.runs[same])
    assert list(resumed.runs["energy_j"]) == pytest.approx(list(unbroken.runs["energy_j"]), 0.1)

    model = tmp_path / "broken/model.json"
    own_inode = model.stat().st_ino
    harness("resume", "broken")
    assert model.stat().st_ino != own_inode
    harness("train", "broken", "--model", "mean", "--out", model)
    users = model.read_bytes()
    assert "is kept" in harness("resume", "broken").stderr and model.read_bytes() == users


def test_the_latest_options_hold_whoever_gave_them(tmp_path):
    out, own = tmp_path / "c", workload(tmp_path / "w", "sleep 1")
    stop_in_run(2, out, own, "--repeat", 4, "--steps", "tu", "--window", 2)
    harness("dataset", out, "--drift", 5)  # as --repeat auto builds it, but for the drift
    built = api.load(out).metadata.options
    assert (built.steps, built.window_s) == ("tu", {"": 2})
    with subprocess.Popen([*HARNESS, "resume", "c", "--steps", "t"]) as process:
        wait_until(lambda: len(journal(out, RunStart)) >= 3, "it has resumed")
        process.kill()
    assert stored_options(out).steps == "t"
    harness("resume", out)
    built = api.load(out).metadata.options
    assert (built.steps, built.window_s, built.drift_ppm) == ("t", {"": 2}, {"": 5})
    harness("dataset", out, "--reset")
    harness("resume", out)
    assert api.load(out).metadata.options.steps is None


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        (["./prog", "input", "output"], "prog"),
        (["./prog", "input", "output"], "input"),
        (["sh", "prog", "input", "output"], "prog"),
        (["sh", "-c", "./prog input output"], "prog"),
        (["prog", "input", "output"], "prog"),
    ],
)
def test_resume_refuses_an_edited_program_or_input_and_ignores_outputs(tmp_path, command, edited):
    script(tmp_path / "prog", 'date +%N > "$2"; sleep 0.7')
    for name in ("input", "output"):
        (tmp_path / name).write_text("first")
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    stop_in_run(2, tmp_path / "c", "command", "--repeat", 2, "--", *command, env=env)
    original = (tmp_path / edited).read_text()
    (tmp_path / edited).write_text(original.replace("s", "S"))
    said = harness("resume", "c", status=2, env=env).stderr
    assert edited in said and "has changed since c began" in said
    (tmp_path / edited).write_text(original)
    harness("resume", "c", env=env)
    assert list(api.load("c").runs["status"]) == ["ok", "ok"]


def test_a_program_that_is_edited_during_the_campaign_stops_it(tmp_path):
    script(tmp_path / "prog", "echo '# edited' >> prog")
    said = harness("campaign", "command", "--out", "c", "--", "./prog", status=1).stderr
    assert "has changed while the campaign ran" in said and len(api.load("c").runs) == 1


def outputs(out):
    return [file.read_text().strip() for file in sorted(out.glob("raw/output/*/*.out"))]


def test_every_run_reads_the_redirected_file_also_after_resume(tmp_path):
    (tmp_path / "input").write_text("header\n12345")
    with (tmp_path / "input").open("rb", buffering=0) as stdin:
        stdin.read(7)
        command = ["command", "--repeat", 3, "--", "sh", "-c", "wc -c; sleep 0.7"]
        stop_in_run(2, tmp_path / "c", *command, stdin=stdin)
    harness("resume", "c")
    assert outputs(tmp_path / "c") == ["5"] * 3


def test_piped_input_is_refused_and_an_idle_pipe_is_not(tmp_path):
    command = ["campaign", "command", "--repeat", 1, "--out", "c", "--", "wc", "-c"]
    assert "give `< FILE`" in harness(*command, input="data", status=2).stderr
    reader, writer = os.pipe()
    with open(reader) as idle, open(writer, "w"):
        harness(*command, stdin=idle)


@pytest.mark.aside
def test_a_remote_program_gets_the_input_and_is_checked_too(bed, tmp_path):
    script(tmp_path / "prog", "wc -c; sleep 1")
    (tmp_path / "input").write_text("12345")
    bed.lab(tmp_path / "lab.toml", "[campaign]\nwarmup = false", nodes=["n1"])
    with bed.entered(), (tmp_path / "input").open() as stdin:
        stop_in_run(2, tmp_path / "c", "command", "--repeat", 2, "--", "./prog", stdin=stdin)
    assert outputs(tmp_path / "c") == ["5"]
    script(tmp_path / "prog", "wc -l")
    assert "prog has changed" in bed.harness("resume", "c", status=2).stderr


def files_with_the_secret(out):
    found = [f for f in out.rglob("*") if f.is_file() and SECRET.encode() in f.read_bytes()]
    tables = [f for f in out.rglob("*.parquet") if SECRET in pd.read_parquet(f).to_csv()]
    return found + tables + [f for f in out.rglob("*") if SECRET in f.name]


@pytest.mark.parametrize("source", ["--set", "lab", "default"])
def test_a_secret_parameter_reaches_the_program_and_no_result(tmp_path, source):
    text = f"echo using {{apikey}} >&2; echo {{apikey}} | tee -a {tmp_path}/seen $HARNESS_PHASES; "
    default = SECRET if source == "default" else ""
    more = f'label = "as {{apikey}}"\n[parameters]\napikey = "{default}"\nmax_tokens = 5'
    own = workload(tmp_path / "w", text + "sleep 0.7", more)
    if source == "lab":
        (tmp_path / "lab.toml").write_text(f'{LOCAL}[workloads.w]\napikey = "{SECRET}"')
    given = ["--set", f"apikey={SECRET}"] if source == "--set" else []
    stop_in_run(2, tmp_path / "c", own, "--repeat", 2, "--set", "max_tokens=7", *given)
    if given:
        assert "harness resume c --set apikey=..." in harness("resume", "c", status=2).stderr
        assert "as many values" in harness("resume", "c", "--set", "apikey=a,b", status=2).stderr
    said = harness("resume", "c", *given)
    assert set((tmp_path / "seen").read_text().split()) == {SECRET}
    assert SECRET not in said.stdout + said.stderr and not files_with_the_secret(tmp_path / "c")
    assert list(api.load("c").runs["max_tokens"]) == [7, 7]


def test_a_secret_in_a_command_is_asked_for_again(tmp_path):
    script(tmp_path / "prog", f'echo "$@"; sleep 0.7; test "$2" = "$(cat {tmp_path}/key)"')
    (tmp_path / "key").write_text(SECRET)
    command = ["--", "./prog", "--api-key", SECRET]
    stop_in_run(2, tmp_path / "c", "command", "--repeat", 2, *command, ending=signal.SIGTERM)
    assert "resume c -- ./prog --api-key secret" in harness("resume", "c", status=2).stderr
    assert "must be" in harness("resume", "c", *command, "--fast", status=2).stderr
    harness("resume", "c", *command)
    assert list(api.load("c").runs["status"]) == ["ok", "ok"]
    assert not files_with_the_secret(tmp_path / "c")
