"""The fine fit of a meter whose offset is known: to the sync pattern, or to the runs' edges."""

import math
from dataclasses import replace

import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.dataset.align.correlate import MAX_DRIFT
from harness.dataset.align.edges import Edges
from harness.dataset.align.reference import LoadReference
from harness.dataset.align.response import (
    MAX_READINGS,
    Fit,
    MeterReadings,
    Response,
    refine,
    spread,
)

MAX_PATTERNS, MAX_EDGES = 100, 120
# Pulses get heights of their own if that leaves less than this share of the residual variance.
UNEQUAL_SHARE = 0.6
# A fit at one height that is this good is a better start than the survey's.
CLOSE_R2 = 0.9
# A span that is this many times further from the fit than most had some other load.
ODD_SPAN_RATIO = 4.0
# Levels that are fitted to the same readings hide some of the error in the lag.
LEVELS_FACTOR = 1.25
# The share of the difference between the lags at the starts and at the ends that is in doubt.
ASYMMETRY_SHARE = 0.6
EDGE_SCALES = 3.0
ALIKE_PHASES = 0.7
# The share of a real pattern's variance that no square wave explains.
SHAPE_ERROR = 0.03


def fit_pattern(meter: MeterReadings, pattern: LoadReference, start: Response) -> Fit | None:
    """Fit the patterns. Where they cannot tell windows apart, the meter's usual one is taken."""
    free = _fit_heights(meter, pattern, start)
    usual_s = meter.window_s or meter.period_s
    if free is None or meter.window_is_fixed or abs(free.response.window_s / usual_s - 1) < 0.1:
        return free
    # Patterns that all fall alike between the readings say no more than one does, and a real
    # load's own shape then passes for the meter's.
    starts_s = free.response.to_stamp(pattern.start_s)
    starts_s = starts_s[(starts_s > meter.stamp_s[0]) & (starts_s < meter.stamp_s[-1])]
    turns = (meter.stamp_s[np.searchsorted(meter.stamp_s, starts_s)] - starts_s) / meter.period_s
    if len(turns) < 2 or abs(np.exp(2j * np.pi * turns).mean()) < ALIKE_PHASES:
        return free
    fixed = _fit_heights(replace(meter, window_s=usual_s, window_is_fixed=True), pattern, start)
    if fixed is None or fixed.r2 < free.r2 - SHAPE_ERROR:
        return free
    return replace(fixed, uncertainty_s=max(fixed.uncertainty_s, free.uncertainty_s))


def _fit_heights(meter: MeterReadings, pattern: LoadReference, start: Response) -> Fit | None:
    """Fit the patterns at one height, or else each at its own."""
    alike = refine(meter, pattern, start, final=True)
    if len(pattern.start_s) < 2 or (alike is not None and alike.r2 > 0.995):
        return alike
    chosen = _only_spans(pattern.only([0]), spread(len(pattern.start_s), MAX_PATTERNS))
    between_s = (chosen.end_s[:-1] + chosen.start_s[1:]) / 2
    knots_s = np.union1d(pattern.knots_s, between_s)
    middles_s = (knots_s[1:] + knots_s[:-1]) / 2
    high = pattern.levels[0][np.searchsorted(pattern.knots_s, middles_s) - 1].astype(int)
    groups = 2 * np.searchsorted(between_s, middles_s) + high
    start = alike.response if alike is not None and alike.r2 > CLOSE_R2 else start
    unequal = _fit_levels(meter, replace(chosen, knots_s=knots_s), groups, start)
    if alike is None or unequal is None:
        return alike or unequal
    return unequal if _variance(unequal) < UNEQUAL_SHARE * _variance(alike) else alike


def fit_edges(meter: MeterReadings, edges: Edges, start: Response, scale_s: float) -> Fit | None:
    """Fit sharp edges, with a level of its own on each side of each."""
    edges = edges.only(spread(len(edges.time_s), MAX_EDGES))
    if not len(edges.time_s):
        return None
    reach_s, time_s = EDGE_SCALES * scale_s + start.window_s, edges.time_s
    start_s = time_s - np.minimum(edges.before_s, reach_s)
    end_s = time_s + np.minimum(edges.after_s, reach_s)
    # A short phase has one level. A long one may have changed between its start and its end.
    apart = start_s[1:] > end_s[:-1]
    between_s = (end_s[:-1] + start_s[1:])[apart] / 2
    knots_s = np.union1d(time_s, [start_s[0] - 5 * reach_s, *between_s, end_s[-1] + 5 * reach_s])
    spans_s = start_s[np.append(True, apart)], end_s[np.append(apart, True)]
    reference = LoadReference(knots_s, np.empty((1, 0)), *spans_s, 2 * scale_s, is_pattern=True)
    groups = np.arange(len(knots_s) - 1)
    fit = _fit_levels(meter, reference, groups, start)
    if (
        fit and meter.drift is None and abs(fit.response.drift) > MAX_DRIFT
    ):  # no clock's, but theirs
        fit = _fit_levels(replace(meter, drift=start.drift), reference, groups, start)
    if fit is None:
        return None
    # A lag delays starts and ends alike, whereas a program starts late and ends early.
    lags_s = [_lag_at(meter, fit, time_s[edges.direction == way]) for way in (1, -1)]
    (rise_s, rise_doubt_s), (fall_s, fall_doubt_s) = lags_s
    apart_s2 = (rise_s - fall_s) ** 2 - (rise_doubt_s**2 + fall_doubt_s**2) / 4
    asymmetry_s = ASYMMETRY_SHARE * math.sqrt(max(apart_s2, 0)) if math.isfinite(apart_s2) else 0
    return replace(fit, uncertainty_s=math.hypot(fit.uncertainty_s, asymmetry_s))


def work_reference(edges: Edges, detail_s: float) -> LoadReference:
    """Return all work, of patterns and runs alike, as one level above the rests."""
    signed = edges.only(edges.direction != 0)
    first_s, last_s = edges.time_s[:1] - detail_s, edges.time_s[-1:] + detail_s
    knots_s = np.concatenate([first_s - 5 * detail_s, signed.time_s, last_s + 5 * detail_s])
    levels = np.append(0, signed.direction > 0).astype(float)
    return LoadReference(knots_s, levels[None], first_s, last_s, detail_s, is_pattern=True)


def explains_as_well(fit: Fit, other: Response) -> bool:
    """Return whether another response fits the same readings about as well."""
    problem = fit.problem
    # A reading that is stamped right on an edge may be of either side.
    nudges_s = np.array([-2e-3, 0, 2e-3])[:, None, None]
    theirs = problem.unexplained(other.to_node(problem.stamp_s) + nudges_s, other.window_s).min()
    return bool(len(problem.observed) / 2 * math.log((theirs + 1e-5) / (1 - fit.r2 + 1e-5)) < 2)


def _lag_at(meter: MeterReadings, fit: Fit, edges_s: Floats) -> tuple[float, float]:
    """Return the lag that the readings at some edges alone give, and its uncertainty."""
    response, problem = fit.response, fit.problem
    middle_s = response.to_node(problem.stamp_s[0])
    reach_s = max(meter.period_s, response.window_s)
    nearest_s = np.abs(middle_s[:, None] - edges_s).min(axis=1, initial=np.inf)
    if not (rows := nearest_s < 1.5 * reach_s).any():
        return math.nan, math.nan
    shifts_s = np.linspace(-1, 1, 81) * reach_s
    expected = problem.reference.means(middle_s[rows] - shifts_s[:, None], response.window_s)[0]
    squares = ((expected - problem.observed[rows]) ** 2).sum(axis=1)
    weights = np.exp((squares.min() - squares) / 2 / max(_variance(fit), 1e-12))
    mean_s = float(np.average(shifts_s, weights=weights))
    return mean_s, 2 * math.sqrt(np.average((shifts_s - mean_s) ** 2, weights=weights))


def _variance(fit: Fit) -> float:
    """Return the variance of the residuals, allowing for the levels that were fitted."""
    residual = fit.problem.observed - fit.fitted
    free = len(residual) - max(fit.problem.reference.fitted_levels, 2)
    return float(residual @ residual) / free if free > 2 else math.inf


def _only_spans(reference: LoadReference, spans: Indices | Mask) -> LoadReference:
    return replace(reference, start_s=reference.start_s[spans], end_s=reference.end_s[spans])


def _fit_levels(
    meter: MeterReadings, reference: LoadReference, groups: Indices, start: Response
) -> Fit | None:
    """Fit the response and the levels in turns. Intervals of one group share a level."""
    fit, response = None, start
    for turn in range(3):
        if (levelled := _levelled(meter, reference, groups, response)) is None:
            break
        if (better := refine(meter, levelled, response, final=turn == 2)) is None:
            break
        fit, response = better, better.response
        span = np.searchsorted(reference.start_s, response.to_node(fit.problem.stamp_s[0])) - 1
        squares = (fit.problem.observed - fit.fitted) ** 2
        totals, counts = (np.bincount(span, w, len(reference.start_s)) for w in (squares, None))
        errors = np.sqrt(totals / counts.clip(1))
        if turn == 1 and np.count_nonzero(counts) > 4:
            limit = max(ODD_SPAN_RATIO * np.median(errors[counts > 0]), 0.1 * fit.fitted.std())
            reference = _only_spans(reference, errors <= limit)
    return fit and replace(fit, uncertainty_s=LEVELS_FACTOR * fit.uncertainty_s)


def _levelled(
    meter: MeterReadings, reference: LoadReference, groups: Indices, response: Response
) -> LoadReference | None:
    """Return the reference with the levels that explain the readings best."""
    middle_s = response.to_node(meter.stamp_s)
    rows = np.flatnonzero(reference.holds(middle_s, 1.1 * response.window_s))
    rows = rows[spread(len(rows), 2 * MAX_READINGS)]
    if len(rows) < 4:
        return None
    indicators = (groups == np.arange(groups.max() + 1)[:, None]).astype(float)
    design = replace(reference, levels=indicators).means(middle_s[rows], response.window_s)
    watts = meter.values[rows]
    # Least squares on the purest readings first, so that an error of timing spoils no level.
    weighted = design * (design**2).sum(axis=0) ** 4
    gram = weighted @ design.T + 1e-6 * np.eye(len(design))
    levels = watts.mean() + np.linalg.solve(gram, weighted @ (watts - watts.mean()))
    count = int(np.count_nonzero(design.any(axis=1)))
    return replace(reference, levels=levels[groups][None], fitted_levels=count)
