"""Placing one channel in its node's time, by all the evidence: patterns, runs and counters."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from harness.core.arrays import Floats
from harness.core.journal import SYNC_PHASES
from harness.core.judge.evidence import PULSE
from harness.core.notes import Note
from harness.dataset.align.clock_steps import Side, find_sides, stray_ends_s
from harness.dataset.align.fitting import LEVELS_FACTOR, fit_edges, fit_pattern, work_reference
from harness.dataset.align.lag_search import Candidate, Lags, LagSearch, survey
from harness.dataset.align.match import (
    CLEAR_R2,
    MIN_COUNTER_R2,
    Contradicted,
    NoMatch,
    PatternUnseen,
    choose_offset,
    fit_counters,
    match_counters,
)
from harness.dataset.align.reference import LoadReference
from harness.dataset.align.response import Fit, MeterReadings, Response, refine
from harness.dataset.metadata import ClockStep, Method
from harness.dataset.schedule import Schedule
from harness.dataset.signals.raw import RawChannel

NO_REFERENCE = Note("no_time_reference")
NO_PATTERN = Note("pattern_unseen")
MIN_PATTERN_R2 = 0.5
# A fit to the pattern that is this exact, as a share of the meter's scale, needs no second opinion.
EXACT_SCALES = 0.2
# A fine fit that ends further than this from where the survey put the meter has lost its way.
MAX_MOVE_SCALES = 1.5
# The runs' edges are as good as a pattern if this share of them shows, and they fit this well.
CLEAN_SHARE, CLEAN_R2 = 0.8, 0.93
# Where a pattern does not show, any load has a run or two that fit, but not this many edges.
MIN_EDGES_ALONE, MIN_EDGES_NEAR = 6, 4
# With fewer edges in all for each of a pulse, the runs have little to add to a pattern.
EDGES_A_PULSE_EDGE = 3
# What a ragged load needs, where only a few seconds of lag are in question.
MIN_RAGGED_R2, MIN_RAGGED_NATS, MAX_STARTS = 0.35, 6.0, 3


@dataclass(frozen=True)
class Evidence:
    """What a node's channels can be lined up with."""

    schedule: Schedule
    pattern: LoadReference | None
    counters: Callable[[], LoadReference | None] = lambda: None
    """The node's own quick view of its load, on another clock than the meter."""
    load: Callable[[], LoadReference | None] = lambda: None
    """The same with the temperatures, which tell runs apart but cannot time them."""
    pattern_only: bool = False


@dataclass(frozen=True)
class Placed:
    response: Response
    uncertainty_s: float
    method: Method
    fit: Fit | None = None
    steps: list[ClockStep] = field(default_factory=list)
    by_runs: bool = True
    """Whether the runs or patterns bear it out, and not the counters alone."""
    is_clean: bool = True
    """Whether the load changed as sharply as a pattern's does, and when the events say."""
    shows_pattern: bool = False


def place(raw: RawChannel, meter: MeterReadings, evidence: Evidence, lags: Lags) -> Placed:
    """Find a meter's lag, window and drift, and the steps of its clock. Raises `NoMatch`."""
    found = survey(meter, evidence.schedule, evidence.pattern, lags)
    if found is None:
        return _by_counters(meter, evidence, lags, None, NoMatch(NO_REFERENCE))
    if lags.is_own_clock and (sides := find_sides(found)) is not None:
        return _by_sides(raw, found, evidence, sides)
    # A meter that could show the pattern has to, or else the runs, before it is believed.
    pattern = evidence.pattern
    needs_proof = pattern is not None and pattern.detail_s > 0.75 * meter.period_s
    try:
        return _by_schedule(raw, found, evidence, needs_proof=needs_proof)
    except NoMatch as why:
        reason = why
    if needs_proof and not (lags.is_own_clock and isinstance(reason, Contradicted)):
        # Runs may load nothing, and a pattern may get no processor time.
        for part in _parts(evidence):
            if own := survey(meter, part.schedule, part.pattern, lags):
                with suppress(NoMatch):
                    # Every load has a burst or two that fit a part of the evidence somewhere.
                    if own.offsets[0].is_near or own.offsets[0].shown >= MIN_EDGES_ALONE:
                        return _by_schedule(raw, own, part, needs_proof=True)
        if not lags.is_own_clock and (placed := _by_levels(found, evidence)):
            return placed
    if needs_proof and not isinstance(reason, Contradicted):
        reason = PatternUnseen(NO_PATTERN)
    return _by_counters(meter, evidence, lags, found, reason)


def _by_schedule(
    raw: RawChannel, found: LagSearch, evidence: Evidence, *, needs_proof: bool
) -> Placed:
    """Place a meter by the edges and patterns that it shows, or raise `NoMatch`."""
    offset = choose_offset(found, evidence.load, needs_proof=needs_proof)
    is_few = offset.shown < MIN_EDGES_ALONE and not needs_proof
    if is_few and found.lags.is_own_clock and (other := _elsewhere(found, evidence, offset)):
        return other
    placed = _fine_fit(found.meter, found, evidence, offset.response, offset.patterns >= 0.5)
    is_close = placed.fit is not None and placed.fit.r2 > CLEAN_R2
    is_proved = _shows_the_runs(found, offset) and (is_close or offset.shown > MIN_EDGES_ALONE)
    # The stump of a code at the end of a log looks like any run.
    signed = int(np.count_nonzero(found.edges.direction))
    is_stump = offset.shown < 0.6 * min(signed, MIN_EDGES_ALONE)
    if needs_proof and (is_stump or not (placed.shows_pattern or is_proved)):
        raise NoMatch(NO_PATTERN)
    return _without_stray_ends(raw, found, placed)


def _elsewhere(found: LagSearch, evidence: Evidence, offset: Candidate) -> Placed | None:
    """Return where the counters put a meter, if that is not where a few edges happen to fit."""
    with suppress(NoMatch):
        if counters := evidence.counters():
            fit = match_counters(found.meter, counters, found.lags, evidence.load)
            apart_s = fit.response.middle_s - offset.response.about(fit.response.pivot_s).middle_s
            is_busy = len(found.jumps.clear_s) > 2 * offset.shown
            if is_busy and abs(apart_s) > 2 * (found.scale_s + counters.detail_s):
                return Placed(fit.response, fit.uncertainty_s, "counters", fit, by_runs=False)
    return None


def _parts(evidence: Evidence) -> Iterator[Evidence]:
    """Yield the evidence of the patterns alone, and then that of the runs alone."""
    phases, runs = evidence.schedule.phases, evidence.schedule.runs
    yield replace(evidence, schedule=Schedule([p for p in phases if p.phase in SYNC_PHASES], runs))
    if not evidence.pattern_only:
        others = [phase for phase in phases if phase.phase != "sync_high"]
        yield replace(evidence, schedule=Schedule(others, runs), pattern=None)


def _by_levels(found: LagSearch, evidence: Evidence) -> Placed | None:
    """Fit a meter on the node's timeline whose load is too ragged to show edges."""
    assert evidence.pattern is not None
    references: dict[Method, LoadReference] = {"pattern": evidence.pattern}
    if not evidence.pattern_only:
        references["phases"] = work_reference(found.edges, evidence.pattern.detail_s)
    fits = [
        Placed(fit.response, max(fit.uncertainty_s, found.scale_s / 2), method, fit)
        for method, reference in references.items()
        for offset in found.offsets[:MAX_STARTS]
        if (fit := refine(found.meter, reference, offset.response, final=True))
        and fit.r2 >= MIN_RAGGED_R2
        and found.lags.low_s <= fit.response.middle_s <= found.lags.high_s
    ]
    best = max(fits, key=lambda placed: placed.fit.evidence if placed.fit else 0, default=None)
    return best if best and best.fit and best.fit.evidence >= MIN_RAGGED_NATS else None


def _without_stray_ends(raw: RawChannel, found: LagSearch, placed: Placed) -> Placed:
    """Leave out a first or last run that may lie beyond a step of a clock, too small to place."""
    # Among few runs, a stray one is itself enough to make a sharp fit unclean.
    is_sharp = placed.is_clean or (placed.fit is not None and placed.fit.r2 > CLEAN_R2)
    if not found.lags.is_own_clock or not is_sharp:
        return placed
    first_s, last_s = stray_ends_s(found, placed.response)
    steps = [ClockStep(from_s=raw.first_s - 1, to_s=first_s, shift_s=0)] if first_s else []
    steps += [ClockStep(from_s=last_s, to_s=raw.last_s + 1, shift_s=0)] if last_s else []
    return replace(placed, steps=steps)


def _shows_the_runs(found: LagSearch, offset: Candidate) -> bool:
    """Return whether the edges alone prove an offset, where no pattern does."""
    signed = int(np.count_nonzero(found.edges.direction))
    is_whole = offset.missing < 0.5 and (found.edges.kind != PULSE).any()
    least = MIN_EDGES_NEAR if offset.is_near and is_whole and found.has_pulses else MIN_EDGES_ALONE
    is_enough = signed >= least or not found.lags.is_own_clock
    return is_enough and offset.shown >= CLEAN_SHARE * min(signed, 3 * MIN_EDGES_ALONE)


def _by_counters(
    meter: MeterReadings, evidence: Evidence, lags: Lags, found: LagSearch | None, reason: NoMatch
) -> Placed:
    """Try the counters alone, where the runs did not settle it. `reason` says why they did not."""
    if (counters := evidence.counters()) is None:
        raise reason
    try:
        fit = match_counters(meter, counters, lags, evidence.load)
    except NoMatch:
        if found is not None:
            raise reason from None
        raise
    placed = Placed(fit.response, fit.uncertainty_s, "counters", fit, by_runs=False)
    if found is None:
        return placed
    nats = found.nats_at(fit.response)[found.edges.direction != 0]
    if np.count_nonzero(nats > 0) > 3 * np.count_nonzero(nats < 0):
        closer = _fine_fit(meter, found, evidence, fit.response, found.has_pulses)
        return closer if len(nats) >= MIN_EDGES_ALONE else placed
    # Counters on another clock than the events would put the meter on that clock too.
    if lags.is_own_clock and isinstance(reason, Contradicted):
        raise reason
    return placed


def _fine_fit(
    meter: MeterReadings, found: LagSearch, evidence: Evidence, start: Response, has_pattern: bool
) -> Placed:
    """Return the most exact of the fits that the evidence allows."""
    fits: list[Placed] = []

    def offer(method: Method, fit: Fit | None, least_r2: float) -> None:
        if fit is not None and fit.r2 >= least_r2:
            moved_s = fit.response.middle_s - start.about(fit.response.pivot_s).middle_s
            if abs(moved_s) <= MAX_MOVE_SCALES * max(found.scale_s, fit.response.window_s / 2):
                fits.append(Placed(fit.response, fit.uncertainty_s, method, fit))

    if has_pattern and evidence.pattern is not None:
        offer("pattern", fit_pattern(meter, evidence.pattern, start), MIN_PATTERN_R2)
    least_r2 = CLEAR_R2 if len(found.edges.time_s) >= MIN_EDGES_ALONE else CLEAN_R2
    shows_pattern = any(one.fit and one.fit.r2 >= least_r2 for one in fits)
    is_exact = bool(fits) and fits[0].uncertainty_s <= EXACT_SCALES * found.scale_s
    if is_exact and not evidence.pattern_only and not found.lags.is_own_clock:
        fits[0] = _sharpened(fits[0], meter, found)
    if not is_exact and not evidence.pattern_only:
        is_shown = found.nats_at(start) > 0
        edges = found.edges.only(found.edges.sharp & is_shown)
        fit = fit_edges(meter, edges, start, found.scale_s)
        offer("phases", fit, MIN_PATTERN_R2)
        if fits and fits[-1].method == "phases":
            should_show = found.jumps.covers(start.to_stamp(found.edges.time_s))
            should_show &= found.edges.direction != 0
            is_sharp = fit is not None and fit.r2 > CLEAN_R2
            is_clean = is_sharp and is_shown[should_show].sum() > CLEAN_SHARE * should_show.sum()
            fits[-1] = replace(fits[-1], is_clean=bool(is_clean))
        if not has_pattern and (counters := evidence.counters()):
            least_r2 = CLEAR_R2 if fits and fits[-1].is_clean else MIN_COUNTER_R2
            offer("counters", fit_counters(meter, counters, start), least_r2)
    if not fits:
        return Placed(start, found.scale_s, "phases", is_clean=False)
    # A pattern's edges are exact, and a program's are not, so the pattern wins a near thing.
    best = min(
        fits,
        key=lambda one: (
            not one.is_clean,
            one.uncertainty_s * (0.6 if one.method == "pattern" else 1),
        ),
    )
    return replace(best, shows_pattern=shows_pattern)


def _sharpened(placed: Placed, meter: MeterReadings, found: LagSearch) -> Placed:
    """Let many runs' edges move a fit to few pulses, within its uncertainty, if they are sharp."""
    edges, start = found.edges, placed.response
    edges = edges.only(edges.sharp & (edges.direction != 0) & (found.nats_at(start) > 0))
    if len(edges.time_s) < EDGES_A_PULSE_EDGE * np.count_nonzero(edges.kind == PULSE):
        return placed
    fit = fit_edges(meter, edges, start, found.scale_s)
    if (
        fit is None
        or not fit.uncertainty_s < LEVELS_FACTOR * placed.uncertainty_s
        or fit.response.drift
    ):
        return placed
    moved_s = abs(fit.response.middle_s - start.middle_s)
    is_within = not start.drift and moved_s < placed.uncertainty_s + fit.uncertainty_s
    return replace(placed, response=fit.response) if is_within else placed


def _by_sides(raw: RawChannel, found: LagSearch, evidence: Evidence, sides: list[Side]) -> Placed:
    """Fit each side of a clock's steps, and return the steps that bring all onto the first."""
    covered = np.count_nonzero(found.nats_at(sides[0].response)) if sides else 1
    if sum(len(side.edges) for side in sides) < covered / 2:
        raise Contradicted(Note("clock_steps_unplaced"))
    sure = list(zip(sides, _kept_spans_s(found, sides), strict=True))
    main, main_span_s = max(sure, key=lambda pair: len(pair[0].edges))
    evidence = replace(evidence, counters=lambda: None)

    def fitted(meter: MeterReadings, side: Side, span_s: tuple[float, float]) -> Placed:
        if len((part := meter.between(*span_s)).values) >= 4:
            own = replace(found, edges=found.edges.only(side.edges))
            return _fine_fit(part, own, evidence, side.response, found.has_pulses)
        return Placed(side.response, found.scale_s, "phases")

    drift = found.meter.drift if main.response.drift else 0.0
    best = fitted(replace(found.meter, drift=drift), main, main_span_s)
    response = best.response
    fixed = replace(
        found.meter, drift=response.drift, window_s=response.window_s, window_is_fixed=True
    )
    steps: list[ClockStep] = []
    uncertainty_s, shift_s, end_s = best.uncertainty_s, 0.0, -math.inf
    for side, (start_s, next_end_s) in sure:
        own = best if side is main else fitted(fixed, side, (start_s, next_end_s))
        middle_s = own.response.about(response.pivot_s).middle_s
        if side is sure[0][0]:
            response = replace(response, middle_s=middle_s)
        if side.gap_s:
            end_s, start_s, lost_s = _widest_gap(raw, *side.gap_s)
            shift_s += lost_s
        else:
            shift_s = middle_s - response.middle_s
        uncertainty_s = max(uncertainty_s, own.uncertainty_s)
        if math.isfinite(start_s):
            from_s = max(end_s, raw.first_s - 1)
            steps.append(ClockStep(from_s=from_s, to_s=start_s, shift_s=round(shift_s, 5)))
        end_s = next_end_s
    if math.isfinite(end_s):
        steps.append(ClockStep(from_s=end_s, to_s=raw.last_s + 1, shift_s=round(shift_s, 5)))
    return Placed(response, uncertainty_s, best.method, None, steps)


def _kept_spans_s(found: LagSearch, sides: list[Side]) -> list[tuple[float, float]]:
    """Return the stamps that surely lie on each side: those around its edges, and between."""
    time_s, bounds_s = found.edges.time_s, [-math.inf]
    reach_s = 4 * found.scale_s + sides[0].response.window_s
    # Runs before the first side or after the last may be on yet another, which is not known.
    if (found.nats_at(sides[0].response)[: sides[0].edges[0]] < 0).any():
        bounds_s = [float(sides[0].response.to_stamp(time_s[sides[0].edges])[0]) - reach_s]
    for earlier, later in itertools.pairwise(sides):
        if later.gap_s:
            bounds_s += [later.gap_s[0] + 1e-6, later.gap_s[1]]
            continue
        last_s, first_s = time_s[earlier.edges[-1:]], time_s[later.edges[:1]]
        end_s = float(earlier.response.to_stamp(last_s)[0])
        start_s = float(later.response.to_stamp(first_s)[0])
        room_s = min(start_s - end_s, float(first_s[0] - last_s[0]) - found.scale_s)
        margin_s = min(reach_s, room_s / 2 - 1e-3)
        bounds_s += [end_s + margin_s, start_s - margin_s]
    bounds_s.append(math.inf)
    if (found.nats_at(sides[-1].response)[sides[-1].edges[-1] + 1 :] < 0).any():
        bounds_s[-1] = float(sides[-1].response.to_stamp(time_s[sides[-1].edges])[-1]) + reach_s
    return list(zip(bounds_s[::2], bounds_s[1::2], strict=True))


def _widest_gap(raw: RawChannel, start_s: float, end_s: float) -> tuple[float, float, float]:
    """Return the rows around a gap, and by how much they are further apart than others."""
    stamp_s = raw.between(start_s, end_s)[0]
    steps_s = np.diff(stamp_s)
    inside = (stamp_s[:-1] >= start_s) & (stamp_s[1:] <= end_s)
    row = int((steps_s * inside).argmax())
    return float(stamp_s[row]), float(stamp_s[row + 1]), float(steps_s[row] - np.median(steps_s))


def restamped(raw: RawChannel, steps: list[ClockStep]) -> RawChannel:
    """Return a channel less the steps of its clock, and without what lies within them."""
    if not steps:
        return raw
    from_s, to_s, shifts_s = np.array([(s.from_s, s.to_s, s.shift_s) for s in steps]).T

    def moved(stamp_s: Floats) -> Floats:
        shift_s: Floats = np.append(0, shifts_s)[np.searchsorted(to_s, stamp_s, side="right")]
        return stamp_s - shift_s

    def change(stamp_s: Floats, values: Floats) -> tuple[Floats, Floats]:
        kept = np.searchsorted(from_s, stamp_s) == np.searchsorted(to_s, stamp_s, side="right")
        return moved(stamp_s[kept]), values[kept]

    result = raw.rewritten(change)
    result.breaks_s = moved(np.array(raw.breaks_s)).tolist()
    result.cuts_s = moved(np.array(raw.cuts_s)).tolist()
    result.cuts_s += [(start_s + end_s) / 2 for start_s, end_s in unplaced_s(raw, steps)]
    result.last_row_s = float(moved(np.array([raw.last_row_s]))[0])
    return result


def unplaced_s(raw: RawChannel, steps: list[ClockStep]) -> list[tuple[float, float]]:
    """Return the stretches around steps whose moment is not known, in the corrected stamps."""
    spans_s, shift_s = [], 0.0
    for step in steps:
        stamp_s = raw.between(step.from_s, step.to_s)[0]
        if not (step.from_s in stamp_s and step.to_s in stamp_s):
            spans_s.append((step.from_s - shift_s, step.to_s - step.shift_s))
        shift_s = step.shift_s
    return spans_s
