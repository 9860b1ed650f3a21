"""The CSV of Alumet: a row for each measurement. Its energies are since the previous one."""

import re
from collections.abc import Iterator

from harness.core.notes import Note
from harness.importers.log import (
    Format,
    Log,
    LogBlock,
    SeriesReading,
    separator_of,
    series_blocks,
)
from harness.tables import text
from harness.tables.headers import unit_given

_FIXED = ("metric", "timestamp", "value", "resource_kind", "resource_id")
# For an agent that is set not to append the unit to a metric's name.
_UNITS = {
    "rapl_consumed_energy": "J",
    "nvml_energy_consumption": "mJ",
    "nvml_instant_power": "mW",
    "amd_gpu_energy_consumption": "mJ",
    "amd_gpu_power_consumption": "W",
    "grace_energy_consumption": "mJ",
    "grace_instant_power": "uW",
    "input_power": "mW",
}


def _header(metric: str) -> str:
    if metric in _UNITS:
        return f"{metric} [{_UNITS[metric]}]"
    name, _, unit = metric.rpartition("_")
    return f"{name} [{unit}]" if name and unit_given(unit) else metric


def _readings(log: Log) -> Iterator[SeriesReading]:
    rows = log.rows(separator_of(text.head(log.path)[0]))
    names = next(rows, [])
    for cells in rows:
        if cells == names:
            continue
        value = log.readings(names[:7], cells[:7])["value"]
        row = dict(zip(names, cells, strict=False))
        if row.pop("consumer_kind", "local_machine") != "local_machine":
            log.note(Note("processes_left_out"))
            continue
        metric, stamp, _, kind, place = (row.pop(name) for name in _FIXED)
        resource = "" if kind == "local_machine" else kind + place
        attributes = re.sub(r"\w+=", "", " ".join(row.values()))
        yield None, " ".join([resource, *attributes.split()]).strip(), _header(metric), stamp, value


def _alumet(log: Log) -> Iterator[LogBlock]:
    return series_blocks(log.clock("timestamp"), _readings(log))


FORMAT = Format(
    "alumet",
    lambda head: tuple(re.split("[,;\t]", head[0])[:5]) == _FIXED,
    _alumet,
    totals=(
        "package_total_rapl_consumed_energy_w",
        r"cpu_package\d+_package_rapl_consumed_energy_w",
        r"gpu\w+_(nvml_instant_power|amd_gpu_power_consumption)_w",
    ),
    adds=True,
    site="cpu",
    energy="interval",
)
