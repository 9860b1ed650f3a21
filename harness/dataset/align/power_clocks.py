"""Placing a power channel in time: by hand, by a fit, by its stamps, or not at all."""

import math
from contextlib import suppress
from dataclasses import replace

import msgspec

from harness.core.notes import Note
from harness.dataset.align.clues import (
    MAX_START_UP_S,
    Clues,
    sharing,
    unless_start_up,
)
from harness.dataset.align.fitting import explains_as_well
from harness.dataset.align.match import CLEAR_R2, Contradicted, Flat, NoMatch, PatternUnseen
from harness.dataset.align.placing import NO_REFERENCE, Evidence, Placed, place, restamped
from harness.dataset.align.response import Response
from harness.dataset.metadata import Alignment
from harness.dataset.options import by_hand
from harness.dataset.signals.signal import Signal

MIN_ZONE_OFFSET_S = 1500
# How far off the stamps of a meter may be when nothing shows its lag.
UNSEEN_LAG_S = 1.5


def place_power(
    node: Clues, signal: Signal, clock: Alignment | None, notes: list[Note]
) -> Alignment:
    """Return a power channel's alignment: by hand, by a fit, as declared, or refused."""
    channel, declared = signal.channel, node.declared(signal)
    lag_s = by_hand(node.options.lag_s, channel, target=declared.target)
    if lag_s is not None:
        return _by_hand(node, signal, declared, lag_s, notes)
    if not node.options.runs("t"):
        return msgspec.structs.replace(declared, note=Note("timesync_off").text)
    if _is_counted_by_node(signal):
        return msgspec.structs.replace(declared, note=Note("on_nodes_clock").text)
    try:
        return fit_power(node, signal, clock)
    except NoMatch as reason:
        if clock is not None:
            return msgspec.structs.replace(sharing(declared, clock), note=reason.note.text)
        return _unfitted(node, signal, declared, reason, notes)


def _unfitted(
    node: Clues, signal: Signal, declared: Alignment, reason: NoMatch, notes: list[Note]
) -> Alignment:
    """Refuse a channel if the evidence is against its stamps, and use those otherwise."""
    key, why, is_labelled = signal.channel.key, reason.note, node.is_labelled(signal)
    is_against = isinstance(reason, Contradicted) and (node.pattern is not None or not is_labelled)
    # A part of a node, or a slow meter that is not the target, need not show the pattern.
    is_against &= declared.target or not isinstance(reason, PatternUnseen)
    if not _overlaps(node, signal) and not is_against:
        is_against, why = True, Note("not_at_events_time")
    remedy = Note("give_the_lag", {"channel": key})
    if is_against and (node.imported or _has_finished_run(node)):
        if isinstance(reason, Flat):
            remedy = Note("no_lag_mends_it")
        notes.append(Note("meter_unaligned", {"channel": key, "why": why, "remedy": remedy}))
        return msgspec.structs.replace(
            declared, method="refused", note=why.text, remedy=remedy.stored_text
        )
    if is_labelled:
        return msgspec.structs.replace(declared, note=why.text)
    if why != NO_REFERENCE and declared.target:
        notes.append(Note("stamps_unchanged", {"channel": key, "why": why, "remedy": remedy}))
    uncertainty_s = reason.doubt_s and round(max(reason.doubt_s, UNSEEN_LAG_S), 3)
    return msgspec.structs.replace(declared, uncertainty_s=uncertainty_s, note=why.text)


def fit_power(
    node: Clues, signal: Signal, clock: Alignment | None, *, pattern_only: bool = False
) -> Alignment:
    """Place a power channel by the evidence. `clock` is that of another in its stream."""
    declared, lags = node.declared(signal), node.lags(signal, clock)
    is_own = signal.channel.name in node.own_powers
    evidence = Evidence(node.schedule, node.pattern, pattern_only=pattern_only)
    if not is_own and (node.imported or node.pattern):
        evidence = replace(evidence, counters=lambda: node.counters, load=lambda: node.load)
    if not node.schedule.phases and (
        not evidence.counters()
        or (
            signal.raw.stream.name not in node.metered
            and any(s.raw.stream.name == signal.raw.stream.name for s in node.apart)
        )
    ):
        raise NoMatch(NO_REFERENCE)
    if clock is not None:
        signal = replace(signal, raw=restamped(signal.raw, clock.steps))
    meter = node.meter(signal, declared, lags, clock)
    placed = place(signal.raw, meter, evidence, lags)
    found = node.described(declared, placed)
    if clock is not None:
        found = msgspec.structs.replace(found, steps=clock.steps)
    if is_own:
        return unless_start_up(signal, declared, found)
    if placed.method == "pattern" or found.steps or (placed.is_clean and found.drift_ppm):
        return found
    if placed.method == "counters":
        return _by_counters(node, declared, placed, found)
    return _by_runs(signal, declared, placed, found)


def doubt_s(node: Clues, signal: Signal, found: Alignment) -> float:
    """Return how far off a channel's time may be, unless a close fit has placed it."""
    if found.method == "refused":
        return math.inf
    if found.uncertainty_s is not None:
        is_exact = found.fitted and found.uncertainty_s <= signal.spacing_s / 2
        return 0.0 if is_exact else found.uncertainty_s
    if found.method != "declared" or not node.options.runs("t") or _is_counted_by_node(signal):
        return 0.0
    return max(UNSEEN_LAG_S, signal.spacing_s / 2) + signal.raw.set_back_s


def _by_hand(
    node: Clues, signal: Signal, declared: Alignment, lag_s: float, notes: list[Note]
) -> Alignment:
    """Take the user's lag, and count its distance from the evidence as its uncertainty."""
    given = msgspec.structs.replace(declared, method="manual", lag_s=lag_s)
    with suppress(NoMatch):
        if declared.target and node.schedule.phases and (found := fit_power(node, signal, None)):
            off_s = abs(found.lag_s - lag_s + (found.window_s - given.window_s) / 2)
            if found.uncertainty_s is not None and off_s > found.uncertainty_s:
                given = msgspec.structs.replace(given, uncertainty_s=round(off_s, 5))
            if given.uncertainty_s and off_s > MAX_START_UP_S + signal.spacing_s:
                why = Note("other_lag_fits", {"fitted_s": found.lag_s, "given_s": lag_s})
                notes.append(Note("given_lag_doubted", {"channel": signal.channel.key, "why": why}))
                given = msgspec.structs.replace(given, note=why.text)
    return given


def _by_runs(signal: Signal, declared: Alignment, placed: Placed, found: Alignment) -> Alignment:
    """Keep the stamps unless the runs' edges are against them, since programs start late."""
    stated = Response(declared.window_s / 2, declared.window_s, 0.0, declared.first_s)
    off_s = abs(found.lag_s + (found.window_s - declared.window_s) / 2)
    uncertainty_s = found.uncertainty_s or 0.0
    if placed.is_clean and placed.fit is not None:
        is_borne_out = explains_as_well(placed.fit, stated)
    else:
        is_borne_out = off_s < max(uncertainty_s, MAX_START_UP_S / 2 + signal.spacing_s)
        uncertainty_s = min(max(uncertainty_s, off_s), UNSEEN_LAG_S + signal.spacing_s)
    if not is_borne_out:
        return found
    note = Note("runs_match_stamps").text
    return msgspec.structs.replace(declared, uncertainty_s=round(uncertainty_s, 5), note=note)


def _by_counters(node: Clues, declared: Alignment, placed: Placed, found: Alignment) -> Alignment:
    assert node.counters and placed.fit
    is_in_doubt = node.clocks == "zone in doubt" and not placed.by_runs
    if is_in_doubt and abs(found.lag_s) > MIN_ZONE_OFFSET_S:
        # Events in the meter's zone, if taken to be in the counters', would label other watts.
        apart_h = abs(found.lag_s) / 3600
        raise Contradicted(Note("zones_may_differ", {"apart_h": apart_h, "lag_s": found.lag_s}))
    if node.unplaced and not placed.by_runs:
        raise Contradicted(Note("counters_unplaced"))
    # A loose fit shows that the clocks agree, but is no ground for moving the stamps.
    off_s = found.lag_s + (found.window_s - declared.window_s) / 2
    if placed.fit.r2 < CLEAR_R2 and abs(off_s) < node.counters.detail_s:
        note = Note("counters_followed_loosely", {"r2": found.r2}).text
        uncertainty_s = round(node.counters.detail_s, 5)
        return msgspec.structs.replace(declared, uncertainty_s=uncertainty_s, note=note)
    return found


def _has_finished_run(node: Clues) -> bool:
    ends = (run.end for run in node.schedule.runs.values())
    return any(end is not None and end.status == "ok" for end in ends)


def _overlaps(node: Clues, signal: Signal) -> bool:
    spans = [other.span_s for other in node.apart]
    if len(edges_s := node.schedule.edges_s):
        spans = [(edges_s[0], edges_s[-1])]
    first_s, last_s = signal.span_s
    meet = (start_s <= last_s and end_s >= first_s for start_s, end_s in spans)
    return not node.imported or not spans or any(meet)


def _is_counted_by_node(signal: Signal) -> bool:
    return signal.raw.stream.from_probe and signal.channel.kind == "counter"
