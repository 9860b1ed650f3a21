"""Starting jobs on nodes, playing sync patterns, and logging both as phases on the timeline."""

import itertools
import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait

from msgspec.structs import replace

from harness.campaign.attempt import Attempt
from harness.campaign.session import Session, require_present, sweep
from harness.core import sync
from harness.core.errors import LabError
from harness.core.files import PACKAGE
from harness.core.journal import Phase
from harness.core.notes import Note
from harness.core.plan import PlannedRun
from harness.core.recording import LATEST_OUTPUT
from harness.core.writer import Timeline, Writer
from harness.lab.remote import Outcome, Probe, RemoteJob

# What a program does before it announces its first phase is that phase, if it is this short.
STARTUP_NS = 100_000_000

LATEST_OUTPUT_EVERY_S, LATEST_OUTPUT_BYTES, LATEST_OUTPUT_LINES = 3.0, 4096, 5

PhaseSpan = tuple[str, int, int]
"""A phase, and its start and end on the timeline."""


def start(jobs: Mapping[Probe, RemoteJob]) -> dict[Probe, Future[Outcome]]:
    """Start jobs at one shared moment, far enough ahead for every request to arrive."""
    trip_ns = max((probe.clock.best.uncertainty_ns for probe in jobs), default=0)
    at_ns = time.monotonic_ns() + 20_000_000 + 1_000_000 * len(jobs) + 4 * trip_ns
    return {probe: probe.start(job, at_ns) for probe, job in jobs.items()}


def run(
    session: Session,
    jobs: Mapping[Probe, RemoteJob],
    *,
    together: bool = True,
    needing: Collection[Probe] = (),
    shown: bool = False,
) -> dict[Probe, Outcome]:
    """Run jobs to their end. If they belong `together`, one that fails stops the rest.

    `needing` are nodes that take part without a job of their own, such as MPI's. The
    output of a job that is `shown` is copied now and then, for `harness show`.
    """
    replies = start(jobs)
    pending, copied_s = set(replies.values()), time.monotonic()
    while pending:
        session.check()
        require_present(needing)
        done, pending = wait(pending, 0.5, FIRST_COMPLETED)
        if together and pending and any(r.exception() or r.result().status != 0 for r in done):
            sweep(jobs)
        if shown and pending and time.monotonic() - copied_s > LATEST_OUTPUT_EVERY_S:
            _copy_latest_output(session, *next(iter(jobs.items())))
            copied_s = time.monotonic()
    if shown:
        (session.writer.path / LATEST_OUTPUT).unlink(missing_ok=True)
    ended = {probe: reply.result() for probe, reply in replies.items()}
    # A job's own probe waits for its background, but cannot see that of a rank elsewhere.
    others = [probe for probe in needing if probe not in jobs]
    if any(job.waits for job in jobs.values()) and (problem := _left_by_ranks(others)):
        for probe in [probe for probe, result in ended.items() if result.status == 0]:
            ended[probe] = replace(ended[probe], status=None, problem=problem)
    return ended


def _copy_latest_output(session: Session, probe: Probe, job: RemoteJob) -> None:
    text = ""
    for suffix in (".out", ".err"):
        tail = probe.read(job.log + suffix, -LATEST_OUTPUT_BYTES)
        lines = tail.decode(errors="replace").splitlines()
        # A line that was cut may hold part of a secret, which the mask would not know.
        lines = lines[len(tail) == LATEST_OUTPUT_BYTES :][-LATEST_OUTPUT_LINES:]
        text += "".join(f"{line}\n" for line in lines)
    file = session.writer.path / LATEST_OUTPUT
    scratch = file.with_suffix(".new")
    scratch.write_text(session.cluster.mask.text(text), encoding="utf-8")
    scratch.replace(file)


def _left_by_ranks(probes: Iterable[Probe]) -> Note | None:
    for probe, reply in [(probe, probe.left_by_ranks()) for probe in probes]:
        if names := ", ".join(reply.result()[:5]):
            return Note("background_left_by_rank", {"programs": names}, node=probe.name)
    return None


def set_frequency(
    probes: Iterable[Probe],
    mhz: int | None,
    boost: bool | None = None,
    knobs: Mapping[str, int | str] | None = None,
) -> dict[str, int]:
    """Pin the frequency, or with None restore it. Return the kHz that each node reads back."""
    replies = {p.name: p.set_frequency(mhz and mhz * 1000, boost, knobs) for p in probes}
    return {node: khz for node, reply in replies.items() if (khz := reply.result())}


def set_knobs(probes: Iterable[Probe], run: PlannedRun) -> dict[str, int]:
    """Give nodes all of a run's settings. Return the kHz that each reads back, if it is pinned."""
    return set_frequency(probes, run.freq_mhz, run.boost, run.knobs)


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
    """Log a node's phases, as part of an attempt or of none."""
    for name, start_ns, end_ns in phases:
        writer.log(Phase(node=node, phase=name, start_ns=start_ns, end_ns=end_ns, attempt=attempt))


def play_sync(session: Session, pattern: sync.Pattern, attempt: Attempt | None = None) -> None:
    """Load every node with a sync pattern, unless no node has a meter to align."""
    if session.period_s:
        play(session, session.probes, pattern, attempt)


def play(
    session: Session, probes: Iterable[Probe], pattern: sync.Pattern, attempt: Attempt | None
) -> dict[str, list[PhaseSpan]]:
    """Load nodes with a pattern, and log and return its slots. On its nodes, it is `attempt`'s."""
    source, now_ns = (PACKAGE / "probe/pulse.py").read_text(), time.monotonic_ns()
    slots, timeout_s = [item for slot in pattern for item in slot], 60 + sync.length_s(pattern)
    jobs, played = {}, {}
    for probe in probes:
        arguments = map(str, [probe.cores, probe.clock.to_node_s(now_ns), *slots])
        argv, log = [probe.python, "-ISc", source, *arguments], f"{probe.workdir}/runs/pattern"
        jobs[probe] = RemoteJob(argv, probe.workdir, log, timeout_s=timeout_s, as_probe=True)
    for probe, ended in run(session, jobs).items():
        if ended.status != 0:
            why = ended.problem or f"exit status {ended.status}"
            raise PatternError(f"node {probe.name}: the sync pattern failed ({why})")
        own = played[probe.name] = spans(session.writer.timeline, probe, ended, "sync_low")
        number = attempt.number if attempt and probe.name in attempt.nodes else None
        log_phases(session.writer, probe.name, own, number)
        session.watch.worked(probe.name, (span for span in own if span[0] == "sync_high"))
    return played


class PatternError(LabError):
    """A node that still answers did not play a pattern."""
