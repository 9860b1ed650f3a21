"""Processor load, memory, network and disk, as every Linux reports them."""

import os
import re
from typing import Iterator, List, Tuple

from .discovery import CounterFile, Discovery, MaybeFloat, channel, latest, rates, reader, text

SECTOR_BYTES = 512
Ticks = Tuple[List[List[int]], List[int]]


def processor(search: Discovery) -> Iterator[CounterFile]:
    """Yield the load of the processor and its cores, and its interrupts and switches."""
    path = search.path("proc/stat")
    cores = re.findall(r"(?m)^cpu(\d+)", text(path))
    channels = [channel("cpu_%s_pct" % part, "%") for part in ("util", "user", "system", "iowait")]
    channels += [channel(name + "_per_s", "1/s") for name in ("interrupts", "context_switches")]
    each = [channel("cpu%s_util_pct" % core, "%", group="core_util") for core in cores]
    each = each if any(search.wants(c["name"]) for c in each) else []

    def parse(data: bytes) -> Ticks:
        head, _, tail = data.partition(b"\nintr ")
        lines = head.split(b"\n")
        if len(lines) != len(cores) + 1:
            raise ValueError("a core went on or off line")
        ticks = [list(map(int, line.split(None, 9)[1:9])) for line in lines[: len(each) + 1]]
        switches = tail[tail.index(b"\nctxt ") + 6 :]
        return ticks, [int(tail.split(None, 1)[0]), int(switches.split(None, 1)[0])]

    def derive(before: Ticks, after: Ticks, elapsed_s: float) -> List[MaybeFloat]:
        whole = _shares_pct(before[0][0], after[0][0]) + rates(before[1], after[1], elapsed_s)
        return whole + list(map(_busy_pct, before[0][1:], after[0][1:]))

    yield CounterFile(channels + each, reader(path, 2 * len(text(path)) + 4096), parse, derive)


def _shares_pct(a: List[int], b: List[int]) -> List[MaybeFloat]:
    """Return the busy, user, system and I/O-wait shares of the ticks between two readings."""
    user = b[0] + b[1] - a[0] - a[1]
    system = b[2] + b[5] + b[6] - a[2] - a[5] - a[6]
    waiting = b[4] - a[4]
    total = sum(b) - sum(a)
    if total <= 0 or user < 0 or system < 0 or user + system > total:
        return [None] * 4
    # The kernel may move time from I/O wait to idle after the fact.
    ticks = (user + system, user, system, waiting if waiting > 0 else 0)
    return [1000 * part // total / 10 for part in ticks]


def _busy_pct(a: List[int], b: List[int]) -> MaybeFloat:
    """Return only the busy share, which is cheaper over hundreds of cores."""
    total = sum(b) - sum(a)
    busy = total - (b[3] + b[4] + b[7] - a[3] - a[4] - a[7])
    return 1000 * busy // total / 10 if 0 <= busy <= total and total else None


def memory(search: Discovery) -> Iterator[CounterFile]:
    """Yield the memory counters."""

    def parse(data: bytes) -> List[MaybeFloat]:
        # MemTotal, MemFree, MemAvailable, Buffers and Cached lead the file since Linux 3.14.
        total, _, available, buffers, cached = map(int, data.split()[1:15:3])
        return [(total - available) * 1024, (buffers + cached) * 1024]

    channels = [channel("mem_%s_bytes" % name, "B", "instant") for name in ("used", "cached")]
    yield CounterFile(channels, reader(search.path("proc/meminfo")), parse, latest)


def network(search: Discovery) -> Iterator[CounterFile]:
    """Yield the network counters."""
    path = search.path("proc/net/dev")
    names = [name for name in re.findall(r"(?m)^\s*(\S+):", text(path)) if name != "lo"]
    # A bond or bridge would count its ports' traffic again. A container has only virtual links.
    cards = [n for n in names if os.path.exists(search.path("sys/class/net", n, "device"))] or names
    if not cards:
        return
    wanted = {name.encode() for name in cards}
    descriptor = os.open(path, os.O_RDONLY)

    def read() -> bytes:
        data = page = os.pread(descriptor, 65536, 0)
        while len(page) > 3500:  # the kernel gives whole lines, a page at a time
            page = os.pread(descriptor, 65536, len(data))
            data += page
        return data

    def parse(data: bytes) -> List[int]:
        totals = [0, 0, 0, 0]
        for line in data.split(b"\n")[2:]:
            name, _, rest = line.partition(b":")
            if name.strip() in wanted:
                fields = rest.split()
                totals = [total + int(fields[i]) for total, i in zip(totals, (0, 8, 1, 9))]
        return totals

    units = (("bytes", "B/s"), ("packets", "1/s"))
    channels = [channel("net_%s_%s_per_s" % (way, n), u) for n, u in units for way in ("rx", "tx")]
    yield CounterFile(channels, read, parse, rates)


def disk(search: Discovery) -> Iterator[CounterFile]:
    """Yield the disk counters."""
    # Loop, RAID and mapper devices have no device, and would count twice; so would an NVMe path.
    blocks = search.entries("sys/block", r"(?!nvme\d+c\d+n).+")
    drives = [block for block in blocks if os.path.exists(block + "/device")]
    readers = [reader(drive + "/stat") for drive in drives if text(drive, "stat")]
    if not readers:
        return

    def parse(files: List[bytes]) -> List[int]:
        read = written = operations = 0
        for fields in map(bytes.split, files):
            read += int(fields[2]) * SECTOR_BYTES
            written += int(fields[6]) * SECTOR_BYTES
            operations += int(fields[0]) + int(fields[4])
        return [read, written, operations]

    channels = [channel("disk_%s_bytes_per_s" % way, "B/s") for way in ("read", "write")]
    channels.append(channel("disk_operations_per_s", "1/s"))
    yield CounterFile(channels, lambda: [read() for read in readers], parse, rates)
