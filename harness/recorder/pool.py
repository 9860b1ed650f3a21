"""A few processes that hold the pollers of `isolated` drivers, and can be ended if one hangs."""

import os
import pkgutil
import threading
from collections.abc import Callable
from functools import partial

import msgspec

from harness.meters.child import Child, parent
from harness.meters.driver import Driver
from harness.recorder.poller import Failed, Poller, PollEvent, stop_all

METERS_PER_PROCESS = 64
CLOSE_GRACE_S = 5.0


class Start(msgspec.Struct, tag=True):
    kind: str
    table: dict[str, object]


class Stop(msgspec.Struct, tag=True):
    name: str


class PollFrom(msgspec.Struct, tag=True):
    monotonic_ns: int


class Worker:
    def __init__(self) -> None:
        self.child = Child(__name__)
        self.reports: dict[str, Callable[[PollEvent], None]] = {}
        self.healthy = True
        self.listener = threading.Thread(target=self._listen, name="pool", daemon=True)
        self.listener.start()

    def _listen(self) -> None:
        for name, event in self.child.messages(tuple[str, PollEvent]):
            if report := self.reports.get(name):
                report(event)
        for report in list(self.reports.values()):
            report(Failed("the process that polled it ended"))


class Pool:
    """Called from one thread at a time."""

    def __init__(self) -> None:
        self.workers: list[Worker] = []

    def start(self, driver: Driver, report: Callable[[PollEvent], None]) -> None:
        """Poll a meter in a process that has room for it."""
        usable = (w for w in self.workers if w.healthy and w.listener.is_alive())
        worker = next((w for w in usable if len(w.reports) < METERS_PER_PROCESS), None)
        if worker is None:
            self.workers.append(worker := Worker())
        worker.reports[driver.name] = report
        kind = f"{type(driver).__module__}:{type(driver).__qualname__}"
        worker.child.send(Start(kind, msgspec.to_builtins(driver)))

    def abandon(self, name: str) -> None:
        """Give up a hung poller. Its process is killed only once no other meter needs it."""
        worker = next(worker for worker in self.workers if name in worker.reports)
        del worker.reports[name]
        worker.healthy = False
        worker.child.send(Stop(name))
        if not worker.reports:
            worker.child.end(0)
            self.workers.remove(worker)

    def orphans(self) -> set[str]:
        """Return the meters whose process has died."""
        return {name for w in self.workers if not w.listener.is_alive() for name in w.reports}

    def poll_from(self, monotonic_ns: int) -> None:
        """Start every poller's schedule anew; see `Poller.poll_from`."""
        for worker in self.workers:
            worker.child.send(PollFrom(monotonic_ns))

    def close(self) -> None:
        """End every process, once its meters have logged out."""
        for worker in self.workers:
            worker.reports.clear()
            worker.child.close()
        for worker in self.workers:
            worker.child.end(CLOSE_GRACE_S + 1)


def serve() -> None:
    """Hold pollers for the recorder, as the main function of a pool's process."""
    link = parent()
    pollers: dict[str, Poller] = {}

    def report(name: str, event: PollEvent) -> None:
        link.send((name, event))

    for order in link.messages(Start | Stop | PollFrom):
        if isinstance(order, Start):
            driver = msgspec.convert(order.table, pkgutil.resolve_name(order.kind))
            pollers[driver.name] = Poller(driver, partial(report, driver.name))
            pollers[driver.name].start()
        elif isinstance(order, Stop):
            pollers.pop(order.name).stop()
        else:
            for poller in pollers.values():
                poller.poll_from(order.monotonic_ns)
    stop_all(list(pollers.values()), CLOSE_GRACE_S)
    os._exit(0)  # a library's own threads must not keep us alive


if __name__ == "__main__":
    serve()
