"""Errors of estimates against measurements, with intervals from resampled runs."""

import msgspec
import numpy as np
import pandas as pd

from harness.models.data import RUN_KEY, codes
from harness.models.estimator import Codes, Floats, Mask
from harness.models.splits import independent_groups

RESAMPLES = 1000
MAX_UNITS = 2000
MAX_POINTS = 1500


class Part(msgspec.Struct, kw_only=True):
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
    difference_interval: tuple[float, float] | None = None
    """A 95% interval of this MAE less that of the first model scored, on the same resamples."""
    by_workload: list[Part] = []
    by_node: list[Part] = []


class Points(msgspec.Struct, kw_only=True):
    """Held-out estimates beside their measurements, thinned evenly, for drawing."""

    split: str
    time_s: list[float | None]
    node: list[str]
    workload: list[str]
    measured: list[float]
    estimated: list[float]


def mae(measured: Floats, estimated: Floats) -> float:
    return float(np.abs(estimated - measured).mean())


def mape_pct(measured: Floats, estimated: Floats) -> float:
    """Rows that measure zero have no relative error, and are passed over."""
    known = measured != 0
    return 100 * float(np.abs(estimated[known] / measured[known] - 1).mean())


def score(
    model: str,
    split: str,
    frame: pd.DataFrame,
    measured: Floats,
    estimates: Floats,
    transient: Mask,
    rival: Floats | None = None,
) -> Score:
    """Score rows of estimate, lower bound and upper bound. `rival` holds another's estimates."""
    estimated, low, high = estimates.T
    error = estimated - measured
    miss = np.abs(error)
    relative = 100 * miss / np.where(measured == 0, np.nan, np.abs(measured))
    if split in ("node", "points", "shuffled"):
        units = codes(frame, ["node"]) if split == "node" else np.arange(len(frame))
    else:
        units = independent_groups(
            frame if split == "workload" else frame.assign(workload=codes(frame, RUN_KEY))
        )
    units = units % MAX_UNITS
    steady = transient.any() and not transient.all()
    inside = (low <= measured) & (measured <= high)
    unexplained = _ratio(float(np.mean(error**2)), measured.var())
    parts = frame[[*RUN_KEY, "node"]].assign(
        measured=measured, error=error, miss=miss, relative=relative
    )
    return Score(
        model=model,
        split=split,
        rows=len(measured),
        mae=float(miss.mean()),
        mae_interval=_resampled(miss, units),
        mape_pct=mape_pct(measured, estimated) if measured.any() else None,
        mape_interval=_resampled(relative, units),
        dynamic_error_pct=_ratio(100 * miss.mean(), np.ptp(np.quantile(measured, [0.01, 0.99]))),
        energy_error_pct=_ratio(100 * error.sum(), measured.sum()),
        rmse=float(np.sqrt(np.mean(error**2))),
        r2=None if unexplained is None else 1 - unexplained,
        steady_mae=float(miss[~transient].mean()) if steady else None,
        coverage_pct=None if np.isnan(low).all() else 100 * float(inside.mean()),
        difference_interval=(
            None if rival is None else _resampled(miss - np.abs(rival - measured), units)
        ),
        by_workload=_parts(parts, "workload"),
        by_node=_parts(parts, "node"),
    )


def _ratio(top: float, bottom: float) -> float | None:
    return float(top / bottom) if bottom else None


def _resampled(values: Floats, units: Codes) -> tuple[float, float] | None:
    known = ~np.isnan(values)
    sums, counts = np.bincount(units[known], values[known]), np.bincount(units[known])
    sums, counts = sums[counts > 0], counts[counts > 0]
    if len(sums) < 3:
        return None
    drawn = np.random.default_rng(0).integers(len(sums), size=(RESAMPLES, len(sums)))
    low, high = np.quantile(sums[drawn].sum(axis=1) / counts[drawn].sum(axis=1), [0.025, 0.975])
    return float(low), float(high)


def _parts(rows: pd.DataFrame, label: str) -> list[Part]:
    rows = rows[rows[label] != ""]
    if rows.empty:
        return []
    grouped = rows.groupby(list(dict.fromkeys([label, *RUN_KEY])))
    runs = grouped[["measured", "error", "miss", "relative"]].mean().assign(rows=grouped.size())
    runs["energy"] = 100 * runs["error"] / runs["measured"].where(runs["measured"] != 0)
    parts = runs.groupby(level=0).agg(
        runs=("rows", "size"),
        rows=("rows", "sum"),
        measured=("measured", "mean"),
        mae=("miss", "mean"),
        mae_sd=("miss", "std"),
        mape_pct=("relative", "mean"),
        energy_error_pct=("energy", "mean"),
        energy_error_sd=("energy", "std"),
    )
    records = parts.astype(object).where(parts.notna(), None).rename_axis("name").reset_index()
    return msgspec.convert(records.to_dict("records"), list[Part])


def points(split: str, frame: pd.DataFrame, measured: Floats, estimated: Floats) -> Points:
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
