"""What a script knows of a node, and where it keeps its files there."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.campaign.mpi import NodeRanks
from harness.lab.environment import NodeEnvironment
from harness.lab.remote import Probe, RemoteJob


@dataclass(frozen=True)
class ScriptNode:
    """What a script needs to know of a node. The defaults serve a dry run."""

    name: str
    cores: int = 1
    memory_bytes: int = 2**30
    address: str = "localhost"
    workdir: str = "/"
    python: str = "python3"
    owner: str = ""
    local: bool = False
    environment: NodeEnvironment = field(default_factory=NodeEnvironment, compare=False)

    def launcher_path(self, name: str, env: Mapping[str, str]) -> str:
        """Return a launcher's path if we set PATH: by it, Open MPI finds itself on other nodes."""
        return self.environment.locate(name, {**self.environment.variables(), **env})


def script_node(probe: Probe) -> ScriptNode:
    """Return what a script needs to know of a node that we are logged in to."""
    return ScriptNode(
        name=probe.name,
        cores=probe.cores,
        memory_bytes=probe.facts.memory_bytes,
        address=probe.address,
        workdir=probe.workdir,
        python=probe.python,
        owner=probe.owner,
        local=probe.node.host == "local",
        environment=probe.environment,
    )


def source_folder(node: ScriptNode, source: str) -> str:
    """Return where a node holds its copy of a workload's folder."""
    return f"{node.workdir}/runs/source-{short_hash(source)}"


def work_folder(node: ScriptNode, attempt: int) -> str:
    """Return an attempt's own folder on a node."""
    return f"{node.workdir}/runs/{attempt}"


def stdin_copy(node: ScriptNode, attempt: int) -> str:
    """Return where a remote node holds the input of an attempt's command."""
    return f"{work_folder(node, attempt)}/.log/stdin"


def node_ranks(node: ScriptNode, count: int, job: RemoteJob) -> NodeRanks:
    """Return a node's part of an MPI job. The launcher starts it, so it needs all its variables."""
    # The mark lets each node's probe find ranks that it did not start itself.
    variables = {**node.environment.variables(), **job.env, "HARNESS_OWNER": node.owner}
    return NodeRanks(node.name, node.address, count, job.cwd, variables, job.argv)


def short_hash(text: str) -> str:
    """Return a name for a folder that stands for this text."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]
