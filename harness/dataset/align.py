"""The `timesync` step: each channel of a node gets its lag, window and drift."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from harness.core.channel import Channel
from harness.core.errors import DataError
from harness.core.journal import Phase
from harness.dataset.cleaning import refresh_period_s
from harness.dataset.match import CLEAR_R2, NoMatch, match_counters, match_pattern
from harness.dataset.options import Options, by_hand
from harness.dataset.raw import Series, series_of
from harness.dataset.reference import (
    MAX_COUNTERS,
    Reference,
    counter_reference,
    pattern_reference,
    quick_counters,
    runs_reference,
    with_load,
)
from harness.dataset.response import Fit, Meter
from harness.dataset.schedule import Schedule
from harness.dataset.signal import Signal
from harness.dataset.tables import Alignment, Method, Trace

MAX_OFFSET_S = 26 * 3600.0  # between the furthest time zones
MAX_METER_LAG_S = 6.0
MAX_METER_READINGS = 400_000
MIN_FEATURE_R2 = 0.8
TRACE_READINGS = 120
NO_REFERENCE = "there is no sync pattern, and no counters on another clock"


@dataclass(frozen=True)
class Aligned:
    signals: dict[str, Signal]
    """By channel name."""
    alignment: list[Alignment]
    feature_alignment: list[Alignment]
    warnings: list[str]


def fit_channel(
    channel: Channel, t_ns: ArrayLike, values: ArrayLike, phases: Sequence[Phase]
) -> Alignment:
    """Fit readings to the sync phases among `phases`, both on one timeline, or refuse."""
    series = series_of(channel, np.asarray(t_ns) / 1e9, np.asarray(values, dtype=float))
    if not series.blocks:
        raise DataError(f"{channel.key} has no readings")
    node = _Node([series], [channel.name], Schedule(list(phases)), Options(), imported=False)
    if node.pattern is None:
        raise DataError(f"there is no sync pattern to align {channel.key} with")
    try:
        return node.fit(node.signals[channel.name], None)
    except NoMatch as reason:
        raise DataError(f"{channel.key} {reason}") from None


def align_node(
    series: Sequence[Series],
    targets: Sequence[str],
    schedule: Schedule,
    options: Options,
    *,
    imported: bool,
) -> Aligned:
    """Align one node's channels. Raises `DataError` if a target cannot be placed in time."""
    node = _Node(series, targets, schedule, options, imported=imported)
    node.place_features()
    powers = [signal for signal in node.signals.values() if signal.is_power]
    powers.sort(key=lambda signal: signal.channel.name not in targets)
    clocks: dict[str, Alignment] = {}
    found: dict[str, Alignment] = {}
    warnings: list[str] = []
    for signal in powers:
        stream = signal.series.stream.name
        alignment = found[signal.channel.name] = node.place(signal, clocks.get(stream), warnings)
        if alignment.method != "declared":
            clocks.setdefault(stream, alignment)
    signals = {}
    for name, signal in node.signals.items():
        clock = clocks.get(signal.series.stream.name)
        if name in found:
            signal = _placed(signal, found[name])
        elif clock is not None and name not in node.placed and node.moves_with(signal, clock):
            drift = clock.drift_ppm / 1e6
            signal = replace(signal, lag_s=clock.lag_s, drift=drift, first_s=clock.first_s)
        signals[name] = signal
    return Aligned(signals, list(found.values()), list(node.placed.values()), warnings)


def _sharing(declared: Alignment, clock: Alignment) -> Alignment:
    shared = {name: getattr(clock, name) for name in ("lag_s", "drift_ppm", "first_s")}
    return msgspec.structs.replace(declared, method="shared", **shared)


def _placed(signal: Signal, alignment: Alignment) -> Signal:
    own_window = signal.window_s is None and alignment.window_s == signal.nominal_window_s
    return replace(
        signal,
        lag_s=alignment.lag_s,
        window_s=None if own_window or signal.channel.kind == "counter" else alignment.window_s,
        drift=alignment.drift_ppm / 1e6,
        first_s=alignment.first_s,
        uncertainty_s=alignment.uncertainty_s or 0.0,
    )


class _Node:
    def __init__(
        self,
        series: Sequence[Series],
        targets: Sequence[str],
        schedule: Schedule,
        options: Options,
        *,
        imported: bool,
    ) -> None:
        self.targets, self.schedule, self.options = targets, schedule, options
        self.imported = imported
        self.signals = {s.channel.name: self._with_refresh(Signal.declared(s)) for s in series}
        self.metered = {s.stream.name for s in series if s.channel.name in targets}
        self.placed: dict[str, Alignment] = {}
        """The features that have a lag of their own."""

    @property
    def features(self) -> list[Signal]:
        return [signal for signal in self.signals.values() if signal.channel.role == "feature"]

    @property
    def apart(self) -> list[Signal]:
        """The features that are not on a target's clock."""
        return [s for s in self.features if s.series.stream.name not in self.metered]

    def place_features(self) -> None:
        """Other tools' counters trail the load too, or are on a third clock."""
        streams: dict[str, list[Signal]] = {}
        for signal in self.features:
            streams.setdefault(signal.series.stream.name, []).append(signal)
        automatic = self.options.runs("t") and not self.options.is_literal("t")
        for signals in streams.values() if self.imported and automatic else ():
            self._place_stream(signals)
        for signal in self.signals.values():
            lag_s = by_hand(self.options.lag_s, signal.channel, target=False)
            if lag_s is not None and not signal.is_power:
                self.placed[signal.channel.name] = msgspec.structs.replace(
                    self._declared(signal), method="manual", lag_s=lag_s
                )
        for name, alignment in self.placed.items():
            self.signals[name] = _placed(self.signals[name], alignment)

    def _place_stream(self, signals: list[Signal]) -> None:
        if (pattern := self.pattern) is None:
            return
        quick = [s for s in quick_counters(signals) if s.period_s < pattern.detail_s]
        fits: dict[str, Alignment] = {}
        for near_by, tried in ((True, quick[:MAX_COUNTERS]), (False, quick[:3])):
            for signal in () if fits else tried:
                declared, reach_s = self._declared(signal), 1 + 2 * signal.period_s
                lags_s = (-reach_s, reach_s) if near_by else self._lags_s(signal, pattern, None)
                with suppress(NoMatch):
                    meter = self._meter(signal, declared, pattern, lags_s, None)
                    meter = replace(meter, window_s=declared.window_s, window_is_fixed=True)
                    if (fit := match_pattern(meter, pattern, lags_s)).r2 > MIN_FEATURE_R2:
                        fits[declared.channel] = _described(declared, fit, "pattern")
        if not fits:
            return
        usual = sorted(fits.values(), key=lambda alignment: alignment.lag_s)[len(fits) // 2]
        for signal in signals:
            own = fits.get(signal.channel.name)
            if own and abs(own.lag_s - usual.lag_s) < 1 + signal.period_s:
                self.placed[own.channel] = msgspec.structs.replace(own, trace=Trace())
            elif signal in quick or abs(usual.lag_s) > 1 + signal.period_s:
                self.placed[signal.channel.name] = _sharing(self._declared(signal), usual)
            else:
                self.placed[signal.channel.name] = self._declared(signal)

    def _with_refresh(self, signal: Signal) -> Signal:
        if not signal.is_power or signal.channel.kind == "counter" or not self.options.runs("u"):
            return signal
        stamp_s, values = signal.series.between(-math.inf, signal.first_s + 5000 * signal.period_s)
        refresh_s = refresh_period_s(stamp_s, values, signal.period_s)
        if refresh_s and len(edges_s := self.schedule.edges_s) > 1:
            # A load that steps on a beat is not a meter that does.
            changes_hz = np.count_nonzero(np.diff(values)) / np.ptp(stamp_s)
            if changes_hz < 1.3 * len(self.schedule.phases) / np.ptp(edges_s):
                refresh_s = 0.0
        return replace(signal, refresh_s=refresh_s)

    @cached_property
    def pattern(self) -> Reference | None:
        pattern = pattern_reference(self.schedule.phases)
        return pattern if pattern is None or self.imported else with_load(pattern, self.features)

    @cached_property
    def counters(self) -> Reference | None:
        return counter_reference(self.apart if self.imported else self.features)

    @cached_property
    def load(self) -> Reference | None:
        """The counters with the temperatures, which tell runs apart but cannot time them."""
        return counter_reference(self.apart if self.imported else self.features, temperatures=True)

    def moves_with(self, signal: Signal, clock: Alignment) -> bool:
        """Whether a channel is on the clock of the meter that shares its stream."""
        if signal.channel.role != "feature":
            return self.imported
        small = abs(clock.lag_s) < MAX_METER_LAG_S + 2 * signal.period_s
        return self.imported and (bool(self.apart) or not small)

    def place(self, signal: Signal, clock: Alignment | None, warnings: list[str]) -> Alignment:
        """Return a power channel's alignment: by hand, by a fit, or else as declared."""
        channel, declared = signal.channel, self._declared(signal)
        lag_s = by_hand(self.options.lag_s, channel, target=declared.target)
        if lag_s is not None:
            return msgspec.structs.replace(declared, method="manual", lag_s=lag_s)
        if not self.options.runs("t"):
            return msgspec.structs.replace(declared, note="the timesync step is off")
        if signal.series.stream.source == "probe" and channel.kind == "counter":
            return msgspec.structs.replace(declared, note="it is counted on the node's own clock")
        try:
            return self.fit(signal, clock)
        except NoMatch as reason:
            note = str(reason)
        if clock is not None:
            declared = _sharing(declared, clock)
        remedy = f"set its lag, clock offset included, by hand with `--lag {channel.key}=SECONDS`"
        needed = self.pattern is not None and (self.imported or self._has_finished_run())
        if declared.target and clock is None and (needed or not self._overlaps(signal)):
            if note == NO_REFERENCE:
                note = "was not recorded at the same time as the events"
            raise DataError(f"cannot align the meter: {channel.key} {note}; {remedy}")
        if note != NO_REFERENCE and declared.target:
            warnings.append(f"{channel.key} {note}, so it is not aligned; {remedy}")
        return msgspec.structs.replace(declared, note=note)

    def _has_finished_run(self) -> bool:
        ends = (run.end for run in self.schedule.runs.values())
        return any(end is not None and end.status == "ok" for end in ends)

    def _overlaps(self, signal: Signal) -> bool:
        spans = [other.span_s for other in self.apart]
        if len(edges_s := self.schedule.edges_s):
            spans = [(edges_s[0], edges_s[-1])]
        first_s, last_s = signal.span_s
        meet = (start_s <= last_s and end_s >= first_s for start_s, end_s in spans)
        return not self.imported or not spans or any(meet)

    def _declared(self, signal: Signal) -> Alignment:
        channel, target = signal.channel, signal.channel.name in self.targets
        window_s = by_hand(self.options.window_s, channel, target=target)
        if window_s is None or channel.kind == "counter":
            window_s = signal.nominal_window_s if self.options.runs("t") else 0.0
        return Alignment(
            channel=channel.name,
            node=channel.node,
            window_s=window_s,
            drift_ppm=by_hand(self.options.drift_ppm, channel, target=target) or 0.0,
            first_s=signal.first_s,
            target=target,
        )

    def fit(self, signal: Signal, clock: Alignment | None) -> Alignment:
        declared = self._declared(signal)
        own_stream = all(s.series.stream.name == signal.series.stream.name for s in self.apart)
        reference = self.pattern or (self.counters if self.imported and not own_stream else None)
        if reference is None:
            raise NoMatch(NO_REFERENCE)
        lags_s = self._lags_s(signal, reference, clock)
        meter = self._meter(signal, declared, reference, lags_s, clock)
        if reference.is_pattern:
            try:
                fit = match_pattern(meter, reference, lags_s, lambda: self.load)
            except NoMatch:
                if not declared.target or not (
                    other := self._beyond_pattern(signal, meter, lags_s)
                ):
                    raise
                return _described(declared, *other)
        else:
            fit = match_counters(meter, reference, lags_s, lambda: self.load)
            lag_s = fit.response.middle_s - fit.response.window_s / 2
            # A loose fit shows that the clocks agree, but is no ground for moving the stamps.
            if fit.r2 < CLEAR_R2 and abs(lag_s) < reference.detail_s and not fit.response.drift:
                note = (
                    f"it follows the counters loosely (R² {fit.r2:.2f}), within one of their rows"
                )
                return msgspec.structs.replace(declared, note=note)
        return _described(declared, fit, "pattern" if reference.is_pattern else "counters")

    def _beyond_pattern(
        self, signal: Signal, meter: Meter, lags_s: tuple[float, float]
    ) -> tuple[Fit, Method] | None:
        """Try longer stretches of load, where the pattern is too short or too noisy.

        On another clock, that holds only for a meter that cannot have shown the pattern.
        """
        pattern = self.pattern
        assert pattern is not None
        if not self.imported and (runs := runs_reference(self.schedule.phases)):
            with suppress(NoMatch):
                if (fit := match_pattern(meter, runs, lags_s)).r2 > CLEAR_R2:
                    return fit, "phases"
        with suppress(NoMatch):
            if self.counters:
                fit = match_counters(meter, self.counters, lags_s, lambda: self.load)
                too_slow = max(signal.spacing_s, fit.response.window_s / 1.5) > pattern.detail_s
                missed = not pattern.holds(fit.response.to_node(meter.stamp_s), 0).any()
                if too_slow or missed or not self.imported:
                    return fit, "counters"
        return None

    def _lags_s(
        self, signal: Signal, reference: Reference, clock: Alignment | None
    ) -> tuple[float, float]:
        """Return the range in which the middle of the window may lag."""
        own_s = MAX_METER_LAG_S + 2 * signal.spacing_s + signal.nominal_window_s
        if clock is not None and self.imported:
            middle_s = clock.lag_s + clock.drift_ppm / 1e6 * (reference.start_s[0] - clock.first_s)
            own_s += abs(clock.drift_ppm) / 1e6 * (reference.end_s[-1] - reference.start_s[0])
            return middle_s - own_s, middle_s + own_s
        if not self.imported:
            return -0.5 - signal.spacing_s / 2, own_s
        first_s, last_s = signal.span_s
        apart_s = max(first_s - reference.end_s[-1], reference.start_s[0] - last_s)
        limit_s = (
            MAX_OFFSET_S
            if apart_s < MAX_OFFSET_S / 2 or last_s - first_s > 4 * MAX_OFFSET_S
            else math.inf
        )
        return -limit_s, limit_s

    def _meter(
        self,
        signal: Signal,
        declared: Alignment,
        reference: Reference,
        lags_s: tuple[float, float],
        clock: Alignment | None,
    ) -> Meter:
        span_s = reference.start_s[0] + lags_s[0], reference.end_s[-1] + lags_s[1]
        if not self.imported and self.schedule.phases:
            span_s = span_s[0], max(span_s[1], self.schedule.edges_s[-1])
        stamp_s, values = signal.thinned(MAX_METER_READINGS, *span_s)
        if len(values) < 4:
            raise NoMatch("has too few readings")
        if not np.ptp(values):
            raise NoMatch(f"is flat at {values[0]:g} W")
        channel, target = signal.channel, declared.target
        window_s, drift = declared.window_s, None
        fixed = by_hand(self.options.window_s, channel, target=target) is not None
        if self.options.is_literal("t") and not fixed:
            window_s, drift, fixed = 0.0, 0.0, True
        if channel.kind == "counter":
            window_s, fixed = signal.spacing_s, True
        if by_hand(self.options.drift_ppm, channel, target=target) is not None:
            drift = declared.drift_ppm / 1e6
        elif clock is not None:
            drift = clock.drift_ppm / 1e6
        period_s = max(signal.spacing_s, float(np.median(np.diff(stamp_s))))
        return Meter(stamp_s, values, period_s, window_s, fixed, drift)


def _described(declared: Alignment, fit: Fit, method: Method) -> Alignment:
    response, problem = fit.response.about(declared.first_s), fit.problem
    drifted_s = fit.drift_uncertainty * (fit.response.pivot_s - declared.first_s)
    alignment = msgspec.structs.replace(
        declared,
        method=method,
        lag_s=round(response.middle_s - response.window_s / 2, 5),
        window_s=round(response.window_s, 5),
        drift_ppm=round(response.drift * 1e6, 3),
        uncertainty_s=round(math.hypot(fit.uncertainty_s, drifted_s, 1e-3), 5),
        r2=round(fit.r2, 5),
    )
    if not problem.reference.is_pattern:
        return alignment
    middle_s = response.to_node(problem.stamp_s[0])
    level = problem.reference.means(middle_s, response.window_s)[0]
    gain_w, base_w = np.polyfit(level, problem.observed, 1).round(4).tolist()
    # The first patterns, as a few readings a slot.
    per_slot = problem.reference.detail_s / max(float(np.median(np.diff(middle_s))), 1e-6)
    shown = (
        a[:: max(int(per_slot / 12), 1)][:TRACE_READINGS]
        for a in (middle_s, problem.observed, fit.fitted)
    )
    time_s, reading_w, fitted_w = (array.round(4).tolist() for array in shown)
    trace = Trace(time_s=time_s, reading_w=reading_w, fitted_w=fitted_w)
    return msgspec.structs.replace(alignment, gain_w=gain_w, base_w=base_w, trace=trace)
