"""`runs.parquet` and `phases.parquet`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from harness.core.arrays import Floats
from harness.core.journal import IDLE_PHASE, RunEnd
from harness.core.judge.reasons import explanation
from harness.core.notes import Note
from harness.core.workload import is_rate
from harness.dataset.aligned_node import AlignedNode
from harness.dataset.columns import (
    METRIC,
    PER_WORK,
    PHASES,
    RUNS,
    energy_columns,
    over_the_loop,
    unused,
)
from harness.dataset.frequency import unheld_frequencies
from harness.dataset.knobs import unheld_knob
from harness.dataset.metadata import Column
from harness.dataset.schedule import ScheduledRun
from harness.dataset.signals.energy import Energy, total_energy
from harness.dataset.signals.signal import Signal
from harness.dataset.solutions import (
    UNCOUNTED,
    StepSpan,
    StepSpans,
    is_uncounted,
    phase_share,
    runtime_s,
    solution_spans,
    step_spans,
)
from harness.dataset.steps import METRICS_WITHHELD

RunRow = dict[str, Any]

PARAMETER = Column(role="parameter", meaning="A parameter of the run")
GAP = Note("gap_in_run")
SHORT = Note("run_too_short")
UNALIGNED = "run_unaligned"
STATUS_BY_CODE = {UNALIGNED: "unaligned", GAP.code: "low_coverage"}
# A metric in one of these is no amount of work.
NOT_WORK = re.compile(r"|%|[mµun]?s|min|h|[kMG]?(i?B|Hz|W|J)|C|V|A")


@dataclass(frozen=True)
class NodeRun:
    """One node's part in a run."""

    run: ScheduledRun
    row: RunRow
    steps_j: list[float]
    """The energy of one solution in each of `run.steps`."""
    withheld: Note | None
    """Why it has no energy."""


@dataclass
class DescribedTable:
    columns: dict[str, Column]
    rows: list[RunRow] = field(default_factory=list)

    _titles: dict[tuple[str, str], str] = field(default_factory=dict)

    def put(self, row: RunRow, kind: str, name: str, value: object, column: Column) -> str:
        """Set a value in a column that a workload named, and return the column's name.

        A name that is taken gets `kind_` before it.
        """
        if (kind, name) not in self._titles:
            self._titles[kind, name] = unused(name, self.columns, kind)
            self.columns[self._titles[kind, name]] = column
        row[self._titles[kind, name]] = value
        return self._titles[kind, name]

    def arrow(self) -> pa.Table:
        """Return the rows as a table, with a type for each column."""
        return pa.table({name: self._array(name) for name in self.columns})

    def _array(self, name: str) -> pa.Array:
        values, column = [row.get(name) for row in self.rows], self.columns[name]
        kinds = {type(value) for value in values if value is not None}
        if column.role == "flag" or kinds == {bool}:
            return pa.array(values, pa.bool_())
        whole = kinds == {int} and all(abs(value or 0) < 2**63 for value in values)
        if name in ("run", "index", "job_nodes") or (whole and column.role == "parameter"):
            return pa.array(values, pa.int64())
        if str in kinds or (column.role == "label" and not column.unit):
            return pa.array([None if v is None else str(v) for v in values], pa.string())
        return pa.array(np.array(values, dtype=float), from_pandas=True)


def run_tables(
    nodes: Sequence[AlignedNode], powers: dict[str, tuple[str, Column]], notes: Sequence[Note]
) -> tuple[DescribedTable, DescribedTable, list[Note]]:
    """Return runs, phases, and notes on what is withheld from the runs.

    `powers` has each power channel's column in `samples`.
    """
    runs, phases = DescribedTable(dict(RUNS)), DescribedTable(dict(PHASES))
    others: dict[str, list[str]] = {}
    for name, (column, described) in powers.items():
        if any(
            [t.channel.name for t in n.targets if not t.supply] != [name]
            for n in nodes
            if name in n.signals
        ):
            for title, meaning in energy_columns(column, described).items():
                others.setdefault(name, []).append(title := unused(title, runs.columns, "meter"))
                runs.columns[title] = meaning
    measured: list[NodeRun] = []
    for node in nodes:
        node_phases, node_runs = _measure(node, others)
        phases.rows += node_phases
        measured += node_runs
    measured.sort(key=lambda part: part.run.start.attempt)
    runs.rows = [part.row for part in measured]
    _mark_suspects(measured, notes)
    _add_own_columns(runs, measured)
    return runs, phases, list(_withheld_notes(measured))


def _withheld_notes(measured: Sequence[NodeRun]) -> Iterator[Note]:
    for why in (GAP, SHORT):
        if count := sum(part.withheld == why for part in measured):
            yield Note("runs_without_energy", {"count": count, "runs": len(measured), "why": why})
    if any(part.run.withheld_metrics for part in measured):
        yield METRICS_WITHHELD


def _measure(node: AlignedNode, others: dict[str, list[str]]) -> tuple[list[RunRow], list[NodeRun]]:
    schedule = node.schedule
    runs = list(schedule.runs.values())
    phases = StepSpans.each(schedule.start_s, schedule.end_s)
    loops = StepSpans.of([[StepSpan(*span_s) for span_s in run.own_spans_s()] for run in runs])
    solutions = StepSpans.of([solution_spans(run) for run in runs])
    steps = StepSpans.of([step_spans(run, step) for run in runs for step in run.steps])
    in_phases, in_loops, in_solutions, in_steps = _energies(
        node.targets, [phases, loops, solutions, steps], silent=node.silent
    )
    idle_w = _idle_w(node, in_phases.energy_j)

    runtimes_s = np.array([runtime_s(run) for run in runs])
    rows = _rows(loops.length_s(), in_loops, runtimes_s, in_solutions, idle_w)
    for name, (power_column, energy_column) in others.items():
        if runs and name in node.signals:
            whole, one = _energies([node.signals[name]], [loops, solutions])
            means_w = _ratio(whole.energy_j, loops.length_s())
            for row, mean_w, energy_j in zip(rows, means_w, one.energy_j, strict=True):
                row |= {power_column: mean_w, energy_column: energy_j}
    measured, steps_j = [], iter(in_steps.energy_j.tolist())
    unheld = unheld_frequencies(node, runs, loops)
    for run, row, gap, fault in zip(runs, rows, in_loops.gap, unheld, strict=True):
        if run.end is None:  # its last phase was never logged, so these would be too low
            row |= dict.fromkeys(row, math.nan)
        row |= _run_labels(node, run)
        withheld = _why_no_energy(node, run, row, gap)
        row |= _status(node, run, row, withheld, fault or unheld_knob(node, run))
        row["idle_power_w"] = idle_w
        measured.append(NodeRun(run, row, [next(steps_j) for _ in run.steps], withheld))
    return _phase_rows(node, in_phases, idle_w), measured


def _energies(
    signals: Sequence[Signal], groups: Sequence[StepSpans], *, silent: bool = False
) -> list[Energy]:
    """Return the energy of each group's owners, in one pass over the readings."""
    start_s = np.concatenate([group.start_s for group in groups])
    end_s = np.concatenate([group.end_s for group in groups])
    if signals:
        energy = total_energy(signals, start_s, end_s)
    else:
        nothing = np.full(len(start_s), np.nan)
        coverage = np.zeros_like(nothing) if silent else nothing
        energy = Energy(nothing, nothing, coverage, np.full(len(nothing), silent))
    found, first = [], 0
    for group in groups:
        own = slice(first, first := first + len(group.start_s))
        found.append(group.energy(Energy._make(values[own] for values in energy)))
    return found


def _idle_w(node: AlignedNode, phases_j: Floats) -> float:
    schedule = node.schedule
    quiet = np.array([p.phase in (IDLE_PHASE, "sync_low") for p in schedule.phases], dtype=bool)
    quiet &= np.isfinite(phases_j)
    if not quiet.any():
        return math.nan
    lengths_s = (schedule.end_s - schedule.start_s)[quiet]
    levels_w = phases_j[quiet] / lengths_s
    return float(np.quantile(levels_w, 0.5, weights=lengths_s, method="inverted_cdf"))


def _phase_rows(node: AlignedNode, whole: Energy, idle_w: float) -> list[RunRow]:
    schedule = node.schedule
    by_phase = {
        id(phase): share
        for run in schedule.runs.values()
        for phase, share in zip(run.phases, phase_share(run), strict=True)
    }
    shares = np.array([by_phase.get(id(phase), 1.0) for phase in schedule.phases])
    one = whole._replace(
        energy_j=whole.energy_j * shares, uncertainty_j=whole.uncertainty_j * shares
    )
    duration_s = schedule.end_s - schedule.start_s
    rows = _rows(duration_s, whole, duration_s.round(6) * shares, one, idle_w)
    for row, phase in zip(rows, schedule.phases, strict=True):
        row |= {"node": node.name, "origin": node.origin, "phase": phase.phase, "warmup": False}
        row |= {"start_s": phase.start_ns / 1e9, "end_s": phase.end_ns / 1e9}
        if start := schedule.run_of(phase):
            row |= {"workload": start.workload, "run": start.run, "warmup": start.warmup}
    return rows


def _run_labels(node: AlignedNode, run: ScheduledRun) -> RunRow:
    start, spans_s = run.start, run.own_spans_s()
    return {
        "node": node.name,
        "workload": start.workload,
        "run": start.run,
        "index": start.index,
        "job_nodes": run.job_nodes,
        "origin": node.origin,
        "warmup": start.warmup,
        "suspect": False,
        "energy_source": node.energy_source,
        "start_s": spans_s[0][0] if spans_s else start.t_ns / 1e9,
        "end_s": spans_s[-1][1] if spans_s else math.nan,
    }


def _why_no_energy(node: AlignedNode, run: ScheduledRun, row: RunRow, gap: bool) -> Note | None:
    if run.end is None:
        return None
    for found in node.alignment:
        if found.target and found.method == "refused":
            return Note(UNALIGNED, {"channel": found.channel, "why": found.note})
    if gap:
        return GAP
    if is_uncounted(run):
        return UNCOUNTED
    if node.targets and row["duration_s"] >= 0 and math.isnan(row["energy_j"]):
        return SHORT
    return None


def _status(
    node: AlignedNode, run: ScheduledRun, row: RunRow, withheld: Note | None, unheld: Note | None
) -> RunRow:
    """Return a run's status, and the message that says why it failed or has no energy."""
    if run.end is None:
        return {"status": "interrupted", "message": ""}
    status: str = run.end.status
    notes = [unheld]
    if unheld and status == "ok":
        status = "failed"
    if withheld and withheld.code in STATUS_BY_CODE:
        status = STATUS_BY_CODE[withheld.code] if status == "ok" else status
        notes += _faults_in(node, row)
    if withheld != UNCOUNTED or status == "ok":
        notes.append(withheld)
    by_hand = (found for found in node.alignment if found.target and found.method == "manual")
    doubts = [f"{found.channel} {found.note}" for found in by_hand if found.note]
    message = _joined([run.end.text, *(note.text for note in notes if note), *doubts])
    return {"status": status, "message": message, "suspect": bool(doubts)}


def _joined(texts: Sequence[str]) -> str:
    return "; ".join(filter(None, dict.fromkeys(texts)))


def _faults_in(node: AlignedNode, row: RunRow) -> list[Note]:
    """Say what the judge found in the node's targets, in or next to a run."""
    reach_s = max(
        (target.nominal_window_s + target.spacing_s for target in node.targets), default=0
    )
    return [
        Note("channel_fault", {"channel": stretch.channel, "why": explanation(stretch.reason)})
        for stretch in node.condemned
        if stretch.channel in node.target_names
        and stretch.start_s - reach_s < row["end_s"]
        and stretch.end_s + reach_s > row["start_s"]
    ]


def _ratio(amount: Floats, duration_s: Floats) -> Floats:
    return amount / np.where(duration_s > 0, duration_s, np.nan)


def _rows(
    duration_s: Floats, whole: Energy, solution_s: Floats, one: Energy, idle_w: float
) -> list[RunRow]:
    """Return the columns that runs and phases share: of the whole, and of one solution."""
    known = np.where(np.isnan(whole.energy_j), np.nan, 1)
    columns = {
        "duration_s": duration_s.round(6),
        "runtime_s": solution_s,
        "energy_j": one.energy_j * known,
        "energy_uncertainty_j": one.uncertainty_j * known,
        "loop_energy_j": whole.energy_j,
        "loop_energy_uncertainty_j": whole.uncertainty_j,
        "mean_power_w": _ratio(whole.energy_j, duration_s),
        "coverage": whole.coverage,
        "dynamic_energy_j": one.energy_j * known - idle_w * solution_s,
    }
    return [
        dict(zip(columns, row, strict=True)) for row in np.array([*columns.values()]).T.tolist()
    ]


def _mark_suspects(measured: list[NodeRun], notes: Sequence[Note]) -> None:
    doubts = sorted(
        (n for n in notes if n.level == "suspect" and n.t_ns), key=lambda n: n.t_ns or 0
    )
    if not doubts:
        return
    stamps_ns = np.array([note.t_ns for note in doubts], dtype=np.int64)
    for part in measured:
        run, row = part.run, part.row
        end_ns = run.end.t_ns if run.end else max([run.start.t_ns, *(p.end_ns for p in run.phases)])
        first, last = np.searchsorted(stamps_ns, [run.start.t_ns, end_ns + 1])
        texts = [note.text for note in doubts[first:last] if note.node in (None, row["node"])]
        if texts:
            row["suspect"] = True
            row["message"] = _joined([row["message"], *texts])


def _add_own_columns(table: DescribedTable, measured: list[NodeRun]) -> None:
    """Add the parameters, the workload's metrics, and the energy for each unit of its work."""
    by_attempt: dict[int, list[NodeRun]] = defaultdict(list)
    for part in measured:
        by_attempt[part.run.start.attempt].append(part)
        for name, value in part.run.start.parameters.items():
            table.put(part.row, "parameter", name, value, PARAMETER)
    for part in measured:
        if (end := part.run.end) is None:
            continue
        for name, value in end.metrics.get(part.row["node"], {}).items():
            column = Column(role="outcome", unit=end.units.get(name, ""), meaning=METRIC)
            if isinstance(value, str | bool):
                column = Column(role="label", meaning=METRIC)
            title = table.put(part.row, "metric", name, value, column)
            if name in part.run.withheld_metrics:
                part.row[title] = None
                table.put(part.row, "loop_stored", f"loop_{title}", value, over_the_loop(column))
        for name, unit, energy_j in _energy_per_work(part, end, by_attempt[end.attempt]):
            meaning = f"The energy of the nodes that did the work, for each unit of {name}"
            column = Column(role="outcome", unit=f"J/{unit}", meaning=meaning)
            table.put(part.row, "derived", PER_WORK + name, energy_j, column)


def _energy_per_work(
    part: NodeRun, end: RunEnd, nodes: list[NodeRun]
) -> Iterator[tuple[str, str, float]]:
    """Yield each metric that measures work, the work's unit, and the joules for one of that."""
    for name, value in end.metrics.get(part.row["node"], {}).items():
        unit = end.units.get(name, "").removesuffix("/s")
        steps = [step for step in part.run.steps if name in step.metrics]
        if isinstance(value, str | bool) or value <= 0 or name in end.partial or not steps:
            continue
        if end.units.get(name, "").endswith("/s"):
            work = value * runtime_s(part.run, steps)
        elif "/" in unit or is_rate(unit) or NOT_WORK.fullmatch(unit):
            continue
        else:
            work = value
        # Work that every node reports is each node's own; otherwise all nodes share it.
        alone = sum(name in metrics for metrics in end.metrics.values()) > 1
        numbers = {step.number for step in steps}
        energy_j = sum(
            step_j
            for other in ([part] if alone else nodes)
            for step, step_j in zip(other.run.steps, other.steps_j, strict=True)
            if step.number in numbers
        )
        is_known = work and name not in part.run.withheld_metrics
        yield name, unit, energy_j / work if is_known else math.nan
