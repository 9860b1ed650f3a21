"""What a directory holds for the report."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.core.documents import read_document
from harness.core.errors import DataError
from harness.core.files import replacing, signed, to_json
from harness.core.notes import Note
from harness.core.recording import JOURNAL, Recording, read_recording
from harness.dataset.manifest import recordings_of
from harness.dataset.store import Dataset, fingerprint, is_dataset, load
from harness.models import model
from harness.models.model import Card
from harness.models.scoring.ablation import AblationDocument
from harness.models.scoring.comparison import ComparisonDocument
from harness.tuning import tuning
from harness.tuning.tuning import CheckedTuningFile, TuningFile

FORMAT = 1
SCORES_FILE = signed("a file of scores", rb'\{"format":\d+,"dataset_sha256":')
T = TypeVar("T")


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
    comparison: ComparisonDocument | None
    ablation: AblationDocument | None
    tuning: TuningFile | None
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

    tuned = optional("tuning.json", CheckedTuningFile, tuning.FORMAT)
    folders = {"": path} if (path / JOURNAL).is_file() else recordings_of(path)
    if not (tuned or folders or is_dataset(path)):
        why = unread[0].text if unread else "give a result directory or a deposit"
        raise DataError(f"{path} holds no recording, dataset or tuning", why)
    return Results(
        dataset=load(path) if is_dataset(path) or not tuned else None,
        recordings={source: read_recording(folder) for source, folder in folders.items()},
        card=optional("model.json", Card, model.FORMAT),
        comparison=optional("comparison.json", ComparisonDocument, FORMAT),
        ablation=optional("ablation.json", AblationDocument, FORMAT),
        tuning=tuned,
        unread=unread,
    )


def store(path: Path, name: str, document: object) -> None:
    """Keep a command's scores in a result directory, marked with the dataset that they are of."""
    fields = msgspec.json.decode(to_json(document), type=dict[str, msgspec.Raw])
    stamped = {"format": FORMAT, "dataset_sha256": fingerprint(path), **fields}
    with replacing(path / f"{name}.json", SCORES_FILE) as scratch:
        scratch.write_bytes(to_json(stamped) + b"\n")
