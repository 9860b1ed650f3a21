"""A kernel's loop nest: what the source says, and the pieces that a recipe cuts it into."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from harness.core.config import Scalar
from harness.kernels.affine import Affine, Polyhedron, compare, mapping, number, variable

PARALLEL = "omp parallel for"
VARIANT = "harness_variant_of_"
"""The start of the name of the function that holds the transformed loops."""

Storage = Literal["argument", "rows", "global", "preset", "local", "private"]
"""`rows` is an argument of pointers to pointers, and `preset` a global with an initialiser. A
`private` variable has a first subscript for each of the loops whose iterations own it."""


@dataclass(frozen=True)
class Variable:
    """An array, or with no extents a scalar."""

    name: str
    type: str
    extents: tuple[int, ...]
    storage: Storage

    @property
    def is_global(self) -> bool:
        return self.storage in ("global", "preset")


def declaration(found: Variable) -> str:
    """Spell a variable's type, name and extents in C."""
    return f"{found.type} {found.name}" + "".join(f"[{extent}]" for extent in found.extents)


@dataclass(frozen=True)
class Access:
    """An array element or a scalar. With no name, its one subscript is used as a number."""

    name: str
    subscripts: tuple[Affine, ...]


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """A statement. The sets hold positions in `references`."""

    references: tuple[Access, ...] = ()
    """In the order written."""
    text: str
    """C, in which `$n$` stands for reference n."""
    operator: str = ""
    """Such as `+=`, if it is one assignment, whose target is the first reference."""
    written: frozenset[int] = frozenset()
    read: frozenset[int] = frozenset()
    summed: frozenset[int] = frozenset()
    """Those that stand for a running sum."""
    defines: frozenset[str] = frozenset()
    """The scalars that it is sure to set, and does not read."""
    plain: bool = False
    """Only + - * / in the target's own type, so it reads the same on vectors."""


@dataclass(frozen=True)
class Loop:
    counter: str
    """Steps by one."""
    value: Affine
    """What a recipe calls L1, L2...: for a loop over tiles, where the tile starts."""
    label: str
    pragmas: tuple[str, ...] = ()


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
    row: int = 0
    """Where its assignments begin among those of its origin."""

    @property
    def counters(self) -> list[str]:
        return [loop.counter for loop in self.loops]

    def shares(self, other: "Piece", depth: int) -> bool:
        """Say whether both are inside the same `depth` outer loops."""
        return self.places[:depth] == other.places[:depth]

    def subscripts(self, reference: Access) -> list[Affine]:
        return [subscript.substitute(dict(self.indices)) for subscript in reference.subscripts]

    def writes(self, position: tuple[int, int]) -> bool:
        return position[1] in self.assignments[position[0]].written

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


@dataclass(frozen=True)
class Surroundings:
    """The preprocessed source, which a variant keeps but for the function's body."""

    macros: Mapping[str, Scalar]
    before: str
    signature: str
    variant_signature: str
    argument_names: tuple[str, ...]
    is_void: bool
    body: str
    after: str
    assumed: Mapping[str, str]
    """The values of the arguments and globals on which the loops' analysis rests."""
    exposes_locals: bool
    """The function has no other result than its local arrays, so they are moved out of it."""


@dataclass(frozen=True, eq=False)
class Nest:
    function: str
    surroundings: Surroundings
    arguments: tuple[Variable | str, ...]
    """Arrays, and the values of the other arguments."""
    global_values: Mapping[str, Scalar]
    """The global scalars that are set before each call."""
    returned: str | None
    """The type of the function's value, if it computes one."""
    variables: dict[str, Variable]
    results: frozenset[str]
    """The arguments and globals that it may change."""
    read: frozenset[str]
    words: frozenset[str]
    """Every identifier in the source, for generated ones to avoid."""
    sizes: dict[str, Affine]
    """Bounds keep these symbolic, so that a recipe numbers its statements alike at any size."""
    numbers: dict[str, int]
    """The source's own macros that are whole numbers."""
    pieces: tuple[Piece, ...]
    parallel: frozenset[int]
    """The pieces that the source runs on several threads."""
    reorders_sums: bool = False

    @cached_property
    def written(self) -> set[str]:
        """The variables that the loops write."""
        return {r.name for piece in self.pieces for at, r in piece.references() if piece.writes(at)}

    def fresh(self, name: str) -> str:
        while name in self.words:
            name += "_"
        return name
