"""What a long job tells its caller while it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from harness.core.notes import Note


@dataclass(frozen=True)
class Progress:
    """One event of a job. It can come from any of the job's threads."""

    task: str
    """What is being done, such as `Scoring auto` or `run 3 of 15: ep.S`."""
    done: int | None = None
    total: int | None = None
    """For a task whose steps can be counted. It has ended when `done` reaches `total`."""
    note: Note | None = None
    """Something that has just happened, which is worth a line of its own."""
    left_s: float | None = None
    watts: Mapping[str, float | None] = field(default_factory=dict)
    """Each node's latest power, while a lab records."""
    simulated: bool = False
    """Whether `watts` come from emulators."""


OnProgress = Callable[[Progress], object]
CountDone = Callable[[int, int], None]


def counter(progress: OnProgress | None, task: str) -> CountDone:
    """Return `count(done, total)`, which reports the steps of one task."""

    def count(done: int, total: int) -> None:
        if progress:
            progress(Progress(task, done, total))

    return count


def announce(progress: OnProgress | None, note: Note) -> None:
    """Report a note at once, since the result that holds it may be hours away."""
    if progress:
        progress(Progress("", note=note))
