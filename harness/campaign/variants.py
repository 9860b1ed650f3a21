"""The executor of a kernel's variants: all nodes build a batch, and only then is it measured."""

import itertools
import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.campaign import jobs, proof
from harness.campaign.attempt import Attempt, Executor, Lane
from harness.campaign.session import Session
from harness.core import sync
from harness.core.errors import ConfigError, LabError
from harness.core.formatting import plural
from harness.core.journal import MeasuredStep
from harness.core.notes import Note
from harness.core.plan import PlannedRun, Tools
from harness.core.workload import Step
from harness.kernels.kernel import (
    BUILT_IN,
    FREQUENCY,
    LINK,
    SANITISERS,
    THREADS,
    Kernel,
    driver_files,
)
from harness.kernels.space import Point
from harness.lab.remote import NodeLostError, Outcome, Probe, RemoteJob

BATCH_A_NODE = 10
SYNC_EVERY_S = 60
OPENING_PULSES = 3
MIN_CORE_SHARE = 0.9
BUILD_TIMEOUT_S = 600
# The smallest tiles take some tens of times as long as the plain kernel.
TIMEOUT_PLAIN_CALLS = 200
# Another level of optimisation may fuse other products and sums.
MIN_ROUNDINGS = 1000

MEASURED_PHASE = "kernel"
UNITS = {"cpu_time_s": "s", "kernel_pct": "%", "core_pct": "%"}
_NO_KERNEL = """#include "driver.h"
const struct harness_array harness_arrays[] = {{"none", 1, 8}};
const int harness_array_count = 1;
void harness_call(void **data) {}
"""
_PROOF = Step(run=["variant"])


@dataclass
class _Build:
    point: Point
    code: str = ""
    fault: Note | None = None


def point_of(run: PlannedRun) -> Point:
    """Return the variant that a run is of."""
    return msgspec.convert(run.parameters, Point)


class VariantExecutor(Executor):
    """On creation it builds the plain kernel, so that a fault shows before anything is recorded.

    `sizes` are the parameters that change the problem. `total` is the number of runs in the plan,
    if it is known.
    """

    def __init__(
        self,
        session: Session,
        kernel: Kernel,
        tools: Tools,
        first: Point,
        sizes: Sequence[str],
        probes: Sequence[Probe],
        total: int = 0,
    ) -> None:
        self._session, self._kernel, self._tools, self._total = session, kernel, tools, total
        self.nodes = [probe.name for probe in probes]
        """The nodes that get the next runs. What a lost one leaves goes to the others."""
        self._references: dict[tuple[Probe, object], tuple[str, float]] = {}
        self._sizes = sizes
        self._inputs: dict[Probe, object] = {}
        """The problem whose input files each node holds."""
        self._builds: dict[int, _Build] = {}
        self._lane_ends: set[int] = set()
        self._synced_s: float | None = None
        # The demo lab's nodes are all this machine. Each gets a core, or times would mean nothing.
        self._local_cores = threading.Semaphore(len(os.sched_getaffinity(0)))
        self._crowded: set[str] = set()
        session.watch.activity = "building"
        self._on_each(probes, lambda probe: self._reference(probe, first))
        self._done, self._start_s = 0, time.monotonic()

    def run_s(self, run: PlannedRun) -> float:
        return 2 * self._session.min_run_s

    def total_s(self, runs: Collection[PlannedRun]) -> float:
        if self._done:
            return len(runs) * (time.monotonic() - self._start_s) / self._done
        return len(runs) * self._session.min_run_s / len(self._session.lab.workload_nodes)

    @contextmanager
    def framed(self, *, is_long: bool) -> Iterator[None]:
        yield  # the opening pattern waits until the first batch is built
        self.play(sync.full_pattern(self._session.period_s) if is_long else None)

    def play(self, pattern: sync.Pattern | None = None) -> None:
        """Play a pattern for many runs: by default one pulse, after a longer opening."""
        session, pulses = self._session, range(self._done, self._done + 1)
        if self._synced_s is None:
            pulses = range(OPENING_PULSES)
            if session.lab.campaign.sync != "short":
                pattern = sync.full_pattern(session.period_s)
        short = [slot for at in pulses for slot in sync.short_pattern(session.period_s, at)]
        session.watch.activity = "sync pattern"
        with suppress(NodeLostError):
            jobs.play_sync(session, pattern or short)
            self._synced_s = time.monotonic()

    def assign(self, waiting: Mapping[int, PlannedRun], probes: Sequence[Probe]) -> list[Lane]:
        watch = self._session.watch
        if not (usable := [probe for probe in probes if probe.name in self.nodes]):
            raise LabError(f"{'every node' if self.nodes[1:] else self.nodes[0]} was lost")
        batch = list(itertools.islice(waiting.items(), BATCH_A_NODE * len(usable)))
        watch.activity = f"building {plural(len(batch), 'variant')}"
        self._builds = {index: self._generate(run) for index, run in batch}
        lanes: dict[Probe, Lane] = {}
        for (index, run), probe in zip(batch, itertools.cycle(usable)):
            count = f"[{index + 1}/{self._total}] " if self._total else ""
            title = f"{count}{run.label} on {probe.name}"
            attempt = Attempt(index, run, title, [probe.name], run.parameters)
            lanes.setdefault(probe, []).append(attempt)
        self._lane_ends = {lane[-1].index for lane in lanes.values()}
        self._on_each(list(lanes), lambda probe: self._compile(probe, lanes[probe]))
        if self._synced_s is None or time.monotonic() - self._synced_s > SYNC_EVERY_S:
            self.play()
        watch.activity = f"measuring {plural(len(batch), 'variant')}"
        return list(lanes.values())

    def _on_each(self, probes: Sequence[Probe], work: Callable[[Probe], object]) -> None:
        def unless_lost(probe: Probe) -> None:
            with suppress(NodeLostError):  # the runner sees that, and says so
                work(probe)

        self._session.side_by_side(unless_lost, probes)

    def _generate(self, run: PlannedRun) -> _Build:
        kernel, point = self._kernel, point_of(run)
        try:
            code = kernel.variant(point, self._tools.generator) if run.repetition else None
            return _Build(point, kernel.program(code or kernel.plain(point), point))
        except ConfigError as error:
            return _Build(point, fault=Note("variant_not_generated", {"error": str(error)}))

    def _compile(self, probe: Probe, lane: Lane) -> None:
        writer = self._session.writer
        start_ns = writer.timeline.now_ns()
        for attempt in lane:
            build = self._builds[attempt.index]
            if not build.fault and not self._session.stopping.is_set():
                self._reference(probe, build.point)
                if why := self._link(probe, f"variant{attempt.index}", build.code, build.point):
                    build.fault = Note("variant_not_compiled", {"fault": why})
        jobs.log_phases(writer, probe.name, [("build", start_ns, writer.timeline.now_ns())], None)

    def _link(
        self, probe: Probe, name: str, code: str, point: Point, more: Sequence[str] = ()
    ) -> Note | None:
        probe.put(f"{_folder(probe)}/variant.c", code.encode())
        flags = [*self._kernel.flags(point), *more]
        argv = [self._tools.compiler, *flags, "variant.c", "driver.o", *LINK, "-o", name]
        return _run_unmeasured(probe, argv, BUILD_TIMEOUT_S)

    def recheck(self, probe: Probe, point: Point) -> Note | None:
        """Check a variant at another level of optimisation, with the sanitisers that work here.

        Return its fault, if it has one. Raise if the source has a fault of its own.
        """
        kernel, (file, plain_s) = self._kernel, self._reference(probe, point)
        self._session.watch.activity = "checking the winner"
        levels = [flag for flag in kernel.flags(point) if flag.startswith("-O")]
        level = "-O0" if levels[-1:] in (["-O1"], ["-O"]) else "-O1"
        arguments = ["measure", file, "0", str(max(kernel.manifest.roundings, MIN_ROUNDINGS))]

        def fault(code: str, sanitisers: Sequence[str]) -> Note | None:
            argv = ["env", "ASAN_OPTIONS=detect_leaks=0", *_threads(point), "./checked", *arguments]
            timeout_s = BUILD_TIMEOUT_S + 10 * TIMEOUT_PLAIN_CALLS * plain_s
            why = self._link(probe, "checked", code, point, [level, *sanitisers])
            return why or _run_unmeasured(probe, argv, timeout_s)

        sanitisers = next((each for each in SANITISERS if not fault(_NO_KERNEL, each)), [])
        variant = kernel.program(kernel.variant(point, self._tools.generator), point)
        if not (why := fault(variant, sanitisers)):
            return None
        options = " ".join([level, *sanitisers[:1]])
        plain = self._problem(point)
        if own := fault(kernel.program(kernel.plain(plain), plain), sanitisers):
            raise LabError(
                f"the plain {kernel.name} fails with {options}, so no variant is sound: {own}",
                "mend the source, or raise `roundings` if only its last digits differ",
            )
        return Note("variant_failed_recheck", {"options": options, "fault": why})

    def _problem(self, point: Point) -> Point:
        return {name: point[name] for name in self._sizes}

    def _reference(self, probe: Probe, point: Point) -> tuple[str, float]:
        """Return the node's file of right answers at this size, and how long they took."""
        kernel, point = self._kernel, self._problem(point)

        def require(fault: Note | None) -> None:
            if fault:
                raise LabError(f"node {probe.name}: the plain {kernel.name} failed: {fault}")

        key = probe, kernel.problem(point)
        if self._inputs.get(probe) != key:
            for name, data in kernel.input_files(point).items():
                probe.put(f"{_folder(probe)}/{name}", data)
            self._inputs[probe] = key
        if key not in self._references:
            earlier = sum(owner is probe for owner, _ in list(self._references))
            if not earlier:
                for name, text in driver_files().items():
                    probe.put(f"{_folder(probe)}/{name}", text.encode())
                # Not with the kernel's flags: -ffast-math would let a NaN pass the check.
                argv = [self._tools.compiler, "-std=c99", "-O2", "-c", "driver.c"]
                require(_run_unmeasured(probe, argv, BUILD_TIMEOUT_S))
            require(self._link(probe, "plain", kernel.program(kernel.plain(point), point), point))
            file, start_s = f"reference{earlier}", time.monotonic()
            require(_run_unmeasured(probe, ["./plain", "reference", file], 24 * 3600))
            self._references[key] = file, time.monotonic() - start_s
        return self._references[key]

    @contextmanager
    def around(self, attempt: Attempt) -> Iterator[None]:
        [probe] = attempt.probes
        with self._local_cores if probe.node.host == "local" else nullcontext():
            yield
        self._done += 1
        if attempt.index in self._lane_ends and not probe.lost:
            jobs.set_frequency([probe], None)

    def execute(self, attempt: Attempt) -> None:
        [probe], build = attempt.probes, self._builds[attempt.index]
        generator = BUILT_IN if self._tools.generator == BUILT_IN else "chill"
        attempt.metrics[probe.name], attempt.units = {}, UNITS
        if build.fault:
            attempt.fail("failed", build.fault)
        else:
            self._measure(attempt, probe, build.point)
        attempt.metrics[probe.name]["generator"] = generator if attempt.run.repetition else "none"
        if attempt.fault and build.code:
            attempt.outputs = [f"raw/output/{attempt.number:04}-{self._kernel.name}/variant.c"]
            kept = self._session.writer.path / attempt.outputs[0]
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(build.code)

    def _measure(self, attempt: Attempt, probe: Probe, point: Point) -> None:
        session, node, program = self._session, probe.name, f"variant{attempt.index}"
        mhz = round(float(point[FREQUENCY])) if FREQUENCY in point else None
        khz = jobs.set_frequency([probe], mhz).get(node)
        file, plain_s = self._reference(probe, point)
        limits = [str(session.min_run_s), str(self._kernel.manifest.roundings)]
        timeout_s = 60 + session.min_run_s + TIMEOUT_PLAIN_CALLS * plain_s
        argv = [f"./{program}", "measure", file, *limits]
        job = _job(probe, ["env", *_threads(point), *argv] if THREADS in point else argv, timeout_s)
        ended = jobs.run(session, {probe: job})[probe]
        spans = jobs.spans(session.writer.timeline, probe, ended, "setup")
        measured = [span for span in spans if span[0] == MEASURED_PHASE]
        jobs.log_phases(session.writer, node, measured, attempt.number)
        jobs.log_phases(session.writer, node, [s for s in spans if s not in measured], None)
        fault, output = _read_job(probe, job, ended)
        probe.remove(f"{job.cwd}/{program}")
        start_ns, end_ns = measured[0][1:] if measured else (0, 0)
        if fault:
            attempt.steps[node] = [MeasuredStep(start_ns=start_ns, end_ns=end_ns, rounds=None)]
            attempt.fail("timeout" if ended.timed_out else "failed", fault)
            return
        timing = msgspec.json.decode(output, type=dict[str, int | float])
        call_s, calls = timing.pop("runtime_s"), timing["calls"]
        share = timing["cpu_time_s"] / call_s
        timing["core_pct"] = round(100 * share, 1)
        # A kernel that sleeps, or waits for its threads, takes longer than its CPU time by itself.
        if timing.pop("waits") == 0 and share < MIN_CORE_SHARE:
            call_s = timing["cpu_time_s"]
        attempt.steps[node] = [
            MeasuredStep(start_ns=start_ns, end_ns=end_ns, rounds=calls, solution_s=call_s)
        ]
        if khz:
            attempt.metrics[node]["freq_read_back_mhz"] = khz / 1000
        attempt.metrics[node].update(timing)
        attempt.figure = Note("call_duration", {"duration_s": call_s})
        if measured:
            attempt.extents_ns[node] = start_ns, end_ns
        if share < MIN_CORE_SHARE and node not in self._crowded:
            self._crowded.add(node)
            session.note(Note("variant_shared_its_core", {"share": share}, node=node))


def _threads(point: Point) -> list[str]:
    return [f"OMP_NUM_THREADS={point[THREADS]}"] if THREADS in point else []


def _folder(probe: Probe) -> str:
    return f"{probe.workdir}/runs/variants"


def _job(probe: Probe, argv: Sequence[str], timeout_s: float) -> RemoteJob:
    return RemoteJob(argv, _folder(probe), f"{_folder(probe)}/last", timeout_s=timeout_s)


def _read_job(probe: Probe, job: RemoteJob, ended: Outcome) -> tuple[Note | None, bytes]:
    """Return why the job failed, if it did, and its stdout."""
    with tempfile.TemporaryDirectory() as scratch:
        out, err = Path(scratch, "job.out"), Path(scratch, "job.err")
        files = [path for path in (out, err) if probe.fetch(job.log + path.suffix, path)]
        output = out.read_bytes() if out in files else b""
        return proof.fault(_PROOF, ended, files), output


def _run_unmeasured(probe: Probe, argv: Sequence[str], timeout_s: float) -> Note | None:
    """Run a program. Return why it failed, if it did."""
    job = _job(probe, argv, timeout_s)
    return _read_job(probe, job, probe.run(job))[0]
