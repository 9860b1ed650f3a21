"""Any meter that speaks Modbus TCP, by a map of its registers."""

import logging
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Annotated, Literal

import msgspec

from harness.core.errors import ConfigError, TransientError
from harness.meters.command import CommandColumn
from harness.meters.driver import Driver, Reading, missing_library
from harness.meters.network import Host, Period, Port, Timeout, number, polarity

# Each type's format, and what meters send for "no reading".
TYPES = {
    "int16": (">h", (2**15 - 1, -(2**15))),
    "int32": (">i", (2**31 - 1, -(2**31))),
    "int64": (">q", (2**63 - 1, -(2**63))),
    "uint16": (">H", (2**16 - 1,)),
    "uint32": (">I", (2**32 - 1,)),
    "uint64": (">Q", (2**64 - 1,)),
    "float32": (">f", ()),
    "float64": (">d", ()),
}
WRONG_REQUEST = (1, 2, 3)  # the exception codes for an illegal function, address and value

logging.getLogger("pymodbus").addHandler(logging.NullHandler())


class Register(CommandColumn, frozen=True, kw_only=True):
    address: Annotated[int, msgspec.Meta(ge=0, le=65535)]
    """As it is sent, counted from 0."""
    type: Literal["int16", "int32", "int64", "uint16", "uint32", "uint64", "float32", "float64"]
    table: Literal["holding", "input"] = "holding"
    word_order: Literal["big", "little"] = "big"

    @property
    def count(self) -> int:
        return struct.calcsize(TYPES[self.type][0]) // 2

    def decode(self, words: Sequence[int]) -> float | None:
        """Return the value in its words, or None for the type's code for no reading."""
        if len(words) != self.count:
            raise TransientError(f"the meter sent {len(words)} registers for {self.name}")
        layout, unknown = TYPES[self.type]
        ordered = words if self.word_order == "big" else words[::-1]
        [value] = struct.unpack(layout, struct.pack(f">{self.count}H", *ordered))
        return None if value in unknown else number(value, self.scale)


class ModbusConnection:
    def __init__(self, driver: "Modbus", fetch: Callable[[Register], Sequence[int]]) -> None:
        self._driver, self._fetch = driver, fetch
        self.channels = [r.channel(driver.node, driver.period_s) for r in driver.registers]
        self.info: dict[str, object] = {}

    def read(self) -> list[Reading]:
        first, *others = self._driver.registers
        before_ns = time.monotonic_ns()
        values = [first.decode(self._fetch(first))]
        stamp_ns = (before_ns + time.monotonic_ns()) // 2
        values += [register.decode(self._fetch(register)) for register in others]
        watts = (v for v, channel in zip(values, self.channels, strict=True) if channel.unit == "W")
        return [Reading(values, stamp_ns, polarity(self._driver.node, watts))]


class Modbus(Driver, frozen=True, kw_only=True):
    host: Host
    port: Port = 502
    unit_id: Annotated[int, msgspec.Meta(ge=0, le=255)] = 1
    registers: Annotated[list[Register], msgspec.Meta(min_length=1, max_length=64)]
    period_s: Period = 1
    timeout_s: Timeout = 2

    def __post_init__(self) -> None:
        if len({register.name for register in self.registers}) < len(self.registers):
            raise ConfigError("give each register its own `name`")
        if any(register.address + register.count > 2**16 for register in self.registers):
            raise ConfigError("a register runs past the address 65535", "check its `address`")

    def poll_s(self) -> float:
        return self.period_s

    @contextmanager
    def open(self) -> Iterator[ModbusConnection]:
        with missing_library("modbus"):
            from pymodbus.client import ModbusTcpClient
            from pymodbus.exceptions import ModbusException

        client = ModbusTcpClient(self.host, port=self.port, timeout=self.timeout_s, retries=0)

        def fetch(register: Register) -> Sequence[int]:
            is_input = register.table == "input"
            read = client.read_input_registers if is_input else client.read_holding_registers
            try:
                reply = read(register.address, count=register.count, device_id=self.unit_id)
            except (ModbusException, OSError, struct.error):
                raise TransientError(
                    f"no Modbus reply in {self.timeout_s:g} s", "check `host`, `port` and `unit_id`"
                ) from None
            if not reply.isError():
                return reply.registers
            if (code := getattr(reply, "exception_code", 0)) in WRONG_REQUEST:
                raise ConfigError(
                    f"the meter has no {register.table} register {register.address}",
                    "check `table` and `type`; a manual's 40001 or 30001 is address 0",
                )
            raise TransientError(
                f"the meter answers with Modbus exception {code}", "check `unit_id`"
            )

        with closing(client):
            meter = ModbusConnection(self, fetch)
            meter.read()  # so that a wrong map is refused before anything runs
            yield meter
