"""SPEC PTDaemon, as MLPerf Power drives it: start a measurement, then fetch its unread lines."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from harness.core.errors import LabError, TransientError
from harness.core.notes import Note
from harness.meters import lines
from harness.meters.driver import Driver, Reading
from harness.meters.network import (
    Host,
    Period,
    Port,
    Timeout,
    number,
    over_range,
    polarity,
    wall_channel,
)

# Multi-channel, single-channel and DC analysers each know one of these.
FETCHES = ("RL,*,*", "RL", "DC-RL")
FETCH_S = 0.05
MAX_BATCH = 10_000
INVALID = -1
STAMP = r"Time,(\d\d-\d\d-\d{4} \d\d:\d\d:\d\d\.\d{3})"
VALUES = r"Watts,([^,]*),Volts,([^,]*),Amps,([^,]*)"
FIGURE = re.compile(r"-?[0-9]+\.[0-9]+|-?nan|-?inf", re.IGNORECASE)

# Daemons whose measurement we started and could not stop.
_unstopped: set[tuple[str, int]] = set()


class PtdSample(NamedTuple):
    clock_ns: int
    """On the daemon's clock, whose zone is not known."""
    parts: list[list[float | None]]
    """Watts, volts and amperes: of the whole analyser, then of each of its channels."""


def decode(line: str) -> PtdSample | Note:
    """Return the sample in a log line, or a note of what else the line is."""
    if message := re.fullmatch(rf"{STAMP},(NOTICE|WARNING|ERROR),(.*)", line):
        if message[2] == "ERROR":
            return Note("ptdaemon_error", {"message": message[3][:200]})
        if message[2] == "WARNING":
            return Note("ptdaemon_warning", {"message": message[3][:200]}, level="info")
        # A notice can hold the analyser's serial number, and none bears on the values.
        return Note("ptdaemon_notice", level="info")
    head = re.match(rf"{STAMP},{VALUES},(?:PF,[^,]*,)?Mark,", line)
    parts = re.findall(VALUES, line)
    if head and all(FIGURE.fullmatch(text) for part in parts for text in part):
        with suppress(ValueError):
            clock = datetime.strptime(head[1], "%m-%d-%Y %H:%M:%S.%f").replace(tzinfo=UTC)
            values = [[_value(text) for text in part] for part in parts]
            return PtdSample(round(clock.timestamp() * 1e3) * 10**6, values)
    return Note("ptdaemon_line_unreadable")


def _value(text: str) -> float | None:
    value = number(text)
    return None if value is None or value == INVALID or abs(value) >= 1e9 else value


class DaemonClock:
    """Moves the daemon's stamps onto ours, keeping their spacing.

    A line was logged after the previous fetch and before this one's reply. The offset changes only
    as far as that demands, which also absorbs drift, clock steps and summer time.
    """

    def __init__(self, started_ns: int) -> None:
        self._floor_ns = started_ns
        self._offset_ns: int | None = None

    def place(self, clocks_ns: list[int], asked_ns: int, answered_ns: int) -> list[int]:
        stamps = []
        for later, clock_ns in zip(reversed(range(len(clocks_ns))), clocks_ns, strict=True):
            if self._offset_ns is None:
                self._offset_ns = answered_ns - clocks_ns[-1]
            stamp_ns = max(min(clock_ns + self._offset_ns, answered_ns - later), self._floor_ns + 1)
            self._offset_ns, self._floor_ns = stamp_ns - clock_ns, stamp_ns
            stamps.append(stamp_ns)
        self._floor_ns = max(self._floor_ns, asked_ns)
        return stamps


class Analyser:
    def __init__(self, driver: "PtDaemon", link: lines.Lines, ranges: str) -> None:
        self._driver, self._link = driver, link
        self._fetches = list(FETCHES)
        self._clock = DaemonClock(time.monotonic_ns())
        self._notes: list[Note] = []
        self.channels = [wall_channel(driver.node, unit, driver.period_s) for unit in "WVA"]
        fields = dict(enumerate(map(_value, ranges.split(",")))) if "Ranges," in ranges else {}
        self.info = {
            "current_auto": None if fields.get(1) is None else bool(fields[1]),
            "current_range_a": fields.get(2),
            "voltage_auto": None if fields.get(3) is None else bool(fields[3]),
            "voltage_range_v": fields.get(4),
        }
        self._range_a = None if fields.get(1) else fields.get(2)

    def read(self) -> list[Reading]:
        patience_s = 2 * self._driver.period_s + self._driver.timeout_s
        deadline = time.monotonic() + patience_s
        while time.monotonic() < deadline:
            time.sleep(FETCH_S)
            asked_ns = time.monotonic_ns()
            decoded = list(map(decode, self._fetch()))
            samples = [item for item in decoded if isinstance(item, PtdSample)]
            self._notes = [*self._notes, *(i for i in decoded if isinstance(i, Note))][-20:]
            clocks_ns = [sample.clock_ns for sample in samples]
            stamps = self._clock.place(clocks_ns, asked_ns, time.monotonic_ns())
            if samples:
                return list(map(self._reading, samples, stamps))
        raise TransientError(f"PTDaemon logged no sample in {patience_s:g} s", "check its analyser")

    def _fetch(self) -> list[str]:
        timeout_s = self._driver.timeout_s
        while self._fetches:
            reply = self._link.ask(self._fetches[0], timeout_s)
            if (count := re.match(r"Last (\d{1,9}) samples", reply)) and int(count[1]) <= MAX_BATCH:
                deadline = time.monotonic() + timeout_s
                return [self._link.line(deadline - time.monotonic()) for _ in range(int(count[1]))]
            if not re.search("Invalid number of parameters|Unknown command", reply):
                raise TransientError(f"PTDaemon answers a fetch with {reply[:80]!r}")
            self._fetches.pop(0)
        raise LabError("this PTDaemon cannot send its log lines (RL)", "use a newer version")

    def _reading(self, sample: PtdSample, stamp_ns: int) -> Reading:
        node, notes, self._notes = self._driver.node, self._notes, []
        notes += polarity(node, (watts for watts, _, _ in sample.parts))
        if len(sample.parts) == 1:  # the ranges are those of one channel
            notes += over_range(node, sample.parts[0][2], self._range_a)
        return Reading(sample.parts[0], stamp_ns, notes)


class PtDaemon(Driver, frozen=True, kw_only=True):
    host: Host
    port: Port = 8888
    period_s: Period = 1
    timeout_s: Timeout = 5

    @contextmanager
    def open(self) -> Iterator[Analyser]:
        address = (self.host, self.port)
        with lines.tcp(self.host, self.port, self.timeout_s, b"\r\n") as link:
            if "PTDaemon" not in link.ask("Hello", self.timeout_s):
                raise LabError("what answers is not PTDaemon", "check `host` and `port`")
            if address in _unstopped:
                link.ask("Stop", self.timeout_s)
                _unstopped.discard(address)
            ranges = link.ask("RR", self.timeout_s)
            reply = link.ask(f"Go,{round(self.period_s * 1000)},0,harness", self.timeout_s)
            if not reply.startswith("Starting"):
                raise LabError(
                    f"PTDaemon does not start measuring ({reply[:120]!r})",
                    "check `period_s`, and if a measurement was left running, restart the daemon",
                )
            _unstopped.add(address)
            try:
                yield Analyser(self, link, ranges)
            finally:
                with suppress(TransientError):
                    link.ask("Stop", self.timeout_s)
                    _unstopped.discard(address)
