"""The input that the user means for the measured program: a file, or an open descriptor."""

import os
import select
import stat
import sys
import termios
from fcntl import ioctl

from harness.core.errors import ConfigError

# Long enough for the left side of a pipe to start, and say its first byte.
PIPE_PATIENCE_S = 1.0
ONE_READING = (
    "harness's input is a pipe or a here-document, which only one run could read",
    "save it, and give `< FILE`; or, if it is not meant for the program, `< /dev/null`",
)


def redirected_file(descriptor: int) -> tuple[str | None, int]:
    """Return the file that a descriptor reads, if any, and how much of it is already read."""
    refuse_piped_input(descriptor, PIPE_PATIENCE_S)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return None, 0
    offset = os.lseek(descriptor, 0, os.SEEK_CUR)
    if offset >= status.st_size:
        return None, 0
    if not status.st_nlink:
        raise ConfigError(*ONE_READING)
    return os.readlink(f"/proc/self/fd/{descriptor}"), offset


def refuse_piped_input(descriptor: int, patience_s: float = 0) -> None:
    """Raise if data waits in a pipe. An idle one is only inherited, as from ssh or a CI job."""
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        select.select([descriptor], [], [], patience_s)
        if int.from_bytes(ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder):
            raise ConfigError(*ONE_READING)
