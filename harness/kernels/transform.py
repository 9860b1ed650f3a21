"""A recipe, applied to a nest: the pieces that result, or the command that cannot be obeyed."""

import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from harness.core.errors import ConfigError
from harness.kernels import blocking, reordering
from harness.kernels.affine import SET, polyhedron, widest
from harness.kernels.dependence import broken_dependence, carried_dependence, lifetime, populated
from harness.kernels.nest import PARALLEL, Copy, Nest, Piece
from harness.kernels.recipe import Argument, RecipeCommand
from harness.kernels.schedule import LoopSchedule, whole

MAX_LOOPS = 20
MAX_PIECES = 256


def transform(
    nest: Nest, commands: Sequence[RecipeCommand], *, numbers_updates_twice: bool = True
) -> list[Piece]:
    """Return the pieces that run, or refuse the command that breaks a dependence."""
    try:
        return _transformed(LoopSchedule(nest, numbers_updates_twice), commands)
    except ConfigError:
        # After a lone loop(0), a recipe may still name the statements of the later nests.
        if [set(c.arguments) for c in commands if c.name == "loop" and _is_flat(c)] == [{0}]:
            with suppress(ConfigError):
                others = [command for command in commands if command.name != "loop"]
                return _transformed(LoopSchedule(nest, numbers_updates_twice), others)
        raise


def _is_flat(command: RecipeCommand) -> bool:
    return not any(isinstance(argument, list) for argument in command.arguments)


def _transformed(schedule: LoopSchedule, commands: Sequence[RecipeCommand]) -> list[Piece]:
    nest, steps = schedule.nest, []
    for command in commands:
        try:
            _apply(schedule, command)
        except ConfigError as error:
            raise error.within(f"{command.where}: {command}") from None
        steps.append(schedule.pieces)
    pieces = populated(nest, schedule.pieces)
    if _fault(nest, pieces):
        for command, step in zip(commands, steps, strict=True):
            if fault := _fault(nest, populated(nest, step)):
                raise ConfigError(f"{command.where}: {command} is refused: {fault}")
    if not any(_parallel_depths(piece) for piece in pieces):
        pieces = _parallel_as_in_source(nest, pieces, 0)
    return _with_private_buffers(nest, pieces, schedule)


def _apply(schedule: LoopSchedule, command: RecipeCommand) -> None:
    method = COMMANDS[command.name]
    try:
        inspect.signature(method).bind(schedule, *command.arguments)
    except TypeError as error:
        raise ConfigError(str(error)) from None
    method(schedule, *command.arguments)
    bodies = [piece for piece in schedule.pieces if piece.loops]
    if len(bodies) > MAX_PIECES or any(len(piece.loops) > MAX_LOOPS for piece in bodies):
        raise ConfigError(f"past the limit of {MAX_PIECES} loop bodies, {MAX_LOOPS} loops deep")


def _fault(nest: Nest, pieces: list[Piece]) -> str | None:
    name = broken_dependence(nest, pieces)
    marked = {p.places[: depth + 1] for p in pieces for depth in _parallel_depths(p)}
    for place in marked:
        if any(place[:depth] in marked for depth in range(len(place))):
            return "one parallel loop is inside another"
        group = [piece for piece in pieces if piece.places[: len(place)] == place]
        name = name or carried_dependence(nest, group, len(place) - 1)
    return name and f"it breaks a dependence on {name.rstrip('_')}, so the result would change"


def _parallel_depths(piece: Piece) -> list[int]:
    return [depth for depth, loop in enumerate(piece.loops) if PARALLEL in loop.pragmas]


def _marked(piece: Piece, depth: int, pragma: str) -> Piece:
    loops = list(piece.loops)
    loops[depth] = replace(loops[depth], pragmas=(*loops[depth].pragmas, pragma))
    return replace(piece, loops=tuple(loops))


def _parallel_as_in_source(nest: Nest, pieces: list[Piece], depth: int) -> list[Piece]:
    """Run on threads what the source does, by the outermost loops that allow it."""
    result = []
    ordered = sorted(pieces, key=lambda piece: piece.places)
    for _, siblings in itertools.groupby(ordered, lambda piece: piece.places[depth]):
        group = list(siblings)
        if depth == len(group[0].loops) or not nest.parallel & {p.origin for p in group}:
            result += group
        elif _repeats(group, depth) and not carried_dependence(nest, group, depth):
            result += [_marked(piece, depth, PARALLEL) for piece in group]
        else:
            result += _parallel_as_in_source(nest, group, depth + 1)
    return result


def _repeats(group: list[Piece], depth: int) -> bool:
    domains = (polyhedron(piece.counters, piece.constraints) for piece in group)
    outer = (each.remove_dims(SET, depth + 1, each.dim(SET) - depth - 1) for each in domains)
    return any(widest(each) != 1 for each in outer)


def _with_private_buffers(nest: Nest, pieces: list[Piece], schedule: LoopSchedule) -> list[Piece]:
    """Give each private variable storage, inside the loops that its values do not outlive."""
    pieces = list(pieces)
    for name in (found.name for found in nest.variables.values() if found.storage == "private"):
        uses = {
            at: frozenset(position for position, r in piece.references() if r.name == name)
            for at, piece in enumerate(pieces)
        }
        groups = {at: frozenset([at]) for at, positions in uses.items() if positions}
        depths = {at: len(pieces[at].loops) for at in groups}
        for a, b in itertools.combinations_with_replacement(list(groups), 2):
            if (depth := lifetime(name, pieces[a], pieces[b])) is not None:
                depths[a] = min(depths[a], depth)
                groups |= dict.fromkeys(joined := groups[a] | groups[b], joined)
        for group in dict.fromkeys(groups.values()):
            serial, depth = next(schedule.serials), min(depths[at] for at in group)
            for at in group:
                piece = pieces[at]
                rank = next(len(r.subscripts) for _, r in piece.references() if r.name == name)
                copy = Copy(serial, name, depth, uses[at], rank - 1, 1)
                pieces[at] = replace(piece, copies=(*piece.copies, copy))
    return pieces


def _loop(schedule: LoopSchedule, first: Argument, last: Argument | None = None) -> None:
    most = len(schedule.roots) - 1
    first = whole(first, "the nest", 0, most)
    schedule.select(first, first if last is None else whole(last, "the last nest", first, most))


def _omp_for(
    schedule: LoopSchedule, statement: Argument, level: Argument, private: Argument = ""
) -> None:
    """What is private follows from the dependences, so CHiLL's list of it is not needed."""
    _mark(schedule, statement, level, PARALLEL)


def _pragma(schedule: LoopSchedule, statement: Argument, level: Argument, text: Argument) -> None:
    if not isinstance(text, str) or not re.fullmatch(r"[\w ()=,.:+-]+", text):
        raise ConfigError("give the pragma's words, as in 'GCC unroll 4'")
    if re.search(r"\b(omp|acc|ivdep|simd|assume_safety)\b", text):
        raise ConfigError("a pragma that promises independence is not supported", "use omp_for")
    _mark(schedule, statement, level, text)


def _mark(schedule: LoopSchedule, statement: Argument, level: Argument, pragma: str) -> None:
    depth, group = schedule.level(statement, level) - 1, schedule.inside(statement, level)
    schedule.change(group, [_marked(piece, depth, pragma) for piece in group])


COMMANDS: dict[str, Callable[..., None]] = {
    "original": lambda schedule: None,
    "loop": _loop,
    "omp_for": _omp_for,
    "pragma": _pragma,
    "tile": blocking.tile,
    "unroll": blocking.unroll,
    "unroll_extra": blocking.unroll,
    "datacopy": blocking.datacopy,
    "permute": reordering.permute,
    "split": reordering.split,
    "peel": reordering.peel,
    "distribute": reordering.distribute,
    "fuse": reordering.fuse,
    "shift": reordering.shift,
    "shift_to": reordering.shift_to,
    "skew": reordering.skew,
    "scale": reordering.scale,
    "reverse": reordering.reverse,
    "nonsingular": reordering.nonsingular,
}
