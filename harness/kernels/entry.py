"""The C around a kernel's function: its macros, and the entry that the driver calls."""

import math
from collections.abc import Collection, Mapping

from harness.core.config import Scalar
from harness.core.errors import ConfigError, suggest
from harness.kernels.nest import Nest, Variable
from harness.kernels.preprocess import spelt
from harness.kernels.syntax import FLOATING

RETURNED = "the returned value"


def macro_lines(macros: Mapping[str, Scalar]) -> str:
    """Define the constants, and refuse to compile with other sizes."""
    lines = []
    for name, value in macros.items():
        if type(value) is int:
            lines += [f"#if defined({name}) && {name} != {value}"]
            lines += [f'#error "this variant is for {name} = {value} only"', "#endif"]
        lines += [f"#undef {name}", f"#define {name} {spelt(value)}"]
    return "\n".join(lines)


def with_body(nest: Nest, body: str, helpers: str = "") -> str:
    """Return the preprocessed source, with another body for the kernel's function."""
    around = nest.surroundings
    function = f"{around.signature}\n{body}"
    parts = [macro_lines(around.macros), around.before, helpers, function, around.after]
    return "\n\n".join(filter(None, parts)) + "\n"


def driven_variables(nest: Nest) -> list[Variable]:
    """Return what the driver fills or checks, in the order of its table."""
    arrays = [found for found in nest.arguments if isinstance(found, Variable)]
    used = nest.results | nest.read
    arrays += [
        found
        for found in nest.variables.values()
        if found.name in (used if found.storage == "global" else nest.results) and found.is_global
    ]
    return arrays + ([Variable(RETURNED, nest.returned, (), "local")] if nest.returned else [])


def program(
    nest: Nest,
    code: str,
    dominant: Collection[str],
    inputs: Mapping[str, tuple[float, float] | str],
) -> str:
    """Return a variant or the plain source, with the table and the call that the driver needs."""
    arrays = driven_variables(nest)
    square = [v.name for v in arrays if len(v.extents) == 2 and len(set(v.extents)) == 1]
    for name in set(dominant) - set(square):
        raise ConfigError(
            f"dominant_diagonal needs a square matrix, not {name!r}", suggest(name, square)
        )
    filled = [found.name for found in arrays if found.storage not in ("preset", "local")]
    for name in inputs.keys() - set(filled):
        raise ConfigError(f"[inputs] has {name}, which is no input", suggest(name, filled))
    rows, setup, passed = [], [], {}
    for at, found in enumerate(arrays):
        written = found.name in nest.results or found.name == RETURNED
        low, high = given if isinstance(given := inputs.get(found.name), tuple) else (0, 0)
        fields = [
            f'"{found.name}", {math.prod(found.extents)}L, sizeof({found.type})',
            f"HARNESS_{_kind(found)}, {written:d}, {written and found.name in nest.read:d}",
            f"{found.extents[0] if found.name in square else 0}, {found.name in dominant:d}",
            f"{low!r}, {high!r}, {isinstance(given, str):d}",
            f"{f'(void *)&{found.name}' if found.is_global else 0}, {found.storage == 'preset':d}",
        ]
        rows.append(f"    {{{', '.join(fields)}}},")
        passed[found.name] = data = f"harness_data[{at}]"
        if found.storage == "rows":
            lines, passed[found.name] = _row_tables(found, data)
            setup += lines
    arguments = (each if isinstance(each, str) else passed[each.name] for each in nest.arguments)
    result = f"*({nest.returned} *){passed[RETURNED]} = " if nest.returned else ""
    return "\n".join(
        [
            '#include "driver.h"\n#define main harness_unused_main',
            code,
            f"extern __typeof__({nest.function}) {nest.function};",
            "const struct harness_array harness_arrays[] = {",
            *rows,
            f"}};\nconst int harness_array_count = {len(rows)};",
            "void harness_call(void **harness_data)\n{",
            *setup,
            *(f"    {name} = {spelt(value)};" for name, value in nest.global_values.items()),
            f"    {result}{nest.function}({', '.join(arguments)});\n}}\n",
        ]
    )


def _kind(found: Variable) -> str:
    if found.type in FLOATING:
        return "FLOATING"
    return "TRUTH" if found.type == "_Bool" else "INTEGER"


def _row_tables(found: Variable, data: str) -> tuple[list[str], str]:
    """Return C that builds an array's tables of pointers once, and the outermost table."""
    lines, inner = [], f"({found.type} *){data}"
    for depth in range(len(found.extents) - 1, 0, -1):
        table, count = f"harness_{found.name}_{depth}", math.prod(found.extents[:depth])
        lines += [
            f"    static {found.type} {'*' * (len(found.extents) - depth)}{table}[{count}];",
            f"    if (!{table}[0])",
            f"        for (long harness_at = 0; harness_at < {count}; harness_at++)",
            f"            {table}[harness_at] = {inner} + harness_at * {found.extents[depth]};",
        ]
        inner = table
    return lines, f"(void *){inner}"
