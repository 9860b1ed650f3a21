"""How a result is shown: the same lines and tables, as text or as a notebook's HTML."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.core.formatting import cell, plural, printable
from harness.core.notes import Note

MAX_ROWS = 60


@dataclass(frozen=True)
class Table:
    """Rows of numbers and text. No cell is cut to fit, since a shortened number is a wrong one."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    max_rows: int | None = MAX_ROWS
    """How many rows are shown. The result itself has them all."""

    def text(self) -> str:
        """Return the table in aligned columns, with numbers to the right."""
        lines = [list(self.headers), *self._cells()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        numeric = [
            any(isinstance(row[i], int | float) for row in self.rows) for i in range(len(widths))
        ]
        shown = []
        for line in lines:
            cells = zip(line, widths, numeric, strict=True)
            padded = [c.rjust(width) if right else c.ljust(width) for c, width, right in cells]
            shown.append("  ".join(padded).rstrip())
        return "\n".join(filter(None, [self.title, *shown, self._more()]))

    def html(self) -> str:
        """Return the table as HTML, in which a user's text stays text."""
        head = "".join(_element("th", header) for header in self.headers)
        rows = ("".join(_element("td", text) for text in row) for row in self._cells())
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        caption, more = _element("caption", self.title), self._more()
        table = f"<table>{caption}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        return table + _element("p", more) if more else table

    def _cells(self) -> list[list[str]]:
        return [[cell(value) for value in row] for row in self.rows[: self.max_rows]]

    def _more(self) -> str:
        hidden = len(self.rows) - len(self.rows[: self.max_rows])
        return f"... and {plural(hidden, 'more row')}" if hidden else ""


Block = str | Table | Note


class Summarised:
    """A result that can show itself. The command prints it, and a notebook draws it."""

    def summary(self) -> Iterable[Block]:
        """Yield the lines, tables and notes that a person reads, in order."""
        raise NotImplementedError

    def document(self) -> object:
        """Return the record that `--json` prints."""
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n".join(as_text(block) for block in visible(self.summary())).lstrip("\n")

    def _repr_html_(self) -> str:
        return "\n".join(
            block.html() if isinstance(block, Table) else _element("p", as_text(block).strip())
            for block in visible(self.summary())
        )


def visible(blocks: Iterable[Block]) -> list[Block]:
    """Return the blocks without the tables that have no rows."""
    return [block for block in blocks if not isinstance(block, Table) or block.rows]


def as_text(block: Block) -> str:
    """Return a block as the terminal shows it."""
    if isinstance(block, Table):
        return printable(f"\n{block.text()}")
    if isinstance(block, Note) and block.level != "info":
        return printable(f"warning: {block}")
    return printable(str(block))


def _element(tag: str, text: str) -> str:
    # Notebooks typeset what lies between two dollar signs, unless each stands in its own element.
    escaped = html.escape(printable(text)).replace("$", "<span>$</span>")
    return f"<{tag}>{escaped}</{tag}>"
