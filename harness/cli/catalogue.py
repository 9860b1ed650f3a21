"""`harness list`."""

import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import click

from harness.cli.output import emit, json_option, say, table
from harness.core.config import read_toml
from harness.core.files import PACKAGE
from harness.core.suite import KINDS, catalogue, find, kind_of
from harness.core.workload import load_workload, spell


@click.command()
@click.argument("name", required=False)
@json_option
def list_command(name: str | None) -> None:
    """List workloads, meter drivers, models and examples; or one workload's parameters."""
    if name:
        emit(_describe(find(name)))
        return
    workloads = [_entry(folder) for folder in catalogue().values()]
    table(["name", "kind", "what it is"], [list(w.values()) for w in workloads], "Workloads")
    document: dict[str, Any] = {"workloads": workloads}
    for key, group in (("drivers", "harness.meters"), ("models", "harness.models")):
        points = sorted(entry_points(group=group), key=lambda point: point.name)
        rows = [(point.name, _summary(point.load())) for point in points]
        table(["name", "what it is"], rows, key.capitalize())
        document[key] = [{"name": name, "description": text} for name, text in rows]
    examples = sorted(folder.name for folder in (PACKAGE / "examples").iterdir() if folder.is_dir())
    say("\nExamples of real watts: " + ", ".join(f"`harness import example:{e}`" for e in examples))
    emit(document | {"examples": examples})


def _summary(plugin: type) -> str:
    text = plugin.__doc__ or sys.modules[plugin.__module__].__doc__ or ""
    return text.strip().partition("\n")[0]


def _entry(folder: Path) -> dict[str, Any]:
    file = next(file for file, kind in KINDS.items() if kind == kind_of(folder))
    description = read_toml(folder / file).get("description", "")
    return {"name": folder.name, "kind": kind_of(folder), "description": description}


def _describe(folder: Path) -> dict[str, Any]:
    entry = _entry(folder)
    say(f"{entry['name']}: {entry['description']}")
    if entry["kind"] != "workload":
        return entry
    workload = load_workload(folder)
    parameters = {name: workload.parameter(name) for name in workload.parameters}
    rows = []
    for name, parameter in parameters.items():
        defaults = parameter.default if isinstance(parameter.default, list) else [parameter.default]
        values = (",".join(map(spell, listed)) for listed in (defaults, parameter.choices))
        rows.append([name, *values, parameter.help])
    table(["parameter", "default", "choices", "meaning"], rows)
    return entry | {"parameters": parameters}
