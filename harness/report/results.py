"""What a directory holds for the report."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.core.channel import Origin
from harness.core.config import Scalar
from harness.core.documents import read_document
from harness.core.errors import DataError
from harness.core.files import replacing, signed, to_json
from harness.core.notes import Note
from harness.core.recording import JOURNAL, Recording, read_recording
from harness.dataset.manifest import recordings_of
from harness.dataset.store import Dataset, fingerprint, is_dataset, load
from harness.models import model
from harness.models.model import Card
from harness.models.scoring.scores import Score
from harness.tuning import tuning

FORMAT = 1
SCORES_FILE = signed("a file of scores", rb'\{"format":\d+,"dataset_sha256":')
T = TypeVar("T")


class Comparison(msgspec.Struct, kw_only=True):
    """`comparison.json`."""

    target: str
    unit: str
    origin: Origin
    scores: list[Score]
    quick: bool = False


class Cleaning(msgspec.Struct, kw_only=True):
    steps: str
    training_mae_w: float | None = None
    held_out_mae_w: float | None = None
    all_rows_mae_w: float | None = None


class Ablation(msgspec.Struct, kw_only=True):
    """`ablation.json`."""

    model: str
    origin: Origin
    ablation: list[Cleaning]


class Tuning(msgspec.Struct, kw_only=True):
    """`tuning.json`."""

    title: str
    origin: Origin
    covers: str = ""
    objective: str
    power_cap_w: float | None = None
    slowdown_pct: float | None = None
    parameters: list[str]
    best: tuning.TuningRow | None = None
    baseline: tuning.TuningRow | None = None
    pareto: list[tuning.TuningRow] = []
    history: list[tuning.TuningRow]
    notes: list[str] = []

    def __post_init__(self) -> None:
        """A file that was edited by hand is refused here, and not halfway through a figure."""
        for rows, keys, numbers in (
            (self.history, [*self.parameters, "stage", "status"], []),
            (self.pareto, [], ["runtime_s", "energy_j"]),
            ([self.best] if self.best else [], [], [self.objective]),
            ([self.baseline] if self.baseline else [], [], []),
        ):
            for row in rows:
                outcomes = [row.get(name) for name in tuning.OBJECTIVES.values()]
                msgspec.convert(outcomes, list[float | None])
                msgspec.convert([row.get(name) for name in numbers], list[float])
                msgspec.convert([row.get(name) for name in keys], list[Scalar])


class _Version(msgspec.Struct):
    format: int
    dataset_sha256: str | None = None
    datasets: list[str] = []


@dataclass(frozen=True)
class Results:
    dataset: Dataset | None
    recordings: dict[str, Recording]
    """A result directory's own has the name "", and a deposit's are named as its sources."""
    card: Card | None
    comparison: Comparison | None
    ablation: Ablation | None
    tuning: Tuning | None
    unread: list[Note]
    """Why a file that is there is not shown."""


def read_results(path: Path) -> Results:
    """Read all that the report shows. A file of scores that is outdated gives only a note."""
    unread: list[Note] = []
    current = fingerprint(path)

    def optional(name: str, kind: type[T], supported: int) -> T | None:
        file = path / name
        if not file.is_file():
            return None
        try:
            version = read_document(file, _Version, supported, "write it again", model.MAX_BYTES)
            if version.dataset_sha256 and version.dataset_sha256 != current:
                raise DataError("the dataset has changed since", "score it again")
            if version.datasets and current not in version.datasets:
                raise DataError("it did not learn from the dataset as it is now", "train it again")
            return read_document(file, kind, supported, "write it again", model.MAX_BYTES)
        except DataError as error:
            unread.append(Note("file_not_reported", {"name": name, "error": str(error)}))
            return None

    tuned = optional("tuning.json", Tuning, tuning.FORMAT)
    folders = {"": path} if (path / JOURNAL).is_file() else recordings_of(path)
    if not (tuned or folders or is_dataset(path)):
        why = unread[0].text if unread else "give a result directory or a deposit"
        raise DataError(f"{path} holds no recording, dataset or tuning", why)
    return Results(
        dataset=load(path) if is_dataset(path) or not tuned else None,
        recordings={source: read_recording(folder) for source, folder in folders.items()},
        card=optional("model.json", Card, model.FORMAT),
        comparison=optional("comparison.json", Comparison, FORMAT),
        ablation=optional("ablation.json", Ablation, FORMAT),
        tuning=tuned,
        unread=unread,
    )


def store(path: Path, name: str, document: object) -> None:
    """Keep a command's scores in a result directory, marked with the dataset that they are of."""
    fields = msgspec.json.decode(to_json(document), type=dict[str, msgspec.Raw])
    stamped = {"format": FORMAT, "dataset_sha256": fingerprint(path), **fields}
    with replacing(path / f"{name}.json", SCORES_FILE) as scratch:
        scratch.write_bytes(to_json(stamped) + b"\n")
