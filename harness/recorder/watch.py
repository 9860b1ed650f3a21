"""What is known while a recording is being made: each node's watts, and where readings fail."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from harness.core.channel import Channel
from harness.core.gaps import gap_limit_s
from harness.core.journal import Stream
from harness.core.judge.counts import judge_counts
from harness.core.judge.evidence import PULSE, Load, LoadChanges
from harness.core.judge.reasons import LOST_READINGS, Stretch, explanation
from harness.core.judge.watts import Role, habits_of, judge_watts
from harness.core.notes import Note
from harness.core.progress import OnProgress, Progress
from harness.core.writer import StreamRow, Writer, is_reading
from harness.lab.remote import HEARTBEAT_S

# How many readings are kept for the judge: for the live view alone, and to judge runs.
VIEW_READINGS, RUN_READINGS = 256, 2**16
VIEW_JUDGED_EVERY_S = 5.0
# A meter's lag is not known yet, so a shorter hold than this may only be a late reading.
MAX_LAG_S = 6.0
MAX_CHANGES = 256
PROGRESS_EVERY_S = 0.5

Change = tuple[int, int, int]
"""A change of load: its stamp, its direction, and its kind. See `LoadChanges`."""


@dataclass
class _Target:
    """One channel of a node's `power_w`, as it comes in."""

    channel: Channel
    role: Role | None
    """None if its readings are not judged."""
    last_ns: int
    readings: deque[tuple[float, float]]
    watts: float | None = None
    holes: list[tuple[int, int]] = field(default_factory=list)
    _shown: tuple[float, float, bool] = (-np.inf, 0.0, True)

    def is_hole(self, until_ns: int) -> bool:
        return until_ns - self.last_ns > gap_limit_s(self.channel.period_s) * 1e9

    def add(self, t_ns: int, value: float) -> None:
        if self.is_hole(t_ns):
            self.holes.append((self.last_ns, t_ns))
        if self.channel.kind != "counter":
            self.watts = value
        elif self.readings and value > self.readings[-1][1] and t_ns > self.last_ns:
            self.watts = (value - self.readings[-1][1]) / (t_ns - self.last_ns) * 1e9
        self.last_ns = t_ns
        self.readings.append((t_ns / 1e9, value))

    def condemned(self, changes: Sequence[Change], *, is_running: bool) -> list[Stretch]:
        """Judge the readings so far, by the rules of the dataset."""
        readings = self.readings.copy()  # another thread appends to them
        if self.role is None or len(readings) < 4:
            return []
        stamp_s, values = np.array(readings).T
        channel = self.channel
        reach_s = max(channel.period_s, channel.window_s or 0, 1.0)
        t_ns, direction, kind = np.array(sorted(changes), dtype=np.int64).reshape(-1, 3).T
        load = Load(
            lambda at_s: np.full(len(at_s), is_running),
            LoadChanges(t_ns / 1e9 + reach_s, direction, kind),
            reach_s,
        )
        if channel.kind == "counter":
            found = judge_counts(stamp_s, values, channel.wrap, load, self.role)
        else:
            habits = habits_of(stamp_s, values, channel.period_s)
            found = judge_watts(stamp_s, values, habits, load, self.role)
        least_s = MAX_LAG_S + 2 * channel.period_s
        return [s for s in found if s.reason != "stuck" or s.end_s - s.start_s > least_s]

    def is_sound(self, changes: Sequence[Change], *, is_running: bool) -> bool:
        """Return whether the latest reading can be true."""
        last_s = self.last_ns / 1e9
        return all(s.end_s < last_s for s in self.condemned(changes, is_running=is_running))

    def shown_watts(self, changes: Sequence[Change], *, is_running: bool) -> float | None:
        """Return the latest watts if they can be true. Steady ones are judged only now and then."""
        judged_s, judged_w, is_sound = self._shown
        now_s, watts = time.monotonic(), self.watts or 0.0
        if now_s - judged_s > VIEW_JUDGED_EVERY_S or abs(watts - judged_w) > abs(judged_w) / 2:
            is_sound = self.is_sound(changes, is_running=is_running)
            self._shown = now_s, watts, is_sound
        return self.watts if is_sound else None


class _WattsOnDemand(Mapping[str, float | None]):
    """Judges a large lab's readings only for a caller that looks at them."""

    def __init__(self, read: Callable[[], dict[str, float | None]]) -> None:
        self._read = read

    @cached_property
    def _watts(self) -> dict[str, float | None]:
        return self._read()

    def __getitem__(self, node: str) -> float | None:
        return self._watts[node]

    def __iter__(self) -> Iterator[str]:
        return iter(self._watts)

    def __len__(self) -> int:
        return len(self._watts)

    def __repr__(self) -> str:
        return repr(self._watts)


@dataclass
class Watch:
    """Follows the target channels. Inside `with`, it reports them as progress twice a second."""

    progress: OnProgress | None = None
    simulated: bool = False
    activity: str = ""
    ends_s: float | None = None
    """When all should be over, on `time.monotonic`."""
    _nodes: dict[str, list[_Target]] = field(default_factory=dict)
    _changes: dict[str, deque[Change]] = field(default_factory=dict)
    _kinds: dict[str, int] = field(default_factory=lambda: {"sync_high": PULSE})
    _is_running: bool = False
    _now_ns: Callable[[], int] = time.monotonic_ns
    _closing: threading.Event = field(default_factory=threading.Event)

    def __enter__(self) -> Self:
        self._ticker = threading.Thread(target=self._tick, name="progress", daemon=True)
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._ticker.join()

    def _tick(self) -> None:
        while self.progress and not self._closing.wait(PROGRESS_EVERY_S):
            if self.activity:
                self._report(None, _WattsOnDemand(self.watts))

    def say(self, note: Note) -> None:
        """Report something that has just happened."""
        if self.progress:
            self._report(note, self.watts())

    def _report(self, note: Note | None, watts: Mapping[str, float | None]) -> None:
        left_s = None if self.ends_s is None else max(0.0, self.ends_s - time.monotonic())
        if self.progress:
            self.progress(
                Progress(
                    self.activity, note=note, left_s=left_s, watts=watts, simulated=self.simulated
                )
            )

    def follow(
        self,
        writer: Writer,
        targets: Mapping[str, Sequence[Channel]],
        *,
        runs: bool = False,
        judges: bool = True,
    ) -> None:
        """Start following each node's target channels.

        With `runs`, the nodes are surely on. Unless it `judges`, only lost readings are a fault.
        """
        self._now_ns, self._is_running = writer.timeline.now_ns, runs
        kept = RUN_READINGS if runs else VIEW_READINGS
        for node, channels in targets.items():
            role: Role = "whole" if len(channels) == 1 else "part"
            own = [
                _Target(c, role if judges else None, self._now_ns(), deque(maxlen=kept))
                for c in channels
            ]
            if own:
                self._changes[node] = deque(maxlen=MAX_CHANGES)
                self._nodes[node] = own
        by_key = {target.channel.key: target for own in self._nodes.values() for target in own}

        def listen(stream: Stream, rows: Sequence[StreamRow]) -> None:
            for column, channel in enumerate(stream.channels):
                if channel.role == "outcome" and (target := by_key.get(channel.key)):
                    for t_ns, values in rows:
                        if (value := values[column]) is not None and is_reading(value):
                            target.add(t_ns, value)

        writer.listeners.append(listen)

    def worked(self, node: str, spans: Iterable[tuple[str, int, int]]) -> None:
        """Take note of work that a node did, as a name, a start and an end, between rests."""
        if node not in self._changes:
            return
        for name, start_ns, end_ns in spans:
            kind = self._kinds.setdefault(name, len(self._kinds))
            self._changes[node] += [(start_ns, 1, kind), (end_ns, -1, kind)]

    def _is_silent(self, node: str) -> bool:
        # A probe's samples come with its heartbeat.
        since_ns = self._now_ns() - round(HEARTBEAT_S * 1e9)
        return any(target.is_hole(since_ns) for target in self._nodes.get(node, ()))

    def has_seen(self, node: str, t_ns: int) -> bool:
        """Return whether a node's meter has reported past a moment, and reads soundly now."""
        return all(
            target.last_ns >= t_ns and target.is_sound(list(self._changes[node]), is_running=True)
            for target in self._nodes.get(node, ())
        )

    def watts(self) -> dict[str, float | None]:
        """Return each node's latest power; None if it is missing or cannot be true."""
        found: dict[str, float | None] = {}
        for node, targets in list(self._nodes.items()):
            changes = list(self._changes[node])
            shown = [target.shown_watts(changes, is_running=self._is_running) for target in targets]
            parts = [watts for watts in shown if watts is not None]
            found[node] = None if len(parts) < len(targets) or self._is_silent(node) else sum(parts)
        return found

    def meter_fault(
        self, node: str, start_ns: int, end_ns: int, min_coverage: float
    ) -> Note | None:
        """Return why a node's meter did not measure a run, or None if it did."""
        lost_ns = 0
        for target in self._nodes.get(node, ()):
            for stretch in target.condemned(list(self._changes[node]), is_running=True):
                is_inside = stretch.start_s < end_ns / 1e9 and stretch.end_s > start_ns / 1e9
                is_bridged = stretch.reason in LOST_READINGS and stretch.start_s == stretch.end_s
                if is_inside and not is_bridged:
                    return Note("meter_misread_run", {"reason": explanation(stretch.reason)})
            now_ns = self._now_ns()
            holes = list(target.holes)
            if target.is_hole(now_ns):
                holes.append((target.last_ns, now_ns))
            overlaps = (min(b, end_ns) - max(a, start_ns) for a, b in holes)
            lost_ns = max(lost_ns, sum(overlap for overlap in overlaps if overlap > 0))
        coverage = 1 - lost_ns / max(end_ns - start_ns, 1)
        return Note("meter_missed_run", {"coverage": coverage}) if coverage < min_coverage else None
