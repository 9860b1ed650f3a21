"""Independent fits on all cores or on a Dask cluster, with the same results either way.

Each job computes on one thread, since the order of a threaded sum changes its last digits.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from harness.core.errors import ConfigError, LabError
from harness.core.progress import CountDone
from harness.core.remedies import option

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

R = TypeVar("R")

CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 60
PARENT_POLL_S = 0.5


class _Context(threading.local):
    in_job = False
    on_cluster = False


_context = _Context()


def one_thread(*, fitting: bool = True) -> AbstractContextManager[object]:
    """Hold the numerical libraries to one thread, until the block ends if there is one.

    On products as small as ours, their threads only spin against each other.
    """
    if fitting:
        import scipy.linalg  # noqa: F401  (it brings its own BLAS, which must be loaded to be found)
    libraries = _libraries(with_scipy="scipy.linalg" in sys.modules)
    limited: AbstractContextManager[object] = libraries.limit(limits=1)
    return limited


@cache
def _libraries(*, with_scipy: bool) -> "ThreadpoolController":
    """Find the libraries that are loaded: once before SciPy is, and once after."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def cluster(scheduler: str | None) -> Iterator[None]:
    """Send the jobs of this block to the Dask scheduler at an address, if one is given."""
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise ConfigError(
            f"{option('scheduler')} needs Dask", "pip install 'power-harness[dask]'"
        ) from None
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S)
    except ValueError as error:
        raise ConfigError(
            f"{option('scheduler', scheduler)}: {error}", "write tcp://HOST:PORT"
        ) from None
    except OSError:
        raise LabError(
            f"no Dask scheduler answers at {scheduler}", "start one with `dask scheduler`"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
        except TimeoutError:
            raise LabError(
                "the Dask scheduler has no worker", f"start some with `dask worker {scheduler}`"
            ) from None
        _context.on_cluster = True
        try:
            yield
        finally:
            _context.on_cluster = False


def parallel_map(
    function: Callable[..., R],
    jobs: Iterable[tuple[object, ...]],
    *,
    threads: bool = False,
    at_once: int = sys.maxsize,
    progress: CountDone | None = None,
) -> list[R]:
    """Return `function(*job)` for each job, in order. Inside a job, jobs run one by one.

    Threads start at once and suit work done inside NumPy or xgboost. Processes take about a
    second to start, and need a function that a module defines. `at_once` bounds the memory.
    """
    jobs = list(jobs)
    if _context.in_job or len(jobs) < 2:
        return _collect((function(*job) for job in jobs), len(jobs), progress)
    from joblib import Parallel, cpu_count, delayed, parallel_config

    backend = "dask" if _context.on_cluster else "threading" if threads else "loky"
    workers = -1 if _context.on_cluster else min(len(jobs), cpu_count(), at_once)
    calls = (delayed(_job)(function, job, backend == "threading" or workers == 1) for job in jobs)
    tied = {"initializer": _end_with, "initargs": (os.getpid(),)} if backend == "loky" else {}
    with one_thread(), parallel_config(backend=backend, **tied):
        results = Parallel(n_jobs=workers, batch_size=1, return_as="generator")(calls)
        return _collect(results, len(jobs), progress)


def _end_with(parent_pid: int) -> None:
    """Make this worker exit when its parent is gone, which after a SIGKILL nothing else would."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_S)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _job(function: Callable[..., R], arguments: tuple[object, ...], limited: bool) -> R:
    if not limited:
        one_thread()  # Never lifted: a worker's other jobs share the setting.
    _context.in_job = True
    try:
        return function(*arguments)
    finally:
        _context.in_job = False


def _collect(results: Iterable[R], total: int, progress: CountDone | None) -> list[R]:
    done = []
    for result in results:
        done.append(result)
        if progress:
            progress(len(done), total)
    return done
