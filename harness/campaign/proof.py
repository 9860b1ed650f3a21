"""Whether a program's output proves that it worked, and the metrics in it."""

import itertools
import math
import mmap
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.core.config import Scalar
from harness.core.workload import Metric, Step
from harness.lab.remote import Outcome


def _content(path: Path) -> memoryview:
    """Output can be huge, and need not be text."""
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _expression(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode(), re.MULTILINE)


def _rounds(outcome: Outcome, files: Sequence[Path]) -> Iterator[list[memoryview]]:
    """Yield what each round wrote. A results file is taken to speak for all of them."""
    contents = {path.suffix: _content(path) for path in files}
    for start, end in itertools.pairwise([*outcome.rounds, (sys.maxsize, sys.maxsize)]):
        cuts = {".out": slice(start[0], end[0]), ".err": slice(start[1], end[1])}
        yield [data[cuts.get(suffix, slice(None))] for suffix, data in contents.items()]


def last_words(files: Sequence[Path]) -> str:
    """Return the end of stderr, or else of stdout, as one line."""
    for path in sorted(files, key=lambda path: path.suffix != ".err"):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2000))
            lines = file.read().decode(errors="replace").splitlines()
        if worded := [line.strip() for line in lines if line.strip(" -=*\t")]:
            return " | ".join(worded[-3:])[-300:]
    return ""


def fault(step: Step, outcome: Outcome, files: Sequence[Path]) -> str | None:
    """Return why a job does not count, or None if it does. `files` are its non-empty outputs."""
    if outcome.problem == "timeout":
        return f"timed out after {(outcome.end_ns - outcome.start_ns) / 1e9:.0f} s"
    if outcome.problem:
        return outcome.problem
    if status := outcome.status:
        ending = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
        return f"{ending}: {words}" if (words := last_words(files)) else ending
    for parts in _rounds(outcome, files):
        if step.reject and any(map(_expression(step.reject).search, parts)):
            return f"its output matches {step.reject!r}, which means failure"
        if step.expect and not any(map(_expression(step.expect).search, parts)):
            return f"its output lacks the proof of success {step.expect!r}"
    return None


def readings(metric: Metric, files: Sequence[Path]) -> list[Scalar]:
    matches = (m for path in files for m in _expression(metric.pattern).finditer(_content(path)))
    texts = [bytes(match[1] or b"").decode(errors="replace").strip() for match in matches]
    if metric.combine == "text":
        return list(texts)
    numbers: list[Scalar] = []
    for text in texts:
        try:
            number = float(text.lower().replace("d", "e"))  # Fortran's exponent
        except ValueError:
            continue
        if math.isfinite(number):
            numbers.append(number * metric.scale)
    return numbers


def combined(how: str, values: Sequence[Scalar]) -> Scalar:
    if how in ("last", "text"):
        return values[-1]
    return (math.fsum if how == "sum" else statistics.fmean)(map(float, values))
