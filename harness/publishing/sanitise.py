"""A recording's public copy. Each entry is built anew, so a field not named here stays private."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, assert_never

import msgspec

from harness.core import journal
from harness.core.channel import Channel
from harness.core.config import Scalar
from harness.core.errors import DataError
from harness.core.journal import (
    LABELLED_ROWS,
    ZONE_IN_DOUBT,
    Entry,
    Gap,
    Header,
    Phase,
    RunEnd,
    RunStart,
    Stream,
)
from harness.core.machine import Machine
from harness.core.notes import Note, free_text
from harness.core.recording import JOURNAL, Recording
from harness.dataset.options import Options
from harness.publishing.privacy import Censor, version_in
from harness.publishing.vocabulary import WITHHELD, own_words

FACTS = ("cpu", "architecture", "cores", "smt", "memory_bytes", "governor", "probe_cpu_pct")
VERSIONS = ("kernel", "compiler", "python")
DEVICE = (
    *("maker", "model", "firmware", "generation", "profile", "manufacturer_id", "product_id"),
    *("power", "metric", "nominal_tick_hz", "period_ticks", "sensors", "sense_ohm", "scales"),
    *("voltage_v", "power_factor", "current_auto", "current_range_a"),
    *("voltage_auto", "voltage_range_v"),
)
FIGURES = ("tick_hz", "current_a")
BLOCK_BYTES = 2**23
# What follows these in a run's message is the program's own output.
_LAST_WORDS = re.compile(r"(exit status \d+|killed by signal \d+|a service ended early).*", re.S)


class Sanitiser:
    def __init__(
        self, recording: Recording, name: str, aliases: Mapping[str, str], censor: Censor
    ) -> None:
        self._recording, self._name = recording, name
        self._aliases, self._censor = aliases, censor
        self._parameters = {start.attempt: start.parameters for start in recording.of(RunStart)}
        self._streams: dict[str, str] = {}
        self._files: dict[str, Stream] = {}
        self._messages: dict[str, str] = {}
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
        for start in recording.of(RunStart):  # notes may name a run before it starts
            censor.name("workload", start.workload, start.parameters)

    def write(self, folder: Path) -> None:
        (folder / "raw").mkdir(parents=True)
        entries = filter(None, map(self._entry, self._recording.entries))
        (folder / JOURNAL).write_bytes(msgspec.json.Encoder().encode_lines(entries))
        for stream in self._recording.of(Stream):
            public = self._files[stream.file]
            _copy_rows(self._recording.path / stream.file, stream, folder / public.file, public)

    def options(self, options: Options) -> Options:
        def keyed(values: Mapping[str, float]) -> dict[str, float]:
            return {key and (self._known(key) or WITHHELD): v for key, v in values.items()}

        return Options(
            steps=options.steps,
            literal=options.literal,
            power=[self._known(name) or WITHHELD for name in options.power],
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
                return journal.NodeFacts(node=aliases[entry.node], facts=Machine(**facts))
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
                    reason=self._message(entry.reason),
                )
            case Note():
                return free_text(
                    self._message(entry.text),
                    level=entry.level,
                    t_ns=entry.t_ns,
                    node=entry.node and aliases.get(entry.node, WITHHELD),
                    figures=self._facts(entry.figures, FIGURES),
                )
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
            plan=self._facts(header.plan, ("seed", LABELLED_ROWS, ZONE_IN_DOUBT)),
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
            message=self._message(_LAST_WORDS.sub(r"\1", end.message)),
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

    def _facts(self, facts: Mapping[str, Any], allowed: tuple[str, ...]) -> dict[str, Any]:
        found: dict[str, Any] = {}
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

    def _message(self, text: str) -> str:
        def published(word: str) -> str | None:
            if word in ("a", "node") or (len(word) < 4 and word.isdigit()):  # even if a node's name
                return None
            found = self._known(word) or self._streams.get(word)
            found = found or self._censor.published("workload").get(word)
            return found or (WITHHELD if self._censor.is_private(word) else None)

        if text not in self._messages:
            node, colon, rest = text.partition(": ")
            about = f"{self._aliases[node]}: " if colon and node in self._aliases else ""
            self._messages[text] = text and about + own_words(rest if about else text, published)
        return self._messages[text]


def _numbered(stem: str, taken: set[str]) -> str:
    name, number = stem, 1
    while name in taken:
        name = f"{stem}.{(number := number + 1)}"
    taken.add(name)
    return name


def _header(stream: Stream) -> list[str]:
    return ["t_ns", *(channel.key for channel in stream.channels)]


def _copy_rows(file: Path, stream: Stream, copy: Path, public: Stream) -> None:
    """Copy whole lines under a new header. Building the tables then proves that all are numbers."""
    if not file.is_file():
        raise DataError(f"{file} is missing, though the journal names it", "restore it")
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(_header(public))
    with file.open("rb") as source, copy.open("wb") as out:
        whole = out.write(header.getvalue().encode())
        if not (first := source.readline(BLOCK_BYTES)).endswith(b"\n"):
            return
        if next(csv.reader([first.decode(errors="replace")])) != _header(stream):
            raise DataError(f"{file} does not have the columns that the journal declares for it")
        while block := source.read(BLOCK_BYTES):
            if end := block.rfind(b"\n") + 1:
                whole = out.tell() + end
            out.write(block)
        out.truncate(whole)
