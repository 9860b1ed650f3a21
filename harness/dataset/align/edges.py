"""The moments at which a node's load changed, according to its runs and sync patterns."""

import re
from typing import NamedTuple, Self

import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.core.journal import SYNC_PHASES
from harness.core.judge.evidence import PULSE, LoadChanges
from harness.dataset.schedule import Schedule

# A phase or a workload of such a name loads nothing.
RESTING = re.compile(r"(?i)(idle|sleep|sync_low|gap|pause|cool_?down)(?![a-z])")
_REST = -1


class Edges(NamedTuple):
    """Changes of load, in order. The first three fields are those of `LoadChanges`."""

    time_s: Floats
    direction: Indices
    kind: Indices
    before_s: Floats
    """How long the load had been steady."""
    after_s: Floats
    sharp: Mask
    """False where phases too short for the meter lie at the edge."""

    def only(self, rows: Mask | Indices | slice) -> Self:
        """Return some of the edges."""
        return type(self)._make(column[rows] for column in self)

    def shifted(self, stamp_s: Floats) -> LoadChanges:
        """Return the changes as they are stamped on a meter's clock."""
        return LoadChanges(stamp_s, self.direction, self.kind)


def load_edges(schedule: Schedule, shortest_s: float) -> Edges:
    """Return the edges that a meter could show which cannot see phases under `shortest_s`."""
    bounds_s, kinds = _pieces(schedule)
    lengths_s = np.diff(bounds_s)
    seen = np.flatnonzero(lengths_s >= shortest_s)
    first, second = seen[:-1], seen[1:]
    left_s, right_s = bounds_s[first + 1], bounds_s[second]
    was_busy, is_busy = kinds[first] != _REST, kinds[second] != _REST
    direction = is_busy.astype(int) - was_busy
    # Short phases next to a rest are some work, so the edge is where the rest starts or ends.
    time_s = np.select([direction > 0, direction < 0], [left_s, right_s], (left_s + right_s) / 2)
    edges = Edges(
        time_s,
        direction,
        np.where(direction < 0, kinds[first], kinds[second]),
        lengths_s[first],
        lengths_s[second],
        right_s - left_s < 0.1 * shortest_s,
    )
    is_blurred = right_s - left_s > 2 * shortest_s
    return edges.only((direction != 0) | (is_busy & ~is_blurred))


def _pieces(schedule: Schedule) -> tuple[Floats, Indices]:
    """Cut all time into rests and kinds of work. Return the bounds, and each piece's kind."""
    numbers: dict[tuple[str | None, str], int] = {(None, "sync_high"): PULSE}
    kinds = np.full(len(schedule.phases) + 1, _REST)
    for index, phase in enumerate(schedule.phases):
        run = None if phase.phase in SYNC_PHASES else schedule.run_of(phase)
        workload = run.workload if run else None
        if not (RESTING.match(phase.phase) or RESTING.match(workload or "")):
            kinds[index] = numbers.setdefault((workload, phase.phase), len(numbers))
    edges_s = schedule.edges_s
    owners = np.repeat(*schedule.pieces((edges_s[1:] + edges_s[:-1]) / 2))
    owners = np.concatenate([[-1], owners, [-1]])[: len(edges_s) + 1]
    resting = kinds[owners] == _REST
    differs = np.append(True, (owners[1:] != owners[:-1]) & ~(resting[1:] & resting[:-1]))
    bounds_s = np.append(np.append(-np.inf, edges_s)[differs], np.inf)
    return bounds_s, kinds[owners][differs]
