"""Whether a program's output proves that it worked."""

import itertools
import mmap
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.core.notes import Note
from harness.core.workload import Step
from harness.lab.remote import Outcome


def _content(path: Path) -> memoryview:
    """Output can be huge, and need not be text."""
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def expression(pattern: str) -> re.Pattern[bytes]:
    """Compile a workload's pattern, for output that need not be text."""
    return re.compile(pattern.encode(), re.MULTILINE)


def output_by_round(outcome: Outcome, files: Sequence[Path]) -> Iterator[dict[str, memoryview]]:
    """Yield what each round wrote, by the file's suffix. Each gets the whole of a results file."""
    contents = {path.suffix: _content(path) for path in files}
    for start, end in itertools.pairwise([*outcome.rounds, (sys.maxsize, sys.maxsize)]):
        cuts = {".out": slice(start[0], end[0]), ".err": slice(start[1], end[1])}
        yield {suffix: data[cuts.get(suffix, slice(None))] for suffix, data in contents.items()}


def last_words(files: Sequence[Path]) -> str:
    """Return the end of stderr, or else of stdout, as one line."""
    for path in sorted(files, key=lambda path: path.suffix != ".err"):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2000))
            lines = file.read().decode(errors="replace").splitlines()
        if worded := [line.strip() for line in lines if line.strip(" -=*\t")]:
            return " | ".join(worded[-3:])[-300:]
    return ""


def fault(step: Step, outcome: Outcome, files: Sequence[Path]) -> Note | None:
    """Return why a job does not count, or None if it does. `files` are its non-empty outputs."""
    if outcome.problem:
        return outcome.problem
    if status := outcome.status:
        ending = Note("exit_status", {"status": status})
        if status < 0:
            ending = Note("killed_by_signal", {"signal": -status})
        words = last_words(files)
        return Note("ended_saying", {"ending": ending, "output": words}) if words else ending
    for output in output_by_round(outcome, files):
        parts = output.values()
        if step.reject and any(map(expression(step.reject).search, parts)):
            return Note("output_rejected", {"pattern": repr(step.reject)})
        if step.expect and not any(map(expression(step.expect).search, parts)):
            return Note("output_lacks_proof", {"pattern": repr(step.expect)})
    return None
