"""How numbers and times are shown to people, in the terminal, in notes and in the report."""

import math
import re
from collections.abc import Sequence

MAX_LISTED = 8
_LONG_LIST = re.compile(rf"(?<![^\s(])(?:[^\s,]+, ){{{MAX_LISTED},}}[^\s,;)]*[^\s,;:.)]")


def number(value: float, digits: int = 4, *, grouped: bool = False) -> str:
    """Show `digits` significant digits, and every digit before the point."""
    if 10**digits - 1 < abs(value) < 1e15:
        return f"{value:,.0f}" if grouped else f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"  # adding zero turns -0.0 into 0.0


def cell(value: object, missing: str = "-", *, grouped: bool = False) -> str:
    """Show one value of a table."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return missing
    return number(value, grouped=grouped) if isinstance(value, float) else str(value)


def plural(count: int, noun: str) -> str:
    """Show a count with its noun: `1 run`, `2 runs`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], limit: int = MAX_LISTED) -> str:
    """Join names with commas. Past the limit, show the first few and count the rest."""
    if len(names) <= limit:
        return ", ".join(names)
    first = names[: (limit + 1) // 2]
    return f"{', '.join(first)} and {len(names) - len(first):,} more"


def shortened(text: str) -> str:
    """Return a sentence in which each long list of names is cut to its first few and a count."""
    return _LONG_LIST.sub(lambda names: listed(names[0].split(", ")), text)


def duration(seconds: float) -> str:
    """Show a length of time: `4.2 s`, `3 min 05 s`, `2 h 40 min` or `5.5 days`."""
    if seconds < 60:
        return f"{number(seconds, 3)} s"
    if seconds >= 2 * 86400:
        return f"{number(seconds / 86400, 3)} days"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {seconds:02} s"


def printable(text: str) -> str:
    """Replace the control characters of a user's text, so that they cannot drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else "?" for c in text)
