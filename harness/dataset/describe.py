"""A dataset as a person reads it, and as `--json` prints it."""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec
import pandas as pd

from harness.core.channel import Origin
from harness.core.config import Scalar
from harness.core.summary import Block, Summarised, Table
from harness.dataset.columns import METRIC
from harness.dataset.documents import CostsDocument, DatasetDocument
from harness.dataset.metadata import DIRECTORY, Alignment, Metadata
from harness.dataset.options import STEPS, parse_steps
from harness.dataset.summary import Cheapest, cheapest_frequencies, repetitions, summarise_workloads

MAX_METRICS = 4
MAX_MESSAGES = 10
RUN_COLUMNS_WIDTH = 56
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

    @classmethod
    def of(cls, runs: pd.DataFrame, metadata: Metadata) -> Self:
        """Summarise a dataset's runs."""
        columns = metadata.columns["runs"]
        return cls(
            summarise_workloads(runs, columns),
            cheapest_frequencies(runs, columns),
            metadata.origin,
            several_nodes=bool(runs["index"].duplicated().any()),
        )

    def summary(self) -> Iterator[Block]:
        headers = {"workload": "workload", **COSTS, "mean_power_w": "mean W"}
        shown = self.workloads
        if self.several_nodes:
            headers["of"] = "of"
            shown = shown.assign(of=shown["job_nodes"].fillna(0).map(job_size))
        title = f"One solution, with 95% intervals over repetitions{simulated_mark(self.origin)}"
        yield frame_table(title, shown, headers)
        yield from map(str, self.cheapest_frequencies)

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
    """Yield what a dataset holds: its channels, alignment, runs, samples and notes."""
    mark = simulated_mark(metadata.origin)
    if metadata.kind in ("import", "record"):
        rows = [
            [c.node, f"{c.name} *" if c.target else c.name, c.unit, c.samples, c.mean]
            for c in metadata.channels
        ]
        headers = ["node", "channel", "unit", "samples", "mean"]
        yield Table(f"Channels{mark}; * is power_w", headers, rows)
    yield from _alignment(metadata)
    if len(runs):
        yield from _runs(metadata, runs)
        if (by_node := repetitions(runs))["node"].nunique() > 1:
            yield frame_table(
                f"Each node's means over repetitions, with 95% intervals{mark}",
                by_node[by_node["runs"] > 1],
                {"workload": "workload", "node": "node", **COSTS},
            )
    count = metadata.rows["samples"]
    shares = ", ".join(f"{n / count:.0%} {flag}" for flag, n in metadata.flagged.items() if n)
    samples = f"{count} samples ({shares})" if shares else f"{count} samples"
    yield f"\nDataset{mark}: {samples}, in {path / DIRECTORY}"
    # The recordings of a deposit may each have had other steps.
    steps = " or ".join(map(_step_names, metadata.steps.split(" or ")))
    literal = f" ({metadata.options.literal} as in the paper)" if metadata.options.literal else ""
    yield f"Cleaning steps: {steps}{literal}"
    yield from metadata.notes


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


def frame_table(title: str, frame: pd.DataFrame, headers: dict[str, str]) -> Table:
    """Show the columns that `headers` names."""
    rows = [list(row.values()) for row in records(frame[list(headers)])]
    return Table(title, list(headers.values()), rows)


def _alignment(metadata: Metadata) -> Iterator[Block]:
    shown = [a for a in metadata.alignment if a.target or metadata.kind == "import"]
    if any(a.method != "declared" for a in shown) or len({a.note for a in shown}) > 1:
        headers = ["node", "channel", "lag s", "± s", "window s", "drift ppm", "R²", "from"]
        rows = [_alignment_row(found) for found in shown]
        yield Table(f"Alignment{simulated_mark(metadata.origin)}", headers, rows)
    elif shown:
        yield f"\nAlignment was not fitted, and stamps are taken as they are: {shown[0].note}."
    others = [a for a in metadata.alignment if not a.target]
    if others and metadata.kind not in ("import", "record"):
        failed = sorted({a.channel for a in others if not a.fitted and a.method != "manual"})
        rest = f"; not fitted: {', '.join(failed)}" if failed else ""
        yield f"Other power channels: {sum(a.fitted for a in others)} of {len(others)} fitted{rest}"
    if lags_s := sorted(a.lag_s for a in metadata.feature_alignment if a.fitted):
        lag_s = _seconds(lags_s[len(lags_s) // 2])
        yield f"The counters lag the sync pattern by {lag_s} s, which is taken out."


def _alignment_row(found: Alignment) -> list[object]:
    figures = found.uncertainty_s, found.window_s, found.drift_ppm, found.r2
    return [found.node, found.channel, _seconds(found.lag_s), *figures, found.basis]


def _seconds(value: float) -> float | str:
    """Show a lag to the millisecond, since a clock offset of hours still needs its fraction."""
    return round(value, 3) if abs(value) < 100 else f"{value:.3f}"


def _runs(metadata: Metadata, runs: pd.DataFrame) -> Iterator[Block]:
    headers = {"workload": "workload", "run": "run", "node": "node", "runtime_s": "time s"}
    headers |= _metric_headers(metadata, int(runs["workload"].str.len().max()))
    headers |= {"energy_j": "energy J", "energy_uncertainty_j": "± J", "mean_power_w": "mean W"}
    shown = runs.assign(
        run=runs["run"].astype(object).mask(runs["warmup"], "warm-up"),
        status=runs["status"].mask(runs["suspect"], runs["status"] + " (suspect)"),
    )
    title = f"Runs{simulated_mark(metadata.origin)}; time and joules are for one solution"
    if sources := sorted(runs["energy_source"].dropna().unique()):
        title += f"; energy from {', '.join(sources)}"
    yield frame_table(title, shown, headers | {"status": "status"})
    told = runs[runs["message"].fillna("") != ""]
    yield from (told["workload"] + ": " + told["message"]).unique()[:MAX_MESSAGES]


def _metric_headers(metadata: Metadata, label_width: int) -> dict[str, str]:
    """Choose the metrics to show, rates first."""
    columns = metadata.columns["runs"]
    names = [n for n, c in columns.items() if c.meaning == METRIC and c.role == "outcome"]
    names = sorted(names, key=lambda name: "/" not in columns[name].unit)[:MAX_METRICS]
    headers = {n: f"{n} ({columns[n].unit})" if columns[n].unit else n for n in names}
    if sys.stdout.isatty():  # rows that wrap cannot be read; the dataset has every metric
        room = shutil.get_terminal_size().columns - RUN_COLUMNS_WIDTH - label_width
        while len(headers) > 1 and sum(len(header) + 2 for header in headers.values()) > room:
            headers.popitem()
    return headers
