"""What each node was doing when, from the journal."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np

from harness.core.arrays import Floats, Indices
from harness.core.journal import SYNC_PHASES, MeasuredStep, Phase, RunEnd, RunStart
from harness.core.recording import Recording
from harness.dataset.steps import own_phases, with_steps, withheld_metrics

# A pause between two phases of a run counts as the run's own time, up to this long.
MAX_PAUSE_S = 2.0


@dataclass(frozen=True)
class ScheduledRun:
    start: RunStart
    end: RunEnd | None
    phases: list[Phase] = field(default_factory=list)
    """On one node, by start."""
    steps: list[MeasuredStep] = field(default_factory=list)
    """On that node. With none, the whole run is one solution."""
    withheld_metrics: list[str] = field(default_factory=list)
    """Those on that node whose values may be of the whole loop."""

    @property
    def job_nodes(self) -> int:
        """How many nodes made each solution together."""
        return len(self.start.nodes) if self.end and self.end.one_job else 1

    def own_spans_s(self) -> list[tuple[float, float]]:
        """Return the run's own time, without its sync pattern and a closing idle phase."""
        return self._own_spans_s

    @cached_property
    def _own_spans_s(self) -> list[tuple[float, float]]:
        syncs_ns = [phase.start_ns for phase in self.phases if phase.phase in SYNC_PHASES]
        spans: list[list[int]] = []
        for phase in own_phases(self.phases):
            if (
                spans
                and phase.start_ns - spans[-1][1] < MAX_PAUSE_S * 1e9
                and not any(spans[-1][1] <= t_ns < phase.start_ns for t_ns in syncs_ns)
            ):
                spans[-1][1] = max(spans[-1][1], phase.end_ns)
            else:
                spans.append([phase.start_ns, phase.end_ns])
        return [(start_ns / 1e9, end_ns / 1e9) for start_ns, end_ns in spans]


@dataclass(frozen=True)
class Schedule:
    """One node's phases, by start, and the last attempt at each of its runs."""

    phases: list[Phase] = field(default_factory=list)
    runs: dict[int, ScheduledRun] = field(default_factory=dict)

    @cached_property
    def start_s(self) -> Floats:
        return np.array([phase.start_ns / 1e9 for phase in self.phases])

    @cached_property
    def end_s(self) -> Floats:
        return np.array([phase.end_ns / 1e9 for phase in self.phases])

    @cached_property
    def edges_s(self) -> Floats:
        return np.unique(np.concatenate([self.start_s, self.end_s]))

    def run_of(self, phase: Phase) -> RunStart | None:
        """Return the run that a phase belongs to, unless a later attempt replaced it."""
        run = None if phase.attempt is None else self.runs.get(phase.attempt)
        return None if run is None else run.start

    @cached_property
    def _owners(self) -> Indices:
        """The phase before, between and after the edges. The later of two that overlap wins."""
        owners = np.full(len(self.edges_s) + 1, len(self.phases))
        firsts, lasts = (np.searchsorted(self.edges_s, t) + 1 for t in (self.start_s, self.end_s))
        for index, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
            owners[first:last] = index
        # The instant between two phases of one run belongs to the first.
        for piece in np.flatnonzero(owners[1:-1] == len(self.phases)) + 1:
            sides = [self.phases[i] for i in owners[[piece - 1, piece + 1]] if i < len(self.phases)]
            brief = self.edges_s[piece] - self.edges_s[piece - 1] < MAX_PAUSE_S
            if brief and len(sides) == 2 and sides[0].attempt == sides[1].attempt:
                owners[piece] = owners[piece - 1]
        return owners

    def pieces(self, time_s: Floats) -> tuple[Indices, Indices]:
        """Label sorted moments, as phase numbers and how many moments in a row have each.

        The number of phases stands for none.
        """
        counts = np.diff(np.searchsorted(time_s, self.edges_s), prepend=0, append=len(time_s))
        return self._owners[counts > 0], counts[counts > 0]


def read_schedules(recording: Recording) -> dict[str, Schedule]:
    """Return each node's schedule. A node that did nothing gets an empty one."""
    schedules: dict[str, Schedule] = defaultdict(Schedule)
    runs = recording.runs()
    for start, _ in runs:
        for node in start.nodes:
            schedules[node].runs[start.attempt] = ScheduledRun(start, None)
    for phase in sorted(recording.of(Phase), key=lambda phase: (phase.start_ns, -phase.end_ns)):
        if phase.end_ns >= phase.start_ns:
            schedule = schedules[phase.node]
            schedule.phases.append(phase)
            if phase.attempt in schedule.runs:
                schedule.runs[phase.attempt].phases.append(phase)
    for start, end in runs:
        if end is not None:
            phases = {node: schedules[node].runs[start.attempt].phases for node in start.nodes}
            is_inferred, end = not end.steps, with_steps(end, phases)
            for node, own in phases.items():
                withheld = withheld_metrics(start.workload, end, node) if is_inferred else []
                schedules[node].runs[start.attempt] = ScheduledRun(
                    start, end, own, end.steps.get(node, []), withheld
                )
    if recording.header.kind == "check":
        for schedule in schedules.values():
            turn = schedule.phases
            turn[:] = [p for p in turn if p.attempt is None or p.attempt in schedule.runs]
            if not turn:
                continue  # the node was lost
            # Every node rested for as long before its turn as at its end.
            start_ns = turn[0].start_ns - (turn[-1].end_ns - turn[-1].start_ns)
            turn[0] = msgspec.structs.replace(turn[0], start_ns=start_ns)
    return schedules
