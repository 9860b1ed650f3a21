"""The one reader of the tables that users give."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from harness.core.calls import is_out_of_memory
from harness.core.errors import DataError
from harness.core.notes import Note
from harness.core.remedies import command
from harness.tables import text
from harness.tables.arrow_files import arrow_source
from harness.tables.headers import find_column, fold, quantity
from harness.tables.layout import BLANKS, Layout, find_layout, is_remark, join_dates, trim_end
from harness.tables.spelling import decimal_marks, numbers, tidy_text
from harness.tables.times import TimeParser

if TYPE_CHECKING:
    import pandas as pd

MAX_TABLE_BYTES = 4 * 2**30
BATCH_ROWS, BATCH_VALUES = 2**19, 2**22
# Reading Parquet by rows holds a few pages of every column. Up to so many rows a column may be one
# page, so it takes less memory to read the table whole, a few columns at a time.
PAGE_ROWS = 2**17

ChooseColumns = Callable[[list[str]], list[str]]
"""Given the names of a table's columns, returns those to read, in the same order."""

# Arrow reads these at full speed; `numbers` knows many more.
_USUAL_GAPS = ["", "NA", "N/A", "n/a", "null", "NULL", "[N/A]", " [N/A]", "-"]
_LABELS = ("node", "workload", "phase", "origin", "source")
_KNOWN = [*_LABELS, "time_s", "run", "start_s", "end_s", "power_w", "energy_j", "runtime_s"]
_KNOWN += ["duration_s", "sync", "transient", "repeat", "warmup", "run_failed"]


def read_table(path: str | Path, expect: Iterable[str] = ()) -> pd.DataFrame:
    """Read CSV, TSV, a workbook or Parquet, as people save them. Values keep their units.

    Headers stay as written, except that one which differs only in style from a standard name or
    from one in `expect` takes that name: `Power (W)` becomes `power_w`. Dates in `time_s` become
    Unix seconds. `attrs["notes"]` lists what was left out, for the user to see.
    """
    path = Path(path)
    reader = TableReader(path, expect)
    require_holdable(path)
    frame = as_frame(*in_seconds(path, [reader.read()]))
    frame.attrs["notes"] = reader.notes
    return frame


def require_holdable(path: Path) -> None:
    """Refuse a file that is too large to be held whole."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(
            f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 30} GiB for a table held in "
            "memory",
            f"split it, or use {command('import')}",
        )


def in_seconds(path: Path, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the batches of one table, with dates in `time_s` as Unix seconds."""
    clock, is_dated = TimeParser(path, "time_s"), False
    for table in batches:
        if "time_s" in table.column_names and (is_dated or not _counts_seconds(table["time_s"])):
            is_dated, nodes = True, [table["node"]] if "node" in table.column_names else []
            stamps_ns = clock.stamps_ns(table["time_s"], nodes)
            seconds = pc.divide(pc.cast(stamps_ns, pa.float64(), safe=False), 1e9)
            table = table.set_column(table.column_names.index("time_s"), "time_s", seconds)
        yield table


def gathered(path: Path, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join small batches, up to `BATCH_VALUES`, so that a usual table is one."""
    held: list[pa.Table] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _batch_rows(batch.num_columns):
            yield joined(path, held).combine_chunks()
    if held:
        yield joined(path, held).combine_chunks()


def joined(title: object, batches: list[pa.Table]) -> pa.Table:
    """Return these batches as one table, and empty the list."""
    try:
        return pa.concat_tables(batches, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        kinds = {(f.name, is_number(f.type)) for b in batches for f in b.schema if f.type != "null"}
        mixed = next((f" {n!r}" for n, kind in sorted(kinds) if (n, not kind) in kinds), "")
        raise DataError(
            f"{title}: the column{mixed} has values of more than one kind", "keep to one"
        ) from None
    finally:
        batches.clear()


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Convert a table, which may not be used again: a large one is given up column by column."""
    piecewise = dict.fromkeys(("split_blocks", "self_destruct"), table.nbytes > 2**24)
    frame: pd.DataFrame = table.to_pandas(**piecewise)
    pa.default_memory_pool().release_unused()
    return frame


def parquet_batches(path: Path, choose: ChooseColumns = list) -> Iterator[pa.Table]:
    """Yield a Parquet file's rows as they are stored; at least one batch."""
    from pyarrow import parquet

    with parquet.ParquetFile(arrow_source(path), pre_buffer=False, buffer_size=2**16) as file:
        names, rows = choose(file.schema_arrow.names), file.metadata.num_rows
        if rows <= _batch_rows(len(names)):
            yield file.read(names)
        elif rows <= min(PAGE_ROWS, BATCH_ROWS):
            groups = (file.read(names[at : at + 32]) for at in range(0, len(names), 32))
            # A column is read into a buffer that may be half empty, so it is copied.
            columns = [pa.concat_arrays(column.chunks) for group in groups for column in group]
            yield pa.table(columns, names=names)
        else:
            for batch in file.iter_batches(_batch_rows(len(names)), columns=names):
                yield pa.table(batch)


def _batch_rows(columns: int) -> int:
    return min(BATCH_ROWS, BATCH_VALUES // max(columns, 1) + 1)


def _counts_seconds(times: pa.ChunkedArray) -> bool:
    """Unix milliseconds, and finer, would lie thousands of years ahead as seconds."""
    return is_number(times.type) and (pc.max(times).as_py() or 0) < 1e11


def about_file(note: Note, file: str) -> Note:
    """Return the note, with the file that it is about."""
    return msgspec.structs.replace(note, fields=note.fields | {"file": file})


def is_number(kind: pa.DataType) -> bool:
    """Return whether an Arrow type holds integers or floats."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_text(kind: pa.DataType) -> bool:
    """Return whether an Arrow type holds strings."""
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


class TableReader:
    """Reads one table in batches, so that a log of any length needs little memory."""

    def __init__(self, path: Path, expect: Iterable[str] = (), columns: Sequence[str] = ()) -> None:
        """`columns` are the names for a file that has no header."""
        self.path, self._columns = path, columns
        self._expect = dict.fromkeys([*expect, *_KNOWN])
        self.notes: list[Note] = []
        self._text: set[str] = set(_LABELS)
        self._numeric: set[str] = set()
        self._renamed: dict[str, str] = {}
        self._marks: set[str] = set()
        self._remarks = 0
        self._is_whole = True

    def names(self) -> list[str]:
        """Return the columns' names, without reading the rows."""
        if text.is_parquet(self.path):
            with self._parquet_errors():
                return list(self._parquet_names())
        return self._names(self._layout().names)

    def read(self) -> pa.Table:
        """Return the whole table."""
        return joined(self.path, list(self.batches()))

    def batches(self, choose: ChooseColumns = list) -> Iterator[pa.Table]:
        """Yield at least one row. A column is numbers, text or flags; a gap in it is null."""
        rows = 0
        read = self._parquet if text.is_parquet(self.path) else self._delimited
        for batch in read(choose):
            rows += len(batch)
            if len(batch):
                yield batch
        if not rows:
            raise DataError(f"{self.path} has a header and no rows", "export it again")
        if self._remarks:
            self._note(Note("remarks_left_out", {"count": self._remarks}))

    def _layout(self) -> Layout:
        if re.match(rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:', text.start(self.path, 1000)):
            raise DataError(
                f"{self.path} is JSON, and not a table",
                f"{command('import', self.path)} reads a log; or else export it as CSV",
            )
        return find_layout(self.path, text.head(self.path), self._columns)

    def _note(self, note: Note) -> None:
        self.notes.append(about_file(note, str(self.path)))

    def _parquet(self, choose: ChooseColumns) -> Iterator[pa.Table]:
        with self._parquet_errors():
            stored = self._parquet_names()
            names = choose(list(stored))
            for batch in parquet_batches(self.path, lambda _: [stored[name] for name in names]):
                yield pa.table([_plain(column) for column in batch.columns], names=names)

    def _parquet_names(self) -> dict[str, str]:
        """Return each column's name in the file, by its name here."""
        from pyarrow import parquet

        stored = parquet.read_schema(arrow_source(self.path)).names
        kept = [name for name in stored if not name.startswith("__index_level_")]
        return dict(zip(self._names([name.strip() for name in kept]), kept, strict=True))

    @contextmanager
    def _parquet_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if is_out_of_memory(error):
                raise
            if isinstance(error, pa.ArrowNotImplementedError):
                raise DataError(
                    f"{self.path} uses a part of Parquet that cannot be read", "export it as CSV"
                ) from None
            raise text.damaged(self.path, "Parquet") from None

    def _names(self, headers: list[str]) -> list[str]:
        names = list(headers)
        written = set(headers)
        for wanted in (name for name in self._expect if name not in written):
            found = find_column(wanted, names)
            if found is not None and found not in self._expect:
                names[names.index(found)] = wanted
        seen: set[str] = set()
        counts = Counter(names)
        for i, name in enumerate(names):
            if name in seen and name in self._expect:
                raise DataError(f"{self.path} has two columns named {name!r}", "rename one")
            # Neither of two columns of watts keeps the plain name, so neither is chosen by it.
            if name in seen or not name or (counts[name] > 1 and quantity(name).outcome):
                names[i] = f"{name} ({i + 1})"
            seen.add(name)
        return names

    def _delimited(self, choose: ChooseColumns) -> Iterator[pa.Table]:
        layout = self._layout()
        names = self._names(layout.names)
        # A column with no name is a spreadsheet's margin, or the row numbers that pandas writes.
        kept = [name for name, header in zip(names, layout.names, strict=True) if header]
        if not layout.names[0] and not all(len(row[0]) < 9 for row in layout.rows):
            kept.insert(0, names[0])
        # Among some columns only, a row of gaps need not be an empty line.
        chosen = choose(kept)
        self._is_whole, kept = chosen == kept, chosen
        cells = (cell for row in layout.rows for cell in row if "," in cell or "." in cell)
        self._marks = decimal_marks(itertools.islice(cells, 5000))
        pieces = itertools.pairwise(itertools.chain(text.chunks(self.path), [None]))
        skip = layout.skip
        for chunk, following in pieces:
            assert chunk is not None
            if skip:
                *titles, chunk = chunk.split(b"\n", skip)
                skip -= len(titles)
            if following is None:
                chunk = self._without_end(chunk, layout)
            if (repeat := layout.header.encode() + b"\n") in chunk:
                chunk = chunk.removeprefix(repeat).replace(b"\n" + repeat, b"\n")
            if chunk and not skip and not chunk.isspace():
                yield self.tidy(self._parse(chunk, layout, names, kept))

    def _without_end(self, chunk: bytes, layout: Layout) -> bytes:
        pieces = chunk.rsplit(b"\n", 100)
        ending = pieces[1:] if len(pieces) > 100 else pieces
        keep, why = trim_end([text.decode(line) for line in ending], layout)
        if why:
            self._note(why)
        return b"\n".join([*pieces[: len(pieces) - len(ending) + keep], b""])

    def _parse(self, chunk: bytes, layout: Layout, names: list[str], kept: list[str]) -> pa.Table:
        separator = layout.separator
        if separator == BLANKS:
            chunk = _single_blanks(chunk)

        def parse(data: bytes) -> pa.Table:
            return pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(column_names=names, block_size=2 * text.MAX_LINE_BYTES),
                pa.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in data),
                pa.csv.ConvertOptions(
                    include_columns=kept,
                    column_types=dict.fromkeys(self._text, pa.string()),
                    null_values=_USUAL_GAPS,
                    decimal_point="," if "," in self._marks else ".",
                ),
            )

        try:
            if b"#" in chunk and (chunk.startswith(b"#") or b"\n#" in chunk):
                raise pa.ArrowInvalid("a comment may have as many fields as a row")
            if b'"' in chunk and separator.encode() + b' "' in chunk:
                raise pa.ArrowInvalid("Arrow takes quotes after a space for text")
            table = parse(chunk)
            if pa.binary() in table.schema.types:
                raise pa.ArrowInvalid("not UTF-8")
        except pa.ArrowInvalid:
            chunk = self._regular(chunk, layout)
            table = parse(chunk)
        if dates := {field.name for field in table.schema if pa.types.is_temporal(field.type)}:
            self._text |= dates  # what a date means is for the caller to say
            table = parse(chunk)
        return table

    def _regular(self, chunk: bytes, layout: Layout) -> bytes:
        """Write the rows again, each with the header's fields. Only untidy files come here."""
        out = io.StringIO()
        write = csv.writer(out, delimiter=layout.separator, lineterminator="\n").writerow
        width = len(layout.names)
        needed = max(i for i, name in enumerate(layout.names, 1) if name)
        source = io.StringIO(text.decode(chunk))
        try:
            for row in csv.reader(source, delimiter=layout.separator, skipinitialspace=True):
                fits = len(row) >= needed and not "".join(row[width:]).strip()
                if fits and not row[0].startswith(("# ", "##")):
                    write(row[:width] + [""] * (width - len(row)))
                elif is_remark([cell.strip() for cell in row], layout):
                    self._remarks += bool("".join(row).strip())
                else:
                    line = layout.separator.join(row)
                    raise DataError(
                        f"{text.locate(self.path, line)}: {line[:80]!r} has {len(row)} fields, "
                        f"and the header has {width}",
                        "correct or delete that line",
                    )
        except csv.Error:
            raise text.unclosed_quote(self.path) from None
        return out.getvalue().encode() or layout.separator.encode() * (width - 1) + b"\n"

    def tidy(self, table: pa.Table) -> pa.Table:
        """Return a batch with the columns of text that spell numbers as numbers."""
        columns = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if is_text(column.type):
                column = self._typed(name, column)
            if is_number(column.type) and column.null_count < len(column):
                self._numeric.add(name)
            columns[self._renamed.get(name, name)] = _plain(column)
        table = pa.table(columns)
        if self._is_whole and all(column.null_count for column in table.columns):
            filled = pc.is_valid(table.column(0))
            for column in table.columns[1:]:
                filled = pc.or_(filled, pc.is_valid(column))
            table = table.filter(filled)
        return table

    def _typed(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if name not in self._text and not (fold(name) == "run" and name not in self._numeric):
            found = numbers(self.path, name, column, self._marks, required=name in self._numeric)
            if found is not None:
                if found[1] and quantity(f"[{found[1]}]").outcome:
                    self._renamed[name] = f"{name} [{found[1]}]"
                return found[0]
        self._text.add(name)
        return tidy_text(column)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo Parquet's encodings, and make NaN and infinity missing."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.float64())
    if pa.types.is_floating(column.type) and not pc.all(finite := pc.is_finite(column)).as_py():
        return pc.if_else(finite, column, None)
    return column


def _single_blanks(chunk: bytes) -> bytes:
    if b":" in chunk:
        chunk = join_dates(text.decode(chunk)).encode()
    chunk = chunk.replace(b"\t", b" ")
    while b"  " in chunk:
        chunk = chunk.replace(b"  ", b" ")
    return chunk.replace(b"\n ", b"\n").replace(b" \n", b"\n").lstrip(b" ")
