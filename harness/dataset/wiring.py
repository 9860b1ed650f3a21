"""What each power channel showed while the nodes were loaded one at a time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
import numpy as np

from harness.core.arrays import Floats
from harness.core.channel import Channel
from harness.core.errors import DataError
from harness.core.journal import Phase, Stream
from harness.core.judge.evidence import Load, refresh_period_s, resolution
from harness.core.observed import MeterTiming, Observed
from harness.core.recording import Recording
from harness.dataset.align.node import fit_channel
from harness.dataset.align.reference import pattern_reference
from harness.dataset.metadata import Alignment
from harness.dataset.schedule import read_schedules
from harness.dataset.signals.cleaning import repeats
from harness.dataset.signals.judging import judge
from harness.dataset.signals.raw import read_raw
from harness.dataset.signals.signal import Signal, is_power

MAX_READINGS = 200_000
MAX_RIVALS = 3
MIN_R2 = 0.5
# To say that a meter is on another node than the lab file's takes more: in no turn may more than
# this share of the rise be left unexplained. The outlet of a busy server matches a turn by chance.
MAX_MISFIT = 0.3
# A neighbour's warm air and fans cause a rise too, but a small one.
MIN_SHARE = 0.25
PLAIN_RATIO, MIN_NOISE = 4, 0.01


def observe(recording: Recording, keys: Sequence[str]) -> list[Observed]:
    """Describe these channels. One that has no reading is left out."""
    turns = {
        node: schedule.phases
        for node, schedule in read_schedules(recording).items()
        if schedule.phases
    }
    found = []
    with read_raw(recording, set(keys)) as raw_data:
        for raw in (raw for raw in raw_data.channels.values() if raw.blocks):
            # A flat or zero channel is a finding of its own, so it is kept as it is.
            sound = judge(raw, "other", Load())[0] if is_power(raw.channel) else raw
            signal = Signal.declared(sound if sound.count > raw.count / 2 else raw)
            stamp_s, watts = signal.thinned(MAX_READINGS)
            if not len(watts) and raw.count > 2 and raw.stream.from_probe:
                stamp_s, watts = np.array([raw.first_s]), np.zeros(1)  # a counter stands still
            if len(watts):
                found.append(_observed(signal, raw.stream, stamp_s, watts, turns))
    return found


def _observed(
    signal: Signal, stream: Stream, stamp_s: Floats, watts: Floats, turns: Mapping[str, list[Phase]]
) -> Observed:
    channel = signal.channel
    counted = channel.kind == "counter"
    rate = msgspec.structs.replace(channel, kind="mean", unit="W") if counted else channel
    refresh_s = refresh_period_s(stamp_s, watts, signal.period_s)
    fresh = ~repeats(stamp_s, watts, refresh_s, signal.period_s) if refresh_s else slice(None)
    responses = _responses(rate, stamp_s[fresh], watts[fresh], turns)
    plain = (n for n, turn in turns.items() if _moves_with(stamp_s, watts, turn, n == channel.node))
    return Observed(
        channel=channel,
        meter=stream.name,
        from_probe=stream.from_probe,
        mean_w=float(watts.mean()),
        lowest_w=float(watts.min()),
        highest_w=float(watts.max()),
        step_w=None if counted else resolution(watts) or channel.step,
        refresh_s=round(refresh_s, 3) or None,
        responses=responses,
        feeds=[response.node for response in responses] or list(plain),
    )


def _moves_with(stamp_s: Floats, watts: Floats, turn: list[Phase], own: bool) -> bool:
    """Tell without a fit, which a slow meter or an uneven load can defeat.

    It is enough that a node's own meter rose. Another's must show both pulses and both rests.
    """
    edges_s = np.array([phase.end_ns / 1e9 for phase in turn])
    first, last, later = np.searchsorted(stamp_s, [*edges_s[[0, -1]], edges_s[-1] + _rest_s(turn)])
    quiet_w = np.concatenate([watts[:first], watts[later:]])
    middles, ends = np.searchsorted(stamp_s, [(edges_s[:-1] + edges_s[1:]) / 2, edges_s[1:]])
    if len(quiet_w) < 3 or (ends <= middles).any():
        return False
    idle_w = float(np.median(quiet_w))
    plain_w = PLAIN_RATIO * max(np.quantile(np.abs(quiet_w - idle_w), 0.9), MIN_NOISE * abs(idle_w))
    if own:
        return bool(watts[first:last].mean() - idle_w > plain_w / 2)
    late_w = [watts[middle:end] - idle_w for middle, end in zip(middles, ends, strict=True)]
    pulse_w, rest_w = np.concatenate(late_w[::2]).min(), np.abs(np.concatenate(late_w[1::2])).max()
    return bool(pulse_w > plain_w and rest_w < MAX_MISFIT * pulse_w)


def _responses(
    channel: Channel, stamp_s: Floats, watts: Floats, turns: Mapping[str, list[Phase]]
) -> list[MeterTiming]:
    parts, swings = {}, {}
    for node, phases in turns.items():
        edges_s = phases[0].start_ns / 1e9, phases[1].start_ns / 1e9, phases[-1].end_ns / 1e9
        first, loaded, last = np.searchsorted(stamp_s, edges_s)
        if last - loaded > 3:  # a late meter ends in the next turn
            parts[node] = slice(first, last + (last - loaded) // 2)
            swings[node] = float(watts[loaded:last].std())
    # Fitting every channel to every node would take quadratic time.
    rivals = sorted(swings, key=swings.__getitem__, reverse=True)[:MAX_RIVALS]
    rivals = [node for node in rivals if swings[node] > MIN_SHARE / 2 * swings[rivals[0]]]
    found = []
    for node in (node for node in parts if node in rivals or node == channel.node):
        fit = _fit(channel, stamp_s[parts[node]], watts[parts[node]], turns[node])
        if fit and fit.gain_w and fit.r2 and fit.r2 >= MIN_R2:
            found.append(
                MeterTiming(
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
    found = [r for r in found if r.rise_w >= MIN_SHARE * found[0].rise_w > 0]
    if 0 < len(found) < MAX_RIVALS:  # with more, it is on nodes that were not even tried
        left_w = watts - found[0].idle_w - sum(_rise_w(r, stamp_s, turns[r.node]) for r in found)
        misfit_w = max(float(np.mean(left_w[part] ** 2)) for part in parts.values()) ** 0.5
        late_s = _rest_s(turns[found[0].node])
        if misfit_w > MAX_MISFIT * found[0].rise_w or found[0].lag_s > late_s:
            return [response for response in found if response.node == channel.node]
    return found


def _rest_s(turn: list[Phase]) -> float:
    return (turn[-1].end_ns - turn[-1].start_ns) / 1e9


def _rise_w(response: MeterTiming, stamp_s: Floats, turn: list[Phase]) -> Floats:
    pattern = pattern_reference(turn)
    assert pattern
    middle_s = stamp_s - response.lag_s - response.window_s / 2
    level: Floats = pattern.means(middle_s, response.window_s)[0]
    return response.rise_w * level


def _fit(channel: Channel, stamp_s: Floats, watts: Floats, turn: list[Phase]) -> Alignment | None:
    """Try the meter as it describes itself, and then as one that is as slow as a turn can show."""
    for trial in (channel, msgspec.structs.replace(channel, kind="mean", window_s=_rest_s(turn))):
        with suppress(DataError):
            return fit_channel(trial, stamp_s * 1e9, watts, turn)
    return None
