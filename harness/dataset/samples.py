"""`samples.parquet`: a row for each reading of the target, with all else over its window."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.core.arrays import Floats, Indices, Mask
from harness.core.journal import SYNC_PHASES
from harness.dataset.aligned_node import AlignedNode
from harness.dataset.metadata import Column
from harness.dataset.options import Options
from harness.dataset.runs import RunRow
from harness.dataset.signals import cleaning
from harness.dataset.signals.signal import Readings, Signal, chunks
from harness.tables.arrow_files import arrow_sink

TEXT = pa.dictionary(pa.int32(), pa.string())
TEXTS = ("node", "workload", "phase", "origin")
UNMETERED_PERIOD_S = 1.0

Chunk = dict[str, pa.Array | Floats | Mask]
"""Some rows of the table, as a NumPy or Arrow array a column."""


def write_samples(
    file: Path,
    nodes: Sequence[AlignedNode],
    names: dict[str, str],
    columns: dict[str, Column],
    options: Options,
    run_rows: Callable[[], Sequence[RunRow]],
) -> Counter[str]:
    """Write the table a chunk at a time. Return the count of `rows` and of each flag.

    `run_rows` waits for the table of runs, which is made meanwhile.
    """
    flags = [name for name, column in columns.items() if column.role == "flag"]
    types = dict.fromkeys(columns, pa.float64()) | dict.fromkeys(flags, pa.bool_())
    schema = pa.schema(types | dict.fromkeys(TEXTS, TEXT) | {"run": pa.int64()})
    counts = Counter(dict.fromkeys(["rows", *flags], 0))
    # Without Arrow's own schema, readers get plain strings and not categories.
    writer = pq.ParquetWriter(
        arrow_sink(file),
        schema,
        store_schema=False,
        use_dictionary=[name for name in columns if name != "time_s"],
        write_statistics=["time_s", "node"],
        write_batch_size=2**14,
    )
    with writer, ThreadPoolExecutor(1) as background:
        written: Future[None] | None = None
        for node in nodes:
            for chunk in _Rows(node, names, options, run_rows).chunks():
                count = len(chunk["time_s"])
                counts.update({"rows": count} | {f: np.count_nonzero(chunk[f]) for f in flags})
                arrays = [
                    _arrow(chunk[field.name])
                    if field.name in chunk
                    else pa.nulls(count, field.type)
                    for field in schema
                ]
                if written is not None:
                    written.result()
                written = background.submit(writer.write_table, pa.table(arrays, schema=schema))
        if written is not None:
            written.result()
    return Counter({name: int(count) for name, count in counts.items()})


def _arrow(values: pa.Array | Floats | Mask) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return values
    return pa.array(values, from_pandas=values.dtype != bool and bool(np.isnan(values.sum())))


class _Rows:
    def __init__(
        self,
        node: AlignedNode,
        names: dict[str, str],
        options: Options,
        run_rows: Callable[[], Sequence[RunRow]],
    ) -> None:
        self.node, self.names, self.options, self.run_rows = node, names, options, run_rows
        phases = node.schedule.phases
        runs = self.runs = [*map(node.schedule.run_of, phases), None]
        self.labels = {
            "node": pa.array([node.name] * len(runs)).dictionary_encode(),
            "origin": pa.array([node.origin] * len(runs)).dictionary_encode(),
            "workload": pa.array([r and r.workload for r in runs], pa.string()).dictionary_encode(),
            "phase": pa.array([*(p.phase for p in phases), None], pa.string()).dictionary_encode(),
            "run": pa.array([r and r.run for r in runs], pa.int64()),
        }
        self.sync = np.array([*(phase.phase in SYNC_PHASES for phase in phases), False])
        self.warmup = np.array([bool(run and run.warmup) for run in runs])

    @cached_property
    def _run_flags(self) -> dict[str, Mask]:
        """For each phase, whether its run failed and whether it is suspect."""
        rows = self.run_rows() if any(self.runs) else []
        own = [row for row in rows if row["node"] == self.node.name]
        flagged = {
            "run_failed": {row["index"] for row in own if row["status"] != "ok"},
            "suspect": {row["index"] for row in own if row["suspect"]},
        }
        return {
            name: np.array([run is not None and run.index in indices for run in self.runs])
            for name, indices in flagged.items()
        }

    def chunks(self) -> Iterator[Chunk]:
        signals = self.node.signals.values()
        if not signals:
            return
        busiest = max(signals, key=lambda signal: signal.raw.count)
        grid = self.node.targets[0] if self.node.targets else busiest
        for low_s, high_s in chunks(signals):
            readings = grid.readings(low_s, high_s)
            start_s, end_s = grid.windows(readings)
            first, last = np.searchsorted(end_s, [low_s, high_s])
            rows = slice(first, last)
            if not self.node.targets and grid.raw.stream.from_probe:
                # Rows like a meter's, so that a model trained on another node fits them.
                rows = slice(first, last, max(round(UNMETERED_PERIOD_S / grid.period_s), 1))
                start_s, readings = (
                    end_s - grid.period_s * rows.step,
                    Readings(end_s[:0], end_s[:0]),
                )
            if last > first:
                yield self._chunk(grid, readings, rows, start_s[rows], end_s[rows], (low_s, high_s))

    def _chunk(
        self,
        grid: Signal,
        readings: Readings,
        rows: slice,
        start_s: Floats,
        end_s: Floats,
        bounds_s: tuple[float, float],
    ) -> Chunk:
        def values(signal: Signal) -> Floats:
            if signal is grid and len(readings.values):
                return readings.values[rows]
            # What was read on the target's own row stays as read, unless it is a feature that
            # the meter is known to trail.
            beside = signal.raw.stream.name == grid.raw.stream.name
            electrical = signal.channel.role != "feature" or signal.channel.unit == "V"
            if beside and (electrical or signal.lag_s == grid.lag_s):
                on_its_clock = replace(
                    signal, lag_s=grid.lag_s, drift=grid.drift, first_s=grid.first_s
                )
                own = on_its_clock.readings(*bounds_s)
                if np.array_equal(own.stamp_s, readings.stamp_s):
                    return own.values[rows]
                if (matched := _on_same_rows(own, readings.stamp_s[rows])) is not None:
                    return matched
            return signal.cells(float(start_s.min()), float(end_s[-1])).means(start_s, end_s)

        found = {name: values(signal) for name, signal in self.node.signals.items()}
        chunk: Chunk = {self.names[name]: found[name] for name in found if name in self.names}
        chunk["time_s"] = end_s
        chunk["psu_outside"] = outside = np.zeros(len(end_s), dtype=bool)
        for target in self.node.targets:
            watts = found[target.channel.name]
            if supply := target.supply:
                outside |= (watts < supply.low_w) | (watts > supply.high_w)
                watts = values(target)
            chunk["power_w"] = chunk["power_w"] + watts if "power_w" in chunk else watts

        middle_s = (start_s + end_s) / 2
        owners, counts = self.node.schedule.pieces(middle_s)
        chunk |= {
            name: _repeated(labels.take(owners), counts) for name, labels in self.labels.items()
        }
        chunk["sync"] = np.repeat(self.sync[owners], counts)
        chunk["warmup"] = np.repeat(self.warmup[owners], counts)
        chunk["transient"] = self._transient(grid, middle_s)
        chunk["repeat"] = np.zeros(len(end_s), dtype=bool)
        if self.node.targets and self.options.is_literal("u"):
            chunk["repeat"] = cleaning.equal_to_previous(readings.values)[rows]
        elif self.node.targets and grid.refresh_s:
            stale = cleaning.repeats(*readings[:2], grid.refresh_s, grid.period_s)
            chunk["repeat"] = stale[rows]
        return chunk | {n: np.repeat(flags[owners], counts) for n, flags in self._run_flags.items()}

    def _transient(self, grid: Signal, middle_s: Floats) -> Mask:
        edges_s = self.node.schedule.edges_s[: None if self.options.runs("s") else 0]
        guard_s = cleaning.GUARD_S
        if not self.options.is_literal("s"):
            guard_s = max(guard_s, grid.nominal_window_s + grid.uncertainty_s)
        return cleaning.near(middle_s, edges_s, guard_s)


def _repeated(labels: pa.Array, counts: Indices) -> pa.Array:
    """Repeat each label, several times faster than `take` would."""
    is_text = pa.types.is_dictionary(labels.type)
    codes = labels.indices if is_text else labels
    missing = np.repeat(codes.is_null().to_numpy(False), counts) if codes.null_count else None
    codes = pa.array(np.repeat(codes.fill_null(0).to_numpy(), counts), mask=missing)
    return (
        pa.DictionaryArray.from_arrays(codes, labels.dictionary, safe=False) if is_text else codes
    )


def _on_same_rows(own: Readings, stamp_s: Floats) -> Floats | None:
    """Return the values read at these stamps, if the channel was read at most of them."""
    if not len(own.stamp_s) or not len(stamp_s) or own.since_s is not None:
        return None
    index = np.searchsorted(own.stamp_s, stamp_s)
    index += np.arange(len(stamp_s)) - np.searchsorted(stamp_s, stamp_s)  # repeated stamps
    index = index.clip(max=len(own.stamp_s) - 1)
    present = own.stamp_s[index] == stamp_s
    return np.where(present, own.values[index], np.nan) if present.mean() > 0.75 else None
