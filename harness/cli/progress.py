"""Showing a job's progress: redrawn on a terminal, and as plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from harness.cli.output import tell
from harness.core.formatting import duration, printable
from harness.core.progress import OnProgress, Progress
from harness.core.summary import as_text

if TYPE_CHECKING:
    from rich.console import RenderableType

PLAIN_INTERVAL_S = 5
MAX_NODES_SHOWN = 24


@contextmanager
def shown_progress() -> Iterator[OnProgress]:
    """Yield the `progress` callback that a command gives to its function."""
    if not sys.stderr.isatty():
        yield _PlainLines()
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    with Live(console=console, refresh_per_second=4, transient=True) as live:

        def draw(event: Progress) -> None:
            if event.note:
                console.print(Text(as_text(event.note)), soft_wrap=True)
            if event.task:
                live.update(_drawn(event))

        yield draw


class _PlainLines:
    def __init__(self) -> None:
        self._due_s = time.monotonic() + PLAIN_INTERVAL_S

    def __call__(self, event: Progress) -> None:
        if event.note:
            tell(" | ".join(filter(None, [as_text(event.note), _status(event)])))
        elif event.total and time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + PLAIN_INTERVAL_S
            tell(f"{event.task}: {event.done} of {event.total}")


def _drawn(event: Progress) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    lines: list[RenderableType] = [Text(printable(event.task), "bold")]
    if event.total:
        lines.append(ProgressBar(event.total, event.done or 0, width=40))
    if status := _status(event):
        lines.append(Text(printable(status)))
    return Group(*lines)


def _status(event: Progress) -> str:
    parts = [] if event.left_s is None else [f"{duration(event.left_s)} left"]
    for node, watts in list(event.watts.items())[:MAX_NODES_SHOWN]:
        parts.append(f"{node} - W" if watts is None else f"{node} {watts:.1f} W")
    if len(event.watts) > MAX_NODES_SHOWN:
        parts.append(f"and {len(event.watts) - MAX_NODES_SHOWN} more")
    mark = " (simulated)" if event.simulated and event.watts else ""
    return ", ".join(parts) + mark
