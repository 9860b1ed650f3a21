"""Power from temperature on later data, through the command line, beside PowerHeat's models.

The fleet is the Quanah cluster of Texas Tech University (Dang and Nguyen).
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.figures import Figure, at_most
from benchmarks.sizes import cost
from tests.models.racks import rack
from tests.models.real import TEMPERATURES, Split, board, coverage_pct, fleet, scored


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


def measure(quick: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        rack(20, 2000).to_csv(made_up := Path(scratch, "rack.csv"), index=False)
        cpu_s = cost("train", made_up, cwd=Path(scratch)).cpu_s
    yield at_most("train with scores, 20 made-up servers of 2,000 rows: CPU time", cpu_s, "s", 20)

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
    fit(few, model="abs-temp", settings={"procedure": "paper"}, evaluate=False)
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
