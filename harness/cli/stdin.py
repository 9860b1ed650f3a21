"""What the shell gave harness as its input, which the user means for the measured program."""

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
    "harness's input is a pipe or a here-document, which only one run could read. Save it, and "
    "give `< FILE`; or, if it is not meant for the program, `< /dev/null`"
)


def redirected_file() -> tuple[str | None, int]:
    """Return the file of `< FILE`, if any, and how much of it the shell has already read."""
    refuse_piped_input(PIPE_PATIENCE_S)
    status = _status()
    if status is None or not stat.S_ISREG(status.st_mode):
        return None, 0
    offset = os.lseek(0, 0, os.SEEK_CUR)
    if offset >= status.st_size:
        return None, 0
    if not status.st_nlink:
        raise ConfigError(ONE_READING)
    return os.readlink("/proc/self/fd/0"), offset


def refuse_piped_input(patience_s: float = 0) -> None:
    """Raise if data waits in a pipe. An idle one is only inherited, as from ssh or a CI job."""
    status = _status()
    if status and (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
        select.select([0], [], [], patience_s)
        if int.from_bytes(ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder):
            raise ConfigError(ONE_READING)


def _status() -> os.stat_result | None:
    return os.fstat(0) if sys.__stdin__ else None
