"""What came before each row on its own node. Nothing here looks ahead."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.models.data import codes
from harness.models.estimator import Codes, Floats


def series(frame: pd.DataFrame) -> list[Codes]:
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
    runs = frame[(frame["workload"] != "") | (frame["run"] != "")]
    spans = runs.groupby(["source", "node", "workload", "run"])["time_s"].agg(["min", "max"])
    starts = spans.sort_values("min").groupby(level=["source", "node"])["min"].shift(-1)
    return len(spans) > 1 and bool((starts.reindex(spans.index) < spans["max"]).mean() >= 0.5)


def period_s(time_s: Floats, parts: Sequence[Codes]) -> float:
    """Return the usual time between a node's readings; 0 if it is unknown."""
    steps = np.concatenate([np.diff(time_s[rows]) for rows in parts])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def unbroken(time_s: Floats, parts: Sequence[Codes], gap_s: float) -> list[Codes]:
    """Cut the series wherever readings are further apart than `gap_s`."""
    cuts = ((rows, np.flatnonzero(np.diff(time_s[rows]) > gap_s) + 1) for rows in parts)
    return [piece for rows, places in cuts for piece in np.split(rows, places)]


def trailing_means(
    time_s: Floats, parts: Sequence[Codes], values: Floats, windows_s: Sequence[float]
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
