"""Power from temperatures and fans, with one model for a whole fleet.

A chip and its cooler are a chain of heat capacities, so power is close to a linear function of the
temperatures and their trailing means. That fit comes first. Networks with a calibration for each
server, and boosted trees, then correct it as far as held-out stretches of time show that they help.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from harness.core.arrays import Array, Floats, Indices, Mask
from harness.core.errors import DataError
from harness.core.formatting import plural
from harness.core.remedies import option
from harness.models.estimator import BRIEF_ROWS, COVERAGE, Estimator, Task
from harness.models.inputs.history import RowHistory, runs_overlap
from harness.models.parallel import parallel_map
from harness.models.scoring.splits import position
from harness.models.temperature import heat, sensors
from harness.models.temperature.heat import KINDS, NETWORKS, Correction, LinearFit, ThermalInputs
from harness.models.temperature.sensors import Sensors

MIN_ROWS = 5
MAX_ROWS = 300_000
MAX_SENSORS = 200
# From the first on, one held-out stretch is enough. From the second, processes pay for their start.
LARGE_ROWS, PROCESS_ROWS = 20_000, 60_000
NETWORK_COUNT = 4
# The shares of each of KINDS to choose from, mixes first. The first within MARGIN of the best wins.
BLENDS = (
    np.array(
        [
            (2, 2, 2),
            (0, 3, 3),
            (3, 3, 0),
            (3, 0, 3),
            (6, 0, 0),
            (0, 6, 0),
            (0, 0, 6),
            (1, 1, 1),
            (0, 0, 0),
        ]
    )
    / 6
)
MARGIN = 0.03
# With this many metered rows, a server's own calibration counts as much as the fleet's.
HALF_WEIGHT_ROWS = 3
# A new server's interval over a metered server's: at least, and where no fleet can show it.
LEAST_WIDENING, ASSUMED_WIDENING = 1.5, 4.0


def _held_out(
    kind: str,
    x: Array,
    y: Floats,
    bands: Indices,
    servers: Indices,
    train: Mask,
    test: Mask,
    seed: int,
    brief: bool,
) -> Floats:
    """Return the line's estimates for held-out rows, and one kind of correction to them."""
    line = LinearFit.fit(x[train], y[train], bands)
    correction = heat.fit_correction(kind, line, x[train], y[train], servers[train], seed, brief)
    estimate, z = line.apply(x[test])
    known = np.where(np.isin(servers[test], servers[train]), servers[test], 0)
    return np.array([estimate, correction.predict(line, z, known)])


def _folds(positions: Floats, servers: Indices, *, once: bool) -> list[tuple[Mask, Mask]]:
    """Hold out quarters of the time, and with each a fifth of a fleet's servers altogether."""
    folds = []
    for quarter in [3] if once else range(4):
        test = (positions >= quarter / 4) & (positions < (quarter + 1) / 4)
        train = (positions < quarter / 4 - 0.02) | (positions >= (quarter + 1) / 4 + 0.02)
        if servers.max() >= 4:
            train &= servers % 5 != quarter + 1
        if train.sum() >= 2 and test.any():
            folds.append((train, test))
    if not folds:
        raise DataError("the metered rows do not spread over time", "record for longer")
    return folds


@dataclass
class Thermal(Estimator):
    """Temperatures, fans and their history; one model for a fleet, calibrated for each server."""

    temperatures: str = ""
    coolant: str = ""
    reference: str = ""

    transformer: ThermalInputs = field(init=False, repr=False, metadata={"key": "layout"})
    metered: dict[str, int] = field(init=False, repr=False)
    """The number of training rows of each server."""
    bounds: tuple[float, float] = field(init=False, repr=False)
    widths: tuple[float, float] = field(init=False, repr=False)
    """Half the interval of the log of an estimate: on a metered server, and on a new one."""
    line: LinearFit = field(init=False, repr=False)
    shares: list[float] = field(init=False, repr=False)
    corrections: list[Correction] = field(init=False, repr=False)

    splits = ("node", "time")
    score = "mape_pct"
    baselines = ("mean", "linear")
    history = True
    learns_transients = True
    brief_folds = True

    @classmethod
    def suits(cls, task: Task) -> str | None:
        found = Sensors.of(task)
        others = set(task.features) - {*found.heated, *found.coolant, *found.fans}
        if task.variants or not found.heated or any(task.units.get(n) != "V" for n in others):
            return None
        return "temperatures and fans are all that the data has"

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        self._choose_inputs(frame, target, task)
        x, has_reading = self.transformer.inputs(frame)
        rows = np.flatnonzero(has_reading & (target > 0))
        if len(rows) < MIN_ROWS:
            raise DataError(
                f"only {len(rows)} rows have a temperature and a positive {task.target}"
            )
        if len(rows) > MAX_ROWS:
            rows = np.sort(np.random.default_rng(task.seed).choice(rows, MAX_ROWS, replace=False))
        frame, x, y = frame.iloc[rows], x[rows], target[rows]
        self.metered = dict(sorted(Counter(frame["node"].tolist()).items()))
        servers = self._servers(frame)
        self.bounds = 0.9 * float(np.quantile(y, 0.001)), 1.25 * float(y.max())
        brief = task.is_fold and len(y) > BRIEF_ROWS
        blend = self._validate(x, y, servers, position(frame), task.seed, brief)
        self._kinds = list(blend)
        self.line = LinearFit.fit(x, y, self.transformer.bands())
        networks = 1 if brief else NETWORK_COUNT
        kinds = [kind for kind in blend for _ in range(networks if kind == NETWORKS else 1)]
        jobs = [
            (kind, self.line, x, y, servers, task.seed + k, brief) for k, kind in enumerate(kinds)
        ]
        self.corrections = parallel_map(
            heat.fit_correction, jobs, threads=len(y) < PROCESS_ROWS, progress=task.progress
        )
        self.shares = [blend[kind] / kinds.count(kind) for kind in kinds]

    def _choose_inputs(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        found = Sensors.of(task, self.temperatures, self.coolant).require()
        self.inputs = found.heated + found.coolant + found.fans
        if len(self.inputs) > MAX_SENSORS:
            raise DataError(
                f"there are {len(self.inputs)} temperatures and fans, and the limit is "
                f"{MAX_SENSORS}",
                f"name some with {option('features')}",
            )
        self._reference_notes = []
        reference = self.reference or (None if found.coolant else task.reference)
        if reference:
            try:
                sensors.require_idle(frame, reference, sensors.mean_of(frame, found.chips), target)
            except DataError as error:
                if self.reference:
                    raise
                self._reference_notes.append(f"No reference is used, as {error}.")
                reference = None
        labels = (
            ["source", "node", "workload", "run"] if runs_overlap(frame) else ["source", "node"]
        )
        period_s = RowHistory(frame, labels).period_s()
        time_constants_s = [periods * period_s for periods in heat.TIME_CONSTANTS if task.in_order]
        self.transformer = ThermalInputs(
            found, reference, labels, period_s, time_constants_s
        ).fitted(frame)

    def _validate(
        self, x: Array, y: Floats, servers: Indices, positions: Floats, seed: int, brief: bool
    ) -> dict[str, float]:
        """Size the intervals and return each correction's share, from held-out rows."""
        is_large, bands = len(y) >= LARGE_ROWS, self.transformer.bands()
        folds = _folds(positions, servers, once=brief or is_large)
        jobs = [
            (kind, x, y, bands, servers, *fold, seed, brief or (is_large and kind != NETWORKS))
            for kind in KINDS
            for fold in folds
        ]
        results = np.hstack(parallel_map(_held_out, jobs, threads=len(y) < PROCESS_ROWS))
        lines, changes = results.reshape(2, len(KINDS), -1)
        estimates = np.clip(lines[0] + BLENDS @ changes, *self.bounds)
        measured = np.concatenate([y[test] for _, test in folds])
        seen = np.concatenate([np.isin(servers[test], servers[train]) for train, test in folds])
        scored = seen if seen.any() else ~seen
        errors = np.abs(estimates / measured - 1)[:, scored].mean(axis=1)
        best = np.argmax(errors <= errors.min() * (1 + MARGIN))
        residuals = np.abs(np.log(measured / estimates[best]))
        own = float(np.quantile(residuals[scored], COVERAGE))
        unmetered = (
            own * ASSUMED_WIDENING if seen.all() else np.quantile(residuals[~seen], COVERAGE)
        )
        self.widths = own, float(max(unmetered, own * LEAST_WIDENING))
        return {
            kind: float(share) for kind, share in zip(KINDS, BLENDS[best], strict=True) if share
        }

    def _servers(self, frame: pd.DataFrame) -> Indices:
        """Number the metered servers from 1. A lone one needs no calibration."""
        known = pd.Index(list(self.metered) if len(self.metered) > 1 else [], dtype="str")
        return np.asarray(known.get_indexer(pd.Index(frame["node"])) + 1)

    def _calibration_weight(self, frame: pd.DataFrame) -> Floats:
        """Return how far each row's server is known, from 0 for a new one towards 1."""
        rows = frame["node"].map(self.metered).fillna(0).to_numpy(dtype=np.float64)
        weight: Floats = rows / (rows + HALF_WEIGHT_ROWS)
        if len(self.metered) == 1:  # Where either side has no name, it is the same machine.
            return np.where((frame["node"] == "") | ("" in self.metered), 1.0, weight)
        return weight

    def predict(self, frame: pd.DataFrame) -> Floats:
        if frame.empty:
            return np.empty(0)
        x, has_reading = self.transformer.inputs(frame)
        estimate, z = self.line.apply(x)
        servers, weight = self._servers(frame), self._calibration_weight(frame)
        new = np.flatnonzero((servers > 0) & (weight < 0.97))
        for share, correction in zip(self.shares, self.corrections, strict=True):
            change = correction.predict(self.line, z, servers)
            if len(new):
                fleet = correction.predict(self.line, z[new], np.zeros_like(new))
                change[new] = fleet + weight[new] * (change[new] - fleet)
            estimate += share * change
        return np.where(has_reading, np.clip(estimate, *self.bounds), np.nan)

    def interval(self, frame: pd.DataFrame, estimate: Floats) -> tuple[Floats, Floats]:
        if frame.empty:
            return estimate, estimate
        weight = self._calibration_weight(frame) * self.transformer.complete(frame)
        factor = np.exp(weight * self.widths[0] + (1 - weight) * self.widths[1])
        return estimate / factor, estimate * factor

    def memory_s(self) -> float:
        stale_s = sensors.STALE_PERIODS * self.transformer.period_s
        return max(5 * max(self.transformer.time_constants_s, default=0.0), stale_s)

    def reads_other_nodes(self) -> bool:
        return bool(self.transformer.reference)

    def notes(self) -> list[str]:
        inputs = self.transformer
        coolant = ", ".join(inputs.sensors.coolant) or inputs.reference
        kinds = ", ".join(self._kinds)
        own, unmetered = (100 * np.expm1(width) for width in self.widths)
        past = ", with no history since the rows have no times"
        if spans_s := inputs.time_constants_s:
            past = f" and their trailing means over {spans_s[0]:g} to {spans_s[-1]:g} s"
        return [
            f"A linear fit to {plural(len(self.inputs), 'sensor')}{past}"
            + (f", corrected by {kinds}." if kinds else "."),
            f"The coolant is read from {coolant}."
            if coolant
            else "No sensor follows the room or the coolant, so their drift will read as power.",
            f"The 90% interval is about {own:.1f}% each way on a metered server "
            f"({len(self.metered)} here), and {unmetered:.1f}% on any other.",
            *self._reference_notes,
        ]
