"""Rules for the source that import-linter's contracts cannot state."""

import ast
import graphlib
import tomllib
from collections import Counter

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from harness.cli.main import COMMANDS
from tests.support import ROOT


@pytest.fixture(scope="module")
def imports():
    """Return what each module imports, also inside functions and for types alone."""
    graph = grimp.build_graph("harness", cache_dir=None)
    return {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}


def trees(folder):
    return {file: ast.parse(file.read_text()) for file in (ROOT / folder).rglob("*.py")}


def test_no_files_import_each_other_in_a_cycle(imports):
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("harness.core.errors") < order.index("harness.cli.main")


def test_no_module_imports_a_command(imports):
    commands = {f"harness.cli.{module}" for module, _ in COMMANDS.values()}
    assert {name: found & commands for name, found in imports.items() if found & commands} == {}


def test_no_two_public_types_share_a_name():
    names = Counter(
        node.name
        for tree in trees("harness").values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_tests_do_not_import_benchmarks():
    importing = [
        file.name
        for file, tree in trees("tests").items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom) and " benchmarks" in ast.unparse(node)
    ]
    assert importing == []


def test_ci_installs_each_declared_minimum():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    minimums = {
        wanted.name: Version(bound.version)
        for wanted in (Requirement(text) for texts in lists for text in texts)
        for bound in wanted.specifier
        if bound.operator == ">=" and (not wanted.marker or wanted.marker.evaluate())
    }
    pins = dict(
        line.split("==") for line in (ROOT / "requirements-oldest.lock").read_text().split()
    )
    assert {name: Version(pins.get(name, "0")) for name in minimums} == minimums, "run `make lock`"
