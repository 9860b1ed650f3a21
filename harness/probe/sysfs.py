"""Frequency, idle states, hardware monitors, RAPL and Cray's counters, from sysfs."""

import itertools
import os
import re
import time
from typing import Callable, Dict, Iterator, List, Optional, Set, Tuple

from .discovery import (
    CounterFile,
    Declared,
    Discovery,
    MaybeFloat,
    channel,
    latest,
    reader,
    slug,
    text,
)
from .messages import note

CPUS = "sys/devices/system/cpu"
ACPI_UNKNOWN_UW = 4294967295000
CRAY = "sys/cray/pm_counters"
CRAY_SITES = {"node": "node", "cpu": "cpu", "memory": "dimm", "accel": "gpu"}
CORES_A_TICK = 32
MAX_CORES_AT_ONCE = 64
SLOW_READ_S = 0.002
# A counter read a moment after its mirror has moved on by a few updates at most.
MIRROR_TOLERANCE_UJ = 2000000


def _gauge(declared: Declared, read: Callable[[], bytes], divisor: float) -> CounterFile:
    return CounterFile([declared], read, lambda data: [int(data) / divisor], latest)


def frequency(search: Discovery) -> Iterator[CounterFile]:
    """Yield each core's frequency, as cpufreq states it."""
    channels, descriptors, pread = [], [], os.pread
    for cpu in search.entries(CPUS, r"cpu\d+"):
        name, path = os.path.basename(cpu) + "_freq_mhz", cpu + "/cpufreq/scaling_cur_freq"
        if search.wants(name) and text(path).isdigit():
            channels.append(channel(name, "MHz", "instant", group="core_freq"))
            descriptors.append(os.open(path, os.O_RDONLY))

    def read() -> List[bytes]:
        files = []
        for descriptor in descriptors:
            try:
                files.append(pread(descriptor, 32, 0))
            except OSError:  # that core is off line
                files.append(b"")
        return files

    def parse(files: List[bytes]) -> List[MaybeFloat]:
        return [int(data) / 1000 if data[:1].isdigit() else None for data in files]

    yield CounterFile(channels, read, parse, latest)


def idle_states(search: Discovery) -> Iterator[CounterFile]:
    """Yield the share of time in each idle state."""
    states: Dict[str, List[str]] = {}
    for cpu in search.entries(CPUS, r"cpu\d+"):
        for state in search.entries(cpu + "/cpuidle", r"state\d+"):
            name = "cstate_%s_pct" % slug(text(state, "name"))
            if search.wants(name) and text(state, "time"):
                states.setdefault(name, []).append(state + "/time")
    for name, paths in states.items():
        readers = [reader(path) for path in paths]
        if len(readers) <= MAX_CORES_AT_ONCE:
            yield _residency(name, readers)
        else:
            yield _residency_in_turns(name, readers, search.period_s)


def _residency(name: str, readers: List[Callable[[], bytes]]) -> CounterFile:
    # A long sleep is booked when it ends, so one reading can pass 100%; the mean stays right.
    return CounterFile(
        [channel(name, "%", group="cstate")],
        lambda: [read() for read in readers],
        lambda files: sum(map(int, files)) / len(files),
        lambda a_us, b_us, s: [round((b_us - a_us) / s / 1e4, 2) if b_us >= a_us else None],
    )


def _residency_in_turns(
    name: str, readers: List[Callable[[], bytes]], period_s: float
) -> CounterFile:
    """Read a large node's cores in turns, and average each core's share over its latest turn."""
    groups = [readers[at : at + CORES_A_TICK] for at in range(0, len(readers), CORES_A_TICK)]
    turns, clock_s = itertools.cycle(enumerate(groups)), 0.0
    last: Dict[int, Tuple[float, int]] = {}
    shares_pct: List[MaybeFloat] = [None] * len(groups)

    def read() -> Tuple[int, List[bytes]]:
        turn, group = next(turns)
        return turn, [read_one() for read_one in group]

    def derive(_: object, after: Tuple[int, int], elapsed_s: float) -> List[MaybeFloat]:
        nonlocal clock_s
        clock_s, (turn, idle_us) = clock_s + elapsed_s, after
        then_s, was_us = last.get(turn, (0.0, idle_us + 1))
        last[turn] = clock_s, idle_us
        is_known = idle_us >= was_us
        shares_pct[turn] = (idle_us - was_us) / (clock_s - then_s) / 1e4 if is_known else None
        if None in shares_pct:
            return [None]
        return [round(sum(filter(None, shares_pct)) / len(readers), 2)]

    declared = channel(name, "%", group="cstate", window_s=round(len(groups) * period_s, 6))
    return CounterFile([declared], read, lambda raw: (raw[0], sum(map(int, raw[1]))), derive)


def hwmon(search: Discovery) -> Iterator[CounterFile]:
    """Yield the hardware monitors' sensors."""
    taken: Set[str] = set()

    def unique(stem: str, suffix: str) -> str:
        name, count = stem + suffix, 1
        while name in taken:
            count += 1
            name = "%s_%d%s" % (stem, count, suffix)
        taken.add(name)
        return name

    # The numbers in hwmon<n> change between boots, whereas the devices' paths do not.
    for chip in sorted(search.entries("sys/class/hwmon", r"hwmon\d+"), key=os.path.realpath):
        folder = chip if text(chip, "name") else chip + "/device"
        driver = slug(text(folder, "name"))
        if driver in ("drivetemp", "nvme"):  # reading these keeps a drive from going to sleep
            continue
        on_cpu = driver in ("coretemp", "k10temp", "zenpower", "cpu_thermal")
        for path in search.entries(folder, r"temp\d+_input"):
            label = slug(text(path[: -len("input")] + "label")) or os.path.basename(path)[:-6]
            name = unique("%s_%s" % ("cpu" if on_cpu else driver, label), "_temp_c")
            group = "core_temp" if on_cpu else ""
            declared = channel(name, "C", "instant", site="cpu" if on_cpu else "", group=group)
            if search.wants(name) and text(path):
                yield _gauge(declared, _unhurried(reader(path)), 1000)
        for path in search.entries(folder, r"power\d+_(input|average)") or search.entries(
            chip + "/device", r"power\d+_average"
        ):
            name = unique("%s_%s" % (driver, os.path.basename(path).partition("_")[0]), "_w")
            if not search.wants(name):
                continue
            if text(path):
                yield _power(search, channel(name, "W", "instant", site=driver), path)
        for path in search.entries(folder, r"energy\d+_input"):
            label = slug(text(path[: -len("input")] + "label")) or os.path.basename(path)[:-6]
            name = unique("%s_%s" % (driver, label), "_j")
            # Reading one core's counter wakes that core, so it must be asked for by name.
            is_unasked = label.startswith("ecore") and search.wanted is None
            if is_unasked or not search.wants(name):
                continue
            if text(path):
                site = "cpu" if driver in ("amd_energy", "zenergy") else driver
                yield _gauge(channel(name, "J", "counter", site=site), reader(path), 1e6)
            elif not os.access(path, os.R_OK) and not label.startswith("ecore"):
                search.problems.append(note("rapl_closed", path=path))


def _power(search: Discovery, declared: Declared, path: str) -> CounterFile:
    """Return a power sensor. A firmware that does not measure gives a code, or an average of 0."""
    unknown_uw = (ACPI_UNKNOWN_UW, 0) if path.endswith("_average") else (ACPI_UNKNOWN_UW,)
    if text(path) in map(str, unknown_uw):
        search.problems.append(note("sensor_has_no_reading", path=path))
    interval_ms = text(path + "_interval")
    if interval_ms.isdigit() and int(interval_ms):
        declared.update(kind="mean", window_s=int(interval_ms) / 1000)

    def parse(data: bytes) -> List[MaybeFloat]:
        return [None if int(data) in unknown_uw else int(data) / 1e6]

    return CounterFile([declared], _unhurried(reader(path)), parse, latest)


def cray(search: Discovery) -> Iterator[CounterFile]:
    """Yield the energy of a Cray node and its parts. A file reads like `4711 J 1700000000 us`."""
    for path in search.entries(CRAY, r"((cpu|memory|accel)\d*_)?energy"):
        part = os.path.basename(path).rpartition("_")[0] or "node"
        site = CRAY_SITES[part.rstrip("0123456789")]
        declared = channel("cray_%s_j" % part, "J", "counter", site=site, step=1.0)
        if search.wants(declared["name"]) and text(path).split()[1:2] == ["J"]:
            yield CounterFile([declared], reader(path), lambda raw: [int(raw.split()[0])], latest)


def _unhurried(read: Callable[[], bytes]) -> Callable[[], bytes]:
    """Ask a sensor that sits behind a slow bus only once a second."""
    due_s, last = 0.0, b""

    def cached() -> bytes:
        nonlocal due_s, last
        start_s = time.monotonic()
        if start_s >= due_s:
            last = read()
            due_s = start_s + 1 if time.monotonic() - start_s > SLOW_READ_S else 0
        return last

    return cached


Zone = Tuple[Callable[[], bytes], Optional[int]]


def rapl(search: Discovery) -> Iterator[CounterFile]:
    """Yield each domain's energy. Domains nest, so none is added; `-mmio` zones are copies."""
    domains: Dict[str, List[Zone]] = {}
    is_amd = re.search(r"AuthenticAMD|HygonGenuine", text(search.path("proc/cpuinfo")))
    for zone in search.entries("sys/class/powercap", r"intel-rapl(:\d+)+"):
        name = re.sub(r"-die-\d+", "", text(zone, "name")).replace("-", "")
        if is_amd and name == "core":  # it counts one core, and not the socket's
            continue
        if os.path.basename(zone).count(":") == 2:
            parent = re.search(r"\d+", text(zone.rpartition(":")[0], "name"))
            name += parent.group() if parent else ""
        try:
            read = reader(zone + "/energy_uj")
            now_uj = int(read())
        except PermissionError:
            search.problems.append(note("rapl_closed", path=zone + "/energy_uj"))
            continue
        except (OSError, ValueError):
            continue
        dies = domains.setdefault(name, [])
        if all(abs(int(other()) - now_uj) > MIRROR_TOLERANCE_UJ for other, _ in dies):
            dies.append((read, int(text(zone, "max_energy_range_uj") or 0) or None))
    for name, dies in domains.items():
        site = "dimm" if name.startswith("dram") else "platform" if name == "psys" else "cpu"
        if len(dies) > 1:
            yield _dies(channel("rapl_%s_w" % name, "W", site=site), dies)
        else:
            read, range_uj = dies[0]
            wrap_j = range_uj / 1e6 if range_uj else None
            declared = channel("rapl_%s_j" % name, "J", "counter", site=site, wrap=wrap_j)
            yield _gauge(declared, read, 1e6)


def _dies(declared: Declared, dies: List[Zone]) -> CounterFile:
    """Add up the dies of one package, each unwrapped with its own range."""

    def derive(before: List[int], after: List[int], elapsed_s: float) -> List[MaybeFloat]:
        used_uj = [b - a + (die[1] or 0) * (b < a) for a, b, die in zip(before, after, dies)]
        return [round(sum(used_uj) / 1e6 / elapsed_s, 3) if min(used_uj) >= 0 else None]

    return CounterFile(
        [declared], lambda: [read() for read, _ in dies], lambda raw: list(map(int, raw)), derive
    )
