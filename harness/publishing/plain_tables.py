"""The plain tables that are to be published. Their rows and numbers stay as they are."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.core.channel import Origin
from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.dataset.current import dataset_holding
from harness.dataset.manifest import TABLE_FILE
from harness.dataset.metadata import TABLE
from harness.dataset.options import Options
from harness.models.inputs.data import Rows
from harness.models.inputs.groups import workload_column
from harness.models.inputs.pooling import require_distinct
from harness.models.inputs.table_dataset import node_columns, plain_types, read_rows
from harness.publishing import seal
from harness.publishing.about import About
from harness.publishing.aliases import assign_aliases
from harness.publishing.privacy import Censor, private_in
from harness.tables.arrow_files import arrow_sink
from harness.tables.columns import classify
from harness.tables.times import is_date

# Flags, origins and the sides of a split identify nobody, and a model needs them.
OWN_WORDS = {*get_args(Origin), "train", "test", "true", "false", "yes", "no"}


class GivenTables:
    """Tables, each under its name in the deposit, and what of them stays private."""

    def __init__(self, files: Sequence[Path], about: About) -> None:
        for file in files:
            if whole := dataset_holding(file):
                raise ConfigError(
                    f"{file} is only one table of {whole.path}", "give that directory"
                )
        by_digest: dict[str, Path] = {}
        for file in files:
            if (digest := seal.digest(file)) in by_digest:
                raise ConfigError(f"{by_digest[digest]} and {file} are the same", "give it once")
            by_digest[digest] = file
        ordered = [by_digest[digest] for digest in sorted(by_digest)]
        self.paths = {f"{TABLE}-{number}": file for number, file in enumerate(ordered, 1)}
        self._rows = {source: read_rows(file) for source, file in self.paths.items()}
        require_distinct(
            [rows for rows in self._rows.values() if "power_w" in rows.frame], "power_w"
        )
        self._tables = {source: plain_types(rows.frame) for source, rows in self._rows.items()}
        self.origins = {source: rows.origin for source, rows in self._rows.items()}
        self.notes = [note for rows in self._rows.values() for note in rows.notes]
        machines = [
            {name: name for name in _nodes(self._tables[s], self._rows[s])} for s in self.paths
        ]
        aliases = assign_aliases(machines, about.aliases)
        self.aliases = dict(zip(self.paths, aliases, strict=True))
        texts = (text for table in self._tables.values() for text in _texts(table))
        private = private_in(texts, about.keep)
        self.censor = Censor(private, aliases, keep=about.keep, redact=about.redact)

    def write_public(self, source: str, folder: Path) -> Options:
        """Write a table's public copy. No cleaning is done to it."""
        table, rows = self._tables[source], self._rows[source]
        columns = {
            self.censor.name("column", name): self._public(source, rows, name, table[name])
            for name in table.column_names
            if name != "origin"
        } | {"origin": table["origin"]}
        folder.mkdir(parents=True)
        pq.write_table(
            pa.table(columns),
            arrow_sink(folder / TABLE_FILE),
            compression="zstd",
            store_schema=False,
        )
        return Options(steps="raw")

    def _public(
        self, source: str, rows: Rows, name: str, cells: pa.ChunkedArray
    ) -> pa.ChunkedArray:
        censor = self.censor
        if name in node_columns(rows.frame):
            return _mapped(cells, lambda node: self.aliases[source].get(str(node), ""))
        if not pa.types.is_string(cells.type):
            is_private = not pa.types.is_boolean(cells.type) and censor.withholds_numbers(name)
            return _mapped(cells, partial(censor.value, name)) if is_private else cells
        if name in ("workload", workload_column(rows.frame, ())):
            return _mapped(cells, lambda text: censor.name("workload", str(text)))
        if name in ("phase", "status"):  # their words say which rows count
            return _mapped(cells, lambda text: censor.name(name, str(text)))
        return _mapped(cells, partial(self._value, name))

    def _value(self, column: str, text: Scalar) -> Scalar:
        is_time = classify(column).stands_for & {"time", "start", "end"} and is_date(str(text))
        if is_time or str(text).lower() in OWN_WORDS:
            return text
        return self.censor.value(column, text)


def _nodes(table: pa.Table, rows: Rows) -> set[str]:
    return {str(cell) for name in node_columns(rows.frame) for cell in _distinct(table[name])} - {
        ""
    }


def _texts(table: pa.Table) -> Iterator[tuple[str, str]]:
    for name in table.column_names:
        yield "", name
        if pa.types.is_string(table[name].type):
            yield from ((name, str(cell)) for cell in _distinct(table[name]))


def _distinct(cells: pa.ChunkedArray) -> list[Scalar]:
    return list(cells.unique().drop_null().to_pylist())


def _mapped(cells: pa.ChunkedArray, public: Callable[[Scalar], Scalar]) -> pa.ChunkedArray:
    """Return the public form of each cell, as text."""
    values = _distinct(cells)
    texts = pa.array([str(public(value)) for value in values], pa.string())
    return texts.take(pc.index_in(cells, pa.array(values, cells.type)))
