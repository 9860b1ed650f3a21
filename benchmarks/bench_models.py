"""The trainer's accuracy on unseen workloads and raw streams, and its speed.

The outside data is by Mauro Canuto (bsc-*), Zhang et al. (bmcdata) and Kris Nikov (xu3-cbench).
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from xgboost import XGBRegressor

from benchmarks.figures import Figure, timed
from harness import load, load_model
from harness.models.learners import levenberg
from harness.models.learners.levenberg import Network
from harness.models.live import LiveEstimator
from harness.models.parallel import one_thread
from tests.models.planted import PLANTED, decoys
from tests.support import H100, harness, harness_json, shared

SETS = ("bsc-xeon-x5650", "bsc-opteron-6140", "bmcdata", "xu3-cbench")
LABELS = ["time_s", "node", "workload", "run"]
BARRED = "PSU|power_gpu0|current_a|workload_detail|fan_mode|governor|rescaled|host_dt_s"


def measure(quick: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        yield from unseen_workloads(folder, SETS[-1:] if quick else SETS)
        yield from raw_streams(folder)
        yield from training_time(folder, quick)
        yield from selection_time(folder, 500 if quick else 5000)
        yield from one_network(1000 if quick else 5000)


def table(name: str) -> pd.DataFrame:
    frame = pd.read_parquet(shared(name) / "tidy.parquet")
    frame = frame.loc[:, ~frame.columns.str.match(BARRED)]
    return frame.dropna(subset=frame.columns.intersection(["cpu_util"])).reset_index(drop=True)


def predicted(folder: Path, training: list[Path], test: Path) -> pd.DataFrame:
    harness("train", *training, "--no-evaluate", "--out", folder / "model.json")
    harness("predict", folder / "model.json", test, "--out", folder / "predicted.csv")
    return pd.read_csv(folder / "predicted.csv")


def unseen_workloads(folder: Path, names: tuple[str, ...]) -> Iterator[Figure]:
    ratios, coverages = [], []
    for name in names:
        frame = table(name)
        features = frame.columns.difference([*LABELS, "power_w"], sort=False)
        workloads, results = sorted(frame["workload"].unique()), []
        for fold in range(5):
            held_out = frame["workload"].isin(workloads[fold::5])
            train, test = frame[~held_out], frame[held_out]
            train.to_parquet(folder / "train.parquet")
            test.drop(columns="power_w").to_parquet(folder / "test.parquet")
            ours = predicted(folder, [folder / "train.parquet"], folder / "test.parquet")
            peer = XGBRegressor().fit(train[features], train["power_w"]).predict(test[features])
            results.append(ours.assign(power_w=test["power_w"].to_numpy(), peer=peer))
        pooled = pd.concat(results)
        ours_w, peer_w = (
            (pooled[c] - pooled["power_w"]).abs().mean() for c in ("predicted_power_w", "peer")
        )
        ratios.append(ours_w / peer_w)
        coverages.append(
            pooled["power_w"].between(pooled["lower_power_w"], pooled["upper_power_w"]).mean()
        )
        what = f"auto, MAE on unseen workloads of {name}"
        yield Figure(what, ours_w, "W", "xgboost", peer_w, "at most 1.05 of it", ratios[-1] <= 1.05)
    mean, inside = float(np.exp(np.log(ratios).mean())), 100 * float(np.mean(coverages))
    what = f"auto over xgboost, geometric mean of {len(names)} sets"
    yield Figure(what, mean, "x", goal="at most 0.80; aim 0.50", met=mean <= 0.8)
    what = "rows of unseen workloads inside the 90% interval"
    yield Figure(what, inside, "%", goal="80 to 97", met=80 <= inside <= 97)


def raw_streams(folder: Path) -> Iterator[Figure]:
    """Every 20th reading of the H100's one-second mean stands for a 1 Hz meter."""
    for name in ("generic", "apps"):
        meter = pd.read_csv(H100 / f"{name}_meter.csv.gz")[::20][["time_s", "power_avg_w"]]
        meter.to_csv(folder / "meter.csv", index=False)
        streams = [folder / "meter.csv", H100 / f"{name}_counters.csv.gz"]
        events = ["--events", H100 / f"{name}_events.csv"]
        harness("import", *streams, *events, "--power", "power_avg_w", "--out", folder / name)
    apps = load(folder / "apps").samples
    second_s = apps.loc[apps["run"] == 2, "time_s"].min()
    apps[apps["time_s"] < second_s].to_parquet(folder / "first.parquet")
    apps[apps["phase"] == "run"].to_parquet(folder / "cut.parquet")
    both = [folder / "generic", folder / "first.parquet"]
    for what, training, test, runs, limit_w, aim_w in (
        ("generic and one repetition", both, "apps", [2], 13, 8),
        ("generic alone", both[:1], "apps", [1, 2], 70, 40),
        ("generic alone, given no rows between runs", both[:1], "cut.parquet", [1, 2], 70, 40),
    ):
        rows = predicted(folder, training, folder / test)
        rows = rows[(rows["phase"] == "run") & rows["run"].isin(runs)]
        error_w = (rows["predicted_power_w"] - rows["power_w"]).abs().mean()
        goal = f"at most {limit_w}; aim {aim_w}"
        yield Figure(
            f"auto on the H100, from {what}", error_w, "W", goal=goal, met=error_w <= limit_w
        )
        inside = 100 * rows["power_w"].between(rows["lower_power_w"], rows["upper_power_w"]).mean()
        yield Figure("  rows inside its 90% interval", inside, "%")


def training_time(folder: Path, quick: bool) -> Iterator[Figure]:
    source, random, seconds = table(SETS[0]), np.random.default_rng(0), []
    for rows in (25_000,) if quick else (25_000, 250_000):
        frame = source.iloc[np.sort(random.integers(len(source), size=rows))].copy()
        features = frame.columns.difference([*LABELS, "power_w"])
        frame[features] = frame[features] * random.normal(1, 0.01, (rows, len(features)))
        frame.to_parquet(folder / "large.parquet")
        command = [
            "train",
            folder / "large.parquet",
            "--no-evaluate",
            "--out",
            folder / "large.json",
        ]
        seconds.append(timed(lambda command=command: harness(*command)))
    what = "train --no-evaluate, auto, 25,000 rows of 90 columns"
    yield Figure(what, seconds[0], "s", goal="at most 20", met=seconds[0] <= 20)
    if not quick:
        growth = seconds[1] / seconds[0]
        yield Figure(
            "the same with ten times the rows", growth, "x", goal="at most 12", met=growth <= 12
        )

    model, rows = load_model(folder / "large.json"), source[:: len(source) // 300]
    estimator, records = LiveEstimator(model), rows.to_dict("records")
    singles = [rows[i : i + 1] for i in range(len(rows))]
    for what, calls in (
        ("one live estimate", [(estimator.estimate, i, row) for i, row in enumerate(records)]),
        ("Model.predict on one row", [(model.predict, single) for single in singles]),
    ):
        median_ms = 1000 * np.median([timed(lambda c=c: c[0](*c[1:])) for c in calls])
        yield Figure(what, median_ms, "ms", goal="under 2 (the paper: 50)", met=median_ms < 2)


def selection_time(folder: Path, rows: int) -> Iterator[Figure]:
    made_up = decoys(rows)
    real = table(SETS[1])
    varying = [name for name in real.columns.drop([*LABELS, "power_w"]) if real[name].nunique() > 1]
    real = real[[*LABELS, "power_w", *varying[:60]]].iloc[
        np.linspace(0, len(real) - 1, rows).astype(int)
    ]
    for name, frame in (("made-up", made_up), (SETS[1], real))[: 2 if rows >= 5000 else 1]:
        frame.to_parquet(folder / "search.parquet")
        options = ["--model", "ann-red-res", "--no-evaluate", "--out", folder / "search.json"]
        start_s = time.perf_counter()
        chosen = harness_json("train", folder / "search.parquet", *options)["features"]
        taken_s = time.perf_counter() - start_s
        what = f"the whole ann-red-res search, {rows} rows of 60 columns ({name})"
        yield Figure(what, taken_s, "s", goal="at most 600; aim 120", met=taken_s <= 600)
        if frame is made_up:
            found = len(set(PLANTED) & set(chosen))
            what = "planted variables that it found among 60 decoys"
            yield Figure(what, found, "of 3", "decoys kept", len(chosen) - found, "3", found == 3)


def one_network(rows: int) -> Iterator[Figure]:
    """Both start alike, with the exact Jacobian; ours must reach the loss that SciPy stops at."""
    ours_s = peer_s = 0.0
    for seed in range(3):
        random = np.random.default_rng(seed)
        inputs = random.uniform(-1, 1, (8, rows))
        target = np.tanh(inputs[:3].sum(axis=0)) * inputs[3] + 0.3 * np.sin(3 * inputs[4])
        target += random.normal(0, 0.05, rows)
        start = Network.initial((8, 10, 5), random)

        def errors(weights, inputs=inputs, target=target):
            return Network((8, 10, 5), weights).output(inputs) - target

        def slopes(weights, inputs=inputs):
            net = Network((8, 10, 5), weights)
            return net.jacobian(net.activations(inputs)).T

        with one_thread():
            start_s = time.process_time()
            peer = least_squares(errors, start.weights, slopes, method="lm", max_nfev=40)
            middle_s = time.process_time()
            single = inputs.astype(np.float32), target.astype(np.float32)
            fitted, _ = levenberg.fit(start, *single, goal=2 * peer.cost)
            ours_s += time.process_time() - middle_s
            peer_s += middle_s - start_s
        assert np.sum(errors(fitted.weights) ** 2) <= 2 * peer.cost * 1.001
    what = f"one network fit to the same loss, {rows} rows, shape (10, 5)"
    peer_name = 'least_squares(method="lm")'
    yield Figure(
        what, ours_s / 3, "s", peer_name, peer_s / 3, "5 times faster", peer_s >= 5 * ours_s
    )
