"""The one runner: it works through planned runs, so that a fault costs one run at most."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from harness.campaign.attempt import Attempt, Executor, Lane
from harness.campaign.session import Session, require_present
from harness.campaign.timing import is_long
from harness.core.errors import HarnessError
from harness.core.journal import RunEnd, RunStart
from harness.core.notes import Note
from harness.core.plan import PlannedRun
from harness.lab.remote import NodeLostError, Probe

MAX_ATTEMPTS = 3
MIN_REPETITIONS = 3


class Runner:
    """Carries out runs of any kind in a session that is recording.

    A run is attempted again if a node was lost, or if a meter missed it and then read soundly.
    With `resumable`, one that a lost node still prevents gets a warning that points to `resume`.
    """

    def __init__(self, session: Session, executor: Executor, *, resumable: bool = False) -> None:
        self._session, self._executor, self._resumable = session, executor, resumable
        self._tries: Counter[int] = Counter()
        self._latest: dict[int, Attempt] = {}

    def run_plan(
        self, runs: Mapping[int, PlannedRun], steady: Callable[[], Collection[str]] | None = None
    ) -> dict[int, Attempt]:
        """Make all that is left of a plan, between its opening and closing patterns.

        `steady` returns the labels whose energy is known well enough to skip their later runs.
        """
        executor = self._executor
        last: dict[int, Attempt] = {}
        with executor.framed(is_long=is_long(self._session.lab, executor.total_s(runs.values()))):
            waiting, repetition = dict(runs), MIN_REPETITIONS
            while waiting:
                if steady and (next_up := next(iter(waiting.values())).repetition) > repetition:
                    repetition, labels = next_up, steady()
                    waiting = {i: run for i, run in waiting.items() if run.label not in labels}
                else:
                    left_s = executor.total_s(waiting.values())
                    self._session.watch.ends_s = time.monotonic() + left_s
                    last |= self._advance(waiting)
        return last

    def run(self, runs: Mapping[int, PlannedRun]) -> dict[int, Attempt]:
        """Make some runs, given by their position in the plan. Return the last attempt at each."""
        waiting = dict(runs)
        last: dict[int, Attempt] = {}
        while waiting:
            last |= self._advance(waiting)
        return last

    def _advance(self, waiting: dict[int, PlannedRun]) -> dict[int, Attempt]:
        """Attempt the next runs. Take out of `waiting` those that are over, and return them."""
        session = self._session
        session.recover()
        probes = session.probes
        lanes = self._executor.assign(waiting, probes)
        attempts = [attempt for lane in lanes for attempt in lane]
        for attempt in attempts:
            attempt.probes = [probe for probe in probes if probe.name in attempt.nodes]
        session.side_by_side(lambda lane: self._work_through(lane, alone=len(lanes) == 1), lanes)
        over = {}
        for attempt in attempts:
            if self._latest.pop(attempt.index, None) is None:
                continue  # its node was lost before its turn
            if not attempt.is_worth_repeating or self._tries[attempt.index] >= MAX_ATTEMPTS:
                del waiting[attempt.index]
                over[attempt.index] = attempt
                if attempt.status == "node_lost":
                    self._give_up(attempt)
        return over

    def _work_through(self, lane: Lane, *, alone: bool) -> None:
        session = self._session
        for attempt in lane:
            if session.stopping.is_set():
                return
            self._tries[attempt.index] += 1
            self._latest[attempt.index] = attempt
            if attempt.obstacle:
                attempt.fail("node_lost", attempt.obstacle)
                continue
            session.check(self._executor.run_s(attempt.run))
            try:
                require_present(attempt.probes)
                with self._executor.around(attempt):
                    if not session.stopping.is_set():
                        # A node in another lane is being measured, and must be left alone.
                        self._attempt(attempt, session.probes if alone else attempt.probes)
            except NodeLostError as error:
                session.watch.say(_lost(error))
                if not attempt.number:
                    attempt.fail("node_lost", _lost(error))
            if any(probe.lost for probe in attempt.probes):
                return

    def _attempt(self, attempt: Attempt, sampled: list[Probe]) -> None:
        with attempting(self._session, attempt, sampled):
            self._executor.execute(attempt)
        if self._session.stopping.is_set():
            return
        lengths_s = [(end_ns - start_ns) / 1e9 for start_ns, end_ns in attempt.extents_ns.values()]
        duration = Note("attempt_duration", {"duration_s": max(lengths_s, default=0.0)})
        outcome = attempt.fault or attempt.figure or duration
        self._session.watch.say(
            Note(
                "attempt_ended",
                {"run": attempt.title, "status": attempt.status, "outcome": outcome},
                level="info",
            )
        )

    def _give_up(self, attempt: Attempt) -> None:
        if not attempt.number:  # so that the dataset has a row for it
            _begin(self._session, attempt)
            _end(self._session, attempt)
        if self._resumable:
            self._session.note(
                Note("left_for_resume", {"workload": attempt.run.label, "fault": attempt.fault})
            )


@contextmanager
def attempting(session: Session, attempt: Attempt, sampled: Sequence[Probe]) -> Iterator[None]:
    """Log an attempt around the block that makes it, and require that its meters saw it."""
    _begin(session, attempt)
    try:
        yield
        _require_coverage(session, attempt)
    except NodeLostError as error:
        attempt.fail("node_lost", _lost(error))
    if not session.stopping.is_set():  # one that was cut short has no end, and is still to be done
        session.collect(sampled)
        _end(session, attempt)


def _require_coverage(session: Session, attempt: Attempt) -> None:
    ends_ns = {node: end_ns for node, (_, end_ns) in attempt.extents_ns.items()}
    attempt.meters_answer = session.await_readings(ends_ns)
    require_present(attempt.probes)
    for node, extent_ns in attempt.extents_ns.items():
        if fault := session.meter_fault(node, *extent_ns):
            attempt.fail("low_coverage", fault, node)


def _begin(session: Session, attempt: Attempt) -> None:
    attempt.number, writer = next(session.attempt_numbers), session.writer
    writer.log(
        RunStart(
            attempt=attempt.number,
            index=attempt.index,
            t_ns=writer.timeline.now_ns(),
            workload=attempt.run.label,
            run=attempt.run.repetition,
            nodes=attempt.nodes,
            warmup=attempt.run.repetition == 0,
            parameters=dict(attempt.parameters),
        )
    )


def _end(session: Session, attempt: Attempt) -> None:
    writer = session.writer
    writer.sync()  # an end in the journal promises that the run's readings are on disk
    writer.log(
        RunEnd(
            attempt=attempt.number,
            t_ns=writer.timeline.now_ns(),
            status=attempt.status,
            notes=[attempt.fault] if attempt.fault else [],
            metrics=attempt.metrics,
            units=attempt.units,
            partial=sorted(attempt.partial),
            outputs=sorted(attempt.outputs),
            steps=attempt.steps,
            one_job=attempt.one_job,
        )
    )
    writer.sync()


def _lost(error: HarnessError) -> Note:
    return Note("link_lost", {"error": str(error)}, level="info")
