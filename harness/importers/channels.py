"""A column becomes a channel: its name, unit and kind, and values in that unit."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.core.channel import Channel
from harness.core.errors import DataError
from harness.core.judge.watts import looks_like_code
from harness.core.notes import Note
from harness.core.remedies import quoted_option
from harness.importers.log import Format, Log, LogBlock, means
from harness.tables.features import is_level, site_of
from harness.tables.headers import Quantity, bare, fold, quantity

# No computer draws more. A bare `power` column past the first is far more often in milliwatts.
MAX_UNSTATED_W = 3e4
MAX_W = 1e7
_MAX_UNSTATED = {"C": 500.0, "V": 2000.0}
_SUFFIXES = {"%": "pct"}


@dataclass
class LogColumn:
    """One column of a log, from its first block on."""

    header: str
    channel: Channel
    scale: float
    limit_w: float
    per_interval: bool = False
    """It holds the joules since the previous row, which are stored as watts."""
    last_ns: int | None = None

    def answers_to(self, name: str) -> bool:
        """Return whether a name that the user typed means this column."""
        return means(name, self.header) or name in (self.channel.name, self.channel.key)

    def convert(self, log: Log, t_ns: pa.Array, values: pa.Array) -> pa.Array:
        """Return a block's values in the channel's unit."""
        if pa.types.is_boolean(values.type):
            return values.cast(pa.int8())
        if self.scale != 1:
            # Dividing keeps 127033 mW at 127.033, where multiplying by 0.001 would not.
            apply, by = (pc.multiply, self.scale) if self.scale > 1 else (pc.divide, 1 / self.scale)
            values = apply(values.cast(pa.float64(), safe=False), float(f"{by:.15g}"))
        if self.per_interval:
            stamps_ns = t_ns.to_numpy()
            distinct_ns, places = np.unique(stamps_ns, return_inverse=True)
            steps_s = np.diff(distinct_ns, prepend=self.last_ns or distinct_ns[0])[places] / 1e9
            self.last_ns = int(distinct_ns[-1])
            known = (steps_s > 0) & (steps_s < 1.9 * self.channel.period_s)
            values = pc.divide(values.cast(pa.float64()), pa.array(steps_s, mask=~known))
        return self._checked(log, values) if self.channel.unit == "W" else values

    def _checked(self, log: Log, watts: pa.Array) -> pa.Array:
        low, high = (extreme.as_py() or 0 for extreme in pc.min_max(watts).values())
        if low < 0:
            log.note(Note("negative_watts", {"column": self.header}))
        if high <= self.limit_w:
            return watts
        # Error codes and other faults are kept for the judge. A wrong unit shows in most readings.
        readings = watts.drop_null().to_numpy().astype(float)
        readings = readings[~looks_like_code(readings)]
        wild = readings[readings > self.limit_w]
        if len(wild) <= max(len(readings) // 2, len(readings) > 2):
            return watts
        typical = float(np.median(wild))
        likely, spelt = ("uW", "microwatts") if typical > 5e6 else ("mW", "milliwatts")
        raise DataError(
            f"{log.path}: {self.header!r} reads {typical:.0f} W, which is too much for a computer",
            f"if it is in {spelt}, add {quoted_option('unit', f'{self.header}={likely}')}; "
            f"if it is right, {quoted_option('unit', f'{self.header}=W')}",
        )


def describe(
    log: Log, form: Format, node: str, header: str, period_s: float, first: LogBlock
) -> LogColumn:
    """Declare the column `header`, from the first rows of a log, in order of time."""
    told = log.told_unit(header)
    found = told or quantity(header)
    # Beside a target `P1` or `psu_left` that names no unit, `P2` and `psu_right` are power too.
    bare_targets = [name for name in log.settings.power if not quantity(name).unit]
    if not found.unit and any(
        means(name, header) or (_family(name) == _family(header) and name in first.columns)
        for name in bare_targets
    ):
        log.note(Note("taken_as_watts", {"column": header}))
        found = Quantity("W", outcome=True)
    sample = first.columns[header].drop_null().to_numpy(False).astype(float)
    if (
        not found.stated
        and len(sample)
        and np.median(sample) > _MAX_UNSTATED.get(found.unit, np.inf)
    ):
        log.note(Note("too_large_for_unit", {"unit": found.unit}))
        found = replace(found, unit="")
    if found.unit == "s":  # such as time spent in I/O: no reason to convert it
        found = Quantity()
    steps = np.diff(sample)
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    per_interval = found.unit == "J" and falls > max(1, rises // 4)
    kind: Literal["instant", "mean", "counter"] = "instant"
    if per_interval:
        log.note(Note("energy_per_row", {"column": header}))
        found, kind = replace(found, unit="W"), "mean"
    elif found.unit == "J":
        kind = "counter"
    elif found.outcome:
        kind = "mean" if form.averaged else "instant"
    elif not found.unit and not falls and rises >= max(30, len(steps) // 2):
        log.note(Note("taken_as_counter", {"column": header}))
        kind = "counter"
    elif found.unit == "%" or not (found.unit or is_level(header)):
        kind = "mean"
    name = _name(header, found, renamed=per_interval)
    is_total = found.unit == "W" and re.fullmatch(form.total, name.lower())
    channel = Channel(
        name=name,
        unit=found.unit,
        node=node,
        site=form.site if is_total else site_of(header),
        kind=kind,
        period_s=period_s,
        role="outcome" if found.outcome or form.meter else "feature",
        origin="imported",
        group=re.sub(r"_?\d+$", "", name) if re.fullmatch(r"(?i)(core|cpu)_?\d+", name) else "",
        meaning="" if name == header else header,
    )
    limit_w = np.inf if told else MAX_W if found.stated else MAX_UNSTATED_W
    if (
        found.unit == "W"
        and len(sample)
        and 1e5 < np.median(sample) * found.scale < limit_w < np.inf
    ):
        log.note(Note("over_100_kw", {"column": header}))
    return LogColumn(header, channel, found.scale, limit_w, per_interval)


def _family(header: str) -> str:
    return re.split(r"[_\d]", fold(header))[0]


def _name(header: str, found: Quantity, *, renamed: bool) -> str:
    """Keep a clean header, unless it names a unit that the values are no longer in."""
    written = quantity(header)
    changed = renamed or (written.stated and found.unit and written.scale != 1)
    if not changed and re.fullmatch(r"[^\W\d][\w.-]*", header):
        return header
    if not found.unit or not (changed or re.search(r"[\[(]", header)):
        return fold(header) or "column"
    stem = fold(bare(header)) or {"W": "power", "J": "energy"}.get(found.unit, "value")
    suffix = _SUFFIXES.get(found.unit, found.unit.lower())
    return f"{stem.removesuffix(f'_{suffix}')}_{suffix}"
