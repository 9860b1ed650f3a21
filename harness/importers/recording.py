"""From other tools' files to a result directory, all of it or nothing."""

import filecmp
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from harness.core.errors import ConfigError, DataError, suggest
from harness.core.files import occupied
from harness.core.journal import SYNC_PHASES, Entry, SessionEnd, SessionStart
from harness.core.notes import Note
from harness.core.plan import Plan
from harness.core.recording import JOURNAL, RAW, is_simulated_stream, read_recording
from harness.core.remedies import option, quoted_option
from harness.core.scratch import scratch_folder
from harness.core.writer import Writer, new_header
from harness.dataset.options import Options, options_note
from harness.importers import plain_table
from harness.importers.events import entries, holds_events, read_events
from harness.importers.folders import join_overlapping, start_after, whole_run
from harness.importers.log import NODE, Format, ImportOptions, Log, RunEvent, fits
from harness.importers.recognition import recognise
from harness.importers.streams import SPELLERS, StreamFile, Streams
from harness.importers.targets import choose_targets
from harness.tables.reading import TableReader
from harness.tables.times import DATED_NS

LARGE_BYTES = 2**26


@dataclass(frozen=True)
class LogFile:
    path: Path
    node: str | None = None
    """The node that the log is of, where the log does not say."""
    run: tuple[str, int | None] | None = None
    """The workload and run number that the whole log is of, as in a folder of runs."""


def write_recording(
    sources: Sequence[LogFile],
    out: Path,
    settings: ImportOptions,
    event_files: Sequence[Path] = (),
    title: str = "",
    options: Options | None = None,
) -> None:
    """Write a recording to `out`. The default title is the first log's.

    If `out` holds just this recording already, as after a kill, it is left as it is.
    """
    # Inside `out`, which may be the only place to write, a mount or the working directory.
    try:
        with scratch_folder(out / RAW) as folder:
            _write(folder, sources, settings, event_files, title, options)
            if not (out / RAW).exists():
                (folder / RAW).rename(out / RAW)
            elif not _is_same(folder, out):
                raise occupied(out)
            if not (out / JOURNAL).exists():
                (folder / JOURNAL).rename(out / JOURNAL)
    except OSError as error:
        if error.filename == str(out / RAW):
            error.filename = str(out)
        raise


def _is_same(new: Path, old: Path) -> bool:
    """Return whether two recordings differ only in their dates. `old` may lack its journal."""

    def said(path: Path) -> list[Entry]:
        entries = read_recording(path).entries
        return [entry for entry in entries if not isinstance(entry, SessionStart | SessionEnd)]

    names = sorted(os.listdir(new / RAW))
    return (
        (not (old / JOURNAL).exists() or said(old) == said(new))
        and sorted(os.listdir(old / RAW)) == names
        and filecmp.cmpfiles(old / RAW, new / RAW, names, shallow=False)[0] == names
    )


def _write(
    folder: Path,
    sources: Sequence[LogFile],
    settings: ImportOptions,
    event_files: Sequence[Path],
    title: str,
    options: Options | None,
) -> None:
    forms = {source: recognise(source.path) for source in sources}
    listed = [s for s, form in forms.items() if _lists_events(s.path, form, settings)]
    forms = {source: form for source, form in forms.items() if source not in listed}
    schedules = {s: Log(s.path, settings) for s in (*listed, *map(LogFile, event_files))}
    events = [
        [replace(event, node=event.node or source.node) for event in read_events(log)]
        for source, log in schedules.items()
    ]
    patterns = [e.start_ns for file in events for e in file if e.phase in SYNC_PHASES]
    if settings.start_ns is None and patterns and min(patterns) > DATED_NS:
        # Any start near the truth will do for a log with no dates: the pattern settles the rest.
        settings = replace(settings, start_ns=min(patterns))
    logs = {source: Log(source.path, settings) for source in forms}
    # Logs that name their nodes go first, so that the others can join a lone node.
    order = [*forms]
    if len(order) > 1:
        order.sort(key=lambda source: not _names_node(source, forms[source], settings))
    with ThreadPoolExecutor(SPELLERS) as pool:
        streams = Streams(folder, pool)
        next_start_ns = settings.start_ns or 0
        for source in order:
            log, before = logs[source], len(streams.parts)
            if as_run := not events and source.run:
                log.shift_ns = next_start_ns - (settings.start_ns or 0)
            _read(streams, log, forms[source], source.node, events)
            if as_run and (own := streams.parts[before:]):
                log.events[:] = log.events or whole_run(own, *as_run)
                if any(clock.dateless for clock in log.clocks):
                    next_start_ns = start_after(own)
        join_overlapping([log for source, log in logs.items() if source.run and not events])
        streams.flush()
    if not any(part.filled for part in streams.parts):
        raise DataError(
            f"found no readings in {', '.join(str(source.path) for source in sources)}",
            "give a meter's or a monitor's log, with a time and a number in each row",
        )
    streams.check_overlaps()
    for log in logs.values():
        log.simulated |= is_simulated_stream(log.path)
        log.simulated |= any(schedule.simulated for schedule in schedules.values())
    every = [*logs.values(), *schedules.values()]
    _check_clocks(every, settings)
    _check_options(every, streams.parts)
    nodes, targets = streams.nodes(), choose_targets(streams.parts, settings.power)
    metered = [p.log for p in streams.parts if _holds_target(p, targets)]
    plan = Plan(
        zone_in_doubt=_zone_in_doubt(schedules.values(), streams.parts),
        labelled_rows=not events and bool(metered) and all(log.events for log in metered),
    )
    title = title or next(iter(forms)).path.name.partition(".")[0]
    header = msgspec.structs.replace(
        new_header("import", title, plan=plan),
        targets=targets,
        main=None if nodes[1:] else nodes[0],
    )
    runs = entries(events or [log.events for log in logs.values()], nodes)
    with Writer(folder, header) as writer:
        for entry in (*streams.entries(), *runs, *_notes(every, streams.parts, targets)):
            writer.log(entry)
        if options and options != Options():
            writer.log(options_note(options))


def _holds_target(part: StreamFile, targets: dict[str, list[str]]) -> bool:
    return any(c.channel.name in targets.get(c.channel.node, ()) for c in part.columns)


def _lists_events(path: Path, form: Format, settings: ImportOptions) -> bool:
    if form is not plain_table.PLAIN or path.stat().st_size > LARGE_BYTES:
        return False
    return holds_events(TableReader(path, columns=settings.columns).names())


def _names_node(source: LogFile, form: Format, settings: ImportOptions) -> bool:
    first = next(form.read(Log(source.path, settings)), None)
    return bool(source.node or (first and first.node))


def _read(
    streams: Streams, log: Log, form: Format, node: str | None, events: list[list[RunEvent]]
) -> None:
    known = streams.nodes() or sorted({e.node for file in events for e in file if e.node})
    hurry = log.path.stat().st_size > LARGE_BYTES and not log.settings.power
    for block in form.read(log):
        if not (node or block.node) and len(known) > 1:
            raise ConfigError(
                f"{log.path} does not say which node it is of",
                f"write NODE={log.path}, with one of {', '.join(known[:20])}",
            )
        streams.add(log, form, node or block.node or next(iter(known), NODE), block)
        if hurry and block.node is None:  # ask for --power now, and not after the last row
            hurry = not choose_targets(streams.parts, ())
    if node:
        log.events[:] = [replace(event, node=node) for event in log.events]


def _check_clocks(logs: list[Log], settings: ImportOptions) -> None:
    dateless = [log for log in logs if any(clock.dateless for clock in log.clocks)]
    dated = [log for log in logs if not any(clock.dateless for clock in log.clocks)]
    if dateless and dated and settings.start_ns is None:
        raise DataError(
            f"{dateless[0].path} has no dates and {dated[0].path} has",
            "say what moment its time 0 stands for, "
            f"as in {quoted_option('start', '2027-01-31 14:05:09')}",
        )


def _zone_in_doubt(schedules: Iterable[Log], parts: list[StreamFile]) -> bool:
    """Whether UTC was assumed for the events and not for the counters, or the other way round."""
    metered = {p.log.path for p in parts if any(c.channel.unit in ("W", "J") for c in p.columns)}
    counters = [part.log for part in parts if part.log.path not in metered]

    def assumed(log: Log) -> bool:
        return log.settings.zone is None and any(clock.zoneless for clock in log.clocks)

    return any(assumed(events) != assumed(log) for events in schedules for log in counters)


def _notes(
    logs: list[Log], parts: list[StreamFile], targets: dict[str, list[str]]
) -> Iterator[Note]:
    for log in logs:
        if any(clock.zoneless for clock in log.clocks):
            if zone := log.settings.zone:
                log.note(Note("read_in_zone", {"zone": str(zone)}))
            else:
                log.note(Note("read_as_utc"))
        if any(clock.dateless for clock in log.clocks) and log.settings.start_ns is None:
            log.note(Note("no_dates"))
        for clock in log.clocks:
            if clock.dateless and clock.numeric and not clock.unit.stated:
                log.note(Note("taken_as_seconds", {"column": clock.header}))
        yield from log.notes
    if not targets:
        yield Note("no_power_column")
    doubts = [c.doubt.problem for part in parts for c in part.columns if c.doubt]
    if doubts:
        yield Note("kept_without_unit", {"count": len(doubts), "problem": doubts[0]})


def _check_options(logs: list[Log], parts: list[StreamFile]) -> None:
    """Refuse an option that names no column, since its misspelling would go unseen."""
    headers = {name for part in parts for c in part.columns for name in (c.header, c.name)}
    headers |= {clock.header for log in logs for clock in log.clocks}
    keys = {key for log in logs for key in log.keys}
    settings = logs[0].settings
    for name, patterns, known in (
        ("unit", settings.units, headers),
        ("energy", settings.energy, headers),
        ("series", settings.series, keys),
    ):
        for pattern in patterns:
            if not any(fits(pattern, header) for header in known):
                remedy = suggest(pattern, known | headers)
                raise ConfigError(f"{option(name, pattern)} fits no column", remedy)
