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

TAIL_BYTES, MAX_LINE = 8000, 160
_TROUBLE = re.compile(
    r"error\b|exception\b|\b(fatal|fault|failed|abort(ed)?|killed|panic(ked)?|denied|cannot|"
    r"unable to|not found|no such|undefined|invalid|out of memory|wrong)\b",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    r"warning\b|\b(0|no) (error|fail)|\b(error|failed)\w*\s*[:=]\s*[\d.e+-]+\s*$", re.IGNORECASE
)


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
    """Return the line that explains a failure, and the last; or else the last few lines.

    A launcher or `make` adds its own lines after the program's, so the cause is seldom the last.
    """
    tails = [_tail(path) for path in sorted(files, key=lambda path: path.suffix != ".err")]
    for lines in tails:
        if cause := next(filter(_explains, lines), None):
            return " | ".join(dict.fromkeys(map(_clipped, (cause, lines[-1]))))
    return next((" | ".join(map(_clipped, lines[-3:])) for lines in tails if lines), "")


def _tail(path: Path) -> list[str]:
    """Return the last lines that say something."""
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    whole = lines[1:] if start and len(lines) > 1 else lines
    return [line for line in whole if line.strip(" -=*\t")]


def _explains(line: str) -> bool:
    # An indented line quotes source code, as in a traceback or a compiler's message.
    return not line[0].isspace() and bool(_TROUBLE.search(line)) and not _HARMLESS.search(line)


def _clipped(line: str) -> str:
    line = " ".join(line.split())
    return line if len(line) <= MAX_LINE else f"{line[:MAX_LINE]}..."


def _line_of(match: re.Match[bytes], output: memoryview) -> str:
    before = bytes(output[max(0, match.start() - MAX_LINE // 2) : match.start()])
    after = bytes(output[match.start() : match.start() + MAX_LINE + 1]).lstrip(b"\n")
    return _clipped(
        (before.rpartition(b"\n")[2] + after.partition(b"\n")[0]).decode(errors="replace")
    )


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
        for part in parts:
            if step.reject and (match := expression(step.reject).search(part)):
                return Note("output_rejected", {"output": _line_of(match, part)})
        if step.expect and not any(map(expression(step.expect).search, parts)):
            lacking, words = Note("output_lacks_proof"), last_words(files)
            return (
                Note("lacking_and_saying", {"fault": lacking, "output": words})
                if words
                else lacking
            )
    return None
