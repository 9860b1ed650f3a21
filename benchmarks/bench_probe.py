"""What sampling costs a node, beside the peers and the bare kernel reads, all at the same time."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.figures import Figure, at_most
from harness.core.lab import Node, Ssh
from harness.lab.remote import Probe
from tests.sysfs import CPUS, write, zone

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
    yield _large_node(length_s)


def _large_node(length_s: float, cores: int = 256) -> Figure:
    """Sample a tree of files like a large node's: four idle states a core, and all loads moving."""
    files: dict[str, object] = {}
    for core in range(cores):
        files[f"{CPUS}/cpu{core}/cpufreq/scaling_cur_freq"] = 2400000 + core
        for state, name in enumerate(("POLL", "C1", "C1E", "C6")):
            files[f"{CPUS}/cpu{core}/cpuidle/state{state}/name"] = name
            files[f"{CPUS}/cpu{core}/cpuidle/state{state}/time"] = 10**11 + core
    for socket in range(2):
        files |= zone(socket, f"package-{socket}", 10**9) | zone(f"{socket}:0", "dram", 10**9)
        chip = f"sys/class/hwmon/hwmon{socket}"
        files[f"{chip}/name"] = "coretemp"
        files |= {f"{chip}/temp{n + 1}_input": 45000 for n in range(cores // 4 + 1)}

    def stat(step: int) -> bytes:
        ticks = f"{10**7 + 2 * step} 0 {10**6 + step} {10**8 + 2 * step} 4711 0 815 0 0 0"
        lines = [f"cpu{core} {ticks}" for core in ["", *range(cores)]]
        return "\n".join([*lines, f"intr {10**9 + step}{' 0' * 2000}", "ctxt 1", ""]).encode()

    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        root = write(Path(folder), files | {"proc/stat": stat(0).decode()})
        for name in ("meminfo", "net"):
            (root / "proc" / name).symlink_to(f"/proc/{name}")
        node = Node(name="large", host="local", sysroot=folder)
        with closing(Probe(node, Ssh(), watch_only=True)) as probe:
            rows: list[object] = []
            probe.on_rows = rows.extend
            channels, _ = probe.sample(PERIOD_S, None)
            before = probe.usage()
            with (root / "proc/stat").open("r+b", buffering=0) as file:
                for step in range(round(2 * length_s / PERIOD_S)):
                    os.pwrite(file.fileno(), stat(step), 0)
                    time.sleep(PERIOD_S / 2)
            probe.collect().result()
            after = probe.usage()
    assert len(rows) > 0.9 * length_s / PERIOD_S and len(channels) > 2 * cores
    cpu_pct = 100 * (after.cpu_s - before.cpu_s) / (after.t_s - before.t_s)
    return at_most(
        f"probe's share of one core at 10 Hz, on a tree of {cores} cores", cpu_pct, "%", 2
    )
