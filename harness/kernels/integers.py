"""What C's integer expressions and conditions are, as affine functions of the loop counters.

Wherever C would wrap a value round, it is not affine, and is refused.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from pycparser import c_ast

from harness.core.errors import ConfigError
from harness.kernels.affine import Affine, number, polyhedron
from harness.kernels.syntax import (
    ELEMENT_BYTES,
    FLOATING,
    SyntaxNode,
    c_text,
    common_type,
    integer_literal,
    limits,
    refuse,
)

MAX_CASES = 64
OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}

Cases = list[tuple[Affine, ...]]
"""As a condition: all the constraints of some case hold. As a number: the greatest of the cases'
least values. So a number that is not negative is the same list as that condition."""


@dataclass(frozen=True)
class Integer:
    cases: Cases
    type: str


def both(one: Cases, other: Cases) -> Cases:
    """Return the conjunction of two conditions, or the lesser of two numbers."""
    if len(one) * len(other) > MAX_CASES:
        raise ConfigError(f"a condition is past the limit of {MAX_CASES} cases")
    return [a + b for a in one for b in other]


def negated(value: Cases) -> Cases:
    """Return minus a number."""
    result: Cases = [()]
    for case in value:
        result = both(result, [(term * -1,) for term in case])
    return result


def _sum(one: Cases, other: Cases) -> Cases:
    if sum(map(len, one)) * sum(map(len, other)) > MAX_CASES:
        raise ConfigError(f"a bound is past the limit of {MAX_CASES} cases")
    return [tuple(x + y for x in a for y in b) for a in one for b in other]


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@dataclass
class Integers:
    """What is known of the integers at one place in a function."""

    sizes: dict[str, Affine]
    functions: Mapping[str, SyntaxNode]
    type_of: Callable[[SyntaxNode], str | None]
    known: dict[str, Integer] = field(default_factory=dict)
    counters: list[str] = field(default_factory=list)
    context: Cases = field(default_factory=lambda: [()])
    """It holds whenever this place is reached."""
    used: set[str] = field(default_factory=set)
    """The names whose values have been relied on."""
    escaped: set[str] = field(default_factory=set)
    """Scalars whose address was taken, so that anything may change them."""

    @contextmanager
    def within(self, context: Cases) -> Iterator[None]:
        outer, self.context = self.context, context
        try:
            yield
        finally:
            self.context = outer

    def assuming(self, condition: SyntaxNode, truth: bool) -> Cases:
        """Return the context in which a condition has come out as `truth`."""
        try:
            return both(self.context, self.condition(condition, truth, loosely=True))
        except ConfigError:
            return self.context

    def affine(self, node: SyntaxNode) -> Affine:
        match self.exact(node).cases:
            case [(value,)]:
                return value
        refuse(node, f"the least or greatest value `{c_text(node)}`, outside a loop's bounds,")

    def concrete(self, node: SyntaxNode) -> int:
        if (value := self.affine(node).substitute(self.sizes)).terms:
            refuse(node, f"`{c_text(node)}`, which is not a constant,")
        return value.constant

    def exact(self, node: SyntaxNode, kind: str = "") -> Integer:
        """Return an expression's value, converted to `kind` if one is given."""
        value = self._modular(node)
        return self.converted(self.converted(value, value.type, node), kind or value.type, node)

    def converted(self, value: Integer, kind: str, node: SyntaxNode) -> Integer:
        # A signed value that overflows has no meaning in C, so there is none to keep.
        if kind not in ("int", "long", "long long") or common_type(kind, value.type) != kind:
            least, most = limits(kind)
            below = _sum(negated(value.cases), [(number(least - 1),)])
            above = _sum(value.cases, [(number(-most - 1),)])
            if self.may_hold(below + above):
                refuse(node, f"`{c_text(node)}`, which wraps round as {kind},", "use long")
        return Integer(value.cases, kind)

    def may_hold(self, condition: Cases) -> bool:
        """Say whether a condition can be true at this place."""
        for own, case in itertools.product(condition, self.context):
            sized = [each.substitute(self.sizes) for each in case + own]
            if not polyhedron(self.counters, sized).is_empty():
                return True
        return False

    def remember(self, name: str, kind: str, value: SyntaxNode) -> None:
        """Note an assignment to a scalar."""
        found = {}
        if kind not in FLOATING and name not in self.escaped:
            with suppress(ConfigError):
                found = {name: self.exact(value, kind)}
        self.forget([name])
        self.known |= found

    def forget(self, names: Sequence[str] | set[str]) -> None:
        for name in names:
            self.known.pop(name, None)

    def condition(self, node: SyntaxNode, truth: bool = True, *, loosely: bool = False) -> Cases:
        """Return when a condition is `truth`. With `loosely`, what is not affine may always be."""
        match node:
            case c_ast.UnaryOp(op="!"):
                return self.condition(node.expr, not truth, loosely=loosely)
            case c_ast.BinaryOp(op="&&" | "||"):
                left = self.condition(node.left, truth, loosely=loosely)
                right = self.condition(node.right, truth, loosely=loosely)
                return both(left, right) if (node.op == "&&") == truth else left + right
            case c_ast.BinaryOp(op=op) if op in OPPOSITES:
                sides = node.left, node.right
            case _:
                op, sides = "!=", (node, c_ast.Constant("int", "0"))
        try:
            one, other = self._alike(*sides)
        except ConfigError:
            if loosely:
                return [()]
            raise
        at_least = _sum(one.cases, negated(other.cases))
        at_most = _sum(other.cases, negated(one.cases))
        above, below = (_sum(side, [(number(-1),)]) for side in (at_least, at_most))
        return {
            ">=": at_least,
            "<=": at_most,
            ">": above,
            "<": below,
            "==": both(at_least, at_most),
            "!=": above + below,
        }[op if truth else OPPOSITES[op]]

    def _alike(self, left: SyntaxNode, right: SyntaxNode) -> tuple[Integer, Integer]:
        one, other = self.exact(left), self.exact(right)
        kind = common_type(one.type, other.type)
        return self.converted(one, kind, left), self.converted(other, kind, right)

    def _modular(self, node: SyntaxNode) -> Integer:
        """Return a value that is right but for wrapping round in its own type."""
        match node:
            case c_ast.Constant() if literal := integer_literal(node.value):
                return Integer([(number(literal[0]),)], literal[1])
            case c_ast.ID(name=name):
                if name not in self.known:
                    remedy = "give it a whole number under [constants] in kernel.toml"
                    refuse(node, f"{name}, which is neither a loop index nor a size,", remedy)
                self.used.add(name)
                return self.known[name]
            case c_ast.UnaryOp(op="+" | "-"):
                value = self.exact(node.expr)
                cases = negated(value.cases) if node.op == "-" else value.cases
                return Integer(cases, common_type(value.type))
            case c_ast.Cast() if (kind := self.type_of(node.to_type)) and kind not in FLOATING:
                return self.exact(node.expr, kind)
            case c_ast.BinaryOp() if found := self._arithmetic(node):
                return found
            case c_ast.TernaryOp(cond=c_ast.BinaryOp(op="<" | "<=" | ">" | ">=") as test):
                compared = [c_text(test.left), c_text(test.right)]
                chosen = [c_text(node.iftrue), c_text(node.iffalse)]
                if sorted(compared) == sorted(chosen):
                    a, b = self._alike(test.left, test.right)
                    is_least = ("<" in test.op) == (compared == chosen)
                    return Integer(
                        both(a.cases, b.cases) if is_least else a.cases + b.cases, a.type
                    )
            case c_ast.FuncCall(name=c_ast.ID(name=name)) if name in self.functions and node.args:
                if found := self._inlined(self.functions[name], node.args.exprs):
                    return found
        refuse(node, f"the bound or subscript `{c_text(node)}`, which is not affine,")

    def _arithmetic(self, node: SyntaxNode) -> Integer | None:
        left, right = self._modular(node.left), self._modular(node.right)
        kind = common_type(left.type, right.type)
        for side, part in ((left, node.left), (right, node.right)):
            if ELEMENT_BYTES[side.type] < ELEMENT_BYTES[kind] or node.op not in ("+", "-", "*"):
                self.converted(side, side.type, part)
        if node.op in ("+", "-"):
            other = right.cases if node.op == "+" else negated(right.cases)
            return Integer(_sum(left.cases, other), kind)
        match left.cases, right.cases:
            case [(x,)], [(y,)]:
                a, b = x.substitute(self.sizes), y.substitute(self.sizes)
            case _:
                return None
        if node.op == "*" and not (a.terms and b.terms):
            return Integer([(x * b.constant if a.terms or not y.terms else y * a.constant,)], kind)
        if a.terms or b.terms:
            return None
        if node.op in ("/", "%") and b.constant:
            self._alike(node.left, node.right)
            whole = _quotient(a.constant, b.constant)
            value = whole if node.op == "/" else a.constant - whole * b.constant
            return Integer([(number(value),)], kind)
        if node.op in ("<<", ">>") and a.constant >= 0 and 0 <= b.constant < 64:
            value = a.constant << b.constant if node.op == "<<" else a.constant >> b.constant
            return Integer([(number(value),)], common_type(left.type))
        return None

    def _inlined(self, function: SyntaxNode, arguments: Sequence[SyntaxNode]) -> Integer | None:
        """Return the value of a function that is one `return`, such as `min`."""
        parameters = function.decl.type.args.params if function.decl.type.args else []
        kinds = [self.type_of(each) or "double" for each in (function.decl.type, *parameters)]
        if set(kinds) & set(FLOATING) or len(parameters) != len(arguments):
            return None
        match function.body.block_items:
            case [c_ast.Return(expr=result)]:
                given = zip(parameters, arguments, kinds[1:], strict=True)
                bound = {each.name: self.exact(value, kind) for each, value, kind in given}
                return replace(self, known=bound, used=set()).exact(result, kinds[0])
        return None
