"""Energy between two moments, from all of a channel's readings and never across a gap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.dataset.cells import Cells
from harness.dataset.raw import Floats, Mask
from harness.dataset.signal import LOST_PERIODS, Signal, chunks

Z_95 = 1.96
# How far a load, or its timing, is taken to stray next to an edge, where one reading cannot tell.
INSIDE_SHARE = 0.1
OUTSIDE_SHARE = 0.03
TIMING_PERIODS = 0.03
# Faster than this, a supply's capacitors leave nothing unseen between two readings.
MIN_NOISY_PERIOD_S = 0.005


class Energy(NamedTuple):
    energy_j: Floats
    """NaN across a gap, and where no reading lies wholly inside."""
    uncertainty_j: Floats
    """Half of a 95% interval, without the meter's own calibration."""
    coverage: Floats
    gap: Mask


class Edge(NamedTuple):
    """Running totals at a span's edge, and what the readings next to it say."""

    energy_j: Floats
    seen_s: Floats
    inner_s: Floats
    """Where the first cell that lies wholly inside begins."""
    inner_end_s: Floats
    inner_known_s: Floats
    inner_noise_j2: Floats
    correction_j: Floats
    variance_j2: Floats


def total_energy(signals: Sequence[Signal], start_s: Floats, end_s: Floats) -> Energy:
    """Add up the channels that feed one node. Their errors of timing go the same way."""
    energy_j, uncertainty_j, coverage, gap = zip(
        *(integrate(signal, start_s, end_s) for signal in signals), strict=True
    )
    sums = np.sum(energy_j, axis=0), np.sum(uncertainty_j, axis=0)
    return Energy(*sums, np.min(coverage, axis=0), np.any(gap, axis=0))


def integrate(signal: Signal, start_s: Floats, end_s: Floats) -> Energy:
    opening, closing = _edges(signal, start_s, end_s)
    duration_s = end_s - start_s
    energy_j = closing.energy_j - opening.energy_j + opening.correction_j + closing.correction_j
    seen_s = closing.seen_s - opening.seen_s
    coverage = np.divide(seen_s, duration_s, out=np.zeros(len(seen_s)), where=duration_s > 0)
    coverage = coverage.clip(0, 1).round(4)
    inside = opening.inner_end_s <= end_s + _slack_s(signal)
    hole_s = closing.inner_s - opening.inner_s - (closing.inner_known_s - opening.inner_known_s)
    reach_s = np.maximum(opening.inner_s - start_s, end_s - closing.inner_s)
    limit_s = signal.nominal_window_s + max(LOST_PERIODS * signal.spacing_s, signal.gap_s / 2)
    gap = np.where(inside, (hole_s > 1e-4) | ~(reach_s <= limit_s), coverage < 0.9)
    gap &= duration_s > 0
    variance_j2 = np.maximum(closing.inner_noise_j2 - opening.inner_noise_j2, 0)
    variance_j2 += opening.variance_j2 + closing.variance_j2
    if step := signal.channel.step:
        variance_j2 += (step * (1 if signal.channel.kind == "counter" else duration_s)) ** 2 / 12
    usable = np.where(inside & ~gap & (duration_s > 0), 1, np.nan)
    return Energy(energy_j * usable, Z_95 * np.sqrt(variance_j2) * usable, coverage, gap)


def _slack_s(signal: Signal) -> float:
    """How far a window may jut out of a span and still count as inside."""
    return 0.05 * signal.nominal_window_s - min(signal.uncertainty_s, signal.spacing_s / 4) + 1e-6


def _edges(signal: Signal, start_s: Floats, end_s: Floats) -> tuple[Edge, Edge]:
    """Walk the channel a chunk at a time, carrying the running totals."""
    found = np.full((2, len(Edge._fields), len(start_s)), np.nan)
    carried = np.zeros(4)
    first_s, last_s = start_s.min(initial=np.inf), end_s.max(initial=-np.inf)
    for low_s, high_s in chunks([signal]):
        bounds_s = np.array([max(low_s, first_s), min(high_s, last_s)])
        if bounds_s[0] > bounds_s[1]:
            continue
        cells = signal.cells(*bounds_s)
        weights = (cells.values, _seen(signal, cells), 1.0, _noise(signal, cells))
        here = [(at_s >= low_s) & (at_s < high_s) for at_s in (start_s, end_s)]
        starts_s, ends_s = start_s[here[0]], end_s[here[1]]
        opening = _opening(signal, cells.around(starts_s, signal.context_s), starts_s)
        closing = _opening(signal, cells.around(ends_s, signal.context_s).mirrored(), -ends_s)
        closing[:2] *= -1
        moments = [bounds_s, starts_s, opening[0], ends_s, closing[0]]
        totals = np.array(cells.integrals(np.concatenate(moments), *weights))
        totals += (carried - totals[:, 0])[:, None]
        bounds, *parts = np.split(totals, np.cumsum([len(m) for m in moments])[:-1], axis=1)
        carried = bounds[:, 1]
        for side, edge in enumerate((opening, closing)):
            outer, inner = parts[2 * side : 2 * side + 2]
            found[side][:, here[side]] = np.vstack([outer[:2], edge[:2], inner[2:], edge[2:]])
    return Edge(*found[0]), Edge(*found[1])


def _seen(signal: Signal, cells: Cells) -> Floats | float:
    """Return the share of each cell that was measured, not bridged over a lost reading."""
    if signal.window_s is None:
        return 1.0
    steps_s = np.diff(cells.end_s)
    lost = np.flatnonzero(steps_s > LOST_PERIODS * signal.spacing_s)
    lost = lost[cells.high_s[lost] == cells.low_s[lost + 1]]
    if not len(lost):
        return 1.0
    seen = np.ones(len(cells.values))
    for side in (lost, lost + 1):
        seen[side] -= (steps_s[lost] - signal.spacing_s) / 2 / cells.width_s[side]
    return seen


def _noise(signal: Signal, cells: Cells) -> Floats | float:
    """Return the variance a second that comes of seeing only part of each period."""
    unseen = 1 - signal.nominal_window_s / signal.spacing_s
    if unseen < 0.05 or len(cells.values) < 3 or signal.spacing_s < MIN_NOISY_PERIOD_S:
        return 0.0
    jumps = np.abs(np.diff(cells.values))
    # The smaller jump on either side, so that a step between two levels is not taken for noise.
    scatter_w2: Floats = np.pad(np.minimum(jumps[1:], jumps[:-1]) ** 2, 1)
    return scatter_w2 * unseen * cells.width_s


def _opening(signal: Signal, cells: Cells, at_s: Floats) -> Floats:
    """Estimate the energy from each start to the first reading that lies wholly after it.

    A window across the edge mixes two loads, so prorating it is biased. One estimate carries the
    first inside reading back; another takes the outside load off the mixed readings. They are
    weighed by how steady each side is. Returns the last fields of `Edge` that need no totals.
    """
    count = len(cells.values)
    if not count or not len(at_s):
        return np.full((4, len(at_s)), np.nan)
    slack_s = _slack_s(signal)
    inside = np.searchsorted(cells.start_s, at_s - slack_s)
    outside = np.searchsorted(cells.end_s, at_s + slack_s, side="right") - 1
    mixed = (outside >= 0) & (outside + 1 < inside)
    inner_end_s = np.where(inside < count, cells.end_s[inside.clip(max=count - 1)], np.inf)
    inside, outside = inside.clip(max=count - 1), outside.clip(min=0)
    inner_s, outer_s = cells.low_s[inside], cells.high_s[outside]
    moments_s = np.concatenate([outer_s, at_s, inner_s])
    area_j, known_s = (a.reshape(3, -1) for a in cells.integrals(moments_s, cells.values, 1.0))
    mixed &= known_s[2] - known_s[0] > inner_s - outer_s - 1e-4

    inside_w, outside_w = cells.values[inside], cells.values[outside]
    carried_j = inside_w * (inner_s - at_s)
    unmixed_j = area_j[2] - area_j[0] - outside_w * (at_s - outer_s)
    step_w2 = (inside_w - outside_w) ** 2
    inside_w2 = (cells.values[(inside + 1).clip(max=count - 1)] - inside_w) ** 2
    outside_w2 = (cells.values[(outside - 1).clip(min=0)] - outside_w) ** 2
    unseen_s = max(signal.spacing_s - signal.nominal_window_s, 0)
    timing_s2 = (signal.uncertainty_s / Z_95) ** 2 + (TIMING_PERIODS * signal.spacing_s) ** 2
    carried_j2 = (inside_w2 + INSIDE_SHARE**2 * step_w2) * (inner_s - at_s) ** 2
    unmixed_j2 = (outside_w2 + OUTSIDE_SHARE**2 * step_w2) * (at_s - outer_s) ** 2
    unmixed_j2 += step_w2 * (timing_s2 + unseen_s**2 / 12)
    trust = np.where(mixed, carried_j2 / (carried_j2 + unmixed_j2 + 1e-300), 0)
    estimate_j = carried_j + trust * (unmixed_j - carried_j)
    variance_j2 = (1 - trust) * (carried_j2 + trust * (unmixed_j - carried_j) ** 2)
    return np.array([inner_s, inner_end_s, estimate_j - (area_j[2] - area_j[1]), variance_j2])
