"""The pieces of a nest as a recipe sees them. Its levels count from 1, and depths from 0 here."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.core.errors import ConfigError
from harness.kernels.affine import Affine, Polyhedron, hull, negation, polyhedron, variable
from harness.kernels.dependence import broken_dependence, populated
from harness.kernels.expressions import LARGEST
from harness.kernels.moves import MAIN, ranked, restricted, separated
from harness.kernels.nest import Nest, Piece
from harness.kernels.recipe import Argument


def whole(value: Argument, what: str, least: int = 0, most: int = LARGEST) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        bounds = f"from {least} to {most}" if most < LARGEST else f"of at least {least}"
        raise ConfigError(f"{what} must be a whole number {bounds}, not {value!r}")
    return value


def listed(value: Argument) -> list[Argument]:
    """Return an argument that may be one item or a list of them as a list."""
    return value if isinstance(value, list) else [value]


class LoopSchedule:
    """Until `select` is called, statements are numbered through all of the function's nests."""

    def __init__(self, nest: Nest, numbers_updates_twice: bool) -> None:
        self.nest, self.numbers_updates_twice = nest, numbers_updates_twice
        self.pieces = list(nest.pieces)
        self.statements = sum(len(piece.numbers) for piece in nest.pieces)
        self.serials = itertools.count()
        self.roots = list(dict.fromkeys(p.places[0] for p in nest.pieces if p.loops))
        """The place of each of the source's outermost loops."""
        self._chosen = self.roots[:1]

    def select(self, first: int, last: int) -> None:
        """Number the statements of these nests from 0, and give the others no number."""
        self._chosen, counter = self.roots[first : last + 1], itertools.count()
        chosen, pieces = {id(piece) for piece in self.chosen()}, []
        for piece in sorted(self.pieces, key=lambda p: (not p.numbers, p.origin, p.row)):
            count = len(piece.assignments) if id(piece) in chosen and not piece.left_by else 0
            pieces.append(replace(piece, numbers=tuple(itertools.islice(counter, count))))
        self.pieces, self.statements = pieces, next(counter)

    def chosen(self) -> list[Piece]:
        """Return the pieces of the selected nests."""
        return [p for p in self.pieces if self.nest.pieces[p.origin].places[0] in self._chosen]

    def find(self, statement: Argument) -> Piece:
        wanted = whole(statement, "the statement", 0, self.statements - 1)
        return next(piece for piece in self.pieces if wanted in piece.numbers)

    def find_all(self, statements: Argument) -> list[Piece]:
        """Return the pieces that hold these statements and no others."""
        wanted = listed(statements)
        for statement in wanted:
            if any(number not in wanted for number in self.find(statement).numbers):
                self.change([piece := self.find(statement)], separated(piece))
        return list({id(piece): piece for piece in map(self.find, wanted)}.values())

    def level(self, statement: Argument, level: Argument) -> int:
        """Return `level`, or raise unless the statement has a loop there."""
        return whole(level, "the level", 1, len(self.find(statement).loops))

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

    def first_value(self, bounds: list[Affine], name: str, piece: Piece) -> Affine:
        """Return where tiles or unrolled blocks start: at a tile's own start, if inside one."""
        starts = [variable(name) - bound for bound in bounds if bound.factor(name) == 1]

        def preference(start: Affine) -> tuple[int, int]:
            tiles = (at for at, counter in enumerate(piece.counters) if start.factor(counter) > 1)
            return -max(tiles, default=-1), len(start.terms)

        return min(starts, key=preference, default=Affine())

    def is_legal(self) -> bool:
        return not broken_dependence(self.nest, populated(self.nest, self.pieces))

    def cut(
        self, group: list[Piece], depth: int, side: int, kept: Callable[[Piece], Affine | None]
    ) -> None:
        """Move what does not meet `kept` to one side of the loop, as new statements."""
        parts = []
        for piece in sorted(group, key=lambda piece: piece.numbers or (LARGEST,)):
            if (holds := kept(piece)) is None:
                parts.append(ranked(piece, depth, MAIN))
                continue
            parts.append(ranked(restricted(piece, holds), depth, MAIN))
            if not self.empty(rest := restricted(piece, negation(holds))):
                numbers = tuple(range(self.statements, self.statements + len(piece.numbers)))
                self.statements += len(numbers)
                parts.append(ranked(replace(rest, numbers=numbers), depth, side))
        self.change(group, parts)
