"""DATA of any kind becomes one table of labels, features and target."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.core.channel import Origin, weakest
from harness.core.errors import DataError, suggest
from harness.core.recording import JOURNAL
from harness.dataset import tables
from harness.dataset.headers import find_column, quantity
from harness.dataset.summary import whole_runs
from harness.dataset.tables import VARIANT_KINDS, Column, Dataset
from harness.models.estimator import Codes, Floats, Mask

Source = str | os.PathLike[str] | pd.DataFrame | Dataset
Data = Source | Sequence[Source]

TEXT_LABELS = ("node", "workload", "run", "source")
RUN_KEY = ["source", "workload", "run"]
# Trees work in single precision, and instruments write 9.9e37 for "no reading".
LARGEST = 1e37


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
    notes: Sequence[str] = ()
    """What the reader passed over."""
    published: tuple[Mask, Mask] | None = None
    """The fixed training and test rows of a deposit that is read alone."""
    datasets: Sequence[str] = ()
    """The fingerprints of the result directories that were read."""


def read(source: Source, target: str, wanted: Iterable[str] = ()) -> Rows:
    """Read one source. Columns that are labels, the target or `wanted` take those spellings."""
    if isinstance(source, Dataset):
        return _from_dataset(source, target)
    if isinstance(source, pd.DataFrame):
        title, frame = "the table", source.reset_index(drop=True)
    elif (path := Path(source)).is_dir():
        return _from_dataset(tables.load(path), target)
    else:
        from harness.dataset.reading import read_table

        title, frame = str(path), read_table(path, [target, *wanted])
    notes = frame.attrs.pop("notes", ())
    frame = respelt(frame, [*tables.LABELS, *tables.FLAGS, "status", target, *wanted])
    origins = frame["origin"].dropna().unique().tolist() if "origin" in frame else []
    known = [origin for origin in origins if origin in ("measured", "imported", "simulated")]
    of_a_run = quantity(target).unit in ("J", "s") or "runtime_s" in frame
    variants = of_a_run and "time_s" not in frame
    origin = weakest(known or ["imported"])
    return Rows(title, frame, origin, _unusable(frame), variants=variants, notes=notes)


def _from_dataset(dataset: Dataset, target: str) -> Rows:
    about, runs = dataset.metadata, dataset.runs
    by_run = target in runs and (target not in dataset.samples or about.kind in VARIANT_KINDS)
    frame = whole_runs(runs, about.columns["runs"]) if by_run else dataset.samples
    frame = frame.reset_index(drop=True)
    unusable = _unusable(frame)
    if not by_run and len(runs):
        unusable["in failed runs"] = _in_failed_runs(frame, runs)
    columns = about.columns.get("runs" if by_run else "samples", {})
    rows = Rows(str(dataset.path), frame, about.origin, unusable, columns, about.reference, by_run)
    if (dataset.path / JOURNAL).is_file() and (mark := tables.fingerprint(dataset.path)):
        return replace(rows, datasets=[mark])
    if {"source", "split"} <= set(columns) and columns["split"].role == "label":
        learnt, tested = (frame["split"].isin([side]).to_numpy() for side in ("train", "test"))
        return replace(rows, published=(learnt, tested))
    return rows


def _in_failed_runs(samples: pd.DataFrame, runs: pd.DataFrame) -> Mask:
    """A run that failed and was repeated has its labels twice: then only the good time is kept."""
    lost = np.zeros(len(samples), dtype=bool)
    ok = (runs["status"] == "ok").to_numpy()
    if ok.all():
        return lost
    key = [label for label in TEXT_LABELS if label in runs and label in samples]
    places, time_s = samples.groupby(key, observed=True).indices, samples["time_s"].to_numpy()
    for name, attempts in runs.groupby(key, observed=True).indices.items():
        if name in places and not ok[attempts].all():
            good, rows = runs.iloc[attempts][ok[attempts]], places[name]
            spans = zip(good["start_s"], good["end_s"], strict=True)
            inside = [
                (start_s <= time_s[rows]) & (time_s[rows] <= end_s) for start_s, end_s in spans
            ]
            lost[rows] = ~np.any(inside, axis=0)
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
    if "status" in frame and (ok := (frame["status"] == "ok").to_numpy(bool, na_value=False)).any():
        found["in failed runs"] = ~ok
    return found


def flag(frame: pd.DataFrame, name: str) -> Mask:
    """Return a column of flags. A table's `repeat` that counts repetitions is not one."""
    unset = np.zeros(len(frame), dtype=bool)
    if name not in frame:
        return unset
    values = np.nan_to_num(numbers(frame[name]))
    return values == 1 if values.max(initial=0) <= 1 and not values.all() else unset


def combine(data: Data, target: str, wanted: Iterable[str] = ()) -> Rows:
    """Read several sources as one. The label `source` keeps their runs apart."""
    sources = list(data) if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    if not sources:
        raise DataError("there is no data; give a result directory or a table")
    parts: list[Rows] = []
    for source in sources:
        parts.append(read(source, target, [*wanted, *(parts[0].frame if parts else [])]))
        require(parts[-1], [target], "name the column to model with --target")
    frames = []
    for number, part in enumerate(parts, 1):
        own = text(part.frame["source"]) if "source" in part.frame else ""
        frames.append(part.frame.assign(source=f"{number}:" + own))
    reasons = dict.fromkeys(reason for part in parts for reason in part.unusable)
    return Rows(
        title=", ".join(part.title for part in parts),
        frame=pd.concat(frames, ignore_index=True),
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
    if missing := [column for column in columns if column not in rows.frame]:
        listed = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
        others = [name for name in rows.frame.columns if name not in columns]
        raise DataError(
            f"{rows.title} has no column {listed}; {remedy} ({suggest(missing[0], others)})"
        )


def respelt(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Give columns the spelling in `names` where they differ only in style."""
    headers = [str(header) for header in frame.columns]
    for name in set(names).difference(headers):
        if (found := find_column(name, headers)) and found not in names:
            headers[headers.index(found)] = name
    renamed = frame.set_axis(headers, axis="columns")
    if len(twice := renamed.columns[renamed.columns.duplicated()]):
        raise DataError(f"the table has two columns named {twice[0]!r}; rename one")
    return renamed


def numbers(column: "pd.Series[Any]") -> Floats:
    """Return a column as floats. Whatever is not a finite number is missing."""
    if not pd.api.types.is_numeric_dtype(column):
        words = column.astype("string").str.strip().str.lower()
        column = pd.to_numeric(words.replace({"true": "1", "false": "0"}), errors="coerce")
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.where(np.abs(values) < LARGEST, values, np.nan)


def text(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return labels as text, in which run 1.0 is run 1 and a missing label is empty."""
    codes, levels = pd.factorize(column)
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in levels)
    spelt = pd.Index([*(str(level).strip() for level in whole), ""], dtype="str")
    return pd.Series(spelt.take(codes), index=column.index)


def _seconds(column: "pd.Series[Any]") -> Floats:
    if isinstance(column.dtype, pd.DatetimeTZDtype) or column.dtype.kind == "M":
        since = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        return numbers(since.dt.total_seconds())
    return numbers(column)


def encoded(
    frame: pd.DataFrame, features: Sequence[str], categories: Mapping[str, Sequence[str]]
) -> tuple[Floats, list[str]]:
    """Return the features as numbers, with their names. Text takes a column for each level."""
    chosen = frame[list(features)]
    if not categories and all(dtype.kind in "fiub" for dtype in set(chosen.dtypes)):
        values = chosen.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
        values[np.abs(values) >= LARGEST] = np.nan
        return values, list(features)
    columns: dict[str, Any] = {}
    for name in features:
        if name in categories:
            levels = text(frame[name]).str.casefold()
            columns |= {f"{name}={c}": (levels == c).to_numpy(float) for c in categories[name]}
        else:
            columns[name] = numbers(frame[name])
    return np.column_stack(list(columns.values())), list(columns)


def labels(frame: pd.DataFrame) -> dict[str, Any]:
    found = {label: text(frame[label]).array for label in TEXT_LABELS if label in frame}
    return {**found, "time_s": _seconds(frame["time_s"]) if "time_s" in frame else np.nan}


def assembled(values: Floats, names: list[str], known: Mapping[str, Any] | None) -> pd.DataFrame:
    """Return the frame that estimators get; without labels if `known` is None."""
    if known is None:
        return pd.DataFrame(values, columns=_header(tuple(names)), copy=False)
    time_s = np.broadcast_to(known.get("time_s", np.nan), len(values))
    frame = pd.DataFrame(
        np.column_stack([values, time_s]), columns=_header((*names, "time_s")), copy=False
    )
    for label in TEXT_LABELS:
        frame[label] = known.get(label, "")
    return frame


@lru_cache(maxsize=8)
def _header(names: tuple[str, ...]) -> "pd.Index[str]":
    return pd.Index(names, dtype=object)


def codes(frame: pd.DataFrame, labels: Sequence[str]) -> Codes:
    """Number each combination of these columns' values, in sorted order."""
    return np.asarray(frame.groupby(list(labels), sort=True, dropna=False).ngroup(), np.intp)
