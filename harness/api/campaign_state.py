"""How far a result directory has come, from its journal alone."""

import fcntl
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from harness.core.calls import utf8
from harness.core.channel import Origin
from harness.core.errors import ConfigError
from harness.core.formatting import duration
from harness.core.journal import RunStart, SessionEnd, SessionStart
from harness.core.notes import Note
from harness.core.recording import JOURNAL, LATEST_OUTPUT, Recording, read_recording
from harness.core.remedies import command
from harness.core.summary import Block, Summarised
from harness.probe.host import MACHINE_LOCK


class CampaignState(msgspec.Struct, frozen=True, kw_only=True):
    """One result directory: whether it is running, and how many of its runs are over."""

    path: str
    title: str
    began: str
    state: Literal["running", "done", "stopped"]
    finished: int
    planned: int
    """With `--repeat auto` or `measure`, the most that may be made."""
    failed: int
    origin: Origin
    running: str | None = None
    """The workload that is being run."""
    running_s: float | None = None
    latest_output: str = ""

    def row(self) -> dict[str, object]:
        """Return what a listing gives."""
        names = ("path", "title", "began", "state", "finished", "planned", "failed", "origin")
        return {name: getattr(self, name) for name in names}

    def cells(self) -> list[object]:
        """Return its line of a listing."""
        return list(self.row().values())

    def lines(self) -> Iterator[str]:
        """Yield its progress, unless it is done."""
        progress = f"{self.finished} of {self.planned} runs are finished"
        if self.state == "stopped" and self.finished < self.planned:
            yield f"{self.path} was stopped: {progress}; {command('resume', self.path)} goes on."
        elif self.state == "running":
            yield (
                f"{self.path} is running: {progress}."
                if self.planned
                else f"{self.path} is running."
            )
            if self.running:
                yield f"Now, for {duration(self.running_s or 0)}: {self.running}"
            yield from (f"  | {line}" for line in self.latest_output.splitlines())
        if self.failed:
            yield f"{self.failed} of {self.finished} runs in {self.path} did not succeed."


def state_of(recording: Recording) -> CampaignState:
    """Return a recording's state."""
    runs, plan = recording.runs(), recording.plan()
    ends = [end for _, end in runs if end]
    marks = [entry for entry in recording.entries if isinstance(entry, SessionStart | SessionEnd)]
    began_ns = marks[0].t_ns if marks else 0
    state = CampaignState(
        path=utf8(str(recording.path)),
        title=recording.header.title,
        began=time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(began_ns // 10**9)),
        state="stopped",
        finished=len(ends),
        planned=max(len(plan.runs), len(runs)),
        failed=sum(end.status != "ok" for end in ends),
        origin=recording.origin(),
    )
    if marks and isinstance(marks[-1], SessionEnd):
        is_done = marks[-1].status == "done"
        return msgspec.structs.replace(state, state="done", planned=len(runs)) if is_done else state
    if not _is_held(recording.path):
        return state
    state = msgspec.structs.replace(state, state="running")
    starts = recording.of(RunStart)
    if not starts or any(end.attempt == starts[-1].attempt for end in ends):
        return state
    output = ""
    with suppress(FileNotFoundError):
        output = (recording.path / LATEST_OUTPUT).read_text("utf-8", errors="replace")
    return msgspec.structs.replace(
        state,
        running=starts[-1].workload,
        running_s=max(0.0, time.time() - starts[-1].t_ns / 1e9),
        latest_output=output,
    )


def results_in(folder: Path) -> list[Path]:
    """Return the result directories in a folder that is none itself."""
    if not folder.is_dir() or (folder / JOURNAL).exists():
        return []
    return sorted(journal.parent for journal in folder.glob(f"*/{JOURNAL}"))


class ProgressDocument(msgspec.Struct):
    """The keys of `show --json`, with no results under them."""

    campaigns: list[CampaignState]
    warnings: list[str]
    workloads: tuple[()] = ()
    cheapest_frequencies: tuple[()] = ()
    best_settings: tuple[()] = ()
    regions: tuple[()] = ()


@dataclass(frozen=True)
class ProgressOnly(Summarised):
    """What is shown of running campaigns on a machine that is being measured."""

    campaigns: list[CampaignState]
    note: Note

    def summary(self) -> Iterator[Block]:
        for state in self.campaigns:
            yield from state.lines()
        yield self.note

    def document(self) -> ProgressDocument:
        return ProgressDocument(self.campaigns, [self.note.text])


def progress_only(paths: Sequence[Path], csv: Path | None) -> ProgressOnly | None:
    """Return the running campaigns' progress, if this machine is being measured.

    Working out their results takes seconds of CPU, which the meter would add to the current run.
    So this module imports no numerical library.
    """
    if not is_being_measured():
        return None
    found = [inner for path in paths for inner in results_in(path) or [path]]
    running = [path for path in found if (path / JOURNAL).is_file() and _is_held(path)]
    if not running:
        return None
    note = Note("machine_being_measured")
    if csv:
        raise ConfigError(f"{csv} is not written: {note.problem}", note.remedy)
    return ProgressOnly([state_of(read_recording(path)) for path in running], note)


def is_being_measured() -> bool:
    """Return whether a probe has locked this machine. An emulated lab's probes do not."""
    return f" @{MACHINE_LOCK}\n".encode() in Path("/proc/net/unix").read_bytes()


def _is_held(path: Path) -> bool:
    """Return whether a writer has the journal's lock."""
    with (path / JOURNAL).open("rb") as journal:
        try:
            fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
