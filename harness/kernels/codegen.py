"""Pieces to C, by scanning each polyhedron's shadows (Ancourt and Irigoin, 1991).

isl's own generator would have to see every unrolled copy, and knows nothing of buffers.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

from harness.core.errors import ConfigError
from harness.kernels.affine import (
    SET,
    Affine,
    Polyhedron,
    constraints_of,
    hull,
    number,
    polyhedron,
    variable,
    widest,
)
from harness.kernels.body import VECTOR_BYTES, Body, Buffer, block, element
from harness.kernels.dependence import overlap
from harness.kernels.dispatch import APART, dispatch
from harness.kernels.entry import with_body
from harness.kernels.nest import PARALLEL, Access, Copy, Nest, Piece, Variable, declaration
from harness.kernels.syntax import ELEMENT_BYTES

CACHE_LINE_BYTES = 64
MAX_BUFFER_BYTES = 2**29
MAX_STACK_BYTES = 4096

MACROS = f"""\
#define HARNESS_MIN(x, y) ((x) < (y) ? (x) : (y))
#define HARNESS_MAX(x, y) ((x) > (y) ? (x) : (y))
#define HARNESS_FLOOR(x, d) ((x) < 0 ? -((d - 1 - (x)) / d) : (x) / d)
{VECTOR_BYTES}"""


def generate(nest: Nest, pieces: list[Piece]) -> str:
    """Return the preprocessed source, with a function of the transformed loops."""
    writer = _Writer(nest)
    loops = writer.sequence(sorted(pieces, key=lambda piece: piece.places), [], polyhedron([], []))
    header = f"__attribute__((noinline)) static {nest.surroundings.variant_signature}"
    variant = [header, *block("", [*writer.declarations, *loops])]
    body = dispatch(nest, has_static_buffers=bool(writer.declarations))
    return with_body(nest, "\n".join(body), "\n".join([MACROS, APART, "", *variant]))


def _extreme(macro: str, values: Sequence[str]) -> str:
    return reduce(lambda x, y: f"HARNESS_{macro}({x}, {y})", dict.fromkeys(values))


def _ends(constraints: Sequence[Affine], name: str) -> tuple[str, str]:
    """Return the first and last value of `name`, in C."""
    lower: list[str] = []
    upper: list[str] = []
    for constraint in constraints:
        factor = constraint.factor(name)
        rest, divisor = constraint - variable(name) * factor, abs(factor)
        top = rest * -1 + (divisor - 1) if factor > 0 else rest
        if all(by % divisor == 0 for _, by in top.terms):
            end = str(
                Affine.of(((n, by // divisor) for n, by in top.terms), top.constant // divisor)
            )
        else:
            end = f"HARNESS_FLOOR({top}, {divisor})"
        (lower if factor > 0 else upper).append(end)
    return _extreme("MAX", lower), _extreme("MIN", upper)


def _guarded(constraints: Sequence[Affine], lines: list[str]) -> list[str]:
    test = " && ".join(f"{constraint} >= 0" for constraint in constraints)
    return block(f"if ({test})", lines) if test else lines


@dataclass
class _Writer:
    """Its methods take the C names of the loops so far, and what those loops make certain."""

    nest: Nest
    declarations: list[str] = field(default_factory=list)
    buffers: dict[tuple[int, int], Buffer] = field(default_factory=dict)
    serials: Iterator[int] = field(default_factory=itertools.count)
    shadows: dict[int, list[Polyhedron]] = field(default_factory=dict)

    def shadow(self, piece: Piece, depth: int) -> Polyhedron:
        """Return a convex set that holds the values of the `depth` outer counters."""
        if id(piece) not in self.shadows:
            found = self.shadows[id(piece)] = [polyhedron(piece.counters, piece.constraints)]
            for at in reversed(range(1, len(piece.loops))):
                found.insert(0, found[0].remove_dims(SET, at, 1).remove_redundancies())
        return self.shadows[id(piece)][depth - 1]

    def sequence(self, pieces: list[Piece], names: list[str], known: Polyhedron) -> list[str]:
        depth = len(names)
        siblings = [
            list(group) for _, group in itertools.groupby(pieces, lambda p: p.places[depth])
        ]
        opening: list[list[str]] = [[] for _ in siblings]
        closing: list[list[str]] = [[] for _ in siblings]
        copies = {c.key: c for piece in pieces for c in piece.copies if c.depth == depth}
        for key, copy in sorted(copies.items()):
            users = [
                at
                for at, group in enumerate(siblings)
                if any(c.key == key for piece in group for c in piece.copies)
            ]
            span = [piece for group in siblings[users[0] : users[-1] + 1] for piece in group]
            fill, flush = self.copy(copy, span, names, known)
            opening[users[0]] += fill
            closing[users[-1]] += flush
        lines = []
        for before, group, after in zip(opening, siblings, closing, strict=True):
            if depth < len(group[0].loops):
                lines += [*before, *self.loop(group, names, known), *after]
                continue
            lines += before
            for piece in group:
                lines += _guarded(
                    self.unknown(piece, names, known), self.body(piece, names).lines()
                )
            lines += after
        return lines

    def body(self, piece: Piece, names: list[str]) -> Body:
        renaming = dict(zip(piece.counters, map(variable, names), strict=True))
        return Body(self.nest, piece, renaming, self.buffers)

    def unknown(self, piece: Piece, names: list[str], known: Polyhedron) -> list[Affine]:
        """Return the piece's constraints that its loops leave open."""
        domain = self.shadow(piece, len(names))
        if known.is_subset(domain):
            return []
        constraints = constraints_of(domain, names)
        return [c for c in constraints if not known.is_subset(polyhedron(names, [c]))]

    def bounds(
        self, convex: Polyhedron, names: list[str], known: Polyhedron
    ) -> tuple[list[Affine], list[Affine]]:
        """Return the bounds of the last dimension, and what else `convex` adds to `known`."""
        constraints = constraints_of(convex.gist(known.add_dims(SET, 1)).remove_divs(), names)
        if len({c.factor(names[-1]) > 0 for c in constraints if c.factor(names[-1])}) < 2:
            constraints = constraints_of(convex, names)  # it never runs here
        own = [c for c in constraints if c.factor(names[-1])]
        return own, [c for c in constraints if c not in own]

    def loop(self, group: list[Piece], outer: list[str], known: Polyhedron) -> list[str]:
        depth = len(outer)
        names = [*outer, name := self.nest.fresh(f"{group[0].loops[depth].label}{depth + 1}")]
        convex = hull(self.shadow(piece, depth + 1) for piece in group)
        own, guards = self.bounds(convex, names, known)
        known = known.add_dims(SET, 1).intersect(polyhedron(names, own + guards))
        first, last = _ends(own, name)
        header = f"for (long {name} = {first}; {name} <= {last}; {name}++)"
        piece = group[0]
        pragmas = dict.fromkeys(text for each in group for text in each.loops[depth].pragmas)
        if len(group) == 1 and len(piece.loops) == depth + 1 and first != last and not pragmas:
            body = self.body(piece, names)
            private = all(copy.depth <= depth for copy in piece.copies)
            if private and body.accumulates() and not self.unknown(piece, names, known):
                lines = block(f"if ({first} <= {last})", body.in_registers(header))
                return _guarded(guards, lines)
        lines = self.sequence(group, names, known)
        if first == last:
            if any(re.search(rf"\b{name}\b", line) for line in lines):
                lines = block("", [f"const long {name} = {first};", *lines])
            return _guarded(guards, lines)
        return _guarded(guards, [*(f"#pragma {text}" for text in pragmas), *block(header, lines)])

    def copy(
        self, copy: Copy, span: list[Piece], outer: list[str], known: Polyhedron
    ) -> tuple[list[str], list[str]]:
        """Return the code that fills a buffer with the box around what `span` reaches, and back."""
        depth, array = len(outer), self.nest.variables[copy.name]
        copied: list[tuple[bool, tuple[Piece, Access]]] = []
        direct = copied.copy()
        for piece in span:
            for position, reference in piece.references():
                if reference.name == copy.name:
                    through = piece.copy_of(position)
                    inside = through is not None and through.key == copy.key
                    (copied if inside else direct).append(
                        (piece.writes(position), (piece, reference))
                    )
        written = any(writes for writes, _ in copied)
        is_private = array.storage == "private"
        if not is_private and (
            any(not piece.loops for piece in span)
            or any(
                (written and writes) or ((written or writes) and overlap(one, other, depth))
                for (_, one), (writes, other) in itertools.product(copied, direct)
            )
        ):
            raise ConfigError(
                f"datacopy of {copy.name} at level {depth + 1} is refused: it breaks a "
                "dependence, since that loop also reaches the copied elements directly"
            )
        users = [use for _, use in copied]
        rank = len(users[0][1].subscripts)
        name = self.nest.fresh(f"{copy.name}_copy{next(self.serials)}")
        reached = [piece.touched(reference, depth) for piece, reference in users]
        indices = [self.nest.fresh(f"at{at}") for at in range(rank)]
        starts, openings, headers, sizes = [], [], [], []
        for at, index in enumerate(indices):
            names, start = [*outer, index], self.nest.fresh(f"{name}_from{at}")
            sides = (
                each.remove_dims(SET, depth + at + 1, rank - at - 1).remove_dims(SET, depth, at)
                for each in reached
            )
            own = [c for c in constraints_of(hull(sides), names) if c.factor(index)]
            if not is_private:
                own += [variable(index), number(array.extents[at] - 1) - variable(index)]
            box = polyhedron(names, own).intersect(known.add_dims(SET, 1))
            sizes.append(widest(box) or 1)
            if is_private and sizes[-1] == 1:
                starts.append("")
                continue
            first, last = _ends(self.bounds(polyhedron(names, own), names, known)[0], index)
            starts.append(start)
            openings.append(f"const long {start} = {first};")
            headers.append(f"for (long {index} = {start}; {index} <= {last}; {index}++)")
        layout = [*(at for at in range(rank) if at != copy.fastest), copy.fastest]
        buffer = self.buffers[copy.key] = Buffer(name, starts, layout)
        extents = [sizes[at] for at in layout]
        extents[-1] = _padded(extents[-1], copy.alignment, ELEMENT_BYTES[array.type])
        openings += self.allocate(copy, Variable(name, array.type, tuple(extents), "local"), span)
        if is_private:
            return openings, []
        if written and any(PARALLEL in p.loops[at].pragmas for p in span for at in range(depth)):
            # Writing back a box could undo another thread's work on an element in its gaps.
            raise ConfigError(f"datacopy of {copy.name}, which is written, is in a parallel loop")
        subscripts = list(map(variable, indices))
        there, here = element(copy.name, subscripts), element(name, buffer.subscripts(subscripts))

        def moved(statement: str) -> list[str]:
            return reduce(lambda lines, header: block(header, lines), headers[::-1], [statement])

        return openings + moved(f"{here} = {there};"), moved(f"{there} = {here};") * written

    def allocate(self, copy: Copy, buffer: Variable, span: list[Piece]) -> list[str]:
        """Declare a buffer: at the top, or if it is a small private one in the lines returned."""
        size = math.prod(buffer.extents) * ELEMENT_BYTES[buffer.type]
        if size > MAX_BUFFER_BYTES:
            raise ConfigError(
                f"the copy of {copy.name} is past the limit of 512 MiB", "tile it first"
            )
        if self.nest.variables[copy.name].storage == "private" and size <= MAX_STACK_BYTES:
            return [f"__attribute__((unused)) {declaration(buffer)};"]
        threaded = any(PARALLEL in loop.pragmas for p in span for loop in p.loops[: copy.depth])
        self.declarations.append(
            f"static {'__thread ' if threaded else ''}{declaration(buffer)} "
            f"__attribute__((aligned({CACHE_LINE_BYTES})));"
        )
        return []


def _padded(length: int, alignment: int, element_bytes: int) -> int:
    """Return a buffer's row length. Ours is an odd number of cache lines: it uses every set."""
    if alignment > 1:
        return -(-length // alignment) * alignment
    if alignment < -1:
        return next(n for n in itertools.count(length) if math.gcd(n, alignment) == 1)
    line = CACHE_LINE_BYTES // element_bytes
    return length if length <= line else (-(-length // line) | 1) * line
