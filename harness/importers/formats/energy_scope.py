"""An Energy Scope profile: lists of readings at a fixed step, by node, socket and core."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from harness.core.errors import DataError
from harness.importers.json_rows import JsonObject, documents, list_at, object_at
from harness.importers.log import Format, Log, LogBlock, number

_LEVELS = ("socket", "core")


def _lists(part: JsonObject, place: str, depth: int) -> Iterator[tuple[str, list[object]]]:
    data = object_at(part, "data")
    for name in data:
        if re.search(r"\((W|C|%)\)$", name) and (values := list_at(data, name)):
            yield f"{place} {name}".strip(), values
    for key, below in object_at(part, "arch").items() if depth < len(_LEVELS) else ():
        own = f"{_LEVELS[depth]}{key}" if key.isdigit() else key
        yield from _lists(object_at(below), f"{place} {own}", depth + 1)


def _energy_scope(log: Log) -> Iterator[LogBlock]:
    for document in documents(log):
        job = object_at(document, "data")
        start = object_at(job, "data", "tags", "es_total").get("start")
        period_ms = number(str(object_at(job, "data").get("eprofile_period(ms)")))
        if not (isinstance(start, str) and period_ms):
            raise DataError(
                f"{log.path} is Energy Scope's, and has no profile over time",
                "give its `eprofile` file",
            )
        start_ns = log.clock("start").stamps_ns(pa.array([start]))[0].as_py()
        nodes = object_at(job, "arch")
        for node, part in nodes.items():
            found = dict(_lists(object_at(part), "", 0))
            if len(nodes) == 1:  # the job's totals are then the node's
                found = dict(_lists({"data": job["data"]}, "", 0)) | found
            count = max(map(len, found.values()), default=0)
            t_ns = start_ns + np.arange(count) * round(period_ms * 1e6)
            columns = {
                name: pa.array([number(str(v)) for v in own] + [None] * (count - len(own)), "f8")
                for name, own in found.items()
            }
            yield LogBlock(pa.array(t_ns), columns, node)


FORMAT = Format(
    "energy-scope",
    lambda head: '"energy_scope@' in head[0],
    _energy_scope,
    totals=("etotal_w", r"\w+_e(cpu|dram|gpu)_w"),
    adds=True,
    site="parts",
)
