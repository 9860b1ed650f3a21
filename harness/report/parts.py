"""The parts of a page, and figures as plotly.js reads them.

The JSON is built directly, since plotly's Python classes take longer to import and validate than
the whole report takes to write.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.core import formatting

PlotlyJson = dict[str, object]

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
INK, GREY = "#1c2430", "#8a93a0"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, INK, GREY)
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "triangle-down", "cross")

MAX_LABEL = 44
MAX_VIEWS = 50
MAX_CATEGORIES = 60
MAX_TABLE_ROWS = 500
LOG_RATIO = 20


@dataclass(frozen=True)
class View:
    """One state of a figure. A figure with several gets a menu."""

    name: str
    data: list[PlotlyJson]
    layout: PlotlyJson
    trace: PlotlyJson | None = None
    """A power trace, which the page's script turns into `data` for each zoom."""
    note: str = ""
    """What it shows, in a few words under the title."""


@dataclass(frozen=True)
class Figure:
    title: str
    views: list[View]
    origin: str
    caption: str = ""
    wide: bool = False


@dataclass(frozen=True)
class ReportTable:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    total: int
    opened: bool = False

    @property
    def numeric(self) -> list[bool]:
        columns = zip(*self.rows, strict=True)
        return [any(isinstance(cell, int | float) for cell in column) for column in columns]


@dataclass(frozen=True)
class Section:
    title: str
    figures: list[Figure]
    tables: list[ReportTable] = field(default_factory=list)
    lead: str = ""


def table(
    title: str, headers: Sequence[str], rows: Sequence[Sequence[object]], *, opened: bool = False
) -> list[ReportTable]:
    """Return the table without its empty columns, or none if it has no rows."""
    shown = rows[:MAX_TABLE_ROWS]
    kept = [i for i in range(len(headers)) if any(cell(row[i]) for row in shown)]
    cells = [[row[i] for i in kept] for row in shown]
    return (
        [ReportTable(title, [headers[i] for i in kept], cells, len(rows), opened)] if rows else []
    )


def cell(value: object) -> str:
    """Show one value of a table, which is empty if it is missing."""
    return formatting.cell(value, missing="", grouped=True)


def rounded(value: float) -> str:
    """Show a figure of a tile or a caption, to three digits."""
    return formatting.number(value, 3, grouped=True)


def label(text: object, limit: int = MAX_LABEL) -> str:
    """Make a user's text safe for plotly, which reads tags, entities and `%{...}` in labels."""
    plain = "".join(c if c.isprintable() else "?" for c in str(text))
    if len(plain) > limit:
        plain = f"{plain[: limit // 2]}…{plain[1 - limit // 2 :]}"
    for special, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("{", "&#123;")):
        plain = plain.replace(special, entity)
    return plain


def with_unit(quantity: str, unit: str) -> str:
    """Put a unit, if there is one, in brackets after its quantity."""
    return f"{quantity} ({unit})" if unit else quantity


def axis(quantity: str, unit: str = "", **more: object) -> PlotlyJson:
    """Return an axis with its title."""
    return {"title": {"text": label(with_unit(quantity, unit), 80)}, **more}


def scale(values: Sequence[float | None], *, from_zero: bool = True) -> PlotlyJson:
    """Choose a logarithmic axis where one value would flatten all the others."""
    known = [value for value in values if value is not None and math.isfinite(value)]
    if known and min(known) > 0 and max(known) > LOG_RATIO * min(known):
        return {"type": "log", "dtick": "D2" if max(known) < 100 * min(known) else 1}
    return {"rangemode": "tozero"} if from_zero else {}


def marker(index: int, size: int = 8) -> PlotlyJson:
    """Return a series' marker. Shapes differ too, so that colour is never the only cue."""
    colour, symbol = COLOURS[index % len(COLOURS)], SYMBOLS[index % len(SYMBOLS)]
    return {"color": colour, "symbol": symbol, "size": size}


def dots(
    name: str, x: Sequence[object], y: Sequence[object], style: PlotlyJson, **more: object
) -> PlotlyJson:
    """Return a series that is drawn as points."""
    return {"name": label(name), "x": x, "y": y, "mode": "markers", "marker": style, **more}


def line(
    name: str, x: Sequence[object], y: Sequence[object], style: PlotlyJson, **more: object
) -> PlotlyJson:
    """Return a series that is drawn as a line."""
    return {"name": label(name), "x": x, "y": y, "mode": "lines", "line": style, **more}


def bars(
    colour: object, plus: Sequence[float | None], minus: Sequence[float | None] | None = None
) -> PlotlyJson:
    """Return error bars, which are symmetric unless `minus` is given."""
    sides = {"array": plus, "arrayminus": plus if minus is None else minus, "symmetric": False}
    return {"type": "data", "color": colour, "thickness": 1.3, "width": 0, **sides}


@dataclass(frozen=True)
class DotSeries:
    """Values by category, for `dot_plot`, with how far their intervals reach."""

    name: str
    categories: Sequence[str]
    values: Sequence[float | None]
    plus: Sequence[float | None] | None = None
    minus: Sequence[float | None] | None = None


def dot_plot(name: str, series: Sequence[DotSeries], quantity: str, unit: str) -> View:
    """Draw a row for each category, in the order of first mention."""
    names = list(dict.fromkeys(category for one in series for category in one.categories))
    rows = {category: row for row, category in enumerate(names)}
    data = []
    for index, one in enumerate(series):
        shift = 0.6 * ((index + 0.5) / len(series) - 0.5)
        style = marker(index, 8 if len(series) < 3 else 6)
        places = [rows[category] + shift for category in one.categories]
        trace = dots(one.name, one.values, places, style)
        trace["text"] = [label(category, 200) for category in one.categories]
        trace["hovertemplate"] = f"%{{text}}<br>%{{x:.4~g}} {label(unit)}"
        if one.plus is not None:
            trace["error_x"] = bars(style["color"], one.plus, one.minus)
        data.append(trace)
    sides = {
        "tickvals": list(rows.values()),
        "ticktext": [label(category, 30) for category in names],
        "range": [len(names) - 0.5, -0.5],
        "showgrid": len(series) == 1,
        "minor": {"tick0": 0.5, "dtick": 1, "showgrid": len(series) > 1, "gridcolor": "#e9ecf0"},
        "zeroline": False,
        "fixedrange": True,
    }
    layout = {
        "xaxis": axis(quantity, unit, **scale([value for one in series for value in one.values])),
        "yaxis": sides,
        "height": max(110 + len(names) * min(18 + 5 * len(series), 42), 240),
        "showlegend": len(series) > 1,
    }
    return View(name, data, layout)


def first_of(shown: int, total: int, what: str, which: str = "first") -> str:
    """Return the sentence that owns up to what a figure leaves out."""
    return f" The {which} {shown:,} of {total:,} {what} are shown." if total > shown else ""
