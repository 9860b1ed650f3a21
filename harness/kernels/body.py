"""The C of a loop body: its unrolled copies, and sums that stay in vector registers."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.kernels.affine import Affine, number, variable
from harness.kernels.dependence import overlap
from harness.kernels.nest import Access, Nest, Piece
from harness.kernels.syntax import ELEMENT_BYTES

VECTOR_BYTES = """\
#if defined(__AVX512F__)
#define HARNESS_VECTOR_BYTES 64
#elif defined(__AVX__)
#define HARNESS_VECTOR_BYTES 32
#else
#define HARNESS_VECTOR_BYTES 16
#endif"""


@dataclass(frozen=True)
class Buffer:
    """Where a copy lies."""

    name: str
    starts: Sequence[str]
    """For each dimension of the array, the C variable that holds the first copied index.
    Where there is none, the buffer is one element wide."""
    layout: Sequence[int]
    """The array's dimensions, slowest first."""

    def subscripts(self, original: Sequence[Affine]) -> list[Affine]:
        return [
            original[at] - variable(self.starts[at]) if self.starts[at] else number(0)
            for at in self.layout
        ]


def element(name: str, subscripts: Sequence[Affine]) -> str:
    """Spell an array's element in C."""
    return name + "".join(f"[{subscript}]" for subscript in subscripts)


def indented(lines: Sequence[str]) -> list[str]:
    return ["    " + line for line in lines]


@dataclass(frozen=True)
class Body:
    nest: Nest
    piece: Piece
    names: Mapping[str, Affine]
    """What each counter is called in C."""
    buffers: Mapping[tuple[int, int], Buffer]

    def locate(self, row: int, column: int) -> Access:
        reference = self.piece.assignments[row].references[column]
        subscripts = [each.substitute(self.names) for each in self.piece.subscripts(reference)]
        if copy := self.piece.copy_of((row, column)):
            buffer = self.buffers[copy.key]
            return Access(buffer.name, tuple(buffer.subscripts(subscripts)))
        return Access(reference.name, tuple(subscripts))

    def located(self, row: int) -> list[Access]:
        return [self.locate(row, at) for at in range(len(self.piece.assignments[row].references))]

    def unrolled(self, without: str = "") -> Iterator[dict[str, Affine]]:
        names = [name for name, _ in self.piece.offsets]
        ranges = (range(1 if name == without else length) for name, length in self.piece.offsets)
        for values in itertools.product(*ranges):
            yield dict(zip(names, map(number, values), strict=True))

    def statement(self, row: int, operands: Sequence[str]) -> str:
        text = self.piece.assignments[row].text
        return re.sub(r"\$(\d+)\$", lambda mark: operands[int(mark[1])], text)

    def lines(self) -> list[str]:
        if not self.piece.loops:
            return self.piece.assignments[0].text.splitlines()
        rows = [self.located(row) for row in range(len(self.piece.assignments))]
        return [
            self.statement(row, [_spell(reference, offsets) for reference in references])
            for offsets in self.unrolled()
            for row, references in enumerate(rows)
        ]

    def accumulates(self) -> bool:
        """Say whether the innermost loop keeps updating elements that nothing else in it reads."""
        piece = self.piece
        if len(piece.assignments) > 1 or not piece.assignments[0].operator:
            return False
        target, *reads = piece.assignments[0].references
        if not target.subscripts:
            return False
        if any(subscript.factor(piece.counters[-1]) for subscript in piece.subscripts(target)):
            return False
        others = (read for read in reads if read.name == target.name and read != target)
        depth = len(piece.loops) - 1
        return not any(overlap((piece, target), (piece, read), depth) for read in others)

    def lanes(self, references: list[Access]) -> tuple[str, int]:
        """Return an unrolled dimension along which every reference is contiguous or still."""
        for name, length in self.piece.offsets:
            steps = [[subscript.factor(name) for subscript in r.subscripts] for r in references]
            moving = [any(step) for step in steps]
            assignment = self.piece.assignments[0]
            apart = all(
                not references[0].subscripts[-1].factor(n)
                for n, _ in self.piece.offsets
                if n != name
            )
            if (
                assignment.plain
                and length.bit_count() == 1
                and moving[0]
                and apart
                and (assignment.operator != "=" or any(moving[1:]))
                and all(not any(step[:-1]) and step[-1] == 1 for step in steps if any(step))
            ):
                return name, length
        return "", 1

    def in_registers(self, header: str) -> list[str]:
        """Return the loop `header` with its targets loaded before it and stored after it."""
        references, fresh = self.located(0), self.nest.fresh
        along, length = self.lanes(references)
        kind = self.nest.variables[self.piece.assignments[0].references[0].name].type
        vector, parts, part = fresh("vector"), fresh("parts"), fresh("part")

        def in_memory(reference: Access, offsets: Mapping[str, Affine]) -> str:
            if any(subscript.factor(along) for subscript in reference.subscripts):
                return f"(({vector} *)&{_spell(reference, offsets)})[{part}]"
            return _spell(reference, offsets)

        sums: dict[str, str] = {}
        updates = []
        for offsets in self.unrolled(without=along):
            operands = [in_memory(reference, offsets) for reference in references]
            name = fresh(f"sum{len(sums)}") + (f"[{part}]" if along else "")
            held = sums.setdefault(operands[0], name)
            updates.append(self.statement(0, [held if o == operands[0] else o for o in operands]))
        stores = [f"{memory} = {held};" for memory, held in sums.items()]
        loads = [f"{held} = {memory};" for memory, held in sums.items()]
        if not along:
            return [*(f"{kind} {load}" for load in loads), *block(header, updates), *stores]
        # Compilers do not reliably find these vectors by themselves. A row of the block takes
        # as many of the processor's own vectors as it needs.
        row_bytes = length * ELEMENT_BYTES[kind]
        each = f"for (int {part} = 0; {part} < {parts}; {part}++)"
        return [
            f"typedef {kind} {vector} __attribute__((",
            f"    vector_size(HARNESS_MIN({row_bytes}, HARNESS_VECTOR_BYTES)),",
            f"    aligned({ELEMENT_BYTES[kind]}), may_alias));",  # last, or gcc drops them
            f"enum {{ {parts} = {row_bytes} / sizeof({vector}) }};",
            f"{vector} {', '.join(s.replace(f'[{part}]', f'[{parts}]') for s in sums.values())};",
            *block(each, loads),
            *block(header, block(each, updates)),
            *block(each, stores),
        ]


def block(header: str, lines: Sequence[str]) -> list[str]:
    """Return C lines in braces, after a header such as a `for`."""
    return [f"{header} {{".lstrip(), *indented(lines), "}"]


def _spell(reference: Access, offsets: Mapping[str, Affine]) -> str:
    subscripts = [subscript.substitute(offsets) for subscript in reference.subscripts]
    return element(reference.name, subscripts) if reference.name else str(subscripts[0])
