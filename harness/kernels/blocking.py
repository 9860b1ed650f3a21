"""The commands that work on blocks of iterations: tile, unroll and datacopy."""

import math
from dataclasses import replace

from harness.core.errors import ConfigError, suggest
from harness.kernels.affine import Affine, compare, constraints_of, variable, widest
from harness.kernels.dependence import broken_dependence, populated
from harness.kernels.moves import Unrolling, renamed, restricted, unrolled, wrapped
from harness.kernels.nest import Copy, Loop, Piece
from harness.kernels.recipe import Argument, reference_numbers
from harness.kernels.schedule import LoopSchedule, whole

MAX_UNROLLED = 1024


def tile(
    schedule: LoopSchedule,
    statement: Argument,
    level: Argument,
    size: Argument,
    control_level: Argument = 1,
    method: Argument = 0,
    alignment_offset: Argument = 1,
    alignment_multiple: Argument = 1,
) -> None:
    """Put a loop over tiles of the loop at `level` outside the loop at `control_level`."""
    level = schedule.level(statement, level)
    depth = whole(control_level, "the control level", 1, level) - 1
    size, counted = whole(size, "the tile size"), whole(method, "the method", 0, 1)
    if whole(alignment_multiple, "the alignment", 1) > 1:
        raise ConfigError("the alignment of tiles is not supported")
    group = schedule.inside(statement, control_level)
    if any(len(piece.loops) < level for piece in group):
        raise ConfigError(f"not every statement in loop {control_level} has a level {level}")
    own, name = group[0], f"tile_{next(schedule.serials)}"
    values = [piece.loops[level - 1].value for piece in group]
    bounds = constraints_of(schedule.range_of(group, depth, values), [*own.counters[:depth], name])
    first = schedule.first_value(bounds, name, own)
    label = own.loops[level - 1].label
    tiled = []
    for piece, value in zip(group, values, strict=True):
        start = renamed(first, own, piece) + variable(name) * size
        within = [value - start, start + size - 1 - value]
        piece = restricted(piece, *(within if size else compare(variable(name), "==", Affine())))
        loop = Loop(name, variable(name) if counted else start, label + label[-1])
        tiled.append(wrapped(piece, depth, loop))
    schedule.change(group, tiled)


def unroll(
    schedule: LoopSchedule,
    statement: Argument,
    level: Argument,
    amount: Argument,
    cleanup_level: Argument = 0,
) -> None:
    """Unroll a loop, and jam the copies of the loops inside it."""
    level = schedule.level(statement, level)
    group = schedule.inside(statement, level)
    if cleanup_level not in (0, level):
        raise ConfigError("a cleanup level other than the unrolled one is not supported")
    amount = whole(amount, "the amount")
    if amount == 1:
        return
    own, counter = group[0], group[0].counters[level - 1]
    earlier = [p for p in schedule.pieces if p.left_by == own.numbers and counter in p.counters]
    schedule.change(group, _jammed(schedule, group, level - 1, amount))
    # Rows that an earlier unroll left over would otherwise run without vectors.
    for piece in (piece for piece in earlier if not any(piece is other for other in group)):
        depth = piece.counters.index(counter)
        if sum(other.shares(piece, depth + 1) for other in schedule.pieces) == 1:
            parts = _jammed(schedule, [piece], depth, amount)
            if not broken_dependence(schedule.nest, populated(schedule.nest, parts)):
                schedule.change([piece], parts)


def _jammed(schedule: LoopSchedule, group: list[Piece], depth: int, amount: int) -> list[Piece]:
    own, counter = group[0], group[0].counters[depth]
    span = schedule.range_of(group, depth, [variable(piece.counters[depth]) for piece in group])
    if (amount := amount or widest(span) or 1) == 1:
        return group
    if amount * max(math.prod(n for _, n in p.offsets) for p in group) > MAX_UNROLLED:
        raise ConfigError(f"past the limit of {MAX_UNROLLED} copies of a loop's body")
    ends = [b for b in constraints_of(span, own.counters[: depth + 1]) if b.factor(counter)]
    block = Unrolling(
        depth, amount, schedule.first_value(ends, counter, own), ends, next(schedule.serials)
    )
    return unrolled(group, block, schedule.empty)


def datacopy(schedule: LoopSchedule, what: Argument, level: Argument, *options: Argument) -> None:
    """Send references to an array through a buffer."""
    chosen: list[tuple[Piece, tuple[int, int], str]] = []
    if isinstance(what, list):
        for entry in what:
            chosen += _numbered_references(schedule, entry, level)
    else:
        array, options = options[0] if options else "", options[1:]
        arrays = _arrays(schedule)
        if not isinstance(array, str) or array not in arrays:
            raise ConfigError(f"there is no array {array!r}", suggest(str(array), arrays))
        for piece in schedule.inside(what, level):
            chosen += [(piece, at, array) for at, r in piece.references() if r.name == array]
    if len(names := {name for _, _, name in chosen}) != 1:
        raise ConfigError("choose references to exactly one array")
    if any(piece.copy_of(at) for piece, at, _ in chosen):
        raise ConfigError("a copy of a copy is not supported")
    # The first option allows extra reads; we always copy a whole box.
    filled: list[Argument] = [*options, *(False, -1, 1, 0, 0)[len(options) :]]
    _, fastest, stride, alignment, memory, *extra = filled
    if stride != 1 or memory or extra:
        raise ConfigError("a padding stride and a memory type are not supported")
    name, serial = names.pop(), next(schedule.serials)
    rank = len(schedule.nest.variables[name].extents)
    fastest = whole(fastest, "the fastest dimension", -1, rank - 1) % rank
    alignment = whole(alignment, "the alignment", -4096, 4096)
    old = list({id(piece): piece for piece, _, _ in chosen}.values())
    depth = whole(level, "the level", 1) - 1
    new = []
    for piece in old:
        positions = frozenset(at for owner, at, _ in chosen if owner is piece)
        copy = Copy(serial, name, depth, positions, fastest, alignment)
        new.append(replace(piece, copies=(*piece.copies, copy)))
    schedule.change(old, new)


def _numbered_references(
    schedule: LoopSchedule, entry: Argument, level: Argument
) -> list[tuple[Piece, tuple[int, int], str]]:
    statement, wanted = reference_numbers(entry)
    piece = schedule.inside(statement, level)[0]
    row = piece.numbers.index(statement)
    assignment, arrays, found = piece.assignments[row], _arrays(schedule), []
    for at, reference in piece.references():
        if at[0] == row and reference.name in arrays:
            # The target of `+=` is a read and then a write.
            is_update = at[1] in assignment.read & assignment.written
            found += [(at, reference.name)] * (1 + (is_update and schedule.numbers_updates_twice))
    return [(piece, *found[whole(n, "a reference", 0, len(found) - 1)]) for n in wanted]


def _arrays(schedule: LoopSchedule) -> list[str]:
    variables = schedule.nest.variables.values()
    return [found.name for found in variables if found.extents and found.storage != "private"]
