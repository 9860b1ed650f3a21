"""The arithmetic of recipes and constraints. Python's parser reads it, and nothing executes it."""

import ast
import operator
from collections.abc import Callable, Mapping

from harness.core.config import Scalar
from harness.core.errors import ConfigError, suggest

LARGEST = 2**31

OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,  # CHiLL's Python is 2.7
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def parse(text: str, where: str) -> list[ast.stmt]:
    """Return the statements of a text. `where` names it in an error."""
    try:
        return ast.parse(text).body
    except SyntaxError as error:
        line = f":{error.lineno}" if "\n" in text and error.lineno else ""
        shown = (error.text or text).strip()[:80]
        raise ConfigError(
            f"{where}{line}: cannot read {shown!r}: {error.msg}",
            "look for a missing bracket, comma or value",
        ) from None
    except (RecursionError, MemoryError, ValueError):
        raise ConfigError(f"{where} is nested too deeply, or is not text") from None


def expression(text: str, where: str) -> ast.expr:
    """Parse a text that must be one expression."""
    match parse(text.strip(), where):
        case [ast.Expr(value=value)]:
            return value
    raise ConfigError(f"{where}: {text!r} is not one expression")


def names_in(node: ast.AST) -> set[str]:
    """Return the names that an expression reads."""
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def evaluate(node: ast.expr, names: Mapping[str, Scalar]) -> float:
    """Return a number or a truth value. Text can only be compared with `==` and `!=`."""

    def text(part: ast.expr) -> str | None:
        found = names.get(part.id) if isinstance(part, ast.Name) else getattr(part, "value", None)
        return found if isinstance(found, str) else None

    def value(part: ast.expr) -> float:
        match part:
            case ast.Constant(value=int() | float() as constant):
                found: float = constant
            case ast.Name(id=name):
                if name not in names:
                    raise ConfigError(f"{name} has no value", suggest(name, names))
                if isinstance(given := names[name], str):
                    raise ConfigError(f"{name} is text", f"compare it, as in {name} == {given!r}")
                found = given
            case ast.UnaryOp(op=op) if type(op) in OPERATORS:
                found = OPERATORS[type(op)](value(part.operand))
            case ast.BinOp(op=op) if type(op) in OPERATORS:
                found = OPERATORS[type(op)](value(part.left), value(part.right))
            case ast.BoolOp(op=joiner):
                return (all if isinstance(joiner, ast.And) else any)(map(value, part.values))
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [right]) if (
                text(left) is not None or text(right) is not None
            ):
                pair = [value(side) if text(side) is None else text(side) for side in (left, right)]
                return OPERATORS[type(test)](*pair)
            case ast.Compare(ops=ops) if all(type(op) in OPERATORS for op in ops):
                sides = [value(side) for side in (part.left, *part.comparators)]
                return all(OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops))
            case _:
                raise ConfigError(f"`{ast.unparse(part)[:60]}` is not supported", "use + - * / %")
        if abs(found) > LARGEST**2:
            raise ConfigError(f"`{ast.unparse(part)[:60]}` is too large")
        return found

    try:
        return value(node)
    except ZeroDivisionError:
        raise ConfigError(f"`{ast.unparse(node)[:60]}` divides by zero") from None
    except RecursionError:
        raise ConfigError("an expression is nested too deeply") from None
