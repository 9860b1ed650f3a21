"""What a meter driver is, and how the lab file's `[[meter]]` tables find theirs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import entry_points
from typing import Annotated, ClassVar, NamedTuple, Protocol

import msgspec

from harness.core.channel import Channel, Origin
from harness.core.config import Record, convert
from harness.core.errors import ConfigError, suggest
from harness.core.lab import Lab, Name
from harness.core.notes import Note

ENTRY_POINTS = "harness.meters"


class Reading(NamedTuple):
    values: Sequence[float | None]
    """One for each channel. A missing value is None, never zero."""
    monotonic_ns: int | None = None
    """When it was taken, on `time.monotonic_ns`. None lets the recorder stamp it."""
    notes: Sequence[Note] = ()
    """Such as a current above the range. The recorder stamps and thins them."""


class Meter(Protocol):
    """An open connection. The recorder owns timing, retries and storage."""

    @property
    def channels(self) -> Sequence[Channel]: ...

    @property
    def info(self) -> Mapping[str, object]:
        """Device facts and constants to keep with the data. Never addresses or secrets."""

    def read(self) -> Sequence[Reading]:
        """Block, for a bounded time, for the next readings. `TransientError` opens a gap."""


class Driver(Record, frozen=True, kw_only=True):
    """One `[[meter]]` table. A driver adds its own keys, and a way to open the device."""

    name: Name
    driver: str
    node: str = ""
    """The node that it measures. A device with many outlets maps each of them instead."""
    prefix: Annotated[
        str,
        msgspec.Meta(
            pattern=r"^[A-Za-z0-9_]{0,40}\Z", description="up to 40 letters, digits and _"
        ),
    ] = ""
    """Put before every channel name, for a node that has two meters of one kind."""
    origin: Origin = "measured"
    emulator: dict[str, object] = {}
    """How its emulator behaves in a lab that says `emulate`; see `harness.sim.spec.Behaviour`."""

    isolated: ClassVar[bool] = False
    """Whether its library can hang, so that it has to run in a process that can be ended."""

    def nodes(self) -> list[str]:
        """Return the nodes that it measures."""
        return [self.node]

    def poll_s(self) -> float | None:
        """Return the time between calls of `read`, or None if the device sets the pace."""
        return None

    def open(self) -> AbstractContextManager[Meter]:
        """Connect. Raises `LabError` or `ConfigError` with the remedy."""
        raise ConfigError(f"driver {self.driver!r} defines no open()")


def secret(variable: str) -> str:
    """Read a password or community, which the lab file names only by environment variable."""
    if variable not in os.environ:
        raise ConfigError(
            f"the environment variable {variable} is not set", "export the secret in it"
        )
    return os.environ[variable]


@contextmanager
def missing_library(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs the extra."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"this meter needs {error.name}", f"run `pip install 'power-harness[{extra}]'`"
        ) from None


def meter_name(table: Mapping[str, object], number: int) -> str:
    """Return a table's `name`, or else one such as `snmp1` or `powermon2-1`."""
    kind = str(table.get("driver", ""))
    joint = "-" if kind[-1:].isdigit() else ""
    return str(table.get("name", f"{kind}{joint}{number}"))


def configure(lab: Lab) -> list[Driver]:
    """Check every meter table, without touching a device."""
    known = entry_points(group=ENTRY_POINTS)
    drivers: dict[str, Driver] = {}
    for number, table in enumerate(lab.meters, 1):
        kind = str(table.get("driver", ""))
        name = meter_name(table, number)
        where = f"meter {name}"
        if kind not in known.names:
            problem = f"unknown driver {kind!r}" if kind else "the key `driver` is missing"
            raise ConfigError(f"{where}: {problem}", suggest(kind, known.names))
        defaults: dict[str, object] = {"name": name}
        if len(lab.nodes) == 1:
            defaults["node"] = lab.nodes[0].name
        driver: Driver = convert(defaults | table, known[kind].load(), where)
        for node in driver.nodes():
            if not node:
                raise ConfigError(f"{where}: add the key `node`, to say which node it measures")
            lab.require_node(node, where)
        if drivers.setdefault(driver.name, driver) is not driver:
            raise ConfigError(f"two meters are named {driver.name!r}", "give each its own name")
    return list(drivers.values())
