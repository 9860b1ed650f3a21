"""Writing a lab file, finding the lab that a caller names, and starting its emulators."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness.api.arguments import as_list, one_name
from harness.api.paths import PathName, as_path
from harness.core.errors import ConfigError, LabError
from harness.core.files import NEW_FILE, bundled, claim_file, file_errors, replacing
from harness.core.lab import DEFAULT_LAB as DEFAULT_LAB
from harness.core.lab import Lab, Node, Ssh, load_lab
from harness.core.progress import OnProgress, counter
from harness.core.remedies import command, option
from harness.probe.account import job_user

if TYPE_CHECKING:
    from harness.lab.draft import LabDraft

EMULATED_LABS = ("demo", "rack")
ALLOCATED_LABS = ("slurm", "oar", "pbs")
THIS_MACHINE = "this-machine"
THIS_MACHINE_UNMETERED = "this-machine-unmetered"

LabName = PathName | None
"""A lab file, `demo`, `rack`, a scheduler or `SCHEDULER:FILE`; None is ./lab.toml."""


@file_errors()
def init_lab(
    hosts: str | Sequence[str] = (),
    *,
    out: PathName = DEFAULT_LAB,
    ssh_config: PathName | None = None,
    progress: OnProgress | None = None,
) -> "LabDraft":
    """Write a commented lab file, with the sensors that the nodes have.

    A host is an SSH alias, `host`, `user@host:port` or a range as `node[01-64]`; the first is the
    main node. Without any, the node is this machine. A host that does not answer is commented out,
    and the result's `ok` is then False. Nothing on the nodes is changed.
    """
    from harness.lab.draft import LabDraft, draft
    from harness.lab.node_survey import nodes_of, serial_ports, survey_all

    nodes = nodes_of([one_name(host, "hosts") for host in as_list(hosts)])
    path = as_path(out, "out")
    if os.path.lexists(path):
        raise ConfigError(
            f"{path} already exists and is never overwritten", f"edit it, or use {option('out')}"
        )
    claim_file(path, NEW_FILE)
    ssh = Ssh() if ssh_config is None else _ssh_settings(as_path(ssh_config, "ssh-config"))
    surveys = survey_all(nodes, ssh, counter(progress, "Surveying the nodes"))
    ports = serial_ports()
    with replacing(path) as scratch:
        scratch.write_text(draft(surveys, ssh, ports), encoding="utf-8")
    return LabDraft(path, surveys, ports)


def _ssh_settings(config: Path) -> Ssh:
    if not config.exists() or config.is_dir():
        raise ConfigError(
            f"{option('ssh-config')}: the file {config} does not exist", "check the path"
        )
    name = str(config.resolve())
    if not name.isprintable():
        raise ConfigError(f"{name!r} cannot be written in a lab file", "rename it")
    return Ssh(config=name)


def choose_lab(name: LabName, *, demo_by_default: bool = False) -> Lab:
    """Load the lab that is named. `demo_by_default` stands in for a missing ./lab.toml."""
    if name is None and not DEFAULT_LAB.exists():
        if not demo_by_default:
            raise ConfigError(
                "there is no lab.toml here",
                f"run {command('init')} to describe your lab, "
                f"or pass `{option('lab', 'demo')}` to try this with simulated watts",
            )
        name = "demo"
    if name in EMULATED_LABS:
        return load_lab(bundled("inventory") / f"{name}.toml")
    if name == THIS_MACHINE:
        return _this_machine()
    if name == THIS_MACHINE_UNMETERED:
        return Lab(name=THIS_MACHINE, nodes=[Node(name="local", host="local")])
    if scheduler := _scheduler(name):
        from harness.lab.schedulers import allocated

        file = _file_for_allocation(str(name))
        return allocated(load_lab(file) if file else Lab(), scheduler)
    if not isinstance(name, str | os.PathLike | None):
        raise ConfigError(
            f"{option('lab')} is of the type {type(name).__name__}",
            "give the path of a lab file, 'demo', 'rack', 'slurm', 'oar' or 'pbs'",
        )
    return load_lab(Path(name or DEFAULT_LAB))


def lab_or_this_machine(name: LabName) -> Lab:
    """Load the lab that is named. Without ./lab.toml, it is this machine with its own sensors."""
    return choose_lab(reference_to_own(name) if name is None else name)


def reference_to_own(name: LabName) -> str:
    """Spell the lab of `lab_or_this_machine`, as `reference_to` does."""
    return THIS_MACHINE if name is None and not DEFAULT_LAB.exists() else reference_to(name)


def _this_machine() -> Lab:
    from harness.lab.node_survey import nodes_of, survey

    found = survey(nodes_of([])[0], Ssh())
    if found.error:
        raise LabError(found.error)
    for problem in found.problems:
        # A GPU alone would pass for the whole measurement.
        if problem.code == "rapl_closed":
            raise LabError(problem.problem, problem.remedy)
    if not found.target:
        raise ConfigError(
            "there is no lab.toml here, and this machine has no power sensor (RAPL or NVML)",
            f"run {command('init')} and add a [[meter]] or a node that has one, "
            f"or pass `{option('lab', 'demo')}` to try this with simulated watts",
        )
    target = [channel.name for channel in found.target]
    return Lab(name=THIS_MACHINE, nodes=[replace(found.node, target=target)])


def reference_to(name: LabName) -> str:
    """Spell a lab's name so that `resume` finds the same lab from any directory."""
    if name is None and not DEFAULT_LAB.exists():
        return "demo"
    if name in (*EMULATED_LABS, THIS_MACHINE, THIS_MACHINE_UNMETERED):
        return str(name)
    if scheduler := _scheduler(name):
        file = _file_for_allocation(str(name))
        return f"{scheduler}:{file.resolve()}" if file else scheduler
    return str(Path(name or DEFAULT_LAB).resolve())


def _scheduler(name: LabName) -> str | None:
    word = name.partition(":")[0] if isinstance(name, str) else None
    return word if word in ALLOCATED_LABS else None


def _file_for_allocation(name: str) -> Path | None:
    if file := name.partition(":")[2]:
        return Path(file)
    return DEFAULT_LAB if DEFAULT_LAB.exists() else None


def require_valid_meters(lab: Lab) -> None:
    """Raise if a `[[meter]]` table is wrong. No device is opened, and no emulator is started."""
    if lab.emulate:
        from harness.sim.lab import described, emulated_meters

        emulated_meters(described(lab))
    else:
        from harness.meters.driver import configure

        configure(lab)


@contextmanager
def powered(lab: Lab, pids: Mapping[str, int] | None = None) -> Iterator[Lab]:
    """Yield the lab as it is, or, if it says `emulate`, wired to running emulators.

    The emulated power of a node in `pids` follows that process, in place of the node's probe.
    """
    if not lab.emulate:
        yield lab
        return
    from harness.sim.lab import Simulator

    # The emulators find each node's probe through its folder.
    with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
        if user := job_user(None):  # under `sudo harness`, the probes' folders are that user's
            os.chown(scratch, user.uid, user.gid)
        nodes = [replace(n, workdir=n.workdir or f"{scratch}/{n.name}") for n in lab.nodes]
        with Simulator(replace(lab, nodes=nodes)) as simulator:
            for node, pid in (pids or {}).items():
                simulator.follow(node, pid)
            yield simulator.lab
