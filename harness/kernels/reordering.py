"""The commands that reorder, part and join loops."""

import ast
import graphlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from harness.core.errors import ConfigError, suggest
from harness.kernels.affine import Affine, compare, constraints_of, number, variable
from harness.kernels.dependence import precedes
from harness.kernels.expressions import LARGEST, expression
from harness.kernels.moves import AFTER, BEFORE, multiplied, ranked, renamed, revalued, separated
from harness.kernels.nest import Piece
from harness.kernels.recipe import Argument
from harness.kernels.schedule import LoopSchedule, listed, whole

MAX_PEELED = 64
MAX_FACTOR = 1024
COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}


def permute(
    schedule: LoopSchedule,
    first: Argument,
    second: Argument | None = None,
    third: Argument | None = None,
) -> None:
    """Interchange loops."""
    if third is not None:
        order, group = third, schedule.inside(first, second or 1)
    elif second is not None:
        order = second
        group = list({id(piece): piece for piece in map(schedule.find, listed(first))}.values())
    else:
        order, group = first, schedule.chosen()
    if not isinstance(order, list) or not order or not group:
        raise ConfigError("give the new order as a list of levels, such as [2, 1]")
    deepest = min(len(piece.loops) for piece in group)
    depths = [whole(level, "each level", 1, deepest) - 1 for level in order]
    start, stop = min(depths), min(depths) + len(depths)
    if sorted(depths) != list(range(start, stop)):
        raise ConfigError("the order must name neighbouring levels, each once")
    moved = [
        replace(p, loops=(*p.loops[:start], *(p.loops[at] for at in depths), *p.loops[stop:]))
        for p in group
    ]
    schedule.change(group, moved)
    parted = len({piece.places[:stop] for piece in moved}) > 1
    if parted and not schedule.is_legal():
        # Sibling loops that cannot stay apart in the new order may still run fused.
        ranks = sorted({piece.places[start + 1 : stop + 1] for piece in moved})
        fused = []
        for piece in moved:
            rank = (ranks.index(piece.places[start + 1 : stop + 1]),)
            within = [(0,)] * (stop - start - 1)
            places = (*piece.places[: start + 1], *within, rank, *piece.places[stop + 1 :])
            fused.append(replace(piece, places=places))
        schedule.change(moved, fused)


def split(
    schedule: LoopSchedule, statement: Argument, level: Argument, condition: Argument
) -> None:
    """Part a loop in two. The statements keep their numbers where the condition holds."""
    match expression(str(condition), "the condition"):
        case ast.Compare(left, [operator], [right]) if type(operator) in COMPARISONS:
            pass
        case _:
            raise ConfigError("give one comparison of levels, such as L2 <= L1 - 1")
    own, level, nest = schedule.find(statement), schedule.level(statement, level), schedule.nest
    levels = {f"L{at + 1}": variable(f"L{at + 1}") for at in range(len(own.loops))}
    names = {name: number(value) for name, value in nest.numbers.items()} | levels
    names |= {size.removeprefix("size_"): variable(size) for size in nest.sizes}
    sides = _linear(left, names), _linear(right, names)
    for constraint in compare(sides[0], COMPARISONS[type(operator)], sides[1]):
        factors = [constraint.factor(name) for name in levels]
        used = max((at + 1 for at, factor in enumerate(factors) if factor), default=0)

        def kept(piece: Piece, constraint: Affine = constraint, used: int = used) -> Affine | None:
            values = {f"L{at + 1}": loop.value for at, loop in enumerate(piece.loops)}
            return constraint.substitute(values) if len(values) >= used else None

        side = BEFORE if used and factors[used - 1] > 0 else AFTER
        schedule.cut(schedule.inside(statement, level), level - 1, side, kept)


def peel(
    schedule: LoopSchedule, statement: Argument, level: Argument, amount: Argument = 1
) -> None:
    """Take the first iterations out of a loop, or with a negative amount the last."""
    level, amount = (
        schedule.level(statement, level),
        whole(amount, "the amount", -MAX_PEELED, MAX_PEELED),
    )
    group = schedule.inside(statement, level)
    own, counter = group[0], group[0].counters[level - 1]
    span = schedule.range_of(group, level - 1, [variable(p.counters[level - 1]) for p in group])
    ends = [c for c in constraints_of(span, own.counters[:level]) if c.factor(counter) * amount > 0]
    for count in range(1, abs(amount) + 1 if ends else 0):
        bound = ends[0] - abs(ends[0].factor(counter)) * count

        def kept(piece: Piece, bound: Affine = bound) -> Affine:
            return renamed(bound, own, piece)

        side = BEFORE if amount > 0 else AFTER
        schedule.cut(schedule.inside(statement, level), level - 1, side, kept)


def distribute(schedule: LoopSchedule, statements: Argument, level: Argument) -> None:
    """Give each statement a loop of its own. Those in a cycle of dependences stay together."""
    wanted = listed(statements)
    depth = _common_level(schedule, wanted, level) - 1
    whole_loops = {id(p): p for each in wanted for p in schedule.inside(each, level)}.values()
    parts = [part for piece in whole_loops for part in separated(piece)]
    parted = []
    for place in sorted({piece.places[: depth + 1] for piece in parts}):
        group = sorted((p for p in parts if p.places[: depth + 1] == place), key=lambda p: p.places)
        named = [piece for piece in group if any(n in wanted for n in piece.numbers)]
        cycles = _cycles(schedule, group, depth)
        holders = [cycle for cycle in cycles if any(piece in named for piece in cycle)]
        if len(named) > 1 and len(holders) == 1:
            raise ConfigError("it breaks a dependence: each of these statements needs the others")
        rank = 0
        for cycle in cycles:
            rank += cycle in holders[1:]
            parted += [ranked(piece, depth, rank) for piece in cycle]
    schedule.change(list(whole_loops), parted)


def _cycles(schedule: LoopSchedule, group: list[Piece], depth: int) -> list[list[Piece]]:
    """Return the strongly connected statements, in an order that keeps their dependences."""
    sized = [piece.at(schedule.nest.sizes) for piece in group]
    edges = np.array([[precedes(schedule.nest, a, b, depth) for b in sized] for a in sized])
    labels = connected_components(edges, connection="strong")[1].tolist()
    needs: dict[int, set[int]] = {label: set() for label in labels}
    for a, b in np.argwhere(edges).tolist():
        needs[labels[b]] |= {labels[a]} - {labels[b]}
    order = graphlib.TopologicalSorter(needs)
    order.prepare()
    ready: list[int] = []
    cycles = []
    while ready := sorted([*ready, *order.get_ready()], key=labels.index):
        order.done(label := ready.pop(0))
        cycles.append([piece for piece, own in zip(group, labels, strict=True) if own == label])
    return cycles


def fuse(schedule: LoopSchedule, statements: Argument, level: Argument) -> None:
    """Join the statements' loops: where the first one is, or if that is illegal the last."""
    depth = _common_level(schedule, listed(statements), level) - 1
    places = sorted({schedule.find(each).places[: depth + 1] for each in listed(statements)})
    if places[0][:depth] != places[-1][:depth]:
        raise ConfigError(f"the statements are not in one loop at level {depth}", "fuse that first")
    if any(not p.loops and places[0] < p.places < places[-1] for p in schedule.pieces):
        raise ConfigError("a statement outside the loops lies between them")
    before = schedule.pieces
    group = [piece for piece in before if piece.places[: depth + 1] in places]
    for place in (places[0], places[-1]):
        fused = []
        for piece in group:
            within = (places.index(piece.places[: depth + 1]), *piece.places[depth + 1])
            fused.append(replace(piece, places=(*place, within, *piece.places[depth + 2 :])))
        schedule.pieces = before
        schedule.change(group, fused)
        if schedule.is_legal():
            return


def shift(schedule: LoopSchedule, statements: Argument, level: Argument, amount: Argument) -> None:
    """Add a number to the statements' loop at `level`."""
    level = _common_level(schedule, listed(statements), level)
    offset = whole(amount, "the amount", -LARGEST)
    _combine(schedule, statements, [*[0] * (level - 1), 1], offset)


def shift_to(schedule: LoopSchedule, statement: Argument, level: Argument, start: Argument) -> None:
    """Make a loop count from `start`."""
    depth, start = schedule.level(statement, level) - 1, whole(start, "the start", -LARGEST)
    group = schedule.inside(statement, level)
    own, counter = group[0], group[0].counters[depth]
    span = schedule.range_of(group, depth, [variable(piece.counters[depth]) for piece in group])
    first = schedule.first_value(constraints_of(span, own.counters[: depth + 1]), counter, own)
    value = variable(counter) - first + start
    schedule.change(group, [revalued(p, depth, renamed(value, own, p)) for p in group])


def skew(schedule: LoopSchedule, statements: Argument, level: Argument, factors: Argument) -> None:
    """Make the statements' loop at `level` a sum of the levels up to it, each times a factor."""
    level = _common_level(schedule, listed(statements), level)
    if not isinstance(factors, list) or len(factors) != level:
        raise ConfigError(f"give a list of {level} factors, one for each level up to this one")
    _combine(schedule, statements, _factors(factors), 0)


def scale(schedule: LoopSchedule, statements: Argument, level: Argument, factor: Argument) -> None:
    """Multiply the statements' loop at `level` by a number."""
    level = _common_level(schedule, listed(statements), level)
    _combine(schedule, statements, [*[0] * (level - 1), *_factors([factor])], 0)


def reverse(schedule: LoopSchedule, statements: Argument, level: Argument) -> None:
    """Run the statements' loop backwards."""
    scale(schedule, statements, level, -1)


def nonsingular(schedule: LoopSchedule, matrix: Argument) -> None:
    """Multiply the levels of the selected nests by a matrix."""
    rows, group = [_factors(listed(row)) for row in listed(matrix)], schedule.chosen()
    side = len(group[0].loops)
    if any(len(piece.loops) != side for piece in group):
        raise ConfigError("not every statement is equally deep", "put it before tile and unroll")
    if len(rows) != side or any(len(row) not in (side, side + 1) for row in rows):
        raise ConfigError(f"give a matrix of {side} rows and columns")
    schedule.change(group, [multiplied(piece, rows) for piece in group])


def _common_level(schedule: LoopSchedule, statements: list[Argument], level: Argument) -> int:
    if not statements:
        raise ConfigError("name some statements, such as [0, 1]")
    return min(schedule.level(statement, level) for statement in statements)


def _factors(values: Sequence[Argument]) -> list[int]:
    return [whole(value, "a factor", -MAX_FACTOR, MAX_FACTOR) for value in values]


def _combine(schedule: LoopSchedule, statements: Argument, factors: list[int], offset: int) -> None:
    group, moved = schedule.find_all(statements), []
    for piece in group:
        terms = (loop.value * by for loop, by in zip(piece.loops, factors, strict=False))
        moved.append(revalued(piece, len(factors) - 1, sum(terms, number(offset))))
    schedule.change(group, moved)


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
