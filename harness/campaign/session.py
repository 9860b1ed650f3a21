"""The one session set-up: a lab's meters and probes, opened and feeding one recording."""

import itertools
import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from harness.campaign.checked import earlier_check
from harness.campaign.pacing import Pacing
from harness.campaign.preflight import inspect_lab, require_sound
from harness.campaign.timing import meter_period_s, min_run_s
from harness.core.channel import Channel
from harness.core.errors import ConfigError, HarnessError, LabError, suggest
from harness.core.journal import PROBE, ClockOffset, Gap, Header, NodeFacts, RunStart
from harness.core.lab import Lab, Node, SyncMode
from harness.core.notes import Note
from harness.core.progress import OnProgress
from harness.core.recording import read_recording
from harness.core.remedies import command, option
from harness.core.writer import StreamRow, Writer, with_fallbacks
from harness.lab.cluster import PARALLEL_LOGINS, Cluster, in_parallel
from harness.lab.remote import NodeLostError, Probe, ProbeUsage
from harness.lab.schedulers import time_limit
from harness.meters.driver import configure
from harness.recorder.recorder import Recorder, Tolerance
from harness.recorder.watch import Watch

METER_PATIENCE_S = 20
# A killed job may take this long to give back a large memory.
DYING_S = 120
RECONNECT_PAUSES_S = (0, 2, 5)
# Time to stop the jobs, restore the nodes and build the dataset before a scheduler ends us.
LIMIT_MARGIN_S = 30
# These show whether a node holds a pinned frequency, and its other knobs.
CORE_COUNTER = re.compile(
    r"cpu\d+_(freq_mhz|busy_mhz|util_pct|c0_pct)|cstate_.*|rapl_package.*|gpu\d+_(energy_j|clock_mhz)"
)

T = TypeVar("T")


@contextmanager
def open_session(
    lab: Lab,
    progress: OnProgress | None = None,
    *,
    variables: Sequence[str] | None = None,
    pinning: bool = False,
    tolerate: Tolerance = "nothing",
) -> Iterator["Session"]:
    """Connect to every meter, and to every node that has a host.

    `variables` are the only counters to sample; with `pinning`, so are the cores' clocks and loads.
    A session that tolerates `everything` keeps its faults for the caller to read.
    """
    with ExitStack() as stack:
        watch = stack.enter_context(Watch(progress, lab.simulated))
        recorder = stack.enter_context(Recorder(configure(lab), tolerate=tolerate))
        cluster = stack.push(Cluster(lab))
        yield Session(cluster, recorder, watch, variables, pinning)


def require_hosts(lab: Lab) -> None:
    """Raise if a lab has no node to run workloads on."""
    if not lab.workload_nodes:
        raise ConfigError("no node has a `host`", 'give one an SSH host, or host = "local"')


def require_meter(session: "Session") -> None:
    """Raise unless the main node has a meter or a sensor."""
    main = session.lab.workload_nodes[0].name
    if not session.targets.get(main):
        raise LabError(
            f"node {main} has no meter, so there is no energy to measure",
            "in the lab file, add a [[meter]], or name its RAPL or GPU channels as its `target`",
        )


def require_present(probes: Iterable[Probe]) -> None:
    """Raise `NodeLostError` if one of these nodes was lost."""
    for probe in probes:
        if probe.lost:
            raise NodeLostError(probe.lost)


def sweep(probes: Iterable[Probe]) -> None:
    """End all that runs on these nodes. A process that will not die spoils later runs."""
    deadline_s = time.monotonic() + DYING_S
    for probe, reply in [(probe, probe.sweep()) for probe in probes]:
        with suppress(NodeLostError):
            survivors = reply.result()
            while survivors and time.monotonic() < deadline_s:
                survivors = probe.sweep().result()
            if survivors:
                raise LabError(f"node {probe.name}: processes {survivors} cannot be ended")


class Session:
    """Made by `open_session`. Until `record` is called, nothing is written."""

    writer: Writer

    def __init__(
        self,
        cluster: Cluster,
        recorder: Recorder,
        watch: Watch,
        variables: Sequence[str] | None,
        pinning: bool,
    ) -> None:
        self.lab, self.cluster, self.recorder, self.watch = cluster.lab, cluster, recorder, watch
        self._variables, self._pinning = variables, pinning
        self._is_survey = recorder.tolerate == "everything"
        self._usage: dict[Probe, ProbeUsage] = {}
        self.sampled: dict[str, list[Channel]] = {}
        """The counters of each node that we logged in to."""
        self.problems: dict[str, list[Note]] = {}
        """Why a node lacks some of its counters."""
        self.targets: dict[str, list[Channel]] = {}
        """The channels of each node's `power_w`, where they are beyond doubt."""
        self.attempt_numbers = itertools.count(1)
        self.stopping = threading.Event()
        """Set when a fault in one thread must end the work of the others."""

        self.login_errors = self._for_each(self._log_in, self.lab.workload_nodes)
        self._given_up = set(self.login_errors)
        self._require_variables()
        self.target_errors = self._for_each(self._find_targets, self.lab.nodes)
        self.period_s = meter_period_s(
            c for node in self.lab.workload_nodes for c in self.targets.get(node.name, ())
        )
        """Of the slowest target meter; 0 if no node has one."""
        self.min_run_s = min_run_s(self.lab, self.period_s)
        limit = None if self._is_survey else time_limit(self.lab)
        self._scheduler, left_s = limit or ("", math.inf)
        self._deadline_s = time.monotonic() + left_s - LIMIT_MARGIN_S

    @property
    def probes(self) -> list[Probe]:
        """The probes that still answer, the main node's first."""
        return [probe for probe in self.cluster.probes if probe.name in self.sampled]

    @property
    def channels(self) -> list[Channel]:
        """The channels of every meter and probe that has answered."""
        sampled = (self.sampled.get(node.name, ()) for node in self.lab.nodes)
        return [*self.recorder.channels, *(channel for own in sampled for channel in own)]

    def pacing(self, mode: SyncMode) -> Pacing:
        """Return the patterns and rests that this lab's meters need."""
        own = (c for node in self.lab.workload_nodes for c in self.targets.get(node.name, ()))
        is_counted = not self.lab.meters and all(channel.kind == "counter" for channel in own)
        return Pacing(mode, self.period_s, is_counted)

    def _for_each(
        self, step: Callable[[Node], object], nodes: Sequence[Node]
    ) -> dict[str, HarnessError]:
        """Take a step for each node. Raise the first fault; or, in a survey, return them all."""

        def fault_of(node: Node) -> HarnessError | None:
            try:
                step(node)
            except HarnessError as error:
                if not self._is_survey:
                    raise
                return error
            return None

        faults = zip(nodes, in_parallel(fault_of, nodes, PARALLEL_LOGINS), strict=True)
        return {node.name: fault for node, fault in faults if fault}

    def _log_in(self, node: Node) -> Probe:
        probe, names = self.cluster.connect(node), None
        if self._variables is not None:
            names = [*self._variables, *node.named_channels]
            if self._pinning:
                offered = probe.sample(1, None)[0]
                names += [c.name for c in offered if CORE_COUNTER.fullmatch(c.name)]
        settings = self.lab.campaign
        found = probe.sample(1 / settings.sample_hz, names, all_events=settings.all_events)
        self.sampled[node.name], self.problems[node.name] = found
        return probe

    def _require_variables(self) -> None:
        offered = {channel.name for channel in self.channels}
        for name in self._variables or ():
            if name not in offered:
                everything, problems = self.probes[0].sample(1, None, all_events=True)
                lack = f"{option('variables')}: no node offers {name!r}"
                raise ConfigError(
                    "; ".join([lack, *map(str, problems)]),
                    suggest(name, (channel.name for channel in everything)),
                )

    def _find_targets(self, node: Node) -> None:
        is_down = node.name in self.login_errors or any(
            node.name in feed.driver.nodes() for feed in self.recorder.feeds if not feed.channels
        )
        if is_down and not self._is_survey:
            return  # the meter that is still to answer may be its target
        try:
            chosen = node.target_channels(
                [*self.recorder.channels, *self.sampled.get(node.name, ())]
            )
        except ConfigError:
            # The channel may exist, and be closed to this user.
            problems = self.problems.get(node.name, [])
            closed = [problem for problem in problems if problem.code == "rapl_closed"]
            if closed and "rapl" in str(node.named_channels):
                problems.remove(closed[0])
                raise LabError(f"node {node.name}: {closed[0].problem}", closed[0].remedy) from None
            if is_down:
                return
            raise
        if chosen or not is_down:
            self.targets[node.name] = chosen

    @contextmanager
    def record(
        self, path: Path, header: Header | None, opening: Sequence[Note] = ()
    ) -> Iterator[None]:
        """Check the nodes, and start the recording; or, without a header, continue it.

        The `opening` notes come before anything that is measured.
        """
        notes = list(opening)
        if not self._is_survey:
            if self.probes:
                notes += require_sound(inspect_lab(self.probes, self.targets, self.problems, path))
            notes += earlier_check(header)
        if header:
            header = with_fallbacks(header, self.lab, self.targets)
        else:
            starts = read_recording(path).of(RunStart)
            self.attempt_numbers = itertools.count(max((s.attempt for s in starts), default=0) + 1)
        self.writer = Writer(path, header, mask=self.cluster.mask)
        with self.writer, self.recorder.recording(self.writer):
            targets = {n.name: self.targets.get(n.name, []) for n in self.lab.nodes}
            self.watch.follow(
                self.writer, targets, runs=bool(self.probes), judges=not self._is_survey
            )
            for note in notes:
                self.note(note)
            try:
                in_parallel(self._attach, self.probes)
                self.writer.sync()
                yield
            finally:
                in_parallel(self._detach, self.probes)

    def note(self, note: Note) -> None:
        """Keep a note in the journal, and report it at once if it is a warning."""
        self.writer.log(note)
        if note.level != "info":
            self.watch.say(note)

    def _attach(self, probe: Probe) -> None:
        writer = self.writer
        writer.log(NodeFacts(node=probe.name, facts=probe.facts))
        self._log_clock(probe)
        stream = writer.declare(f"probe-{probe.name}", PROBE, self.sampled[probe.name])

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

    def collect(self, probes: Iterable[Probe]) -> None:
        """Take these nodes' samples so far, and log their clocks."""
        for probe in probes:
            if not probe.lost:
                probe.collect().result()
                self._log_clock(probe)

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
                    self._attach(self._log_in(node))
                except LabError as error:
                    reason = str(error)
                    continue
                end_ns = self.writer.timeline.now_ns()
                stream, reason = f"probe-{node.name}", "the node was lost"
                self.writer.log(Gap(stream=stream, start_ns=start_ns, end_ns=end_ns, reason=reason))
                self.watch.say(Note("node_is_back", node=node.name, level="info"))
                return
            self._given_up.add(node.name)
            self.watch.say(Note("link_lost", {"error": reason}, level="info"))
            self.note(Note("node_left_out", node=node.name))

        in_parallel(reconnect, [n for n in self.cluster.absent if n.name not in self._given_up])

    def side_by_side(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        """Work on all items at once. No thread outlives a fault, since they write the journal."""
        if len(items) == 1:
            work(items[0])
            return
        with ThreadPoolExecutor(max(len(items), 1)) as pool:
            futures = [pool.submit(work, item) for item in items]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                while not all(future.done() for future in futures):
                    self.stopping.set()
                    sweep(self.probes)
                    wait(futures, 0.2)

    def check(self, needed_s: float = 0) -> None:
        """Raise if the disk has failed, or if the allocation would end within `needed_s`."""
        self.writer.check()
        if time.monotonic() + needed_s > self._deadline_s:
            raise LabError(
                f"stopped before {self._scheduler}'s time limit",
                f"in a new allocation of the same nodes, run {command('resume', self.writer.path)}",
            )

    def pause(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        """Wait for so long, or `until` something holds, while minding the disk and the deadline."""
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

    def meter_fault(self, node: str, start_ns: int, end_ns: int) -> Note | None:
        """Return why a node's meter did not measure a run, or None if it did."""
        return self.watch.meter_fault(node, start_ns, end_ns, self.lab.campaign.min_coverage)
