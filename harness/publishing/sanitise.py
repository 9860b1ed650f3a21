"""A recording's public copy. Each entry is built anew, so a field not named here stays private."""

import csv
import io
import re
import string
from collections.abc import Mapping
from pathlib import Path
from typing import assert_never, get_args

import msgspec

from harness.core import journal
from harness.core.channel import Channel
from harness.core.config import Scalar
from harness.core.journal import (
    Entry,
    Gap,
    Header,
    Phase,
    RunEnd,
    RunStart,
    Stream,
)
from harness.core.machine import Machine
from harness.core.notes import FREE_TEXT, Field, Note, templates
from harness.core.plan import Plan
from harness.core.recording import JOURNAL, Recording
from harness.dataset.options import Options
from harness.dataset.signals.raw_lines import sound_lines
from harness.publishing.privacy import Censor, version_in
from harness.tables.headers import unit_named

FACTS = ("cpu", "architecture", "cores", "smt", "memory_bytes", "governor", "probe_cpu_pct")
VERSIONS = ("kernel", "compiler", "python")
DEVICE = (
    *("maker", "model", "firmware", "generation", "profile", "manufacturer_id", "product_id"),
    *("power", "metric", "nominal_tick_hz", "period_ticks", "sensors", "sense_ohm", "scales"),
    *("voltage_v", "power_factor", "current_auto", "current_range_a"),
    *("voltage_auto", "voltage_range_v"),
)
FIGURES = ("tick_hz", "current_a")
UNKNOWN_NAME = "unpublished"
# What a sentence says in place of a field that may identify the site, by the field's name.
STAND_INS = {
    **dict.fromkeys(("why", "reason", "error", "problem"), "cause not published"),
    **dict.fromkeys(("output", "message", "text", "whole"), "text not published"),
    **dict.fromkeys(("path", "file", "name"), "a file"),
    **dict.fromkeys(("program", "command", "launcher"), "a program"),
    **dict.fromkeys(("channel", "column", "sensor", "metric"), "one that is not published"),
    **dict.fromkeys(("meter", "stream"), "a meter"),
    "node": "a node",
    "workload": "a workload",
    "user": "an account",
    "pattern": "of its workload",
    "zone": "the site's time zone",
}
UNSAID = "details not published"
# Words of harness and of Linux, which are the same at every site.
_STOCK_WORD = re.compile(
    r"performance|powersave|ondemand|conservative|schedutil|userspace"
    r"|(intel|amd)[-_](pstate(-epp)?|cpufreq)|(acpi|cppc)[-_]cpufreq|UTC"
    rf"|{'|'.join(get_args(journal.Status))}"
)


class Sanitiser:
    """Makes one recording's public copy."""

    def __init__(
        self, recording: Recording, name: str, aliases: Mapping[str, str], censor: Censor
    ) -> None:
        self._recording, self._name = recording, name
        self._aliases, self._censor = aliases, censor
        self._parameters = {start.attempt: start.parameters for start in recording.of(RunStart)}
        self._streams: dict[str, str] = {}
        self._files: dict[str, Stream] = {}
        names: set[str] = set()
        stems: set[str] = set()
        for stream in recording.of(Stream):
            nodes = {channel.node for channel in stream.channels}
            driver = re.sub(r"[^a-z0-9]+", "-", censor.clean(stream.source).lower())[:40]
            stem = f"{aliases[min(nodes)]}-{driver}" if len(nodes) == 1 else driver or "stream"
            if stream.name not in self._streams:
                self._streams[stream.name] = _numbered(stem, names)
            self._files[stream.file] = Stream(
                name=self._streams[stream.name],
                file=f"raw/{_numbered(stem, stems)}.csv",
                source=censor.clean(stream.source),
                channels=[self._channel(channel) for channel in stream.channels],
                info=self._facts(stream.info, DEVICE),
            )
        # An import's notes name its files and their headers, which stand for streams and channels.
        self._headers = {c.meaning: c.name for c in recording.channels() if c.meaning}
        self._logs = {
            str(stream.info.get("imported_from")): self._streams[stream.name]
            for stream in recording.of(Stream)
        }
        for start in recording.of(RunStart):  # notes may name a run before it starts
            censor.name("workload", start.workload, start.parameters)

    def write(self, folder: Path) -> None:
        """Write the public journal and raw streams into `folder`."""
        (folder / "raw").mkdir(parents=True)
        entries = [entry for entry in map(self._entry, self._recording.entries) if entry]
        for stream in self._recording.of(Stream):
            public = self._files[stream.file]
            if count := _copy_rows(self._recording, stream, folder / public.file, public):
                entries.append(
                    Note("damaged_lines_kept_back", {"stream": public.name, "count": count})
                )
        (folder / JOURNAL).write_bytes(msgspec.json.Encoder().encode_lines(entries))

    def options(self, options: Options) -> Options:
        """Return a dataset's options, with public names in them."""

        def keyed(values: Mapping[str, float]) -> dict[str, float]:
            return {key and (self._known(key) or UNKNOWN_NAME): v for key, v in values.items()}

        return Options(
            steps=options.steps,
            literal=options.literal,
            power=[self._known(name) or UNKNOWN_NAME for name in options.power],
            lag_s=keyed(options.lag_s),
            window_s=keyed(options.window_s),
            drift_ppm=keyed(options.drift_ppm),
            psu_points=options.psu_points,
            psu_rails=options.psu_rails,
        )

    def _entry(self, entry: Entry) -> Entry | None:
        aliases, censor = self._aliases, self._censor
        match entry:
            case Header():
                return self._header(entry)
            case journal.SessionStart():
                return journal.SessionStart(t_ns=entry.t_ns, monotonic_ns=0, utc_ns=entry.utc_ns)
            case journal.SessionEnd():
                return journal.SessionEnd(t_ns=entry.t_ns, status=entry.status)
            case Stream():
                return self._files[entry.file]
            case journal.NodeFacts() if entry.node in aliases:
                stored = msgspec.structs.asdict(entry.facts)
                facts = self._facts(stored, FACTS)
                for key in VERSIONS:
                    if number := version_in(str(stored[key])):
                        maker = re.search(r"gcc|clang|icx|\bcc\b|$", stored[key])
                        facts[key] = f"{maker[0] if maker else ''} {number}".strip()
                return journal.NodeFacts(
                    node=aliases[entry.node], facts=msgspec.convert(facts, Machine)
                )
            case journal.ClockOffset() if entry.node in aliases:
                return journal.ClockOffset(
                    node=aliases[entry.node],
                    t_ns=entry.t_ns,
                    offset_ns=entry.offset_ns,
                    uncertainty_ns=entry.uncertainty_ns,
                )
            case journal.NodeFacts() | journal.ClockOffset():
                return None
            case RunStart():
                return RunStart(
                    attempt=entry.attempt,
                    index=entry.index,
                    t_ns=entry.t_ns,
                    workload=censor.name("workload", entry.workload),
                    run=entry.run,
                    nodes=[aliases[node] for node in entry.nodes],
                    warmup=entry.warmup,
                    parameters=self._values(entry.parameters),
                )
            case Phase():
                return self._phase(entry)
            case RunEnd():
                return self._end(entry)
            case Gap():
                return Gap(
                    stream=self._streams.get(entry.stream, "a stream that never started"),
                    start_ns=entry.start_ns,
                    end_ns=entry.end_ns,
                    reason=STAND_INS["reason"],
                )
            case Note():
                return self._note(entry)
        assert_never(entry)

    def _header(self, header: Header) -> Header:
        return Header(
            format=header.format,
            version=version_in(header.version) or "",
            kind=header.kind,
            title=self._name,
            targets={
                self._aliases[node]: [self._censor.name("channel", name) for name in names]
                for node, names in header.targets.items()
            },
            main=header.main and self._aliases[header.main],
            reference=header.reference and self._aliases[header.reference],
            plan=Plan(
                seed=header.plan.seed,
                labelled_rows=header.plan.labelled_rows,
                zone_in_doubt=header.plan.zone_in_doubt,
            ),
        )

    def _channel(self, channel: Channel) -> Channel:
        clean = self._censor.clean
        return Channel(
            name=self._censor.name("channel", channel.name),
            unit=clean(channel.unit),
            node=self._aliases[channel.node],
            site=clean(channel.site),
            kind=channel.kind,
            period_s=channel.period_s,
            window_s=channel.window_s,
            role=channel.role,
            origin=channel.origin,
            group=clean(channel.group),
            step=channel.step,
            wrap=channel.wrap,
            meaning=clean(channel.meaning),
            rail=channel.rail,
        )

    def _phase(self, phase: Phase) -> Phase:
        name = phase.phase
        if name not in (*journal.SYNC_PHASES, journal.IDLE_PHASE):
            parameters = None if phase.attempt is None else self._parameters.get(phase.attempt)
            name = self._censor.name("phase", name, parameters)
        return Phase(
            node=self._aliases[phase.node],
            phase=name,
            start_ns=phase.start_ns,
            end_ns=phase.end_ns,
            attempt=phase.attempt,
        )

    def _end(self, end: RunEnd) -> RunEnd:
        def named(name: str) -> str:
            return self._censor.name("column", name, self._parameters.get(end.attempt))

        return RunEnd(
            attempt=end.attempt,
            t_ns=end.t_ns,
            status=end.status,
            notes=[self._note(note) for note in end.notes],
            message=UNSAID if end.message and not end.notes else "",
            metrics={
                self._aliases[node]: {named(k): self._censor.value(k, v) for k, v in found.items()}
                for node, found in end.metrics.items()
                if node in self._aliases
            },
            units={named(name): self._censor.clean(unit) for name, unit in end.units.items()},
            partial=[named(name) for name in end.partial],
            steps={
                self._aliases[node]: [
                    msgspec.structs.replace(
                        step, metrics=[named(n) for n in step.metrics if n in end.units]
                    )
                    for step in steps
                ]
                for node, steps in end.steps.items()
                if node in self._aliases
            },
            one_job=end.one_job,
        )

    def _values(self, values: Mapping[str, Scalar]) -> dict[str, Scalar]:
        censor = self._censor
        return {censor.name("column", key): censor.value(key, v) for key, v in values.items()}

    def _facts(self, facts: Mapping[str, object], allowed: tuple[str, ...]) -> dict[str, object]:
        found: dict[str, object] = {}
        for key in allowed:
            if isinstance(value := facts.get(key), int | float):
                found[key] = value
            elif isinstance(value, str):
                found[key] = self._censor.clean(value)
            elif isinstance(value, dict):
                numbers = {k: v for k, v in value.items() if isinstance(v, int | float)}
                found[key] = {self._censor.clean(name): v for name, v in numbers.items()}
        return found

    def _known(self, word: str) -> str | None:
        """Return the public form of a node, a channel, or `node/channel`."""
        channels = self._censor.published("channel")
        node, _, name = word.partition("/")
        if node in self._aliases and name in channels:
            return f"{self._aliases[node]}/{channels[name]}"
        return self._aliases.get(word) or channels.get(word)

    def _note(self, note: Note) -> Note:
        """Return a note with only its template's fields. One with no template loses its words."""
        template = templates().get(note.code)
        code, names = "note_withheld", set[str]()
        if template and note.code != FREE_TEXT:
            parts = string.Formatter().parse(template.text + template.remedy)
            code, names = note.code, {name for _, name, _, _ in parts if name}
        fields: dict[str, Field] = {}
        for name, value in note.fields.items():
            if value is None or name not in (*names, "meter", "file"):
                continue
            if isinstance(value, list):
                items = [self._field(name, item) for item in value]
                shown: list[float | str | Note] = [item for item in items if item is not None]
                if hidden := len(items) - len(shown):
                    shown.append(f"{hidden} whose name{'s are' if hidden > 1 else ' is'} private")
                fields[name] = shown
            elif (public := self._field(name, value)) is not None:
                fields[name] = public
            elif name in names:  # any other is only a prefix
                fields[name] = STAND_INS.get(name, UNSAID)
        node = note.node and self._aliases.get(note.node, STAND_INS["node"])
        return Note(code, fields, note.level, note.t_ns, node, self._facts(note.figures, FIGURES))

    def _field(self, name: str, value: float | str | Note) -> float | str | Note | None:
        """Keep a number, a stock word, and a name that is published anyway. Other text is None."""
        if isinstance(value, Note):
            return self._note(value)
        if not isinstance(value, str):
            return None if self._censor.is_private_number(name, value) else value
        match name.removesuffix("s"):
            case "node":
                public = self._aliases.get(value)
            case "channel" | "column":
                public = self._known(self._headers.get(value, value))
                public = public or self._censor.published("column").get(value)
            case "meter" | "stream":
                public = self._streams.get(value)
            case "file":
                public = self._logs.get(value)
            case "workload":
                public = self._censor.published("workload").get(value)
            case "metric" | "parameter":
                public = self._censor.published("column").get(value)
            case "unit":
                public = value if unit_named(value) else None
            case _:
                public = value if _STOCK_WORD.fullmatch(value) else None
        return public or None


def _numbered(stem: str, taken: set[str]) -> str:
    name, number = stem, 1
    while name in taken:
        name = f"{stem}.{(number := number + 1)}"
    taken.add(name)
    return name


def _header(stream: Stream) -> list[str]:
    return ["t_ns", *(channel.key for channel in stream.channels)]


def _copy_rows(recording: Recording, stream: Stream, copy: Path, public: Stream) -> int:
    """Copy the sound lines under a new header, and count the others, which could hold any text."""
    notes: list[Note] = []
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(_header(public))
    with copy.open("wb") as out:
        out.write(header.getvalue().encode())
        out.writelines(lines.text for lines in sound_lines(recording, stream, notes))
    counts = (note.fields["count"] for note in notes if note.code == "damaged_lines")
    return sum(count for count in counts if isinstance(count, int))
