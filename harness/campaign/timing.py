"""How long a campaign takes."""

from collections.abc import Iterable, Sequence

from harness.campaign.pacing import Pacing
from harness.campaign.script import ScriptContext, script_of
from harness.campaign.script_nodes import ScriptNode
from harness.core import sync
from harness.core.channel import Channel
from harness.core.lab import Lab
from harness.core.plan import Plan, PlannedRun
from harness.core.suite import find
from harness.core.workload import load_workload

USUAL_METER_PERIOD_S = 1.0
READINGS_A_RUN = 20
# A comparison gains more from many short runs in turn than from a few long ones.
READINGS_A_COMPARED_RUN = 10


def meter_period_s(channels: Iterable[Channel]) -> float:
    """Return the period or window of the slowest of these channels; 0 if there is none."""
    return max((max(c.period_s, c.window_s or 0) for c in channels), default=0)


def min_run_s(lab: Lab, period_s: float, readings: int = READINGS_A_RUN) -> float:
    """Return how long a short program must be repeated for a meter of this period."""
    return lab.campaign.min_run_s or max(1, readings * period_s)


def is_long(lab: Lab, runs_s: float) -> bool:
    """Return whether the campaign opens and closes with the full code."""
    return Pacing(lab.campaign.sync, USUAL_METER_PERIOD_S).is_long(runs_s)


def estimates_s(lab: Lab, runs: Sequence[PlannedRun], plan: Plan) -> dict[str, float]:
    """Return each label's own time, from the lab file alone. 0 means that it is not known."""
    nodes = [ScriptNode(node.name, node.cores or 1) for node in lab.workload_nodes]
    context = ScriptContext(nodes, lab.mpi, min_run_s(lab, USUAL_METER_PERIOD_S))
    workloads = {source: load_workload(find(source)) for source in {run.source for run in runs}}
    return {
        run.label: script_of(workloads[run.source], run, plan, context).estimate_s
        for run in {run.label: run for run in runs}.values()
    }


def total_s(lab: Lab, plan: Plan, own_s: Sequence[float]) -> float:
    """Return the time of runs that take so long themselves, with their patterns and rests."""
    pacing, count = Pacing(plan.sync or lab.campaign.sync, USUAL_METER_PERIOD_S), len(own_s)
    runs_s = sum(own_s) + count * pacing.added_s()
    ends = (end(count, is_long=pacing.is_long(runs_s)) for end in (pacing.opening, pacing.closing))
    return runs_s + sum(map(sync.length_s, ends))
