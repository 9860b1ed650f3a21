"""What follows every recording: the dataset, a model and the report.

Importing this does not load pandas, so a recorder can import it before it starts.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from harness.api.reports import first_report
from harness.core.errors import DataError
from harness.core.files import file_errors
from harness.core.notes import Note
from harness.core.progress import OnProgress, Progress
from harness.core.remedies import command, in_full
from harness.core.summary import Block, Brief, Summarised, next_step
from harness.dataset.documents import DatasetDocument

if TYPE_CHECKING:
    from harness.dataset.metadata import Metadata
    from harness.dataset.options import Options
    from harness.dataset.store import Dataset
    from harness.models.model import Model, ModelDocument


class FinishedDocument(DatasetDocument, kw_only=True):
    model: ModelDocument | msgspec.UnsetType | None = msgspec.UNSET
    """Left out for the kinds of recording from which no model is trained."""
    directory: Path
    report: Path | None


@dataclass(frozen=True, kw_only=True)
class Finished(Summarised):
    """A result directory, and all that was derived from its recording."""

    directory: Path
    dataset: Dataset
    model: Model | None
    report: Path | None
    model_wanted: bool
    own_notes: list[Note]
    """Why there is no model or no report."""

    @property
    def notes(self) -> list[Note]:
        """All that a reader should know: of the dataset, the model and the report."""
        of_model = [*self.model.notes, *self.model.card.warnings] if self.model else []
        return [*self.dataset.notes, *of_model, *self.own_notes]

    def summary(self) -> Iterator[Block]:
        yield from self.dataset.summary()
        if self.model:
            yield from self.model.summary(brief=True)
        yield from self.own_notes
        yield f"\nResults: {self.directory}\nReport:  {self.report or 'not written'}"
        yield Brief(next_step(*self._suggestions()))

    def _suggestions(self) -> Iterator[str]:
        yield f"{in_full(self.directory)} shows the channels, the alignment and each run."
        channels = self.dataset.metadata.channels
        has_features = any(channel.unit not in ("W", "J", "V", "A") for channel in channels)
        if not self.model_wanted and has_features and any(c.target for c in channels):
            yield f"{command('train', self.directory)} fits a power model."

    def document(self) -> FinishedDocument:
        fields = msgspec.structs.asdict(self.dataset.document())
        if self.model_wanted:
            fields["model"] = self.model.document() if self.model else None
        return FinishedDocument(**fields, directory=self.directory, report=self.report)


class UnalignedError(DataError):
    """No node's meter could be placed in time. The dataset and report are written, and say why."""

    result: Summarised | None = None
    """What the function would have returned."""


@file_errors()
def finish(
    path: Path, *, train: bool, options: Options | None = None, progress: OnProgress | None = None
) -> Finished:
    """Build a recording's dataset, train a model on it if asked, and write its report.

    An import raises `UnalignedError` if none of its meters can be placed.
    """
    from harness.dataset.build import build_dataset

    if progress:
        progress(Progress("Building the dataset"))
    dataset = build_dataset(path, options)
    model, notes = _train(dataset, progress) if train else (None, [])
    if progress:
        progress(Progress("Writing the report"))
    report = first_report(path)
    finished = Finished(
        directory=path,
        dataset=dataset,
        model=model,
        report=report.path,
        model_wanted=train,
        own_notes=notes + report.notes,
    )
    if dataset.metadata.kind == "import":
        require_aligned(dataset.metadata, finished)
    return finished


def require_aligned(metadata: Metadata, result: Summarised) -> None:
    """Raise `UnalignedError`, with the result, if every node's meter was refused."""
    targets = [found for found in metadata.alignment if found.target]
    refused = [found for found in targets if found.method == "refused"]
    if refused and {found.node for found in refused} == {found.node for found in targets}:
        first = refused[0]
        remedies = (note.fields.get("remedy") for note in metadata.notes)
        spelt = {note.stored_text: note.text for note in remedies if isinstance(note, Note)}
        remedy = spelt.get(first.remedy, first.remedy)
        error = UnalignedError(f"cannot align the meter: {first.key} {first.note}", remedy)
        error.result = result
        raise error


def _train(dataset: Dataset, progress: OnProgress | None) -> tuple[Model | None, list[Note]]:
    from harness.models.training import default_target, train_model

    target = default_target(dataset)
    if target == "power_w" and not any(channel.target for channel in dataset.metadata.channels):
        return None, []  # a lab with no meter has been told so already
    file = dataset.path / "model.json"
    if os.path.lexists(file) and not _is_automatic(file):
        remedy = command("train", dataset.path)
        return None, [Note("own_model_kept", {"path": str(file), "command": remedy}, level="info")]
    try:
        model = train_model(dataset.path, target=target, progress=progress)
    except DataError as error:
        return None, [Note("no_model_trained", {"error": str(error)}, level="info")]
    model.card.automatic = True
    model.save(file)
    return replace(model, path=file), []


def _is_automatic(file: Path) -> bool:
    from harness.models.model import load_model

    try:
        return not file.is_symlink() and load_model(file).card.automatic
    except DataError:
        return False
