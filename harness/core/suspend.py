"""Noticing that this machine has slept, as a laptop does when its lid is closed.

The monotonic clock stands still during a sleep, and `CLOCK_BOOTTIME` does not (clock_gettime(2)).
A monotonic stamp therefore names a moment only together with the time slept before it.
"""

import time

SLEPT = "the controller slept"
MIN_SLEEP_NS = 50_000_000
# A thread that is held up between two clocks must not take that for a sleep.
MAX_READING_NS = 1_000_000


def total_sleep_ns() -> int:
    """Return how long this machine has slept since it booted."""
    while True:
        before_ns = time.monotonic_ns()
        boot_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        after_ns = time.monotonic_ns()
        if after_ns - before_ns < MAX_READING_NS:
            return boot_ns - after_ns


def sleep_between_ns(earlier_ns: int, later_ns: int) -> int:
    """Return the sleep between two values of `total_sleep_ns`; 0 if they differ only by noise."""
    return later_ns - earlier_ns if abs(later_ns - earlier_ns) >= MIN_SLEEP_NS else 0


def sleep_since_ns(earlier_ns: int) -> int:
    """Return the sleep since `total_sleep_ns` gave this value."""
    return sleep_between_ns(earlier_ns, total_sleep_ns())
