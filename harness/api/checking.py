"""Testing a lab's nodes and meters. Unlike a campaign, a check goes on past every fault."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.api.arguments import SettingValues, setting_lists
from harness.api.labs import LabName, choose_lab, powered
from harness.api.paths import PathName, as_path
from harness.api.workload_names import as_folders
from harness.campaign import checked
from harness.campaign.preflight import (
    Finding,
    FindingDocument,
    Level,
    inspect_lab,
    merged,
    notes_of,
)
from harness.campaign.session import Session, open_session
from harness.campaign.settings import spelt
from harness.checks import inspection
from harness.checks.meter_rules import MeterRules
from harness.checks.needs import inspect_needs, wanted
from harness.core.config import seconds
from harness.core.errors import ConfigError
from harness.core.files import file_errors, replacing, result_directory, to_json, unused_directories
from harness.core.formatting import plural
from harness.core.journal import NodeFacts, Phase
from harness.core.lab import Lab
from harness.core.notes import Note, without_repeats
from harness.core.observed import CheckedChannel
from harness.core.progress import OnProgress, announce
from harness.core.recording import read_recording
from harness.core.remedies import command, option
from harness.core.summary import Block, Brief, Detail, Summarised, Table, next_step
from harness.core.writer import new_header

MIN_SLOT_S, MAX_SLOT_S = 3, 600
GLANCE_S = 0.5
# The faults come last, where the eye is.
LEVELS: tuple[Level, ...] = ("ok", "info", "warning", "fault")
MAX_SUBJECTS_SHOWN = 4
DECIMALS = {
    "lag_s": 2,
    "uncertainty_s": 2,
    "window_s": 2,
    "idle_w": 2,
    "rise_w": 2,
    "step_w": 6,
    "gain": 3,
}
SIMULATED = Note("simulated_check", level="info")


class CheckDocument(msgspec.Struct):
    format: int
    ok: bool
    full: bool
    simulated: bool
    findings: list[FindingDocument]
    channels: list[CheckedChannel]
    directory: Path | msgspec.UnsetType | None
    """Left out of `check.json`."""


@dataclass(frozen=True, kw_only=True)
class CheckResult(Summarised):
    """All that a check found, with the faults last, and the figures of each power channel."""

    findings: list[Finding]
    channels: list[CheckedChannel]
    full: bool
    """Whether the nodes were loaded."""
    load_wanted: bool
    simulated: bool
    directory: Path | None
    lab_name: str | None = None
    """The file or name by which the lab was given, for the next command."""

    @property
    def ok(self) -> bool:
        """Whether there is no fault. There may be warnings."""
        return not self._count("fault")

    @property
    def notes(self) -> list[Note]:
        """The warnings and the faults."""
        return [*notes_of(self.findings, "warning"), *notes_of(self.findings, "fault")]

    def _count(self, level: Level) -> int:
        return sum(finding.level == level for finding in self.findings)

    def summary(self) -> Iterator[Block]:
        if self.full:
            headers = ["channel", "meter", "feeds", *DECIMALS, "against"]
            rows = list(map(_channel_row, self.channels))
            yield Detail(Table("", headers, rows))
            title = "Power channels: the node that each really measures, and its rise under load"
            headers = ["channel", "meter", "measures", "idle W", "rise W", "lag s"]
            yield Brief(Table(title, headers, [[*row[:3], *row[6:8], row[3]] for row in rows]))
        # The table above says all that these would.
        shown = [f for f in self.findings if f.level != "ok" or f.check not in ("wiring", "timing")]
        headers = ["", "check", "subject", "finding, and remedy"]
        yield Detail(Table("", headers, _finding_rows(shown)))
        for level in LEVELS[2:]:
            notes = without_repeats(dict(enumerate(notes_of(self.findings, level))))
            yield from (Brief(f"{_mark(level)}: {note}") for note in notes.values())
        if self.load_wanted and not self.full:
            yield "\nNo node was loaded: that takes a login, a meter and room for the results."
        totals = ", ".join(plural(self._count(level), level) for level in LEVELS[:1:-1])
        yield f"\n{totals}; {plural(self._count('ok'), 'test')} passed."
        if self.simulated:
            yield SIMULATED.text
        if self.directory:
            yield f"Results: {self.directory}"
        lab = [option("lab", self.lab_name)] if self.lab_name else []
        again = f"mend each fault, and run {command('check', options=lab)} again."
        go_on = f"{command('campaign', 'npb', options=lab)} measures some benchmarks."
        yield Brief(next_step(go_on if self.ok else again))

    def document(self) -> CheckDocument:
        findings = [finding.document() for finding in self.findings]
        return CheckDocument(
            checked.FORMAT,
            self.ok,
            self.full,
            self.simulated,
            findings,
            self.channels,
            self.directory,
        )


def _channel_row(row: CheckedChannel) -> list[object]:
    cells: list[object] = [f"{row.node}/{row.channel}", row.meter, ", ".join(row.feeds) or None]
    for name, decimals in DECIMALS.items():
        value = getattr(row, name)
        cells.append(None if value is None else round(value, decimals))
    return [*cells, row.against]


def _mark(level: Level) -> str:
    return "FAULT" if level == "fault" else level


def _finding_rows(findings: Sequence[Finding]) -> list[list[str]]:
    rows = []
    for finding, subjects in merged(findings):
        if finding.level == "ok" and len(subjects) > MAX_SUBJECTS_SHOWN:
            subjects = [f"{subjects[0]} and {len(subjects) - 1} more"]
        rows.append([_mark(finding.level), finding.check, ", ".join(subjects), finding.detail])
        if finding.remedy:
            rows.append(["", "", "", f"-> {finding.remedy}"])
    return rows


@file_errors()
def check(
    names: PathName | Sequence[PathName] = (),
    *,
    lab: LabName = None,
    out: PathName | None = None,
    quick: bool = False,
    slot: str | float | None = None,
    settings: SettingValues | None = None,
    progress: OnProgress | None = None,
) -> CheckResult:
    """Test the lab's nodes and meters, and give a remedy for each fault. A fault raises nothing.

    A program that the workloads `names` need and a node lacks is a fault. Unless the check is
    `quick`, each node is loaded in turn, and later campaigns keep the figures with their data.
    """
    slot_s = None if slot is None else seconds(slot)
    if slot_s is not None and not MIN_SLOT_S <= slot_s <= MAX_SLOT_S:
        raise ConfigError(f"{option('slot', slot)} is outside the limits", "give 3s to 10m")
    the_lab, folders = choose_lab(lab), as_folders(names)
    want = wanted(folders, the_lab, spelt(setting_lists(settings)))
    if folders and not the_lab.workload_nodes:
        raise ConfigError(
            f"no node has a `host`, so none can run {folders[0].name}", "give one a host"
        )
    if out is None:  # that it cannot be written is then a finding
        path = next(unused_directories(f"check-{the_lab.name}", simulated=the_lab.simulated))
    else:
        path = result_directory(as_path(out, "out"), "")
    if the_lab.simulated:
        announce(progress, SIMULATED)
    with ExitStack() as stack:
        with (
            powered(the_lab) as wired,
            open_session(wired, progress, tolerate="everything") as session,
        ):
            probes = session.probes
            findings = [*inspection.inspect_logins(session), *inspection.inspect_targets(session)]
            findings += inspect_lab(probes, session.targets, session.problems, path, GLANCE_S)
            if probes:
                findings += inspect_needs(the_lab, probes, want)
            room = not any((f.subject, f.level) == ("results", "fault") for f in findings)
            can_load = any(c.site != "gpu" for c in inspection.power_channels(session))
            loading = not quick and room and can_load and bool(probes)
            kept = loading or (room and out is not None)
            folder = path if kept else Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for probe in probes:
                probe.collect().result()  # drop the samples of the checks above
            with session.record(folder, new_header("check", the_lab.name, the_lab)):
                rested_ns = session.writer.timeline.now_ns()
                inspection.listen(session)
                if loading:
                    for fault in notes_of(findings, "fault"):
                        announce(progress, Note("fault_found", {"finding": fault}, "info"))
                    findings += inspection.load_nodes(session, slot_s, rested_ns)
                findings += (inspection.inspect_pace(session, f) for f in session.recorder.feeds)
        judged, channels = _judge(folder, session)
    findings += judged
    if loading:
        findings += _remember(the_lab, judged, channels)
    result = CheckResult(
        findings=sorted(findings, key=lambda finding: (LEVELS.index(finding.level), finding.check)),
        channels=channels,
        full=loading,
        load_wanted=not quick,
        simulated=the_lab.simulated,
        directory=path if kept else None,
        lab_name=str(lab) if isinstance(lab, str | Path) else None,
    )
    if kept:
        stored = msgspec.structs.replace(result.document(), directory=msgspec.UNSET)
        with replacing(path / "check.json") as scratch:
            scratch.write_bytes(to_json(stored))
    return result


def _judge(path: Path, session: Session) -> tuple[list[Finding], list[CheckedChannel]]:
    recording = read_recording(path)
    findings = list(inspection.driver_warnings(recording))
    if not (keys := [channel.key for channel in inspection.power_channels(session)]):
        return findings, []
    from harness.dataset.wiring import observe

    targets = {channel.key for own in session.targets.values() for channel in own}
    facts = {entry.node: entry.facts for entry in recording.of(NodeFacts)}
    loaded = {phase.node for phase in recording.of(Phase)}
    rules = MeterRules(observe(recording, keys), targets, facts, loaded)
    return [*findings, *rules.findings()], [rules.figures(seen) for seen in rules.observed]


def _remember(
    lab: Lab, findings: Sequence[Finding], channels: list[CheckedChannel]
) -> list[Finding]:
    doubts: list[Note | str] = [
        Note("finding_on_channels", {"channels": [*subjects], "finding": finding.note})
        for finding, subjects in merged(findings)
        if finding.level in ("warning", "fault")
    ]
    now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    summary = checked.Checked(
        format=checked.FORMAT, checked_at=now, channels=channels, doubts=doubts
    )
    try:
        checked.remember(lab, summary)
    except OSError as error:
        note = Note("check_not_remembered", {"path": str(error.filename), "error": error.strerror})
        return [Finding("disk", "state", "warning", note)]
    return []
