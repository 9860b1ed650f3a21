"""A BMC's sensor records and readings (IPMI 2.0, sections 33, 35 and 43), and their names here.

pyghmi's reader is not used: it shares records between different servers of one firmware, loops
for ever on a packed name, and reads other controllers' sensors from the BMC's own numbers.
"""

import math
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.core.errors import TransientError

Ask = Callable[[int, int, Sequence[int]], tuple[int, bytes]]

STORAGE, RESERVE, GET_RECORD = 0x0A, 0x22, 0x23
UNSUPPORTED, RESERVATION_LOST, NOT_PRESENT = 0xC1, 0xC5, 0xCB
BUSY = (0xC0, 0xC3, 0xD0, 0xD1, 0xD2)
BMC_ADDRESS, FULL_RECORD, HEADER_BYTES, LAST_RECORD = 0x20, 1, 5, 0xFFFF
MAX_RECORDS, MAX_RETRIES, CHUNK_BYTES = 4096, 8, 16
PROCESSOR_ENTITIES = (0x03, 0x41)
UNITS = {1: "C", 4: "V", 5: "A", 6: "W", 18: "rpm"}
SUFFIXES = {"C": "temp_c", "V": "v", "A": "a", "W": "w", "rpm": "rpm", "%": "pct"}
LINEARISATIONS: tuple[Callable[[float], float], ...] = (
    *(float, math.log, math.log10, math.log2, math.exp, lambda x: 10**x, math.exp2),
    *(lambda x: 1 / x, lambda x: x**2, lambda x: x**3, math.sqrt, math.cbrt),
)

_CPU = re.compile(r"(\d+_)?(cpu|proc|processor|p)_?\d*(_temp|_temperature)?")
_INLET = re.compile(r"(\d+_|sys_|system_)?(inlet|ambient|intake|front_panel)(_ambient|_temp\w*)*")


@dataclass(frozen=True)
class Sensor:
    label: str
    """The BMC's own name, which need not be unique."""
    number: int
    lun: int
    entity: tuple[int, int]
    unit: str
    signing: int
    m: int
    b: float
    exponent: int
    linearisation: int

    @property
    def step(self) -> float | None:
        return None if self.linearisation else abs(self.m) * 10.0**self.exponent

    def decode(self, reply: bytes) -> float | None:
        """Return the value in a Get Sensor Reading reply, unless it is flagged or pinned."""
        if len(reply) < 2 or reply[1] & 0x60 != 0x40:
            return None
        raw = reply[0]
        if not self.signing and raw == 0xFF:
            return None  # what an absent supply or an overrange gives
        if self.signing and raw & 0x80:
            raw -= 255 if self.signing == 1 else 256
        try:
            value = LINEARISATIONS[self.linearisation](
                (self.m * raw + self.b) * 10.0**self.exponent
            )
        except (ArithmeticError, ValueError):
            return None
        return float(f"{value:.10g}")


def _signed(value: int, bits: int) -> int:
    return value - (value >> (bits - 1) << bits)


def parse(record: bytes) -> Sensor | None:
    """Return the sensor in a full record, if the BMC itself reads it, in a unit that we know."""
    body = record[HEADER_BYTES:]
    if len(body) < 43 or record[3] != FULL_RECORD or body[0] != BMC_ADDRESS:
        return None
    signing, linearisation = body[15] >> 6, body[18] & 0x7F
    unit = "%" if body[15] & 1 else None if body[15] & 0x3E else UNITS.get(body[16])
    m = _signed(body[19] | body[20] >> 6 << 8, 10)
    if unit is None or signing == 3 or linearisation >= len(LINEARISATIONS) or not m:
        return None
    name = body[43 : 43 + (body[42] & 0x1F)] if body[42] >> 6 == 3 else b""
    return Sensor(
        label=name.partition(b"\0")[0].decode("latin-1").strip() or f"Sensor {body[2]}",
        number=body[2],
        lun=body[1] & 3,
        entity=(body[3], body[4] & 0x7F),
        unit=unit,
        signing=signing,
        m=m,
        b=_signed(body[21] | body[22] >> 6 << 8, 10) * 10.0 ** _signed(body[24] & 15, 4),
        exponent=_signed(body[24] >> 4, 4),
        linearisation=linearisation,
    )


class Repository:
    """Reads the records, in pieces if the BMC cannot send one whole."""

    def __init__(self, ask: Ask) -> None:
        self._ask, self._reservation, self._whole = ask, b"\0\0", True

    def records(self) -> Iterator[bytes]:
        seen: set[int] = set()
        number = 0
        while number != LAST_RECORD and number not in seen and len(seen) < MAX_RECORDS:
            seen.add(number)
            code, reply = self._get(number, 0, 0xFF if self._whole else HEADER_BYTES)
            if code in (UNSUPPORTED, NOT_PRESENT) and not number:
                return  # it has no sensors, but may have DCMI
            if code and self._whole:
                self._whole = False
                code, reply = self._get(number, 0, HEADER_BYTES)
            following, record = self._split(code, reply, HEADER_BYTES)
            while record[3] == FULL_RECORD and (left := HEADER_BYTES + record[4] - len(record)) > 0:
                piece = self._get(number, min(len(record), 0xFF), min(left, CHUNK_BYTES))
                record += self._split(*piece, 1)[1]
            yield record
            number = following

    def _get(self, number: int, offset: int, size: int) -> tuple[int, bytes]:
        for _ in range(MAX_RETRIES):
            request = self._reservation + struct.pack("<HBB", number, offset, size)
            code, reply = self._ask(STORAGE, GET_RECORD, request)
            if code == RESERVATION_LOST:
                self._reservation = self._ask(STORAGE, RESERVE, b"")[1][:2].ljust(2, b"\0")
            elif code not in BUSY:
                break
        return code, reply

    @staticmethod
    def _split(code: int, reply: bytes, least: int) -> tuple[int, bytes]:
        if code or len(reply) < 2 + least:
            raise TransientError(
                f"the BMC cannot list its sensors (completion code {code:02X}); "
                "if it is not just starting, reset it, or set sensors = []"
            )
        return int.from_bytes(reply[:2], "little"), reply[2:]


def slug(label: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")


def site(sensor: Sensor) -> str:
    name = slug(sensor.label)
    if sensor.unit == "C":
        # Dell calls every processor's sensor just "Temp".
        plain = sensor.entity[0] in PROCESSOR_ENTITIES and re.fullmatch(r"temp(_\d+)?", name)
        return "cpu" if plain or _CPU.fullmatch(name) else "inlet" if _INLET.fullmatch(name) else ""
    if sensor.unit == "W":
        return {"cpu_power": "cpu", "mem_power": "dimm"}.get(name, "")
    return "fan" if sensor.unit == "rpm" else ""


def named(sensors: Sequence[Sensor]) -> dict[str, Sensor]:
    """Give each sensor a channel name of its own, the same on every make where it can be."""
    names: dict[str, Sensor] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for sensor in sorted(sensors, key=lambda s: (s.entity[1], slug(s.label), s.lun, s.number)):
        suffix = SUFFIXES[sensor.unit]
        stem = re.sub(r"(^|_)(temp|temperature|rpm)$", "", slug(sensor.label)) or "sensor"
        if sensor.unit == "C" and site(sensor):
            stem = site(sensor)
        elif sensor.unit in ("W", "V", "A"):
            stem = f"bmc_{stem}"  # apart from a rail meter's channels on the same node
        name = f"{stem}_{suffix}"
        while name in names:
            counts[stem, suffix] += 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{counts[stem, suffix] + 1}_{suffix}"
        names[name] = sensor
    return names
