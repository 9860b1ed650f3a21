"""A kernel's loop nest: what the source says, and the pieces that a recipe cuts it into."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from harness.kernels.affine import Affine, Polyhedron, compare, mapping, number, variable

ELEMENT_BYTES = {"double": 8, "float": 4}


@dataclass(frozen=True)
class Variable:
    """An array, or with no extents a scalar."""

    name: str
    type: str
    extents: tuple[int, ...] = ()


@dataclass(frozen=True)
class Access:
    """An array element or a scalar. With no name, its one subscript is used as a number."""

    name: str
    subscripts: tuple[Affine, ...]


@dataclass(frozen=True)
class Assignment:
    references: tuple[Access, ...]
    """In the order written, so the first is the target."""
    operator: str
    value: str
    """C, in which `{n}` stands for reference n."""
    plain: bool
    """Only + - * / in the target's own type, so it reads the same on vectors."""


@dataclass(frozen=True)
class Loop:
    counter: str
    """Steps by one."""
    value: Affine
    """What a recipe calls L1, L2...: for a loop over tiles, where the tile starts."""
    label: str


@dataclass(frozen=True)
class Copy:
    """References that go through a buffer, which is filled just before loop `depth` (from 0)."""

    serial: int
    name: str
    depth: int
    references: frozenset[tuple[int, int]]
    """Positions: the assignment in the piece, and the reference in the assignment."""
    fastest: int
    alignment: int

    @property
    def key(self) -> tuple[int, int]:
        """Left-over iterations may hold the same copy a loop deeper, with a buffer of its own."""
        return self.serial, self.depth


@dataclass(frozen=True)
class Piece:
    """A convex set of executions of one run of assignments, and when each takes place."""

    origin: int
    """The piece of the source that it came from."""
    assignments: tuple[Assignment, ...]
    numbers: tuple[int, ...]
    """What a recipe calls it, one number an assignment. Left-over iterations have none."""
    loops: tuple[Loop, ...]
    places: tuple[tuple[int, ...], ...]
    """Its rank before each loop and in the last. Equal ranks so far mean shared loops."""
    constraints: tuple[Affine, ...]
    indices: tuple[tuple[str, Affine], ...]
    """The source's counters, in terms of the present counters and the offsets."""
    offsets: tuple[tuple[str, int], ...] = ()
    """Unrolled dimensions and their lengths, slowest first. Constraints hold for all values."""
    copies: tuple[Copy, ...] = ()
    left_by: tuple[int, ...] = ()
    """The numbers of the piece whose unrolling left these iterations over."""

    @property
    def counters(self) -> list[str]:
        return [loop.counter for loop in self.loops]

    def shares(self, other: "Piece", depth: int) -> bool:
        """Say whether both are inside the same `depth` outer loops."""
        return self.places[:depth] == other.places[:depth]

    def subscripts(self, reference: Access) -> list[Affine]:
        return [subscript.substitute(dict(self.indices)) for subscript in reference.subscripts]

    def copy_of(self, position: tuple[int, int]) -> Copy | None:
        return next((copy for copy in self.copies if position in copy.references), None)

    def references(self) -> list[tuple[tuple[int, int], Access]]:
        return [
            ((row, column), reference)
            for row, assignment in enumerate(self.assignments)
            for column, reference in enumerate(assignment.references)
            if reference.name
        ]

    def image(self, values: Iterable[Affine], parameters: Iterable[str] = ()) -> Polyhedron:
        """Return the map from each execution (counters, then offsets) to `values`."""
        constraints = list(self.constraints)
        for name, length in self.offsets:
            constraints += [variable(name), *compare(variable(name), "<", number(length))]
        names = self.counters + [name for name, _ in self.offsets]
        return mapping(names, constraints, values, parameters)

    def touched(self, reference: Access, depth: int) -> Polyhedron:
        """Return the `depth` outer counters, each followed by the elements reached under them."""
        outer = map(variable, self.counters[:depth])
        return self.image([*outer, *self.subscripts(reference)]).range()

    @cached_property
    def executions(self) -> Polyhedron:
        return self.image(value for _, value in self.indices)

    def at(self, sizes: Mapping[str, Affine]) -> "Piece":
        return replace(
            self,
            constraints=tuple(constraint.substitute(sizes) for constraint in self.constraints),
            indices=tuple((name, value.substitute(sizes)) for name, value in self.indices),
        )


@dataclass(frozen=True, eq=False)
class Nest:
    function: str
    prelude: str
    """The directives that the function needs."""
    signature: str
    locals: tuple[str, ...]
    """Declarations, in C."""
    arguments: tuple[Variable | str, ...]
    """Arrays, and the values of the other arguments."""
    variables: dict[str, Variable]
    words: frozenset[str]
    """Every identifier in the source, for generated ones to avoid."""
    sizes: dict[str, Affine]
    """Bounds keep these symbolic, so that a recipe numbers its statements alike at any size."""
    pieces: tuple[Piece, ...]

    @property
    def written(self) -> set[str]:
        return {a.references[0].name for piece in self.pieces for a in piece.assignments}

    def fresh(self, name: str) -> str:
        while name in self.words:
            name += "_"
        return name
