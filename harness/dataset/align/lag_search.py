"""Every offset at which a meter's log could lie on a node's runs and patterns, with its support.

Each start or end of work is evidence for the offsets at which the meter jumps there, and against
those at which it does not. A sync pattern adds the evidence of its shape, at any height.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.core.judge.evidence import PULSE
from harness.dataset.align.correlate import MAX_DRIFT, fft_size, peaks_of
from harness.dataset.align.edges import Edges, load_edges
from harness.dataset.align.jumps import BINS_A_SCALE, Jumps, find_jumps
from harness.dataset.align.reference import LoadReference
from harness.dataset.align.response import MeterReadings, Response, spread
from harness.dataset.schedule import Schedule

FINEST_SCALE_S = 0.25
MAX_SCALES = 2**18
MAX_OFFSETS = 24
MAX_PATTERNS, MAX_PATTERN_READINGS = 30, 80
MAX_DRIFT_EDGES = 400
# Before any evidence: how likely the stamps are to be about right, or whole time zones off.
NEAR_SHARE, ZONE_SHARE, ZONE_S = 0.6, 0.1, 1800.0
DRIFT_NATS, OVERLAP_NATS = 4.0, 3.0
MIN_BALANCE = 0.35
# A pattern's shape counts for at most this much an edge, since a real load is never quite square.
SHAPE_NATS, MAX_SHAPE_NATS = 1.25, 10.0
UNSEEN_PATTERN_SHARE = 0.15


class Lags(NamedTuple):
    """Where the middle of a meter's window may lag, and where it would if the stamps were right."""

    low_s: float
    high_s: float
    expected_s: float

    @property
    def is_own_clock(self) -> bool:
        return self.high_s - self.low_s > 3600


@dataclass(frozen=True)
class Candidate:
    """One way to lay the meter's log on the node's time."""

    response: Response
    nats: float
    """The log of its prior probability times the odds that the evidence gives it."""
    shown: float
    """How many edges the meter shows there. A pattern's shape counts as half an edge more."""
    missing: float
    """How many starts and ends of work lie within the log, and do not show."""
    patterns: float
    """How many patterns it shows."""
    is_near: bool
    """Whether the stamps would be about right."""
    is_balanced: bool
    """Whether it shows both starts and ends. Starts alone would fit programs that start late."""


@dataclass(frozen=True)
class LagSearch:
    meter: MeterReadings
    lags: Lags
    scale_s: float
    """The time within which the meter can place a jump."""
    edges: Edges
    jumps: Jumps
    offsets: list[Candidate]
    """With the likeliest first."""

    @property
    def has_pulses(self) -> bool:
        """Whether there is a sync pattern that the meter is quick enough to show."""
        return bool((self.edges.kind == PULSE).any())

    def nats_at(self, response: Response) -> Floats:
        """Return each edge's evidence for a response."""
        return self.jumps.at(response.to_stamp(self.edges.time_s), self.edges.direction)


def survey(
    meter: MeterReadings, schedule: Schedule, pattern: LoadReference | None, lags: Lags
) -> LagSearch | None:
    """Weigh all offsets, at the scale at which the meter shows the edges best.

    Returns None if no phase is long enough for the meter to show.
    """
    lengths_s = schedule.end_s - schedule.start_s
    if not len(lengths_s):
        return None
    span_s = float(np.ptp(meter.stamp_s) + np.ptp(schedule.edges_s))
    finest_s = min(FINEST_SCALE_S, float(np.median(lengths_s)) / 4)
    scale_s = max(meter.period_s, (meter.window_s or 0) / 1.5, finest_s, span_s / MAX_SCALES)
    found: list[LagSearch] = []
    for coarser in (1, 3, 9):
        edges = load_edges(schedule, coarser * scale_s)
        if not len(edges.time_s):
            break
        found.append(_survey(meter, edges, pattern, lags, coarser * scale_s))
        best = found[-1].offsets[0]
        if best.missing <= 0.15 * best.shown:
            break
    # A coarser scale is one more try, and less exact, so it has to do clearly better.
    return max(found, key=lambda one: one.offsets[0].nats - 3 * one.scale_s / scale_s, default=None)


def _survey(
    meter: MeterReadings, edges: Edges, pattern: LoadReference | None, lags: Lags, scale_s: float
) -> LagSearch:
    jumps = find_jumps(meter, scale_s, len(edges.time_s))
    found = LagSearch(meter, lags, scale_s, edges, jumps, [])
    middle_s, matches, overlaps = _matches(edges, jumps)
    allowed = overlaps & (middle_s >= lags.low_s) & (middle_s <= lags.high_s)
    prior = _prior(middle_s[allowed] - lags.expected_s, scale_s)
    total = max(float(prior.sum()), 1e-12)
    scores = np.zeros(len(matches))
    scores[allowed] = matches[allowed] + 0.2 * np.log(prior / prior.min(initial=np.inf))
    pivot_s, drift = float(meter.stamp_s[0]), meter.drift or 0.0
    window_s = max(meter.window_s or 0, meter.period_s)
    starts = [
        Response(float(middle_s[peak]), window_s, 0.0, pivot_s)
        for peak, height in peaks_of(scores.copy(), 3 * BINS_A_SCALE // 2, MAX_OFFSETS)
        if height > 0.4 * scores.max()
    ]
    if drift or (meter.drift is None and lags.is_own_clock):
        starts += [moved for start in starts[:3] if (moved := _with_drift(found, start))]
    starts.append(Response(lags.expected_s + scale_s / 2, window_s, drift, pivot_s))
    offsets = sorted((_weigh(found, pattern, s, total) for s in starts), key=lambda o: -o.nats)
    for offset in offsets:
        if all(_apart_s(offset, other, edges) > 1.5 * scale_s for other in found.offsets):
            found.offsets.append(offset)
    return found


def _apart_s(one: Candidate, other: Candidate, edges: Edges) -> float:
    """Return how near two offsets come. One that drifts through the other is no rival of it."""
    apart_s = one.response.to_stamp(edges.time_s[[0, -1]]) - other.response.to_stamp(
        edges.time_s[[0, -1]]
    )
    return float(np.abs(apart_s).min()) if apart_s.prod() > 0 else 0.0


def _matches(edges: Edges, jumps: Jumps) -> tuple[Floats, Floats, Mask]:
    """Return each lag, the evidence of the edges that show there, and if any is in the log."""
    bins = np.rint((edges.time_s - edges.time_s[0]) / jumps.bin_s).astype(int)
    size = fft_size(len(jumps.known) + int(bins[-1]) + 1)
    spectrum = np.zeros(size // 2 + 1, dtype=complex)
    for direction in np.unique(edges.direction):
        impulses = np.fft.rfft(np.bincount(bins[edges.direction == direction]), size)
        spectrum += np.fft.rfft(jumps.nats[direction + 1].clip(0), size) * impulses.conj()
    shifts = np.arange(size)
    shifts = np.where(shifts >= len(jumps.known), shifts - size, shifts)
    middle_s = jumps.first_s - edges.time_s[0] + shifts * jumps.bin_s
    return middle_s, np.fft.irfft(spectrum, size), shifts >= -bins[-1]


def _prior(off_s: Floats, scale_s: float) -> Floats:
    """Return the probability density of a lag that is `off_s` from what the stamps say."""
    low_s, high_s = _near_s(scale_s)
    within_zone_s = (off_s + ZONE_S / 2) % ZONE_S - ZONE_S / 2
    near = ((within_zone_s >= low_s) & (within_zone_s <= high_s)) / (high_s - low_s)
    near *= np.where(np.abs(off_s) < ZONE_S / 2, NEAR_SHARE, ZONE_SHARE / 100)
    # Otherwise a clock is as likely to be off by seconds as by minutes, or by hours.
    far = (1 - NEAR_SHARE - ZONE_SHARE) / (2 * math.log(1e5 / high_s) * (np.abs(off_s) + high_s))
    density: Floats = near + np.abs(far)
    return density


def _near_s(scale_s: float) -> tuple[float, float]:
    """Return the lags that a meter with a right clock may have."""
    return -0.3 - 0.75 * scale_s, 2 + 1.5 * scale_s


def _with_drift(found: LagSearch, start: Response) -> Response | None:
    """Turn a response about the edges that it fits, and return it if it then fits many more."""
    edges = found.edges.only(spread(len(found.edges.time_s), MAX_DRIFT_EDGES))
    span_s = float(np.ptp(edges.time_s))
    weights = found.jumps.at(start.to_stamp(edges.time_s), edges.direction)
    if not weights.clip(0).any() or (MAX_DRIFT * span_s < found.scale_s and not found.meter.drift):
        return None
    still = float(weights.sum())
    pivot_s = float(np.quantile(edges.time_s, 0.5, weights=weights.clip(0), method="inverted_cdf"))
    count = min(math.ceil(2 * MAX_DRIFT * span_s / found.scale_s), 1000)
    rates = np.linspace(-MAX_DRIFT, MAX_DRIFT, 2 * count + 1)
    rates = np.array([found.meter.drift]) if found.meter.drift else rates
    shifts_s = np.linspace(-1.5, 1.5, 7) * found.scale_s
    stamp_s = start.to_stamp(edges.time_s) + rates[:, None, None] * (edges.time_s - pivot_s)
    nats = found.jumps.at(stamp_s + shifts_s[:, None], edges.direction).sum(axis=2)
    rate, shift = np.unravel_index(nats.argmax(), nats.shape)
    if nats.max() < still + DRIFT_NATS and not found.meter.drift:
        return None
    middle_s = start.middle_s + float(shifts_s[shift])
    return Response(middle_s, start.window_s, float(rates[rate]), pivot_s + middle_s)


def _weigh(
    found: LagSearch, pattern: LoadReference | None, start: Response, total: float
) -> Candidate:
    """Sum the evidence over the lags around a response, and move it to the best of them."""
    edges, jumps, scale_s, lags = found.edges, found.jumps, found.scale_s, found.lags
    shifts_s = np.linspace(-scale_s, scale_s, 2 * BINS_A_SCALE + 1)
    stamp_s = start.to_stamp(edges.time_s) + shifts_s[:, None]
    each = jumps.at(stamp_s, edges.direction)
    off_s = start.about(float(found.meter.stamp_s[0])).middle_s + shifts_s - lags.expected_s
    nats = each.sum(axis=1) + np.log(np.minimum(_prior(off_s, scale_s) / total, 1))
    # A log was made to cover the runs, so a sliver of overlap is an unlikely place for it.
    first_s, last_s = found.meter.stamp_s[[0, -1]]
    overlap_s = min(stamp_s[-1, -1], last_s) - max(stamp_s[0, 0], first_s)
    most_s = max(min(stamp_s[0, -1] - stamp_s[0, 0], last_s - first_s), scale_s)
    nats += OVERLAP_NATS * math.log(np.clip(overlap_s / most_s, 0.01, 1))
    nats -= DRIFT_NATS * (start.drift != (found.meter.drift or 0))
    windows_s, shapes = np.array([start.window_s]), np.zeros((len(shifts_s), 1, 0))
    if pattern is not None:
        windows_s = np.array([0, 1, 2.5]) * scale_s
        if found.meter.window_is_fixed:
            windows_s = np.array([found.meter.window_s or 0])
        shapes = _shape_nats(found, pattern, start, shifts_s, windows_s)
    joint = nats[:, None] + shapes.sum(axis=2) - math.log(len(windows_s))
    # Most meters average over their period, which decides where the patterns do not.
    shift, window = np.unravel_index((joint + (windows_s == scale_s)).argmax(), joint.shape)
    # An edge may be found a little off, so it shows if it does at one of the nearest lags.
    shown = (each[max(shift - 1, 0) : shift + 2].max(axis=0) + 0.5).clip(0, 1)
    covered = jumps.covers(stamp_s[shift])
    patterns = float(
        (shapes[shift, window] / 2 + 0.25).clip(0, 1)[shapes[shift, window] != 0].sum()
    )
    rises, falls = (shown[covered & (edges.direction == way)].sum() for way in (1, -1))
    low_s, high_s = _near_s(scale_s)
    return Candidate(
        replace(
            start,
            middle_s=start.middle_s + float(shifts_s[shift]),
            window_s=float(windows_s[window]),
        ),
        float(np.logaddexp.reduce(joint, axis=None)),
        float(shown[covered].sum()) + patterns / 2,
        float((1 - shown)[covered & (edges.direction != 0)].sum()),
        patterns,
        bool(low_s - jumps.bin_s <= off_s[shift] <= high_s + jumps.bin_s),
        bool(min(rises, falls) >= MIN_BALANCE * max(rises, falls)),
    )


def _shape_nats(
    found: LagSearch, pattern: LoadReference, start: Response, shifts_s: Floats, windows_s: Floats
) -> Floats:
    """Return the evidence of each pattern, at its own height, for each shift and window."""
    meter, scale_s = found.meter, found.scale_s
    spans = np.unique(np.linspace(0, len(pattern.start_s) - 1, MAX_PATTERNS).round().astype(int))
    start_s, end_s = pattern.start_s[spans], pattern.end_s[spans]
    firsts = np.searchsorted(meter.stamp_s, start.to_stamp(start_s) - scale_s)
    counts = np.searchsorted(meter.stamp_s, start.to_stamp(end_s) + scale_s) - firsts
    width = int(np.clip(counts.max(), 1, MAX_PATTERN_READINGS))
    places: Indices = np.arange(width) * np.maximum(counts, width)[:, None] // width
    rows = (firsts[:, None] + places).clip(max=len(meter.stamp_s) - 1)

    # The axes are shift, window, pattern and reading.
    middle_s = start.to_node(meter.stamp_s[rows]) - shifts_s[:, None, None, None]
    window_s = windows_s[:, None, None]
    held = (places < counts[:, None]) & (middle_s - 0.4 * window_s >= start_s[:, None])
    held &= middle_s + 0.4 * window_s <= end_s[:, None]
    count = held.sum(axis=3)
    x, y = (
        (values - (values * held).sum(axis=3, keepdims=True) / count[..., None].clip(1)) * held
        for values in (pattern.only([0]).means(middle_s, window_s)[0], meter.values[rows])
    )
    xx, xy, yy = ((a * b).sum(axis=3) for a, b in ((x, x), (x, y), (y, y)))
    r2 = xy.clip(0) ** 2 / np.maximum(xx * yy, 1e-300)
    free = np.minimum(count, 2 * (end_s - start_s) / np.maximum(scale_s, windows_s[:, None])) - 2
    evidence = free / 2 * -np.log(np.maximum(1 - r2, 0.005)) - 1.5
    slots = pattern.knots_s[np.flatnonzero(np.diff(pattern.levels[0], prepend=0, append=0))]
    edge_counts = np.searchsorted(slots, end_s, "right") - np.searchsorted(slots, start_s)
    odds = np.exp(np.minimum(evidence, np.minimum(SHAPE_NATS * edge_counts, MAX_SHAPE_NATS)))
    is_telling = (count >= 4) & (xx > 0.2)
    nats: Floats = np.log(UNSEEN_PATTERN_SHARE + (1 - UNSEEN_PATTERN_SHARE) * odds) * is_telling
    return nats
