"""The moves that transformations are made of, and unroll-and-jam."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.core.errors import ConfigError
from harness.kernels.affine import Affine, negation, number, variable
from harness.kernels.nest import Loop, Piece

BEFORE, MAIN, AFTER = -1, 0, 1


def ranked(piece: Piece, depth: int, *rank: int) -> Piece:
    """Order the piece among those that shared its loop at `depth`."""
    places = list(piece.places)
    places[depth] += rank
    return replace(piece, places=tuple(places))


def restricted(piece: Piece, *constraints: Affine) -> Piece:
    """Return the piece with only the iterations that also meet these constraints."""
    return replace(piece, constraints=piece.constraints + constraints)


def wrapped(piece: Piece, depth: int, loop: Loop, rank: int = MAIN) -> Piece:
    """Put a new loop around the loop at `depth`, which takes `rank` inside it."""
    return replace(
        piece,
        loops=(*piece.loops[:depth], loop, *piece.loops[depth:]),
        places=(*piece.places[: depth + 1], (rank,), *piece.places[depth + 1 :]),
        copies=tuple(replace(c, depth=c.depth + (c.depth > depth)) for c in piece.copies),
    )


def renamed(value: Affine, old: Piece, new: Piece) -> Affine:
    """Restate a value over the loops that two pieces share."""
    return value.substitute(dict(zip(old.counters, map(variable, new.counters), strict=False)))


def separated(piece: Piece) -> list[Piece]:
    """Return a piece for each statement, in the same loops."""
    if len(piece.assignments) == 1:
        return [piece]
    parts = []
    for row, assignment in enumerate(piece.assignments):
        copies = (
            replace(copy, references=frozenset((0, c) for r, c in copy.references if r == row))
            for copy in piece.copies
        )
        part = replace(
            piece,
            assignments=(assignment,),
            numbers=piece.numbers[row : row + 1],
            left_by=piece.left_by[row : row + 1],
            row=piece.row + row,
            copies=tuple(copy for copy in copies if copy.references),
        )
        parts.append(ranked(part, len(piece.loops), row))
    return parts


def recounted(piece: Piece, old: Mapping[str, Affine]) -> Piece:
    """Change the counters' meaning. `old` gives what they were, in terms of what they become."""
    return replace(
        piece,
        loops=tuple(replace(loop, value=loop.value.substitute(old)) for loop in piece.loops),
        constraints=tuple(constraint.substitute(old) for constraint in piece.constraints),
        indices=tuple((name, value.substitute(old)) for name, value in piece.indices),
    )


def revalued(piece: Piece, depth: int, value: Affine) -> Piece:
    """Make the loop at `depth` run through `value` in rising order.

    Its counter still steps by one: it follows `value` divided by the stride.
    """
    loop = piece.loops[depth]
    if not (factor := value.factor(loop.counter)):
        raise ConfigError(f"level {depth + 1} would not depend on its own loop")
    stride, inner = abs(factor), piece.counters[depth:]
    terms = ((name, by // stride) for name, by in value.terms if name not in inner)
    rest = Affine.of(terms, value.constant // stride)
    loops = (*piece.loops[:depth], replace(loop, value=value), *piece.loops[depth + 1 :])
    old = (variable(loop.counter) - rest) * (factor // stride)
    return recounted(replace(piece, loops=loops), {loop.counter: old})


def multiplied(piece: Piece, rows: Sequence[Sequence[int]]) -> Piece:
    """Give the loops the values `rows` times their old ones, plus a last column if there is one.

    Column operations bring the map to Hermite's triangular form, in which counters that step by
    one visit the new values in order.
    """
    values = [
        sum((loop.value * by for loop, by in zip(piece.loops, row, strict=False)), Affine())
        + sum(row[len(piece.loops) :])
        for row in rows
    ]
    loops = (replace(loop, value=value) for loop, value in zip(piece.loops, values, strict=True))
    piece = replace(piece, loops=tuple(loops))
    for depth, own in enumerate(piece.counters):
        for other in piece.counters[depth + 1 :]:
            while divisor := piece.loops[depth].value.factor(other):
                times = piece.loops[depth].value.factor(own) // divisor
                step = {own: variable(other), other: variable(own) - variable(other) * times}
                piece = recounted(piece, step)
        if not piece.loops[depth].value.factor(own):
            raise ConfigError("the matrix is singular")
        piece = revalued(piece, depth, piece.loops[depth].value)
    return piece


@dataclass(frozen=True)
class Unrolling:
    """How the loop at `depth` is unrolled, in the counters of the group's first piece."""

    depth: int
    amount: int
    first: Affine
    ends: list[Affine]
    """The loop's bounds, which hold for the whole group."""
    serial: int


def unrolled(group: list[Piece], block: Unrolling, empty: Callable[[Piece], bool]) -> list[Piece]:
    """Part each piece into whole blocks, whose copies need no guards, and what is left over."""

    def parted(piece: Piece, side: int = MAIN) -> list[Piece]:
        ends = [renamed(end, group[0], piece) for end in block.ends]
        own = replace(block, first=renamed(block.first, group[0], piece), ends=ends)
        return _jammed(piece, own, side)

    parts = [parted(piece) for piece in group]
    whole = [piece for piece, (main, *_) in zip(group, parts, strict=True) if not empty(main)]
    for at, piece in enumerate(group):
        # A statement that was sunk into a loop fills no block, and keeps its side of that loop.
        if whole and all(piece is not other for other in whole):
            parts[at] = parted(piece, BEFORE if piece.places < whole[0].places else AFTER)
    return [part for main, *rest in parts for part in (main, *(r for r in rest if not empty(r)))]


def _jammed(piece: Piece, block: Unrolling, fringe_side: int) -> list[Piece]:
    """Return the whole blocks, then the rest. A `fringe_side` of MAIN follows the bounds."""
    depth, old = block.depth, piece.loops[block.depth]
    counter, offset = f"block_{block.serial}", f"offset_{block.serial}"
    start = block.first + variable(counter) * block.amount
    loop = replace(old, counter=counter, value=old.value.substitute({old.counter: start}))

    def throughout(constraint: Affine) -> Affine:
        worst = start + (block.amount - 1) * (constraint.factor(old.counter) < 0)
        return constraint.substitute({old.counter: worst})

    within = variable(old.counter) - start
    within_block = (*piece.loops[:depth], replace(old, pragmas=()), *piece.loops[depth + 1 :])
    rest = replace(piece, loops=within_block, numbers=(), left_by=piece.numbers or piece.left_by)
    rest = restricted(rest, within, number(block.amount - 1) - within)
    parts = []
    # Blocks that the loop's own ends cut short run before or after it, in their old order.
    for at, end in enumerate(sorted(block.ends, key=lambda end: -end.factor(old.counter))):
        short = wrapped(restricted(rest, negation(throughout(end))), depth, loop)
        parts.append(ranked(short, depth, BEFORE if end.factor(old.counter) > 0 else AFTER, at))
        rest = restricted(rest, throughout(end))
    # Where inner bounds follow this loop, each block has a fringe of its own.
    for constraint in piece.constraints:
        if constraint.factor(old.counter) and constraint not in block.ends:
            inmost = next(filter(None, map(constraint.factor, reversed(piece.counters))))
            side = fringe_side or (BEFORE if inmost > 0 else AFTER)
            fringe = wrapped(restricted(rest, negation(throughout(constraint))), depth, loop, side)
            parts.append(ranked(fringe, depth, MAIN))
            rest = restricted(rest, throughout(constraint))
    loops = [replace(o, value=o.value.substitute({old.counter: start})) for o in piece.loops]
    places = list(piece.places)
    places[depth + 1] = (MAIN, *places[depth + 1])
    each = {old.counter: start + variable(offset)}
    main = replace(
        piece,
        loops=(*loops[:depth], loop, *loops[depth + 1 :]),
        places=tuple(places),
        constraints=tuple(dict.fromkeys(map(throughout, [*piece.constraints, *block.ends]))),
        indices=tuple((name, value.substitute(each)) for name, value in piece.indices),
        offsets=((offset, block.amount), *piece.offsets),
    )
    return [ranked(main, depth, MAIN), *parts]
