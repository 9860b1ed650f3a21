"""PowerAPI's power reports, as SmartWatts writes them in CSV or JSON: watts for each target."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from harness.core.notes import Note
from harness.importers import plain_table
from harness.importers.json_rows import as_table, documents, rows_of
from harness.importers.log import Format, Log, LogBlock

# `rapl` is what was measured, and `global` the model's estimate of it.
_WHOLE = pa.array(["rapl", "global"])
_KEYS = ("sensor", "target", "scope", "socket")


def _is_powerapi(head: list[str]) -> bool:
    names = set(re.findall(r"\w+", head[0][:2000]))
    return {"timestamp", "target", "power"} <= names and bool({"sensor", "scope"} & names)


def _tables(log: Log, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    has_whole = False
    for table in tables:
        names = [name.removeprefix("metadata.") for name in table.column_names]
        columns = dict(zip(names, table.columns, strict=True))
        if not {"timestamp", "target", "power"} <= set(columns):
            yield table
            continue
        for key in ("scope", "socket"):
            if key not in columns and "metadata" in columns:
                pattern = rf"""{key}['"]?\s*[:=]\s*['"]?(?P<cell>\w+)"""
                found = pc.extract_regex(columns["metadata"].cast("string"), pattern)
                columns[key] = pc.struct_field(found, "cell")
        kept = {name: columns[name] for name in ("timestamp", *_KEYS) if name in columns}
        table = pa.table(kept | {"power [W]": columns["power"]})
        whole = pc.is_in(table["target"].cast("string"), _WHOLE)
        has_whole = has_whole or pc.any(whole).as_py()
        if has_whole and not pc.all(whole).as_py():
            log.note(Note("processes_left_out"))
            table = table.filter(whole)
        if len(table):
            yield table


def _split(log: Log, tables: Iterable[pa.Table]) -> Iterator[LogBlock]:
    # Each sensor runs on a node of its own.
    renamed = (
        table.rename_columns({"sensor": "node"}) if "sensor" in table.column_names else table
        for table in _tables(log, tables)
    )
    return plain_table.split(log, renamed, keys=_KEYS[1:])


FORMAT = Format(
    "powerapi",
    _is_powerapi,
    lambda log: _split(log, log.tables()),
    totals=(r"rapl_\w*power_w", r"global_\w*power_w"),
    adds=True,
    site="cpu",
    averaged=True,
)
JSON_FORMAT = replace(
    FORMAT,
    read=lambda log: _split(log, [as_table(log, (r for d in documents(log) for r in rows_of(d)))]),
)
