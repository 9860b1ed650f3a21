"""DATA of any kind becomes rows: all at once, batch after batch, or a sample if they are many."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from harness.core.arrays import Mask
from harness.core.calls import is_out_of_memory
from harness.core.channel import ORIGIN_COLUMNS
from harness.core.errors import DataError
from harness.core.journal import Status
from harness.core.notes import Note
from harness.core.recording import JOURNAL, is_simulated_stream
from harness.core.remedies import command, option
from harness.dataset import store
from harness.dataset.metadata import DIRECTORY, FLAGS, LABELS, TABLE, VARIANT_KINDS
from harness.dataset.store import Dataset
from harness.dataset.summary import by_whole_runs
from harness.models.inputs.data import (
    TEXT_LABELS,
    Data,
    DataInput,
    Rows,
    flag,
    numbers,
    origin_of,
    require,
    respelt,
    text,
)
from harness.models.inputs.sampling import Batch, Sample, lists_runs
from harness.tables import reading
from harness.tables.columns import classify, matching
from harness.tables.headers import fold, quantity
from harness.tables.reading import ChooseColumns

NODE_TOTALS = ("power_w", "mean_power_w", "energy_j", "loop_energy_j")
FAILED, SUSPECT = "in failed runs", "in suspect runs"
_KNOWN = (*LABELS, *FLAGS, *ORIGIN_COLUMNS, "status")


@dataclass(frozen=True)
class Source:
    """One table, frame or dataset, which can be read more than once."""

    title: str
    read: Callable[[ChooseColumns], Iterator[Batch]]
    """Yields at least one batch, with at least the chosen columns."""
    described: Callable[[pd.DataFrame], Rows]
    """Returns any of its rows, with what is known of them."""
    reference: str | None = None
    file: Path | None = None

    def rows(self, batches: list[Batch]) -> Rows:
        """Return these batches as one, and empty the list."""
        if isinstance(batches[0], pd.DataFrame):
            return self.described(batches.pop().reset_index(drop=True))
        frame = reading.as_frame(reading.joined(self.title, batches))
        frame.index = pd.RangeIndex(len(frame))
        return self.described(frame)

    def batches(self, choose: ChooseColumns = list) -> Iterator[Rows]:
        """Yield the rows in order, a few megabytes at a time."""
        return (self.rows([batch]) for batch in self.read(choose))

    def whole(self, choose: ChooseColumns = list) -> Rows:
        """Return all the rows."""
        if self.file and self.file.is_file():
            reading.require_holdable(self.file)
        return self.rows(list(self.read(choose)))


def open_source(given: DataInput, target: str, wanted: Iterable[str] = ()) -> Source:
    """Open one source. Columns that are labels, the target or `wanted` take those spellings."""
    names = [target, *wanted]
    if isinstance(given, Dataset):
        return _dataset_source(given, names, ())
    if isinstance(given, pd.DataFrame):
        frame, notes = respelt(given, [*_KNOWN, *names]), given.attrs.get("notes", ())
        frame.attrs.pop("notes", None)
        described = partial(_table_rows, "the table", names, notes)
        return Source("the table", lambda _: iter([frame]), described)
    # This is slow to import, and listing the models or estimating live does not need it.
    from harness.dataset.current import dataset_holding, load_current

    if (path := Path(given)).is_dir():
        dataset, notes = load_current(path)
        return _dataset_source(dataset, names, notes)
    file = open_file(path, names)
    if (whole := dataset_holding(path)) is None:
        return file
    return replace(
        file,
        described=lambda frame: _as_part_of(whole, path.stem, file.described(frame)),
        reference=whole.metadata.reference,
    )


def open_file(path: Path, names: list[str]) -> Source:
    """Open a file, whose rows are taken as they stand. The first of `names` is the target."""
    passed_over: list[Note] = []

    def read(choose: ChooseColumns) -> Iterator[Batch]:
        reader = reading.TableReader(path, names)
        batches = reading.in_seconds(path, reading.gathered(path, reader.batches(choose)))
        for batch in batches:
            yield reading.joined(path, [batch, *batches]) if lists_runs(batch) else batch
        passed_over[:] = reader.notes

    def described(frame: pd.DataFrame) -> Rows:
        rows = _table_rows(str(path), names, passed_over, frame)
        return replace(rows, origin="simulated") if is_simulated_stream(path) else rows

    return Source(str(path), read, described, file=path)


def only(wanted: Iterable[str], optional: Iterable[str] = ()) -> ChooseColumns:
    """Choose these columns of a series, and those that may label its rows.

    If a `wanted` one is lacking, all are chosen, so that the refusal can propose another.
    """
    needed = set(wanted)

    def choose(names: list[str]) -> list[str]:
        if "time_s" not in names or not needed.issubset(names):
            return names
        kept = {*needed, *optional, "split", *matching(names, "kernel")}
        return [n for n in names if n in kept or fold(n) in _KNOWN or classify(n).stands_for]

    return choose


def read_all(
    data: Data, target: str, wanted: Sequence[str], sample: Sample, choose: ChooseColumns = list
) -> list[Rows]:
    """Read each source, with its columns spelt as the first one spells them.

    If together they are too many to hold, each gives the same share of its rows.
    """
    inputs = list(data) if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    if not inputs:
        raise DataError("there is no data", "give a result directory or a table")
    sources: list[Source] = []
    for given in inputs:
        sources.append(open_source(given, target, [*wanted, *sample.first_columns]))
        sample.add(sources[-1].read(choose), has_reference=bool(sources[-1].reference))
    parts = [sample.rows(number, source.rows) for number, source in enumerate(sources)]
    for part in parts:
        require(part, [target], f"name the column to model with {option('target')}")
    return list(map(_with_jobs_added_up, parts))


def _table_rows(title: str, names: list[str], notes: Sequence[Note], frame: pd.DataFrame) -> Rows:
    """The first of `names` is the target."""
    frame = respelt(frame, [*_KNOWN, *names])
    of_a_run = quantity(names[0]).unit in ("J", "s") or "runtime_s" in frame
    variants = of_a_run and "time_s" not in frame
    unusable = _unusable_in_table(frame)
    return Rows(title, frame, origin_of(frame), unusable, variants=variants, notes=notes)


def _dataset_source(dataset: Dataset, names: list[str], notes: Sequence[Note]) -> Source:
    about, title, target = dataset.metadata, str(dataset.path), names[0]
    is_sampled = target in about.columns.get("samples", {})
    by_run = about.kind != TABLE and target in dataset.runs
    by_run = by_run and (not is_sampled or about.kind in VARIANT_KINDS)
    mark = store.fingerprint(dataset.path) if (dataset.path / JOURNAL).is_file() else None

    def read(choose: ChooseColumns) -> Iterator[Batch]:
        if by_run or "samples" in vars(dataset):  # the caller may have edited what was loaded
            yield dataset.runs if by_run else dataset.samples
            return
        file = dataset.path / DIRECTORY / "samples.parquet"
        try:
            yield from reading.parquet_batches(file, choose)
        except (OSError, pa.ArrowException) as error:
            if is_out_of_memory(error):
                raise
            raise DataError(
                f"cannot read {file} ({error})", f"{command('dataset', dataset.path)} rebuilds it"
            ) from None

    def described(frame: pd.DataFrame) -> Rows:
        if about.kind == TABLE:
            return _as_part_of(dataset, "samples", _table_rows(title, names, notes, frame))
        rows = Rows(title, frame, about.origin, {}, variants=by_run, notes=notes)
        rows = _as_part_of(dataset, "runs" if by_run else "samples", rows)
        rows = replace(rows, folder=dataset.path, summed_sites=_summed_sites(dataset, target))
        return replace(rows, datasets=[mark]) if mark else rows

    return Source(title, read, described, about.reference)


def _as_part_of(dataset: Dataset, table: str, rows: Rows) -> Rows:
    """Add to one of a dataset's tables what only the dataset knows, wherever it was read from."""
    about, frame = dataset.metadata, rows.frame
    columns = about.columns.get(table, {})
    if table == "runs" and dataset.stored and len(frame) == len(dataset.runs):
        frame = dataset.runs  # the file of an earlier format has the energy of whole loops
    if table == "runs":
        frame = by_whole_runs(frame, columns).reset_index(drop=True)
    if {"source", "split"} <= {*columns} & {*frame} and columns["split"].role == "label":
        learnt, tested = (frame["split"].isin([side]).to_numpy() for side in ("train", "test"))
        rows = replace(rows, published=(learnt, tested))
    if about.kind == TABLE:  # its columns are judged as in the file that it came from
        frame = frame.drop(columns="split") if rows.published else frame
        return replace(rows, frame=frame, unusable=_unusable(frame))
    unusable = _unusable(frame)
    if table != "runs":
        unusable = _with_verdicts(unusable, frame, dataset.runs)
    return replace(rows, frame=frame, unusable=unusable, columns=columns, reference=about.reference)


def _with_jobs_added_up(rows: Rows) -> Rows:
    """Give a copy of a dataset's `runs` one row a run, as the dataset itself has to a model."""
    if rows.columns or len(frame := by_whole_runs(rows.frame, {})) == len(rows.frame):
        return rows
    return replace(rows, frame=frame, unusable=_unusable_in_table(frame), published=None)


def _unusable_in_table(frame: pd.DataFrame) -> dict[str, Mask]:
    return _unusable(frame) | {"in runs that their deposit leaves out": _left_out_of_split(frame)}


def _summed_sites(dataset: Dataset, target: str) -> list[str]:
    channels = dataset.metadata.columns.get("samples", {})
    if target not in NODE_TOTALS or "energy_source" not in dataset.runs:
        return []
    if "power_w" not in channels or "dc" in channels["power_w"].site.split("+"):
        return []  # The channels of calibrated watts are at the wall.
    sums = (source.split("+") for source in dataset.runs["energy_source"].dropna().unique())
    return [
        "+".join(channels[name].site for name in names)
        for names in sums
        if all(name in channels and name != "power_w" for name in names)
    ]


def _with_verdicts(
    unusable: dict[str, Mask], rows: pd.DataFrame, runs: pd.DataFrame
) -> dict[str, Mask]:
    """Add the samples, or phases, of runs that do not count. Not every table has flags for that."""
    if not len(runs):
        return unusable
    return unusable | {
        FAILED: _in_runs(rows, runs, (runs["status"] != "ok").to_numpy()),
        SUSPECT: _in_runs(rows, runs, flag(runs, "suspect")),
    }


def _in_runs(rows: pd.DataFrame, runs: pd.DataFrame, bad: Mask) -> Mask:
    """Mark the rows of the `bad` runs. Where a good one has the same labels, its time is kept."""
    lost = np.zeros(len(rows), dtype=bool)
    key = [label for label in TEXT_LABELS if label in runs and label in rows]
    if not bad.any() or not key:
        return lost
    places = rows.groupby(key, observed=True).indices
    time_s = numbers(rows["time_s" if "time_s" in rows else "start_s"])
    for name, attempts in runs.groupby(key, observed=True).indices.items():
        if name in places and bad[attempts].any():
            good, own = runs.iloc[attempts][~bad[attempts]], places[name]
            spans = zip(good["start_s"], good["end_s"], strict=True)
            inside = [(start_s <= time_s[own]) & (time_s[own] <= end_s) for start_s, end_s in spans]
            lost[own] = ~np.any(inside, axis=0)
    return lost


def _unusable(frame: pd.DataFrame) -> dict[str, Mask]:
    sync = flag(frame, "sync")
    if "phase" in frame:
        sync = sync | frame["phase"].isin(["sync_high", "sync_low"]).to_numpy()
    found = {
        "in sync patterns": sync,
        "in warm-ups": flag(frame, "warmup"),
        "repeated by the meter": flag(frame, "repeat"),
    }
    if "run_failed" in frame:
        found[FAILED] = flag(frame, "run_failed")
    elif "status" in frame:
        status = text(frame["status"]).str.lower()
        # A table with no `ok` may have another word for success.
        failed = status != "ok" if (status == "ok").any() else status.isin(get_args(Status))
        found[FAILED] = failed.to_numpy()
    return found | {SUSPECT: flag(frame, "suspect")}


def _left_out_of_split(frame: pd.DataFrame) -> Mask:
    """Mark the runs that a deposit's table, away from its folder, puts on neither side."""
    if not {"source", "split", "workload", "origin"} <= set(frame.columns):
        return np.zeros(len(frame), dtype=bool)
    return ((text(frame["split"]) == "") & (text(frame["workload"]) != "")).to_numpy()
