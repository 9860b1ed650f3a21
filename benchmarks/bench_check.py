"""Whether `harness check` finds planted faults, how exactly, and what its quick form costs."""

import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, timed
from harness.campaign.preflight import inspect_lab
from harness.core.lab import Lab, Node
from harness.core.notes import Note
from harness.lab.cluster import Cluster
from tests.checks.rig import FACTOR, LAG_S, WINDOW_S, Meter, judged, planted_lab
from tests.support import harness_json


def _within(what: str, found: float | None, truth: float) -> Figure:
    error_pct = 100 * abs((found or 0) / truth - 1)
    return Figure(what, error_pct, "% off", goal="under 10", met=error_pct < 10)


def _planted(folder: Path) -> Iterator[Figure]:
    lab, environment = (
        planted_lab(folder / "lab.toml"),
        os.environ | {"XDG_STATE_HOME": str(folder)},
    )
    found = harness_json("check", "--lab", lab, status=1, cwd=folder, env=environment)
    rows = {f"{row['node']}/{row['channel']}": row for row in found["channels"]}
    swapped = (rows["n1/wall_w"]["feeds"] == ["n2"]) + (rows["n2/wall_w"]["feeds"] == ["n1"])
    yield Figure(
        "check: swapped outlets traced (emulated)", swapped, "of 2", goal="2", met=swapped == 2
    )
    factor = next((f["figures"]["factor"] for f in found["findings"] if f["check"] == "unit"), None)
    yield _within("check: a meter in mW, factor (emulated)", factor, FACTOR)
    slow = rows["n2/plug_wall_w"]
    yield _within("check: a 1.5 s lag (emulated)", slow["lag_s"], LAG_S)
    yield _within("check: a 5 s window (emulated)", slow["window_s"], WINDOW_S)


def _noisy(folder: Path, trials: int) -> Iterator[Figure]:
    """A meter in whole watts with 1 W of noise, beside outlets of servers that others use."""
    slow = Meter("n1", lag_s=LAG_S, window_s=WINDOW_S, noise_w=1, step_w=1)
    busy = [Meter(f"w{n}", feeds=(), wander_w=100) for n in range(5)]
    right = accused = 0
    for seed in range(trials):
        seen, *others = judged(folder / f"trial{seed}", [slow, *busy], seed=seed).observed
        errors = [(r.lag_s / LAG_S - 1, r.window_s / WINDOW_S - 1) for r in seen.responses]
        right += bool(errors) and max(map(abs, errors[0])) < 0.1
        accused += sum(bool(other.responses) for other in others)
    what = "check: lag and window within 10%, with 1 W of noise (simulated)"
    yield Figure(what, 100 * right / trials, "% of trials")
    what = "check: a busy stranger's outlet taken for a loaded node's (simulated)"
    yield Figure(what, 100 * accused / trials / len(busy), "% of outlets")


def _before_a_campaign(folder: Path, count: int) -> Figure:
    nodes = [Node(name=f"n{n}", host="local", workdir=f"{folder}/n{n}") for n in range(count)]
    with Cluster(Lab(nodes=nodes, emulate=True)) as cluster:
        problems: dict[str, list[Note]] = {node.name: [] for node in nodes}
        times_s = [
            timed(lambda: list(inspect_lab(cluster.probes, {}, problems, folder))) for _ in range(3)
        ]
    return Figure(f"check before a campaign, {count} nodes", statistics.median(times_s), "s")


def measure(quick: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from _planted(Path(scratch))
        yield from _noisy(Path(scratch), 10 if quick else 200)
        for count in (4,) if quick else (4, 40):
            yield _before_a_campaign(Path(scratch), count)
