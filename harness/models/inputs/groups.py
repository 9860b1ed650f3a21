"""Which rows of a table belong together: its workloads, its variants, and their order."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices
from harness.core.remedies import option
from harness.dataset.metadata import LABELS
from harness.models.inputs import data
from harness.models.inputs.data import Rows
from harness.tables.columns import classify, matching, standing_for, words
from harness.tables.features import kind_of

# These also name other things, such as one row or a flag, so they must hold repeated words.
_VAGUE = {"name", "label", "test", "job", "kernel"}
_COUNTED = re.compile(
    r"\b(cycles|instructions|miss(es)?|faults|switches|migrations|interrupts|rss"
    r"|util|utili[sz]ation|usage|pct|per s)\b"
)
FEWEST_POINTS = 5
SORTED_COLUMNS = 8


def workload_column(frame: pd.DataFrame, taken: Collection[str]) -> str | None:
    """Return the column that names the workloads, if `workload` does not."""
    if "workload" in frame and (data.text(frame["workload"]) != "").any():
        return None
    offered = frame.columns.difference([*taken], sort=False)
    for name in [*standing_for("workload", offered), *matching(offered, "kernel")]:
        column, is_text = frame[name], data.is_text(frame[name])
        if " ".join(words(name)) in _VAGUE:
            fits = is_text and column.nunique() <= len(column) / 2
        else:
            fits = is_text or data.is_whole(column)
        if fits and column.nunique() > 1:
            return name
    return None


def with_workloads(
    parts: Sequence[Rows], named: str | None, taken: Collection[str]
) -> tuple[list[Rows], list[str]]:
    """Fill the label `workload` from the column `named` or recognised; return those columns too."""
    if named and not any(named in part.frame for part in parts):
        data.require(parts[0], [named], f"correct {option('workload')}")
    labelled, used = [], []
    for part in parts:
        name = named if named in part.frame else None
        if name := name or (None if part.columns else workload_column(part.frame, taken)):
            part = replace(part, frame=part.frame.assign(workload=data.text(part.frame[name])))
            used.append(name)
        labelled.append(part)
    return labelled, [name for name in dict.fromkeys(used) if name != "workload"]


def points(rows: Rows, features: Sequence[str]) -> Indices | None:
    """Number each row's variant by its parameters, since counters differ between repetitions.

    Where a column may be either, it is passed over: merging two variants cannot flatter a score.
    """
    frame = rows.frame
    declared = [
        n for n, column in rows.columns.items() if column.role == "parameter" and n in frame
    ]
    possible = declared or [name for name in features if may_be_parameter(name)]
    for most_levels in (len(frame),) if declared else (data.MAX_LEVELS, len(frame) / 2):
        settings = [name for name in possible if frame[name].nunique() <= most_levels]
        if settings and (found := data.codes(frame, settings)).max() + 1 >= FEWEST_POINTS:
            return found
    return None


def may_be_parameter(name: str) -> bool:
    """Return whether a name can be a setting's, and is no counter's, sensor's or label's."""
    found = classify(name)
    is_measured = kind_of(name, "") in ("temperature", "fan") or _COUNTED.search(
        " ".join(words(name))
    )
    return not (is_measured or found.role == "label" or "run" in found.stands_for)


def clock_column(frame: pd.DataFrame) -> str | None:
    """Return the column that says in which order the rows were read."""
    if "time_s" in frame and frame["time_s"].notna().any():
        return "time_s"
    found = standing_for("time", frame.columns)
    return next(
        (name for name in found if classify(name).role == "time" and name != "time_s"), None
    )


def standard_order(rows: Rows, target: str) -> Indices:
    """Return the rows by node and time, then by value: how a table was sorted says nothing."""
    frame = rows.frame
    keys: list[Floats | Indices] = [
        data.codes(data.text(frame[label]).to_frame(label), [label])
        for label in ("source", "node")
        if label in frame
    ]
    if not rows.variants and (clock := clock_column(frame)):
        keys.append(_moments(frame[clock]))
    others = [name for name in frame.columns if name not in (*LABELS, target)]
    measures = [n for n in others if classify(n).role == "feature" and frame[n].dtype.kind in "fiu"]
    labels = [label for label in ("workload", "run") if label in frame]
    keys += [pd.factorize(data.text(frame[label]), sort=True)[0] for label in labels]
    keys += [data.numbers(frame[name]) for name in (*measures[:SORTED_COLUMNS], target)]
    return np.lexsort(keys[::-1])


def _moments(column: pd.Series) -> Floats:
    """Return numbers that rise with time. Dates that cannot be read keep the table's order."""
    if not np.isnan(found := data.seconds(column)).all():
        return found
    found = data.seconds(pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True))
    return np.arange(len(column), dtype=float) if np.isnan(found).any() else found
