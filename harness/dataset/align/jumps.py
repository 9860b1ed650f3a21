"""Where a meter's readings jump up or down, as evidence that a change of load lies there."""

import math
from dataclasses import dataclass

import numpy as np

from harness.core.arrays import Floats, Indices, Mask
from harness.core.gaps import gap_limit_s
from harness.dataset.align.response import MeterReadings

BINS_A_SCALE = 4
# The share of the starts and ends of work that a meter does not show, and of the changes from one
# kind of work to another.
UNSEEN_SHARE, UNSEEN_CHANGE_SHARE = 0.12, 0.5
# A jump of this many times the noise is as likely to be a change of load as not.
CLEAR_NOISES = 4.0
# The share of the programs that start or end some time away from their event, and how far.
LATE_SHARE, LATE_S = 0.2, 1.0
MAX_ODDS = 300.0


@dataclass(frozen=True)
class Jumps:
    """For each moment of the meter's clock: how much likelier an edge is there than anywhere."""

    first_s: float
    bin_s: float
    nats: Floats
    """Log odds; a row for a fall, for any change, and for a rise. 0 where the meter is silent."""
    known: Mask
    clear_s: Floats
    """The moments of the jumps that stand well above the noise."""

    def at(self, stamp_s: Floats, direction: Indices) -> Floats:
        """Return the log odds of edges that are stamped so. Edges run along the last axis."""
        bins = np.rint((stamp_s - self.first_s) / self.bin_s).astype(int)
        nats: Floats = self.nats[direction + 1, bins.clip(0, len(self.known) - 1)]
        return nats

    def covers(self, stamp_s: Floats) -> Mask:
        """Mark the stamps at which the meter gave readings."""
        bins = np.rint((stamp_s - self.first_s) / self.bin_s).astype(int)
        covered: Mask = self.known[bins.clip(0, len(self.known) - 1)]
        return covered


def find_jumps(meter: MeterReadings, scale_s: float, edge_count: int) -> Jumps:
    """Find the jumps that take about `scale_s`, in a log that should show `edge_count` edges."""
    bin_s, reach = scale_s / BINS_A_SCALE, round(1.5 * BINS_A_SCALE)
    first_s, level, known = _binned(meter, bin_s, reach)
    # The mean just after each moment, less the mean just before it.
    after = np.convolve(np.ones(reach) / reach, [0.25, 0.5, 0.25])
    kernel = np.zeros(2 * reach + 3)
    kernel[: reach + 2] += after
    kernel[reach + 1 :] -= after
    padded = np.pad(level, reach + 1, mode="edge")
    change = np.convolve(padded, kernel, mode="valid") * known
    sizes = np.abs(change[known])
    noise = float(np.quantile(sizes, 0.25)) / 0.32 if len(sizes) else 0.0
    # Where most of a log is edges, the quiet readings still tell the noise.
    noise = min(noise, float(np.quantile(np.abs(np.diff(meter.values)), 0.3)) / 0.385 or noise)
    step = meter.step * (meter.period_s / scale_s / 2 if meter.is_counted else 1)
    noise = max(noise, 0.2 * step, 1e-3 * float(np.ptp(level)), 1e-12)

    density, clear = np.zeros((3, len(level))), []
    for row, signed in ((0, -change), (2, change)):
        peaks = _peaks(signed, reach)
        heights = signed[peaks]
        weights = 1 / (1 + (CLEAR_NOISES * noise / heights) ** 4)
        if len(peaks):  # the largest jumps are the likeliest to be the edges
            usual = np.sort(heights)[-min(max(edge_count // 2, 1), len(peaks))]
            weights *= np.minimum(heights / usual, 1)
        density[row, peaks] = weights
        clear.append(peaks[weights > 0.8])
    density[1] = density[0] + density[2]
    nats = np.zeros_like(density)
    blur = _blur(scale_s, bin_s)
    for row, unseen in enumerate((UNSEEN_SHARE, UNSEEN_CHANGE_SHARE, UNSEEN_SHARE)):
        mean = (density[row].sum() + 0.2) / max(known.sum(), 1)
        blurred = np.convolve(density[row], blur)[len(blur) // 2 :][: len(level)]
        nats[row] = np.log(unseen + (1 - unseen) * np.minimum(blurred / mean, MAX_ODDS)) * known
    return Jumps(first_s, bin_s, nats, known, first_s + bin_s * np.sort(np.concatenate(clear)))


def _binned(meter: MeterReadings, bin_s: float, reach: int) -> tuple[float, Floats, Mask]:
    """Return the first bin's time, the level in each, and where readings lie on both sides."""
    first_s = float(meter.stamp_s[0]) - bin_s
    bins = np.rint((meter.stamp_s - first_s) / bin_s).astype(int)
    counts = np.bincount(bins)
    filled = np.flatnonzero(counts)
    every = np.arange(len(counts) + 1)
    level = np.interp(every, filled, np.bincount(bins, meter.values)[filled] / counts[filled])
    # Each stretch of readings is known but for its ends, where a jump would be cut off.
    breaks = np.flatnonzero(
        np.diff(meter.stamp_s) > max(gap_limit_s(meter.period_s), reach * bin_s)
    )
    starts, ends = bins[np.append(0, breaks + 1)] + 1, bins[np.append(breaks, -1)]
    stretch = np.searchsorted(starts, every, side="right") - 1
    return first_s, level, (stretch >= 0) & (every < ends[stretch])


def _peaks(values: Floats, reach: int) -> Indices:
    """Return the bins that are positive, and higher than all others within `reach`."""
    inner = values[1:-1]
    peaks = np.flatnonzero((inner > 0) & (inner > values[:-2]) & (inner >= values[2:])) + 1
    around = (peaks[:, None] + np.arange(-reach, reach + 1)).clip(0, len(values) - 1)
    highest: Indices = peaks[values[around].argmax(axis=1) == reach]
    return highest


def _blur(scale_s: float, bin_s: float) -> Floats:
    """Return how far a jump lies from its edge: mostly within a reading, and now and then late."""
    widths = np.array([0.35 * scale_s + 0.05, scale_s + LATE_S]) / bin_s
    bins = np.arange(-math.ceil(3 * widths[1]), math.ceil(3 * widths[1]) + 1)
    bells = np.exp(-0.5 * (bins / widths[:, None]) ** 2)
    blur: Floats = np.array([1 - LATE_SHARE, LATE_SHARE]) @ (bells / bells.sum(axis=1)[:, None])
    return blur
