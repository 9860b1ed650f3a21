"""From names and settings to a stored, seeded list of runs."""

import hashlib
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from harness.campaign.settings import PROCESSOR_SETTINGS, frequency_mhz, like
from harness.core import remedies
from harness.core.config import Scalar
from harness.core.errors import ConfigError, suggest
from harness.core.lab import Lab
from harness.core.plan import Plan, PlannedRun
from harness.core.redaction import STAND_IN, conceal, is_secret
from harness.core.remedies import option, program
from harness.core.suite import find, is_bundled, kind_of, load_suite
from harness.core.workload import Workload, fill, holds, load_workload, placeholders, spell

MAX_RUNS = 100_000
MAX_SUITE_DEPTH = 8
MAX_FOLDER_BYTES = 256 * 2**20
COMMAND = "--"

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
    folders: Sequence[Path], lab: Lab, chosen: Mapping[str, Sequence[Scalar]], command: list[str]
) -> list[PlannedRun]:
    """Return one repetition. `--set` wins over a suite, and a suite over the lab's defaults."""
    runs: dict[str, PlannedRun] = {}
    known = set(PROCESSOR_SETTINGS)
    listed = itertools.chain.from_iterable(members(folder, {}) for folder in folders)
    for folder, from_suite in listed:
        workload = load_workload(folder)
        names = [*workload.parameters, *PROCESSOR_SETTINGS]
        known |= {prefix + name for name in names for prefix in ("", f"{workload.name}.")}
        given = {**lab.workloads.get(workload.name, {}), **from_suite}
        for name in given:
            if name not in names:
                raise ConfigError(
                    f"{workload.name} has no parameter {name!r}", suggest(name, names)
                )
        for name in names:
            if values := chosen.get(f"{workload.name}.{name}", chosen.get(name)):
                given[name] = values
        for run in _sweep(workload, source_of(folder), given, command):
            if runs.setdefault(run.label, run) != run:
                raise ConfigError(f"two different runs would both be labelled {run.label!r}")
            require_size(len(runs))
    for name in chosen:
        if name not in known:
            short = (key for key in known if ("." in key) == ("." in name))
            raise ConfigError(f"{option('set')}: unknown parameter {name!r}", suggest(name, short))
    if not runs:
        raise ConfigError("these workloads and settings leave nothing to run")
    return list(runs.values())


def _sweep(
    workload: Workload, source: str, given: Settings, command: list[str]
) -> Iterator[PlannedRun]:
    axes: dict[str, list[Scalar]] = {}
    for name in workload.parameters:
        parameter = workload.parameter(name)
        defaults = _listed(parameter.default, name)
        axes[name] = [like(defaults[0], v, name) for v in _listed(given.get(name, defaults), name)]
        in_parts = any(step.each == name for step in workload.phases)
        parts = axes[name]
        if in_parts:
            parts = [part for value in parts for part in str(value).split("+")]
        for part in parts:
            if parameter.choices and part not in parameter.choices:
                remedy = suggest(str(part), map(spell, parameter.choices))
                raise ConfigError(f"{workload.name}: {name} cannot be {part!r}", remedy)
    clocks_mhz: list[int | None] = [None]
    boosts: list[bool | None] = [None]
    if "freq" in given:
        clocks_mhz = [frequency_mhz(value) for value in _listed(given["freq"], "freq")]
    if "boost" in given:
        boosts = [bool(like(True, value, "boost")) for value in _listed(given["boost"], "boost")]
    processor = list(itertools.product(clocks_mhz, boosts))
    require_size(math.prod(map(len, axes.values())) * len(processor))
    takes_command = any("{command}" in step.run for step in workload.phases)
    if takes_command and not command:
        example = remedies.command("campaign", source, options=[program(["./my-program"])])
        raise ConfigError(f"{source} has no program to run", f"name one, as in {example}")
    dropping = [case for case in workload.cases if case.leave_out and case.leave_out not in given]
    for values in itertools.product(*axes.values()):
        parameters = dict(zip(axes, values, strict=True))
        if any(holds(case.when, parameters) for case in dropping):
            continue
        secrets = {n: v for n, v in parameters.items() if _is_secret(workload, n, v)}
        stand_ins = {name: f"{STAND_IN}{axes[name].index(v) + 1}" for name, v in secrets.items()}
        for name, value in (parameters | stand_ins).items():
            if value and (other := workload.parameter(name).replaces):
                parameters[other] = Path(spell(value)).stem
        label = _label(workload, parameters, stand_ins)
        label += f"_{Path(command[0]).name}" if takes_command else ""
        for mhz, boost in processor:
            suffix = f"_{mhz}MHz" if mhz else ""
            suffix += "" if boost is None else "_boost" if boost else "_noboost"
            yield PlannedRun(
                source=source,
                label=label + suffix,
                parameters=parameters | stand_ins,
                secrets=secrets,
                freq_mhz=mhz,
                boost=boost,
            )


def _listed(value: Scalar | Sequence[Scalar], name: str) -> list[Scalar]:
    values = [value] if isinstance(value, bool | int | float | str) else list(value)
    if not values:
        raise ConfigError(f"the parameter {name} has an empty list of values")
    return values


def _is_secret(workload: Workload, name: str, value: Scalar) -> bool:
    """Return whether a value is a secret, or holds one as `--token=X` does. A choice is none."""
    if workload.parameter(name).choices:
        return False
    return is_secret(name, value) or bool(conceal([spell(value)])[1])


def _label(workload: Workload, parameters: dict[str, Scalar], stand_ins: dict[str, str]) -> str:
    label = fill(workload.label, parameters | stand_ins) if workload.label else workload.name
    for name, value in parameters.items():
        parameter = workload.parameter(name)
        shown = (parameter.replaces or name) in placeholders(workload.label)
        if not shown and value != parameter.default:
            text = stand_ins.get(name) or spell(value)
            if "/" in text:  # a site's path has no place in a label, but must tell runs apart
                text = hashlib.sha256(text.encode()).hexdigest()[:6]
            label += f"_{name}-{text}"
    return label


def require_size(runs: int) -> None:
    """Raise if a plan would hold too many runs."""
    if runs > MAX_RUNS:
        raise ConfigError(
            f"the plan would hold {runs:,} runs, past the limit of {MAX_RUNS:,}",
            "give fewer values or repetitions",
        )


def schedule(
    runs: Sequence[PlannedRun], repeat: int, seed: int, warmup: PlannedRun | None
) -> list[PlannedRun]:
    """Return all runs in order. Each repetition is shuffled, so a drift favours no workload."""
    require_size(len(runs) * repeat)
    shuffler = random.Random(seed)
    order = [(warmup, 0)] if warmup else []
    order += [(run, n + 1) for n in range(repeat) for run in shuffler.sample(runs, len(runs))]
    return [replace(run, repetition=number) for run, number in order]
