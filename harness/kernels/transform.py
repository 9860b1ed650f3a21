"""CHiLL's commands, applied to pieces. Levels count from 1 in a recipe, and depths from 0 here."""

import ast
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.core.errors import ConfigError, suggest
from harness.kernels.affine import (
    Affine,
    Polyhedron,
    compare,
    constraints_of,
    hull,
    negation,
    number,
    polyhedron,
    variable,
    widest,
)
from harness.kernels.dependence import broken_dependence, populated
from harness.kernels.expressions import LARGEST, expression
from harness.kernels.moves import (
    AFTER,
    BEFORE,
    MAIN,
    Unrolling,
    ranked,
    renamed,
    restricted,
    unrolled,
    wrapped,
)
from harness.kernels.nest import Copy, Loop, Nest, Piece
from harness.kernels.recipe import Argument, RecipeCommand, reference_numbers

MAX_LOOPS = 20
MAX_PIECES = 64
MAX_UNROLLED = 1024

COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}


def transform(nest: Nest, commands: Sequence[RecipeCommand]) -> list[Piece]:
    """Return the pieces that run, or refuse the command that breaks a dependence."""
    schedule, steps = _Schedule(nest), []
    for command in commands:
        try:
            schedule.apply(command)
        except ConfigError as error:
            raise error.within(f"{command.where}: {command}") from None
        steps.append(schedule.pieces)
    pieces = populated(nest, schedule.pieces)
    if broken_dependence(nest, pieces):
        for command, step in zip(commands, steps, strict=True):
            if name := broken_dependence(nest, populated(nest, step)):
                raise ConfigError(
                    f"{command.where}: {command} is refused: it breaks a dependence on {name}, "
                    "so the result would change"
                )
    return pieces


def _whole(value: Argument, what: str, least: int = 0, most: int = LARGEST) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        bounds = f"from {least} to {most}" if most < LARGEST else f"of at least {least}"
        raise ConfigError(f"{what} must be a whole number {bounds}, not {value!r}")
    return value


class _Schedule:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.pieces = list(nest.pieces)
        self.statements = sum(len(piece.numbers) for piece in nest.pieces)
        self.serials = itertools.count()

    def apply(self, command: RecipeCommand) -> None:
        method: Callable[..., None] = getattr(self, command.name)
        try:
            inspect.signature(method).bind(*command.arguments)
        except TypeError as error:
            raise ConfigError(str(error)) from None
        method(*command.arguments)
        if len(self.pieces) > MAX_PIECES or any(len(p.loops) > MAX_LOOPS for p in self.pieces):
            raise ConfigError(f"past the limit of {MAX_PIECES} loop bodies, {MAX_LOOPS} loops deep")

    def find(self, statement: Argument) -> Piece:
        wanted = _whole(statement, "the statement", 0, self.statements - 1)
        return next(piece for piece in self.pieces if wanted in piece.numbers)

    def level(self, statement: Argument, level: Argument) -> int:
        """Return `level`, or raise unless the statement has a loop there."""
        return _whole(level, "the level", 1, len(self.find(statement).loops))

    def inside(self, statement: Argument, level: Argument) -> list[Piece]:
        """Return the pieces in the statement's loop at `level`, the statement's own first."""
        own, level = self.find(statement), self.level(statement, level)
        return [own, *(p for p in self.pieces if p is not own and p.shares(own, level))]

    def change(self, old: Sequence[Piece], new: Sequence[Piece]) -> None:
        kept = [piece for piece in self.pieces if not any(piece is other for other in old)]
        self.pieces = [*kept, *new]

    def empty(self, piece: Piece) -> bool:
        return bool(polyhedron(piece.counters, piece.constraints, self.nest.sizes).is_empty())

    def range_of(self, group: list[Piece], depth: int, values: list[Affine]) -> Polyhedron:
        """Return the `depth` outer counters, followed by the values taken under them."""
        return hull(
            piece.image([*map(variable, piece.counters[:depth]), value], self.nest.sizes).range()
            for piece, value in zip(group, values, strict=True)
        )

    def original(self) -> None:
        pass

    def permute(
        self, first: Argument, second: Argument | None = None, third: Argument | None = None
    ) -> None:
        if third is not None:
            order, group = third, self.inside(first, second or 1)
        elif second is not None:
            order, statements = second, first if isinstance(first, list) else [first]
            group = list({id(piece): piece for piece in map(self.find, statements)}.values())
        else:
            order, group = first, [p for p in self.pieces if p.places[0][0] == 0]
        if not isinstance(order, list) or not order or not group:
            raise ConfigError("give the new order as a list of levels, such as [2, 1]")
        deepest = min(len(piece.loops) for piece in group)
        depths = [_whole(level, "each level", 1, deepest) - 1 for level in order]
        start, stop = min(depths), min(depths) + len(depths)
        if sorted(depths) != list(range(start, stop)):
            raise ConfigError("the order must name neighbouring levels, each once")
        moved = [
            replace(p, loops=(*p.loops[:start], *(p.loops[at] for at in depths), *p.loops[stop:]))
            for p in group
        ]
        self.change(group, moved)
        parted = len({piece.places[:stop] for piece in moved}) > 1
        if parted and broken_dependence(self.nest, populated(self.nest, self.pieces)):
            # Sibling loops that cannot stay apart in the new order may still run fused.
            ranks = sorted({piece.places[start + 1 : stop + 1] for piece in moved})
            fused = []
            for piece in moved:
                rank = (ranks.index(piece.places[start + 1 : stop + 1]),)
                within = [(0,)] * (stop - start - 1)
                places = (*piece.places[: start + 1], *within, rank, *piece.places[stop + 1 :])
                fused.append(replace(piece, places=places))
            self.change(moved, fused)

    def tile(
        self,
        statement: Argument,
        level: Argument,
        size: Argument,
        control_level: Argument = 1,
        method: Argument = 0,
        alignment_offset: Argument = 1,
        alignment_multiple: Argument = 1,
    ) -> None:
        level = self.level(statement, level)
        depth = _whole(control_level, "the control level", 1, level) - 1
        size, counted = _whole(size, "the tile size"), _whole(method, "the method", 0, 1)
        if _whole(alignment_multiple, "the alignment", 1) > 1:
            raise ConfigError("the alignment of tiles is not supported")
        group = self.inside(statement, control_level)
        if any(len(piece.loops) < level for piece in group):
            raise ConfigError(f"not every statement in loop {control_level} has a level {level}")
        own, name = group[0], f"tile_{next(self.serials)}"
        values = [piece.loops[level - 1].value for piece in group]
        bounds = constraints_of(self.range_of(group, depth, values), [*own.counters[:depth], name])
        first = self.first_value(bounds, name, own)
        label = own.loops[level - 1].label
        tiled = []
        for piece, value in zip(group, values, strict=True):
            start = renamed(first, own, piece) + variable(name) * size
            within = [value - start, start + size - 1 - value]
            piece = restricted(
                piece, *(within if size else compare(variable(name), "==", Affine()))
            )
            loop = Loop(name, variable(name) if counted else start, label + label[-1])
            tiled.append(wrapped(piece, depth, loop))
        self.change(group, tiled)

    def first_value(self, bounds: list[Affine], name: str, piece: Piece) -> Affine:
        """Return where tiles or unrolled blocks start: at a tile's own start, if inside one."""
        starts = [variable(name) - bound for bound in bounds if bound.factor(name) == 1]

        def preference(start: Affine) -> tuple[int, int]:
            tiles = (at for at, counter in enumerate(piece.counters) if start.factor(counter) > 1)
            return -max(tiles, default=-1), len(start.terms)

        return min(starts, key=preference, default=Affine())

    def split(self, statement: Argument, level: Argument, condition: Argument) -> None:
        match expression(str(condition), "the condition"):
            case ast.Compare(left, [operator], [right]) if type(operator) in COMPARISONS:
                pass
            case _:
                raise ConfigError("give one comparison of levels, such as L2 <= L1 - 1")
        own, level = self.find(statement), self.level(statement, level)
        levels = {f"L{at + 1}": variable(f"L{at + 1}") for at in range(len(own.loops))}
        names = levels | {size.removeprefix("size_"): variable(size) for size in self.nest.sizes}
        sides = _linear(left, names), _linear(right, names)
        for constraint in compare(sides[0], COMPARISONS[type(operator)], sides[1]):
            factors = [constraint.factor(name) for name in levels]
            used = max((at + 1 for at, factor in enumerate(factors) if factor), default=0)
            side = BEFORE if used and factors[used - 1] > 0 else AFTER
            group, parts = self.inside(statement, level), []
            for piece in sorted(group, key=lambda piece: piece.numbers or (LARGEST,)):
                if len(piece.loops) < used:
                    parts.append(ranked(piece, level - 1, MAIN))
                    continue
                values = {f"L{at + 1}": loop.value for at, loop in enumerate(piece.loops)}
                holds = constraint.substitute(values)
                parts.append(ranked(restricted(piece, holds), level - 1, MAIN))
                if not self.empty(rest := restricted(piece, negation(holds))):
                    numbers = tuple(range(self.statements, self.statements + len(piece.numbers)))
                    self.statements += len(numbers)
                    parts.append(ranked(replace(rest, numbers=numbers), level - 1, side))
            self.change(group, parts)

    def unroll(
        self, statement: Argument, level: Argument, amount: Argument, cleanup_level: Argument = 0
    ) -> None:
        level = self.level(statement, level)
        group = self.inside(statement, level)
        if cleanup_level not in (0, level):
            raise ConfigError("a cleanup level other than the unrolled one is not supported")
        amount = _whole(amount, "the amount")
        if amount == 1:
            return
        own, counter = group[0], group[0].counters[level - 1]
        earlier = [p for p in self.pieces if p.left_by == own.numbers and counter in p.counters]
        self.change(group, self.jammed(group, level - 1, amount))
        # Rows that an earlier unroll left over would otherwise run without vectors.
        for piece in (piece for piece in earlier if not any(piece is other for other in group)):
            depth = piece.counters.index(counter)
            if sum(other.shares(piece, depth + 1) for other in self.pieces) == 1:
                parts = self.jammed([piece], depth, amount)
                if not broken_dependence(self.nest, populated(self.nest, parts)):
                    self.change([piece], parts)

    def jammed(self, group: list[Piece], depth: int, amount: int) -> list[Piece]:
        own, counter = group[0], group[0].counters[depth]
        span = self.range_of(group, depth, [variable(piece.counters[depth]) for piece in group])
        if (amount := amount or widest(span) or 1) == 1:
            return group
        if amount * max(math.prod(n for _, n in p.offsets) for p in group) > MAX_UNROLLED:
            raise ConfigError(f"past the limit of {MAX_UNROLLED} copies of a loop's body")
        ends = [b for b in constraints_of(span, own.counters[: depth + 1]) if b.factor(counter)]
        block = Unrolling(
            depth, amount, self.first_value(ends, counter, own), ends, next(self.serials)
        )
        return unrolled(group, block, self.empty)

    def datacopy(self, what: Argument, level: Argument, *options: Argument) -> None:
        chosen: list[tuple[Piece, tuple[int, int], str]] = []
        if isinstance(what, list):
            for entry in what:
                chosen += self.numbered_references(entry, level)
        else:
            array, options = options[0] if options else "", options[1:]
            arrays = [name for name, found in self.nest.variables.items() if found.extents]
            if not isinstance(array, str) or array not in arrays:
                raise ConfigError(f"there is no array {array!r}", suggest(str(array), arrays))
            for piece in self.inside(what, level):
                chosen += [(piece, at, array) for at, r in piece.references() if r.name == array]
        if len(names := {name for _, _, name in chosen}) != 1:
            raise ConfigError("choose references to exactly one array")
        if any(piece.copy_of(at) for piece, at, _ in chosen):
            raise ConfigError("a copy of a copy is not supported")
        # The first option allows extra reads; we always copy a whole box.
        filled: list[Argument] = [*options, *(False, -1, 1, 0, 0)[len(options) :]]
        _, fastest, stride, alignment, memory, *extra = filled
        if stride != 1 or memory or extra:
            raise ConfigError("a padding stride and a memory type are not supported")
        name, serial = names.pop(), next(self.serials)
        rank = len(self.nest.variables[name].extents)
        fastest = _whole(fastest, "the fastest dimension", -1, rank - 1) % rank
        alignment = _whole(alignment, "the alignment", -4096, 4096)
        old = list({id(piece): piece for piece, _, _ in chosen}.values())
        depth = _whole(level, "the level", 1) - 1
        new = []
        for piece in old:
            positions = frozenset(at for owner, at, _ in chosen if owner is piece)
            copy = Copy(serial, name, depth, positions, fastest, alignment)
            new.append(replace(piece, copies=(*piece.copies, copy)))
        self.change(old, new)

    def numbered_references(
        self, entry: Argument, level: Argument
    ) -> list[tuple[Piece, tuple[int, int], str]]:
        statement, wanted = reference_numbers(entry)
        piece = self.inside(statement, level)[0]
        row = piece.numbers.index(statement)
        found = [(at, r.name) for at, r in piece.references() if at[0] == row and r.subscripts]
        return [(piece, *found[_whole(n, "a reference", 0, len(found) - 1)]) for n in wanted]


def _linear(node: ast.expr, names: dict[str, Affine]) -> Affine:
    match node:
        case ast.Constant(value=int(value)):
            return number(value)
        case ast.Name(id=name):
            if name not in names:
                raise ConfigError(f"{name} has no value", suggest(name, names))
            return names[name]
        case ast.UnaryOp(ast.USub(), operand):
            return _linear(operand, names) * -1
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
            a, b = _linear(left, names), _linear(right, names)
            if not isinstance(operator, ast.Mult):
                return a + b if isinstance(operator, ast.Add) else a - b
            if not (a.terms and b.terms):
                return a * b.constant if a.terms else b * a.constant
    raise ConfigError(f"`{ast.unparse(node)}` is not affine")
