"""PowerMon2 (Bedard et al., 2010): volts and amperes of up to eight DC rails, over USB serial."""

import itertools
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated

import msgspec

from harness.core.channel import Channel
from harness.core.config import Record
from harness.core.errors import ConfigError, TransientError
from harness.core.notes import Note
from harness.meters.driver import Driver, Reading
from harness.meters.serialport import SerialPort, open_port

BAUD = 1_000_000
PROMPT = b"OK\r\n"
TICKS_PER_COUNT = 1024  # the board counts a "second" after this many ticks
CRYSTAL_TICK_HZ = (1024, 3125)  # version 1.1 lists a 100 kHz crystal in place of 32.768 kHz
MAX_SWEEP_HZ = 1024
MAX_READINGS_HZ = 3072
FULL_SCALE = 4095
VOLT_STEP = 26.52 / 4096
SENSE_VOLT_STEP = 0.10584 / 4096
FITTED_OHM = 0.005
OVERFLOW, TIMESTAMP = 0x80, 0x40
REPLY_S = 2.0
STOP_S = 0.2
TRIAL_SWEEPS = 200
BATCH_S = 0.05  # reading each record as it arrives costs many times the CPU

SATURATED = Note("rail_saturated")
ASSUMED_OHM = Note("sense_ohm_assumed", {"sense_ohm": FITTED_OHM})

Ohms = Annotated[float, msgspec.Meta(gt=0, le=1)]


class Rail(Record, frozen=True, kw_only=True):
    name: Annotated[
        str,
        msgspec.Meta(
            pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}\Z",
            description="a letter, and then up to 39 letters, digits and _",
        ),
    ]
    sensor: Annotated[int, msgspec.Meta(ge=0, le=7)]
    sense_ohm: Ohms | None = None
    site: str = ""
    """The default is the name."""


class PowerMon2(Driver, frozen=True, kw_only=True):
    port: str
    rails: Annotated[list[Rail], msgspec.Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: [Rail(name=f"rail{n}", sensor=n) for n in range(8)]
    )
    rate_hz: Annotated[float, msgspec.Meta(ge=1, le=MAX_SWEEP_HZ)] = 64
    sense_ohm: Ohms | None = None
    """For the rails that give none."""

    def __post_init__(self) -> None:
        count = len(self.rails)
        if not len({r.name for r in self.rails}) == len({r.sensor for r in self.rails}) == count:
            raise ConfigError("give each rail its own `name` and its own `sensor`")
        if self.rate_hz * count > MAX_READINGS_HZ:
            raise ConfigError(
                f"the board gives {MAX_READINGS_HZ} readings a second in all",
                f"with {count} rails, set rate_hz to {MAX_READINGS_HZ // count} or less",
            )

    def period_ticks(self, tick_hz: float) -> int:
        return max(round(tick_hz / self.rate_hz), self.shortest_ticks(tick_hz))

    def shortest_ticks(self, tick_hz: float) -> int:
        fastest_hz = min(MAX_SWEEP_HZ, MAX_READINGS_HZ / len(self.rails))
        return math.ceil(tick_hz / fastest_hz - 1e-9)

    @contextmanager
    def open(self) -> Iterator["PowerMon2Connection"]:
        with open_port(self.port, BAUD, stopbits=2) as port:
            try:
                yield PowerMon2Connection(self, port, *_identify(port))
            finally:
                with suppress(TransientError):
                    port.write(b"d")


class SweepDecoder:
    """Cuts the stream into sweeps of one 4-byte record a sensor, and stops at the first damage.

    There is no sync byte or checksum, so lost bytes show only in the order of the sensors, and
    only after the record that lost them: a sweep is held back until the next one is whole. With
    steady values a shifted stream can look right, so the run is restarted rather than realigned.
    """

    def __init__(self, sensors: Sequence[int], period_ticks: int) -> None:
        self.sweeps = 0
        """How many have arrived, the held one included."""
        self.fault: TransientError | None = None
        self.unread = self._held = b""
        self._order, self._period_ticks = bytes(sensors), period_ticks
        self._mark: tuple[int, int] | None = None

    def feed(self, data: bytes) -> list[bytes]:
        data, at, size = self.unread + data, 0, 4 * len(self._order)
        sweeps = []
        while not self.fault and at + 4 <= len(data):
            if data[at] == TIMESTAMP:
                self._check_count(int.from_bytes(data[at + 1 : at + 4]))
                at += 4
            elif at + size > len(data):
                break
            elif (heads := data[at : at + size : 4]) == self._order:
                if self._held:
                    sweeps.append(self._held)
                self._held, at = data[at : at + size], at + size
                self.sweeps += 1
            elif (
                all(h & ~OVERFLOW in (*self._order, TIMESTAMP) for h in heads) and max(heads) > 127
            ):
                self.fault = TransientError("the board's queue overflowed", "lower rate_hz")
            else:
                self.fault = TransientError(
                    "bytes were lost or damaged on the way", "check the USB cable"
                )
        self.unread = b"" if self.fault else data[at:]
        return sweeps

    def _check_count(self, seconds: int) -> None:
        """Count the sweeps between two timestamps, as a lost one leaves the order intact."""
        if self._mark:
            ticks = (self.sweeps - self._mark[1]) * self._period_ticks
            expected = (seconds - self._mark[0]) % 2**24 * TICKS_PER_COUNT
            if abs(ticks - expected) > 2 * self._period_ticks:
                self.fault = TransientError(
                    "whole sweeps were lost on the way", "check the USB cable"
                )
        self._mark = seconds, self.sweeps


class BoardClock:
    """Maps the board's ticks to the host's clock.

    Data can arrive late but never early, so the map is the line under the arrival times that
    lies closest to them (Moon, Skelly and Towsley, 1999): an edge of their lower hull.
    """

    BUCKET_NS = 500_000_000
    BUCKETS = 120
    MIN_BUCKETS = 10  # over less time, the crystal's nominal rate is the better guess

    def __init__(self, tick_hz: float) -> None:
        self.tick_ns = 1e9 / tick_hz
        self._earliest: deque[tuple[int, int]] = deque(maxlen=self.BUCKETS)
        self._bucket_end_ns = 0
        self._anchor = 0, 0

    @property
    def settled(self) -> bool:
        return len(self._earliest) == self.BUCKETS

    def observe(self, ticks: int, arrival_ns: int) -> None:
        point, points = (ticks, arrival_ns), self._earliest
        if arrival_ns >= self._bucket_end_ns:
            if len(points) >= self.MIN_BUCKETS:
                self._fit_rate()
            self._bucket_end_ns = arrival_ns + self.BUCKET_NS
            points.append(point)
            self._anchor = min(points, key=self._delay_ns)
        else:
            points[-1] = min(points[-1], point, key=self._delay_ns)
            self._anchor = min(self._anchor, point, key=self._delay_ns)

    def at(self, ticks: int) -> int:
        return self._anchor[1] + round((ticks - self._anchor[0]) * self.tick_ns)

    def _delay_ns(self, point: tuple[int, int]) -> int:
        return point[1] - self.at(point[0])

    def _fit_rate(self) -> None:
        def slope(a: tuple[int, int], b: tuple[int, int]) -> float:
            return (b[1] - a[1]) / (b[0] - a[0])

        hull: list[tuple[int, int]] = []
        for point in self._earliest:
            while len(hull) > 1 and slope(hull[-2], hull[-1]) >= slope(hull[-1], point):
                hull.pop()
            hull.append(point)
        middle = (hull[0][0] + hull[-1][0]) / 2
        self.tick_ns = next(slope(a, b) for a, b in itertools.pairwise(hull) if b[0] >= middle)


def _command(port: SerialPort, text: str, echo: str) -> str:
    port.write(text.encode() + b"\n")
    reply = port.read_until(PROMPT, REPLY_S)
    if echo.encode() not in reply:
        raise TransientError(
            f"expected {echo!r} in reply to {text!r}, got {reply[:40]!r}",
            "check that this port is the PowerMon2",
        )
    return " ".join(reply.removesuffix(PROMPT).decode("latin-1").split())


def _identify(port: SerialPort) -> tuple[str, int]:
    """Stop any run; return the board's version, and its crystal's tick as timed by the host."""
    port.write(b"d\n")
    time.sleep(STOP_S)  # it drops commands until its queue is empty
    port.write(b"v\n")
    port.read_until(b"PowerMon", REPLY_S)  # all before it is left over from an earlier run
    port.read_until(PROMPT, REPLY_S)
    version = _command(port, "v", "PowerMon")
    ticks = 256
    tick_hz = ticks / _timed_run_s(port, 1, ticks, 1)
    return version, min(CRYSTAL_TICK_HZ, key=lambda known: abs(math.log(known / tick_hz)))


def _timed_run_s(port: SerialPort, mask: int, period_ticks: int, sweeps: int) -> float:
    _command(port, f"m {mask}", f"M={mask}")
    _command(port, f"s {period_ticks} {sweeps}", f"S={period_ticks},{sweeps}")
    start_s = time.monotonic()
    port.write(b"e\n")
    port.read_until(b"\x20\0\0\0" + PROMPT, REPLY_S)
    return time.monotonic() - start_s


def _lost_ticks(port: SerialPort, mask: int, period_ticks: int, tick_hz: int) -> int:
    """Time how many ticks the board misses in a sweep, which it makes in the tick's interrupt."""
    if tick_hz == min(CRYSTAL_TICK_HZ):  # this tick outlasts any sweep
        return 0
    took_s = min(_timed_run_s(port, mask, period_ticks, TRIAL_SWEEPS) for _ in range(2))
    return max(0, round(took_s * tick_hz / TRIAL_SWEEPS) - period_ticks)


class PowerMon2Connection:
    def __init__(self, config: PowerMon2, port: SerialPort, version: str, tick_hz: int) -> None:
        rails = sorted(config.rails, key=lambda rail: rail.sensor)
        stated = [rail.sense_ohm or config.sense_ohm for rail in rails]
        ohms = [value or FITTED_OHM for value in stated]
        mask = sum(1 << rail.sensor for rail in rails)
        asked_ticks = config.period_ticks(tick_hz)
        lost_ticks = _lost_ticks(port, mask, config.shortest_ticks(tick_hz), tick_hz)
        self._port, self._ticks = port, asked_ticks + lost_ticks
        self._period_s = self._ticks / tick_hz
        self._amp_steps = [SENSE_VOLT_STEP / ohm for ohm in ohms]
        self._decoder = SweepDecoder([rail.sensor for rail in rails], asked_ticks)
        self._clock = BoardClock(tick_hz)
        self._standing_notes = [ASSUMED_OHM] if None in stated else []
        self._delivered = self._last_ns = 0
        self.info: dict[str, object] = {
            "model": version,
            "nominal_tick_hz": tick_hz,
            "period_ticks": self._ticks,
            "sensors": {rail.name: rail.sensor for rail in rails},
            "sense_ohm": {rail.name: ohm for rail, ohm in zip(rails, ohms, strict=True)},
        }
        self.channels = [
            Channel(
                name=f"{rail.name}_{unit.lower()}",
                unit=unit,
                node=config.node,
                site=rail.site or rail.name,
                period_s=self._period_s,
                step=step,
                rail="total" not in rail.name,
            )
            for rail, amp_step in zip(rails, self._amp_steps, strict=True)
            for unit, step in (("W", None), ("V", VOLT_STEP), ("A", amp_step))
        ]
        _command(port, f"m {mask}", f"M={mask}")
        _command(port, f"s {asked_ticks} 0", f"S={asked_ticks},0")
        _command(port, "t 1", "T=1")
        port.write(b"e\n")

    def read(self) -> list[Reading]:
        decoder = self._decoder
        deadline_s = time.monotonic() + 2 * self._period_s + REPLY_S
        while not decoder.fault:
            time.sleep(BATCH_S)
            data = self._port.read(deadline_s - time.monotonic())
            arrival_ns, before = time.monotonic_ns(), decoder.sweeps
            sweeps = decoder.feed(data)
            if decoder.sweeps > before:
                self._clock.observe(decoder.sweeps * self._ticks, arrival_ns)
            if sweeps:
                return self._readings(sweeps)
            if time.monotonic() >= deadline_s:
                raise TransientError("the board stopped sending", "check its power and USB cable")
        raise decoder.fault

    def _readings(self, sweeps: list[bytes]) -> list[Reading]:
        notes = list(self._standing_notes)
        if self._clock.settled:
            tick_hz = round(1e9 / self._clock.tick_ns, 2)
            notes.append(
                Note(
                    "board_tick_measured",
                    {"tick_hz": tick_hz},
                    "info",
                    figures={"tick_hz": tick_hz},
                )
            )
        # A better estimate of the clock must not turn the stamps back.
        step_ns = self._ticks * self._clock.tick_ns
        end_ns = self._clock.at((self._delivered + len(sweeps)) * self._ticks)
        if end_ns - len(sweeps) * step_ns < self._last_ns:
            step_ns = max((end_ns - self._last_ns) / len(sweeps), step_ns / 2)
            end_ns = self._last_ns + round(len(sweeps) * step_ns)
        self._delivered, self._last_ns = self._delivered + len(sweeps), end_ns
        readings = []
        for age, sweep in zip(range(len(sweeps) - 1, -1, -1), sweeps, strict=True):
            values, saturated = convert(sweep, self._amp_steps)
            if saturated:
                notes.append(SATURATED)
            readings.append(Reading(values, end_ns - round(age * step_ns), notes or ()))
            notes = []
        return readings


def convert(sweep: bytes, amp_steps: Sequence[float]) -> tuple[list[float | None], bool]:
    """Return watts, volts and amperes of each record, and whether one was out of range."""
    values: list[float | None] = []
    saturated = False
    octets = iter(sweep)
    for step, _, v_high, a_high, low in zip(amp_steps, octets, octets, octets, octets, strict=True):
        v_raw, a_raw = v_high << 4 | low >> 4, a_high << 4 | low & 15
        if FULL_SCALE in (v_raw, a_raw):
            saturated = True
            values += (None, None, None)
        elif v_raw or a_raw:
            v, a = v_raw * VOLT_STEP, a_raw * step
            # Four decimals keep every step apart, and halve the size of the stream.
            values += (round(v * a * 1e4) / 1e4, round(v * 1e4) / 1e4, round(a * 1e4) / 1e4)
        else:
            values += (None, None, None)  # the sensor did not answer
    return values, saturated
