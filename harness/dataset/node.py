"""One node, aligned and ready to become rows."""

from dataclasses import dataclass

from harness.core.channel import Origin
from harness.dataset.schedule import Schedule
from harness.dataset.signal import Signal


@dataclass(frozen=True)
class Node:
    name: str
    origin: Origin
    schedule: Schedule
    signals: dict[str, Signal]
    """By channel name; only those that have readings."""
    targets: list[Signal]
    """Their sum is `power_w`. After the `psu` step they give DC watts."""
    silent: bool = False
    """It has a target meter, which gave no readings."""

    @property
    def energy_source(self) -> str | None:
        names = "+".join(target.channel.name for target in self.targets)
        return f"{names} less psu loss" if any(t.supply for t in self.targets) else names or None
