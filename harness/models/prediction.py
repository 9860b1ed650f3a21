"""A table's rows with a model's estimates, and the files that hold them."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import pandas as pd

from harness.core.channel import Origin
from harness.core.errors import DataError
from harness.core.files import FileKind, replacing
from harness.core.notes import Note
from harness.core.summary import Block, Summarised, Table
from harness.models.daily import RUN_LABELS, daily_energy, run_energy
from harness.models.inputs.data import DataInput, numbers
from harness.models.model import Model
from harness.tables.reading import TableReader, write_csv

DAILY_COLUMNS = ["node", "day", "hours", "coverage_pct", "mean_w", "energy_kwh"]
DAILY_EXTRAS = {"lower_w", "upper_w", "measured_w", "predicted_origin"}


def _holds_estimates(path: Path) -> bool:
    """Return whether a table has the columns that `predict` writes, and no more after them."""
    try:
        names = TableReader(path).names()
    except DataError:
        return False
    if names[: len(DAILY_COLUMNS)] == DAILY_COLUMNS:
        return set(names[len(DAILY_COLUMNS) :]) <= DAILY_EXTRAS
    names = [name for name in names if name != "predicted_origin"]
    if names[: len(RUN_LABELS)] == RUN_LABELS and names[-1] == "out_of_range_pct":
        return True
    return names[-1:] == ["out_of_range"] and any(n.startswith("predicted_") for n in names)


ESTIMATES_FILE = FileKind("a table of estimates", _holds_estimates)


class PredictionDocument(msgspec.Struct, kw_only=True):
    """What `--json` prints."""

    path: Path | None
    daily: Path | None
    column: str
    origin: Origin
    """Of the values that the model learnt from."""
    rows: int
    rows_out_of_range: int
    rows_without_estimate: int


class Prediction(PredictionDocument, Summarised, kw_only=True):
    """The rows with their estimates, and where they were written."""

    table: pd.DataFrame
    days: pd.DataFrame | None
    """A row for each node and day, if `daily` was asked for."""
    runs: pd.DataFrame | None
    """Each run's energy on each node, if `runs` was asked for."""
    runs_path: Path | None
    notes: list[Note]

    def summary(self) -> Iterator[Block]:
        yield from self.notes
        if self.days is not None:
            optional = list(self.days.columns[len(DAILY_COLUMNS) :])
            yield Table(
                "", list(self.days.columns), self.days.to_numpy().tolist(), optional=optional
            )
            yield f"Wrote {len(self.days)} rows of a node and day to {self.daily}"
        if self.runs is not None:
            shown = self.runs.loc[:, (self.runs != "").any()]
            yield Table("", list(shown.columns), shown.to_numpy().tolist())
            yield f"Wrote {len(self.runs)} rows of a run and node to {self.runs_path}"
        if self.path:
            yield f"Wrote {self.rows} rows with {self.column} to {self.path}"
        elif not (self.daily or self.runs_path):
            yield f"`table` has {self.rows} rows with {self.column}"
        if outside := self.rows_out_of_range:
            yield (
                f"{outside} rows are unlike those that the model learnt from; "
                "see the column out_of_range."
            )
        if missing := self.rows_without_estimate:
            yield f"{missing} rows have no estimate, since the model does not apply to them."
        if self.origin == "simulated":
            yield "The model learnt from SIMULATED watts, so its estimates are simulated too."

    def document(self) -> PredictionDocument:
        return msgspec.convert(self, PredictionDocument, from_attributes=True)


def predict_rows(
    model: Model, data: DataInput, out: Path | None, daily: Path | None, runs: Path | None
) -> Prediction:
    """Estimate every row, and write the rows to `out`, and their energy to `daily` and `runs`."""
    target, rows = model.card.target, model.read(data)
    estimates = model.estimates(rows)
    column = estimates.columns[0]
    mark = {"predicted_origin": "simulated"} if model.card.origin == "simulated" else {}
    days = by_run = None
    if daily or runs:
        measured = {target: numbers(rows.frame[target])} if target in rows.frame else {}
        timed = model.prepared(rows)[["time_s", *RUN_LABELS]].join(estimates).assign(**measured)
        days = daily_energy(timed, column).assign(**mark) if daily else None
        by_run = run_energy(timed, column).assign(**mark) if runs else None
        if by_run is not None and by_run.empty:
            raise DataError("a table of runs needs time_s, and two rows of one workload or run")
    for energies, path in ((days, daily), (by_run, runs)):
        if energies is not None and path:
            _write(energies, path)
    kept = rows.frame.drop(columns=estimates.columns, errors="ignore")
    table = kept.join(estimates).assign(**mark)
    if out:
        _write(table, out)
    return Prediction(
        path=out,
        daily=daily,
        column=column,
        origin=model.card.origin,
        rows=len(table),
        rows_out_of_range=int(estimates["out_of_range"].sum()),
        rows_without_estimate=int(estimates[column].isna().sum()),
        table=table,
        days=days,
        runs=by_run,
        runs_path=runs,
        notes=list(rows.notes),
    )


def _write(frame: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        with replacing(path, ESTIMATES_FILE) as scratch:
            frame.to_parquet(scratch, index=False)
    else:
        write_csv(frame, path, ESTIMATES_FILE)
