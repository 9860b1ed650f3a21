"""Showing a job's progress: redrawn on a terminal, and as plain lines anywhere else."""

import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from harness.cli.output import is_verbose, tell
from harness.core.formatting import duration, printable, shortened
from harness.core.notes import Note, kind_of
from harness.core.progress import OnProgress, Progress
from harness.core.summary import as_text

if TYPE_CHECKING:
    from rich.console import RenderableType

FIRST_INTERVAL_S, LONGEST_INTERVAL_S = 5.0, 600.0
BURST_NOTES, BURST_S = 8, 10.0
MAX_NODES_DRAWN, MAX_NODES_LOGGED = 24, 4


@contextmanager
def shown_progress() -> Iterator[OnProgress]:
    """Yield the `progress` callback that a command gives to its function."""
    with _on_a_terminal() if sys.stderr.isatty() else _in_a_log() as progress:
        yield progress


@contextmanager
def _on_a_terminal() -> Iterator[OnProgress]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    console, spinner, notes = Console(stderr=True), Spinner("line", "Working"), _NoteLines()
    with Live(spinner, console=console, refresh_per_second=4, transient=True) as live:

        def draw(event: Progress) -> None:
            # The task counts the runs, so only those that fail need a line.
            is_wanted = event.note and (notes.verbose or not _is_a_good_run(event.note))
            if event.note and is_wanted and (line := notes.line(event.note)):
                console.print(Text(line), soft_wrap=True)
            if event.task:
                spinner.update(text=Text(printable(event.task), "bold"))
                live.update(_drawn(spinner, event))

        yield draw


@contextmanager
def _in_a_log() -> Iterator[OnProgress]:
    """Print each note; and the task whenever nothing was printed for a time, which doubles."""
    notes, ended, has_printed = _NoteLines(), threading.Event(), threading.Event()
    latest = Progress("")

    def take(event: Progress) -> None:
        nonlocal latest
        latest = event if event.task else latest
        if event.note and (line := notes.line(event.note)):
            has_printed.set()
            tell(" | ".join(filter(None, [line, _status(event, MAX_NODES_LOGGED)])))

    def keep_telling() -> None:
        interval_s = FIRST_INTERVAL_S
        while not ended.wait(interval_s):
            if (event := latest).task and not has_printed.is_set():
                tell(f"{event.task}: {event.done} of {event.total}" if event.total else event.task)
            has_printed.clear()
            interval_s = min(2 * interval_s, LONGEST_INTERVAL_S)

    thread = threading.Thread(target=keep_telling, name="progress", daemon=True)
    thread.start()
    try:
        yield take
    finally:
        ended.set()
        thread.join()


class _NoteLines:
    """Turns notes into lines. Of a burst of like ones, as from a whole rack, it shows the first."""

    def __init__(self) -> None:
        self.verbose = is_verbose()  # asked now, since events come from other threads
        self._times_s: dict[object, deque[float]] = defaultdict(lambda: deque(maxlen=BURST_NOTES))

    def line(self, note: Note) -> str | None:
        if self.verbose:
            return as_text(note)
        now_s, shown_s = time.monotonic(), self._times_s[kind_of(note)]
        recent = sum(now_s - time_s < BURST_S for time_s in list(shown_s))
        if recent == BURST_NOTES:
            return None
        shown_s.append(now_s)
        more = " (more like it may follow, unshown)" if recent == BURST_NOTES - 1 else ""
        return shortened(as_text(note)) + more


def _is_a_good_run(note: Note) -> bool:
    return note.code == "attempt_ended" and note.fields["status"] == "ok"


def _drawn(title: "RenderableType", event: Progress) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    lines = [title]
    if event.total:
        lines.append(ProgressBar(event.total, event.done or 0, width=40))
    if status := _status(event, MAX_NODES_DRAWN):
        lines.append(Text(printable(status)))
    return Group(*lines)


def _status(event: Progress, most_nodes: int) -> str:
    parts = [] if event.left_s is None else [f"{duration(event.left_s)} left"]
    for node, watts in list(event.watts.items())[:most_nodes]:
        parts.append(f"{node} - W" if watts is None else f"{node} {watts:.1f} W")
    if len(event.watts) > most_nodes:
        parts.append(f"and {len(event.watts) - most_nodes} more")
    mark = " (simulated)" if event.simulated and event.watts else ""
    return ", ".join(parts) + mark
