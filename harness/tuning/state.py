"""What a live tuning was asked for and has chosen so far. With its recording, it can be resumed."""

from pathlib import Path

import msgspec

from harness.core.config import Scalar
from harness.core.documents import read_document
from harness.core.errors import ConfigError
from harness.core.files import INTERNAL_FILE, replacing, to_json
from harness.tuning.tuning import Goal, Variant

STATE_FILE = "search.json"
FORMAT = 1
BASELINE = "baseline"


class ChosenVariant(msgspec.Struct, omit_defaults=True):
    point: Variant
    stage: str
    predicted: dict[str, float] = {}
    fault: str = ""
    """Why it could not be run at all."""


class TuningState(msgspec.Struct, kw_only=True):
    """`search.json`."""

    format: int = FORMAT
    title: str = ""
    goal: Goal
    strategy: str
    seed: int
    budget: int
    begun: int = 0
    """The number of measurements when this budget was given."""
    constraints: list[str] = []
    axes: dict[str, list[Scalar]] = {}
    """What the user set of a kernel's parameters."""
    chosen: list[ChosenVariant] = []
    """By the index of its run. Each is written down before it is measured."""
    settled: int = 0
    """How many of those the search has heard the outcome of."""

    def save(self, directory: Path) -> None:
        with replacing(directory / STATE_FILE, INTERNAL_FILE) as scratch:
            scratch.write_bytes(to_json(self) + b"\n")


def read_state(directory: Path) -> TuningState:
    """Read a tuning's `search.json`."""
    if not (directory / STATE_FILE).is_file():
        raise ConfigError(f"{directory} has no {STATE_FILE}, so it cannot be resumed", "tune anew")
    return read_document(directory / STATE_FILE, TuningState, FORMAT, "tune anew")
