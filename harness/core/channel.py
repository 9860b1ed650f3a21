"""One measured quantity of one node, declared before any of its readings."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import msgspec

from harness.core.errors import ConfigError, suggest

Origin = Literal["measured", "imported", "simulated"]
# Where harness's own tables say it.
ORIGIN_COLUMNS = ("origin", "predicted_origin")

# Sites that see a whole node, most trusted first.
WHOLE_NODE_SITES = ("wall", "bmc")


class Channel(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    """The column in `samples.parquet`. It carries the unit: `wall_w`, `cpu_temp_c`."""
    unit: str
    """W, J, V, A, C (Celsius), %, MHz, B, B/s, 1/s, rpm and so on; empty if unknown."""
    node: str
    site: str = ""
    """What it covers: wall (a wattmeter or PDU), bmc (the whole node), cpu, dimm, gpu, inlet..."""
    kind: Literal["instant", "mean", "counter"] = "instant"
    period_s: float
    """The nominal time between readings."""
    window_s: float | None = None
    """What a `mean` covers. None means the time since the previous reading."""
    role: Literal["feature", "outcome"] = "outcome"
    """Only a `feature` may feed a model unasked."""
    origin: Origin = "measured"
    group: str = ""
    """Columns that are one variable, such as the loads of all cores, share a group."""
    step: float | None = None
    """The resolution, where the device states it."""
    wrap: float | None = None
    """The range of a `counter`. Without it, a fall is a reset and that interval is unknown."""
    meaning: str = ""
    rail: bool = False
    """It is one of its meter's DC rails. These do not overlap, so their sum means something."""

    @property
    def key(self) -> str:
        return f"{self.node}/{self.name}"


def targets(channels: Iterable[Channel], node: str, named: Sequence[str] = ()) -> list[Channel]:
    """Return the channels whose sum is the node's `power_w`; none if it is not metered."""
    power = {c.name: c for c in channels if c.node == node and c.unit in ("W", "J")}
    for name in named:
        if name not in power:
            raise ConfigError(f"node {node} has no power channel {name!r}", suggest(name, power))
    if named:
        return [power[name] for name in named]
    for site in WHOLE_NODE_SITES:
        found = [c for c in power.values() if c.site == site and c.unit == "W"]
        if len(found) > 1:
            names = [c.name for c in found]
            raise ConfigError(
                f"node {node} has several {site} channels",
                f"in its entry in the lab file, set "
                f'target = "{names[0]}" for one, or target = {names} for their sum',
            )
        if found:
            return found
    return []


def table_origin(cells: Iterable[object]) -> Origin:
    """Return the origin of a table whose `ORIGIN_COLUMNS` hold these cells."""
    stated = {str(cell).strip().lower() for cell in cells} & set(get_args(Origin))
    return weakest(stated or ["imported"])


def weakest(origins: Iterable[str]) -> Origin:
    """Return the origin of anything derived from these: one simulated input taints it."""
    present = set(origins)
    if "simulated" in present:
        return "simulated"
    return "imported" if "imported" in present else "measured"
