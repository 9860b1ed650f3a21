"""Recipes in CHiLL's two script syntaxes, read as data."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass

from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.kernels.expressions import evaluate, expression, parse

MAX_COMMANDS = 200

TRANSFORMATIONS = """permute tile unroll unroll_extra datacopy split distribute fuse peel shift
shift_to skew reverse scale nonsingular omp_for pragma""".split()  # noqa: SIM905
# These choose files, print, or tell CHiLL about sizes that are known here anyway.
WITHOUT_EFFECT = re.compile(r"source|dest|destination|format|known|exit|print\w*")
TAKES_TEXT = ("datacopy", "pragma", "omp_for")
ORDER = re.compile(r"\d+(-\d+)*")
"""A list of levels, as the value of a parameter: `2-1-3`."""
BUILT_IN_NAMES = {"false": False, "true": True, "strided": 0, "counted": 1}

Argument = float | str | list["Argument"]
"""A number, a list, or text: an array's name or a condition on L1, L2..."""


@dataclass(frozen=True)
class RecipeCommand:
    name: str
    arguments: tuple[Argument, ...]
    where: str

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.arguments))})"


@dataclass(frozen=True)
class Recipe:
    where: str
    procedure: str | int | None
    lines: tuple[ast.Assign | ast.Call, ...]

    @property
    def names(self) -> set[str]:
        """Every word in it, those in quoted conditions too."""
        return {word for line in self.lines for word in re.findall(r"\w+", ast.unparse(line))}

    def uses(self, *commands: str) -> bool:
        calls = (line for line in self.lines if isinstance(line, ast.Call))
        return any(ast.unparse(call.func) in commands for call in calls)

    def commands(self, parameters: Mapping[str, Scalar]) -> list[RecipeCommand]:
        """Fill in the parameters. Where the recipe assigns to one, the parameter wins."""
        names: dict[str, Argument] = {**BUILT_IN_NAMES, **parameters}
        commands = []
        for line in self.lines:
            where = f"{self.where}:{line.lineno}"
            try:
                if isinstance(line, ast.Assign):
                    if (name := ast.unparse(line.targets[0])) not in parameters:
                        names[name] = _argument(line.value, names, False)
                else:
                    name = ast.unparse(line.func)
                    arguments = (_argument(node, names, name in TAKES_TEXT) for node in line.args)
                    commands.append(RecipeCommand(name, tuple(arguments), where))
            except ConfigError as error:
                raise error.within(where) from None
        return commands


def _argument(node: ast.expr, names: Mapping[str, Argument], as_text: bool) -> Argument:
    match node:
        case ast.List() | ast.Tuple() | ast.Set():
            return [_argument(item, names, as_text) for item in node.elts]
        case ast.Name(id=name) if name in names:
            value = names[name]
            if isinstance(value, str) and ORDER.fullmatch(value):
                return list(map(int, value.split("-")))
            return value
        case ast.Name(id=name) if as_text:
            return name
        case ast.Constant(value=str(text)) if as_text:
            return text
        case ast.Constant(value=str(text)):
            node = expression(text, "the condition")
    if isinstance(node, ast.Compare):
        return re.sub(r"[A-Za-z_]\w*", lambda m: str(names.get(m[0], m[0])), ast.unparse(node))
    return evaluate(node, {k: v for k, v in names.items() if not isinstance(v, list)})


def reference_numbers(entry: Argument) -> tuple[Argument, list[Argument]]:
    """Read datacopy's `(statement, [references])`, or the older `[statement, references...]`."""
    if not isinstance(entry, list) or len(entry) < 2:
        raise ConfigError("write the references like [(0, [1, 2])]")
    return entry[0], entry[1] if isinstance(entry[1], list) else entry[1:]


def read_recipe(text: str, where: str) -> Recipe:
    """Parse a recipe, and refuse the commands that are not supported."""
    # The older syntax has `key: value` headers, a bare `print`, and free indentation.
    text = re.sub(r"(?m)^[ \t]+", "", text)
    text = re.sub(
        r"(?m)^loop[ \t]*:[ \t]*(\d+)(?:[ \t]*-[ \t]*(\d+))?",
        lambda header: f"loop({', '.join(filter(None, header.groups()))})",
        text,
    )
    text = re.sub(
        r"(?m)^(source|dest|destination|procedure|format)[ \t]*:([^#\n]*)",
        lambda header: f"{header[1]}({header[2].strip()!r})",
        text,
    )
    text = re.sub(r"(?m)^(print|exit)\b(?![ \t]*\().*", "", text)
    procedure: str | int | None = None
    lines: list[ast.Assign | ast.Call] = []
    for line in parse(text + "\n", where):
        match line:
            case ast.ImportFrom(module="chill") | ast.Expr(value=ast.Constant()):
                pass
            case ast.Assign(targets=[ast.Name()]):
                lines.append(line)
            case ast.Expr(value=ast.Call(func=ast.Name(id=name), keywords=[]) as call):
                match name, call.args:
                    case "procedure", [ast.Constant(value=str() | int() as function)]:
                        procedure = int(function) if str(function).isdecimal() else function
                    case _ if name in (*TRANSFORMATIONS, "loop", "original"):
                        lines.append(call)
                    case _ if not WITHOUT_EFFECT.fullmatch(name):
                        raise ConfigError(
                            f"{where}:{line.lineno}: the command {name} is not supported",
                            f"harness applies {', '.join(TRANSFORMATIONS)}",
                        )
            case _:
                raise ConfigError(
                    f"{where}:{line.lineno}: `{text.split(chr(10))[line.lineno - 1][:60]}` is not "
                    "supported",
                    "a recipe holds NAME = NUMBER, and commands with plain arguments",
                )
    if len(lines) > MAX_COMMANDS:
        raise ConfigError(f"{where} is past the limit of {MAX_COMMANDS} commands")
    return Recipe(where, procedure, tuple(lines))
