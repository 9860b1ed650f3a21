"""Reading a result directory's journal, also while it is being written."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from harness.core.channel import Channel, Origin, targets, weakest
from harness.core.documents import UNREADABLE, decode_document
from harness.core.errors import DataError
from harness.core.journal import FORMAT, Entry, Header, RunEnd, RunStart, Stream, TextNote
from harness.core.notes import Note
from harness.core.plan import Plan, extended, variant_run

JOURNAL = "journal.jsonl"
RAW = "raw"
LATEST_OUTPUT = ".latest-output"
"""The last lines of the program that is running. It is no part of the recording."""
MAX_JOURNAL_LINE_BYTES = 64 * 2**20
STRAY_NS = 30 * 86_400 * 10**9
"""A recorded stamp that is further than this from those around it is damaged."""

RESTORE = "restore the journal from a copy"
_DECODER = msgspec.json.Decoder(Entry)

E = TypeVar("E", bound=Entry)


class Extent(msgspec.Struct, frozen=True):
    """How much a recording holds. It is only ever appended to, so this tells its states apart."""

    entries: int
    raw_bytes: int


@dataclass(frozen=True)
class Recording:
    path: Path
    header: Header
    entries: list[Entry]

    def of(self, kind: type[E]) -> list[E]:
        """Return the entries of one type, in order."""
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def plan(self) -> Plan:
        """Return the header's plan, with the repetitions that `resume` has added."""
        plan = self.header.plan
        for note in self.of(Note):
            if note.code == "campaign_extended" and isinstance(count := note.fields["repeat"], int):
                plan = extended(plan, count)
        return plan

    def channels(self) -> list[Channel]:
        """Return every channel, as it was last declared."""
        return list({c.key: c for stream in self.of(Stream) for c in stream.channels}.values())

    def targets(self, node: str) -> list[Channel]:
        """Return the channels whose sum is a node's `power_w`."""
        return targets(self.channels(), node, self.header.targets.get(node, ()))

    def origin(self) -> Origin:
        """Return whether the readings were measured, imported or simulated."""
        return weakest(channel.origin for channel in self.channels())

    def extent(self) -> Extent:
        """Return how much the recording holds now."""
        files = [self.path / stream.file for stream in self.of(Stream)]
        return Extent(len(self.entries), sum(f.stat().st_size for f in files if f.is_file()))

    def runs(self) -> list[tuple[RunStart, RunEnd | None]]:
        """Return the last attempt at each run."""
        ends = {end.attempt: end for end in self.of(RunEnd)}
        last = {start.index: start for start in self.of(RunStart)}
        return [(start, ends.get(start.attempt)) for start in last.values()]


def read_recording(path: Path) -> Recording:
    """Read the journal of a result directory, up to its last whole line."""
    journal = path / JOURNAL
    if not journal.is_file():
        raise DataError(f"{path} is not a result directory: it has no {JOURNAL}")
    entries: list[Entry] = []
    with journal.open("rb") as file:
        lines = iter(lambda: file.readline(MAX_JOURNAL_LINE_BYTES), b"")
        for number, line in enumerate(lines, 1):
            if len(line) == MAX_JOURNAL_LINE_BYTES:
                raise DataError(f"{journal}:{number} is past the limit of {len(line) >> 20} MiB")
            if not line.endswith(b"\n"):
                break  # torn by a crash, or still being written
            where = f"{journal}:{number}"
            if number == 1:
                entries.append(_decode_header(line, where))
            else:
                entries.append(_decode_entry(line, where))
    if not entries or not isinstance(header := entries[0], Header):
        raise DataError(f"{journal} has no header line, so nothing was recorded")
    if header.format == 1:
        entries = [_with_rails(e) if isinstance(e, Stream) else e for e in entries]
    recording = Recording(path, header, entries)
    # A deposit comes from a stranger, so its journal must not lead to other files.
    named = [stream.file for stream in recording.of(Stream)]
    for name in named + [name for end in recording.of(RunEnd) for name in end.outputs]:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise DataError(f"{journal} names {name!r}, which is outside the result directory")
    return recording


class _KernelName(msgspec.Struct):
    name: str


class _VariantsPlan1(msgspec.Struct):
    """In format 1, a run of a kernel is a position in `points`, and a repetition."""

    kernel: _KernelName
    points: list[dict[str, int | float]]
    runs: list[tuple[int, int]]


def _decode_header(line: bytes, where: str) -> Header:
    with suppress(*UNREADABLE, LookupError, TypeError):
        fields = msgspec.json.decode(line)
        old = msgspec.convert(fields["plan"], _VariantsPlan1)
        runs = [variant_run(old.kernel.name, old.points[at], number) for at, number in old.runs]
        fields["plan"]["runs"] = runs
        line = msgspec.json.encode(fields)
    return decode_document(line, where, Header, FORMAT, RESTORE)


def _decode_entry(line: bytes, where: str) -> Entry:
    try:
        return _DECODER.decode(line)
    except UNREADABLE as error:
        # Not by the header's version: a journal of format 1 gains coded notes when it is resumed.
        with suppress(*UNREADABLE):
            return msgspec.json.decode(line, type=TextNote).coded()
        raise DataError(f"{where} is damaged", RESTORE) from error


def _with_rails(stream: Stream) -> Stream:
    """Mark the DC rails in a stream of format 1, where only the name of its driver tells them."""
    if stream.source != "powermon2":
        return stream
    return replace(
        stream, channels=[replace(c, rail="total" not in c.name) for c in stream.channels]
    )


def row_pattern(channels: int) -> re.Pattern[bytes]:
    """Return what a raw stream's line matches: a stamp within 64 bits, and a cell a channel."""
    stamp = rb"(?P<t_ns>-?(?:[0-8]?\d{1,18}|9[01]\d{17}))"
    number = rb"-?(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?|inf|nan)"
    return re.compile(rb"%s(?:,(?:%s)?+){%d}\r?" % (stamp, number, channels))


def is_simulated_stream(file: Path) -> bool:
    """Return whether a file is a simulated recording's raw stream: only the journal says so."""
    folder = file.resolve().parent
    if folder.name != RAW or not (folder.parent / JOURNAL).is_file():
        return False
    return read_recording(folder.parent).origin() == "simulated"
