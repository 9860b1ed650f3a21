"""What the tests of drivers, emulators and the recorder share."""

import os
import pty
import time
import tty
from contextlib import contextmanager

from harness.core.journal import Gap, Stream
from harness.core.lab import Lab, Node
from harness.core.recording import read_recording
from harness.core.writer import Writer, new_header
from harness.meters.driver import configure
from harness.recorder.recorder import Recorder
from harness.sim.lab import Simulator


def until(condition, deadline_s=60):
    """Return the condition's first true value."""
    ends_s = time.monotonic() + deadline_s
    while not (value := condition()):
        assert time.monotonic() < ends_s, "it never happened"
        time.sleep(0.02)
    return value


def idle_lab(*meters):
    return Lab(nodes=[Node(name="n1", reference=True)], meters=list(meters))


@contextmanager
def emulated_meter(**table):
    """Yield the simulator, and the driver of its one meter `m` on an idle node."""
    with Simulator(idle_lab({"name": "m", **table})) as simulator:
        yield simulator, configure(simulator.lab)[0]


@contextmanager
def terminal():
    """Yield a serial port's path, and a function that sends bytes to its reader."""
    master, slave = pty.openpty()
    tty.setraw(slave)
    try:
        yield os.ttyname(slave), lambda data: os.write(master, data)
    finally:
        os.close(master)
        os.close(slave)


@contextmanager
def recording(path, drivers, **options):
    with (
        Recorder(drivers, **options) as recorder,
        Writer(path, new_header("record", "test")) as writer,
        recorder.recording(writer),
    ):
        writer.sync()  # so that the test can read the journal at once
        yield recorder
        writer.sync()


def gain_readings(source, count):
    """Wait until a meter has delivered so many more."""
    goal = source.readings + count
    until(lambda: source.readings >= goal)


def rows(path, name):
    """Return a stream's rows as [t_ns, value, ...]."""
    files = [s.file for s in read_recording(path).of(Stream) if s.name == name]
    lines = [line for file in files for line in (path / file).read_text().splitlines()[1:]]
    cells = (line.split(",") for line in lines)
    return [[int(t_ns), *(float(x) if x else None for x in rest)] for t_ns, *rest in cells]


def closed_gaps(path, name):
    return [g for g in read_recording(path).of(Gap) if g.stream == name and g.end_ns is not None]
