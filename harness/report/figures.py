"""Figures, as the page's script reads them. `assets/drawing.js` has the colours and shapes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Values = Sequence[float | None]

COLOURS = ("blue", "orange", "green", "purple", "sky", "red", "ink", "grey")
SYMBOLS = ("circle", "square", "diamond", "up", "cross", "down", "star")
INTERVAL = "95% interval"

MAX_VIEWS = 50
MAX_CATEGORIES = 60
LOG_RATIO = 20


@dataclass(frozen=True)
class Axis:
    quantity: str = ""
    unit: str = ""
    kind: Literal["linear", "log", "time", "category"] = "linear"
    """`time` is in Unix seconds, and a `category` is a place in `names`."""
    from_zero: bool = False
    names: Sequence[str] = ()
    exact: bool = False
    """Its values are settings, and are shown with all their digits."""
    range: tuple[float, float] | None = None
    """Of a recording's time. Figures with the same one zoom together."""


@dataclass(frozen=True)
class Series:
    """Points, a line, or both. One with no name stays out of the legend."""

    name: str
    x: Values
    y: Values
    colour: str = "blue"
    symbol: str = ""
    size: float = 8
    opacity: float = 1
    line: Literal["", "straight", "steps"] = ""
    width: float = 1.5
    dash: Literal["", "dot", "dash"] = ""
    column_width: float = 0
    labels: Sequence[str] = ()
    """What each point is of."""
    low: Values = ()
    high: Values = ()
    """The ends of each point's bar."""
    shown: Sequence[str] = ()
    """Each value along the bars, as text with its interval."""
    hidden: bool = False
    """Until it is clicked in the legend."""


@dataclass(frozen=True)
class View:
    """One state of a figure. A figure with several gets a menu."""

    name: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)
    bars: str = INTERVAL
    """What the bars are, for the legend."""
    bars_along: Literal["x", "y"] = "y"
    height: int = 260
    note: str = ""
    """What it shows, in a few words under the title."""
    trace: dict[str, object] | None = None
    """A power trace, which the script turns into series for each zoom."""
    heat: dict[str, object] | None = None
    """A row of watts for each of the vertical axis's names."""


@dataclass(frozen=True)
class Figure:
    title: str
    views: list[View]
    origin: str
    caption: str = ""
    wide: bool = False


def axis_for(
    quantity: str,
    unit: str,
    values: Iterable[float | None],
    *,
    from_zero: bool = True,
    exact: bool = False,
) -> Axis:
    """Return an axis for these values: logarithmic, where one would flatten all the others."""
    known = [value for value in values if value is not None and math.isfinite(value)]
    is_wide = bool(known) and min(known) > 0 and max(known) > LOG_RATIO * min(known)
    return Axis(quantity, unit, "log" if is_wide else "linear", from_zero, exact=exact)


def marker(index: int) -> dict[str, Any]:
    """Return a series' colour and symbol. Shapes differ too, so colour is never the only cue."""
    return {"colour": COLOURS[index % len(COLOURS)], "symbol": SYMBOLS[index % len(SYMBOLS)]}


@dataclass(frozen=True)
class Dot:
    """One value of a `dot_plot`, with the ends of its bar and its text if it has one."""

    row: str
    value: float | None
    low: float | None = None
    high: float | None = None
    shown: str = ""


def dot_plot(
    name: str,
    series: dict[str, list[Dot]],
    rows: str,
    quantity: str,
    unit: str,
    *,
    bars: str = INTERVAL,
    hidden: Sequence[str] = (),
) -> View:
    """Draw a row for each name, in the order of first mention. `rows` says what they name."""
    names = list(dict.fromkeys(dot.row for dots in series.values() for dot in dots))
    places = {row: place for place, row in enumerate(names)}
    drawn = [
        Series(
            title if len(series) > 1 else "",
            [dot.value for dot in dots],
            [places[dot.row] for dot in dots],
            size=8 if len(series) < 3 else 6,
            low=[dot.low for dot in dots],
            high=[dot.high for dot in dots],
            shown=[dot.shown for dot in dots],
            hidden=title in hidden,
            **marker(index),
        )
        for index, (title, dots) in enumerate(series.items())
    ]
    across = axis_for(quantity, unit, (value for one in drawn for value in one.x))
    return View(name, across, Axis(rows, kind="category", names=names), drawn, bars, "x")
