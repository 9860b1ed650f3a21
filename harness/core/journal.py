"""The entries of `journal.jsonl`.

Every `*_ns` stamp is on the recording's timeline: Unix nanoseconds, set from UTC once when a
session starts and carried on by the monotonic clock and the time slept, so a clock step cannot bend
it. Nodes' stamps are moved onto it by the offsets in `ClockOffset`. Imported streams keep their own
clocks, which alignment settles.
"""

from typing import Literal

import msgspec

from harness.core.channel import Channel
from harness.core.config import Scalar
from harness.core.lab import Lab
from harness.core.machine import Machine
from harness.core.notes import Note, NoteLevel, free_text
from harness.core.plan import Plan

FORMAT = 2

SYNC_PHASES = ("sync_high", "sync_low")
IDLE_PHASE = "idle"
PROBE = "probe"

RecordingKind = Literal["campaign", "variants", "record", "import", "tune", "check"]
SessionStatus = Literal["done", "interrupted", "failed"]
Status = Literal["ok", "failed", "timeout", "node_lost", "low_coverage", "interrupted"]


class Base(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    pass


class Header(Base, frozen=True, kw_only=True, tag="header"):
    """The first line."""

    format: int
    version: str
    kind: RecordingKind
    title: str
    targets: dict[str, list[str]] = {}
    """For each node, the channels named as its `power_w`; see `channel.targets`."""
    main: str | None = None
    reference: str | None = None
    lab: Lab | None = None
    """As `writer.stored_lab` gives it. Imports and deposits have none."""
    plan: Plan = Plan()


class SessionStart(Base, frozen=True, kw_only=True, tag="session"):
    """A start or a resumption, and how the timeline stood to the controller's clocks."""

    t_ns: int
    monotonic_ns: int
    utc_ns: int


class SessionEnd(Base, frozen=True, kw_only=True, tag="end"):
    t_ns: int
    status: SessionStatus


class Stream(Base, frozen=True, kw_only=True, tag="stream"):
    """A CSV file: a header, then `t_ns` and one value a channel. An empty value is missing.

    A source that is declared again, as after a resumption, continues in a new file.
    """

    name: str
    file: str
    source: str
    """The driver, `probe`, or the imported format."""
    channels: list[Channel]
    info: dict[str, object] = {}
    """Device facts and constants that the values depend on. Never addresses or secrets."""

    @property
    def from_probe(self) -> bool:
        """Whether the node read it itself, so that its stamps are on the node's clock."""
        return self.source == PROBE


class NodeFacts(Base, frozen=True, kw_only=True, tag="node"):
    """Logged when a node joins a session, and with the probe's cost when it leaves."""

    node: str
    facts: Machine


class ClockOffset(Base, frozen=True, kw_only=True, tag="clock"):
    """The node's monotonic clock minus the controller's."""

    node: str
    t_ns: int
    offset_ns: int
    uncertainty_ns: int


class RunStart(Base, frozen=True, kw_only=True, tag="run_start"):
    """One attempt at a run. Of the attempts at one `index`, the dataset keeps the last."""

    attempt: int
    index: int
    t_ns: int
    workload: str
    run: int
    nodes: list[str]
    warmup: bool = False
    parameters: dict[str, Scalar] = {}


class Phase(Base, frozen=True, kw_only=True, tag="phase"):
    """What a node did from `start_ns` to `end_ns`. Both ends are transients.

    A run's own time leaves out its sync phases and a closing `idle` phase.
    """

    node: str
    phase: str
    start_ns: int
    end_ns: int
    attempt: int | None = None
    """None for a pattern that belongs to the campaign or to a batch of runs."""


class MeasuredStep(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One node's part in a measured step of a run. Its phases lie between the two stamps."""

    number: int = 0
    """The step's place in the run, which is the same on every node."""
    start_ns: int
    end_ns: int
    rounds: float | None = 1
    """How many solutions it holds; for a server, the mean over its clients. None if unknown."""
    solution_s: float | None = None
    """The time of one, where the loop does other work between them, as a kernel's driver does."""
    metrics: list[str] = []
    """The metrics that describe this step."""

    @property
    def is_looped(self) -> bool:
        """Whether one solution is not simply the whole step."""
        return self.rounds != 1 or self.solution_s is not None


class RunEnd(Base, frozen=True, kw_only=True, tag="run_end"):
    """An attempt without this entry was interrupted."""

    attempt: int
    t_ns: int
    status: Status
    notes: list[Note] = []
    """Why it did not succeed, and what else bears on its numbers."""
    message: str = ""
    """What a run of format 1 has in place of notes."""
    metrics: dict[str, dict[str, Scalar]] = {}
    """For each node: numbers such as `mops`, and facts such as `implementation`."""
    units: dict[str, str] = {}
    partial: list[str] = []
    """Metrics that cover only a part of the run, so that its energy is not theirs."""
    outputs: list[str] = []
    """The workload's output files, relative to the result directory."""
    steps: dict[str, list[MeasuredStep]] = {}
    """For each node. Imports and the recordings of release 0.1.0 have none."""
    one_job: bool = False
    """The nodes made each solution together, and did not run independent copies."""

    @property
    def text(self) -> str:
        """Its notes or its message, for people."""
        return "; ".join(filter(None, [self.message, *(note.text for note in self.notes)]))


class Gap(Base, frozen=True, kw_only=True, tag="gap"):
    """A stream gave no readings. It is logged when the gap opens, and again when it closes."""

    stream: str
    start_ns: int
    end_ns: int | None = None
    reason: str
    """In the words of the device or its driver, so a deposit drops it."""


class TextNote(Base, frozen=True, kw_only=True, tag="note"):
    """A note of format 1, which has a sentence in place of a code."""

    text: str
    level: NoteLevel = "warning"
    t_ns: int | None = None
    node: str | None = None
    figures: dict[str, object] = {}

    def coded(self) -> Note:
        """Return the note as free text."""
        return free_text(**msgspec.structs.asdict(self))


Entry = (
    Header
    | SessionStart
    | SessionEnd
    | Stream
    | NodeFacts
    | ClockOffset
    | RunStart
    | Phase
    | RunEnd
    | Gap
    | Note
)
