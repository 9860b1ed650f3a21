"""What every counter source shares.

A source is read at each tick, and parsed later in a batch: waking up cold is most of a sample's
cost, so as little as possible happens then.
"""

import os
import re
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from .messages import CodedNote

MaybeFloat = Optional[float]
Declared = Dict[str, Any]


class CounterFile(NamedTuple):
    channels: List[Declared]
    read: Callable[[], Any]
    parse: Callable[[Any], Any]
    derive: Callable[[Any, Any, float], List[MaybeFloat]]
    """From the previous and the present parsed reading, and the seconds between them."""


class Discovery:
    """Where to look for sources, which channels are wanted, and what stood in the way."""

    def __init__(
        self, root: str = "/", wanted: Optional[List[str]] = None, all_events: bool = False
    ) -> None:
        self.root = root
        self.period_s = 1.0
        self.may_multiplex = all_events or wanted is not None
        self.event_descriptors: List[int] = []
        self.wanted = None if wanted is None else set(wanted)
        self.problems: List[CodedNote] = []

    def wants(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted

    def close_events(self) -> None:
        """Give back the processor's counters."""
        while self.event_descriptors:
            os.close(self.event_descriptors.pop())

    def path(self, *parts: str) -> str:
        return os.path.join(self.root, *parts)

    def entries(self, folder: str, pattern: str) -> List[str]:
        """Return the paths in `folder` whose names match, with cpu2 before cpu10."""
        try:
            names = [name for name in os.listdir(self.path(folder)) if re.fullmatch(pattern, name)]
        except OSError:
            return []
        return [self.path(folder, name) for name in sorted(names, key=lambda n: (len(n), n))]


def channel(name: str, unit: str, kind: str = "mean", **more: object) -> Declared:
    """Declare a channel, with the keys of the controller's `Channel`."""
    role = "outcome" if unit in ("W", "J") else "feature"
    return dict(name=name, unit=unit, kind=kind, role=role, **more)


def text(*parts: str) -> str:
    """Return a small file's content, or nothing if it cannot be read."""
    try:
        with open(os.path.join(*parts), "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def slug(name: str) -> str:
    """Return a name in the form of a column name."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")


def reader(path: str, size: int = 256) -> Callable[[], bytes]:
    """Hold a file open, and return a function that reads it afresh."""
    descriptor, pread = os.open(path, os.O_RDONLY), os.pread
    return lambda: pread(descriptor, size, 0)


def rates(before: List[int], after: List[int], elapsed_s: float) -> List[MaybeFloat]:
    """Return each counter's rate. One that fell was reset, so its rate is unknown."""
    return [round((b - a) / elapsed_s, 1) if b >= a else None for a, b in zip(before, after)]


def latest(_before: object, after: List[MaybeFloat], _elapsed_s: float) -> List[MaybeFloat]:
    """Return the present values, for a quantity that is no counter."""
    return after
