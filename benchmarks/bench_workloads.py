"""Whether `generic` makes the load that it is asked for, as a campaign's own samples see it."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.figures import Figure
from tests.testbed import running_bed


def sampled_phases(duration: str) -> pd.DataFrame:
    """Return the main node's mean counters in each phase, on two SSH nodes."""
    with tempfile.TemporaryDirectory() as name, running_bed(Path(name), 2) as bed:
        lab = bed.lab(Path(name, "lab.toml"), "[campaign]\nrepeat = 1\nwarmup = false")
        lab.write_text(lab.read_text().replace("cores = 1\n", ""))
        out = Path(name, "out")
        bed.harness("campaign", "generic", f"--set=duration={duration}", "--lab", lab, "--out", out)
        samples = pd.read_parquet(out / "dataset/samples.parquet")
    main = samples[samples["node"] == "n1"].sort_values("time_s")
    # A row at either end of a phase also covers some of its neighbour.
    inside = (main["phase"] == main["phase"].shift(1)) & (main["phase"] == main["phase"].shift(-1))
    return main[inside].groupby("phase").mean(numeric_only=True)


def measure(quick: bool) -> Iterator[Figure]:
    phases = sampled_phases("55s" if quick else "5m")
    cpus = phases.filter(regex=r"^cpu\d+_util_pct$")
    load_errors, rate_errors = [], []
    for phase, row in phases.iterrows():
        if load := re.fullmatch(r"(?:int|float|vector)_(\d+)c_(\d+)", str(phase)):
            loaded_pct = cpus.loc[phase].nlargest(int(load[1])).mean()
            load_errors.append(abs(float(loaded_pct) - int(load[2])))
        if rate := re.fullmatch(r"(send|receive)_(\d+)mbit", str(phase)):
            counter = "net_tx_bytes_per_s" if rate[1] == "send" else "net_rx_bytes_per_s"
            rate_errors.append(100 * abs(8e-6 * float(row[counter]) / int(rate[2]) - 1))
    yield Figure(
        f"generic: CPU load against the duty cycle, worst of {len(load_errors)} steps",
        max(load_errors),
        "points",
        beside="load in deep idle",
        beside_value=float(phases.loc["idle_deep", "cpu_util_pct"]),
        goal="at most 5",
        met=max(load_errors) <= 5,
    )
    yield Figure(
        f"generic: network rate against the request, worst of {len(rate_errors)} steps",
        max(rate_errors),
        "%",
        goal="at most 10",
        met=max(rate_errors) <= 10,
    )
