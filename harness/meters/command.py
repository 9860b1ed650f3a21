"""A program that prints readings, one line each."""

import os
import re
import select
import signal
import subprocess
import time
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Literal

import msgspec

from harness.core.channel import Channel
from harness.core.config import Record
from harness.core.errors import ConfigError, TransientError
from harness.core.lab import Name, Positive
from harness.core.notes import Note
from harness.meters.driver import Driver, Reading
from harness.meters.lines import MAX_LINE_BYTES, Lines, Silence
from harness.meters.network import NUMBER, Period, Timeout, number, polarity

UNITS = {"w": "W", "j": "J", "v": "V", "a": "A", "c": "C", "rpm": "rpm", "pct": "%", "mhz": "MHz"}
MISSING = re.compile(r"\[?(|-|_|n/?a|[+-]?nan|[+-]?inf|null|none|not supported)\]?", re.IGNORECASE)
FIELD = re.compile(rf"({NUMBER}) *([A-Za-z%°/]*)")
SKIP = "_"
GRACE_S = 1
RUN_BY_HAND = "run it by hand, and check `columns`"


class CommandColumn(Record, frozen=True, kw_only=True):
    name: Name
    scale: Positive = 1
    kind: Literal["instant", "mean", "counter"] | None = None
    window_s: Period | None = None

    @property
    def unit(self) -> str:
        return UNITS.get(self.name.rpartition("_")[2], "")

    def channel(self, node: str, period_s: float) -> Channel:
        usual: Literal["instant", "mean"] = "mean" if self.window_s else "instant"
        return Channel(
            name=self.name,
            unit=self.unit,
            node=node,
            site=re.split(r"\d*_", self.name)[0] if "_" in self.name else "",
            kind=self.kind or ("counter" if self.unit == "J" else usual),
            period_s=period_s,
            window_s=self.window_s,
            role="outcome" if self.unit in ("W", "J", "V", "A") else "feature",
        )


def decode(
    line: str, columns: list[CommandColumn | None], pattern: str | None = None
) -> list[float | None] | None:
    """Return a line's values, or None if it is not a reading. A None column is passed over."""
    if pattern:
        match = re.search(pattern, line)
        fields = list(match.groups("")) if match else []
    else:
        separator = next((mark for mark in ";\t," if mark in line), None)
        fields = line.split(separator) if separator or len(columns) > 1 else [line]
    if not line or len(fields) != len(columns):
        return None
    values: list[float | None] = []
    for column, field in zip(columns, fields, strict=True):
        if column is None:
            continue
        text = field.strip().strip('"')
        if MISSING.fullmatch(text):
            values.append(None)
            continue
        figure = FIELD.fullmatch(text) if len(text) < 100 else None
        # "41250 mW" must not pass for watts, unless `scale` says that the user knows.
        if not figure or (
            column.unit and column.scale == 1 and figure[2].lstrip("°") not in ("", column.unit)
        ):
            return None
        values.append(number(figure[1], column.scale))
    return values


class Program:
    """A running program. Its output is a terminal, since most hold back what goes to a pipe."""

    def __init__(self, process: subprocess.Popen[bytes], output: int) -> None:
        assert process.stderr is not None
        self._process, self._output = process, output
        self._errors = process.stderr.fileno()
        self._stderr_tail = b""
        self._unended = False
        self._poll = select.poll()
        for descriptor in (self._output, self._errors):
            self._poll.register(descriptor, select.POLLIN)
        self.lines = Lines(self._receive, len, b"")

    def _receive(self, wait_s: float) -> bytes:
        ready = dict(self._poll.poll(wait_s * 1000))
        if self._errors in ready:
            if text := os.read(self._errors, MAX_LINE_BYTES):
                self._stderr_tail = (self._stderr_tail + text)[-MAX_LINE_BYTES:]
            else:
                self._poll.unregister(self._errors)
        if self._output not in ready:
            return b""
        with suppress(OSError):  # how a terminal says that its other end is closed
            if data := os.read(self._output, MAX_LINE_BYTES):
                self._unended = not data.endswith(b"\n")
                return data
        if self._unended and self.status() == 0:  # after a crash it could be half a number
            self._unended = False
            return b"\n"
        raise EOFError

    def status(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(GRACE_S)
        return None

    def failure(self, what: str, last_line: str, remedy: str = RUN_BY_HAND) -> TransientError:
        """Return the error that says what the program did, with its last words."""
        said = self._stderr_tail.decode(errors="replace").strip().rpartition("\n")[2] or last_line
        # The program may echo a password that it was given, and this text is kept in the journal.
        for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
            if len(value) >= 4:
                said = said.replace(value, f"${name}")
        quote = f" (it last said {said[:200]!r})" if said else ""
        return TransientError(f"the program {what}{quote}", remedy)


@contextmanager
def start(arguments: list[str]) -> Iterator[Program]:
    """Run a program for as long as the block, and then end its process group."""
    with ExitStack() as stack:
        ours, theirs = os.openpty()
        stack.callback(os.close, ours)
        try:
            tty.setraw(theirs)
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=theirs,
                stderr=subprocess.PIPE,
                env=os.environ | {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat"},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"cannot run {arguments[0]!r} ({getattr(error, 'strerror', error)})",
                "`run` lists the program and then each argument, and no shell reads it",
            ) from None
        finally:
            os.close(theirs)
        stack.enter_context(process)
        program = Program(process, ours)
        try:
            yield program
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGTERM)
                program.status()
                os.killpg(process.pid, signal.SIGKILL)


class Printer:
    def __init__(self, driver: "Command", program: Program | None) -> None:
        self._driver, self._program = driver, program
        self._columns = driver.layout()
        self.channels = [c.channel(driver.node, driver.period_s) for c in self._columns if c]
        self.info = {
            "program": os.path.basename(driver.run[0]),
            "scales": {c.name: c.scale for c in self._columns if c and c.scale != 1},
        }

    def read(self) -> list[Reading]:
        if self._program:
            return self._stream(self._program)
        with start(self._driver.run) as program:
            return [self._once(program)]

    def _stream(self, program: Program) -> list[Reading]:
        patience_s = 2 * self._driver.period_s + self._driver.timeout_s
        deadline, line = time.monotonic() + patience_s, ""
        try:
            while (left_s := deadline - time.monotonic()) > 0:
                line = program.lines.line(left_s)
                if (values := decode(line, self._columns, self._driver.pattern)) is not None:
                    return [self._reading(values, program.lines.arrival_ns)]
        except EOFError:
            if (status := program.status()) == 0:
                raise program.failure(
                    "ended", "", 'for one reading a run, set mode = "poll"'
                ) from None
            raise program.failure(f"ended with status {status}", line) from None
        except Silence:
            pass
        raise program.failure(f"printed no reading in {patience_s:g} s", line)

    def _once(self, program: Program) -> Reading:
        deadline, line = time.monotonic() + self._driver.timeout_s, ""
        found: list[Reading] = []
        try:
            while len(found) < 2 and (left_s := deadline - time.monotonic()) > 0:
                line = program.lines.line(left_s)
                if (values := decode(line, self._columns, self._driver.pattern)) is not None:
                    found.append(self._reading(values, program.lines.arrival_ns))
        except EOFError:
            if (status := program.status()) != 0:
                raise program.failure(f"ended with status {status}", line) from None
            if not found:
                raise program.failure("printed no reading", line) from None
            return found[0]
        except Silence:
            pass
        if len(found) > 1:
            raise ConfigError(
                "the program prints several readings a run",
                'choose one with `pattern`, or set mode = "stream"',
            )
        raise program.failure(f"did not end in {self._driver.timeout_s:g} s", line)

    def _reading(self, values: list[float | None], stamp_ns: int) -> Reading:
        watts = (v for v, c in zip(values, self.channels, strict=True) if c.unit == "W")
        notes = polarity(self._driver.node, watts)
        if self._program and self._program.lines.waiting * self._driver.period_s >= 0.5:
            notes.append(Note("readings_bunched", level="suspect", node=self._driver.node))
        return Reading(values, stamp_ns, notes)


class Command(Driver, frozen=True, kw_only=True):
    run: Annotated[list[str], msgspec.Meta(min_length=1)]
    columns: list[CommandColumn | str] = msgspec.field(default_factory=lambda: ["wall_w"])
    pattern: str | None = None
    mode: Literal["stream", "poll"] = "stream"
    period_s: Period = 1
    timeout_s: Timeout = 5

    def __post_init__(self) -> None:
        names = [column.name for column in self.layout() if column]
        if not names or len(set(names)) < len(names):
            raise ConfigError("`columns` must name at least one column, and each only once")
        try:
            groups = re.compile(self.pattern).groups if self.pattern else len(self.columns)
        except re.error as error:
            raise ConfigError(f"`pattern` is not a regular expression: {error}") from None
        if groups != len(self.columns):
            raise ConfigError(
                f"`pattern` has {groups} groups", "it needs one for each of `columns`"
            )

    def layout(self) -> list[CommandColumn | None]:
        tables = ({"name": c} if isinstance(c, str) and c != SKIP else c for c in self.columns)
        return [
            None if table == SKIP else msgspec.convert(table, CommandColumn) for table in tables
        ]

    def poll_s(self) -> float | None:
        return self.period_s if self.mode == "poll" else None

    @contextmanager
    def open(self) -> Iterator[Printer]:
        if self.mode == "poll":
            yield Printer(self, None)
        else:
            with start(self.run) as program:
                yield Printer(self, program)
