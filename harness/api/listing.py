"""What is bundled or installed: workloads, meter drivers, models and examples."""

import sys
import textwrap
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import overload

import msgspec

from harness.api.paths import PathName, as_path
from harness.core import suite
from harness.core.config import read_toml
from harness.core.files import PACKAGE, file_errors
from harness.core.progress import OnProgress, counter
from harness.core.remedies import command, in_full, setting
from harness.core.summary import Block, Brief, Detail, Items, Summarised, Table, next_step
from harness.core.workload import Parameter, load_workload, spell

KINDS = {
    "workload": "Workloads",
    "suite": "Suites of workloads",
    "kernel": "Kernels, whose variants can be tuned",
}


class ListedWorkload(msgspec.Struct, Summarised, frozen=True, omit_defaults=True):
    """A workload, suite or kernel."""

    name: str
    kind: str
    description: str
    parameters: dict[str, Parameter] | None = None
    """Given for a workload that was asked for by name."""

    def summary(self) -> Iterator[Block]:
        yield f"{self.name}: {self.description}"
        rows = []
        for name, parameter in (self.parameters or {}).items():
            default = parameter.default
            defaults = ",".join(map(spell, default if isinstance(default, list) else [default]))
            rows.append([name, defaults, ",".join(map(spell, parameter.choices)), parameter.help])
        yield Detail(Table("", ["parameter", "default", "choices", "meaning"], rows))
        yield Brief(Items("parameter", [_parameter_line(*row) for row in rows]))
        if rows:
            yield Brief(f"Those are the defaults; {setting('NAME', 'VALUE')} changes one.")

    def document(self) -> "ListedWorkload":
        return self


class ListedPlugin(msgspec.Struct, frozen=True):
    """A meter driver or a model."""

    name: str
    description: str


class Catalogue(msgspec.Struct, Summarised, frozen=True):
    """All that can be named in a command or a lab file."""

    workloads: list[ListedWorkload]
    drivers: list[ListedPlugin]
    models: list[ListedPlugin]
    examples: list[str]

    def summary(self) -> Iterator[Block]:
        workloads = [(each.name, each.kind, each.description) for each in self.workloads]
        yield Detail(Table("Workloads", ["name", "kind", "what it is"], workloads))
        for kind, title in KINDS.items():
            yield Brief(_names(title, [each.name for each in self.workloads if each.kind == kind]))
        for title, plugins in (("Meter drivers", self.drivers), ("Models", self.models)):
            rows = [(plugin.name, plugin.description) for plugin in plugins]
            yield Detail(Table(title, ["name", "what it is"], rows))
            yield Brief(_names(title, [plugin.name for plugin in plugins]))
        imports = (command("import", f"example:{name}") for name in self.examples)
        yield f"\nExamples of real watts: {', '.join(imports)}"
        parameters = f"{command('list', 'npb')} gives one workload's parameters."
        yield Brief(next_step(f"{in_full()} says what each is.", parameters))

    def document(self) -> "Catalogue":
        return self


def _parameter_line(name: str, default: str, choices: str, meaning: str) -> str:
    text = "; ".join(filter(None, [meaning, choices and f"one of {choices}"]))
    given = f"  {name}={default}"
    return textwrap.fill(f"{given:17} {text}", 79, subsequent_indent=" " * 18)


def _names(title: str, names: list[str]) -> str:
    lines = textwrap.wrap("  ".join(names), 76, break_on_hyphens=False)
    return "\n  ".join([title, *lines])


@overload
def catalogue(name: None = None, *, progress: OnProgress | None = None) -> Catalogue: ...
@overload
def catalogue(name: PathName, *, progress: OnProgress | None = None) -> ListedWorkload: ...
@file_errors()
def catalogue(
    name: PathName | None = None, *, progress: OnProgress | None = None
) -> Catalogue | ListedWorkload:
    """List workloads, meter drivers, models and examples; or one workload's parameters."""
    if not name:
        return Catalogue(
            [_listed(folder) for folder in suite.catalogue().values()],
            _plugins("harness.meters", progress),
            _plugins("harness.models", progress),
            sorted(folder.name for folder in (PACKAGE / "examples").iterdir() if folder.is_dir()),
        )
    if not isinstance(name, str):  # a path never stands for a bundled name
        name = str(as_path(name, "name").absolute())
    folder = suite.find(name)
    listed = _listed(folder)
    if listed.kind != "workload":
        return listed
    workload = load_workload(folder)
    parameters = {key: workload.parameter(key) for key in workload.parameters}
    return msgspec.structs.replace(listed, parameters=parameters)


def _listed(folder: Path) -> ListedWorkload:
    file = next(file for file in suite.KINDS if (folder / file).is_file())
    description = str(read_toml(folder / file).get("description", ""))
    return ListedWorkload(folder.name, suite.KINDS[file], description)


def _plugins(group: str, progress: OnProgress | None) -> list[ListedPlugin]:
    """Load each entry point of a group, for the first line of its docstring."""
    points = sorted(entry_points(group=group), key=lambda point: point.name)
    count = counter(progress, f"Loading {group}")
    found = []
    for point in points:
        plugin = point.load()
        text = plugin.__doc__ or sys.modules[plugin.__module__].__doc__ or ""
        found.append(ListedPlugin(point.name, text.strip().partition("\n")[0]))
        count(len(found), len(points))
    return found
