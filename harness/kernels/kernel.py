"""A kernel: a folder with kernel.toml, a loop nest in C, and a recipe."""

import hashlib
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec

from harness.core.config import Record, Scalar, convert, read_toml
from harness.core.errors import ConfigError, suggest
from harness.kernels.headers import read_text, with_local_headers
from harness.kernels.recipe import TRANSFORMATIONS, Recipe, read_recipe
from harness.kernels.space import Number, Point, VariantSpace

if TYPE_CHECKING:
    from harness.kernels.nest import Nest

MANIFEST = "kernel.toml"
FREQUENCY = "freq_mhz"
BUILT_IN = "harness"
FLAGS, THREADS = "flags", "threads"
REORDERING_FLAGS = {"-ffast-math", "-Ofast", "-fassociative-math", "-funsafe-math-optimizations"}
# The linker drops the source's own main, and with it the need for what only that calls.
LINK = ["-ffunction-sections", "-Wl,--gc-sections", "-lm"]
SANITISERS: tuple[list[str], ...] = (
    ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"],  # needs no library
    [],
)
"""From the most thorough down."""

Identifier = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}\Z",
        description="a name as in C, of up to 64 letters, digits and _",
    ),
]
ParameterValue = Number | str | list[Annotated[int, msgspec.Meta(ge=0)]]
ParameterValues = Annotated[list[ParameterValue], msgspec.Meta(min_length=1)]


class KernelFile(Record, frozen=True, kw_only=True):
    description: str = ""
    source: str
    recipe: str = ""
    function: str | None = None
    include: list[str] = []
    """Folders of headers."""
    parameters: dict[Identifier, ParameterValues] = {}
    sizes: list[str] | None = None
    """The parameters that change the problem, where that should not be worked out."""
    inputs: dict[Identifier, tuple[float, float] | str] = {}
    """For an array, the range of its values or a file of them."""
    reorder_sums: bool = False
    constraints: list[str] = []
    constants: dict[Identifier, str | Number] = {}
    """Macros, scalar arguments and global scalars: a number, or the parameter that gives it."""
    dominant_diagonal: list[str] = []
    """Square matrices that must be safe to factor without pivoting."""
    flags: list[str] = msgspec.field(default_factory=lambda: ["-O3", "-march=native"])
    roundings: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 1000
    """How many units of rounding error a variant's result may be off."""
    starts: list[dict[str, ParameterValue]] = msgspec.field(name="start", default_factory=list)
    """Variants that a search tries first."""


@dataclass(frozen=True)
class Kernel:
    """A loop nest and its recipe, as text: a stored plan resumes with what it began with."""

    name: str
    manifest: KernelFile
    source: str
    """With its local headers in it."""
    script: str
    format: int = 1
    """In 1, the target of `+=` is one reference. From 2 on it is two, as in CHiLL."""
    digests: dict[str, str] = field(default_factory=dict)
    """Of the files of input, which are too large to be stored."""

    @property
    def description(self) -> str:
        return self.manifest.description

    @cached_property
    def recipe(self) -> Recipe:
        return read_recipe(self.script, self.manifest.recipe)

    @cached_property
    def parameters(self) -> dict[str, list[Scalar]]:
        return {name: list(map(_scalar, v)) for name, v in self.manifest.parameters.items()}

    @property
    def starts(self) -> list[Point]:
        return [{name: _scalar(v) for name, v in start.items()} for start in self.manifest.starts]

    def size_names(self, axes: Mapping[str, Sequence[Scalar]] | None = None) -> list[str]:
        """Return the parameters that change the problem, so that their results do not compare.

        One that has a single value counts as such.
        """
        from harness.kernels.knobs import same_work

        if self.manifest.sizes is not None:
            return self.manifest.sizes
        given = {**self.parameters, **(axes or {})}
        base, names = {name: values[0] for name, values in given.items() if values}, []
        for name in (n for n in self.parameters if n in self.manifest.constants.values()):
            values = list(dict.fromkeys([*given[name], *self.parameters[name]]))
            try:
                others = (self.nest(base | {name: value}) for value in values[1:])
                if not values[1:] or not all(same_work(self.nest(base), o) for o in others):
                    names.append(name)
            except ConfigError:
                names.append(name)
        return names

    def space(self, axes: Mapping[str, Sequence[Scalar]] | None = None) -> VariantSpace:
        """Return the space with some axes replaced. An axis with no values is dropped."""
        merged = {**self.parameters, **(axes or {})}
        return VariantSpace(
            {k: values for k, values in merged.items() if values}, self.manifest.constraints
        )

    def problem(self, point: Point) -> tuple[tuple[str, Scalar], ...]:
        """Return the constants. A parameter that the point lacks has its first value."""
        return tuple(
            (name, point.get(v, self.parameters[v][0]) if isinstance(v, str) else v)
            for name, v in self.manifest.constants.items()
        )

    def with_flags(self, flags: list[str]) -> "Kernel":
        """Return the kernel with other flags for the preprocessor and the compiler."""
        return replace(self, manifest=msgspec.structs.replace(self.manifest, flags=flags))

    def constrained(self, more: Sequence[str]) -> "Kernel":
        """Return the kernel with further constraints."""
        constraints = [*self.manifest.constraints, *more]
        return replace(
            self, manifest=msgspec.structs.replace(self.manifest, constraints=constraints)
        )

    def flags(self, point: Point) -> list[str]:
        """Return the compiler's flags for a variant."""
        try:
            flags = [*self.manifest.flags, *shlex.split(str(point.get(FLAGS, "")))]
        except ValueError as error:
            raise ConfigError(f"flags = {point[FLAGS]!r} cannot be read: {error}") from None
        is_threaded = self.recipe.uses("omp_for") or THREADS in self.parameters
        return [*flags, "-fopenmp"] if is_threaded and "-fopenmp" not in flags else flags

    @cached_property
    def _nests(self) -> dict[object, "Nest"]:
        return {}

    def nest(self, point: Point) -> "Nest":
        from harness.kernels.source import read_nest

        manifest, problem, flags = self.manifest, self.problem(point), self.flags(point)
        if (key := (problem, *flags)) not in self._nests:
            function = manifest.function or self.recipe.procedure
            nest = read_nest(self.source, manifest.source, function, dict(problem), flags)
            reorders = manifest.reorder_sums or bool(REORDERING_FLAGS.intersection(flags))
            self._nests[key] = replace(nest, reorders_sums=reorders)
        return self._nests[key]

    def plain(self, point: Point) -> str:
        """Return the user's own source, after the point's constants."""
        from harness.kernels.entry import macro_lines, with_body
        from harness.kernels.preprocess import without_defaults

        around = (nest := self.nest(point)).surroundings
        if around.exposes_locals:
            return with_body(nest, around.body)
        return f"{macro_lines(around.macros)}\n{without_defaults(self.source, around.macros)}\n"

    def variant(self, point: Point, generator: str = BUILT_IN) -> str:
        """Return the C of one variant. `generator` may name a site's CHiLL program."""
        from harness.kernels.chill import run_chill
        from harness.kernels.codegen import generate
        from harness.kernels.entry import macro_lines
        from harness.kernels.transform import transform

        nest, commands = self.nest(point), self.recipe.commands(point)
        if generator != BUILT_IN:
            made = run_chill(generator, self.plain(point), nest.function, commands)
            headers = [line for line in nest.surroundings.before.splitlines() if "#include" in line]
            code = "\n".join([*headers, macro_lines(nest.surroundings.macros), made])
        else:
            pieces = transform(nest, commands, numbers_updates_twice=self.format > 1)
            if self.recipe.uses(*TRANSFORMATIONS):
                code = generate(nest, pieces)
            else:
                code = self.plain(point)
        return f"/* {nest.function}: {describe(point).replace('*/', '* /')} */\n{code}"

    def program(self, code: str, point: Point) -> str:
        """Return a variant or the plain source, with the entry that the driver calls."""
        from harness.kernels.entry import program

        manifest = self.manifest
        return program(self.nest(point), code, manifest.dominant_diagonal, manifest.inputs)

    def input_files(self, point: Point) -> dict[str, bytes]:
        """Return the user's data, by the names under which the driver reads it."""
        from harness.kernels.inputs import array_bytes

        files = {}
        for name, path in self.manifest.inputs.items():
            if isinstance(path, str):
                if _digest(Path(path)) != self.digests[name]:
                    raise ConfigError(f"{path} has changed", "change it back, or start anew")
                files[f"input_{name}"] = array_bytes(Path(path), self.nest(point).variables[name])
        return files


def _scalar(value: ParameterValue) -> Scalar:
    """Return a list of levels as text, such as `2-1-3`."""
    return "-".join(map(str, value)) if isinstance(value, list) else value


def _digest(path: Path) -> str:
    if not path.is_file():
        raise ConfigError(f"the input {path} is not a file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
    headers = [*manifest.include, *(f[2:] for f in manifest.flags if f.startswith("-I") and f[2:])]
    source = with_local_headers(folder / manifest.source, [folder / name for name in headers])
    script = read_text(folder / manifest.recipe) if manifest.recipe else ""
    files = {k: (folder / v).resolve() for k, v in manifest.inputs.items() if isinstance(v, str)}
    for name, span in manifest.inputs.items():
        if isinstance(span, tuple) and not -math.inf < span[0] < span[1] < math.inf:
            raise ConfigError(f"{path}: the range of {name} must rise, as in [0, 1]")
    inputs = manifest.inputs | {name: str(file) for name, file in files.items()}
    manifest = msgspec.structs.replace(manifest, inputs=inputs)
    digests = {name: _digest(file) for name, file in files.items()}
    kernel = Kernel(folder.resolve().name, manifest, source, script, 2, digests)
    given = [value for value in manifest.constants.values() if isinstance(value, str)]
    for name in [
        *given,
        *(manifest.sizes or []),
        *(name for start in manifest.starts for name in start),
    ]:
        if name not in manifest.parameters:
            remedy = suggest(name, manifest.parameters)
            raise ConfigError(f"{path}: {name!r} is not a parameter", remedy)
    flags = [*manifest.flags, *map(str, manifest.parameters.get(FLAGS, []))]
    words = set(re.findall(r"[A-Za-z_]\w*", " ".join([source, *flags])))
    for name in manifest.constants:
        # A misspelt size would leave the source's own in force. The system's headers read the rest.
        if name not in words and name != "NDEBUG" and not name.startswith("_"):
            raise ConfigError(
                f"{path}: {manifest.source} does not use the constant {name}",
                "check its spelling, or remove it",
            )
    for name in (FREQUENCY, THREADS):
        convert(manifest.parameters.get(name, []), list[Number], f"{path}: {name}")
    if idle := manifest.parameters.keys() - {
        FREQUENCY,
        FLAGS,
        THREADS,
        *given,
        *kernel.recipe.names,
    }:
        raise ConfigError(
            f"{path}: the parameter {min(idle)} would change nothing",
            f"use it in {manifest.recipe or 'a recipe'} or under [constants], or remove it",
        )
    return kernel
