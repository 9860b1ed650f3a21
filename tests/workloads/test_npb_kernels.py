"""The bundled NPB kernels, compiled and run directly."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support import ROOT, program

SOURCE = ROOT / "workloads/npb"
KERNELS = ["ep", "cg", "mg", "ft", "is"]


def compile_kernels(source, binary, *flags):
    sources = sorted(source.glob("*.c"))
    command = [program("cc"), "-std=gnu99", *flags, "-o", binary, *sources, "-lm"]
    subprocess.run(command, check=True)
    return binary


def run(binary, kernel, size="S", threads=1):
    env = {**os.environ, "OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "passive"}
    result = subprocess.run([binary, kernel, size], env=env, capture_output=True, text=True)
    return result.returncode, dict(re.findall(r"(?m)^ (\S.*?) *= +(.*)$", result.stdout))


@pytest.fixture(scope="module")
def npb(tmp_path_factory):
    binary = tmp_path_factory.mktemp("npb") / "npb"
    return compile_kernels(SOURCE, binary, "-O3", "-fopenmp")


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("size", "threads"), [("S", 1), ("S", 2), ("S", 7), ("S", 67), ("W", 3)])
def test_verifies_at_any_thread_count(npb, kernel, size, threads):
    status, block = run(npb, kernel, size, threads)
    assert (status, block["Verification"]) == (0, "SUCCESSFUL")
    assert (block["Class"], block["Total threads"]) == (size, str(threads))


def test_counts_operations_as_nasa_does(npb):
    _, block = run(npb, "cg", "W")
    # NASA's program printed 762.63 Mop/s for a time that it rounded to 0.55 s.
    assert 0.545 < float(block["Mop/s total"]) * float(block["Time in seconds"]) / 762.63 < 0.555


def test_verifies_without_openmp(tmp_path):
    binary = compile_kernels(SOURCE, tmp_path / "npb", "-O1")
    for kernel in KERNELS:
        status, block = run(binary, kernel, threads=4)
        assert (status, block["Total threads"]) == (0, "1")


def test_a_planted_arithmetic_error_fails_each_kernel(tmp_path):
    errors = {
        "ep": ("-2 * log", "-2.000001 * log"),
        "cg": ("0.1 - problem.shift", "0.1000001 - problem.shift"),
        "mg": ("0.25 * (a[x]", "0.2500001 * (a[x]"),
        "ft": ("-4e-6", "-4.000001e-6"),
        "is": ("range[i] = sum;", "range[i] = sum + (i == 1);"),
    }
    source = shutil.copytree(SOURCE, tmp_path / "npb")
    for kernel, (right, wrong) in errors.items():
        text = (source / f"{kernel}.c").read_text()
        assert right in text
        (source / f"{kernel}.c").write_text(text.replace(right, wrong))
    binary = compile_kernels(source, tmp_path / "wrong", "-O1")
    for kernel in KERNELS:
        status, block = run(binary, kernel)
        assert (status, block["Verification"]) == (1, "UNSUCCESSFUL"), kernel


@pytest.mark.parametrize("arguments", [("bt", "S"), ("ep", "D"), ("ep", ""), ("ep", "SW")])
def test_refuses_what_it_does_not_have(npb, arguments):
    assert run(npb, *arguments) == (2, {})
