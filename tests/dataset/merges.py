"""The raw xu3-cbench streams (Kris Nikov, University of Bristol) against his own merge of them."""

import tarfile

import numpy as np
import pandas as pd

from harness.dataset.tables import load
from tests.support import harness, shared


def unpack(folder):
    with tarfile.open(shared("xu3-cbench/raw.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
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
