"""Generated code, compiled and compared with the plain kernel."""

import re
import subprocess

import pytest

from tests.kernels.building import Bench, bundled_kernel, own_kernel, random_trials
from tests.kernels.nests import NESTS

pytestmark = pytest.mark.system

CHECKED = ["-O0", "-fsanitize=bounds", "-fno-sanitize-recover"]


@pytest.mark.parametrize(
    ("name", "sizes"), [("mm", [64, 101, 131]), ("stencil", [19, 34, 37]), ("lu", [64, 101, 131])]
)
def test_random_variants_match_the_plain_kernel(tmp_path, name, sizes):
    kernel = bundled_kernel(name)
    bench = Bench(tmp_path, kernel, ["-O1", "-march=native"])
    for point in kernel.space({"size": sizes}).sample(20, seed=0):
        assert bench.measure(point)["calls"] == 1


@pytest.mark.parametrize("name", ["mm", "lu"])
@pytest.mark.parametrize("flags", [None, ["-O2"]], ids=["native", "portable"])
def test_the_suggested_start_is_right_with_any_vector_width(tmp_path, name, flags):
    kernel = bundled_kernel(name)
    point = {"size": 301} | kernel.starts[0]
    assert "vector_size" in kernel.variant(point)
    assert Bench(tmp_path, kernel, flags).measure(point)["runtime_s"] > 0


@pytest.mark.parametrize("name", NESTS)
def test_any_recipe_that_is_accepted_gives_the_sources_bits(tmp_path, name):
    for recipe, fault in random_trials(tmp_path, name, seed=0, count=4):
        assert not fault, recipe


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("triangular solve", "unroll(0, 2, 4)\nunroll(0, 1, 2)"),
        ("initialised product", "permute([3, 1, 2])\nunroll(1, 1, 4)"),
        ("initialised product", "datacopy(1, 3, 'c')\nunroll(1, 2, 8)"),
        ("two sibling loops", "permute([2, 1, 3])"),
        ("seidel", "unroll(0, 3, 5)\nunroll(0, 1, 1)"),
    ],
)
def test_imperfect_nests_take_the_usual_recipes(tmp_path, name, recipe):
    kernel = own_kernel(tmp_path, NESTS[name], recipe)
    assert Bench(tmp_path, kernel, CHECKED).measure({"size": 23})["calls"] == 1


def test_unrolled_bodies_have_no_guards():
    point = {"size": 101, "ti": 16, "tj": 32, "tk": 8, "ui": 4, "uj": 2}
    code = bundled_kernel("stencil").variant(point)
    bodies = re.findall(r"\{\n((?: +a\[.*;\n)+) +\}", code)
    assert sorted(body.count(";") for body in bodies) == [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("mm", "k < N", "k < N - 1"),
        ("lu", "k < N - 1", "k < N - 2"),
        ("mm", "+=", "+= 0.0 / 0.0 *"),
    ],
)
def test_the_driver_notices_one_missing_term_or_a_nan(tmp_path, name, right, wrong):
    kernel, point = bundled_kernel(name), {"size": 300}
    result = Bench(tmp_path, kernel).check(kernel.plain(point).replace(right, wrong), point)
    assert result.returncode == 1 and "wrong result" in result.stderr


def test_a_kernel_that_works_in_place_is_repeated_on_fresh_input(tmp_path, monkeypatch):
    kernel, point = bundled_kernel("lu"), {"size": 20}
    bench = Bench(tmp_path, kernel)
    bench.measure(point, code=kernel.plain(point))
    monkeypatch.setenv("HARNESS_PHASES", str(tmp_path / "phases"))
    timing = bench.measure(point, least_s=0.5, code=kernel.plain(point))
    assert timing["calls"] > 1
    assert timing["calls"] * timing["runtime_s"] * 100 / timing["kernel_pct"] > 0.499
    assert (tmp_path / "phases").read_text().split() == ["setup", "kernel", "check"]


def test_a_variant_compiles_by_itself_without_warnings(tmp_path):
    kernel = bundled_kernel("mm")
    (tmp_path / "best.c").write_text(kernel.variant({"size": 99} | kernel.starts[0]))
    subprocess.run(["cc", "-Wall", "-Werror", "-c", "best.c"], cwd=tmp_path, check=True)
