"""Rows as they were read, and their columns as the labels and numbers that models use."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices, Mask
from harness.core.channel import ORIGIN_COLUMNS, Origin, table_origin, weakest
from harness.core.errors import DataError, suggest
from harness.core.formatting import plural
from harness.core.notes import Note
from harness.dataset.metadata import RUN_FLAGS, Column
from harness.dataset.store import Dataset
from harness.tables.headers import find_column

DataInput = str | os.PathLike[str] | pd.DataFrame | Dataset
Data = DataInput | Sequence[DataInput]
Labels = Mapping[str, pd.api.extensions.ExtensionArray | Floats | str | float]
"""For each label, a value for each row, or one for all."""

TEXT_LABELS = ("node", "workload", "run", "source")
RUN_KEY = ["source", "workload", "run"]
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
    sampled_from: int = 0
    """If these rows are a sample, the number of rows in all."""
    unscored: Mask | None = None
    """The rows that a sample has beyond their share, for learning only."""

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
            unscored=None if self.unscored is None else self.unscored[order],
        )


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


def flag(frame: pd.DataFrame, name: str) -> Mask:
    """Return a column of flags. Numbers that count, such as a table's `repeat`, are none."""
    unset = np.zeros(len(frame), dtype=bool)
    if name not in frame:
        return unset
    values = np.nan_to_num(numbers(frame[name]))
    # A setting may be 1 in every row, but nobody counts with true.
    is_count = values.all() and frame[name].dtype.kind in "iuf" and name not in RUN_FLAGS
    return values == 1 if values.max(initial=0) <= 1 and not is_count else unset


def origin_of(frame: pd.DataFrame) -> Origin:
    """Return the weakest origin that any of a table's rows states."""
    cells = (cell for name in ORIGIN_COLUMNS if name in frame for cell in frame[name].unique())
    return table_origin(cells)


def combine(parts: Sequence[Rows]) -> Rows:
    """Return several sources as one. The label `source` keeps their runs apart."""
    frames = []
    for number, part in enumerate(parts, 1):
        own = text(part.frame["source"]) if "source" in part.frame else ""
        frames.append(part.frame.assign(source=f"{number}:" + own))
    reasons = dict.fromkeys(reason for part in parts for reason in part.unusable)
    unscored = [part.unscored for part in parts if part.unscored is not None]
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
        sampled_from=sum(part.sampled_from for part in parts),
        unscored=np.concatenate(unscored) if unscored else None,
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
