"""Importing other tools' logs."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from harness.api.arguments import as_list, one_name
from harness.api.dataset_options import DatasetOptions, parse_options
from harness.api.finish import Finished, finish
from harness.api.paths import PathName, as_path, as_paths
from harness.core.config import seconds
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.files import PACKAGE, file_errors, result_directory
from harness.core.progress import OnProgress, Progress
from harness.core.remedies import command, option
from harness.importers.log import ImportOptions
from harness.importers.recording import LogFile, write_recording
from harness.tables.headers import unit_named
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
    time: str | None = None,
    dates: str | None = None,
    start: str | float | datetime | None = None,
    period: str | float | None = None,
    progress: OnProgress | None = None,
    **options: Unpack[DatasetOptions],
) -> Finished:
    """Turn other tools' logs into a recording, a dataset and a report.

    A file that is given as text may be `NODE=FILE`, or `example:h100`. `unit` gives the units of
    columns, as `{"PSU*_Power": "uW"}` or `"PSU*_Power=uW"`.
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
    settings = ImportOptions(
        power=tuple(chosen.power or (EXAMPLES[name][1] for name in examples)),
        units=_units(unit),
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
    directory = result_directory(directory, f"import-{stem}")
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
        error.remedy = f"{error.remedy}; {go_on}" if error.remedy else go_on
        error.args = (error.problem, error.remedy)
        raise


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
    if named and not path.exists():
        return [LogFile(Path(named[2]), named[1])]
    return [LogFile(path)]


def _units(given: Mapping[str, str] | str | Sequence[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        given = [f"{column}={unit}" for column, unit in given.items()]
    units = {}
    for text in (one_name(item, "unit") for item in as_list(given)):
        column, _, unit = text.rpartition("=")
        if not column or unit_named(unit) is None:
            raise ConfigError(
                f"{option('unit', text)} is not understood",
                "write COLUMN=UNIT, with a unit such as "
                "W, mW, uW, kW, J, Wh, kWh, A, mA, V, mV, C or millicelsius",
            )
        units[column] = unit
    return units


def _period_s(period: str | float) -> float:
    if not 0 < (period_s := seconds(period)) <= 86_400:
        raise ConfigError(f"{option('period', period)} must be above 0 and at most a day")
    return period_s
