"""The reports of Scaphandre's JSON exporter, whose consumptions are in microwatts."""

import re
from collections.abc import Iterator

from harness.importers.json_rows import documents, list_at, object_at
from harness.importers.log import Format, Log, LogRecord, blocks, number

USUAL_STEP_S = 2.0


def _scaphandre(log: Log) -> Iterator[LogRecord]:
    """Read the host, its sockets and their domains. Early versions have no times."""
    for count, report in enumerate(documents(log)):
        host = object_at(report, "host") or {"consumption": report.get("host")}
        parts = {"host": host}
        for socket in map(object_at, list_at(report, "sockets")):
            parts[name := f"socket{socket.get('id')}"] = socket
            for domain in map(object_at, list_at(socket, "domains")):
                parts[f"{name}.{domain.get('name')}"] = domain
        values = {
            f"{name}.consumption [uW]": number(str(part.get("consumption")))
            for name, part in parts.items()
        }
        if "timestamp" not in host:
            yield count * log.period_s(USUAL_STEP_S), values
        elif time_s := number(str(host["timestamp"])):
            yield time_s, values


FORMAT = Format(
    "scaphandre",
    lambda head: bool(re.match(r'[\s\[]*\{\s*"host"', head[0])) and '"consumers"' in head[0],
    lambda log: blocks(log.clock("time_s"), _scaphandre(log)),
    totals=("host_consumption_w",),
    site="cpu",
    averaged=True,
)
