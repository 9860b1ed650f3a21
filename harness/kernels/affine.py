"""Affine expressions over named integers, and the polyhedra that isl makes of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import islpy as isl

Polyhedron = Any
"""An isl set or map. Its dimensions are known by position, its parameters by name."""

SET = isl.dim_type.set
PARAMETER = isl.dim_type.param

# Parsing is most of what isl costs us, and its objects never change.
_basic_set = lru_cache(maxsize=1024)(isl.BasicSet)
_basic_map = lru_cache(maxsize=1024)(isl.BasicMap)


@dataclass(frozen=True)
class Affine:
    """As a constraint, it says that the value is not negative."""

    terms: tuple[tuple[str, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(terms: Iterable[tuple[str, int]], constant: int) -> "Affine":
        total: dict[str, int] = {}
        for name, factor in terms:
            total[name] = total.get(name, 0) + factor
        return Affine(tuple(sorted(term for term in total.items() if term[1])), constant)

    def __add__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        return Affine.of(self.terms + other.terms, self.constant + other.constant)

    def __sub__(self, other: "Affine | int") -> "Affine":
        return self + other * -1

    def __mul__(self, by: int) -> "Affine":
        return Affine.of(((name, factor * by) for name, factor in self.terms), self.constant * by)

    def factor(self, name: str) -> int:
        return next((factor for other, factor in self.terms if other == name), 0)

    def substitute(self, values: Mapping[str, "Affine"]) -> "Affine":
        terms, constant = [], self.constant
        for name, factor in self.terms:
            if (value := values.get(name)) is None:
                terms.append((name, factor))
            else:
                terms += [(inner, factor * by) for inner, by in value.terms]
                constant += factor * value.constant
        return Affine.of(terms, constant)

    def __str__(self) -> str:
        """Spell it as both C and isl read it."""
        words = [{1: n, -1: f"-{n}"}.get(factor, f"{factor} * {n}") for n, factor in self.terms]
        words.sort(key=lambda word: word.startswith("-"))
        if self.constant or not words:
            words.append(str(self.constant))
        return " + ".join(words).replace("+ -", "- ")


def variable(name: str) -> Affine:
    return Affine(((name, 1),))


def number(value: int) -> Affine:
    return Affine((), value)


def compare(left: Affine, operator: str, right: Affine) -> list[Affine]:
    """Return the constraints that say `left operator right`."""
    excess = left - right
    return {
        ">=": [excess],
        ">": [excess - 1],
        "<=": [excess * -1],
        "<": [excess * -1 - 1],
        "==": [excess, excess * -1],
    }[operator]


def negation(constraint: Affine) -> Affine:
    """Return the constraint that holds for just those integers for which this one does not."""
    return constraint * -1 - 1


def _text(names: Sequence[str], constraints: Iterable[Affine], image: str = "") -> str:
    return f"{{ [{', '.join(names)}]{image} : {' and '.join(f'{c} >= 0' for c in constraints)} }}"


def polyhedron(
    names: Sequence[str], constraints: Iterable[Affine], parameters: Iterable[str] = ()
) -> Polyhedron:
    """Return the set of the points that meet the constraints."""
    return _basic_set(f"[{', '.join(parameters)}] -> {_text(names, constraints)}")


def mapping(
    names: Sequence[str],
    constraints: Iterable[Affine],
    image: Iterable[Affine],
    parameters: Iterable[str] = (),
) -> Polyhedron:
    """Return the map from each point that meets the constraints to its `image`."""
    text = _text(names, constraints, f" -> [{', '.join(map(str, image))}]")
    return _basic_map(f"[{', '.join(parameters)}] -> {text}")


def hull(polyhedra: Iterable[Polyhedron]) -> Polyhedron:
    """Return one convex set, without strides, that holds all of these."""
    first, *others = (each.remove_divs() for each in polyhedra)
    if others:
        first = reduce(isl.Set.union, others, isl.Set.from_basic_set(first)).polyhedral_hull()
    return first.remove_redundancies()


def constraints_of(convex: Polyhedron, names: Sequence[str]) -> list[Affine]:
    """Return the inequalities of a set without strides, with its dimensions called `names`."""
    columns = [(SET, at, name) for at, name in enumerate(names)]
    for at in range(convex.dim(PARAMETER)):
        columns.append((PARAMETER, at, convex.get_dim_name(PARAMETER, at)))
    found = []
    for row in convex.get_constraints():
        terms = (
            (name, row.get_coefficient_val(kind, at).to_python()) for kind, at, name in columns
        )
        found.append(Affine.of(terms, row.get_constant_val().to_python()))
        if row.is_equality():
            found.append(found[-1] * -1)
    return found


def widest(convex: Polyhedron) -> int | None:
    """Return how many values the last dimension spans at most, with the others held fixed."""
    spans = isl.Map.from_range(convex)
    spans = spans.move_dims(isl.dim_type.in_, 0, isl.dim_type.out, 0, convex.dim(SET) - 1)
    most = spans.reverse().apply_range(spans).deltas().dim_max_val(0)
    return int(most.to_python()) + 1 if most.is_int() else None
