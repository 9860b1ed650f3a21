"""Finding where a clock stepped between runs, so that each side can be aligned by itself.

Each edge of the runs may have a lag of its own. The likeliest path through those lags is found,
in which every change of lag has a price, and the meter's time never runs backwards.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.core.arrays import Floats, Indices
from harness.dataset.align.lag_search import LagSearch
from harness.dataset.align.response import Response, spread

MAX_EDGES = 1000
# Steps are searched up to this many times the meter's scale, and among the likeliest offsets.
REACH_SCALES = 150
MAX_CENTRES, MAX_GAPS = 4, 4
# The price of a step, and of one that the stamps show as a gap of the same length.
STEP_NATS, GAP_STEP_NATS = 5.5, 2.0
# The evidence that a side needs where the meter has many other jumps.
SIDE_NATS = 8.0
# An edge counts for this much at most, so that only edges which are missing can pay for a step.
MAX_EDGE_NATS = 2.5
# An edge's lag is known if it leads any other by this much.
MIN_LEAD_NATS = 1.5
# Steps are believed if this share of the edges then shows, and of the meter's jumps are edges.
MIN_SHOWN_SHARE, MIN_EXPLAINED_SHARE = 0.75, 0.6


class Side(NamedTuple):
    """The edges between two steps of a clock."""

    edges: Indices
    """Those that the meter shows, and that surely belong to it."""
    response: Response
    gap_s: tuple[float, float] | None
    """The stamps around the step before it, where the log shows that as a gap."""


class _Gap(NamedTuple):
    start_s: float
    end_s: float
    lost_s: float


def find_sides(found: LagSearch) -> list[Side] | None:
    """Return the sides that can be placed in a recording in which a clock stepped, or else None."""
    main = max(found.offsets, key=lambda offset: offset.shown)
    edges = spread(len(found.edges.time_s), MAX_EDGES)
    edges = edges[found.edges.direction[edges] != 0]
    if main.shown < 1.5 or len(edges) < 4 or (found.nats_at(main.response)[edges] > 0).all():
        return None
    gaps = _widest_gaps(found)
    shifts_s = _shifts_s(found, main.response, gaps)
    edges_s, direction = (
        main.response.to_stamp(found.edges.time_s[edges]),
        found.edges.direction[edges],
    )
    # One row an edge, and one column a shift. An edge shows at a lag if it does at one next to it.
    nudges_s = np.array([-0.3, 0, 0.3])[:, None, None] * found.scale_s
    full = found.jumps.at(edges_s + shifts_s[:, None] + nudges_s, direction).mean(axis=0).T
    nats = np.minimum(full, MAX_EDGE_NATS) + 1e-3 * full
    forward = _best_totals(nats, edges_s, shifts_s, gaps, found.scale_s)
    if forward[-1].max() < nats.sum(axis=0).max() + 1e-6:
        return None
    mirrored = [_Gap(-gap.end_s, -gap.start_s, gap.lost_s) for gap in gaps]
    backward = _best_totals(
        nats[::-1, ::-1], -edges_s[::-1], -shifts_s[::-1], mirrored, found.scale_s
    )
    through = forward + backward[::-1, ::-1] - nats
    path = through.argmax(axis=1)
    rivals = np.abs(shifts_s - shifts_s[path][:, None]) > 2 * found.scale_s + 0.5
    leads = through.max(axis=1) - np.where(rivals, through, -np.inf).max(axis=1)
    shown = np.flatnonzero(nats[np.arange(len(edges)), path] > 0)
    cuts = np.flatnonzero(np.abs(np.diff(shifts_s[path[shown]])) > found.scale_s / 2) + 1
    # A program that starts late moves only its start, and a clock moves its end too.
    groups = [rows for rows in np.split(shown, cuts) if len(set(direction[rows])) == 2]
    # Where the load has many jumps of its own, or only noise, any two edges fit somewhere.
    clear = len(found.jumps.clear_s)
    if min(len(shown), clear) < MIN_EXPLAINED_SHARE * max(len(shown), clear):
        groups = [rows for rows in groups if full[rows, path[rows]].sum() >= SIDE_NATS]
    covered = found.jumps.covers(edges_s + shifts_s[path]).sum()
    if len({path[rows[0]] for rows in groups}) < 2 or len(shown) < MIN_SHOWN_SHARE * covered:
        return None
    if forward[-1].max() < 0 or len(shown) < MIN_SHOWN_SHARE * min(len(edges), clear) / 2:
        return None
    sure = [(rows[leads[rows] >= MIN_LEAD_NATS], float(shifts_s[path[rows[0]]])) for rows in groups]
    return list(_sides(found, main.response, [(edges[r], s) for r, s in sure if len(r)], gaps))


def stray_ends_s(found: LagSearch, response: Response) -> tuple[float | None, float | None]:
    """Return the stamps that part a misplaced first or last run from the rest, if there is one.

    A program that starts late or ends early leaves the node at rest outside its run. Here the
    node is at work on both sides of an edge, while all edges of the other runs show.
    """
    edges = found.edges.only(found.edges.direction != 0)
    meter, stamp_s = found.meter, response.to_stamp(edges.time_s)
    nats = found.jumps.at(stamp_s, edges.direction)
    if len(stamp_s) < 4:
        return None, None
    reach_s = found.scale_s + response.window_s / 2
    rest, work = (
        np.interp(stamp_s + side * edges.direction * reach_s, meter.stamp_s, meter.values)
        for side in (-1, 1)
    )
    idle, rise = np.median(rest), np.quantile(work - rest, 0.35)
    is_stray = (nats < 0) & (rest > idle + rise / 2) & (rise > 0) & (work > idle + rise / 2)
    first_s = last_s = None
    # Or else neither of its edges shows, and the meter jumps where no other run is.
    jumps_s = found.jumps.clear_s
    is_stray[0] |= (nats[:2] <= 0).all() and (jumps_s < stamp_s[2] - 2 * reach_s).any()
    is_stray[-1] |= (nats[-2:] <= 0).all() and (jumps_s > stamp_s[-3] + 2 * reach_s).any()
    is_stray[:2] &= (nats[:2] < 0).any()
    is_stray[-2:] &= (nats[-2:] < 0).any()
    if is_stray[:2].any() and (nats[2:] >= 0).all():
        first_s = float(max(stamp_s[2] - 4 * reach_s, (stamp_s[1] + stamp_s[2]) / 2))
    if is_stray[-2:].any() and (nats[:-2] >= 0).all():
        last_s = float(min(stamp_s[-3] + 4 * reach_s, (stamp_s[-3] + stamp_s[-2]) / 2))
    return first_s, last_s


def _widest_gaps(found: LagSearch) -> list[_Gap]:
    stamp_s, period_s = found.meter.stamp_s, found.meter.period_s
    lost_s = np.diff(stamp_s) - period_s
    rows = [row for row in np.argsort(lost_s)[-MAX_GAPS:] if lost_s[row] > 1.25 * found.scale_s]
    return [_Gap(stamp_s[row], stamp_s[row + 1], lost_s[row]) for row in rows]


def _shifts_s(found: LagSearch, main: Response, gaps: list[_Gap]) -> Floats:
    step_s = found.scale_s / 3
    # Evenly spaced runs leave it open which offset is one side's, so each likely one is searched.
    likely = sorted(found.offsets, key=lambda offset: -offset.shown)
    centres_s = [o.response.about(main.pivot_s).middle_s - main.middle_s for o in likely]
    centres_s += [sign * gap.lost_s for gap in gaps for sign in (-1, 1)]
    centres = np.rint(np.array(centres_s) / step_s)[:, None]
    wide = centres[:MAX_CENTRES] + np.arange(-3 * REACH_SCALES, 3 * REACH_SCALES + 1)
    shifts_s: Floats = np.union1d(wide, centres + np.arange(-4, 5)) * step_s
    return shifts_s


def _best_totals(
    nats: Floats, edges_s: Floats, shifts_s: Floats, gaps: list[_Gap], scale_s: float
) -> Floats:
    """Return the evidence of the best path that reaches each edge at each shift (Viterbi)."""
    totals = nats.copy()
    for edge in range(1, len(edges_s)):
        before, apart_s = totals[edge - 1], edges_s[edge] - edges_s[edge - 1]
        earlier = np.searchsorted(shifts_s, shifts_s + apart_s - scale_s / 2) - 1
        stepped = np.where(earlier >= 0, np.maximum.accumulate(before)[earlier], -np.inf)
        best = np.maximum(before, stepped - STEP_NATS)
        for gap in gaps:
            # A counter loses the reading after a gap, which makes the gap look longer.
            for lost_s in (gap.lost_s, gap.lost_s - scale_s):
                source = np.searchsorted(shifts_s, shifts_s - lost_s - scale_s / 6)
                source = source.clip(max=len(shifts_s) - 1)
                fits = np.abs(shifts_s[source] + lost_s - shifts_s) < scale_s / 3
                fits &= edges_s[edge - 1] + shifts_s[source] < gap.start_s + scale_s
                fits &= edges_s[edge] + shifts_s > gap.end_s - scale_s
                best = np.maximum(best, np.where(fits, before[source] - GAP_STEP_NATS, -np.inf))
        totals[edge] += best
    return totals


def _sides(
    found: LagSearch, main: Response, groups: list[tuple[Indices, float]], gaps: list[_Gap]
) -> Iterator[Side]:
    earlier_s, last_s = 0.0, np.inf
    for edges, shift_s in groups:
        response = replace(main, middle_s=main.middle_s + shift_s)
        first_s, next_last_s = response.to_stamp(found.edges.time_s[edges[[0, -1]]])
        shown = [
            (gap.start_s, gap.end_s)
            for gap in gaps
            if abs(gap.lost_s - (shift_s - earlier_s)) < 1.5 * found.scale_s
            and last_s - found.scale_s < gap.start_s < gap.end_s < first_s + found.scale_s
        ]
        yield Side(edges, response, shown[0] if len(shown) == 1 else None)
        earlier_s, last_s = shift_s, next_last_s
