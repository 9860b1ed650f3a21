"""What sampling costs a node, beside the peers and the bare kernel reads, all at the same time."""

import ctypes
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.figures import Figure
from harness.core.lab import Node, Ssh
from harness.lab.remote import Probe

PERIOD_S = 0.1
BASIC = ("cpu", "mem_", "net_", "disk_", "interrupts", "context")
PSUTIL = """
import psutil, time
while True:
    print(psutil.cpu_times(percpu=True), psutil.virtual_memory(), psutil.net_io_counters(),
          psutil.disk_io_counters())
    time.sleep(0.1)
"""
FLOOR = """
#include <fcntl.h>
#include <unistd.h>
int main(void) {
    static char buffer[65536];
    const char *names[] = {"/proc/stat", "/proc/meminfo", "/proc/net/dev", "/proc/diskstats"};
    int files[4];
    for (int i = 0; i < 4; i++) files[i] = open(names[i], O_RDONLY);
    for (;; usleep(100000))
        for (int i = 0; i < 4; i++)
            if (pread(files[i], buffer, sizeof buffer, 0) < 0) return 1;
}
"""


def cpu_s(pid: int) -> float:
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def measure(quick: bool) -> Iterator[Figure]:
    length_s = 5 if quick else 20
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        subprocess.run(
            ["cc", "-O2", "-xc", "-", "-o", f"{folder}/floor"], input=FLOOR, text=True, check=True
        )
        peers = {"bare reads in C": [f"{folder}/floor"], "psutil": [sys.executable, "-c", PSUTIL]}
        if shutil.which("collectl"):
            peers["collectl"] = ["collectl", "-scmnd", "-i", str(PERIOD_S)]
        pids = {}
        for name, argv in peers.items():
            process = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.DEVNULL))
            stack.callback(process.kill)
            pids[name] = process.pid
        names, probes, rows = None, {}, []
        for name in ("all", "basic"):
            node = Node(name=name, host="local", workdir=f"{folder}/{name}")
            probes[name] = probe = stack.enter_context(closing(Probe(node, Ssh())))
            probe.on_rows = rows.extend
            channels, _ = probe.sample(PERIOD_S, names)
            names = [
                c.name
                for c in channels
                if c.name.startswith(BASIC) and not c.name.endswith(("_mhz", "_c"))
            ]
            pids[name] = int(Path(probe.workdir, "probe.pid").read_text())
        time.sleep(3)  # past everyone's start-up
        before = {name: cpu_s(pid) for name, pid in pids.items()}
        time.sleep(length_s)
        cost_us = {
            n: (cpu_s(pid) - before[n]) / length_s * PERIOD_S * 1e6 for n, pid in pids.items()
        }
        megabytes = probes["basic"].usage().peak_bytes / 1e6
    assert len(rows) > 1.8 * length_s / PERIOD_S
    what, ours = "probe's CPU a sample of cpu, memory, network and disk", cost_us["basic"]
    for peer, goal, limit in (
        ("psutil", "a third", 1 / 3),
        ("collectl", "a fifth", 0.2),
        ("bare reads in C", "aim 1.5 times", 1.5),
    ):
        if peer in cost_us:
            yield Figure(what, ours, "µs", peer, cost_us[peer], goal, ours <= limit * cost_us[peer])
    yield Figure("probe's CPU a sample of every counter on this machine", cost_us["all"], "µs")
    yield Figure("probe's peak memory", megabytes, "MB", goal="15 MB", met=megabytes <= 15)
