"""Other people's raw streams, merged by harness: xu3-cbench (Kris Nikov) and g5k-gemini."""

import subprocess
import tarfile

import numpy as np
import pandas as pd

from harness.dataset.store import load
from tests.support import harness, shared


def unpack(folder):
    # Debian 12's Python 3.11.2 has no extraction filters in `tarfile`.
    subprocess.run(["tar", "-xf", shared("xu3-cbench/raw.tar.xz"), "-C", folder], check=True)
    return sorted(file.parent for file in folder.rglob("results.data"))


def share_within_one_sample(raw):
    """Return the share of his rows whose label and every counter are ours, give or take a row."""
    streams = [raw / "sensors.data", raw / "events.data", "--events", raw / "benchmarks.data"]
    harness("import", *streams, "--power", "A15 Power(W)", "--out", raw / "out")
    ours = load(raw / "out").samples
    theirs, sensors, events = (
        pd.read_csv(raw / f"{name}.data", sep=separator, header=None, skiprows=1)
        for name, separator in (("results", "\t"), ("sensors", r"\s+"), ("events", "\t"))
    )
    rows = np.searchsorted(sensors[0], theirs[0])
    good = ours.power_w.to_numpy()[rows] == theirs[6]
    labels = ours.workload.to_numpy()
    good &= np.any([labels[(rows + n).clip(0, len(ours) - 1)] == theirs[1] for n in (-1, 0, 1)], 0)
    # His counters are copies of one row of the counter log; its neighbours bound ours.
    row_of = {tuple(values): row for row, values in enumerate(events.iloc[:, 1:].to_numpy())}
    his = np.array([row_of[tuple(values)] for values in theirs.iloc[:, 7:].to_numpy()])
    counts = events.iloc[:, 1:].to_numpy()
    around = np.array([counts[(his + n).clip(0, len(counts) - 1)] for n in (-1, 0, 1)])
    mine = ours.loc[:, "CPU_CYCLES":"L1D_TLB_REFILL"].to_numpy()[rows]
    good &= ((mine >= around.min(0) - 10) & (mine <= around.max(0) + 10)).all(axis=1)
    return float(good.mean())


def gemini_runs(folder, moved_s, *, rapl=True, events_s=0):
    """Import the g5k-gemini wattmeter (Jay et al., 2023) with its clock moved; return the runs."""
    folder.mkdir(parents=True)
    with tarfile.open(shared("g5k-gemini/raw.tar.xz")) as archive:
        (member,) = (m for m in archive if m.name.endswith("g5k_metrics.csv"))
        meter = pd.read_csv(archive.extractfile(member)).dropna(subset="wattmetre_power_watt")
    tables = {
        "meter": pd.DataFrame(
            {"time_s": meter.timestamp_sec + moved_s, "wall_w": meter.wattmetre_power_watt}
        ),
        "events": pd.read_csv(shared("g5k-gemini/labels.csv")),
    }
    tables["events"][["start_s", "stop_s"]] += events_s
    if rapl:
        columns = ["time_s", "rapl_pkg_w", "rapl_dram_w"]
        tables["rapl"] = pd.read_parquet(shared("g5k-gemini/tidy.parquet"), columns=columns)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    harness("import", *sorted(folder.iterdir()), "--power", "wall_w", "--out", folder / "out")
    return load(folder / "out").runs
