"""Keeps every meter open and read, so that one meter's fault costs no other a reading."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, Self

from harness.core.channel import Channel
from harness.core.writer import Writer
from harness.meters.driver import Driver
from harness.recorder.feed import MeterFeed
from harness.recorder.poller import Failed, Poller, stop_all
from harness.recorder.pool import CLOSE_GRACE_S, Pool

HANG_S = 120.0  # listing a real BMC's sensors can take 50 s
TOLERANT_WAIT_S = 20.0
SURVEY_WAIT_S = 60.0
WATCH_S = 0.5
MAX_HUNG_THREADS = 3

Tolerance = Literal["nothing", "absent meters", "everything"]


class Recorder:
    """Opens the meters on entry. Their readings are kept only inside `recording`.

    If it tolerates `absent meters`, it starts while some are down, and takes them in when they
    answer. If it tolerates `everything`, each failure is left in its feed. A call that has not
    returned after `hang_s` is given up, and the meter is opened anew.
    """

    def __init__(
        self, drivers: Sequence[Driver], *, tolerate: Tolerance = "nothing", hang_s: float = HANG_S
    ) -> None:
        owners: dict[str, str] = {}
        self.feeds = [MeterFeed(driver, owners) for driver in drivers]
        self.tolerate, self._hang_s = tolerate, hang_s
        self._pollers: dict[str, list[Poller]] = {}
        self._pool = Pool()
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        try:
            for feed in self.feeds:
                self._start(feed)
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
        return [channel for feed in self.feeds for channel in feed.channels]

    @property
    def down(self) -> dict[str, str]:
        """The meters that give no readings now, and why."""
        troubles = {s.driver.name: s.gap or s.failure for s in self.feeds}
        return {name: trouble.reason for name, trouble in troubles.items() if trouble}

    @contextmanager
    def recording(self, writer: Writer) -> Iterator[None]:
        """Keep every meter's readings while the block runs."""
        try:
            for feed in self.feeds:
                feed.attach(writer)
            now_ns = time.monotonic_ns()
            with self._lock:
                self._pool.poll_from(now_ns)
                for pollers in self._pollers.values():
                    pollers[-1].poll_from(now_ns)
            yield
        finally:
            for feed in self.feeds:
                feed.detach()

    def _start(self, feed: MeterFeed) -> None:
        if feed.driver.isolated:
            self._pool.start(feed.driver, feed.report)
        else:
            poller = Poller(feed.driver, feed.report)
            self._pollers.setdefault(feed.driver.name, []).append(poller)
            poller.start()

    def _await_answers(self) -> None:
        start_s = time.monotonic()
        while waiting := [s for s in self.feeds if not s.answered.is_set()]:
            self._raise_failure(final=False)
            limit_s = self._hang_s
            if self.tolerate == "everything":
                limit_s = min(limit_s, SURVEY_WAIT_S)
            elif self.tolerate == "absent meters" and self.channels:
                limit_s = min(limit_s, TOLERANT_WAIT_S)
            if time.monotonic() - start_s > limit_s:
                for feed in waiting:
                    remedy = "check that it is on and connected"
                    feed.failure = Failed(f"no answer in {limit_s:g} s", remedy)
                break
            waiting[0].answered.wait(0.05)
        self._raise_failure(final=True)

    def _raise_failure(self, *, final: bool) -> None:
        if self.tolerate == "everything":
            return
        bearable = self.tolerate == "absent meters" and (bool(self.channels) or not final)
        for feed in self.feeds:
            if (failure := feed.failure) and not (bearable and failure.kind == "lab"):
                raise failure.error(feed.driver.name)

    def _watch(self) -> None:
        while not self._closing.wait(WATCH_S):
            with self._lock:
                orphans = self._pool.orphans()
                for feed in self.feeds:
                    lost = feed.overdue_s() > self._hang_s or feed.driver.name in orphans
                    if lost and not self._closing.is_set():
                        self._replace(feed)

    def _replace(self, feed: MeterFeed) -> None:
        name = feed.driver.name
        if feed.driver.isolated:
            self._pool.abandon(name)
        else:
            # A thread cannot be killed, so only a few hung ones are left behind.
            alive = [poller for poller in self._pollers[name] if poller.is_alive()]
            if len(alive) > MAX_HUNG_THREADS:
                return
            self._pollers[name][-1].stop()
            self._pollers[name] = alive
        feed.report(Failed("its driver hung, and was started anew"))
        self._start(feed)
