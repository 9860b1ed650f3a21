"""One node, aligned and ready to become rows."""

from dataclasses import dataclass, field

from harness.core.channel import Origin
from harness.dataset.metadata import Alignment, Condemned
from harness.dataset.schedule import Schedule
from harness.dataset.signals.signal import Signal


@dataclass(frozen=True)
class AlignedNode:
    name: str
    origin: Origin
    schedule: Schedule
    signals: dict[str, Signal]
    """By channel name; only those that have readings."""
    targets: list[Signal]
    """Their sum is `power_w`. After the `psu` step they give DC watts."""
    silent: bool = False
    """It has a target meter, which gave no readings that can be used."""
    target_names: list[str] = field(default_factory=list)
    alignment: list[Alignment] = field(default_factory=list)
    condemned: list[Condemned] = field(default_factory=list)

    @property
    def energy_source(self) -> str | None:
        names = "+".join(target.channel.name for target in self.targets)
        return f"{names} less psu loss" if any(t.supply for t in self.targets) else names or None
