"""Tuning a user's own program, and resuming a tuning."""

import json
import math
import os
import signal
import subprocess
import sys
from collections import Counter

import pandas as pd
import pytest

import harness
from harness.api import live_tuning
from harness.core.errors import ConfigError, DataError
from harness.core.journal import RunEnd, RunStart
from tests.kernels.building import own_kernel
from tests.support import HARNESS, shared
from tests.testbed import journal, wait_until


def local_lab(folder, more=""):
    node = f'[[node]]\nname = "n1"\nhost = "local"\nworkdir = "{folder}/work"\ncores = 1\n'
    (folder / "lab.toml").write_text(more.replace("NODE", node) or node)
    return folder / "lab.toml"


QUICK = "[campaign]\nmin_run_s = 0.1\nNODE"
METERED = """emulate = true
[campaign]
min_run_s = 0.7
sync = "short"
NODEtarget = ["cpu_w"]
[[meter]]
driver = "powermon2"
node = "n1"
rate_hz = 32
sense_ohm = 0.005
rails = [{ name = "cpu", sensor = 3 }]
"""


@pytest.mark.system
def test_a_refused_closing_alignment_does_not_cost_the_winner(tmp_path, monkeypatch):
    out, events, build = tmp_path / "out", [], live_tuning.build_dataset

    def refuse_at_the_end(path):
        if (out / "best.c").exists():
            raise DataError("cannot align the meter")
        return build(path)

    monkeypatch.setattr(live_tuning, "build_dataset", refuse_at_the_end)
    options = {"objective": "time", "size": 30, "budget": 1, "progress": events.append}
    assert harness.tune("mm", lab=local_lab(tmp_path, QUICK), out=out, **options).best
    notes = [event.note.text for event in events if event.note]
    assert any(f"harness.build_dataset('{out}')" in text for text in notes)


@pytest.mark.system
def test_a_workload_that_is_killed_halfway_is_resumed_and_repeats_nothing(bed, tmp_path):
    out, lab = tmp_path / "out", local_lab(tmp_path, METERED)
    workload = shared("../cases/kernels/workload-replay")
    options = ["--lab", lab, "--out", out, "--budget", "6", "--set", "threads=1"]
    with subprocess.Popen([*bed.inside(), *HARNESS, "tune", workload, *options]) as controller:
        try:
            wait_until(lambda: len(journal(out, RunEnd)) > 1, "half of the variants are measured")
        finally:
            controller.send_signal(signal.SIGKILL)
    result = json.loads(bed.harness("resume", out, "--json").stdout)

    history, best = pd.DataFrame(result["history"]), result["best"]
    assert result["parameters"] == ["block", "opt"] and result["origin"] == "simulated"
    assert len(history) == 6 and set(history["status"]) == {"ok"}
    finished = {end.attempt for end in journal(out, RunEnd) if end.status == "ok"}
    counts = Counter(s.workload for s in journal(out, RunStart) if s.attempt in finished)
    assert sorted(counts.values()) == [1] * 3 + [3]
    runs = harness.load(out).runs.query("status == 'ok'")
    firsts = runs.sort_values("index").groupby("workload")["energy_j"].first()
    assert firsts[counts.most_common(1)[0][0]] == pytest.approx(firsts.min(), rel=0.02)
    assert list(history["energy_j"]) == pytest.approx(list(history.eval("power_w * runtime_s")))
    assert best["energy_j"] == pytest.approx(
        history.query("stage == 'finalist'")["energy_j"].median()
    )
    assert list(history["energy_j"]) == pytest.approx(
        list(runs.sort_values("index").eval("loop_energy_j / rounds")), rel=0.1
    )


@pytest.mark.system
def test_a_command_is_tuned_interrupted_and_extended(tmp_path):
    lab, out, ended = local_lab(tmp_path, QUICK), tmp_path / "out", []

    def stop_after_two(event):
        if event.note and event.note.code == "attempt_ended":
            ended.append(event)
            if len(ended) == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        harness.tune(
            "command",
            command=["sh", "-c", "test {way} != bad && sleep 0.{tenths}"],
            settings={"way": ["good", "bad"], "tenths": [1, 4, 5]},
            constraints="way == 'good' or tenths == 1",
            objective="time",
            budget=3,
            lab=lab,
            out=out,
            progress=stop_after_two,
        )
    assert len(pd.read_csv(out / "history.csv")) == 2
    result = harness.resume(out, budget=4)

    assert (result.best["way"], result.best["tenths"]) == ("good", 1)
    assert sorted(result.history["status"]) == ["failed", "ok", "ok", "ok"]
    assert len(journal(out, RunEnd)) == 4
    with pytest.raises(ConfigError, match="has 4 measurements already"):
        harness.resume(out, budget=3)


def test_a_workload_with_one_variant_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="nothing to search: the settings give 1 variant;"):
        harness.tune("command", command=["true"], lab=local_lab(tmp_path), out=tmp_path / "out")


def test_a_variant_is_written_without_a_lab(tmp_path):
    variant = harness.write_variant("mm", settings={"size": 50, "tj": 32}, out=tmp_path / "v.c")
    assert (variant.parameters["tj"], variant.parameters["ti"]) == (32, 256)
    assert "#define N 50" in (tmp_path / "v.c").read_text()
    with pytest.raises(ConfigError, match="no values of ti, ui"):
        harness.write_variant("mm", settings={"ti": 2})


def test_a_workloads_constraints_leave_runs_out(tmp_path):
    (tmp_path / "workload.toml").write_text(
        """constraints = ["a > 1 or way != 'x'"]
        parameters = { a = [1, 2], way = ["x", "y"] }
        phase = [{ run = ["echo", "{a}", "{way}"] }]"""
    )
    plan = harness.run_campaign(tmp_path, lab="demo", repeat=1, warmup=False, dry_run=True)
    assert plan.measured_runs == 3


@pytest.mark.system
def test_without_a_lab_file_time_is_tuned_on_this_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"command": ["sleep", "{s}"], "settings": {"s": [0.3, 0.05]}, "budget": 2}
    assert harness.tune("command", objective="time", out="out", **options).best["s"] == 0.05
    assert harness.resume("out").best["s"] == 0.05


@pytest.mark.system
@pytest.mark.parametrize(
    ("statement", "longest_s"), [("burn();", 0.023), ("usleep(20000);", math.inf)]
)
def test_other_work_on_its_core_does_not_lengthen_a_kernel(tmp_path, statement, longest_s):
    source = f"""#include <time.h>
        #include <unistd.h>
        void burn(void) {{ clock_t end = clock() + CLOCKS_PER_SEC / 50; while (clock() < end); }}
        void f(double a[N]) {{ {statement} for (int i = 0; i < N; i++) a[i] = i; }}"""
    own_kernel(tmp_path / "k", source, "unroll(0, 1, 2)")
    lab, out = tmp_path / "lab.toml", tmp_path / "out"
    lab.write_text('[campaign]\nmin_run_s = 0.2\n[[node]]\nname = "n"\nhost = "local"')
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with subprocess.Popen([sys.executable, "-c", "sum(range(10**10))"]) as rival:
            try:
                harness.run_campaign(tmp_path / "k", lab=lab, sample=1, out=out)
            finally:
                rival.kill()
    finally:
        os.sched_setaffinity(0, cores)
    [run] = harness.load(out).runs.itertuples()
    assert run.core_pct < 70 and 0.0195 < run.runtime_s < longest_s
