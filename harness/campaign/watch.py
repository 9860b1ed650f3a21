"""What is known while a recording is being made: each node's watts, and where readings lack."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.core.channel import Channel
from harness.core.journal import Stream
from harness.core.writer import Row, Writer, is_reading
from harness.lab.remote import HEARTBEAT_S

GAP_PERIODS = 2.5
MIN_GAP_S = 1.0


@dataclass
class _Trace:
    channel: Channel
    last_ns: int
    last_value: float | None = None
    watts: float | None = None
    holes: list[tuple[int, int]] = field(default_factory=list)

    def is_hole(self, until_ns: int) -> bool:
        return until_ns - self.last_ns > max(MIN_GAP_S, GAP_PERIODS * self.channel.period_s) * 1e9

    def add(self, t_ns: int, value: float) -> None:
        if self.is_hole(t_ns):
            self.holes.append((self.last_ns, t_ns))
        if self.channel.kind != "counter":
            self.watts = value
        elif self.last_value is not None and value > self.last_value and t_ns > self.last_ns:
            self.watts = (value - self.last_value) / (t_ns - self.last_ns) * 1e9
        self.last_ns, self.last_value = t_ns, value


@dataclass
class Watch:
    """The runner writes here, and the display reads."""

    say: Callable[[str], None] = lambda _: None
    activity: str = ""
    ends_s: float | None = None
    """When all should be over, on `time.monotonic`."""
    _nodes: dict[str, list[_Trace]] = field(default_factory=dict)
    _now_ns: Callable[[], int] = time.monotonic_ns

    def follow(self, writer: Writer, targets: Mapping[str, Sequence[Channel]]) -> None:
        """Start following each node's target channels."""
        self._now_ns = writer.timeline.now_ns
        self._nodes = {
            n: [_Trace(c, self._now_ns()) for c in cs] for n, cs in targets.items() if cs
        }
        traces = {trace.channel.key: trace for node in self._nodes.values() for trace in node}

        def listen(stream: Stream, rows: Sequence[Row]) -> None:
            for column, channel in enumerate(stream.channels):
                if channel.role == "outcome" and (trace := traces.get(channel.key)):
                    for t_ns, values in rows:
                        if (value := values[column]) is not None and is_reading(value):
                            trace.add(t_ns, value)

        writer.listeners.append(listen)

    def silent(self, node: str) -> bool:
        # A probe's samples come with its heartbeat.
        since_ns = self._now_ns() - round(HEARTBEAT_S * 1e9)
        return any(trace.is_hole(since_ns) for trace in self._nodes.get(node, ()))

    def has_seen(self, node: str, t_ns: int) -> bool:
        return all(trace.last_ns >= t_ns for trace in self._nodes.get(node, ()))

    def watts(self) -> dict[str, float | None]:
        found: dict[str, float | None] = {}
        for node, traces in self._nodes.items():
            parts = [trace.watts for trace in traces if trace.watts is not None]
            found[node] = None if len(parts) < len(traces) or self.silent(node) else sum(parts)
        return found

    def coverage(self, node: str, start_ns: int, end_ns: int) -> float:
        """Return the share of a span that the node's meter saw; all of it, without a meter."""
        lost_ns = 0
        for trace in self._nodes.get(node, ()):
            still_open = [(trace.last_ns, self._now_ns())] if trace.is_hole(self._now_ns()) else []
            overlaps = (min(b, end_ns) - max(a, start_ns) for a, b in trace.holes + still_open)
            lost_ns = max(lost_ns, sum(overlap for overlap in overlaps if overlap > 0))
        return 1 - lost_ns / max(end_ns - start_ns, 1)
