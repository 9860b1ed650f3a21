"""DATA of any kind becomes one table of labels, features and target."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices, Mask
from harness.core.channel import ORIGIN_COLUMNS, Origin, table_origin, weakest
from harness.core.errors import DataError, suggest
from harness.core.formatting import plural
from harness.core.journal import Status
from harness.core.notes import Note
from harness.core.recording import JOURNAL, is_simulated_stream
from harness.core.remedies import option
from harness.dataset import store
from harness.dataset.metadata import FLAGS, LABELS, TABLE, VARIANT_KINDS, Column
from harness.dataset.store import Dataset
from harness.dataset.summary import by_whole_runs
from harness.tables.headers import find_column, quantity

DataInput = str | os.PathLike[str] | pd.DataFrame | Dataset
Data = DataInput | Sequence[DataInput]
Labels = Mapping[str, pd.api.extensions.ExtensionArray | Floats | str | float]
"""For each label, a value for each row, or one for all."""

TEXT_LABELS = ("node", "workload", "run", "source")
RUN_KEY = ["source", "workload", "run"]
NODE_TOTALS = ("power_w", "mean_power_w", "energy_j", "loop_energy_j")
FAILED, SUSPECT = "in failed runs", "in suspect runs"
# Trees work in single precision, and instruments write 9.9e37 for "no reading".
LARGEST = 1e37
MAX_LEVELS = 32
"""A column with more values than this is neither a setting nor a category."""
# A frame of more values than this shares its columns with its source, and pandas need not say so.
LARGE_FRAME = 2**24
warnings.filterwarnings("ignore", "DataFrame is highly fragmented", module=r"harness\.")


@dataclass(frozen=True)
class Rows:
    """Rows as they were read, from one source or several."""

    title: str
    frame: pd.DataFrame
    origin: Origin
    unusable: dict[str, Mask]
    """By reason, the rows that are neither learnt from nor scored."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    reference: str | None = None
    variants: bool = False
    notes: Sequence[Note] = ()
    """What the reader passed over."""
    published: tuple[Mask, Mask] | None = None
    """The fixed training and test rows of a deposit that is read alone."""
    datasets: Sequence[str] = ()
    """The fingerprints of the result directories that were read."""
    folder: Path | None = None
    """The result directory or deposit, if it is one."""
    summed_sites: Sequence[str] = ()
    """For each set of channels that some node's power is the sum of, their sites."""

    def reordered(self, order: Indices) -> "Rows":
        """Return the same rows in another order."""
        if (np.diff(order) > 0).all():
            return self
        sides = self.published
        return replace(
            self,
            frame=self.frame.iloc[order].reset_index(drop=True),
            unusable={reason: mask[order] for reason, mask in self.unusable.items()},
            published=(sides[0][order], sides[1][order]) if sides else None,
        )


def read(source: DataInput, target: str, wanted: Iterable[str] = ()) -> Rows:
    """Read one source. Columns that are labels, the target or `wanted` take those spellings."""
    if isinstance(source, Dataset):
        return _from_dataset(source, target, wanted)
    if isinstance(source, pd.DataFrame):
        return _from_table("the table", source.reset_index(drop=True), target, wanted)
    # This is slow to import, and listing the models or estimating live does not need it.
    from harness.dataset.current import dataset_holding, load_current

    if (path := Path(source)).is_dir():
        dataset, notes = load_current(path)
        return replace(_from_dataset(dataset, target, wanted), notes=notes)
    rows = read_file(path, target, wanted)
    return _as_part_of(whole, path.stem, rows) if (whole := dataset_holding(path)) else rows


def read_file(path: Path, target: str, wanted: Iterable[str] = ()) -> Rows:
    """Read a file's rows as they stand."""
    from harness.tables.reading import read_table

    rows = _from_table(str(path), read_table(path, [target, *wanted]), target, wanted)
    return replace(rows, origin="simulated") if is_simulated_stream(path) else rows


def tabulated(readings: object, features: list[str]) -> pd.DataFrame:
    """Return an array of these features, a mapping, or a list of mappings as a table."""
    try:
        if isinstance(readings, Mapping | pd.Series):
            one_row = not any(np.ndim(value) for _, value in readings.items())
            return pd.DataFrame([dict(readings)] if one_row else dict(readings))
        if isinstance(readings, list | tuple) and readings and isinstance(readings[0], Mapping):
            return pd.DataFrame(readings)
        values = np.asarray(readings)
        if values.dtype.names:
            return pd.DataFrame(values)
        is_column = values.ndim == 1 and len(features) == 1
        return pd.DataFrame(
            values[:, None] if is_column else np.atleast_2d(values), columns=features
        )
    except ValueError as error:
        raise DataError(
            f"these values do not form a table of {plural(len(features), 'feature')} ({error})",
            f"give as many of each, in the order {', '.join(features[:10])}",
        ) from None


def _from_table(title: str, frame: pd.DataFrame, target: str, wanted: Iterable[str]) -> Rows:
    notes = frame.attrs.pop("notes", ())
    known = [*LABELS, *FLAGS, *ORIGIN_COLUMNS, "status", "suspect"]
    frame = respelt(frame, [*known, target, *wanted])
    of_a_run = quantity(target).unit in ("J", "s") or "runtime_s" in frame
    variants = of_a_run and "time_s" not in frame
    unusable = _unusable_in_table(frame)
    return Rows(title, frame, origin_of(frame), unusable, variants=variants, notes=notes)


def _from_dataset(dataset: Dataset, target: str, wanted: Iterable[str]) -> Rows:
    about, runs, title = dataset.metadata, dataset.runs, str(dataset.path)
    if about.kind == TABLE:
        return _as_part_of(dataset, "samples", _from_table(title, dataset.samples, target, wanted))
    by_run = target in runs and (target not in dataset.samples or about.kind in VARIANT_KINDS)
    frame = runs if by_run else dataset.samples.reset_index(drop=True)
    rows = Rows(title, frame, about.origin, {}, variants=by_run, folder=dataset.path)
    rows = _as_part_of(dataset, "runs" if by_run else "samples", rows)
    rows = replace(rows, summed_sites=_summed_sites(dataset, target))
    if (dataset.path / JOURNAL).is_file() and (mark := store.fingerprint(dataset.path)):
        return replace(rows, datasets=[mark])
    return rows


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
    """Add the samples, or phases, of runs that do not count. Only `runs` says which those are."""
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
    if "status" in frame:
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


def flag(frame: pd.DataFrame, name: str) -> Mask:
    """Return a column of flags. Numbers that count, such as a table's `repeat`, are none."""
    unset = np.zeros(len(frame), dtype=bool)
    if name not in frame:
        return unset
    values = np.nan_to_num(numbers(frame[name]))
    # A setting may be 1 in every row, but nobody counts with true.
    is_count = values.all() and frame[name].dtype.kind in "iuf" and name != "suspect"
    return values == 1 if values.max(initial=0) <= 1 and not is_count else unset


def origin_of(frame: pd.DataFrame) -> Origin:
    """Return the weakest origin that any of a table's rows states."""
    cells = (cell for name in ORIGIN_COLUMNS if name in frame for cell in frame[name].unique())
    return table_origin(cells)


def read_all(data: Data, target: str, wanted: Iterable[str] = ()) -> list[Rows]:
    """Read each source, with its columns spelt as the first one spells them."""
    sources = list(data) if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    if not sources:
        raise DataError("there is no data", "give a result directory or a table")
    parts: list[Rows] = []
    for source in sources:
        rows = read(source, target, [*wanted, *(parts[0].frame if parts else [])])
        parts.append(_with_jobs_added_up(rows))
        require(parts[-1], [target], f"name the column to model with {option('target')}")
    return parts


def combine(parts: Sequence[Rows]) -> Rows:
    """Return several sources as one. The label `source` keeps their runs apart."""
    frames = []
    for number, part in enumerate(parts, 1):
        own = text(part.frame["source"]) if "source" in part.frame else ""
        frames.append(part.frame.assign(source=f"{number}:" + own))
    reasons = dict.fromkeys(reason for part in parts for reason in part.unusable)
    return Rows(
        title=", ".join(part.title for part in parts),
        frame=pd.concat(frames, ignore_index=True) if frames[1:] else frames[0],
        origin=weakest(part.origin for part in parts),
        unusable={
            reason: np.concatenate(
                [part.unusable.get(reason, np.zeros(len(part.frame), bool)) for part in parts]
            )
            for reason in reasons
        },
        columns={name: column for part in parts for name, column in part.columns.items()},
        reference=next((part.reference for part in parts if part.reference), None),
        variants=all(part.variants for part in parts),
        notes=[note for part in parts for note in part.notes],
        published=parts[0].published if len(parts) == 1 else None,
        datasets=[mark for part in parts for mark in part.datasets],
    )


def require(rows: Rows, columns: Sequence[str], remedy: str) -> None:
    """Raise unless the rows have these columns."""
    if missing := [column for column in columns if column not in rows.frame]:
        listed = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
        others = [name for name in rows.frame.columns if name not in columns]
        raise DataError(
            f"{rows.title} has no column {listed}", f"{remedy} ({suggest(missing[0], others)})"
        )


def respelt(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Give columns the spelling in `names` where they differ only in style."""
    headers = [str(header) for header in frame.columns]
    for name in set(names).difference(headers):
        if (found := find_column(name, headers)) and found not in names:
            headers[headers.index(found)] = name
    renamed = frame.set_axis(headers, axis="columns")
    if len(twice := renamed.columns[renamed.columns.duplicated()]):
        raise DataError(f"the table has two columns named {twice[0]!r}", "rename one")
    return renamed


def numbers(column: pd.Series) -> Floats:
    """Return a column as floats. Whatever is not a finite number is missing. It may be a view."""
    if not pd.api.types.is_numeric_dtype(column):
        words = column.astype("string").str.strip().str.lower()
        column = pd.to_numeric(words.replace({"true": "1", "false": "0"}), errors="coerce")
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    wild = np.abs(values) >= LARGEST
    return np.where(wild, np.nan, values) if wild.any() else values


def is_setting(column: pd.Series) -> bool:
    """Return whether a column holds what a parameter would: a few whole numbers, or words."""
    return column.nunique() <= MAX_LEVELS and is_whole(column)


def is_text(column: pd.Series) -> bool:
    """Tell words from numbers. A few words among numbers, such as `n/a`, are missing values."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    return bool((~np.isnan(numbers(column))).sum() < column.notna().sum() / 2)


def is_whole(column: pd.Series) -> bool:
    """Return whether a column holds no fraction."""
    return bool((np.nan_to_num(numbers(column)) % 1 == 0).all())


def text(column: pd.Series) -> pd.Series:
    """Return labels as text, in which run 1.0 is run 1 and a missing label is empty."""
    codes, levels = pd.factorize(column)
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in levels)
    spelt = pd.Index([*(str(level).strip() for level in whole), ""], dtype="str")
    return pd.Series(spelt.take(codes), index=column.index)


def seconds(column: pd.Series) -> Floats:
    """Return a column of times as seconds."""
    if isinstance(column.dtype, pd.DatetimeTZDtype) or column.dtype.kind == "M":
        since = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        return numbers(since.dt.total_seconds())
    return numbers(column)


def as_inputs(
    frame: pd.DataFrame,
    features: Sequence[str],
    categories: Mapping[str, Sequence[str]],
    known: Labels | None,
) -> pd.DataFrame:
    """Return the frame that estimators get: the features as numbers, then the labels if any."""
    if categories or len(frame) * len(features) <= LARGE_FRAME:
        return assembled(*_encoded(frame, features, categories), known)
    shared = pd.DataFrame({name: numbers(frame[name]) for name in features}, copy=False)
    return pd.concat([shared, assembled(np.empty((len(frame), 0)), [], known)], axis="columns")


def is_blank(frame: pd.DataFrame, columns: Sequence[str]) -> Mask:
    """Mark the rows in which none of these columns has a number."""
    blank = np.ones(len(frame), dtype=bool)
    for name in columns:
        if not (blank := blank & np.isnan(frame[name].to_numpy())).any():
            break
    return blank


def _encoded(
    frame: pd.DataFrame, features: Sequence[str], categories: Mapping[str, Sequence[str]]
) -> tuple[Floats, list[str]]:
    """Return the features as numbers, with their names. Text takes a column for each level."""
    chosen = frame[list(features)]
    if not categories and all(dtype.kind in "fiub" for dtype in set(chosen.dtypes)):
        values = chosen.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
        values[np.abs(values) >= LARGEST] = np.nan
        return values, list(features)
    columns: dict[str, Floats] = {}
    for name in features:
        if name in categories:
            levels = text(frame[name]).str.casefold()
            columns |= {f"{name}={c}": numbers(levels == c) for c in categories[name]}
        else:
            columns[name] = numbers(frame[name])
    return np.column_stack(list(columns.values())), list(columns)


def labels(frame: pd.DataFrame) -> Labels:
    """Return the labels as text, and the time in seconds."""
    found = {label: text(frame[label]).array for label in TEXT_LABELS if label in frame}
    return {**found, "time_s": seconds(frame["time_s"]) if "time_s" in frame else np.nan}


def assembled(values: Floats, names: list[str], known: Labels | None) -> pd.DataFrame:
    """Return the frame that estimators get; without labels if `known` is None."""
    if known is None:
        return pd.DataFrame(values, columns=_header(tuple(names)), copy=False)
    time_s = np.broadcast_to(np.asarray(known.get("time_s", np.nan)), len(values))
    frame = pd.DataFrame(
        np.column_stack([values, time_s]), columns=_header((*names, "time_s")), copy=False
    )
    for label in TEXT_LABELS:
        frame[label] = known.get(label, "")
    return frame


@lru_cache(maxsize=8)
def _header(names: tuple[str, ...]) -> "pd.Index[str]":
    return pd.Index(names, dtype=object)


def codes(frame: pd.DataFrame, labels: Sequence[str]) -> Indices:
    """Number each combination of these columns' values, in sorted order."""
    return np.asarray(frame.groupby(list(labels), sort=True, dropna=False).ngroup(), np.intp)
