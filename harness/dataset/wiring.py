"""What each power channel showed while the nodes were loaded one at a time."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from harness.core.channel import Channel
from harness.core.errors import DataError
from harness.core.journal import Phase, Stream
from harness.core.recording import Recording
from harness.dataset.align import fit_channel
from harness.dataset.cleaning import refresh_period_s
from harness.dataset.raw import Floats, read_raw
from harness.dataset.signal import Signal

MAX_READINGS = 200_000
MAX_RIVALS = 3
# To say that a meter is on another node than the inventory's takes a clear fit, and more of a rise
# than a neighbour's warm air can cause.
FOREIGN_R2 = 0.7
MIN_SHARE = 0.25
MIN_LEVELS = 5
MAX_STEPS_BETWEEN = 20


class Response(msgspec.Struct, frozen=True, kw_only=True):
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
    driver: str
    mean_w: float
    lowest_w: float
    highest_w: float
    step_w: float | None
    """The resolution that its readings show, or else the one that it states."""
    refresh_s: float | None
    """Set if it is polled faster than it renews its value."""
    responses: list[Response]
    """To each node whose load it follows, the strongest first."""


def observe(recording: Recording, keys: Sequence[str]) -> list[Observed]:
    """Describe these channels. One that has no reading is left out."""
    turns: dict[str, list[Phase]] = {}
    for phase in recording.of(Phase):
        turns.setdefault(phase.node, []).append(phase)
    for phases in turns.values():
        # Every node rested for as long before a turn as at its end.
        start_ns = phases[0].start_ns - (phases[-1].end_ns - phases[-1].start_ns)
        phases[0] = msgspec.structs.replace(phases[0], start_ns=start_ns)
    found = []
    with read_raw(recording, set(keys)) as raw:
        for series in (series for series in raw.series.values() if series.blocks):
            signal = Signal.declared(series)
            stamp_s, watts = signal.thinned(MAX_READINGS)
            if series.channel.kind == "counter" and not len(watts) and series.count > 2:
                stamp_s, watts = np.array([series.first_s]), np.zeros(1)  # it stands still
            if len(watts):
                found.append(_observed(signal, series.stream, stamp_s, watts, turns))
    return found


def _observed(
    signal: Signal, stream: Stream, stamp_s: Floats, watts: Floats, turns: Mapping[str, list[Phase]]
) -> Observed:
    channel = signal.channel
    counted = channel.kind == "counter"
    rate = msgspec.structs.replace(channel, kind="mean", unit="W") if counted else channel
    return Observed(
        channel=channel,
        meter=stream.name,
        driver=stream.source,
        mean_w=float(watts.mean()),
        lowest_w=float(watts.min()),
        highest_w=float(watts.max()),
        step_w=None if counted else resolution(watts) or channel.step,
        refresh_s=round(refresh_period_s(stamp_s, watts, signal.period_s), 3) or None,
        responses=_responses(rate, stamp_s, watts, turns),
    )


def _responses(
    channel: Channel, stamp_s: Floats, watts: Floats, turns: Mapping[str, list[Phase]]
) -> list[Response]:
    parts, swings = {}, {}
    for node, phases in turns.items():
        edges_s = phases[0].start_ns / 1e9, phases[1].start_ns / 1e9, phases[-1].end_ns / 1e9
        first, loaded, last = np.searchsorted(stamp_s, edges_s)
        if last - loaded > 3:
            parts[node], swings[node] = slice(first, last), float(watts[loaded:last].std())
    # Fitting every channel to every node would take quadratic time.
    rivals = sorted(swings, key=swings.__getitem__, reverse=True)[:MAX_RIVALS]
    rivals = [node for node in rivals if swings[node] > MIN_SHARE / 2 * swings[rivals[0]]]
    found = []
    for node in (node for node in parts if node in rivals or node == channel.node):
        try:
            fit = fit_channel(channel, stamp_s[parts[node]] * 1e9, watts[parts[node]], turns[node])
        except DataError:
            continue
        if fit.gain_w and fit.r2 and (node == channel.node or fit.r2 >= FOREIGN_R2):
            found.append(
                Response(
                    node=node,
                    lag_s=fit.lag_s,
                    window_s=fit.window_s,
                    uncertainty_s=fit.uncertainty_s,
                    idle_w=fit.base_w or 0.0,
                    rise_w=fit.gain_w,
                    r2=fit.r2,
                )
            )
    found.sort(key=lambda response: -response.rise_w)
    return [r for r in found if r.rise_w >= MIN_SHARE * found[0].rise_w > 0]


def resolution(values: Floats) -> float | None:
    """Return the largest step of which all differences are multiples, if there are enough."""
    gaps = np.diff(np.unique(values))
    if len(gaps) < MIN_LEVELS - 1:
        return None
    for parts in range(1, MAX_STEPS_BETWEEN + 1):
        steps = gaps / gaps.min() * parts
        if np.abs(steps - steps.round()).max() < 0.01:
            return float(f"{gaps.min() / parts:.4g}")
    return None
