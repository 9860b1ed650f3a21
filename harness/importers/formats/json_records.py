"""Records in JSON, as Kwollect serves them."""

from collections.abc import Iterator

import msgspec
import pyarrow as pa

from harness.core.errors import DataError
from harness.importers import plain_table
from harness.importers.formats import kwollect
from harness.importers.log import Format, Log, LogBlock
from harness.tables import text

MAX_JSON_BYTES = 2**27


def _json(log: Log) -> Iterator[LogBlock]:
    """Read a list of records, or one record a line."""
    data = text.start(log.path, MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise DataError(
            f"{log.path} is larger than the limit of {MAX_JSON_BYTES >> 20} MiB for JSON",
            "export it as CSV, or in parts",
        )
    try:
        if data.lstrip().startswith(b"["):
            records = msgspec.json.decode(data, type=list[dict[str, object]])
        else:
            records = msgspec.json.Decoder(dict[str, object]).decode_lines(data)
        for record in records:
            if isinstance(labels := record.pop("labels", None), dict):
                record["labels"] = " ".join(map(str, labels.values()))
        table = pa.Table.from_struct_array(pa.array(records))
    except (ValueError, TypeError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise DataError(f"{log.path} is not a list of like records: {error}") from None
    yield from plain_table.split(log, [table])


FORMAT = Format("json", lambda _: False, _json, total=kwollect.FORMAT.total, site="wall")
