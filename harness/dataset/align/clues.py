"""What a node offers to line its channels up with, and each channel made ready for that."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from harness.core.judge.evidence import refresh_period_s
from harness.core.notes import Note
from harness.dataset.align.lag_search import Lags
from harness.dataset.align.match import Contradicted, Flat, NoMatch
from harness.dataset.align.placing import Placed, restamped
from harness.dataset.align.reference import (
    LoadReference,
    counter_reference,
    pattern_reference,
    with_load,
)
from harness.dataset.align.response import MeterReadings
from harness.dataset.metadata import Alignment, Trace
from harness.dataset.options import Options, by_hand
from harness.dataset.schedule import Schedule
from harness.dataset.signals.raw import RawChannel
from harness.dataset.signals.signal import Signal, is_power

MAX_OFFSET_S = 26 * 3600.0  # between the furthest time zones
MAX_METER_LAG_S = 6.0
# Counters are the node's own. Runs move them only if they are further off than programs start late.
MAX_START_UP_S = 2.0
MAX_METER_READINGS = 400_000
TRACE_READINGS = 120
# Power that the node's own hardware reports, as RAPL and a GPU do.
OWN_SITES = ("cpu", "dimm", "gpu")

Clocks = Literal["shared", "apart", "zone in doubt", "labelled rows"]
"""Whether all stamps are on one timeline, as harness records them, or each log has its own clock.

The zone is in doubt if only one of an import's events and its counters came with a time zone. Rows
are labelled if they name their own runs, so that only the meter's lag lies between the two.
"""


class Clues:
    """One node's channels while they are being aligned."""

    def __init__(
        self,
        channels: Sequence[RawChannel],
        targets: Sequence[str],
        schedule: Schedule,
        options: Options,
        clocks: Clocks,
    ) -> None:
        self.targets, self.schedule, self.options = targets, schedule, options
        self.clocks, self.imported = clocks, clocks != "shared"
        self.signals = {s.channel.name: self._with_refresh(Signal.declared(s)) for s in channels}
        self.metered = {s.stream.name for s in channels if s.channel.name in targets}
        self.own_powers = [
            s.channel.name
            for s in channels
            if is_power(s.channel)
            and s.channel.site in OWN_SITES
            and s.stream.name not in self.metered
        ]
        """The node's own power sensors, where they are not on a target's clock."""
        self.placed: dict[str, Alignment] = {}
        """The features that have a lag of their own."""
        self.unplaced: set[str] = set()
        """The channels that the runs show to be on another clock, which is not known."""

    @property
    def features(self) -> list[Signal]:
        return [signal for signal in self.signals.values() if signal.channel.role == "feature"]

    @property
    def apart(self) -> list[Signal]:
        """The features that are not on a target's clock."""
        return [s for s in self.features if s.raw.stream.name not in self.metered]

    @cached_property
    def pattern(self) -> LoadReference | None:
        pattern = pattern_reference(self.schedule.phases)
        return pattern if pattern is None or self.imported else with_load(pattern, self.features)

    @cached_property
    def counters(self) -> LoadReference | None:
        return counter_reference(*self._witnesses())

    @cached_property
    def load(self) -> LoadReference | None:
        """The counters with the temperatures, which tell runs apart but cannot time them."""
        return counter_reference(*self._witnesses(), temperatures=True)

    def _witnesses(self) -> list[list[Signal]]:
        """Return the features and the power channels that tell when the load really changed."""
        features = self.apart if self.imported else self.features
        powers = [self.signals[name] for name in self.own_powers]
        powers = [s for s in powers if self.imported or s.raw.stream.from_probe]
        return [features, powers]

    def _with_refresh(self, signal: Signal) -> Signal:
        if not signal.is_power or signal.channel.kind == "counter" or not self.options.runs("u"):
            return signal
        stamp_s, values = signal.raw.between(-math.inf, signal.first_s + 5000 * signal.period_s)
        refresh_s = refresh_period_s(stamp_s, values, signal.period_s)
        if refresh_s and len(edges_s := self.schedule.edges_s) > 1:
            # A load that steps on a beat is not a meter that does.
            changes_hz = np.count_nonzero(np.diff(values)) / np.ptp(stamp_s)
            if changes_hz < 1.3 * len(self.schedule.phases) / np.ptp(edges_s):
                refresh_s = 0.0
        return replace(signal, refresh_s=refresh_s)

    def declared(self, signal: Signal) -> Alignment:
        """Return a channel's alignment if its stamps are right."""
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

    def lags(self, signal: Signal, clock: Alignment | None) -> Lags:
        """Return the lags to search. `clock` is that of another channel in the same stream."""
        own_s = MAX_METER_LAG_S + 2 * signal.spacing_s + signal.nominal_window_s
        expected_s = signal.nominal_window_s / 2
        first_s, last_s = signal.span_s
        if not self.imported or self.is_labelled(signal):
            return Lags(-0.5 - signal.spacing_s / 2, own_s, expected_s)
        if clock is not None:
            middle_s = clock.lag_s + clock.drift_ppm / 1e6 * (first_s - clock.first_s)
            own_s += abs(clock.drift_ppm) / 1e6 * (last_s - first_s)
            return Lags(middle_s - own_s, middle_s + own_s, middle_s + clock.window_s / 2)
        start_s, end_s = self._span_s()
        apart_s = max(first_s - end_s, start_s - last_s)
        is_bounded = apart_s < MAX_OFFSET_S / 2 or last_s - first_s > 4 * MAX_OFFSET_S
        limit_s = MAX_OFFSET_S if is_bounded else math.inf
        return Lags(-limit_s, limit_s, expected_s)

    def is_labelled(self, signal: Signal) -> bool:
        """Return whether a meter's own rows said which run they belong to."""
        return self.clocks == "labelled rows" and signal.raw.stream.name in self.metered

    def _span_s(self) -> tuple[float, float]:
        """Return the node time for which there is evidence."""
        if self.schedule.phases:
            return float(self.schedule.edges_s[0]), float(self.schedule.edges_s[-1])
        others = [*self.apart, *(self.signals[name] for name in self.own_powers)]
        spans_s = [signal.span_s for signal in others] or [(0, 0)]
        return min(start_s for start_s, _ in spans_s), max(end_s for _, end_s in spans_s)

    def meter(
        self, signal: Signal, declared: Alignment, lags: Lags, clock: Alignment | None
    ) -> MeterReadings:
        """Return the readings to fit, with what the user or the stream has fixed."""
        if not signal.raw.blocks:
            raise NoMatch(Note("too_few_readings"))
        start_s, end_s = self._span_s()
        context_s = 4 * signal.spacing_s + MAX_METER_LAG_S
        stamp_s, values = signal.thinned(
            MAX_METER_READINGS, start_s + lags.low_s - context_s, end_s + lags.high_s + context_s
        )
        if len(values) < 4:
            is_pattern_seen = self.pattern and self.pattern.detail_s > signal.spacing_s
            raise (Contradicted if is_pattern_seen else NoMatch)(Note("too_few_readings"))
        if not np.ptp(values):
            raise (Flat if self.pattern else NoMatch)(
                Note("flat_readings", {"watts": float(values[0])})
            )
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
        step = signal.raw.step / (period_s if channel.kind == "counter" else 1)
        return MeterReadings(
            stamp_s, values, period_s, window_s, fixed, drift, step, channel.kind == "counter"
        )

    def described(self, declared: Alignment, placed: Placed) -> Alignment:
        """Return a fit as it is stored, with an excerpt of the pattern for drawing."""
        response, fit = placed.response.about(declared.first_s), placed.fit
        lever_s = placed.response.pivot_s - declared.first_s
        drifted_s = fit.drift_uncertainty * lever_s if fit else 0.0
        alignment = msgspec.structs.replace(
            declared,
            method=placed.method,
            lag_s=round(response.middle_s - response.window_s / 2, 5),
            window_s=round(response.window_s, 5),
            drift_ppm=round(response.drift * 1e6, 3),
            uncertainty_s=round(math.hypot(placed.uncertainty_s, drifted_s, 1e-3), 5),
            r2=fit and round(fit.r2, 5),
            steps=placed.steps,
        )
        if fit is None or self.pattern is None or placed.method == "counters":
            return alignment
        middle_s = response.to_node(fit.problem.stamp_s[0])
        within = self.pattern.holds(middle_s, response.window_s)
        middle_s, observed, fitted = (
            a[within] for a in (middle_s, fit.problem.observed, fit.fitted)
        )
        level = self.pattern.means(middle_s, response.window_s)[0]
        if len(level) < 4 or np.ptp(level) < 0.1:
            return alignment
        gain_w, base_w = np.polyfit(level, observed, 1).round(4).tolist()
        # The first patterns, as a few readings a slot.
        per_slot = self.pattern.detail_s / max(float(np.median(np.diff(middle_s))), 1e-6)
        shown = (
            a[:: max(int(per_slot / 12), 1)][:TRACE_READINGS] for a in (middle_s, observed, fitted)
        )
        time_s, reading_w, fitted_w = (array.round(4).tolist() for array in shown)
        trace = Trace(time_s=time_s, reading_w=reading_w, fitted_w=fitted_w)
        return msgspec.structs.replace(alignment, gain_w=gain_w, base_w=base_w, trace=trace)


def sharing(declared: Alignment, clock: Alignment) -> Alignment:
    """Return a channel's alignment on the clock of another in its stream."""
    shared = {name: getattr(clock, name) for name in ("lag_s", "drift_ppm", "first_s", "steps")}
    return msgspec.structs.replace(declared, method="shared", **shared)


def as_placed(signal: Signal, alignment: Alignment, doubt_s: float = 0.0) -> Signal:
    """Return a signal in node time."""
    fitted_s = (alignment.uncertainty_s or 0.0) if alignment.fitted else 0.0
    own_window = signal.window_s is None and alignment.window_s == signal.nominal_window_s
    return replace(
        signal,
        raw=restamped(signal.raw, alignment.steps),
        doubt_s=doubt_s,
        lag_s=alignment.lag_s,
        window_s=None if own_window or signal.channel.kind == "counter" else alignment.window_s,
        drift=alignment.drift_ppm / 1e6,
        first_s=alignment.first_s,
        uncertainty_s=min(fitted_s, signal.spacing_s / 2),
    )


def unless_start_up(signal: Signal, declared: Alignment, found: Alignment) -> Alignment:
    """Keep the stamps of one of the node's own channels, if only programs' delays move it."""
    off_s = found.lag_s + (found.window_s - declared.window_s) / 2
    is_near = abs(off_s) < MAX_START_UP_S + signal.spacing_s and not found.drift_ppm
    if found.method == "phases" and is_near and not found.steps:
        return msgspec.structs.replace(declared, note=Note("on_events_clock").text)
    return found
