"""From result directories, or plain tables, to a deposit. The same input gives the same bytes."""

from collections.abc import Sequence
from pathlib import Path

from harness.core.channel import weakest
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.files import FileKind, require_replaceable
from harness.core.notes import Note
from harness.core.progress import OnProgress, Progress, counter
from harness.core.recording import read_recording
from harness.core.remedies import command, option
from harness.core.scratch import scratch_folder
from harness.core.version import __version__
from harness.dataset.manifest import (
    CSV,
    MANIFEST,
    SOURCES,
    Baseline,
    DepositedRecording,
    Manifest,
    recordings_of,
)
from harness.dataset.metadata import TABLES
from harness.dataset.store import Dataset
from harness.publishing import seal, structure
from harness.publishing.about import About
from harness.publishing.baseline import BaselineChoice, fit_baseline
from harness.publishing.datasheet import write_datasheet
from harness.publishing.descriptors import Contents, write_descriptors
from harness.publishing.merge import Merged, build_tables, export_csv
from harness.publishing.plain_tables import GivenTables
from harness.publishing.privacy import Censor
from harness.publishing.recordings import GivenRecordings
from harness.publishing.results import Published

SIMULATED = "[SIMULATED] "


def write_deposit(
    directories: Sequence[Path],
    out: Path,
    about: About,
    *,
    allow_simulated: bool = False,
    csv: bool = False,
    baseline: BaselineChoice | None = None,
    progress: OnProgress | None = None,
) -> Published:
    """Write the folder `out` and the archive beside it. Neither appears unless both are whole."""
    out = out.resolve() if out.name in ("", "..") or out.is_symlink() else out
    archive = out.with_name(f"{out.name}.zip")
    taken = ConfigError(
        f"{out} already exists and is never overwritten", f"give another {option('out')}"
    )
    occupied = out.exists() and (not out.is_dir() or any(out.iterdir()))
    if occupied and not (out / structure.SUMS).is_file():
        raise taken
    given = _read(directories, about)
    for source, origin in given.origins.items():
        if origin == "simulated" and not allow_simulated:
            raise ConfigError(
                f"{given.paths[source]} holds simulated readings, which say nothing about real "
                "hardware",
                f"{option('allow-simulated', True)} publishes them, named as such",
            )
    origin, censor = weakest(given.origins.values()), given.censor
    if any(map(censor.is_forbidden, about.texts)):
        raise ConfigError(
            f"your title or description holds a password, or a word of {option('redact')}",
            "take it out: your own words are published as they stand",
        )
    title = SIMULATED + about.title if origin == "simulated" else about.title

    with scratch_folder(out) as scratch:
        folder = scratch / "deposit"
        sources = []
        count = counter(progress, "Copying the recordings")
        for source in given.paths:
            options = given.write_public(source, folder / SOURCES / source)
            sources.append(DepositedRecording(name=source, options=options))
            count(len(sources), len(given.paths))
        if progress:
            progress(Progress("Building the tables"))
        try:
            merged = build_tables(folder, sources, title, folder, scratch)
        except (ConfigError, DataError) as error:
            commands = ", ".join(command("dataset", p) for p in directories if p.is_dir())
            reason = str(error).replace(f"{folder}/", "")
            remedy = commands and f"see {commands}"
            raise DataError(f"the tables cannot be built ({reason})", remedy) from None
        _check_described(about, merged)
        if csv:
            for table in TABLES:
                export_csv(folder, table, folder / CSV / f"{table}.csv")
        scores, notes = _fit(merged.dataset, baseline, progress) if baseline else (None, [])
        manifest = Manifest(
            version=__version__,
            code_sha256=structure.code_sha256(),
            title=title,
            origin=origin,
            sources=sources,
            baseline=scores,
        )
        sums = _describe_and_seal(
            folder, about, manifest, merged, packed := scratch / "deposit.zip"
        )

        # The same deposit again is no loss, and lets a failed upload be repeated.
        if occupied and not _same(folder, out, [*sums, structure.SUMS]):
            raise taken
        same = FileKind("this archive", lambda file: seal.digest(file) == seal.digest(packed))
        require_replaceable(archive, same)
        if not occupied:
            _move(folder, out)
        packed.replace(archive)
    if any(map(censor.is_private, about.texts)):
        notes.append(Note("private_word_in_about"))
    return Published(
        directory=out,
        sha256=seal.digest(out / structure.SUMS),
        dataset=Dataset(out, merged.dataset.metadata),
        archive=archive,
        manifest=manifest,
        sources=given.paths,
        aliases={source: dict(sorted(found.items())) for source, found in given.aliases.items()},
        names=_public_names(censor),
        withheld=sorted(censor.withheld),
        notes=[*given.notes, *merged.differences, *notes],
    )


def _public_names(censor: Censor) -> dict[str, list[str]]:
    kinds = {kind: kind for kind in ("workload", "phase", "channel")}
    kinds["parameter or metric"] = "column"
    if censor.published("status"):
        kinds["status"] = "status"
    return {title: sorted(censor.published(kind).values()) for title, kind in kinds.items()}


def _check_described(about: About, merged: Merged) -> None:
    known = {name for columns in merged.dataset.metadata.columns.values() for name in columns}
    for name in sorted(about.columns.keys() - known):
        raise ConfigError(f"columns: the deposit has no column {name!r}", suggest(name, known))


def _fit(
    dataset: Dataset, choice: BaselineChoice, progress: OnProgress | None
) -> tuple[Baseline | None, list[Note]]:
    """Fit the baseline. Data that suits no model is still published, unless one was asked for."""
    try:
        return fit_baseline(dataset, dataset.path / structure.MODEL, choice, progress), []
    except DataError as error:
        problem = error.problem.replace(str(dataset.path), "the deposit")
        refusal = DataError(problem, error.remedy)
        if choice != BaselineChoice():
            raise refusal from None
        return None, [Note("no_model_published", {"error": str(refusal)}, level="info")]


def _describe_and_seal(
    folder: Path, about: About, manifest: Manifest, merged: Merged, archive: Path
) -> dict[str, str]:
    """Write the metadata, the data sheet, the sums and the archive. Return the sums."""
    structure.write_json(folder / MANIFEST, manifest)
    sums = seal.digests(folder, seal.files_in(folder))
    public = {s: read_recording(path) for s, path in recordings_of(folder).items()}
    contents = Contents(folder, about, manifest, merged, public, sums)
    write_descriptors(contents)
    write_datasheet(contents)
    sums = sums | seal.digests(folder, set(seal.files_in(folder)) - set(sums))
    seal.write_sums(folder, sums)
    seal.write_archive(folder, contents.name, archive)
    return sums


def _move(folder: Path, out: Path) -> None:
    """An empty `out` may be someone's working directory or a mount, so it is filled."""
    if not out.exists():
        folder.rename(out)
        return
    for path in sorted(folder.iterdir(), key=lambda path: path.name == structure.SUMS):
        path.rename(out / path.name)


def _same(folder: Path, other: Path, names: list[str]) -> bool:
    present = all((other / name).is_file() for name in names)
    return present and seal.digests(folder, names) == seal.digests(other, names)


def _read(paths: Sequence[Path], about: About) -> GivenRecordings | GivenTables:
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist", "give a result directory or a table")
    files = [path for path in paths if not path.is_dir()]
    if files and len(files) < len(paths):
        raise ConfigError(
            f"the plain table {files[0]} cannot share a deposit with a result directory",
            f"publish it apart, or, if it has times, use {command('import', files[0])} first",
        )
    return GivenTables(files, about) if files else GivenRecordings(paths, about)
