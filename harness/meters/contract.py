"""The test that every meter driver must pass. Call it from your own tests, with any runner.

    def test_acme(acme_port):
        last = contract.check(Acme(name="m", driver="acme", node="n1", port=acme_port))
        assert last["n1/wall_w"] == 41.25

A broken promise is an `AssertionError` that names it.
"""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

import msgspec

from harness.core.channel import Channel, targets
from harness.core.errors import ConfigError, HarnessError
from harness.core.notes import Note
from harness.meters.driver import Driver, Meter, Reading

SUFFIXES = {"W": "_w", "J": "_j", "V": "_v", "A": "_a", "C": "_c", "rpm": "_rpm"}
OUTCOMES = ("W", "J", "V", "A")
ADDRESS_KEYS = ("host", "url")

T = TypeVar("T")


def check(driver: Driver, *, readings: int = 3, deadline_s: float = 60) -> dict[str, float | None]:
    """Open a working device twice and read it. Return the latest value of each channel, by key."""

    def session() -> tuple[list[Channel], list[Reading]]:
        with driver.open() as meter:
            channels = list(meter.channels)
            _check_channels(driver, channels)
            _check_info(driver, meter)
            taken: list[Reading] = []
            ends = time.monotonic() + deadline_s
            while len(taken) < readings and time.monotonic() < ends:
                time.sleep(driver.poll_s() or 0)
                taken += meter.read()
            _require(list(meter.channels) == channels, "channels changed while the meter was open")
            _check_readings(driver, channels, taken)
            _check_private(driver, repr(meter), "the meter's repr")
        return channels, taken

    _check_private(driver, repr(driver), "the driver's repr")
    first, _ = _within(deadline_s, session)
    again, taken = _within(deadline_s, session)
    _require(again == first, "a second connection declared other channels")
    latest: dict[str, float | None] = {channel.key: None for channel in again}
    for reading in taken:
        pairs = zip(again, reading.values, strict=True)
        latest |= {channel.key: value for channel, value in pairs if value is not None}
    _require(any(value is not None for value in latest.values()), "every value was missing")
    return latest


def check_failure(driver: Driver, *, deadline_s: float = 60) -> HarnessError:
    """Require a device that is dead, silent or locked to fail cleanly. Return the error."""

    def session() -> HarnessError:
        try:
            with driver.open() as meter:
                meter.read()
        except HarnessError as error:
            return error
        raise AssertionError("the meter was expected to fail, and did not")

    error = _within(deadline_s, session)
    _check_private(driver, f"{error} {error!r} {error.__cause__!r}", "the error")
    return error


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def _within(deadline_s: float, work: Callable[[], T]) -> T:
    """Run in a thread, as the recorder does; so a driver that hangs fails the test."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(deadline_s)
    _require(future.done(), f"the driver did not finish in {deadline_s:g} s; bound every wait")
    return future.result()


def _check_channels(driver: Driver, channels: Sequence[Channel]) -> None:
    _require(channels, "the meter declares no channel")
    _require(len({c.key for c in channels}) == len(channels), "two channels share a name")
    for c in channels:
        _require(re.fullmatch(r"\w[\w.-]*", c.name, re.ASCII), f"{c.name!r} is no column name")
        _require(c.node in driver.nodes(), f"{c.key} belongs to none of the driver's nodes()")
        suffix = SUFFIXES.get(c.unit, "")
        _require(c.name.endswith(suffix), f"{c.key} is in {c.unit}, so it must end in {suffix}")
        _require(0 < c.period_s < math.inf, f"{c.key} needs a positive period_s")
        _require(c.window_s is None or c.kind == "mean", f"{c.key} has a window but is no mean")
        _require(
            c.role == "outcome" or c.unit not in OUTCOMES,
            f"{c.key} would leak power into a model; its role must be outcome",
        )
    for node in driver.nodes():
        try:
            targets(channels, node)
        except ConfigError:
            raise AssertionError(f"{node} has several wall or bmc channels in watts") from None


def _check_info(driver: Driver, meter: Meter) -> None:
    try:
        text = msgspec.json.encode(dict(meter.info)).decode()
    except TypeError as error:
        raise AssertionError(f"info cannot be kept as JSON: {error}") from None
    _check_private(driver, text, "info")
    for key in ADDRESS_KEYS:
        address = getattr(driver, key, None)
        _require(not address or str(address) not in text, f"info holds the meter's {key}")


def _check_readings(driver: Driver, channels: list[Channel], taken: list[Reading]) -> None:
    for reading in taken:
        _require(len(reading.values) == len(channels), "a reading needs one value a channel")
        for value in reading.values:
            _require(
                value is None or (type(value) in (int, float) and math.isfinite(value)),
                f"{value!r} is not a finite int or float; a missing value is None",
            )
        _require(all(isinstance(note, Note) for note in reading.notes), "a note is not a Note")
        _check_private(driver, repr(reading.notes), "a note")
    stamps = [r.monotonic_ns for r in taken if r.monotonic_ns is not None]
    _require(all(type(stamp) is int for stamp in stamps), "a stamp is not whole nanoseconds")
    _require(stamps == sorted(stamps), "stamps run backwards")
    _require(
        all(abs(stamp - time.monotonic_ns()) < 3600 * 10**9 for stamp in stamps),
        "stamps are not on time.monotonic_ns",
    )


def _check_private(driver: Driver, text: str, where: str) -> None:
    for key in driver.__struct_fields__:
        if key.endswith("_env") and (value := os.environ.get(getattr(driver, key) or "")):
            _require(value not in text, f"{where} holds the secret of `{key}`")
