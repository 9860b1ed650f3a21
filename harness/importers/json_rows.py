"""JSON as rows: nested fields get dotted names, and nested lists of readings become rows."""

import json
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from harness.core.errors import DataError
from harness.core.notes import Note
from harness.importers.log import Log
from harness.tables import text
from harness.tables.columns import classify
from harness.tables.layout import MAX_COLUMNS
from harness.tables.reading import TableReader

MAX_JSON_BYTES = 2**27
MAX_CELLS = 10**8
MAX_DEPTH = 30
_BETWEEN = re.compile(r"[\s,]*")

JsonObject = dict[str, object]


def documents(log: Log) -> Iterator[JsonObject]:
    """Yield a file's objects: the one, those of a list, or those that follow one another."""
    data = text.start(log.path, MAX_JSON_BYTES + 1)
    if len(data) > MAX_JSON_BYTES:
        raise DataError(
            f"{log.path} is larger than the limit of {MAX_JSON_BYTES >> 20} MiB for JSON",
            "export it as CSV, or in parts",
        )
    source, decoder = text.decode(data).strip(), json.JSONDecoder()
    if source.startswith("["):  # a logger that was killed leaves its list open
        source = source[1:].removesuffix("]")
    at = count = 0
    while (between := _BETWEEN.match(source, at)) and between.end() < len(source):
        try:
            document, at = decoder.raw_decode(source, between.end())
        except json.JSONDecodeError as error:
            is_torn = error.pos > len(source) - 30 or error.msg.startswith("Unterminated")
            if not (count and is_torn):
                raise DataError(
                    f"{log.path}:{error.lineno}: this is not JSON, at column {error.colno}",
                    "correct it",
                ) from None
            log.note(Note("damaged_records"))
            return
        except (RecursionError, ValueError):
            raise DataError(
                f"{log.path} is not a list of records: it nests too deeply or has a huge number"
            ) from None
        if not isinstance(document, dict):
            raise DataError(f"{log.path} is not a list of records: it holds {document!r:.40}")
        count += 1
        yield document


def object_at(value: object, *keys: str) -> JsonObject:
    """Return the object that these keys lead to, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def list_at(value: JsonObject, key: str) -> list[object]:
    """Return the list under a key, or an empty one."""
    return found if isinstance(found := value.get(key), list) else []


def rows_of(record: JsonObject, depth: int = 0) -> Iterator[JsonObject]:
    """Yield a record as one flat row, or a row for each of the timed records that it holds."""
    columns = {key: value for key, value in record.items() if _is_column(value)}
    nested = {key: value for key, value in record.items() if depth < MAX_DEPTH and _is_log(value)}
    if _has_time(columns, lists=True):
        nested = {}
    elif _has_time(record) or not nested:
        yield dict(_flat(record, "", 0))
        return
    own = {key: value for key, value in record.items() if key not in nested and key not in columns}
    shared = dict(_flat(own, "", 0))
    for key, value in nested.items():
        name = {f"series{depth}": key} if len(nested) > 1 else {}
        for item in value if isinstance(value, list) else [value]:
            yield from (shared | name | row for row in rows_of(object_at(item), depth + 1))
    if not nested:  # a list for each column
        count = len(next(list_at(columns, key) for key in columns if _is_time(key)))
        lists = {key: list_at(columns, key) for key in columns}
        for at in range(count):
            yield shared | {key: cells[at] for key, cells in lists.items() if len(cells) == count}


def _is_time(key: str) -> bool:
    return "time" in classify(key).stands_for


def _has_time(record: JsonObject, *, lists: bool = False) -> bool:
    kinds = list if lists else str | int | float
    return any(isinstance(value, kinds) and _is_time(key) for key, value in record.items())


def _is_column(value: object) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], dict | list)


def _is_log(value: object, depth: int = 0) -> bool:
    """Return whether a value holds a list of records with times, or a list of times."""
    if depth > MAX_DEPTH:
        return False
    if isinstance(value, list):
        first = object_at(value[0]) if value else {}
        return _has_time(first) or (bool(first) and _is_log(first, depth + 1))
    record = object_at(value)
    return _has_time(record, lists=True) or any(_is_log(v, depth + 1) for v in record.values())


def _flat(value: object, name: str, depth: int) -> Iterator[tuple[str, object]]:
    if not isinstance(value, dict | list):
        yield name, value
    elif depth < MAX_DEPTH:
        for key, item in value.items() if isinstance(value, dict) else _keyed(value):
            yield from _flat(item, f"{name}.{key}" if name else key, depth + 1)


def _keyed(items: list[object]) -> Iterable[tuple[str, object]]:
    """Name a list's items by what identifies them, since their order may change."""
    records = [object_at(item) for item in items]
    for key in dict.fromkeys(records[0] if records else ()):
        is_name = {"series", "metric", "device_number", "device_name"} & classify(key).stands_for
        names = [str(record[key]) for record in records if key in record]
        if is_name and len(set(names)) == len(records):
            rest = ({k: v for k, v in record.items() if k != key} for record in records)
            return zip(names, map(_with_unit, rest), strict=True)
    return ((str(at), item) for at, item in enumerate(items))


def _with_unit(record: JsonObject) -> JsonObject:
    if "value" in record and isinstance(unit := record.get("unit"), str):
        record[f"value [{unit}]"] = record.pop("value")
    return record


def as_table(log: Log, rows: Iterable[JsonObject]) -> pa.Table:
    """Return flat rows as a table. A field that a row lacks is missing."""
    listed = list(rows)
    names = dict.fromkeys(name for row in listed for name in row)
    if not names:
        raise DataError(f"{log.path} holds no records", "export it again")
    if len(names) > MAX_COLUMNS or len(names) * len(listed) > MAX_CELLS:
        raise DataError(
            f"{log.path} has {len(names)} fields in {len(listed)} records, and the limits are "
            f"{MAX_COLUMNS} fields and {MAX_CELLS:,} cells",
            "drop some fields",
        )
    columns = {}
    for name in names:
        cells = [row.get(name) for row in listed]
        try:
            columns[name] = pa.array(cells)
        except (pa.ArrowException, OverflowError, UnicodeError):  # numbers among words
            spelt = (None if cell is None else str(cell).encode(errors="replace") for cell in cells)
            columns[name] = pa.array(spelt, pa.string())
    return TableReader(log.path).tidy(pa.table(columns))
