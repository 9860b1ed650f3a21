"""What readings are judged by: the meter's own habits, and what is known of the node's load."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from harness.core.arrays import Floats, Indices, Mask

MIN_CHANGES = 12
MAX_REFRESH_S = 65.0
MIN_RETURN_SHARE = 0.7
# A step is a resolution only if it is at most this share of the readings. A larger one is a load.
MAX_STEP_SHARE = 0.15
MAX_STEPS_BETWEEN = 20
MIN_LEVELS = 5
# A noisy meter repeats itself at most this often, and turns about at least this often.
MAX_NOISY_REPEATS, MIN_NOISY_TURNS = 0.4, 0.08
MIN_HOLDS = 8
# A larger turn than this share of the reading is a brief load.
MAX_NOISE_SHARE = 0.1
# A sensor that reads this is warmer than a server room, and one that falls by this has cooled.
HOT_C, COOLED_C = 35.0, 2.0
PULSE = 0
"""The kind of the changes of load in a sync pattern."""


class LoadChanges(NamedTuple):
    """The moments at which a node is known to have started or stopped working, in order."""

    time_s: Floats
    direction: Indices
    """1 where work starts, -1 where it ends, and 0 from one kind of work to another."""
    kind: Indices
    """Changes of one kind start or end the same work, so they should look alike."""


class Witness(NamedTuple):
    """Another view of the node's load: a value for each reading that is being judged."""

    values: Floats
    unit: str


@dataclass(frozen=True)
class Load:
    """What is known of the node's load. All times are those of the meter's stamps."""

    running: Callable[[Floats], Mask] = lambda stamp_s: np.ones(len(stamp_s), dtype=bool)
    """Tells at which stamps the node is known to have been switched on."""
    changes: LoadChanges = field(
        default_factory=lambda: LoadChanges(np.empty(0), np.empty(0, int), np.empty(0, int))
    )
    margin_s: float = 0.0
    """A reading this far from a change of load is wholly on one side of it."""
    witnesses: Callable[[Floats], Iterable[Witness]] = lambda _: ()
    window_s: float = 0.0
    """The time that a reading averages over."""
    doubt_s: float = 0.0
    """How far the changes may be from where they are placed."""
    temperatures_c: Callable[[Floats], Iterable[Floats]] = lambda _: ()
    """Gives each of the node's temperatures at these stamps."""

    def was_on(self, stamp_s: Floats, firsts: Indices, lasts: Indices, powered: Mask) -> Mask:
        """Tell whether the node ran in each stretch of rows. The `powered` rows show power.

        A node that is switched off cools, or its sensors fall silent. So it ran if, by the end of
        the stretch, every sensor that is hot while it draws power is still as hot.
        """
        running = np.append(0, np.cumsum(self.running(stamp_s)))
        is_on: Mask = running[lasts + 1] > running[firsts]
        if is_on.all():
            return is_on
        stayed_hot = []
        for celsius in self.temperatures_c(stamp_s):
            usual_c = celsius[powered & np.isfinite(celsius)]
            if len(usual_c) and np.median(usual_c) >= HOT_C:
                is_hot = celsius >= np.quantile(usual_c, 0.05) - COOLED_C
                hot, late = np.append(0, np.cumsum(is_hot)), (firsts + lasts + 1) // 2
                stayed_hot.append(hot[lasts + 1] - hot[late] > (lasts + 1 - late) / 2)
        return is_on | np.all(stayed_hot, axis=0) if stayed_hot else is_on


@dataclass(frozen=True)
class Habits:
    """How a channel reads when it is sound. All but `rows_per_reading` are in watts."""

    low_w: float
    usual_w: float
    high_w: float
    """The highest level that it keeps up for three readings."""
    step_w: float
    """Its resolution; 0 if that cannot be told."""
    rows_per_reading: int
    """Above 1 if it is polled faster than it renews its value."""


def refresh_period_s(stamp_s: Floats, values: Floats, period_s: float) -> float:
    """Return how often a meter that is polled too fast renews its value; 0 if it is not.

    Such a meter changes on a beat of its own and hardly ever sooner, whereas a fresh one with
    coarse steps sometimes changes twice in a row.
    """
    changes = np.flatnonzero(np.diff(values)) + 1
    holds_s = np.diff(stamp_s[changes])
    if len(holds_s) < MIN_CHANGES or len(np.unique(values[changes])) < MIN_CHANGES / 2:
        return 0.0
    # A quiet meter that returns to one value after each change shows runs, evenly spaced or not.
    alternate = (values[changes[::2]], values[changes[1::2]])
    if any(np.mean(levels == np.median(levels)) >= MIN_RETURN_SHARE for levels in alternate):
        return 0.0
    shortest_s = float(np.quantile(holds_s, 0.1))
    on_beat = holds_s[holds_s < shortest_s + min(1.5 * period_s, 0.75 * shortest_s)]
    if not 1.5 * period_s < shortest_s < MAX_REFRESH_S or len(on_beat) < 0.5 * len(holds_s):
        return 0.0
    return float(on_beat.mean())


def resolution(values: Floats) -> float | None:
    """Return the largest step of which all differences are multiples, if that can be told."""
    levels = np.unique(values)
    if len(levels) < 2:
        return None
    gaps = np.diff(levels)
    for parts in range(1, MAX_STEPS_BETWEEN + 1):
        steps = gaps / gaps.min() * parts
        if np.abs(steps - steps.round()).max() < 0.01:
            step = float(f"{gaps.min() / parts:.4g}")
            is_fine = step <= MAX_STEP_SHARE * abs(np.median(levels))
            return step if is_fine or len(levels) >= MIN_LEVELS else None
    return None


def holds_of(values: Floats) -> tuple[Indices, Indices]:
    """Return the first row and the length of each stretch of equal values."""
    firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return firsts, np.diff(firsts, append=len(values))


def jitters(levels: Floats, step: float) -> Mask:
    """Mark the levels that lie above both of their neighbours, or below, by more than rounding."""
    changes = np.diff(levels)
    turns = np.zeros(len(levels), dtype=bool)
    smaller = np.minimum(np.abs(changes[1:]), np.abs(changes[:-1]))
    turns[1:-1] = ((changes[1:] > 0) != (changes[:-1] > 0)) & (smaller > 1.5 * step)
    turns[1:-1] &= smaller < MAX_NOISE_SHARE * np.abs(levels[1:-1])
    return turns


def is_noisy(repeats: Indices, turns: Indices, holds: Indices) -> Mask:
    """Return whether readings scatter too much to hold still, from counts of their holds."""
    is_told = np.greater(holds, MIN_HOLDS)
    return is_told & (repeats <= MAX_NOISY_REPEATS * holds) & (turns >= MIN_NOISY_TURNS * holds)


def sustained(values: Floats, rows: int) -> Floats:
    """Return the least value of each `rows` in a row."""
    covered = 1
    while covered < rows and len(values) > 1:
        shift = min(covered, rows - covered, len(values) - 1)
        values, covered = np.minimum(values[shift:], values[:-shift]), covered + shift
    return values
