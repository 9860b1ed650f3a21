"""A random sample of data that is too large to hold, drawn while it is read.

Stretches of a node's readings are drawn, each with the one before it as its past. Only the node
and the time decide, so every row has the same chance, in whatever order the rows come.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array

from harness.core.arrays import Floats, Indices, Mask
from harness.models.inputs import data, groups, history
from harness.models.inputs.data import Rows
from harness.tables.columns import classify, matching
from harness.tables.reading import joined

Batch = Any
"""Some rows, as an Arrow table or a DataFrame."""

# Data is held whole up to so many values, and rows. A wide table may have more values.
WHOLE_VALUES, WHOLE_ROWS = 2**23, 2**19
WIDE_VALUES, WIDE_ROWS = 10**8, 10**5
# As shares of that limit: the rows drawn evenly, and those drawn so that no workload is missed.
EVEN_SHARE, WORKLOADS_SHARE = 0.6, 0.125
STRETCH_READINGS, FEWEST_STRETCHES = 128, 50
# Multiples of the golden ratio spread evenly, and fall in step with no period of the data.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# More batches than this are merged, or each thinning would take longer than the last.
MAX_BATCHES = 32
ONLY_PAST = "read only as the past of the sampled rows"


@dataclass
class _Held:
    """A batch, and what decides which of its rows stay."""

    batch: Batch
    first_row: int
    draws: Floats | None = None
    workloads: Indices = field(default_factory=lambda: np.zeros(0, np.intp))


@dataclass(frozen=True)
class _Stretches:
    """How one source's rows are divided."""

    labels: list[str]
    """Those that tell one series from another."""
    length_s: float
    length_rows: int
    """For rows that have no time."""

    def draws(self, labels: pd.DataFrame, first_row: int, seed: int) -> Floats:
        """Return a number from 0 to 1 for each row's stretch, and one for the next stretch."""
        by_time = np.floor(labels["time_s"].to_numpy() / (self.length_s or np.nan))
        by_row = (first_row + np.arange(len(labels))) // self.length_rows
        places = np.where(np.isnan(by_time), by_row, by_time).astype(np.int64).view(np.uint64)
        series = np.full(len(labels), seed + 1, np.uint64)
        for label in self.labels:
            codes, names = pd.factorize(labels[label])
            series = hash_array(series) + hash_array(names.to_numpy(dtype=object))[codes]
        has_past = (self.length_rows > 1) | ~np.isnan(by_time)
        return np.asarray(
            (hash_array(series) + GOLDEN * np.array([places, places + has_past])) / 2.0**64
        )


@dataclass
class Sample:
    """Holds all the rows of its sources, or past the limit an equal share of each."""

    seed: int = 0
    with_past: bool | None = None
    """Whether rows are drawn in stretches. By default they are if the data has a clock."""
    same_times: bool = False
    """Whether every node gives the same stretches, as one that stands for the room must."""
    workload: str | None = None
    """The column of workloads, if the user named one."""
    learning: bool = True
    """Whether small workloads give extra rows, which are learnt from and not scored."""
    first_columns: list[str] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self._sources: list[list[_Held]] = []
        self._stretches: dict[int, _Stretches] = {}
        self._counts: list[int] = []
        self._has_runs = False
        self._limit, self._held_rows = WHOLE_ROWS, 0
        self._workloads: dict[tuple[int, str], int] = {}
        self._workload_rows = np.zeros(0)

    def add(self, batches: Iterable[Batch], *, has_reference: bool) -> None:
        """Read one more source."""
        self.same_times |= has_reference and self.learning
        self._sources.append([])
        self._counts.append(0)
        for batch in batches:
            names = _names(batch)
            self.first_columns = self.first_columns or names
            width = max(len(names), 1)
            most = max(WHOLE_VALUES // width, min(WIDE_ROWS, WIDE_VALUES // width))
            self._has_runs |= lists_runs(batch)
            self._limit = sys.maxsize if self._has_runs else min(self._limit, most)
            self._sources[-1].append(_Held(batch, self._counts[-1]))
            self._counts[-1] += len(batch)
            self._held_rows += len(batch)
            if self._held_rows > self._limit:
                self._thin()

    def rows(self, source: int, described: Callable[[list[Batch]], Rows]) -> Rows:
        """Give up the rows of one source, once all have been added."""
        is_sample = sum(self._counts) > self._limit
        if is_sample and source == 0:
            self._thin()
        drawn = [self._drawn(held) for held in self._sources[source] if is_sample]
        batches = [held.batch for held in self._sources[source]]
        self._sources[source].clear()
        rows = described(batches)
        if not is_sample:
            return rows
        even, chosen, _ = np.hstack(drawn)
        unusable = {ONLY_PAST: ~chosen, **rows.unusable}
        return replace(rows, unusable=unusable, sampled_from=self._counts[source], unscored=~even)

    def _thin(self) -> None:
        """Drop the rows that no longer have a place. A row's chance only falls as more are read."""
        for number, source in enumerate(self._sources):
            for held in source:
                if held.draws is None:
                    self._draw(number, held)
        for held in (held for source in self._sources for held in source):
            assert held.draws is not None
            kept = self._drawn(held)[2]
            is_frame = isinstance(held.batch, pd.DataFrame)
            held.batch = held.batch[kept] if is_frame else held.batch.filter(kept)
            held.draws, held.workloads = held.draws[:, kept], held.workloads[kept]
            self._held_rows -= int((~kept).sum())
        for source in self._sources:
            if len(source) > MAX_BATCHES:
                source[:] = [_merged(source)]

    def _drawn(self, held: _Held) -> Mask:
        """Mark the rows of the even sample; those and the extra ones; and these with their past."""
        assert held.draws is not None
        own, following = held.draws
        rows = self._limit / (1 if self.with_past is False else 2)  # as many again are their past
        even = EVEN_SHARE * rows / sum(self._counts)
        each = self.learning * WORKLOADS_SHARE * rows / len(self._workloads)
        chance = np.maximum(even, each / self._workload_rows[held.workloads])
        return np.array([own < even, own < chance, np.minimum(own, following) < chance])

    def _draw(self, source: int, held: _Held) -> None:
        labels = self._labels(held.batch)
        if source not in self._stretches:
            self._stretches[source] = self._divided([one.batch for one in self._sources[source]])
        # A model is not scored on just the sample that it learnt from.
        seed = 2 * self.seed + self.learning
        held.draws = self._stretches[source].draws(labels, held.first_row, seed)
        codes, names = pd.factorize(labels["workload"])
        known = self._workloads
        numbers = [known.setdefault((source, name), len(known)) for name in names]
        held.workloads = np.array(numbers, np.intp)[codes]
        counts = np.bincount(held.workloads, minlength=len(known)).astype(float)
        counts[: len(self._workload_rows)] += self._workload_rows
        self._workload_rows = counts

    def _divided(self, batches: list[Batch]) -> _Stretches:
        """Choose a source's stretches from its first rows."""
        labels = pd.concat(map(self._labels, batches), ignore_index=True)
        has_clock = groups.clock_column(self._label_columns(batches[0])) is not None
        if not (has_clock if self.with_past is None else self.with_past):
            return _Stretches([], 0, 1)
        series = ["source", "node", *["workload", "run"] * history.runs_overlap(labels)]
        period_s = history.period_s(labels["time_s"].to_numpy(), history.series(labels))
        rows = STRETCH_READINGS * labels["node"].nunique()
        found = _Stretches(series, STRETCH_READINGS * period_s, rows)
        rows_each = len(labels) / max(len(np.unique(found.draws(labels, 0, 0)[0])), 1)
        if rows_each * FEWEST_STRETCHES > self._limit:  # very many rows share each time
            return _Stretches([], 0, 1)
        return replace(found, labels=[]) if self.same_times else found

    def _label_columns(self, batch: Batch) -> pd.DataFrame:
        names = _names(batch)
        named = {*data.TEXT_LABELS, "time_s", self.workload, *matching(names, "kernel")}
        kept = [n for n in names if n in named or classify(n).stands_for & {"time", "workload"}]
        frame = batch[kept] if isinstance(batch, pd.DataFrame) else batch.select(kept).to_pandas()
        return pd.DataFrame(frame).reset_index(drop=True).reindex(pd.RangeIndex(len(batch)))

    def _labels(self, batch: Batch) -> pd.DataFrame:
        frame = self._label_columns(batch)
        if name := self.workload if self.workload in frame else groups.workload_column(frame, ()):
            frame = frame.assign(workload=frame[name])
        if clock := groups.clock_column(frame):
            frame = frame.assign(time_s=frame[clock])
        return data.assembled(np.empty((len(frame), 0)), [], data.labels(frame))


def _merged(parts: list[_Held]) -> _Held:
    batch = joined("the data", [part.batch for part in parts]).combine_chunks()
    draws = np.hstack([part.draws for part in parts if part.draws is not None])
    return _Held(batch, 0, draws, np.concatenate([part.workloads for part in parts]))


def lists_runs(batch: Batch) -> bool:
    """Tell whether these are a dataset's `runs`, which stay whole, since a job's rows add up."""
    return "job_nodes" in _names(batch)


def _names(batch: Batch) -> list[str]:
    return list(batch.columns if isinstance(batch, pd.DataFrame) else batch.column_names)
