"""A function's loops and conditions, read into pieces. What is not exact is refused by name."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pycparser import c_ast

from harness.core.errors import ConfigError
from harness.kernels.affine import Affine, compare, number, variable
from harness.kernels.integers import Cases, Integer, both, negated
from harness.kernels.nest import Assignment, Loop, Piece
from harness.kernels.scope import UNKNOWN, Scope, split_reference
from harness.kernels.statements import read_statement
from harness.kernels.syntax import (
    FLOATING,
    STEPS,
    SyntaxNode,
    assigned,
    c_text,
    is_static,
    mentioned,
    refuse,
    refuse_form,
    walk,
)

MAX_DEPTH = 8
MAX_STATEMENTS = 256


@dataclass(frozen=True)
class _Position:
    loops: tuple[Loop, ...] = ()
    places: tuple[tuple[int, ...], ...] = ()
    constraints: tuple[Affine, ...] = ()


def _has_loop(node: SyntaxNode) -> bool:
    return any(isinstance(part, c_ast.For | c_ast.While) for part in walk(node))


def _set_by_loops(node: SyntaxNode) -> set[str]:
    loops = (part for part in walk(node) if isinstance(part, c_ast.For))
    return set().union(*(assigned(loop.init) for loop in loops if loop.init))


def _is_pragma(node: SyntaxNode, text: str) -> bool:
    return isinstance(node, c_ast.Pragma) and str(node.string).strip() == text


class Flow:
    """Statements outside the loops are kept as they are written, each as a piece with no loops."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.integers = scope, scope.integers
        self.pieces: list[Piece] = []
        self.declarations: dict[str, int] = {}
        """The piece that declares each local array that has no initialiser."""
        self.outside: set[str] = set()
        """The variables that statements outside the loops use."""
        self.shared: set[str] = set()
        """The scalars whose value from a loop may be seen outside it."""
        self.parallel: set[int] = set()
        """The pieces in loops that the source marks for OpenMP."""
        self.ends: dict[tuple[int, int], tuple[Affine, Affine]] = {}
        """The first and last value of each loop's counter, by its first piece and its depth."""
        self._count = 0
        self._in_loops: set[str] = set()
        self._counted: dict[str, SyntaxNode] = {}
        self._is_marked = False

    def read(self, body: SyntaxNode) -> None:
        for part in walk(body):
            if isinstance(part, c_ast.Goto | c_ast.Label):
                refuse_form(part)
        items = body.block_items or []
        is_read = not any(_is_pragma(item, "scop") for item in items)
        for item in items:
            if _is_pragma(item, "scop") or _is_pragma(item, "endscop"):
                is_read = _is_pragma(item, "scop")
            elif is_read:
                self._block(item, _Position())
            else:
                self._keep(item, _Position())
        for piece in self.pieces:
            for _, reference in piece.references():
                if reference.name in self._counted:
                    self._refuse_index(self._counted[reference.name], reference.name)

    def _refuse_index(self, node: SyntaxNode, name: str) -> None:
        refuse(node, f"the use of the loop index {name} outside its loop", "use another variable")

    def _block(self, node: SyntaxNode, at: _Position) -> None:
        scope, integers = self.scope, self.integers
        match node:
            case c_ast.EmptyStatement() | None:
                pass
            case c_ast.Pragma():  # the others are hints about a loop that is about to change
                words = str(node.string).split()
                self._is_marked |= words[:1] == ["omp"] and "for" in words
            case _ if not at.loops and not _has_loop(node):
                self._keep(node, at)
            case c_ast.Compound():
                visible, known, constant = (
                    dict(scope.visible),
                    dict(integers.known),
                    {*scope.constant},
                )
                items, pointers = node.block_items or [], dict(scope.pointers)
                for item in items:
                    self._block(item, at)
                own = {item.name for item in items if isinstance(item, c_ast.Decl)}
                if not at.loops and (hiding := own & {*visible, *known}):
                    refuse(node, f"a second variable named {min(hiding)}", "rename it")
                integers.forget(own)
                integers.known |= {n: known[n] for n in own & known.keys() - assigned(node)}
                scope.visible, scope.constant, scope.pointers = visible, constant, pointers
            case c_ast.For():
                self._loop(node, at)
            case c_ast.If():
                self._branch(node, at)
            case c_ast.Decl():
                self._private(node, at)
            case c_ast.While() | c_ast.DoWhile() | c_ast.Switch():
                refuse_form(node)
            case _:
                self._add(node, at)

    def _branch(self, node: SyntaxNode, at: _Position) -> None:
        integers = self.integers
        branches = [(node.iftrue, True), *([(node.iffalse, False)] if node.iffalse else [])]
        cases: list[Cases] = [[]]
        with suppress(ConfigError):
            cases = [integers.condition(node.cond, truth) for _, truth in branches]
        if any(len(each) != 1 for each in cases):
            if _has_loop(node):
                remedy = "compare affine values, joined by &&; or move it inside the loop"
                refuse(node, f"the condition `{c_text(node.cond)}` around a loop", remedy)
            self._add(node, at)
            return
        before = integers.known
        for (branch, _), [case] in zip(branches, cases, strict=True):
            integers.known = dict(before)
            with integers.within(both(integers.context, [case])):
                self._block(branch, replace(at, constraints=at.constraints + case))
        integers.known = before
        integers.forget(assigned(node))

    def _private(self, node: SyntaxNode, at: _Position) -> None:
        if node.name in self.scope.indices:
            refuse(node, f"a second variable named {node.name}", "rename it")
        if node.init is not None and node.name in mentioned(node.init):
            refuse(node, f"{node.name} in its own initialiser")
        if not is_static(node) and self.scope.declare_pointer(node):
            return
        found = self.scope.declare(node, "private")
        if not found or is_static(node) or isinstance(node.init, c_ast.InitList):
            remedy = "declare it before the loops"
            if isinstance(node.type, c_ast.PtrDecl):
                remedy = "point it into an array of its own type, or subscript the array itself"
            refuse(node, f"`{c_text(node)[:60]}`, inside a loop,", remedy)
        if node.init is not None:
            target = c_ast.ID(node.name, node.coord)
            self._add(c_ast.Assignment("=", target, node.init, node.coord), at)

    def _loop(self, node: SyntaxNode, at: _Position) -> None:
        scope, integers, depth = self.scope, self.integers, len(at.loops)
        if depth == MAX_DEPTH:
            refuse(node, f"a nest deeper than the limit of {MAX_DEPTH} loops")
        name, start = self._start(node)
        is_own, hidden = isinstance(node.init, c_ast.DeclList), integers.known.get(name)
        changed = assigned(node.stmt)
        integers.forget(changed)
        step, counter = self._step(node, name), variable(f"{name}_{depth}")
        match step, start.cases, negated(start.cases):
            case 1, cases, _ if all(len(case) == 1 for case in cases):
                index, firsts = counter, [case[0] for case in cases]
            case _, [(value,)], _:
                index, firsts = value + counter * step, [number(0)]
            case -1, [_], cases:
                index, firsts = counter * -1, [case[0] for case in cases]
            case _:
                refuse(node, "this least or greatest value, as the start of a loop,")
        loop = Loop(f"{name}_{depth}", counter, name)
        integers.known[name] = Integer([(index,)], start.type)
        integers.counters.append(loop.counter)
        scope.indices.add(name)
        lower = tuple(counter - first for first in firsts)
        upper = self._bounds(node, loop, lower)
        last = upper[0] + counter if upper[0].factor(loop.counter) == -1 else firsts[0]
        origin = len(self.pieces)
        self.ends[origin, depth] = firsts[0], last
        inner = _Position(
            (*at.loops, loop), (*at.places, (origin,)), at.constraints + lower + upper
        )
        is_marked, self._is_marked = self._is_marked, False
        with integers.within(both(integers.context, [lower + upper])):
            self._block(node.stmt, inner)
        if is_marked:
            self.parallel.update(range(origin, len(self.pieces)))
        scope.indices.remove(name)
        integers.counters.pop()
        integers.forget(changed | {name})
        if is_own and hidden:
            integers.known[name] = hidden

    def _start(self, node: SyntaxNode) -> tuple[str, Integer]:
        """Return a loop's index and its first value."""
        match node.init, node.next:
            case c_ast.DeclList(decls=[c_ast.Decl(name=name, init=start) as own]), _ if start:
                kind = self.scope.type_of(own)
            case c_ast.Assignment(op="=", lvalue=c_ast.ID(name=name), rvalue=start), _:
                kind = self._outer_index(node, name)
            case None, following if following and len(stepped := assigned(following)) == 1:
                start = c_ast.ID(name := stepped.pop(), node.coord)
                kind = self._outer_index(node, name)
            case _:
                refuse(node, "a for loop that does not start by setting one index")
        if name in self.scope.indices or not kind or kind in FLOATING:
            refuse(node, f"the loop index {name}, which is not an integer of that loop's own,")
        return name, self.integers.exact(start, kind)

    def _outer_index(self, node: SyntaxNode, name: str) -> str | None:
        found = self.scope.visible.get(name)
        if not found or found.extents or found.storage in ("global", "preset"):
            return None
        self._counted[found.name] = node
        return found.type

    def _step(self, node: SyntaxNode, name: str) -> int:
        concrete = self.integers.concrete
        self.integers.forget([name])
        match node.next:
            case c_ast.UnaryOp(op=op, expr=c_ast.ID(name=stepped)) if op in STEPS:
                step = STEPS[op]
            case c_ast.Assignment(op="+=" | "-=", lvalue=c_ast.ID(name=stepped), rvalue=amount):
                step = concrete(amount) * (1 if "+" in node.next.op else -1)
            case c_ast.Assignment(
                op="=", lvalue=c_ast.ID(name=stepped), rvalue=c_ast.BinaryOp(op="+" | "-") as total
            ) if c_text(total.left) == stepped:
                step = concrete(total.right) * (1 if total.op == "+" else -1)
            case _:
                stepped, step = None, 0
        if stepped != name or not step or node.cond is None:
            refuse(node, f"a loop that does not step {name} by a constant up to a bound")
        if name in assigned(node.stmt) - _set_by_loops(node.stmt):
            refuse(node, f"a loop whose body changes its index {name}")
        return step

    def _bounds(
        self, node: SyntaxNode, loop: Loop, lower: tuple[Affine, ...]
    ) -> tuple[Affine, ...]:
        """Return what a loop's condition says, and check it wherever C evaluates it."""
        integers = self.integers
        with integers.within([]):
            cases = integers.condition(node.cond)
        if isinstance(node.cond, c_ast.BinaryOp) and node.cond.op == "!=":
            cases = self._until_equal(cases, loop, lower)
        if len(cases) != 1 or any(bound.factor(loop.counter) > 0 for bound in cases[0]):
            cases = [()]
        upper = tuple(sorted(cases[0], key=lambda bound: not bound.factor(loop.counter)))
        if not upper or not upper[0].factor(loop.counter):
            refuse(node, f"the condition `{c_text(node.cond)}`, which does not end the loop,")
        back = {loop.counter: loop.value - 1}
        visited = [(*lower, bound * -1) for bound in lower]
        visited.append(tuple(bound.substitute(back) for bound in lower + upper))
        with integers.within(both(integers.context, visited)):
            integers.exact(c_ast.ID(loop.label, node.coord))
            integers.condition(node.cond)
        return upper

    def _until_equal(self, cases: Cases, loop: Loop, lower: tuple[Affine, ...]) -> Cases:
        """Read `i != n` as `i < n`, if the loop is sure to meet its bound."""
        match [case for case in cases if case[0].factor(loop.counter) == -1], lower:
            case [(bound,)], (start,) if len(cases) == 2:
                if not self.integers.may_hold([(start, start * -1, bound * -1 - 2)]):
                    return [(bound,)]
        return cases

    def _add(self, node: SyntaxNode, at: _Position) -> None:
        if self._count == MAX_STATEMENTS:
            refuse(node, f"a statement past the limit of {MAX_STATEMENTS}")
        changed = assigned(node)
        if not isinstance(node, c_ast.Assignment) or assigned(node.rvalue):
            self.integers.forget(changed)
        assignment = read_statement(node, self.scope)
        self._note_assignment(node, changed)
        self._in_loops.update(reference.name for reference in assignment.references)
        last = self.pieces[-1] if self.pieces else None
        # As one piece, neighbours unroll in their own order.
        if last and (last.places[:-1], last.constraints) == (at.places, at.constraints):
            assignments, numbers = (*last.assignments, assignment), (*last.numbers, self._count)
            self.pieces[-1] = replace(last, assignments=assignments, numbers=numbers)
        else:
            self._append(assignment, (self._count,), at)
        self._count += 1

    def _note_assignment(self, node: SyntaxNode, changed: set[str]) -> None:
        match node:
            case c_ast.Assignment(op="=", lvalue=c_ast.ID(name=name)) if (
                found := self.scope.visible.get(name)
            ) and not assigned(node.rvalue):
                self.integers.remember(name, found.type, node.rvalue)
            case _:
                self.integers.forget(changed)

    def _append(self, assignment: Assignment, numbers: tuple[int, ...], at: _Position) -> None:
        origin = len(self.pieces)
        indices = tuple((loop.counter, loop.value) for loop in at.loops)
        places = (*at.places, (origin,))
        self.pieces.append(
            Piece(origin, (assignment,), numbers, at.loops, places, at.constraints, indices)
        )

    def _keep(self, node: SyntaxNode, at: _Position) -> None:
        scope, used = self.scope, mentioned(node)
        read = used - _set_by_loops(node)
        match node:
            case c_ast.Assignment(op="=", lvalue=c_ast.ID()):
                read = mentioned(node.rvalue)
        for name in read & self._counted.keys() - self.integers.known.keys():
            self._refuse_index(node, name)
        self.outside |= used
        self.shared |= read & self._in_loops
        self._note_pointers(node)
        self._note_assignment(node, assigned(node))
        text = c_text(c_ast.Compound([node])).strip()[1:-1].strip()
        if isinstance(node, c_ast.Decl | c_ast.Typedef):
            found = scope.declare(node, "local")
            if found and found.extents and node.init is None:
                self.declarations[found.name] = len(self.pieces)
            if found and is_static(node):
                self.shared.add(found.name)
            if found and not found.extents:  # the variant may have no use for it
                text = f"__attribute__((unused)) {text}"
        self._append(Assignment(text=text), (), at)

    def _note_pointers(self, node: SyntaxNode) -> None:
        """Follow what a kept statement does through pointers and calls."""
        scope = self.scope
        base, subscripts = split_reference(node)
        found = scope.visible.get(base.name) if isinstance(base, c_ast.ID) else None
        if found and UNKNOWN in found.extents:
            scope.reference(node)
        match node:
            case c_ast.UnaryOp(op="&", expr=c_ast.ID(name=name)):
                self.shared.add(name)
                self.integers.escaped.add(name)
            case c_ast.FuncCall(name=c_ast.ID(name=name)) if not scope.is_pure(name):
                preset = {v.name for v in scope.variables.values() if v.storage == "preset"}
                self.integers.forget(preset - scope.constant)
        for part in subscripts or node:
            self._note_pointers(part)

    def padded(self, piece: Piece) -> Piece:
        """Sink a statement to full depth, as CHiLL does: to a neighbour's first or last turn."""
        same_nest = [other for other in self.pieces if other.shares(piece, 1)]
        for depth in range(len(piece.loops), max(len(other.loops) for other in same_nest)):
            deeper = (other for other in same_nest if len(other.loops) > depth)
            guide = min(deeper, key=lambda o: (abs(o.origin - piece.origin), -o.origin))
            ends = self.ends[guide.places[depth][0], depth]
            outer = dict(zip(guide.counters, map(variable, piece.counters), strict=False))
            loop = guide.loops[depth]
            fixed = compare(loop.value, "==", ends[guide.origin < piece.origin].substitute(outer))
            piece = replace(
                piece,
                loops=(*piece.loops, loop),
                places=(*piece.places, (0,)),
                constraints=(*piece.constraints, *fixed),
                indices=(*piece.indices, (loop.counter, loop.value)),
            )
        return piece
