"""How a result is shown: on one screen or in full, as text or as a notebook's HTML.

A result yields blocks. `in_full` keeps all that they say, and `on_one_screen` fits them to 25
lines: it leaves out each `Detail`, groups notes that are alike, and shortens tables and lists.
It never leaves out a kind of note or a plain line, even if the screen then overflows.
"""

import html
import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness.core.formatting import cell, plural, printable, shortened
from harness.core.notes import Note, free_text, without_repeats
from harness.core.remedies import in_full as how_to_see_all

SCREEN_LINES, NARROWEST_SCREEN = 25, 80
MIN_ROWS = 3
MAX_NOTEBOOK_ROWS = 200
_NEXT = "Next:    "


@dataclass(frozen=True)
class Table:
    """Rows of numbers and text. No cell is cut to fit, since a shortened number is a wrong one."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    max_rows: int | None = None
    """How many rows are shown. The result itself has them all."""
    optional: Sequence[str] = ()
    """The headers of the columns that a narrow screen does without, the least useful first."""

    def text(self) -> str:
        """Return the table in aligned columns, with numbers to the right."""
        return "\n".join(filter(None, [self.title, *self._aligned(), _more(self, "row")]))

    def html(self) -> str:
        """Return the table as HTML, in which a user's text stays text."""
        head = "".join(_element("th", header) for header in self.headers)
        rows = ("".join(_element("td", text) for text in row) for row in self._cells())
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        caption, more = _element("caption", self.title), _more(self, "row")
        table = f"<table>{caption}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        return table + _element("p", more) if more else table

    def narrowed(self, width: int) -> "Table":
        """Return the table without its empty optional columns, and others until it fits."""
        columns = dict(zip(self.headers, zip(*self._cells(), strict=True), strict=True))
        optional = [header for header in self.optional if header in columns]
        table = self._without([header for header in optional if set(columns[header]) == {"-"}])
        for header in optional:
            if max(map(len, table._aligned())) > width:
                table = table._without([header])
        return table

    def _without(self, headers: Sequence[str]) -> "Table":
        kept = [place for place, header in enumerate(self.headers) if header not in headers]
        rows = [[row[place] for place in kept] for row in self.rows]
        return replace(self, headers=[self.headers[place] for place in kept], rows=rows)

    def _aligned(self) -> Iterator[str]:
        lines = [list(self.headers), *self._cells()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        rows = self.rows[: self.max_rows]
        numeric = [any(isinstance(row[i], int | float) for row in rows) for i in range(len(widths))]
        for line in lines:
            cells = zip(line, widths, numeric, strict=True)
            padded = [c.rjust(width) if right else c.ljust(width) for c, width, right in cells]
            yield "  ".join(padded).rstrip()

    def _cells(self) -> list[list[str]]:
        return [[cell(value) for value in row] for row in self.rows[: self.max_rows]]


@dataclass(frozen=True)
class Items:
    """Sentences of one kind, of which a full screen shows only the first few."""

    noun: str
    """What one of them is, for the count of those that are not shown."""
    rows: Sequence[str]
    max_rows: int | None = None

    def text(self) -> str:
        """Return them, one under another."""
        return "\n".join(filter(None, [*self.rows[: self.max_rows], _more(self, self.noun)]))


Shown = str | Table | Items | Note


@dataclass(frozen=True)
class Detail:
    """A block that is shown only in full. Nothing that casts doubt on a number belongs in one."""

    block: Shown


@dataclass(frozen=True)
class Brief:
    """A block that is shown only on the one screen, where it stands for details."""

    block: Shown


Block = Shown | Detail | Brief


class Summarised:
    """A result that can show itself. The command prints it, and a notebook draws it."""

    def summary(self) -> Iterable[Block]:
        """Yield what a person reads: the answer, what needs attention, and the next command."""
        raise NotImplementedError

    def document(self) -> object:
        """Return the record that `--json` prints."""
        raise NotImplementedError

    def full_text(self) -> str:
        """Return all that `--verbose` prints. `str()` gives one screen of it."""
        return _joined(in_full(self.summary()))

    def __str__(self) -> str:
        return _joined(on_one_screen(self.summary()))

    def _repr_html_(self) -> str:
        blocks = list(self.summary())
        screen = _html(on_one_screen(blocks))
        whole = _html(_capped(block, MAX_NOTEBOOK_ROWS) for block in in_full(blocks))
        if whole == screen:
            return screen
        return f"{screen}\n<details><summary>In full</summary>{whole}</details>"


def details(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield blocks for the full text alone."""
    return map(Detail, in_full(blocks))


def next_step(*suggestions: str) -> str:
    """Return the closing lines, which name the commands that a user is likely to want now."""
    lines = []
    for text in suggestions:
        # A long one is parted after its command, which must stay whole to be copied.
        command, gap, purpose = text.rpartition("` ")
        is_long = gap and len(_NEXT + text) > NARROWEST_SCREEN
        lines += [f"{command}`", f"  {purpose}"] if is_long else [text]
    return _NEXT + ("\n" + " " * len(_NEXT)).join(lines)


def in_full(blocks: Iterable[Block]) -> list[Shown]:
    """Return all that the blocks say."""
    return _chosen(blocks, Brief)


def on_one_screen(blocks: Iterable[Block], width: int | None = None) -> list[Shown]:
    """Return what fits on a screen of this many columns, which by default is the terminal's."""
    width = width or shutil.get_terminal_size().columns
    shown = [_compact(block, width) for block in _grouped(_chosen(blocks, Detail))]
    tables = [place for place, block in enumerate(shown) if isinstance(block, Table)]
    while _height(_joined(shown), width) > SCREEN_LINES:
        # The first table holds the answer, so the others give way before it does.
        candidates = [
            (place in tables[1:], _height(block.text(), width), place, block)
            for place, block in enumerate(shown)
            if isinstance(block, Table | Items) and _count(block) > _least(block)
        ]
        if not candidates:
            break
        *_, place, block = max(candidates)
        shown[place] = replace(block, max_rows=_count(block) - 1)
    # A line that tells of one more row would take that row's place.
    return [
        replace(block, max_rows=None)
        if isinstance(block, Table) and len(block.rows) == _count(block) + 1
        else block
        for block in shown
    ]


def as_text(block: Shown) -> str:
    """Return a block as the terminal shows it."""
    if isinstance(block, Table):
        return printable(f"\n{block.text()}")
    if isinstance(block, Items):
        return printable(block.text())
    if isinstance(block, Note) and block.level != "info":
        return printable(f"warning: {block}")
    return printable(str(block))


def _chosen(blocks: Iterable[Block], unwanted: type[Detail | Brief]) -> list[Shown]:
    """Return the blocks of one view, without those that have no rows."""
    wanted = (block for block in blocks if not isinstance(block, unwanted))
    bare = (block.block if isinstance(block, Detail | Brief) else block for block in wanted)
    return [block for block in bare if not isinstance(block, Table | Items) or block.rows]


def _grouped(blocks: Sequence[Shown]) -> Iterator[Shown]:
    """Yield the blocks, with one note where the first of several like ones stood."""
    notes = {place: block for place, block in enumerate(blocks) if isinstance(block, Note)}
    kept = without_repeats(notes)
    for place, block in enumerate(blocks):
        if place in kept or place not in notes:
            yield kept.get(place, block)


def _compact(block: Shown, width: int) -> Shown:
    if isinstance(block, Note):
        return free_text(shortened(block.text), level=block.level)
    if isinstance(block, str):
        return shortened(block)
    if isinstance(block, Items):
        block = replace(block, rows=[shortened(row) for row in block.rows])
    capped = _capped(block, SCREEN_LINES)
    return capped.narrowed(width) if isinstance(capped, Table) else capped


def _capped(block: Shown, limit: int) -> Shown:
    if isinstance(block, Table | Items):
        return replace(block, max_rows=min(_count(block), limit))
    return block


def _count(block: Table | Items) -> int:
    return len(block.rows[: block.max_rows])


def _least(block: Table | Items) -> int:
    return MIN_ROWS if isinstance(block, Table) else 1


def _more(block: Table | Items, noun: str) -> str:
    hidden = len(block.rows) - _count(block)
    return f"... and {plural(hidden, f'more {noun}')} (see {how_to_see_all()})" if hidden else ""


def _height(text: str, width: int) -> int:
    return sum(math.ceil(len(line) / width) or 1 for line in text.split("\n"))


def _joined(blocks: Iterable[Shown]) -> str:
    return "\n".join(map(as_text, blocks)).lstrip("\n")


def _html(blocks: Iterable[Shown]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts.append(block.html())
        else:
            parts += [_element("p", line) for line in as_text(block).splitlines() if line]
    return "\n".join(parts)


def _element(tag: str, text: str) -> str:
    # Notebooks typeset what lies between two dollar signs, unless each stands in its own element.
    escaped = html.escape(printable(text)).replace("$", "<span>$</span>")
    return f"<{tag}>{escaped}</{tag}>"
