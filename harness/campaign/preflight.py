"""What is checked before anything runs."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.core.channel import Channel
from harness.core.errors import LabError
from harness.core.journal import Note
from harness.lab.remote import Probe

MIN_FREE_BYTES = 2**20


@dataclass(frozen=True)
class Finding:
    check: str
    subject: str
    """A node's or a meter's name."""
    level: Literal["ok", "info", "warning", "fault"]
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}" + (f"; {self.remedy}" if self.remedy else "")


def inspect_lab(
    probes: Sequence[Probe],
    targets: Mapping[str, Sequence[Channel]],
    problems: Mapping[str, Sequence[str]],
    path: Path,
) -> Iterator[Finding]:
    existing = next(folder for folder in (path, *path.resolve().parents) if folder.exists())
    if shutil.disk_usage(existing).free < MIN_FREE_BYTES:
        yield Finding("disk", "results", "fault", "the disk is full", "make room, or use --out")
    for probe in probes:
        if not targets[probe.name]:
            remedy = "add a [[meter]], or set its `target`"
            yield Finding("meter", probe.name, "warning", "no meter, so no energy", remedy)
        for problem in problems[probe.name]:
            yield Finding("counters", probe.name, "warning", problem)


def missing_programs(probe: Probe, needs: Iterable[str]) -> Iterator[Finding]:
    names = sorted(needs)
    found = probe.call("which", names=names)
    if missing := [name for name, path in zip(names, found, strict=True) if not path]:
        remedy = "install it there, or add its folder to PATH in the node's `env`"
        yield Finding("programs", probe.name, "fault", f"lacks {', '.join(missing)}", remedy)


def frequency_faults(
    probe: Probe, frequencies_mhz: Iterable[int], boost: bool
) -> Iterator[Finding]:
    def fault(detail: str, remedy: str) -> Finding:
        return Finding("frequency", probe.name, "fault", detail, remedy)

    if not (cpufreq := probe.facts["cpufreq"]):
        yield fault("has no cpufreq", "leave out freq and boost")
        return
    if not cpufreq["writable"]:
        yield fault(
            "cpufreq is closed to this user", 'log in as root, or set python = "sudo -n python3"'
        )
    if boost and cpufreq["boost"] is None:
        yield fault("has no boost switch", "leave out boost")
    low_khz, high_khz, steps_khz = cpufreq["min_khz"], cpufreq["max_khz"], cpufreq["steps_khz"]
    for mhz in frequencies_mhz:
        nearest = [min(max(1000 * mhz, low_khz), high_khz)]
        if all(abs(khz - 1000 * mhz) > 10 * mhz for khz in steps_khz or nearest):
            offered = ", ".join(str(khz // 1000) for khz in steps_khz)
            offered = offered or f"{low_khz // 1000} to {high_khz // 1000}"
            yield fault(f"cannot run at {mhz} MHz", f"it offers {offered} MHz")


def require_sound(findings: Iterable[Finding]) -> list[Note]:
    """Raise if there are faults. Return the rest as notes to keep with the data."""
    alike: dict[tuple[str, str, str, str], list[str]] = {}
    for f in findings:
        alike.setdefault((f.check, f.level, f.detail, f.remedy), []).append(f.subject)
    faults, notes = [], []
    for (check, level, detail, remedy), subjects in alike.items():
        text = str(Finding(check, ", ".join(subjects), "ok", detail, remedy))
        if level == "fault":
            faults.append(text)
        else:
            notes.append(Note(text=text, level="warning" if level == "warning" else "info"))
    if faults:
        raise LabError("\n".join(faults))
    return notes
