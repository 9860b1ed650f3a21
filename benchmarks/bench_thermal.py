"""Power from temperature on later data, through the command line, beside PowerHeat's models.

The fleet is the Quanah cluster of Texas Tech University (Dang and Nguyen).
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.figures import Figure, timed
from harness.models.scoring.scores import mape_pct
from tests.support import H100, harness, shared

Split = tuple[pd.DataFrame, pd.DataFrame]
TEMPERATURES = ["cpu1_temp_c", "cpu2_temp_c", "inlet_temp_c"]
FANS = [f"fan{n}_rpm" for n in range(1, 5)]


def fleet() -> Split:
    rows = pd.read_parquet(shared("ttu-quanah-racks1-5/tidy.parquet"))
    rows = rows[["time_s", "node", "power_w", *TEMPERATURES, *FANS]].dropna().query("power_w > 0")
    early = rows["time_s"] <= rows["time_s"].quantile(0.7)
    enough = early.groupby(rows["node"]).transform("sum") >= 100
    return rows[early & enough], rows[~early & enough]


def board() -> Split:
    def recording(name: str) -> pd.DataFrame:
        rows = pd.read_csv(H100 / f"{name}_counters.csv.gz")[["time_s", "gpu_temp_c", "mem_temp_c"]]
        meter = pd.read_csv(H100 / f"{name}_meter.csv.gz")
        sums = np.r_[0, meter["power_instant_w"].cumsum()]
        first, last = (meter["time_s"].searchsorted(rows["time_s"] - s, "right") for s in (0.25, 0))
        counts = np.where(last > first, last - first, np.nan)
        return rows.assign(power_w=(sums[last] - sums[first]) / counts).dropna()

    return recording("generic"), recording("apps")


def scored(split: Split, target: str, *options: str) -> tuple[float, float, pd.DataFrame]:
    """Train and predict by the command line. Return MAPE, the seconds to train, and the rows."""
    train, test = split
    with tempfile.TemporaryDirectory() as scratch:
        early, late, model, out = (
            Path(scratch, name) for name in ("a.parquet", "b.parquet", "m.json", "c.parquet")
        )
        train.to_parquet(early, index=False)
        test.drop(columns=target).to_parquet(late, index=False)
        arguments = ["--out", model, "--target", target, "--no-evaluate", *options]
        train_s = timed(lambda: harness("train", early, *arguments))
        harness("predict", model, late, "--out", out)
        rows = pd.read_parquet(out).assign(**{target: test[target].to_numpy()})
    return mape_pct(rows[target].to_numpy(), rows[f"predicted_{target}"].to_numpy()), train_s, rows


def plain_abs_temp(split: Split, chips: list[str]) -> float:
    """ABS_TEMP with xgboost's defaults: a model for each node, on its mean chip temperature."""
    from xgboost import XGBRegressor

    train, test = (part if "node" in part else part.assign(node="") for part in split)
    misses = []
    for node, rows in test.groupby("node"):
        own = train[train["node"] == node]
        model = XGBRegressor(n_jobs=1).fit(own[chips].mean(axis=1).to_frame(), own["power_w"])
        misses.append(model.predict(rows[chips].mean(axis=1).to_frame()) / rows["power_w"] - 1)
    return 100 * float(pd.concat(misses).abs().mean())


def coverage_pct(rows: pd.DataFrame, target: str) -> float:
    inside = rows[target].between(rows[f"lower_{target}"], rows[f"upper_{target}"])
    return 100 * float(inside.mean())


def measure(quick: bool) -> Iterator[Figure]:
    error = scored(board(), "power_w")[0]
    peer = plain_abs_temp(board(), ["gpu_temp_c", "mem_temp_c"])
    yield Figure("thermal on h100: MAPE", error, "%", "ABS_TEMP", peer, "<= 9; aim 5", error <= 9)

    train, test = fleet()
    servers = train["node"].nunique()
    error, train_s, rows = scored((train, test), "power_w")
    peer = plain_abs_temp((train, test), TEMPERATURES[:2])
    goal, met = "<= 0.62 of it; aim half", error <= 0.62 * peer
    yield Figure(f"thermal on {servers} servers: MAPE", error, "%", "ABS_TEMP", peer, goal, met)
    yield Figure("  readings inside its 90% interval", coverage_pct(rows, "power_w"), "%")
    yield Figure("  time to train", train_s, "s", goal="<= 60", met=train_s <= 60)

    few = train[train["node"].isin(train["node"].unique()[: 2 if quick else 4])]
    from harness import train as fit

    start_s = time.perf_counter()
    fit(few, model="abs-temp", options={"procedure": "paper"}, evaluate=False)
    paper_s = (time.perf_counter() - start_s) / few["node"].nunique()
    own_s, beside = train_s / servers, "the paper's search"
    yield Figure("  for each server", own_s, "s", beside, paper_s, "1/50", 50 * own_s <= paper_s)

    if not quick:
        strangers = train["node"].unique()[::5]
        split = train[~train["node"].isin(strangers)], test[test["node"].isin(strangers)]
        error, _, rows = scored(split, "power_w")
        peer = scored(split, "power_w", "--model", "linear")[0]
        what = f"thermal on {len(strangers)} servers that were never metered: MAPE"
        yield Figure(what, error, "%", "pooled linear", peer, "below it", error < peer)
        yield Figure("  readings inside their 90% interval", coverage_pct(rows, "power_w"), "%")
