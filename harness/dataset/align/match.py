"""Choosing among the offsets that fit, and refusing when none clearly does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness.core.arrays import Floats
from harness.core.gaps import gap_limit_s
from harness.core.judge.evidence import sustained
from harness.core.notes import Note
from harness.dataset.align.correlate import candidates
from harness.dataset.align.jumps import LATE_S
from harness.dataset.align.lag_search import Candidate, Lags, LagSearch
from harness.dataset.align.reference import LoadReference
from harness.dataset.align.response import (
    MAX_READINGS,
    Fit,
    MeterReadings,
    Response,
    refine,
    spread,
)

CLEAR_R2 = 0.7
MIN_COUNTER_R2 = 0.4
# Nats of evidence, beyond what the number of offsets tried would give by chance.
MIN_EVIDENCE = 6.0
MIN_NEAR_EVIDENCE = 3.0
MIN_LEAD = 4.0
MAX_ALIASES = 24
# The share of the variance that a linear model in counters misses even at the true offset.
LINEAR_ERROR = 0.01
MIN_RATIO = 1.8
# The evidence that bears out the stamps, that puts them in doubt, and that places a log elsewhere.
NEAR_NATS, DOUBT_NATS, SURE_NATS = -1.5, 1.0, 4.0
# An offset leads another if it shows this many edges more, which is nearly one run's.
MIN_LEAD_EDGES = 1.5
MIN_CONTRADICTING_EDGES = 8
# A pattern's edges are sharp, so few of them may be missing.
MIN_PROOF_RATIO = 3.0
MAX_LAGS_NAMED = 4
MIN_LOAD_SHARE = 0.1


class NoMatch(Exception):
    """Says why a channel was not placed, in words that follow its name."""

    doubt_s: float | None = None
    """How far off its stamps may be, if its readings give cause for more than the usual doubt."""

    def __init__(self, note: Note) -> None:
        super().__init__(note)
        self.note = note


class Contradicted(NoMatch):
    """No lag is known, and the evidence is against the stamps as they are."""


class PatternUnseen(Contradicted):
    """There is a sync pattern, which the channel does not show."""


class Flat(PatternUnseen):
    """The channel never changes."""


def choose_offset(
    found: LagSearch, load: Callable[[], LoadReference | None], *, needs_proof: bool
) -> Candidate:
    """Return the one offset that the runs and patterns support. Counters choose among equals.

    With `needs_proof`, the stamps get no benefit of the doubt.
    """
    near_nats = SURE_NATS if needs_proof or not len(found.jumps.clear_s) else NEAR_NATS
    if not needs_proof and _is_logged_by_run(found):
        raise NoMatch(Note("logged_by_run"))
    best = found.offsets[0]
    likely = [
        offset
        for offset in found.offsets
        if offset.shown >= 0.9
        and (offset.is_near or offset.is_balanced)
        and (not needs_proof or offset.shown >= MIN_PROOF_RATIO * offset.missing)
        and (offset.nats > (near_nats if offset.is_near else DOUBT_NATS) or _is_all(found, offset))
    ]
    if not likely:
        if not needs_proof:
            _require_no_contradiction(found)
        reason = NoMatch(Note("runs_unseen"))
        reason.doubt_s = _doubt_s(found)
        raise reason
    # Evenly spaced runs fit in many places, and only the true one shows the first and the last.
    leader = max(likely, key=lambda offset: offset.shown)
    lead = MIN_LEAD_EDGES + math.sqrt(leader.missing)
    equals = [o for o in likely if o.shown > leader.shown - min(lead, 0.4 * leader.shown)]
    # One that lacks nothing stays, since the odds also differ by how the readings happen to fall.
    equals = [
        o for o in equals if o.nats > best.nats - 2 * MIN_LEAD or o.missing <= best.missing + 0.5
    ] or [best]
    # Those that differ by less than a meter may lag are one, which the fine fit settles.
    reach_s = 2 * (found.scale_s + LATE_S)
    equals = [o for o in equals if o is equals[0] or o.is_near or _apart_s(o, equals[0]) > reach_s]
    if len(equals) > 1 and (counters := load()):
        kept = favoured(found.meter, counters, [offset.response for offset in equals])
        equals = [equals[index] for index in kept]
    if near := [offset for offset in equals if offset.is_near]:
        # The stamps win a tie, but not with most of their edges missing.
        if near[0].missing > near[0].shown and near[0].nats < equals[0].nats - MIN_LEAD:
            raise Contradicted(Note("most_runs_elsewhere"))
        return near[0]
    if len(equals) > 1:
        raise Contradicted(_ambiguous(found.meter, [o.response for o in equals], Note("by_runs")))
    if equals[0].nats < SURE_NATS and not _is_all(found, equals[0]):
        raise Contradicted(Note("too_few_edges"))
    return equals[0]


def _apart_s(one: Candidate, other: Candidate) -> float:
    return abs(one.response.about(other.response.pivot_s).middle_s - other.response.middle_s)


def _is_logged_by_run(found: LagSearch) -> bool:
    """Return whether the log begins and ends where most runs do, which bears out its stamps."""
    stamp_s, edges = found.meter.stamp_s, found.edges
    gaps = np.flatnonzero(np.diff(stamp_s) > gap_limit_s(found.meter.period_s))
    counts = []
    for direction, bounds_s in (
        (1, stamp_s[np.append(0, gaps + 1)]),
        (-1, stamp_s[np.append(gaps, -1)]),
    ):
        edges_s = edges.time_s[edges.direction == direction]
        first, last = np.searchsorted(
            bounds_s, edges_s + np.array([[-1], [1]]) * found.meter.period_s
        )
        counts += (last > first).tolist()
    return sum(counts) >= max(2, 0.6 * len(counts))


def _doubt_s(found: LagSearch) -> float | None:
    """Return how far off the stamps may be: to a better offset, the nearest jumps or a gap."""
    best, near = found.offsets[0], next((o for o in found.offsets if o.is_near), None)
    if (
        near
        and best.is_balanced
        and best.nats > near.nats + MIN_LEAD
        and best.shown > 2 * best.missing
    ):
        return _apart_s(best, near) + found.scale_s
    edges_s = found.edges.time_s[found.edges.direction != 0] + found.lags.expected_s
    edges_s, jumps_s = edges_s[found.jumps.covers(edges_s)], found.jumps.clear_s
    if not len(edges_s):
        return None
    if not len(jumps_s):
        return _to_hiding_gap_s(found.meter, edges_s)
    around = (np.searchsorted(jumps_s, edges_s) + np.array([[-1], [0]])).clip(0, len(jumps_s) - 1)
    apart_s = float(np.median(np.abs(jumps_s[around] - edges_s).min(axis=0)))
    return min(apart_s + found.scale_s, found.lags.high_s)


def _to_hiding_gap_s(meter: MeterReadings, edges_s: Floats) -> float | None:
    """Return how far the runs are from a gap in the log that could hide them all, if any."""
    least_s = max(0.8 * float(np.ptp(edges_s)), gap_limit_s(meter.period_s))
    gaps = np.flatnonzero(np.diff(meter.stamp_s) > least_s)
    middles_s = (meter.stamp_s[gaps] + meter.stamp_s[gaps + 1]) / 2
    return float(np.abs(middles_s - edges_s.mean()).min()) if len(gaps) else None


def _is_all(found: LagSearch, offset: Candidate) -> bool:
    """Return whether the runs account for every jump in the log, which no chance match does."""
    is_whole = offset.missing < 0.5 and offset.shown > max(len(found.jumps.clear_s) - 0.5, 1.5)
    is_whole &= len(found.jumps.clear_s) >= 2
    return is_whole and offset.nats > NEAR_NATS


def _require_no_contradiction(found: LagSearch) -> None:
    """Refuse a meter that shows changes of load, and none where the stamps put the runs."""
    near = next((offset for offset in found.offsets if offset.is_near), None)
    if near is not None and near.shown < 0.5 <= near.missing and _is_idle_in_runs(found, near):
        raise Contradicted(Note("idle_during_runs"))
    if near is None or near.missing < max(MIN_CONTRADICTING_EDGES, 3 * near.shown):
        return
    best = found.offsets[0]
    if best.shown > max(best.missing, near.missing / 2) and best.nats > near.nats + 2 * MIN_LEAD:
        raise Contradicted(Note("most_runs_elsewhere"))
    if len(found.jumps.clear_s) >= near.missing / 2 and not _is_higher_in_runs(found, near):
        raise Contradicted(Note("changes_at_other_times"))


def _is_idle_in_runs(found: LagSearch, offset: Candidate) -> bool:
    """Return whether the meter reads its lowest level in the runs, and clearly more elsewhere."""
    meter, edges = found.meter, found.edges
    last = np.searchsorted(edges.time_s, offset.response.to_node(meter.stamp_s)) - 1
    in_runs = meter.values[(last >= 0) & (edges.direction[last] >= 0)]
    low, high = np.quantile(meter.values, 0.1), sustained(meter.values, 2).max()
    is_loaded = len(found.jumps.clear_s) > 0 and high - low > MIN_LOAD_SHARE * abs(low)
    return bool(is_loaded and len(in_runs) and in_runs.mean() < low + 0.15 * (high - low))


def _is_higher_in_runs(found: LagSearch, offset: Candidate) -> bool:
    """Return whether work draws more than the rests beside it, as in programs that start slowly."""
    edges = found.edges.only(found.edges.direction != 0)
    meter, at_s = found.meter, offset.response.to_stamp(edges.time_s)
    longest_s = np.minimum(edges.before_s, edges.after_s)
    bounds_s = at_s + np.array(
        [
            -np.minimum(edges.before_s, 2 * longest_s),
            0 * at_s,
            np.minimum(edges.after_s, 2 * longest_s),
        ]
    )
    rows = np.searchsorted(meter.stamp_s, bounds_s)
    counts, totals = (
        np.diff(rows, axis=0),
        np.diff(np.append(0, np.cumsum(meter.values))[rows], axis=0),
    )
    known = counts.min(axis=0) > 0
    before, after = totals[:, known] / counts[:, known]
    return (
        bool(np.mean(edges.direction[known] * (after - before) > 0) > 0.75) if known.any() else True
    )


def match_counters(
    meter: MeterReadings,
    counters: LoadReference,
    lags: Lags,
    load: Callable[[], LoadReference | None],
) -> Fit:
    """Find the counters' changes in the meter. `load` also has the counters that react slowly."""
    # Only a meter on a clock of its own is searched for drift.
    drift = meter.drift if meter.drift is not None or lags.is_own_clock else 0.0
    fits = _fits(meter, counters, lags, candidates(meter, counters, lags[:2], drift, MAX_ALIASES))
    fits = [
        fit
        for fit in fits
        if fit.evidence >= min(0.6 * fits[0].evidence, fits[0].evidence - MIN_LEAD)
    ]
    if len(fits) > 1:
        kept = favoured(meter, load() or counters, [fit.response for fit in fits])
        fits = [fits[index] for index in kept]
    best = fit_counters(meter, counters, fits[0].response) if fits else None
    if best is None or best.r2 < MIN_COUNTER_R2:
        raise NoMatch(Note("counters_not_followed"))
    # One large step matches any other, however many quiet readings surround it.
    shared = np.maximum(best.fitted * best.problem.observed, 0)
    steps = shared.sum() ** 2 / max(shared @ shared, 1e-300)
    steps *= min(meter.period_s / max(best.response.window_s, 2 * counters.detail_s), 1)
    overlap = meter.stamp_s[0] < counters.end_s[-1] and meter.stamp_s[-1] > counters.start_s[0]
    moved = abs(best.response.middle_s) > 2 + 2 * max(meter.period_s, counters.detail_s)
    if steps < (5 if overlap and moved else 1.5 if best.r2 > 0.8 else 3) or (
        best.evidence < _needed(meter, counters, lags)
    ):
        raise NoMatch(Note("too_few_shared_changes"))
    if len(fits) > 1:
        raise NoMatch(_ambiguous(meter, [fit.response for fit in fits], Note("by_counters")))
    return best


def fit_counters(meter: MeterReadings, counters: LoadReference, start: Response) -> Fit | None:
    """Fit the meter to the counters, from a response that is about right."""
    if (fit := refine(meter, counters, start, final=True)) is None:
        return None
    # Counters have delays of their own, which no fit can see.
    return replace(fit, uncertainty_s=math.hypot(fit.uncertainty_s, counters.detail_s / 2))


def _fits(
    meter: MeterReadings, counters: LoadReference, lags: Lags, starts: list[Response]
) -> list[Fit]:
    """Refine each start, and return the distinct fits, with the best first."""

    def is_new(response: Response, fits: Sequence[Fit]) -> bool:
        for other in (fit.response.about(response.pivot_s) for fit in fits):
            reach_s = max(meter.period_s, other.window_s, counters.detail_s / 2)
            if abs(response.middle_s - other.middle_s) < 2 * reach_s:
                return False
        return lags.low_s <= response.middle_s <= lags.high_s

    refined = (refine(meter, counters, start, final=False) for start in starts)
    kept: list[Fit] = []
    for fit in sorted(filter(None, refined), key=lambda fit: -fit.evidence):
        if is_new(fit.response, kept):
            kept.append(fit)
    return kept


def favoured(meter: MeterReadings, load: LoadReference, responses: Sequence[Response]) -> list[int]:
    """Return the responses at which the counters explain the meter about as well as at any.

    Each counter may only add power. With free signs, a few counters can be bent to fit any
    few levels, and a wrong offset would often win.
    """
    from scipy.optimize import nnls  # slow to import

    counts, errors = np.zeros(len(responses)), np.ones(len(responses))
    for index, response in enumerate(responses):
        middle_s = response.to_node(meter.stamp_s)
        rows = np.flatnonzero(load.holds(middle_s, response.window_s))
        counts[index], rows = len(rows), rows[spread(len(rows), MAX_READINGS)]
        if len(rows) > 2 * len(load.levels) + 4 and np.ptp(watts := meter.values[rows]):
            design = load.means(middle_s[rows], response.window_s).T
            watts = (watts - watts.mean()) / watts.std()
            residual = nnls(design - design.mean(axis=0), watts, maxiter=1000)[1]
            errors[index] = residual**2 / len(rows) + LINEAR_ERROR
    # A few readings are easy to explain, so the best is the one that explains most.
    evidence = counts * -np.log(errors.clip(max=1))
    best = int(evidence.argmax())
    if errors[best] > 1 - MIN_COUNTER_R2:
        return list(range(len(responses)))
    kept = (errors < MIN_RATIO * errors[best]) & (evidence > 0.8 * evidence[best])
    if errors[best] > 1 - CLEAR_R2:  # then one that the counters hardly overlap stays a rival
        kept |= counts < 0.5 * counts.max()
    return [int(index) for index in np.flatnonzero(kept)]


def _needed(meter: MeterReadings, reference: LoadReference, lags: Lags) -> float:
    """Return the evidence that the best of all offsets tried would hardly have in noise."""
    overlaps_s = np.ptp(meter.stamp_s) + reference.end_s[-1] - reference.start_s[0]
    tried = min(lags.high_s - lags.low_s, overlaps_s) / max(meter.period_s, reference.detail_s / 2)
    return math.log(max(tried, 1)) + (MIN_EVIDENCE if lags.is_own_clock else MIN_NEAR_EVIDENCE)


def _ambiguous(meter: MeterReadings, responses: Sequence[Response], evidence: Note) -> Note:
    """Name all the lags that fit, or none: some of them would read as advice."""
    at_first = (response.about(float(meter.stamp_s[0])) for response in responses)
    lags_s = sorted(response.middle_s - response.window_s / 2 for response in at_first)
    if len(lags_s) > MAX_LAGS_NAMED:
        return Note("many_lags_fit", {"evidence": evidence, "count": len(lags_s)})
    *first_s, last_s = map(float, lags_s)
    return Note("several_lags_fit", {"evidence": evidence, "lags_s": [*first_s], "last_s": last_s})
