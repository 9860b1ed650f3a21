"""Importing other tools' logs."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Unpack, get_args

from msgspec.structs import replace

from harness.api.arguments import as_list, one_name
from harness.api.dataset_options import DatasetOptions, parse_options
from harness.api.finish import Finished, finish
from harness.api.paths import PathName, as_path, as_paths
from harness.api.reports import REPORT
from harness.core.calls import hold
from harness.core.config import seconds
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.files import PACKAGE, file_errors, result_directory
from harness.core.progress import OnProgress, Progress
from harness.core.recording import JOURNAL, RAW, read_recording
from harness.core.remedies import command, option
from harness.core.scratch import in_use, is_scratch, locked_folder
from harness.importers.energy import EnergyKind
from harness.importers.folders import runs_in
from harness.importers.log import ImportOptions
from harness.importers.recording import LogFile, write_recording
from harness.importers.streams import MAX_CHANNELS
from harness.tables.headers import unit_given
from harness.tables.times import find_zone, moment_ns

# An example's files, and its target.
EXAMPLES = {"h100": ("*_*.csv*", "power_avg_w")}
_EXAMPLE = "example:"


@file_errors()
def import_logs(
    files: PathName | Sequence[PathName],
    *,
    out: PathName | None = None,
    events: PathName | Sequence[PathName] = (),
    timezone: str | None = None,
    unit: Mapping[str, str] | str | Sequence[str] = (),
    energy: Mapping[str, str] | str | Sequence[str] = (),
    series: int | str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    time: str | None = None,
    dates: str | None = None,
    start: str | float | datetime | None = None,
    period: str | float | None = None,
    progress: OnProgress | None = None,
    **options: Unpack[DatasetOptions],
) -> Finished:
    """Turn other tools' logs into a recording, a dataset and a report.

    A file that is given as text may be `NODE=FILE`, or `example:h100`. `unit` gives the units of
    columns, as `{"PSU*_Power": "uW"}` or `"PSU*_Power=uW"`, and `energy` likewise `counter` or
    `interval`. `series` names the columns that part rows into series, or counts the series that
    take turns. `columns` are the names for a log with no header. A folder holds a log for each run.
    """
    names = as_list(files)
    logs = [log for name in names for log in _logs(name)]
    if not logs:
        raise ConfigError("there is no log to import", "give one file or more")
    examples = list(filter(None, map(_example, names)))
    chosen = parse_options(options)
    zone = find_zone(one_name(timezone, "timezone")) if timezone else None
    if dates not in (None, "dmy", "mdy"):
        raise ConfigError(f"{option('dates', dates)} is not understood", "give dmy or mdy")
    keys, turns = _series(series)
    settings = ImportOptions(
        power=tuple(chosen.power or (EXAMPLES[name][1] for name in examples)),
        units=_units(unit),
        energy=_energy_kinds(energy),
        series=keys,
        turns=turns,
        columns=_names(columns, "columns"),
        zone=zone,
        day_first=None if dates is None else dates == "dmy",
        time_column=None if time is None else one_name(time, "time"),
        start_ns=None if start is None else moment_ns(str(start), zone),
        period_s=None if period is None else _period_s(period),
    )
    directory = None if out is None else as_path(out, "out")
    title = "+".join(examples)
    if not title and directory and len(logs) > 1:
        title = directory.name  # not the files' own folder, which may be a person's home
    stem = title or logs[0].path.name.partition(".")[0]
    unfinished = directory if directory and _is_unfinished(directory) else None
    directory = unfinished or result_directory(directory, f"import-{stem}")
    if unfinished and not hold(locked_folder(unfinished)):
        raise in_use(unfinished)
    # The recording's header names the target, whichever way `power` spelt it.
    chosen = replace(chosen, power=[])
    if progress:
        progress(Progress("Reading the logs"))
    write_recording(logs, directory, settings, as_paths(events, "events"), title, chosen)
    try:
        return finish(directory, train=False, options=chosen, progress=progress)
    except (ConfigError, DataError) as error:
        # The same error goes on, since one of an unaligned meter carries the result.
        go_on = (
            f"the logs are imported, in {directory}, so go on with "
            f"{command('dataset', directory)} and the option that you choose"
        )
        if isinstance(error.__cause__, OSError | MemoryError):
            go_on = f"the same import into {directory} then goes on"
        error.remedy = f"{error.remedy}; {go_on}" if error.remedy else go_on
        error.args = (error.problem, error.remedy)
        raise


def _is_unfinished(directory: Path) -> bool:
    """Return whether an import has put its raw files here and then stopped, as when killed."""
    if (directory / JOURNAL).is_file():
        is_import = read_recording(directory).header.kind == "import"
        return is_import and not (directory / REPORT).exists()
    return (directory / RAW).is_dir() and any(map(is_scratch, directory.iterdir()))


def _example(name: object) -> str | None:
    if not (isinstance(name, str) and name.startswith(_EXAMPLE)):
        return None
    if (example := name.removeprefix(_EXAMPLE)) not in EXAMPLES:
        raise ConfigError(f"there is no example {example!r}", suggest(example, EXAMPLES))
    return example


def _logs(name: object) -> list[LogFile]:
    if example := _example(name):
        paths = (PACKAGE / "examples" / example).glob(EXAMPLES[example][0])
        return [LogFile(path) for path in sorted(paths)]
    path = as_path(name, "files")
    named = isinstance(name, str) and re.fullmatch(r"([\w.-]+)=(.+)", name)
    node = None
    if named and not path.exists():
        node, path = named[1], Path(named[2])
    if path.is_dir():
        return [LogFile(file, node, run) for file, run in runs_in(path)]
    return [LogFile(path, node)]


def _pairs(given: Mapping[str, str] | str | Sequence[str], name: str) -> dict[str, str]:
    """Read `COLUMN=WORD`. The column is empty where there is no `=`."""
    if isinstance(given, Mapping):
        given = [f"{column}={word}" for column, word in given.items()]
    texts = (one_name(item, name).rpartition("=") for item in as_list(given))
    return {column: word for column, _, word in texts}


def _units(given: Mapping[str, str] | str | Sequence[str]) -> dict[str, str]:
    units = _pairs(given, "unit")
    for column, unit in units.items():
        if not column or unit_given(unit) is None:
            raise ConfigError(
                f"{option('unit', f'{column}={unit}'.lstrip('='))} is not understood",
                "write COLUMN=UNIT, with a unit such as W, mW, uW, kW, '0.1 W', BTU/h, "
                "J, uJ, Wh, kWh, A, mA, V, mV, C, F, K or millicelsius",
            )
    return units


def _energy_kinds(given: Mapping[str, str] | str | Sequence[str]) -> dict[str, EnergyKind]:
    known: dict[str, EnergyKind] = {kind: kind for kind in get_args(EnergyKind)}
    kinds = _pairs(given, "energy")
    for kind in kinds.values():
        if kind not in known:
            raise ConfigError(
                f"{option('energy', kind)} is not understood",
                "write COLUMN=counter or COLUMN=interval",
            )
    return {column or "*": known[kind] for column, kind in kinds.items()}


def _names(given: str | Sequence[str], name: str) -> tuple[str, ...]:
    texts = (one_name(item, name) for item in as_list(given))
    return tuple(word.strip() for text in texts for word in text.split(","))


def _series(given: int | str | Sequence[str]) -> tuple[tuple[str, ...], int | None]:
    """Return the columns that part series, and how many series take turns."""
    words = _names(str(given) if isinstance(given, int) else given, "series")
    counts = [int(word) for word in words if word.isdecimal()]
    if len(counts) > 1 or not all(0 < count <= MAX_CHANNELS for count in counts):
        raise ConfigError(f"{option('series')} takes columns, and one count from 1 up")
    return tuple(word for word in words if not word.isdecimal()), next(iter(counts), None)


def _period_s(period: str | float) -> float:
    if not 0 < (period_s := seconds(period)) <= 86_400:
        raise ConfigError(f"{option('period', period)} must be above 0 and at most a day")
    return period_s
