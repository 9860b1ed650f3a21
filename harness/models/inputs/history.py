"""What came before each row on its own node. Nothing here looks ahead."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from harness.core.arrays import Array, Floats, Indices, Mask
from harness.models.inputs.data import codes


def series(frame: pd.DataFrame) -> list[Indices]:
    """Return the row numbers of each node's readings, in order of time."""
    time_s = frame["time_s"].to_numpy()
    labels = ["source", "node"]
    if (np.diff(time_s) <= 0).any() and runs_overlap(frame):
        labels += ["workload", "run"]
    varying = [label for label in labels if len(frame) > 1 and len(frame[label].array.unique()) > 1]
    numbers = codes(frame, varying) if varying else np.zeros(len(frame), dtype=np.intp)
    order = np.lexsort([time_s, numbers])
    order = order[~np.isnan(time_s[order])]
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


def runs_overlap(frame: pd.DataFrame) -> bool:
    """Tell whether each run has a clock of its own, as when all start from zero."""
    frame = frame[["source", "node", "workload", "run", "time_s"]]
    runs = frame[(frame["workload"] != "") | (frame["run"] != "")]
    spans = runs.groupby(["source", "node", "workload", "run"])["time_s"].agg(["min", "max"])
    starts = spans.sort_values("min").groupby(level=["source", "node"])["min"].shift(-1)
    return len(spans) > 1 and bool((starts.reindex(spans.index) < spans["max"]).mean() >= 0.5)


def period_s(time_s: Floats, parts: Sequence[Indices]) -> float:
    """Return the usual time between a node's readings; 0 if it is unknown."""
    steps = np.concatenate([np.diff(time_s[rows]) for rows in parts])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def unbroken(time_s: Floats, parts: Sequence[Indices], gap_s: float) -> list[Indices]:
    """Cut the series wherever readings are further apart than `gap_s`."""
    cuts = ((rows, np.flatnonzero(np.diff(time_s[rows]) > gap_s) + 1) for rows in parts)
    return [piece for rows, places in cuts for piece in np.split(rows, places)]


def trailing_means(
    time_s: Floats, parts: Sequence[Indices], values: Floats, windows_s: Sequence[float]
) -> Floats:
    """Return, by row, window and column, the mean of the earlier rows in it; NaN if none is."""
    means = np.full((len(values), len(windows_s), values.shape[1]), np.nan)
    for rows in parts:
        times = time_s[rows]
        sums = np.vstack([np.zeros(values.shape[1]), np.cumsum(values[rows], axis=0)])
        end = np.searchsorted(times, times)[:, None]
        start = np.searchsorted(times, times[:, None] - np.asarray(windows_s))
        count = np.where(end > start, end - start, np.nan)
        means[rows] = (sums[end] - sums[start]) / count[:, :, None]
    return means


class RowHistory:
    """The rows of a frame, put in order of series and time. Without times, rows are in order."""

    def __init__(self, frame: pd.DataFrame, labels: Sequence[str], period_s: float = 1.0) -> None:
        series, time_s = codes(frame, labels), frame["time_s"]
        if time_s.isna().all():
            time_s = time_s.groupby(series).cumcount() * period_s
        self.order: Indices = np.lexsort((time_s, series))
        self.time_s: Floats = time_s.to_numpy(dtype=np.float64)[self.order]
        # A row without a time has no history and is nobody's.
        self.first: Mask = (np.diff(series[self.order], prepend=-1) != 0) | np.isnan(self.time_s)
        self.step_s: Floats = np.where(self.first, np.inf, np.diff(self.time_s, prepend=0))

    def period_s(self) -> float:
        steps = self.step_s[~self.first & (self.step_s > 0)]
        return float(f"{np.median(steps):.3g}") if len(steps) else 1.0

    def held(self, values: Floats, limit_s: float) -> Floats:
        """Fill each column's gaps from its last reading, while that is fresh."""
        rows = np.arange(len(values))[:, None]
        last = np.maximum.accumulate(np.where(~np.isnan(values) | self.first[:, None], rows, 0))
        stale = self.time_s[:, None] - self.time_s[last] > limit_s
        return np.where(stale, np.nan, np.take_along_axis(values, last, axis=0))

    def trailing(self, values: Floats, memory_s: float) -> Floats:
        """Return exponential means over real time, so that a gap is forgotten as it passes."""
        from scipy.linalg.lapack import dtbtrs

        kept = np.exp(-self.step_s / memory_s)
        # mean[i] - kept[i] * mean[i - 1] = (1 - kept[i]) * value[i] is a bidiagonal system.
        bands = np.array([np.ones(len(kept)), np.r_[-kept[1:], 0]])
        return np.asarray(dtbtrs(bands, (1 - kept)[:, None] * values, uplo="L", diag="U")[0])

    def restored(self, values: ArrayLike) -> Array:
        """Put rows back in the frame's order."""
        result: Array = np.empty_like(values)
        result[self.order] = values
        return result
