"""One MPI job over several nodes, in the words of each family of launchers."""

import os
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, dropwhile

from harness.core.errors import ConfigError
from harness.core.lab import Lab, LauncherFamily, Mpi
from harness.core.remedies import option, setting
from harness.lab.environment import NodeEnvironment

_LAUNCHER = re.compile(r"(mpirun|mpiexec|orterun|prterun|srun)\b.*")
_HOST_OPTION = re.compile(r"--?(H|hosts?|hostfile|machinefile|f|rankfile|rf|w|nodelist)(=.*)?")
_BINDING_OPTION = re.compile(
    r"--?(bind-to|map-by|cpus-per-|cpu[-_]bind|rankfile|rf$)|.*binding_pol"
)
_UNBOUND = {"openmpi": ["--bind-to", "none"], "srun": ["--cpu-bind=none"], "hydra": []}
_SCRIPT_CHARACTERS = 2**16
THREADS_VARIABLE = "OMP_NUM_THREADS"
_HYDRA = re.compile(r"HYDRA|Intel\(R\) MPI")
# After the script come pairs of words: the first rank that is past a node, and the node's command.
_BY_RANK = 'while [ "$SLURM_PROCID" -ge "$1" ]; do shift 2; done; eval "$2"'


@dataclass(frozen=True)
class NodeRanks:
    """The ranks on one node. Each node has its own command, since their folders differ."""

    name: str
    address: str
    count: int
    cwd: str
    env: Mapping[str, str]
    argv: Sequence[str]


def threads_in(env: Mapping[str, str]) -> int | None:
    """Return the threads of a rank with these variables, if they say."""
    found = re.match(r"\s*([1-9]\d{0,8})\b", env.get(THREADS_VARIABLE, ""))
    return int(found[1]) if found else None


def require_ranks_measured(words: Sequence[str], on: object, lab: Lab) -> None:
    """Raise if the user's command starts its own ranks, on nodes that would not be measured."""
    parts, nodes = _parts(" ".join(words)), lab.workload_nodes
    if on == "mpi" and parts and _from_launcher(parts) == parts:
        raise ConfigError(
            f"with on=mpi harness starts the ranks, and each would run {parts[0]} again",
            f"give only the program, and choose the ranks with {setting('ranks', 4)}",
        )
    if on != "main" or len(nodes) < 2:
        return
    lines = [parts, *(_parts(line) for part in parts for line in _script_lines(part))]
    for launch in filter(None, map(_from_launcher, lines)):
        if nodes[0].host == "slurm" or any(map(_HOST_OPTION.fullmatch, launch)):
            raise ConfigError(
                f"{launch[0]} may use other nodes, but only {nodes[0].name} would be measured",
                f"give only the program, with {setting('on', 'mpi')}; "
                f"or {option('node', nodes[0].name)} if all ranks run there",
            )


def _parts(line: str) -> list[str]:
    return re.findall(r"""[^\s;&|()'"]+""", line)


def _from_launcher(parts: list[str]) -> list[str]:
    """Return the words of a line from its first launcher on, if it has one."""
    return list(dropwhile(lambda part: not _LAUNCHER.fullmatch(posixpath.basename(part)), parts))


def _script_lines(path: str) -> list[str]:
    """Return the commands of a script on this machine; none if the path is anything else."""
    text = ""
    if os.path.isfile(path):
        with suppress(OSError), open(path, errors="replace") as file:
            text = file.read(_SCRIPT_CHARACTERS)
    if not (text.startswith("#!") or path.endswith(".sh")):
        return []
    return re.sub(r"(?m)(^|\s)#.*", r"\1", text.replace("\\\n", " ")).splitlines()


def family_of(mpi: Mpi, main: NodeEnvironment, env: Mapping[str, str]) -> LauncherFamily:
    """Return the launcher's family, by its name or by the version that it prints on `main`."""
    if mpi.family:
        return mpi.family
    known = (word for word in mpi.launcher if _LAUNCHER.fullmatch(posixpath.basename(word)))
    program = next(known, mpi.launcher[0])
    if posixpath.basename(program) == "srun":
        return "srun"
    printed = main.output([program, "--version"], env)
    return "hydra" if _HYDRA.search(printed.stdout + printed.stderr) else "openmpi"


def command_line(
    launcher: Sequence[str], family: LauncherFamily, nodes: Sequence[NodeRanks]
) -> list[str]:
    """Return the command that starts the job from the first of `nodes`."""
    argv = list(launcher)
    # A launcher may bind each rank to one core, which all its threads would then share.
    is_threaded = any((threads_in(node.env) or 1) > 1 for node in nodes)
    if is_threaded and not any(map(_BINDING_OPTION.match, launcher)):
        argv += _UNBOUND[family]
    # Some launchers hand on their own environment, with a pipe that only their node has.
    programs = [
        ["env", *(["-u", "HARNESS_PHASES"] if index else []), *_settings(node), *node.argv]
        for index, node in enumerate(nodes)
    ]
    if family == "srun":
        places = [node.name for node in nodes for _ in range(node.count)]
        argv += [f"--ntasks={len(places)}", f"--nodelist={','.join(places)}"]
        argv += ["--distribution=arbitrary", "--overlap", "--chdir=/", "sh", "-c", _BY_RANK, "sh"]
        ends = accumulate(node.count for node in nodes)
        for node, program, end in zip(nodes, programs, ends, strict=True):
            argv += [str(end), f"cd {shlex.quote(node.cwd)} && exec {shlex.join(program)}"]
        return argv
    if family == "hydra":  # it takes one list of hosts, and deals the ranks to them in order
        argv += ["-hosts", ",".join(f"{node.address}:{node.count}" for node in nodes)]
        if not {"-iface", "-localhost"} & set(launcher):
            argv += ["-localhost", nodes[0].address]
    for node, program in zip(nodes, programs, strict=True):
        host = ["-host", f"{node.address}:{node.count}"] if family == "openmpi" else []
        argv += ["-np", str(node.count), *host, "-wdir", node.cwd, *program, ":"]
    return argv[:-1]


def _settings(node: NodeRanks) -> list[str]:
    return [f"{name}={value}" for name, value in node.env.items()]
