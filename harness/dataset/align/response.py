"""The fine fit of a meter's lag, window and drift, with the uncertainty of each.

The likelihood has corners and, for a meter that does not average, flat tops, so it is summed on
a grid that closes in on the peak, and not approximated by its curvature.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from harness.core.arrays import Floats, Indices
from harness.dataset.align.reference import LoadReference

MAX_READINGS = 1500
MAX_REGRESSORS = 4
# No load is exactly square, so fits better than this are no further evidence for an offset.
MIN_UNEXPLAINED = 0.005
# Power is not quite linear in any counters, and more readings do not average that away.
MAX_COUNTER_FREEDOM = 40
MIN_DRIFT_SPAN_S = 120.0
NEGLIGIBLE_NATS = 9.0


@dataclass(frozen=True)
class MeterReadings:
    stamp_s: Floats
    values: Floats
    period_s: float
    window_s: float | None
    """What the channel declares, if anything."""
    window_is_fixed: bool = False
    drift: float | None = None
    """Set if it is not to be fitted."""
    step: float = 0.0
    """The resolution of the values."""
    is_counted: bool = False
    """Whether they are the rates of a counter, whose rounding evens out from one to the next."""

    def between(self, start_s: float, end_s: float) -> "MeterReadings":
        """Return the readings that are stamped within a span."""
        rows = slice(*np.searchsorted(self.stamp_s, [start_s, end_s]))
        return replace(self, stamp_s=self.stamp_s[rows], values=self.values[rows])


@dataclass(frozen=True)
class Response:
    middle_s: float
    """The lag of the window's middle, for a reading stamped `pivot_s`."""
    window_s: float
    drift: float
    pivot_s: float

    def to_node(self, stamp_s: Floats) -> Floats:
        """Return the node time of the middle of each reading's window."""
        return stamp_s - (self.middle_s + self.drift * (stamp_s - self.pivot_s))

    def to_stamp(self, node_s: Floats) -> Floats:
        """Return the stamps of windows that have their middles at these node times."""
        return self.pivot_s + (node_s + self.middle_s - self.pivot_s) / (1 - self.drift)

    def about(self, pivot_s: float) -> "Response":
        """Return the same response, stated for another stamp."""
        middle_s = self.middle_s + self.drift * (pivot_s - self.pivot_s)
        return replace(self, middle_s=middle_s, pivot_s=pivot_s)


@dataclass(frozen=True)
class FitProblem:
    """The readings that a response puts within the reference, singly or as changes in pairs."""

    reference: LoadReference
    stamp_s: Floats
    signs: Floats
    observed: Floats

    def design(self, middle_s: Floats, window_s: Floats | float) -> Floats:
        """Return what each function of the reference predicts for these windows."""
        design: Floats = self.signs @ self.reference.means(middle_s, window_s)
        return design

    def fitted(self, response: Response) -> Floats:
        """Return the least-squares fit to what was observed, under a response."""
        design = self.design(response.to_node(self.stamp_s), response.window_s)
        design = np.column_stack([np.ones(len(self.observed)), design.T])
        fitted: Floats = design @ np.linalg.lstsq(design, self.observed, rcond=1e-6)[0]
        return fitted

    def unexplained(self, middle_s: Floats, window_s: Floats | float) -> Floats:
        """Return 1 - R² for each of a stack of trial responses."""
        design = self.design(middle_s, window_s).swapaxes(0, 1)
        design -= design.mean(axis=2, keepdims=True)
        centred = self.observed - self.observed.mean()
        gram, joint = design @ design.swapaxes(1, 2), design @ centred
        gram += 1e-6 * np.eye(gram.shape[1])
        explained = (np.linalg.solve(gram, joint[..., None])[..., 0] * joint).sum(axis=1)
        if self.reference.is_pattern:
            explained[joint[:, 0] < 0] = 0
        share: Floats = explained / max(float(centred @ centred), 1e-300)
        return np.maximum(1 - share, 1e-6)


@dataclass(frozen=True)
class Fit:
    response: Response
    problem: FitProblem
    fitted: Floats
    r2: float
    evidence: float
    """Nats by which it beats a constant."""
    count: float
    """Of readings whose windows do not overlap."""
    uncertainty_s: float = math.inf
    drift_uncertainty: float = 0.0


def _select(
    meter: MeterReadings, reference: LoadReference, response: Response, margin: float, limit: int
) -> FitProblem | None:
    window_s = response.window_s + 2 * margin * max(meter.period_s, response.window_s)
    held = reference.holds(response.to_node(meter.stamp_s), window_s)
    if reference.is_pattern:
        rows, signs = np.flatnonzero(held)[None], np.array([1.0])
    else:
        apart_s = max(meter.period_s, 2 * reference.detail_s)
        first = np.flatnonzero(held)
        second = np.searchsorted(meter.stamp_s, meter.stamp_s[first] + 0.75 * apart_s)
        second = second.clip(max=len(held) - 1)
        near = held[second] & (meter.stamp_s[second] - meter.stamp_s[first] < 3 * apart_s)
        rows, signs = np.array([first[near], second[near]]), np.array([-1.0, 1.0])
    rows = rows[:, spread(rows.shape[1], limit)]
    observed = signs @ meter.values[rows]
    is_plain = reference.is_pattern and not reference.fitted_levels
    if is_plain and len(observed) >= 20:  # a glitch would outweigh the whole pattern
        low, high = np.quantile(observed, [0.1, 0.9])
        sane = (np.abs(observed - (low + high) / 2) <= 2 * (high - low)) | (high == low)
        rows, observed = rows[:, sane], observed[sane]
    if len(observed) < 4 or not np.ptp(observed):
        return None
    return FitProblem(reference, meter.stamp_s[rows], signs, observed)


def spread(count: int, limit: int) -> Indices:
    """Choose rows evenly, but with no period of their own that could beat with the pattern."""
    if count <= limit:
        return np.arange(count)
    steps = np.arange(limit)
    return np.unique(((steps + steps * 0.618034 % 1) * count / limit).astype(int))


def _assess(meter: MeterReadings, reference: LoadReference, response: Response) -> Fit | None:
    """Score a response as it stands, on all the readings."""
    if (problem := _select(meter, reference, response, 0.04, 100_000)) is None:
        return None
    if not reference.is_pattern:
        problem = _with_best_counters(problem, response)
    fitted = problem.fitted(response)
    r2 = 1 - float(np.var(problem.observed - fitted) / np.var(problem.observed))
    # Readings of one window are not independent.
    count = len(fitted) * min(meter.period_s / max(response.window_s / 1.5, 1e-9), 1)
    free = max(count - 2 - len(problem.reference.levels), 0)
    evidence = free / 2 * -math.log(max(1 - r2, MIN_UNEXPLAINED))
    return Fit(response, problem, fitted, r2, evidence, count)


def _with_best_counters(problem: FitProblem, response: Response) -> FitProblem:
    """Keep the few counters that explain most, chosen one at a time."""
    design = problem.design(response.to_node(problem.stamp_s), response.window_s)
    design -= design.mean(axis=1, keepdims=True)
    residual = problem.observed - problem.observed.mean()
    chosen: list[int] = []
    while len(chosen) < min(MAX_REGRESSORS, 1 + len(residual) // 20):
        norms = np.einsum("ij,ij->i", design, design) + 1e-6
        gains = (design @ residual) ** 2 / norms
        best = int(gains.argmax())
        if chosen and gains[best] <= 0.05 * (residual @ residual):
            break
        chosen.append(best)
        unit = design[best] / math.sqrt(norms[best])
        residual = residual - unit * (unit @ residual)
        design -= np.outer(design @ unit, unit)
    return replace(problem, reference=problem.reference.only(chosen))


def refine(
    meter: MeterReadings, reference: LoadReference, response: Response, *, final: bool
) -> Fit | None:
    """Improve a response that is within about a window of the truth.

    Which readings lie within the reference depends on the response, so the two take turns.
    """
    if meter.window_is_fixed:
        response = replace(response, window_s=meter.window_s or 0.0)
    reach_s = max(meter.period_s, response.window_s, reference.detail_s / 2)
    uncertainty_s, drift_uncertainty, doubt = math.inf, 0.0, 1.0
    for margin in (0.2, 0.08, 0.04) if final else (0.2,):
        limit = MAX_READINGS if final else MAX_READINGS // 3
        problem = _select(meter, reference, response, margin, limit)
        if problem is None:
            continue
        if not reference.is_pattern:
            problem = _with_best_counters(problem, response)
        response = response.about(float(problem.stamp_s.mean()))
        if math.isfinite(uncertainty_s):
            doubt = _doubt(problem, response)
        reach_s = max(reach_s, response.window_s)
        response, uncertainty_s = _lag_and_window(meter, problem, response, reach_s, doubt)
        if meter.drift is None and np.ptp(problem.stamp_s) > MIN_DRIFT_SPAN_S:
            response, drift_uncertainty = _drift(meter, problem, response, reach_s, doubt)
    if (fit := _assess(meter, reference, response)) is None:
        return None
    return replace(fit, uncertainty_s=uncertainty_s, drift_uncertainty=drift_uncertainty)


def _doubt(problem: FitProblem, response: Response) -> float:
    """Return by how much the readings say less than independent ones of equal noise would."""
    residual = problem.observed - problem.fitted(response)
    middle_s, nudge_s = response.to_node(problem.stamp_s), response.window_s / 20 + 0.01
    later, sooner = (problem.design(middle_s + s, response.window_s) for s in (nudge_s, -nudge_s))
    slope = (later - sooner)[0]
    noise = float(np.mean(residual**2) * (slope @ slope))
    if noise <= 0:
        return 1.0
    # Errors of timing show only on the edges, and neighbours on one edge share them.
    pulls = slope * residual
    edges = np.flatnonzero(np.diff(middle_s[0], prepend=-np.inf) > 0.5 * response.window_s)
    turns = np.flatnonzero(np.diff(np.sign(slope.round(6)), prepend=np.nan))
    if not problem.reference.is_pattern:
        turns = np.union1d(turns, edges)
    ratio = float(np.sum(np.add.reduceat(pulls, turns) ** 2)) / noise
    return max(1.0, ratio / (1 + 1 / math.sqrt(len(turns))))  # less its own scatter


def _log_likelihood(problem: FitProblem, unexplained: Floats, doubt: float) -> Floats:
    fitted = max(1 + len(problem.reference.levels), problem.reference.fitted_levels)
    free = max(len(problem.observed) - fitted, 1)
    if not problem.reference.is_pattern:
        free = min(free, MAX_COUNTER_FREEDOM)
    return -free / 2 / doubt * np.log(unexplained)


def _window_prior(meter: MeterReadings, window_s: Floats) -> Floats:
    """Most meters average over what they declare, or else over their period, or not at all.

    This matters only when the edges are few, or all fall alike between the readings.
    """
    usual_s = meter.window_s or meter.period_s
    widest_s = 1.2 * max(usual_s, 1)
    density: Floats = 1 / np.maximum(window_s / widest_s, 1) ** 2 / widest_s
    for peak_s, weight in ((usual_s, 4 if meter.window_s else 2), (0, 0.5)):
        density += (
            weight / (0.15 * usual_s) * np.exp(-(((window_s - peak_s) / (0.085 * usual_s)) ** 2))
        )
    return np.log(density)


def _lag_and_window(
    meter: MeterReadings, problem: FitProblem, response: Response, reach_s: float, doubt: float
) -> tuple[Response, float]:
    node_s = response.to_node(problem.stamp_s)
    box = np.array([[-0.75 * reach_s, 0.75 * reach_s], [0, 3 * reach_s]])
    if meter.window_is_fixed:
        box[1] = response.window_s
    counts = np.array([25, 21] if len(problem.observed) < 200 else [15, 11])
    if meter.window_is_fixed:
        counts[1] = 1
    for _ in range(8):
        steps = (box[:, 1] - box[:, 0]) / counts
        axes = [box[i, 0] + steps[i] * (np.arange(counts[i]) + 0.5) for i in range(2)]
        shift_s, window_s = (axis.ravel() for axis in np.meshgrid(*axes))
        unexplained = problem.unexplained(node_s - shift_s[:, None, None], window_s[:, None, None])
        nats = _log_likelihood(problem, unexplained, doubt) + _window_prior(meter, window_s)
        likely = np.array([shift_s, window_s])[:, nats > nats.max() - NEGLIGIBLE_NATS]
        closer = np.column_stack(
            [likely.min(axis=1) - 1.5 * steps, likely.max(axis=1) + 1.5 * steps]
        )
        closer[1, 0] = max(closer[1, 0], 0)
        if (np.diff(closer) >= 0.7 * np.diff(box)).all() or steps.max() < 2e-4:
            break
        box = closer
    weights = np.exp(nats - nats.max())
    weights /= weights.sum()
    lag_s = shift_s - window_s / 2
    uncertainty_s = max(_half_width(t_s, weights, steps[0]) for t_s in (lag_s, shift_s))
    if not meter.window_is_fixed and weights @ window_s < 0.2 * meter.period_s:
        uncertainty_s += float(weights @ window_s) / 2  # it may well have no window at all
    middle_s = response.middle_s + float(weights @ shift_s)
    return replace(response, middle_s=middle_s, window_s=float(weights @ window_s)), uncertainty_s


def _drift(
    meter: MeterReadings, problem: FitProblem, response: Response, reach_s: float, doubt: float
) -> tuple[Response, float]:
    """Fit the drift, and keep it only if it differs from none."""
    still_s, lever_s = problem.stamp_s - response.middle_s, problem.stamp_s - response.pivot_s
    low, high = response.drift + np.array([-1, 1]) * reach_s / np.ptp(problem.stamp_s)
    for _ in range(6):
        rates, step = np.linspace(low, high, 31, retstep=True)
        trials_s = still_s - rates[:, None, None] * lever_s
        nats = _log_likelihood(problem, problem.unexplained(trials_s, response.window_s), doubt)
        likely = rates[nats > nats.max() - NEGLIGIBLE_NATS]
        if len(likely) > 12:
            break
        low, high = likely[0] - 1.5 * step, likely[-1] + 1.5 * step
    weights = np.exp(nats - nats.max())
    weights /= weights.sum()
    drift, uncertainty = float(weights @ rates), _half_width(rates, weights, float(step))
    # Less than this over the whole recording is as likely a change in the shape of the load.
    unseen_s = 0.15 * meter.period_s if problem.reference.is_pattern else problem.reference.detail_s
    if abs(drift) < max(1.5 * uncertainty, unseen_s / np.ptp(still_s)):
        return replace(response, drift=0.0), 0.0
    return replace(response, drift=drift), uncertainty


def _half_width(points: Floats, weights: Floats, step: float) -> float:
    """Return how far from the mean one must go to hold 95% of the weight."""
    distances = np.abs(points - weights @ points)
    order = np.argsort(distances)
    reach = np.interp(0.95, np.cumsum(weights[order]) - weights[order] / 2, distances[order])
    return math.hypot(reach, step / 2)
