"""Any records in JSON, flat or nested, such as Kwollect serves."""

from collections.abc import Iterator

from harness.importers import plain_table
from harness.importers.formats import kwollect
from harness.importers.json_rows import JsonObject, as_table, documents, rows_of
from harness.importers.log import Format, Log, LogBlock


def _rows(log: Log) -> Iterator[JsonObject]:
    for record in documents(log):
        if "metric_id" in record and isinstance(labels := record.get("labels"), dict):
            record["labels"] = " ".join(map(str, labels.values()))
        yield from rows_of(record)


def _json(log: Log) -> Iterator[LogBlock]:
    return plain_table.split(log, [as_table(log, _rows(log))])


FORMAT = Format("json", lambda _: True, _json, totals=kwollect.FORMAT.totals, site="wall")
