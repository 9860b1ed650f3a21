"""From names and settings to a stored, seeded list of runs."""

import hashlib
import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from pathlib import Path

from msgspec.structs import replace

from harness.campaign import commands
from harness.campaign.knobs import KNOB_SETTINGS, knob_sweep
from harness.campaign.mpi import require_ranks_measured
from harness.campaign.settings import (
    PROCESSOR_SETTINGS,
    frequency_mhz,
    like,
    typed,
    with_ranges,
)
from harness.core import remedies
from harness.core.config import Scalar
from harness.core.errors import ConfigError, suggest
from harness.core.lab import Lab
from harness.core.plan import Invocation, Plan, PlannedRun, path_names
from harness.core.redaction import STAND_IN, conceal, is_secret
from harness.core.remedies import option, program
from harness.core.suite import find, is_bundled, kind_of, load_suite
from harness.core.workload import Workload, fill, holds, load_workload, placeholders, spell
from harness.kernels.expressions import evaluate, expression

MAX_RUNS = 100_000
MAX_SUITE_DEPTH = 8
MAX_FOLDER_BYTES = 256 * 2**20
COMMAND = "--"
PLAIN = Invocation()
NODE_SETTINGS = (*PROCESSOR_SETTINGS, *KNOB_SETTINGS)

Settings = Mapping[str, Scalar | Sequence[Scalar]]


def without_secrets(plan: Plan) -> Plan:
    """Return a plan as it is stored. `resume.with_secrets` is the reverse."""
    names = {name for run in plan.runs for name in run.secrets}
    withheld = [key for key in plan.settings if key.rpartition(".")[2] in names]
    command, hidden = conceal(plan.command)
    return replace(
        plan,
        runs=[replace(run, secrets=dict.fromkeys(run.secrets, "")) for run in plan.runs],
        settings={key: v for key, v in plan.settings.items() if key not in withheld},
        command=command,
        withheld=[*withheld, COMMAND] if hidden else withheld,
    )


def source_of(folder: Path) -> str:
    """Return the name by which `find` finds a folder again."""
    return folder.name if is_bundled(folder) else str(folder)


def folder_files(folder: Path) -> list[Path]:
    """Return what is copied to the nodes: all but hidden files, caches and results."""
    files: list[Path] = []
    pending, size = [folder], 0
    while pending:
        for path in sorted(pending.pop().iterdir()):
            if path.name.startswith(".") or path.name in ("__pycache__", "results", "lab.toml"):
                continue
            if path.is_file():
                files.append(path)
                size += path.stat().st_size + 4096
            elif path.is_dir() and not (path / "journal.jsonl").exists():
                pending.append(path)
                size += 4096
            if size > MAX_FOLDER_BYTES:
                raise ConfigError(
                    f"{folder} holds more than the limit of {MAX_FOLDER_BYTES >> 20} MiB",
                    "put large inputs on the nodes and name them by a parameter",
                )
    return files


def digest(folder: Path) -> str:
    """Return what tells a workload's folder from an edited one."""
    total = hashlib.sha256()
    for path in folder_files(folder):
        total.update(f"{path.relative_to(folder)}\0".encode() + path.read_bytes())
    return total.hexdigest()[:16]


def members(folder: Path, settings: Settings, depth: int = 0) -> Iterator[tuple[Path, Settings]]:
    """Yield each workload that a folder stands for, with what its suites set."""
    if kind_of(folder) == "workload":
        yield folder, settings
        return
    if kind_of(folder) == "kernel":
        raise ConfigError(f"{folder.name} is a kernel, whose variants need a campaign of their own")
    if depth > MAX_SUITE_DEPTH:
        raise ConfigError(f"suites are nested more than {MAX_SUITE_DEPTH} deep in {folder}")
    for member in load_suite(folder).members:
        yield from members(find(member.name, folder), {**member.set, **settings}, depth + 1)


def distinct_runs(
    folders: Sequence[Path],
    lab: Lab,
    chosen: Mapping[str, Sequence[Scalar]],
    command: list[str],
    invocation: Invocation = PLAIN,
) -> list[PlannedRun]:
    """Return one repetition. `--set` wins over a suite, and a suite over the lab's defaults."""
    runs: dict[str, PlannedRun] = {}
    known = set(NODE_SETTINGS)
    placed: set[tuple[int, Scalar | None]] = set()
    listed = itertools.chain.from_iterable(members(folder, {}) for folder in folders)
    for folder, from_suite in listed:
        workload = load_workload(folder)
        names = [*workload.parameters, *NODE_SETTINGS]
        given = {**lab.workloads.get(workload.name, {}), **from_suite}
        if commands.takes_command(workload):
            on = chosen.get(f"{workload.name}.on") or chosen.get("on") or given.get("on")
            names += sorted(commands.sweepable(command, invocation) | _mpi_settings(on))
        known |= {prefix + name for name in names for prefix in ("", f"{workload.name}.")}
        for name in given:
            if name not in names:
                raise ConfigError(
                    f"{workload.name} has no parameter {name!r}", suggest(name, names)
                )
        for name in names:
            if values := chosen.get(f"{workload.name}.{name}", chosen.get(name)):
                given[name] = values
        for run in _sweeps(workload, source_of(folder), given, command, invocation):
            if commands.takes_command(workload):
                placed.add((run.program, run.parameters.get("on")))
            other = runs.get(run.label)
            if other and (other.program != run.program or _differ_by_paths(run, other)):
                labels = (f"{run.label} #{count}" for count in itertools.count(2))
                run = replace(run, label=next(label for label in labels if label not in runs))
            if runs.setdefault(run.label, run) != run:
                raise ConfigError(f"two different runs would both be labelled {run.label!r}")
            require_size(len(runs))
    for name in chosen:
        if name not in known:
            short = (key for key in known if ("." in key) == ("." in name))
            raise ConfigError(f"{option('set')}: unknown parameter {name!r}", suggest(name, short))
    for number, place in placed:
        require_ranks_measured(commands.programs_of(command, invocation)[number], place, lab)
    if not runs:
        raise ConfigError("these workloads and settings leave nothing to run")
    return list(runs.values())


def _mpi_settings(on: Scalar | Sequence[Scalar] | None) -> set[str]:
    """Return the settings that a command has because all its runs are MPI jobs."""
    return set(commands.MPI_SETTINGS) if on and _listed(on, "on") == ["mpi"] else set()


def _differ_by_paths(run: PlannedRun, other: PlannedRun) -> bool:
    """Return whether two runs differ in a path, of which their labels show only the end."""
    return run.source == other.source and any(
        "/" in spell(value) and value != other.parameters.get(name)
        for name, value in run.parameters.items()
    )


def _sweeps(
    workload: Workload, source: str, given: Settings, command: list[str], invocation: Invocation
) -> Iterator[PlannedRun]:
    """Yield a workload's runs: for each of the user's programs, if it takes them."""
    if not commands.takes_command(workload):
        yield from _sweep(workload, source, given, {})
        return
    if not command:
        example = remedies.command("campaign", source, options=[program(["./my-program"])])
        raise ConfigError(f"{source} has no program to run", f"name one, as in {example}")
    public = commands.programs_of(conceal(command)[0], invocation)
    for number, words in enumerate(public):
        true_words = commands.programs_of(command, invocation)[number]
        in_braces = commands.sweepable(true_words, invocation) | _mpi_settings(given.get("on"))
        in_braces -= set(workload.parameters)
        # What stands where a secret would, as in `--password {p}`, is filled with one.
        hidden = commands.names_in(conceal(true_words)[1])
        own = {name: given[name] for name in given if name in in_braces}
        axes = {name: typed(with_ranges(_listed(own[name], name))) for name in own}
        title = words[0] if invocation.shell else ""
        title = invocation.names[number] if number < len(invocation.names) else title
        others = {name: values for name, values in given.items() if name not in own}
        suffix = "" if title else f"_{Path(words[0]).name}"
        for run in _sweep(workload, source, others, axes, title, suffix, hidden):
            yield replace(run, program=number)


def _sweep(
    workload: Workload,
    source: str,
    given: Settings,
    command_axes: Mapping[str, list[Scalar]],
    title: str = "",
    ending: str = "",
    hidden: Collection[str] = (),
) -> Iterator[PlannedRun]:
    axes: dict[str, list[Scalar]] = {}
    for name in workload.parameters:
        parameter = workload.parameter(name)
        defaults = _listed(parameter.default, name)
        listed = _listed(given.get(name, defaults), name)
        listed = listed if isinstance(defaults[0], str) else with_ranges(listed)
        axes[name] = [like(defaults[0], value, name) for value in listed]
        in_parts = any(step.each == name for step in workload.phases)
        parts = axes[name]
        if in_parts:
            parts = [part for value in parts for part in str(value).split("+")]
        for part in parts:
            if parameter.choices and part not in parameter.choices:
                remedy = suggest(str(part), map(spell, parameter.choices))
                raise ConfigError(f"{workload.name}: {name} cannot be {part!r}", remedy)
    axes |= command_axes
    clocks_mhz: list[int | None] = [None]
    boosts: list[bool | None] = [None]
    if "freq" in given:
        clocks_mhz = [frequency_mhz(value) for value in _listed(given["freq"], "freq")]
    if "boost" in given:
        boosts = [bool(like(True, value, "boost")) for value in _listed(given["boost"], "boost")]
    # A workload's own parameter keeps its name, even if a knob has it too.
    knobs = {n: _listed(given[n], n) for n in KNOB_SETTINGS if n in given and n not in axes}
    if "freq" in given and "governor" in knobs:
        raise ConfigError("a pinned frequency takes the place of the governor", "set one of them")
    every: list[Sized] = [*axes.values(), *knobs.values(), clocks_mhz, boosts]
    require_size(math.prod(map(len, every)))
    processor = list(itertools.product(knob_sweep(knobs), clocks_mhz, boosts))
    dropping = [case for case in workload.cases if case.leave_out and case.leave_out not in given]
    rules = [expression(text, f"{workload.name}: a constraint") for text in workload.constraints]
    for values in itertools.product(*axes.values()):
        parameters = dict(zip(axes, values, strict=True))
        if any(holds(case.when, parameters) for case in dropping):
            continue
        if not all(evaluate(rule, parameters) for rule in rules):
            continue
        secrets = {n: v for n, v in parameters.items() if n in hidden or _is_secret(workload, n, v)}
        stand_ins = {name: f"{STAND_IN}{axes[name].index(v) + 1}" for name, v in secrets.items()}
        for name in workload.parameters:
            value = stand_ins.get(name, parameters[name])
            if value and (other := workload.parameter(name).replaces):
                parameters[other] = Path(spell(value)).stem
        label = _label(workload, parameters, stand_ins, axes, title) + ending
        for (knob_values, suffix), mhz, boost in processor:
            suffix += f"_{mhz}MHz" if mhz else ""
            suffix += "" if boost is None else "_boost" if boost else "_noboost"
            yield PlannedRun(
                source=source,
                label=label + suffix,
                parameters=parameters | stand_ins,
                secrets=secrets,
                freq_mhz=mhz,
                boost=boost,
                knobs=knob_values,
            )


def _listed(value: Scalar | Sequence[Scalar], name: str) -> list[Scalar]:
    values = [value] if isinstance(value, bool | int | float | str) else list(value)
    if not values:
        raise ConfigError(f"the parameter {name} has an empty list of values")
    return values


def _is_secret(workload: Workload, name: str, value: Scalar) -> bool:
    """Return whether a value is a secret, or holds one as `--token=X` does. A choice is none."""
    if name in workload.parameters and workload.parameter(name).choices:
        return False
    return is_secret(name, value) or bool(conceal([spell(value)])[1])


def _label(
    workload: Workload,
    parameters: dict[str, Scalar],
    stand_ins: dict[str, str],
    axes: Mapping[str, Sequence[Scalar]],
    title: str,
) -> str:
    """Name a run: by the user's `title`, or else as its workload does."""
    public = parameters | stand_ins
    label = fill(workload.label, public) if workload.label else workload.name
    shown = set(placeholders(workload.label))
    if title:
        own = commands.swept_values(workload, public)
        label, shown = commands.filled(title, own), commands.names_in([title]) & own.keys()
    for name, value in parameters.items():
        parameter = workload.parameter(name) if name in workload.parameters else None
        is_shown = ((parameter and parameter.replaces) or name) in shown
        if not is_shown and not (parameter and value == parameter.default):
            label += f"_{name}-{stand_ins.get(name) or _short(spell(value), axes[name])}"
    return label


def _short(text: str, axis: Sequence[Scalar]) -> str:
    """Return a value for a label: of a path, as much of its end as tells it from the others."""
    if "/" not in text:
        return text
    others = {name for other in map(spell, axis) if other != text for name in path_names(other)}
    names = path_names(text)
    return next((name for name in names if name not in others), names[-1])


def require_size(runs: int) -> None:
    """Raise if a plan would hold too many runs."""
    if runs > MAX_RUNS:
        raise ConfigError(
            f"the plan would hold {runs:,} runs, past the limit of {MAX_RUNS:,}",
            "give fewer values or repetitions",
        )


def schedule(
    runs: Sequence[PlannedRun], repeat: int, seed: int, *warmups: PlannedRun | None
) -> list[PlannedRun]:
    """Return all runs in order. Each repetition is shuffled, so a drift favours no workload."""
    require_size(len(runs) * repeat)
    shuffler = random.Random(seed)
    order = [(warmup, 0) for warmup in warmups if warmup]
    order += [(run, n + 1) for n in range(repeat) for run in shuffler.sample(runs, len(runs))]
    return [replace(run, repetition=number) for run, number in order]
