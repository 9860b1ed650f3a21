"""Choosing among the offsets that fit, and refusing when none clearly does."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from harness.dataset.correlate import candidates
from harness.dataset.reference import Reference
from harness.dataset.response import Fit, Meter, Response, assess, refine

MIN_PATTERN_R2 = 0.3
CLEAR_PATTERN_R2 = 0.7
MIN_COUNTER_R2 = 0.4
# Nats of evidence, beyond what the number of offsets tried would give by chance.
MIN_EVIDENCE = 4.0
MIN_LEAD = 4.0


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
    if not fits:
        raise NoMatch("does not show the sync pattern")
    settled = False
    if len(fits) > 1 and fits[1].evidence > 0.5 * fits[0].evidence and (load := counters()):
        fits, settled = _settle(meter, pattern, load, lags_s, fits)
    best = refine(meter, pattern, fits[0].response, final=True)
    if best is None or best.r2 < MIN_PATTERN_R2 or not _rises_and_falls(best):
        raise NoMatch("does not show the sync pattern")
    if best.evidence < MIN_EVIDENCE + (0 if settled else _chance(meter, pattern, lags_s)):
        raise NoMatch(
            f"matches the sync pattern too weakly (R² {best.r2:.2f} on {len(best.fitted)} readings)"
        )
    if len(fits) > 1 and not settled:
        share = 0.015 if best.r2 > CLEAR_PATTERN_R2 else 0.4
        _require_lead(meter, fits, share, "the sync pattern")
    return best


def match_counters(meter: Meter, counters: Reference, lags_s: tuple[float, float]) -> Fit:
    fits = _fits(
        meter, counters, lags_s, candidates(meter, counters, lags_s, _drift(meter, lags_s))
    )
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
        best.evidence < 2 * MIN_EVIDENCE + _chance(meter, counters, lags_s)
    ):
        raise NoMatch("shares too few changes of load with the counters")
    if len(fits) > 1:
        _require_lead(meter, fits, 0.25, "the counters")
    # Counters have delays of their own, which no fit can see.
    return replace(best, uncertainty_s=math.hypot(best.uncertainty_s, counters.detail_s / 2))


def _drift(meter: Meter, lags_s: tuple[float, float]) -> float | None:
    """Only a meter on a clock of its own is searched for drift."""
    return meter.drift if meter.drift is not None or lags_s[1] - lags_s[0] > 3600 else 0.0


def _fits(
    meter: Meter, reference: Reference, lags_s: tuple[float, float], starts: list[Response]
) -> list[Fit]:
    """Refine each start, and return the distinct results, the best first."""
    fits = filter(None, (refine(meter, reference, start, final=False) for start in starts))
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: -fit.evidence):
        allowed = lags_s[0] <= fit.response.middle_s <= lags_s[1]
        if allowed and not any(_same(meter, reference, fit, other) for other in kept):
            kept.append(fit)
    return kept


def _same(meter: Meter, reference: Reference, fit: Fit, other: Fit) -> bool:
    apart_s = fit.response.middle_s - other.response.about(fit.response.pivot_s).middle_s
    reach_s = max(meter.period_s, other.response.window_s, reference.detail_s / 2)
    return abs(apart_s) < reach_s * (1 if reference.is_pattern else 2)


def _settle(
    meter: Meter, pattern: Reference, load: Reference, lags_s: tuple[float, float], fits: list[Fit]
) -> tuple[list[Fit], bool]:
    """Return the fits with the counters' choice first, and whether that choice is clear."""
    # Evenly spaced patterns fit in more places than the search returns.
    hinted = [
        replace(start, window_s=fits[0].response.window_s)
        for start in candidates(meter, load, lags_s, fits[0].response.drift)[:2]
    ]
    for fit in _fits(meter, pattern, lags_s, hinted):
        if not any(_same(meter, pattern, fit, other) for other in fits):
            fits = sorted([*fits, fit], key=lambda fit: -fit.evidence)
    votes = []
    for fit in fits:
        if fit.evidence > 0.4 * fits[0].evidence and (vote := assess(meter, load, fit.response)):
            votes.append((vote.evidence, vote.r2, fit))
    votes.sort(key=lambda vote: -vote[0])
    if not votes or votes[0][1] < MIN_COUNTER_R2:
        return fits, False
    if len(votes) > 1 and votes[1][0] > 0.85 * votes[0][0] - MIN_LEAD:
        return [
            fit
            for evidence, _, fit in sorted(votes, key=lambda v: -v[2].evidence)
            if evidence > 0.85 * votes[0][0] - MIN_LEAD
        ], False
    return [votes[0][2]], True


def _chance(meter: Meter, reference: Reference, lags_s: tuple[float, float]) -> float:
    """Return the evidence that the best of all offsets tried would have in noise."""
    overlaps_s = np.ptp(meter.stamp_s) + reference.end_s[-1] - reference.start_s[0]
    tried = min(lags_s[1] - lags_s[0], overlaps_s) / max(meter.period_s, reference.detail_s / 2)
    return math.log(max(tried, 1))


def _require_lead(meter: Meter, fits: list[Fit], share: float, what: str) -> None:
    if fits[0].evidence - fits[1].evidence < max(MIN_LEAD, share * fits[0].evidence):
        responses = [fit.response.about(float(meter.stamp_s[0])) for fit in fits[:2]]
        lags = " and ".join(f"{r.middle_s - r.window_s / 2:.2f} s" for r in responses)
        raise NoMatch(f"is ambiguous: it matches {what} about as well at lags of {lags}")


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
