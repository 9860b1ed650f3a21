"""A source's estimates batch after batch, the same as if it had been read whole."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from harness.models.inputs import data
from harness.models.inputs.data import Rows
from harness.models.inputs.sources import Source
from harness.models.model import Model
from harness.models.parallel import one_thread
from harness.tables.reading import ChooseColumns

# A trailing mean never quite forgets, so a batch gets this many of the model's memories as a past.
MEMORIES = 3


def estimated(
    model: Model, source: Source, choose: ChooseColumns, *, timed: bool
) -> Iterator[tuple[Rows, pd.DataFrame, pd.DataFrame]]:
    """Yield each batch, its prepared frame and its estimates.

    If `timed`, the frames have labels, and no batch has an earlier row of a node than the last had.
    """
    estimator = model.estimator
    span_s = MEMORIES * estimator.memory_s()
    labelled = timed or bool(span_s) or estimator.reads_labels()
    batches, last_rows = _batches(source, choose, timed or bool(span_s), model)
    past, columns, done, is_blank = pd.DataFrame({"node": []}), None, 0, True
    for rows in batches:
        frame = prepared = model.prepared_batch(rows, labelled=labelled)
        is_blank, done, wanted = is_blank and model.is_blank(prepared), done + len(prepared), None
        if len(past):
            here = past["node"].isin(prepared["node"].unique())
            frame, past = pd.concat([past[here], prepared], ignore_index=True), past[~here]
            wanted = np.arange(len(frame)) >= here.sum()
        with one_thread(fitting=False):
            estimates = model.tabulated(*model.bounded(frame, wanted))
        if span_s and last_rows:
            latest_s = frame.groupby("node")["time_s"].transform("max")
            recent = frame[frame["time_s"] >= latest_s - span_s]
            past = pd.concat([past, recent], ignore_index=True) if len(past) else recent
            past = past[past["node"].map(last_rows) >= done]
        columns = estimates.columns if columns is None else columns
        yield rows, prepared, estimates.reindex(columns=columns)
    if is_blank:
        raise model.blank_error()


def _batches(
    source: Source, choose: ChooseColumns, in_order: bool, model: Model
) -> tuple[Iterator[Rows], dict[str, int]]:
    """Return the batches, and if their order matters the number of each node's last row.

    Rows that the model cannot take in the order in which they come are one batch.
    """
    read = source.read(choose)
    first = list(itertools.islice(read, 2))
    if len(first) == 1:
        return iter([source.rows(first)]), {}
    last_rows = _last_rows(source) if in_order else {}
    if last_rows is None or model.estimator.reads_other_nodes():
        return iter([source.whole(choose)]), {}
    early = (first.pop(0) for _ in range(len(first)))
    return (source.rows([batch]) for batch in itertools.chain(early, read)), last_rows


def _last_rows(source: Source) -> dict[str, int] | None:
    """Return the number of each node's last row, or None unless its rows are in order of time."""
    ends: dict[str, tuple[int, float]] = {}
    done = 0
    labels = ("node", "time_s")
    for rows in source.batches(lambda names: [name for name in names if name in labels] or names):
        frame = data.assembled(np.empty((len(rows.frame), 0)), [], data.labels(rows.frame))
        time_s = frame["time_s"].to_numpy()
        for node, own in frame.groupby("node").indices.items():
            if not (np.diff(time_s[own], prepend=ends.get(str(node), (0, -np.inf))[1]) >= 0).all():
                return None
            ends[str(node)] = done + int(own[-1]), time_s[own[-1]]
        done += len(frame)
    return {node: row for node, (row, _) in ends.items()}
