"""The CSV of `amd-smi monitor` and `amd-smi metric` under `--watch`, which states no units."""

import re
from collections.abc import Iterator

import pyarrow as pa

from harness.importers import plain_table
from harness.importers.log import Format, Log, LogBlock

_POWERS = ("power_usage", "socket_power", "current_socket_power", "average_socket_power")
_UNITS = {
    "W": "|".join([*_POWERS, "max_power", "power_limit"]),
    "C": r"edge|hotspot|\w+_temperature",
    "%": r"gfx|\w+_activity",
    "MHz": r"\w+_clock",
    "mV": r"\w+_voltage",
    "J": "total_energy_consumption",
}


def _is_amd_smi(head: list[str]) -> bool:
    headers = (set(line.lower().split(",")) for line in head[:5])
    return any({"timestamp", "gpu"} <= names and names & set(_POWERS) for names in headers)


def _with_units(table: pa.Table) -> pa.Table:
    names = [
        " ".join([name, *(f"[{u}]" for u, form in _UNITS.items() if re.fullmatch(form, name))])
        for name in table.column_names
    ]
    return table.rename_columns(names)


def _amd_smi(log: Log) -> Iterator[LogBlock]:
    return plain_table.split(log, map(_with_units, log.tables()), keys=("gpu", "xcp"))


FORMAT = Format(
    "amd-smi",
    _is_amd_smi,
    _amd_smi,
    # Every partition of a GPU shows the whole GPU's watts.
    totals=tuple(rf"gpu\d+_(xcp0_)?{name}_w" for name in _POWERS),
    adds=True,
    site="gpu",
    energy="counter",
)
