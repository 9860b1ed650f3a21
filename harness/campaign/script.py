"""One run of a workload, worked out into the exact jobs for each node."""

import hashlib
import math
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.core.config import Scalar, seconds
from harness.core.errors import ConfigError, suggest
from harness.core.lab import Mpi
from harness.core.workload import PLACES, Step, Workload, fill, fill_arguments, holds
from harness.lab.remote import RemoteJob

ScriptValues = dict[str, Scalar | list[str]]

MAX_RANKS = 2**14
RANK_RULES: dict[str, Callable[[int], bool]] = {
    "any": lambda n: True,
    "power_of_two": lambda n: n & (n - 1) == 0,
    "square": lambda n: math.isqrt(n) ** 2 == n,
    # n1 x n2 with n1 / 2 <= n2 <= n1
    "grid": lambda n: any(n % b == 0 and n // b <= 2 * b for b in range(1, math.isqrt(n) + 1)),
}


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
    env: Mapping[str, str] = field(default_factory=dict)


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
    """For build, setup, service and phase."""
    needs: dict[str, set[str]] = field(default_factory=dict)
    facts: dict[str, Scalar] = field(default_factory=dict)
    nodes: list[str] = field(default_factory=list)
    needs_every_node: bool = False
    """Whether it would be another experiment with one node fewer."""
    needs_main: bool = False

    @property
    def estimate_s(self) -> float:
        return sum(stage.estimate_s for stage in self.stages["phase"])


@dataclass(frozen=True)
class ScriptContext:
    """Everything but the workload that a script depends on."""

    places: Sequence[ScriptNode]
    mpi: Mpi
    min_run_s: float
    command: Sequence[str] = ()
    cwd: str = ""
    port: int = 0
    """A TCP port that is free on the main node."""
    stdin: str | None = None
    """The controller's file that `command` reads. A remote node gets a copy, at `stdin_copy`."""
    stdin_offset: int = 0


def source_folder(place: ScriptNode, source: str) -> str:
    return f"{place.workdir}/runs/source-{_short(source)}"


def work_folder(place: ScriptNode, attempt: int) -> str:
    return f"{place.workdir}/runs/{attempt}"


def stdin_copy(place: ScriptNode, attempt: int) -> str:
    return f"{work_folder(place, attempt)}/.log/stdin"


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def write_script(
    workload: Workload,
    source: str,
    parameters: dict[str, Scalar],
    scene: ScriptContext,
    attempt: int = 0,
) -> Script:
    main_only = any(case.main_only and holds(case.when, parameters) for case in workload.cases)
    scene = replace(scene, places=scene.places[:1]) if main_only else scene
    # Runs share a build folder exactly when their build commands are the same.
    draft = _Author(workload, source, parameters, scene, 0, "").write()
    commands = [(job.argv, job.env) for s in draft.stages["build"] for job in s.jobs.values()]
    key = _short(source + repr(commands[:: len(draft.nodes)]))
    script = _Author(workload, source, parameters, scene, attempt, key).write()
    return replace(script, needs_main=True, needs_every_node=False) if main_only else script


@dataclass
class _Author:
    workload: Workload
    source: str
    parameters: dict[str, Scalar]
    scene: ScriptContext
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
        script.nodes = [place.name for place in self.scene.places if place.name in busy]
        for kind, steps in (("setup", workload.setups), ("build", workload.builds)):
            script.stages[kind] = list(self._stages(kind, steps))
        for node in script.nodes:
            script.needs.setdefault(node, set()).update(workload.needs)
        return script

    def _stages(self, kind: str, steps: list[Step]) -> Iterator[Stage]:
        number = 0
        for step in steps:
            whole = (
                self._values(self.scene.places[0], self.parameters)[step.each] if step.each else ""
            )
            parts = str(whole).split("+")
            for part in parts:
                parameters = self.parameters | ({step.each: part} if step.each else {})
                values = {p.name: self._values(p, parameters) for p in self.scene.places}
                if step.each and "+" in str(values[self.scene.places[0].name][step.each]):
                    raise ConfigError(f"{self.workload.name}: {step.each}={part} stands alone")
                if holds(step.when, values[self.scene.places[0].name]):
                    number += 1
                    prefix = f"{part}_" if len(parts) > 1 else ""
                    if stage := self._stage(kind, step, values, prefix, f"{kind}{number}"):
                        yield stage

    def _values(self, place: ScriptNode, parameters: dict[str, Scalar]) -> ScriptValues:
        scene, work = self.scene, work_folder(place, self.attempt)
        values: ScriptValues = {
            "node": place.name,
            "index": scene.places.index(place),
            "nodes": len(scene.places),
            "cores": place.cores,
            "memory_bytes": place.memory_bytes,
            "min_memory_bytes": min(other.memory_bytes for other in scene.places),
            "address": place.address,
            "main_address": scene.places[0].address,
            "other_addresses": [other.address for other in scene.places[1:]],
            "port": scene.port,
            "min_run_s": scene.min_run_s,
            "python": place.python,
            "source": source_folder(place, self.source),
            "build": f"{place.workdir}/runs/build-{self.build_key}",
            "work": work,
            "command": list(scene.command),
            "cwd": scene.cwd if place.local else work,
            **parameters,
            "ranks": self._ranks(parameters, "any"),
        }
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
            if place is scene.places[0]:
                for name, fact in case.facts.items():
                    self.script.facts[name] = fill(fact, values) if isinstance(fact, str) else fact
        return values

    def _slots(self, place: ScriptNode) -> int:
        return self.scene.mpi.ranks_per_node or place.cores

    def _ranks(self, parameters: dict[str, Scalar], rule: str) -> int:
        asked = parameters.get("ranks") or 0
        if not isinstance(asked, int) or not 0 <= asked <= MAX_RANKS:
            raise ConfigError(
                f"{self.workload.name}: ranks must be a whole number up to {MAX_RANKS:,}, "
                f"not {asked!r}"
            )
        most = asked or sum(map(self._slots, self.scene.places))
        ranks = next(n for n in range(most, 0, -1) if RANK_RULES[rule](n))
        if asked and ranks != asked:
            shape = rule.replace("_", " ").replace(
                "grid", "grid no more than twice as long as wide"
            )
            raise ConfigError(
                f"{self.workload.name} with {parameters} needs a number of ranks that is a "
                f"{shape}; use ranks={ranks}"
            )
        return ranks

    def _stage(
        self, kind: str, step: Step, values: dict[str, ScriptValues], prefix: str, log: str
    ) -> Stage | None:
        places, script = self.scene.places, self.script
        main = values[places[0].name]
        on = "all" if kind == "build" else fill(step.on, main)
        if on not in PLACES:
            raise ConfigError(f"{self.workload.name}: on = {on!r}; {suggest(on, PLACES)}")
        chosen = {"main": places[:1], "others": places[1:]}.get(on, places)
        if kind in ("build", "setup"):
            chosen = [place for place in chosen if place.name in script.nodes]
        elif not chosen and kind == "phase":
            raise ConfigError(f"{self.workload.name} needs a second node, and the lab has one")
        if not chosen:
            return None
        jobs = {p.name: self._job(kind, step, p, values[p.name], log) for p in chosen}
        if kind in ("phase", "service"):
            script.needs_main |= on != "all"
            script.needs_every_node |= on in ("mpi", "others")
            if on == "mpi":
                chosen, jobs = self._mpi(jobs, int(str(main["ranks"])))
        first = next(iter(jobs.values()))
        return Stage(
            step,
            fill(step.label, main),
            prefix,
            jobs,
            [place.name for place in chosen],
            {node: int(_number(step.port, values[node])) for node in jobs if step.port},
            max(_number(step.estimate_s, main), first.min_s),
        )

    def _job(
        self, kind: str, step: Step, place: ScriptNode, values: ScriptValues, log: str
    ) -> RemoteJob:
        argv = fill_arguments(step.run, values)
        if not argv or not argv[0]:
            raise ConfigError(f"{self.workload.name}: run = {step.run} names no program")
        cwd = str(values["build"]) if kind == "build" else fill(step.cwd, values)
        wanted = [posixpath.join(cwd, argv[0]) if "/" in argv[0] else argv[0]]
        wanted += fill_arguments(step.needs, values)
        ours = f"{place.workdir}/runs/"
        self.script.needs.setdefault(place.name, set()).update(
            name for name in wanted if name and not name.startswith(ours)
        )
        stdin = self.scene.stdin if "{command}" in step.run else None
        if stdin and not place.local:
            stdin = stdin_copy(place, self.attempt)
        min_s = self.scene.min_run_s if step.repeat else 0
        return RemoteJob(
            argv,
            cwd,
            f"{values['build' if kind == 'build' else 'work']}/.log/{log}",
            {name: fill(value, values) for name, value in step.env.items()},
            _number(step.timeout_s, values) + min_s,
            min_s,
            step.output and posixpath.join(cwd, fill(step.output, values)),
            waits=kind == "phase",
            stdin=stdin,
            stdin_offset=self.scene.stdin_offset if stdin else 0,
        )

    def _mpi(
        self, jobs: dict[str, RemoteJob], ranks: int
    ) -> tuple[list[ScriptNode], dict[str, RemoteJob]]:
        """Give each node its own section of one `mpirun`, since their folders differ."""
        places = self.scene.places
        counts = dict.fromkeys(jobs, 0)
        for _ in range(ranks):
            counts[min(places, key=lambda p: counts[p.name] / self._slots(p)).name] += 1
        used = [place for place in places if counts[place.name]]
        argv = list(self.scene.mpi.launcher)
        for place in used:
            job, count = jobs[place.name], counts[place.name]
            if ":" in job.argv:
                raise ConfigError(
                    f"{self.workload.name}: mpirun would read the argument ':' as the start of "
                    "another program; pass it from a script"
                )
            # The mark lets each node's probe find ranks that it did not start itself.
            variables = {**place.env, **job.env, "HARNESS_OWNER": place.owner}
            env = [f"{name}={value}" for name, value in variables.items()]
            argv += ["-np", str(count), "-host", f"{place.address}:{count}", "-wdir", job.cwd]
            argv += ["env", *env, *job.argv, ":"]
        self.script.needs[places[0].name].add(argv[0])
        self.script.facts["mpi_ranks"] = ranks
        return used, {places[0].name: replace(jobs[places[0].name], argv=argv[:-1])}


def _number(template: float | str, values: ScriptValues) -> float:
    return seconds(fill(template, values)) if isinstance(template, str) else template
