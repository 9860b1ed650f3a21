"""Reading a kernel's function from C: its loops, what it is given and what it leaves."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from pycparser import c_ast, c_parser

from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.kernels.flow import Flow
from harness.kernels.nest import VARIANT, Assignment, Nest, Surroundings, Variable, declaration
from harness.kernels.preprocess import WORD, outline, preprocess, spelt, tidy
from harness.kernels.privates import privatised
from harness.kernels.scope import Scope
from harness.kernels.syntax import (
    FLOATING,
    SyntaxNode,
    c_text,
    integer_literal,
    mentioned,
    refuse,
    walk,
)

FLOATING_ARGUMENT, INTEGER_ARGUMENT = "1.5", "1"


def read_nest(
    text: str,
    where: str,
    function: str | int | None,
    constants: Mapping[str, Scalar],
    flags: Sequence[str] = (),
) -> Nest:
    """Parse a C function. `constants` gives its macros and scalar arguments."""
    try:
        return _read(text, where, function, constants, flags)
    except c_parser.ParseError as error:
        said = str(error)
        remedy = "harness reads C99, whose loops work on numbers and arrays of them"
        raise ConfigError(said if where in said else f"{where}: {said}", remedy) from None
    except RecursionError:
        raise ConfigError(f"{where} has an expression that is nested too deeply") from None


def _read(
    text: str,
    where: str,
    wanted: str | int | None,
    constants: Mapping[str, Scalar],
    flags: Sequence[str],
) -> Nest:
    first = outline(text, where, flags)
    try:
        named = first.argument_names(first.function(wanted, where))
    except ConfigError:
        named = set()  # the whole reading, which follows, says why
    declared = {name for each in first.declarations if not each.is_function for name in each.names}
    macros = {name: value for name, value in constants.items() if name not in named | declared}
    unit = preprocess(text, where, macros, flags)
    span = unit.function(wanted, where)
    file = c_parser.CParser().parse(unit.needed_by(span), where)
    scope = Scope(file, macros, {*WORD.findall(unit.text), *unit.macros, *constants})
    function = scope.functions[span.names[0]]
    global_values = {name: value for name, value in constants.items() if name in declared - named}
    _set_globals(global_values, scope, where)
    presets = {n: v for n, v in scope.integers.known.items() if scope.visible.get(n)}
    given = _arguments(function, scope, constants)
    flow = Flow(scope)
    flow.read(function.body)
    variables = scope.sized_variables(where)

    in_loops = [assignment for piece in flow.pieces for assignment in piece.assignments]
    written = {a.references[at].name for a in in_loops for at in a.written}
    read = {a.references[at].name for a in in_loops for at in a.read}
    scalars = {n for n in written if variables[n].storage == "local" and not variables[n].extents}
    pieces = privatised(flow.pieces, variables, scalars - flow.shared, scope.fresh)
    helpers = (mentioned(other) for other in scope.functions.values() if other is not function)
    in_helpers = {n for n in set().union(*helpers) if n in variables and variables[n].is_global}
    outside = (flow.outside | in_helpers) & variables.keys() - scope.constant
    results = {n for n in written | outside if variables[n].storage not in ("local", "private")}
    returned = _returned(function, scope)
    exposed = [] if results or returned else list(flow.declarations)
    if not any(piece.loops for piece in pieces) or not (
        results or returned or set(exposed) & written
    ):
        raise ConfigError(f"{where}: {span.names[0]} has no loop that writes a result to check")
    for name in exposed:
        variables[name] = replace(variables[name], storage="global")
        origin = flow.declarations[name]
        pieces[origin] = replace(pieces[origin], assignments=(Assignment(text=""),))
    items = function.body.block_items
    items[:] = [i for i in items if not (isinstance(i, c_ast.Decl) and i.name in exposed)]

    relied_on = {name: value for name, value in given.items() if isinstance(value, str)} | {
        name: str(value.cases[0][0].substitute(scope.integers.sizes))
        for name, value in presets.items()
        if name not in scope.constant and name not in given
    }
    function.decl.storage, function.decl.funcspec = [], []
    statics = [f"static {declaration(variables[name])};" for name in exposed]
    literals = {name: integer_literal(text.strip("()")) for name, text in unit.macros.items()}
    return Nest(
        function=span.names[0],
        surroundings=Surroundings(
            macros=macros,
            before="\n".join([tidy(unit.text[: span.start]), *statics]),
            signature=c_text(function.decl),
            variant_signature=_variant_signature(function.decl, VARIANT + span.names[0]),
            argument_names=tuple(given),
            is_void=not any(isinstance(p, c_ast.Return) and p.expr for p in walk(function.body)),
            body=c_text(function.body).strip(),
            after=tidy(unit.text[span.stop :]),
            assumed={n: value for n, value in relied_on.items() if n in scope.integers.used},
            exposes_locals=bool(exposed),
        ),
        arguments=tuple(v if isinstance(v, str) else variables[v.name] for v in given.values()),
        global_values=global_values,
        returned=returned,
        variables=variables,
        results=frozenset(results | set(exposed)),
        read=frozenset(read | outside),
        words=frozenset(scope.words),
        sizes=scope.integers.sizes,
        numbers={name: literal[0] for name, literal in literals.items() if literal},
        pieces=tuple(map(flow.padded, pieces)),
        parallel=frozenset(flow.parallel if "-fopenmp" in flags else ()),
    )


def _arguments(
    function: SyntaxNode, scope: Scope, constants: Mapping[str, Scalar]
) -> dict[str, Variable | str]:
    """Declare the arguments. Return the arrays, and the values of the others."""
    given: dict[str, Variable | str] = {}
    for node in function.decl.type.args.params if function.decl.type.args else []:
        if c_text(node) == "void":
            continue
        found = scope.declare(node, "argument") if isinstance(node, c_ast.Decl) else None
        if not found:
            refuse(node, f"the argument `{c_text(node)}`", "pass numbers, and arrays of them")
        value = constants.get(node.name)
        if found.extents:
            given[node.name] = found
            continue
        scope.variables[node.name] = scope.visible[node.name] = replace(found, storage="local")
        default = FLOATING_ARGUMENT if found.type in FLOATING else INTEGER_ARGUMENT
        given[node.name] = default if value is None else spelt(value)
        _note_value(found, value, scope)
    return given


def _set_globals(values: Mapping[str, Scalar], scope: Scope, where: str) -> None:
    """Give values to the global scalars that the program's own `main` would have set."""
    for name, value in values.items():
        found = scope.visible.get(name)
        if not found or found.extents or name in scope.constant:
            raise ConfigError(
                f"{where}: {name} is not a scalar that the function uses and that can be set",
                "take it out of [constants], or make it a macro in the source",
            )
        scope.variables[name] = scope.visible[name] = replace(found, storage="preset")
        scope.integers.forget([name])
        _note_value(found, value, scope)


def _note_value(found: Variable, value: Scalar | None, scope: Scope) -> None:
    """Let bounds and subscripts use an integer whose value `kernel.toml` gives."""
    if found.type not in FLOATING and type(value) is int:
        scope.size(found.name, value, "long")
        scope.integers.remember(found.name, found.type, c_ast.ID(found.name))
        scope.integers.used.discard(found.name)


def _variant_signature(declared: SyntaxNode, name: str) -> str:
    """Spell the function's signature under another name, with `restrict` on each array."""
    declared = deepcopy(declared)
    for node in declared.type.args.params if declared.type.args else []:
        if isinstance(node.type, c_ast.ArrayDecl):
            node.type.dim_quals = ["restrict"]
        elif isinstance(node.type, c_ast.PtrDecl) and "restrict" not in node.type.quals:
            node.type.quals = [*node.type.quals, "restrict"]
    return re.sub(rf"\b{declared.name}(?=\()", name, c_text(declared), count=1)


def _returned(function: SyntaxNode, scope: Scope) -> str | None:
    """Return the type of the function's value, if that is more than a fixed status."""
    returns = [part for part in walk(function.body) if isinstance(part, c_ast.Return)]
    if not any(mentioned(part) for part in returns):
        return None
    if not (kind := scope.type_of(function.decl.type)):
        refuse(returns[0], "returning anything but a number")
    return kind
