"""Any table with a time column: wide or long, of one node or many."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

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
from harness.importers.series import can_be_key, find_keys
from harness.tables.columns import classify, standing_for
from harness.tables.headers import find_column, fold, quantity, unit_given
from harness.tables.reading import is_number, is_text
from harness.tables.spelling import numbers
from harness.tables.times import DATED_NS, TimeParser, is_date

_STAMP = " stamp"


@dataclass(frozen=True)
class _Shape:
    """What each column is for, as the first batch shows."""

    clock: TimeParser
    time: list[str]
    """One column, or a date's and a time of day's."""
    node: str | None
    metric: str | None
    value: str | None
    unit: str | None
    devices: list[str]
    """The columns whose names say that they part series."""
    values: list[str]
    possible_keys: list[str]
    unread: list[str]
    """The columns that change and hold no readings."""
    sole_device: str | None = None
    """The only device so far. Its channels keep their plain names if another turns up."""


def read(log: Log) -> Iterator[LogBlock]:
    """Read a table of readings."""
    yield from split(log, log.tables())
    if whole := dataset_holding(log.path):
        log.events[:] = with_verdicts(log.events, whole.runs)


def split(log: Log, batches: Iterable[pa.Table], keys: Sequence[str] = ()) -> Iterator[LogBlock]:
    """Part each batch by its time columns, by node and metric, and into series.

    `keys` are the columns that a tool's format is known to name its series by.
    """
    splitters: list[_Splitter] = []
    sections: list[list[str]] = []
    for batch in batches:
        if not splitters:
            sections = _sections(batch.column_names) if not log.settings.time_column else []
            parts = [batch.select(names) for names in sections] or [batch]
            splitters = [
                _Splitter(log, _shape(log, part, keys, time_first=bool(sections))) for part in parts
            ]
        log.read_origin(batch)
        for number, splitter in enumerate(splitters):
            yield from splitter.blocks(batch.select(sections[number]) if sections else batch)


class _Splitter:
    """Parts the batches of one table, and remembers its series from each to the next."""

    def __init__(self, log: Log, shape: _Shape) -> None:
        self._log, self._shape = log, shape
        self._keys: dict[tuple[str | None, ...], list[str]] = {}
        self._turns: Counter[tuple[str | None, ...]] = Counter()
        self._spans_ns: dict[tuple[str | None, ...], tuple[int, int]] = {}

    def blocks(self, batch: pa.Table) -> Iterator[LogBlock]:
        """Yield a block for each series."""
        log, shape = self._log, self._shape
        for (node,), rows in _groups(log, self._stamped(batch), [shape.node]):
            log.events += labelled_events(rows, rows[_STAMP].to_numpy(), node)
            for (metric, unit, *devices), part in _groups(
                log, rows, [shape.metric, shape.unit, *shape.devices]
            ):
                is_sole = devices == [shape.sole_device]
                device = "" if is_sole else _series_name(shape.devices, devices)
                names = self._values(part)
                for series, own in self._series((node, metric, unit, *devices), part, names):
                    columns = {
                        _header(shape, name, metric, unit): _numeric(log, name, own[name])
                        for name in self._values(own)
                    }
                    t_ns = own[_STAMP].combine_chunks()
                    yield LogBlock(t_ns, columns, node, f"{device} {series}".strip())
        if left := [name for name in shape.unread if name not in log.keys]:
            log.note(Note("columns_left_out", {"columns": [*left[:20]]}))

    def _values(self, table: pa.Table) -> list[str]:
        present = set(table.column_names)
        return [name for name in self._shape.values if name in present]

    def _stamped(self, batch: pa.Table) -> pa.Table:
        shape = self._shape
        times = batch[shape.time[0]]
        if len(shape.time) == 2:
            times = pc.binary_join_element_wise(*(batch[n].cast("string") for n in shape.time), " ")
        keys = filter(None, [shape.node, shape.metric, *shape.devices])
        stamps_ns = shape.clock.stamps_ns(times, [batch[key] for key in keys])
        batch = batch.append_column(_STAMP, stamps_ns)
        # A logger writes 0 until its clock is set.
        timed = pc.is_valid(stamps_ns) if shape.clock.dateless else pc.greater(stamps_ns, DATED_NS)
        if pc.all(timed, skip_nulls=False).as_py():
            return batch
        self._log.note(Note("rows_without_time", {"column": shape.time[-1]}))
        return batch.filter(timed)

    def _series(
        self, group: tuple[str | None, ...], table: pa.Table, names: list[str]
    ) -> Iterator[tuple[str, pa.Table]]:
        """Part rows by whatever else tells their series apart, and leave out those columns."""
        if (turns := self._log.settings.turns) is not None or not names:
            yield from self._in_turns(group, table, turns or 1)
            return
        lead = max(names, key=lambda name: quantity(name).unit in ("W", "J"))
        keys = self._keys.setdefault(group, [])
        for _, part in _groups(self._log, table, [None, *keys]):
            free = [name for name in self._shape.possible_keys if name not in (*keys, lead)]
            values = _numeric(self._log, lead, part[lead]).to_numpy().astype(float)
            more = find_keys(part[_STAMP].to_numpy(), values, {name: part[name] for name in free})
            if more is None:
                raise self._mixed(group, lead)
            keys += more
        self._log.keys |= dict.fromkeys(keys)
        for (_, *cells), part in _groups(self._log, table, [None, *keys]):
            self._require_new_time((*group, *cells), part[_STAMP].to_numpy(), lead)
            yield _series_name(keys, cells), part.drop_columns(keys)

    def _in_turns(
        self, group: tuple[str | None, ...], table: pa.Table, turns: int
    ) -> Iterator[tuple[str, pa.Table]]:
        if turns == 1:
            yield "", table
            return
        rows = np.argsort(table[_STAMP].to_numpy(), kind="stable")
        for first in range(min(turns, len(rows))):
            yield f"series{(self._turns[group] + first) % turns}", table.take(rows[first::turns])
        self._turns[group] += len(rows)

    def _require_new_time(self, key: tuple[str | None, ...], t_ns: np.ndarray, lead: str) -> None:
        """Refuse a batch that goes over the same time as the last, unless the rows are shuffled."""
        low_ns, high_ns = self._spans_ns.pop(key, (0, 0))
        if len(t_ns) > 100 and (np.diff(t_ns) < 0).mean() < 0.01:
            if low_ns < t_ns[len(t_ns) // 2] < high_ns:
                raise self._mixed(key, lead)
            self._spans_ns[key] = int(t_ns[0]), int(t_ns[-1])

    def _mixed(self, group: tuple[str | None, ...], lead: str) -> DataError:
        of = " ".join(filter(None, group))
        return DataError(
            f"{self._log.path}: several rows give {lead!r}{f' of {of}' if of else ''} for the same "
            "time, and no column is seen to tell their series apart",
            f"add a node column, or name the column that parts them with {option('series')}; "
            f"if two devices take turns, give "
            f"{option('series', 2)}; if the rows are one series, {option('series', 1)}",
        )


def _numeric(log: Log, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not is_text(column.type):
        return column
    found = numbers(log.path, name, column, set(), required=True)
    assert found is not None
    return found[0]


def _header(shape: _Shape, name: str, metric: str | None, unit: str | None) -> str:
    if metric is not None:
        return f"{metric} [{unit}]" if unit else " ".join([metric, *re.findall(r"[\[(].*", name)])
    return f"{name} [{unit}]" if unit and name == shape.value else name


def _series_name(keys: Sequence[str], cells: Sequence[str | None]) -> str:
    """Return `socket0 dram` for a `socket` of 0 and a `domain` of dram."""
    words = []
    for key, cell in zip(keys, cells, strict=True):
        kind = "gpu" if fold(key) in ("index", "gpu_index", "gpu_id") else key
        if cell is not None:
            number = re.fullmatch(r"(-?\d+)(\.0)?", cell)
            words.append(f"{kind}{number[1]}" if number else cell)
    return " ".join(words)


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
        if codes.max(initial=0) > 2**31:
            codes = np.unique(codes, return_inverse=True)[1]
    edges = [0, len(table)] if len(table) else []
    if codes.any():
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
        table = table.take(order)
        edges[1:1] = (np.flatnonzero(np.diff(codes[order])) + 1).tolist()
    for start, end in itertools.pairwise(edges):
        values = (key and table[key][start].as_py() for key in keys)
        yield [None if value is None else str(value) for value in values], table[start:end]


def _sections(names: list[str]) -> list[list[str]]:
    """Return each time column with the columns after it, if every series has its own."""
    stems = [re.sub(r"_?\d+$", "", fold(name)) for name in names]
    starts = [i for i, stem in enumerate(stems) if "time" in classify(stem).stands_for]
    if len({stems[i] for i in starts}) > 1:  # such as a date and the time since the start
        return []
    if not starts:  # `cpu_time, cpu_power, gpu_time, gpu_power`
        owners = [re.sub(r"^(time(stamp)?|t)_|_time(stamp)?(_\w{1,2})?$", "", s) for s in stems]
        starts = [i for i, s in enumerate(stems[1:]) if stems[i] != owners[i] and owners[i] in s]
    if len(starts) < 2 or min(np.diff([*starts, len(names)])) < 2:
        return []
    spans = itertools.pairwise([*starts, len(names)])
    return [names[start:end] + names[: starts[0]] for start, end in spans]


def _shape(log: Log, table: pa.Table, known: Sequence[str], *, time_first: bool) -> _Shape:
    names = table.column_names
    worded = [name for name in names if is_text(table[name].type)]

    def first(meaning: str, among: list[str]) -> str | None:
        return next(iter(standing_for(meaning, among)), None)

    times = names[:1] if time_first else _time_columns(log, table)
    node = first("node", [*worded, *(name for name in names if fold(name) == "node")])
    value = first("value", names)
    metric = value and first("metric", worded)
    if value is None:  # a `unit` is then that of the only power or energy that names none
        unstated = [n for n in names if quantity(n).unit in ("W", "J") and not quantity(n).stated]
        value = unstated[0] if len(unstated) == 1 else None
        units = table[unit].unique().drop_null() if (unit := first("unit", worded)) else []
        # `unit` may also name a device.
        unit = unit if value and any(unit_given(word.as_py()) for word in units) else None
    else:
        unit = first("unit", names)
    # Without a workload, `phase` is L1, L2 and L3.
    labels = LABELS if "workload" in names else ("time_s", *ORIGIN_COLUMNS)
    taken = {*times, node, metric, unit}
    told = [found for key in log.settings.series or known if (found := find_column(key, names))]
    free = [name for name in names if name not in taken and name not in labels]
    devices = [name for name in told if name not in taken] or _devices(table, free)
    log.keys |= dict.fromkeys([*told, *devices])
    sole_device = None
    if not devices:
        words = [name for name in free if is_text(table[name].type)]
        sole = first("device_number", words) or first("device_name", words)
        if sole and len(pc.unique(table[sole])) == 1:
            devices, sole_device = [sole], table[sole][0].as_py()
    used = {*taken, *devices, *LABELS, *FLAGS, *ORIGIN_COLUMNS}
    keys = [n for n in free if n not in (*devices, *FLAGS) and can_be_key(n, table[n])]
    others = [name for name in names if name not in used]
    values = [value] if metric and value else [n for n in others if _is_reading(n, table[n])]
    # Words that never change, such as a tag, are no loss.
    kept = set(values)
    left = [n for n in others if not metric and n not in kept and len(pc.unique(table[n])) > 1]
    clock = log.clock(times[-1])
    return _Shape(clock, times, node, metric, value, unit, devices, values, keys, left, sole_device)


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
    epochs = {n for n, cell in cells.items() if isinstance(cell, int | float) and cell > 3e8}
    # A nested record's `host.timestamp`.
    named += [n for n in cells if "." in n and standing_for("time", [n.rpartition(".")[2]])]
    choices = [
        *([name] for name in named if name in epochs),
        *([name] for name in named + dates if name in dates and name not in days),
        *([day, hour] for day in days for hour in hours),
        *([name] for name in names[:1] if name in epochs and _rises(table[name])),
        *([name] for name in named if name not in days),
        *([name] for name in hours + days),
    ]
    if chosen and not choices:
        raise ConfigError(f"{log.path} has no column {chosen!r}", suggest(chosen, names))
    if not choices:
        raise DataError(
            f"{log.path} has no time column among {', '.join(names[:20])}",
            f"call it time_s, or name it with {option('time')}; a table with no times needs no "
            "import, so give the file itself to train, report or publish",
        )
    return choices[0]


def _rises(column: pa.ChunkedArray) -> bool:
    values = column[:1000].drop_null().to_numpy()
    return bool((np.diff(values) >= 0).all() and values[-1] < 1.01 * values[0])


def _devices(table: pa.Table, free: list[str]) -> list[str]:
    """Return the columns that name devices. One that only repeats another is left out."""
    devices: list[str] = []
    count = 1
    for name in free:
        meanings, kind = classify(name).stands_for, table[name].type
        if quantity(name).stated or not can_be_key(name, table[name]):
            continue
        if "device_number" in meanings or (is_text(kind) and "device_name" in meanings):
            parted = len(table.select([*devices, name]).group_by([*devices, name]).aggregate([]))
            if count < parted <= len(table) // 2:
                devices, count = [*devices, name], parted
    return devices


PLAIN = Format("table", lambda _: True, read)
