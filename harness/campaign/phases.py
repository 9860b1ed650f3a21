"""Jobs as phases on the timeline, and the job that plays a sync pattern."""

import itertools
import time
from collections.abc import Iterable

from harness.core import sync
from harness.core.errors import LabError
from harness.core.files import PACKAGE
from harness.core.journal import Phase
from harness.core.writer import Timeline, Writer
from harness.lab.remote import Outcome, Probe, RemoteJob

# What a program does before it announces its first phase is that phase, if it is this short.
STARTUP_NS = 100_000_000

PhaseSpan = tuple[str, int, int]
"""A phase, and its start and end on the timeline."""


def spans(timeline: Timeline, probe: Probe, ended: Outcome, label: str) -> list[PhaseSpan]:
    """Cut a job at the phases that it announced."""
    marks = [(ended.start_ns, label), *ended.marks]
    if ended.marks and ended.marks[0][0] - ended.start_ns < STARTUP_NS:
        marks[:2] = [(ended.start_ns, ended.marks[0][1])]
    marks = [next(same) for _, same in itertools.groupby(marks, key=lambda mark: mark[1])]
    shift_ns = timeline.at(probe.clock.to_controller_ns(0), probe.sleep_ns)
    edges = [t_ns + shift_ns for t_ns in (*(t_ns for t_ns, _ in marks), ended.end_ns)]
    return [
        (name, start_ns, end_ns)
        for (_, name), (start_ns, end_ns) in zip(marks, itertools.pairwise(edges), strict=True)
        if end_ns > start_ns
    ]


def log_phases(writer: Writer, node: str, phases: Iterable[PhaseSpan], attempt: int | None) -> None:
    for name, start_ns, end_ns in phases:
        writer.log(Phase(node=node, phase=name, start_ns=start_ns, end_ns=end_ns, attempt=attempt))


def pattern_jobs(probes: Iterable[Probe], pattern: sync.Pattern) -> dict[Probe, RemoteJob]:
    """Return jobs whose slots all count from this moment."""
    source, now_ns = (PACKAGE / "probe/pulse.py").read_text(), time.monotonic_ns()
    slots = [item for slot in pattern for item in slot]
    jobs = {}
    for probe in probes:
        arguments = map(str, [probe.cores, probe.clock.to_node_s(now_ns), *slots])
        argv, log = [probe.python, "-ISc", source, *arguments], f"{probe.workdir}/runs/pattern"
        timeout_s = 60 + sync.length_s(pattern)
        jobs[probe] = RemoteJob(argv, probe.workdir, log, timeout_s=timeout_s, as_probe=True)
    return jobs


def log_pattern(
    writer: Writer, probe: Probe, ended: Outcome, attempt: int | None = None
) -> list[PhaseSpan]:
    """Log the slots of a pattern that a node has played, and return them."""
    if ended.status != 0:
        why = ended.problem or f"exit status {ended.status}"
        raise LabError(f"node {probe.name}: the sync pattern failed ({why})")
    slots = spans(writer.timeline, probe, ended, "sync_low")
    log_phases(writer, probe.name, slots, attempt)
    return slots
