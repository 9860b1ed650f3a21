"""Energy between two moments, from all of a channel's readings and never across a gap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.core.arrays import Floats, Mask
from harness.core.judge.evidence import holds_of
from harness.dataset.signals.cells import Cells
from harness.dataset.signals.signal import LOST_PERIODS, Signal, chunks

Z_95 = 1.96
# How far a load, or its timing, is taken to stray next to an edge, where one reading cannot tell.
INSIDE_SHARE = 0.07
OUTSIDE_SHARE = 0.015
TIMING_PERIODS = 0.01
# And how far, as a share of the power, where the readings stop just short of the edge.
BLIND_SHARE = 0.15
# How long after its start a program is taken to load the node, where no reading tells.
START_UP_S = 0.08
# Faster than this, a supply's capacitors leave nothing unseen between two readings.
MIN_NOISY_PERIOD_S = 0.005
# A reading is at times its own median, so it strays less from that than from the truth.
MEDIAN_FACTOR = 1.1
# The error of rounding, as a standard deviation whose 95% interval holds 95% of such errors,
ROUNDING_STEPS = 0.25
# and the variance of the readings, in steps, at which noise has evened most of it out.
DITHER_STEPS2 = 0.15
# How much of a coarse counter's step stays unknown, where an edge lies between two.
BETWEEN_STEPS = 0.5
# More than a meter with a right clock lags.
FAR_OFF_S = 3.0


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
    inner_changes_j2: Floats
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
    """Return the energy of each span, with its uncertainty."""
    doubt_s = signal.doubt_s
    if not 0 < doubt_s < math.inf:
        energy = _as_stamped(signal, start_s, end_s)
        usable = 1 if doubt_s == 0 else np.nan
        return energy._replace(energy_j=usable * energy.energy_j)
    # The readings next to an edge do not tell what so large an error of timing would do.
    shifts_s = np.array([[0], [-1], [-0.5], [0.5], [1]]) * doubt_s
    shifted = _as_stamped(signal, (start_s + shifts_s).ravel(), (end_s + shifts_s).ravel())
    energies_j = shifted.energy_j.reshape(len(shifts_s), -1)
    timing_j = np.fmax.reduce(np.abs(energies_j - energies_j[0]))
    energy = Energy._make(values[: len(start_s)] for values in shifted)
    energy = energy._replace(uncertainty_j=np.maximum(energy.uncertainty_j, timing_j))
    if doubt_s < max(FAR_OFF_S, 2 * signal.spacing_s):
        return energy
    # The span may truly lie in a gap of the log, and then nothing bounds its energy.
    first_s, last_s = signal.span_s
    in_log = (start_s + shifts_s >= first_s) & (end_s + shifts_s <= last_s)
    gap = energy.gap | (shifted.gap.reshape(in_log.shape) & in_log).any(axis=0)
    energy_j, uncertainty_j = np.where(gap, np.nan, [energy.energy_j, energy.uncertainty_j])
    return Energy(energy_j, uncertainty_j, energy.coverage, gap)


def _as_stamped(signal: Signal, start_s: Floats, end_s: Floats) -> Energy:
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
    noise_j2 = np.maximum(closing.inner_noise_j2 - opening.inner_noise_j2, 0)
    changes_j2 = np.maximum(closing.inner_changes_j2 - opening.inner_changes_j2, 0)
    variance_j2 = noise_j2 + changes_j2 + opening.variance_j2 + closing.variance_j2
    if (
        step := max(signal.channel.step or 0, signal.raw.step)
    ) and signal.channel.kind != "counter":
        # Rounding errors add up over a steady load, unless noise scatters the readings.
        inner_s = np.maximum(closing.inner_s - opening.inner_s, signal.spacing_s)
        scatter = noise_j2 / (inner_s * signal.spacing_s) / step**2
        variance_j2 += (ROUNDING_STEPS * step * duration_s) ** 2 * np.exp(-scatter / DITHER_STEPS2)
    elif step:
        # It shows a step up to one reading after it has counted it.
        counted_j = np.minimum(
            step, np.abs(energy_j) / duration_s.clip(1e-9) * signal.channel.period_s
        )
        variance_j2 += np.maximum(counted_j, BETWEEN_STEPS * step) ** 2 / 6
    # A node cannot give energy back, so its meter is wired backwards.
    gap |= inside & (energy_j < 0) & (duration_s > 0)
    usable = np.where(inside & ~gap & (duration_s > 0), 1, np.nan)
    return Energy(energy_j * usable, Z_95 * np.sqrt(variance_j2) * usable, coverage, gap)


def _slack_s(signal: Signal) -> float:
    """How far a window may jut out of a span and still count as inside."""
    return 0.05 * signal.nominal_window_s - min(signal.uncertainty_s, signal.spacing_s / 4) + 1e-6


def _edges(signal: Signal, start_s: Floats, end_s: Floats) -> tuple[Edge, Edge]:
    """Walk the channel a chunk at a time, carrying the running totals."""
    found = np.full((2, len(Edge._fields), len(start_s)), np.nan)
    carried = np.zeros(5)
    first_s, last_s = start_s.min(initial=np.inf), end_s.max(initial=-np.inf)
    for low_s, high_s in chunks([signal]):
        bounds_s = np.array([max(low_s, first_s), min(high_s, last_s)])
        if bounds_s[0] > bounds_s[1]:
            continue
        cells = signal.cells(*bounds_s)
        weights = (cells.values, _seen(signal, cells), 1.0, *_noise(signal, cells))
        here = [(at_s >= low_s) & (at_s < high_s) for at_s in (start_s, end_s)]
        starts_s, ends_s = start_s[here[0]], end_s[here[1]]
        opening = _opening(signal, cells.around(starts_s, signal.context_s), starts_s)
        closing = _opening(signal, cells.around(ends_s, signal.context_s).mirrored(), -ends_s)
        closing[:2] *= -1
        # The change into the first inner cell is the edge itself, which `_opening` accounts for.
        second_s = opening[0] + signal.spacing_s
        moments = [bounds_s, starts_s, opening[0], ends_s, closing[0], second_s]
        totals = np.array(cells.integrals(np.concatenate(moments), *weights))
        totals += (carried - totals[:, 0])[:, None]
        bounds, *parts = np.split(totals, np.cumsum([len(m) for m in moments])[:-1], axis=1)
        carried = bounds[:, 1]
        parts[1][-1] = parts[-1][-1]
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


def _noise(signal: Signal, cells: Cells) -> tuple[Floats | float, Floats | float]:
    """Return two variances a second: of readings that stand out, and of changes that go unseen.

    A reading that stands out from those around it may be noise, a glitch, or a brief load.
    """
    if len(cells.values) < 3 or signal.spacing_s < MIN_NOISY_PERIOD_S:
        return 0.0, 0.0
    # A running median follows a change between two levels, which a mean would take for noise.
    padded = np.pad(cells.values, 2, mode="reflect")
    a, b, c, d, e = (padded[first:][: len(cells.values)] for first in range(5))
    low = np.maximum(np.minimum(a, b), np.minimum(d, e))
    high = np.minimum(np.maximum(a, b), np.maximum(d, e))
    median_w = np.clip(c, np.minimum(low, high), np.maximum(low, high))
    scatter_w2: Floats = (c - median_w) ** 2
    # A few equal readings may be one, from a meter that is polled faster than it renews.
    firsts, lengths = holds_of(c)
    rises, falls = np.diff(c[firsts])[:-1], -np.diff(c[firsts])[1:]
    brief = np.flatnonzero((rises * falls > 0) & np.isin(lengths[1:-1], (3, 4)))
    excess_w = np.minimum(np.abs(rises), np.abs(falls))[brief]
    scatter_w2[firsts[brief + 1]] += (excess_w * lengths[brief + 1]) ** 2 * (
        excess_w > 1.5 * signal.raw.step
    )
    if signal.channel.kind == "counter":  # what rounding takes from one rise, it gives to the next
        scatter_w2 = (scatter_w2 - (signal.raw.step / cells.width_s) ** 2).clip(0)
    noise = MEDIAN_FACTOR * scatter_w2 * np.maximum(cells.width_s, signal.nominal_window_s)
    if (unseen := 1 - signal.nominal_window_s / signal.spacing_s) < 0.05:
        return noise, 0.0
    # A change may lie anywhere in the time between two windows. It is put on the cell after it.
    changes_w2 = np.diff(median_w, prepend=median_w[0]) ** 2
    return noise, changes_w2 * unseen**2 / 12 * cells.width_s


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
    is_hole = known_s[2] - known_s[0] <= inner_s - outer_s - 1e-4
    mixed &= ~is_hole

    inside_w, outside_w = cells.values[inside], cells.values[outside]
    carried_j = inside_w * (inner_s - at_s)
    unmixed_j = area_j[2] - area_j[0] - outside_w * (at_s - outer_s)
    step_w2 = (inside_w - outside_w) ** 2
    inside_w2 = (cells.values[(inside + 1).clip(max=count - 1)] - inside_w) ** 2 / 2
    outside_w2 = (cells.values[(outside - 1).clip(min=0)] - outside_w) ** 2 / 2
    unseen_s = max(signal.spacing_s - signal.nominal_window_s, 0)
    timing_s2 = (signal.uncertainty_s / Z_95) ** 2 + (TIMING_PERIODS * signal.spacing_s) ** 2
    carried_j2 = (inside_w2 + INSIDE_SHARE**2 * step_w2) * (inner_s - at_s) ** 2
    carried_j2 += step_w2 * np.minimum(START_UP_S, (cells.start_s[inside] - at_s).clip(0) / 4) ** 2
    unmixed_j2 = (outside_w2 + OUTSIDE_SHARE**2 * step_w2) * (at_s - outer_s) ** 2
    unmixed_j2 += step_w2 * (timing_s2 + unseen_s**2 / 12)
    blind_s = (inner_s - at_s).clip(0) * (is_hole | (outside == inside))
    carried_j2 += (BLIND_SHARE * inside_w * blind_s) ** 2
    trust = np.where(mixed, carried_j2 / (carried_j2 + unmixed_j2 + 1e-300), 0)
    estimate_j = carried_j + trust * (unmixed_j - carried_j)
    variance_j2 = (1 - trust) * (carried_j2 + trust * (unmixed_j - carried_j) ** 2)
    # Mixed readings lie between the two loads. What lies beyond them may be a glitch.
    mixed_j, mixed_s = area_j[2] - area_j[0], inner_s - outer_s
    bounds_j = np.sort([inside_w * mixed_s, outside_w * mixed_s], axis=0)
    variance_j2 += mixed * (mixed_j - mixed_j.clip(*bounds_j)) ** 2 / 2
    return np.array([inner_s, inner_end_s, estimate_j - (area_j[2] - area_j[1]), variance_j2])
