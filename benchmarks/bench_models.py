"""The trainer's accuracy on unseen workloads and raw streams, and its speed.

The outside data is by Mauro Canuto (bsc-*), Zhang et al. (bmcdata) and Kris Nikov (xu3-*).
"""

import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
from scipy.optimize import least_squares

from benchmarks.figures import Figure, at_least, at_most, timed
from benchmarks.sizes import Cost, cost, readings, write_readings
from harness import import_logs, load, load_model, train
from harness.models.learners import levenberg
from harness.models.learners.levenberg import Network
from harness.models.live import LiveEstimator
from harness.models.parallel import one_thread
from tests.models.planted import PLANTED, campaign, decoys
from tests.models.real import coverage_pct
from tests.support import H100, harness, harness_json, shared

# The least error in watts of xgboost, CatBoost and extra trees, on the whole set and in blocks of
# 60 rows. docs/figures.md gives their settings.
BEST_PEER_W = {
    "bsc-xeon-x5650": (5.16, 3.106),
    "bsc-opteron-6140": (14.1, 14.37),
    "bsc-opteron-6234": (12.4, 11.47),
    "bsc-xeon-e5-2650": (5.67, 6.904),
    "bmcdata": (9.08, 10.89),
    "xu3-parsec": (0.0997, 0.08544),
    "xu3-cbench": (0.0491, 0.05255),
}
SETS = tuple(BEST_PEER_W)
PAIRS = (("bsc-opteron-6140", "bsc-opteron-6234"), ("bsc-xeon-x5650", "bsc-xeon-e5-2650"))
LIKE_MACHINES = [way for pair in PAIRS for way in (pair, pair[::-1])]
LABELS = ["time_s", "node", "workload", "run"]
BARRED = "PSU|power_gpu0|current_a|workload_detail|fan_mode|governor|rescaled|host_dt_s"


def measure(quick: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for small in (False, True):
            yield from unseen_workloads(SETS[-1:] if quick else SETS, small)
        yield from new_machines(1 if quick else 10)
        yield from raw_streams(folder)
        yield from later_time(folder)
        yield from sizes(folder, 8640 if quick else 86_400)
        yield from long_logs(folder, 10**6 if quick else 10**7)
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


def in_blocks(frame: pd.DataFrame) -> pd.DataFrame:
    runs = frame.groupby(LABELS[1:], observed=True)
    blocks = frame.groupby([*LABELS[1:], (runs.cumcount() // 60).rename("block")], observed=True)
    return blocks.mean(numeric_only=True).reset_index().drop(columns="block")


def unseen_workloads(names: tuple[str, ...], small: bool) -> Iterator[Figure]:
    ratios, coverages, size = [], [], " in blocks of 60 rows" if small else ""
    for name in names:
        frame = in_blocks(table(name)) if small else table(name)
        workloads = sorted(frame["workload"].unique())
        folds = [frame["workload"].isin(workloads[fold::5]) for fold in range(5)]
        ours = pd.concat(train(frame[~t], evaluate=False).estimates(frame[t]) for t in folds)
        rows, peer_w = frame.join(ours), BEST_PEER_W[name][small]
        ours_w = (rows["predicted_power_w"] - rows["power_w"]).abs().mean()
        ratios.append(ours_w / peer_w)
        coverages.append(coverage_pct(rows, "power_w"))
        what, goal = f"auto, MAE on unseen workloads of {name}{size}", "at most 1.10 of it"
        yield Figure(what, ours_w, "W", "the best peer", peer_w, goal, ratios[-1] <= 1.1)
    mean, most = float(np.exp(np.log(ratios).mean())), 0.9 if small else 0.75
    what = f"auto over the best peer, geometric mean of {len(names)} sets{size}"
    yield Figure(what, mean, "x", goal=f"at most {most}", met=mean <= most)
    inside, least = float(np.mean(coverages)), min(coverages)
    what = f"rows of unseen workloads inside the 90% interval{size}"
    yield Figure(what, inside, "%", goal="85 to 95", met=85 <= inside <= 95)
    yield Figure("  on the worst set", least, "%", goal="at least 75", met=least >= 75)


def new_machines(draws: int, ways: Iterable[tuple[str, str]] = LIKE_MACHINES) -> Iterator[Figure]:
    """Adapt with three workloads, and score on every fifth row of the others."""
    for old, new in ways:
        earlier, frame, errors_w = train(table(old), evaluate=False), table(new), []
        for seed in range(draws):
            names = np.random.default_rng(seed).choice(sorted(set(frame["workload"])), 3, False)
            given = frame["workload"].isin(names)
            test = frame[~given][::5]
            adapted = train(frame[given], from_model=earlier, evaluate=False)
            estimates = [
                adapted.predict(test),
                earlier.predict(test.reindex(columns=earlier.features)),
                adapted.estimator.own.predict(adapted.prepared(test)),
            ]
            errors_w.append([np.abs(found - test["power_w"]).mean() for found in estimates])
        ours_w, old_w, afresh_w = np.mean(errors_w, axis=0)
        peer, peer_w = ("the old model", old_w) if old_w < afresh_w else ("afresh", afresh_w)
        what, goal = f"train --from {old} on {new}", "at most 1.10 of it; aim 0.7"
        yield Figure(what, ours_w, "W", peer, peer_w, goal, ours_w <= 1.1 * peer_w)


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


def later_time(folder: Path) -> Iterator[Figure]:
    import_logs(["example:h100"], out=folder / "h100")
    inside = train(folder / "h100", split="time").card.scores[0].coverage_pct
    yield at_least("rows of the H100's later time inside the 90% interval", inside, "%", 80)


def sizes(folder: Path, rows: int) -> Iterator[Figure]:
    """Made-up tables, since only their size matters."""
    campaign(8, 1, 5).to_csv(folder / "few.csv", index=False)
    yield at_most("train on 40 rows, with scores", cost("train", folder / "few.csv").cpu_s, "s", 2)
    day, model = folder / "day.parquet", folder / "day.json"
    pyarrow.parquet.write_table(pyarrow.concat_tables(readings(rows, 1000, 1, 20)), day)
    for arguments in (
        ["train", day, "--no-evaluate", "--out", model],
        ["predict", model, day, "--out", folder / "out.parquet"],
    ):
        what = f"{arguments[0]}, {rows} rows of 1,000 columns"
        yield from memory(what, cost(*arguments), 1.5)


def long_logs(folder: Path, rows: int) -> Iterator[Figure]:
    logs = [write_readings(folder / f"log.{end}", rows, 20, 10, 100) for end in ("parquet", "csv")]
    harness("import", logs[1], "--out", folder / "imported")
    model, outputs = folder / "log.json", ["--out", folder / "out.csv", "--runs", folder / "r.csv"]
    for data in (*logs, folder / "imported"):
        for arguments in (
            ["train", data, "--out", model],
            ["evaluate", model, data],
            ["predict", model, data, *outputs],
        ):
            what = f"{arguments[0]} {data.name}, {rows:,} rows of 20 columns"
            yield from memory(what, cost(*arguments), 1)


def memory(what: str, used: Cost, limit_gb: float) -> Iterator[Figure]:
    yield at_most(f"{what}: memory", used.peak_gb, "GB", limit_gb)
    yield Figure("  CPU time", used.cpu_s, "s")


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
