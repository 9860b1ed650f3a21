"""Events: which workload ran when. They become a recording's runs and phases."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.core.errors import DataError, suggest
from harness.core.journal import IDLE_PHASE, SYNC_PHASES, Entry, Phase, RunEnd, RunStart, Status
from harness.core.notes import Note
from harness.importers.log import Log, RunEvent
from harness.tables.columns import standing_for
from harness.tables.headers import fold, quantity
from harness.tables.reading import TableReader, is_number

if TYPE_CHECKING:
    import pandas as pd

MAX_EVENTS = 200_000
_LABELS = ("workload", "run", "phase", "node", "warmup", "status", "suspect")


def _roles(names: Sequence[str]) -> dict[str, str]:
    """Return the column that stands for each part of an event."""
    roles = {}
    for role in ("start", "end", "duration", *_LABELS):
        if found := standing_for(role, names):
            roles[role] = role if role in found else found[0]
    return roles


def holds_events(names: Sequence[str]) -> bool:
    """Return whether a table with these columns lists runs, and not readings."""
    roles = _roles(names)
    spans = "start" in roles and ("end" in roles or "duration" in roles)
    return spans and ("workload" in roles or "phase" in roles)


def read_events(log: Log) -> list[RunEvent]:
    """Read a table that has a start, an end and a workload in each row."""
    reader = TableReader(log.path)
    batches, rows = [], 0
    for batch in reader.batches():
        batches.append(batch)
        if (rows := rows + len(batch)) > MAX_EVENTS:
            raise DataError(
                f"{log.path} has more than the limit of {MAX_EVENTS} events", "split it"
            )
    table = pa.concat_tables(batches, promote_options="permissive")
    log.notes += reader.notes
    roles = _roles(table.column_names)
    if not holds_events(table.column_names):
        raise DataError(
            f"{log.path} has the columns {', '.join(table.column_names[:20])}",
            "an events file needs start_s, end_s and workload, and may have run, phase and node",
        )
    log.read_origin(table)
    nodes = [table[roles["node"]]] if "node" in roles else []
    starts = log.clock(roles["start"]).stamps_ns(table[roles["start"]], nodes)
    if "end" in roles:
        order = log.clocks[-1].day_first
        ends = log.clock(roles["end"], day_first=order).stamps_ns(table[roles["end"]], nodes)
    elif is_number((lengths := table[roles["duration"]]).type):
        lengths = pc.multiply(lengths.cast("float64"), quantity(roles["duration"]).scale * 1e9)
        ends = pc.add(starts, lengths.cast("int64", safe=False))
    else:
        raise DataError(f"{log.path}: column {roles['duration']!r} must hold seconds")
    labels = (
        table[roles[role]].to_pylist() if role in roles else [None] * len(table) for role in _LABELS
    )
    events = []
    for row, (start, end, *label) in enumerate(
        zip(starts.tolist(), ends.tolist(), *labels, strict=True), 1
    ):
        if start is None or end is None or end < start:
            problem = "lacks its start or end" if None in (start, end) else "ends before it starts"
            raise DataError(
                f"{log.path}: event {row} ({label[0] or label[2]}) {problem}",
                "correct or delete it",
            )
        events.append(_event(start, end, *label))
    if not any(event.workload for event in events):
        log.note(Note("no_workload_named", {"workload": log.path.stem}))
        events = [replace(event, workload=log.path.stem) for event in events]
    return events


def _event(
    start_ns: int,
    end_ns: int,
    workload: object,
    run: object,
    phase: object,
    node: object,
    warmup: object,
    status: object,
    suspect: object,
) -> RunEvent:
    endings: dict[str, Status] = {ending: ending for ending in get_args(Status)}
    name = "run" if phase is None else str(phase)
    if fold(name) in (*SYNC_PHASES, IDLE_PHASE, "run"):
        name = fold(name)
    if workload is not None and fold(str(workload)) in SYNC_PHASES:
        workload, name = None, fold(str(workload))
    digits = re.fullmatch(r"\D*(\d{1,15})(\.0)?", str(run))
    return RunEvent(
        start_ns,
        end_ns,
        None if workload is None else str(workload),
        int(digits[1]) if digits else None,
        name,
        None if node is None else " ".join(str(node).split()),
        _is_set(warmup),
        endings.get(fold(str(status)), "ok"),
        _is_set(suspect),
    )


def _is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("true", "1", "1.0", "yes")


def _status(failed: object) -> Status:
    return "failed" if _is_set(failed) else "ok"


def labelled_events(table: pa.Table, t_ns: np.ndarray, node: str | None) -> list[RunEvent]:
    """Return the stretches of a table's rows that share a workload, run, phase and flags."""
    if "workload" not in table.column_names or len(table) < 2:
        return []
    # A `status` among readings is a device's, and not the run's.
    names = ("workload", "run", "phase", "warmup", "run_failed", "suspect")
    labels = [table[name] if name in table.column_names else None for name in names]
    if (np.diff(t_ns) < 0).mean() > 0.05:  # shuffled, and not just a few files end to end
        order = np.argsort(t_ns, kind="stable")
        t_ns, labels = t_ns[order], [label and label.take(order) for label in labels]
    steps_ns = np.diff(t_ns)
    step_ns = int(np.median(steps_ns[steps_ns > 0])) if (steps_ns > 0).any() else 2
    changes = np.abs(steps_ns) > 10 * step_ns
    for label in filter(None, labels):
        codes = label.combine_chunks().dictionary_encode(null_encoding="encode").indices
        changes |= np.diff(codes.to_numpy()) != 0
    starts = np.flatnonzero(np.r_[True, changes])
    firsts, lasts = np.minimum.reduceat(t_ns, starts), np.maximum.reduceat(t_ns, starts)
    # A reading stands for half a step on each side, or up to the middle if its neighbour is near.
    reach = np.where(changes & (steps_ns >= 0) & (steps_ns < 2 * step_ns), steps_ns, step_ns) // 2
    firsts -= np.r_[step_ns // 2, reach][starts]
    lasts += np.r_[reach[starts[1:] - 1], step_ns // 2]
    values = (label.take(starts).to_pylist() if label else [None] * len(starts) for label in labels)
    events = (
        _event(start, end, name, run, phase, node, warmup, _status(failed), suspect)
        for start, end, name, run, phase, warmup, failed, suspect in zip(
            firsts.tolist(), lasts.tolist(), *values, strict=True
        )
    )
    return [event for event in events if event.workload or event.phase in SYNC_PHASES]


def with_verdicts(events: Iterable[RunEvent], runs: "pd.DataFrame") -> list[RunEvent]:
    """Give the events of harness's own samples what only its table of runs says of them."""
    doubted = defaultdict(list)
    for run in runs[(runs["status"] != "ok") | runs["suspect"]].to_dict("records"):
        doubted[run["workload"], run["run"], run["node"]].append(run)

    def judged(event: RunEvent) -> RunEvent:
        for run in doubted.get((event.workload, event.run, event.node), ()):
            # The sources of a deposit may share labels, but not time.
            if not (event.end_ns / 1e9 < run["start_s"] or event.start_ns / 1e9 > run["end_s"]):
                return replace(event, status=run["status"], suspect=run["suspect"])
        return event

    return list(map(judged, events))


def entries(files: Iterable[list[RunEvent]], nodes: Sequence[str]) -> Iterator[Entry]:
    """Turn each file's events into runs. An event that names no node is of every node."""
    attempts = itertools.count()
    taken: set[tuple[str, int]] = set()
    highest: Counter[str] = Counter()
    known = dict.fromkeys(nodes)
    spans: list[tuple[str, int, int]] = []
    for events in files:
        own: set[tuple[str, int]] = set()
        for run in _runs(sorted(events, key=lambda event: (event.start_ns, event.end_ns))):
            workload, number = run[0].workload, run[0].run
            attempt = None if workload is None else next(attempts)
            phases = [
                Phase(
                    node=node, phase=e.phase, start_ns=e.start_ns, end_ns=e.end_ns, attempt=attempt
                )
                for e in run
                for node in _nodes_of(e, known)
            ]
            spans += [(phase.node, phase.start_ns, phase.end_ns) for phase in phases]
            if attempt is None or workload is None:
                yield from phases
                continue
            if number is None or ((workload, number) in taken and (workload, number) not in own):
                number = highest[workload] + 1
            if (workload, number) not in taken:
                own.add((workload, number))
            taken.add((workload, number))
            highest[workload] = max(highest[workload], number)
            yield RunStart(
                attempt=attempt,
                index=attempt,
                t_ns=run[0].start_ns,
                workload=workload,
                run=number,
                nodes=list(dict.fromkeys(phase.node for phase in phases)),
                warmup=any(event.warmup for event in run),
            )
            yield from phases
            yield from _run_end(run, attempt)
    overlaps = Counter(
        a[0] for a, b in itertools.pairwise(sorted(spans)) if a[0] == b[0] and a[2] - b[1] > 10**8
    )
    if overlaps:
        yield Note("events_overlap", {"count": overlaps.total(), "node": next(iter(overlaps))})


def _run_end(run: list[RunEvent], attempt: int) -> Iterator[Entry]:
    """Yield a run's end, as its events state it, and a note for each node that they suspect."""
    for node, event in {event.node: event for event in run if event.suspect}.items():
        middle_ns = (event.start_ns + event.end_ns) // 2
        yield Note("imported_as_suspect", level="suspect", t_ns=middle_ns, node=node)
    status: Status = next((event.status for event in run if event.status != "ok"), "ok")
    yield RunEnd(attempt=attempt, t_ns=max(event.end_ns for event in run), status=status)


def _nodes_of(event: RunEvent, nodes: Collection[str]) -> Collection[str]:
    if event.node is None:
        return nodes
    if event.node not in nodes:
        raise DataError(
            f"the events name node {event.node!r}, and no log is of it",
            f"give a log as {event.node}=FILE, or {suggest(event.node, nodes)}",
        )
    return [event.node]


def _runs(events: list[RunEvent]) -> list[list[RunEvent]]:
    """Group events, which are in order. A run ends on a node where another run starts there."""
    runs: list[list[RunEvent]] = []
    latest: dict[tuple[str | None, int | None], list[RunEvent]] = {}
    current: dict[str | None, list[RunEvent]] = {}
    joined: set[tuple[int, str | None, str | None]] = set()
    for event in events:
        run = latest.get(key := (event.workload, event.run))
        if run is not None and event.workload is not None:
            left = (id(run), event.node, None) in joined and current[event.node] is not run
            # With no run numbers, a phase or a pattern that comes again is the next repetition.
            worked = (id(run), event.node, "") in joined and event.phase in SYNC_PHASES
            again = event.run is None and (worked or (id(run), event.node, event.phase) in joined)
            if left or again:
                run = None
        if run is None:
            runs.append(run := [])
            latest[key] = run
        run.append(event)
        if event.workload is not None:
            current[event.node] = run
            joined.add((id(run), event.node, None))
            if event.phase not in (*SYNC_PHASES, IDLE_PHASE):
                joined |= {(id(run), event.node, event.phase), (id(run), event.node, "")}
    return runs
