"""What every API function does around its work: it holds its outputs, and words system faults."""

import errno
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from harness.core.errors import ConfigError, HarnessError

MAX_PATHS_NAMED = 4
_NO_ROOM = "free some space, or name a path on another disk"
_REMEDIES = {
    errno.ENOENT: "check the path",
    errno.ENOTDIR: "check the path",
    errno.EISDIR: "name a file",
    errno.EACCES: "change its permissions, or name another path",
    errno.EROFS: "name a path that can be written",
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EFBIG: "raise `ulimit -f`, or name a path on another disk",
}
# How XGBoost, Arrow, Python's threads and the dynamic loader say it.
_NO_MEMORY = re.compile(
    "bad_alloc|[Oo]ut of memory|Cannot allocate memory|Failed to launch worker thread"
    "|can't start new thread|failed to map segment|cannot map zero-fill pages"
)

P = ParamSpec("P")
T = TypeVar("T")

_held: ContextVar[ExitStack | None] = ContextVar("held", default=None)


def hold(context: AbstractContextManager[T]) -> T:
    """Enter a context until the API function that is running returns. Outside one, leave it now."""
    if (stack := _held.get()) is not None:
        return stack.enter_context(context)
    with context as value:
        return value


def file_errors() -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Decorate an API function, so that a fault of the disk or of memory is a `HarnessError`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            with ExitStack() as stack:
                stack.callback(_held.reset, _held.set(stack))
                try:
                    return function(*args, **kwargs)
                except Exception as error:
                    if fault := system_fault(error, [*args, *kwargs.values()]):
                        raise fault from error
                    raise

        return call

    return decorate


def system_fault(error: Exception, arguments: Iterable[object]) -> HarnessError | None:
    """Return the error to show for a refusal by the system, or None if `error` is something else.

    Where the system names no path, those among the call's `arguments` are named.
    """
    if isinstance(error, HarnessError | BrokenPipeError):
        return None
    paths = ", ".join(list(dict.fromkeys(_paths_among(arguments)))[:MAX_PATHS_NAMED])
    if is_out_of_memory(error):
        problem = "there is too little memory"
        remedy = "free some, raise the limit on it, or give less data"
    elif type(error).__name__ == "TerminatedWorkerError":  # joblib's, which is slow to import
        problem = "a worker process was killed, as Linux does when memory runs out"
        remedy = "free some memory, or give less data"
    elif isinstance(error, OSError) and error.errno is not None:
        paths = str(error.filename or paths)
        problem = os.strerror(error.errno) if error.errno in _REMEDIES else str(error.strerror)
        remedy = _REMEDIES.get(error.errno, "")
    elif isinstance(error, UnicodeEncodeError) and error.reason == "surrogates not allowed":
        paths = error.object[max(error.start - 100, 0) : error.end + 100]
        problem, remedy = "this is not UTF-8", "rename it, or write it in UTF-8"
    else:
        return None
    return ConfigError(f"{utf8(paths)}: {problem}" if paths else problem, remedy)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error, or one that caused it, says that memory ran out."""
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


def utf8(text: str) -> str:
    """Return text that can be stored and shown: a path's byte that is not UTF-8 becomes `\\xe9`."""
    return re.sub("[\ud800-\udfff]", lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", text)


def _paths_among(arguments: Iterable[object]) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, list | tuple):
            yield from _paths_among(argument)
        elif isinstance(argument, str | os.PathLike) and os.path.exists(argument):
            yield os.fsdecode(argument)
