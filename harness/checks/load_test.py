"""The executor of the load test: two pulses on each node in turn, while the others rest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from harness.campaign import jobs
from harness.campaign.attempt import Attempt, Executor, Lane
from harness.campaign.session import Session
from harness.core import sync
from harness.core.notes import Note
from harness.core.plan import PlannedRun
from harness.lab.remote import Probe

# Long enough to show the plateau of a meter that averages over 5 s and does not say so.
MIN_SLOT_S = 7.0
SLOT_PERIODS = 3


def load_pattern(period_s: float, slot_s: float, turn: int = 0) -> sync.Pattern:
    """Return two pulses, whose four edges each fall in another quarter of a reading.

    Turns alternate their order, or a meter that is a whole turn late would follow the next node.
    """
    unit_s = max(1.0, period_s)
    shares = (0.45, 0.7, 1.1, 1) if turn % 2 else (1.1, 0.7, 0.45, 1)
    lengths_s = [(round(share * slot_s / unit_s) + 0.25) * unit_s for share in shares]
    return list(zip(("sync_low", "sync_high") * 3, [0.5, *lengths_s], strict=False))


class LoadTestExecutor(Executor):
    """`period_s` is the slowest meter's. The nodes have rested since `rested_ns`."""

    def __init__(
        self, session: Session, period_s: float, slot_s: float | None, rested_ns: int
    ) -> None:
        self._session, self._period_s, self._rested_ns = session, period_s, rested_ns
        self._start_ns = rested_ns
        self._slot_s = max(slot_s or MIN_SLOT_S, SLOT_PERIODS * period_s)
        self._nodes = [probe.name for probe in session.probes]
        self._turns = 0
        turn = PlannedRun(label="load_test", parameters={}, repetition=0)
        self.runs = dict.fromkeys(range(len(self._nodes)), turn)
        """One for each node. As warm-ups, they count in no summary."""

    def run_s(self, run: PlannedRun) -> float:
        return sync.length_s(load_pattern(self._period_s, self._slot_s))

    def assign(self, waiting: Mapping[int, PlannedRun], probes: Sequence[Probe]) -> list[Lane]:
        index, run = next(iter(waiting.items()))
        node = self._nodes[index]
        attempt = Attempt(index, run, node, [node], {})
        if not any(probe.name == node for probe in probes):
            attempt.obstacle = Note("node_left_out", node=node)
        return [[attempt]]

    @contextmanager
    def around(self, attempt: Attempt) -> Iterator[None]:
        session, now_ns = self._session, self._session.writer.timeline.now_ns
        session.watch.activity = f"loading {attempt.title}"
        session.watch.say(Note("loading_node", node=attempt.title, level="info"))
        # A whole turn ends with the rest that the next one builds on. Any other start needs one.
        rest_s = load_pattern(self._period_s, self._slot_s)[-1][1]
        session.pause(rest_s - (now_ns() - self._rested_ns) / 1e9)
        yield
        if attempt.status in ("node_lost", "failed"):
            self._rested_ns = now_ns()

    def execute(self, attempt: Attempt) -> None:
        session, [node] = self._session, attempt.nodes
        # A meter that has not kept pace so far gets a finding. Another turn would not help it.
        kept_pace = not session.meter_fault(node, self._start_ns, session.writer.timeline.now_ns())
        pattern = load_pattern(self._period_s, self._slot_s, self._turns)
        self._turns += 1
        try:
            slots = jobs.play(session, attempt.probes, pattern, attempt)[node]
        except jobs.PatternError as error:
            attempt.fail("failed", Note("load_failed", {"error": str(error)}))
            return
        attempt.figure = Note("attempt_duration", {"duration_s": sync.length_s(pattern)})
        if kept_pace:
            attempt.extents_ns[node] = slots[0][1], slots[-1][2]
