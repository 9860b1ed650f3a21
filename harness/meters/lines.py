"""Text lines from a socket, a serial port or a program, bounded in length and time."""

import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.core.errors import TransientError, cause

MAX_LINE_BYTES = 2**16
QUIET_S = 0.1


class Silence(TransientError):
    """No whole line came in time."""


class Framer:
    """Cuts a stream at line feeds. The pieces that it comes in make no difference."""

    def __init__(self) -> None:
        self.rest = b""
        self._skipping = False

    def feed(self, data: bytes) -> list[str | None]:
        """Return the lines that `data` completes. None stands for one that is too long."""
        *whole, self.rest = (self.rest + data).split(b"\n")
        if self._skipping and whole:
            whole, self._skipping = whole[1:], False
        lines = [
            line.decode(errors="replace").strip("\r ") if len(line) <= MAX_LINE_BYTES else None
            for line in whole
        ]
        if len(self.rest) > MAX_LINE_BYTES:
            if not self._skipping:
                lines.append(None)
            self.rest, self._skipping = b"", True
        return lines


class Lines:
    """`receive(wait_s)` returns what has come, or nothing after waiting at most that long."""

    def __init__(
        self, receive: Callable[[float], bytes], send: Callable[[bytes], object], end: bytes
    ) -> None:
        self._receive, self._send, self._end = receive, send, end
        self._framer = Framer()
        self._ready: deque[str | None] = deque()
        self._arrival_ns = 0

    @property
    def waiting(self) -> int:
        """How many more lines came together with the last one."""
        return len(self._ready)

    @property
    def arrival_ns(self) -> int:
        """When the last line came. Lines that came together stand a nanosecond apart."""
        return self._arrival_ns - self.waiting

    def send(self, *lines: str) -> None:
        for line in lines:
            self._send(line.encode() + self._end)

    def line(self, timeout_s: float) -> str:
        """Return the next whole line. Half a line is kept for the next call, never returned."""
        deadline = time.monotonic() + timeout_s
        while not self._ready:
            left_s = deadline - time.monotonic()
            self._ready.extend(self._framer.feed(self._receive(max(left_s, 0))))
            self._arrival_ns = time.monotonic_ns()
            if left_s <= 0 and not self._ready:
                raise Silence(
                    f"no whole line from the meter in {timeout_s:.3g} s",
                    "check its address or baud rate, and that no other program is using it",
                )
        if (line := self._ready.popleft()) is None:
            raise TransientError(f"a line passes the limit of {MAX_LINE_BYTES >> 10} KiB")
        return line

    def ask(self, query: str, timeout_s: float) -> str:
        """Send a query and read its reply. A late reply to an earlier one is dropped first."""
        self.discard(0, timeout_s)
        self.send(query)
        return self.line(timeout_s)

    def discard(self, quiet_s: float, timeout_s: float) -> None:
        """Drop input until none has come for `quiet_s`."""
        deadline = time.monotonic() + timeout_s
        while data := self._receive(quiet_s):
            self._framer.feed(data)
            if time.monotonic() > deadline:
                raise TransientError("the meter keeps sending unasked", "reset its interface")
        self._ready.clear()
        if self._framer.rest:
            # Wait out a line that is under way: its tail could pass for a smaller number.
            try:
                self.line(QUIET_S)
            except Silence:
                self._framer = Framer()
            self._ready.clear()


@contextmanager
def tcp(host: str, port: int, timeout_s: float, end: bytes) -> Iterator[Lines]:
    """Connect to a device that speaks lines. `end` closes each line that is sent."""
    try:
        link = socket.create_connection((host, port), timeout_s)
    except (OSError, UnicodeError) as error:
        raise TransientError(
            f"cannot connect ({cause(error)})", "check `host` and `port`"
        ) from None

    @contextmanager
    def waiting(wait_s: float) -> Iterator[None]:
        try:
            link.settimeout(wait_s)
            yield
        except OSError as error:
            raise TransientError(f"the connection to the meter is lost ({cause(error)})") from None

    def receive(wait_s: float) -> bytes:
        with waiting(wait_s):
            try:
                if data := link.recv(MAX_LINE_BYTES):
                    return data
            except (TimeoutError, BlockingIOError):
                return b""
        raise TransientError("the meter closed the connection", "is another program using it?")

    def send(data: bytes) -> None:
        with waiting(timeout_s):
            link.sendall(data)

    with link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Lines(receive, send, end)
