"""A run whose work is the caller's own code, and whose phases are the regions that it names."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.campaign import jobs
from harness.campaign.attempt import Attempt
from harness.campaign.pacing import MAX_PULSES, RUNS_A_PULSE
from harness.campaign.runner import attempting
from harness.campaign.session import Session
from harness.core import sync
from harness.core.errors import ConfigError
from harness.core.journal import IDLE_PHASE
from harness.core.plan import PlannedRun
from harness.lab.remote import NodeLostError

LABEL = "monitor"
MAX_REGIONS = 100_000


class RegionLog:
    """Stamps regions on a session's timeline. Any thread may use it."""

    def __init__(self, session: Session, attempt: Attempt) -> None:
        self._writer, self._attempt, self._count = session.writer, attempt, 0

    @contextmanager
    def region(self, name: str) -> Iterator[None]:
        """Log the block as a phase of every node, however it ends."""
        self._count += 1
        if self._count > MAX_REGIONS:
            raise ConfigError(
                f"a monitor takes at most {MAX_REGIONS:,} regions", "put one around the loop"
            )
        start_ns = self._writer.timeline.now_ns()
        try:
            yield
        finally:
            span = name, start_ns, self._writer.timeline.now_ns()
            for node in self._attempt.nodes:
                jobs.log_phases(self._writer, node, [span], self._attempt.number)


@contextmanager
def monitored(session: Session) -> Iterator[RegionLog]:
    """Record the block as one run of all the session's nodes, between two sync patterns."""
    mode, probes = session.lab.campaign.sync, session.probes
    pacing = session.pacing("auto" if mode == "each" else mode)
    # A short region is placed no better than the meter is, so it is worth the most pulses.
    runs, is_long = MAX_PULSES * RUNS_A_PULSE, mode == "full"
    nodes = [probe.name for probe in probes]
    attempt = Attempt(0, PlannedRun(label=LABEL, parameters={}), LABEL, nodes, {}, probes=probes)
    attempt.one_job = len(nodes) > 1
    _play(session, pacing.opening(runs, is_long=is_long))
    session.pause(pacing.rest_s(0) if pacing.on_own_clock else 0)
    session.watch.activity = LABEL
    with attempting(session, attempt, probes):
        log, timeline = RegionLog(session, attempt), session.writer.timeline
        start_ns = timeline.now_ns()
        with log.region(LABEL):
            yield log
        attempt.extents_ns = dict.fromkeys(nodes, (start_ns, timeline.now_ns()))
        with log.region(IDLE_PHASE):
            session.pause(pacing.rest_s(0))
    _play(session, pacing.closing(runs, is_long=is_long))


def _play(session: Session, pattern: sync.Pattern) -> None:
    if pattern:
        with suppress(NodeLostError):
            jobs.play_sync(session, pattern)
