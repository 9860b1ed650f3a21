"""Variants and the load test are attempted again by the rules that workloads are."""

import os
import signal

import pytest

import harness
from harness.core.journal import RunEnd, RunStart
from harness.core.notes import Note
from harness.recorder.watch import Watch
from tests.testbed import journal

pytestmark = pytest.mark.system


def test_a_variant_that_the_meter_misses_gets_three_attempts(tmp_path, monkeypatch):
    faults = iter([Note("meter_missed_run", {"coverage": 0.5})] * 4)
    monkeypatch.setattr(Watch, "meter_fault", lambda *_: next(faults, None))
    lab, out = tmp_path / "lab.toml", tmp_path / "out"
    lab.write_text('[campaign]\nmin_run_s = 0.1\n[[node]]\nname = "a"\nhost = "local"\n')
    result = harness.run_campaign("stencil", lab=lab, out=out, sample=1, settings={"size": 30})
    assert [end.status for end in journal(out, RunEnd)] == ["low_coverage"] * 3

    assert not result.ok and harness.resume(out).ok
    assert [end.status for end in journal(out, RunEnd)][3:] == ["low_coverage", "ok"]


def test_a_node_that_is_lost_in_the_load_test_gets_another_turn(tmp_path):
    lab, out, killed = tmp_path / "lab.toml", tmp_path / "out", []
    lab.write_text(
        f'emulate = true\n[[node]]\nname = "a"\nhost = "local"\ncores = 1\n'
        f'workdir = "{tmp_path}/a"\n[[meter]]\ndriver = "wattsup"\n'
    )

    def kill_its_probe(_):
        if not killed and journal(out, RunStart):
            [file] = (tmp_path / "a").rglob("probe.pid")
            killed.append(os.kill(int(file.read_text()), signal.SIGKILL))

    result = harness.check(lab=lab, out=out, slot=3, progress=kill_its_probe)
    assert [end.status for end in journal(out, RunEnd)] == ["node_lost", "ok"]
    assert result.ok and result.channels[0].feeds == ["a"]
