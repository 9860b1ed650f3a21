"""The exact test that a transformed nest computes what the source does, at one problem size."""

import itertools
from collections.abc import Iterable
from functools import lru_cache

import islpy as isl

from harness.kernels.affine import Polyhedron
from harness.kernels.nest import Access, Nest, Piece

FIRST, SECOND = isl.dim_type.in_, isl.dim_type.out


def populated(nest: Nest, pieces: Iterable[Piece]) -> list[Piece]:
    """Return the pieces that run at the nest's size, with that size filled in."""
    sized = (piece.at(nest.sizes) for piece in pieces)
    return [piece for piece in sized if not piece.executions.is_empty()]


def _in_order(pairs: Polyhedron, first: Piece, second: Piece, *, reverse: bool) -> list[Polyhedron]:
    """Return the pairs whose first execution comes before the second, or with `reverse` after."""
    shared = itertools.takewhile(
        lambda depth: first.shares(second, depth + 1), range(len(first.loops))
    )
    depth = len(list(shared)) + len(first.offsets) * (first is second)
    found = []
    for at in range(depth):
        found.append((pairs.order_gt if reverse else pairs.order_lt)(FIRST, at, SECOND, at))
        pairs = pairs.equate(FIRST, at, SECOND, at)
    if first is not second and first.places == second.places:
        found.append(pairs)  # nothing fixes their order
    elif first is not second and (first.places > second.places) == reverse:
        found.append(pairs)
    return [part for part in found if not part.is_empty()]


@lru_cache(maxsize=32)
def _dependences(nest: Nest) -> dict[tuple[int, int], list[tuple[str, Polyhedron]]]:
    """Return the pairs of executions that touch one element in turn, with at least one writing."""
    found: dict[tuple[int, int], list[tuple[str, Polyhedron]]] = {}
    pieces = populated(nest, nest.pieces)
    reach = {
        piece.origin: {
            (reference, column == 0): piece.image(reference.subscripts)
            for (_, column), reference in piece.references()
            if reference.name in nest.written
        }
        for piece in pieces
    }
    for first, second in itertools.product(pieces, repeat=2):
        conflicts: dict[str, Polyhedron] = {}
        for one, other in itertools.product(reach[first.origin], reach[second.origin]):
            if (name := one[0].name) == other[0].name and (one[1] or other[1]):
                pairs = reach[first.origin][one].apply_range(reach[second.origin][other].reverse())
                for part in _in_order(isl.Map.from_basic_map(pairs), first, second, reverse=False):
                    conflicts[name] = conflicts[name].union(part) if name in conflicts else part
        found[first.origin, second.origin] = [(n, p.coalesce()) for n, p in conflicts.items()]
    return found


def broken_dependence(nest: Nest, pieces: list[Piece]) -> str | None:
    """Return the variable whose accesses these populated pieces reorder, if there is one."""
    dependences = _dependences(nest)
    for first, second in itertools.product(pieces, repeat=2):
        for name, pairs in dependences[first.origin, second.origin]:
            pairs = pairs.apply_domain(first.executions.reverse())
            pairs = pairs.apply_range(second.executions.reverse())
            if not pairs.is_empty() and _in_order(pairs, first, second, reverse=True):
                return name
    return None


def overlap(one: tuple[Piece, Access], other: tuple[Piece, Access], depth: int) -> bool:
    """Say whether two references reach one element while the `depth` outer loops stand still."""
    return not one[0].touched(one[1], depth).intersect(other[0].touched(other[1], depth)).is_empty()
