"""C's syntax trees and arithmetic types."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from pycparser import c_ast, c_generator

from harness.core.errors import ConfigError

SyntaxNode = Any

FLOATING = ("float", "double", "long double")
ELEMENT_BYTES = {"float": 4, "double": 8, "long double": 16, "_Bool": 1, "signed char": 1} | {
    sign + name: size
    for name, size in {"char": 1, "short": 2, "int": 4, "long": 8, "long long": 8}.items()
    for sign in ("", "unsigned ")
}
"""As on 64-bit Linux."""
STEPS = {"++": 1, "p++": 1, "--": -1, "p--": -1}
FORMS = {
    "While": "a while loop",
    "DoWhile": "a do-while loop",
    "StructRef": "a member of a struct",
    "CompoundLiteral": "a compound literal",
}


def c_text(node: SyntaxNode) -> str:
    """Spell a tree in C."""
    return str(c_generator.CGenerator(reduce_parentheses=True).visit(node))


def walk(node: SyntaxNode) -> Iterator[SyntaxNode]:
    """Yield a node and all below it."""
    waiting = [node]
    while waiting:
        yield (found := waiting.pop())
        waiting.extend(found)


def mentioned(node: SyntaxNode) -> set[str]:
    """Return the identifiers that a tree uses."""
    return {part.name for part in walk(node) if isinstance(part, c_ast.ID)}


def assigned(node: SyntaxNode) -> set[str]:
    """Return the scalars that a tree may change."""
    names = set()
    for part in walk(node):
        match part:
            case c_ast.Assignment(lvalue=c_ast.ID(name=name)):
                names.add(name)
            case c_ast.UnaryOp(op=op, expr=c_ast.ID(name=name)) if op in STEPS or op == "&":
                names.add(name)
    return names


def is_static(declared: SyntaxNode) -> bool:
    """Say whether a variable outlives the block that declares it."""
    return bool(set(declared.storage) - {"register", "auto"})


def refuse(node: SyntaxNode, what: str, remedy: str = "") -> NoReturn:
    """Raise an error that names a construct and its line."""
    place = next((part.coord for part in walk(node) if part.coord), None)
    where = f"{place.file}:{place.line}: " if place else ""
    raise ConfigError(f"{where}{what} is not supported", remedy)


def refuse_form(node: SyntaxNode) -> NoReturn:
    """Refuse a kind of statement or expression by its name."""
    kind = type(node).__name__
    refuse(node, FORMS.get(kind, kind.lower()), "use for loops, if and assignments")


def type_named(words: Sequence[str]) -> str | None:
    """Return the usual spelling of an arithmetic type, or None for any other type."""
    rest = " ".join(
        sorted((w for w in words if w not in ("int", "signed", "unsigned")), reverse=True)
    )
    name = ("unsigned " if "unsigned" in words else "") + (rest or "int")
    name = "signed char" if name == "char" and "signed" in words else name
    return name if name in ELEMENT_BYTES else None


def limits(kind: str) -> tuple[int, int]:
    """Return the least and the greatest value that an integer type holds on every node."""
    bits = 8 * ELEMENT_BYTES[kind]
    if kind in ("_Bool", "char"):
        return 0, 127 if kind == "char" else 1
    if kind.startswith("unsigned"):
        return 0, 2**bits - 1
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def common_type(*kinds: str) -> str:
    """Return the type in which C combines integers of these types."""
    return max("int", *kinds, key=lambda kind: (ELEMENT_BYTES[kind], kind.startswith("unsigned")))


def integer_literal(text: str) -> tuple[int, str] | None:
    """Return the value and the type of an integer as C writes it."""
    if not (match := re.fullmatch(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d*)([ul]*)", text.lower())):
        return None
    digits, suffix = match.groups()
    value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
    for kind in ("int", "unsigned int", "long", "unsigned long")[2 if "l" in suffix else 0 :]:
        if kind.startswith("unsigned"):
            is_allowed = "u" in suffix or digits[0] == "0"
        else:
            is_allowed = "u" not in suffix
        if is_allowed and value <= limits(kind)[1]:
            return value, kind
    return None
