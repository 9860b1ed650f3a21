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

from msgspec.structs import replace

from harness.core.channel import Channel
from harness.core.errors import TransientError
from harness.meters.bmc import sensor_channels

Ask = Callable[[int, int, Sequence[int]], tuple[int, bytes]]

STORAGE, RESERVE, GET_RECORD = 0x0A, 0x22, 0x23
UNSUPPORTED, RESERVATION_LOST, NOT_PRESENT = 0xC1, 0xC5, 0xCB
BUSY = (0xC0, 0xC3, 0xD0, 0xD1, 0xD2)
BMC_ADDRESS, FULL_RECORD, HEADER_BYTES, LAST_RECORD = 0x20, 1, 5, 0xFFFF
MAX_RECORDS, MAX_RETRIES, CHUNK_BYTES = 4096, 8, 16
PROCESSOR_ENTITIES, FAN = (0x03, 0x41), 0x04
UNITS = {1: "C", 4: "V", 5: "A", 6: "W", 18: "rpm"}
ELECTRICAL = ("W", "V", "A")
PART_SITES = {"cpu_power": "cpu", "mem_power": "dimm"}
LINEARISATIONS: tuple[Callable[[float], float], ...] = (
    *(float, math.log, math.log10, math.log2, math.exp, lambda x: 10**x, math.exp2),
    *(lambda x: 1 / x, lambda x: x**2, lambda x: x**3, math.sqrt, math.cbrt),
)


@dataclass(frozen=True)
class IpmiSensor:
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


def parse(record: bytes) -> IpmiSensor | None:
    """Return the sensor in a full record, if the BMC itself reads it, in a unit that we know."""
    body = record[HEADER_BYTES:]
    if len(body) < 43 or record[3] != FULL_RECORD or body[0] != BMC_ADDRESS:
        return None
    signing, linearisation = body[15] >> 6, body[18] & 0x7F
    unit = None if body[15] & 0x3F else UNITS.get(body[16])  # not a rate, product or percentage
    if body[15] & 1 and body[7] == FAN:
        unit = "%"
    m = _signed(body[19] | body[20] >> 6 << 8, 10)
    if unit is None or signing == 3 or linearisation >= len(LINEARISATIONS) or not m:
        return None
    name = body[43 : 43 + (body[42] & 0x1F)] if body[42] >> 6 == 3 else b""
    return IpmiSensor(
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
                f"the BMC cannot list its sensors (completion code {code:02X})",
                "if it is not just starting, reset it, or set sensors = []",
            )
        return int.from_bytes(reply[:2], "little"), reply[2:]


def slug(label: str) -> str:
    """Return a sensor's label in the form of a column name."""
    return re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")


def declare(sensors: Sequence[IpmiSensor], node: str, period_s: float) -> dict[Channel, IpmiSensor]:
    """Give each sensor a channel, under a name of its own."""
    ordered = sorted(sensors, key=lambda s: (s.entity[1], s.lun, s.number))
    features = [sensor for sensor in ordered if sensor.unit not in ELECTRICAL]
    channels = sensor_channels(node, [(_telling_label(s), s.unit) for s in features], period_s)
    found = dict(zip(channels, features, strict=True))
    twins: Counter[tuple[str, str]] = Counter()
    for sensor in (sensor for sensor in ordered if sensor.unit in ELECTRICAL):
        stem = slug(sensor.label)
        twins[stem, sensor.unit] += 1
        twin = f"__{count}" if (count := twins[stem, sensor.unit]) > 1 else ""
        # The prefix keeps them apart from a rail meter's channels on the same node.
        name, site = f"bmc_{stem}{twin}_{sensor.unit.lower()}", PART_SITES.get(stem, "")
        found[Channel(name=name, unit=sensor.unit, node=node, site=site, period_s=period_s)] = (
            sensor
        )
    return {replace(c, step=s.step, meaning=s.label): s for c, s in found.items()}


def _telling_label(sensor: IpmiSensor) -> str:
    """Dell calls every processor's sensor just "Temp"."""
    plain = re.fullmatch(r"temp(_\d+)?", slug(sensor.label))
    return "CPU Temp" if plain and sensor.entity[0] in PROCESSOR_ENTITIES else sensor.label
