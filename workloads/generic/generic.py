"""Run the steps of the generic workload on this node, announcing each as a phase."""

import argparse
import os
import re
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from machine import buffer_sizes, find_disk, order_cpus
from steps import Machine, plan
from traffic import Peers

CPU_ROOT = Path("/sys/devices/system/cpu")
SLOW_TO_FILL_BYTES = 8 << 20
UNITS = {"int": "Gop/s", "float": "GFLOP/s", "vector": "GFLOP/s", "read": "GB/s", "write": "GB/s"}


def duration(text):
    match = re.fullmatch(r"([\d.]+)\s*(s|m|min|h|d|)", text.strip().lower())
    if not match or float(match.group(1)) <= 0:
        raise ValueError(text)
    return float(match.group(1)) * {"m": 60, "min": 60, "h": 3600, "d": 86400}.get(
        match.group(2), 1
    )


def announce(label):
    with open(os.environ.get("HARNESS_PHASES", os.devnull), "a") as phases:
        phases.write(label + "\n")


def idle_in_c0(seconds):
    """Forbid sleep states for as long as the file is open. Only root may."""
    with open("/dev/cpu_dma_latency", "r+b", buffering=0) as request:
        request.write(struct.pack("i", 0))
        time.sleep(seconds)


def start_loads(program, step, cpus, seconds):
    """Return the running load program, once its buffers are filled."""
    if sum(load.size for load in step.loads) > SLOW_TO_FILL_BYTES:
        announce("allocate")
    threads = [f"{w.kind}:{cpus[i]}:{w.duty / 100}:{w.size}" for i, w in enumerate(step.loads)]
    process = subprocess.Popen([program, str(seconds), *threads], stdout=subprocess.PIPE, bufsize=0)
    process.stdout.readline()
    return process


def finish_loads(process, step, seconds):
    rows = [list(map(float, line.split())) for line in process.communicate()[0].splitlines()]
    if process.returncode:
        sys.exit(f"generic: the load of {step.label} ended with status {process.returncode}")
    cpu_s, done = (sum(row[column] for row in rows) for column in (0, 1))
    kinds = {load.kind for load in step.loads}
    if kinds == {"nap"}:
        return ["by short naps"]
    asked = sum(load.duty for load in step.loads) / len(rows)
    results = [f"load {100 * cpu_s / seconds / len(rows):.1f}% of {asked:.0f}%"]
    if len(kinds) == 1:
        results.append(f"{done / seconds / 1e9:.3f} {UNITS[kinds.pop()]}")
    return results


def run_step(step, seconds, program, machine, peers):
    """Return what the step achieved, as texts."""
    if step.label == "idle_shallow" and os.access("/dev/cpu_dma_latency", os.W_OK):
        announce(step.label)
        idle_in_c0(seconds)
        return ["held in C0"]
    process = step.loads and start_loads(program, step, machine.cpus, seconds)
    announce(step.label)
    results, start_s = [], time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        disk = step.disk and pool.submit(machine.disk.work, step.disk, seconds)
        if step.network:
            moved = peers.exchange(*step.network, seconds)
            results.append(f"{8e-6 * moved / (time.monotonic() - start_s):.1f} Mbit/s")
        if disk:
            results.append(f"{1e-6 * disk.result() / seconds:.1f} MB/s")
    if process:
        results += finish_loads(process, step, seconds)
    time.sleep(max(0, start_s + seconds - time.monotonic()))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("duration", type=duration)
    parser.add_argument("address")
    for name in ("port", "nodes", "cores", "memory_bytes"):
        parser.add_argument(name, type=int)
    given = parser.parse_args()

    cpus = order_cpus(os.sched_getaffinity(0), CPU_ROOT)[: given.cores]
    peers = Peers(given.address, given.port, given.nodes - 1) if given.nodes > 1 else None
    machine = Machine(
        cpus,
        buffer_sizes(cpus, CPU_ROOT, given.memory_bytes),
        peers.link_mbit if peers else 0,
        find_disk([".", "/var/tmp"]),
    )
    if not peers:
        print("no network steps: the lab has one node")
    if not machine.disk:
        print("no disk steps: no local disk with 2 GiB free under the work directory or /var/tmp")
    steps = plan(machine, given.duration)
    for step in steps:
        try:
            results = run_step(step, given.duration / len(steps), given.program, machine, peers)
        except OSError as error:
            remedy = f"; can the other nodes reach {given.address}:{given.port}?"
            sys.exit(f"generic: {step.label} failed: {error}{remedy if step.network else ''}")
        print(step.label + ":", ", ".join(results), flush=True)
    print(f"completed {len(steps)} steps on {len(cpus)} CPUs, version harness-1")


if __name__ == "__main__":
    main()
