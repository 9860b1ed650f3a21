"""Whether the nodes have what workloads need, without running or building any."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.campaign import preflight
from harness.campaign.mpi import command_line, family_of
from harness.campaign.plan import distinct_runs
from harness.campaign.preflight import Finding, Level
from harness.campaign.script import ScriptContext, write_script
from harness.campaign.script_nodes import node_ranks, script_node
from harness.core.errors import ConfigError, LabError
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.plan import PlannedRun
from harness.core.suite import catalogue, find, kind_of
from harness.core.workload import load_workload
from harness.lab.cluster import in_parallel
from harness.lab.remote import Probe, RemoteJob

KERNEL_COMPILER = "cc"
STAND_IN = ["true"]  # for the program that `command` would run
MPI_START_S = 30


@dataclass(frozen=True)
class Wanted:
    runs: list[PlannedRun]
    kernels: bool
    named: bool
    """If the user named no workload, what the bundled ones lack is no fault."""


def wanted(named: Sequence[Path], lab: Lab, settings: Mapping[str, Sequence[str]]) -> Wanted:
    """Return the runs to check for: those of the named workloads, or of all bundled ones."""
    bundled = [folder for folder in catalogue().values() if kind_of(folder) == "workload"]
    folders = named or bundled
    others = [folder for folder in folders if kind_of(folder) != "kernel"]
    runs = distinct_runs(others, lab, settings, STAND_IN) if others else []
    return Wanted(runs, len(others) < len(folders), bool(named))


def inspect_needs(lab: Lab, probes: Sequence[Probe], want: Wanted) -> Iterator[Finding]:
    """Check each node's programs and frequencies, and MPI between them."""
    context = ScriptContext([script_node(probe) for probe in probes], lab.mpi, 1, STAND_IN)
    users: dict[str, dict[str, set[str]]] = {probe.name: {} for probe in probes}
    building = set(users) if want.kernels else set()
    launches: dict[str, Mapping[str, str]] = {}
    for run in want.runs:
        workload = load_workload(find(run.source))
        try:
            script = write_script(workload, run.source, run.parameters, context)
        except ConfigError as error:
            if want.named and len(probes) == len(lab.workload_nodes):
                note = Note("workload_does_not_fit", {"error": str(error)})
                yield Finding("programs", run.label, "fault", note)
            continue
        except LabError as error:  # a module that it names
            note = Note("with_remedy", {"problem": error.problem, "remedy": error.remedy})
            yield Finding("programs", run.label, "fault", note)
            continue
        building |= script.runs_own_programs
        if "mpi_ranks" in script.facts:
            env = next(iter(script.stages["phase"][-1].jobs.values())).env
            launches[env.get("PATH", "")] = env
        for node, programs in script.needs.items():
            for program in programs:
                users[node].setdefault(program, set()).add(workload.name)
    if want.kernels:
        for needs in users.values():
            needs.setdefault(KERNEL_COMPILER, set()).add("kernels")
    for found in in_parallel(lambda probe: list(_node(probe, users[probe.name], want)), probes):
        yield from found
    level: Level = "fault" if want.named else "warning"
    for probe in probes:
        if probe.name in building:
            yield from preflight.noexec_faults(probe, level)
    if not launches and not want.named and len(probes) > 1:
        launches[""] = {}
    for path, env in launches.items():
        if probes[0].which(lab.mpi.launcher[:1], path)[0]:
            yield _mpi(lab, probes, env, level)


def _node(probe: Probe, users: Mapping[str, set[str]], want: Wanted) -> Iterator[Finding]:
    paths = probe.which(list(users))
    missing = {name: sorted(users[name]) for name, p in zip(users, paths, strict=True) if not p}
    if missing:
        listed = (f"{name} (for {', '.join(missing[name])})" for name in sorted(missing))
        level: Level = "fault" if want.named else "info"
        note = Note("lacks_programs", {"programs": [*listed]})
        yield Finding("programs", probe.name, level, note, {"missing": missing})
    else:
        note = Note("has_named_needs") if want.named else Note("has_bundled_needs")
        yield Finding("programs", probe.name, "ok", note)
    if users:
        yield from preflight.processor_faults(probe, want.runs)


def _mpi(lab: Lab, probes: Sequence[Probe], env: Mapping[str, str], level: Level) -> Finding:
    """Start one empty rank on each node, which needs SSH from the main node to the others."""
    main, nodes = probes[0], list(map(script_node, probes))
    name, *options = lab.mpi.launcher
    ranks = [node_ranks(node, 1, RemoteJob(["true"], node.workdir, "")) for node in nodes]
    family = family_of(lab.mpi, main.environment, env)
    argv = command_line([nodes[0].launcher_path(name, env), *options], family, ranks)
    job = RemoteJob(argv, main.workdir, f"{main.workdir}/runs/mpi", env, MPI_START_S)
    ended = main.run(job)
    if ended.status == 0:
        return Finding("mpi", main.name, "ok", Note("mpi_starts", {"launcher": name}))
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "err")
        text = log.read_text(errors="replace") if main.fetch(job.log + ".err", log) else ""
    lines = [line.strip() for line in text.splitlines() if line.strip("- ")]
    said = min(lines, key=lambda line: "Warning:" in line, default="")[:200]
    note = Note("mpi_fails", {"launcher": name, "reason": ended.problem or said or ended.status})
    return Finding("mpi", main.name, level, note)
