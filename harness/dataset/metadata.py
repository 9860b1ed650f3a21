"""`dataset/dataset.json`, and the names of a dataset's files and columns."""

from typing import Literal

import msgspec

from harness.core.channel import Origin
from harness.core.judge.reasons import Reason
from harness.core.notes import Note, free_text
from harness.core.recording import Extent
from harness.dataset.options import Options

FORMAT = 2
DIRECTORY = "dataset"
METADATA = "dataset.json"
TABLES = ("samples", "runs", "phases")

LABELS = ("time_s", "node", "workload", "run", "phase", "origin", "source")
RUN_FLAGS = ("run_failed", "suspect")
"""The flags that repeat what `runs` says. The samples of earlier releases lack them."""
FLAGS = ("sync", "transient", "repeat", "warmup", *RUN_FLAGS)
VARIANT_KINDS = ("variants", "tune")
TABLE = "table"
"""The kind of dataset whose `samples` are a plain table's rows. It may lack any column."""

Method = Literal["pattern", "phases", "counters", "manual", "shared", "declared", "refused"]


class Column(msgspec.Struct, frozen=True, kw_only=True):
    role: Literal["label", "flag", "feature", "outcome", "parameter"]
    unit: str = ""
    meaning: str = ""
    origin: Origin | None = None
    site: str = ""
    group: str = ""
    source: str = ""
    """For a channel: the driver, `probe`, or the imported format that gave it."""


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    """How often a channel was read, and how often it gave a new value, as its readings show."""

    read_every_s: float
    period_s: float | None
    """None if its value hardly ever changed."""
    at_most: bool = False
    """It held its values for `period_s` or longer, but on no beat that could be found."""


class ChannelSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A raw channel's valid readings, as read."""

    name: str
    node: str
    unit: str
    samples: int
    mean: float | None
    missing: int = 0
    target: bool = False
    timing: Timing | None = None
    """Of a power channel."""


class Trace(msgspec.Struct, frozen=True, kw_only=True):
    """An excerpt of a fit, for drawing. Times are the middles of the windows, in node time."""

    time_s: list[float] = []
    reading_w: list[float] = []
    fitted_w: list[float] = []


class ClockStep(msgspec.Struct, frozen=True, kw_only=True):
    """A step of the meter's clock against the node's, somewhere between two of its stamps."""

    from_s: float
    to_s: float
    """Readings between the two cannot be placed, and are left out."""
    shift_s: float
    """What is taken off the stamps from here to the next step, before the lag is."""


class Condemned(msgspec.Struct, frozen=True, kw_only=True):
    """A stretch of node time in which a power channel's readings cannot be true, or are lacking."""

    node: str
    channel: str
    reason: Reason
    start_s: float
    end_s: float

    @property
    def key(self) -> str:
        """`node/channel`."""
        return f"{self.node}/{self.channel}"


class Alignment(msgspec.Struct, frozen=True, kw_only=True):
    """A reading stamped t is the mean over `[t - lag - window, t - lag]` of node time."""

    channel: str
    node: str
    method: Method = "declared"
    """`shared` is the clock of another channel in its stream; `declared` was not fitted.

    `refused` could not be placed, and the evidence is against its stamps: it gives no energy.
    """
    lag_s: float = 0.0
    """At the first reading, which is stamped `first_s`. It includes any clock offset."""
    window_s: float = 0.0
    drift_ppm: float = 0.0
    """How fast the lag grows."""
    uncertainty_s: float | None = None
    """Half of a 95% interval, for the lag and for the middle of the window."""
    first_s: float = 0.0
    target: bool = False
    base_w: float | None = None
    gain_w: float | None = None
    """The fit's level during `sync_low`, and how much `sync_high` adds."""
    r2: float | None = None
    note: str = ""
    """Why it was not fitted."""
    remedy: str = ""
    """What the user can do, if it was refused."""
    trace: Trace = Trace()
    steps: list[ClockStep] = []

    @property
    def key(self) -> str:
        """`node/channel`."""
        return f"{self.node}/{self.channel}"

    @property
    def fitted(self) -> bool:
        return self.method in ("pattern", "phases", "counters")

    @property
    def basis(self) -> str:
        """What the channel was lined up with, or why it was not, in words."""
        how = {
            "phases": "the runs' starts and ends",
            "manual": "set by hand",
            "shared": "its stream's clock",
            "declared": "not fitted",
            "refused": "refused",
        }.get(self.method, f"the {self.method}")
        if self.steps:
            how += ", on each side of a step of its clock"
        return f"{how}: {self.note}" if self.note else how


class Supply(msgspec.Struct, frozen=True, kw_only=True):
    """A power supply's loss, `a + b * dc + c * dc**2`, and the wall watts it is known for."""

    a_w: float
    b: float
    c_per_w: float
    low_w: float
    high_w: float


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    """`dataset/dataset.json`."""

    format: int = FORMAT
    title: str
    kind: str
    origin: Origin
    main: str | None = None
    reference: str | None = None
    columns: dict[str, dict[str, Column]]
    """For each table, each of its columns."""
    rows: dict[str, int] = {}
    channels: list[ChannelSummary] = []
    alignment: list[Alignment] = []
    """Of the power channels, with each node's targets first."""
    feature_alignment: list[Alignment] = []
    condemned: list[Condemned] = []
    steps: str = ""
    """The cleaning steps that ran, such as `tus`, or `raw`."""
    flagged: dict[str, int] = {}
    """How many samples carry each flag."""
    supplies: dict[str, Supply] = {}
    options: Options = Options()
    built_from: Extent | None = None
    """How much of the recording there was. A deposit's tables, and format 1, do not say."""
    warnings: list[str] = []
    """The text of each note, for readers of the file. Format 1 has only these."""
    notes: list[Note] = []

    def __post_init__(self) -> None:
        notes = self.notes or [free_text(text) for text in self.warnings]
        msgspec.structs.force_setattr(self, "notes", notes)
        msgspec.structs.force_setattr(self, "warnings", [note.stored_text for note in notes])
