"""What a load test showed of a power channel. The analysis writes it, and `check` judges it."""

import msgspec

from harness.core.channel import Channel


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
