"""Scalars that each iteration sets before it reads them: they become one element an iteration."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import replace

from harness.kernels.affine import variable
from harness.kernels.nest import Access, Piece, Variable


def privatised(
    pieces: list[Piece],
    variables: dict[str, Variable],
    candidates: Collection[str],
    fresh: Callable[[str], str],
) -> list[Piece]:
    """Expand those of `candidates` that allow it. Their new variables are added to `variables`."""
    pieces = list(pieces)
    for name in sorted(candidates):
        users = [p for p in pieces if any(r.name == name for _, r in p.references())]
        for group, depth in (users and _scopes(name, users, 0)) or []:
            private = replace(variables[name], name=fresh(name), storage="private")
            variables[private.name] = private
            for piece in group:
                own = Access(private.name, tuple(map(variable, piece.counters[:depth])))
                assignments = tuple(
                    replace(a, references=tuple(own if r.name == name else r for r in a.references))
                    for a in piece.assignments
                )
                pieces[piece.origin] = replace(piece, assignments=assignments)
    return pieces


def _scopes(name: str, users: list[Piece], depth: int) -> list[tuple[list[Piece], int]]:
    """Part the users, which share `depth` loops, by the deepest loops that keep the scalar in."""
    if all(len(piece.loops) > depth for piece in users):
        siblings = itertools.groupby(users, lambda piece: piece.places[depth])
        found = [_scopes(name, list(group), depth + 1) for _, group in siblings]
        if all(found):
            return list(itertools.chain(*found))
    first = users[0]
    setter = next(a for a in first.assignments if any(r.name == name for r in a.references))
    always = all(set(first.constraints) <= set(piece.constraints) for piece in users)
    if len(first.loops) == depth and name in setter.defines and always:
        return [(users, depth)]
    return []
