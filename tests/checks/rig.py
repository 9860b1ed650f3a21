"""Recordings of a load test with a known truth, and a lab with planted faults."""

from dataclasses import dataclass

import numpy as np

from harness.checks.load_test import MIN_SLOT_S, SLOT_PERIODS, load_pattern
from harness.checks.meter_rules import MeterRules
from harness.core.channel import Channel
from harness.core.journal import Phase
from harness.core.machine import Machine
from harness.core.recording import read_recording
from harness.core.writer import Writer, new_header
from harness.dataset.wiring import observe
from tests.testbed import meter_tables

START_S = 1_800_000_000
IDLE_W, RISE_W = 60.0, 45.0
LAG_S, WINDOW_S, FACTOR = 1.5, 5.0, 1000


@dataclass
class Meter:
    """It is listed under `node`, and really sees `feeds` (by default, that node)."""

    node: str
    name: str = "wall_w"
    feeds: tuple | None = None
    lag_s: float = 0.3
    window_s: float = 1.0
    period_s: float = 1.0
    gain: float = 1.0
    noise_w: float = 0.3
    step_w: float = 0.1
    wander_w: float = 0.0
    """Steps at random times, as of a server that others use."""
    hold: int = 1
    """How many polls get the same value."""
    rail: bool = False

    def read(self, pulses, length_s, random):
        end_s = np.arange(random.uniform(0, self.period_s), length_s, self.period_s)
        last_s = end_s - self.lag_s
        first_s = last_s - max(self.window_s, 1e-6)
        watts = IDLE_W + random.normal(0, self.noise_w, len(end_s))
        for node in (self.node,) if self.feeds is None else self.feeds:
            for start_s, stop_s in pulses[node]:
                overlap_s = np.minimum(last_s, stop_s) - np.maximum(first_s, start_s)
                watts += RISE_W * overlap_s.clip(0) / (last_s - first_s)
        levels = random.uniform(0, self.wander_w, len(end_s) + 1)
        watts += levels[np.cumsum(random.random(len(end_s)) < 0.15)]
        watts = watts[np.arange(len(watts)) // self.hold * self.hold]
        return end_s, (self.gain * watts / self.step_w).round() * self.step_w


def judged(path, meters, nodes=("n1", "n2", "n3"), *, targets=None, seed=0, slot_s=MIN_SLOT_S):
    """Load `nodes` in turn as the check does, and return the judge of what `meters` saw."""
    slot_s = max(slot_s, *(SLOT_PERIODS * meter.period_s for meter in meters))
    period_s = max(meter.period_s for meter in meters)
    random, now_s, pulses = np.random.default_rng(seed), slot_s, {}

    def stamp(t_s):
        return START_S * 10**9 + round(t_s * 1e9)

    with Writer(path, new_header("check", "rig")) as writer:
        for turn, node in enumerate(nodes):
            for phase, length_s in load_pattern(period_s, slot_s, turn):
                start_s, now_s = now_s, now_s + length_s
                writer.log(
                    Phase(node=node, phase=phase, start_ns=stamp(start_s), end_ns=stamp(now_s))
                )
                pulses.setdefault(node, []).extend([(start_s, now_s)] * (phase == "sync_high"))
        for meter in meters:
            site = meter.name.removeprefix("psu2_").partition("_")[0]
            channel = Channel(
                name=meter.name,
                unit="W",
                node=meter.node,
                site=site,
                period_s=meter.period_s,
                rail=meter.rail,
            )
            stream = writer.declare(f"{meter.node}-{meter.name}", "test", [channel])
            rows = zip(*meter.read(pulses, now_s, random), strict=True)
            writer.append(stream, [(stamp(t_s), [float(watts)]) for t_s, watts in rows])
    keys = [f"{meter.node}/{meter.name}" for meter in meters]
    targets = targets or [key for key in keys if key.endswith("/wall_w")]
    facts = {node: Machine(architecture="x86_64", cores=4, cpu="Xeon") for node in nodes}
    return MeterRules(observe(read_recording(path), keys), targets, facts, nodes)


def emulated_lab(path, meters, nodes=("n1", "n2"), more=""):
    tables = "".join(f'[[node]]\nname = "{n}"\nhost = "local"\ncores = 1\n' for n in nodes)
    path.write_text(f"emulate = true\n{meter_tables(meters)}{tables}{more}")
    return path


def planted_lab(path):
    """Two swapped outlets, a meter that sends milliwatts, and a slow one that does not say so."""
    pdu = {"driver": "snmp", "profile": "apc", "outlets": {"n1": 1, "n2": 2}}
    plug = {"driver": "wattsup", "prefix": "plug_"}
    meters = [
        pdu | {"name": "pdu", "emulator": {"outlets": {"n1": "n2", "n2": "n1"}}},
        plug | {"name": "milli", "node": "n1", "emulator": {"gain": FACTOR}},
        plug | {"name": "slow", "node": "n2", "emulator": {"lag_s": LAG_S, "window_s": WINDOW_S}},
    ]
    emulated_lab(path, meters, more="[campaign]\nrepeat = 1\nwarmup = false\n")
    path.write_text(path.read_text().replace("cores = 1\n", 'cores = 1\ntarget = "wall_w"\n'))
    return path
