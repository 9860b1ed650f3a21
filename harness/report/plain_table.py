"""A plain table, which needs no times: its outcomes by workload, or its best variants."""

import math

import numpy as np
import pandas as pd

from harness.core.errors import DataError
from harness.core.formatting import plural
from harness.dataset.metadata import Column
from harness.dataset.store import Dataset
from harness.dataset.summary import by_whole_runs, natural_order
from harness.models.inputs import data
from harness.models.inputs.groups import workload_column
from harness.models.inputs.sources import open_source
from harness.report import parts
from harness.report.figures import (
    MAX_CATEGORIES,
    MAX_VIEWS,
    Axis,
    Dot,
    Figure,
    Series,
    View,
    axis_for,
    dot_plot,
)
from harness.report.parts import Answer, ReportTable, Section, first_of, rounded, with_unit
from harness.report.variants import OUTCOMES, compared_variants
from harness.tables.columns import standing_for
from harness.tuning.replay import parameters_of

MAX_OUTCOMES = 4
MAX_DOTS = 1000
MAX_ALL_DOTS = 12_000


def table_parts(dataset: Dataset) -> tuple[Answer, Section]:
    """Return the answer that a plain table holds, and its figures."""
    origin, columns = dataset.metadata.origin, dataset.metadata.columns["samples"]
    # A deposit's split is for models; a row on neither side of it still counts here.
    samples = dataset.samples.drop(columns="split", errors="ignore")
    rows = open_source(by_whole_runs(samples, {}), "power_w").whole()
    left_out = np.any(list(rows.unusable.values()), axis=0)
    frame = rows.frame[~left_out]
    numbers = pd.DataFrame(
        {
            name: data.numbers(frame[name])
            for name, column in columns.items()
            if name in frame and column.role not in ("label", "flag")
        },
        index=frame.index,
    ).dropna(axis="columns", how="all")
    outcomes = _outcomes(numbers, columns, dataset.metadata.title)
    group = workload_column(frame, ()) or next(
        (name for name in ("workload", *standing_for("node", frame.columns)) if name in frame), None
    )
    has_sources = "source" in frame and frame["source"].nunique() > 1
    settings = parameters_of(frame, []) if rows.variants else []
    known = [name for name in OUTCOMES if name in numbers]
    if settings and "runtime_s" in known and not group:
        answer, figures = compared_variants(
            frame.assign(**numbers[known]), ["source"] * has_sources + settings, known, origin
        )
    else:
        labels = data.text(frame[group]) if group else pd.Series("all rows", frame.index)
        if has_sources:  # they may be of different machines
            labels = labels + " in " + data.text(frame["source"])
        answer, figures = _by_group(numbers[outcomes], labels, group or "rows", columns, origin)
    figures += _against_inputs(numbers, outcomes[0], columns, origin)
    reasons = [f"{mask.sum():,} {why}" for why, mask in rows.unusable.items() if mask.any()]
    lead = f"Rows left out: {', '.join(reasons)}." if reasons else ""
    return answer, Section("Table", figures, _column_table(numbers, columns), lead)


def _outcomes(numbers: pd.DataFrame, columns: dict[str, Column], title: str) -> list[str]:
    """Return what was measured: the energy, power and time of the whole go first."""
    names = [name for name in numbers.columns if columns[name].role == "outcome"]
    if not names:
        raise DataError(
            f"{title} has no sound row with a power, an energy or a run time",
            "name such a column power_w, energy_j or runtime_s",
        )
    first = ("energy_j", "power_w", "runtime_s")
    names.sort(key=lambda name: first.index(name) if name in first else len(first))
    return names[:MAX_OUTCOMES]


def _by_group(
    values: pd.DataFrame,
    labels: "pd.Series[str]",
    group: str,
    columns: dict[str, Column],
    origin: str,
) -> tuple[Answer, list[Figure]]:
    """Nothing says that the rows are independent, so a mean gets their range and no interval."""
    groups = values.groupby(labels.replace("", "(none)").to_numpy())
    found = groups.agg(["mean", "min", "max"])
    found["rows", ""] = groups.size()
    found = found.sort_index(key=lambda names: pd.Index(natural_order(names.to_series())))
    main, unit = values.columns[0], columns[values.columns[0]].unit
    means = found[main, "mean"].dropna()
    sentence = f"The mean of {main} is {rounded(means.iloc[0])} {unit}"
    if len(means) > 1:
        low, high = (
            f"{rounded(means[str(at)])} {unit} ({at})" for at in (means.idxmin(), means.idxmax())
        )
        sentence = f"The mean of {main} goes from {low} to {high}"
    headers, views = [group], []
    for name in values.columns:
        title = with_unit(name, columns[name].unit)
        headers += [f"Mean {title}", "Least", "Greatest"]
        dots = [
            Dot(label, mean, low, high, f"{rounded(mean)} ({rounded(low)} to {rounded(high)})")
            for label, mean, low, high in found[name].dropna().head(MAX_CATEGORIES).itertuples()
        ]
        bars = "least to greatest row"
        views.append(dot_plot(title, {"": dots}, group, name, columns[name].unit, bars=bars))
    cells = parts.frame_rows(found.head(parts.MAX_TABLE_ROWS).reset_index())
    table = parts.table(
        f"Means by {group}", [*headers, "Rows"], cells, opened=True, total=len(found)
    )
    caption = first_of(MAX_CATEGORIES, len(found), "groups").strip()
    figures = [Figure(f"Means by {group}", views, origin, caption)] if len(found) > 1 else []
    return Answer(sentence.strip(), table), figures


def _against_inputs(
    numbers: pd.DataFrame, outcome: str, columns: dict[str, Column], origin: str
) -> list[Figure]:
    inputs = [
        n for n in numbers.columns if columns[n].role != "outcome" and numbers[n].nunique() > 1
    ]
    if not inputs:
        return []
    shown = inputs[:MAX_VIEWS]
    drawn = numbers[:: math.ceil(len(numbers) / min(MAX_DOTS, MAX_ALL_DOTS // len(shown)))]
    measured = drawn[outcome].tolist()
    upright = axis_for(outcome, columns[outcome].unit, measured)
    views = [
        View(
            name,
            Axis(name, columns[name].unit, exact=columns[name].role == "parameter"),
            upright,
            [Series("", drawn[name].tolist(), measured, "blue", "circle", 5, 0.5)],
        )
        for name in shown
    ]
    caption = first_of(MAX_VIEWS, len(inputs), "columns")
    if len(drawn) < len(numbers):
        caption += (
            f" An even sample of {len(drawn):,} of the {plural(len(numbers), 'row')} is drawn."
        )
    return [Figure(f"{outcome} against each input", views, origin, caption.strip())]


def _column_table(numbers: pd.DataFrame, columns: dict[str, Column]) -> list[ReportTable]:
    rows = [
        [
            name,
            columns[name].role,
            columns[name].unit,
            int(own.count()),
            own.mean(),
            own.min(),
            own.max(),
        ]
        for name, own in ((name, numbers[name]) for name in numbers.columns)
    ]
    headers = ["Column", "Taken as", "Unit", "Rows", "Mean", "Least", "Greatest"]
    return parts.table("Each column of numbers", headers, rows)
