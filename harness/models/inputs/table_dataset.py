"""A plain table as a dataset, to report on or publish. It needs no times, and is given none.

Its rows become `samples`, with the columns that the table has. `runs` and `phases` are empty.
"""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from harness.core.channel import Origin
from harness.core.errors import DataError
from harness.core.files import to_json
from harness.dataset.columns import SAMPLES, unused
from harness.dataset.metadata import DIRECTORY, FLAGS, LABELS, METADATA, TABLE, Column, Metadata
from harness.dataset.runs import run_tables
from harness.dataset.store import Dataset
from harness.models.inputs import data
from harness.models.inputs.data import Rows
from harness.models.inputs.groups import may_be_parameter, workload_column
from harness.models.inputs.sources import open_file
from harness.tables.arrow_files import arrow_sink
from harness.tables.columns import classify, standing_for
from harness.tables.features import unit_of


def table_dataset(file: Path, out: Path) -> Dataset:
    """Write the dataset of a CSV, workbook or Parquet file under `out`, and return it."""
    rows = read_rows(file)
    runs, phases, _ = run_tables([], {}, [])
    (folder := out / DIRECTORY).mkdir(parents=True, exist_ok=True)
    pq.write_table(plain_types(rows.frame), arrow_sink(folder / "samples.parquet"))
    pq.write_table(runs.arrow(), arrow_sink(folder / "runs.parquet"))
    pq.write_table(phases.arrow(), arrow_sink(folder / "phases.parquet"))
    metadata = Metadata(
        title=file.name.partition(".")[0],
        kind=TABLE,
        origin=rows.origin,
        columns={"samples": described(rows), "runs": runs.columns, "phases": phases.columns},
        rows={"samples": len(rows.frame), "runs": 0, "phases": 0},
        steps="raw",
        notes=list(rows.notes),
    )
    (folder / METADATA).write_bytes(msgspec.json.format(to_json(metadata), indent=1) + b"\n")
    return Dataset(out, metadata)


def read_rows(file: Path) -> Rows:
    """Read a table as `train` does, but with all its rows. Each of them states its origin."""
    rows = open_file(file, ["power_w"]).whole()
    frame = rows.frame
    if "origin" in frame and not frame["origin"].isin(get_args(Origin)).all():
        frame = frame.rename(columns={"origin": unused("origin", frame.columns, "own")})
    if "origin" not in frame:
        frame = frame.assign(origin=rows.origin)
    return replace(rows, frame=frame)


def described(rows: Rows) -> dict[str, Column]:
    """Return each column's role and unit, as far as its name and its values show them."""
    frame = rows.frame
    columns = {}
    for name in frame.columns:
        is_setting = rows.variants and may_be_parameter(name) and data.is_setting(frame[name])
        role = classify(name, is_setting=is_setting, of_variants=rows.variants).role
        if name in FLAGS and data.flag(frame, name).any():
            columns[name] = Column(role="flag")
        elif name in (*LABELS, "status") or role == "time" or "run" in classify(name).stands_for:
            columns[name] = Column(role="label", unit=unit_of(name))
        elif role == "parameter":
            columns[name] = Column(role=role)
        else:
            columns[name] = Column(role=role, unit=unit_of(name))
    columns["origin"] = SAMPLES["origin"]
    if (workload := workload_column(frame, ()) or "workload") in frame:
        columns[workload] = Column(role="label", meaning="The workload")
    return columns | dict.fromkeys(node_columns(frame), SAMPLES["node"])


def node_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that name nodes. Under any name but `node`, a number may be a count."""
    found = standing_for("node", frame.columns)
    return [name for name in found if name == "node" or frame[name].dtype.kind not in "fiub"]


def plain_types(frame: pd.DataFrame) -> pa.Table:
    """Return the table in the four types that a dataset has: number, integer, flag and text."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    columns = {}
    for name, kind in zip(table.column_names, table.schema.types, strict=True):
        try:
            columns[name] = table[name].cast(_plain_type(kind))
        except pa.ArrowException:
            raise DataError(
                f"the column {name!r} holds neither numbers nor text", "take it out of the table"
            ) from None
    return pa.table(columns)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(kind):
        return pa.int64()
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return pa.float64()
    return kind if pa.types.is_boolean(kind) else pa.string()
