"""A held, two-way byte stream to a command on a node."""

import contextlib
import os
import select
import subprocess
import tempfile
from collections.abc import Sequence
from typing import IO, Protocol

from harness.core.errors import LabError

# Long enough for a probe to stop its jobs and restore its settings.
EXIT_WAIT_S = 6.0


class Link(Protocol):
    address: str
    """The host's name as other nodes know it."""

    def send(self, data: bytes) -> None: ...

    def receive(self, timeout_s: float) -> bytes:
        """Return some bytes, or none at the end of the stream. Raises `TimeoutError`."""

    def stderr_tail(self) -> str:
        """Return the end of what the command wrote to stderr."""

    def end_input(self) -> None: ...

    def close(self) -> None: ...


def file_tail(file: IO[bytes]) -> str:
    """Return the end of a file to which a child writes."""
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), 4096, max(0, size - 4096)).decode(errors="replace")


def last_lines(text: str, count: int = 3) -> str:
    """Return the end of a program's output as one printable line, for a message."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return "".join(c if c.isprintable() else " " for c in " ".join(lines[-count:])[-400:])


class ProcessLink:
    """A child process: the probe itself on a local node, `srun`, or the lab's SSH command."""

    def __init__(self, argv: Sequence[str], address: str) -> None:
        self.address = address
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the link
        try:
            # In a session of its own, Ctrl-C reaches only the controller, which then tidies up.
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise LabError(f"cannot start {argv[0]}: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._poller = select.poll()
        self._poller.register(self._output, select.POLLIN)

    def send(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def receive(self, timeout_s: float) -> bytes:
        if not self._poller.poll(timeout_s * 1000):
            raise TimeoutError
        return os.read(self._output.fileno(), 2**20)

    def stderr_tail(self) -> str:
        return file_tail(self._errors)

    def end_input(self) -> None:
        with contextlib.suppress(OSError):
            self._input.close()

    def close(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self.end_input()
        self._output.close()
        self._errors.close()
