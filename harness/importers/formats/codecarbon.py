"""CodeCarbon's `emissions.csv`: a row for each run or flush, with kWh since the run began."""

from collections.abc import Iterator

import pyarrow as pa

from harness.core.errors import DataError
from harness.core.notes import Note
from harness.importers.log import Format, Log, LogBlock, has_fields, number

_ENERGIES = ("energy_consumed", "cpu_energy", "gpu_energy", "ram_energy")
JOULES_A_KWH = 3.6e6
# Its times are whole seconds, so the start that two rows give for one run differs by this.
SAME_START_S = 2.5


def _codecarbon(log: Log) -> Iterator[LogBlock]:
    """Give each row's mean watts, at its end. `cpu_power` and its like are only a last reading."""
    log.note(Note("means_of_runs"))
    clock = log.clock("timestamp")
    # For each run: when it started, and the seconds and kWh of its latest row.
    latest: dict[object, tuple[float, float, dict[str, float]]] = {}
    for table in log.tables():
        if missing := {"timestamp", "duration", "energy_consumed"} - set(table.column_names):
            raise DataError(f"{log.path} is not as CodeCarbon writes it: it has no {min(missing)}")
        table = table.filter(table["timestamp"].is_valid())
        t_ns = clock.stamps_ns(table["timestamp"])
        watts: dict[str, list[float | None]] = {n: [] for n in _ENERGIES if n in table.column_names}
        for end_ns, row in zip(t_ns.to_pylist(), table.to_pylist(), strict=True):
            total_s = number(str(row["duration"])) or 0.0
            kwh = {name: number(str(row[name])) or 0.0 for name in watts}
            start_s = end_ns / 1e9 - total_s
            run = None if "task_name" in row else row.get("run_id")  # a task's row is its own
            began_s, before_s, before = latest.get(run, (start_s, 0.0, {}))
            if run is not None:
                latest[run] = start_s, total_s, kwh
            # A tracker that is started again counts its time anew, and its energy on.
            is_flush = abs(start_s - began_s) < SAME_START_S and total_s > before_s
            span_s = total_s - before_s if is_flush else total_s
            for name, column in watts.items():
                used_j = (kwh[name] - before.get(name, 0.0)) * JOULES_A_KWH
                is_known = span_s > 0 and used_j >= 0 and kwh["energy_consumed"] > 0
                column.append(used_j / span_s if is_known else None)
        yield LogBlock(t_ns, {f"{n} [W]": pa.array(w, pa.float64()) for n, w in watts.items()})


FORMAT = Format(
    "codecarbon",
    lambda head: (
        has_fields(head[:1], "timestamp", "duration", "energy_consumed")
        and any(name in head[0] for name in ("cpu_power", "emissions"))
    ),
    _codecarbon,
    totals=("energy_consumed_w",),
    site="parts",
)
