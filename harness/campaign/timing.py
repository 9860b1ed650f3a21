"""How long a campaign takes."""

from collections.abc import Sequence

from harness.campaign.plan import PlannedRun
from harness.campaign.script import ScriptContext, ScriptNode, write_script
from harness.campaign.session import min_run_s
from harness.core import sync
from harness.core.lab import Lab
from harness.core.suite import find
from harness.core.workload import load_workload

# Clocks need this long to drift measurably, and by then two full codes cost little.
LONG_CAMPAIGN_S = 600
USUAL_METER_PERIOD_S = 1.0


def added_s(period_s: float) -> float:
    """Return the mean time that the pattern and the settling add to each run."""
    patterns_s = [sync.length_s(sync.short_pattern(period_s, index)) for index in range(8)]
    return sum(patterns_s) / 8 + sync.settle_s(period_s) if period_s else 0


def is_long(lab: Lab, runs_s: float) -> bool:
    """Return whether the campaign opens and closes with the full code."""
    return lab.campaign.sync == "full" or (lab.campaign.sync == "auto" and runs_s > LONG_CAMPAIGN_S)


def estimates_s(lab: Lab, runs: Sequence[PlannedRun], command: Sequence[str]) -> dict[str, float]:
    """Return each label's own time, from the lab file alone. 0 means that it is not known."""
    places = [ScriptNode(node.name, node.cores or 1) for node in lab.workload_nodes]
    scene = ScriptContext(places, lab.mpi, min_run_s(lab, USUAL_METER_PERIOD_S), command)
    workloads = {source: load_workload(find(source)) for source in {run.source for run in runs}}
    return {
        run.label: write_script(workloads[run.source], run.source, run.parameters, scene).estimate_s
        for run in {run.label: run for run in runs}.values()
    }


def total_s(lab: Lab, own_s: Sequence[float]) -> float:
    period_s = USUAL_METER_PERIOD_S
    runs_s = sum(own_s) + len(own_s) * added_s(period_s)
    if is_long(lab, runs_s):
        return runs_s + 2 * sync.length_s(sync.full_pattern(period_s))
    return runs_s + sync.length_s(sync.short_pattern(period_s, 0))
