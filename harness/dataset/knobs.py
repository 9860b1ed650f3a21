"""Whether a node's counters bear out the knobs of each run. A kernel may accept one in vain."""

import re
from collections.abc import Iterator

import numpy as np

from harness.core.notes import Note
from harness.dataset.aligned_node import AlignedNode
from harness.dataset.schedule import ScheduledRun

# For each knob that is an upper limit: its counters, and how far their mean may lie above it.
LIMITS = {
    "power_cap_w": (r"rapl_package\d*_j", 1.1),
    "gpu_power_cap_w": (r"gpu\d+_energy_j", 1.1),
    "gpu_freq_mhz": (r"gpu\d+_clock_mhz", 1.05),
}
# A limit holds only as a mean over about a second, and the first moments are before it.
SETTLING_S = 1.0
MAX_FORBIDDEN_PCT = 2.0


def unheld_knob(node: AlignedNode, run: ScheduledRun) -> Note | None:
    """Return the first knob of a run that the node's counters contradict, if any."""
    spans_s = run.own_spans_s()
    if not spans_s or spans_s[-1][1] - spans_s[0][0] < 2 * SETTLING_S:
        return None
    start_s, end_s = np.array([spans_s[0][0] + SETTLING_S]), np.array([spans_s[-1][1]])
    for knob, name, limit in _limits(node, run):
        if (seen := float(node.signals[name].means(start_s, end_s)[0])) > limit:
            value = run.start.parameters[knob]
            fields = {"column": knob, "value": value, "channel": name, "seen": seen}
            return Note("knob_not_held", {**fields})
    return None


def _limits(node: AlignedNode, run: ScheduledRun) -> Iterator[tuple[str, str, float]]:
    """Yield each knob that was set, a counter that it bounds, and the bound."""
    metrics = run.end.metrics.get(node.name, {}) if run.end else {}
    if "knobs_set" not in metrics:  # a workload's or a table's own column may have such a name
        return
    knobs = str(metrics["knobs_set"]).split("+")
    for knob, (pattern, margin) in LIMITS.items():
        if knob in knobs and isinstance(value := run.start.parameters.get(knob), int):
            for name in filter(re.compile(pattern).fullmatch, node.signals):
                yield knob, name, margin * value
    if "cstate" in knobs:
        # The probe lists the states from the shallowest to the deepest.
        states = [name for name in node.signals if re.fullmatch(r"cstate_\w+_pct", name)]
        slug = re.sub(r"[^a-z0-9]+", "_", str(run.start.parameters.get("cstate")).lower())
        if (deepest := f"cstate_{slug}_pct") in states:
            for name in states[states.index(deepest) + 1 :]:
                yield "cstate", name, MAX_FORBIDDEN_PCT
