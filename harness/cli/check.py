"""`harness check`."""

import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from harness.campaign import checked
from harness.campaign.preflight import Finding, Level, merged
from harness.campaign.settings import assignments
from harness.checks.inspection import Inspection, explained, open_inspection
from harness.checks.meter_rules import MeterRules
from harness.checks.needs import inspect_needs, wanted
from harness.cli.labs import choose_lab, lab_option, out_option, powered
from harness.cli.output import emit, json_option, say, table, tell
from harness.core.config import seconds
from harness.core.errors import ConfigError
from harness.core.files import replacing, result_directory, to_json
from harness.core.formatting import duration
from harness.core.journal import Header, Phase
from harness.core.notes import Note
from harness.core.recording import read_recording
from harness.core.writer import new_header

SLOTS_S = (3, 600)
# The faults come last, where the eye is.
LEVELS: tuple[Level, ...] = ("ok", "info", "warning", "fault")
MAX_SUBJECTS_SHOWN = 4
SIMULATED = "This lab's watts are SIMULATED."


@click.command("check")
@click.argument("names", nargs=-1, metavar="[WORKLOAD]...")
@lab_option
@out_option
@click.option(
    "--full/--quick",
    default=True,
    help="Also load each node in turn, to test its meters (the default); or load nothing.",
)
@click.option(
    "--slot",
    metavar="TIME",
    help="How long a load lasts (default 7s; never under three readings of the slowest meter).",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=V1,V2",
    help="As for `campaign`: check what these settings need.",
)
@json_option
def check_command(
    names: tuple[str, ...],
    lab_name: str | None,
    out: Path | None,
    full: bool,
    slot: str | None,
    settings: tuple[str, ...],
) -> None:
    """Test the lab's nodes and meters, and give a remedy for each fault.

    A program that a WORKLOAD needs and a node lacks is a fault. Later campaigns in the same lab
    keep the figures of the latest full check with their data.
    """
    slot_s = None if slot is None else seconds(slot)
    if slot_s is not None and not SLOTS_S[0] <= slot_s <= SLOTS_S[1]:
        raise ConfigError(f"--slot {slot} is outside the limits; give {SLOTS_S[0]}s to 10m")
    lab = choose_lab(lab_name)
    want = wanted(names, lab, assignments(settings))
    if names and not lab.workload_nodes:
        raise ConfigError(f"no node has a `host`, so none can run {names[0]}; give one a host")
    path = result_directory(out, f"check-{lab.name}", simulated=lab.simulated)
    header = new_header("check", lab.name, lab)
    if lab.simulated:
        tell(SIMULATED)
    with ExitStack() as stack:
        with powered(lab) as wired, open_inspection(wired) as inspection:
            inspection.look(path)
            findings = inspection.findings
            if inspection.probes:
                findings += inspect_needs(lab, inspection.probes, want)
            room = not any((f.subject, f.level) == ("results", "fault") for f in findings)
            loading = full and room and inspection.can_load
            kept = loading or (room and out is not None)
            folder = path if kept else Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with inspection.record(folder, header):
                inspection.listen()
                if loading:
                    for fault in merged(f for f in findings if f.level == "fault"):
                        tell(f"fault: {fault}")
                    inspection.load(slot_s, _announce)
        judged, channels = _judge(folder, inspection)
    findings += judged
    if loading:
        findings += _remember(header, judged, channels)
    findings.sort(key=lambda finding: (LEVELS.index(finding.level), finding.check))
    counts = Counter(finding.level for finding in findings)
    document = {
        "format": checked.FORMAT,
        "ok": not counts["fault"],
        "full": loading,
        "simulated": lab.simulated,
        "findings": [asdict(finding) for finding in findings],
        "channels": channels,
    }
    if kept:
        with replacing(path / "check.json") as scratch:
            scratch.write_bytes(to_json(document))
    _show(findings, channels, loading)
    if full and not loading:
        say("\nNo node was loaded: that takes a login, a meter and room for the results.")
    totals = (f"{counts[level]} {level}{'s' * (counts[level] != 1)}" for level in LEVELS[:1:-1])
    say(f"\n{', '.join(totals)}." + f" {SIMULATED}" * lab.simulated + f"\nResults: {path}" * kept)
    emit(document | {"directory": path if kept else None})
    click.get_current_context().exit(1 if counts["fault"] else 0)


def _announce(node: str, left_s: float) -> None:
    tell(f"loading {node}; {duration(left_s)} left")


def _judge(path: Path, inspection: Inspection) -> tuple[list[Finding], list[dict[str, Any]]]:
    targets = {channel.key for own in inspection.targets.values() for channel in own}
    recording = read_recording(path)
    findings = []
    for note in (note for note in recording.of(Note) if note.level != "info"):
        meter, _, text = note.text.removeprefix("meter ").partition(": ")
        findings.append(explained("meter", meter, text, "warning"))
    if not (keys := [channel.key for channel in inspection.powers]):
        return findings, []
    from harness.dataset.wiring import observe

    facts = {probe.name: probe.facts for probe in inspection.probes}
    loaded = {phase.node for phase in recording.of(Phase)}
    judge = MeterRules(observe(recording, keys), targets, facts, loaded)
    return [*findings, *judge.findings()], [judge.figures(seen) for seen in judge.observed]


def _remember(
    header: Header, findings: Sequence[Finding], channels: list[dict[str, Any]]
) -> list[Finding]:
    now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    doubts = [f"{f.subject}: {f.detail}" for f in merged(findings) if f.level in LEVELS[2:]]
    summary = checked.Checked(
        format=checked.FORMAT, checked_at=now, channels=channels, doubts=doubts
    )
    try:
        checked.remember(header, summary)
    except OSError as error:
        detail = f"later campaigns will lack these figures ({error.filename}: {error.strerror})"
        remedy = "set XDG_STATE_HOME to a folder that you can write to"
        return [Finding("disk", "state", "warning", detail, remedy)]
    return []


def _show(findings: Sequence[Finding], channels: Sequence[dict[str, Any]], loaded: bool) -> None:
    if channels and loaded:
        numbers = {"lag_s": 2, "uncertainty_s": 2, "window_s": 2, "idle_w": 2, "rise_w": 2}
        numbers |= {"step_w": 6, "gain": 3}
        rows = [
            [
                f"{row['node']}/{row['channel']}",
                row["meter"],
                ", ".join(row["feeds"]) or None,
                *(row[key] and round(row[key], digits) + 0.0 for key, digits in numbers.items()),
                row["against"],
            ]
            for row in channels
        ]
        table(["channel", "meter", "feeds", *numbers, "against"], rows)
    # The table above says all that these would.
    shown = [f for f in findings if f.level != "ok" or f.check not in ("wiring", "timing")]
    lines: list[list[str]] = []
    for finding in merged(shown):
        subjects = finding.subject.split(", ")
        if finding.level == "ok" and len(subjects) > MAX_SUBJECTS_SHOWN:
            subjects = [f"{subjects[0]} and {len(subjects) - 1} more"]
        level = finding.level.upper() if finding.level == "fault" else finding.level
        lines.append([level, finding.check, ", ".join(subjects), finding.detail])
        if finding.remedy:
            lines.append(["", "", "", f"-> {finding.remedy}"])
    table(["", "check", "subject", "finding, and remedy"], lines)
