"""MPI families, modules and paths, on nodes that share no files, as an ordinary user."""

import pandas as pd
import pytest

from tests.support import UNPACKED, harness_json, program
from tests.testbed import running_bed

pytestmark = pytest.mark.system

QUICK = "[campaign]\nrepeat = 1\nwarmup = false\nmin_run_s = 0.1"
RANKS = """
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    char host[64], library[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, own, sum, length;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Get_library_version(library, &length);
    gethostname(host, sizeof host);
    own = 1 << atoi(host + 1);
    MPI_Reduce(&own, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (!rank) printf("hosts=%d library=%.4s\\n", sum, library);
    return MPI_Finalize();
}
"""
OWN = """
modules = ["{module}"]
parameters.module = ["", "mpich"]
build = [{ run = ["mpicc", "-o", "ranks", "{source}/ranks.c"] }]

[[phase]]
on = "mpi"
timeout_s = 60
run = ["sh", "-c", "exec ranks"]
env.PATH = "{build}:$PATH"
metrics.hosts = { pattern = 'hosts=(\\d+)' }
metrics.library = { pattern = 'library=(\\w+)', combine = "text" }
"""


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    for name in ("mpirun", "modulecmd", str(UNPACKED / "mpich/bin/mpiexec.hydra")):
        program(name)
    with running_bed(tmp_path_factory.mktemp("bed"), apart=True) as running:
        yield running


def campaign(bed, lab, *arguments):
    bed.harness("campaign", "--lab", lab, "--out", lab.parent / "out", *arguments)
    assert bed.strays() == []
    runs = pd.read_parquet(lab.parent / "out/dataset/runs.parquet")
    assert set(runs["status"]) == {"ok"}
    return runs[runs["node"] == "n1"]


def findings(bed, lab, *arguments):
    options = {"prefix": bed.inside(), "status": None}
    found = harness_json("check", "--quick", "--lab", lab, *arguments, **options)["findings"]
    return [f for f in found if f["level"] == "fault" or f["check"] == "mpi"]


def test_a_users_program_spans_the_nodes_under_the_mpi_of_its_module(bed, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "ranks.c").write_text(RANKS)
    (own / "workload.toml").write_text(OWN)
    mca = "OMPI_MCA_btl = 'tcp,self', OMPI_MCA_pml = 'ob1', OMPI_MCA_mpi_yield_when_idle = '1'"
    lab = bed.lab(tmp_path / "lab.toml", QUICK, f"env = {{ {mca} }}", launcher=["mpirun"])
    runs = campaign(bed, lab, own)
    assert dict(zip(runs["library"], runs["hosts"], strict=True)) == {"Open": 30, "MPIC": 30}


def test_npb_spans_the_nodes_under_mpich(bed, tmp_path):
    lab = bed.lab(tmp_path / "lab.toml", QUICK, 'modules = ["mpich"]', launcher=["mpirun"])
    settings = ["--set=mode=dist", "--set=size=S", "--set=kernel=ep"]
    assert [f["level"] for f in findings(bed, lab, "npb", *settings)] == ["ok"]
    assert list(campaign(bed, lab, "npb", *settings)["processes"]) == [4]


def test_a_home_and_a_path_are_the_nodes_own(bed, tmp_path):
    for name in ("bin/greet", "npb/ep.S.x"):
        (file := bed.home("n1") / name).parent.mkdir()
        file.write_text("#!/bin/sh\nuname && echo Time in seconds = 1 Verification = SUCCESSFUL\n")
        file.chmod(0o755)
    lab = bed.lab(tmp_path / "lab.toml", QUICK, 'env.PATH = "~/bin:$PATH"', nodes=["n1"])
    settings = ["--set=size=S", "--set=kernel=ep", "--set=dir=~/npb"]
    assert len(campaign(bed, lab, "npb", "command", *settings, "--", "greet")) == 2


def test_check_names_what_would_fail_the_run(bed, tmp_path):
    lab = bed.lab(tmp_path / "lab.toml", nodes=["n1", "n2"])
    text = lab.read_text().replace('host = "n1"', 'host = "n1"\nworkdir = "/mnt"')
    lab.write_text(text.replace('host = "n2"', 'host = "n2"\nmodules = ["mpick"]'))
    found = findings(bed, lab, "npb", "c-ray", "--set=dir=~/absent", "--set=kernel=ep")
    said = " ".join(f"{finding['subject']}: {finding['detail']}" for finding in found)
    assert "n1: its `workdir` is mounted noexec" in said and "/home/lab/absent/ep.A.x" in said
    assert "n2: cannot load mpick (ERROR: Unable to locate a modulefile" in said
