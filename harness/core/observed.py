"""What a load test showed of a power channel. The analysis writes it, and `check` judges it."""

import msgspec

from harness.core.channel import Channel, Origin


class MeterTiming(msgspec.Struct, frozen=True, kw_only=True):
    """A reading stamped t is the mean over `[t - lag - window, t - lag]` of this node's power."""

    node: str
    lag_s: float
    window_s: float
    uncertainty_s: float | None
    idle_w: float
    rise_w: float
    r2: float


class Observed(msgspec.Struct, frozen=True, kw_only=True):
    channel: Channel
    meter: str
    from_probe: bool
    mean_w: float
    lowest_w: float
    highest_w: float
    step_w: float | None
    """The resolution that its readings show, or else the one that it states."""
    refresh_s: float | None
    """Set if it is polled faster than it renews its value."""
    responses: list[MeterTiming]
    """To each node whose load it follows closely enough to be timed, the strongest first."""
    feeds: list[str]
    """Those nodes; or else the one that it plainly moves with."""


class CheckedChannel(msgspec.Struct, frozen=True, kw_only=True):
    """One row of a check's `channels`. The fitted figures are those of its strongest response."""

    node: str
    channel: str
    meter: str
    origin: Origin
    feeds: list[str]
    mean_w: float
    lag_s: float | None = None
    window_s: float | None = None
    uncertainty_s: float | None = None
    idle_w: float | None = None
    rise_w: float | None = None
    r2: float | None = None
    step_w: float | None
    refresh_s: float | None
    gain: float | None
    """Its rise over that of the node's most trusted other meter, which is `against`."""
    against: str | None
