"""Real data cut into an earlier and a later part, for the tests and benchmarks of the models.

The fleet is the Quanah cluster of Texas Tech University (Dang and Nguyen).
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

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
        start_s = time.perf_counter()
        harness("train", early, *arguments)
        train_s = time.perf_counter() - start_s
        harness("predict", model, late, "--out", out)
        rows = pd.read_parquet(out).assign(**{target: test[target].to_numpy()})
    return mape_pct(rows[target].to_numpy(), rows[f"predicted_{target}"].to_numpy()), train_s, rows


def coverage_pct(rows: pd.DataFrame, target: str) -> float:
    inside = rows[target].between(rows[f"lower_{target}"], rows[f"upper_{target}"])
    return 100 * float(inside.mean())
