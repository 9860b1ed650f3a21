"""One node's raw channels become signals that can be trusted: judged, and placed in its time."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.core.judge.evidence import Load
from harness.core.judge.reasons import Stretch
from harness.core.judge.watts import Role
from harness.dataset.align.clues import Clocks
from harness.dataset.align.node import Aligned, align_node
from harness.dataset.align.placing import restamped, unplaced_s
from harness.dataset.aligned_node import AlignedNode
from harness.dataset.metadata import ClockStep, Condemned
from harness.dataset.options import Options
from harness.dataset.schedule import Schedule
from harness.dataset.signals.judging import judge, load_for
from harness.dataset.signals.raw import RawChannel
from harness.dataset.signals.signal import Signal, is_power

# A meter is dead if the rest of a recording goes on for this many of its periods, and seconds.
DEAD_PERIODS, DEAD_S = 5, 5.0
# In an import it must be this share of the time too, since loggers are stopped one by one.
DEAD_SHARE = 0.05


def judge_and_align(
    channels: Sequence[RawChannel],
    targets: Sequence[str],
    schedule: Schedule,
    options: Options,
    clocks: Clocks,
) -> tuple[Aligned, list[Condemned]]:
    """Judge a node's power channels, and align all its channels.

    Each needs the other: a stuck stretch misleads the alignment, and only an aligned meter can be
    seen to miss a change of load. So what is plainly wrong is set aside first. The signals
    that are returned hold only sound readings, and a channel that has none is left out.
    """
    by_name = {one.channel.name: one for one in channels}
    roles: dict[str, Role] = {
        name: "other" if name not in targets else "whole" if len(targets) == 1 else "part"
        for name, one in by_name.items()
        if is_power(one.channel)
    }
    first = {name: judge(by_name[name], role, Load()) for name, role in roles.items()}
    plain = by_name | {name: sound for name, (sound, _) in first.items() if sound.count > 1}
    aligned = align_node(list(plain.values()), targets, schedule, options, clocks)
    found = {one.channel: one for one in aligned.alignment}
    signals, condemned = dict(aligned.signals), []
    witnesses = [s for n, s in signals.items() if n not in targets and s.raw.blocks]
    for name, role in roles.items():
        signal, steps, (sound, stretches) = aligned.signals[name], found[name].steps, first[name]
        others = [s for s in witnesses if s.channel.name != name]
        if found[name].method != "refused" and (stretches or schedule.phases or others):
            load = load_for(signal, schedule, others)
            sound, stretches = _judged(by_name[name], steps, role, load)
            stretches += [Stretch(*span_s, "clock") for span_s in unplaced_s(by_name[name], steps)]
        signals[name] = replace(signal, raw=sound)
        condemned += [_in_node_time(signal, stretch) for stretch in sorted(stretches)]
    signals = {name: signal for name, signal in signals.items() if signal.raw.blocks}
    return replace(aligned, signals=signals), condemned


def _judged(
    raw: RawChannel, steps: list[ClockStep], role: Role, load: Load
) -> tuple[RawChannel, list[Stretch]]:
    """Judge a raw channel on its corrected clock, with as many of its readings as can be placed."""
    if not any(step.shift_s for step in steps):
        sound, stretches = judge(raw, role, load)
        return restamped(sound, steps), stretches
    raw = restamped(raw, steps)
    return judge(raw, role, load) if raw.blocks else (raw, [])


def _in_node_time(signal: Signal, stretch: Stretch) -> Condemned:
    """Widen a stretch to the time that its readings stand for."""
    is_between = stretch.reason == "clock" or (
        signal.channel.kind == "counter" and stretch.reason != "dip"
    )
    half_s = 0 if is_between else signal.raw.channel.period_s / 2
    start_s, end_s = signal.to_node(np.array([stretch.start_s - half_s, stretch.end_s + half_s]))
    channel = signal.channel
    return Condemned(
        node=channel.node,
        channel=channel.name,
        reason=stretch.reason,
        start_s=float(start_s),
        end_s=float(end_s),
    )


def dead_meters(nodes: Sequence[AlignedNode], *, imported: bool) -> list[Condemned]:
    """Return the power channels that end for good while the rest of a recording goes on."""
    placed = [(n, s) for n in nodes for s in n.signals.values() if math.isfinite(s.doubt_s)]
    spans_s = [signal.span_s for _, signal in placed]
    spans_s += [(n.schedule.edges_s[0], n.schedule.edges_s[-1]) for n in nodes if n.schedule.phases]
    starts_s, ends_s = np.array(spans_s).reshape(-1, 2).T
    dead = []
    for node, signal in ((node, signal) for node, signal in placed if signal.is_power):
        name, (first_s, last_s) = signal.channel.name, signal.span_s
        last_s = max([last_s, *(c.end_s for c in node.condemned if c.channel == name)])
        end_s = float(signal.to_node(np.array([signal.raw.last_row_s]))[0])
        # Logs of other days, in the same import, say nothing about this one.
        others_end_s = float(ends_s[(starts_s <= last_s) & (ends_s >= first_s)].max())
        least_s = max(DEAD_PERIODS * signal.spacing_s, signal.gap_s, DEAD_S)
        if imported:
            least_s = max(least_s, DEAD_SHARE * (others_end_s - first_s))
        if others_end_s - last_s > least_s and (name in node.target_names or not imported):
            end_s = max(end_s, others_end_s)
        if end_s - last_s > max(signal.gap_s, 2 * signal.spacing_s):
            dead.append(
                Condemned(node=node.name, channel=name, reason="dead", start_s=last_s, end_s=end_s)
            )
    return dead
