"""Any table with a time column: wide or long, of one node or many."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.core.channel import ORIGIN_COLUMNS
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.notes import Note
from harness.core.remedies import option
from harness.dataset.current import dataset_holding
from harness.dataset.metadata import FLAGS, LABELS
from harness.importers.events import labelled_events, with_verdicts
from harness.importers.log import Format, Log, LogBlock
from harness.tables.columns import classify, standing_for
from harness.tables.headers import find_column, fold, quantity
from harness.tables.reading import TableReader, is_number, is_text
from harness.tables.spelling import numbers
from harness.tables.times import DATED_NS, is_date


@dataclass(frozen=True)
class _Shape:
    """What each column is for, as the first batch shows."""

    time: list[str]
    """One column, or a date's and a time of day's."""
    node: str | None
    metric: str | None
    unit: str | None
    device: str | None
    values: list[str]
    sole_device: str | None = None
    """The only device so far. Its channels keep their plain names if another turns up."""


def read(log: Log) -> Iterator[LogBlock]:
    """Read a table of readings."""
    reader = TableReader(log.path)
    yield from split(log, reader.batches())
    for note in reader.notes:
        log.note(note)
    if whole := dataset_holding(log.path):
        log.events[:] = with_verdicts(log.events, whole.runs)


def split(log: Log, batches: Iterable[pa.Table]) -> Iterator[LogBlock]:
    """Part each batch by node, and by metric or device."""
    shape = None
    for batch in batches:
        if shape is None:
            shape = _shape(log, batch)
            clock = log.clock(shape.time[-1])
        times = batch[shape.time[0]]
        if len(shape.time) == 2:
            times = pc.binary_join_element_wise(*(batch[n].cast("string") for n in shape.time), " ")
        log.read_origin(batch)
        keys = filter(None, [shape.node, shape.metric, shape.device])
        stamps_ns = clock.stamps_ns(times, [batch[key] for key in keys])
        batch = batch.append_column(" stamp", stamps_ns)
        # A logger writes 0 until its clock is set.
        timed = pc.is_valid(stamps_ns) if clock.dateless else pc.greater(stamps_ns, DATED_NS)
        if not pc.all(timed, skip_nulls=False).as_py():
            log.note(Note("rows_without_time", {"column": shape.time[-1]}))
            batch = batch.filter(timed)
        for (node,), rows in _groups(log, batch, [shape.node]):
            log.events += labelled_events(rows, rows[" stamp"].to_numpy(), node)
            for key, part in _groups(log, rows, [shape.metric, shape.unit, shape.device]):
                columns = {
                    _header(shape, name, *key): _numeric(log, name, part[name])
                    for name in shape.values
                    if name in part.column_names
                }
                yield LogBlock(part[" stamp"].combine_chunks(), columns, node)


def _numeric(log: Log, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not is_text(column.type):
        return column
    found = numbers(log.path, name, column, set(), required=True)
    assert found is not None
    return found[0]


def _header(
    shape: _Shape, name: str, metric: str | None, unit: str | None, device: str | None
) -> str:
    header = name
    if metric is not None:
        header = f"{metric} [{unit}]" if unit else " ".join([metric, *re.findall(r"[\[(].*", name)])
    elif unit:
        header = f"{name} [{unit}]"
    if device is None or device == shape.sole_device:
        return header
    kind = "gpu" if fold(shape.device or "") in ("index", "gpu_index", "gpu_id") else shape.device
    return f"{kind}{device} {header}" if device.isdigit() else f"{device} {header}"


def _groups(
    log: Log, table: pa.Table, keys: list[str | None]
) -> Iterator[tuple[list[str | None], pa.Table]]:
    """Yield the rows of each value of the keys, in their order. A key of None is left out."""
    codes = np.zeros(len(table), np.int64)
    for key in filter(None, keys):
        if key == keys[0] and table[key].null_count:
            log.note(Note("rows_without_key", {"column": key}))
            yield from _groups(log, table.filter(pc.is_valid(table[key])), keys)
            return
        encoded = table[key].combine_chunks().dictionary_encode(null_encoding="encode")
        codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
    edges = [0, len(table)] if len(table) else []
    if codes.any():
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
        table = table.take(order)
        edges[1:1] = (np.flatnonzero(np.diff(codes[order])) + 1).tolist()
    for start, end in itertools.pairwise(edges):
        values = (key and table[key][start].as_py() for key in keys)
        yield [None if value is None else str(value) for value in values], table[start:end]


def _shape(log: Log, table: pa.Table) -> _Shape:
    names = table.column_names
    worded = [name for name in names if is_text(table[name].type)]

    def first(meaning: str, among: list[str]) -> str | None:
        return next(iter(standing_for(meaning, among)), None)

    times = _time_columns(log, table)
    node = first("node", [name for name in names if name in worded or fold(name) == "node"])
    value = first("value", names)
    metric = value and first("metric", worded)
    unit = value and first("unit", names)
    shape = _Shape(times, node, metric, unit, None, [])
    shape = replace(shape, device=_device(table, shape))
    free = [name for name in worded if name not in (node, metric, shape.device)]
    sole = first("device_number", free) or first("device_name", free)
    if sole and not shape.device and len(pc.unique(table[sole])) == 1:
        shape = replace(shape, device=sole, sole_device=table[sole][0].as_py())
    if metric and value:
        return replace(shape, values=[value])
    used = {*times, node, unit, shape.device, *LABELS, *FLAGS, *ORIGIN_COLUMNS, "suspect"}
    others = [name for name in table.column_names if name not in used]
    values = [name for name in others if _is_reading(name, table[name])]
    # Words that never change, such as a tag, are no loss.
    if left := [name for name in others if name not in values and len(pc.unique(table[name])) > 1]:
        log.note(Note("columns_left_out", {"columns": [*left[:20]]}))
    return replace(shape, values=values)


def _is_reading(name: str, column: pa.ChunkedArray) -> bool:
    found = classify(name)
    if found.quantity.outcome and is_number(column.type):
        return True
    if not (is_number(column.type) or pa.types.is_boolean(column.type)):
        return False
    if "time" in found.stands_for:
        return found.role == "feature"
    return not ("row" in found.stands_for and len(pc.unique(column)) == len(column))


def _time_columns(log: Log, table: pa.Table) -> list[str]:
    names = table.column_names
    if (chosen := log.settings.time_column) and (found := find_column(chosen, names)):
        return [found]
    samples = {name: next(iter(table[name][:1000].drop_null()), None) for name in names}
    cells = {name: sample.as_py() for name, sample in samples.items() if sample is not None}
    # A name that may be a feature's, as `T` may, is the clock only if no other is.
    named = sorted(standing_for("time", cells), key=lambda name: classify(name).role == "feature")
    dates = [name for name, cell in cells.items() if not isinstance(cell, int | float)]
    dates = [name for name in dates if is_date(str(cells[name]))]
    days = [name for name in dates if ":" not in str(cells[name])]
    hours = [name for name, cell in cells.items() if re.match(r"\d\d?:\d\d", str(cell))]
    epochs = [n for n, cell in cells.items() if isinstance(cell, int | float) and cell > 3e8]
    choices = [
        *([name] for name in named if name in epochs),
        *([name] for name in named + dates if name in dates and name not in days),
        *([day, hour] for day in days for hour in hours),
        *([name] for name in epochs if name == names[0] and _rises(table[name])),
        *([name] for name in named if name not in days),
        *([name] for name in hours + days),
    ]
    if chosen and not choices:
        raise ConfigError(f"{log.path} has no column {chosen!r}", suggest(chosen, names))
    if not choices:
        raise DataError(
            f"{log.path} has no time column among {', '.join(names[:20])}",
            f"call it time_s, or name it with {option('time')}",
        )
    return choices[0]


def _rises(column: pa.ChunkedArray) -> bool:
    values = column[:1000].drop_null().to_numpy()
    return bool((np.diff(values) >= 0).all() and values[-1] < 1.01 * values[0])


def _device(table: pa.Table, shape: _Shape) -> str | None:
    """Return the column that tells apart rows which would otherwise be mixed into one channel."""
    keys = [*shape.time, *filter(None, [shape.node, shape.metric])]
    labels = LABELS if "workload" in table.column_names else ()  # or `phase` is L1, L2 and L3
    free: list[str] = [
        name for name in table.column_names if name not in (*keys, shape.unit, *labels)
    ]
    worded = [name for name in free if is_text(table[name].type)]
    for name in free:
        meanings = classify(name).stands_for
        is_device = "device_number" in meanings or (name in worded and "device_name" in meanings)
        if (
            is_device
            and not quantity(name).stated
            and 1 < len(pc.unique(table[name])) <= len(table) // 2
        ):
            return name
    sample = table[:10_000]

    def distinct(*more: str) -> int:
        codes = [pc.rank(sample[key], tiebreaker="dense").to_numpy() for key in (*keys, *more)]
        return len(np.unique(np.column_stack(codes), axis=0))

    if worded and distinct() < 0.7 * len(sample):
        return next((name for name in worded if distinct(name) == len(sample)), None)
    return None


def has_fields(head: list[str], *fields: str) -> bool:
    """Return whether one of a file's first lines holds all these names."""
    return any(all(field in line for field in fields) for line in head[:20])


PLAIN = Format("table", lambda _: True, read)
