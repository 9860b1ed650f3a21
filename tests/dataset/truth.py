"""Whole recordings with a known truth, drawn from a seed, as the logs that `import` reads.

A recording has a node's true power, a meter that sees it imperfectly, perhaps a sync pattern and
counters, and perhaps one fault. `score` says what harness promised for each run.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from harness.core import sync
from harness.core.errors import HarnessError
from harness.dataset.build import build_dataset
from harness.importers.log import ImportOptions
from harness.importers.recording import LogFile, write_recording

T0 = 1_800_000_000.0
TICK_S = 0.01


@dataclass
class Trial:
    seed: int
    design: dict
    events: pd.DataFrame
    meter: pd.DataFrame
    counters: pd.DataFrame | None
    runs: pd.DataFrame
    """The workload, run, start_s, end_s and true_j of each run."""
    fault: str = ""
    touched_s: list = field(default_factory=list)
    """The spans of true time whose readings the fault changed."""

    def write(self, folder):
        """Save the logs, and return the arguments of `harness import`."""
        folder.mkdir(parents=True, exist_ok=True)
        tables = {"meter": self.meter, "counters": self.counters, "events": self.events}
        for name, table in tables.items():
            if table is not None:
                table.to_csv(folder / f"{name}.csv", index=False)
        logs = [folder / "meter.csv"] + [folder / "counters.csv"] * (self.counters is not None)
        return [*logs, "--events", folder / "events.csv", "--power", self.meter.columns[1]]


class Node:
    """A node's true power, in steps of `TICK_S`, and the events that its user logged."""

    def __init__(self, idle_w):
        self.idle_w, self.parts, self.events, self.now_s = idle_w, [], [], T0

    def add(self, extra_w, *label):
        end_s = self.now_s + len(extra_w) * TICK_S
        if label:
            self.events.append((self.now_s, end_s, *label))
        self.parts.append(extra_w)
        self.now_s = end_s

    def hold(self, length_s, extra_w=0.0, *label):
        self.add(np.full(round(length_s / TICK_S), float(extra_w)), *label)

    def finish(self):
        watts = self.idle_w + np.concatenate(self.parts)
        self._energy_j = np.append(0, np.cumsum(watts) * TICK_S)
        self._knots_s = T0 + np.arange(len(self._energy_j)) * TICK_S

    def energy_j(self, time_s):
        return np.interp(time_s, self._knots_s, self._energy_j)

    def mean_w(self, end_s, window_s):
        start_s = end_s - max(window_s, 0.002)
        return (self.energy_j(end_s) - self.energy_j(start_s)) / (end_s - start_s)


def _log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _design(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    period_s, idle_w = pick(0.1, 0.25, 0.5, 1.0, 1.0, 1.0, 2.0, 5.0), _log_uniform(rng, 30, 600)
    return {
        "idle_w": idle_w,
        "period_s": period_s,
        "window_s": period_s * pick(0, 0, 0.5, 1, 1, 1, 1, 2),
        "polls": pick(1, 1, 1, 1, 1, 1, 1, 3),
        "lag_s": pick(0, rng.uniform(0, 0.5), rng.uniform(0, 2), rng.uniform(0, 2)),
        "offset_s": pick(0, 0, 0, rng.uniform(-30, 30), rng.uniform(-5e4, 5e4)),
        "jitter_s": period_s * pick(0, 0.002, 0.01),
        "noise_w": idle_w * pick(0, 0.002, 0.005, 0.01, 0.01, 0.02),
        "step_w": pick(0.01, 0.1, 0.1, 0.1, 1, 1, math.ceil(0.04 * idle_w)),
        "counter": pick(False, False, False, False, True),
        "pattern": pick("none", "none", "none", "equal", "equal", "unequal", "alike"),
        "counters": pick("none", "none", "load", "rapl"),
        "runs": pick(1, 3, 4, 5, 6, 8, 10, 12),
        "even": pick(False, False, False, True),
        "shape": pick("flat", "flat", "flat", "wavy", "stages", "late", "burst"),
    }


def _run_w(rng, length_s, level_w, shape):
    """Return the power that a program adds, a tick at a time."""
    watts = np.full(round(length_s / TICK_S), level_w)
    if shape == "wavy":
        knots = np.linspace(0, len(watts), int(length_s / 3) + 2)
        watts *= np.interp(np.arange(len(watts)), knots, rng.normal(1, 0.08, len(knots)))
    elif shape == "stages":
        watts[int(rng.uniform(0.3, 0.7) * len(watts)) :] *= rng.uniform(0.5, 1.4)
    elif shape == "late":
        watts[: round(rng.uniform(0, 0.5) / TICK_S)] = 0
    elif shape == "burst":
        first = int(rng.uniform(0.3, 0.6) * len(watts))
        watts[first : first + round(rng.uniform(0.5, 3) / TICK_S)] *= rng.uniform(1.3, 2)
    return watts


def _node(rng, design):
    node, unit_s = Node(design["idle_w"]), max(1.0, design["period_s"])
    shortest_s = max(5.0, 6 * design["period_s"])
    names = [f"w{n}" for n in range(rng.integers(1, design["runs"] + 1))]
    levels_w = {name: node.idle_w * _log_uniform(rng, 0.2, 2) for name in names}
    lengths_s = {name: _log_uniform(rng, shortest_s, 10 * shortest_s) for name in names}
    rest_s, gain_w = rng.uniform(4, 15) * unit_s, node.idle_w * rng.uniform(0.3, 1.5)
    numbers = dict.fromkeys(names, 0)
    node.hold(rng.uniform(8, 30) * unit_s)
    for index in range(design["runs"]):
        name = names[index % len(names)]
        numbers[name] += 1
        if design["pattern"] != "none":
            alike = design["pattern"] == "alike"
            height_w = gain_w * (rng.uniform(0.14, 1) if design["pattern"] == "unequal" else 1)
            for phase, slot_s in sync.short_pattern(design["period_s"], 0 if alike else index):
                node.hold(slot_s, height_w * (phase == "sync_high"), name, numbers[name], phase)
        length_s = lengths_s["w0"] if design["even"] else lengths_s[name] * rng.uniform(0.9, 1.1)
        watts = _run_w(rng, length_s, levels_w[name] * rng.normal(1, 0.02), design["shape"])
        node.add(watts, name, numbers[name], "run")
        node.hold(rest_s if design["even"] else rng.uniform(3, 15) * unit_s)
    node.hold(rng.uniform(5, 30) * unit_s)
    node.finish()
    return node


@dataclass
class Readings:
    true_s: np.ndarray
    stamp_s: np.ndarray
    values: np.ndarray

    def keep(self, rows):
        self.true_s, self.stamp_s, self.values = (
            array[rows] for array in (self.true_s, self.stamp_s, self.values)
        )


def _readings(rng, node, design):
    period_s, step_w = design["period_s"], design["step_w"]
    window_s = period_s if design["counter"] else design["window_s"]
    true_s = np.arange(T0 + (2 + rng.uniform()) * period_s, node.now_s, period_s)
    watts = node.mean_w(true_s, window_s) + rng.normal(0, design["noise_w"], len(true_s))
    values = np.round(watts / step_w) * step_w
    if design["counter"]:
        values = np.floor((rng.uniform(1e4, 1e7) + np.cumsum(watts) * period_s) / 0.01) * 0.01
    polls_s = np.arange(design["polls"]) * period_s / design["polls"]
    true_s, values = (true_s[:, None] + polls_s).ravel(), values.repeat(design["polls"])
    stamp_s = true_s + design["lag_s"] + design["offset_s"]
    return Readings(true_s, stamp_s + rng.normal(0, design["jitter_s"], len(true_s)), values)


def _counters(rng, node, design):
    if design["counters"] == "none":
        return None
    period_s = rng.choice([0.1, 0.5, 1.0])
    time_s = np.arange(T0 + 2, node.now_s, period_s)
    share = node.mean_w(time_s, period_s) / node.idle_w - 1
    if design["counters"] == "rapl":
        watts = node.idle_w * (0.3 + 0.8 * share + rng.normal(0, 0.003, len(time_s)))
        return pd.DataFrame({"time_s": time_s.round(4), "rapl_pkg_w": watts.round(3)})
    load = (100 * share / share.max() + rng.normal(0, 1, len(time_s))).clip(0, 100)
    return pd.DataFrame({"time_s": time_s.round(4), "cpu_util_pct": load.round(1)})


def _stretch(rng, readings, runs, design, least=4):
    """Choose rows that begin in or near a run, and last for up to about one run."""
    run = runs.iloc[rng.integers(len(runs))]
    length_s = run.end_s - run.start_s
    first = np.searchsorted(readings.true_s, run.start_s + rng.uniform(-0.3, 1) * length_s)
    first = int(np.clip(first, 2, len(readings.values) - 4))
    count = max(least, round(rng.uniform(0.1, 1.5) * length_s / design["period_s"]))
    return slice(first, min(first + count * design["polls"], len(readings.values)))


def _plant(rng, trial, readings):
    """Spoil the readings or the events in the trial's way, and note where."""
    design, values, fault = trial.design, readings.values, trial.fault
    rows = _stretch(rng, readings, trial.runs, design)
    first, size = rows.start, design["polls"]
    if fault in ("sentinel", "spike", "wrap", "counter dip", "counter jump", "counter reset"):
        rows = slice(first, first + size)
    if fault == "dead":
        rows = slice(first, len(values))
    trial.touched_s = [(readings.true_s[rows][0], readings.true_s[rows][-1])]
    if fault in ("stuck", "counter stalls"):
        values[rows] = values[first - 1]
    elif fault == "zero":
        values[rows] = 0
    elif fault in ("sentinel", "sentinels"):
        values[rows] = rng.choice([65535, 4294967295, -1, 9.91e37, 6553.5, 32767, 99999])
    elif fault == "spike":
        values[rows] *= _log_uniform(rng, 2, 100)
    elif fault == "wrap":
        values[rows] -= 262143.3 / design["period_s"]
    elif fault == "milliwatts":
        values[rows] *= 1000
    elif fault == "counter frozen":
        lost_j = values[rows][-1] - values[first - 1]
        values[rows], values[rows.stop :] = values[first - 1], values[rows.stop :] - lost_j
    elif fault == "counter dip":
        values[rows] -= rng.choice([values[first], design["idle_w"] * rng.uniform(5, 500)])
    elif fault == "counter jump":
        values[first:] += design["idle_w"] * design["period_s"] * _log_uniform(rng, 5, 5000)
    elif fault == "counter reset":
        values[first:] -= values[first]
    elif fault == "counter coarse":
        step_j = rng.choice([360, 3600, 36000])
        values[:], trial.touched_s = np.floor(values / step_j) * step_j, [(0, math.inf)]
    elif fault == "dead" and rng.uniform() < 0.5:
        values[rows] = np.nan
    elif fault in ("dead", "gap"):
        readings.keep(np.r_[: rows.start, rows.stop : len(values)])
    elif fault == "local time":
        trial.events[["start_s", "end_s"]] += rng.choice([-5, 1, 2, 5.5]) * 3600
        trial.touched_s = []
    else:
        _step_a_clock(rng, trial, readings)


def _step_a_clock(rng, trial, readings):
    runs, events = trial.runs, trial.events
    earlier = runs.iloc[rng.integers(max(len(runs) - 1, 1))]
    later_s = events.start_s[events.start_s >= earlier.end_s].min()
    room_s = 3.0 if math.isnan(later_s) else later_s - earlier.end_s
    at_s = earlier.end_s + rng.uniform(0.4, 0.6) * room_s
    step_s = _log_uniform(rng, 3, 30) * max(1, trial.design["period_s"])
    trial.touched_s = []
    if trial.fault == "meter clock steps":
        readings.stamp_s[readings.true_s > at_s] += step_s * rng.choice([-1, 1])
        return
    events.loc[events.start_s > at_s, ["start_s", "end_s"]] += step_s
    if trial.counters is not None:
        trial.counters.loc[trial.counters.time_s > at_s, "time_s"] += step_s


EITHER = ("sentinel", "dead", "gap", "local time", "meter clock steps", "node clock steps")
OF_WATTS = ("stuck", "zero", "sentinels", "spike", "wrap", "milliwatts")
OF_COUNTERS = tuple(
    f"counter {what}" for what in ("frozen", "stalls", "dip", "jump", "reset", "coarse")
)
FAULTS = (*OF_WATTS, *OF_COUNTERS, *EITHER)


def generate(seed, fault="", **chosen):
    """Return the trial of a seed. `chosen` fixes parts of its design."""
    rng = np.random.default_rng(seed)
    design = _design(rng) | chosen
    if fault in OF_WATTS or fault in OF_COUNTERS:
        design["counter"] = fault in OF_COUNTERS
    node = _node(rng, design)
    events = pd.DataFrame(node.events, columns=["start_s", "end_s", "workload", "run", "phase"])
    runs = events[events.phase == "run"].drop(columns="phase")
    runs["true_j"] = node.energy_j(runs.end_s) - node.energy_j(runs.start_s)
    readings = _readings(rng, node, design)
    trial = Trial(seed, design, events, None, _counters(rng, node, design), runs, fault)
    if fault:
        _plant(rng, trial, readings)
    column = "energy_j" if design["counter"] else "power_w"
    columns = {"time_s": readings.stamp_s.round(4), column: readings.values.round(2)}
    trial.meter = pd.DataFrame(columns)
    return trial


def nth(number):
    """Return a trial of the standard series: half are clean, and the faults take turns."""
    return generate(number, FAULTS[number // 2 % len(FAULTS)] if number % 2 else "")


def imported_runs(trial, folder):
    """Import a trial as the command does, without the report. Return None if that is refused."""
    *logs, _, events, _, power = trial.write(folder)
    try:
        write_recording(
            list(map(LogFile, logs)), folder / "r", ImportOptions(power=(power,)), [events]
        )
        return build_dataset(folder / "r").runs
    except HarnessError:
        return None


def score(trial, found):
    """Return the trial's runs, with what `found`, a dataset's runs or None, promised for each."""
    columns = ["workload", "run", "status", "suspect", "energy_j", "energy_uncertainty_j"]
    found = pd.DataFrame(columns=columns) if found is None else found[columns]
    runs = trial.runs.merge(found, how="left", on=["workload", "run"])
    error_j = (runs.energy_j.astype(float) - runs.true_j).abs()
    stated_j = runs.energy_uncertainty_j.astype(float)
    answered = (runs.status == "ok") & (runs.suspect == False) & error_j.notna()  # noqa: E712
    reach_s = 2 * trial.design["period_s"] + trial.design["window_s"]
    touched = np.zeros(len(runs), dtype=bool)
    for start_s, end_s in trial.touched_s:
        touched |= (runs.start_s < end_s + reach_s) & (runs.end_s > start_s - reach_s)
    return runs.assign(
        seed=trial.seed,
        fault=trial.fault,
        touched=touched,
        answered=answered,
        held=answered & (error_j <= stated_j + 1e-6 * runs.true_j),
        wrong=answered & ~((error_j <= 0.03 * runs.true_j) | (error_j <= 2 * stated_j)),
    )
