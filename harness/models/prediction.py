"""A table's rows with a model's estimates, and the files that hold them."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from harness.core.channel import Origin
from harness.core.errors import DataError
from harness.core.files import FileKind
from harness.core.notes import Note
from harness.core.summary import Block, Summarised, Table
from harness.models.batches import estimated
from harness.models.daily import RUN_LABELS, DailyEnergy, RunEnergy
from harness.models.inputs.data import DataInput, flag, numbers, text
from harness.models.inputs.sources import only
from harness.models.model import Model
from harness.tables.reading import TableReader
from harness.tables.writing import write_batches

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


class Prediction(PredictionDocument, Summarised, kw_only=True, dict=True):
    """The rows with their estimates, and where they were written."""

    make_table: Callable[[], pd.DataFrame]
    days: pd.DataFrame | None
    """A row for each node and day, if `daily` was asked for."""
    runs: pd.DataFrame | None
    """Each run's energy on each node, if `runs` was asked for."""
    runs_path: Path | None
    notes: list[Note]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows. Those that only passed through on their way to a file are estimated again."""
        return self.make_table()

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
            if self.runs["loop_energy_j"].isna().any():
                yield "A run that failed, or whose rows have a gap, has no energy."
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


def _run_marks(frame: pd.DataFrame, target: str) -> dict[str, Any]:
    """Return each row's phase, and whether its run failed or lost readings."""
    # A run whose meter could not be placed in time has no target, and is sound otherwise.
    is_metered = target in frame and ~np.isnan(numbers(frame[target]))
    return {
        "phase": text(frame["phase"]).array if "phase" in frame else "",
        "failed": flag(frame, "run_failed") & is_metered,
    }


def predict_rows(
    model: Model, data: DataInput, out: Path | None, daily: Path | None, runs: Path | None
) -> Prediction:
    """Estimate every row, and write the rows to `out`, and their energy to `daily` and `runs`."""
    target, source = model.card.target, model.open(data)
    column, counts = f"predicted_{target}", Counter[str]()
    mark = {"predicted_origin": "simulated"} if model.card.origin == "simulated" else {}
    kinds: dict[Path | None, type[DailyEnergy | RunEnergy]] = {daily: DailyEnergy, runs: RunEnergy}
    sums = {path: kind(column) for path, kind in kinds.items() if path}
    energies: dict[Path | None, pd.DataFrame] = {}
    notes: list[Note] = []
    kept: list[pd.DataFrame] = []
    is_whole = bool(out or not sums)

    def tables() -> Iterator[pd.DataFrame]:
        choose = list if is_whole else only(model.features, [target, *model.card.workload_columns])
        for rows, prepared, estimates in estimated(model, source, choose, timed=bool(sums)):
            counts.update(
                rows=len(estimates),
                batches=1,
                outside=int(estimates["out_of_range"].sum()),
                missing=int(estimates[column].isna().sum()),
            )
            measured = {target: numbers(rows.frame[target])} if target in rows.frame else {}
            for energy in sums.values():
                timed = prepared[["time_s", *RUN_LABELS]].join(estimates)
                energy.add(timed.assign(**measured, **_run_marks(rows.frame, target)))
            table = rows.frame.drop(columns=estimates.columns, errors="ignore")
            table = table.join(estimates).assign(**mark)
            if is_whole and (not out or counts["batches"] == 1):
                kept.append(table)
            else:
                kept.clear()
            yield table
        notes.extend(rows.notes)
        # Before `out` is in place, since these may be refused.
        energies.update({path: energy.table().assign(**mark) for path, energy in sums.items()})

    if out:
        write_batches(tables(), out, ESTIMATES_FILE)
    else:
        deque(tables(), maxlen=0)
    for path in sums:
        write_batches([energies[path]], path, ESTIMATES_FILE)

    def whole_table() -> pd.DataFrame:
        if not kept:
            return predict_rows(model, data, None, None, None).table
        return pd.concat(kept, ignore_index=True) if kept[1:] else kept[0]

    return Prediction(
        path=out,
        daily=daily,
        column=column,
        origin=model.card.origin,
        rows=counts["rows"],
        rows_out_of_range=counts["outside"],
        rows_without_estimate=counts["missing"],
        make_table=whole_table,
        days=energies.get(daily),
        runs=energies.get(runs),
        runs_path=runs,
        notes=notes,
    )
