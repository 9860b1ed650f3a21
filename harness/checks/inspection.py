"""`harness check` at work in the lab. Unlike a campaign, it goes on past every fault."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.campaign.phases import log_pattern, pattern_jobs
from harness.campaign.preflight import Finding, Level, inspect_lab
from harness.campaign.session import meter_period_s
from harness.core import sync
from harness.core.channel import WHOLE_NODE_SITES, Channel
from harness.core.errors import ConfigError, HarnessError, LabError
from harness.core.journal import Header, NodeFacts, Stream
from harness.core.lab import Lab, Node
from harness.core.notes import Note
from harness.core.writer import StreamRow, Writer, with_fallbacks
from harness.lab.cluster import PARALLEL_LOGINS, Cluster, in_parallel
from harness.lab.remote import Probe
from harness.meters.driver import configure
from harness.recorder.feed import MeterFeed
from harness.recorder.recorder import Recorder

ANSWER_S = 60.0
GLANCE_S = 0.5
MIN_LISTEN_S, MAX_LISTEN_S = 2.0, 70.0
LATE_READING_S = 5.0
SLOW_RATIO = 1.25
# Long enough to show the plateau of a meter that averages over 5 s and does not say so.
MIN_SLOT_S = 7.0
SLOT_PERIODS = 3


def load_pattern(period_s: float, slot_s: float, turn: int = 0) -> sync.Pattern:
    """Return two pulses, whose four edges each fall in another quarter of a reading.

    Turns alternate their order, or a meter that is a whole turn late would follow the next node.
    """
    unit_s = max(1.0, period_s)
    shares = (0.45, 0.7, 1.1, 1) if turn % 2 else (1.1, 0.7, 0.45, 1)
    lengths_s = [(round(share * slot_s / unit_s) + 0.25) * unit_s for share in shares]
    return list(zip(("sync_low", "sync_high") * 3, [0.5, *lengths_s], strict=False))


class _EveryMeter(Recorder):
    def _raise_failure(self, *, final: bool) -> None:
        """Leave each failure in its source, where all are read together."""


@dataclass
class Inspection:
    """Made by `open_inspection`."""

    lab: Lab
    recorder: Recorder
    probes: list[Probe] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    targets: dict[str, list[Channel]] = field(default_factory=dict)
    """Of the nodes whose target is beyond doubt."""
    _sampled: dict[str, list[Channel]] = field(default_factory=dict)
    _problems: dict[str, list[Note]] = field(default_factory=dict)
    _spans_ns: dict[str, tuple[int, int]] = field(default_factory=dict)

    def log_in(self, cluster: Cluster) -> None:
        def connect(node: Node) -> Finding:
            try:
                probe = cluster.connect(node)
                found = probe.sample(1 / self.lab.campaign.sample_hz, None)
            except HarnessError as error:
                return explained("login", node.name, str(error).removeprefix(f"node {node.name}: "))
            self._sampled[node.name], self._problems[node.name] = found
            detail = f"Python {probe.facts.python}, {len(found[0])} counters"
            return Finding("login", node.name, "ok", detail)

        self.findings += in_parallel(connect, self.lab.workload_nodes, PARALLEL_LOGINS)
        self.probes = [probe for probe in cluster.probes if probe.name in self._sampled]

    @property
    def channels(self) -> list[Channel]:
        return [*self.recorder.channels, *(c for own in self._sampled.values() for c in own)]

    def look(self, path: Path) -> None:
        """Check the nodes, and the disk that holds `path`."""
        down = {n for s in self.recorder.sources if not s.channels for n in s.driver.nodes()}
        down |= {node.name for node in self.lab.workload_nodes} - self._sampled.keys()
        channels = self.channels
        for node in self.lab.nodes:
            self.findings += self._target(node, channels, excused=node.name in down)
        self.findings += inspect_lab(self.probes, self.targets, self._problems, path, GLANCE_S)

    def _target(self, node: Node, channels: list[Channel], *, excused: bool) -> Iterator[Finding]:
        try:
            chosen = node.target_channels(channels)
        except ConfigError as error:
            problems = self._problems.get(node.name, [])
            closed = [
                p
                for p in problems
                if p.code == "rapl_closed" and "rapl" in str(node.named_channels)
            ]
            problems[:] = [problem for problem in problems if problem not in closed]
            for cause in closed if closed or excused else [error]:
                yield explained("target", node.name, str(cause))
            return
        if chosen or not excused:
            self.targets[node.name] = chosen
        if not chosen:
            return
        detail = f"power_w is {' + '.join(channel.name for channel in chosen)}"
        whole = [c for c in channels if c.node == node.name and c.site in WHOLE_NODE_SITES]
        if whole and not any(channel in whole for channel in chosen):
            detail += f", though {whole[0].name} sees the whole node"
            remedy = "unless that is meant, remove the node's `target`"
            yield Finding("target", node.name, "warning", detail, remedy)
        else:
            yield Finding("target", node.name, "ok", detail)

    @contextmanager
    def record(self, path: Path, header: Header) -> Iterator[None]:
        """Record every meter, and at the end say how each has kept pace."""

        def store(probe: Probe, stream: Stream, rows: list[StreamRow]) -> None:
            shift_ns = writer.timeline.at(0, probe.sleep_ns)
            writer.append(stream, [(t_ns + shift_ns, values) for t_ns, values in rows])

        def listen(stream: Stream, rows: Sequence[StreamRow]) -> None:
            first_ns, _ = self._spans_ns.get(stream.name, rows[0])
            self._spans_ns[stream.name] = first_ns, rows[-1][0]

        with Writer(path, with_fallbacks(header, self.lab, self.targets)) as writer:
            self._writer = writer
            writer.listeners.append(listen)
            for probe in self.probes:
                writer.log(NodeFacts(node=probe.name, facts=probe.facts))
                stream = writer.declare(f"probe-{probe.name}", "probe", self._sampled[probe.name])
                probe.collect().result()  # from before the recording began
                probe.on_rows = partial(store, probe, stream)
            try:
                with self.recorder.recording(writer):
                    yield
                    self.findings += map(self._pace, self.recorder.sources)
            finally:
                for probe in self.probes:
                    probe.collect().result()
                    probe.on_rows = None

    def listen(self) -> None:
        """Wait until every meter has shown its rate."""
        start_s = time.monotonic()
        live = [source for source in self.recorder.sources if source.channels]
        slowest_s = max((source.period_s for source in live), default=0)
        limit_s = min(2 * slowest_s + LATE_READING_S, MAX_LISTEN_S)
        if live or self.powers:
            time.sleep(MIN_LISTEN_S if live else 5 / self.lab.campaign.sample_hz)
        while time.monotonic() - start_s < limit_s and any(s.readings < 2 for s in live):
            time.sleep(0.1)

    def _pace(self, source: MeterFeed) -> Finding:
        name, stated_s = source.driver.name, source.period_s
        if source.failure:
            return explained("meter", name, source.failure.reason)
        first_ns, last_ns = self._spans_ns.get(name, (0, 0))
        period_s = (last_ns - first_ns) / 1e9 / max(source.readings - 1, 1)
        figures = {
            "readings": source.readings,
            "period_s": round(period_s, 6) or None,
            "stated_period_s": stated_s,
            "missing": dict(source.missing),
            "gaps": source.gaps,
        }

        def finding(level: Level, detail: str, remedy: str = "") -> Finding:
            return Finding("meter", name, level, detail, remedy, figures)

        connection = "check its cable or network, and that nothing else reads it"
        if not source.readings or source.gap:
            return finding("fault", "it answered, and then gave no readings", connection)
        if empty := [key for key, count in source.missing.items() if count >= source.readings]:
            needed = any(c.key in empty for own in self.targets.values() for c in own)
            remedy = "check that the device measures it, or leave it out of the [[meter]] table"
            return finding(
                "fault" if needed else "warning", f"no value in {', '.join(empty)}", remedy
            )
        if source.gaps:
            return finding("warning", f"its readings had {source.gaps} gaps", connection)
        if not period_s:
            return finding("info", f"one reading; it states one every {stated_s:g} s")
        detail = f"a reading every {period_s:.3g} s"
        if period_s > SLOW_RATIO * stated_s:
            remedy = "set its `period_s` or `rate_hz` to what it can do"
            return finding("warning", f"{detail}, where it states {stated_s:g} s", remedy)
        return finding("ok", detail)

    @property
    def powers(self) -> list[Channel]:
        """What can be compared. Most meters' energy counters are too coarse to move so soon."""
        own = (c for group in (*self._sampled.values(), *self.targets.values()) for c in group)
        counters = {channel.key for channel in own if channel.unit == "J"}
        return [c for c in self.channels if c.unit == "W" or c.key in counters]

    @property
    def can_load(self) -> bool:
        return bool(self.probes) and any(channel.site != "gpu" for channel in self.powers)

    def load(self, slot_s: float | None, announce: Callable[[str, float], None]) -> None:
        """Load the nodes in turn. `announce` gets each one's name, and the seconds left."""
        period_s = meter_period_s(channel for channel in self.powers if channel.unit == "W")
        slot_s = max(slot_s or MIN_SLOT_S, SLOT_PERIODS * period_s)
        pattern = load_pattern(period_s, slot_s)
        turn_s = sync.length_s(pattern)
        # Each turn ends with a rest that the next one builds on. This is the first one's.
        time.sleep(max(0, pattern[-1][1] - MIN_LISTEN_S))
        for number, probe in enumerate(self.probes):
            announce(probe.name, (len(self.probes) - number) * turn_s)
            try:
                [job] = pattern_jobs([probe], load_pattern(period_s, slot_s, number)).values()
                log_pattern(self._writer, probe, probe.run(job))
            except LabError as error:
                remedy = "see that it is up and stable under load, and check again"
                self.findings.append(Finding("wiring", probe.name, "fault", str(error), remedy))
            self._writer.check()


def explained(check: str, subject: str, message: str, level: Level = "fault") -> Finding:
    """Return a message as a finding. Our messages end with their remedy, after `; ` or `. `."""
    detail, *remedy = re.split(r"[;.] (?![^(]*\))", message, maxsplit=1)
    advice = remedy[0] if remedy else "mend that, or its entry in the lab file"
    return Finding(check, subject, level, detail, advice)


@contextmanager
def open_inspection(lab: Lab) -> Iterator[Inspection]:
    """Hold every node and meter that can be had."""
    with ExitStack() as stack:
        recorder = stack.enter_context(_EveryMeter(configure(lab), hang_s=ANSWER_S))
        inspection = Inspection(lab, recorder)
        if lab.workload_nodes:
            inspection.log_in(stack.push(Cluster(lab)))
        yield inspection
