"""`harness predict`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli.output import emit, json_option, say, table, tell
from harness.cli.train import model_argument, refuse_input_as_output
from harness.core.errors import ConfigError, DataError
from harness.core.files import FileKind, replacing, require_replaceable

if TYPE_CHECKING:
    import pandas as pd

MAX_DAYS_SHOWN = 100
DAILY_COLUMNS = ["node", "day", "hours", "coverage_pct", "mean_w", "energy_kwh"]
DAILY_EXTRAS = {"lower_w", "upper_w", "measured_w", "predicted_origin"}


def _holds_estimates(path: Path) -> bool:
    """Return whether a table has the columns that `predict` writes, and no more after them."""
    from harness.tables.reading import TableReader

    try:
        names = TableReader(path).names()
    except DataError:
        return False
    if names[: len(DAILY_COLUMNS)] == DAILY_COLUMNS:
        return set(names[len(DAILY_COLUMNS) :]) <= DAILY_EXTRAS
    names = [name for name in names if name != "predicted_origin"]
    return names[-1:] == ["out_of_range"] and any(n.startswith("predicted_") for n in names)


ESTIMATES_FILE = FileKind("a table of estimates", _holds_estimates)


@click.command()
@model_argument
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE.csv",
    help="The table to write: CSV, or Parquet if its name ends in .parquet.",
)
@click.option(
    "--daily",
    type=click.Path(path_type=Path),
    metavar="FILE.csv",
    help="Write mean watts and kilowatt-hours for each node and UTC day.",
)
@json_option
def predict_command(model_path: Path, data: Path, out: Path | None, daily: Path | None) -> None:
    """Write the rows of DATA, in order, with the model's estimate beside each."""
    from harness.models.daily import daily_energy
    from harness.models.inputs.data import numbers
    from harness.models.model import load_model

    model = load_model(model_path)
    if out == daily or (out and daily and out.resolve() == daily.resolve()):
        raise ConfigError("give --out FILE.csv for the rows, or --daily with another file, or both")
    for path in filter(None, (out, daily)):
        refuse_input_as_output(path, [model_path, data])
        require_replaceable(path, ESTIMATES_FILE)
    target, rows = model.card.target, model.read(data)
    for note in rows.notes:
        tell(note.text)
    estimates = model.estimates(rows)
    column, outside = estimates.columns[0], int(estimates["out_of_range"].sum())
    missing = int(estimates[column].isna().sum())
    mark = {"predicted_origin": "simulated"} if model.card.origin == "simulated" else {}
    if daily:
        measured = {target: numbers(rows.frame[target])} if target in rows.frame else {}
        timed = model.prepared(rows)[["time_s", "node"]].join(estimates).assign(**measured)
        days = daily_energy(timed, column).assign(**mark)
        _write(days, daily)
        if len(days) <= MAX_DAYS_SHOWN:
            table(list(days.columns), days.to_numpy().tolist())
        say(f"Wrote {len(days)} rows of a node and day to {daily}")
    if out:
        kept = rows.frame.drop(columns=estimates.columns, errors="ignore")
        _write(kept.join(estimates).assign(**mark), out)
        say(f"Wrote {len(kept)} rows with {column} to {out}")
    if outside:
        say(f"{outside} rows lie outside the model's training range; see the column out_of_range.")
    if missing:
        say(f"{missing} rows have no estimate, since the model does not apply to them.")
    if mark:
        say("The model learnt from SIMULATED watts, so its estimates are simulated too.")
    files = {"path": out, "daily": daily, "column": column, "origin": model.card.origin}
    counts = {"rows_out_of_range": outside, "rows_without_estimate": missing}
    emit({**files, "rows": len(estimates), **counts})


def _write(frame: pd.DataFrame, path: Path) -> None:
    from harness.tables.reading import write_csv

    if path.suffix.lower() == ".parquet":
        with replacing(path, ESTIMATES_FILE) as scratch:
            frame.to_parquet(scratch, index=False)
    else:
        write_csv(frame, path, ESTIMATES_FILE)
