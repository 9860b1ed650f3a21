"""The exact test that a transformed nest computes what the source does, at one problem size."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import islpy as isl

from harness.kernels.affine import Polyhedron
from harness.kernels.nest import Access, Nest, Piece

FIRST, SECOND = isl.dim_type.in_, isl.dim_type.out

_Rows = tuple[int, int, int]
"""A piece of the source, its first statement that is meant, and the number of them."""


def populated(nest: Nest, pieces: Iterable[Piece]) -> list[Piece]:
    """Return the pieces that run at the nest's size, with that size filled in."""
    sized = (piece.at(nest.sizes) for piece in pieces)
    return [piece for piece in sized if not piece.executions.is_empty()]


def shared_loops(first: Piece, second: Piece) -> int:
    """Return the number of loops around both."""
    shared = itertools.takewhile(
        lambda depth: first.shares(second, depth + 1), range(len(first.loops))
    )
    return len(list(shared))


def _in_order(pairs: Polyhedron, first: Piece, second: Piece, *, reverse: bool) -> list[Polyhedron]:
    """Return the pairs whose first execution comes before the second, or with `reverse` after."""
    depth = shared_loops(first, second) + len(first.offsets) * (first is second)
    found = []
    for at in range(depth):
        found.append((pairs.order_gt if reverse else pairs.order_lt)(FIRST, at, SECOND, at))
        pairs = pairs.equate(FIRST, at, SECOND, at)
    if first is not second and first.places == second.places:
        found.append(pairs)  # nothing fixes their order
    elif first is not second and (first.places > second.places) == reverse:
        found.append(pairs)
    return [part for part in found if not part.is_empty()]


@lru_cache(maxsize=1024)
def _reach(nest: Nest, rows: _Rows) -> tuple[Piece, dict[tuple[Access, bool, bool], Polyhedron]]:
    """Return some statements of the source, and the elements that they write or sum into."""
    origin, row, count = rows
    whole = nest.pieces[origin].at(nest.sizes)
    places = (*whole.places[:-1], (*whole.places[-1], row))
    piece = replace(whole, assignments=whole.assignments[row : row + count], places=places)
    uses = dict.fromkeys(
        (reference, piece.writes(at), at[1] in piece.assignments[at[0]].summed)
        for at, reference in piece.references()
        if reference.name in nest.written
    )
    return piece, {use: piece.image(use[0].subscripts) for use in uses}


@lru_cache(maxsize=4096)
def _in_source(nest: Nest, one: _Rows, other: _Rows, but_sums: bool) -> dict[str, Polyhedron]:
    """Return the pairs of executions that touch one element in turn, with at least one writing."""
    (first, firsts), (second, seconds) = _reach(nest, one), _reach(nest, other)
    second = first if one == other else second
    conflicts: dict[str, Polyhedron] = {}
    for a, b in itertools.product(firsts, seconds):
        if (name := a[0].name) == b[0].name and (a[1] or b[1]) and not (but_sums and a[2] and b[2]):
            pairs = isl.Map.from_basic_map(firsts[a].apply_range(seconds[b].reverse()))
            for part in _in_order(pairs, first, second, reverse=False):
                conflicts[name] = conflicts[name].union(part) if name in conflicts else part
    return {name: pairs.coalesce() for name, pairs in conflicts.items()}


def _dependences(
    nest: Nest, first: Piece, second: Piece, but_sums: bool
) -> Iterator[tuple[str, Polyhedron]]:
    """Yield the executions of `first` that must precede those of `second`, by variable."""
    one, other = ((piece.origin, piece.row, len(piece.assignments)) for piece in (first, second))
    for name, pairs in _in_source(nest, one, other, but_sums).items():
        pairs = pairs.apply_domain(first.executions.reverse())
        if not (pairs := pairs.apply_range(second.executions.reverse())).is_empty():
            yield name, pairs


def _held_still(pairs: Polyhedron, depth: int) -> Polyhedron:
    for at in range(depth):
        pairs = pairs.equate(FIRST, at, SECOND, at)
    return pairs


def broken_dependence(nest: Nest, pieces: list[Piece]) -> str | None:
    """Return the variable whose accesses these populated pieces reorder, if there is one."""
    for first, second in itertools.product([piece for piece in pieces if piece.loops], repeat=2):
        if first.places[0] < second.places[0]:
            continue  # all of one runs before any of the other
        for name, pairs in _dependences(nest, first, second, nest.reorders_sums):
            if _in_order(pairs, first, second, reverse=True):
                return name
    return None


def precedes(nest: Nest, first: Piece, second: Piece, depth: int) -> bool:
    """Say whether `second` depends on `first` while the `depth` outer loops stand still."""
    found = _dependences(nest, first, second, nest.reorders_sums)
    return any(not _held_still(pairs, depth).is_empty() for _, pairs in found)


def carried_dependence(nest: Nest, group: list[Piece], depth: int) -> str | None:
    """Return a variable that ties two iterations of the loop at `depth` together, if any does."""
    for first, second in itertools.product(group, repeat=2):
        for name, pairs in _dependences(nest, first, second, False):
            pairs = _held_still(pairs, depth)
            if not pairs.is_subset(pairs.equate(FIRST, depth, SECOND, depth)):
                return name
    return None


def lifetime(name: str, first: Piece, second: Piece) -> int | None:
    """Return how many outer loops stand still between two pieces' uses of any one element."""
    ones, others = ({r for _, r in p.references() if r.name == name} for p in (first, second))
    depths = []
    for one, other in itertools.product(ones, others):
        reached = second.image(second.subscripts(other)).reverse()
        pairs = isl.Map.from_basic_map(first.image(first.subscripts(one)).apply_range(reached))
        if not pairs.is_empty():
            depth, shared = 0, shared_loops(first, second)
            while depth < shared and pairs.is_subset(pairs.equate(FIRST, depth, SECOND, depth)):
                depth += 1
            depths.append(depth)
    return min(depths, default=None)


def overlap(one: tuple[Piece, Access], other: tuple[Piece, Access], depth: int) -> bool:
    """Say whether two references reach one element while the `depth` outer loops stand still."""
    return not one[0].touched(one[1], depth).intersect(other[0].touched(other[1], depth)).is_empty()
