"""`runs.parquet` and `phases.parquet`, and intervals over repetitions."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from harness.core.journal import IDLE_PHASE, Note
from harness.dataset.columns import PHASES, RUNS, energy_columns, unused
from harness.dataset.energy import Energy, integrate, total_energy
from harness.dataset.node import Node
from harness.dataset.raw import Floats
from harness.dataset.schedule import Run
from harness.dataset.tables import Column

Row = dict[str, Any]

METRIC = "Reported by the workload"
PARAMETER = Column(role="parameter", meaning="A parameter of the run")
GAP = "the meter has a gap, so there is no energy"
SHORT = "no whole reading of the meter lies inside, so there is no energy"
# A metric in one of these is no amount of work.
NOT_WORK = re.compile(r"|%|[mµun]?s|min|h|[kMG]?(i?B|Hz|W|J)|C|V|A")


@dataclass
class Table:
    columns: dict[str, Column]
    rows: list[Row] = field(default_factory=list)

    _titles: dict[tuple[str, str], str] = field(default_factory=dict)

    def put(self, row: Row, kind: str, name: str, value: object, column: Column) -> None:
        """Set a value in a column that a workload named. A name that is taken gets `kind_`."""
        if (kind, name) not in self._titles:
            self._titles[kind, name] = unused(name, self.columns, kind)
            self.columns[self._titles[kind, name]] = column
        row[self._titles[kind, name]] = value

    def arrow(self) -> pa.Table:
        return pa.table({name: self._array(name) for name in self.columns})

    def _array(self, name: str) -> pa.Array:
        values, column = [row.get(name) for row in self.rows], self.columns[name]
        kinds = {type(value) for value in values if value is not None}
        if column.role == "flag" or kinds == {bool}:
            return pa.array(values, pa.bool_())
        whole = kinds == {int} and all(abs(value or 0) < 2**63 for value in values)
        if name in ("run", "index") or (whole and column.role == "parameter"):
            return pa.array(values, pa.int64())
        if str in kinds or (column.role == "label" and not column.unit):
            return pa.array([None if v is None else str(v) for v in values], pa.string())
        return pa.array(np.array(values, dtype=float), from_pandas=True)


def run_tables(
    nodes: Sequence[Node], powers: dict[str, tuple[str, Column]], notes: Sequence[Note]
) -> tuple[Table, Table]:
    """Return runs and phases. `powers` has each power channel's column in `samples`."""
    runs, phases = Table(dict(RUNS)), Table(dict(PHASES))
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
    attempts: list[tuple[Run, Row]] = []
    for node in nodes:
        node_phases, node_runs = _measure(node, others)
        phases.rows += node_phases
        attempts += zip(node.schedule.runs.values(), node_runs, strict=True)
    attempts.sort(key=lambda attempt: attempt[0].start.attempt)
    runs.rows = [row for _, row in attempts]
    _mark_suspects(attempts, notes)
    _add_own_columns(runs, attempts)
    _scale_to_one_call(runs)
    return runs, phases


def _measure(node: Node, others: dict[str, list[str]]) -> tuple[list[Row], list[Row]]:
    schedule = node.schedule
    runs = list(schedule.runs.values())
    own = [run.own_spans_s() for run in runs]
    owner = np.repeat(np.arange(len(runs)), [len(spans) for spans in own]).astype(int)
    start_s, end_s = np.array([span for spans in own for span in spans]).reshape(-1, 2).T
    count = len(schedule.phases)
    all_s = np.append(schedule.start_s, start_s), np.append(schedule.end_s, end_s)
    if node.targets:
        energy = total_energy(node.targets, *all_s)
    else:
        nothing = np.full(len(all_s[0]), np.nan)
        energy = Energy(
            nothing,
            nothing,
            np.zeros_like(nothing) if node.silent else nothing,
            np.full(len(nothing), node.silent),
        )

    def by_run(values: Floats) -> Floats:
        totals = np.bincount(owner, values, len(runs))
        return np.where([bool(spans) for spans in own], totals, np.nan)

    phase_s = schedule.end_s - schedule.start_s
    quiet = np.array([p.phase in (IDLE_PHASE, "sync_low") for p in schedule.phases], dtype=bool)
    quiet &= np.isfinite(energy.energy_j[:count])
    idle_w = math.nan
    if quiet.any():
        levels_w = energy.energy_j[:count][quiet] / phase_s[quiet]
        idle_w = float(np.quantile(levels_w, 0.5, weights=phase_s[quiet], method="inverted_cdf"))

    shared = {"node": node.name, "origin": node.origin}
    phase_rows = _rows(
        phase_s,
        energy.energy_j[:count],
        energy.uncertainty_j[:count],
        energy.coverage[:count],
        idle_w,
    )
    for row, phase in zip(phase_rows, schedule.phases, strict=True):
        row |= shared | {"phase": phase.phase, "warmup": False}
        row |= {"start_s": phase.start_ns / 1e9, "end_s": phase.end_ns / 1e9}
        if start := schedule.run_of(phase):
            row |= {"workload": start.workload, "run": start.run, "warmup": start.warmup}

    duration_s = by_run(end_s - start_s)
    energy_j, uncertainty_j, coverage, gap = np.array(energy, dtype=float)[:, count:]
    coverage = _ratio(by_run(coverage * (end_s - start_s)), duration_s).round(4)
    uncertainty_j = np.sqrt(by_run(uncertainty_j**2))
    run_rows = _rows(duration_s, by_run(energy_j), uncertainty_j, coverage, idle_w)
    for row, run, spans, gaps in zip(run_rows, runs, own, by_run(gap), strict=True):
        start, status = run.start, run.end.status if run.end else "interrupted"
        messages = [run.end.message if run.end else ""]
        if run.end is None:  # its last phase was never logged, so these would be too low
            row |= dict.fromkeys(row, math.nan)
        elif gaps > 0:
            status = "low_coverage" if status == "ok" else status
            messages.append(GAP)
        elif node.targets and spans and math.isnan(row["energy_j"]):
            messages.append(SHORT)
        row |= shared | {"workload": start.workload, "run": start.run, "index": start.index}
        row |= {"status": status, "warmup": start.warmup, "suspect": False, "idle_power_w": idle_w}
        row |= {"energy_source": node.energy_source, "message": "; ".join(filter(None, messages))}
        row["start_s"] = spans[0][0] if spans else start.t_ns / 1e9
        row["end_s"] = spans[-1][1] if spans else math.nan
    for name, (power_column, energy_column) in others.items():
        if runs and name in node.signals:
            joules = by_run(integrate(node.signals[name], start_s, end_s).energy_j)
            for row, total_j, mean_w in zip(
                run_rows, joules, _ratio(joules, duration_s), strict=True
            ):
                if row["status"] != "interrupted":
                    row |= {power_column: mean_w, energy_column: total_j}
    return phase_rows, run_rows


def _ratio(amount: Floats, duration_s: Floats) -> Floats:
    return amount / np.where(duration_s > 0, duration_s, np.nan)


def _rows(
    duration_s: Floats, energy_j: Floats, uncertainty_j: Floats, coverage: Floats, idle_w: float
) -> list[Row]:
    columns = {
        "duration_s": duration_s.round(6),
        "energy_j": energy_j,
        "energy_uncertainty_j": uncertainty_j,
        "mean_power_w": _ratio(energy_j, duration_s),
        "coverage": coverage,
        "dynamic_energy_j": energy_j - idle_w * duration_s,
    }
    return [
        dict(zip(columns, row, strict=True)) for row in np.array([*columns.values()]).T.tolist()
    ]


def _mark_suspects(attempts: list[tuple[Run, Row]], notes: Sequence[Note]) -> None:
    doubts = sorted(
        (n for n in notes if n.level == "suspect" and n.t_ns), key=lambda n: n.t_ns or 0
    )
    stamps_ns = np.array([note.t_ns for note in doubts], dtype=np.int64)
    for run, row in attempts if doubts else ():
        end_ns = run.end.t_ns if run.end else max([run.start.t_ns, *(p.end_ns for p in run.phases)])
        first, last = np.searchsorted(stamps_ns, [run.start.t_ns, end_ns + 1])
        texts = [note.text for note in doubts[first:last] if note.node in (None, row["node"])]
        if texts:
            row["suspect"] = True
            row["message"] = "; ".join(filter(None, dict.fromkeys([row["message"], *texts])))


def _add_own_columns(table: Table, attempts: list[tuple[Run, Row]]) -> None:
    """Add the parameters, the workload's metrics, and the energy for each unit of its work."""
    totals_j: dict[int, float] = defaultdict(float)
    for run, row in attempts:
        totals_j[run.start.attempt] += row["energy_j"]
        for name, value in run.start.parameters.items():
            table.put(row, "parameter", name, value, PARAMETER)
    for run, row in attempts:
        if (end := run.end) is None:
            continue
        for name, value in end.metrics.get(row["node"], {}).items():
            unit = end.units.get(name, "")
            if isinstance(value, str | bool):
                table.put(row, "metric", name, value, Column(role="label", meaning=METRIC))
                continue
            table.put(row, "metric", name, value, Column(role="outcome", unit=unit, meaning=METRIC))
            is_rate = unit.endswith("/s")
            work = value * row["duration_s"] if is_rate else value
            is_work = is_rate or not ("/" in unit or NOT_WORK.fullmatch(unit))
            if is_work and work > 0 and name not in end.partial:
                # Work that every node reports is each node's own; otherwise all nodes share it.
                alone = sum(name in metrics for metrics in end.metrics.values()) > 1
                energy_j = row["energy_j"] if alone else totals_j[run.start.attempt]
                meaning = f"The energy of the nodes that did the work, for each unit of {name}"
                column = Column(
                    role="outcome", unit=f"J/{unit.removesuffix('/s')}", meaning=meaning
                )
                table.put(row, "derived", f"energy_j_per_{name}", energy_j / work, column)


def _scale_to_one_call(table: Table) -> None:
    """A kernel is looped only so that the meter can see it; the loop's energy says nothing."""
    looped = [row for row in table.rows if row.get("calls") and row.get("runtime_s")]
    if not looped:
        return
    names = [name for name, column in table.columns.items() if column.unit == "J"]
    for name in names:
        meaning = f"{table.columns[name].meaning}. For one call, where the run has `calls`"
        table.columns[name] = msgspec.structs.replace(table.columns[name], meaning=meaning)
    table.columns["loop_energy_j"] = Column(
        role="outcome", unit="J", meaning="The energy of all the calls"
    )
    for row in looped:
        share = row["runtime_s"] / row["duration_s"] if row["duration_s"] > 0 else math.nan
        row["loop_energy_j"] = row["energy_j"]
        row |= {name: row[name] * share for name in names if name in row}


def repetitions(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each workload's mean duration and energy on each node, with 95% Student intervals.

    The `_ci_` columns are half-widths. Warm-ups, failed runs and suspect ones stay out, and so
    does a run with no energy where others have one, so that all columns cover the same runs.
    """
    good = runs[(runs["status"] == "ok") & ~runs["warmup"] & ~runs["suspect"]]
    metered = good["energy_j"].notna()
    good = good[metered | ~metered.groupby([good["workload"], good["node"]]).transform("any")]
    groups = good.groupby(["workload", "node"], sort=True)
    result = groups.size().to_frame("runs")
    for column, interval in (("duration_s", "duration_ci_s"), ("energy_j", "energy_ci_j")):
        result[column], result[interval] = groups[column].mean(), math.nan
        if (result["runs"] > 1).any():
            from scipy.special import stdtrit  # slow to import

            result[interval] = groups[column].sem() * stdtrit(groups[column].count() - 1, 0.975)
    return result.reset_index()
