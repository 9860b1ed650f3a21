"""A kernel: a folder with kernel.toml, a loop nest in C, and a recipe."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec

from harness.core.config import Record, convert, read_bounded, read_toml
from harness.core.errors import ConfigError, suggest
from harness.kernels.recipe import Recipe, read_recipe
from harness.kernels.space import Number, Point, VariantSpace

if TYPE_CHECKING:
    from harness.kernels.nest import Nest

MANIFEST = "kernel.toml"
FREQUENCY = "freq_mhz"
BUILT_IN = "harness"
MAX_TEXT_BYTES = 2**16

Identifier = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}\Z")]
ParameterValues = Annotated[list[Number], msgspec.Meta(min_length=1)]


class KernelFile(Record, frozen=True, kw_only=True):
    description: str = ""
    source: str
    recipe: str
    parameters: dict[Identifier, ParameterValues]
    constraints: list[str] = []
    constants: dict[Identifier, str | Number] = {}
    """Macros and scalar arguments of the source: a number, or the parameter that gives it."""
    dominant_diagonal: list[str] = []
    """Square matrices that must be safe to factor without pivoting."""
    flags: list[str] = msgspec.field(default_factory=lambda: ["-O3", "-march=native"])
    roundings: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 1000
    """How many units of rounding error a variant's result may be off."""
    starts: list[dict[str, Number]] = msgspec.field(name="start", default_factory=list)
    """Variants that a search tries first."""


@dataclass(frozen=True)
class Kernel:
    """A loop nest and its recipe, as text: a stored plan resumes with what it began with."""

    name: str
    manifest: KernelFile
    source: str
    script: str

    @property
    def description(self) -> str:
        return self.manifest.description

    @cached_property
    def recipe(self) -> Recipe:
        return read_recipe(self.script, self.manifest.recipe)

    @property
    def size_names(self) -> list[str]:
        """The parameters that change the problem, so that results across them do not compare."""
        return [
            name for name in self.manifest.parameters if name in self.manifest.constants.values()
        ]

    def space(self, axes: Mapping[str, Sequence[Number]] | None = None) -> VariantSpace:
        """Return the space with some axes replaced. An axis with no values is dropped."""
        merged = {**self.manifest.parameters, **(axes or {})}
        return VariantSpace(
            {k: values for k, values in merged.items() if values}, self.manifest.constraints
        )

    def problem(self, point: Point) -> tuple[tuple[str, Number], ...]:
        given = self.manifest.constants.items()
        return tuple((name, point[v] if isinstance(v, str) else v) for name, v in given)

    @cached_property
    def _nests(self) -> dict[object, "Nest"]:
        return {}

    def nest(self, point: Point) -> "Nest":
        from harness.kernels.source import read_nest

        if (problem := self.problem(point)) not in self._nests:
            where, function = self.manifest.source, self.recipe.procedure
            self._nests[problem] = read_nest(self.source, where, function, dict(problem))
        return self._nests[problem]

    def plain(self, point: Point) -> str:
        """Return the untransformed source at the point's size."""
        body = re.sub(r"(?m)^[ \t]*#[ \t]*define\b.*", "", self.source)
        return f"{self.nest(point).prelude}\n{body}\n"

    def variant(self, point: Point, generator: str = BUILT_IN) -> str:
        """Return the C of one variant. `generator` may name a site's CHiLL program."""
        from harness.kernels.chill import run_chill
        from harness.kernels.codegen import generate
        from harness.kernels.transform import transform

        nest, commands = self.nest(point), self.recipe.commands(point)
        if generator == BUILT_IN:
            code = generate(nest, transform(nest, commands))
        else:
            made = run_chill(generator, self.plain(point), nest.function, commands)
            code = f"{nest.prelude}\n{made}"
        return f"/* {nest.function}: {describe(point)} */\n{code}"

    def program(self, code: str, point: Point) -> str:
        """Return a variant or the plain source, with the entry that the driver calls."""
        nest = self.nest(point)
        read = {
            reference.name
            for piece in nest.pieces
            for (row, column), reference in piece.references()
            if column or piece.assignments[row].operator != "="
        }
        rows: list[str] = []
        arguments = []
        for array in nest.arguments:
            if isinstance(array, str):
                arguments.append(array)
                continue
            arguments.append(f"harness_data[{len(rows)}]")
            side = array.extents[0] if array.name in self.manifest.dominant_diagonal else 0
            written = array.name in nest.written
            count = " * ".join(f"{extent}L" for extent in array.extents)
            flags = f"{written:d}, {written and array.name in read:d}"
            rows.append(f'{{"{array.name}", {count}, sizeof({array.type}), {flags}, {side}}}')
        return (
            '#include "driver.h"\n#define main harness_unused_main\n'
            f"{code}\n"
            f"const struct harness_array harness_arrays[] = {{{', '.join(rows)}}};\n"
            f"const int harness_array_count = {len(rows)};\n"
            "void harness_call(void **harness_data)\n"
            f"{{ {nest.function}({', '.join(arguments)}); }}\n"
        )

    def require_square(self, point: Point) -> None:
        variables = self.nest(point).variables.values()
        square = [v.name for v in variables if len(v.extents) == 2 and len(set(v.extents)) == 1]
        for name in self.manifest.dominant_diagonal:
            if name not in square:
                raise ConfigError(
                    f"{self.name}: dominant_diagonal needs a square matrix, not {name!r}",
                    suggest(name, square),
                )


def describe(point: Point) -> str:
    """Spell a variant as `name=value name=value`."""
    return " ".join(f"{name}={value}" for name, value in point.items())


def driver_files() -> dict[str, str]:
    """Return the C files of the program that times a kernel, by name."""
    return {name: Path(__file__).with_name(name).read_text() for name in ("driver.c", "driver.h")}


def load_kernel(folder: Path) -> Kernel:
    """Read and check a kernel's folder."""
    path = folder / MANIFEST
    manifest = convert(read_toml(path), KernelFile, str(path))
    source, script = (_text(folder / name) for name in (manifest.source, manifest.recipe))
    kernel = Kernel(folder.resolve().name, manifest, source, script)
    given = [value for value in manifest.constants.values() if isinstance(value, str)]
    for name in [*given, *(name for start in manifest.starts for name in start)]:
        if name not in manifest.parameters:
            remedy = suggest(name, manifest.parameters)
            raise ConfigError(f"{path}: {name!r} is not a parameter", remedy)
    if idle := manifest.parameters.keys() - {FREQUENCY, *given, *kernel.recipe.names}:
        raise ConfigError(
            f"{path}: the parameter {min(idle)} would change nothing",
            f"use it in {manifest.recipe} or under [constants], or remove it",
        )
    return kernel


def _text(path: Path) -> str:
    data = read_bounded(path, MAX_TEXT_BYTES)
    return "\n".join(data.decode("utf-8-sig", errors="replace").splitlines())
