"""`harness import`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from harness.cli.dataset import dataset_options
from harness.cli.labs import out_option
from harness.cli.output import emit, json_option
from harness.core.config import seconds
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.files import PACKAGE, result_directory
from harness.dataset.options import Options

if TYPE_CHECKING:
    from harness.importers.log import ImportOptions
    from harness.importers.recording import LogFile

# An example's files, and its target.
EXAMPLES = {"h100": ("*_*.csv*", "power_avg_w")}


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@out_option
@click.option(
    "--events",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="FILE",
    help="A table of start_s, end_s, workload, run and phase. May be repeated.",
)
@click.option("--timezone", metavar="ZONE", help="The zone of times that have none (default UTC).")
@click.option(
    "--unit",
    "units",
    multiple=True,
    metavar="COLUMN=UNIT",
    help="The unit of a column's values, as in 'PSU*_Power=uW'. May be repeated.",
)
@click.option("--time", "time_column", metavar="COLUMN", help="The column that holds the time.")
@click.option("--dates", type=click.Choice(["dmy", "mdy"]), help="How to read 01/02/2027.")
@click.option("--start", metavar="TIME", help="What time 0 stands for in a log with no dates.")
@click.option("--period", metavar="SECONDS", help="The step of a log with no times.")
@dataset_options
@json_option
def import_command(
    files: tuple[str, ...],
    out: Path | None,
    events: tuple[Path, ...],
    options: Options,
    **choices: Any,
) -> None:
    """Turn other tools' logs into a recording and a dataset.

    A FILE is any table with a time column, or a log of PTDaemon, MLPerf, yokotool, Watts Up?,
    ipmitool, turbostat, nvidia-smi, PMT, Kwollect, InfluxDB, perf stat -I or sadf -d.
    Write NODE=FILE to say which node a log is of. `example:h100` is a bundled recording.
    """
    from harness.cli.finish import finish
    from harness.importers.recording import write_recording

    sources = [source for file in files for source in _sources(file)]
    examples = [file[8:] for file in files if file.startswith("example:")]
    settings = _settings(tuple(options.power or (EXAMPLES[e][1] for e in examples)), **choices)
    # Not the files' own folder, which may be a person's home.
    title = "+".join(examples) or (out.name if out and sources[1:] else "")
    out = result_directory(out, f"import-{title or sources[0].path.name.partition('.')[0]}")
    # The recording's header names the target, whichever way --power spelt it.
    options = msgspec.structs.replace(options, power=[])
    write_recording(sources, out, settings, events, title, options)
    try:
        emit(finish(out, train=False, options=options))
    except (ConfigError, DataError) as error:
        raise type(error)(
            f"{error}\nThe logs are imported, in {out}; go on with `harness dataset {out}` "
            "and the option that you choose"
        ) from None


def _sources(argument: str) -> list[LogFile]:
    from harness.importers.recording import LogFile

    if argument.startswith("example:"):
        if (name := argument[8:]) not in EXAMPLES:
            raise ConfigError(f"there is no example {name!r}; {suggest(name, EXAMPLES)}")
        return list(map(LogFile, sorted((PACKAGE / "examples" / name).glob(EXAMPLES[name][0]))))
    named = re.fullmatch(r"([\w.-]+)=(.+)", argument)
    if named and not Path(argument).exists():
        return [LogFile(Path(named[2]), named[1])]
    return [LogFile(Path(argument))]


def _settings(
    power: tuple[str, ...],
    units: tuple[str, ...],
    timezone: str | None,
    time_column: str | None,
    dates: str | None,
    start: str | None,
    period: str | None,
) -> ImportOptions:
    from harness.importers.log import ImportOptions
    from harness.tables.headers import unit_named
    from harness.tables.times import find_zone, moment_ns

    pairs = [text.rpartition("=")[::2] for text in units]
    for text, (column, unit) in zip(units, pairs, strict=True):
        if not column or unit_named(unit) is None:
            raise ConfigError(
                f"--unit {text} is not understood; write COLUMN=UNIT, with a unit such as "
                "W, mW, uW, kW, J, Wh, kWh, A, mA, V, mV, C or millicelsius"
            )
    zone = find_zone(timezone) if timezone else None
    day_first = None if dates is None else dates == "dmy"
    if period is not None and not 0 < seconds(period) <= 86_400:
        raise ConfigError(f"--period {period} must be above 0 and at most a day")
    return ImportOptions(
        power=power,
        units=dict(pairs),
        zone=zone,
        day_first=day_first,
        time_column=time_column,
        start_ns=None if start is None else moment_ns(start, zone),
        period_s=None if period is None else seconds(period),
    )
