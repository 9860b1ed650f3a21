"""Checking a deposit: its sums, its schema, and that its raw streams give its tables."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness import __version__
from harness.core.errors import ConfigError, DataError, HarnessError
from harness.dataset.publish import layout, seal
from harness.dataset.publish.descriptors import TYPES, table_fields
from harness.dataset.publish.layout import Manifest
from harness.dataset.publish.merge import batches, build_tables, export_csv, table_file
from harness.dataset.publish.seal import DamagedError
from harness.dataset.tables import DIRECTORY, METADATA, TABLES, Column, Metadata, load

# Another machine's libraries round differently. A meter's own step is a thousand times larger.
TOLERANCE = 1e-6
TIME_TOLERANCE_S = 1e-5
REPORT = "report.html"
REQUIRED = (
    *(layout.MANIFEST, layout.README, layout.DATAPACKAGE, layout.CROISSANT, layout.CITATION),
    *(layout.ZENODO, f"{DIRECTORY}/{METADATA}", *(f"{DIRECTORY}/{t}.parquet" for t in TABLES)),
)
ModelCheck = Callable[[Path, Manifest], Iterable[str]]
"""Given a deposit's folder, yields what is wrong with its model."""


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    """Of `sums`, `schema`, `tables` and `model`. One that fails ends the checking."""
    files: int = 0
    manifest: Manifest | None = None
    sha256: str | None = None
    """Of the file of sums, and so of the whole deposit."""


class _Schema(msgspec.Struct):
    fields: list[dict[str, Any]]


class _Resource(msgspec.Struct):
    path: str
    hash: str
    schema: _Schema | None = None


class _Package(msgspec.Struct):
    resources: list[_Resource]


def verify(path: Path, out: Path | None = None, check_model: ModelCheck | None = None) -> Verdict:
    """Check a deposit's folder or archive without changing it. `out` keeps the rebuilt tables."""
    if out is not None and out.resolve().is_relative_to(path.resolve()):
        raise ConfigError(f"--out {out} lies in the deposit, which must not change; give another")
    verdict = Verdict()
    with tempfile.TemporaryDirectory(prefix="harness-verify-") as name:
        scratch = Path(name)
        try:
            folder = _open(path, scratch, verdict)
            sums = _check_sums(folder, verdict)
        except DamagedError as error:
            verdict.problems.append(str(error))
        if verdict.problems:
            return verdict
        verdict.passed.append("sums")
        manifest = verdict.manifest = layout.read_manifest(folder)
        checks: dict[str, Callable[[], Iterable[str]]] = {
            "schema": lambda: _schema(folder, manifest, sums),
            "tables": lambda: _tables(folder, manifest, out or scratch / "rebuilt", scratch),
        }
        if check_model and (manifest.baseline or layout.MODEL in sums):
            checks["model"] = lambda: check_model(folder, manifest)
        for title, check in checks.items():
            try:
                verdict.problems += check()
            except (HarnessError, pa.ArrowException, UnicodeDecodeError) as error:
                verdict.problems.append(str(error).replace(f"{folder}/", ""))
            if verdict.problems:
                if manifest.version != __version__:
                    verdict.notes.append(
                        f"The sums match. harness {manifest.version} wrote this deposit, and "
                        f"this is {__version__}, which may compute otherwise: try that release."
                    )
                break
            verdict.passed.append(title)
    return verdict


def _open(path: Path, scratch: Path, verdict: Verdict) -> Path:
    folder = path
    if path.is_file() and path.suffix.lower() == ".zip":
        if not seal.unpack(path, folder := scratch / "deposit"):
            verdict.notes.append("The archive was packed anew, so only its files are checked.")
    elif not path.is_dir():
        why = "is neither a folder nor a .zip file" if path.exists() else "does not exist"
        raise DataError(f"{path} {why}; give what `harness publish` wrote")
    if not any((folder / name).exists() for name in (layout.SUMS, layout.MANIFEST)):
        raise DataError(f"{path} is not a deposit: it has no {layout.SUMS}; see `harness publish`")
    return folder


def _check_sums(folder: Path, verdict: Verdict) -> dict[str, str]:
    present = set(seal.files_in(folder))
    if layout.SUMS not in present:
        raise DamagedError(f"{layout.SUMS} is missing")
    sums = seal.read_sums(folder)
    verdict.files, verdict.sha256 = len(sums), seal.digest(folder / layout.SUMS)
    found = seal.digests(folder, present & set(sums))
    added = present - {*sums, layout.SUMS}
    if REPORT in added:
        verdict.notes.append(f"{REPORT} is not part of the deposit, and was not checked.")
    verdict.problems += [f"{name} has changed" for name in found if found[name] != sums[name]]
    verdict.problems += [f"{name} is missing" for name in sorted({*sums, *REQUIRED} - present)]
    verdict.problems += [f"{name} was added" for name in sorted(added - {REPORT})]
    return sums


def _schema(folder: Path, manifest: Manifest, sums: dict[str, str]) -> Iterator[str]:
    try:
        package = msgspec.json.decode(layout.read_small(folder / layout.DATAPACKAGE), type=_Package)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"{layout.DATAPACKAGE} is damaged: {error}") from None
    resources = {resource.path: resource for resource in package.resources}
    for path in sorted({*resources, *(name for name in sums if "/" in name)}):
        if path not in resources or resources[path].hash != f"sha256:{sums.get(path)}":
            yield f"{layout.DATAPACKAGE} and {layout.SUMS} disagree on {path}"
    layout.read_small(folder / DIRECTORY / METADATA)
    metadata = load(folder).metadata
    if metadata.origin != manifest.origin:
        yield f"{layout.MANIFEST} calls {metadata.origin} data {manifest.origin}"
    for table in TABLES:
        path, columns = f"{DIRECTORY}/{table}.parquet", metadata.columns.get(table, {})
        schema = pq.read_schema(folder / path)
        declared = resources[path].schema if path in resources else None
        if schema.names != list(columns) or not set(schema.types) <= set(TYPES):
            yield f"{path} does not have the columns that {METADATA} declares"
        elif declared is None or _essence(declared.fields) != _essence(
            table_fields(folder / path, columns, metadata.origin)
        ):
            yield f"{path} does not have the columns that {layout.DATAPACKAGE} declares"


def _essence(fields: list[dict[str, Any]]) -> list[list[object]]:
    return [[field.get(key) for key in ("name", "type", "unit", "origin")] for field in fields]


def _tables(folder: Path, manifest: Manifest, out: Path, scratch: Path) -> Iterator[str]:
    rebuilt = build_tables(folder, manifest.sources, manifest.title, out, scratch).dataset.metadata
    yield from _metadata(load(folder).metadata, rebuilt)
    for table in TABLES:
        published, own = table_file(folder, table), table_file(out, table)
        if seal.digest(published) != seal.digest(own):
            for difference in _differences(published, own, rebuilt.columns[table]):
                yield f"{DIRECTORY}/{table}.parquet is not what the raw streams give: {difference}"
                return
        if (copy := folder / layout.CSV / f"{table}.csv").exists():
            export_csv(folder, table, scratch / "table.csv")
            if seal.digest(copy) != seal.digest(scratch / "table.csv"):
                yield f"{layout.CSV}/{table}.csv is not the same table as {table}.parquet"


def _metadata(published: Metadata, rebuilt: Metadata) -> Iterator[str]:
    def declared(metadata: Metadata) -> dict[str, object]:
        columns = [
            (table, name, column.unit, column.role, column.origin)
            for table, found in metadata.columns.items()
            for name, column in found.items()
        ]
        fits = [(fit.node, fit.channel, fit.method) for fit in metadata.alignment]
        return {"origin": metadata.origin, "rows": metadata.rows, "columns": columns, "fits": fits}

    theirs, ours = declared(published), declared(rebuilt)
    wrong = [what for what in ours if theirs[what] != ours[what]]
    if not wrong and not all(
        math.isclose(a.lag_s, b.lag_s, rel_tol=0, abs_tol=1e-3)
        and math.isclose(a.window_s, b.window_s, rel_tol=0, abs_tol=1e-3)
        for a, b in zip(published.alignment, rebuilt.alignment, strict=True)
    ):
        wrong = ["lags or windows"]
    for what in wrong:
        yield f"{DIRECTORY}/{METADATA} does not state the {what} that the raw streams give"


def _differences(published: Path, rebuilt: Path, columns: dict[str, Column]) -> Iterator[str]:
    theirs, ours = pq.read_metadata(published), pq.read_metadata(rebuilt)
    if theirs.num_rows != ours.num_rows:
        yield f"it has {theirs.num_rows} rows in place of {ours.num_rows}"
    elif not pq.read_schema(published).equals(pq.read_schema(rebuilt)):
        yield "its columns differ"
    elif _unpacked_bytes(theirs) > max(seal.SMALL_BYTES, 4 * _unpacked_bytes(ours)):
        yield "it holds far more data"
    else:
        offset = 0
        for a, b in itertools.zip_longest(batches(published), batches(rebuilt)):
            if a is None or b is None or len(a) != len(b):
                yield "it does not have the rows that it declares"
                return
            for name, column in columns.items():
                if (row := _first_difference(a[name], b[name], column)) is not None:
                    values = f"{a[name][row].as_py()!r:.80} in place of {b[name][row].as_py()!r}"
                    yield f"row {offset + row + 1} has {name} = {values}"
            offset += len(a)


def _unpacked_bytes(metadata: pq.FileMetaData) -> int:
    return sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))


def _first_difference(a: pa.ChunkedArray, b: pa.ChunkedArray, column: Column) -> int | None:
    if pa.types.is_floating(b.type):
        theirs, ours = a.to_numpy(), b.to_numpy()
        if column.role == "label":
            same = np.isclose(theirs, ours, rtol=0, atol=TIME_TOLERANCE_S, equal_nan=True)
        else:
            # A small difference of large numbers carries the rounding of the large ones.
            scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
            same = np.isclose(theirs, ours, TOLERANCE, TOLERANCE * scale, equal_nan=True)
    else:
        same = pc.coalesce(pc.equal(a, b), pc.and_(a.is_null(), b.is_null())).to_numpy()
    return None if same.all() else int(np.argmin(same))
