"""Keeps every meter open and read, so that one meter's fault costs no other a reading."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from harness.core.channel import Channel
from harness.core.writer import Writer
from harness.meters.driver import Driver
from harness.recorder.feed import MeterFeed
from harness.recorder.poller import Failed, Poller, stop_all
from harness.recorder.pool import CLOSE_GRACE_S, Pool

HANG_S = 120.0  # listing a real BMC's sensors can take 50 s
TOLERANT_WAIT_S = 20.0
WATCH_S = 0.5
MAX_HUNG_THREADS = 3


class Recorder:
    """Opens the meters on entry. Their readings are kept only inside `recording`.

    A `tolerant` one starts while some meters are down, and takes them in when they answer. A call
    that has not returned after `hang_s` is given up, and the meter is opened anew.
    """

    def __init__(
        self, drivers: Sequence[Driver], *, tolerant: bool = False, hang_s: float = HANG_S
    ) -> None:
        owners: dict[str, str] = {}
        self.sources = [MeterFeed(driver, owners) for driver in drivers]
        self._tolerant, self._hang_s = tolerant, hang_s
        self._pollers: dict[str, list[Poller]] = {}
        self._pool = Pool()
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        try:
            for source in self.sources:
                self._start(source)
            self._await_answers()
        except BaseException:
            self.__exit__()
            raise
        threading.Thread(target=self._watch, name="recorder", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        with self._lock:
            for pollers in self._pollers.values():
                pollers[-1].stop()
            try:
                self._pool.close()
            finally:
                stop_all([pollers[-1] for pollers in self._pollers.values()], CLOSE_GRACE_S)

    @property
    def channels(self) -> list[Channel]:
        """The channels of every meter that has answered."""
        return [channel for source in self.sources for channel in source.channels]

    @property
    def down(self) -> dict[str, str]:
        """The meters that give no readings now, and why."""
        troubles = {s.driver.name: s.gap or s.failure for s in self.sources}
        return {name: trouble.reason for name, trouble in troubles.items() if trouble}

    @contextmanager
    def recording(self, writer: Writer) -> Iterator[None]:
        try:
            for source in self.sources:
                source.attach(writer)
            now_ns = time.monotonic_ns()
            with self._lock:
                self._pool.poll_from(now_ns)
                for pollers in self._pollers.values():
                    pollers[-1].poll_from(now_ns)
            yield
        finally:
            for source in self.sources:
                source.detach()

    def _start(self, source: MeterFeed) -> None:
        if source.driver.isolated:
            self._pool.start(source.driver, source.report)
        else:
            poller = Poller(source.driver, source.report)
            self._pollers.setdefault(source.driver.name, []).append(poller)
            poller.start()

    def _await_answers(self) -> None:
        start_s = time.monotonic()
        while waiting := [s for s in self.sources if not s.answered.is_set()]:
            self._raise_failure(final=False)
            patient = not (self._tolerant and self.channels)
            limit_s = self._hang_s if patient else min(self._hang_s, TOLERANT_WAIT_S)
            if time.monotonic() - start_s > limit_s:
                for source in waiting:
                    reason = f"no answer in {limit_s:g} s; check that it is on and connected"
                    source.failure = Failed(reason)
                break
            waiting[0].answered.wait(0.05)
        self._raise_failure(final=True)

    def _raise_failure(self, *, final: bool) -> None:
        bearable = self._tolerant and (bool(self.channels) or not final)
        for source in self.sources:
            if (failure := source.failure) and not (bearable and failure.kind == "lab"):
                raise failure.error(source.driver.name)

    def _watch(self) -> None:
        while not self._closing.wait(WATCH_S):
            with self._lock:
                orphans = self._pool.orphans()
                for source in self.sources:
                    lost = source.overdue_s() > self._hang_s or source.driver.name in orphans
                    if lost and not self._closing.is_set():
                        self._replace(source)

    def _replace(self, source: MeterFeed) -> None:
        name = source.driver.name
        if source.driver.isolated:
            self._pool.abandon(name)
        else:
            # A thread cannot be killed, so only a few hung ones are left behind.
            alive = [poller for poller in self._pollers[name] if poller.is_alive()]
            if len(alive) > MAX_HUNG_THREADS:
                return
            self._pollers[name][-1].stop()
            self._pollers[name] = alive
        source.report(Failed("its driver hung, and was started anew"))
        self._start(source)
