"""The hidden truth behind the emulators: each node's power and temperature over time.

The coefficients are invented, in the range of a small server. Scores on them say nothing about
hardware.
"""

import math
import random
import time
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from harness.sim.processes import Trees
from harness.sim.spec import MEMORY_S, NodeSpec

STEP_S = 0.05
TENANT_STEP_S = 1.0
THERMAL_TIME_S = 20.0
DAY_S = 86400


class MachineState(NamedTuple):
    wall_w: float
    cpu_w: float
    dimm_w: float
    board_w: float
    cpu_temp_c: float
    inlet_temp_c: float


class EmulatedNode:
    """Its state is constant over each step, and remembered for a while."""

    def __init__(self, spec: NodeSpec, now_s: float) -> None:
        self.spec = spec
        self.pid: int | None = None
        self._random = random.Random(spec.name)
        self._scale = self._random.uniform(0.96, 1.04)  # no two machines are quite alike
        self._c_per_w = self._random.uniform(0.55, 0.65)
        self._start_s = self._tenant_until_s = now_s
        self._tenant_load = self._owed_cpu_s = 0.0
        self._cpu_s: float | None = None
        self._temp_c = 30 + 14 * self._c_per_w
        self._ends_s = [now_s]
        self._states = [self._state(0.0, 0.0, now_s)]

    @property
    def now_s(self) -> float:
        return self._ends_s[-1]

    def at(self, t_s: float) -> MachineState:
        return self._states[min(bisect_left(self._ends_s, t_s), len(self._states) - 1)]

    def mean_wall_w(self, start_s: float, end_s: float) -> float:
        if end_s <= start_s:
            return self.at(end_s).wall_w
        energy_j, t_s, last = 0.0, start_s, len(self._ends_s) - 1
        for index in range(min(bisect_left(self._ends_s, start_s), last), last + 1):
            until_s = end_s if index == last else min(end_s, self._ends_s[index])
            energy_j += self._states[index].wall_w * (until_s - t_s)
            if (t_s := until_s) >= end_s:
                break
        return energy_j / (end_s - start_s)

    def process_load(self, cpu_s: float | None, now_s: float) -> float:
        """Turn the tree's CPU time into a share of the node's cores."""
        if cpu_s is not None and self._cpu_s is not None:
            self._owed_cpu_s += (cpu_s - self._cpu_s) / self.spec.cores
        self._cpu_s, step_s = cpu_s, now_s - self.now_s
        # The kernel counts in hundredths of a second, so a little is carried to the next step.
        used_s = min(max(self._owed_cpu_s, 0.0), step_s)
        self._owed_cpu_s = min(max(self._owed_cpu_s - used_s, -0.02), 0.02)
        return used_s / step_s

    def tenant_load(self, now_s: float) -> float:
        if now_s >= self._tenant_until_s and self.spec.load == "tenants":
            self._tenant_until_s = now_s + self._random.expovariate(1 / 90)
            self._tenant_load = self._random.betavariate(0.8, 1.8)
        return self._tenant_load

    def step(self, load: float, now_s: float) -> MachineState:
        self._states.append(state := self._state(load, now_s - self.now_s, now_s))
        self._ends_s.append(now_s)
        if now_s - self._ends_s[0] > 1.25 * MEMORY_S:
            old = bisect_left(self._ends_s, now_s - MEMORY_S)
            del self._ends_s[:old], self._states[:old]
        return state

    def _state(self, load: float, step_s: float, now_s: float) -> MachineState:
        coolant_c = 30 + 3 * math.sin(2 * math.pi * (now_s - self._start_s) / DAY_S)
        leakage_w = 0.06 * (self._temp_c - 38)
        cpu_w = self._scale * (14 + load * (40 - 4 * load)) + leakage_w + self._random.gauss(0, 0.2)
        dimm_w, board_w = self._scale * (6 + 4 * load), self._scale * (31 + load)
        settled_c = coolant_c + self._c_per_w * cpu_w
        self._temp_c += (settled_c - self._temp_c) * -math.expm1(-step_s / THERMAL_TIME_S)
        dc_w = cpu_w + dimm_w + board_w
        supply_loss_w = 5 + 0.05 * dc_w + 0.0006 * dc_w**2
        return MachineState(
            dc_w + supply_loss_w, cpu_w, dimm_w, board_w, self._temp_c, coolant_c - 6
        )


class World:
    def __init__(self, nodes: list[NodeSpec], truth: TextIO | None) -> None:
        now_s = time.monotonic()
        self.machines = {spec.name: EmulatedNode(spec, now_s) for spec in nodes}
        self._real = [m for m in self.machines.values() if m.spec.load == "processes"]
        self._synthetic = [m for m in self.machines.values() if m.spec.load != "processes"]
        self._trees, self._truth = Trees(), truth
        self._roots: dict[int, str] = {}
        self._roots_s = 0.0
        if truth:
            truth.write("monotonic_ns,node,wall_w\n")

    def advance(self) -> None:
        """Bring every machine up to now."""
        if (now_s := time.monotonic()) - self._roots_s > 0.25:
            self._roots_s = now_s
            self._roots = {pid: m.spec.name for m in self._real if (pid := _root(m))}
        cpu_s = self._trees.cpu_s(self._roots)
        now_s = time.monotonic()
        for machine in self._real:
            self._step(machine, machine.process_load(cpu_s.get(machine.spec.name), now_s), now_s)
        if self._synthetic and now_s - self._synthetic[0].now_s >= TENANT_STEP_S:
            for machine in self._synthetic:
                self._step(machine, machine.tenant_load(now_s), now_s)
        if self._truth:
            self._truth.flush()

    def _step(self, machine: EmulatedNode, load: float, now_s: float) -> None:
        wall_w = machine.step(load, now_s).wall_w
        if self._truth:
            self._truth.write(f"{round(now_s * 1e9)},{machine.spec.name},{wall_w:.3f}\n")


def _root(machine: EmulatedNode) -> int | None:
    if machine.pid is None and machine.spec.pid_file:
        with suppress(OSError, ValueError):
            return int(Path(machine.spec.pid_file).read_text())
    return machine.pid
