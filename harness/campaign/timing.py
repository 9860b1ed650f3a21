"""How long a campaign takes."""

from collections.abc import Iterable, Sequence

from harness.campaign.script import ScriptContext, ScriptNode, write_script
from harness.core import sync
from harness.core.channel import Channel
from harness.core.lab import Lab
from harness.core.plan import PlannedRun
from harness.core.suite import find
from harness.core.workload import load_workload

# Clocks need this long to drift measurably, and by then two full codes cost little.
LONG_CAMPAIGN_S = 600
USUAL_METER_PERIOD_S = 1.0
READINGS_A_RUN = 20


def meter_period_s(channels: Iterable[Channel]) -> float:
    """Return the period or window of the slowest of these channels; 0 if there is none."""
    return max((max(c.period_s, c.window_s or 0) for c in channels), default=0)


def min_run_s(lab: Lab, period_s: float) -> float:
    """Return how long a short program must be repeated for a meter of this period."""
    return lab.campaign.min_run_s or max(1, READINGS_A_RUN * period_s)


def added_s(period_s: float) -> float:
    """Return the mean time that the pattern and the settling add to each run."""
    patterns_s = [sync.length_s(sync.short_pattern(period_s, index)) for index in range(8)]
    return sum(patterns_s) / 8 + sync.settle_s(period_s) if period_s else 0


def is_long(lab: Lab, runs_s: float) -> bool:
    """Return whether the campaign opens and closes with the full code."""
    return lab.campaign.sync == "full" or (lab.campaign.sync == "auto" and runs_s > LONG_CAMPAIGN_S)


def estimates_s(lab: Lab, runs: Sequence[PlannedRun], command: Sequence[str]) -> dict[str, float]:
    """Return each label's own time, from the lab file alone. 0 means that it is not known."""
    nodes = [ScriptNode(node.name, node.cores or 1) for node in lab.workload_nodes]
    context = ScriptContext(nodes, lab.mpi, min_run_s(lab, USUAL_METER_PERIOD_S), command)
    workloads = {source: load_workload(find(source)) for source in {run.source for run in runs}}
    return {
        run.label: write_script(
            workloads[run.source], run.source, run.parameters, context
        ).estimate_s
        for run in {run.label: run for run in runs}.values()
    }


def total_s(lab: Lab, own_s: Sequence[float]) -> float:
    """Return the time of runs that take so long themselves, with their patterns and rests."""
    period_s = USUAL_METER_PERIOD_S
    runs_s = sum(own_s) + len(own_s) * added_s(period_s)
    if is_long(lab, runs_s):
        return runs_s + 2 * sync.length_s(sync.full_pattern(period_s))
    return runs_s + sync.length_s(sync.short_pattern(period_s, 0))
