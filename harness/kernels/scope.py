"""The names that a kernel's function can see, and the elements that it reaches through them."""

import math
from collections.abc import Mapping
from dataclasses import replace

from pycparser import c_ast

from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.kernels.affine import Affine, compare, number, polyhedron, variable
from harness.kernels.integers import Cases, Integer, Integers
from harness.kernels.nest import Access, Storage, Variable
from harness.kernels.syntax import (
    ELEMENT_BYTES,
    SyntaxNode,
    c_text,
    is_static,
    mentioned,
    refuse,
    type_named,
    walk,
)

MAX_ARRAY_BYTES = 2**36
UNKNOWN = 0
"""A pointer's extent, until its accesses are known."""

_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p pow fabs fmin fmax fma fmod fdim hypot sin
cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc floor ceil round trunc rint
lround copysign tgamma isnan isinf_sign isfinite inf huge_val"""
MATH = {
    prefix + name + suffix
    for name in [*_MATH.split(), "abs", "labs", "llabs"]
    for prefix in ("", "__builtin_")
    for suffix in ("", "f", "l")
}


class Scope:
    """It begins with what the file declares."""

    def __init__(self, file: SyntaxNode, macros: Mapping[str, Scalar], words: set[str]) -> None:
        self.macros, self.words = macros, words
        self.functions = {n.decl.name: n for n in file.ext if isinstance(n, c_ast.FuncDef)}
        self.typedefs: dict[str, SyntaxNode] = {}
        self.variables: dict[str, Variable] = {}
        self.visible: dict[str, Variable | None] = {}
        """By the name in the source. None is of a type that loops cannot use."""
        self.pointers: dict[str, Access] = {}
        """For each pointer that a loop declares, the element at which it points."""
        self.constant: set[str] = set()
        self.indices: set[str] = set()
        """Those of the loops around this place."""
        self.integers = Integers({}, self.functions, self.type_of)
        self._depths: dict[str, int] = {}
        self._reached: list[tuple[SyntaxNode, Access, list[str], Cases]] = []
        for name, value in macros.items():
            if type(value) is int:
                self.size(name, value, "int" if abs(value) < 2**31 else "long")
        for node in file.ext:
            if isinstance(node, c_ast.Decl | c_ast.Typedef):
                self.declare(node, "global" if getattr(node, "init", None) is None else "preset")

    def size(self, name: str, value: int, kind: str) -> None:
        self.integers.sizes[f"size_{name}"] = number(value)
        self.integers.known[name] = Integer([(variable(f"size_{name}"),)], kind)

    def type_of(self, node: SyntaxNode) -> str | None:
        """Return the arithmetic type that a declaration or a cast names."""
        kind, levels = self._shape(node.type)
        return None if levels else kind

    def _shape(self, node: SyntaxNode) -> tuple[str | None, list[SyntaxNode]]:
        """Return the type of the elements, and the arrays and pointers on the way to them."""
        if isinstance(node, c_ast.ArrayDecl | c_ast.PtrDecl):
            kind, levels = self._shape(node.type)
            return kind, [node, *levels]
        match node:
            case c_ast.TypeDecl(type=c_ast.IdentifierType(names=words)):
                if words[0] in self.typedefs:
                    return self._shape(self.typedefs[words[0]])
                return type_named(words), []
        return None, []

    def declare(self, node: SyntaxNode, storage: Storage) -> Variable | None:
        """Make a name visible. Return its variable, if loops can use it."""
        for listed in (part for part in walk(node.type) if isinstance(part, c_ast.EnumeratorList)):
            value = -1
            for each in listed.enumerators:
                value = self.integers.concrete(each.value) if each.value else value + 1
                self.integers.known[each.name] = Integer([(number(value),)], "int")
                self.constant.add(each.name)
                self.visible.pop(each.name, None)
        if isinstance(node, c_ast.Typedef):
            if c_text(node.type) != node.name:
                self.typedefs[node.name] = node.type
            return None
        self.visible[node.name] = None
        self.pointers.pop(node.name, None)
        self.constant.discard(node.name)
        kind, levels = self._shape(node.type)
        is_pointer = [isinstance(each, c_ast.PtrDecl) or each.dim is None for each in levels]
        if not kind or (
            storage != "argument" and any(isinstance(e, c_ast.PtrDecl) for e in levels)
        ):
            self.integers.forget([node.name])
            return None
        if any(is_pointer[1:]):
            if not all(isinstance(each, c_ast.PtrDecl) for each in levels[1:]):
                return None
            storage = "rows"
        extents = [
            UNKNOWN if unknown else max(-1, self.integers.concrete(each.dim) or -1)
            for each, unknown in zip(levels, is_pointer, strict=True)
        ]
        name = node.name
        if storage == "private":
            name = self.fresh(name)
            self._depths[name] = len(self.integers.counters)
        elif name in self.variables and not self.variables[name].is_global:
            refuse(node, f"a second variable named {name}", "rename it")
        if "const" in node.quals:
            self.constant.add(node.name)
        if node.init is not None and not levels:
            self.integers.remember(node.name, kind, node.init)
        else:
            self.integers.forget([node.name])
        found = Variable(name, kind, tuple(extents), storage)
        self.variables[name] = self.visible[node.name] = found
        return found

    def declare_pointer(self, node: SyntaxNode) -> bool:
        """Make a pointer such as `double *row = a[i]` visible. Say whether the node is one."""
        kind, levels = self._shape(node.type)
        if len(levels) != 1 or not isinstance(levels[0], c_ast.PtrDecl) or node.init is None:
            return False
        start, offsets = node.init, []
        while isinstance(start, c_ast.BinaryOp) and start.op in ("+", "-"):
            offsets.append(self._subscript(start.right) * (1 if start.op == "+" else -1))
            start = start.left
        is_address = isinstance(start, c_ast.UnaryOp) and start.op == "&"
        first = self._element(start.expr if is_address else c_ast.UnaryOp("*", start))
        if not first or not first.subscripts:
            return False
        array = self.variables[first.name]
        if array.type != kind or array.storage == "private":
            return False
        self.declare(node, "private")
        *outer, last = first.subscripts
        self.pointers[node.name] = Access(first.name, (*outer, sum(offsets, last)))
        return True

    def fresh(self, name: str) -> str:
        while name in self.words:
            name += "_"
        self.words.add(name)
        return name

    def is_pure(self, name: str, callers: tuple[str, ...] = ()) -> bool:
        """Say whether all that a function does is to compute from its scalar arguments."""
        if name not in self.functions or name in callers:
            return name in MATH
        parts = list(walk(self.functions[name]))
        declared = [part for part in parts if isinstance(part, c_ast.Decl) and part.name != name]
        if any(is_static(part) or not self.type_of(part) for part in declared):
            return False
        own = {part.name for part in declared} - {
            found.name for found in self.variables.values() if found.storage in ("global", "preset")
        }
        others = mentioned(self.functions[name].body) - own - self.constant - set(self.macros)
        return all(self.is_pure(other, (*callers, name)) for other in others)

    def reference(self, node: SyntaxNode) -> Access:
        """Return the scalar or the element that an expression names."""
        if not (access := self._element(node)):
            remedy = "use whole elements of arrays of numbers, and scalars other than loop indices"
            refuse(node, f"the use of `{c_text(node)}`", remedy)
        integers = self.integers
        if access.subscripts:
            self._reached.append((node, access, [*integers.counters], integers.context))
        outer = map(variable, integers.counters[: self._depths.get(access.name, 0)])
        return Access(access.name, (*outer, *access.subscripts))

    def _element(self, node: SyntaxNode) -> Access | None:
        base, parts = split_reference(node)
        if not isinstance(base, c_ast.ID) or base.name in self.indices:
            return None
        if (start := self.pointers.get(base.name)) and len(parts) == 1:
            *outer, last = start.subscripts
            return Access(start.name, (*outer, last + self._subscript(parts[0])))
        found = self.visible.get(base.name)
        if found is None or len(found.extents) != len(parts):
            return None
        return Access(found.name, tuple(map(self._subscript, parts)))

    def _subscript(self, node: SyntaxNode) -> Affine:
        return self.integers.affine(node).substitute(self.integers.sizes)

    def sized_variables(self, where: str) -> dict[str, Variable]:
        """Return the variables, each pointer with the extents that its accesses need.

        Past its extent, an element would be another one, and the dependences would be wrong.
        """
        extents = {name: list(found.extents) for name, found in self.variables.items()}
        for node, access, counters, context in self._reached:
            declared = self.variables[access.name].extents
            for case in context:
                sized = [constraint.substitute(self.integers.sizes) for constraint in case]
                for at, subscript in enumerate(access.subscripts):
                    if not (span := _span(counters, sized, subscript)):
                        break
                    if span[0] < 0 or 0 < declared[at] <= span[1]:
                        stated = ", ".join(str(extent or "...") for extent in declared)
                        raise ConfigError(
                            f"{where}:{node.coord.line}: `{c_text(node)}` goes outside "
                            f"{access.name}[{stated}]",
                            "check its bounds and subscripts",
                        )
                    if declared[at] == UNKNOWN:
                        extents[access.name][at] = max(extents[access.name][at], span[1] + 1)
        variables = {}
        for name, found in self.variables.items():
            shape = [extent or 1 for extent in extents[name]]
            too_large = math.prod(shape) * ELEMENT_BYTES[found.type] > MAX_ARRAY_BYTES
            if min(shape, default=1) < 1 or too_large:
                raise ConfigError(
                    f"{where}: {name}{shape} is not supported",
                    "an array holds from 1 element to 64 GiB",
                )
            variables[name] = replace(found, extents=tuple(shape))
        return variables


def split_reference(node: SyntaxNode) -> tuple[SyntaxNode, list[SyntaxNode]]:
    """Return what is subscripted, and the subscripts. `*(p + i)` is `p[i]`."""
    parts: list[SyntaxNode] = []
    while True:
        match node:
            case c_ast.ArrayRef():
                node, part = node.name, node.subscript
            case c_ast.UnaryOp(op="*", expr=c_ast.BinaryOp(op="+") as total):
                node, part = total.left, total.right
            case c_ast.UnaryOp(op="*"):
                node, part = node.expr, c_ast.Constant("int", "0")
            case _:
                return node, parts
        parts.insert(0, part)


def _span(counters: list[str], constraints: list[Affine], value: Affine) -> tuple[int, int] | None:
    """Return the least and the greatest that a value becomes, if the place is ever reached."""
    equal = compare(variable("harness_value"), "==", value)
    points = polyhedron(["harness_value", *counters], [*constraints, *equal]).to_set()
    if points.is_empty():
        return None
    return points.dim_min_val(0).to_python(), points.dim_max_val(0).to_python()
