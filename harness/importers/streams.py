"""Blocks of readings become a recording's raw files, and the entries that declare them."""

import itertools
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from harness.core.channel import Channel
from harness.core.errors import DataError
from harness.core.journal import Stream
from harness.core.remedies import option
from harness.importers.channels import LogColumn, describe
from harness.importers.log import Format, Log, LogBlock
from harness.tables.headers import fold

MAX_CHANNELS = 50_000
SPELLERS = 2
"""Spelling numbers takes twice as long as reading them, so two threads keep up with one reader."""


@dataclass
class StreamFile:
    """One raw file: the columns of a log that share a node and their stamps."""

    log: Log
    form: Format
    file: str
    columns: list[LogColumn]
    first_ns: int = 2**63
    last_ns: int = -(2**63)
    filled: set[str] = field(default_factory=set)
    """The channels that have had a reading."""


def _as_csv(table: pa.Table, header: bool) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pa.csv.write_csv(table, sink, pa.csv.WriteOptions(include_header=header, batch_size=2**13))
    return sink.getvalue()


class Streams:
    """Writes under `folder`. No file is held open, as a table may have thousands of nodes."""

    def __init__(self, folder: Path, pool: Executor) -> None:
        self.parts: list[StreamFile] = []
        self._folder, self._pool = folder, pool
        self._pending: deque[tuple[StreamFile, Future[pa.Buffer]]] = deque()
        self._open: dict[tuple[int, str, tuple[str, ...]], StreamFile] = {}
        self._owners: dict[tuple[str, str], tuple[StreamFile, LogColumn]] = {}
        self._nodes: dict[str, None] = {}
        self._names: dict[Path, str] = {}
        (folder / "raw").mkdir()

    def add(self, log: Log, form: Format, node: str, block: LogBlock) -> None:
        """Append a block to the raw file of its node and columns."""
        if not block.columns or not len(block.t_ns):
            return
        node = " ".join(node.split())
        key = id(log), node, (block.series, *block.columns)
        if is_new := key not in self._open:
            self._open[key] = self._start(log, form, node, block)
            self._nodes[node] = None
        part = self._open[key]
        columns = {"t_ns": block.t_ns}
        for column in part.columns:
            columns[column.channel.key] = values = column.convert(log, block)
            if values.null_count < len(values):
                part.filled.add(column.channel.name)
        first, last = pc.min_max(block.t_ns).values()
        part.first_ns = min(part.first_ns, first.as_py())
        part.last_ns = max(part.last_ns, last.as_py())
        self._pending.append((part, self._pool.submit(_as_csv, pa.table(columns), is_new)))
        self.flush(keep=SPELLERS)

    def flush(self, keep: int = 0) -> None:
        """Write the pending blocks, but for the last `keep`."""
        while len(self._pending) > keep:
            part, lines = self._pending.popleft()
            with (self._folder / part.file).open("ab") as file:
                file.write(lines.result())

    def _start(self, log: Log, form: Format, node: str, block: LogBlock) -> StreamFile:
        if len(self._owners) + len(block.columns) > MAX_CHANNELS:
            raise DataError(f"{log.path} brings more than the limit of {MAX_CHANNELS} channels")
        rows = np.argsort(block.t_ns.to_numpy(), kind="stable")[:10_000]
        taken = pa.array(rows)
        sample = {name: values.take(taken) for name, values in block.columns.items()}
        first = LogBlock(block.t_ns.take(taken), sample, node, block.series)
        columns = [describe(log, form, node, name, first) for name in block.columns]
        stem = re.sub(r"[^\w-]+", "_", log.path.name.partition(".")[0], flags=re.A)[:60] or "log"
        part = StreamFile(log, form, f"raw/{len(self.parts) + 1}-{stem}.csv", columns)
        owners = [self._owners.get((node, fold(c.channel.name))) for c in columns]
        # A file of the same kind as an earlier one continues its channels.
        kin = [owner[0] for owner in owners if owner and owner[0].form is form]
        continues = bool(kin) and 2 * len(kin) > max(len(columns), len(kin[0].columns))
        continues |= bool(kin) and kin[0].log is log
        if log.path not in self._names:
            fresh = stem if stem not in self._names.values() else f"{stem}-{len(self.parts) + 1}"
            self._names[log.path] = self._names[kin[0].log.path] if continues else fresh
        for column in columns:
            name = column.channel.name
            owner = self._owners.get((node, fold(name)))
            is_like = owner and bool(owner[1].doubt) == bool(column.doubt)
            # Two series of one log stay apart, though their names differ only in punctuation.
            if owner and owner[0].log is log:
                is_like = is_like and owner[1].header == column.header
            if owner and is_like and continues and owner[0] is not part:
                column.channel = self._continued(log, column, owner[1])
                continue
            name = self._unused_name(node, name, fold(stem))
            column.channel = msgspec.structs.replace(column.channel, name=name)
            self._owners[node, fold(name)] = part, column
        self.parts.append(part)
        return part

    def _unused_name(self, node: str, name: str, prefix: str) -> str:
        numbered = (f"{prefix}_{name}_{number}" for number in itertools.count(2))
        choices = itertools.chain([name, f"{prefix}_{name}"], numbered)
        return next(choice for choice in choices if (node, fold(choice)) not in self._owners)

    @staticmethod
    def _continued(log: Log, column: LogColumn, earlier: LogColumn) -> Channel:
        if column.channel.unit != earlier.channel.unit:
            raise DataError(
                f"{log.path}: {column.header!r} seems to be in another unit than in an earlier "
                "file",
                f"import the two apart, or give the unit with {option('unit')}",
            )
        return msgspec.structs.replace(earlier.channel, period_s=column.channel.period_s)

    def nodes(self) -> list[str]:
        """Return the nodes so far, in the order that they came."""
        return list(self._nodes)

    def check_overlaps(self) -> None:
        """Refuse two files that give one channel for the same time: they are two machines."""
        by_channel: dict[str, list[StreamFile]] = {}
        for part in self.parts:
            for column in part.columns:
                by_channel.setdefault(column.channel.key, []).append(part)
        for key, parts in by_channel.items():
            for a, b in itertools.pairwise(sorted(parts, key=lambda part: part.first_ns)):
                shared_s = (min(a.last_ns, b.last_ns) - b.first_ns) / 1e9
                if a.log is not b.log and shared_s > 1.5 * a.columns[0].channel.period_s:
                    raise DataError(
                        f"{a.log.path} and {b.log.path} both give {key.rpartition('/')[2]} for the "
                        f"same {shared_s:.0f} s",
                        f"if they are of two nodes, write n1={a.log.path} n2={b.log.path}; "
                        "if of two meters, rename the column in one",
                    )

    def entries(self) -> Iterator[Stream]:
        """Yield the journal's entry for each raw file."""
        # A channel that continues in another file is as simulated there.
        simulated = {c.channel.key for p in self.parts if p.log.simulated for c in p.columns}
        for part in sorted(self.parts, key=lambda part: part.first_ns):
            channels = [
                msgspec.structs.replace(c.channel, origin="simulated")
                if c.channel.key in simulated
                else c.channel
                for c in part.columns
            ]
            yield Stream(
                name=self._names[part.log.path],
                file=part.file,
                source=part.form.name,
                channels=channels,
                info={"imported_from": part.log.path.name},
            )
