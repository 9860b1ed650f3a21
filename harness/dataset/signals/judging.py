"""The judge of readings at work on a node's power channels. What it condemns becomes a gap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from harness.core.arrays import Floats, Mask
from harness.core.judge.counts import count_step_j, judge_counts
from harness.core.judge.evidence import Habits, Load, Witness, holds_of
from harness.core.judge.reasons import LOST_READINGS, Stretch
from harness.core.judge.watts import Role, habits_of, judge_watts
from harness.dataset.align.edges import load_edges
from harness.dataset.align.reference import quick_counters
from harness.dataset.schedule import Schedule
from harness.dataset.signals.raw import CONTEXT_ROWS, RawChannel
from harness.dataset.signals.signal import Signal, chunks

SAMPLE_PIECES, SAMPLE_ROWS = 16, 2**13
MAX_WITNESSES = 2
MIN_MARGIN_S = 0.1
# A fast meter's glitch of this length changes no run's energy, and is bridged.
NEGLIGIBLE_S = 0.02


def judge(raw: RawChannel, role: Role, load: Load) -> tuple[RawChannel, list[Stretch]]:
    """Return a power channel without the readings that cannot be true, and where those were."""
    signal, channel = Signal.declared(raw), raw.channel
    habits = None if channel.kind == "counter" else _habits(signal)
    condemned: list[Stretch] = []
    for low_s, high_s in chunks([signal]):
        stamp_s, values = raw.between(low_s, high_s)
        if habits is None:
            found = judge_counts(stamp_s, values, channel.wrap, load, role)
        else:
            found = judge_watts(stamp_s, values, habits, load, role)
        condemned += [one for one in found if one.end_s >= low_s and one.start_s < high_s]
    sound = without(raw, _joined(condemned))
    if habits is not None:
        return replace(sound, step=habits.step_w), _joined(condemned)
    return sound, _joined(condemned)


def without(raw: RawChannel, condemned: Sequence[Stretch]) -> RawChannel:
    """Return a raw channel that has gaps in place of condemned readings."""
    sound = raw
    if condemned:
        starts_s = np.array([stretch.start_s for stretch in condemned])
        ends_s = np.maximum.accumulate([stretch.end_s for stretch in condemned])

        def change(stamp_s: Floats, values: Floats) -> tuple[Floats, Floats] | None:
            if not ((starts_s <= stamp_s[-1]) & (ends_s >= stamp_s[0])).any():
                return None
            last = np.searchsorted(starts_s, stamp_s, side="right") - 1
            kept = (last < 0) | (stamp_s > ends_s[last])
            return stamp_s[kept], values[kept]

        sound = raw.rewritten(change)
        sound.cuts_s = raw.cuts_s + [
            (start_s + end_s) / 2
            for start_s, end_s, reason in condemned
            if reason not in LOST_READINGS and end_s - start_s + raw.channel.period_s > NEGLIGIBLE_S
        ]
    return _as_ticks(sound) if raw.channel.kind == "counter" and sound.blocks else sound


def _joined(condemned: list[Stretch]) -> list[Stretch]:
    """Join the stretches of one reason that overlap, as those at the ends of chunks do."""
    joined: list[Stretch] = []
    for stretch in sorted(condemned):
        if joined and stretch.reason == joined[-1].reason and stretch.start_s <= joined[-1].end_s:
            joined[-1] = joined[-1]._replace(end_s=max(stretch.end_s, joined[-1].end_s))
        else:
            joined.append(stretch)
    return joined


def _sample(raw: RawChannel) -> tuple[Floats, Floats]:
    """Return all the readings, or some stretches of them that are spread over the recording."""
    if raw.count <= SAMPLE_PIECES * SAMPLE_ROWS:
        return raw.between(-math.inf, math.inf)
    blocks = sorted(raw.blocks, key=lambda block: block.first_s)
    ends = np.cumsum([block.rows for block in blocks])
    pieces = []
    for row in np.linspace(0, ends[-1] - SAMPLE_ROWS, SAMPLE_PIECES).astype(int):
        index = int(np.searchsorted(ends, row, side="right"))
        first = row - (ends[index] - blocks[index].rows)
        pieces.append([raw.spool.get(held)[first:][:SAMPLE_ROWS] for held in blocks[index][3:]])
    stamp_s, values = map(np.concatenate, zip(*pieces, strict=True))
    return stamp_s, values


def _habits(signal: Signal) -> Habits:
    return habits_of(*_sample(signal.raw), signal.period_s)


def _as_ticks(raw: RawChannel) -> RawChannel:
    """Keep only the readings at which a coarse counter moved, since only those tell its energy."""
    stamp_s, joules = _sample(raw)
    raw = replace(raw, step=count_step_j(stamp_s, joules))
    if not raw.step or holds_of(joules)[1].max() < CONTEXT_ROWS // 4:
        return raw
    polled, cuts_s, waits_s = Signal.declared(raw), list(raw.cuts_s), [0.0]
    gap_s = max(polled.gap_s * float(np.median(np.diff(stamp_s))) / polled.period_s, 0.5)

    def change(stamp_s: Floats, joules: Floats) -> tuple[Floats, Floats]:
        # The first reading of a block is compared with the last of the block before.
        all_s, all_j = raw.between(stamp_s[0], stamp_s[-1])
        own = (all_s[1:] >= stamp_s[0]) & (all_s[1:] <= stamp_s[-1])
        is_gap = np.diff(all_s) > gap_s
        cuts_s.extend(all_s[1:][own & is_gap] - 1e-6)
        ticks = own & ~is_gap & (np.diff(all_j) != 0)
        return all_s[1:][ticks], all_j[1:][ticks]

    ticks = raw.rewritten(change)
    if ticks.blocks:
        waits_s += np.diff(ticks.between(-math.inf, math.inf)[0]).tolist()
    return replace(ticks, cuts_s=cuts_s, longest_tick_s=max(waits_s) or raw.last_s - raw.first_s)


def load_for(signal: Signal, schedule: Schedule, others: Sequence[Signal]) -> Load:
    """Return what the runs and a node's other channels say of its load, on a channel's clock."""
    window_s = signal.nominal_window_s
    doubt_s = max(signal.uncertainty_s, signal.doubt_s)
    margin_s = window_s / 2 + doubt_s + max(0.3 * signal.spacing_s, MIN_MARGIN_S)
    edges = load_edges(schedule, signal.spacing_s)
    powers = [other for other in others if other.is_power]
    loads = [other for other in quick_counters(others) if other.channel.unit == "%"]

    def seen_by(other: Signal, stamp_s: Floats) -> Floats:
        end_s = signal.to_node(stamp_s)
        return other.means(end_s - max(window_s, 1e-3), end_s)

    def witnesses(stamp_s: Floats) -> Iterator[Witness]:
        for other in (*powers[:MAX_WITNESSES], *loads[:MAX_WITNESSES]):
            yield Witness(seen_by(other, stamp_s), "W" if other.is_power else "%")

    def running(stamp_s: Floats) -> Mask:
        is_on = np.zeros(len(stamp_s), dtype=bool)
        if schedule.phases:
            middle_s = signal.to_node(stamp_s) - window_s / 2
            for reach_s in (-margin_s, margin_s):
                is_on |= np.repeat(*schedule.pieces(middle_s + reach_s)) < len(schedule.phases)
        for other in loads[:1]:
            is_on |= np.isfinite(seen_by(other, stamp_s))
        return is_on

    def temperatures_c(stamp_s: Floats) -> Iterator[Floats]:
        return (seen_by(other, stamp_s) for other in others if other.channel.unit == "C")

    changes = edges.shifted(signal.to_stamp(edges.time_s + window_s / 2))
    return Load(running, changes, margin_s, witnesses, window_s, doubt_s, temperatures_c)
