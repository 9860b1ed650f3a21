"""The C that chooses, at each call, between a variant's loops and the source's own."""

import itertools
import math

from harness.kernels.body import block, indented
from harness.kernels.nest import VARIANT, Nest, Variable

APART = """\
#define HARNESS_APART(x, x_bytes, y, y_bytes) \\
    ((__UINTPTR_TYPE__)(x) + (x_bytes) <= (__UINTPTR_TYPE__)(y) || \\
     (__UINTPTR_TYPE__)(y) + (y_bytes) <= (__UINTPTR_TYPE__)(x))"""


def dispatch(nest: Nest, *, has_static_buffers: bool) -> list[str]:
    """Return the body of the kernel's function.

    The transformations were proved for one size and for arrays that do not overlap. Any other
    call runs the source's loops, and so does one that finds the buffers in use by another thread.
    """
    around = nest.surroundings
    tests = [f"{name} == {value}" for name, value in around.assumed.items()] + _apart(nest)
    call = f"{VARIANT}{nest.function}({', '.join(around.argument_names)})"
    before, after = [], []
    if has_static_buffers:
        before = ["static char harness_busy;"]
        tests.append("!__atomic_test_and_set(&harness_busy, __ATOMIC_ACQUIRE)")
        after = ["__atomic_clear(&harness_busy, __ATOMIC_RELEASE);"]
    if around.is_void:
        variant = [f"{call};", *after]
    else:
        variant = [f"__auto_type harness_result = {call};", *after, "return harness_result;"]
    if not tests:
        return block("", variant)
    condition = "\n    && ".join(tests)
    lines = [*before, *f"if ({condition}) {{".splitlines(), *indented(variant), "}"]
    return block("", [*lines, *f"else {around.body}".splitlines()])


def _apart(nest: Nest) -> list[str]:
    """Return a test for each argument and other array of which one is written."""
    used = [found for name, found in nest.variables.items() if name in nest.results | nest.read]
    arguments = [found for found in used if found.storage in ("argument", "rows")]
    pairs = [
        *itertools.combinations(arguments, 2),
        *itertools.product(arguments, (found for found in used if found.is_global)),
    ]
    return [
        f"HARNESS_APART({_memory(one)}, {_memory(other)})"
        for one, other in pairs
        if {one.name, other.name} & nest.results
    ]


def _memory(found: Variable) -> str:
    """Spell a variable's address and its size. Of `double **a`, that is the table of rows."""
    if found.storage == "rows":
        return f"{found.name}, {found.extents[0]} * sizeof(void *)"
    address = f"&{found.name}" if found.is_global else found.name
    return f"{address}, {math.prod(found.extents)} * sizeof({found.type})"
