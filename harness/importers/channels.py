"""A column becomes a channel: its name, unit and kind, and values in that unit."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.core.arrays import Floats
from harness.core.channel import Channel
from harness.core.errors import DataError
from harness.core.judge.watts import MAX_NODE_W, looks_like_code
from harness.core.notes import Note
from harness.core.remedies import quoted_option
from harness.importers.energy import EnergyKind, counter_watts, kind_named, kind_shown
from harness.importers.log import Format, Log, LogBlock, fits, means, told
from harness.tables.columns import classify
from harness.tables.features import is_level, site_of
from harness.tables.headers import Quantity, bare, fold, quantity

# The watts that pass for a computer's unasked. The less a log states, the narrower they are.
STATED_W = (0.01, MAX_NODE_W)
INFERRED_W = (0.5, 1e4)
UNSTATED_JOULES_W = (2.0, 1500.0)
_MAX_UNSTATED = {"C": 500.0, "V": 2000.0}
_SPAN = re.compile(r"(?i)(duration|runtime|interval)[_ ]?[\[(]?([mun]?s|sec(onds)?)?[\])]?")
_SUFFIXES = {"%": "pct"}
_LIKELY_UNITS = {
    "W": {"mW": ("milliwatts", 1e-3), "uW": ("microwatts", 1e-6), "kW": ("kilowatts", 1e3)},
    "J": {
        "mJ": ("millijoules", 1e-3),
        "uJ": ("microjoules", 1e-6),
        "Wh": ("watt-hours", 3600.0),
        "kWh": ("kilowatt-hours", 3.6e6),
    },
}


@dataclass
class LogColumn:
    """One column of a log, from its first block on."""

    header: str
    name: str
    """The header without the name of its series."""
    channel: Channel
    given: Quantity
    """The unit of the log's values."""
    per_interval: bool = False
    """It holds the joules since the previous row, which are stored as watts."""
    doubt: DataError | None = None
    """Why its values cannot be put in any unit. They are stored as they are."""
    too_small: DataError | None = None
    """Why it cannot be a whole computer's power."""
    span: tuple[str, float] | None = None
    """The column that says how long each row's energy took, and its unit in seconds."""
    last_ns: int | None = None
    _sum_w: float = 0.0
    _count: int = 0

    @staticmethod
    def mean_w(columns: "list[LogColumn]") -> float | None:
        """Return the mean of these columns' rows so far."""
        count = sum(column._count for column in columns)
        return sum(column._sum_w for column in columns) / count if count else None

    def answers_to(self, name: str) -> bool:
        """Return whether a name that the user typed means this column."""
        spellings = (self.header, self.name, self.channel.name)
        return name == self.channel.key or any(fits(name, spelling) for spelling in spellings)

    def convert(self, log: Log, block: LogBlock) -> pa.Array:
        """Return a block's values in the channel's unit."""
        t_ns, values = block.t_ns, block.columns[self.name]
        if pa.types.is_boolean(values.type):
            return values.cast(pa.int8())
        if self.doubt:
            return values
        if (scale := self.given.scale) != 1:
            # Dividing keeps 127033 mW at 127.033, where multiplying by 0.001 would not.
            apply, by = (pc.multiply, scale) if scale > 1 else (pc.divide, 1 / scale)
            values = apply(values.cast(pa.float64(), safe=False), float(f"{by:.15g}"))
        if self.given.offset:
            values = pc.add(values.cast(pa.float64(), safe=False), self.given.offset)
        if self.span:
            spans_s = block.columns[self.span[0]].to_numpy(False).astype(float) * self.span[1]
            values = pc.divide(values.cast(pa.float64()), pa.array(spans_s, mask=~(spans_s > 0)))
        elif self.per_interval:
            values = self._watts(t_ns.to_numpy(), values.to_numpy(False).astype(float))
        if self.channel.unit in ("W", "J"):
            self._add_to_mean(log, t_ns.to_numpy(), values.to_numpy(False).astype(float))
        return values

    def _watts(self, t_ns: np.ndarray, joules: Floats) -> pa.Array:
        """Divide by the time since the previous reading. A column may be empty in some rows."""
        distinct_ns = np.unique(t_ns[~np.isnan(joules)])
        if not len(distinct_ns):
            return pa.nulls(len(t_ns), pa.float64())
        steps_s = np.diff(distinct_ns, prepend=self.last_ns or distinct_ns[0]) / 1e9
        steps_s = steps_s[np.searchsorted(distinct_ns, t_ns).clip(max=len(steps_s) - 1)]
        self.last_ns = int(distinct_ns[-1])
        known = (steps_s > 0) & (steps_s < 1.9 * self.channel.period_s) & ~np.isnan(joules)
        return pa.array(joules / np.where(known, steps_s, 1), mask=~known)

    def _add_to_mean(self, log: Log, t_ns: np.ndarray, values: Floats) -> None:
        filled = ~np.isnan(values)
        watts = values[filled]
        if self.channel.unit == "J":
            order = np.argsort(t_ns[filled], kind="stable")
            watts = counter_watts(t_ns[filled][order] / 1e9, watts[order])
        elif (watts < 0).any():
            log.note(Note("negative_watts", {"column": self.header}))
        if watts.max(initial=0) > MAX_NODE_W:
            watts = watts[~looks_like_code(watts)]
        self._sum_w += float(watts.sum())
        self._count += len(watts)


def describe(log: Log, form: Format, node: str, name: str, first: LogBlock) -> LogColumn:
    """Declare the column `name`, from the first rows of a log, in order of time."""
    header = f"{first.series} {name}".strip()
    sample = first.columns[name].to_numpy(False).astype(float)
    t_ns, sample = first.t_ns.to_numpy()[~np.isnan(sample)], sample[~np.isnan(sample)]
    told_unit = log.told_unit(header, name)
    found = told_unit or _unit(log, header, name, first)
    limit = _MAX_UNSTATED.get(found.unit, np.inf)
    if not found.stated and len(sample) and limit < np.inf and np.median(sample) > limit:
        log.note(Note("too_large_for_unit", {"unit": found.unit}))
        found = replace(found, unit="")
    if found.unit == "s":  # such as time spent in I/O: no reason to convert it
        found = Quantity()
    reading = _Reading(log, header, name, found, is_told=told_unit is not None)
    span, span_s = _span(first, _period_s(t_ns)) if found.unit == "J" else (None, 0.0)
    if found.unknown:
        reading.doubt = DataError(
            f"{log.path}: the unit of {header!r}, {found.unknown!r}, is not known",
            f"give the unit of its values, as in {quoted_option('unit', f'{header}={found.unit}')}",
        )
    elif found.unit == "J":
        known = told(log.settings.energy, header, name) or form.energy
        reading.as_energy(known, t_ns, sample, span_s)
    elif found.unit == "W":
        usual = STATED_W if found.stated else INFERRED_W
        reading.check(sample[~looks_like_code(sample)] * found.scale, usual)

    per_interval = reading.kind == "interval" and not reading.doubt
    stored = replace(found, unit="" if reading.doubt else "W" if per_interval else found.unit)
    channel_name = _name(header, stored, renamed=per_interval)
    channel = Channel(
        name=channel_name,
        unit=stored.unit,
        node=node,
        site=site_of(header),
        kind="mean" if per_interval else _kind(log, form, header, stored, sample),
        period_s=_period_s(t_ns if per_interval else first.t_ns.to_numpy()),
        role="outcome" if found.outcome or form.meter else "feature",
        origin="imported",
        group=re.sub(r"_?\d+$", "", header) if re.fullmatch(r"(?i)(core|cpu)_?\d+", header) else "",
        meaning="" if channel_name == header else header,
    )
    if found.unit in ("W", "J") and form.total_rank(channel_name) is not None:
        channel = msgspec.structs.replace(channel, site=form.site)
    doubts = reading.doubt, reading.too_small
    return LogColumn(
        header, name, channel, found, per_interval, *doubts, span if per_interval else None
    )


def _span(first: LogBlock, period_s: float) -> tuple[tuple[str, float] | None, float]:
    """Return the column of durations if rows cover only part of the time, and a row's seconds."""
    for name in filter(_SPAN.fullmatch, first.columns):
        scale = quantity(name).scale
        median = pc.approximate_median(first.columns[name].cast(pa.float64(), safe=False)).as_py()
        if 0 < (span_s := (median or 0) * scale) < 0.8 * period_s:
            return (name, scale), span_s
    return None, period_s


@dataclass
class _Reading:
    """How a column of watts or joules is read, and what speaks against that."""

    log: Log
    header: str
    name: str
    found: Quantity
    is_told: bool
    kind: EnergyKind | None = None
    doubt: DataError | None = None
    too_small: DataError | None = None

    def as_energy(
        self, known: EnergyKind | None, t_ns: np.ndarray, sample: Floats, span_s: float
    ) -> None:
        """Settle whether it is a counter, and check the watts that this gives."""
        joules, period_s = sample * self.found.scale, _period_s(t_ns)
        stated = known or kind_named(self.header)
        # The series of one column are alike, and an idle one may show nothing by itself.
        self.kind = stated or kind_shown(joules, period_s) or self.log.energy_kinds.get(self.name)
        if self.kind and len(joules) > 1:
            self.log.energy_kinds[self.name] = self.kind
        where = f"{self.log.path}: {self.header!r}"
        if self.kind is None:
            self.doubt = DataError(
                f"{where} may be a counter, or the energy of each interval", self._kind_remedy()
            )
            return
        if self.kind == "interval" and (np.diff(t_ns) == 0).sum() > len(t_ns) / 20:
            self.doubt = DataError(
                f"{where} holds the energy of each interval, and rows that share a time do not "
                "tell how long that was",
                "write the times with more decimals",
            )
            return
        watts = joules / span_s if self.kind == "interval" else counter_watts(t_ns / 1e9, joules)
        usual = STATED_W if stated else INFERRED_W
        self.is_told &= known is not None
        self.check(watts, usual if self.found.stated else UNSTATED_JOULES_W)
        if not self.found.stated:
            # A small part has the unit that a larger series of its column has shown.
            if self.name not in self.log.in_joules:
                self.doubt = self.doubt or self.too_small
            if not self.doubt:
                self.log.in_joules.add(self.name)
                self.log.note(Note("taken_as_joules", {"column": self.header}))
        if self.kind == "interval" and not (stated or self.doubt):
            self.log.note(Note("energy_per_row", {"column": self.header}))

    def check(self, watts: Floats, usual_w: tuple[float, float]) -> None:
        """Doubt the unit if most readings are no computer's. Single faults are for the judge."""
        watts = np.abs(watts[watts != 0])
        if self.is_told or not len(watts):
            return
        typical_w = float(np.quantile(watts, 0.5, method="lower"))
        # Who writes kilowatts may meter a hall, and who writes microwatts a sensor.
        scale = self.found.scale if self.found.unit == "W" else 1.0
        if typical_w > usual_w[1] and scale < 1e3:
            self.doubt = self._no_computer(typical_w, "much")
        elif typical_w < usual_w[0] and scale > 1e-3:
            self.too_small = self._no_computer(typical_w, "little")

    def _no_computer(self, typical_w: float, amount: str) -> DataError:
        base, shown = self.found.unit, f"{typical_w:.0f}" if typical_w > 100 else f"{typical_w:.3g}"
        units = _LIKELY_UNITS[base]
        as_written = typical_w / self.found.scale
        likely = min(units, key=lambda unit: abs(np.log(as_written * units[unit][1] / 100)))
        own = base if self.found.scale == 1 else f"{self.found.scale:g} {base}"
        remedy = (
            f"if it is in {units[likely][0]}, add "
            f"{quoted_option('unit', f'{self.header}={likely}')}; "
            f"if it is right, {quoted_option('unit', f'{self.header}={own}')}"
        )
        read_as = {None: "", "counter": " as a counter", "interval": " as energy per interval"}
        return DataError(
            f"{self.log.path}: {self.header!r} reads {shown} W{read_as[self.kind]}, which is too "
            f"{amount} for a computer",
            f"{remedy}; and {self._kind_remedy()}" if self.kind else remedy,
        )

    def _kind_remedy(self) -> str:
        counter, interval = (f"{self.header}={kind}" for kind in ("counter", "interval"))
        return f"give {quoted_option('energy', counter)} or {quoted_option('energy', interval)}"


def _unit(log: Log, header: str, name: str, first: LogBlock) -> Quantity:
    """Return a column's own unit. One called only `value` may have that of its series."""
    found = quantity(name)
    if not found.unit and (name == "state" or "value" in classify(name).stands_for):
        of_series = quantity(first.series)
        found = of_series if of_series.stated or of_series.unit != "J" else found
    if found.unit:
        return found
    # Beside a target `P1` or `psu_left` that names no unit, `P2` and `psu_right` are power too.
    for target in log.settings.power:
        is_meant = means(target, header) or means(target.lstrip("*"), name)
        is_meant |= target.endswith(name) and fits(target, header)
        is_alike = target in first.columns and _family(target) == _family(name)
        if is_meant or (is_alike and not quantity(target).unit):
            log.note(Note("taken_as_watts", {"column": name}))
            return Quantity("W", outcome=True)
    return found


def _kind(
    log: Log, form: Format, header: str, stored: Quantity, sample: Floats
) -> Literal["instant", "mean", "counter"]:
    if stored.unit == "J":
        return "counter"
    if stored.outcome:
        return "mean" if form.averaged else "instant"
    steps = np.diff(sample)
    if not stored.unit and (steps >= 0).all() and (steps > 0).sum() >= max(30, len(steps) // 2):
        log.note(Note("taken_as_counter", {"column": header}))
        return "counter"
    return "mean" if stored.unit == "%" or not (stored.unit or is_level(header)) else "instant"


def _period_s(t_ns: np.ndarray) -> float:
    steps_ns = np.diff(t_ns)
    steps_ns = steps_ns[steps_ns > 0]
    return float(f"{np.median(steps_ns) / 1e9:.4g}") if len(steps_ns) else 1.0


def _family(header: str) -> str:
    return re.split(r"[_\d]", fold(header))[0]


def _name(header: str, found: Quantity, *, renamed: bool) -> str:
    """Keep a clean header, unless it names a unit that the values are no longer in."""
    written = quantity(header)
    is_converted = (written.scale, written.offset) != (1, 0)
    changed = renamed or (written.stated and found.unit and is_converted)
    if not changed and re.fullmatch(r"[^\W\d][\w.-]*", header):
        return header
    if not found.unit or not (changed or re.search(r"[\[(]", header)):
        return fold(header) or "column"
    stem = fold(bare(header)) or {"W": "power", "J": "energy"}.get(found.unit, "value")
    suffix = _SUFFIXES.get(found.unit, found.unit.lower())
    return f"{stem.removesuffix(f'_{suffix}')}_{suffix}"
