"""Performance events, model-specific registers and NVIDIA GPUs."""

import ctypes
import errno
import os
import struct
from typing import Callable, Iterator, List, Optional, Tuple

from .discovery import CounterFile, Discovery, MaybeFloat, channel, latest
from .messages import note
from .sysfs import CPUS

PERF_EVENT_OPEN = {
    "x86_64": 298,
    "aarch64": 241,
    "riscv64": 241,
    "i686": 336,
    "armv7l": 364,
    "ppc64le": 319,
}
HARDWARE, SOFTWARE, CACHE = 0, 1, 3
# Name: type and config, from perf_event_open(2). A cache event is id | operation << 8 | miss << 16.
EVENTS = {
    "cycles": (HARDWARE, 0),
    "instructions": (HARDWARE, 1),
    "cache_references": (HARDWARE, 2),
    "cache_misses": (HARDWARE, 3),
    "branches": (HARDWARE, 4),
    "branch_misses": (HARDWARE, 5),
    "l1d_load_misses": (CACHE, 0x10000),
    "l1d_store_misses": (CACHE, 0x10100),
    "llc_loads": (CACHE, 0x2),
    "llc_load_misses": (CACHE, 0x10002),
    "llc_store_misses": (CACHE, 0x10102),
    "llc_prefetches": (CACHE, 0x202),
    "dtlb_load_misses": (CACHE, 0x10003),
    "dtlb_store_misses": (CACHE, 0x10103),
    "itlb_loads": (CACHE, 0x4),
    "page_faults": (SOFTWARE, 2),
    "migrations": (SOFTWARE, 4),
    "major_faults": (SOFTWARE, 6),
}
WITH_TIMES = 3  # read_format: the value, then the time enabled and the time running
CLOSE_ON_EXEC = 8
Counts = List[Tuple[int, int, int]]


def events(search: Discovery) -> Iterator[CounterFile]:
    """Yield the rate of each performance event, summed over the cores."""
    number = PERF_EVENT_OPEN.get(os.uname().machine)
    if number is None:
        return
    libc = ctypes.CDLL(None, use_errno=True)
    cpus = [int(os.path.basename(path)[3:]) for path in search.entries(CPUS, r"cpu\d+")]
    for event, (kind, config) in EVENTS.items():
        if not search.wants(event + "_per_s"):
            continue
        attributes = struct.pack("=IIQQQQ24x", kind, 64, config, 0, 0, WITH_TIMES)
        descriptors, failures = [], set()
        for cpu in cpus:
            descriptor = libc.syscall(number, attributes, -1, cpu, -1, CLOSE_ON_EXEC)
            if descriptor >= 0:
                descriptors.append(descriptor)
            elif ctypes.get_errno() != errno.ENODEV:  # that core is off line
                failures.add(ctypes.get_errno())
        if descriptors and not failures:
            yield _event(event, descriptors)
            continue
        for descriptor in descriptors:  # a count of some cores would pass for all of them
            os.close(descriptor)
        if failures & {errno.EACCES, errno.EPERM}:
            search.problems.append(note("perf_events_closed"))
            return


def _event(name: str, descriptors: List[int]) -> CounterFile:
    return CounterFile(
        [channel(name + "_per_s", "1/s")],
        lambda: [os.read(descriptor, 24) for descriptor in descriptors],
        lambda raw: [struct.unpack("=QQQ", data) for data in raw],
        scaled_rate,
    )


def scaled_rate(before: Counts, after: Counts, elapsed_s: float) -> List[MaybeFloat]:
    """Scale each core's count by the share of time for which it had a hardware counter."""
    total = 0.0
    for (value_a, enabled_a, running_a), (value_b, enabled_b, running_b) in zip(before, after):
        if running_b <= running_a:
            return [None]
        total += (value_b - value_a) * (enabled_b - enabled_a) / (running_b - running_a)
    return [round(total / elapsed_s)]


TSC, MPERF, APERF = 0x10, 0xE7, 0xE8


def registers(search: Discovery) -> Iterator[CounterFile]:
    """Yield each core's time awake and true clock, from its model-specific registers."""
    for folder in search.entries("dev/cpu", r"\d+"):
        core = "cpu" + os.path.basename(folder)
        channels = [
            channel(core + "_c0_pct", "%", group="core_c0"),
            channel(core + "_busy_mhz", "MHz", group="core_busy_freq"),
        ]
        if not any(search.wants(c["name"]) for c in channels):
            continue
        try:
            read = _register_reader(os.open(folder + "/msr", os.O_RDONLY))
            read()
        except OSError:
            return
        yield CounterFile(channels, read, lambda raw: struct.unpack("<QQQ", raw), awake_and_clock)


def _register_reader(descriptor: int) -> Callable[[], bytes]:
    return lambda: b"".join([os.pread(descriptor, 8, at) for at in (TSC, MPERF, APERF)])


def awake_and_clock(before: List[int], after: List[int], elapsed_s: float) -> List[MaybeFloat]:
    """Return a core's percentage of time awake, and its MHz while awake."""
    tsc, mperf, aperf = (b - a for a, b in zip(before, after))
    if min(tsc, mperf, aperf) <= 0:
        return [None, None]
    return [round(100 * mperf / tsc, 2), round(tsc / elapsed_s * aperf / mperf / 1e6, 1)]


def nvml(search: Discovery, library: str = "libnvidia-ml.so.1") -> Iterator[CounterFile]:
    """Yield each NVIDIA GPU's power, energy, temperature, load and clock."""
    count = ctypes.c_uint()
    try:
        api = ctypes.CDLL(library)
        if api.nvmlInit_v2() or api.nvmlDeviceGetCount_v2(ctypes.byref(count)):
            return
    except (OSError, AttributeError):
        return
    for index in range(count.value):
        device = ctypes.c_void_p()
        if api.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
            continue
        for suffix, unit, kind, call, arguments, part, divisor in (
            ("w", "W", "instant", "PowerUsage", (), 0, 1000),
            ("energy_j", "J", "counter", "TotalEnergyConsumption", (), None, 1000),
            ("temp_c", "C", "instant", "Temperature", (0,), 0, 1),
            ("util_pct", "%", "instant", "UtilizationRates", (), 0, 1),
            ("mem_util_pct", "%", "instant", "UtilizationRates", (), 1, 1),
            ("clock_mhz", "MHz", "instant", "ClockInfo", (1,), 0, 1),
        ):
            name, function = (
                "gpu%d_%s" % (index, suffix),
                getattr(api, "nvmlDeviceGet" + call, None),
            )
            if function and search.wants(name):
                read = _nvml_reader(function, (device, *arguments), part, divisor)
                if read() != [None]:
                    yield CounterFile([channel(name, unit, kind, site="gpu")], read, list, latest)


def _nvml_reader(
    function: Callable[..., int], arguments: Tuple[object, ...], part: Optional[int], divisor: int
) -> Callable[[], List[MaybeFloat]]:
    """Return a reader. `part` picks one of two 32-bit results; None reads a 64-bit one."""
    result = (ctypes.c_ulonglong * 1)() if part is None else (ctypes.c_uint * 2)()
    return lambda: [None if function(*arguments, result) else result[part or 0] / divisor]
