"""Checking a deposit: its sums, its schema, and that its raw streams give its tables."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.core.calls import is_out_of_memory
from harness.core.errors import ConfigError, DataError, HarnessError
from harness.core.notes import Note
from harness.core.progress import OnProgress, Progress
from harness.core.recording import read_recording
from harness.core.remedies import command, option
from harness.core.version import __version__
from harness.dataset.manifest import (
    CSV,
    MANIFEST,
    Manifest,
    read_manifest,
    read_small,
    recordings_of,
)
from harness.dataset.metadata import (
    DIRECTORY,
    FORMAT,
    METADATA,
    RUN_FLAGS,
    TABLES,
    Column,
    Metadata,
)
from harness.dataset.store import read_metadata
from harness.publishing import seal, structure
from harness.publishing.baseline import check_model, check_refit
from harness.publishing.descriptors import TYPES, table_fields
from harness.publishing.merge import batches, build_tables, export_csv, table_file
from harness.publishing.results import Verification
from harness.publishing.seal import DamagedError
from harness.tables.arrow_files import arrow_source

# Another machine's libraries round differently. A meter's own step is a thousand times larger.
TOLERANCE = 1e-6
TIME_TOLERANCE_S = 1e-5
REPORT = "report.html"
REQUIRED = (
    *(MANIFEST, structure.README, structure.DATAPACKAGE, structure.CROISSANT),
    *(structure.CITATION, structure.ZENODO, f"{DIRECTORY}/{METADATA}"),
    *(f"{DIRECTORY}/{table}.parquet" for table in TABLES),
)
Check = Callable[[], Iterable[str]]


class _Schema(msgspec.Struct):
    fields: list[dict[str, object]]


class _Resource(msgspec.Struct):
    path: str
    hash: str
    schema: _Schema | None = None


class _Package(msgspec.Struct):
    resources: list[_Resource]


def check_deposit(
    path: Path, out: Path | None, *, retrain: bool, progress: OnProgress | None
) -> Verification:
    """Check a deposit's folder or archive without changing it. `out` keeps the rebuilt tables.

    What the deposit states of itself must hold exactly. What is computed anew must match too if
    this release wrote the deposit; otherwise a mismatch is a difference, and not a problem.
    """
    if out is not None and out.resolve().is_relative_to(path.resolve()):
        raise ConfigError(
            f"{option('out', str(out))} lies in the deposit, which must not change", "give another"
        )
    result = Verification(path, out, retrain)
    with tempfile.TemporaryDirectory(prefix="harness-verify-") as name:
        scratch = Path(name)
        try:
            folder = _open(path, scratch, result)
            sums = _check_sums(folder, result)
        except DamagedError as error:
            result.problems.append(str(error))
        if result.problems:
            return result
        result.passed.append("sums")
        manifest = result.manifest = read_manifest(folder)
        checks: dict[str, tuple[Check, Check]] = {
            "schema": (lambda: _schema(folder, manifest, sums), tuple),
            "tables": (
                lambda: _stored_tables(folder, scratch),
                lambda: _rebuilt_tables(folder, manifest, out or scratch / "rebuilt", scratch),
            ),
        }
        if manifest.baseline or structure.MODEL in sums:
            checks["model"] = (
                lambda: check_model(folder, manifest),
                lambda: check_refit(folder, manifest, progress) if retrain else (),
            )
        is_ours = manifest.code_sha256 == structure.code_sha256()
        for title, (stated, computed) in checks.items():
            if progress:
                progress(Progress(f"Checking the {title}"))
            mismatches = _findings(computed, folder)
            (result.problems if is_ours else result.differences).extend(mismatches)
            result.problems += [f for f in _findings(stated, folder) if f not in result.problems]
            if result.problems:
                break
            if not mismatches:
                result.passed.append(title)
        if result.differences and not result.problems:
            result.notes += _release_notes(folder, manifest)
    return result


def _findings(check: Check, folder: Path) -> list[str]:
    found: list[str] = []
    try:
        found.extend(check())
    except (HarnessError, pa.ArrowException, UnicodeDecodeError) as error:
        if is_out_of_memory(error):  # which is no damage
            raise
        found.append(str(error).replace(f"{folder}/", ""))
    return found


def _release_notes(folder: Path, manifest: Manifest) -> Iterator[Note]:
    yield Note("deposit_of_another_release", {"theirs": manifest.version, "ours": __version__})
    if read_metadata(folder).format < FORMAT:
        yield Note("deposit_of_format_1")


def _open(path: Path, scratch: Path, result: Verification) -> Path:
    folder = path
    if path.is_file() and path.suffix.lower() == ".zip":
        if not seal.unpack(path, folder := scratch / "deposit"):
            result.notes.append(Note("archive_repacked"))
    elif not path.is_dir():
        why = "is neither a folder nor a .zip file" if path.exists() else "does not exist"
        raise DataError(f"{path} {why}", f"give what {command('publish')} wrote")
    if not any((folder / name).exists() for name in (structure.SUMS, MANIFEST)):
        raise DataError(
            f"{path} is not a deposit: it has no {structure.SUMS}", f"see {command('publish')}"
        )
    return folder


def _check_sums(folder: Path, result: Verification) -> dict[str, str]:
    present = set(seal.files_in(folder))
    if structure.SUMS not in present:
        raise DamagedError(f"{structure.SUMS} is missing")
    sums = seal.read_sums(folder)
    result.files, result.sha256 = len(sums), seal.digest(folder / structure.SUMS)
    found = seal.digests(folder, present & set(sums))
    added = present - {*sums, structure.SUMS}
    if REPORT in added:
        result.notes.append(Note("report_not_checked"))
    result.problems += [f"{name} has changed" for name in found if found[name] != sums[name]]
    result.problems += [f"{name} is missing" for name in sorted({*sums, *REQUIRED} - present)]
    result.problems += [f"{name} was added" for name in sorted(added - {REPORT})]
    return sums


def _schema(folder: Path, manifest: Manifest, sums: dict[str, str]) -> Iterator[str]:
    try:
        package = msgspec.json.decode(read_small(folder / structure.DATAPACKAGE), type=_Package)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DataError(f"{structure.DATAPACKAGE} is damaged") from error
    resources = {resource.path: resource for resource in package.resources}
    for path in sorted({*resources, *(name for name in sums if "/" in name)}):
        if path not in resources or resources[path].hash != f"sha256:{sums.get(path)}":
            yield f"{structure.DATAPACKAGE} and {structure.SUMS} disagree on {path}"
    read_small(folder / DIRECTORY / METADATA)
    metadata = read_metadata(folder)
    if metadata.origin != manifest.origin:
        yield f"{MANIFEST} calls {metadata.origin} data {manifest.origin}"
    for table in TABLES:
        path, columns = f"{DIRECTORY}/{table}.parquet", metadata.columns.get(table, {})
        schema = pq.read_schema(arrow_source(folder / path))
        declared = resources[path].schema if path in resources else None
        if schema.names != list(columns) or not set(schema.types) <= set(TYPES):
            yield f"{path} does not have the columns that {METADATA} declares"
        elif declared is None or _essence(declared.fields) != _essence(
            table_fields(folder / path, columns, metadata.origin)
        ):
            yield f"{path} does not have the columns that {structure.DATAPACKAGE} declares"


def _essence(fields: Sequence[Mapping[str, object]]) -> list[list[object]]:
    return [[field.get(key) for key in ("name", "type", "unit", "origin")] for field in fields]


def _stored_tables(folder: Path, scratch: Path) -> Iterator[str]:
    """Check what holds under any release: the journals open, and each CSV file is its table."""
    for source in recordings_of(folder).values():
        read_recording(source)
    for table in TABLES:
        if (copy := folder / CSV / f"{table}.csv").exists():
            export_csv(folder, table, scratch / f"{table}.csv")
            if seal.digest(copy) != seal.digest(scratch / f"{table}.csv"):
                yield f"{CSV}/{table}.csv is not the same table as {table}.parquet"


def _rebuilt_tables(folder: Path, manifest: Manifest, out: Path, scratch: Path) -> Iterator[str]:
    rebuilt = build_tables(folder, manifest.sources, manifest.title, out, scratch).dataset.metadata
    stated = read_metadata(folder)
    if manifest.code_sha256 != structure.code_sha256():
        rebuilt = _without_later_flags(rebuilt, stated)
    yield from _metadata(stated, rebuilt)
    for table in TABLES:
        published, own = table_file(folder, table), table_file(out, table)
        if seal.digest(published) != seal.digest(own):
            for difference in _differences(published, own, rebuilt.columns[table]):
                yield f"{DIRECTORY}/{table}.parquet is not what the raw streams give: {difference}"


def _without_later_flags(rebuilt: Metadata, published: Metadata) -> Metadata:
    """Leave out the flags that the deposit's release did not write, which change no number."""
    later = set(RUN_FLAGS) - set(published.columns.get("samples", {}))
    samples = {name: c for name, c in rebuilt.columns["samples"].items() if name not in later}
    return msgspec.structs.replace(rebuilt, columns=rebuilt.columns | {"samples": samples})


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
    """Yield how two tables differ: in shape, and at the first row of each column that does."""
    theirs, ours = (
        pq.read_metadata(arrow_source(published)),
        pq.read_metadata(arrow_source(rebuilt)),
    )
    if theirs.num_rows != ours.num_rows:
        yield f"it has {theirs.num_rows} rows in place of {ours.num_rows}"
        return
    if _unpacked_bytes(theirs) > max(seal.SMALL_BYTES, 4 * _unpacked_bytes(ours)):
        yield "it holds far more data"
        return
    stated, own = pq.read_schema(arrow_source(published)), pq.read_schema(arrow_source(rebuilt))
    own = pa.schema(field for field in own if field.name in columns)
    shared = [field.name for field in own if field in stated]
    if not stated.equals(own):
        others = [name for name in dict.fromkeys([*stated.names, *own.names]) if name not in shared]
        yield f"its columns differ ({', '.join(others)[:200] or 'in their order'})"
    offset, left = 0, list(shared)
    for a, b in itertools.zip_longest(batches(published, shared), batches(rebuilt, shared)):
        if a is None or b is None or len(a) != len(b):
            yield "it does not have the rows that it declares"
            return
        for name in list(left):
            if (row := _first_difference(a[name], b[name], columns[name])) is not None:
                left.remove(name)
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
