"""Choosing among the offsets that fit, and refusing when none clearly does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness.dataset.correlate import candidates
from harness.dataset.reference import Reference
from harness.dataset.response import MAX_READINGS, Fit, Meter, Response, refine, spread

MIN_PATTERN_R2 = 0.3
CLEAR_R2 = 0.7
MIN_COUNTER_R2 = 0.4
# Nats of evidence, beyond what the number of offsets tried would give by chance.
MIN_EVIDENCE = 6.0
MIN_NEAR_EVIDENCE = 3.0
MIN_CONFIRMED_EVIDENCE = 2.0
MIN_LEAD = 4.0
MAX_HOPS = 4
ENOUGH_EDGES = 6
MAX_ALIASES = 48
# The share of the variance that a linear model in counters misses even at the true offset.
LINEAR_ERROR = 0.01
MIN_RATIO = 1.8


class NoMatch(Exception):
    """Says why, in words that follow the channel's name."""


def match_pattern(
    meter: Meter,
    pattern: Reference,
    lags_s: tuple[float, float],
    counters: Callable[[], Reference | None] = lambda: None,
) -> Fit:
    """Find the pattern in the meter. Where it fits in several places, the counters choose."""
    fits = _fits(meter, pattern, lags_s, candidates(meter, pattern, lags_s, _drift(meter, lags_s)))
    if not fits or fits[0].r2 < MIN_PATTERN_R2:
        raise NoMatch("does not show the sync pattern")
    fits = _with_neighbours(meter, pattern, lags_s, fits)
    needed, confirmed = _needed(meter, pattern, lags_s), False
    doubtful = len(fits) > 1 and fits[1].evidence > 0.5 * fits[0].evidence
    if (doubtful or fits[0].evidence < needed) and (load := counters()):
        fits, confirmed = _settle(meter, pattern, load, lags_s, fits)
    best = refine(meter, pattern, _leader(meter, fits).response, final=True)
    if (
        best is None
        or best.r2 < MIN_PATTERN_R2
        or not _is_whole(best)
        or not _rises_and_falls(best)
    ):
        raise NoMatch("does not show the sync pattern")
    if best.evidence * _independence(best, lags_s) < (
        MIN_CONFIRMED_EVIDENCE if confirmed else needed
    ):
        raise NoMatch(
            f"matches the sync pattern too weakly (R² {best.r2:.2f} on {len(best.fitted)} readings)"
        )
    return best


def _with_neighbours(
    meter: Meter, pattern: Reference, lags_s: tuple[float, float], fits: list[Fit]
) -> list[Fit]:
    """Add the rivals that matter most to the most complete fit.

    They lie one pattern sooner and later, and where the patterns off the log's ends come into it.
    """
    ends_s = pattern.end_s
    if len(ends_s) < 2:
        return fits
    spacing_s = float(np.median(np.diff(ends_s)))
    for _ in range(MAX_HOPS):
        best = max(_equals(fits), key=lambda fit: _patterns_shown(meter, fit)).response
        first_s, last_s = best.to_node(meter.stamp_s[[0, -1]])
        inside_s = ends_s[(ends_s > first_s) & (pattern.start_s < last_s)]
        moves_s = [
            -spacing_s,
            spacing_s,
            *(inside_s[:1] - ends_s[0]),
            *(inside_s[-1:] - ends_s[-1]),
        ]
        moved = [
            replace(best, middle_s=best.middle_s + float(s) / (1 - best.drift)) for s in moves_s
        ]
        count = len(fits)
        if len(fits := _fits(meter, pattern, lags_s, moved, fits)) == count:
            break
    return fits


def _equals(fits: list[Fit]) -> list[Fit]:
    """Return the first fit, and those that the quality of their fit does not tell from it."""
    first = fits[0]
    if first.r2 < CLEAR_R2:
        floor = 0.6 * first.evidence
        return [fit for fit in fits if fit.evidence >= min(floor, first.evidence - MIN_LEAD)]
    return [
        fit
        for fit in fits
        if fit.evidence >= first.evidence - MIN_LEAD
        or (fit.evidence > 0.6 * first.evidence and 1 - fit.r2 < 1.25 * (1 - first.r2) + 0.02)
    ]


def _patterns_shown(meter: Meter, fit: Fit) -> int:
    """Count the patterns that lie within the meter's log, and are not missing from it."""
    problem, pattern = fit.problem, fit.problem.reference
    span = np.searchsorted(pattern.start_s, fit.response.to_node(problem.stamp_s[0])) - 1
    squares = (problem.observed - fit.fitted) ** 2
    errors, counts = (np.bincount(span, w, len(pattern.start_s)) for w in (squares, None))
    first_s, last_s = fit.response.to_node(meter.stamp_s[[0, -1]])
    logged = (counts > 0) | ((pattern.start_s > first_s) & (pattern.end_s < last_s))
    limit = max(0.3, 6 * (1 - fit.r2)) * np.var(problem.observed)
    return int((logged & (errors <= limit * counts)).sum())


def _leader(meter: Meter, fits: list[Fit]) -> Fit:
    """Of equal fits, only one that alone finds every pattern in the meter is taken."""
    equals = _equals(fits)
    patterns = len(fits[0].problem.reference.start_s)
    whole = [fit for fit in equals if _patterns_shown(meter, fit) == patterns]
    if len(equals) > 1 and len(whole) != 1:
        raise _ambiguous(meter, whole or equals, "the sync pattern")
    return (whole or equals)[0]


def match_counters(
    meter: Meter,
    counters: Reference,
    lags_s: tuple[float, float],
    load: Callable[[], Reference | None],
) -> Fit:
    """Find the counters' changes in the meter. `load` also has the counters that react slowly."""
    starts = candidates(meter, counters, lags_s, _drift(meter, lags_s), MAX_ALIASES // 2)
    fits = _fits(meter, counters, lags_s, starts)
    fits = [
        fit
        for fit in fits
        if fit.evidence >= min(0.6 * fits[0].evidence, fits[0].evidence - MIN_LEAD)
    ]
    if len(fits) > 1:
        fits, _ = _favoured(meter, load() or counters, fits)
    best = refine(meter, counters, fits[0].response, final=True) if fits else None
    if best is None or best.r2 < MIN_COUNTER_R2:
        raise NoMatch("does not follow the counters")
    # One large step matches any other, however many quiet readings surround it.
    shared = np.maximum(best.fitted * best.problem.observed, 0)
    steps = shared.sum() ** 2 / max(shared @ shared, 1e-300)
    steps *= min(meter.period_s / max(best.response.window_s, 2 * counters.detail_s), 1)
    overlap = meter.stamp_s[0] < counters.end_s[-1] and meter.stamp_s[-1] > counters.start_s[0]
    moved = abs(best.response.middle_s) > 2 + 2 * max(meter.period_s, counters.detail_s)
    if steps < (5 if overlap and moved else 1.5 if best.r2 > 0.8 else 3) or (
        best.evidence < _needed(meter, counters, lags_s)
    ):
        raise NoMatch("shares too few changes of load with the counters")
    if len(fits) > 1:
        raise _ambiguous(meter, fits, "the counters")
    # Counters have delays of their own, which no fit can see.
    return replace(best, uncertainty_s=math.hypot(best.uncertainty_s, counters.detail_s / 2))


def _own_clock(lags_s: tuple[float, float]) -> bool:
    return lags_s[1] - lags_s[0] > 3600


def _drift(meter: Meter, lags_s: tuple[float, float]) -> float | None:
    """Only a meter on a clock of its own is searched for drift."""
    return meter.drift if meter.drift is not None or _own_clock(lags_s) else 0.0


def _fits(
    meter: Meter,
    reference: Reference,
    lags_s: tuple[float, float],
    starts: list[Response],
    known: Sequence[Fit] = (),
) -> list[Fit]:
    """Refine each start, and return the distinct fits, old and new, with the best first."""

    def is_new(response: Response, fits: Sequence[Fit]) -> bool:
        for other in (fit.response.about(response.pivot_s) for fit in fits):
            reach_s = max(meter.period_s, other.window_s, reference.detail_s / 2)
            if abs(response.middle_s - other.middle_s) < reach_s * (2 - reference.is_pattern):
                return False
        return lags_s[0] <= response.middle_s <= lags_s[1]

    fresh = (refine(meter, reference, s, final=False) for s in starts if is_new(s, known))
    kept: list[Fit] = []
    for fit in sorted([*known, *filter(None, fresh)], key=lambda fit: -fit.evidence):
        if is_new(fit.response, kept):
            kept.append(fit)
    return kept


def _settle(
    meter: Meter, pattern: Reference, load: Reference, lags_s: tuple[float, float], fits: list[Fit]
) -> tuple[list[Fit], bool]:
    """Return the fits that the counters leave standing, and whether they confirm a single one."""
    # Evenly spaced patterns fit in more places than the first search returns.
    best = fits[0].response
    starts = candidates(meter, pattern, lags_s, best.drift, MAX_ALIASES)
    if len(starts) == MAX_ALIASES:
        starts += candidates(meter, load, lags_s, best.drift)
    starts = [replace(start, window_s=best.window_s) for start in starts]
    fits = _fits(meter, pattern, lags_s, starts, fits)
    return _favoured(meter, load, [fit for fit in fits if fit.evidence > 0.4 * fits[0].evidence])


def _favoured(meter: Meter, load: Reference, fits: list[Fit]) -> tuple[list[Fit], bool]:
    """Drop the offsets at which the meter's levels are far worse explained than at the best.

    Each counter may only add power. With free signs, a few counters can be bent to fit any
    few levels, and a wrong offset would often win.
    """
    from scipy.optimize import nnls  # slow to import

    counts, errors = np.zeros(len(fits)), np.ones(len(fits))
    for index, response in enumerate(fit.response for fit in fits):
        middle_s = response.to_node(meter.stamp_s)
        rows = np.flatnonzero(load.holds(middle_s, response.window_s))
        counts[index], rows = len(rows), rows[spread(len(rows), MAX_READINGS)]
        if len(rows) > 2 * len(load.levels) + 4 and np.ptp(watts := meter.values[rows]):
            design = load.means(middle_s[rows], response.window_s).T
            watts = (watts - watts.mean()) / watts.std()
            residual = nnls(design - design.mean(axis=0), watts, maxiter=1000)[1]
            errors[index] = residual**2 / len(rows) + LINEAR_ERROR
    judged = counts >= 0.5 * counts.max()
    if (least := errors[judged].min()) > 1 - MIN_COUNTER_R2:
        return fits, False
    winner = fits[int(np.where(judged, errors, np.inf).argmin())]
    # One that the counters hardly overlap stays a rival only if it fits well by itself.
    left = [
        fit
        for fit, error, seen in zip(fits, errors, judged, strict=True)
        if (error < MIN_RATIO * least if seen else fit.evidence > 0.75 * winner.evidence)
    ]
    return left, len(left) == 1


def _independence(fit: Fit, lags_s: tuple[float, float]) -> float:
    """Return the share of the readings that count, where residuals stay alike along a slot."""
    residual, pattern = fit.problem.observed - fit.fitted, fit.problem.reference
    alike = max(float(residual[1:] @ residual[:-1]) / max(float(residual @ residual), 1e-300), 0)
    slots = np.count_nonzero(np.diff(pattern.levels[0])) + len(pattern.start_s)
    # What a close fit leaves is the shape of the load, not a sign of a chance likeness.
    if fit.r2 > (0.95 if _own_clock(lags_s) else CLEAR_R2):
        return 1.0
    return min(
        max((1 - alike) / (1 + alike), 0.7 * slots / len(residual)) * len(residual) / fit.count, 1
    )


def _needed(meter: Meter, reference: Reference, lags_s: tuple[float, float]) -> float:
    """Return the evidence that the best of all offsets tried would hardly have in noise."""
    overlaps_s = np.ptp(meter.stamp_s) + reference.end_s[-1] - reference.start_s[0]
    tried = min(lags_s[1] - lags_s[0], overlaps_s) / max(meter.period_s, reference.detail_s / 2)
    return math.log(max(tried, 1)) + (MIN_EVIDENCE if _own_clock(lags_s) else MIN_NEAR_EVIDENCE)


def _ambiguous(meter: Meter, fits: list[Fit], what: str) -> NoMatch:
    responses = [fit.response.about(float(meter.stamp_s[0])) for fit in fits]
    responses = sorted(responses, key=lambda response: abs(response.middle_s))[:2]
    lags = " and ".join(f"{r.middle_s - r.window_s / 2:.2f} s" for r in responses)
    return NoMatch(f"is ambiguous: it matches {what} about as well at lags of {lags}")


def _is_whole(fit: Fit) -> bool:
    """The stump of a code at the end of a log looks like any run."""
    pattern = fit.problem.reference
    edges_s = pattern.knots_s[np.flatnonzero(np.diff(pattern.levels[0], prepend=0, append=0))]
    first_s, last_s = fit.response.to_node(fit.problem.stamp_s[0, [0, -1]])
    reach_s = fit.response.window_s / 2
    seen = np.count_nonzero((edges_s > first_s - reach_s) & (edges_s < last_s + reach_s))
    return bool(seen >= min(len(edges_s) // len(pattern.start_s), ENOUGH_EDGES))


def _rises_and_falls(fit: Fit) -> bool:
    """Tell a pulse from the single step that any workload's start or end gives."""
    pattern, watts = fit.problem.reference, fit.problem.observed
    middle_s = fit.response.to_node(fit.problem.stamp_s[0])
    level = pattern.means(middle_s, fit.response.window_s)[0]
    span = np.searchsorted(pattern.start_s, middle_s) - 1
    starts_s = pattern.start_s[span]
    begun = pattern.means((starts_s + middle_s) / 2, middle_s - starts_s)[0] > 0
    gains = []
    for lows in (~begun, begun):
        rows = (level >= 0.5) | lows
        if (rows & (level < 0.3)).any() and np.ptp(level[rows]) > 0.3:
            gains.append(np.polyfit(level[rows], watts[rows], 1)[0])
    return bool(gains) and min(gains) > 0.25 * max(gains)
