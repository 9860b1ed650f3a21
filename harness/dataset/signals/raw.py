"""Raw streams as channels, held in blocks so that any length fits in memory."""

import math
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np

from harness.core.arrays import Floats, Indices
from harness.core.channel import Channel
from harness.core.journal import Gap, Stream
from harness.core.notes import Note
from harness.core.recording import Recording
from harness.dataset.signals.raw_lines import sound_lines

MEMORY_BYTES = 512 * 2**20
CONTEXT_ROWS = 128
# A stream whose stamps go back more often or further than this is out of order, or several in one.
MAX_STEPS_BACK, MAX_STEP_BACK_S = 8, 2 * 3600


class Spilled(NamedTuple):
    offset: int
    size: int


class Spool:
    """Keeps arrays in memory up to a budget, and the rest in a file that has no name."""

    def __init__(self, folder: Path | None, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._file: IO[bytes] | None = None
        self._held_bytes = 0

    def put(self, array: Floats) -> Floats | Spilled:
        """Keep an array, and return what `get` finds it by."""
        self._held_bytes += array.nbytes
        if self._held_bytes <= MEMORY_BYTES:
            return array
        if self._file is None:
            self._file = self._stack.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        spilled = Spilled(self._file.tell(), array.nbytes)
        self._file.write(array.data)
        self._file.flush()
        return spilled

    def get(self, held: Floats | Spilled) -> Floats:
        """Return an array that was kept."""
        if not isinstance(held, Spilled):
            return held
        assert self._file is not None
        return np.frombuffer(os.pread(self._file.fileno(), held.size, held.offset))


class RawBlock(NamedTuple):
    first_s: float
    last_s: float
    rows: int
    time_s: Floats | Spilled
    values: Floats | Spilled


@dataclass(eq=False)
class RawChannel:
    """A channel's valid readings, on its own clock, in Unix seconds."""

    channel: Channel
    stream: Stream
    spool: Spool
    blocks: list[RawBlock] = field(default_factory=list)
    total: float = 0.0
    missing: int = 0
    breaks_s: list[float] = field(default_factory=list)
    """Moments at which the source is known to have been down."""
    cuts_s: list[float] = field(default_factory=list)
    """Moments that nothing is bridged across, since readings there were condemned."""
    last_row_s: float = -math.inf
    """The last stamp in its stream, with a value or not."""
    set_back_s: float = 0.0
    """How far its clock stepped back in all. The later stamps were moved forward by that."""
    step: float = 0.0
    """The resolution that its readings show; 0 if they show none."""
    longest_tick_s: float = 0.0
    """Set if it holds only the readings at which a coarse counter moved: the longest wait."""

    @property
    def count(self) -> int:
        return sum(block.rows for block in self.blocks)

    @property
    def first_s(self) -> float:
        return min(block.first_s for block in self.blocks)

    @property
    def last_s(self) -> float:
        return max(block.last_s for block in self.blocks)

    def between(self, start_s: float, end_s: float) -> tuple[Floats, Floats]:
        """Return the sorted readings of a span, with a few more on each side."""
        chosen = [b for b in self.blocks if b.last_s >= start_s and b.first_s <= end_s]
        before = [b for b in self.blocks if b.last_s < start_s]
        after = [b for b in self.blocks if b.first_s > end_s]
        chosen[:0] = sorted(before, key=lambda block: block.last_s)[-1:]
        chosen += sorted(after, key=lambda block: block.first_s)[:1]
        times, values = [], []
        for block in chosen:
            time_s = self.spool.get(block.time_s)
            first, last = np.searchsorted(time_s, [start_s, np.nextafter(end_s, math.inf)])
            part = slice(max(first - CONTEXT_ROWS, 0), last + CONTEXT_ROWS)
            times.append(time_s[part])
            values.append(self.spool.get(block.values)[part])
        if len(times) == 1:
            return times[0], values[0]
        time_s, joined = np.concatenate(times), np.concatenate(values)
        if any(a[-1] > b[0] for a, b in zip(times, times[1:], strict=False)):  # noqa: RUF007
            order = np.argsort(time_s, kind="stable")
            return time_s[order], joined[order]
        return time_s, joined

    def rewritten(self, change: Callable[[Floats, Floats], tuple[Floats, Floats] | None]) -> Self:
        """Return a copy in which `change` has rewritten each block. It returns None to keep one."""
        result = replace(self, blocks=[], total=0.0)
        for block in self.blocks:
            values = self.spool.get(block.values)
            if (changed := change(self.spool.get(block.time_s), values)) is None:
                result.blocks.append(block)
                result.total += float(values.sum())
            else:
                _append(result, changed[0], self.spool.put(changed[0]), changed[1])
        return result


@dataclass
class RawData:
    channels: dict[str, RawChannel]
    """By channel key, in the order declared."""
    notes: list[Note]


@contextmanager
def read_raw(
    recording: Recording, keys: Collection[str] | None = None, scratch: Path | None = None
) -> Iterator[RawData]:
    """Read the channels named, or all. What does not fit in memory goes under `scratch`."""
    with ExitStack() as stack:
        spool, raw_data = Spool(scratch, stack), RawData({}, [])
        for stream in recording.of(Stream):
            wanted = [c for c in stream.channels if keys is None or c.key in keys]
            for channel in wanted:
                raw = raw_data.channels.setdefault(channel.key, RawChannel(channel, stream, spool))
                if raw.blocks:  # it continues in a new file
                    raw.breaks_s.append(raw.last_s + 1e-6)
            if wanted:
                _read_stream(recording, stream, wanted, raw_data)
        breaks: dict[str, dict[int, float]] = {}
        for gap in recording.of(Gap):
            end_ns = gap.start_ns + 2_000 if gap.end_ns is None else gap.end_ns
            breaks.setdefault(gap.stream, {})[gap.start_ns] = (gap.start_ns + end_ns) / 2e9
        for raw in raw_data.channels.values():
            raw.breaks_s += breaks.get(raw.stream.name, {}).values()
        yield raw_data


def raw_channel_of(channel: Channel, time_s: Floats, values: Floats) -> RawChannel:
    """Wrap readings that are already in memory."""
    stream = Stream(name=channel.name, file="", source="", channels=[channel])
    raw = RawChannel(channel, stream, Spool(None, ExitStack()))
    order = np.argsort(time_s, kind="stable")
    _append(raw, time_s[order], time_s[order], values[order])
    return raw


def _read_stream(
    recording: Recording, stream: Stream, wanted: list[Channel], raw_data: RawData
) -> None:
    imported = recording.header.kind == "import"
    disordered = repeated = set_back_ns = 0
    previous_ns = np.iinfo(np.int64).min
    for _, table in sound_lines(recording, stream, raw_data.notes):
        t_ns = table["t_ns"].to_numpy()
        if imported and (set_back_ns or (t_ns[1:] < t_ns[:-1]).any()):
            moved_ns = set_back_ns + _steps_back_ns(t_ns, table[wanted[0].key].to_numpy())
            t_ns, set_back_ns = t_ns + moved_ns, int(moved_ns[-1])
        order: Indices | slice = slice(None)
        disordered += int(t_ns[0] < previous_ns)
        repeated += int(t_ns[0] == previous_ns)
        previous_ns = t_ns[-1]
        if not (t_ns[1:] > t_ns[:-1]).all():
            disordered += int((t_ns[1:] < t_ns[:-1]).sum())
            order = np.argsort(t_ns, kind="stable")
            repeated += int((np.diff(t_ns[order]) == 0).sum())
        time_s = t_ns[order] / 1e9
        held = raw_data.channels[wanted[0].key].spool.put(time_s)
        for channel in wanted:
            raw = raw_data.channels[channel.key]
            _append(raw, time_s, held, table[channel.key].to_numpy()[order])
            raw.last_row_s = max(raw.last_row_s, float(time_s[-1]))
    if set_back_ns:
        for channel in wanted:
            raw_data.channels[channel.key].set_back_s += set_back_ns / 1e9
        step_s = set_back_ns / 1e9
        raw_data.notes.append(
            Note("stream_clock_set_back", {"stream": stream.name, "step_s": step_s})
        )
    if disordered:
        raw_data.notes.append(
            Note("stream_out_of_order", {"stream": stream.name, "rows": disordered})
        )
    if repeated:
        raw_data.notes.append(
            Note("stream_repeats_stamps", {"stream": stream.name, "rows": repeated})
        )


def _steps_back_ns(t_ns: Indices, values: Floats) -> Indices:
    """Return how far the clock has been set back at each row, in the order of the file.

    After such a step the stamps run over the same time again, at the same pace and with other
    readings. Rows that are merely out of place leave a hole there, and copies have equal values.
    """
    moved_ns, steps_ns = np.zeros(len(t_ns), dtype=np.intp), np.diff(t_ns)
    backs = np.flatnonzero(steps_ns < 0)
    if not 0 < len(backs) <= MAX_STEPS_BACK or (steps_ns > 0).sum() < 8:
        return moved_ns
    period_ns = int(np.median(steps_ns[steps_ns > 0]))
    for first, back, last in zip([-1, *backs], backs, [*backs[1:], len(t_ns) - 1], strict=False):
        earlier, later = slice(first + 1, back + 1), slice(back + 1, last + 1)
        from_ns, to_ns = t_ns[back + 1], min(t_ns[back], t_ns[last])
        again = np.flatnonzero((t_ns[earlier] >= from_ns) & (t_ns[earlier] <= to_ns))
        again += earlier.start
        anew = np.flatnonzero(t_ns[later] <= to_ns) + later.start
        step_ns = period_ns - int(steps_ns[back])
        is_twice = min(len(again), len(anew)) >= max(0.7 * (to_ns - from_ns) / period_ns - 0.3, 1)
        # A second series would start at about the same time as the first.
        goes_on = t_ns[last] > t_ns[back] or np.mean(t_ns[earlier] >= from_ns) < 0.9
        is_copy = np.array_equal(t_ns[again], t_ns[anew]) and np.array_equal(
            values[again], values[anew], equal_nan=True
        )
        # The row before a swapped pair is followed by a step that is too long.
        is_steady = back > 0 and 0 < steps_ns[back - 1] < 1.5 * period_ns
        is_steady &= back + 1 < len(steps_ns) and 0 < steps_ns[back + 1] < 1.5 * period_ns
        if is_twice and goes_on and is_steady and not is_copy and step_ns < MAX_STEP_BACK_S * 1e9:
            moved_ns[back + 1 :] += step_ns
    return moved_ns


def _append(raw: RawChannel, time_s: Floats, held: Floats | Spilled, values: Floats) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        total = float(values.sum())
        if not math.isfinite(total):
            valid = np.isfinite(values)
            raw.missing += len(values) - int(valid.sum())
            time_s, values = time_s[valid], values[valid]
            held, total = raw.spool.put(time_s), float(values.sum())
    if len(values):
        raw.total += total
        first_s, last_s = float(time_s[0]), float(time_s[-1])
        raw.blocks.append(RawBlock(first_s, last_s, len(values), held, raw.spool.put(values)))
