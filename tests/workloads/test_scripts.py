"""The programs that workloads bring with them."""

import ast
import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import ROOT, program, shared

WORKLOADS = ROOT / "workloads"
steps, machine, problem, clients = (
    runpy.run_path(str(WORKLOADS / f"{name}.py"))
    for name in ("generic/steps", "generic/machine", "hpcc/problem", "apache/clients")
)
quick = settings(max_examples=30, deadline=None, derandomize=True)


def test_scripts_are_python_3_6():
    scripts = list(WORKLOADS.glob("*/*.py"))
    assert scripts
    for script in scripts:
        ast.parse(script.read_text(), feature_version=(3, 6))
        assert not re.search(r"capture_output|text=True|math\.isqrt|_ns\(", script.read_text())


@pytest.fixture
def paper_node(tmp_path):
    """The sysfs tree of a Core i7-3615QE: 4 cores of 2 threads, numbered side by side."""
    for cpu in range(8):
        core = f"{cpu // 2 * 2}-{cpu // 2 * 2 + 1}"
        files = {"topology/thread_siblings_list": core}
        caches = [
            (1, "Data", "32K", core),
            (1, "Instruction", "64K", core),
            (2, "Unified", "256K", core),
            (3, "Unified", "6144K", "0-7"),
        ]
        for index, cache in enumerate(caches):
            names = ("level", "type", "size", "shared_cpu_list")
            files |= {f"cache/index{index}/{n}": v for n, v in zip(names, cache, strict=True)}
        for name, value in files.items():
            path = tmp_path / f"cpu{cpu}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
    return tmp_path


def test_cores_fill_before_their_second_threads(paper_node):
    assert machine["order_cpus"](range(8), paper_node) == [0, 2, 4, 6, 1, 3, 5, 7]


def test_buffers_overflow_one_cache_level_and_fit_the_next(paper_node):
    sizes = machine["buffer_sizes"]([0, 2, 4, 6, 1, 3, 5, 7], paper_node, 16 << 30)
    for threads, (l1, l2, l3) in {1: (32, 256, 6144), 8: (16, 128, 768)}.items():
        kib = {level: by_count[threads] / 1024 for level, by_count in sizes.items()}
        assert kib["l1"] < l1 < kib["l2"] < l2 < kib["l3"] < l3 < kib["dram"] / 4


def test_a_node_that_hides_its_caches_still_has_dram(tmp_path):
    assert machine["buffer_sizes"]([0], tmp_path, 128 << 20) == {"dram": {1: 32 << 20}}


def test_a_diskless_node_has_no_disk(tmp_path):
    mounts = tmp_path / "mounts"
    mounts.write_text(f"/dev/sda1 / ext4 rw 0 0\nserver:/home {tmp_path.resolve()} nfs rw 0 0\n")
    assert machine["find_disk"]([tmp_path], mounts) is None


def plan(cores, link_mbit, disk, duration_s):
    buffers = {level: dict.fromkeys(range(1, cores + 1), 4096) for level in ("l1", "l2", "dram")}
    return steps["plan"](steps["Machine"](range(cores), buffers, link_mbit, disk), duration_s)


@quick
@given(
    st.integers(1, 256), st.sampled_from([0, 100, 1000, 10**5]), st.booleans(), st.floats(1, 9e3)
)
def test_every_plan_spans_the_machine(cores, link_mbit, disk, duration_s):
    chosen = plan(cores, link_mbit, disk, duration_s)
    labels = [step.label for step in chosen]
    assert len(set(labels)) == len(labels)
    assert {"idle_deep", "idle_shallow", f"vector_{cores}c_100", "mix_1"} <= set(labels)
    for part in ("int_", "float_", "_l1_", "_l2_", "_dram_"):
        assert any(part in label for label in labels)
    assert {"send_max", "receive_max"} & set(labels) == (
        {"send_max", "receive_max"} if link_mbit else set()
    )
    assert any(step.disk for step in chosen) == disk
    assert all(len(step.loads) <= cores for step in chosen)
    assert all(step.network[1] < link_mbit for step in chosen if step.network)
    # Training drops 2 s at each end of a step.
    assert duration_s < 120 or duration_s / len(chosen) > 4.5


def test_an_hour_holds_every_cpu_step_of_the_papers_node():
    labels = {step.label for step in plan(8, 1000, False, 3900)}
    for kind in ("int", "float", "vector"):
        assert {f"{kind}_{c}c_{duty}" for c in (1, 4, 8) for duty in (25, 50, 75, 100)} <= labels


@quick
@given(st.sampled_from([1, 4, 16]), st.integers(1 << 30, 1 << 44), st.integers(1, 128))
def test_hpcc_uses_every_rank_and_its_share_of_memory(percent, memory_bytes, ranks):
    found = problem["problem"](percent, memory_bytes, ranks)
    assert found["p"] * found["q"] == ranks and found["p"] <= found["q"]
    assert found["n"] % found["block"] == 0
    assert 0.6 < 8 * found["n"] ** 2 / (percent / 100 * memory_bytes) < 2


def test_ab_reports():
    assert clients["served"](shared("outputs/ab.txt").read_text()) == 5000
    with pytest.raises(SystemExit, match="not answered with the page"):
        clients["served"](shared("outputs/ab_404.txt").read_text())
    with pytest.raises(SystemExit, match="no request"):
        clients["served"]("")


def compile_one(source, folder):
    binary = folder / Path(source).stem
    flags = ["-std=gnu99", "-O2", "-pthread"]
    subprocess.run([program("cc"), *flags, "-o", binary, WORKLOADS / source, "-lm"], check=True)
    return binary


def test_a_load_stays_within_its_duty_cycle(tmp_path):
    cpu = min(os.sched_getaffinity(0))
    threads = [f"{kind}:{cpu}:0.1:8192" for kind in ("int", "float", "vector", "read", "write")]
    output = subprocess.check_output([compile_one("generic/load.c", tmp_path), "1", *threads])
    ready, *rows = output.splitlines()
    assert ready == b"ready" and len(rows) == 5
    for cpu_s, done in (map(float, row.split()) for row in rows):
        assert 0 < cpu_s < 0.5 and done > 0


def test_the_ray_tracer(tmp_path):
    ray = compile_one("c-ray/ray.c", tmp_path)
    scene = b"# a red ball\r\ns 0 0 0 1 0.9 0 0 0 0\r\n\r\nl 0 0 -30\r\nc 0 0 -8 45 0 0 0\r\n"

    def render(scene, threads="1"):
        command = [ray, "-t", threads, "-s", "41x41", "-r", "2"]
        return subprocess.run(command, input=scene, capture_output=True)

    pixels = render(scene).stdout.split(b"\n", 3)[3]
    centre = 3 * (20 * 41 + 20)
    assert (pixels[:3], pixels[centre : centre + 3]) == (bytes(3), bytes([229, 0, 0]))
    assert render(scene, "7").stdout == render(scene).stdout
    assert b"expected a sphere" in render(scene + b"s 1 2\n").stderr
    assert b"all black" in render(scene.replace(b"45 0 0 0", b"45 0 0 -9")).stderr
