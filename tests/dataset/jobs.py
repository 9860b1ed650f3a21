"""Campaigns of looped steps on several nodes, with a known cost for one solution."""

from dataclasses import dataclass, field

import numpy as np

from harness.core.journal import MeasuredStep, Phase, RunEnd, RunStart
from harness.dataset.build import build_dataset
from harness.dataset.options import Options
from tests.dataset.recordings import T0, channel, ns, write

IDLE_W = 100.0
PERIOD_S = 0.1


@dataclass
class Loop:
    """A step. Each node draws `watts`, and a quarter of that on its processor's rail."""

    round_s: float
    rounds: int
    watts: float = 200.0
    label: str = "run"
    metrics: dict = field(default_factory=dict)
    """By name, a value and its unit. The first node prints them."""


@dataclass
class Campaign:
    nodes: tuple = ("a", "b")
    entries: list = field(default_factory=list)
    loads: list = field(default_factory=list)
    now_s: float = 3.0
    count: int = 0

    def run(self, workload, *loops, one_job=True, run=1, status="ok", **parameters):
        """Add a run, and return when it starts and ends."""
        self.count += 1
        attempt, start_s, steps = self.count, self.now_s, []
        who = {"workload": workload, "run": run, "nodes": list(self.nodes), "warmup": run == 0}
        self.entries.append(
            RunStart(
                attempt=attempt, index=attempt, t_ns=ns(T0 + start_s), parameters=parameters, **who
            )
        )
        for number, loop in enumerate(loops):
            end_s = self.now_s + loop.round_s * loop.rounds
            edges = {"start_ns": ns(T0 + self.now_s), "end_ns": ns(T0 + end_s)}
            self.loads.append((self.now_s, end_s, loop.watts))
            self._phase(loop.label, edges)
            steps.append(
                MeasuredStep(number=number, rounds=loop.rounds, metrics=list(loop.metrics), **edges)
            )
            self.now_s = end_s + 0.5
        self._phase("idle", {"start_ns": ns(T0 + end_s), "end_ns": ns(T0 + end_s + 2)})
        self.now_s = end_s + 3
        printed = {name: metric for loop in loops for name, metric in loop.metrics.items()}
        self.entries.append(
            RunEnd(
                attempt=attempt,
                t_ns=ns(T0 + end_s + 2),
                status=status,
                metrics={self.nodes[0]: {name: value for name, (value, _) in printed.items()}},
                units={name: unit for name, (_, unit) in printed.items()},
                steps=dict.fromkeys(self.nodes, steps),
                one_job=one_job,
            )
        )
        return start_s, end_s

    def _phase(self, name, edges):
        self.entries += [Phase(node=n, phase=name, attempt=self.count, **edges) for n in self.nodes]

    def build(self, path, lost=None, streams=None):
        """Write it, and return its dataset. `lost` has a span in which a node's meter is out."""
        time_s, streams = np.arange(0, self.now_s, PERIOD_S), dict(streams or {})
        watts = np.full(len(time_s), IDLE_W)
        for start_s, end_s, load_w in self.loads:
            inside_s = np.minimum(time_s, end_s) - np.maximum(time_s - PERIOD_S, start_s)
            watts += (load_w - IDLE_W) * inside_s.clip(0) / PERIOD_S
        watts += np.random.default_rng(0).normal(0, 0.05, len(watts))
        for node in self.nodes:
            start_s, end_s = (lost or {}).get(node, (0, 0))
            kept = (time_s <= start_s) | (time_s > end_s)
            own = {"node": node, "period_s": PERIOD_S, "kind": "mean"}
            rail = channel("cpu_w", site="cpu", **own)
            streams[node] = T0 + time_s[kept], {channel(**own): watts[kept], rail: watts[kept] / 4}
        write(path, streams, self.entries, "campaign")
        return build_dataset(path, Options(lag_s={"": 0.0, "cpu_w": 0.0}))
