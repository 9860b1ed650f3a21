"""Reading an affine loop nest from C. Whatever cannot be analysed exactly is refused by name."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

from pycparser import c_ast, c_generator, c_parser

from harness.core.errors import ConfigError, suggest
from harness.kernels.affine import Affine, compare, number, polyhedron, variable
from harness.kernels.nest import ELEMENT_BYTES, Access, Assignment, Loop, Nest, Piece, Variable

MAX_DEPTH = 8
MAX_STATEMENTS = 32
MAX_ARRAY_BYTES = 2**36
SCALAR_ARGUMENT = "1.5"

SyntaxNode = Any
INTEGER_WORDS = {"int", "long", "short", "signed", "unsigned"}
COMPARISONS = ("<", "<=", ">", ">=", "==")
MATH_NAMES = "sqrt cbrt exp exp2 log log2 log10 pow fabs fmin fmax fma hypot sin cos tan atan tanh"
MATH = {name + suffix for name in MATH_NAMES.split() for suffix in ("", "f")}
FORMS = {
    "While": "a while loop",
    "DoWhile": "a do-while loop",
    "FuncCall": "a function call",
    "StructRef": "a member of a struct",
    "UnaryOp": "an increment or a pointer",
    "ExprList": "the comma operator",
}


def read_nest(
    text: str, where: str, function: str | None, constants: Mapping[str, int | float]
) -> Nest:
    """Parse a C function's loop nest. `constants` gives its macros and scalar arguments."""
    try:
        return _Reader(where, constants).read(text, function)
    except c_parser.ParseError as error:
        raise ConfigError(str(error), "harness reads C99 with no typedefs from headers") from None
    except RecursionError:
        raise ConfigError(f"{where} has an expression that is nested too deeply") from None


def _c(node: SyntaxNode) -> str:
    return str(c_generator.CGenerator(reduce_parentheses=True).visit(node))


class _Reader:
    def __init__(self, where: str, constants: Mapping[str, int | float]) -> None:
        self.where = where
        self.constants = dict(constants)
        self.variables: dict[str, Variable] = {}
        self.locals: list[str] = []
        self.pieces: list[Piece] = []
        self.indices: dict[str, Affine] = {}
        self.ends: dict[str, tuple[Affine, Affine]] = {}

    def refuse(self, node: SyntaxNode, what: str, remedy: str = "") -> NoReturn:
        line = f":{node.coord.line}" if node.coord else ""
        raise ConfigError(f"{self.where}{line}: {what} is not supported", remedy)

    def read(self, text: str, function: str | None) -> Nest:
        text = re.sub(
            r"(?s)/\*.*?(?:\*/|\Z)|//[^\n]*", lambda m: " " + "\n" * m[0].count("\n"), text
        )
        directives = [line.strip() for line in text.splitlines() if line.lstrip().startswith("#")]
        kept = [line for line in directives if self.directive(line)]
        self.sizes = {f"size_{k}": number(v) for k, v in self.constants.items() if type(v) is int}
        unit = c_parser.CParser().parse(re.sub(r"(?m)^[ \t]*#.*", "", text), self.where)
        functions = {n.decl.name: n for n in unit.ext if isinstance(n, c_ast.FuncDef)}
        if function is None and len(functions) == 1:
            (function,) = functions
        if function not in functions:
            remedy = suggest(function or "", functions)
            raise ConfigError(f"{self.where}: name the kernel's function with procedure()", remedy)
        declaration, body = functions[function].decl, functions[function].body
        declaration.storage, declaration.funcspec = [], []
        parameters = declaration.type.args.params if declaration.type.args else []
        arguments = tuple(map(self.argument, parameters))
        self.block(body, (), (), ())
        if not any(self.variables[a.references[0].name].extents for a in self.assignments()):
            raise ConfigError(f"{self.where}: {function} has no loop that writes to an array")
        named = {parameter.name for parameter in parameters}
        macros = [f"#define {k} {v}" for k, v in self.constants.items() if k not in named]
        nest = Nest(
            function=declaration.name,
            prelude="\n".join(kept + macros),
            signature=_c(declaration),
            locals=tuple(self.locals),
            arguments=arguments,
            variables=self.variables,
            words=frozenset(re.findall(r"\w+", text)) | set(self.constants),
            sizes=self.sizes,
            pieces=tuple(map(self.padded, self.pieces)),
        )
        self.require_bounds(nest)
        return nest

    def assignments(self) -> list[Assignment]:
        return [assignment for piece in self.pieces for assignment in piece.assignments]

    def directive(self, line: str) -> bool:
        """Note a numeric macro, which is a default. Say whether variants need the line."""
        if macro := re.fullmatch(r"#\s*define\s+(\w+)\s+\(?(-?\d+)(\.\d*(?:e-?\d+)?)?\)?", line):
            value = float(macro[2] + macro[3]) if macro[3] else int(macro[2])
            self.constants.setdefault(macro[1], value)
        elif not re.match(r"#\s*(include\s*<|pragma\s+(end)?scop$)", line):
            raise ConfigError(
                f"{self.where}: the directive `{line[:60]}` is not supported",
                "only #include <...> and #define NAME NUMBER are",
            )
        return "<" in line

    def declared(self, node: SyntaxNode) -> Variable:
        """Return a declared array or scalar; every kind of integer has the type `int`."""
        if not isinstance(node, c_ast.Decl):
            self.refuse(node, "a kernel without named arguments", "pass its arrays to it")
        extents, kind = [], node.type
        while isinstance(kind, c_ast.ArrayDecl) and kind.dim is not None:
            extents.append(self.concrete(kind.dim))
            kind = kind.type
        if not isinstance(kind, c_ast.TypeDecl):
            self.refuse(node, f"the pointer {node.name}", f"give its extents: {node.name}[N][N]")
        words = getattr(kind.type, "names", ["struct"])
        if set(words) <= INTEGER_WORDS and not extents:
            return Variable(node.name, "int")
        if (name := " ".join(words)) not in ELEMENT_BYTES:
            self.refuse(node, f"the type {name} of {node.name}", "use double or float")
        if node.name in self.variables:
            self.refuse(node, f"a second variable named {node.name}", "rename it")
        if min(extents, default=1) < 1 or math.prod(extents) * 8 > MAX_ARRAY_BYTES:
            self.refuse(node, f"{node.name}{extents}", "an array holds from 1 element to 64 GiB")
        self.variables[node.name] = Variable(node.name, name, tuple(extents))
        return self.variables[node.name]

    def argument(self, node: SyntaxNode) -> Variable | str:
        found = self.declared(node)
        if found.extents:
            node.type.dim_quals = ["restrict"]  # the driver allocates each array apart
            return found
        if found.type == "int":
            return str(self.concrete(c_ast.ID(node.name, node.coord)))
        return str(self.constants.get(node.name, SCALAR_ARGUMENT))

    def affine(self, node: SyntaxNode) -> Affine:
        if isinstance(node, c_ast.Constant) and re.fullmatch(r"(0|[1-9]\d*)[lL]?", node.value):
            return number(int(node.value.rstrip("lL")))
        if isinstance(node, c_ast.ID):
            if node.name in self.indices:
                return self.indices[node.name]
            if f"size_{node.name}" in self.sizes:
                return variable(f"size_{node.name}")
            remedy = "give it a whole number under [constants] in kernel.toml"
            self.refuse(node, f"{node.name}, which is neither a loop index nor a size,", remedy)
        if isinstance(node, c_ast.UnaryOp) and node.op in ("+", "-"):
            return self.affine(node.expr) * (-1 if node.op == "-" else 1)
        if isinstance(node, c_ast.BinaryOp):
            left, right = self.affine(node.left), self.affine(node.right)
            if node.op in ("+", "-"):
                return left + right if node.op == "+" else left - right
            a, b = left.substitute(self.sizes), right.substitute(self.sizes)
            if node.op == "*" and not (a.terms and b.terms):
                return left * b.constant if a.terms or not right.terms else right * a.constant
            if node.op == "/" and not (a.terms or b.terms) and a.constant >= 0 < b.constant:
                return number(a.constant // b.constant)
        self.refuse(node, f"the bound or subscript `{_c(node)}`, which is not affine,")

    def concrete(self, node: SyntaxNode) -> int:
        if (value := self.affine(node).substitute(self.sizes)).terms:
            self.refuse(node, f"`{_c(node)}`, which is not a constant,")
        return value.constant

    def condition(self, node: SyntaxNode) -> list[Affine]:
        if isinstance(node, c_ast.BinaryOp) and node.op == "&&":
            return self.condition(node.left) + self.condition(node.right)
        if not isinstance(node, c_ast.BinaryOp) or node.op not in COMPARISONS:
            self.refuse(node, f"the condition `{_c(node)}`", "compare affine values, joined by &&")
        return compare(self.affine(node.left), node.op, self.affine(node.right))

    def block(
        self,
        node: SyntaxNode,
        loops: tuple[Loop, ...],
        places: tuple[tuple[int, ...], ...],
        constraints: tuple[Affine, ...],
    ) -> None:
        match node:
            case c_ast.Compound():
                for item in node.block_items or []:
                    self.block(item, loops, places, constraints)
            case c_ast.For():
                loop, bounds = self.loop(node, len(loops))
                self.block(
                    node.stmt, (*loops, loop), (*places, (len(self.pieces),)), constraints + bounds
                )
                del self.indices[loop.label]
            case c_ast.If(iffalse=None):
                self.block(node.iftrue, loops, places, (*constraints, *self.condition(node.cond)))
            case c_ast.Decl():
                self.local(node, loops, places, constraints)
            case c_ast.Assignment() if loops:
                self.add(self.assignment(node), loops, places, constraints)
            case c_ast.EmptyStatement():
                pass
            case c_ast.Assignment():
                self.refuse(node, "an assignment outside the loops", "make it an initialiser")
            case c_ast.If():
                self.refuse(node, "else", "write a second if")
            case _:
                kind = type(node).__name__
                self.refuse(node, FORMS.get(kind, kind.lower()), "use for loops and assignments")

    def local(
        self,
        node: SyntaxNode,
        loops: tuple[Loop, ...],
        places: tuple[tuple[int, ...], ...],
        constraints: tuple[Affine, ...],
    ) -> None:
        found = self.declared(node)
        if found.extents or node.storage:
            self.refuse(node, f"the local array or static {node.name}", "make it an argument")
        if found.type == "int":
            if node.init is not None:
                self.refuse(node, f"the integer {node.name}", "write its value where it is used")
        elif loops and node.init is not None:
            self.locals.append(f"{found.type} {found.name};")
            first = c_ast.Assignment("=", c_ast.ID(node.name, node.coord), node.init, node.coord)
            self.block(first, loops, places, constraints)
        else:
            if self.pieces and node.init is not None:
                self.refuse(node, f"initialising {node.name} after a loop", "move it to the top")
            self.locals.append(_c(node) + ";")

    def loop(self, node: SyntaxNode, depth: int) -> tuple[Loop, tuple[Affine, ...]]:
        if depth == MAX_DEPTH:
            self.refuse(node, f"a nest deeper than the limit of {MAX_DEPTH} loops")
        match node.init:
            case c_ast.DeclList(decls=[c_ast.Decl(name=name, init=start)]) if start is not None:
                pass
            case c_ast.Assignment(op="=", lvalue=c_ast.ID(name=name), rvalue=start):
                pass
            case _:
                self.refuse(node, "a for loop that does not start by setting one index")
        if name in self.indices or name in self.variables or name in self.constants:
            self.refuse(node, f"the loop index {name}, which already stands for something else,")
        first, counter = self.affine(start), variable(f"{name}_{depth}")
        match node.next:
            case c_ast.UnaryOp(op="++" | "p++" | "--" | "p--", expr=c_ast.ID(name=stepped)):
                step = 1 if "+" in node.next.op else -1
            case c_ast.Assignment(op="+=" | "-=", lvalue=c_ast.ID(name=stepped), rvalue=amount):
                step = self.concrete(amount) * (1 if "+" in node.next.op else -1)
            case c_ast.Assignment(
                op="=", lvalue=c_ast.ID(name=stepped), rvalue=c_ast.BinaryOp(op="+" | "-") as total
            ) if _c(total.left) == stepped:
                step = self.concrete(total.right) * (1 if total.op == "+" else -1)
            case _:
                stepped, step = None, 0
        if stepped != name or not step or node.cond is None:
            self.refuse(node, f"a loop that does not step {name} by a constant up to a bound")
        self.indices[name] = counter if step == 1 else first + counter * step
        first = first if step == 1 else number(0)
        bounds = self.condition(node.cond)
        loop = Loop(f"{name}_{depth}", counter, name)
        if any(bound.factor(loop.counter) >= 0 for bound in bounds):
            self.refuse(node, f"the condition `{_c(node.cond)}`, which does not end the loop,")
        last = bounds[0] + counter if bounds[0].factor(loop.counter) == -1 else first
        self.ends[f"{len(self.pieces)}/{depth}"] = (first, last)
        return loop, (counter - first, *bounds)

    def assignment(self, node: SyntaxNode) -> Assignment:
        if node.op not in ("=", "+=", "-=", "*=", "/="):
            self.refuse(node, f"the operator {node.op}")
        references = [self.reference(node.lvalue)]
        types = {self.variables[references[0].name].type}

        def spell(part: SyntaxNode) -> str:
            match part:
                case c_ast.Constant() if part.type in ("int", "float", "double"):
                    types.update({part.type} & {"double"})
                    return str(part.value)
                case c_ast.ID(name=name) if name in self.indices:
                    references.append(Access("", (self.indices[name].substitute(self.sizes),)))
                    types.add("int")
                case c_ast.ID(name=name) if name in self.constants and name not in self.variables:
                    types.update({"double"} if isinstance(self.constants[name], float) else ())
                    return str(name)
                case c_ast.ID() | c_ast.ArrayRef():
                    references.append(self.reference(part))
                    types.add(self.variables[references[-1].name].type)
                case c_ast.BinaryOp():
                    types.update(() if part.op in ("+", "-", "*", "/") else {part.op})
                    return f"({spell(part.left)} {part.op} {spell(part.right)})"
                case c_ast.UnaryOp(op="+" | "-"):
                    return f"({part.op}{spell(part.expr)})"
                case c_ast.Cast():
                    types.add("cast")
                    return f"(({_c(part.to_type)}){spell(part.expr)})"
                case c_ast.TernaryOp():
                    types.add("?")
                    return f"({spell(part.cond)} ? {spell(part.iftrue)} : {spell(part.iffalse)})"
                case c_ast.FuncCall(name=c_ast.ID(name=name)) if name in MATH and part.args:
                    types.add(name)
                    return f"{name}({', '.join(map(spell, part.args.exprs))})"
                case _:
                    form = FORMS.get(type(part).__name__, "the expression")
                    self.refuse(part, f"{form}, `{_c(part)}`,")
            return f"{{{len(references) - 1}}}"

        value = spell(node.rvalue)
        value = value[1:-1] if isinstance(node.rvalue, c_ast.BinaryOp) else value
        return Assignment(tuple(references), node.op, value, plain=len(types) == 1)

    def reference(self, node: SyntaxNode) -> Access:
        subscripts: list[Affine] = []
        base = node
        while isinstance(base, c_ast.ArrayRef):
            subscripts.insert(0, self.affine(base.subscript).substitute(self.sizes))
            base = base.name
        found = self.variables.get(base.name) if isinstance(base, c_ast.ID) else None
        if found is None or len(found.extents) != len(subscripts):
            remedy = "use elements of the function's own arrays, and its double or float variables"
            self.refuse(node, f"the use of `{_c(node)}`", remedy)
        return Access(found.name, tuple(subscripts))

    def add(
        self,
        assignment: Assignment,
        loops: tuple[Loop, ...],
        places: tuple[tuple[int, ...], ...],
        constraints: tuple[Affine, ...],
    ) -> None:
        if (count := len(self.assignments())) == MAX_STATEMENTS:
            raise ConfigError(f"{self.where} is past the limit of {MAX_STATEMENTS} assignments")
        last = self.pieces[-1] if self.pieces else None
        # No command can part neighbours, and as one piece they unroll in their own order.
        if last and (last.places[:-1], last.constraints) == (places, constraints):
            assignments, numbers = (*last.assignments, assignment), (*last.numbers, count)
            self.pieces[-1] = replace(last, assignments=assignments, numbers=numbers)
            return
        origin = len(self.pieces)
        indices = tuple((loop.counter, loop.value) for loop in loops)
        places = (*places, (origin,))
        self.pieces.append(
            Piece(origin, (assignment,), (count,), loops, places, constraints, indices)
        )

    def padded(self, piece: Piece) -> Piece:
        """Sink a statement to full depth, as CHiLL does: to a neighbour's first or last turn."""
        same_nest = [other for other in self.pieces if other.shares(piece, 1)]
        for depth in range(len(piece.loops), max(len(other.loops) for other in same_nest)):
            deeper = (other for other in same_nest if len(other.loops) > depth)
            guide = min(deeper, key=lambda o: (abs(o.origin - piece.origin), -o.origin))
            ends = self.ends[f"{guide.places[depth][0]}/{depth}"]
            outer = dict(zip(guide.counters, map(variable, piece.counters), strict=False))
            loop = guide.loops[depth]
            fixed = compare(loop.value, "==", ends[guide.origin < piece.origin].substitute(outer))
            piece = replace(
                piece,
                loops=(*piece.loops, loop),
                places=(*piece.places, (0,)),
                constraints=(*piece.constraints, *fixed),
                indices=(*piece.indices, (loop.counter, loop.value)),
            )
        return piece

    def require_bounds(self, nest: Nest) -> None:
        """Past its extent, an element would be another one, and the dependences would be wrong."""
        for piece in (piece.at(nest.sizes) for piece in nest.pieces):
            for _, reference in piece.references():
                extents = nest.variables[reference.name].extents
                for subscript, extent in zip(reference.subscripts, extents, strict=True):
                    for outside in (subscript * -1 - 1, subscript - extent):
                        if not polyhedron(piece.counters, [*piece.constraints, outside]).is_empty():
                            raise ConfigError(
                                f"{self.where}: statement {piece.numbers[0]} goes outside "
                                f"{reference.name}{list(extents)}",
                                "check its bounds and subscripts",
                            )
