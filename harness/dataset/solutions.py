"""One solution: one start of a workload's program, or one call of a kernel.

A short program is looped only so that the meter can see it. One solution then has its share of the
loop's time and energy, and in a run of several steps it has one such share of each.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from harness.core.arrays import Floats, Indices
from harness.core.journal import MeasuredStep
from harness.core.notes import Note
from harness.dataset.schedule import ScheduledRun
from harness.dataset.signals.energy import Energy

UNCOUNTED = Note("steps_uncounted")


class StepSpan(NamedTuple):
    start_s: float
    end_s: float
    share: float = 1.0
    """How much of it counts; NaN if that is unknown."""


@dataclass(frozen=True)
class StepSpans:
    """Stretches of a node's time. Each belongs to one of `count` owners, such as the runs."""

    count: int
    owner: Indices
    start_s: Floats
    end_s: Floats
    share: Floats

    @classmethod
    def of(cls, by_owner: Sequence[Sequence[StepSpan]]) -> Self:
        """Gather each owner's spans."""
        owner = np.repeat(np.arange(len(by_owner)), [len(spans) for spans in by_owner])
        fields = np.array([span for spans in by_owner for span in spans]).reshape(-1, 3).T
        return cls(len(by_owner), owner.astype(int), *fields)

    @classmethod
    def each(cls, start_s: Floats, end_s: Floats) -> Self:
        """Return spans that are their own owners."""
        return cls(len(start_s), np.arange(len(start_s)), start_s, end_s, np.ones(len(start_s)))

    def total(self, values: Floats) -> Floats:
        """Add up a value of each span by owner. An owner with no span gets NaN."""
        has_spans = np.bincount(self.owner, minlength=self.count) > 0
        return np.where(has_spans, np.bincount(self.owner, values, self.count), np.nan)

    def length_s(self) -> Floats:
        """Return the length of each owner's spans."""
        return self.total(self.end_s - self.start_s)

    def energy(self, by_span: Energy) -> Energy:
        """Return each owner's share of the energy of its spans."""
        # The floor gives a span of no length its own coverage.
        weights_s = np.maximum(self.end_s - self.start_s, 1e-12)
        return Energy(
            self.total(by_span.energy_j * self.share),
            np.sqrt(self.total((by_span.uncertainty_j * self.share) ** 2)),
            (self.total(by_span.coverage * weights_s) / self.total(weights_s)).round(4),
            self.total(by_span.gap.astype(float)) > 0,
        )


def step_share(step: MeasuredStep) -> float:
    """Return the share of a step's time and energy that one solution takes."""
    if step.solution_s is None:
        return 1 / step.rounds if step.rounds else math.nan
    length_s = step.end_ns / 1e9 - step.start_ns / 1e9
    return step.solution_s / length_s if length_s > 0 else math.nan


def step_spans(run: ScheduledRun, step: MeasuredStep) -> list[StepSpan]:
    """Return the part of a run's own time that lies in a step."""
    spans = (
        StepSpan(max(start_s, step.start_ns / 1e9), min(end_s, step.end_ns / 1e9), step_share(step))
        for start_s, end_s in run.own_spans_s()
    )
    return [span for span in spans if span.end_s > span.start_s]


def is_looped(run: ScheduledRun) -> bool:
    """Return whether a run holds more than one solution, or may."""
    return any(step.is_looped for step in run.steps)


def is_uncounted(run: ScheduledRun) -> bool:
    """Return whether the recording lacks the count of any of a run's loops."""
    return any(step.rounds is None for step in run.steps)


def solution_spans(run: ScheduledRun) -> list[StepSpan]:
    """Return the spans whose shares make up one solution of a run."""
    if not is_looped(run):
        return [StepSpan(*span_s) for span_s in run.own_spans_s()]
    # The pauses between steps stay out: they can be longer than a solution.
    return [span for step in run.steps for span in step_spans(run, step)]


def runtime_s(run: ScheduledRun, steps: Sequence[MeasuredStep] = ()) -> float:
    """Return the time of one solution: in the whole run, or in some of its steps."""
    if not steps and not is_looped(run):
        spans_s = run.own_spans_s()
        return round(sum(end_s - start_s for start_s, end_s in spans_s), 6) if spans_s else math.nan
    return sum(
        step.solution_s or sum((s.end_s - s.start_s) * s.share for s in step_spans(run, step))
        for step in steps or run.steps
    )


def phase_share(run: ScheduledRun) -> list[float]:
    """Return the share of each of a run's phases that one solution takes.

    Where a looped program announces phases, each of them lies within one round. That does not hold
    for a name that comes up less often than the rounds, whose share is unknown.
    """
    shares = [1.0] * len(run.phases)
    starts_ns = [phase.start_ns for phase in run.phases]
    for step in (step for step in run.steps if step.is_looped):
        inside = range(bisect_left(starts_ns, step.start_ns), bisect_left(starts_ns, step.end_ns))
        times = Counter(run.phases[i].phase for i in inside)
        for i in inside:
            if len(inside) == 1:
                shares[i] = step_share(step)
            elif times[run.phases[i].phase] < (step.rounds or math.inf):
                shares[i] = math.nan
    return shares
