"""Writing a recording: any thread hands over rows, and one thread puts them on disk."""

import hashlib
import itertools
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

import msgspec
from msgspec.structs import replace

from harness.core.calls import utf8
from harness.core.channel import Channel
from harness.core.config import Scalar
from harness.core.documents import to_exact_json, to_json
from harness.core.errors import ConfigError, LabError
from harness.core.journal import (
    FORMAT,
    Entry,
    Gap,
    Header,
    Phase,
    RecordingKind,
    RunEnd,
    SessionEnd,
    SessionStart,
    SessionStatus,
    Stream,
)
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.plan import Plan
from harness.core.recording import JOURNAL, STRAY_NS, Recording, read_recording, row_pattern
from harness.core.redaction import STAND_IN, SecretMasker, is_secret
from harness.core.remedies import command, option
from harness.core.scratch import try_lock
from harness.core.suspend import SLEPT, sleep_between_ns, sleep_since_ns, total_sleep_ns
from harness.core.version import __version__

SLEEP_CHECK_S = 0.1

StreamRow = tuple[int, Sequence[float | None]]
"""A stamp on the timeline, and one value a channel. None, NaN and infinity are missing."""
Listener = Callable[[Stream, Sequence[StreamRow]], None]


@dataclass(frozen=True)
class Timeline:
    """The controller's monotonic clock plus the time it slept, shifted to read as Unix time."""

    shift_ns: int
    start_sleep_ns: int

    def at(self, monotonic_ns: int, sleep_ns: int) -> int:
        """Place a stamp that was taken when `suspend.total_sleep_ns` was `sleep_ns`."""
        return monotonic_ns + self.shift_ns + sleep_between_ns(self.start_sleep_ns, sleep_ns)

    def now_ns(self) -> int:
        """Return the present moment."""
        return self.at(time.monotonic_ns(), total_sleep_ns())


def new_header(
    kind: RecordingKind, title: str, lab: Lab | None = None, plan: Plan | None = None
) -> Header:
    """Return the first entry of a new recording."""
    plan = plan or Plan()
    for text in (*plan.command, *plan.labels, *itertools.chain(*plan.settings.values())):
        if text != utf8(text):  # it would name runs, in tables that hold only UTF-8
            raise ConfigError(f"{utf8(text)} is not UTF-8", "rename the file, or use a script")
    header = Header(format=FORMAT, version=__version__, kind=kind, title=utf8(title), plan=plan)
    if lab is None:
        return header
    return replace(
        header,
        lab=stored_lab(lab),
        targets={node.name: node.target_names for node in lab.nodes if node.target},
        main=next((node.name for node in lab.workload_nodes), None),
        reference=next((node.name for node in lab.nodes if node.reference), None),
    )


def with_fallbacks(header: Header, lab: Lab, chosen: Mapping[str, Sequence[Channel]]) -> Header:
    """Name the targets that only the meters' answers have settled: see `Node.fallback_target`."""
    settled = {
        node.name: [channel.name for channel in chosen[node.name]]
        for node in lab.nodes
        if node.fallback_target and chosen.get(node.name)
    }
    return replace(header, targets=header.targets | settled)


def stored_lab(lab: Lab) -> Lab:
    """Return the lab as it is stored. A node's `env` may hold tokens, so only a digest is."""

    def digests(env: Mapping[str, str]) -> dict[str, str]:
        return {name: hashlib.sha256(text.encode()).hexdigest()[:8] for name, text in env.items()}

    nodes = [replace(node, env=digests(node.env)) for node in lab.nodes]
    return without_secrets(replace(lab, nodes=nodes))


def without_secrets(lab: Lab) -> Lab:
    """Return the lab with a stand-in for each secret among its workloads' defaults."""

    def public(name: str, value: Scalar | list[Scalar]) -> Scalar | list[Scalar]:
        if isinstance(value, list):
            return [STAND_IN if is_secret(name, item) else item for item in value]
        return STAND_IN if is_secret(name, value) else value

    workloads = {
        workload: {name: public(name, value) for name, value in defaults.items()}
        for workload, defaults in lab.workloads.items()
    }
    return replace(lab, workloads=workloads)


class Writer:
    """One session of a recording. With a header it starts one; without, it continues one."""

    timeline: Timeline

    def __init__(
        self,
        path: Path,
        header: Header | None,
        *,
        mask: SecretMasker | None = None,
        utc_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self.path = path
        self._mask = mask
        self.listeners: list[Listener] = []
        self._header, self._utc_ns = header, utc_ns
        self._files: dict[str, BinaryIO] = {}
        self._queue: queue.SimpleQueue[tuple[str, bytes] | threading.Event | None]
        self._queue = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._drain, name="writer", daemon=True)
        self._error: OSError | None = None
        self._locks = ExitStack()
        self._naming = threading.Lock()
        self._stream_names: dict[str, None] = {}
        self._closing = threading.Event()
        self._sleep_watch = threading.Thread(target=self._log_sleeps, name="sleeps", daemon=True)

    def __enter__(self) -> Self:
        (self.path / "raw").mkdir(parents=True, exist_ok=True)
        journal = self._files[JOURNAL] = (self.path / JOURNAL).open("ab", buffering=0)
        if not try_lock(journal.fileno(), self._locks):
            journal.close()
            raise ConfigError(f"another harness is writing to {self.path}", "stop it first")
        if self._header is not None and os.fstat(journal.fileno()).st_size:
            journal.close()
            raise ConfigError(
                f"{self.path} holds a recording already", f"give another {option('out')}"
            )
        floor_ns = 0
        if self._header is None:
            # The wall clock may have been set back, and the timeline must not run twice.
            floor_ns = last_stamp_ns(read_recording(self.path)) + 10**9
            journal.truncate((self.path / JOURNAL).read_bytes().rfind(b"\n") + 1)
        monotonic_ns, utc_ns = time.monotonic_ns(), self._utc_ns()
        t_ns = max(utc_ns, floor_ns)
        self.timeline = Timeline(t_ns - monotonic_ns, total_sleep_ns())
        self._thread.start()
        self._sleep_watch.start()
        if self._header is not None:
            self.log(self._header)
        self.log(SessionStart(t_ns=t_ns, monotonic_ns=monotonic_ns, utc_ns=utc_ns))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        endings: dict[object, SessionStatus] = {None: "done", KeyboardInterrupt: "interrupted"}
        status = endings.get(kind, "failed")
        self._closing.set()
        self._sleep_watch.join()
        self.log(SessionEnd(t_ns=self.timeline.now_ns(), status=status))
        self._queue.put(threading.Event())
        self._queue.put(None)
        self._thread.join()
        for file in self._files.values():
            file.close()
        self._locks.close()
        if kind is None:
            self.check()

    def log(self, entry: Entry) -> None:
        """Add an entry to the journal, without any secret that it holds."""
        entry = _masked(entry, self._mask) if self._mask else entry
        # `resume` opens the header's paths again. Those in other entries are only shown.
        encode = to_exact_json if isinstance(entry, Header) else to_json
        self._queue.put((JOURNAL, encode(entry) + b"\n"))

    def declare(
        self,
        name: str,
        source: str,
        channels: Iterable[Channel],
        info: Mapping[str, object] | None = None,
    ) -> Stream:
        """Start a stream's file. `name` must be safe as a file name."""
        with self._naming:
            suffixes = itertools.chain([""], (f".{n}" for n in itertools.count(2)))
            files = (f"raw/{name}{suffix}.csv" for suffix in suffixes)
            file = next(file for file in files if not (self.path / file).exists())
            try:
                self._files[file] = (self.path / file).open("xb", buffering=0)
            except OSError as error:
                self._error = error
        stream = Stream(
            name=name, file=file, source=source, channels=list(channels), info=dict(info or {})
        )
        keys = ['"{}"'.format(channel.key.replace('"', '""')) for channel in stream.channels]
        self._queue.put((file, ",".join(["t_ns", *keys]).encode() + b"\n"))
        self.log(stream)
        self._stream_names[name] = None
        return stream

    def append(self, stream: Stream, rows: Sequence[StreamRow]) -> None:
        """Add rows to a stream's file, and pass them to the listeners."""
        if rows:
            # JSON spells numbers as CSV does, and this encoder is several times faster than repr.
            text = msgspec.json.encode([(t_ns, *values) for t_ns, values in rows])[2:-2]
            lines = text.replace(b"],[", b"\n").replace(b"null", b"") + b"\n"
            self._queue.put((stream.file, lines))
            for listener in self.listeners:
                listener(stream, rows)

    def sync(self) -> None:
        """Return once all that was handed over is safely on disk."""
        self._queue.put(done := threading.Event())
        done.wait()
        self.check()

    def check(self) -> None:
        """Raise if the disk has failed. Nothing is written after that, so no file has a hole."""
        if self._error is not None:
            if self._header and self._header.kind == "import":
                raise self._error  # an import keeps nothing, and is not resumed
            raise LabError(
                f"cannot write to {self.path}: {self._error.strerror}. All data so far is kept",
                f"make room, then run {command('resume', self.path)}",
            )

    def _log_sleeps(self) -> None:
        """Give every stream a gap for each sleep, which also keeps counters from spanning it."""
        sleep_ns, closing = self.timeline.start_sleep_ns, False
        while not closing:
            awake_ns = self.timeline.at(time.monotonic_ns(), sleep_ns)
            closing = self._closing.wait(SLEEP_CHECK_S)
            if slept_ns := sleep_since_ns(sleep_ns):
                sleep_ns += slept_ns
                end_ns, reason = self.timeline.now_ns(), f"{SLEPT} for {slept_ns / 1e9:.0f} s"
                for name in list(self._stream_names):
                    self.log(Gap(stream=name, start_ns=awake_ns, end_ns=end_ns, reason=reason))

    def _drain(self) -> None:
        dirty: set[str] = set()
        while (item := self._queue.get()) is not None:
            try:
                if isinstance(item, threading.Event):
                    while dirty:
                        os.fsync(self._files[dirty.pop()].fileno())
                elif self._error is None:
                    name, data = item[0], memoryview(item[1])
                    dirty.add(name)
                    while data:
                        data = data[self._files[name].write(data) :]
            except OSError as error:
                self._error = error
            if isinstance(item, threading.Event):
                item.set()


def _masked(entry: Entry, mask: SecretMasker) -> Entry:
    """Return an entry without secrets in the text that a program or a template gave it."""
    if isinstance(entry, Phase):
        return replace(entry, phase=mask.text(entry.phase))
    if isinstance(entry, Note):
        return _masked_note(entry, mask)
    if isinstance(entry, RunEnd):
        metrics = {
            node: {k: mask.text(v) if isinstance(v, str) else v for k, v in own.items()}
            for node, own in entry.metrics.items()
        }
        notes = [_masked_note(note, mask) for note in entry.notes]
        return replace(entry, notes=notes, metrics=metrics)
    return entry


def _masked_note(note: Note, mask: SecretMasker) -> Note:
    return note.cleaned(lambda name, text: text if name == "node" else mask.text(text))


def is_reading(value: float | None) -> bool:
    """Return whether a value of a row is present."""
    return value is not None and math.isfinite(value)


def last_stamp_ns(recording: Recording) -> int:
    """Return the latest moment that a recording's journal or streams hold."""
    stamps = [getattr(entry, "t_ns", None) or 0 for entry in recording.entries]
    for stream in recording.of(Stream):
        with (recording.path / stream.file).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2**20))
            lines = file.read().split(b"\n")[1:-1]
        rows = map(row_pattern(len(stream.channels)).fullmatch, reversed(lines))
        last = sorted(int(row["t_ns"]) for row in itertools.islice(filter(None, rows), 3))
        stamps += [t_ns for t_ns in last if t_ns - last[(len(last) - 1) // 2] <= STRAY_NS]
    return max(stamps)
