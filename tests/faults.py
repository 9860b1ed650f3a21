"""One seeded trial: a command on the SSH test bed meets a fault, and is then resumed."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import harness
from harness.core.journal import Gap, RunEnd, RunStart, SessionStart
from harness.core.lab import load_lab
from harness.core.notes import Note
from harness.sim.lab import Simulator
from tests import sysfs
from tests.support import HARNESS
from tests.testbed import journal, meter_tables, run, running_bed, wait_until, workload

FAULTS = (
    "killed controller",
    "cut link",
    "killed probe",
    "unplugged meter",
    "frozen BMC",
    "full disk",
    "stepped clock",
)
COMMANDS = ("campaign", "measure", "tune", "resume --repeat")
RUNS = 2
RUN_S = 3
BUSY = f"timeout {RUN_S} sh -c 'while :; do :; done'; true"
OUTAGE_S = 11
CAMPAIGN_S = 20
# The controller's wall clock is moved by the seconds in a file. The host's is never touched.
INJECTED_CLOCK = """
import pathlib, sys, time
real_ns, step = time.time_ns, pathlib.Path(sys.argv.pop(1))
time.time_ns = lambda: real_ns() + int(step.read_text() or 0) * 10**9
time.time = lambda: time.time_ns() / 1e9
from harness.cli.main import main
main()
"""


@contextlib.contextmanager
def private_disk(folder):
    """Mount a small tmpfs that only we see. Yield a prefix to run there, and its path from here."""
    folder.mkdir()
    script = f"mount -t tmpfs -o size=24m none {folder} && echo && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **pipes) as holder:
        assert holder.stdout.readline()
        yield (
            ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"],
            Path(f"/proc/{holder.pid}/root{folder}"),
        )


class Trial:
    def __init__(self, folder, faults, seed, command="campaign"):
        self.command = command
        self.folder, self.faults, self.random = folder, faults, random.Random(seed)
        self.step = folder / "clock-step"
        self.flushed = {}

    def run(self):
        folder = self.folder
        (folder / "bed").mkdir()
        self.step.write_text("0")
        roots = [sysfs.cpufreq(folder / f"root{i}") for i in range(1, 5)]
        settings = [sysfs.snapshot(root) for root in roots]
        with (
            running_bed(folder / "bed") as self.bed,
            self.bed.entered(),
            private_disk(folder / "disk") as (self.prefix, self.disk),
            Simulator(self._emulated_lab()) as self.meters,
        ):
            self.out = self.disk / "out"
            top = f"{meter_tables(self.meters.lab.meters)}[campaign]\nwarmup = false\n"
            lab = self.bed.lab(folder / "lab.toml", top, f'sysroot = "{folder}/root{{index}}"')
            with self._start(*self._arguments(lab)) as controller:
                try:
                    self._meet_faults(controller)
                finally:
                    controller.kill()
            with self._start("resume", folder / "disk/out") as resumed:
                assert resumed.wait(300) == 0, self._log()
            assert "Traceback" not in self._log(), self._log()
            wait_until(lambda: not self.bed.strays(), "the nodes are clean", 30)
            assert [sysfs.snapshot(root) for root in roots] == settings
            self._verify()

    def _arguments(self, lab):
        """Return the command that meets the faults. Each makes `RUNS` runs in all."""
        out = self.folder / "disk/out"
        options = ["--out", out, "--lab", lab, "--set", "freq=1.2GHz"]
        if self.command == "measure":
            return ["measure", BUSY, f"{BUSY}; true", *options, "--set", "on=all", "--repeat", 1]
        if self.command == "tune":
            busy = workload(self.folder / "busy", BUSY + " {x}", "[parameters]\nx = [1, 2]")
            return ["tune", busy, *options, "--budget", RUNS]
        campaign = ["campaign", workload(self.folder / "busy", BUSY), *options]
        if self.command == "campaign":
            return [*campaign, "--repeat", RUNS]
        with self._start(*campaign, "--repeat", 1, "--no-model") as first:
            assert first.wait(300) == 0, self._log()
        return ["resume", out, "--repeat", RUNS]

    def _has_begun(self):
        if self.command == "resume --repeat":
            return any(note.code == "campaign_extended" for note in journal(self.out, Note))
        return bool(journal(self.out, SessionStart))

    def _emulated_lab(self):
        tables = [{"name": f"wall{i}", "driver": "wattsup", "node": f"n{i}"} for i in (1, 2, 3)]
        tables.append({"name": "bmc", "driver": "ipmi", "node": "n4", "period_s": 1})
        return load_lab(self.bed.lab(self.folder / "emulated.toml", meter_tables(tables)))

    def _start(self, *arguments):
        program = (
            [sys.executable, "-c", INJECTED_CLOCK, self.step]
            if "stepped clock" in self.faults
            else HARNESS
        )
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                [*self.prefix, *map(str, [*program, *arguments])], stdout=log, stderr=log
            )

    def _log(self):
        return (self.folder / "log").read_text()

    def _meet_faults(self, controller):
        wait_until(lambda: self._has_begun() or controller.poll() is not None, "it records")
        time.sleep(self.random.uniform(0, CAMPAIGN_S))
        files = [self.out / "journal.jsonl", *self.out.glob("raw/*.csv")]
        self.flushed = {path: path.read_bytes().rpartition(b"\n")[0] for path in files}
        with contextlib.ExitStack() as mend:
            for fault in self.faults:
                self._inject(fault, controller, mend)
            with contextlib.suppress(subprocess.TimeoutExpired):
                controller.wait(OUTAGE_S)
        assert controller.wait(300) in (0, 1, 2, -signal.SIGKILL), self._log()

    def _inject(self, fault, controller, mend):
        node = self.random.choice(self.bed.nodes)
        if fault == "killed controller":
            controller.kill()
        elif fault == "cut link":
            self.bed.cut(node)
            mend.callback(self.bed.heal, node)
        elif fault == "killed probe":
            if (pid := self.bed.probe_pid(node)) in self.bed.pids(node):
                os.kill(pid, signal.SIGKILL)
        elif fault in ("unplugged meter", "frozen BMC"):
            wall = f"wall{self.random.randint(1, 3)}"
            meter, kind = ("bmc", "freeze") if fault == "frozen BMC" else (wall, "unplug")
            self.meters.fault(meter, kind)
            mend.callback(self.meters.fault, meter, None)
        elif fault == "full disk":
            with contextlib.suppress(subprocess.CalledProcessError):
                run("dd", "if=/dev/zero", f"of={self.disk}/filler", "bs=4096", "count=8192")
            mend.callback((self.disk / "filler").unlink)
        else:
            self.step.write_text(str(self.random.choice([-1, 1]) * self.random.randint(2, 7200)))

    def _verify(self):
        for path, flushed in self.flushed.items():
            assert path.read_bytes().startswith(flushed), f"{path.name} lost flushed lines"
        dataset = harness.load(self.out)
        runs = dataset.runs
        assert sorted(set(runs["index"])) == list(range(RUNS)), runs
        assert not runs.duplicated(["index", "node"]).any()
        if self.command in ("campaign", "resume --repeat"):
            assert sorted(set(runs["run"])) == list(range(1, RUNS + 1))
        if self.command == "tune":
            tuning = json.loads((self.out / "tuning.json").read_text())
            assert [row["status"] for row in tuning["history"]] == ["ok"] * RUNS, tuning
            assert tuning["best"], tuning
        assert set(runs["status"]) == {"ok"}, runs
        assert runs["runtime_s"].between(RUN_S - 0.1, RUN_S + 2).all(), runs
        assert runs["mean_power_w"].between(50, 130).all(), runs
        index_of = {start.attempt: start.index for start in journal(self.out, RunStart)}
        good = [index_of[end.attempt] for end in journal(self.out, RunEnd) if end.status == "ok"]
        assert sorted(good) == list(range(RUNS)), "a finished run was repeated"
        meter_of = {"n1": "wall1", "n2": "wall2", "n3": "wall3", "n4": "bmc"}
        for gap in journal(self.out, Gap):
            for row in runs.itertuples():
                if gap.end_ns and gap.stream == meter_of[row.node]:
                    readings_s = dataset.samples.query("node == @row.node")["time_s"]
                    inside = readings_s.between(row.start_s, row.end_s).sum()
                    starts = max(row.duration_s // RUN_S, 1)  # `measure` loops its commands
                    assert inside >= (RUN_S - 1) * starts, f"the energy of {row} spans {gap}"
