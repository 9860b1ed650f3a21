"""A lab made of the nodes of the present allocation of Slurm, OAR or PBS."""

import os
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from harness.core.errors import ConfigError, LabError
from harness.core.lab import Lab, Node
from harness.core.remedies import option


def srun(node: str) -> list[str]:
    """Return the prefix that runs one task on a node, beside other steps such as MPI's."""
    one = ["--nodes=1", "--ntasks=1", f"--nodelist={node}"]
    return ["srun", *one, "--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--quiet"]


def allocation_env() -> dict[str, str]:
    """Return what `mpirun` must see: the whole allocation, and not the probe's own step."""
    return {k: v for k, v in os.environ.items() if k.startswith("SLURM_")} | {"SLURM_OVERLAP": "1"}


def _ask(*argv: str) -> str:
    try:
        result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LabError(f"cannot ask the scheduler: {error}") from None
    if result.returncode:
        raise LabError(f"{argv[0]} failed: {result.stderr.strip()}")
    return result.stdout.strip()


def _seconds(text: str) -> float | None:
    """Read `[D-]HH:MM:SS`, or a shorter end of it. UNLIMITED and its like are None."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+)*)", text)):
        return None
    parts = reversed(match[2].split(":"))
    return float(int(match[1] or 0) * 86400 + sum(int(p) * 60**i for i, p in enumerate(parts)))


def _slurm_left_s(job: str) -> float | None:
    # The last task of an array has the array's id, which lists all of its tasks.
    printed = _ask("squeue", "--noheader", "--jobs", job, "--format=%A %L")
    rows = [line.split() for line in printed.splitlines() if line.strip()]
    own = [row for row in rows if row[0] == job] or rows
    return min((s for row in own if (s := _seconds(row[-1])) is not None), default=None)


def _oar_left_s(job: str) -> float | None:
    printed = _ask("oarstat", "--full", "--json", "--job", job)
    start = re.search(r'"(?:startTime|start_time)"\s*:\s*"?(\d+)', printed)
    limit = re.search(r'"walltime"\s*:\s*"?([\d:]+)', printed)
    limit_s = _seconds(limit[1] if limit else os.environ.get("OAR_JOB_WALLTIME_SECONDS", ""))
    return int(start[1]) + limit_s - time.time() if start and limit_s else None


def _pbs_left_s(job: str) -> float | None:
    fields = dict(re.findall(r"(?m)^\s*(\S+) = (\S+)$", _ask("qstat", "-f", job)))
    if (left_s := _seconds(fields.get("Walltime.Remaining", ""))) is not None:  # Torque
        return left_s
    limit_s = _seconds(fields.get("Resource_List.walltime", ""))
    return limit_s and limit_s - (_seconds(fields.get("resources_used.walltime", "")) or 0)


class Scheduler(NamedTuple):
    title: str
    nodes_variable: str
    job_variable: str
    submit: str
    status_program: str
    left_s: Callable[[str], float | None]


SCHEDULERS = {
    "slurm": Scheduler(
        "Slurm", "SLURM_JOB_NODELIST", "SLURM_JOB_ID", "salloc or sbatch", "squeue", _slurm_left_s
    ),
    "oar": Scheduler("OAR", "OAR_NODEFILE", "OAR_JOB_ID", "oarsub", "oarstat", _oar_left_s),
    "pbs": Scheduler("PBS", "PBS_NODEFILE", "PBS_JOBID", "qsub", "qstat", _pbs_left_s),
}


def _hosts(name: str) -> Counter[str]:
    """Return the allocation's hosts in order, with how often each is listed."""
    scheduler = SCHEDULERS[name]
    if not (value := os.environ.get(scheduler.nodes_variable)):
        raise ConfigError(
            f"{option('lab', name)} works inside an allocation",
            f"start one with {scheduler.submit}",
        )
    if name == "slurm":
        return Counter(_ask("scontrol", "show", "hostnames", value).split())
    try:
        hosts = Counter(Path(value).read_text(errors="replace").split())
    except OSError as error:
        raise ConfigError(
            f"cannot read {value}: {error.strerror}", "run harness on the job's first node"
        ) from None
    if not hosts:
        raise ConfigError(f"{value} lists no node", f"check ${scheduler.nodes_variable}")
    return hosts


def allocated(lab: Lab, scheduler: str) -> Lab:
    """Keep the lab file's settings and meters for the nodes that the scheduler has granted."""
    known = {node.name: node for node in lab.nodes}
    nodes = []
    for host, count in _hosts(scheduler).items():
        name = host if scheduler == "slurm" or host in known else host.partition(".")[0]
        node = replace(known.get(name, Node(name=name)), host=host)
        if scheduler == "slurm":
            node = replace(node, host="slurm")
        elif scheduler == "oar":  # its file has a line for each core
            node = replace(node, cores=node.cores or count)
        nodes.append(node)
    names = [node.name for node in nodes]
    if len(set(names)) < len(names):
        raise ConfigError(
            "two hosts of the allocation have one short name", "give their nodes the full names"
        )
    meters = [meter for meter in lab.meters if meter.get("node", names[0]) in names]
    # A PDU's table may also name other nodes, which are then only watched.
    if any("node" not in meter for meter in meters):
        nodes += [replace(n, host=None, main=False) for n in known.values() if n.name not in names]
    ssh = replace(lab.ssh, command=lab.ssh.command or ["oarsh"]) if scheduler == "oar" else lab.ssh
    return replace(lab, nodes=nodes, meters=meters, ssh=ssh)


def time_limit(lab: Lab) -> tuple[str, float] | None:
    """Return the scheduler that holds the lab's nodes, and the seconds until it takes them back."""
    hosts = {node.host for node in lab.workload_nodes}
    for name, scheduler in SCHEDULERS.items():
        if not (job := os.environ.get(scheduler.job_variable)):
            continue
        if name == "slurm":
            is_ours = "slurm" in hosts
        else:
            is_listed = os.path.isfile(os.environ.get(scheduler.nodes_variable, ""))
            is_ours = is_listed and not hosts.isdisjoint(_hosts(name))
        if is_ours and shutil.which(scheduler.status_program) and (left_s := scheduler.left_s(job)):
            return scheduler.title, left_s
    return None
