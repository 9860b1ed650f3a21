"""Every workload, on four real SSH nodes that share no files."""

import re
import shutil

import pandas as pd
import pytest

from harness.core.suite import catalogue, kind_of
from tests.support import ROOT, program, shared

pytestmark = pytest.mark.system

NODES = ["n1", "n2", "n3", "n4"]
QUICK = "[campaign]\nrepeat = 1\nwarmup = false\nmin_run_s = 0.1"
EVERYTHING = """
member = [
    { name = "generic", set = { duration = "6s" } },
    { name = "cloud", set = { size = "S" } },
    { name = "openssl", set = { size = "S", algorithm = "sha256" } },
    { name = "stress", set = { size = "S", program = ["stress", "stress-ng"] } },
    { name = "c-ray", set = { size = "S" } },
    { name = "gromacs", set = { size = "S", mode = ["local", "dist"] } },
    { name = "hpcc", set = { size = "S", mode = ["local", "dist"] } },
    { name = "npb", set = { size = "S", kernel = "all", mode = ["local", "dist"] } },
    { name = "npb", set = { size = "S", kernel = "is" } },
    { name = "command", set = { on = "mpi" } },
]
"""
# label: the nodes, the implementation, and the metrics on the main node
EXPECTED = {
    "generic_6s": (4, "bundled", "steps_done vector_gflops dram_read_gb_per_s send_mbit_per_s"),
    "apache_steps_S": (4, "site", "requests requests_per_s peak_requests_per_s"),
    "apache_peak_S": (4, "site", "requests requests_per_s"),
    "pybench_S": (1, "bundled", "round_s"),
    "openssl_rsa4096_S": (1, "site", "signs_per_s verifies_per_s"),
    "openssl_sha256_S": (1, "site", "mb_per_s"),
    "stress_cpu_S": (1, "site", "workers"),
    "stress_cpu_S_program-stress-ng": (1, "site", "workers bogo_ops_per_s"),
    "c-ray_S": (1, "bundled", "render_time_s"),
    "gromacs_S_local": (1, "site", "ns_per_day md_time_s"),
    "gromacs_S_dist": (4, "site", "ns_per_day"),
    "hpcc_S_local": (1, "site", "hpl_gflops dgemm_gflops stream_triad_gb_per_s"),
    "hpcc_S_dist": (4, "site", "hpl_gflops ptrans_gb_per_s latency_us ring_gb_per_s"),
    "npb_all_S_local": (1, "bundled", "ep_mops cg_mops mg_mops ft_mops is_mops"),
    "npb_all_S_dist": (4, "bundled", "ep_mops cg_mops is_mops"),
    "npb_is_S_each": (4, "bundled", "mops kernel_time_s"),
}


def campaign(bed, folder, *arguments, status=0):
    lab, out = bed.lab(folder / "lab.toml", QUICK), folder / "out"
    bed.harness("campaign", "--lab", lab, "--out", out, *arguments, status=status)
    assert bed.strays() == []
    return pd.read_parquet(out / "dataset/runs.parquet")


def test_every_workload_runs_at_its_smallest_size(bed_apart, tmp_path):
    bed = bed_apart
    for name in ("mpirun", "hpcc", "gmx", "gmx_mpi", "apache2", "ab", "stress", "stress-ng"):
        program(name)
    (tmp_path / "suite.toml").write_text(EVERYTHING)
    mark = [
        "sh",
        "-c",
        'printf %s "$1" > "$HOME/ran-on-$(hostname)-as-$(id -un)"',
        "sh",
        "a; touch x",
    ]
    runs = campaign(bed, tmp_path, tmp_path, "--", *mark)

    assert set(runs["status"]) == {"ok"}
    bundled = {name for name, folder in catalogue().items() if kind_of(folder) == "workload"}
    assert {label.split("_")[0] for label in runs["workload"]} == bundled
    main = runs[runs["node"] == "n1"].set_index("workload")
    for label, (nodes, implementation, metrics) in EXPECTED.items():
        assert sorted(runs.loc[runs["workload"] == label, "node"]) == NODES[:nodes], label
        assert main.loc[label, "implementation"] == implementation, label
        assert re.search(r"\d", main.loc[label, "version"]), label
        for metric in metrics.split():
            assert main.loc[label, metric] > 0, (label, metric)

    # Each program counts four ranks itself, and the same launcher reaches four host names.
    assert list(main.loc[["gromacs_S_dist", "hpcc_S_dist"], "processes"]) == [4, 4]
    assert [main.loc["npb_all_S_dist", f"{k}_processes"] for k in ("ep", "cg", "is")] == [4, 4, 4]
    for node in NODES:
        marks = {file.name: file.read_text() for file in bed.home(node).glob("ran-on-*")}
        assert marks == {f"ran-on-{node}-as-lab": "a; touch x"}
    peak = runs[runs["workload"] == "apache_peak_S"].set_index("node")["requests"]
    assert peak["n1"] == peak[NODES[1:]].sum()
    journal = (tmp_path / "out/journal.jsonl").read_text()
    for phase in ("idle_deep", "vector_1c_100", "read_dram_1c", "receive_400mbit", "load_50"):
        assert f'"{phase}"' in journal


def test_a_server_that_answers_only_404_fails_the_run(bed, tmp_path):
    program("apache2")
    broken = shutil.copytree(ROOT / "workloads/apache", tmp_path / "apache")
    server = broken / "serve.sh"
    server.write_text(server.read_text().replace("index.html", "elsewhere.html"))
    runs = campaign(bed, tmp_path, broken, "--set", "size=S", "--set", "load=peak", status=1)
    assert set(runs["status"]) == {"failed"}
    assert runs["message"].str.contains("not answered with the page").all()


def test_a_site_binary_that_does_not_span_the_nodes_fails_the_run(bed, tmp_path):
    program("mpirun")
    saved = shared("outputs/npb_cg.W_4nodes.txt")
    # One prints NASA's result from the first rank alone; the other from every rank.
    for kernel, guard in {"cg": '[ "$OMPI_COMM_WORLD_RANK" != 0 ] ||', "ep": ""}.items():
        (tmp_path / f"{kernel}.W.x").write_text(f"#!/bin/sh\n{guard} cat '{saved}'\n")
        (tmp_path / f"{kernel}.W.x").chmod(0o755)
    settings = [f"--set={s}" for s in ("kernel=cg,ep", "size=W", "mode=dist", f"dir={tmp_path}")]
    runs = campaign(bed, tmp_path, "npb", *settings, status=1)
    main = runs[runs["node"] == "n1"].set_index("kernel")
    assert dict(main["status"]) == {"cg": "ok", "ep": "failed"}
    assert list(main.loc["cg", ["implementation", "version", "mops"]]) == ["site", "3.4.1", 762.63]
