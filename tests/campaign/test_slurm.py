"""A real slurmctld and two real slurmd, on the test bed's own network."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

import harness
from harness.core.journal import RunEnd
from tests.support import HARNESS, program
from tests.testbed import SUBNET, journal, running_bed, wait_until, workload

pytestmark = pytest.mark.system

CONFIG = """
ClusterName=test
SlurmctldHost={controller}({subnet}.254)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoAddrCache
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=n1 NodeAddr={subnet}.1 CPUs=1
NodeName=n2 NodeAddr={subnet}.2 CPUs=1
PartitionName=all Nodes=n1,n2 Default=YES
"""


@pytest.fixture(scope="module")
def allocate(tmp_path_factory):
    """Yield a function that runs harness inside an allocation of both nodes."""
    folder = tmp_path_factory.mktemp("slurm")
    controller = os.uname().nodename.partition(".")[0]
    (folder / "slurm.conf").write_text(
        CONFIG.format(folder=folder, subnet=SUBNET, controller=controller)
    )
    # Version 1 is never used here, whereas version 2 would rearrange the host's control groups.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    with running_bed(folder, 2) as bed, ExitStack() as stack:

        def serve(node, *argv):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(
                subprocess.Popen([*bed.inside(node), *argv], env=env, **quiet)
            )
            stack.callback(process.kill)

        def call(*argv, **options):
            command = [*bed.inside(), *map(str, argv)]
            return subprocess.run(command, env=env, capture_output=True, text=True, **options)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        serve("hub", program("munged"), "-F", "-f", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, "munged listens")
        serve("hub", program("slurmctld"), "-D")
        for node in bed.nodes:
            serve(node, program("slurmd"), "-D", "-N", node)
        wait_until(
            lambda: call("sinfo", "-h", "-o", "%D %T").stdout.strip() == "2 idle", "Slurm is up"
        )
        yield lambda minutes, *arguments, cwd: call(
            "salloc", "--nodes=2", f"--time={minutes}", *HARNESS, *arguments, cwd=cwd, timeout=300
        )


def test_a_campaign_stops_before_the_limit_and_resumes_in_the_next_allocation(allocate, tmp_path):
    nodes = "".join(
        f'[[node]]\nname = "{n}"\npython = "{sys.executable}"\n' for n in ("n1", "n2", "n9")
    )
    (tmp_path / "lab.toml").write_text(
        nodes + '[[meter]]\ndriver = "wattsup"\nnode = "n9"\nport = "/absent"'
    )
    more = 'estimate_s = "{claim_s}"\nmetrics.step = { pattern = "ID=(\\\\d+)" }\n'
    more += "[parameters]\nclaim_s = [1, 50]"
    own = workload(tmp_path / "own", "grep -z SLURM_STEP_ID /proc/$PPID/environ", more)
    options = ["--lab", "slurm", "--out", "out", "--repeat", "1"]

    first = allocate(1, "campaign", own, *options, cwd=tmp_path)
    assert first.returncode == 1 and "stopped before Slurm's time limit" in first.stderr, (
        first.stderr
    )
    assert 1 <= len(journal(tmp_path / "out", RunEnd)) < 3

    second = allocate(10, "resume", "out", cwd=tmp_path)
    assert second.returncode == 0, second.stderr
    runs = harness.load(tmp_path / "out").runs
    assert len(runs) == 6 and set(runs["node"]) == {"n1", "n2"} and set(runs["status"]) == {"ok"}
    assert runs["step"].notna().all()


OPEN_MPI = ["mpirun", "--allow-run-as-root", "--mca", "oob_tcp_if_include", f"{SUBNET}.0/24"]


@pytest.mark.parametrize("launcher", [OPEN_MPI, ["srun"]])
def test_mpi_spans_the_allocation(allocate, tmp_path, launcher):
    nodes = "".join(f'[[node]]\nname = "{name}"\ncores = 1\n' for name in ("n1", "n2"))
    (tmp_path / "lab.toml").write_text(f"[mpi]\nlauncher = {launcher}\n{nodes}")
    more = 'metrics.addresses = { pattern = "10.77.0.(.)/", combine = "sum" }'
    own = workload(tmp_path / "own", "ip -brief address", more, on="mpi")
    result = allocate(
        10, "campaign", own, "--lab", "slurm", "--out", "out", "--repeat", 1, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert set(harness.load(tmp_path / "out").runs["addresses"].dropna()) == {1 + 2}
