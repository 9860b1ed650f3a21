"""The measured steps of a run whose journal does not state them: an import's, or one of 0.1.0.

Release 0.1.0 kept a loop's count among the metrics, as `rounds`, `<part>_rounds` or a kernel's
`calls`, and only on the node that started the program. A workload's own metric always has an entry
in `units`, and these counts have none.
"""

import statistics
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from harness.core.config import Scalar
from harness.core.journal import IDLE_PHASE, SYNC_PHASES, MeasuredStep, Phase, RunEnd
from harness.core.notes import Note
from harness.core.workload import is_rate

Metrics = Mapping[str, Scalar]

# The metrics of release 0.1.0's own looped workloads that are known to be means over the rounds.
_AVERAGED = {
    "c-ray": ("render_time_s",),
    "gromacs": ("md_time_s", "processes"),
    "npb": ("kernel_time_s", "processes", "threads"),
    "pybench": ("round_s",),
}
METRICS_WITHHELD = Note("looped_metrics_withheld")


def own_phases(phases: Sequence[Phase]) -> list[Phase]:
    """Return a run's phases on one node, without its sync pattern and a closing idle phase."""
    own = [phase for phase in phases if phase.phase not in SYNC_PHASES]
    if len(own) > 1 and own[-1].phase == IDLE_PHASE:
        own.pop()
    return own


def is_count(name: str) -> bool:
    """Return whether a metric has the name of a count of rounds."""
    return name == "rounds" or name.endswith("_rounds")


def with_steps(end: RunEnd, phases: Mapping[str, Sequence[Phase]]) -> RunEnd:
    """Return the end of a run with its steps. `phases` are each node's, by start."""
    if end.steps or (len(phases) == 1 and not end.metrics):
        return end
    groups = {node: _unbroken(own_phases(own)) for node, own in phases.items()}
    metrics = {node: dict(end.metrics.get(node, {})) for node in phases}
    counts = {node: _counts(metrics[node], end) for node in phases}
    # A server or an MPI rank was given the very stamps of the job that drove it.
    edges = {node: [_edges_ns(group) for group in own] for node, own in groups.items()}
    drivers = [node for node in phases if counts[node]]
    every = [edge for own in edges.values() for edge in own]
    uneven = len({len(own) for own in edges.values()}) > 1
    one_job = (
        any("mpi_ranks" in own for own in metrics.values())
        or (len(set(every)) < len(every) and not all(counts.values()))
        or (uneven and bool(end.metrics))
    )
    steps = {}
    for node, own in groups.items():
        if one_job and drivers and not counts[node]:
            counts[node] = {
                name: statistics.mean(counts[other].get(name, count) for other in drivers)
                for name, count in counts[drivers[0]].items()
            }
            metrics[node] |= counts[node]
        steps[node] = _steps(own, metrics[node], counts[node], end)
        if any(step.solution_s for step in steps[node]):
            del metrics[node]["runtime_s"]
    if uneven:  # so the nodes' steps cannot be matched by their numbers
        steps = {node: [replace(step, metrics=[]) for step in own] for node, own in steps.items()}
    return replace(end, steps=steps if end.metrics else {}, one_job=one_job, metrics=metrics)


def withheld_metrics(workload: str, end: RunEnd, node: str) -> list[str]:
    """Return the metrics that may not be one solution's, in a run whose steps were inferred.

    Release 0.1.0 gave a looped rate its arithmetic mean, which is too high. It added up a `sum`
    over all rounds, and did not record which metrics were sums.
    """
    steps = end.steps.get(node, [])
    if not any(step.is_looped and step.solution_s is None for step in steps):
        return []
    averaged = _AVERAGED.get(workload.partition("_")[0], ())
    return [
        name
        for name, value in end.metrics.get(node, {}).items()
        if name in end.units
        and not isinstance(value, str | bool)
        and (is_rate(end.units[name]) or not name.endswith(averaged))
    ]


def _unbroken(phases: Sequence[Phase]) -> list[list[Phase]]:
    """Group phases into steps. Those that one program announces follow each other with no pause."""
    groups: list[list[Phase]] = []
    for phase in phases:
        if groups and phase.start_ns <= groups[-1][-1].end_ns:
            groups[-1].append(phase)
        else:
            groups.append([phase])
    return groups


def _edges_ns(group: Sequence[Phase]) -> tuple[int, int]:
    return group[0].start_ns, max(phase.end_ns for phase in group)


def _counts(metrics: Metrics, end: RunEnd) -> dict[str, float]:
    return {
        name: value
        for name, value in metrics.items()
        if is_count(name) and name not in end.units and not isinstance(value, str)
    }


def _steps(
    groups: list[list[Phase]],
    metrics: Metrics,
    counts: Mapping[str, float],
    end: RunEnd,
) -> list[MeasuredStep]:
    steps = [
        MeasuredStep(number=number, start_ns=start_ns, end_ns=end_ns)
        for number, (start_ns, end_ns) in enumerate(map(_edges_ns, groups))
    ]
    if len(steps) == 1:
        steps = [replace(steps[0], metrics=list(metrics))]
    unknown = [replace(step, rounds=None) for step in steps]
    if "calls" in metrics and "runtime_s" in metrics and "calls" not in end.units:
        calls, call_s = float(metrics["calls"]), float(metrics["runtime_s"])
        loop = steps[0] if steps else MeasuredStep(start_ns=0, end_ns=0)
        return [replace(loop, rounds=calls, solution_s=call_s)]
    if "generator" in metrics and "generator" not in end.units and end.status != "ok":
        return unknown  # a kernel that failed before it had counted its calls
    if "rounds" in end.units:
        return unknown  # the workload's own metric took the place of any count
    if not counts:
        return steps
    places = _places(groups, list(counts))
    if places is None:
        return unknown
    rounds = {place: counts[name] for name, place in places.items()}
    return [replace(step, rounds=rounds.get(step.number, 1) or None) for step in steps]


def _places(groups: list[list[Phase]], names: list[str]) -> dict[str, int] | None:
    """Return which step each count belongs to, or None if the recording does not tell."""
    if len(groups) == len(names) == 1:
        return {names[0]: 0}
    if "rounds" in names:  # of several looped steps, only the last one's count was kept
        return None
    parts = [name.removesuffix("_rounds") for name in names]
    labels = [group[0].phase for group in groups]
    if all(labels.count(part) == 1 for part in parts):
        return {name: labels.index(part) for name, part in zip(names, parts, strict=True)}
    if len(names) == len(groups):  # the journal lists them as they ran
        return {name: place for place, name in enumerate(names)}
    return None
