"""What the emulators' process is asked to do."""

from typing import Annotated, Any, Literal

import msgspec

from harness.core.config import Record

MEMORY_S = 120.0
"""How far back a meter can look."""

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
DelaySeconds = Annotated[float, msgspec.Meta(ge=0, le=MEMORY_S / 2)]
FaultKind = Literal["unplug", "freeze", "stale", "noise", "overflow", "inactive", "login_hang"]


class Fault(Record, frozen=True, kw_only=True):
    kind: FaultKind
    at_s: Seconds = 0
    for_s: Seconds | None = None


class Behaviour(Record, frozen=True, kw_only=True):
    """A meter's `emulator` table. Where a value is None, the emulator has its own."""

    lag_s: DelaySeconds | None = None
    window_s: DelaySeconds | None = None
    gain: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 1.0
    node: str | None = None
    """The node that it is really wired to."""
    outlets: dict[str, str] = {}
    """For a PDU: the node that each named node's outlet really feeds."""
    faults: list[Fault] = []
    tick_hz: Annotated[float, msgspec.Meta(ge=100, le=10_000)] = 1024
    lost_ticks: Annotated[int, msgspec.Meta(ge=0, le=9)] = 0
    """How many a PowerMon2 misses in each sweep of several rails."""
    dcmi: bool = True
    truth: str | None = None
    """A file for every node's true watts."""
    pid_file: str | None = None
    """Holds the root of the process tree that loads its node, in place of the probe's."""


class NodeSpec(msgspec.Struct, kw_only=True):
    name: str
    cores: int
    load: Literal["processes", "tenants", "idle"]
    pid_file: str | None = None


class MeterSpec(msgspec.Struct, kw_only=True):
    table: dict[str, Any]
    behaviour: Behaviour
    link: str
    """The stable path of its serial port."""


class Spec(msgspec.Struct, kw_only=True, tag=True):
    nodes: list[NodeSpec]
    meters: list[MeterSpec]
    secret: str
    truth: str | None
    directory: str


class SetFault(msgspec.Struct, tag=True):
    meter: str
    kind: FaultKind | None


class Follow(msgspec.Struct, tag=True):
    node: str
    pid: int
