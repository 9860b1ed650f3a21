"""A workload is data: a folder with `workload.toml` and the sources that it needs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from harness.core.config import Record, Scalar, convert, read_toml
from harness.core.errors import ConfigError, suggest

WORKLOAD_FILE = "workload.toml"

Placeholders = Mapping[str, Scalar | list[str]]
When = dict[str, Scalar | list[Scalar]]
"""Holds if every named value is one of those given. `*` stands for anything but empty."""

PLACES = ("main", "others", "all", "mpi")
"""Where a step runs. `mpi` is one job whose ranks are spread over the nodes."""

_PLACEHOLDER = re.compile(r"\{\{|\}\}|(?<!\$)\{([A-Za-z_]\w*)\}")
_RATE = re.compile(r"(?i).*(/ ?([mµun]?s|sec(ond)?|min(ute)?|h(our)?|day)|flops|iops|fps|bps)")


class Parameter(Record, frozen=True, kw_only=True):
    default: Scalar | list[Scalar]
    """A list is swept. `--set` values take the type of the default."""
    choices: list[Scalar] = []
    help: str = ""
    replaces: str | None = None
    """Another parameter. Once this one names a file, that one becomes the file's short name."""
    counts: Literal["nodes", "threads"] | None = None
    """Its 0 stands for every node, or each core. A count of nodes leaves the others out."""


class Metric(Record, frozen=True, kw_only=True):
    pattern: str
    """Its first group is the value."""
    unit: str = ""
    scale: float = 1
    combine: Literal["mean", "sum", "last", "text"] = "mean"
    """How one round's matches become a value. `text` keeps the last as a fact, like a version."""
    across: Literal["mean", "sum"] | None = None
    """How the clients' values become that of the node that serves them, if they do."""
    partial: bool = False
    """It describes only part of the run, so the run's energy must not be divided by it."""
    optional: bool = False
    """The run counts even if the program does not print it."""
    decimal: Literal[".", ","] | None = None
    """The program's decimal mark, which tells what a number such as 1,234 means."""


class Step(Record, frozen=True, kw_only=True):
    run: list[str]
    on: str = "main"
    when: When = {}
    each: str | None = None
    """A parameter whose value, such as `ep+cg`, gives one step for each of its parts."""
    label: str = "run"
    needs: list[str] = []
    """Programs or files to look for beforehand, beside the first word of `run`."""
    env: dict[str, str] = {}
    cwd: str = "{work}"
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | str = 86400
    estimate_s: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | str = 0
    repeat: bool = False
    """Start it again until the meter has enough readings. Every round must prove success."""
    expect: str | None = None
    """The proof of success, looked for in stdout, stderr and `output`. Exit status 0 is too."""
    reject: str | None = None
    output: str | None = None
    """A file that the program writes its results to."""
    metrics: dict[str, Metric] = {}
    port: int | str | None = None
    """A service is ready once this TCP port answers on its node's address."""


class Case(Record, frozen=True, kw_only=True):
    """What follows from the parameters. Cases apply in order, and see what earlier ones set."""

    when: When = {}
    set: dict[str, Scalar | list[str]] = {}
    facts: dict[str, Scalar] = {}
    """Stored with the run, such as which implementation it was."""
    refuse: str | None = None
    leave_out: str | None = None
    """A parameter. Unless the user chose its values, these runs are dropped from its sweep."""
    main_only: bool = False
    """Leave the other nodes out of the run, and of `{nodes}` and `{ranks}`."""
    rank_rule: Literal["any", "power_of_two", "square", "grid"] | None = None


class Workload(Record, frozen=True, kw_only=True):
    name: str = ""
    description: str = ""
    label: str = ""
    """Such as `npb_{kernel}_{size}`. Parameters that it omits are added unless at their default."""
    needs: list[str] = []
    modules: list[str] = []
    """Environment modules to load for all its steps."""
    parameters: dict[str, Scalar | list[Scalar] | Parameter] = {}
    constraints: list[str] = []
    """Conditions on the parameters. A combination that breaks one is never run."""
    cases: list[Case] = msgspec.field(name="case", default_factory=list)
    builds: list[Step] = msgspec.field(name="build", default_factory=list)
    """Once on each node, whatever their `on`, before anything is measured."""
    setups: list[Step] = msgspec.field(name="setup", default_factory=list)
    """Before each run, unmeasured."""
    teardowns: list[Step] = msgspec.field(name="teardown", default_factory=list)
    """After each run that began its set-up, however it ended."""
    services: list[Step] = msgspec.field(name="service", default_factory=list)
    phases: list[Step] = msgspec.field(name="phase")

    def parameter(self, name: str) -> Parameter:
        """Return a parameter in its long form."""
        given = self.parameters[name]
        return given if isinstance(given, Parameter) else Parameter(default=given)


def load_workload(folder: Path) -> Workload:
    """Read and check a workload's folder."""
    path = folder / WORKLOAD_FILE
    workload = convert(read_toml(path), Workload, str(path))
    if not workload.phases:
        raise ConfigError(f"{path} has no [[phase]]")
    for name in workload.parameters:
        if (other := workload.parameter(name).replaces) and other not in workload.parameters:
            raise ConfigError(f"{path}: {name} replaces {other!r}, which is not a parameter")
    unmeasured = (*workload.builds, *workload.setups, *workload.teardowns, *workload.services)
    for step in (*unmeasured, *workload.phases):
        if not step.run:
            raise ConfigError(f"{path}: a step's `run` is empty", "give the program and arguments")
        if step.each and step.each not in workload.parameters:
            raise ConfigError(f"{path}: each = {step.each!r} is not a parameter")
        for key, pattern in (("expect", step.expect), ("reject", step.reject)):
            _check_pattern(f"{path}: `{key}`", pattern or "", groups=0)
        for name, metric in step.metrics.items():
            _check_pattern(f"{path}: the `pattern` of the metric {name}", metric.pattern, groups=1)
    return msgspec.structs.replace(workload, name=workload.name or folder.resolve().name)


def _check_pattern(where: str, pattern: str, *, groups: int) -> None:
    try:
        found = re.compile(pattern.encode()).groups
    except re.error as error:
        raise ConfigError(
            f"{where} is not a regular expression: {error}",
            "put a backslash before each ( ) [ ] * + or ? that stands for itself",
        ) from None
    if found < groups:
        raise ConfigError(
            f"{where} marks no value", "put the part that is the value in parentheses"
        )


def is_rate(unit: str) -> bool:
    """Return whether a metric in this unit is work over time, as in Mop/s, ns/day or GFLOPS."""
    return _RATE.fullmatch(unit) is not None


def holds(when: When, values: Placeholders) -> bool:
    """Return whether a `when` table holds for these values."""
    for name, wanted in when.items():
        if name not in values:
            raise ConfigError(f"`when` names the unknown value {name!r}", suggest(name, values))
        allowed = wanted if isinstance(wanted, list) else [wanted]
        if not (values[name] in allowed or ("*" in allowed and values[name])):
            return False
    return True


def placeholders(template: str) -> list[str]:
    """Return the names that a template has in braces."""
    return [name for name in _PLACEHOLDER.findall(template) if name]


def fill(template: str, values: Placeholders) -> str:
    """Replace each `{name}` once, so that a value is never read as a template itself."""

    def value(match: re.Match[str]) -> str:
        if (name := match[1]) is None:
            return match[0][0]
        if name not in values:
            raise ConfigError(
                f"{template!r} names the unknown value {name!r} (write a plain brace twice)",
                suggest(name, values),
            )
        found = values[name]
        return ",".join(found) if isinstance(found, list) else spell(found)

    return _PLACEHOLDER.sub(value, template)


def fill_arguments(templates: Sequence[str], values: Placeholders) -> list[str]:
    """Fill an argument list. A list that stands alone becomes several arguments."""
    arguments: list[str] = []
    for template in templates:
        whole = values.get(template[1:-1]) if _PLACEHOLDER.fullmatch(template) else None
        arguments += whole if isinstance(whole, list) else [fill(template, values)]
    return arguments


def spell(value: Scalar) -> str:
    """Return a value as a program gets it: `true`, `2` and not `2.0`."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
