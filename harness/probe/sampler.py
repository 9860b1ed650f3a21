"""Finding this node's counters, and sampling them at a steady rate."""

import time
from typing import List, Optional, Tuple

from . import hardware, procfs, sysfs
from .discovery import CounterFile, Discovery, MaybeFloat
from .messages import note

FINDERS = (
    procfs.processor,
    procfs.memory,
    procfs.network,
    procfs.disk,
    sysfs.frequency,
    sysfs.idle_states,
    sysfs.hwmon,
    sysfs.rapl,
    sysfs.cray,
    hardware.events,
    hardware.registers,
    hardware.nvml,
)


class Sampler:
    def __init__(self, search: Discovery, period_s: float) -> None:
        self.sources: List[CounterFile] = []
        search.period_s = period_s
        for finder in FINDERS:
            try:
                for source in finder(search):
                    if any(search.wants(c["name"]) for c in source.channels):
                        self.sources.append(source)
            except OSError as error:
                search.problems.append(
                    note("counters_unreadable", kind=finder.__name__, error=str(error))
                )
        declared = [c for source in self.sources for c in source.channels]
        self._kept = [i for i, c in enumerate(declared) if search.wants(c["name"])]
        self.channels = [declared[i] for i in self._kept]
        self._readers = [source.read for source in self.sources]
        self._period_s = period_s
        self.due_s = time.monotonic()
        self._raw: List[Tuple[float, List[object]]] = []
        self._last_s: Optional[float] = None
        self._was: List[object] = [None] * len(self.sources)
        self._known = self._was

    def tick(self, now_s: float) -> None:
        raw = []
        for read in self._readers:
            try:
                raw.append(read())
            except OSError:
                raw.append(None)
        self._raw.append((now_s, raw))
        # After a stall, go on from now: a burst of catching up would measure nothing.
        self.due_s = max(self.due_s + self._period_s, now_s + self._period_s / 2)

    def rows(self) -> List[Tuple[int, List[MaybeFloat]]]:
        """Return the rows since the last call: monotonic nanoseconds, and the values."""
        rows = []
        for now_s, raw in self._raw:
            # On a quiet node, where the probe's cost matters most, few files change.
            parsed = [
                known if data == was else _parse(source, data)
                for source, data, was, known in zip(self.sources, raw, self._was, self._known)
            ]
            if self._last_s is not None:
                elapsed_s = now_s - self._last_s
                values: List[MaybeFloat] = []
                for source, before, after in zip(self.sources, self._known, parsed):
                    if before is None or after is None:
                        values += [None] * len(source.channels)
                    else:
                        values += source.derive(before, after, elapsed_s)
                rows.append((int(now_s * 1e9), [values[i] for i in self._kept]))
            self._last_s, self._was, self._known = now_s, raw, parsed
        self._raw = []
        return rows


def _parse(source: CounterFile, data: object) -> object:
    try:
        return None if data is None else source.parse(data)
    except (ValueError, IndexError):
        return None
