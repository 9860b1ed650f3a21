"""Recordings with a known truth, for the dataset's tests and benchmarks."""

from dataclasses import dataclass, field

import msgspec
import numpy as np
import pandas as pd

from harness.core import sync
from harness.core.channel import Channel
from harness.core.journal import Phase, RunEnd, RunStart
from harness.core.writer import Writer, new_header
from tests.support import H100

T0 = 1_800_000_000.0


def ns(time_s):
    return round(time_s * 1e9)


def channel(name="wall_w", unit="W", period_s=1.0, node="node", **fields):
    site = "wall" if name == "wall_w" else ""
    return Channel(name=name, unit=unit, node=node, period_s=period_s, **{"site": site} | fields)


def feature(name="cpu_pct", period_s=0.25, unit="%", **fields):
    return channel(name, unit, period_s, **{"kind": "mean", "role": "feature"} | fields)


def entries_of(events, node="node", first=0):
    """Turn rows of (start_s, end_s, workload, run, phase) into journal entries."""
    runs = {}
    for start_s, end_s, workload, run, phase in events:
        runs.setdefault((workload, run), []).append((phase, ns(start_s), ns(end_s)))
    entries = []
    for attempt, ((workload, run), phases) in enumerate(runs.items(), first):
        if workload is None:
            attempt = None
        else:
            who = {"workload": workload, "run": run, "nodes": [node], "warmup": run == 0}
            entries.append(RunStart(attempt=attempt, index=attempt, t_ns=phases[0][1], **who))
        for phase, start, end in phases:
            entries.append(
                Phase(node=node, phase=phase, start_ns=start, end_ns=end, attempt=attempt)
            )
        if workload is not None:
            entries.append(RunEnd(attempt=attempt, t_ns=phases[-1][2], status="ok"))
    return entries


def write(path, streams, entries=(), kind="import", **header):
    """Write a recording. Each stream is (stamps in seconds, {channel: values})."""
    first = msgspec.structs.replace(new_header(kind, "test"), **header)
    with Writer(path, first) as writer:
        for name, (time_s, columns) in streams.items():
            stream = writer.declare(name, name, columns)
            rows = np.column_stack([np.asarray(v, dtype=float) for v in columns.values()]).tolist()
            writer.append(
                stream, list(zip(map(ns, np.asarray(time_s).tolist()), rows, strict=True))
            )
        for entry in entries:
            writer.log(entry)
    return path


@dataclass
class Load:
    """A node's true load and power, as steps."""

    idle_w: float = 100.0
    events: list = field(default_factory=list)
    knots_s: list = field(default_factory=lambda: [T0 - 1e5, T0])
    watts: list = field(default_factory=list)

    def add(self, length_s, extra_w=0.0, phase=None, workload=None, run=1):
        start_s = self.knots_s[-1]
        self.knots_s.append(start_s + length_s)
        self.watts.append(self.idle_w + extra_w)
        if phase:
            self.events.append((start_s, start_s + length_s, workload, run, phase))
        return self

    def pattern(self, slots, gain_w, workload=None, run=1):
        for phase, length_s in slots:
            self.add(length_s, gain_w * (phase == "sync_high"), phase, workload, run)
        return self

    def campaign(self, rng, runs, gain_w=60.0, run_s=(8, 20), full=False):
        if full:
            self.pattern(sync.full_pattern(1), gain_w)
        for index in range(runs):
            self.pattern(sync.short_pattern(1, index), gain_w, f"w{index}")
            self.add(rng.uniform(*run_s), rng.uniform(0.3, 1.5) * 60, "run", f"w{index}")
            self.add(sync.settle_s(1), 0, "idle", f"w{index}").add(rng.uniform(0, 0.5))
        return self.pattern(sync.full_pattern(1) if full else sync.short_pattern(1, runs), gain_w)

    def energy_j(self, time_s):
        knots_s = np.array([*self.knots_s, self.knots_s[-1] + 1e5])
        steps_j = np.diff(knots_s) * [self.idle_w, *self.watts, self.idle_w]
        return np.interp(time_s, knots_s, np.append(0, np.cumsum(steps_j)))

    def mean_w(self, end_s, window_s):
        start_s = end_s - max(window_s, 1e-3)
        return (self.energy_j(end_s) - self.energy_j(start_s)) / (end_s - start_s)

    def meter(
        self, rng, lag_s=0.0, window_s=1.0, period_s=1.0, noise_w=1.0, drift=0.0, jitter_s=0.0
    ):
        """Return stamps and readings, rounded to 0.1 W."""
        end_s = np.arange(T0 - 3 - rng.uniform(0, period_s), self.knots_s[-1] + 3, period_s)
        watts = self.mean_w(end_s, window_s) + rng.normal(0, noise_w, len(end_s))
        stamp_s = end_s + lag_s + drift * (end_s - end_s[0]) + rng.normal(0, jitter_s, len(end_s))
        return stamp_s, watts.round(1)

    def counters(self, rng, period_s=0.25, noise=0.5):
        time_s = np.arange(T0 - 2, self.knots_s[-1] + 2, period_s)
        load = self.mean_w(time_s, period_s) - self.idle_w + rng.normal(0, noise, len(time_s))
        return time_s, {feature(period_s=period_s): load.round(3)}


def h100(name="apps"):
    """Return the meter, the counters and the events of one of the bundled recordings."""
    files = (f"{name}_{part}" for part in ("meter.csv.gz", "counters.csv.gz", "events.csv"))
    return [pd.read_csv(H100 / file) for file in files]


def write_h100(path, frames, first=0, offset_s=0.0, counters=True, phases=None):
    """Write them with every 20th row of `power_avg_w` as a 1 Hz meter."""
    meter, features, events = frames
    meter = meter.iloc[first::20]
    streams = {"meter": (meter.time_s + offset_s, {channel("power_avg_w"): meter.power_avg_w})}
    if counters:
        columns = {feature(name): features[name] for name in features.columns[1:]}
        for described in [c for c in columns if c.name.endswith(("_c", "_mhz"))]:
            unit = "C" if described.name.endswith("_c") else "MHz"
            columns[msgspec.structs.replace(described, kind="instant", unit=unit)] = columns.pop(
                described
            )
        streams["counters"] = (features.time_s, columns)
    if phases is not None:
        events = events[events.phase.isin(phases)]
    entries = entries_of(events.itertuples(index=False))
    return write(path, streams, entries, targets={"node": ["power_avg_w"]})


def h100_cut(frames, repetition):
    """Return the part of a recording that holds one repetition."""
    events = frames[2][frames[2].run == repetition]
    span_s = events.start_s.min() - 1, events.end_s.max() + 2
    return [*(frame[frame.time_s.between(*span_s)] for frame in frames[:2]), events]


def h100_energy_errors_pct(frames, runs):
    """Compare each run with the board's own counter, at the moments when that was renewed."""
    meter = frames[0][frames[0].energy_j.diff() != 0]
    start_j, end_j = (
        np.interp(runs[edge], meter.time_s, meter.energy_j) for edge in ("start_s", "end_s")
    )
    return 100 * (runs.energy_j.to_numpy() / (end_j - start_j) - 1)
