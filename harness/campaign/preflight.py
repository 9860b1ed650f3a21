"""What is checked before anything runs."""

import os
import posixpath
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from harness.core.channel import Channel
from harness.core.errors import LabError
from harness.core.formatting import listed, shortened
from harness.core.notes import Note, without_repeats
from harness.core.plan import PlannedRun
from harness.core.remedies import command, option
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

Level = Literal["ok", "info", "warning", "fault"]


class FindingDocument(msgspec.Struct):
    """A finding as `check.json` and `--json` give it."""

    check: str
    subject: str
    level: Level
    detail: str
    remedy: str
    figures: dict[str, object]


@dataclass(frozen=True)
class Finding:
    """What one check showed of one subject."""

    check: str
    subject: str
    """A node's, a meter's or a channel's name."""
    level: Level
    note: Note
    figures: Mapping[str, object] = field(default_factory=dict)

    @property
    def detail(self) -> str:
        """What was seen."""
        return self.note.problem

    @property
    def remedy(self) -> str:
        """What to do about it, if anything."""
        return self.note.remedy

    def document(self) -> FindingDocument:
        """Return the finding with its note as text."""
        return FindingDocument(
            self.check, self.subject, self.level, self.detail, self.remedy, dict(self.figures)
        )


def with_remedy(note: Note, remedy: Note) -> Note:
    """Return a note that has a remedy: its own, or else this one."""
    return note if note.remedy else Note("with_remedy", {"problem": note, "remedy": remedy})


def inspect_lab(
    probes: Sequence[Probe],
    targets: Mapping[str, Sequence[Channel]],
    problems: Mapping[str, Sequence[Note]],
    path: Path,
    glance_s: float = GLANCE_S,
) -> Iterator[Finding]:
    """Check all that needs no reading of a meter. It takes `glance_s`, however many the nodes."""
    existing = next(folder for folder in (path, *path.resolve().parents) if folder.exists())
    elsewhere = option("out")
    if not os.access(existing, os.W_OK):
        note = Note("results_unwritable", {"path": str(existing), "option": elsewhere})
        yield Finding("disk", "results", "fault", note)
    remedy = Note("make_room_or_move_results", {"option": elsewhere})
    yield _disk("results", shutil.disk_usage(existing).free, remedy)
    loads = in_parallel(lambda probe: _busy_cores(probe, glance_s), probes, limit=1024)
    for probe, load in zip(probes, loads, strict=True):
        metered = targets.get(probe.name)
        if metered is not None and not metered:
            yield Finding("meter", probe.name, "warning", Note("node_has_no_meter"))
        for problem in problems[probe.name]:
            note = with_remedy(problem, Note("rest_is_recorded"))
            yield Finding("counters", probe.name, "warning", note)
        yield _disk(probe.name, probe.facts.disk_free_bytes, Note("make_room_or_move_workdir"))
        if load:
            yield _background(probe.name, *load, metered or ())
        yield _governor(probe, probes[0])
        yield _clock(probe)


def _disk(subject: str, free_bytes: int, remedy: Note) -> Finding:
    figures = {"free_bytes": free_bytes}
    if free_bytes < MIN_FREE_BYTES:
        return Finding("disk", subject, "fault", with_remedy(Note("disk_full"), remedy), figures)
    if free_bytes < LOW_FREE_BYTES:
        note = with_remedy(Note("disk_low", {"free_mib": free_bytes >> 20}), remedy)
        return Finding("disk", subject, "warning", note, figures)
    note = Note("disk_free", {"free_gib": free_bytes / 2**30})
    return Finding("disk", subject, "ok", note, figures)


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
    figures = {"busy_cores": round(busy, 2), "cores": cores}
    if busy < max(BUSY_CORES, BUSY_SHARE * cores):
        return Finding("load", node, "ok", Note("node_idle"), figures)
    # An emulator follows only the node's own jobs.
    harmless = any(channel.origin == "simulated" for channel in metered)
    note = Note("node_busy", {"busy_cores": busy, "cores": cores})
    return Finding("load", node, "info" if harmless else "warning", note, figures)


def _governor(probe: Probe, main: Probe) -> Finding:
    if not (cpufreq := probe.facts.cpufreq):
        return Finding("governor", probe.name, "ok", Note("no_frequency_sweeps"))
    governor, usual = cpufreq.governor, main.facts.governor
    note = Note("governor_is", {"governor": governor, "driver": cpufreq.driver})
    level: Level = "warning"
    slowest = governor == "powersave" and cpufreq.driver not in SELF_GOVERNING
    if slowest or governor == "userspace":
        note = Note("governor_holds_frequency", {"governor": note})
    elif usual and governor != usual:
        note = Note("governor_differs", {"governor": note, "usual": usual, "node": main.name})
    elif not cpufreq.writable:
        level, note = "info", Note("governor_closed", {"governor": note})
    else:
        level = "ok"
    return Finding("governor", probe.name, level, note, msgspec.structs.asdict(cpufreq))


def _clock(probe: Probe) -> Finding:
    offset_ns, uncertainty_ns, _ = probe.clock.best
    ours_ns = time.time_ns() - time.monotonic_ns()
    ahead_s = round((probe.facts.utc_minus_monotonic_ns + offset_ns - ours_ns) / 1e9, 4) + 0.0
    figures = {"utc_offset_s": ahead_s, "uncertainty_s": uncertainty_ns / 1e9}
    note = Note("node_clock", {"ahead_s": ahead_s, "uncertainty_ms": uncertainty_ns / 1e6})
    if uncertainty_ns > MAX_CLOCK_UNCERTAINTY_S * 1e9:
        note = with_remedy(note, Note("run_nearer_to_lab"))
    elif abs(ahead_s) > MAX_UTC_OFFSET_S:
        note = with_remedy(note, Note("turn_on_ntp"))
    return Finding("clock", probe.name, "warning" if note.remedy else "ok", note, figures)


def missing_programs(probe: Probe, needs: Iterable[str]) -> Iterator[Finding]:
    """Yield a fault if a node lacks any of these programs or files."""
    names = sorted(needs)
    if missing := [name for name, path in zip(names, probe.which(names), strict=True) if not path]:
        yield Finding(
            "programs", probe.name, "fault", Note("lacks_programs", {"programs": [*missing]})
        )


def noexec_faults(probe: Probe, level: Level = "fault") -> Iterator[Finding]:
    """Yield a finding if a node cannot run the programs that are built in its folder."""
    if probe.noexec:
        yield Finding("programs", probe.name, level, Note("workdir_noexec"))


def processor_faults(probe: Probe, runs: Collection[PlannedRun]) -> Iterator[Finding]:
    """Yield why a node cannot give these runs the frequency and boost that they ask for."""
    frequencies_mhz = sorted({run.freq_mhz for run in runs if run.freq_mhz})
    boost = any(run.boost is not None for run in runs)
    if frequencies_mhz or boost:
        yield from frequency_faults(probe, frequencies_mhz, boost)


def frequency_faults(
    probe: Probe, frequencies_mhz: Iterable[int], boost: bool
) -> Iterator[Finding]:
    """Yield why a node cannot be set to these frequencies, or have its boost switched."""
    fault = partial(Finding, "frequency", probe.name, "fault")
    if not (cpufreq := probe.facts.cpufreq):
        yield fault(Note("no_cpufreq"))
        return
    if not cpufreq.writable:
        yield fault(Note("cpufreq_closed"))
    if boost and cpufreq.boost is None:
        yield fault(Note("no_boost_switch"))
    low_khz, high_khz, steps_khz = cpufreq.min_khz, cpufreq.max_khz, cpufreq.steps_khz
    for mhz in frequencies_mhz:
        nearest = [min(max(1000 * mhz, low_khz), high_khz)]
        if all(abs(khz - 1000 * mhz) > 10 * mhz for khz in steps_khz or nearest):
            offered = ", ".join(str(khz // 1000) for khz in steps_khz)
            offered = offered or f"{low_khz // 1000} to {high_khz // 1000}"
            yield fault(Note("frequency_not_offered", {"mhz": mhz, "offered_mhz": offered}))


def merged(findings: Iterable[Finding]) -> list[tuple[Finding, list[str]]]:
    """Return each finding once, with all the subjects that it holds for."""
    alike: dict[tuple[str, Level, str], tuple[Finding, list[str]]] = {}
    for finding in findings:
        key = finding.check, finding.level, finding.note.text
        alike.setdefault(key, (finding, []))[1].append(finding.subject)
    return list(alike.values())


def notes_of(findings: Iterable[Finding], level: Level) -> list[Note]:
    """Return the findings of one level, as notes that name their nodes."""
    return [
        Note("finding_on_nodes", {"nodes": [*subjects], "finding": finding.note})
        for finding, subjects in merged(findings)
        if finding.level == level
    ]


def require_sound(findings: Iterable[Finding]) -> list[Note]:
    """Raise if there are faults. Return the rest as notes to keep with the data."""
    found = list(findings)
    if faults := [(f, names) for f, names in merged(found) if f.level == "fault"]:
        last, subjects = faults[-1]
        notes = notes_of(found, "fault")
        if len(grouped := without_repeats(dict(enumerate(notes)))) < len(notes):
            lines = [shortened(note.text) for note in grouped.values()]
            raise LabError("\n".join(lines), f"{command('check')} lists each fault")
        lines = [shortened(note.text) for note in notes[:-1]]
        raise LabError("\n".join([*lines, f"{listed(subjects)}: {last.detail}"]), last.remedy)
    figures = {"findings": msgspec.to_builtins([finding.document() for finding in found])}
    return [*notes_of(found, "warning"), Note("quick_check_passed", level="info", figures=figures)]
