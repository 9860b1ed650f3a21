"""The writer of the tables that users get back, whole or batch after batch."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from harness.core.files import NEW_FILE, FileKind, replacing
from harness.tables.arrow_files import arrow_sink
from harness.tables.reading import is_text, joined, parquet_batches

if TYPE_CHECKING:
    import pandas as pd


def write_csv(frame: pd.DataFrame, path: Path, kind: FileKind = NEW_FILE) -> None:
    """Write a CSV file in which a spreadsheet takes no text for a formula."""
    with replacing(path, kind) as scratch:
        _write_csv([_as_table(frame)], scratch)


def write_batches(frames: Iterable[pd.DataFrame], path: Path, kind: FileKind) -> None:
    """Write frames with the same columns as one table: Parquet if the name says so, or else CSV."""
    write = _write_parquet if path.suffix.lower() == ".parquet" else _write_csv
    with replacing(path, kind) as scratch:
        write(map(_as_table, frames), scratch)


def _as_table(frame: pd.DataFrame) -> pa.Table:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, names=table.column_names)


def _write_csv(tables: Iterable[pa.Table], path: Path) -> None:
    options = pa.csv.WriteOptions(include_header=False)
    with path.open("wb") as file:
        for table in tables:
            if not file.tell():
                header = io.StringIO()
                names = _guarded(pa.array(table.column_names, pa.string())).to_pylist()
                csv.writer(header, lineterminator="\r\n").writerow(names)
                file.write(header.getvalue()[:-2].encode() + b"\n")
            columns = [_guarded(column) for column in table.columns]
            pa.csv.write_csv(pa.table(columns, names=table.column_names), file, options)


def _guarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not is_text(column.type):
        return column
    return pc.replace_substring_regex(column, r"^(\s*[-=+@]|[\t\r])", r"'\1")


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    """If a batch needs a wider type, as for a first fraction, the rows so far are written again."""
    from pyarrow import parquet

    table, earlier = next(tables), path.with_name(f"{path.name}.earlier")
    schema = table.schema
    again: Iterable[pa.Table] = ()
    try:
        while True:
            texts = [field.name for field in schema if not pa.types.is_floating(field.type)]
            with parquet.ParquetWriter(arrow_sink(path), schema, use_dictionary=texts) as writer:
                for written in again:
                    writer.write_table(written.cast(schema, safe=False))
                for table in itertools.chain([table], tables):  # noqa: B020
                    wider = joined("the data", [schema.empty_table(), table[:0]]).schema
                    if wider != schema:
                        break
                    writer.write_table(table.cast(schema, safe=False))
                else:
                    return
            schema, again = wider, parquet_batches(path.replace(earlier))
    finally:
        earlier.unlink(missing_ok=True)
