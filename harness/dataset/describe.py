"""A dataset as a person reads it, and as `--json` prints it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec
import pandas as pd

from harness.core.channel import Origin
from harness.core.config import Scalar
from harness.core.errors import DataError
from harness.core.formatting import listed, number, plural
from harness.core.journal import RunEnd
from harness.core.recording import read_recording
from harness.core.summary import Block, Brief, Detail, Items, Summarised, Table, details
from harness.dataset.columns import METRIC
from harness.dataset.documents import CostsDocument, DatasetDocument
from harness.dataset.metadata import DIRECTORY, TABLE, Alignment, Metadata
from harness.dataset.options import STEPS, parse_steps
from harness.dataset.summary import (
    Cheapest,
    cheapest_frequencies,
    holds_variants,
    is_sound,
    repetitions,
    summarise_workloads,
    whole_runs,
)

MAX_METRICS = 4
COSTS = {
    "runs": "runs",
    "runtime_s": "time s",
    "runtime_ci_s": "± s",
    "energy_j": "energy J",
    "energy_ci_j": "± J",
}


@dataclass(frozen=True)
class WorkloadCosts(Summarised):
    """What one solution of each workload costs, as means over its repetitions."""

    workloads: pd.DataFrame = field(repr=False)
    """One row a workload. The `_ci_` columns are half of a 95% interval."""
    cheapest_frequencies: list[Cheapest]
    origin: Origin
    several_nodes: bool
    """Whether any run was on more than one node."""
    are_variants: bool = False
    """Whether the workloads do the same work, so that the cheapest is the answer."""
    rates: dict[str, str] = field(default_factory=dict, repr=False)
    """The speed that each workload printed, such as `511 Mop/s`, as a mean over repetitions."""

    @classmethod
    def of(cls, runs: pd.DataFrame, metadata: Metadata) -> Self:
        """Summarise a dataset's runs."""
        columns = metadata.columns["runs"]
        return cls(
            summarise_workloads(runs, columns),
            cheapest_frequencies(runs, columns),
            metadata.origin,
            several_nodes=bool(runs["index"].duplicated().any()),
            are_variants=bool(len(runs) and holds_variants(runs, metadata).all()),
            rates=_rates(runs, metadata),
        )

    def summary(self) -> Iterator[Block]:
        headers = {"workload": "workload", **COSTS, "mean_power_w": "mean W", "rate": "speed"}
        shown = self.workloads.assign(rate=self.workloads["workload"].map(self.rates))
        title = "One solution of each workload"
        if self.are_variants:
            title = "One solution of each variant, the cheapest first"
            shown = shown.sort_values(["energy_j", "runtime_s"])
        if (shown["job_nodes"] > 1).any():
            headers["of"] = "of"
            shown = shown.assign(of=shown["job_nodes"].fillna(0).map(job_size))
        elif self.several_nodes:
            title += ", on one node"
        if (shown["runs"] > 1).any():
            title += "; ± is a 95% interval"
        title += simulated_mark(self.origin)
        yield frame_table(title, shown, headers, ["± s", "speed", "mean W", "± J"])
        yield Items("workload", [*map(str, self.cheapest_frequencies)])

    def document(self) -> CostsDocument:
        return CostsDocument(
            workloads=records(self.workloads), cheapest_frequencies=self.cheapest_frequencies
        )


def dataset_document(
    path: Path, metadata: Metadata, runs: pd.DataFrame, costs: WorkloadCosts
) -> DatasetDocument:
    """Return the record of a dataset that `--json` prints."""
    alignment = [msgspec.structs.asdict(found) for found in metadata.alignment]
    for fields in alignment:
        del fields["trace"]
    return DatasetDocument(
        path=str(path),
        origin=metadata.origin,
        steps=metadata.steps,
        rows=metadata.rows,
        flagged=metadata.flagged,
        channels=metadata.channels,
        alignment=alignment,
        runs=records(runs),
        repetitions=records(repetitions(runs)) if len(runs) else [],
        condemned=metadata.condemned,
        warnings=metadata.warnings,
        workloads=records(costs.workloads),
        cheapest_frequencies=costs.cheapest_frequencies,
    )


def contents(path: Path, metadata: Metadata, runs: pd.DataFrame) -> Iterator[Block]:
    """Yield what a dataset holds: its channels, alignment, runs and samples."""
    mark = simulated_mark(metadata.origin)
    if metadata.kind in ("import", "record"):
        yield from _channels(metadata)
    if metadata.kind == TABLE:
        size = plural(metadata.rows["samples"], "row")
        yield Brief(f"{path} holds a table of {size}{mark}, with no runs to take energies from.")
    yield from _alignment(metadata, has_runs=len(runs) > 0)
    if len(runs):
        yield from details(_runs(metadata, runs))
    count = metadata.rows["samples"]
    shares = ", ".join(f"{n / count:.0%} {flag}" for flag, n in metadata.flagged.items() if n)
    samples = f"{count} samples ({shares})" if shares else f"{count} samples"
    yield Detail(f"\nDataset{mark}: {samples}, in {path / DIRECTORY}")
    # The recordings of a deposit may each have had other steps.
    steps = " or ".join(map(_step_names, metadata.steps.split(" or ")))
    literal = f" ({metadata.options.literal} as in the paper)" if metadata.options.literal else ""
    yield Detail(f"Cleaning steps: {steps}{literal}")


def run_problems(path: Path, runs: pd.DataFrame) -> Items:
    """Say why runs failed, have no energy or are suspect; and where a failed one's output is."""
    told = runs[runs["message"].fillna("") != ""]
    told = told.sort_values("status", key=lambda status: status == "ok", kind="stable")
    failed = told["status"].isin(["failed", "timeout"])
    ends = _failures(path) if failed.any() else {}
    # A failed run has no figures, so what else is wrong with it would only hide the cause.
    causes = [
        ends[index].text if has_failed and index in ends else message
        for index, has_failed, message in zip(told["index"], failed, told["message"], strict=True)
    ]
    told = told.assign(failed=failed, message=causes)
    lines = []
    for message, alike in told.groupby("message", sort=False):
        first, count = alike.iloc[0], alike["index"].nunique()
        who = listed(list(alike["workload"].unique()), 3)
        who += f" ({count} runs)" if count > 1 else ""
        line = f"{who} failed: {message}" if first["failed"] else f"{who}: {message}"
        if first["failed"] and (end := ends.get(first["index"])) and end.outputs:
            line += f"\n  Its output: {path / os.path.commonpath(end.outputs)}"
        lines.append(line)
    return Items("problem", lines)


def _failures(path: Path) -> dict[int, RunEnd]:
    """Return the journal's entry of each run that failed. A deposit has no journal."""
    with suppress(DataError):
        runs = read_recording(path).runs()
        return {start.index: end for start, end in runs if end and end.status != "ok" and end.text}
    return {}


def _channels(metadata: Metadata) -> Iterator[Block]:
    mark, channels = simulated_mark(metadata.origin), metadata.channels
    rows = [
        [c.node, f"{c.name} *" if c.target else c.name, c.unit, c.samples, c.mean] for c in channels
    ]
    headers = ["node", "channel", "unit", "readings", "mean"]
    whole = Table(f"Channels{mark}; * is the node's power", headers, rows)
    targets = sorted((c for c in channels if c.target), key=lambda c: -(c.mean or 0))
    yield Detail(whole) if targets else whole
    if len(targets) > 1:
        rows = [[c.node, c.name, c.samples, c.mean] for c in targets]
        headers = ["node", "channel", "readings", "mean W"]
        yield Brief(Table(f"Power{mark}, the highest first", headers, rows))
    elif targets:
        [only] = targets
        mean = "" if only.mean is None else f": {number(only.mean)} W on average"
        yield Brief(f"Power{mark} is {only.name}{mean}, in {plural(only.samples, 'reading')}.")


def _step_names(letters: str) -> str:
    return ", ".join(STEPS[step] for step in parse_steps(letters)) or "none"


def simulated_mark(origin: Origin) -> str:
    """Return what a title ends with if its watts are simulated."""
    return " (SIMULATED watts)" if origin == "simulated" else ""


def job_size(nodes: int) -> str | None:
    """Say how many nodes make one solution."""
    if nodes > 1:
        return f"{nodes} nodes together"
    return "one node" if nodes else None


def records(frame: pd.DataFrame) -> list[dict[str, Scalar | None]]:
    """Return a table's rows, with None for what is missing."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{str(name): value for name, value in row.items()} for row in rows]


def frame_table(
    title: str, frame: pd.DataFrame, headers: dict[str, str], optional: Sequence[str] = ()
) -> Table:
    """Show the columns that `headers` names."""
    rows = [list(row.values()) for row in records(frame[list(headers)])]
    return Table(title, list(headers.values()), rows, optional=optional)


def _alignment(metadata: Metadata, *, has_runs: bool) -> Iterator[Block]:
    shown = [a for a in metadata.alignment if a.target or metadata.kind == "import"]
    if any(a.method != "declared" for a in shown) or len({a.note for a in shown}) > 1:
        headers = ["node", "channel", "lag s", "± s", "window s", "drift ppm", "R²", "from"]
        rows = [_alignment_row(found) for found in shown]
        yield Detail(Table(f"Alignment{simulated_mark(metadata.origin)}", headers, rows))
        moved = [a for a in shown if a.target and (a.fitted or a.method == "manual")]
        if moved and (metadata.kind == "import" or any(a.method == "manual" for a in moved)):
            ends_s = dict.fromkeys(_seconds(end(a.lag_s for a in moved)) for end in (min, max))
            lag, bases = " to ".join(map(str, ends_s)), listed(sorted({_source(a) for a in moved}))
            yield Brief(f"A meter lag of {lag} s is taken out; it is from {bases}.")
    elif shown:
        line = f"The meters' timestamps are used unchanged: {shown[0].note}."
        yield line if has_runs else Detail(line)
    others = [a for a in metadata.alignment if not a.target]
    if others and metadata.kind not in ("import", "record"):
        failed = sorted({a.channel for a in others if not a.fitted and a.method != "manual"})
        rest = f"; not aligned: {', '.join(failed)}" if failed else ""
        fitted = sum(a.fitted for a in others)
        yield Detail(f"Other power channels: {fitted} of {len(others)} aligned{rest}")
    if lags_s := sorted(a.lag_s for a in metadata.feature_alignment if a.fitted):
        lag_s = _seconds(lags_s[len(lags_s) // 2])
        yield Detail(f"The counters lag the sync pattern by {lag_s} s, which is taken out.")


def _source(found: Alignment) -> str:
    return {"manual": "your options", "pattern": "the sync pattern"}.get(found.method, found.basis)


def _alignment_row(found: Alignment) -> list[object]:
    figures = found.uncertainty_s, found.window_s, found.drift_ppm, found.r2
    return [found.node, found.channel, _seconds(found.lag_s), *figures, found.basis]


def _seconds(value: float) -> float | str:
    """Show a lag to the millisecond, since a clock offset of hours still needs its fraction."""
    return round(value, 3) if abs(value) < 100 else f"{value:.3f}"


def _runs(metadata: Metadata, runs: pd.DataFrame) -> Iterator[Block]:
    headers = {"workload": "workload", "run": "run", "node": "node", "runtime_s": "time s"}
    units = dict(list(_metric_units(metadata).items())[:MAX_METRICS])
    headers |= {name: f"{name} ({unit})" if unit else name for name, unit in units.items()}
    headers |= {"energy_j": "energy J", "energy_uncertainty_j": "± J", "mean_power_w": "mean W"}
    shown = runs.assign(
        run=runs["run"].astype(object).mask(runs["warmup"], "warm-up"),
        status=runs["status"].mask(runs["suspect"], runs["status"] + " (suspect)"),
    )
    title = f"Runs{simulated_mark(metadata.origin)}; time and joules are for one solution"
    if sources := sorted(runs["energy_source"].dropna().unique()):
        title += f"; energy from {', '.join(sources)}"
    yield frame_table(title, shown, headers | {"status": "status"})
    if (by_node := repetitions(runs))["node"].nunique() > 1:
        mark = simulated_mark(metadata.origin)
        yield frame_table(
            f"Each node's means over repetitions, with 95% intervals{mark}",
            by_node[by_node["runs"] > 1],
            {"workload": "workload", "node": "node", **COSTS},
        )


def _metric_units(metadata: Metadata) -> dict[str, str]:
    """Return the unit of each figure that the workloads printed, rates first."""
    columns = metadata.columns["runs"].items()
    units = {name: c.unit for name, c in columns if c.meaning == METRIC and c.role == "outcome"}
    return dict(sorted(units.items(), key=lambda item: "/" not in item[1]))


def _rates(runs: pd.DataFrame, metadata: Metadata) -> dict[str, str]:
    units = {name: unit for name, unit in _metric_units(metadata).items() if unit.endswith("/s")}
    if not units or "source" in runs:  # a deposit's campaigns may share a label
        return {}
    whole = whole_runs(runs, metadata.columns["runs"])
    means = whole[is_sound(whole)].groupby("workload")[list(units)].mean(numeric_only=True)
    # Of several rates, none speaks for the workload.
    return {
        str(workload): f"{number(own.iloc[0])} {units[str(own.index[0])]}"
        for workload, row in means.iterrows()
        if len(own := row.dropna()) == 1
    }
