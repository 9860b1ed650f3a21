"""Recording a lab's meters and BMCs alone, with no login and no workload."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from harness.api.finish import Finished, FinishedDocument, finish
from harness.api.labs import LabName, choose_lab, powered, reference_to
from harness.api.paths import PathName, as_path
from harness.campaign.resume import require_same_lab
from harness.campaign.session import Session, open_session
from harness.core import formatting
from harness.core.config import convert, seconds
from harness.core.errors import ConfigError
from harness.core.exporter import Exporter, exporting
from harness.core.files import file_errors, require_writable, result_directory
from harness.core.journal import Header, SessionStart
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.plan import Plan
from harness.core.progress import OnProgress, announce
from harness.core.recording import JOURNAL, Recording, read_recording
from harness.core.remedies import command, option
from harness.core.summary import Block
from harness.core.writer import last_stamp_ns, new_header
from harness.dataset.options import Options, options_note
from harness.recorder.exported import LatestReadings
from harness.recorder.recorder import Tolerance

LOOK_S = 0.5
SYNC_S = 30.0
STATUS_S = 600.0


class RecordDocument(FinishedDocument, kw_only=True):
    gaps: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class RecordResult(Finished):
    """A recording's `directory`, with its `dataset`, `report` and `notes`."""

    gaps: dict[str, int]
    """How often each meter that dropped out did so, in this sitting."""
    simulated: bool

    def summary(self) -> Iterator[Block]:
        yield from super().summary()
        if self.simulated:
            yield "These watts are SIMULATED."

    def document(self) -> RecordDocument:
        return RecordDocument(**asdict(super().document()), gaps=self.gaps)


class StoppedEarly(KeyboardInterrupt):
    """Ctrl-C came before the end of the duration. `result` has what was recorded."""

    def __init__(self, result: RecordResult) -> None:
        super().__init__(f"stopped early; {command('resume', result.directory)} records the rest")
        self.result = result


@file_errors()
def record(
    *,
    lab: LabName = None,
    out: PathName | None = None,
    duration: str | float | None = None,
    allow_down: bool = False,
    listen: str | int | None = None,
    progress: OnProgress | None = None,
) -> RecordResult:
    """Record the lab's meters and BMCs, and build a dataset and a report.

    `duration` is in seconds, or like `10m`; without one, Ctrl-C ends the recording. If `out` holds
    an earlier recording of the same lab, it is continued. `listen` is a `[HOST:]PORT` at which
    Prometheus can scrape the latest readings.
    """
    duration_s = None if duration is None else seconds(duration)
    if duration_s is not None and not 0 < duration_s < math.inf:
        raise ConfigError(
            f"{option('duration', duration)} records nothing", "give one such as 90s or 5d"
        )
    path, the_lab = None if out is None else as_path(out, "out"), choose_lab(lab)
    if not the_lab.meters:
        raise ConfigError(
            "the lab has no [[meter]] table, so there is nothing to record", "add one"
        )
    if the_lab.simulated:
        announce(progress, Note("simulated_recording", level="info"))
    if path is not None and (path / JOURNAL).is_file():
        earlier = read_recording(path)
        if earlier.header.kind != "record":
            raise ConfigError(
                f"{path} was not made by {command('record')}", f"give another {option('out')}"
            )
        require_same_lab(earlier, the_lab)
        require_writable(path)
        with exporting(listen, progress) as exporter:
            return _record(the_lab, path, None, duration_s, progress, exporter=exporter)
    with exporting(listen, progress) as exporter:
        path = result_directory(path, f"record-{the_lab.name}", simulated=the_lab.simulated)
        plan = Plan(duration_s=duration_s, lab_name=reference_to(lab))
        header = new_header("record", the_lab.name, the_lab, plan)
        return _record(
            the_lab, path, header, duration_s, progress, allow_down=allow_down, exporter=exporter
        )


def resume_recording(
    recording: Recording, lab: Lab, options: Options, progress: OnProgress | None
) -> RecordResult:
    """Record for as long as the last session still had to go."""
    left_s = recording.header.plan.duration_s
    for note in recording.of(Note):
        if "duration_s" in note.figures:  # a later session has its own
            left_s = convert(note.figures, Plan, str(recording.path)).duration_s
    if left_s is not None:
        if starts_ns := [session.t_ns for session in recording.of(SessionStart)]:
            left_s -= (last_stamp_ns(recording) - max(starts_ns)) / 1e9
        if left_s <= 0:
            announce(progress, Note("recording_complete", level="info"))
            finished = finish(recording.path, train=False, options=options, progress=progress)
            return RecordResult(**vars(finished), gaps={}, simulated=lab.simulated)
    return _record(lab, recording.path, None, left_s, progress, options=options)


def _record(
    lab: Lab,
    path: Path,
    header: Header | None,
    duration_s: float | None,
    progress: OnProgress | None,
    *,
    allow_down: bool = False,
    options: Options | None = None,
    exporter: Exporter | None = None,
) -> RecordResult:
    """Start a recording, or without a header continue one; then build its dataset and report."""
    notes = [] if options is None else [options_note(options)]
    if header is None:
        notes.append(Note("recording_continued", level="info", figures={"duration_s": duration_s}))
    tolerate: Tolerance = "absent meters" if allow_down or header is None else "nothing"
    stopped_early = False
    with (
        powered(lab) as wired,
        open_session(_without_logins(wired), progress, tolerate=tolerate) as session,
    ):
        try:
            with session.record(path, header, notes):
                if exporter:
                    latest = LatestReadings(session.recorder, session.watch, session.writer)
                    exporter.sources.append(latest)
                try:
                    _attend(session, duration_s)
                except KeyboardInterrupt:
                    if duration_s is not None:  # otherwise this is its normal end
                        raise
        except KeyboardInterrupt:
            stopped_early = True
    gaps = {feed.driver.name: feed.gaps for feed in session.recorder.feeds if feed.gaps}
    finished = finish(path, train=False, options=options, progress=progress)
    result = RecordResult(**vars(finished), gaps=gaps, simulated=lab.simulated)
    if stopped_early:
        raise StoppedEarly(result)
    return result


def _without_logins(lab: Lab) -> Lab:
    """Return the lab as its meters alone see it. A fallback target is one of a probe's channels."""
    return replace(lab, nodes=[replace(node, host=None, fallback_target=[]) for node in lab.nodes])


def _attend(session: Session, duration_s: float | None) -> None:
    recorder, watch, path = session.recorder, session.watch, str(session.writer.path)
    count, synced_s = len(recorder.feeds), time.monotonic()
    start = Note("recording_until_stopped", {"meter_count": count, "path": path}, "info")
    if duration_s is not None:
        watch.ends_s = synced_s + duration_s
        start = Note(
            "recording_for", start.fields | {"duration": formatting.duration(duration_s)}, "info"
        )
    announce(watch.progress, start)
    watch.activity, told_s = f"Recording to {path}", synced_s
    down: dict[str, str] = {}
    while (left_s := (watch.ends_s or math.inf) - (now_s := time.monotonic())) > 0:
        was_down, down = down, recorder.down
        for name in sorted(down.keys() - was_down.keys()):
            watch.say(Note("meter_is_down", {"meter": name, "reason": down[name]}, "info"))
        for name in sorted(was_down.keys() - down.keys()):
            watch.say(Note("meter_is_back", {"meter": name}, "info"))
        if now_s - told_s >= STATUS_S:
            told_s, readings = now_s, sum(feed.readings for feed in recorder.feeds)
            watch.say(Note("readings_so_far", {"readings": readings}, "info"))
        if now_s - synced_s >= SYNC_S:
            synced_s = now_s
            session.writer.sync()
        session.check()
        time.sleep(min(LOOK_S, left_s))
