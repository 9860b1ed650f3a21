"""A meter that counts its readings, and does what a file tells it to."""

import itertools
import os
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

from harness.core.channel import Channel
from harness.core.errors import ConfigError, TransientError
from harness.core.notes import free_text
from harness.meters.driver import Driver, Reading


class Scripted(Driver, frozen=True, kw_only=True):
    driver: str = "scripted"
    node: str = "n1"
    orders: str
    period_s: float = 0.05

    def poll_s(self):
        return self.period_s

    def order(self, word):
        Path(self.orders).write_text(word)

    def obey(self):
        word = Path(self.orders).read_text() if os.path.exists(self.orders) else ""
        if word == "hang":
            threading.Event().wait()
        if word == "crash":
            os._exit(1)
        errors = {"dead": TransientError, "refuse": ConfigError, "bug": ZeroDivisionError}
        if word in errors:
            raise errors[word](f"it is {word}")
        return word

    @contextmanager
    def open(self):
        self.obey()
        counter = itertools.count()

        def read():
            if self.obey() == "doubt":
                note = free_text(f"{time.monotonic()} A is above the range")
                return [Reading([None, float("nan")], notes=[note])]
            return [Reading([next(counter), os.getpid()])]

        channels = [
            Channel(name=name, unit="", node=self.node, period_s=self.period_s)
            for name in ("count", "pid")
        ]
        yield SimpleNamespace(channels=channels, info={}, read=read)
        Path(f"{self.orders}.closed").touch()


class Isolated(Scripted, frozen=True, kw_only=True):
    isolated: ClassVar[bool] = True
