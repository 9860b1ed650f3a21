"""A lab at work: probes and meters feeding one recording, and the moves that runs are made of."""

import itertools
import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from harness.campaign.checked import earlier_check
from harness.campaign.phases import log_pattern, log_phases, pattern_jobs
from harness.campaign.preflight import inspect_lab, require_sound
from harness.core import sync
from harness.core.channel import Channel
from harness.core.config import Scalar
from harness.core.errors import ConfigError, LabError, suggest
from harness.core.journal import (
    IDLE_PHASE,
    ClockOffset,
    Gap,
    Header,
    NodeFacts,
    RunEnd,
    RunStart,
    Status,
)
from harness.core.lab import Lab, Node
from harness.core.notes import Note, free_text
from harness.core.recording import read_recording
from harness.core.writer import StreamRow, Writer, with_fallbacks
from harness.lab import slurm
from harness.lab.cluster import Cluster, in_parallel
from harness.lab.remote import NodeLostError, Outcome, Probe, ProbeUsage, RemoteJob
from harness.meters.driver import configure
from harness.recorder.recorder import Recorder
from harness.recorder.watch import Watch

READINGS_A_RUN = 20
METER_PATIENCE_S = 20
# A killed job may take this long to give back a large memory.
DYING_S = 120
RECONNECT_PAUSES_S = (0, 2, 5)
# Time to stop the jobs, restore the nodes and build the dataset before Slurm ends us.
SLURM_MARGIN_S = 30
# These show whether the cores hold a pinned frequency.
CORE_COUNTER = re.compile(r"cpu\d+_(freq_mhz|busy_mhz|util_pct|c0_pct)")


def meter_period_s(channels: Iterable[Channel]) -> float:
    return max((max(c.period_s, c.window_s or 0) for c in channels), default=0)


def min_run_s(lab: Lab, period_s: float) -> float:
    return lab.campaign.min_run_s or max(1, READINGS_A_RUN * period_s)


def require_present(probes: Iterable[Probe]) -> None:
    for probe in probes:
        if probe.lost:
            raise NodeLostError(probe.lost)


def _left_by_ranks(probes: Iterable[Probe]) -> Note | None:
    """Return the problem, if MPI ranks left processes behind on one of these nodes."""
    for probe, reply in [(probe, probe.left_by_ranks()) for probe in probes]:
        if names := ", ".join(reply.result()[:5]):
            return Note("background_left_by_rank", {"programs": names}, node=probe.name)
    return None


class Session:
    """Made by `open_session`. Until `record` is called, nothing is written."""

    writer: Writer

    def __init__(
        self,
        cluster: Cluster,
        recorder: Recorder,
        watch: Watch,
        variables: Sequence[str] | None,
        pinning: bool = False,
    ) -> None:
        self.lab, self.cluster, self.watch = cluster.lab, cluster, watch
        self._recorder, self._variables, self._pinning = recorder, variables, pinning
        self._sampled = dict(in_parallel(lambda p: (p.name, self._sample(p)), cluster.probes))
        self._require_variables()
        self._usage: dict[Probe, ProbeUsage] = {}
        self._given_up: set[str] = set()
        self.targets = {node.name: self._targets(node) for node in self.lab.nodes}
        self.period_s = meter_period_s(
            c for n in self.lab.workload_nodes for c in self.targets[n.name]
        )
        """Of the slowest target meter; 0 if no node has one."""
        self.min_run_s = min_run_s(self.lab, self.period_s)
        in_slurm = any(node.host == "slurm" for node in self.lab.nodes)
        left_s = slurm.seconds_left() if in_slurm else None
        self._deadline_s = time.monotonic() + left_s - SLURM_MARGIN_S if left_s else math.inf

    @property
    def probes(self) -> list[Probe]:
        return self.cluster.probes

    def _sample(self, probe: Probe) -> tuple[list[Channel], list[Note]]:
        names = None if self._variables is None else [*self._variables, *probe.node.named_channels]
        if names is not None and self._pinning:
            names += [c.name for c in probe.sample(1, None)[0] if CORE_COUNTER.fullmatch(c.name)]
        return probe.sample(1 / self.lab.campaign.sample_hz, names)

    def _require_variables(self) -> None:
        offered = {c.name for node in self.lab.nodes for c in self.channels(node.name)}
        for name in self._variables or ():
            if name not in offered:
                everything, problems = self.probes[0].sample(1, None)
                remedy = suggest(name, (channel.name for channel in everything))
                raise ConfigError(
                    "; ".join(
                        [f"--variables: no node offers {name!r}", *map(str, problems), remedy]
                    )
                )

    def _targets(self, node: Node) -> list[Channel]:
        sampled, problems = self._sampled.get(node.name, ([], []))
        try:
            return node.target_channels([*self._recorder.channels, *sampled])
        except ConfigError:
            # The channel may exist, and be closed to this user.
            causes = [problem for problem in problems if problem.code == "rapl_closed"]
            if causes and "rapl" in str(node.named_channels):
                raise LabError(f"node {node.name}: {causes[0]}") from None
            raise

    def channels(self, node: str) -> list[Channel]:
        metered = [channel for channel in self._recorder.channels if channel.node == node]
        return [*metered, *self._sampled.get(node, ([], []))[0]]

    @contextmanager
    def record(
        self, path: Path, header: Header | None, opening: Sequence[Note] = ()
    ) -> Iterator[None]:
        """Check the lab, and start the recording; or, without a header, continue it.

        The `opening` notes come before anything that is measured.
        """
        problems = {node: found for node, (_, found) in self._sampled.items()}
        notes = [*opening, *require_sound(inspect_lab(self.probes, self.targets, problems, path))]
        notes += earlier_check(header)
        header = header and with_fallbacks(header, self.lab, self.targets)
        earlier = [] if header else read_recording(path).of(RunStart)
        self._attempts = itertools.count(max((start.attempt for start in earlier), default=0) + 1)
        self.writer = Writer(path, header, mask=self.cluster.mask)
        with self.writer, self._recorder.recording(self.writer):
            self.watch.follow(self.writer, self.targets, runs=True)
            for note in notes:
                self.note(note)
            try:
                in_parallel(self._attach, self.probes)
                self.writer.sync()
                yield
            finally:
                in_parallel(self._detach, self.probes)

    def note(self, note: Note) -> None:
        self.writer.log(note)
        if note.level != "info":
            self.watch.say(f"warning: {note.text}")

    def _attach(self, probe: Probe) -> None:
        writer = self.writer
        writer.log(NodeFacts(node=probe.name, facts=probe.facts))
        self._log_clock(probe)
        stream = writer.declare(f"probe-{probe.name}", "probe", self._sampled[probe.name][0])

        def store(rows: list[StreamRow]) -> None:
            shift_ns = writer.timeline.at(0, probe.sleep_ns)
            writer.append(stream, [(t_ns + shift_ns, values) for t_ns, values in rows])

        probe.on_rows = store
        self._usage[probe] = probe.usage()

    def _detach(self, probe: Probe) -> None:
        with suppress(NodeLostError):
            probe.sweep().result()
            probe.collect().result()
            if before := self._usage.get(probe):
                after = probe.usage()
                cpu_pct = round(100 * (after.cpu_s - before.cpu_s) / (after.t_s - before.t_s), 3)
                facts = replace(probe.facts, probe_cpu_pct=cpu_pct, probe_bytes=after.peak_bytes)
                self.writer.log(NodeFacts(node=probe.name, facts=facts))
        probe.on_rows = None

    def _log_clock(self, probe: Probe) -> None:
        probe.measure_clock(4)
        offset_ns, uncertainty_ns, _ = probe.clock.best
        t_ns = self.writer.timeline.now_ns()
        self.writer.log(
            ClockOffset(
                node=probe.name, t_ns=t_ns, offset_ns=offset_ns, uncertainty_ns=uncertainty_ns
            )
        )

    def recover(self) -> None:
        """Try to get lost nodes back. Those that stay away are left out of this session."""

        def reconnect(node: Node) -> None:
            start_ns, reason = self.writer.timeline.now_ns(), ""
            for pause_s in RECONNECT_PAUSES_S:
                time.sleep(pause_s)
                try:
                    probe = self.cluster.connect(node)
                    self._sampled[node.name] = self._sample(probe)
                    self._attach(probe)
                except LabError as error:
                    reason = str(error)
                    continue
                end_ns = self.writer.timeline.now_ns()
                stream, reason = f"probe-{node.name}", "the node was lost"
                self.writer.log(Gap(stream=stream, start_ns=start_ns, end_ns=end_ns, reason=reason))
                self.watch.say(f"node {node.name} is back")
                return
            self._given_up.add(node.name)
            self.watch.say(reason)
            self.note(free_text(f"node {node.name} was lost, and is left out", node=node.name))

        in_parallel(reconnect, [n for n in self.cluster.absent if n.name not in self._given_up])

    def check(self, needed_s: float = 0) -> None:
        """Raise if the disk has failed, or if the allocation would end within `needed_s`."""
        self.writer.check()
        if time.monotonic() + needed_s > self._deadline_s:
            raise LabError(
                "stopped before Slurm's time limit; in a new allocation of the same nodes, run "
                f"`harness resume {self.writer.path}`"
            )

    def pause(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        end_s = time.monotonic() + seconds
        while (left_s := end_s - time.monotonic()) > 0 and not until():
            self.check()
            time.sleep(min(left_s, 0.25))

    def await_readings(self, ends_ns: Mapping[str, int]) -> bool:
        """Wait for each node's meter to report soundly past a moment: some deliver seconds late."""

        def arrived() -> bool:
            return all(self.watch.has_seen(node, t_ns) for node, t_ns in ends_ns.items())

        for collected in [probe.collect() for probe in self.probes if probe.name in ends_ns]:
            collected.result()
        self.pause(METER_PATIENCE_S + 2 * self.period_s, arrived)
        return arrived()

    def meter_fault(self, node: str, start_ns: int, end_ns: int) -> str:
        """Return why a node's meter did not measure a run, or nothing if it did."""
        return self.watch.meter_fault(node, start_ns, end_ns, self.lab.campaign.min_coverage)

    def start(self, jobs: Mapping[Probe, RemoteJob]) -> dict[Probe, Future[Outcome]]:
        """Start jobs at one shared moment, far enough ahead for every request to arrive."""
        trip_ns = max((probe.clock.best.uncertainty_ns for probe in jobs), default=0)
        at_ns = time.monotonic_ns() + 20_000_000 + 1_000_000 * len(jobs) + 4 * trip_ns
        return {probe: probe.start(job, at_ns) for probe, job in jobs.items()}

    def run(
        self,
        jobs: Mapping[Probe, RemoteJob],
        *,
        together: bool = True,
        needing: Collection[Probe] = (),
    ) -> dict[Probe, Outcome]:
        """Run jobs to their end. If they belong `together`, one that fails stops the rest.

        `needing` are nodes that take part without a job of their own, such as MPI's.
        """
        replies = self.start(jobs)
        pending = set(replies.values())
        while pending:
            self.check()
            require_present(needing)
            done, pending = wait(pending, 0.5, FIRST_COMPLETED)
            if together and pending and any(r.exception() or r.result().status != 0 for r in done):
                self.sweep(jobs)
        ended = {probe: reply.result() for probe, reply in replies.items()}
        # A job's own probe waits for its background, but cannot see that of a rank elsewhere.
        others = [probe for probe in needing if probe not in jobs]
        if any(job.waits for job in jobs.values()) and (problem := _left_by_ranks(others)):
            for probe in [probe for probe, result in ended.items() if result.status == 0]:
                ended[probe] = replace(ended[probe], status=None, problem=problem)
        return ended

    def sweep(self, probes: Iterable[Probe]) -> None:
        """End all that runs on these nodes. A process that will not die spoils later runs."""
        deadline_s = time.monotonic() + DYING_S
        for probe, reply in [(probe, probe.sweep()) for probe in probes]:
            with suppress(NodeLostError):
                survivors = reply.result()
                while survivors and time.monotonic() < deadline_s:
                    survivors = probe.sweep().result()
                if survivors:
                    raise LabError(f"node {probe.name}: processes {survivors} cannot be ended")

    def set_frequency(
        self, probes: Iterable[Probe], mhz: int | None, boost: bool | None
    ) -> dict[str, int]:
        """Pin the frequency, or with None restore it. Return the kHz that each node reads back."""
        khz = mhz and mhz * 1000
        replies = {p.name: p.set_frequency(khz, boost) for p in probes}
        return {node: found for node, reply in replies.items() if (found := reply.result())}

    def play(
        self, pattern: sync.Pattern, attempt: int | None = None, nodes: Sequence[str] = ()
    ) -> None:
        """Load every node with a pattern. On `nodes` it is part of the `attempt`."""
        if not self.period_s:
            return
        for probe, ended in self.run(pattern_jobs(self.probes, pattern)).items():
            slots = log_pattern(self.writer, probe, ended, attempt if probe.name in nodes else None)
            self.watch.worked(probe.name, (slot for slot in slots if slot[0] == "sync_high"))

    def begin(
        self,
        index: int,
        workload: str,
        repetition: int,
        nodes: Sequence[str],
        parameters: Mapping[str, Scalar],
    ) -> int:
        """Log the start of an attempt, and return its number. Repetition 0 is a warm-up."""
        attempt = next(self._attempts)
        self.writer.log(
            RunStart(
                attempt=attempt,
                index=index,
                t_ns=self.writer.timeline.now_ns(),
                workload=workload,
                run=repetition,
                nodes=list(nodes),
                warmup=repetition == 0,
                parameters=dict(parameters),
            )
        )
        return attempt

    def settle(self, attempt: int | None, ends_ns: Mapping[str, int]) -> None:
        """Idle while the meters catch up, and log that as each node's closing phase."""
        self.pause(sync.settle_s(self.period_s) if self.period_s else 0)
        for node, end_ns in ends_ns.items():
            log_phases(
                self.writer, node, [(IDLE_PHASE, end_ns, self.writer.timeline.now_ns())], attempt
            )

    def end(
        self, attempt: int, status: Status, probes: Iterable[Probe] | None = None, **details: Any
    ) -> None:
        """Log the end of an attempt, once all its samples are on disk. See `RunEnd`."""
        for probe in self.probes if probes is None else probes:
            probe.collect().result()
            self._log_clock(probe)
        self.writer.sync()
        t_ns = self.writer.timeline.now_ns()
        self.writer.log(RunEnd(attempt=attempt, t_ns=t_ns, status=status, **details))
        self.writer.sync()


@contextmanager
def open_session(
    lab: Lab, watch: Watch, variables: Sequence[str] | None = None, *, pinning: bool = False
) -> Iterator[Session]:
    """Connect to every meter and node. `variables` are the only counters to sample.

    With `pinning`, the cores' clocks and loads are sampled too.
    """
    drivers = configure(lab)
    with ExitStack() as stack:
        recorder = stack.enter_context(Recorder(drivers))
        yield Session(stack.enter_context(Cluster(lab)), recorder, watch, variables, pinning)
