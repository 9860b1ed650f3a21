"""What time-series databases export: InfluxDB's annotated CSV, and JSON as Kwollect serves it."""

import csv
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from harness.core.errors import DataError
from harness.importers import plain_table
from harness.importers.log import RECORDS_A_BLOCK, Format, Log, LogBlock, number
from harness.tables import text

MAX_JSON_BYTES = 2**27
_BOOKKEEPING = ("", "result", "table", "_start", "_stop", "_measurement")


def _influx(log: Log) -> Iterator[LogBlock]:
    """Read each of the file's tables, which have their own headers and times."""
    notes: dict[str, list[str]] = {}
    rows = (row for row in csv.reader(log.lines()) if any(row))
    try:
        for annotation, section in itertools.groupby(rows, lambda row: row[0].startswith("#")):
            if annotation:
                notes = {row[0]: [cell.lower() for cell in row] for row in section}
            else:
                yield from plain_table.split(log, _influx_tables(log, section, notes))
    except csv.Error as error:
        raise DataError(f"{log.path} is not as InfluxDB writes it: {error}") from None


def _influx_tables(
    log: Log, rows: Iterator[list[str]], notes: dict[str, list[str]]
) -> Iterator[pa.Table]:
    header = next(rows)
    kinds, grouped = (
        dict(zip(header, notes.get(name, ()), strict=False)) for name in ("#datatype", "#group")
    )
    numeric = [n for n in header if kinds.get(n) in ("double", "long", "unsignedlong")]
    if any(kinds.get(name) == "string" and grouped.get(name) == "false" for name in header[3:]):
        log.note("tables of messages were left out")
        return
    while batch := list(itertools.islice(rows, RECORDS_A_BLOCK)):
        if any(len(row) < len(header) for row in batch):
            raise csv.Error("a row has fewer fields than its header")
        columns = {
            # A device is a part of a node, such as its BMC; only a `host` tag names a node.
            name.replace("device_id", "device"): (
                pa.array(map(number, cells), pa.float64()) if name in numeric else pa.array(cells)
            )
            for name, cells in zip(header, zip(*batch, strict=False), strict=False)
            if name not in _BOOKKEEPING
        }
        yield pa.table(columns)


def _json(log: Log) -> Iterator[LogBlock]:
    """Read a list of records, or one record a line."""
    data = text.start(log.path, MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise DataError(
            f"{log.path} is larger than the limit of {MAX_JSON_BYTES >> 20} MiB for JSON; "
            "export it as CSV, or in parts"
        )
    try:
        if data.lstrip().startswith(b"["):
            records = msgspec.json.decode(data, type=list[dict[str, Any]])
        else:
            records = msgspec.json.Decoder(dict[str, Any]).decode_lines(data)
        for record in records:
            if isinstance(labels := record.pop("labels", None), dict):
                record["labels"] = " ".join(map(str, labels.values()))
        table = pa.Table.from_struct_array(pa.array(records))
    except (ValueError, TypeError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise DataError(f"{log.path} is not a list of like records: {error}") from None
    yield from plain_table.split(log, [table])


JSON = Format("json", lambda _: False, _json, total=plain_table.KWOLLECT_TOTAL, site="wall")
FORMATS = (
    Format(
        "influxdb",
        lambda head: head[0].startswith(("#group,", "#datatype,")),
        _influx,
    ),
)
