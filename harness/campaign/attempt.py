"""One attempt at a run, and the interface of whatever carries out one kind of run."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from harness.core.config import Scalar
from harness.core.journal import MeasuredStep, Status
from harness.core.notes import Note
from harness.core.plan import PlannedRun
from harness.lab.remote import Probe


@dataclass
class Attempt:
    """An executor fills it in as the run goes, and the runner logs it. See `RunEnd`."""

    index: int
    """The run's position in the plan."""
    run: PlannedRun
    title: str
    nodes: list[str]
    parameters: Mapping[str, Scalar]
    """As the journal states them."""
    obstacle: Note | None = None
    """Why it cannot be made at all with the nodes that are left."""

    number: int = 0
    """Set once it has begun."""
    probes: list[Probe] = field(default_factory=list)
    """Those of `nodes`; set by the runner."""
    status: Status = "ok"
    fault: Note | None = None
    figure: Note | None = None
    """What is shown of one that succeeded, in place of its duration."""
    extents_ns: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each node, the time that its meter must have covered."""
    meters_answer: bool = True
    metrics: dict[str, dict[str, Scalar]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    partial: set[str] = field(default_factory=set)
    outputs: list[str] = field(default_factory=list)
    steps: dict[str, list[MeasuredStep]] = field(default_factory=dict)
    one_job: bool = False

    def fail(self, status: Status, fault: Note, node: str | None = None) -> None:
        """Record a fault. The first one stands, but a lost node explains any other."""
        if self.status == "ok" or status == "node_lost":
            self.status = status
            self.fault = Note("fault_on_node", {"node": node, "fault": fault}) if node else fault

    @property
    def is_worth_repeating(self) -> bool:
        """Whether the lab failed it, and may do better. A workload's own failure is a result."""
        if self.obstacle:
            return False
        return self.status == "node_lost" or (self.status == "low_coverage" and self.meters_answer)


Lane = list[Attempt]
"""Attempts that are made in turn. Several lanes, on different nodes, run side by side."""


class Executor(ABC):
    """Does the work of one kind of run. Order, retries, coverage and the journal are `Runner`'s."""

    @abstractmethod
    def assign(self, waiting: Mapping[int, PlannedRun], probes: Sequence[Probe]) -> list[Lane]:
        """Give one or more of the first waiting runs to these nodes."""

    @abstractmethod
    def execute(self, attempt: Attempt) -> None:
        """Make an attempt, and fill in what came of it. It may raise `NodeLostError`."""

    @abstractmethod
    def run_s(self, run: PlannedRun) -> float:
        """Return how long a run is expected to take."""

    def total_s(self, runs: Collection[PlannedRun]) -> float:
        """Return how long all these runs are expected to take."""
        return sum(map(self.run_s, runs))

    def around(self, attempt: Attempt) -> AbstractContextManager[object]:
        """Return the context of an attempt: what precedes its start and follows its end."""
        return nullcontext()

    def framed(self, *, is_long: bool) -> AbstractContextManager[object]:
        """Return the context of a whole plan, which plays its opening and closing patterns."""
        return nullcontext()
