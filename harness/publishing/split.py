"""The fixed division into training and test rows. All nodes of a run stay on one side."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.core.arrays import Indices
from harness.dataset.metadata import DIRECTORY
from harness.dataset.store import Dataset
from harness.models.inputs import data
from harness.models.inputs.groups import workload_column
from harness.tables.arrow_files import arrow_source

RunKey = tuple[str, str, int]
"""Source, workload and repetition."""

SPLIT = "split"
SIDES = pa.array(["train", "test"])
BY_REPETITION = (
    "The last third of each workload's successful runs, and at least one, is the test set. A "
    "workload that ran once is in the training set. The scores are for new runs of known workloads."
)
BY_WORKLOAD = (
    "A quarter of the workloads, chosen by the SHA-256 of their labels, is the test set, with all "
    "their runs. The scores are for workloads that the model has not seen."
)
BY_TIME = (
    "A source with fewer than two runs is divided by time: the last 30% of its samples are the "
    "test set, and the 2% before them are in neither set."
)
BY_VARIANT = (
    "A quarter of the variants, chosen by the SHA-256 of their parameters, is the test set, with "
    "all their rows. The scores are for variants that the model has not seen."
)
AS_GIVEN = "It is the division that the table came with."
NO_SPLIT = (
    "It is empty: the table has no workloads, variants or times to hold out, and rows drawn "
    "at random would flatter a model."
)


@dataclass(frozen=True)
class Split:
    """Which rows are in the training set, and which in the test set."""

    tested: Mapping[RunKey, bool]
    """For each run that is in a set, whether that is the test set."""
    cuts_s: Mapping[str, tuple[float, float]]
    """For a source that is divided by time, where training ends and where testing starts."""
    rule: str
    by_row: Mapping[str, Indices] = field(default_factory=dict)
    """For each row of a plain table, 0 for training, 1 for testing, or -1."""

    def of(self, source: str, rows: pa.Table, first_row: int) -> pa.Array:
        """Return `train`, `test` or null for each of a source's rows, from `first_row` on."""
        if source in self.by_row:
            sides = self.by_row[source][first_row : first_row + len(rows)]
        elif source in self.cuts_s and "time_s" in rows.column_names:
            time_s, (last_s, first_s) = rows["time_s"].to_numpy(), self.cuts_s[source]
            sides = np.select([time_s <= last_s, time_s > first_s], [0, 1], -1)
        else:
            labels = pc.dictionary_encode(rows["workload"].combine_chunks())
            workloads = [*labels.dictionary.to_pylist(), None]
            codes = labels.indices.fill_null(-1).to_numpy()
            runs = rows["run"].fill_null(0).to_numpy()
            # Rows come in long stretches of one run, so each stretch is looked up once.
            changes = np.diff(codes, prepend=-2) | np.diff(runs, prepend=0)
            starts = np.flatnonzero(changes)
            found = [self.tested.get((source, workloads[codes[i]], runs[i]), -1) for i in starts]
            sides = np.repeat(np.array(found, dtype=int), np.diff(starts, append=len(rows)))
        return SIDES.take(pa.array(sides, mask=sides < 0))


def choose_split(parts: Mapping[str, Dataset], *, variants: bool) -> Split:
    """Divide the sources by repetition, by workload or by time: the first that they allow."""
    good: dict[RunKey, bool] = {}
    for source, part in parts.items():
        file = part.path / DIRECTORY / "runs.parquet"
        columns = ["workload", "run", "status", "warmup", "suspect"]
        for row in pq.read_table(arrow_source(file), columns=columns).to_pylist():
            key = (source, row["workload"], row["run"])
            counts = row["status"] == "ok" and not (row["warmup"] or row["suspect"])
            good[key] = good.get(key, False) or counts
    runs: dict[str, list[RunKey]] = defaultdict(list)
    for key in filter(good.__getitem__, good):
        runs[key[1]].append(key)
    tested: dict[RunKey, bool] = {}
    rules = []
    repeated = sum(len(keys) > 1 for keys in runs.values())
    # A variant is only worth predicting if it has not been measured.
    if repeated and 2 * repeated >= len(runs) and not (variants and len(runs) > 1):
        for keys in runs.values():
            learnt = max(1, len(keys) - max(1, len(keys) // 3))
            tested |= {key: place >= learnt for place, key in enumerate(keys)}
        rules.append(BY_REPETITION)
    elif len(runs) > 1:
        held_out = _a_quarter(runs)
        for label, keys in runs.items():
            tested |= dict.fromkeys(keys, label in held_out)
        rules.append(BY_WORKLOAD)
    cuts_s = {
        source: _cuts_s(part)
        for source, part in parts.items()
        if part.metadata.rows["samples"] and not (tested and part.metadata.rows["runs"])
    }
    if cuts_s:
        rules.append(BY_TIME)
    return Split(tested, cuts_s, " ".join(rules))


def _cuts_s(part: Dataset) -> tuple[float, float]:
    time_s = pq.read_table(
        arrow_source(part.path / DIRECTORY / "samples.parquet"), columns=["time_s"]
    )
    last_s, first_s = np.nanquantile(time_s["time_s"].to_numpy(), [0.68, 0.7]).round(3)
    # Off the grid of any clock, so that the last digit of a stamp cannot change its side.
    return last_s + 0.00037, first_s + 0.00037


def split_tables(parts: Mapping[str, Dataset]) -> Split:
    """Keep the division that plain tables came with, or hold out workloads, variants or time."""
    if all(map(_has_own_split, parts.values())):
        given = {source: part.samples[SPLIT] for source, part in parts.items()}
        sides = {s: pd.Index(SIDES.to_pylist()).get_indexer(own) for s, own in given.items()}
        return Split({}, {}, AS_GIVEN, sides)
    for rule, labels_of in ((BY_WORKLOAD, _workloads), (BY_VARIANT, _variants)):
        labels = {source: labels_of(part) for source, part in parts.items()}
        if len(known := set().union(*(own.unique() for own in labels.values())) - {""}) > 1:
            held_out = _a_quarter(known)
            sides = {s: np.where(own == "", -1, own.isin(held_out)) for s, own in labels.items()}
            return Split({}, {}, rule, sides)
    if all("time_s" in p.samples and p.samples["time_s"].nunique() > 1 for p in parts.values()):
        return Split({}, {source: _cuts_s(part) for source, part in parts.items()}, BY_TIME)
    return Split({}, {}, NO_SPLIT, {s: np.full(len(part.samples), -1) for s, part in parts.items()})


def _has_own_split(part: Dataset) -> bool:
    """Return whether a plain table says itself which rows are `train` and which are `test`."""
    if SPLIT not in part.samples:
        return False
    return set(part.samples[SPLIT].dropna()) == set(SIDES.to_pylist())


def _workloads(part: Dataset) -> "pd.Series[str]":
    name = workload_column(part.samples, ()) or "workload"
    return data.text(part.samples.get(name, pd.Series("", part.samples.index)))


def _variants(part: Dataset) -> "pd.Series[str]":
    """Spell each row's parameters."""
    labels = pd.Series("", part.samples.index)
    for name, column in sorted(part.metadata.columns["samples"].items()):
        if column.role == "parameter":
            labels = labels + f" {name}=" + data.text(part.samples[name])
    return labels


def _a_quarter(labels: Iterable[str]) -> set[str]:
    order = sorted(labels, key=lambda label: hashlib.sha256(label.encode()).digest())
    return set(order[: max(1, len(order) // 4)])
