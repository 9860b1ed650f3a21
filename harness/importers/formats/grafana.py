"""The CSV of a Grafana panel, whose headers are legends or Prometheus queries."""

import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from harness.importers import plain_table
from harness.importers.formats.prometheus import metric_header
from harness.importers.log import Format, Log, LogBlock
from harness.tables.headers import quantity

_QUERY = re.compile(r"((?:\w+\()*)([\w:]+)(\{.*\})?(\[[$\w]+\])?\)*")
_COMPUTED = re.compile(r"(joules|watts)\w*(\{.*\})?\S*\s*[*/]\s*\d|(increase|delta)\(")


def _header(name: str) -> str:
    """Name a query's column for its metric and labels, in the unit that the query gives."""
    if _COMPUTED.search(name):  # its unit is no longer the metric's, so the import asks
        return "power [computed]" if re.search("joule|watt", name) else name
    if (query := _QUERY.fullmatch(name)) is None:
        return name
    labels = re.findall(r'(?<!\w)(?!__name__|job)\w+="([^"]*)"', query[3] or "")
    found = quantity(metric := metric_header(query[2]))
    if "rate(" in query[1] and found.unit == "J":
        unit = "W" if found.scale == 1 else f"{found.scale:g} W"
        metric = f"{re.sub('_[a-z]*joules|_total', '', query[2])} rate [{unit}]"
    return " ".join([*labels, metric])


def _renamed(table: pa.Table) -> pa.Table:
    names = [_header(name) for name in table.column_names]
    counts = Counter(names)
    return table.rename_columns(
        [name if counts[name] == 1 else f"series{at} {name}" for at, name in enumerate(names)]
    )


def _grafana(log: Log) -> Iterator[LogBlock]:
    return plain_table.split(log, map(_renamed, log.tables()))


FORMAT = Format(
    "grafana",
    lambda head: bool(re.match(r'(sep=.\s*)?"Time"[,;]"', " ".join(head[:2]))),
    _grafana,
)
