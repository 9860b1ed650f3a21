"""Opening a dataset of format 1, in which a workload's joules were those of its whole loop.

The files are not changed. Each column of joules becomes that of one solution, and the values as
they were stored move to the column with `loop_` before its name. So do a looped run's
metrics, which are withheld unless they are known to be those of one solution.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from harness.core.errors import DataError
from harness.core.journal import Phase, RunEnd, RunStart
from harness.core.recording import JOURNAL, read_recording
from harness.dataset.columns import METRIC, PER_WORK, PHASES, RUNS, over_the_loop, unused
from harness.dataset.frequency import PINNED
from harness.dataset.manifest import recordings_of
from harness.dataset.metadata import FORMAT, VARIANT_KINDS, Column, Metadata
from harness.dataset.schedule import ScheduledRun
from harness.dataset.solutions import (
    UNCOUNTED,
    is_looped,
    is_uncounted,
    phase_share,
    runtime_s,
    solution_spans,
)
from harness.dataset.steps import METRICS_WITHHELD, is_count, with_steps, withheld_metrics
from harness.dataset.summary import holds_variants

StoredRow = dict[Any, Any]
ColumnsByName = dict[str, Column]

_STANDARD = {"runs": RUNS, "phases": PHASES}
_ONE_CALL = ". For one call, where the run has `calls`"


def migrate_metadata(stored: Metadata) -> Metadata:
    """Return the metadata that describes the migrated tables."""
    columns = {table: _columns(stored, table) for table in _STANDARD}
    notes = [*stored.notes, METRICS_WITHHELD] if _kept_metrics(stored) else stored.notes
    return replace(
        stored,
        format=FORMAT,
        columns=stored.columns | columns,
        notes=notes,
        warnings=[note.stored_text for note in notes],
    )


def _columns(stored: Metadata, table: str) -> ColumnsByName:
    standard, renames = _STANDARD[table], _renames(stored, table)
    columns = {renames.get(n, n): column for n, column in stored.columns.get(table, {}).items()}
    for name, column in list(columns.items()):
        meaning = column.meaning.removesuffix(_ONE_CALL)
        columns[name] = replace(column, meaning=meaning)
        if _is_measured_energy(name, columns[name]):
            columns[f"loop_{name}"] = replace(column, meaning=f"As {name}, for the whole duration")
    for name, column in standard.items():
        columns[name] = replace(columns.get(name, column), meaning=column.meaning)
    if table == "runs":
        for name, kept in _kept_metrics(stored).items():
            columns[kept] = over_the_loop(columns[name])
    return columns


def _kept_metrics(stored: Metadata) -> dict[str, str]:
    """Return, if a workload was looped, the column that keeps each metric's stored values."""
    columns, renames = stored.columns.get("runs", {}), _renames(stored, "runs")
    metrics = {
        renames.get(name, name): column
        for name, column in columns.items()
        if column.role == "outcome" and column.meaning.startswith(METRIC)
    }
    if stored.kind in VARIANT_KINDS or not any(map(is_count, metrics)):
        return {}
    return {
        name: unused(f"loop_{name}", columns, "loop_stored")
        for name, column in metrics.items()
        if _is_own(name, column)
    }


def _is_own(name: str, metric: Column) -> bool:
    """Return whether the workload printed a metric, which harness did not count itself."""
    return name not in ("mpi_ranks", PINNED) and bool(metric.unit or not is_count(name))


def _renames(stored: Metadata, table: str) -> dict[str, str]:
    """Return new names for the workload's own columns whose names format 2 takes."""
    columns, renames = stored.columns.get(table, {}), {}
    for name in columns.keys() & _STANDARD[table].keys():
        if columns[name].role == "parameter":
            renames[name] = unused(name, columns, "parameter")
        elif columns[name].meaning.startswith(METRIC) and stored.kind not in VARIANT_KINDS:
            renames[name] = unused(name, columns, "metric")
    return renames


def _is_measured_energy(name: str, column: Column) -> bool:
    if column.role != "outcome" or column.meaning.startswith(METRIC) or name.startswith("loop_"):
        return False
    return column.unit == "J" or name.startswith(PER_WORK)


def migrate_tables(
    path: Path, stored: Metadata, runs: pd.DataFrame, phases: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `runs` and `phases` in today's format."""
    run_columns, phase_columns = _columns(stored, "runs"), _columns(stored, "phases")
    ended = list(_ended_runs(path, stored, runs, phases))
    runs = _as_wholes(_without_rescaling(runs, stored), stored, "runs").assign(job_nodes=1)
    kept = _kept_metrics(stored)
    runs = runs.assign(**{kept[name]: runs[name] for name in kept})
    phases = _as_wholes(phases, stored, "phases")
    if not ended:
        return runs[list(run_columns)], phases[list(phase_columns)]
    run_rows, phase_rows = runs.to_dict("records"), phases.to_dict("records")
    for run, number, phase_numbers in ended:
        own = [phase_rows[phase] for phase in phase_numbers]
        _divide_run(run, run_rows[number], own, run_columns)
        for name in run.withheld_metrics:
            if (column := _metric_column(name, run_columns)) in kept:
                run_rows[number][column] = math.nan
        for row, share in zip(own, phase_share(run), strict=True):
            _scale(row, share, phase_columns)
            row["runtime_s"] *= share
    return _frame(run_rows, runs, run_columns), _frame(phase_rows, phases, phase_columns)


def _frame(rows: list[StoredRow], like: pd.DataFrame, columns: ColumnsByName) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=like.columns).astype(like.dtypes)[list(columns)]


def _without_rescaling(runs: pd.DataFrame, stored: Metadata) -> pd.DataFrame:
    """Undo format 1's division of all joules in any run that had `calls` and `runtime_s`."""
    if not {"loop_energy_j", "calls", "runtime_s"} <= set(runs):
        return runs
    rescaled = (runs["calls"].fillna(0) != 0) & (runs["runtime_s"].fillna(0) != 0)
    share = (runs["runtime_s"] / runs["duration_s"]).where(rescaled, 1)
    names = [n for n, c in stored.columns["runs"].items() if c.unit == "J" and n != "loop_energy_j"]
    wholes = runs.assign(**{name: runs[name] / share for name in names})
    return wholes.assign(energy_j=runs["loop_energy_j"].where(rescaled, runs["energy_j"]))


def _as_wholes(frame: pd.DataFrame, stored: Metadata, table: str) -> pd.DataFrame:
    """Add the new columns, as if each row were one solution."""
    frame = frame.rename(columns=_renames(stored, table))
    columns = _columns(stored, table).items()
    wholes = {f"loop_{n}": frame[n] for n, column in columns if _is_measured_energy(n, column)}
    return frame.assign(**wholes, runtime_s=frame["duration_s"])


def _scale(row: StoredRow, share: float, columns: ColumnsByName) -> None:
    for name, column in columns.items():
        if _is_measured_energy(name, column) and column.unit == "J":
            row[name] *= share


def _metric_column(name: str, columns: ColumnsByName) -> str:
    return f"metric_{name}" if f"metric_{name}" in columns else name


def _divide_run(
    run: ScheduledRun, row: StoredRow, phases: list[StoredRow], columns: ColumnsByName
) -> None:
    """Turn a row of `runs` from the whole into one solution. `phases` are still wholes."""
    assert run.end
    row["job_nodes"] = run.job_nodes
    for name, count in run.end.metrics.get(row["node"], {}).items():
        column = _metric_column(name, columns)
        if is_count(name) and column in row and pd.isna(row[column]):
            row[column] = count
    spans = solution_spans(run)
    share = spans[0].share if len(spans) == 1 else math.nan
    # Neither the step that a metric came from, nor how its rounds were combined, was recorded.
    if len(run.steps) > 1 or is_looped(run):
        row |= {name: math.nan for name in columns if name.startswith(PER_WORK)}
    if not is_looped(run):
        return
    row["runtime_s"] = runtime_s(run)
    _scale(row, share, columns)
    if is_uncounted(run):
        if row["status"] == "ok":
            row["message"] = "; ".join(filter(None, [row["message"], UNCOUNTED.text]))
    elif len(spans) > 1 and not math.isnan(row["loop_energy_j"]):
        # Only the target's energy was stored for each phase.
        energy_j, uncertainty_j = np.array(
            [
                (phase["energy_j"] * span.share, phase["energy_uncertainty_j"] * span.share)
                for span in spans
                for phase in phases
                if span.start_s <= (phase["start_s"] + phase["end_s"]) / 2 <= span.end_s
            ]
        ).T
        row["energy_j"], row["energy_uncertainty_j"] = energy_j.sum(), math.hypot(*uncertainty_j)
        row["dynamic_energy_j"] = row["energy_j"] - row["idle_power_w"] * row["runtime_s"]


def _ended_runs(
    path: Path, stored: Metadata, runs: pd.DataFrame, phases: pd.DataFrame
) -> Iterator[tuple[ScheduledRun, int, list[int]]]:
    """Yield each node's part in each run as the journal had it, and its rows in the two tables."""
    columns = stored.columns.get("runs", {})
    if runs["node"].nunique() < 2 and not any(c.meaning == METRIC for c in columns.values()):
        return  # nothing was looped or shared, as in most imports
    phase_rows, phases_of = phases.to_dict("records"), defaultdict(list)
    for number, row in enumerate(phase_rows):
        phases_of[row.get("source", ""), row["workload"], row["run"], row["node"]].append(number)
    run_rows, rows_of = runs.to_dict("records"), defaultdict(list)
    for number, row in enumerate(run_rows):
        if row["status"] != "interrupted":
            rows_of[row.get("source", ""), row["index"]].append(number)
    kernels, journalled = holds_variants(runs, stored).to_numpy(), _journalled_ends(path)
    for (source, index), numbers in rows_of.items():
        rows = {run_rows[number]["node"]: run_rows[number] for number in numbers}
        first = run_rows[numbers[0]]
        workload, repetition = first["workload"], first["run"]
        own = {node: phases_of[source, workload, repetition, node] for node in rows}
        spans = {node: [_phase(phase_rows[number]) for number in own[node]] for node in rows}
        start = RunStart(
            attempt=index, index=index, t_ns=0, workload=workload, run=repetition, nodes=list(rows)
        )
        ends = journalled[source, index]  # of each attempt; the row is of one of them
        end = next((end for end in ends if end.t_ns / 1e9 >= first["start_s"]), None)
        end = with_steps(end or _end(rows, columns, is_kernel=kernels[numbers[0]]), spans)
        for node, number in zip(rows, numbers, strict=True):
            withheld = withheld_metrics(workload, end, node)
            run = ScheduledRun(start, end, spans[node], end.steps.get(node, []), withheld)
            yield run, number, own[node]


def _phase(row: StoredRow) -> Phase:
    start_ns, end_ns = (round(row[edge] * 1e9) for edge in ("start_s", "end_s"))
    return Phase(node=row["node"], phase=row["phase"], start_ns=start_ns, end_ns=end_ns)


def _end(rows: Mapping[str, StoredRow], columns: ColumnsByName, *, is_kernel: bool) -> RunEnd:
    """Return a run's end from its rows, for tables that were copied without their journal."""
    names = [name for name, column in columns.items() if column.meaning.startswith(METRIC)]
    metrics = {
        node: {name.removeprefix("metric_"): row[name] for name in names if not pd.isna(row[name])}
        for node, row in rows.items()
    }
    # A unit marks a metric as the workload's own.
    units = {"calls": "", "generator": ""}
    units |= {n.removeprefix("metric_"): columns[n].unit for n in names if _is_own(n, columns[n])}
    return RunEnd(
        attempt=0,
        t_ns=0,
        status=next(iter(rows.values()))["status"],
        metrics={node: found for node, found in metrics.items() if found},
        units={} if is_kernel else units,
    )


def _journalled_ends(path: Path) -> dict[tuple[str, int], list[RunEnd]]:
    """Return the ends of the attempts at each run, by source and index.

    They tell what the tables do not: the order of a run's counts, and which are the workload's own.
    """
    folders = {"": path} if (path / JOURNAL).is_file() else recordings_of(path)
    ends = defaultdict(list)
    for source, folder in folders.items():
        try:
            recording = read_recording(folder)
        except DataError:  # in format 1 the tables opened without it
            continue
        indices = {start.attempt: start.index for start in recording.of(RunStart)}
        for end in recording.of(RunEnd):
            ends[source, indices.get(end.attempt, -1)].append(end)
    return ends
