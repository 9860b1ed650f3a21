"""Which rows a model learns from, which columns it may use, and why not the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch

import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices, Mask
from harness.core.channel import Origin
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.notes import Note
from harness.core.redaction import is_secret
from harness.core.remedies import option
from harness.dataset.metadata import FLAGS, LABELS
from harness.models.estimator import Estimator, Task
from harness.models.inputs import columns, data, groups, pooling
from harness.models.inputs.data import Data, Rows
from harness.models.inputs.sampling import Sample
from harness.models.inputs.sources import only, read_all
from harness.tables.columns import classify
from harness.tables.features import unit_of, variables

MIN_ROWS = 5
MIN_STEADY_ROWS = 20
MAX_FEATURES = 10_000
OUTCOME = "an outcome"


@dataclass(frozen=True)
class Problem:
    """What a model is fitted to: the rows, the target, and the task."""

    frame: pd.DataFrame
    """Every row that was read, as estimators get it."""
    target: Floats
    """NaN in rows that are neither learnt from nor scored."""
    transient: Mask
    task: Task
    origin: Origin
    categories: dict[str, list[str]]
    left_out: dict[str, str]
    """Each column that is not a feature, with the reason."""
    rows_left_out: dict[str, int]
    notes: Sequence[Note] = ()
    published: tuple[Mask, Mask] | None = None
    datasets: Sequence[str] = ()
    workload_columns: Sequence[str] = ()
    """The columns that gave the label `workload`, if they have other names."""
    points: Indices | None = None
    """Each row's variant, where the parameters show it."""
    held_out_by: Mapping[str, Indices] = field(default_factory=dict)
    """For each column to hold rows out by, the number of each row's value; -1 if it has none."""
    sample: Note | None = None
    """Says that the rows are a sample, if they are."""
    unscored: Mask | None = None
    """The rows that the sample has beyond their share."""

    @property
    def usable(self) -> Mask:
        return ~np.isnan(self.target)

    def learnable(self, estimator: Estimator, rows: Mask) -> Mask:
        """Return the usable ones of these rows: the steady ones, unless too few are."""
        rows = rows & self.usable
        steady = rows & ~self.transient
        return rows if estimator.learns_transients or steady.sum() < MIN_STEADY_ROWS else steady

    def fit(self, estimator: Estimator, rows: Mask) -> None:
        """Fit an estimator to the learnable ones of these rows."""
        learn = self.learnable(estimator, rows)
        if estimator.history:
            frame = self.frame.assign(
                **{name: self.frame[name].where(learn) for name in self.task.outcomes}
            )
            estimator.fit(frame, np.where(learn, self.target, np.nan), self.task)
        else:
            frame = self._read_by(estimator)[learn].reset_index(drop=True)
            estimator.fit(frame, self.target[learn], self.task)

    def estimate(self, estimator: Estimator, rows: Mask) -> Floats:
        """Return these rows' estimates and their lower and upper bounds, as three columns."""
        frame = self._read_by(estimator)
        outcomes = frame.columns.intersection(list(self.task.outcomes))
        return estimator.bounded(frame.drop(columns=outcomes) if len(outcomes) else frame, rows)

    def _read_by(self, estimator: Estimator) -> pd.DataFrame:
        if (wanted := estimator.wants(self.task)) is None:
            return self.frame
        return self.frame[[*wanted, "time_s", *data.TEXT_LABELS]]


def build_problem(
    sources: Data,
    target: str = "power_w",
    features: Sequence[str] | None = None,
    seed: int = 0,
    without: Sequence[str] = (),
    workload: str | None = None,
    hold_out: Sequence[str] = (),
    *,
    has_reference: bool = False,
) -> Problem:
    """Read the data and settle its features: those named or all safe ones, less `without`.

    `workload` names the column of workloads. Columns among `hold_out` are kept to be held out by.
    `has_reference` says that a model will read one node beside each of the others.
    """
    if workload == target:
        raise ConfigError(f"{target} is the target, so it cannot name the workloads")
    wanted = [*(features or ()), *filter(None, [workload])]
    sample = Sample(seed, same_times=has_reference, workload=workload)
    choose = list if features is None else only([target, *wanted], hold_out)
    parts = read_all(sources, target, wanted, sample, choose)
    pooling.require_distinct(parts, target)
    pooling.require_one_boundary(parts, target)
    parts, workload_columns = groups.with_workloads(parts, workload, [target])
    rows = data.combine(parts)
    del parts
    if (count := len(features or rows.frame.columns.difference([*LABELS, target]))) > MAX_FEATURES:
        raise DataError(
            f"{rows.title} offers {count} features, and the limit is {MAX_FEATURES}",
            f"name some with {option('features')}",
        )
    rows = rows.reordered(groups.standard_order(rows, target))
    values, rows_left_out = usable_target(rows, target)
    usable = ~np.isnan(values)
    if features is None:
        reasons = {
            name: _objection(rows, name, values)
            for name in rows.frame.columns
            if name not in (*LABELS, *FLAGS, target)
        }
        if not rows.variants:  # among variants, the program is one more parameter
            reasons |= dict.fromkeys(workload_columns, "the workload")
    else:
        data.require(rows, features, f"correct {option('features')}")
        if barred := [name for name in features if name in (*LABELS, target)]:
            raise ConfigError(f"{barred[0]} is the target or a label, so it cannot be a feature")
        reasons = {name: _useless(rows.frame[name][usable], text_allowed=True) for name in features}
    for pattern in without:
        if not (found := [name for name in reasons if name == pattern or fnmatch(name, pattern)]):
            raise DataError(
                f"{option('without', pattern)} matches no column", suggest(pattern, reasons)
            )
        reasons |= {name: reasons[name] or "asked" for name in found}
    chosen = [name for name, reason in reasons.items() if reason is None]
    categories = {
        name: sorted(set(data.text(rows.frame[name][usable]).str.casefold()) - {""})
        for name in chosen
        if data.is_text(rows.frame[name])
    }
    outcomes = tuple(
        name
        for name in rows.frame.columns
        if rows.variants and name not in (*chosen, target) and classify(name).role == "outcome"
    )
    frame = data.as_inputs(rows.frame, [*chosen, *outcomes], categories, data.labels(rows.frame))
    inputs = tuple(frame.columns.difference([*LABELS, *outcomes], sort=False))
    blind = usable & data.is_blank(frame, inputs)
    if inputs and blind.any():
        rows_left_out["without any feature"] = int(blind.sum())
        values = np.where(blind, np.nan, values)
    constants = tuple(name for name, reason in reasons.items() if reason == "constant")
    task = replace(_task(rows, target, inputs), outcomes=outcomes, constants=constants, seed=seed)
    task = replace(task, in_order=groups.clock_column(rows.frame) is not None)
    sources_of = {name: rows.columns[name].source for name in inputs if name in rows.columns}
    if features is None and "probe" in sources_of.values():
        metered = tuple(name for name, source in sources_of.items() if source not in ("", "probe"))
        task = replace(task, metered=metered)
    left_out = {name: reason for name, reason in reasons.items() if reason}
    transient = data.flag(rows.frame, "transient")
    problem = Problem(
        frame, values, transient, task, rows.origin, categories, left_out, rows_left_out, rows.notes
    )
    return replace(
        problem,
        published=rows.published,
        datasets=rows.datasets,
        sample=sample_note(rows),
        unscored=rows.unscored,
        workload_columns=workload_columns,
        points=groups.points(rows, chosen) if rows.variants else None,
        held_out_by={
            name: pd.factorize(data.text(rows.frame[name]).replace("", None), sort=True)[0]
            for name in hold_out
            if name in rows.frame
        },
    )


def sample_note(rows: Rows) -> Note | None:
    """Return the note that these rows are a sample, if they are."""
    fields = {"rows": len(rows.frame), "total": rows.sampled_from}
    return Note("model_rows_sampled", {**fields}, level="info") if rows.sampled_from else None


def usable_target(
    rows: Rows, target: str, at_least: int = MIN_ROWS
) -> tuple[Floats, dict[str, int]]:
    """Return the target, NaN where a row cannot be used, and the count of such rows by reason."""
    values = data.numbers(rows.frame[target])
    counts = {}
    dropped = np.zeros(len(values), dtype=bool)
    for reason, mask in {**rows.unusable, f"without {target}": np.isnan(values)}.items():
        if count := int((mask & ~dropped).sum()):
            counts[reason] = count
        dropped |= mask
    if (left := int((~dropped).sum())) < at_least:
        why = "".join(f"; {count} are {reason}" for reason, count in counts.items())
        raise DataError(
            f"{rows.title} has {left} usable rows, and at least {at_least} are needed{why}",
            "measure for longer, or give more data",
        )
    return np.where(dropped, np.nan, values), counts


def _task(rows: Rows, target: str, inputs: tuple[str, ...]) -> Task:
    declared = {name: rows.columns[name] for name in (*inputs, target) if name in rows.columns}
    units = {name: unit_of(name) for name in (*inputs, target)}
    units |= {name: column.unit for name, column in declared.items() if column.unit}
    variable_of = variables(inputs)
    variable_of |= {name: name.partition("=")[0] for name in inputs if name not in rows.frame}
    variable_of |= {name: column.group for name, column in declared.items() if column.group}
    return Task(
        target=target,
        features=inputs,
        unit=units.pop(target),
        units=units,
        groups=variable_of,
        sites={name: column.site for name, column in declared.items() if column.site},
        reference=rows.reference,
        variants=rows.variants,
    )


def _objection(rows: Rows, name: str, target: Floats) -> str | None:
    usable = ~np.isnan(target)
    column = rows.frame[name][usable]
    declared = rows.columns.get(name)
    if declared and (declared.role == "outcome" or declared.unit in ("W", "J", "A")):
        return OUTCOME
    if is_secret(name, "text") and data.is_text(column):
        return "a secret"
    if declared and declared.role in ("label", "flag"):
        return "a label"
    if declared is None or declared.role != "parameter":
        is_setting = rows.variants and data.is_setting(column)
        role = classify(name, is_setting=is_setting, of_variants=rows.variants).role
        if role == "outcome":
            return OUTCOME
        if role in ("time", "label") or column.dtype.kind in "Mm":
            return "a time or an identifier"
    if reason := _useless(column, text_allowed=rows.variants and name != "status"):
        return reason
    step = max(1, len(column) // 5000)
    if columns.copies_target(data.numbers(column[::step]), target[usable][::step]):
        return "all but equal to the target"
    return None


def _useless(column: "pd.Series[float]", *, text_allowed: bool) -> str | None:
    if data.is_text(column):
        levels = column.nunique()
        if not text_allowed or levels > data.MAX_LEVELS:
            return "text"
        return "constant" if levels < 2 else None
    values = data.numbers(column)
    if np.isnan(values).all():
        return "empty"
    return "constant" if np.nanmin(values) == np.nanmax(values) else None
