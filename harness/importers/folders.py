"""A folder with one log for each run: the names label the runs, and the times bound them."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.core.errors import DataError
from harness.core.recording import JOURNAL
from harness.core.remedies import command
from harness.importers.log import Log, RunEvent
from harness.importers.streams import StreamFile

MAX_FILES = 10_000
# Logs with no dates are laid end to end, this far apart.
PAUSE_S, PAUSE_PERIODS = 60, 20
_NO_LOG = re.compile(r"(?i)(readme|licen[cs]e|~\$).*|.*\.(md|png|jpe?g|svg|pdf|html|py|sh|ipynb)")


def runs_in(folder: Path) -> list[tuple[Path, tuple[str, int | None]]]:
    """Return each log under a folder, with its workload and run number."""
    if (folder / JOURNAL).exists():
        raise DataError(
            f"{folder} is a result directory, and not a folder of logs",
            f"use {command('dataset', folder)}",
        )
    paths = (
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not _NO_LOG.fullmatch(path.name)
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    files = list(itertools.islice(paths, MAX_FILES + 1))
    if not 0 < len(files) <= MAX_FILES:
        problem = f"more than the limit of {MAX_FILES} files" if files else "no logs"
        raise DataError(f"{folder} holds {problem}", "give a folder with one log for each run")
    runs = [(path, _label(folder, path)) for path in files]
    return sorted(runs, key=lambda run: (run[1][0], run[1][1] or 0, run[0]))


def _label(folder: Path, path: Path) -> tuple[str, int | None]:
    """`fft_2.csv`, `fft/run2.csv` and `fft/2/log.csv` are each the second run of `fft`."""
    *above, name = path.relative_to(folder).parts
    stem = re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", name).rpartition(".")[0] or name
    words, number = [], None
    for part in (*above, stem):
        if number is not None:
            break
        # `fft-1024` is a size, and `sha256` a name.
        counted = re.fullmatch(r"(?i)(?:(.*?)[-_ .])??(?:(?:run|rep|trial)[-_ ]?)?(\d{1,3})", part)
        number = int(counted[2]) if counted else None
        words.append(counted[1] if counted else part)
    return "/".join(filter(None, words)) or folder.resolve().name, number


def whole_run(parts: Sequence[StreamFile], workload: str, run: int | None) -> list[RunEvent]:
    """Return the run that lasts from a log's first row to its last, on each of its nodes."""
    start_ns, end_ns = min(p.first_ns for p in parts), max(p.last_ns for p in parts)
    nodes = dict.fromkeys(part.columns[0].channel.node for part in parts)
    return [RunEvent(start_ns, end_ns, workload, run, "run", node) for node in nodes]


def start_after(parts: Sequence[StreamFile]) -> int:
    """Return where the next log with no dates begins."""
    period_s = max(column.channel.period_s for part in parts for column in part.columns)
    pause_s = max(PAUSE_S, round(PAUSE_PERIODS * period_s))
    return (max(part.last_ns for part in parts) // 10**9 + pause_s) * 10**9


def join_overlapping(logs: Sequence[Log]) -> None:
    """Make one run of two logs that cover the same time, such as a meter's and a monitor's."""
    kept: dict[str | None, Log] = {}
    for log in sorted((g for g in logs if len(g.events) == 1), key=lambda g: g.events[0].start_ns):
        event = log.events[0]
        if earlier := kept.get(event.node):
            other = earlier.events[0]
            end_ns = min(other.end_ns, event.end_ns)
            if 2 * (end_ns - event.start_ns) > event.end_ns - other.start_ns:
                earlier.events[0] = replace(other, start_ns=event.start_ns, end_ns=end_ns)
                log.events.clear()
                continue
        kept[event.node] = log
