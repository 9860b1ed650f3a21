"""A node whose RAPL counter is a file, which a thread raises at a known power."""

import os
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

from tests import sysfs

LAB = """[campaign]
{campaign}
[[node]]
name = "a"
host = "local"
sysroot = "{root}"
workdir = "{root}/work"
target = "rapl_package0_j"
"""


@contextmanager
def counting(folder, campaign="min_run_s = 0.5\nsample_hz = 20"):
    """Write `folder`/lab.toml, and yield what holds the node's `watts`."""
    root = sysfs.write(sysfs.cpufreq(folder / "root"), sysfs.zone(0, "package-0", 0))
    (folder / "lab.toml").write_text(LAB.format(root=root, campaign=campaign))
    node, stop = SimpleNamespace(watts=50.0, root=root), threading.Event()

    def count():
        energy_j, then_s = 1.0, time.monotonic()
        with (root / "sys/class/powercap/intel-rapl:0/energy_uj").open("r+b") as file:
            while not stop.wait(0.002):
                now_s = time.monotonic()
                energy_j, then_s = energy_j + node.watts * (now_s - then_s), now_s
                os.pwrite(file.fileno(), b"%015d\n" % (energy_j * 1e6), 0)

    thread = threading.Thread(target=count)
    thread.start()
    try:
        yield node
    finally:
        stop.set()
        thread.join()
