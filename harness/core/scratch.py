"""Locks, and hidden folders for unfinished work. What a kill leaves of them blocks nothing."""

import errno
import fcntl
import os
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.core.errors import ConfigError
from harness.core.remedies import option

SUFFIX = ".partial"
POLL_S = 0.05
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class InUseError(ConfigError):
    """Another command is writing to the same place."""


def in_use(path: Path) -> InUseError:
    """Return the error for a path that another command holds."""
    remedy = f"wait for it, stop it, or give another {option('out')}"
    return InUseError(f"another harness is writing to {path}", remedy)


def try_lock(descriptor: int, stack: ExitStack) -> bool:
    """Lock an open file or folder until it and `stack` are closed. Return False if it is held."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        # The file system has no locks. An abstract socket is one for this machine at least.
        status = os.fstat(descriptor)
        lock = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        try:
            lock.bind(f"\0harness-file-{status.st_dev}-{status.st_ino}")
        except OSError:
            return False
    return True


@contextmanager
def locked_folder(folder: Path, lock_file: str | None = None) -> Iterator[bool]:
    """Make a folder and yield whether it could be locked. What was made goes again if it is empty.

    NFS shares the lock of a `lock_file` in it between machines, and not that of the folder itself.
    """
    made = [up for up in (folder, *folder.parents) if not os.path.lexists(up)]
    lock = folder / lock_file if lock_file else folder
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW if lock_file else os.O_RDONLY
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                descriptor = os.open(lock, flags, 0o666)
                stack.callback(os.close, descriptor)
                is_ours = try_lock(descriptor, stack)
                if not os.path.samestat(os.fstat(descriptor), lock.stat()):
                    continue
            except FileNotFoundError:
                continue  # its last holder has just removed it
            if not is_ours:
                yield False
                return
            try:
                yield True
            finally:
                with suppress(OSError):
                    if lock_file:
                        lock.unlink()
                        stack.close()  # NFS keeps an open file in its folder
                        folder.rmdir()
                    for up in made[bool(lock_file) :]:
                        up.rmdir()
            return


@contextmanager
def scratch_folder(path: Path, *, wait: bool = False, purpose: str = "") -> Iterator[Path]:
    """Yield an empty, hidden folder beside `path`, in which to prepare it. It is removed after.

    What a killed command left there is cleared. If a live one is preparing the same path for the
    same `purpose`, wait for it or raise `InUseError`. An `OSError` is made to name `path`.
    """
    checksum = zlib.crc32(os.fsencode(f"{path.name}/{purpose}"))
    hidden = path.with_name(f".{path.name[:50]}.{checksum:08x}{SUFFIX}")
    work = hidden / "work"
    try:
        if hidden.is_symlink():  # clearing it would delete what it leads to
            raise ConfigError(f"{hidden} is a link", "remove it")
        while True:
            with locked_folder(hidden, "lock") as is_ours:
                if is_ours:
                    shutil.rmtree(work, ignore_errors=True)
                    work.mkdir()
                    try:
                        yield work
                    finally:
                        shutil.rmtree(work, ignore_errors=True)
                    return
            if not wait:
                raise in_use(path)
            time.sleep(POLL_S)
    except OSError as error:
        if error.errno and hidden.name in str(error.filename or hidden):
            error.filename, error.filename2 = str(path), None
        raise


def is_scratch(path: Path) -> bool:
    """Return whether a path is named as `scratch_folder` names its folders."""
    return path.name.startswith(".") and path.name.endswith(SUFFIX)
