"""The coarse search for the counters' changes: every offset by FFT, for a few rates of drift."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from harness.core.arrays import Floats
from harness.dataset.align.reference import LoadReference
from harness.dataset.align.response import MeterReadings, Response

MAX_DRIFT = 600e-6
MAX_SPAN_S = 6.5 * 3600
MAX_BINS = 2**20
COMPONENTS = 6

Scorer = Callable[[Floats], Floats]
"""From the reference's moments, to the share of the meter's changes explained at each shift."""


def candidates(
    meter: MeterReadings,
    reference: LoadReference,
    lags_s: tuple[float, float],
    drift: float | None,
    count: int = 6,
) -> list[Response]:
    """Return the likeliest responses whose middle lags within `lags_s`. None searches drift."""
    window_s = max(meter.period_s, meter.window_s or 0, reference.detail_s / 2)
    first_s = float(reference.start_s[0])
    if math.isfinite(lags_s[1]):  # skip counters from before the meter's log
        later = reference.end_s > meter.stamp_s[0] - lags_s[1]
        first_s = max(float(reference.start_s[later.argmax()]), meter.stamp_s[0] - lags_s[1])
    last_s = min(
        float(reference.end_s[reference.start_s < first_s + MAX_SPAN_S][-1]), first_s + MAX_SPAN_S
    )
    margin_s = window_s + MAX_DRIFT * (last_s - first_s)
    part = slice(
        *np.searchsorted(
            meter.stamp_s, [first_s + lags_s[0] - margin_s, last_s + lags_s[1] + margin_s]
        )
    )
    stamp_s, values = meter.stamp_s[part], meter.values[part]
    if len(stamp_s) < 4 or last_s <= first_s or not np.ptp(values):
        return []
    bin_s = max(window_s / 4, (stamp_s[-1] - stamp_s[0] + last_s - first_s) / MAX_BINS)
    window_s = max(window_s, bin_s)
    grid_s = np.arange(first_s - margin_s, last_s + margin_s, bin_s)
    bins = np.rint((stamp_s - stamp_s[0]) / bin_s).astype(int)
    size = fft_size(len(grid_s) + int(bins[-1]) + 1)
    shifts = np.arange(size)
    middle_s = stamp_s[0] - grid_s[0] + np.where(shifts > bins[-1], shifts - size, shifts) * bin_s
    allowed = (middle_s >= lags_s[0]) & (middle_s <= lags_s[1])
    scorer = _scorer(
        reference, bins, (values - values.mean()) / values.std(), size, window_s, bin_s
    )
    pivot_s, found = (first_s + last_s) / 2, []
    for rate in _drifts(window_s / (last_s - first_s)) if drift is None else [drift]:
        score = scorer(grid_s - rate * (grid_s - pivot_s))
        score[~allowed] = 0
        settled = score.max() > 0.8
        for peak, height in peaks_of(score, math.ceil(window_s / bin_s), count):
            lag_s = float(middle_s[peak])
            found.append((height, Response(lag_s, window_s, rate, pivot_s + lag_s)))
        if settled:
            break
    found.sort(key=lambda item: -item[0])
    kept: list[Response] = []
    for height, response in found:
        distinct = all(abs(response.middle_s - other.middle_s) > window_s for other in kept)
        if distinct and height > 0.3 * found[0][0]:
            kept.append(response)
    if drift is None and reference.end_s[-1] > last_s:
        return [_extended(meter, reference, response) for response in kept[:count]]
    return kept[:count]


def _drifts(step: float) -> list[float]:
    steps = round(MAX_DRIFT / step)
    return sorted((step * n for n in range(-steps, steps + 1)), key=abs)


def fft_size(least: int) -> int:
    """Return a length of at least this that transforms quickly."""
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5, 9, 15))


def peaks_of(score: Floats, width: int, count: int) -> Iterator[tuple[int, float]]:
    """Yield the highest positive peaks and their heights, erasing each from `score`."""
    for _ in range(count):
        peak = int(score.argmax())
        if score[peak] <= 0:
            return
        yield peak, float(score[peak])
        score[np.arange(peak - width, peak + width + 1) % len(score)] = 0


def _scorer(
    reference: LoadReference, bins: Floats, values: Floats, size: int, window_s: float, bin_s: float
) -> Scorer:
    """Correlate the meter's changes with the main components of the counters' changes."""
    counts = np.bincount(bins)
    filled = np.flatnonzero(counts)
    level = np.interp(
        np.arange(len(counts)), filled, np.bincount(bins, values)[filled] / counts[filled]
    )
    reach = max(round(window_s / bin_s), 1)
    padded = np.pad(level, reach, mode="edge")
    change = padded[2 * reach :] - padded[: -2 * reach]
    spectrum = np.fft.rfft(change / max(float(np.linalg.norm(change)), 1e-12), size)

    def scorer(time_s: Floats) -> Floats:
        after, before = (
            reference.means(time_s + sign * reach * bin_s, window_s) for sign in (1, -1)
        )
        changes = (after - before) * reference.holds(time_s, window_s + 2 * reach * bin_s)
        changes /= np.maximum(np.linalg.norm(changes, axis=1, keepdims=True), 1e-12)
        weights, axes = np.linalg.eigh(changes @ changes.T)
        score = np.zeros(size)
        for weight, axis in zip(weights[-COMPONENTS:], axes.T[-COMPONENTS:], strict=True):
            if weight > 0.05:
                component = np.fft.rfft(axis @ changes / math.sqrt(weight), size).conj()
                score += np.fft.irfft(spectrum * component, size) ** 2
        return score

    return scorer


def _extended(meter: MeterReadings, reference: LoadReference, response: Response) -> Response:
    """Scan the drift over the whole of a recording that is too long to correlate at once."""
    window_s = response.window_s
    lengths_s = np.cumsum(reference.end_s - reference.start_s)
    along_s = np.arange(2000) * 0.618034 % 1 * lengths_s[-1]
    span = np.searchsorted(lengths_s, along_s)
    time_s = np.sort(reference.end_s[span] - (lengths_s[span] - along_s))
    offsets_s = np.array([[-window_s], [window_s]])
    signs = np.array([-1.0, 1.0])
    moments_s = time_s + offsets_s
    design = signs @ reference.means(moments_s, window_s)
    basis = np.linalg.qr((design - design.mean(axis=1, keepdims=True)).T)[0]

    def match(rate: float) -> float:
        stamp_s = response.pivot_s + (moments_s + response.middle_s - response.pivot_s) / (1 - rate)
        seen = signs @ np.interp(stamp_s, meter.stamp_s, meter.values)
        return float(np.sum((seen @ basis) ** 2) / max(np.var(seen), 1e-12))

    step = max(window_s / 4 / float(time_s[-1] - time_s[0]), MAX_DRIFT / 5000)
    return replace(response, drift=max(_drifts(step), key=match))
