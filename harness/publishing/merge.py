"""A deposit's tables, from its recordings. Publishing and verifying both build them here."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from harness.core.channel import weakest
from harness.core.notes import Note
from harness.dataset.build import build_dataset
from harness.dataset.columns import unused
from harness.dataset.manifest import SOURCES, TABLE_FILE, DepositedRecording
from harness.dataset.metadata import (
    DIRECTORY,
    METADATA,
    TABLE,
    TABLES,
    ChannelSummary,
    Column,
    Metadata,
)
from harness.dataset.store import Dataset
from harness.models.inputs.table_dataset import table_dataset
from harness.publishing.split import AS_GIVEN, SPLIT, Split, choose_split, split_tables
from harness.publishing.structure import write_json
from harness.tables.arrow_files import arrow_sink, arrow_source
from harness.tables.writing import write_csv

BATCH_CELLS = 2**23
ADDED = {
    "source": Column(role="label", meaning="The folder under sources/ that the row comes from"),
    SPLIT: Column(role="label", meaning="train or test in the fixed split; missing if in neither"),
}


@dataclass(frozen=True)
class Merged:
    """The joined tables, and the metadata of each source's own."""

    dataset: Dataset
    parts: dict[str, Metadata]
    split: Split
    differences: list[Note]
    """How the sources' `power_w` are not the same thing."""


def table_file(folder: Path, table: str) -> Path:
    """Return the path of one of a deposit's tables."""
    return folder / DIRECTORY / f"{table}.parquet"


def batches(file: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield a Parquet file's rows, a few megabytes at a time."""
    with pq.ParquetFile(arrow_source(file)) as parquet:
        rows = BATCH_CELLS // len(columns or parquet.schema_arrow)
        for batch in parquet.iter_batches(rows, columns=columns):
            yield pa.table(batch)


def export_csv(folder: Path, table: str, file: Path) -> None:
    """Write a table as CSV, a batch at a time."""
    parquet, piece = table_file(folder, table), file.with_suffix(".part")
    write_csv(pd.DataFrame(columns=pq.read_schema(arrow_source(parquet)).names), file)
    header_bytes = file.stat().st_size
    with file.open("ab") as out:
        for rows in batches(parquet):
            write_csv(rows.to_pandas(types_mapper=pd.ArrowDtype), piece)
            out.write(memoryview(piece.read_bytes())[header_bytes:])
            piece.unlink()


def build_tables(
    deposit: Path, sources: Sequence[DepositedRecording], title: str, out: Path, scratch: Path
) -> Merged:
    """Build each source's tables under `scratch`, and join them under `out`."""
    parts = {s.name: _build(deposit / SOURCES / s.name, s, scratch / s.name) for s in sources}
    about = {name: part.metadata for name, part in parts.items()}
    kinds = {found.kind for found in about.values()}
    variants = kinds <= {"variants", "tune"}
    split = split_tables(parts) if TABLE in kinds else choose_split(parts, variants=variants)
    (out / DIRECTORY).mkdir(parents=True, exist_ok=True)
    columns = {table: _join(table, parts, split, table_file(out, table)) for table in TABLES}
    every = about.values()
    differences = _differences(about)
    metadata = Metadata(
        title=title,
        kind="variants" if variants else min(kinds),
        origin=weakest(found.origin for found in every),
        main=next((found.main for found in every if found.main), None),
        reference=next((found.reference for found in every if found.reference), None),
        columns=columns,
        rows={table: sum(found.rows[table] for found in every) for table in TABLES},
        channels=_channels([channel for found in every for channel in found.channels]),
        alignment=[fit for found in every for fit in found.alignment],
        condemned=[stretch for found in every for stretch in found.condemned],
        feature_alignment=[fit for found in every for fit in found.feature_alignment],
        steps=" or ".join(dict.fromkeys(found.steps for found in every)),
        flagged=dict(sum((Counter(found.flagged) for found in every), Counter())),
        supplies={node: supply for found in every for node, supply in found.supplies.items()},
        options=sources[0].options,
        notes=[*differences, *_source_notes(about)],
    )
    write_json(out / DIRECTORY / METADATA, metadata)
    return Merged(Dataset(out, metadata), about, split, differences)


def _build(folder: Path, source: DepositedRecording, out: Path) -> Dataset:
    if source.is_table:
        return table_dataset(folder / TABLE_FILE, out)
    return build_dataset(folder, source.options, out=out)


def _join(table: str, parts: Mapping[str, Dataset], split: Split, file: Path) -> dict[str, Column]:
    columns, types, renames = _unite(table, parts, own_split=split.rule == AS_GIVEN)
    schema = pa.schema(types)
    with pq.ParquetWriter(
        arrow_sink(file),
        schema,
        compression="zstd",
        compression_level=1,
        store_schema=False,
        use_dictionary=[name for name in columns if name != "time_s"],
    ) as writer:
        for source, part in parts.items():
            first_row = 0
            for rows in batches(table_file(part.path, table)):
                own = {renames[source][name]: rows[name] for name in rows.column_names}
                sides = split.of(source, rows, first_row)
                own |= {"source": pa.repeat(source, len(rows)), SPLIT: sides}
                first_row += len(rows)
                arrays = [
                    own[name].cast(kind, safe=False)
                    if name in own
                    else _absent(columns[name], kind, len(rows))
                    for name, kind in types.items()
                ]
                writer.write_table(pa.table(arrays, schema=schema))
    return columns


def _absent(column: Column, kind: pa.DataType, count: int) -> pa.Array:
    return pa.repeat(False, count) if column.role == "flag" else pa.nulls(count, kind)


def _unite(
    table: str, parts: Mapping[str, Dataset], *, own_split: bool
) -> tuple[dict[str, Column], dict[str, pa.DataType], dict[str, dict[str, str]]]:
    """Return the joined columns, their types, and the name that each source's columns take."""
    alike: dict[str, list[Column]] = defaultdict(list)
    types: dict[str, set[pa.DataType]] = defaultdict(set)
    renames: dict[str, dict[str, str]] = {source: {} for source in parts}
    titles: dict[tuple[str, str, bool], str] = {}
    for source, part in parts.items():
        own = part.metadata.columns[table]
        for field in pq.read_schema(arrow_source(table_file(part.path, table))):
            column = own[field.name]
            if field.name == SPLIT and own_split:
                renames[source][SPLIT] = SPLIT
                continue
            # Values in two units, or a setting and a result, never share a column.
            key = (field.name, column.unit, column.role == "parameter")
            if key not in titles:
                taken = {*ADDED, *alike, *(set(own) - {field.name})}
                titles[key] = unused(field.name, taken, column.role)
            renames[source][field.name] = titles[key]
            alike[titles[key]].append(column)
            types[titles[key]].add(field.type)
    columns = {name: _described(found) for name, found in alike.items()} | ADDED
    return columns, {name: _widest(types[name]) for name in columns}, renames


def _described(found: list[Column]) -> Column:
    origins = [column.origin for column in found if column.origin]
    return replace(
        found[0],
        role="outcome" if any(c.role == "outcome" for c in found) else found[0].role,
        meaning=max((column.meaning for column in found), key=len),
        origin=weakest(origins) if origins else None,
        site="+".join(sorted({site for c in found for site in c.site.split("+") if site})),
    )


def _widest(types: set[pa.DataType]) -> pa.DataType:
    if len(types) == 1:
        return next(iter(types))
    return pa.float64() if types == {pa.int64(), pa.float64()} else pa.string()


def _channels(summaries: list[ChannelSummary]) -> list[ChannelSummary]:
    joined: dict[tuple[str, str, str], ChannelSummary] = {}
    for new in summaries:
        if (old := joined.setdefault(key := (new.node, new.name, new.unit), new)) is not new:
            count = old.samples + new.samples
            total = (old.mean or 0) * old.samples + (new.mean or 0) * new.samples
            joined[key] = replace(
                old,
                samples=count,
                mean=total / count if count else None,
                missing=old.missing + new.missing,
                target=old.target or new.target,
            )
    return list(joined.values())


def _source_notes(parts: Mapping[str, Metadata]) -> Iterator[Note]:
    for name, part in parts.items():
        for note in part.notes:
            named = Note("in_source", {"source": name, "note": note}, note.level)
            yield named if len(parts) > 1 else note


def _differences(parts: Mapping[str, Metadata]) -> list[Note]:
    aspects = {
        "sources_differ_in_site": {
            name: found.columns["samples"]["power_w"].site or "not stated"
            for name, found in parts.items()
            if found.kind != TABLE
        },
        "sources_differ_in_origin": {name: str(found.origin) for name, found in parts.items()},
        "sources_differ_in_steps": {name: found.steps for name, found in parts.items()},
    }
    return [
        Note(code, {"sources": [f"{name} ({value})" for name, value in values.items()]})
        for code, values in aspects.items()
        if len(set(values.values())) > 1
    ]
