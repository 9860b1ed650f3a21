"""Measuring a kernel's variants in batches: all nodes build, and only then are they measured."""

import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from harness.campaign import phases, proof
from harness.campaign.session import Session
from harness.campaign.timing import is_long
from harness.campaign.variant_plan import Tools
from harness.core import sync
from harness.core.config import Scalar
from harness.core.errors import ConfigError, LabError
from harness.core.journal import MeasuredStep, Status
from harness.core.notes import free_text
from harness.core.workload import Step
from harness.kernels.kernel import BUILT_IN, FREQUENCY, Kernel, driver_files
from harness.kernels.space import Point
from harness.lab.remote import NodeLostError, Outcome, Probe, RemoteJob

BATCH_A_NODE = 10
SYNC_EVERY_S = 60
OPENING_PULSES = 3
MAX_ATTEMPTS = 3
MIN_CORE_SHARE = 0.9
MAX_NAMED_IN_LABEL = 8
BUILD_TIMEOUT_S = 600
# The smallest tiles take some tens of times as long as the plain kernel.
TIMEOUT_PLAIN_CALLS = 200

MEASURED_PHASE = "kernel"
UNITS = {"cpu_time_s": "s", "kernel_pct": "%"}
_PROOF = Step(run=["variant"])


@dataclass(frozen=True)
class VariantRun:
    index: int
    point: Point
    repetition: int
    """0 is the untransformed source, which the dataset flags as a warm-up and not a variant."""


@dataclass(frozen=True)
class VariantResult:
    node: str
    status: Status
    message: str = ""
    metrics: Mapping[str, Scalar] = field(default_factory=dict)
    loop: MeasuredStep | None = None
    """The loop of calls, if the variant got that far."""


@dataclass
class _Build:
    trial: VariantRun
    code: str = ""
    fault: str = ""


def label(kernel: Kernel, trial: VariantRun) -> str:
    named = len(trial.point) <= MAX_NAMED_IN_LABEL
    words = (f"{name * named}{value}" for name, value in trial.point.items())
    return "_".join([kernel.name, *["plain"] * (not trial.repetition), *words])


class VariantRunner:
    def __init__(self, session: Session, kernel: Kernel, tools: Tools) -> None:
        self.session, self.kernel, self.tools = session, kernel, tools
        self._references: dict[tuple[Probe, object], tuple[str, float]] = {}
        self._synced_s: float | None = None
        self._stopping = threading.Event()
        # The demo lab's nodes are all this machine. Each gets a core, or times would mean nothing.
        self._local_cores = threading.Semaphore(len(os.sched_getaffinity(0)))
        self._crowded: set[str] = set()
        self._total, self._done = 0, 0

    def prepare(self, point: Point, probes: Sequence[Probe]) -> None:
        """Build the plain kernel, so that a fault in it shows before anything is recorded."""
        self.session.watch.activity = "building"
        self._on_each(probes, lambda probe: self._reference(probe, point))

    def campaign(self, trials: Sequence[VariantRun]) -> None:
        session, self._total = self.session, len(trials)
        self.measure(trials)
        long = is_long(
            session.lab, len(trials) * session.min_run_s / len(session.lab.workload_nodes)
        )
        self.play(sync.full_pattern(session.period_s) if long else None)

    def play(self, pattern: sync.Pattern | None = None) -> None:
        """Play a pattern for many runs: by default one pulse, after a longer opening."""
        session, pulses = self.session, range(self._done, self._done + 1)
        if self._synced_s is None:
            pulses = range(OPENING_PULSES)
            if session.lab.campaign.sync != "short":
                pattern = sync.full_pattern(session.period_s)
        short = [slot for at in pulses for slot in sync.short_pattern(session.period_s, at)]
        session.watch.activity = "sync pattern"
        with suppress(NodeLostError):
            session.play(pattern or short)
            self._synced_s = time.monotonic()

    def measure(
        self, trials: Sequence[VariantRun], nodes: Sequence[str] = ()
    ) -> dict[int, VariantResult]:
        """Run trials on these nodes, or on all. What a lost node leaves goes to the others."""
        session, left, start_s = self.session, list(trials), time.monotonic()
        results: dict[int, VariantResult] = {}
        losses: Counter[int] = Counter()
        while left:
            session.recover()
            if not (probes := [p for p in session.probes if not nodes or p.name in nodes]):
                raise LabError(f"{' and '.join(nodes) or 'every node'} was lost")
            batch, left = left[: BATCH_A_NODE * len(probes)], left[BATCH_A_NODE * len(probes) :]
            results |= self._batch(batch, probes)
            lost = [t for t in batch if t.index not in results]
            losses.update(trial.index for trial in lost)
            if any(losses[trial.index] >= MAX_ATTEMPTS for trial in lost):
                raise LabError(f"nodes were lost {MAX_ATTEMPTS} times in a row over the same runs")
            left = lost + left
            if self._total and results:
                pace_s = (time.monotonic() - start_s) / len(results)
                session.watch.ends_s = time.monotonic() + pace_s * len(left)
        return results

    def _batch(
        self, trials: Sequence[VariantRun], probes: Sequence[Probe]
    ) -> dict[int, VariantResult]:
        session = self.session
        session.watch.activity = f"building {len(trials)} variant{'s' * (len(trials) > 1)}"
        builds = list(map(self._generate, trials))
        shares = {probe: builds[at :: len(probes)] for at, probe in enumerate(probes)}
        busy = [probe for probe, share in shares.items() if share]
        self._on_each(busy, lambda probe: self._compile(probe, shares[probe]))
        if self._synced_s is None or time.monotonic() - self._synced_s > SYNC_EVERY_S:
            self.play()
        session.watch.activity = f"measuring {len(trials)} variant{'s' * (len(trials) > 1)}"
        results: dict[int, VariantResult] = {}

        def work_through(probe: Probe) -> None:
            for build in shares[probe]:
                with self._local_cores if probe.node.host == "local" else nullcontext():
                    if self._stopping.is_set() or probe.lost:
                        return
                    if result := self._attempt(probe, build):
                        results[build.trial.index] = result
            session.set_frequency([probe], None, None)

        self._on_each(busy, work_through)
        return results

    def _on_each(self, probes: Sequence[Probe], work: Callable[[Probe], object]) -> None:
        """Work on all nodes at once. No thread outlives a fault, since they write the journal."""

        def unless_lost(probe: Probe) -> None:
            try:
                work(probe)
            except NodeLostError as error:
                self.session.watch.say(str(error))

        with ThreadPoolExecutor(max(len(probes), 1)) as pool:
            futures = [pool.submit(unless_lost, probe) for probe in probes]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                while not all(future.done() for future in futures):
                    self._stopping.set()
                    self.session.sweep(probes)
                    wait(futures, 0.2)

    def _generate(self, trial: VariantRun) -> _Build:
        kernel, point = self.kernel, trial.point
        try:
            code = kernel.variant(point, self.tools.generator) if trial.repetition else None
            return _Build(trial, kernel.program(code or kernel.plain(point), point))
        except ConfigError as error:
            return _Build(trial, fault=f"it could not be generated: {error}")

    def _folder(self, probe: Probe) -> str:
        return f"{probe.workdir}/runs/variants"

    def _job(self, probe: Probe, argv: Sequence[str], timeout_s: float) -> RemoteJob:
        folder = self._folder(probe)
        return RemoteJob(argv, folder, f"{folder}/last", timeout_s=timeout_s)

    def _verdict(self, probe: Probe, job: RemoteJob, ended: Outcome) -> tuple[str, bytes]:
        """Return why the job failed, if it did, and its stdout."""
        with tempfile.TemporaryDirectory() as scratch:
            out, err = Path(scratch, "job.out"), Path(scratch, "job.err")
            files = [path for path in (out, err) if probe.fetch(job.log + path.suffix, path)]
            return proof.fault(
                _PROOF, ended, files
            ) or "", out.read_bytes() if out in files else b""

    def _execute(self, probe: Probe, argv: Sequence[str], timeout_s: float) -> str:
        """Run a program that is not measured. Return why it failed, if it did."""
        job = self._job(probe, argv, timeout_s)
        return self._verdict(probe, job, probe.run(job))[0]

    def _link(self, probe: Probe, name: str, code: str) -> str:
        probe.put(f"{self._folder(probe)}/variant.c", code.encode())
        argv = [self.tools.compiler, *self.tools.flags, "variant.c", "driver.o", "-lm", "-o", name]
        return self._execute(probe, argv, BUILD_TIMEOUT_S)

    def _reference(self, probe: Probe, point: Point) -> tuple[str, float]:
        """Return the node's file of right answers at this size, and how long they took."""
        if (key := (probe, self.kernel.problem(point))) not in self._references:
            why, earlier = "", sum(owner is probe for owner, _ in list(self._references))
            if not earlier:
                for name, text in driver_files().items():
                    probe.put(f"{self._folder(probe)}/{name}", text.encode())
                # Not with the kernel's flags: -ffast-math would let a NaN pass the check.
                argv = [self.tools.compiler, "-std=c99", "-O2", "-c", "driver.c"]
                why = self._execute(probe, argv, BUILD_TIMEOUT_S)
            plain, file = (
                self.kernel.program(self.kernel.plain(point), point),
                f"reference{earlier}",
            )
            why, start_s = why or self._link(probe, "plain", plain), time.monotonic()
            if why := why or self._execute(probe, ["./plain", "reference", file], 24 * 3600):
                raise LabError(f"node {probe.name}: the plain {self.kernel.name} failed: {why}")
            self._references[key] = file, time.monotonic() - start_s
        return self._references[key]

    def _compile(self, probe: Probe, builds: Sequence[_Build]) -> None:
        now_ns = self.session.writer.timeline.now_ns
        start_ns = now_ns()
        for build in builds:
            if not build.fault and not self._stopping.is_set():
                self._reference(probe, build.trial.point)
                if why := self._link(probe, f"variant{build.trial.index}", build.code):
                    build.fault = f"it did not compile: {why}"
        phases.log_phases(self.session.writer, probe.name, [("build", start_ns, now_ns())], None)

    def _attempt(self, probe: Probe, build: _Build) -> VariantResult | None:
        """Return None if the run was cut short, so that it is still to be done."""
        session, trial, name = self.session, build.trial, label(self.kernel, build.trial)
        session.check(2 * session.min_run_s)
        number = session.begin(trial.index, name, trial.repetition, [probe.name], trial.point)
        try:
            failed = VariantResult(probe.name, "failed", build.fault)
            result = failed if build.fault else self._run(probe, trial, number)
        except NodeLostError as error:
            session.end(number, "node_lost", [], message=str(error))
            raise
        if self._stopping.is_set():
            return None
        generator = BUILT_IN if self.tools.generator == BUILT_IN else "chill"
        metrics = {**result.metrics, "generator": generator if trial.repetition else "none"}
        runtime_s = metrics.pop("runtime_s", None)  # the loop holds it
        outputs = []
        if result.status in ("failed", "timeout") and build.code:
            outputs.append(f"raw/output/{number:04}-{self.kernel.name}/variant.c")
            (kept := session.writer.path / outputs[0]).parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(build.code)
        details = {"metrics": {probe.name: metrics}, "units": UNITS, "outputs": outputs}
        details["steps"] = {probe.name: [result.loop]} if result.loop else {}
        session.end(number, result.status, [probe], message=result.message, **details)
        self._done += 1
        count = f"[{self._done}/{self._total}] " if self._total else ""
        verdict = result.message or f"{runtime_s:.4g} s a call"
        session.watch.say(f"{count}{name} on {probe.name}: {result.status}, {verdict}")
        return result

    def _run(self, probe: Probe, trial: VariantRun, attempt: int) -> VariantResult:
        session, program = self.session, f"variant{trial.index}"
        mhz = round(trial.point[FREQUENCY]) if FREQUENCY in trial.point else None
        khz = session.set_frequency([probe], mhz, None).get(probe.name)
        metrics: dict[str, Scalar] = {"freq_read_back_mhz": khz / 1000} if khz else {}
        file, plain_s = self._reference(probe, trial.point)
        limits = [str(session.min_run_s), str(self.kernel.manifest.roundings)]
        timeout_s = 60 + session.min_run_s + TIMEOUT_PLAIN_CALLS * plain_s
        job = self._job(probe, [f"./{program}", "measure", file, *limits], timeout_s)
        ended = session.run({probe: job})[probe]
        spans = phases.spans(session.writer.timeline, probe, ended, "setup")
        measured = [span for span in spans if span[0] == MEASURED_PHASE]
        phases.log_phases(session.writer, probe.name, measured, attempt)
        phases.log_phases(
            session.writer, probe.name, [span for span in spans if span not in measured], None
        )
        why, output = self._verdict(probe, job, ended)
        probe.remove(f"{job.cwd}/{program}")
        start_ns, end_ns = measured[0][1:] if measured else (0, 0)
        loop = MeasuredStep(start_ns=start_ns, end_ns=end_ns, rounds=None)
        if why:
            status: Status = "timeout" if ended.timed_out else "failed"
            return VariantResult(probe.name, status, why, loop=loop)
        timing = msgspec.json.decode(output, type=dict[str, int | float])
        metrics |= timing
        loop = msgspec.structs.replace(loop, rounds=timing["calls"], solution_s=timing["runtime_s"])
        if measured:
            session.await_readings({probe.name: end_ns})
            if fault := session.meter_fault(probe.name, start_ns, end_ns):
                return VariantResult(probe.name, "low_coverage", fault, metrics, loop)
        share = float(metrics["cpu_time_s"]) / float(metrics["runtime_s"])
        if share < MIN_CORE_SHARE and probe.name not in self._crowded:
            self._crowded.add(probe.name)
            text = (
                f"{probe.name}: a variant had only {share:.0%} of a core, so other work on the "
                "node lengthens runtime_s; compare it with cpu_time_s"
            )
            session.note(free_text(text, node=probe.name))
        return VariantResult(probe.name, "ok", "", metrics, loop)
