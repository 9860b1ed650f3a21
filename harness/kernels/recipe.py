"""Recipes in CHiLL's two script syntaxes, read as data."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass

from harness.core.errors import ConfigError
from harness.kernels.expressions import evaluate, expression, parse

MAX_COMMANDS = 200

TRANSFORMATIONS = ("original", "permute", "tile", "unroll", "datacopy", "split")
# These choose files, print, or tell CHiLL about sizes that are known here anyway.
WITHOUT_EFFECT = {"source", "destination", "format", "known", "exit"} | {
    f"print{what}" for what in ("", "_code", "_dep", "_space")
}
TRUTH = {"false": False, "true": True}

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
    procedure: str | None
    lines: tuple[ast.Assign | ast.Call, ...]

    @property
    def names(self) -> set[str]:
        """Every word in it, those in quoted conditions too."""
        return {word for line in self.lines for word in re.findall(r"\w+", ast.unparse(line))}

    def commands(self, parameters: Mapping[str, float]) -> list[RecipeCommand]:
        """Fill in the parameters. Where the recipe assigns to one, the parameter wins."""
        names: dict[str, float] = {**TRUTH, **parameters}
        commands = []
        for line in self.lines:
            where = f"{self.where}:{line.lineno}"
            try:
                if isinstance(line, ast.Assign):
                    if (name := ast.unparse(line.targets[0])) not in parameters:
                        names[name] = evaluate(line.value, names)
                else:
                    name = ast.unparse(line.func)
                    arguments = (_argument(node, names, name == "datacopy") for node in line.args)
                    commands.append(RecipeCommand(name, tuple(arguments), where))
            except ConfigError as error:
                raise error.within(where) from None
        return commands


def _argument(node: ast.expr, names: Mapping[str, float], arrays: bool) -> Argument:
    match node:
        case ast.List() | ast.Tuple() | ast.Set():
            return [_argument(item, names, False) for item in node.elts]
        case ast.Name(id=name) if arrays and name not in names:
            return name
        case ast.Constant(value=str(text)) if arrays:
            return text
        case ast.Constant(value=str(text)):
            node = expression(text, "the condition")
    if isinstance(node, ast.Compare):
        return re.sub(r"[A-Za-z_]\w*", lambda m: str(names.get(m[0], m[0])), ast.unparse(node))
    return evaluate(node, names)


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
        r"(?m)^(source|procedure|format|loop)[ \t]*:([^#\n]*)",
        lambda header: f"{header[1]}({header[2].strip()!r})",
        text,
    )
    text = re.sub(r"(?m)^(print|exit)\b(?![ \t]*\().*", "", text)
    procedure = None
    lines: list[ast.Assign | ast.Call] = []
    for line in parse(text + "\n", where):
        match line:
            case ast.ImportFrom(module="chill") | ast.Expr(value=ast.Constant()):
                pass
            case ast.Assign(targets=[ast.Name()]):
                lines.append(line)
            case ast.Expr(value=ast.Call(func=ast.Name(id=name), keywords=[]) as call):
                match name, call.args:
                    case "procedure" | "loop", [ast.Constant(value=0 | "0")]:
                        pass
                    case "procedure", [ast.Constant(value=str(function))]:
                        procedure = function
                    case "loop", _:
                        raise ConfigError(f"{where}:{line.lineno}: only loop(0) is supported")
                    case _ if name in TRANSFORMATIONS:
                        lines.append(call)
                    case _ if name not in WITHOUT_EFFECT:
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
