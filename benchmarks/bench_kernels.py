"""Kernel variants: that they are right, how soon they are made, and how fast the best one runs."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import islpy as isl
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.figures import Figure
from harness.kernels.space import Point
from tests.kernels.building import Bench, bundled_kernel, random_trials
from tests.kernels.nests import NESTS
from tests.support import harness_json

# Every tile is even, so none divides the odd sizes, nor the stencil's interior at those sizes.
SIZES = {"mm": [128, 131, 301, 1031], "stencil": [34, 67, 131], "lu": [128, 131, 301, 1031]}
SPACES = {"mm": 647_360, "stencil": 56_700}


def measure(quick: bool) -> Iterator[Figure]:
    for name, size in SPACES.items():
        counted = bundled_kernel(name).space().size
        yield Figure(
            f"points in the {name} space", counted, "", goal=f"{size}", met=counted == size
        )
    for name in SIZES:
        yield from _variants(name, 10 if quick else 200)
    yield _recipes(5 if quick else 100)
    yield from _tuned(500 if quick else 2000, 10 if quick else 40)


def _recipes(count: int) -> Figure:
    right, total = 0, count * len(NESTS)
    for name in NESTS:
        with tempfile.TemporaryDirectory() as folder:
            right += sum(not fault for _, fault in random_trials(Path(folder), name, 1, count))
    what = "accepted random recipes that give their source's bits, under sanitisers"
    return Figure(what, right, f"of {total}", goal=f"{total}", met=right == total)


def _variants(name: str, count: int) -> Iterator[Figure]:
    kernel = bundled_kernel(name)
    points = kernel.space({"size": SIZES[name]}).sample(count, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), kernel)
        right = sum(bench.check(kernel.variant(point), point).returncode == 0 for point in points)
    what = f"random {name} variants that match the plain kernel"
    yield Figure(what, right, f"of {count}", goal=f"{count}", met=right == count)

    points = kernel.space().sample(min(count, 50), seed=2)
    median_s = statistics.median(_cpu_s(kernel.variant, point) for point in points)
    peer, peer_s = "", None
    if name == "mm":
        peer = "isl's own generator, with no copies and no dependence check"
        peer_s = statistics.median(_cpu_s(_by_isl, point) for point in points)
    what = f"generating the median {name} variant"
    yield Figure(what, median_s, "s", peer, peer_s, "at most 0.3", median_s <= 0.3)


def _cpu_s(work, *arguments) -> float:
    start_s = time.process_time()
    work(*arguments)
    return time.process_time() - start_s


def _by_isl(point: Point) -> str:
    size, ti, tj, tk, ui, uj = (point[name] for name in ("size", "ti", "tj", "tk", "ui", "uj"))
    order = f"k//{tk}, i//{ti}, j//{tj}, i//{ui}, j//{uj}, k, j%{uj}, i%{ui}"
    schedule = isl.UnionMap(f"{{ S[i, j, k] -> [{order}] : 0 <= i, j, k < {size} }}")
    unroll = isl.UnionMap("{ [a, b, c, d, e, f, g, h] -> unroll[x] : x >= 6 }")
    build = isl.AstBuild.from_context(isl.Set("{ : }")).set_options(unroll)
    return build.node_from_schedule_map(schedule).to_C_str()


def _tuned(size: int, budget: int) -> Iterator[Figure]:
    """Time the winner afresh, so that the search's luckiest reading is not the figure."""
    kernel, point = bundled_kernel("mm"), {"size": size}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "lab.toml").write_text('[[node]]\nname = "here"\nhost = "local"\n')
        options = ["--objective", "runtime_s", "--set", f"size={size}", "--budget", budget]
        harness_json("tune", "mm", *options, "--out", "out", cwd=folder)
        bench = Bench(folder, kernel)
        plain_s, best_s = (
            statistics.median(bench.measure(point, 1, code)["cpu_time_s"] for _ in range(3))
            for code in (kernel.plain(point), (folder / "out/best.c").read_text())
        )
    matrix = np.random.default_rng(0).random((size, size))
    with threadpool_limits(1):
        blas_s = min(_cpu_s(np.matmul, matrix, matrix) for _ in range(3))
    yield Figure(
        f"speed of the tuned mm over the plain one, size {size}, {budget} measurements",
        plain_s / best_s,
        "times",
        "NumPy's BLAS on one core",
        plain_s / blas_s,
        "at least 1.5; aim 4",
        plain_s / best_s >= 1.5,
    )
