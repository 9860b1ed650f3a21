"""A statement inside the loops, as C text with its reads and writes marked."""

import re

from pycparser import c_ast

from harness.kernels.nest import Access, Assignment
from harness.kernels.scope import Scope, split_reference
from harness.kernels.syntax import (
    FLOATING,
    STEPS,
    SyntaxNode,
    c_text,
    integer_literal,
    is_static,
    refuse,
    refuse_form,
)

EXACT_IN_FLOAT = 2**24


def read_statement(node: SyntaxNode, scope: Scope) -> Assignment:
    """Read an expression, or a whole `if` whose condition is not affine."""
    marker = _Marker(scope)
    text = " ".join(c_text(c_ast.Compound([marker.marked(node)])).split())[1:-1].strip()
    references, written = tuple(marker.references), frozenset(marker.written)
    read = frozenset(marker.read)
    operator = node.op if isinstance(node, c_ast.Assignment) and written == {0} else ""
    kind = scope.variables[references[0].name].type if operator else ""
    is_plain = operator in ("=", "+=", "-=", "*=", "/=") and kind in ("float", "double")
    summed = _summed(node, references) if operator else frozenset[int]()
    # Between integers, a fraction would be cut off after each term.
    if kind not in FLOATING and (kind == "_Bool" or marker.types & {*FLOATING, "call"}):
        summed = frozenset()
    overwritten = {found.name for name in _overwritten(node) if (found := scope.visible.get(name))}
    return Assignment(
        references=references,
        text=text,
        operator=operator,
        written=written,
        read=read,
        summed=summed,
        defines=frozenset(overwritten - {references[at].name for at in read}),
        plain=is_plain and marker.types == {kind},
    )


def _summed(node: SyntaxNode, references: tuple[Access, ...]) -> frozenset[int]:
    """Return the references that stand for the running sum, in `s += x` or `s = s + x`."""
    if node.op in ("+=", "-="):
        return frozenset([0])
    first = node.rvalue
    while node.op == "=" and isinstance(first, c_ast.BinaryOp) and first.op in ("+", "-"):
        if c_text(first := first.left) == c_text(node.lvalue) and references[1] == references[0]:
            return frozenset([0, 1])
    return frozenset()


def _overwritten(node: SyntaxNode) -> set[str]:
    """Return the scalars that a statement is sure to assign."""
    match node:
        case c_ast.Assignment(op="=", lvalue=c_ast.ID(name=name)):
            return {name} | _overwritten(node.rvalue)
        case c_ast.If():
            return _overwritten(node.iftrue) & _overwritten(node.iffalse)
        case c_ast.Compound():
            return set().union(*map(_overwritten, node.block_items or []))
    return set()


class _Marker:
    """Copies a tree, with `$n$` in place of reference n."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.references: list[Access] = []
        self.written: set[int] = set()
        self.read: set[int] = set()
        self.types: set[str] = set()
        """Of the operands; and a word for anything that vectors cannot do."""
        self.inner: set[str] = set()
        """The scalars that the statement itself declares."""

    def marked(self, node: SyntaxNode) -> SyntaxNode:
        marked = self.marked
        match node:
            case None | c_ast.EmptyStatement():
                return node
            case c_ast.Constant():
                self.literal(node.value)
                return node
            case c_ast.ID():
                return self.name(node)
            case c_ast.ArrayRef() | c_ast.UnaryOp(op="*"):
                return self.reference(node, reads=True)
            case c_ast.Assignment():
                target = self.reference(node.lvalue, reads=node.op != "=", writes=True)
                return c_ast.Assignment(node.op, target, marked(node.rvalue))
            case c_ast.UnaryOp(op=op) if op in STEPS:
                return c_ast.UnaryOp(op, self.reference(node.expr, reads=True, writes=True))
            case c_ast.UnaryOp(op="+" | "-" | "!" | "~"):
                self.types.update({node.op} - {"+", "-"})
                return c_ast.UnaryOp(node.op, marked(node.expr))
            case c_ast.BinaryOp(op="&&" | "||"):
                self.types.add(node.op)
                left = marked(node.left)
                return c_ast.BinaryOp(
                    node.op, left, self.given(node.left, node.op == "&&", node.right)
                )
            case c_ast.BinaryOp():
                self.types.update({node.op} - {"+", "-", "*", "/"})
                return c_ast.BinaryOp(node.op, marked(node.left), marked(node.right))
            case c_ast.TernaryOp() | c_ast.If():
                self.types.add("?")
                test, then = marked(node.cond), self.given(node.cond, True, node.iftrue)
                return type(node)(test, then, self.given(node.cond, False, node.iffalse))
            case c_ast.Cast() if kind := self.scope.type_of(node.to_type):
                self.types.update(["cast", kind])
                return c_ast.Cast(c_ast.ID(kind), marked(node.expr))
            case c_ast.FuncCall(name=c_ast.ID(name=name)) if self.scope.is_pure(name):
                self.types.add("call")
                return c_ast.FuncCall(node.name, marked(node.args))
            case c_ast.FuncCall():
                remedy = "call math.h, or functions that use only their scalar arguments"
                refuse(node, f"a function call, `{c_text(node)}`,", remedy)
            case c_ast.ExprList():
                self.types.add(",")
                return c_ast.ExprList([marked(each) for each in node.exprs])
            case c_ast.Compound():
                return c_ast.Compound([marked(each) for each in node.block_items or []])
            case c_ast.Decl() if self.scope.type_of(node) and not is_static(node):
                if node.name in self.scope.visible or node.name in self.scope.integers.known:
                    refuse(node, f"a second variable named {node.name}", "rename it")
                self.inner.add(node.name)
                value = "" if node.init is None else f" = ({c_text(marked(node.init))})"
                return c_ast.ID(f"{self.scope.type_of(node)} {node.name}{value}")
            case c_ast.UnaryOp() | c_ast.Cast() | c_ast.Decl():
                refuse(node, f"`{c_text(node)}`, inside a loop,")
        refuse_form(node)

    def given(self, condition: SyntaxNode, truth: bool, node: SyntaxNode) -> SyntaxNode:
        integers = self.scope.integers
        with integers.within(integers.assuming(condition, truth)):
            return self.marked(node)

    def literal(self, text: str) -> None:
        if whole := integer_literal(text):
            self.types.update(["int"] if whole[0] >= EXACT_IN_FLOAT or whole[1] != "int" else [])
        elif re.fullmatch(r"[\d.][^'\"]*[^lL]", text):
            self.types.add("float" if text[-1] in "fF" else "double")
        else:
            self.types.update(["long double", "literal"])

    def name(self, node: SyntaxNode) -> SyntaxNode:
        scope, integers = self.scope, self.scope.integers
        if node.name in scope.indices:
            index = integers.known[node.name]
            self.types.add(index.type)
            self.references.append(Access("", (index.cases[0][0].substitute(integers.sizes),)))
            return c_ast.ID(f"(({index.type})(${len(self.references) - 1}$))")
        if node.name in scope.macros:
            self.literal(str(scope.macros[node.name]).lstrip("-"))
            return node
        if node.name in scope.constant and node.name not in scope.visible:
            self.types.add("int")
            return node
        return self.reference(node, reads=True)

    def reference(self, node: SyntaxNode, *, reads: bool, writes: bool = False) -> SyntaxNode:
        if isinstance(node, c_ast.ID) and node.name in self.inner:
            self.types.add("inner")
            return node
        if isinstance(split_reference(node)[0], c_ast.StructRef):
            refuse_form(split_reference(node)[0])
        at = len(self.references)
        self.references.append(self.scope.reference(node))
        self.types.add(self.scope.variables[self.references[at].name].type)
        self.read.update([at] if reads else [])
        self.written.update([at] if writes else [])
        return c_ast.ID(f"${at}$")
