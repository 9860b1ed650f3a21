"""Errors of estimates against measurements, with intervals from resampled runs."""

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices, Mask
from harness.models.estimator import COVERAGE
from harness.models.inputs.data import RUN_KEY, codes
from harness.models.scoring.splits import independent_groups

RESAMPLES = 1000
MAX_UNITS = 2000
MAX_POINTS = 1500


class GroupScore(msgspec.Struct, kw_only=True):
    """One workload or node: means and standard deviations over its runs."""

    name: str
    runs: int
    rows: int
    measured: float
    mae: float
    mae_sd: float | None
    mape_pct: float | None
    energy_error_pct: float | None
    energy_error_sd: float | None


class Score(msgspec.Struct, kw_only=True):
    """One model's errors in one split."""

    model: str
    split: str
    rows: int
    mae: float
    mae_interval: tuple[float, float] | None
    """A 95% interval, from resampling whole workloads or runs."""
    mape_pct: float | None
    mape_interval: tuple[float, float] | None
    dynamic_error_pct: float | None
    """MAE over the range of the measurements, from their 1st percentile to their 99th."""
    energy_error_pct: float | None
    """Signed: the estimates' sum over the measurements', less one. Errors cancel in it."""
    rmse: float
    r2: float | None
    steady_mae: float | None
    """Without the rows that are flagged as transient, if any are."""
    coverage_pct: float | None
    """The share of measurements inside the 90% prediction interval."""
    interval_shortfall: float = 0.0
    """How much further that interval would have to reach on each side, to hold 90% of them."""
    difference_interval: tuple[float, float] | None = None
    """A 95% interval of this MAE less that of the first model scored, on the same resamples."""
    by_workload: list[GroupScore] = []
    by_node: list[GroupScore] = []


class Points(msgspec.Struct, kw_only=True):
    """Held-out estimates beside their measurements, thinned evenly, for drawing."""

    split: str
    time_s: list[float | None]
    node: list[str]
    workload: list[str]
    measured: list[float]
    estimated: list[float]


class CurvePoint(msgspec.Struct):
    """One size of training set on a learning curve."""

    target: str
    rows: int
    mape_pct: float
    sd_pct: float


def mape_pct(measured: Floats, estimated: Floats) -> float:
    """Return the mean relative error. Rows that measure zero have none, and are passed over."""
    known = measured != 0
    return 100 * float(np.abs(estimated[known] / measured[known] - 1).mean())


def score(
    model: str,
    split: str,
    frame: pd.DataFrame,
    measured: Floats,
    estimates: Floats,
    transient: Mask,
    reference: Floats | None = None,
) -> Score:
    """Score rows of estimate, lower bound and upper bound. `reference` is another model's."""
    estimated, low, high = estimates.T
    error = estimated - measured
    absolute_error = np.abs(error)
    relative = 100 * absolute_error / np.where(measured == 0, np.nan, np.abs(measured))
    runs = codes(frame, RUN_KEY)
    if split in ("points", "shuffled"):
        units = np.arange(len(frame)) % MAX_UNITS
    elif split == "node":
        units = codes(frame, ["node"]) % MAX_UNITS
    else:
        by_run = split != "workload"
        units = independent_groups(frame.assign(workload=runs) if by_run else frame) % MAX_UNITS
    steady = transient.any() and not transient.all()
    inside = (low <= measured) & (measured <= high)
    unexplained = _ratio(float(np.mean(error**2)), measured.var())
    parts = np.column_stack([measured, error, relative])
    return Score(
        model=model,
        split=split,
        rows=len(measured),
        mae=float(absolute_error.mean()),
        mae_interval=_bootstrap_interval(absolute_error, units),
        mape_pct=mape_pct(measured, estimated) if measured.any() else None,
        mape_interval=_bootstrap_interval(relative, units),
        dynamic_error_pct=_ratio(
            100 * absolute_error.mean(), np.ptp(np.quantile(measured, [0.01, 0.99]))
        ),
        energy_error_pct=_ratio(100 * error.sum(), measured.sum()),
        rmse=float(np.sqrt(np.mean(error**2))),
        r2=None if unexplained is None else 1 - unexplained,
        steady_mae=float(absolute_error[~transient].mean()) if steady else None,
        coverage_pct=None if np.isnan(low).all() else 100 * float(inside.mean()),
        interval_shortfall=_shortfall(measured, low, high),
        difference_interval=(
            None
            if reference is None
            else _bootstrap_interval(absolute_error - np.abs(reference - measured), units)
        ),
        by_workload=_by_group(frame["workload"], runs, parts),
        by_node=_by_group(frame["node"], runs, parts),
    )


def _ratio(top: float, bottom: float) -> float | None:
    return float(top / bottom) if bottom else None


def _shortfall(measured: Floats, low: Floats, high: Floats) -> float:
    outside = np.nan_to_num(np.maximum(low - measured, measured - high)).clip(0)
    return float(np.quantile(outside, COVERAGE, method="higher"))


def _bootstrap_interval(values: Floats, units: Indices) -> tuple[float, float] | None:
    known = ~np.isnan(values)
    sums, counts = np.bincount(units[known], values[known]), np.bincount(units[known])
    sums, counts = sums[counts > 0], counts[counts > 0]
    if len(sums) < 3:
        return None
    drawn = np.random.default_rng(0).integers(len(sums), size=(RESAMPLES, len(sums)))
    low, high = np.quantile(sums[drawn].sum(axis=1) / counts[drawn].sum(axis=1), [0.025, 0.975])
    return float(low), float(high)


def _by_group(names: "pd.Series[str]", runs: Indices, rows: Floats) -> list[GroupScore]:
    """Score each name apart. `rows` holds the measurement, the error and the relative error."""
    numbers, found = pd.factorize(names, sort=True)
    pairs, pair = np.unique(numbers * (runs.max() + 1) + runs, return_inverse=True)
    counts = np.bincount(pair)
    measured, error, relative = rows.T
    columns = measured, error, np.abs(error), np.nan_to_num(relative), ~np.isnan(relative)
    measured, error, absolute_error, relative, known = (
        np.bincount(pair, c) / counts for c in columns
    )
    relative /= np.where(known > 0, known, np.nan)
    energy = 100 * error / np.where(measured != 0, measured, np.nan)
    edges = np.searchsorted(pairs // (runs.max() + 1), np.arange(len(found) + 1))

    def mean(values: Floats) -> float | None:
        return None if np.isnan(values).any() else float(values.mean())

    def deviation(values: Floats) -> float | None:
        return None if len(values) < 2 or np.isnan(values).any() else float(values.std(ddof=1))

    return [
        GroupScore(
            name=name,
            runs=len(counts[own]),
            rows=int(counts[own].sum()),
            measured=float(measured[own].mean()),
            mae=float(absolute_error[own].mean()),
            mae_sd=deviation(absolute_error[own]),
            mape_pct=mean(relative[own]),
            energy_error_pct=mean(energy[own]),
            energy_error_sd=deviation(energy[own]),
        )
        for name, own in zip(found.tolist(), map(slice, edges[:-1], edges[1:]), strict=True)
        if name
    ]


def points(split: str, frame: pd.DataFrame, measured: Floats, estimated: Floats) -> Points:
    """Return an even sample of the estimates and their measurements."""
    kept = np.unique(np.linspace(0, len(frame) - 1, MAX_POINTS).astype(int))
    frame = frame.iloc[kept]
    return Points(
        split=split,
        time_s=[None if np.isnan(time_s) else time_s for time_s in frame["time_s"].tolist()],
        node=frame["node"].tolist(),
        workload=frame["workload"].tolist(),
        measured=measured[kept].tolist(),
        estimated=[float(f"{value:.6g}") for value in estimated[kept]],
    )
