"""The CSV of EnergiBridge. Its energies are RAPL's counters, and its times Unix milliseconds."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from harness.core.notes import Note
from harness.importers import plain_table
from harness.importers.log import Format, Log, LogBlock
from harness.tables.reading import is_number

_UNITS = {r"(CPU|GPU\d*)_USAGE(_\d+)?": "%", r"CPU_FREQUENCY_\d+": "MHz"}


def _header(name: str) -> str:
    units = (unit for form, unit in _UNITS.items() if re.fullmatch(form, name))
    return " ".join([name, *(f"[{unit}]" for unit in units)])


def _hops(name: str, table: pa.Table) -> bool:
    """On Windows, `CORE0_ENERGY` is the counter of whichever core the tool happened to run on."""
    if not (re.match(r"CORE\d+_ENERGY", name) and is_number(table[name].type)):
        return False
    return bool((np.diff(table[name].to_numpy()) < 0).sum() > 1)


def _tables(log: Log) -> Iterator[pa.Table]:
    hopping = None
    for table in log.tables():
        if hopping is None:
            hopping = [name for name in table.column_names if _hops(name, table)]
            if hopping:
                log.note(Note("counter_hops", {"columns": [*hopping]}))
            # The first row is read some time before its stamp, which is all but the second's.
            if len(table) > 1 and table["Delta"][0].as_py() == 0:
                table = table[1:]
        table = table.drop_columns(["Delta", *hopping])
        yield table.rename_columns([_header(name) for name in table.column_names])


def _energibridge(log: Log) -> Iterator[LogBlock]:
    return plain_table.split(log, _tables(log))


FORMAT = Format(
    "energibridge",
    lambda head: bool(re.match(r"Delta([,;\t])Time\1(.*\1)?CPU_", head[0])),
    _energibridge,
    totals=("system_power_w", "cpu_power_w", "cpu_energy_j", "package_energy_j"),
    site="cpu",
    energy="counter",
)
