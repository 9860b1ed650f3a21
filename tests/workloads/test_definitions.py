"""The bundled TOML files: what they plan, and how they read real programs' output."""

import re
from collections import Counter

import pandas as pd
import pytest

from harness.campaign import metrics, proof
from harness.campaign.plan import distinct_runs
from harness.campaign.script import ScriptContext, write_script
from harness.campaign.script_nodes import ScriptNode
from harness.core.errors import ConfigError
from harness.core.lab import Lab, Mpi
from harness.core.suite import catalogue, find, kind_of
from harness.core.workload import load_workload
from harness.lab.remote import Outcome
from tests.support import ROOT, harness, harness_json, shared

WORKLOADS = [name for name, folder in catalogue().items() if kind_of(folder) == "workload"]


def runs(name, **settings):
    chosen = {key: value if isinstance(value, list) else [value] for key, value in settings.items()}
    return distinct_runs([find(name)], Lab(), chosen, ["true"])


def script(name, run=None, cores=(4, 4, 4, 4), **settings):
    run = run or runs(name, **settings)[0]
    places = [ScriptNode(f"n{i}", count, address=f"a{i}") for i, count in enumerate(cores, 1)]
    scene = ScriptContext(places, Mpi(), 20, ["true"])
    return write_script(load_workload(find(name)), name, run.parameters, scene)


def read(tmp_path, text, name, **settings):
    """Return the fault and the metrics, had the workload's phase printed `text` and exited 0."""
    stage, files = script(name, **settings).stages["phase"][0], [tmp_path / "job.out"]
    files[0].write_text(text)
    outcome = Outcome(0, "", [(0, 0)], 0, 1, [])
    if fault := proof.fault(stage.step, outcome, files):
        return fault.text, {}
    return None, metrics.read_stage(stage, {"n1": (outcome, files)})["n1"]


def saved(name):
    return shared(f"outputs/{name}").read_text()


REAL_OUTPUTS = [
    ("npb_bt.S_4nodes.txt", "npb", {}, {"mops": 1131.41, "processes": 4, "version": "3.4.1"}),
    ("npb_cg.W_4nodes.txt", "npb", {}, {"mops": 762.63, "kernel_time_s": 0.55}),
    ("npb_ep.S_4nodes.txt", "npb", {}, {"mops": 179.73, "kernel_time_s": 0.19}),
    ("npb_is.S_4nodes.txt", "npb", {}, {"mops": 139.74, "kernel_time_s": 0}),
    ("hpcc_N500_4nodes.txt", "hpcc", {}, {"hpl_n": 500, "processes": 4, "version": "1.5.0"}),
    ("gromacs_1rank.stderr.txt", "gromacs", {}, {"ns_per_day": 68.402, "md_time_s": 2.529}),
    ("gromacs_4nodes.stderr.txt", "gromacs", {}, {"ns_per_day": 27.787, "processes": 4}),
    ("c-ray-1.1.stderr.txt", "c-ray", {}, {"render_time_s": 0.791, "version": "1.1"}),
    ("c-ray-2.0.stderr.txt", "c-ray", {}, {"render_time_s": 0.731}),
    ("openssl_multi2_aes-256-gcm.stdout.txt", "openssl", {}, {"mb_per_s": 7152.058368}),
    ("openssl_multi2_rsa2048.stdout.txt", "openssl", {}, {"signs_per_s": 3019}),
    ("openssl_single_sha256.stdout.txt", "openssl", {}, {"mb_per_s": 1579.05351111}),
    ("stress.txt", "stress", {}, {"workers": 1}),
    ("stress-ng.yaml", "stress", {"program": "stress-ng"}, {"bogo_ops_per_s": 743.497164}),
]


@pytest.mark.parametrize(("file", "name", "settings", "expected"), REAL_OUTPUTS)
def test_reads_real_output(tmp_path, file, name, settings, expected):
    fault, found = read(tmp_path, saved(file), name, **settings)
    assert fault is None
    assert {key: found[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("file", "name", "right", "wrong"),
    [
        ("npb_cg.S_3ranks_error.txt", "npb", "", ""),
        ("npb_ep.S_4nodes.txt", "npb", "  SUCCESSFUL", "UNSUCCESSFUL"),
        ("hpcc_N500_4nodes.txt", "hpcc", "Success=1", "Success=0"),
        ("hpcc_N500_4nodes.txt", "hpcc", "...... PASSED", "...... FAILED"),
        ("gromacs_1rank.stderr.txt", "gromacs", "68.402", "inf"),
        ("openssl_single_sha256.stdout.txt", "openssl", "1579053511.11", "0.00"),
        ("openssl_multi2_rsa2048.stdout.txt", "openssl", "\n+F2", "\nGot: +F2"),
        ("stress.txt", "stress", "successful", "unsuccessful"),
    ],
)
def test_output_without_proof_fails(tmp_path, file, name, right, wrong):
    assert read(tmp_path, saved(file).replace(right, wrong), name)[0]


@pytest.mark.parametrize(("file", "name"), [REAL_OUTPUTS[i][:2] for i in (0, 4, 6)])
def test_separate_copies_are_not_one_mpi_job(tmp_path, file, name):
    assert "means failure" in read(tmp_path, 2 * saved(file), name)[0]


def test_reads_the_mean_round_of_pybench(tmp_path):
    text = "PYBENCH 2.1\n* using CPython 2.7.3 (default)\nTotals:     2345ms   2456ms\n"
    found = {"round_s": 2.456, "version": "2.1", "python_version": "CPython 2.7.3"}
    assert read(tmp_path, text, "pybench", script="/opt/pybench.py") == (None, found)


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_choice_makes_a_script_or_a_refusal(name):
    workload = load_workload(find(name))
    choices = {key: workload.parameter(key).choices for key in workload.parameters}
    for run in runs(name, **{key: values for key, values in choices.items() if values}):
        try:
            assert script(name, run).facts["implementation"] in ("bundled", "site")
        except ConfigError as error:
            assert name == "npb" and "--set dir=DIR" in str(error)


def test_npb_is_five_bundled_kernels_on_every_node():
    assert [run.label for run in runs("npb")] == [
        f"npb_{kernel}_A_each" for kernel in ("ep", "cg", "mg", "ft", "is")
    ]
    assert list(script("npb").stages["phase"][0].jobs) == ["n1", "n2", "n3", "n4"]


def test_npb_defaults_to_the_kernels_that_are_available():
    assert [run.parameters["kernel"] for run in runs("npb", mode="dist")] == ["ep", "cg", "is"]
    assert len(runs("npb", dir="/npb")) == len(runs("npb", mode="dist", mpi_dir="/npb")) == 8


@pytest.mark.parametrize(
    ("name", "settings", "needed"),
    [
        ("npb", {"dir": "/omp", "mpi_dir": "/mpi", "mode": "local"}, "/omp/ep.A.x"),
        ("npb", {"dir": "/omp", "mpi_dir": "/mpi", "mode": "dist"}, "/mpi/ep.A.x"),
        ("npb", {"mpi_dir": "/mpi", "mode": "local"}, "/mpi/ep.A.x"),
        ("c-ray", {"program": "c-ray-mt"}, "c-ray-mt"),
        ("pybench", {"script": "/opt/pybench.py"}, "/opt/pybench.py"),
        ("gromacs", {"tpr": "/data/lzm.tpr"}, "/data/lzm.tpr"),
    ],
)
def test_what_the_site_names_is_required_and_nothing_is_built(name, settings, needed):
    found = script(name, **settings)
    assert found.facts["implementation"] == "site"
    assert needed in found.needs["n1"] and not found.stages["build"]


def test_each_nasa_kernel_gets_the_most_ranks_that_it_allows():
    found = script("npb", cores=(6, 6, 5, 5), kernel="all", mode="dist", dir="/npb")
    ranks = {
        stage.label: sum(map(int, re.findall(r"-np (\d+)", " ".join(stage.jobs["n1"].argv))))
        for stage in found.stages["phase"]
    }
    assert ranks == {"ep": 22, "lu": 20} | dict.fromkeys(("cg", "mg", "ft", "is", "bt", "sp"), 16)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "cg", "mode": "dist", "dir": "/npb", "ranks": 3}, "power of two; use ranks=2"),
        ({"kernel": "ep+bt", "mode": "dist", "dir": "/npb", "ranks": 8}, "square; use ranks=4"),
        ({"kernel": "ep+lu"}, "not bundled"),
        ({"kernel": "ep+all"}, "stands alone"),
        ({"kernel": "ft", "mode": "dist"}, "do not span nodes"),
        ({"mpi_dir": "/mpi"}, "need MPI"),
    ],
)
def test_npb_refuses_beforehand(settings, message):
    with pytest.raises(ConfigError, match=message):
        script("npb", **settings)


def test_tpr_files_replace_the_water_boxes():
    labels = [run.label for run in runs("hpc", tpr=["/data/lzm.tpr", "/data/dppc.tpr"])]
    assert [label for label in labels if "gromacs" in label] == [
        "gromacs_lzm_local",
        "gromacs_dppc_local",
    ]


def test_dacosta_is_five_times_twenty_three(tmp_path):
    plan = harness_json("campaign", "dacosta", "--dry-run", cwd=tmp_path)
    measured = [run for run in plan["runs"] if not run["warmup"]]
    assert plan["measured_runs"] == len(measured) == 115
    assert set(Counter(run["workload"] for run in measured).values()) == {5}
    assert Counter(run["workload"].split("_")[0] for run in measured if run["run"] == 1) == {
        **dict.fromkeys(("generic", "pybench", "openssl", "stress", "c-ray"), 1),
        "apache": 2,
        "gromacs": 4,
        "hpcc": 6,
        "npb": 6,
    }
    assert plan["duration_s"] > sum(run["estimate_s"] for run in measured) > 5 * 3600
    assert not any(tmp_path.iterdir())


def test_the_documented_workload_runs_and_no_shell_reads_its_parameters(tmp_path):
    page = (ROOT / "docs/workloads.md").read_text()
    example = re.search(r"(?s)## Add a workload.*?```toml\n(.*?)```", page)[1]
    assert len(example.splitlines()) <= 25
    (tmp_path / "squeeze").mkdir()
    (tmp_path / "squeeze/workload.toml").write_text(example)
    (tmp_path / "lab.toml").write_text(
        "emulate = true\n[campaign]\nrepeat = 1\nwarmup = false\nmin_run_s = 0.2\n"
        f'[[node]]\nname = "here"\nhost = "local"\nworkdir = "{tmp_path}/work"\n'
    )
    settings = ["--set", "level=1,9", "--set", "file=a; touch x"]
    harness("campaign", "./squeeze", *settings, "--out", "out", cwd=tmp_path)
    table = pd.read_parquet(tmp_path / "out/dataset/runs.parquet")
    assert sorted(table["level"]) == [1, 9] and set(table["status"]) == {"ok"}
    assert table["saved_pct"].between(50, 90).all()
    said = "".join(path.read_text() for path in (tmp_path / "out/raw/output").glob("*/*.err"))
    assert "a; touch x.gz" in said
