"""A serial port that one reader holds, and whose every wait and buffer has a bound."""

import errno
import os
import select
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager

import serial

from harness.core.errors import ConfigError, LabError, TransientError

MAX_REPLY_BYTES = 2**16
WRITE_TIMEOUT_S = 2.0


class SerialPort:
    """An open port. pyserial's own line reads return fragments, and need not ever end."""

    def __init__(self, link: serial.Serial) -> None:
        self.link = link
        self._unread = b""
        self._ready = select.poll()
        self._ready.register(link.fileno(), select.POLLIN)

    def write(self, data: bytes) -> None:
        with self._connected():
            self.link.write(data)

    def read(self, timeout_s: float) -> bytes:
        """Return what has arrived, after waiting for its first byte; empty on a timeout."""
        data, self._unread = self._unread, b""
        if data or not self._ready.poll(max(0.0, timeout_s) * 1000):
            return data
        with self._connected():
            return self.link.read(MAX_REPLY_BYTES)

    def read_until(self, end: bytes, timeout_s: float) -> bytes:
        """Return one whole reply with its `end`. A fragment is kept for the next call."""
        deadline_s = time.monotonic() + timeout_s
        data = self.read(timeout_s)
        while end not in data:
            if len(data) > MAX_REPLY_BYTES:
                raise TransientError(
                    f"{self.link.port} sent {len(data)} bytes without {end!r}",
                    "check the baud rate, and that it is the right device",
                )
            if (left_s := deadline_s - time.monotonic()) <= 0:
                self._unread = data
                missing = "whole reply" if data else "reply"
                raise TransientError(
                    f"{self.link.port} sent no {missing} in {timeout_s:g} s",
                    "check the cable, the baud rate, and that it is the right device",
                )
            data += self.read(left_s)
        reply, _, self._unread = data.partition(end)
        return reply + end

    def discard(self) -> None:
        """Forget all that has arrived so far."""
        self._unread = b""
        with self._connected():
            self.link.reset_input_buffer()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error):
            raise TransientError(f"{self.link.port} was disconnected", "check its cable") from None


@contextmanager
def open_port(
    path: str, baud: int, *, rtscts: bool = False, stopbits: int = 1
) -> Iterator[SerialPort]:
    """Open and lock a port. It has 8 data bits and no parity."""
    try:
        link = serial.Serial(
            path,
            baud,
            timeout=0,
            write_timeout=WRITE_TIMEOUT_S,
            exclusive=True,
            rtscts=rtscts,
            stopbits=stopbits,
        )
    except ValueError as error:
        raise ConfigError(f"serial port {path}: {error}") from None
    except (OSError, termios.error) as error:
        raise _refusal(path, getattr(error, "errno", None)) from None
    with link:
        yield SerialPort(link)


def _refusal(path: str, number: int | None) -> LabError:
    if number == errno.ENOENT:
        return LabError(
            f"serial port {path} does not exist",
            "plug the meter in, or set `port` to its entry in /dev/serial/by-id",
        )
    if number in (errno.EAGAIN, errno.EBUSY):
        return LabError(f"{path}: port in use", "stop the other recording or program that reads it")
    if number == errno.EACCES:
        return LabError(
            f"no permission to open {path}",
            "join its group (`sudo usermod -aG dialout $USER`) and log in again",
        )
    cause = os.strerror(number) if number else "it is not a serial port"
    return LabError(f"cannot open {path}: {cause}", "set `port` to an entry in /dev/serial/by-id")
