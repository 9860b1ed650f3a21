"""Performance events, model-specific registers and NVIDIA GPUs."""

import ctypes
import errno
import os
import struct
import time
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
# Earlier ones get the counters first.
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
TRIAL_S = 0.002
_LIBC = ctypes.CDLL(None, use_errno=True)
Counts = List[Tuple[int, int, int]]


def events(search: Discovery) -> Iterator[CounterFile]:
    """Yield the rate of each performance event, summed over the cores.

    Unless more are asked for, an event that finds no free counter is left out: to share counters,
    the kernel wakes every core, idle or not, 250 to 1,000 times a second.
    """
    if os.uname().machine not in PERF_EVENT_OPEN:
        return
    cpus = [int(os.path.basename(path)[3:]) for path in search.entries(CPUS, r"cpu\d+")]
    opened, multiplexed = 0, False
    for event, (kind, config) in EVENTS.items():
        if not search.wants(event + "_per_s"):
            continue
        results = [open_event(kind, config, cpu) for cpu in cpus]
        descriptors = [result for result in results if result >= 0]
        failures = {-result for result in results if result < 0} - {errno.ENODEV}  # off line
        usable = bool(descriptors) and not failures  # a count of some cores would pass for all
        if usable and kind != SOFTWARE and not multiplexed and not _has_counter(descriptors):
            usable = multiplexed = search.may_multiplex
        if usable:
            opened += kind != SOFTWARE
            search.event_descriptors += descriptors
            yield _event(event, descriptors)
            continue
        for descriptor in descriptors:
            os.close(descriptor)
        if failures & {errno.EACCES, errno.EPERM}:
            search.problems.append(note("perf_events_closed"))
            return
    if multiplexed:
        search.problems.append(note("perf_events_multiplexed", events=opened))


def open_event(kind: int, config: int, cpu: int) -> int:
    """Start counting an event on a core. Return its descriptor, or minus the error's number."""
    attributes = struct.pack("=IIQQQQ24x", kind, 64, config, 0, 0, WITH_TIMES)
    number = PERF_EVENT_OPEN[os.uname().machine]
    descriptor: int = _LIBC.syscall(number, attributes, -1, cpu, -1, CLOSE_ON_EXEC)
    return descriptor if descriptor >= 0 else -ctypes.get_errno()


def _has_counter(descriptors: List[int]) -> bool:
    """Return whether a new event has run all the time. Only trying shows what a watchdog holds."""
    time.sleep(TRIAL_S)
    counts = (struct.unpack("=QQQ", os.read(descriptor, 24)) for descriptor in descriptors)
    return all(running >= 0.9 * enabled for _, enabled, running in counts)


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
                    declared = channel(name, unit, kind, site="gpu")
                    if unit == "W" and _averages_power(api, device):
                        declared.update(kind="mean", window_s=1.0)
                    yield CounterFile([declared], read, list, latest)


def _averages_power(api: ctypes.CDLL, device: ctypes.c_void_p) -> bool:
    """Return whether a GPU's power is the mean of a second: from Ampere on, but for GA100 (8.0)."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    ask = getattr(api, "nvmlDeviceGetCudaComputeCapability", None)
    if ask is None or ask(device, ctypes.byref(major), ctypes.byref(minor)):
        return False
    return (major.value, minor.value) > (8, 0)


def _nvml_reader(
    function: Callable[..., int], arguments: Tuple[object, ...], part: Optional[int], divisor: int
) -> Callable[[], List[MaybeFloat]]:
    """Return a reader. `part` picks one of two 32-bit results; None reads a 64-bit one."""
    result = (ctypes.c_ulonglong * 1)() if part is None else (ctypes.c_uint * 2)()
    return lambda: [None if function(*arguments, result) else result[part or 0] / divisor]
