"""Fewer readings that still show every peak, dip and gap."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.arrays import Floats, Indices


@dataclass(frozen=True)
class Line:
    time_s: Floats
    values: Floats
    """NaN breaks the line at a gap."""
    gaps_s: Floats
    """The start and end of each gap that is drawn."""
    missing_s: float
    """The length of all gaps."""
    thinned: bool


def shares(counts: Sequence[int], budget: int) -> list[int]:
    """Share out points equally; what a short series does not need goes to the longer ones."""
    given = [0] * len(counts)
    for done, index in enumerate(sorted(range(len(counts)), key=counts.__getitem__)):
        given[index] = min(counts[index], budget // (len(counts) - done))
        budget -= given[index]
    return given


def extremes(values: Floats, stride: int) -> Indices:
    """Return the first, the last, and the lowest and highest of each `stride` values."""
    if stride <= 2:
        return np.arange(len(values))
    groups = np.pad(values, (0, -len(values) % stride), mode="edge").reshape(-1, stride)
    starts = np.arange(len(groups)) * stride
    ends = np.array([0, len(values) - 1])
    return np.unique(np.concatenate([starts + groups.argmin(1), starts + groups.argmax(1), ends]))


def thin(pieces: Iterable[tuple[Floats, Floats]], count: int, limit: int, gap_s: float) -> Line:
    """Join consecutive pieces of times and values, `count` in all, into about `limit` points."""
    stride = math.ceil(2 * count / max(limit, 2))
    times, kept, gaps = [np.empty(0)], [np.empty(0)], [np.empty((0, 4))]
    last = np.empty((2, 0))
    for piece in pieces:
        # The last reading before a piece comes along, in case a gap lies between them.
        time_s, values = np.concatenate([last, np.compress(np.isfinite(piece[1]), piece, 1)], 1)
        if len(values) > last.size // 2:
            before = np.flatnonzero(np.diff(time_s) > gap_s)
            sides = [time_s[before], time_s[before + 1], values[before], values[before + 1]]
            gaps.append(np.column_stack(sides))
            chosen = extremes(values, stride)[last.size // 2 :]
            times.append(time_s[chosen])
            kept.append(values[chosen])
            last = np.array([time_s[-1:], values[-1:]])
    found = np.concatenate(gaps)
    lengths_s = found[:, 1] - found[:, 0]
    found = found[np.sort(np.argsort(-lengths_s, kind="stable")[: max(limit // 20, 10)])]
    if stride > 2:  # a line goes right up to its gap
        times.append(found[:, :2].ravel())
        kept.append(found[:, 2:].ravel())
    time_s = np.concatenate([*times, found[:, :2].mean(axis=1)])
    values = np.concatenate([*kept, np.full(len(found), np.nan)])
    order = np.argsort(time_s, kind="stable")
    return Line(time_s[order], values[order], found[:, :2], float(lengths_s.sum()), stride > 2)
