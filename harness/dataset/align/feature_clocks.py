"""Placing a node's counters in time, where another tool logged them."""

from dataclasses import replace

import msgspec

from harness.dataset.align.clues import MAX_METER_LAG_S, Clues, as_placed, sharing, unless_start_up
from harness.dataset.align.match import Contradicted, NoMatch
from harness.dataset.align.placing import Evidence, place, restamped
from harness.dataset.align.reference import (
    MAX_COUNTERS,
    quick_counters,
)
from harness.dataset.metadata import Alignment, Trace
from harness.dataset.options import by_hand
from harness.dataset.signals.signal import Signal

MAX_COUNTERS_TRIED = 3
MIN_FEATURE_R2 = 0.8


def place_features(node: Clues) -> None:
    """Give features their own lags: other tools' counters trail the load, or have a third clock."""
    streams: dict[str, list[Signal]] = {}
    for signal in node.features:
        streams.setdefault(signal.raw.stream.name, []).append(signal)
    automatic = node.options.runs("t") and not node.options.is_literal("t")
    if node.imported and automatic:
        for signals in streams.values():
            _place_stream(node, signals)
    for signal in node.signals.values():
        lag_s = by_hand(node.options.lag_s, signal.channel, target=False)
        if lag_s is not None and not signal.is_power:
            node.placed[signal.channel.name] = msgspec.structs.replace(
                node.declared(signal), method="manual", lag_s=lag_s
            )
    for name, alignment in node.placed.items():
        node.signals[name] = as_placed(node.signals[name], alignment)


def _place_stream(node: Clues, signals: list[Signal]) -> None:
    if not node.schedule.phases:
        return
    quick = quick_counters(signals)
    is_apart = signals[0].raw.stream.name not in node.metered
    fits: dict[str, Alignment] = {}
    doubts = 0
    candidates = quick if is_apart or node.pattern else []
    for tried, signal in enumerate(candidates):
        shown = [found for found in fits.values() if found.method == "pattern"]
        if tried >= (MAX_COUNTERS if shown else MAX_COUNTERS_TRIED):
            break
        try:
            fits[signal.channel.name] = _fit_counter(node, signal, next(iter(shown), None))
        except NoMatch as reason:
            doubts += isinstance(reason, Contradicted)
    by_pattern = {name: fit for name, fit in fits.items() if fit.method == "pattern"}
    moved = {name: fit for name, fit in fits.items() if fit.method == "phases" and is_apart}
    if not (by_pattern or (moved and len(moved) == len(fits))):
        if doubts and not fits and node.pattern is None:
            node.unplaced |= {signal.channel.name for signal in signals}
        return
    usual = sorted((by_pattern or moved).values(), key=lambda found: found.lag_s)
    clock = usual[len(usual) // 2]
    for signal in signals:
        own = (by_pattern or moved).get(signal.channel.name)
        if own and abs(own.lag_s - clock.lag_s) < 1 + signal.period_s:
            node.placed[own.channel] = msgspec.structs.replace(own, trace=Trace())
        elif signal in quick or abs(clock.lag_s) > 1 + signal.period_s or clock.steps:
            node.placed[signal.channel.name] = sharing(node.declared(signal), clock)
        else:
            node.placed[signal.channel.name] = node.declared(signal)


def _fit_counter(node: Clues, signal: Signal, clock: Alignment | None) -> Alignment:
    """Place a counter by the runs and patterns. `clock` is that of another in its stream."""
    declared, lags = node.declared(signal), node.lags(signal, clock)
    if clock is not None:
        signal = replace(signal, raw=restamped(signal.raw, clock.steps))
    meter = node.meter(signal, declared, lags, clock)
    meter = replace(meter, window_s=declared.window_s, window_is_fixed=True)
    evidence = Evidence(node.schedule, node.pattern, pattern_only=clock is not None)
    placed = place(signal.raw, meter, evidence, lags)
    if placed.fit is not None and placed.fit.r2 < MIN_FEATURE_R2:
        placed = replace(placed, method="phases")
    found = unless_start_up(signal, declared, node.described(declared, placed))
    return msgspec.structs.replace(found, steps=clock.steps) if clock else found


def moves_with(node: Clues, signal: Signal, clock: Alignment) -> bool:
    """Return whether a channel is on the clock of the meter that shares its stream."""
    if signal.channel.role != "feature" or clock.method == "phases" or clock.steps:
        return node.imported
    small = abs(clock.lag_s) < MAX_METER_LAG_S + 2 * signal.period_s
    return node.imported and (bool(node.apart) or not small)
