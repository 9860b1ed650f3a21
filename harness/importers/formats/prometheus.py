"""Prometheus's reply to a range query: labelled series, each with its own times."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import pyarrow as pa

from harness.core.errors import DataError
from harness.importers.json_rows import JsonObject, documents, list_at, object_at
from harness.importers.log import Format, Log, LogBlock, number

_NODE_LABELS = ("Hostname", "hostname", "nodename", "node", "host", "instance")
# Exporters whose names do not end in their unit.
_UNITS = {"DCGM_FI_DEV_POWER_USAGE": "W", "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": "mJ"}


def metric_header(name: str) -> str:
    """Return a metric's name, with its unit if the name does not tell it."""
    return f"{name} [{_UNITS[name]}]" if name in _UNITS else name


def _results(log: Log) -> Iterator[JsonObject]:
    for reply in documents(log):
        data = object_at(reply, "data") or reply
        if data.get("resultType") != "matrix":
            raise DataError(
                f"{log.path} is a reply of Prometheus that holds no range of times",
                "save the reply of /api/v1/query_range",
            )
        yield from map(object_at, list_at(data, "result"))


def _prometheus(log: Log) -> Iterator[LogBlock]:
    groups: defaultdict[tuple[str | None, str], list[JsonObject]] = defaultdict(list)
    for result in _results(log):
        labels = object_at(result, "metric")
        host = next((str(labels[key]) for key in _NODE_LABELS if key in labels), None)
        node = host and re.sub(r":\d+$", "", host)  # each exporter has its own port
        groups[node, str(labels.get("__name__", "value"))].append(result)
    clock = log.clock("time_s")
    for (node, metric), results in groups.items():
        every = [object_at(result, "metric") for result in results]
        keys = _telling_labels(every)
        for labels, result in zip(every, results, strict=True):
            pairs = [p for p in list_at(result, "values") if isinstance(p, list) and len(p) == 2]
            stamps, values = (pa.array([number(str(p[i])) for p in pairs], "f8") for i in (0, 1))
            timed = stamps.is_valid()
            cells = ((key, str(labels.get(key, ""))) for key in keys)
            series = " ".join(key + cell if cell.isdigit() else cell for key, cell in cells).strip()
            columns = {metric_header(metric): values.filter(timed)}
            yield LogBlock(clock.stamps_ns(stamps.filter(timed)), columns, node, series)


def _telling_labels(every: list[JsonObject]) -> list[str]:
    """Return few and short labels that tell all these series apart."""
    lengths: Counter[str] = Counter()
    for labels in every:
        lengths.update({key: len(str(cell)) for key, cell in labels.items()})
    keys: list[str] = []
    count = 1
    for key in sorted(lengths, key=lengths.__getitem__):
        parted = len({tuple(str(labels.get(k)) for k in (*keys, key)) for labels in every})
        if parted > count:
            keys, count = [*keys, key], parted
    return keys


FORMAT = Format(
    "prometheus",
    lambda head: '"resultType"' in head[0][:1000],
    _prometheus,
    # A GPU's series is split when its pod changes, so only those parted by `gpu` are added.
    totals=(
        "ipmi_dcmi_power_consumption_watts",
        "scaph_host_power_w",
        r"(index\d+_)?node_rapl_package_joules_total",
        r"(gpu\d+_)?dcgm_fi_dev_power_usage_w",
    ),
    adds=True,
    site="parts",
)
