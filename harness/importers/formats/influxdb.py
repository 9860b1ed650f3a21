"""InfluxDB's annotated CSV."""

import csv
import itertools
from collections.abc import Iterator

import pyarrow as pa

from harness.core.notes import Note
from harness.importers import plain_table
from harness.importers.log import RECORDS_A_BLOCK, Format, Log, LogBlock, number
from harness.tables.text import unclosed_quote

_BOOKKEEPING = ("", "result", "table", "_start", "_stop", "_measurement")


def _influx(log: Log) -> Iterator[LogBlock]:
    """Read each of the file's tables, which have their own headers and times."""
    annotations: dict[str, list[str]] = {}
    rows = (row for row in csv.reader(log.lines()) if any(row))
    try:
        for annotation, section in itertools.groupby(rows, lambda row: row[0].startswith("#")):
            if annotation:
                annotations = {row[0]: [cell.lower() for cell in row] for row in section}
            else:
                yield from plain_table.split(log, _influx_tables(log, section, annotations))
    except csv.Error:
        raise unclosed_quote(log.path) from None


def _influx_tables(
    log: Log, rows: Iterator[list[str]], annotations: dict[str, list[str]]
) -> Iterator[pa.Table]:
    header = next(rows)
    kinds, grouped = (
        dict(zip(header, annotations.get(name, ()), strict=False))
        for name in ("#datatype", "#group")
    )
    numeric = [n for n in header if kinds.get(n) in ("double", "long", "unsignedlong")]
    if any(kinds.get(name) == "string" and grouped.get(name) == "false" for name in header[3:]):
        log.note(Note("messages_left_out"))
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


FORMAT = Format(
    "influxdb",
    lambda head: head[0].startswith(("#group,", "#datatype,")),
    _influx,
)
