"""What the order of a table's rows tells of times that could mean several moments."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

HOUR_NS = 3600 * 10**9
DAY_NS = 24 * HOUR_NS
MIN_RATE_ROWS = 10

KeyColumns = Sequence[pa.ChunkedArray]
"""The columns that part a table into series, each of which is in order of time."""


def nearest_moment(time_of_day_ns: int, stamps_ns: Sequence[int]) -> int:
    """Return the moment with this time of day that is nearest to one of the stamps."""
    steps_ns = [(time_of_day_ns - t_ns + DAY_NS // 2) % DAY_NS - DAY_NS // 2 for t_ns in stamps_ns]
    step_ns, t_ns = min(zip(steps_ns, stamps_ns, strict=True), key=lambda pair: abs(pair[0]))
    return t_ns + step_ns


def each_series(series: KeyColumns, count: int) -> Iterator[tuple[tuple[object, ...], np.ndarray]]:
    """Yield each series' key, and its rows in their order."""
    if not count:
        return
    if not series:
        yield (), np.arange(count)
        return
    keys = [f"key{number}" for number in range(len(series))]
    table = pa.table([*series, pa.array(np.arange(count))], [*keys, "row"])
    groups = table.group_by(keys, use_threads=False).aggregate([("row", "list")])
    values = zip(*(groups[key].to_pylist() for key in keys), strict=True)
    for key, rows in zip(values, groups["row_list"], strict=True):
        yield key, rows.values.to_numpy()


def direction_of(stamps: np.ndarray) -> int:
    """Return -1 for a series that has its newest row first, and 1 for any other."""
    return -1 if np.sign(np.diff(stamps[:1000])).sum() < -2 else 1


def unfold(early: np.ndarray, late: np.ndarray, before_ns: int | None) -> np.ndarray | None:
    """Choose between the two meanings of each time in an hour that happens twice.

    The rows after the series turns back are of the other hour. Return None if their order does
    not settle it. `before_ns` is the series' last stamp in an earlier batch.
    """
    twice = np.flatnonzero(early != late)
    if not len(twice):
        return early
    direction = direction_of(early)
    first, second = (early, late)[::direction]
    result = np.array(first)
    for rows in np.split(twice, np.flatnonzero(np.abs(np.diff(early[twice])) > DAY_NS) + 1):
        shift_ns = late[rows[0]] - early[rows[0]]
        previous_ns = result[rows[0] - 1] if rows[0] else before_ns
        steps = direction * np.diff(first[rows], prepend=previous_ns or first[rows[0]])
        turns = steps < -shift_ns // 4
        if len(rows) == 2 and not steps[1]:  # one row an hour
            turns[1] = True
        if turns.sum() > 1 or (not turns.any() and _is_doubled(early, rows)):
            return None
        turned = np.cumsum(turns) > 0
        if previous_ns is None and not turns.any() and rows[-1] + 1 < len(early):
            turned[:] = True  # it begins in the hour and leaves it, so that was the last one
        result[rows[turned]] = second[rows[turned]]
    return result


def _is_doubled(stamps: np.ndarray, rows: np.ndarray) -> bool:
    """Return whether these rows lie twice as densely as the others, as sorting both hours gives."""
    sides = (stamps[: rows[0]][-1000:], stamps[rows[-1] + 1 :][:1000])
    usual_ns = [np.ptp(side) / (len(side) - 1) for side in sides if len(side) >= MIN_RATE_ROWS]
    if len(rows) < MIN_RATE_ROWS or not usual_ns:
        return False
    return bool(np.ptp(stamps[rows]) / (len(rows) - 1) < 0.6 * min(usual_ns))
