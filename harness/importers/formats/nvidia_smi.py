"""What `nvidia-smi --query-gpu --format=csv` prints."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from harness.importers import plain_table
from harness.importers.log import Format, Log, LogBlock, has_fields
from harness.importers.series import rounds_of

_NAMING = {"index", "uuid", "pci.bus_id"}


def _numbered(log: Log) -> Iterator[pa.Table]:
    """Give the GPUs the index that the query lacks: they are always printed in its order."""
    count = before = 0
    for table in log.tables():
        if not count:
            count = 1
            is_told = log.settings.turns or log.settings.series
            if _NAMING.isdisjoint(table.column_names) and not is_told:
                count = _count_gpus(log, table)
        if count > 1:
            table = table.append_column("index", pa.array((before + np.arange(len(table))) % count))
        before += len(table)
        yield table


def _count_gpus(log: Log, table: pa.Table) -> int:
    """Return how many rows every pass has, or 1 if the passes differ."""
    if "timestamp" not in table.column_names:
        return 1
    t_ns = log.clock("timestamp").stamps_ns(table["timestamp"].drop_null()).to_numpy()
    sizes = np.bincount(rounds_of(np.sort(t_ns)))
    return int(sizes[0]) if len(sizes) > 2 and (sizes[:-1] == sizes[0]).all() else 1


def _nvidia_smi(log: Log) -> Iterator[LogBlock]:
    return plain_table.split(log, _numbered(log))


FORMAT = Format(
    "nvidia-smi",
    lambda head: has_fields(head, "timestamp", "power.draw"),
    _nvidia_smi,
    totals=tuple(rf"(\w+_)?power_draw{kind}_w" for kind in ("", "_instant", "_average")),
    adds=True,
    site="gpu",
)
