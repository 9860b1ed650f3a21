"""Times as other tools and spreadsheets write them become Unix nanoseconds."""

import re
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.core.errors import ConfigError, DataError
from harness.core.remedies import command, option
from harness.tables.headers import fold, quantity
from harness.tables.row_order import (
    DAY_NS,
    HOUR_NS,
    KeyColumns,
    direction_of,
    each_series,
    nearest_moment,
    unfold,
)
from harness.tables.text import locate

DATED_NS = 10**17
"""A stamp below this, in 1973, is not a real date."""
_SERIAL_DAYS = (32_874, 73_051)  # 1990 to 2100, as spreadsheets count
_SERIAL_EPOCH_DAYS = 25_569
_EPOCH_S = (3e8, 5e9)  # 1979 to 2128


_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,:](?P<fraction>\d{1,9})\d*)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?|[a-z]{1,5})?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_FIELDS = rf"(?P<a>\d{{1,4}}|{_MONTH})[-/. ]+(?P<b>\d\d?|{_MONTH})[-/., ]+(?P<c>\d{{2,4}}|\d)"
_FORMS = (
    rf"^{_WEEKDAY}{_FIELDS}(?:[t_, -]+{_TIME})?$",
    rf"^{_WEEKDAY}(?P<a>[a-z]{{3}}) +(?P<b>\d\d?) {_TIME} (?P<c>\d{{4}})$",  # as `date` prints
    rf"^(?P<a>\d{{4}})(?P<b>\d\d)(?P<c>\d\d)[t_ -]{_TIME.replace(':(?P', ':?(?P')}$",
    rf"^{_TIME}$",
)


def is_date(cell: str) -> bool:
    """Tell whether text is a date, with or without a time of day."""
    return any(re.match(form, cell.lower()) for form in _FORMS[:-1])


def find_zone(name: str) -> tzinfo:
    """Return the zone for `Europe/Paris`, `UTC` or `+02:00`."""
    if (offset_s := _offset_s(name.lower())) is not None and abs(offset_s) < 86_400:
        return timezone(timedelta(seconds=offset_s))
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        alike = (z for z in sorted(zoneinfo.available_timezones()) if fold(name) in fold(z))
        remedy = f"give a name such as {next(alike, 'Europe/Paris')}, or an offset such as +02:00"
        raise ConfigError(f"unknown time zone {name!r}", remedy) from None


def moment_ns(text: str, zone: tzinfo | None) -> int:
    """Read the time of an option: Unix seconds, or a date as ISO 8601 writes it."""
    try:
        if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
            return round(float(text) * 1e6) * 1000
        moment = datetime.fromisoformat(text)
        if not 1980 <= moment.year < 2200:
            raise ValueError
    except ValueError:
        raise ConfigError(
            f"{text!r} is not a time", "write Unix seconds, or '2027-01-31 14:05:09'"
        ) from None
    return round(moment.replace(tzinfo=moment.tzinfo or zone or UTC).timestamp() * 1e6) * 1000


def _offset_s(word: str) -> int | None:
    if word in ("z", "utc", "gmt"):
        return 0
    if match := re.fullmatch(r"(?:utc|gmt)?([-+])(\d\d?)(?::?(\d\d))?", word):
        return int(match[1] + "1") * (int(match[2]) * 3600 + int(match[3] or 0) * 60)
    return None


class TimeParser:
    """Reads one time column, batch after batch. What the first batch settles holds for the rest."""

    def __init__(
        self,
        path: Path,
        header: str,
        zone: tzinfo | None = None,
        day_first: bool | None = None,
        start_ns: int = 0,
    ) -> None:
        self.path, self.header, self.zone, self.day_first = path, header, zone, day_first
        self.start_ns = start_ns
        """What time 0 stands for, if the times have no dates."""
        self.unit = quantity(header)
        """What numbers count, if they are not dates."""
        self.zoneless = False
        """Whether any time had no zone, and was read in `zone` or else as UTC."""
        self.dateless = False
        """Whether the times count from the log's start, or from midnight."""
        self._unit_ns: int | None = None
        self._ends_ns: tuple[int, int] | None = None
        self._last_ns: dict[tuple[object, ...], int] = {}

    @property
    def numeric(self) -> bool:
        return self._unit_ns is not None

    def stamps_ns(self, column: pa.Array, series: KeyColumns = ()) -> pa.Array:
        """Return int64 Unix nanoseconds, null where the cell is empty.

        `series` are the columns, such as the node's, within whose values the rows are in order.
        """
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        if column.null_count:
            valid = pc.is_valid(column)
            stamps = pa.nulls(len(column), pa.int64())
            if column.null_count == len(column):
                return stamps
            known = self.stamps_ns(column.filter(valid), [key.filter(valid) for key in series])
            return pc.replace_with_mask(stamps, valid, known)
        kind = column.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            stamps = self._from_numbers(column.to_numpy(), series)
        elif pa.types.is_timestamp(kind) and kind.tz:
            stamps = column.cast(pa.timestamp("ns", kind.tz)).cast(pa.int64()).to_numpy()
        else:
            stamps = self._from_text(column.cast(pa.string()), series)
        return pa.array(stamps + self.start_ns if self.dateless else stamps)

    def _refuse(self, value: object, problem: str, remedy: str) -> NoReturn:
        where = locate(self.path, str(value))
        raise DataError(f"{where}: {str(value)[:80]!r} in column {self.header!r} {problem}", remedy)

    def _from_numbers(self, values: np.ndarray, series: KeyColumns) -> np.ndarray:
        if self._unit_ns is None:
            self._unit_ns = self._choose_unit(values)
        unit_ns = self._unit_ns
        if (wild := np.abs(values) > 9e18 / unit_ns).any():
            self._refuse(values[wild][0], "is too large for a time", "correct or delete that line")
        if values.dtype.kind != "f":
            stamps = values.astype(np.int64) * unit_ns
        else:
            # A double holds today's date to 0.2 us, so digits below a microsecond are noise.
            whole = np.floor(values)
            step_ns = 10**6 if unit_ns == DAY_NS else min(unit_ns, 1000)
            steps = np.rint((values - whole) * (unit_ns // step_ns)).astype(np.int64)
            stamps = whole.astype(np.int64) * unit_ns + steps * step_ns
        if unit_ns == DAY_NS:
            return self._from_local(stamps - _SERIAL_EPOCH_DAYS * DAY_NS, series)
        return stamps

    def _choose_unit(self, values: np.ndarray) -> int:
        middle, header = float(np.median(values[:1001])), self.unit
        stated_ns = round(header.scale * 1e9) if header.stated and header.unit == "s" else None
        for unit_ns in (10**9, 10**6, 10**3, 1):
            # 2e9 under `time_ns` is two seconds; 1.7e12 under `time_s` can only be a date.
            allowed = stated_ns is None or stated_ns >= unit_ns
            if allowed and _EPOCH_S[0] < middle * unit_ns / 1e9 < _EPOCH_S[1]:
                return unit_ns
        if _SERIAL_DAYS[0] < middle < _SERIAL_DAYS[1] and values.dtype.kind == "f":
            steps = np.diff(np.unique(values[:1001]))
            dated = re.search("date|stamp", fold(self.header))
            # As seconds, these would be readings less than a millisecond apart.
            if not stated_ns and (dated or (len(steps) and np.median(steps) < 9e-4)):
                return DAY_NS
        self.dateless = True
        return stated_ns or 10**9

    def _from_text(self, cells: pa.Array, series: KeyColumns) -> np.ndarray:
        for zone in (None, "UTC"):
            try:
                cells[:1].cast(pa.timestamp("ns", zone))  # a failing cast is slow on many cells
                stamps: np.ndarray = cells.cast(pa.timestamp("ns", zone)).cast("int64").to_numpy()
            except pa.ArrowInvalid:
                continue
            return stamps if zone else self._from_local(stamps, series)
        lower = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
        form = next((form for form in _FORMS if re.match(form, lower[0].as_py())), _FORMS[0])
        parts = pc.extract_regex(lower, form)
        if parts.null_count:
            value = cells.filter(pc.is_null(parts))[0].as_py()
            self._refuse(value, "is not a time", "write Unix seconds, or 2027-01-31 14:05:09")
        fields = {field.name: parts.field(field.name) for field in parts.type}
        hour, minute, second = (_integers(fields[name]) for name in ("hour", "minute", "second"))
        afternoon, morning = (pc.equal(fields["half"], h).to_numpy(False) for h in ("pm", "am"))
        hour = np.where(afternoon | morning, hour % 12 + 12 * afternoon, hour)
        if (wrong := (minute > 59) | (second > 60) | (hour > (24 if "a" in fields else 99))).any():
            self._refuse(cells[int(wrong.argmax())].as_py(), "is not a time of day", "correct it")
        stamps = (hour * 3600 + minute * 60 + second) * 10**9
        stamps += _integers(pc.utf8_rpad(fields["fraction"], 9, "0"))
        if "a" not in fields:
            return self._from_times_of_day(stamps, series)
        stamps += self._days(cells, fields) * DAY_NS
        return self._in_zones(cells, stamps, fields["zone"], series)

    def _days(self, cells: pa.Array, fields: dict[str, pa.Array]) -> np.ndarray:
        first, second = (fields[name][0].as_py() for name in "ab")
        a, b, c = (_integers(fields[name]) for name in "abc")
        year = np.where(c < 100, c + 2000, c)
        readings: dict[bool | None, np.ndarray]
        if first.isdigit() and len(first) == 4:
            readings = {None: _to_days(a, b, c)}
        else:
            readings = {True: _to_days(year, b, a), False: _to_days(year, a, b)}
            if first.isalpha() or second.isalpha():
                self.day_first = second.isalpha()
            elif self.day_first is None and re.match(r"\d+\.\d+\.", cells[0].as_py()):
                self.day_first = True  # nobody writes the month first with points
            if self.day_first is not None:
                readings = {self.day_first: readings[self.day_first]}
        valid = {order: days for order, days in readings.items() if (days >= 0).all()}
        if not valid:
            days = max(readings.values(), key=lambda days: (days >= 0).sum())
            self._refuse(cells[int((days < 0).argmax())].as_py(), "is not a date", "correct it")
        if len(valid) == 2:
            if (a == b).all():
                return next(iter(valid.values()))
            # A log that passes midnight goes on to the next day, not the next month.
            valid = {k: v for k, v in valid.items() if set(np.diff(np.unique(v))) == {1}}
        if len(valid) != 1:
            self._refuse(
                cells[int((a != b).argmax())].as_py(),
                "may have the day or the month first",
                f"write dates as 2027-01-31, or give {command('import')} "
                f"{option('dates', 'dmy')} or {option('dates', 'mdy')}",
            )
        ((self.day_first, days),) = valid.items()
        return days

    def _in_zones(
        self, cells: pa.Array, stamps: np.ndarray, zones: pa.Array, series: KeyColumns
    ) -> np.ndarray:
        words = zones.dictionary_encode()
        offsets_s = [_offset_s(word) for word in words.dictionary.to_pylist()]
        places = words.indices.to_numpy()
        local = np.array([offset_s is None for offset_s in offsets_s])[places]
        named = local & pc.not_equal(zones, "").to_numpy(False)
        if self.zone is None and named.any():
            value = cells[int(named.argmax())].as_py()
            self._refuse(
                value,
                "abbreviates its zone",
                f"name it, as in {option('timezone', 'Europe/Paris')}",
            )
        stamps -= np.array([offset_s or 0 for offset_s in offsets_s])[places] * 10**9
        if local.any():
            stamps[local] = self._from_local(stamps[local], [key.filter(local) for key in series])
        return stamps

    def _check_no_clock_change(self, stamps: np.ndarray, before_ns: int | None) -> None:
        """Refuse a series that holds an autumn night: sorting would shuffle its two hours."""
        steps = np.diff(stamps, prepend=stamps[0] if before_ns is None else before_ns)
        steps = steps * direction_of(stamps)
        back = np.flatnonzero(steps < 0)
        if len(back) == 1 and HOUR_NS // 2 <= -steps[back[0]] <= HOUR_NS:
            moment = _as_datetime(stamps[back[0]])
            if moment.hour < 4 and moment.month in (3, 4, 10, 11):
                self._refuse(
                    moment,
                    "goes back, as when daylight saving ends",
                    f"give {command('import')} the zone, as in "
                    f"{option('timezone', 'Europe/Paris')}, or UTC if the "
                    "rows are only out of order",
                )

    def _from_local(self, stamps: np.ndarray, series: KeyColumns) -> np.ndarray:
        self.zoneless = True
        if self.zone is None:
            for key, rows in each_series(series, len(stamps)):
                self._check_no_clock_change(stamps[rows], self._last_ns.get(key))
                self._last_ns[key] = int(stamps[rows[-1]])
            return stamps
        if (fixed := self.zone.utcoffset(None)) is not None:
            return np.asarray(stamps - round(fixed.total_seconds()) * 10**9)
        local = pa.array(stamps, pa.timestamp("ns"))
        early, late = (
            pc.assume_timezone(local, str(self.zone), ambiguous=which, nonexistent=which)
            .cast(pa.int64())
            .to_numpy()
            for which in ("earliest", "latest")
        )
        if (skipped := late - early == 1).any():
            self._refuse(
                _as_datetime(stamps[skipped][0]),
                f"never happened in {self.zone}, where the clocks went forward",
                "if the logger ignores daylight saving, give its offset, "
                f"as in {option('timezone', '+01:00')}",
            )
        result = np.array(early)
        for key, rows in each_series(series, len(stamps)):
            unfolded = unfold(early[rows], late[rows], self._last_ns.get(key))
            if unfolded is None:
                self._refuse(
                    _as_datetime(stamps[rows][early[rows] != late[rows]][0]),
                    f"happened twice in {self.zone}, and the order of the rows does not tell "
                    "which is meant",
                    "keep the logger's own order, or write the times with their offsets",
                )
            result[rows], self._last_ns[key] = unfolded, int(unfolded[-1])
        return result

    def _from_times_of_day(self, stamps: np.ndarray, series: KeyColumns) -> np.ndarray:
        """Count the midnights that each series passes."""
        self.dateless = True
        first_ns, latest_ns = self._ends_ns or (int(stamps[0]), int(stamps[0]))
        for key, rows in each_series(series, len(stamps)):
            own, before_ns = stamps[rows], self._last_ns.get(key)
            if before_ns is None:
                # A new series starts beside the row above it or, in a sorted table, with the log.
                above_ns = int(stamps[rows[0] - 1]) if rows[0] else latest_ns
                before_ns = nearest_moment(int(own[0]), [above_ns, first_ns])
            midnights = np.cumsum(np.diff(own, prepend=before_ns % DAY_NS) < -DAY_NS // 2)
            stamps[rows] = own + (midnights + before_ns // DAY_NS) * DAY_NS
            self._last_ns[key] = int(stamps[rows[-1]])
        self._ends_ns = first_ns, int(stamps[-1])
        return stamps


def _as_datetime(stamp_ns: int) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=int(stamp_ns) // 10**9)


def _integers(cells: pa.Array) -> np.ndarray:
    """Return digits as numbers, a month's name as its number, and an empty cell as 0."""
    months = pc.add(pc.index_in(pc.utf8_slice_codeunits(cells, 0, 3), pa.array(_MONTHS)), 1)
    digits = pc.if_else(pc.ascii_is_decimal(cells), cells, "0").cast(pa.int64())
    return np.array(pc.coalesce(months.cast(pa.int64()), digits))


def _to_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return days since 1970, or -1 where there is no such date."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    real = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months) & (year < 2200)
    return np.where(real, days.astype(np.int64), -1)
