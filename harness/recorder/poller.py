"""The thread that keeps one meter open and read, in the recorder's process or in a pooled one."""

import threading
import time
import traceback
from collections.abc import Callable
from typing import Literal

import msgspec

from harness.core.channel import Channel
from harness.core.errors import ConfigError, HarnessError, LabError
from harness.core.suspend import sleep_since_ns, total_sleep_ns
from harness.meters.driver import Driver, Meter, Reading

FIRST_RETRY_S = 0.25
LAST_RETRY_S = 4.0
# A wrong password that is tried again and again gets the account locked.
REFUSED_RETRY_S = 60.0


class Opened(msgspec.Struct, tag=True):
    channels: list[Channel]
    info: dict[str, object]


class Read(msgspec.Struct, tag=True):
    readings: list[Reading]
    monotonic_ns: int
    """The stamp of those that bring none."""
    sleep_ns: int
    """`suspend.total_sleep_ns` when they were taken."""
    skipped_polls: int = 0


class Failed(msgspec.Struct, tag=True):
    problem: str
    remedy: str = ""
    kind: Literal["lab", "config", "bug"] = "lab"
    trace: str = ""
    retry_s: float = 0.0

    @property
    def reason(self) -> str:
        """The problem and its remedy."""
        return str(HarnessError(self.problem, self.remedy))

    def error(self, meter: str) -> Exception:
        """Return the exception that the driver's own stands for."""
        text = f"meter {meter}: {self.problem}"
        if self.kind == "bug":
            return RuntimeError(f"{text}\n{self.trace}")
        return (ConfigError if self.kind == "config" else LabError)(text, self.remedy)


PollEvent = Opened | Read | Failed


class Poller(threading.Thread):
    def __init__(self, driver: Driver, report: Callable[[PollEvent], None]) -> None:
        super().__init__(name=f"meter {driver.name}", daemon=True)
        self._driver, self._report = driver, report
        self._wake = threading.Event()
        self._stopped = threading.Event()
        self._due_s: float | None = None
        self._retry_s = FIRST_RETRY_S
        self._wanted_ns = self._stamp_ns = 0

    def poll_from(self, monotonic_ns: int) -> None:
        """Start the schedule anew, so that a slow meter has a reading from the first moment."""
        self._wanted_ns = monotonic_ns
        self._wake.set()

    def stop(self) -> None:
        """Close the meter once its current call returns, and report nothing more."""
        self._stopped.set()
        self._wake.set()

    def run(self) -> None:
        """Open and read the meter until stopped, and open it anew after each fault."""
        while not self._stopped.is_set():
            sleep_ns = total_sleep_ns()
            try:
                with self._driver.open() as meter:
                    self._send(Opened(list(meter.channels), dict(meter.info)))
                    self._read(meter, sleep_ns)
            except Exception as error:  # even a driver's bug must cost only its own stream
                failure = self._failure(error)
                self._send(failure)
                self._stopped.wait(failure.retry_s)
                self._retry_s = min(2 * self._retry_s, LAST_RETRY_S)

    def _read(self, meter: Meter, sleep_ns: int) -> None:
        """Read until stopped, or until the controller has slept.

        After a sleep the meter is opened anew: its buffer is old, and its driver's clock is wrong.
        """
        polled, width = self._driver.poll_s() is not None, len(meter.channels)
        while True:
            skipped = self._await_slot() if polled else 0
            if self._stopped.is_set() or sleep_since_ns(sleep_ns):
                return
            before_ns = time.monotonic_ns()
            readings = list(meter.read())
            after_ns = time.monotonic_ns()
            if sleep_since_ns(sleep_ns):
                return
            if any(len(reading.values) != width for reading in readings):
                raise ValueError(f"a reading does not have one value for each of {width} channels")
            # A polled device took its reading at some time between question and answer.
            self._stamp_ns = (before_ns + after_ns) // 2 if polled else after_ns
            self._send(Read(readings, self._stamp_ns, sleep_ns, skipped))
            self._retry_s = FIRST_RETRY_S

    def _await_slot(self) -> int:
        """Sleep until the next poll is due; return how many were already past."""
        due_s = self._due_s or time.monotonic()
        while not self._stopped.is_set() and self._wake.wait(max(0.0, due_s - time.monotonic())):
            self._wake.clear()
            if self._stamp_ns < self._wanted_ns:
                due_s = time.monotonic()
        slot_s, skipped = self._next_slot(due_s)
        self._due_s = slot_s + (self._driver.poll_s() or 0.0)
        return skipped

    def _next_slot(self, due_s: float) -> tuple[float, int]:
        """Slots are counted from the first, so slow replies do not add up to a drift."""
        period_s = self._driver.poll_s() or 1.0
        skipped = max(0, int((time.monotonic() - due_s) / period_s))
        return due_s + skipped * period_s, skipped

    def _failure(self, error: Exception) -> Failed:
        known = error if isinstance(error, HarnessError) else HarnessError(str(error))
        problem = known.problem.removeprefix(f"meter {self._driver.name}: ")
        if isinstance(error, ConfigError):
            return Failed(problem, known.remedy, "config", retry_s=REFUSED_RETRY_S)
        if isinstance(error, HarnessError | OSError):
            return Failed(problem, known.remedy, retry_s=self._retry_s)
        problem = f"{type(error).__name__} in its driver: {problem}"
        return Failed(problem, "", "bug", traceback.format_exc(), self._retry_s)

    def _send(self, event: PollEvent) -> None:
        if not self._stopped.is_set():
            self._report(event)


def stop_all(pollers: list[Poller], grace_s: float) -> None:
    """Give meters time to log out, but do not wait for a hung one."""
    for poller in pollers:
        poller.stop()
    deadline_s = time.monotonic() + grace_s
    for poller in pollers:
        poller.join(max(0.0, deadline_s - time.monotonic()))
