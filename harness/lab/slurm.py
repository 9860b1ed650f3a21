"""A lab made of the nodes of the present Slurm allocation."""

import os
import subprocess

import msgspec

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
        raise LabError(f"cannot ask Slurm: {error}") from None
    if result.returncode:
        raise LabError(f"{argv[0]} failed: {result.stderr.strip()}")
    return result.stdout.strip()


def allocated(lab: Lab) -> Lab:
    """Keep the lab file's settings and meters for the nodes that Slurm has granted."""
    if not (nodelist := os.environ.get("SLURM_JOB_NODELIST")):
        raise ConfigError(
            f"{option('lab', 'slurm')} works inside an allocation",
            "start one with salloc or sbatch",
        )
    names = _ask("scontrol", "show", "hostnames", nodelist).split()
    known = {node.name: node for node in lab.nodes}
    replace = msgspec.structs.replace
    nodes = [replace(known.get(name, Node(name=name)), host="slurm") for name in names]
    meters = [meter for meter in lab.meters if meter.get("node", names[0]) in names]
    # A PDU's table may also name other nodes, which are then only watched.
    if any("node" not in meter for meter in meters):
        nodes += [replace(n, host=None, main=False) for n in known.values() if n.name not in names]
    return replace(lab, nodes=nodes, meters=meters)


def seconds_left() -> float | None:
    """Return the time until the allocation ends, if there is one and it has a limit."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return None
    days, _, clock = _ask("squeue", "--noheader", "--jobs", job, "--format=%L").rpartition("-")
    if not clock[:1].isdigit():  # UNLIMITED or NOT_SET
        return None
    parts = reversed(clock.split(":"))
    return float(int(days or 0) * 86400 + sum(int(p) * 60**i for i, p in enumerate(parts)))
