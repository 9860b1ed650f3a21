import json
import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from harness import load
from harness.core.files import bundled
from harness.core.journal import SessionStart
from harness.core.recording import read_recording
from harness.sim.lab import SECRET_ENV, Simulator
from tests.metering import closed_gaps, idle_lab, rows, until
from tests.support import HARNESS, harness, harness_json

pytestmark = pytest.mark.system

BMC_LAB = """
emulate = true
node = [{name = "n1"}]
meter = [{name = "bmc", driver = "ipmi", period_s = 0.1}]
"""


@contextmanager
def start(*arguments):
    with subprocess.Popen(
        [*HARNESS, "record", "--json", *map(str, arguments)],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def lines(path):
    return path.read_text().count("\n") - 1 if path.exists() else 0


def test_the_rack_gives_a_dataset_that_holds_no_secret(tmp_path):
    out, env = tmp_path / "out", os.environ | {SECRET_ENV: "Hunter2-rack"}
    lab = bundled("inventory") / "rack.toml"
    result = harness("record", "--lab", lab, "--out", out, "--duration", "6s", env=env)
    dataset = load(out)
    samples = dataset.samples
    assert samples["node"].nunique() == 19 and set(samples["origin"]) == {"simulated"}
    assert samples.dropna(subset="power_w")["node"].nunique() == 16
    assert samples["cpu_temp_c"].dropna().between(30, 70).all()
    assert dataset.metadata.reference == "s01" and "SIMULATED" in result.stdout
    assert "Hunter2-rack" not in result.stdout + result.stderr
    assert not [f for f in out.rglob("*") if f.is_file() and b"Hunter2-rack" in f.read_bytes()]


def test_a_killed_recording_leaves_no_process_and_is_resumed_then_continued(tmp_path):
    out, lab = tmp_path / "out", tmp_path / "lab.toml"
    lab.write_text(BMC_LAB)
    with start("--lab", lab, "--out", out, "--duration", "1h") as process:
        until(lambda: lines(out / "raw/bmc.csv") > 5)
        assert harness_json("dataset", out)["channels"][0]["samples"] > 5  # while it runs
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(children) == 2

    def ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(ended, children)))

    with start("--lab", lab, "--out", out, "--duration", "2h") as process:
        until(lambda: lines(out / "raw/bmc.2.csv") > 5)
        process.send_signal(signal.SIGINT)
        assert "harness resume" in json.loads(process.communicate()[0])["error"]
    assert process.returncode == 130
    assert len(load(out).samples) == len(rows(out, "bmc"))

    with start("--lab", lab, "--out", out) as process:
        until(lambda: lines(out / "raw/bmc.3.csv") > 5)
        process.send_signal(signal.SIGINT)
        document = json.loads(process.communicate()[0])
    assert process.returncode == 0 and document["rows"]["samples"] == len(rows(out, "bmc"))

    lab.write_text(BMC_LAB.replace("0.1", "0.2"))
    assert "has changed" in harness("record", "--lab", lab, "--out", out, status=2).stderr


def test_resume_records_only_what_is_left(tmp_path):
    out, lab = tmp_path / "out", tmp_path / "lab.toml"
    lab.write_text(BMC_LAB)
    harness("record", "--lab", lab, "--out", out, "--duration", "1")
    assert "complete" in harness("resume", out).stderr
    journal = out / "journal.jsonl"
    start_ns = read_recording(out).of(SessionStart)[0].t_ns
    total_s = (read_recording(out).entries[-1].t_ns - start_ns) / 1e9 + 1.5
    journal.write_text(journal.read_text().replace('"duration_s":1.0', f'"duration_s":{total_s}'))
    assert "for 1.5 s" in harness("resume", out).stderr
    assert len(read_recording(out).of(SessionStart)) == 2 and lines(out / "raw/bmc.2.csv")


def test_a_port_has_one_reader_and_an_unplugging_is_a_gap(tmp_path):
    out, lab = tmp_path / "out", tmp_path / "lab.toml"
    with Simulator(idle_lab({"name": "wall", "driver": "wattsup"})) as simulator:
        port = simulator.lab.meters[0]["port"]
        meter = f'name = "wall", driver = "wattsup", port = "{port}", origin = "simulated"'
        lab.write_text(f'node = [{{name = "n1"}}]\nmeter = [{{{meter}}}]')
        with start("--lab", lab, "--out", out) as process:
            until(lambda: lines(out / "raw/wall.csv"))
            second = ["record", "--lab", lab, "--out", tmp_path / "second"]
            assert "port in use" in harness(*second, status=1).stderr
            simulator.fault("wall", "unplug")
            assert "does not exist; plug" in harness(*second, status=1).stderr
            simulator.fault("wall", None)
            until(lambda: any("disconnected" in g.reason for g in closed_gaps(out, "wall")))
            process.send_signal(signal.SIGINT)
            assert json.loads(process.communicate()[0])["gaps"]["wall"] >= 1
    assert not (tmp_path / "second").exists()
    assert all(55 < watts < 66 for _, watts, *_ in rows(out, "wall"))


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [([], "harness init"), (["--lab", "demo", "--duration", "soon"], "like 45s")],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, arguments, remedy):
    assert remedy in harness("record", *arguments, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())
