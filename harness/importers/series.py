"""Finding the columns that part a table's rows into series. Two series never share a channel."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.tables.columns import classify
from harness.tables.reading import is_number, is_text

MAX_ROWS = 20_000
"""How many of a batch's rows are looked at."""
MIN_ROUNDS = 3
# Devices that are read in turn are stamped within this, and within a share of the period.
MAX_TURN_NS, MAX_TURN_SHARE = 250_000_000, 0.15
# Over a network a turn takes this long. So does a step of a meter that logs only during runs.
MAX_SLOW_TURN_NS = 5 * 10**9
MAX_TURNS = 64
# In one series, few rows share a moment with another.
MAX_SHARED = 0.2
# More equal stamps than this are a fast logger's, unless the values take turns.
MAX_LIKE_DEVICES = 8


def can_be_key(name: str, column: pa.ChunkedArray) -> bool:
    """Return whether a column could name series: words or whole numbers that measure nothing."""
    if is_text(column.type):
        return True
    found = classify(name)
    if not is_number(column.type) or found.quantity.unit or "value" in found.stands_for:
        return False
    return bool(pc.all(pc.equal(pc.floor(column[:100]), column[:100])).as_py())


def rounds_of(t_ns: np.ndarray, max_turn_ns: int = MAX_TURN_NS) -> np.ndarray:
    """Number the moments of sorted stamps. Rows that are a short turn apart share one."""
    steps_ns = np.diff(t_ns)
    turn_ns = 0.0
    if len(steps_ns) >= 3:
        # The period is the step that the rounds have, however many short ones lie between.
        period_ns = np.sort(steps_ns)[-max(1 + (len(t_ns) > 8), len(steps_ns) // MAX_TURNS)]
        turn_ns = min(max_turn_ns, MAX_TURN_SHARE * period_ns)
        # A device's turn comes in every round, whereas an uneven logger's bursts differ.
        sizes = np.bincount(np.append(0, np.cumsum(steps_ns > turn_ns)))
        sizes = sizes[1:-1] if len(sizes) > MIN_ROUNDS + 1 else sizes
        if np.bincount(sizes).max() < 0.7 * len(sizes):
            turn_ns = 0
    return np.append(0, np.cumsum(steps_ns > turn_ns))


def find_keys(
    t_ns: np.ndarray, values: np.ndarray, columns: Mapping[str, pa.ChunkedArray]
) -> list[str] | None:
    """Return the fewest `columns` that part rows into series, or None if rows stay mixed.

    `values` are the readings of one column, or NaN.
    """
    rows = np.argsort(t_ns, kind="stable")[:MAX_ROWS]
    codes = {name: _codes(column.take(rows)) for name, column in columns.items()}
    codes = {name: own for name, own in codes.items() if 0 < own.max() < len(rows) // 2}
    worded = {name for name in codes if is_text(columns[name].type)}
    named = [
        name
        for name in codes
        if "state" not in (meanings := classify(name).stands_for)
        and (name in worded or "series" in meanings)
    ]
    keys: list[str] = []
    series = np.zeros(len(rows), np.int64)
    labels = {n for n in worded if _is_label(t_ns[rows], values[rows], codes[n])}
    named = [name for name in named if name not in labels]
    while key := next((n for n in named if _takes_turns(series, codes[n], n in worded)), None):
        keys.append(key)
        series = _joined(series, codes[key])
    # Any other column is a key only if the rows' times leave no other way.
    for max_turn_ns in (MAX_TURN_NS, MAX_SLOW_TURN_NS):
        more, series = _parting(series, rounds_of(t_ns[rows], max_turn_ns), codes, named)
        keys += more
        order = np.argsort(series, kind="stable")
        each = np.split(rows[order], np.flatnonzero(np.diff(series[order])) + 1)
        filled = (own[~np.isnan(values[own])] for own in each)
        if not any(_is_mixed(t_ns[o], values[o]) or _starts_over(t_ns[np.sort(o)]) for o in filled):
            return [name for name in columns if name in keys]
    return None


def _parting(
    series: np.ndarray, rounds: np.ndarray, codes: dict[str, np.ndarray], named: list[str]
) -> tuple[list[str], np.ndarray]:
    """Return the further keys that give each series one row a round, if any do, and the series."""
    keys: list[str] = []
    parted = series
    if _shared(series, rounds) <= 0.05:
        return keys, series
    while (shared := _shared(parted, rounds)) > 0.02:
        left = {n: _shared(_joined(parted, codes[n]), rounds) for n in codes}
        helping = [n for n in left if left[n] < 0.99 * shared]
        helping = [n for n in helping if n in named or _is_steady(codes[n], rounds)]
        if not helping:
            return [], series
        keys.append(min(helping, key=lambda n: (n not in named, left[n], codes[n].max())))
        parted = _joined(parted, codes[keys[-1]])
    return keys, parted


def _codes(column: pa.ChunkedArray) -> np.ndarray:
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return np.asarray(encoded.indices.to_numpy(), np.int64)


def _joined(series: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.unique(series * (codes.max() + 1) + codes, return_inverse=True)[1]


def _shared(series: np.ndarray, rounds: np.ndarray) -> float:
    """Return the share of rows whose series has an earlier row at the same moment."""
    return 1 - len(np.unique(series * (rounds[-1] + 1) + rounds)) / len(rounds)


def _takes_turns(series: np.ndarray, codes: np.ndarray, is_words: bool) -> bool:
    """Return whether a column's values alternate within the series that are known so far."""
    order = np.argsort(series, kind="stable")
    own = codes[order]
    changes = (np.diff(own) != 0) & (np.diff(series[order]) == 0)
    if changes.sum() < max(MIN_ROUNDS, 0.25 * len(own)):
        return False
    # `cpu` may number processors or hold their load. Only the first comes round in order.
    return _comes_round(own) or bool(is_words and len(own) >= MIN_ROUNDS * (own.max() + 1))


def _is_label(t_ns: np.ndarray, values: np.ndarray, codes: np.ndarray) -> bool:
    """Return whether a column's words fall by chance on the evenly spaced rows of one series.

    Devices that take turns come round on a beat, or else their readings tell them apart.
    """
    steps_ns = np.diff(t_ns)
    if np.mean(np.abs(steps_ns - np.median(steps_ns)) < 0.25 * np.median(steps_ns)) < 0.8:
        return False
    order = np.argsort(codes, kind="stable")
    is_same = np.diff(codes[order]) == 0
    waits = np.diff(order)[is_same]
    usual = (len(codes) / np.bincount(codes))[codes[order][1:][is_same]]
    if np.mean(np.abs(waits / usual - 1) > 0.4) < 0.1 or _comes_round(codes):
        return False
    own_moves, moves = np.abs(np.diff(values[order]))[is_same], np.abs(np.diff(values))
    return bool(np.nansum(own_moves) / len(own_moves) >= 0.7 * np.nansum(moves) / len(moves))


def _comes_round(codes: np.ndarray) -> bool:
    """Return whether the values come again and again in one order."""
    count = int(codes.max()) + 1
    return bool(np.mean(codes[count:] == codes[:-count]) > 0.8)


def _is_steady(codes: np.ndarray, rounds: np.ndarray) -> bool:
    """Return whether each value stays for many rounds on end, as a reading's would not."""
    present = len(np.unique(codes * (rounds[-1] + 1) + rounds))
    firsts, lasts = (np.unique(own, return_index=True)[1] for own in (codes, codes[::-1]))
    spans = rounds[::-1][lasts] - rounds[firsts] + 1
    return bool(present >= 0.8 * spans.sum() and spans.mean() > rounds[-1] / 2)


def _is_mixed(t_ns: np.ndarray, values: np.ndarray) -> bool:
    """Return whether rows, in order of time, are of several series."""
    if len(t_ns) < 2:
        return False
    rounds = rounds_of(t_ns)
    sizes = np.bincount(rounds)
    # A row that was written twice is one reading.
    copies = ((np.diff(t_ns) == 0) & (np.diff(values) == 0)).sum()
    extra = len(t_ns) - len(sizes)
    if len(sizes) == 1:
        return bool(extra > copies)
    if extra < max(2, MAX_SHARED * len(t_ns)) or extra - copies < MAX_SHARED * len(t_ns) / 2:
        return _alternates(values, rounds_of(t_ns, MAX_SLOW_TURN_NS))
    if _alternates(values, rounds):
        return True
    count, steps_ns = int(np.median(sizes)), np.diff(np.unique(t_ns))
    if len(steps_ns) >= len(sizes):  # each row has its own stamp
        return bool(count <= MAX_LIKE_DEVICES or np.median(steps_ns) < 0.002 * steps_ns.max())
    # A clock that ticks more slowly than the logger reads also gives equal stamps.
    tick_ns = np.median(steps_ns)
    if tick_ns not in (60e9, *(10.0**digits for digits in range(10))) or (steps_ns % tick_ns).any():
        return True
    inner = sizes[1:-1]
    if count > MAX_LIKE_DEVICES or not len(inner) or (inner != count).mean() > 0.02:
        return False
    moves, within = np.abs(np.diff(values)), np.diff(rounds) == 0
    is_smooth = moves.mean() < 0.85 * np.abs(values[count:] - values[:-count]).mean()
    return not (is_smooth and moves[within].mean() > 0.5 * moves[~within].mean())


def _alternates(values: np.ndarray, rounds: np.ndarray) -> bool:
    """Return whether readings are more like those a round before than like the row above."""
    sizes = np.bincount(rounds)
    rows = np.flatnonzero(np.diff(rounds) == 0) + 1
    rows = rows[(rounds[rows] > 0) & (sizes[rounds[rows]] == sizes[rounds[rows] - 1])]
    if len(rows) < max(MIN_ROUNDS, MAX_SHARED * len(values) / 2):
        return False
    a_round_apart = np.abs(values[rows] - values[rows - sizes[rounds[rows]]])
    # Repeated runs are alike too, but most of their rows are like their neighbours.
    a_row_apart = np.abs(values[rows] - values[rows - 1])
    return bool(
        a_round_apart.mean() < 0.4 * a_row_apart.mean()
        and np.quantile(a_row_apart, 0.9) > 0.05 * np.abs(values).mean()
    )


def _starts_over(t_ns: np.ndarray) -> bool:
    """Return whether long stretches of rows, as the file has them, cover the same time."""
    backs = np.flatnonzero(np.diff(t_ns) < 0) + 1
    if not 0 < len(backs) < len(t_ns) / 10:
        return False
    return bool(sum(np.ptp(own) for own in np.split(t_ns, backs)) > 1.7 * np.ptp(t_ns))
