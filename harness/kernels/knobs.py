"""Whether two values of a macro are the same problem, so that it is there to be tuned."""

from harness.kernels.affine import Affine, Polyhedron, variable
from harness.kernels.nest import Nest, Piece
from harness.kernels.preprocess import WORD


def same_work(one: Nest, other: Nest) -> bool:
    """Say whether both run the same statements on the same elements, equally often."""
    macros = one.surroundings.macros
    changed = {name for name in macros if macros[name] != other.surroundings.macros[name]}
    if (one.arguments, one.global_values) != (other.arguments, other.global_values):
        return False
    if _globals(one) != _globals(other):
        return False
    pieces = [[piece.at(nest.sizes) for piece in nest.pieces] for nest in (one, other)]
    if len(pieces[0]) != len(pieces[1]):
        return False
    for first, second in zip(*pieces, strict=True):
        texts = [assignment.text for assignment in first.assignments]
        if texts != [assignment.text for assignment in second.assignments]:
            return False
        words = set(WORD.findall(" ".join(texts)))
        if changed & words and (_matters(one, first) or words & _read(one)):
            return False
        if _matters(one, first) and not _equal(_work(one, first), _work(other, second)):
            return False
    return True


def _globals(nest: Nest) -> list[object]:
    return [found for found in nest.variables.values() if found.is_global]


def _read(nest: Nest) -> set[str]:
    """Return the variables whose values the loops use, other than in bounds and subscripts."""
    return {a.references[at].name for p in nest.pieces for a in p.assignments for at in a.read}


def _matters(nest: Nest, piece: Piece) -> bool:
    written = {reference.name for at, reference in piece.references() if piece.writes(at)}
    return bool(written & (nest.results | _read(nest)))


def _work(nest: Nest, piece: Piece) -> Polyhedron:
    """Return the subscripts of each execution, and the counters of any loops that repeat them."""
    values: list[Affine] = [
        subscript
        for assignment in piece.assignments
        for reference in assignment.references
        if not reference.name or nest.variables[reference.name].storage != "private"
        for subscript in reference.subscripts
    ]
    for counter in map(variable, piece.counters):
        if not piece.image(values).reverse().apply_range(piece.image([counter])).is_single_valued():
            values.append(counter)
    return piece.image(values).range()


def _equal(one: Polyhedron, other: Polyhedron) -> bool:
    return bool(
        one.get_space().is_equal(other.get_space()) and one.to_set().is_equal(other.to_set())
    )
