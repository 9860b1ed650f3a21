"""`harness dataset`, and the options and summary that other commands share with it."""

import functools
import math
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from harness.cli.output import emit, json_option, say, table, tell
from harness.cli.report import refresh
from harness.core.errors import ConfigError, DataError
from harness.dataset.options import STEPS, Options, parse_steps

if TYPE_CHECKING:
    import pandas as pd

    from harness.dataset.store import Alignment, Dataset, Metadata

MAX_ROWS = 60
MAX_METRICS = 4
MAX_MESSAGES = 10
RUN_COLUMNS_WIDTH = 56
COSTS = ("runtime_s", "runtime_ci_s", "energy_j", "energy_ci_j")
_BY_HAND = "[CHANNEL=]"
_OPTIONS = [
    click.option(
        "--steps",
        metavar="ptus",
        help="Cleaning steps: letters of psu, timesync, unique and steady, or `raw`.",
    ),
    click.option(
        "--literal", metavar="STEPS", help="Steps to run exactly as Da Costa et al. (2020) did."
    ),
    click.option(
        "--power",
        multiple=True,
        metavar="NAME",
        help="The channel that is power_w. Repeat it to add several up.",
    ),
    click.option(
        "--lag",
        "--offset",
        multiple=True,
        metavar=f"{_BY_HAND}SECONDS",
        help="Set by hand how far a meter's stamps are ahead of the node's time.",
    ),
    click.option(
        "--window",
        multiple=True,
        metavar=f"{_BY_HAND}SECONDS",
        help="Set by hand the time that a meter averages over.",
    ),
    click.option(
        "--drift",
        multiple=True,
        metavar=f"{_BY_HAND}PPM",
        help="Set by hand how fast a meter's clock gains.",
    ),
    click.option(
        "--psu",
        metavar="CALIBRATION",
        help="A table of wall_w and dc_w, efficiencies as in 750W:20=90,50=94,100=91, or `rails`.",
    ),
]


def dataset_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of a build. The command gets them as one argument, `options`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> Any:
        steps, literal, psu = (given.pop(name) for name in ("steps", "literal", "psu"))
        points = []
        if psu not in (None, "rails"):
            from harness.dataset.signals.supply import calibration_points

            points = calibration_points(psu)
        options = Options(
            steps=None if steps is None else parse_steps(steps) or "raw",
            literal=parse_steps(literal or "raw"),
            power=list(given.pop("power")),
            lag_s=_numbers("--lag", given.pop("lag"), -4e9, 4e9),
            window_s=_numbers("--window", given.pop("window"), 0, 86400),
            drift_ppm=_numbers("--drift", given.pop("drift"), -1e5, 1e5),
            psu_points=points,
            psu_rails=psu == "rails",
        )
        return command(options=options, **given)

    decorated: Callable[..., Any] = with_options
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _numbers(option: str, texts: tuple[str, ...], low: float, high: float) -> dict[str, float]:
    numbers = {}
    for text in texts:
        name, _, number = text.rpartition("=")
        try:
            numbers[name] = float(number)
        except ValueError:
            numbers[name] = math.nan
        if not low <= numbers[name] <= high:
            raise ConfigError(
                f"{option} {text}: give a number from {low:g} to {high:g}, alone or as CHANNEL=1.5"
            )
    return numbers


@click.command()
@click.argument("directory", type=click.Path(path_type=Path))
@dataset_options
@click.option("--reset", is_flag=True, help="Forget the options of the last build.")
@json_option
def dataset_command(directory: Path, options: Options, reset: bool) -> None:
    """Rebuild the dataset in DIRECTORY from its raw streams.

    The options of the last build hold, unless they are given again.
    """
    from harness.dataset.build import build_dataset, stored_options

    options = options if reset else stored_options(directory).updated(options)
    dataset = build_dataset(directory, options)
    document = summarise(dataset) | show_workloads(dataset)
    refresh(directory)
    require_aligned(dataset)
    emit(document)


def require_aligned(dataset: "Dataset") -> None:
    """Raise if no node's meter could be placed in time. The dataset and report say why, too."""
    from harness.dataset.align.power_clocks import refusal

    targets = [found for found in dataset.metadata.alignment if found.target]
    refused = [found for found in targets if found.method == "refused"]
    if refused and {found.node for found in refused} == {found.node for found in targets}:
        raise DataError(refusal(refused[0]))


def summarise(dataset: "Dataset") -> dict[str, Any]:
    """Print what a dataset holds, and return it as a JSON document."""
    from harness.dataset.summary import repetitions

    metadata = dataset.metadata
    mark = " (SIMULATED watts)" if metadata.origin == "simulated" else ""
    if metadata.kind in ("import", "record"):
        rows = [
            [c.node, c.name + " *" * c.target, c.unit, c.samples, c.mean] for c in metadata.channels
        ]
        _table(
            ["node", "channel", "unit", "samples", "mean"], rows, f"Channels{mark}; * is power_w"
        )
    _alignment(metadata, mark)
    runs, repeated = [], []
    if metadata.rows["runs"]:
        runs = _records(dataset.runs)
        _runs(metadata, runs, mark)
        repeated = _records(repetitions(dataset.runs))
        if len({row["node"] for row in repeated}) > 1:
            headers = ["workload", "node", "runs", "time s", "± s", "energy J", "± J"]
            shown = ["workload", "node", "runs", *COSTS]
            rows = [[row[name] for name in shown] for row in repeated if row["runs"] > 1]
            _table(headers, rows, f"Each node's means over repetitions, with 95% intervals{mark}")
    count = metadata.rows["samples"]
    shares = ", ".join(f"{n / count:.0%} {flag}" for flag, n in metadata.flagged.items() if n)
    literal = f" ({metadata.options.literal} as in the paper)" if metadata.options.literal else ""
    say(
        f"\nDataset{mark}: {count} samples{f' ({shares})' if shares else ''}, "
        f"in {dataset.path / 'dataset'}"
    )
    steps = ", ".join(STEPS[step] for step in parse_steps(metadata.steps))
    say(f"Cleaning steps: {steps or 'none'}{literal}")
    for warning in metadata.warnings:
        tell(f"warning: {warning}")
    alignment = [msgspec.structs.asdict(alignment) for alignment in metadata.alignment]
    return {
        "path": str(dataset.path),
        "origin": metadata.origin,
        "steps": metadata.steps,
        "rows": metadata.rows,
        "flagged": metadata.flagged,
        "channels": metadata.channels,
        "alignment": [{k: v for k, v in fields.items() if k != "trace"} for fields in alignment],
        "runs": runs,
        "repetitions": repeated,
        "condemned": metadata.condemned,
        "warnings": metadata.warnings,
    }


def show_workloads(dataset: "Dataset") -> dict[str, Any]:
    """Print what one solution of each workload costs, and return it as part of a JSON document."""
    from harness.dataset.summary import cheapest_frequencies, summarise_workloads

    workloads, cheapest = _records(summarise_workloads(dataset)), cheapest_frequencies(dataset)
    title = "One solution, with 95% intervals over repetitions"
    if dataset.metadata.origin == "simulated":
        title += " (SIMULATED watts)"
    headers = ["workload", "runs", "time s", "± s", "energy J", "± J", "mean W"]
    shown = ["workload", "runs", *COSTS, "mean_power_w"]
    rows = [[row[name] for name in shown] for row in workloads]
    if dataset.runs["index"].duplicated().any():
        headers.append("of")
        for row, workload in zip(rows, workloads, strict=True):
            nodes = workload["job_nodes"]
            row.append(nodes and (f"{nodes} nodes together" if nodes > 1 else "one node"))
    _table(headers, rows, title)
    for found in cheapest:
        say(str(found))
    return {"workloads": workloads, "cheapest_frequencies": cheapest}


def _records(frame: "pd.DataFrame") -> list[dict[Any, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _table(headers: list[str], rows: list[list[Any]], title: str) -> None:
    if rows:
        table(headers, rows[:MAX_ROWS], title)
    if len(rows) > MAX_ROWS:
        say(f"... and {len(rows) - MAX_ROWS} more; --json gives them all")


def _alignment(metadata: "Metadata", mark: str) -> None:
    shown = [a for a in metadata.alignment if a.target or metadata.kind == "import"]
    if any(a.method != "declared" for a in shown) or len({a.note for a in shown}) > 1:
        headers = ["node", "channel", "lag s", "± s", "window s", "drift ppm", "R²", "from"]
        _table(headers, [_alignment_row(a) for a in shown], f"Alignment{mark}")
    elif shown:
        say(f"\nAlignment was not fitted, and stamps are taken as they are: {shown[0].note}.")
    if metadata.kind not in ("import", "record") and (
        others := [a for a in metadata.alignment if not a.target]
    ):
        failed = sorted({a.channel for a in others if not a.fitted and a.method != "manual"})
        rest = f"; not fitted: {', '.join(failed)}" if failed else ""
        say(f"Other power channels: {sum(a.fitted for a in others)} of {len(others)} fitted{rest}")
    if lags_s := sorted(a.lag_s for a in metadata.feature_alignment if a.fitted):
        lag_s = _seconds(lags_s[len(lags_s) // 2])
        say(f"The counters lag the sync pattern by {lag_s} s, which is taken out.")


def _alignment_row(found: "Alignment") -> list[Any]:
    figures = found.uncertainty_s, found.window_s, found.drift_ppm, found.r2
    return [found.node, found.channel, _seconds(found.lag_s), *figures, found.basis]


def _seconds(value: float) -> float | str:
    """A clock offset of hours still needs its fraction."""
    return round(value, 3) if abs(value) < 100 else f"{value:.3f}"


def _runs(metadata: "Metadata", runs: list[dict[Any, Any]], mark: str) -> None:
    from harness.dataset.columns import METRIC

    columns = metadata.columns["runs"]
    metrics = [n for n, c in columns.items() if c.meaning == METRIC and c.role == "outcome"]
    metrics = sorted(metrics, key=lambda name: "/" not in columns[name].unit)[:MAX_METRICS]
    headers = ["workload", "run", "node", "time s"]
    titles = {n: f"{n} ({columns[n].unit})" if columns[n].unit else n for n in metrics}
    if sys.stdout.isatty():  # rows that wrap cannot be read; the dataset has every metric
        room = shutil.get_terminal_size().columns - RUN_COLUMNS_WIDTH
        room -= max(len(run["workload"]) for run in runs)
        while len(metrics) > 1 and sum(len(titles[name]) + 2 for name in metrics) > room:
            metrics.pop()
    headers += [titles[name] for name in metrics]
    headers += ["energy J", "± J", "mean W", "status"]
    shown = ["node", "runtime_s", *metrics, "energy_j", "energy_uncertainty_j", "mean_power_w"]
    rows = []
    for run in runs:
        number = "warm-up" if run["warmup"] else run["run"]
        status = run["status"] + " (suspect)" * run["suspect"]
        rows.append([run["workload"], number, *(run[name] for name in shown), status])
    mark += "; time and joules are for one solution"
    sources = sorted({run["energy_source"] for run in runs} - {None})
    _table(
        headers, rows, f"Runs{mark}" + (f"; energy from {', '.join(sources)}" if sources else "")
    )
    messages = dict.fromkeys(f"{r['workload']}: {r['message']}" for r in runs if r["message"])
    for message in list(messages)[:MAX_MESSAGES]:
        say(message)
