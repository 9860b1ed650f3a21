"""What is checked before anything runs."""

import os
import posixpath
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from harness.core.channel import Channel
from harness.core.errors import LabError
from harness.core.notes import Note, free_text
from harness.lab.cluster import in_parallel
from harness.lab.remote import Probe

MIN_FREE_BYTES = 2**20
LOW_FREE_BYTES = 256 * 2**20
GLANCE_S = 0.2
# An idle node's daemons and interrupts stay below the larger of these.
BUSY_CORES, BUSY_SHARE = 0.3, 0.03
MAX_UTC_OFFSET_S = 1.0
MAX_CLOCK_UNCERTAINTY_S = 0.1
# With these drivers, `powersave` follows the load. With any other it holds the lowest frequency.
SELF_GOVERNING = ("intel_pstate", "amd-pstate-epp")
INSTALL = "install it there, or add its folder to PATH in the node's `env`"
AS_ROOT = 'log in as root, or set python = "sudo -n python3"'

Level = Literal["ok", "info", "warning", "fault"]


@dataclass(frozen=True)
class Finding:
    check: str
    subject: str
    """A node's, a meter's or a channel's name."""
    level: Level
    detail: str
    remedy: str = ""
    figures: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}" + (f"; {self.remedy}" if self.remedy else "")


def inspect_lab(
    probes: Sequence[Probe],
    targets: Mapping[str, Sequence[Channel]],
    problems: Mapping[str, Sequence[Note]],
    path: Path,
    glance_s: float = GLANCE_S,
) -> Iterator[Finding]:
    """Check all that needs no reading of a meter. It takes `glance_s`, however many the nodes."""
    existing = next(folder for folder in (path, *path.resolve().parents) if folder.exists())
    if not os.access(existing, os.W_OK):
        yield Finding("disk", "results", "fault", f"cannot write in {existing}", "use --out")
    yield _disk("results", shutil.disk_usage(existing).free, "make room, or use --out")
    loads = in_parallel(lambda probe: _busy_cores(probe, glance_s), probes, limit=1024)
    for probe, load in zip(probes, loads, strict=True):
        metered = targets.get(probe.name)
        if metered is not None and not metered:
            remedy = "add a [[meter]], or set its `target`"
            yield Finding("meter", probe.name, "warning", "no meter, so no energy", remedy)
        for problem in problems[probe.name]:
            detail, remedy = problem.problem, problem.remedy
            remedy = remedy or "its column is left out or empty; the rest is recorded"
            yield Finding("counters", probe.name, "warning", detail, remedy)
        yield _disk(probe.name, probe.facts.disk_free_bytes, "make room, or set its `workdir`")
        if load:
            yield _background(probe.name, *load, metered or ())
        yield _governor(probe, probes[0])
        yield _clock(probe)


def _disk(subject: str, free_bytes: int, remedy: str) -> Finding:
    figures = {"free_bytes": free_bytes}
    if free_bytes < MIN_FREE_BYTES:
        return Finding("disk", subject, "fault", "the disk is full", remedy, figures)
    if free_bytes < LOW_FREE_BYTES:
        detail = f"only {free_bytes >> 20} MiB of disk is free"
        return Finding("disk", subject, "warning", detail, remedy, figures)
    return Finding("disk", subject, "ok", f"{free_bytes / 2**30:.1f} GiB free", "", figures)


def _busy_cores(probe: Probe, glance_s: float) -> tuple[float, int] | None:
    """Return how many cores work now, and of how many. A load average would hold our own build."""

    def ticks() -> tuple[int, int, int]:
        path = posixpath.join(probe.node.sysroot, "proc/stat")
        lines = probe.read(path).splitlines()
        user, nice, system, idle, iowait, irq, softirq = map(int, lines[0].split()[1:8])
        cores = sum(line.startswith(b"cpu") for line in lines) - 1
        return user + nice + system + irq + softirq, idle + iowait, cores

    try:
        busy, idle, cores = ticks()
        time.sleep(glance_s)
        busy, idle = (after - before for before, after in zip((busy, idle), ticks(), strict=False))
    except (IndexError, ValueError):  # a `sysroot` without /proc
        return None
    return (cores * busy / (busy + idle), cores) if busy + idle > 0 else None


def _background(node: str, busy: float, cores: int, metered: Sequence[Channel]) -> Finding:
    detail = f"other programs keep {busy:.1f} of {cores} cores busy"
    figures = {"busy_cores": round(busy, 2), "cores": cores}
    if busy < max(BUSY_CORES, BUSY_SHARE * cores):
        return Finding("load", node, "ok", "idle", "", figures)
    # An emulator follows only the node's own jobs.
    harmless = any(channel.origin == "simulated" for channel in metered)
    remedy = "stop them (see `top`), or their power counts as the workload's"
    return Finding("load", node, "info" if harmless else "warning", detail, remedy, figures)


def _governor(probe: Probe, main: Probe) -> Finding:
    if not (cpufreq := probe.facts.cpufreq):
        return Finding("governor", probe.name, "ok", "no cpufreq, so no frequency sweeps")
    governor, usual = cpufreq.governor, main.facts.governor
    detail = f"the governor is {governor} ({cpufreq.driver})"
    change = "unless that is meant, run `sudo cpupower frequency-set -g {}`".format
    level: Level = "warning"
    slowest = governor == "powersave" and cpufreq.driver not in SELF_GOVERNING
    if slowest or governor == "userspace":
        detail, remedy = f"{detail}, which holds one frequency", change("performance")
    elif usual and governor != usual:
        detail, remedy = f"{detail}, and {usual} on {main.name}", change(usual)
    elif not cpufreq.writable:
        level, remedy = "info", f"to sweep frequencies, {AS_ROOT}"
    else:
        level, remedy = "ok", ""
    return Finding("governor", probe.name, level, detail, remedy, msgspec.structs.asdict(cpufreq))


def _clock(probe: Probe) -> Finding:
    offset_ns, uncertainty_ns, _ = probe.clock.best
    ours_ns = time.time_ns() - time.monotonic_ns()
    ahead_s = round((probe.facts.utc_minus_monotonic_ns + offset_ns - ours_ns) / 1e9, 4) + 0.0
    figures = {"utc_offset_s": ahead_s, "uncertainty_s": uncertainty_ns / 1e9}
    detail = f"its clock is {ahead_s:+.3f} s from ours, within {uncertainty_ns / 1e6:.1f} ms"
    remedy = ""
    if uncertainty_ns > MAX_CLOCK_UNCERTAINTY_S * 1e9:
        remedy = "phases are placed no better than that, so run harness nearer to the lab"
    elif abs(ahead_s) > MAX_UTC_OFFSET_S:
        remedy = "recordings allow for it, but its own logs will not match them: turn on NTP"
    return Finding("clock", probe.name, "warning" if remedy else "ok", detail, remedy, figures)


def missing_programs(probe: Probe, needs: Iterable[str]) -> Iterator[Finding]:
    names = sorted(needs)
    found = probe.which(names)
    if missing := [name for name, path in zip(names, found, strict=True) if not path]:
        yield Finding("programs", probe.name, "fault", f"lacks {', '.join(missing)}", INSTALL)


def frequency_faults(
    probe: Probe, frequencies_mhz: Iterable[int], boost: bool
) -> Iterator[Finding]:
    def fault(detail: str, remedy: str) -> Finding:
        return Finding("frequency", probe.name, "fault", detail, remedy)

    if not (cpufreq := probe.facts.cpufreq):
        yield fault("has no cpufreq", "leave out freq and boost")
        return
    if not cpufreq.writable:
        yield fault("cpufreq is closed to this user", AS_ROOT)
    if boost and cpufreq.boost is None:
        yield fault("has no boost switch", "leave out boost")
    low_khz, high_khz, steps_khz = cpufreq.min_khz, cpufreq.max_khz, cpufreq.steps_khz
    for mhz in frequencies_mhz:
        nearest = [min(max(1000 * mhz, low_khz), high_khz)]
        if all(abs(khz - 1000 * mhz) > 10 * mhz for khz in steps_khz or nearest):
            offered = ", ".join(str(khz // 1000) for khz in steps_khz)
            offered = offered or f"{low_khz // 1000} to {high_khz // 1000}"
            yield fault(f"cannot run at {mhz} MHz", f"it offers {offered} MHz")


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Say once what holds for many subjects."""
    alike: dict[tuple[str, Level, str, str], list[str]] = {}
    for f in findings:
        alike.setdefault((f.check, f.level, f.detail, f.remedy), []).append(f.subject)
    return [
        Finding(check, ", ".join(subjects), level, detail, remedy)
        for (check, level, detail, remedy), subjects in alike.items()
    ]


def require_sound(findings: Iterable[Finding]) -> list[Note]:
    """Raise if there are faults. Return the rest as notes to keep with the data."""
    found = list(findings)
    brief = merged(found)
    if faults := [str(finding) for finding in brief if finding.level == "fault"]:
        raise LabError("\n".join(faults))
    figures = {"findings": [asdict(finding) for finding in found]}
    return [
        *(free_text(str(finding)) for finding in brief if finding.level == "warning"),
        free_text("the lab passed its quick check", level="info", figures=figures),
    ]
