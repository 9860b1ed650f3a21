"""Watts Up? PRO and .net wall meters, which stream ASCII records over USB serial."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import msgspec

from harness.core.channel import Channel
from harness.core.errors import TransientError
from harness.core.notes import Note
from harness.meters.driver import Driver, Reading
from harness.meters.serialport import SerialPort, open_port

BAUD = 115200
STOP = b"#L,R,0;"
MAX_RECORD_BYTES = 512
REPLY_S = 2.5
FIELD_COUNTS = (16, 18)  # older PRO meters lack the frequency and the volt-amperes
# The first three fields: name, unit, and steps in one unit.
QUANTITIES = (("wall_w", "W", 10), ("wall_v", "V", 10), ("wall_a", "A", 1000))
DAMAGED = Note("wattsup_record_damaged")

RecordValues = tuple[float | None, ...]
_RECORD = re.compile(b"|".join(rb"#d,-,%d(?:,(?:\d{1,10}|_)){%d};" % (n, n) for n in FIELD_COUNTS))


def decode(record: bytes) -> RecordValues | None:
    """Return watts, volts and amperes from one `#d,...;` record, or None if it is damaged."""
    if not _RECORD.fullmatch(record.replace(b"\0", b"")):
        return None
    # Meters send stray NULs, but one inside a number may stand where a digit was.
    fields = zip(record.split(b",")[3:], QUANTITIES, strict=False)
    return tuple(int(text) / steps if text.isdigit() else None for text, (*_, steps) in fields)


class WattsUpDecoder:
    """Frames records from `#` to `;`, however the bytes are split."""

    def __init__(self) -> None:
        self.unread = b""

    def feed(self, data: bytes) -> list[RecordValues | None]:
        *frames, rest = (self.unread + data).split(b";")
        self.unread = rest[-MAX_RECORD_BYTES:]
        records = (b"".join(frame[-MAX_RECORD_BYTES:].rpartition(b"#")[1:]) for frame in frames)
        return [decode(record + b";") for record in records if record.startswith(b"#d")]


class WattsUp(Driver, frozen=True, kw_only=True):
    port: str
    period_s: Annotated[int, msgspec.Meta(ge=1, le=30)] = 1

    @contextmanager
    def open(self) -> Iterator["WattsUpConnection"]:
        with open_port(self.port, BAUD) as port:
            meter = WattsUpConnection(self, port)
            try:
                meter.start()
                yield meter
            finally:
                with suppress(TransientError):
                    port.write(STOP)


class WattsUpConnection:
    def __init__(self, config: WattsUp, port: SerialPort) -> None:
        self._config, self._port, self._decoder = config, port, WattsUpDecoder()
        self.info: dict[str, object] = {"model": "Watts Up?"}
        self.channels = [
            Channel(
                name=name,
                unit=unit,
                node=config.node,
                site="wall",
                kind="mean",
                period_s=float(config.period_s),
                window_s=float(config.period_s),
                step=1 / steps,
            )
            for name, unit, steps in QUANTITIES
        ]

    def start(self) -> None:
        """Ask for the stream, and drop its first records, which can be old ones."""
        try:
            self._request(b"1")
        except TransientError:
            self._request(b"-")  # firmwares differ in what they take for the reserved argument

    def _request(self, reserved: bytes) -> None:
        self._port.discard()
        self._port.write(b"#L,W,3,E,%b,%d;" % (reserved, self._config.period_s))
        self.read()

    def read(self) -> list[Reading]:
        period_s = self._config.period_s
        deadline_s = time.monotonic() + period_s + REPLY_S
        received = 0
        while True:
            data = self._port.read(deadline_s - time.monotonic())
            now_ns, received = time.monotonic_ns(), received + len(data)
            if records := self._decoder.feed(data):
                break
            if time.monotonic() >= deadline_s:
                heard = f"{received} bytes but no whole record" if received else "nothing"
                raise TransientError(
                    f"{self._config.port} sent {heard} in {period_s + REPLY_S:g} s",
                    "check that it is a Watts Up? meter, and that it has mains power",
                )
        # Records carry no time. Those that queued up were sent one period apart.
        stamps = range(now_ns - (len(records) - 1) * period_s * 10**9, now_ns + 1, period_s * 10**9)
        return [
            Reading(values, t_ns) if values else Reading((None, None, None), t_ns, (DAMAGED,))
            for values, t_ns in zip(records, stamps, strict=True)
        ]
