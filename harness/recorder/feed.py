"""One meter's share of a recording: its stream, gaps, notes and counts."""

import math
import re
import threading
import time
from collections import Counter

from msgspec.structs import replace

from harness.core.channel import Channel, weakest
from harness.core.journal import Gap, Stream
from harness.core.notes import Note
from harness.core.writer import StreamRow, Writer, is_reading
from harness.meters.driver import Driver
from harness.recorder.poller import Failed, Opened, PollEvent, Read

# A doubt condemns only the run that holds it, so it is repeated more often than a run is long.
NOTE_INTERVAL_S = {"suspect": 2.0, "warning": 600.0, "info": 600.0}
MAX_NOTE_KINDS = 1000
SILENT_PERIODS = 3
SILENCE_SLACK_S = 2.0


class MeterFeed:
    """Takes a poller's events, from any thread. All share `owners`: the meter of each channel."""

    def __init__(self, driver: Driver, owners: dict[str, str]) -> None:
        self.driver, self._owners = driver, owners
        self.channels: list[Channel] = []
        self.failure: Failed | None = None
        """Why it gives no readings now."""
        self.answered = threading.Event()
        self.readings = self.skipped_polls = self.gaps = 0
        self.missing: Counter[str] = Counter()
        self._opened: Opened | None = None
        self._lock = threading.Lock()
        self._writer: Writer | None = None
        self._stream: Stream | None = None
        self._gap: Gap | None = None
        self._noted_ns: dict[tuple[str | None, str], int] = {}
        self._start_ns = self._first_ns = self._last_ns = 0
        self._expected_s = self._delivered_s = time.monotonic()

    def attach(self, writer: Writer) -> None:
        """Start keeping the readings."""
        with self._lock:
            self._writer = writer
            self._start_ns = self._last_ns = writer.timeline.now_ns()
            self._delivered_s = time.monotonic()
            self._noted_ns.clear()
            self.missing.clear()
            self.readings = self.skipped_polls = self.gaps = 0
            self._declare(writer)
            if self.failure:
                self._open_gap(writer, self.failure.reason)

    def detach(self) -> None:
        """Stop keeping the readings, and note any that were lost."""
        with self._lock:
            writer, self._writer, self._stream = self._writer, None, None
            if writer is None:
                return
            now_ns = writer.timeline.now_ns()
            self._close_gap(writer, now_ns)
            if self.missing or self.skipped_polls:
                self._note(writer, self._losses(), now_ns)

    def _losses(self) -> Note:
        losses = [
            Note("values_missing", {"channel": k, "count": n}) for k, n in self.missing.items()
        ]
        if self.skipped_polls:
            losses.append(Note("polls_skipped", {"count": self.skipped_polls}))
        figures = {
            "readings": self.readings,
            "missing": dict(self.missing),
            "skipped_polls": self.skipped_polls,
        }
        return Note(
            "readings_incomplete",
            {"readings": self.readings, "losses": [*losses]},
            "info",
            figures=figures,
        )

    def report(self, event: PollEvent) -> None:
        """Take one event of the meter's poller."""
        with self._lock:
            self._expected_s = time.monotonic()
            if isinstance(event, Opened) and (clash := self._claim(event)):
                event, self._opened, self._stream = clash, None, None
            if isinstance(event, Failed):
                self.failure = event
                self._expected_s += event.retry_s
                if self._writer:
                    self._open_gap(self._writer, event.reason)
            elif isinstance(event, Opened):
                self._opened, self.failure = event, None
                self.channels = [self._own(channel) for channel in event.channels]
                self._expected_s += self.period_s
                if self._writer:
                    self._declare(self._writer)
            else:
                self._expected_s += self.period_s
                if self._writer and self._stream:
                    self._store(self._writer, self._stream, event)
        self.answered.set()

    @property
    def period_s(self) -> float:
        """The time between readings that the meter states."""
        return max([self.driver.poll_s() or 0.0, *(c.period_s for c in self.channels)])

    @property
    def observed_period_s(self) -> float:
        """The mean time between the recorded readings; 0 until there are two."""
        return (
            (self._last_ns - self._first_ns) / 1e9 / (self.readings - 1) if self.readings > 1 else 0
        )

    @property
    def gap(self) -> Gap | None:
        """The gap that is open now."""
        return self._gap

    def overdue_s(self) -> float:
        """Return how long ago its poller should have been heard of. Opens a gap on silence."""
        with self._lock:
            now_s = time.monotonic()
            limit_s = SILENT_PERIODS * self.period_s + SILENCE_SLACK_S
            if self._writer and now_s - self._delivered_s > limit_s:
                self._open_gap(self._writer, f"no reading for {limit_s:.0f} s")
            return now_s - self._expected_s

    def _claim(self, opened: Opened) -> Failed | None:
        for channel in map(self._own, opened.channels):
            owner = self._owners.setdefault(channel.key, self.driver.name)
            if owner != self.driver.name:
                return Failed(
                    f"meter {owner} also gives node {channel.node} a channel {channel.name!r}",
                    'add a `prefix` to one of them, such as prefix = "psu2_"',
                    "config",
                    retry_s=max(c.period_s for c in opened.channels),
                )
        return None

    def _own(self, channel: Channel) -> Channel:
        origin = weakest([channel.origin, self.driver.origin])
        return replace(channel, name=self.driver.prefix + channel.name, origin=origin)

    def _declare(self, writer: Writer) -> None:
        if self._opened and (self._stream is None or self._stream.channels != self.channels):
            name, kind = self.driver.name, self.driver.driver
            self._stream = writer.declare(name, kind, self.channels, self._opened.info)

    def _store(self, writer: Writer, stream: Stream, event: Read) -> None:
        shift_ns = writer.timeline.at(0, event.sleep_ns)
        rows: list[StreamRow] = []
        for values, monotonic_ns, notes in event.readings:
            t_ns = (monotonic_ns or event.monotonic_ns) + shift_ns
            for note in notes:
                self._note(writer, note, max(t_ns, self._start_ns))
            if t_ns < self._start_ns:
                continue  # that moment may belong to an earlier session
            if None in values or not math.isfinite(sum(values)):  # type: ignore[arg-type]
                pairs = zip(stream.channels, values, strict=True)
                self.missing.update(c.key for c, value in pairs if not is_reading(value))
            rows.append((t_ns, values))
        self.skipped_polls += event.skipped_polls
        if rows:
            self._close_gap(writer, rows[0][0])
            if not self.readings:
                self._first_ns = rows[0][0]
            self._last_ns, self._delivered_s = rows[-1][0], time.monotonic()
            self.readings += len(rows)
            writer.append(stream, rows)

    def _note(self, writer: Writer, note: Note, t_ns: int) -> None:
        # Notes that differ only in their numbers are of one kind, also in a plug-in's own words.
        kind = note.node, re.sub(r"(?<![\w.])-?\d[\d.]*", "", note.text)
        if t_ns < self._noted_ns.get(kind, 0) + NOTE_INTERVAL_S[note.level] * 1e9:
            return
        if len(self._noted_ns) >= MAX_NOTE_KINDS:
            self._noted_ns.clear()
        self._noted_ns[kind] = t_ns
        note = note.cleaned(lambda name, text: text if name == "node" else self._anonymous(text))
        fields = note.fields | {"meter": self.driver.name}
        node = note.node or self.driver.node or None
        writer.log(replace(note, fields=fields, t_ns=t_ns, node=node))

    def _open_gap(self, writer: Writer, reason: str) -> None:
        if self._gap is None:
            reason = self._anonymous(reason)
            self._gap = Gap(stream=self.driver.name, start_ns=self._last_ns, reason=reason)
            self.gaps += 1
            writer.log(self._gap)

    def _close_gap(self, writer: Writer, t_ns: int) -> None:
        if self._gap is not None:
            writer.log(replace(self._gap, end_ns=max(t_ns, self._gap.start_ns)))
            self._gap = None

    def _anonymous(self, text: str) -> str:
        """Gaps and notes are published with the data, and the lab's addresses are not."""
        for key in ("url", "host", "port", "user"):
            if isinstance(value := getattr(self.driver, key, None), str) and value:
                text = re.sub(rf"(?<![\w`]){re.escape(value)}(?![\w`])", f"<{key}>", text)
        return text
