"""One run of a workload, worked out into the exact jobs for each node."""

import math
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.campaign import commands
from harness.campaign.mpi import THREADS_VARIABLE, command_line, family_of, threads_in
from harness.campaign.script_nodes import (
    ScriptNode,
    node_ranks,
    short_hash,
    source_folder,
    stdin_copy,
    work_folder,
)
from harness.core.config import Scalar, seconds
from harness.core.errors import ConfigError, suggest
from harness.core.lab import Mpi
from harness.core.plan import Plan, PlannedRun
from harness.core.workload import PLACES, Step, Workload, fill, fill_arguments, holds
from harness.lab.remote import RemoteJob
from harness.probe.variables import expand

ScriptValues = dict[str, Scalar | list[str]]

COMPILERS = ("cc", "mpicc")
MAX_RANKS = 2**14
RANK_RULES: dict[str, Callable[[int], bool]] = {
    "any": lambda n: True,
    "power_of_two": lambda n: n & (n - 1) == 0,
    "square": lambda n: math.isqrt(n) ** 2 == n,
    # n1 x n2 with n1 / 2 <= n2 <= n1
    "grid": lambda n: any(n % b == 0 and n // b <= 2 * b for b in range(1, math.isqrt(n) + 1)),
}


@dataclass(frozen=True)
class Stage:
    """Jobs that start together."""

    step: Step
    label: str
    prefix: str
    """Put before its metrics' names."""
    jobs: dict[str, RemoteJob]
    nodes: list[str]
    """All that it loads: for MPI, more than the one that starts the job."""
    ports: dict[str, int]
    estimate_s: float


@dataclass
class Script:
    stages: dict[str, list[Stage]] = field(default_factory=dict)
    """For build, setup, service, phase and teardown."""
    needs: dict[str, set[str]] = field(default_factory=dict)
    facts: dict[str, Scalar] = field(default_factory=dict)
    nodes: list[str] = field(default_factory=list)
    needs_every_node: bool = False
    """Whether it would be another experiment with one node fewer."""
    needs_main: bool = False
    runs_own_programs: set[str] = field(default_factory=set)
    """The nodes on which it runs a program from their work folder."""

    @property
    def estimate_s(self) -> float:
        """How long its measured steps take; 0 if that is not known."""
        return sum(stage.estimate_s for stage in self.stages["phase"])


@dataclass(frozen=True)
class ScriptContext:
    """Everything but the workload that a script depends on."""

    nodes: Sequence[ScriptNode]
    mpi: Mpi
    min_run_s: float
    command: Sequence[str] = ()
    cwd: str = ""
    port: int = 0
    """A TCP port that is free on the main node."""
    stdin: str | None = None
    """The controller's file that `command` reads. A remote node gets a copy, at `stdin_copy`."""
    stdin_offset: int = 0


def script_of(
    workload: Workload, run: PlannedRun, plan: Plan, context: ScriptContext, attempt: int = 0
) -> Script:
    """Work out the jobs of a planned run, with the user's program if it takes one."""
    names = [*workload.parameters]
    if run.parameters.get("on") == "mpi":
        names += commands.MPI_SETTINGS
    own = {n: v for n, v in (run.parameters | run.secrets).items() if n in names}
    context = replace(
        context,
        command=commands.argv_of(workload, run, plan.command, plan.invocation),
        cwd=plan.cwd,
        stdin=plan.stdin,
        stdin_offset=plan.stdin_offset,
    )
    workload = commands.invoked(workload, run, plan.invocation)
    return write_script(workload, run.source, own, context, attempt)


def write_script(
    workload: Workload,
    source: str,
    parameters: dict[str, Scalar],
    context: ScriptContext,
    attempt: int = 0,
) -> Script:
    """Work out the jobs of one run, for each node."""
    main_only = any(case.main_only and holds(case.when, parameters) for case in workload.cases)
    context = replace(context, nodes=context.nodes[:1]) if main_only else context
    wanted = _count(workload, parameters, "nodes")
    if wanted and not main_only:
        if wanted > len(context.nodes):
            have = len(context.nodes)
            raise ConfigError(f"{workload.name}: nodes={wanted} does not fit the lab's {have}")
        context = replace(context, nodes=context.nodes[:wanted])
    # Runs share a build folder exactly when their build commands are the same.
    draft = _ScriptWriter(workload, source, parameters, context, 0, "").write()
    builds = [(job.argv, job.env) for s in draft.stages["build"] for job in s.jobs.values()]
    key = short_hash(source + repr(builds[:: len(draft.nodes)]))
    script = _ScriptWriter(workload, source, parameters, context, attempt, key).write()
    is_mpi = "mpi_ranks" in script.facts
    if is_mpi and _count(workload, parameters, "threads") > 1:
        raise ConfigError(f"{workload.name}: an MPI job has one thread a rank", "set `ranks`")
    script.needs_every_node |= bool(wanted)
    return replace(script, needs_main=True, needs_every_node=False) if main_only else script


def _count(workload: Workload, parameters: Mapping[str, Scalar], counted: str) -> int:
    """Return how many nodes or threads a run asks for; 0 for all that there are."""
    for name in workload.parameters:
        if workload.parameter(name).counts == counted:
            if not isinstance(count := parameters[name], int) or count < 0:
                raise ConfigError(f"{workload.name}: {name} must be a whole number, not {count!r}")
            return count
    return 0


@dataclass
class _ScriptWriter:
    workload: Workload
    source: str
    parameters: dict[str, Scalar]
    context: ScriptContext
    attempt: int
    build_key: str
    script: Script = field(default_factory=Script)

    def write(self) -> Script:
        workload, script = self.workload, self.script
        for kind, steps in (("phase", workload.phases), ("service", workload.services)):
            script.stages[kind] = list(self._stages(kind, steps))
        if not script.stages["phase"]:
            raise ConfigError(f"{workload.name} has no phase for {self.parameters}")
        busy = {n for stages in script.stages.values() for stage in stages for n in stage.nodes}
        script.nodes = [node.name for node in self.context.nodes if node.name in busy]
        for kind, steps in (
            ("setup", workload.setups),
            ("teardown", workload.teardowns),
            ("build", workload.builds),
        ):
            script.stages[kind] = list(self._stages(kind, steps))
        for node in self.context.nodes:
            if node.name in script.nodes:
                env = self._modules_env(node, self._values(node, self.parameters))
                self._need(node, workload.needs, env)
        return script

    def _modules_env(self, node: ScriptNode, values: ScriptValues) -> dict[str, str]:
        modules = " ".join(fill_arguments(self.workload.modules, values)).split()
        return node.environment.variables(modules) if modules else {}

    def _need(self, node: ScriptNode, names: Sequence[str], env: Mapping[str, str]) -> None:
        outside = [name for name in names if name and not name.startswith(f"{node.workdir}/runs/")]
        needs = self.script.needs.setdefault(node.name, set())
        needs.update(node.environment.locate(name, env) for name in outside)
        if any(name in COMPILERS for name in names):
            self.script.runs_own_programs.add(node.name)

    def _stages(self, kind: str, steps: list[Step]) -> Iterator[Stage]:
        number = 0
        for step in steps:
            whole = (
                self._values(self.context.nodes[0], self.parameters)[step.each] if step.each else ""
            )
            parts = str(whole).split("+")
            for part in parts:
                parameters = self.parameters | ({step.each: part} if step.each else {})
                values = {p.name: self._values(p, parameters) for p in self.context.nodes}
                if step.each and "+" in str(values[self.context.nodes[0].name][step.each]):
                    raise ConfigError(f"{self.workload.name}: {step.each}={part} stands alone")
                if holds(step.when, values[self.context.nodes[0].name]):
                    number += 1
                    prefix = f"{part}_" if len(parts) > 1 else ""
                    if stage := self._stage(kind, step, values, prefix, f"{kind}{number}"):
                        yield stage

    def _values(self, node: ScriptNode, parameters: dict[str, Scalar]) -> ScriptValues:
        context, work = self.context, work_folder(node, self.attempt)
        values: ScriptValues = {
            "node": node.name,
            "index": context.nodes.index(node),
            "nodes": len(context.nodes),
            "cores": node.cores,
            "memory_bytes": node.memory_bytes,
            "min_memory_bytes": min(other.memory_bytes for other in context.nodes),
            "address": node.address,
            "main_address": context.nodes[0].address,
            "other_addresses": [other.address for other in context.nodes[1:]],
            "port": context.port,
            "min_run_s": context.min_run_s,
            "python": node.python,
            "source": source_folder(node, self.source),
            "build": f"{node.workdir}/runs/build-{self.build_key}",
            "work": work,
            "command": list(context.command),
            "cwd": context.cwd if node.local else work,
            **{name: _at_home(value, node) for name, value in parameters.items()},
            "ranks": self._ranks(parameters, "any"),
        }
        for name in self.workload.parameters:
            if counts := self.workload.parameter(name).counts:
                every = len(context.nodes) if counts == "nodes" else node.cores
                values[name] = _count(self.workload, parameters, counts) or every
        for case in self.workload.cases:
            if not holds(case.when, values):
                continue
            if case.refuse:
                raise ConfigError(f"{self.workload.name}: {fill(case.refuse, values)}")
            if case.rank_rule:
                values["ranks"] = self._ranks(parameters, case.rank_rule)
            for name, value in case.set.items():
                if isinstance(value, list):
                    values[name] = fill_arguments(value, values)
                else:
                    values[name] = fill(value, values) if isinstance(value, str) else value
            if node is context.nodes[0]:
                for name, fact in case.facts.items():
                    self.script.facts[name] = fill(fact, values) if isinstance(fact, str) else fact
        return values

    def _slots(self, node: ScriptNode) -> int:
        return self.context.mpi.ranks_per_node or node.cores

    def _ranks(self, parameters: dict[str, Scalar], rule: str) -> int:
        asked = parameters.get("ranks") or 0
        if not isinstance(asked, int) or not 0 <= asked <= MAX_RANKS:
            raise ConfigError(
                f"{self.workload.name}: ranks must be a whole number up to {MAX_RANKS:,}, "
                f"not {asked!r}"
            )
        most = asked or sum(map(self._slots, self.context.nodes))
        ranks = next(n for n in range(most, 0, -1) if RANK_RULES[rule](n))
        if asked and ranks != asked:
            shape = rule.replace("_", " ").replace(
                "grid", "grid no more than twice as long as wide"
            )
            raise ConfigError(
                f"{self.workload.name} with {parameters} needs a number of ranks that is a {shape}",
                f"use ranks={ranks}",
            )
        return ranks

    def _stage(
        self, kind: str, step: Step, values: dict[str, ScriptValues], prefix: str, log: str
    ) -> Stage | None:
        nodes, script = self.context.nodes, self.script
        main = values[nodes[0].name]
        on = "all" if kind == "build" else fill(step.on, main)
        if on not in PLACES:
            raise ConfigError(f"{self.workload.name}: on = {on!r}", suggest(on, PLACES))
        chosen = {"main": nodes[:1], "others": nodes[1:]}.get(on, nodes)
        if kind in ("build", "setup", "teardown"):
            chosen = [node for node in chosen if node.name in script.nodes]
        elif not chosen and kind == "phase":
            raise ConfigError(f"{self.workload.name} needs a second node, and the lab has one")
        if not chosen:
            return None
        jobs = {p.name: self._job(kind, step, p, values[p.name], log) for p in chosen}
        if kind in ("phase", "service"):
            script.needs_main |= on != "all"
            script.needs_every_node |= on in ("mpi", "others")
            if on == "mpi":
                ranks = int(str(main["ranks"]))
                if "{command}" in step.run:
                    jobs, ranks = self._with_threads(jobs, ranks)
                chosen, jobs = self._mpi(jobs, ranks)
        first = next(iter(jobs.values()))
        return Stage(
            step,
            fill(step.label, main),
            prefix,
            jobs,
            [node.name for node in chosen],
            {name: int(_number(step.port, values[name])) for name in jobs if step.port},
            max(_number(step.estimate_s, main), first.min_s),
        )

    def _job(
        self, kind: str, step: Step, node: ScriptNode, values: ScriptValues, log: str
    ) -> RemoteJob:
        argv = fill_arguments(step.run, values)
        if not argv or not argv[0]:
            raise ConfigError(f"{self.workload.name}: run = {step.run} names no program")
        cwd = str(values["build"]) if kind == "build" else fill(step.cwd, values)
        wanted = [posixpath.join(cwd, argv[0]) if "/" in argv[0] else argv[0]]
        wanted += fill_arguments(step.needs, values)
        env = self._modules_env(node, values)
        known = {**node.environment.paths, **node.environment.variables(), **env}
        as_template = {k: v.replace("{", "{{").replace("}", "}}") for k, v in known.items()}
        env |= {name: fill(expand(text, as_template), values) for name, text in step.env.items()}
        self._need(node, wanted, env)
        if wanted[0].startswith(f"{node.workdir}/runs/"):
            self.script.runs_own_programs.add(node.name)
        stdin = self.context.stdin if "{command}" in step.run else None
        if stdin and not node.local:
            stdin = stdin_copy(node, self.attempt)
        min_s = self.context.min_run_s if step.repeat else 0
        return RemoteJob(
            argv,
            cwd,
            f"{values['build' if kind == 'build' else 'work']}/.log/{log}",
            env,
            _number(step.timeout_s, values) + min_s,
            min_s,
            step.output and posixpath.join(cwd, fill(step.output, values)),
            waits=kind == "phase",
            stdin=stdin,
            stdin_offset=self.context.stdin_offset if stdin else 0,
        )

    def _with_threads(
        self, jobs: dict[str, RemoteJob], ranks: int
    ) -> tuple[dict[str, RemoteJob], int]:
        """Tell each rank of the user's program its threads, and start as many ranks as then fit."""
        asked = self.parameters.get("threads")
        if asked is not None and not (isinstance(asked, int) and asked > 0):
            raise ConfigError(f"threads of an MPI rank must be 1 or more, not {asked!r}")
        threaded, fitting = {}, 0
        for node in self.context.nodes:
            job, share = jobs[node.name], max(1, node.cores // self._slots(node))
            threads = asked or threads_in({**node.environment.variables(), **job.env}) or share
            threaded[node.name] = replace(job, env={THREADS_VARIABLE: str(threads), **job.env})
            fitting += self.context.mpi.ranks_per_node or max(1, node.cores // threads)
        return threaded, ranks if self.parameters.get("ranks") else fitting

    def _mpi(
        self, jobs: dict[str, RemoteJob], ranks: int
    ) -> tuple[list[ScriptNode], dict[str, RemoteJob]]:
        """Give each node its own section of one `mpirun`, since their folders differ."""
        nodes = self.context.nodes
        counts = dict.fromkeys(jobs, 0)
        for _ in range(ranks):
            counts[min(nodes, key=lambda p: counts[p.name] / self._slots(p)).name] += 1
        used = [node for node in nodes if counts[node.name]]
        main, launcher = jobs[nodes[0].name], list(self.context.mpi.launcher)
        family = family_of(self.context.mpi, nodes[0].environment, main.env)
        sections = []
        for node in used:
            job = jobs[node.name]
            if ":" in job.argv and family != "srun":
                raise ConfigError(
                    f"{self.workload.name}: mpirun would read the argument ':' as the start of "
                    "another program",
                    "pass it from a script",
                )
            sections.append(node_ranks(node, counts[node.name], job))
        launcher[0] = nodes[0].launcher_path(launcher[0], main.env)
        self.script.needs[nodes[0].name].add(launcher[0])
        self.script.facts["mpi_ranks"] = ranks
        return used, {nodes[0].name: replace(main, argv=command_line(launcher, family, sections))}


def _at_home(value: Scalar, node: ScriptNode) -> Scalar:
    """Return a parameter with the node's home in place of a leading `~/`."""
    if isinstance(value, str) and value.startswith("~/"):
        return node.environment.paths.get("HOME", "~") + value[1:]
    return value


def _number(template: float | str, values: ScriptValues) -> float:
    try:
        return seconds(fill(template, values)) if isinstance(template, str) else template
    except ConfigError as error:
        raise error.within("a step's `timeout_s` or `estimate_s`") from None
