"""How far a result directory has come, from its journal alone."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from harness.core.calls import utf8
from harness.core.channel import Origin
from harness.core.formatting import duration
from harness.core.journal import RunStart, SessionEnd, SessionStart
from harness.core.recording import JOURNAL, LATEST_OUTPUT, Recording
from harness.core.remedies import command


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


def _is_held(path: Path) -> bool:
    """Return whether a writer has the journal's lock."""
    with (path / JOURNAL).open("rb") as journal:
        try:
            fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
