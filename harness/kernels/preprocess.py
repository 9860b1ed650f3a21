"""A source as the C preprocessor leaves it, cut into its declarations."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from harness.core.config import Scalar
from harness.core.errors import ConfigError, suggest

PREPROCESSORS = ("cc", "gcc", "clang", "cpp")
TIMEOUT_S = 60
WORD = re.compile(r"\b[A-Za-z_]\w*")

_FLAGS = ("-D", "-U", "-I", "-std=", "-fopenmp")
_MARKER = re.compile(r'# (\d+) ("(?:\\.|[^"\\])*")(.*)')
_TOKEN = re.compile(r"""(?m)^[ \t]*#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S""")
_BRACKETED = re.compile(r"\([^(){}\[\]]*\)|\[[^(){}\[\]]*\]|\{[^(){}\[\]]*\}")
_SYSTEM_TYPEDEF = re.compile(r"\btypedef\s+(?!struct|union|enum)[\w\s]+?\b(\w+)\s*;")
# Those that change a type are kept, so that the parser refuses them.
_ATTRIBUTE = re.compile(
    r"__attribute__\s*\(\((?![^;]*?(?:vector_size|mode)\w*\s*\()"
    r"(?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\b__extension__\b"
)


@dataclass(frozen=True)
class Declaration:
    """One at file scope, or a function's definition."""

    start: int
    stop: int
    names: tuple[str, ...]
    is_function: bool


@dataclass(frozen=True)
class Unit:
    """The user's own code with its macros expanded. System headers remain as `#include` lines."""

    text: str
    declarations: tuple[Declaration, ...]
    typedefs: Mapping[str, str]
    """The plain ones of the system's headers, in order."""
    macros: Mapping[str, str]

    def function(self, wanted: str | int | None, where: str) -> Declaration:
        """Return the function of this name or position, or the only one that can be meant."""
        functions = {each.names[0]: each for each in self.declarations if each.is_function}
        if isinstance(wanted, int):
            wanted = next(iter(list(functions)[wanted:]), None)
        elif wanted is None:
            texts = {name: self.text[f.start : f.stop] for name, f in functions.items()}
            for sign in (r"#\s*pragma\s+scop", r"\bfor\b", ""):
                if likely := [name for name, text in texts.items() if re.search(sign, text)]:
                    likely = [name for name in likely if name != "main"] or likely
                    wanted = None if likely[1:] else likely[0]
                    break
        if wanted is None or wanted not in functions:
            problem = f"{where}: name the kernel's function with `function` in kernel.toml"
            if wanted:
                problem = f"{where} has no function {wanted}"
            raise ConfigError(problem, suggest(wanted or "", functions))
        return functions[wanted]

    def argument_names(self, function: Declaration) -> set[str]:
        """Return the last word of each argument, outside its extents."""
        head = _standard(self.text[function.start : function.stop]).partition("{")[0]
        listed = re.sub(r"(?m)^#.*|\[[^\]]*\]", "", head).partition("(")[2].split(",")
        return {word for argument in listed for word in WORD.findall(argument)[-1:]}

    def needed_by(self, function: Declaration) -> str:
        """Return standard C that holds the function and what it refers to, on their own lines."""
        owners: dict[str, list[Declaration]] = {}
        for each in self.declarations:
            for name in each.names:
                owners.setdefault(name, []).append(each)
        seen: set[str] = set()
        waiting = set(function.names)
        while waiting:
            seen.add(name := waiting.pop())
            texts = [self.text[each.start : each.stop] for each in owners.get(name, ())]
            waiting |= set(WORD.findall(" ".join([*texts, self.typedefs.get(name, "")]))) - seen
        parts = [" ".join(text for name, text in self.typedefs.items() if name in seen), "\n"]
        at = 0
        for each in self.declarations:
            parts.append(_blank(self.text[at : each.start]))
            text, at = self.text[each.start : each.stop], each.stop
            parts.append(_standard(text) if seen.intersection(each.names) else _blank(text))
        return "".join(parts)


def preprocess(text: str, where: str, macros: Mapping[str, Scalar], flags: Sequence[str]) -> Unit:
    """Preprocess a source. Whole numbers among `macros` stay as their names, but not in `#if`."""
    # An unknown word counts as 0 in `#if`, and marks the number's origin everywhere else.
    marked = {k: f"({v} + 0 * harness_size_{k})" for k, v in macros.items() if type(v) is int}
    defines = [f"-D{name}={marked.get(name, spelt(value))}" for name, value in macros.items()]
    output, errors = _run(without_defaults(text, macros), where, (*_own(flags), *defines))
    if errors:
        raise ConfigError(errors, "a header's folder goes under `include` in kernel.toml")
    return _unit(re.sub(r"\(-?\d+ \+ 0 \* harness_size_(\w+)\)", r"\1", output))


def outline(text: str, where: str, flags: Sequence[str]) -> Unit:
    """Preprocess as far as is possible before any constant is known."""
    return _unit(_run(text, where, _own(flags))[0])


def spelt(value: Scalar) -> str:
    """Return a constant as the text of a macro."""
    return f"({value})" if not isinstance(value, str) and value < 0 else str(value)


def without_defaults(text: str, macros: Mapping[str, Scalar]) -> str:
    """Take out the source's own definitions of the macros that `kernel.toml` gives."""
    for name in macros:
        text = re.sub(rf"(?m)^[ \t]*#[ \t]*define[ \t]+{name}[ \t](?:(?!/\*).)*", "", text)
    return text


def tidy(text: str) -> str:
    """Return preprocessed text without its line markers and runs of blank lines."""
    return re.sub(r"\n\s*\n", "\n\n", re.sub(r'(?m)^# \d+ ".*\n?', "", text)).strip("\n")


def _own(flags: Sequence[str]) -> tuple[str, ...]:
    parted = ("-D", "-U", "-I")
    pairs = zip(["", *flags], flags, strict=False)
    return tuple(flag for before, flag in pairs if flag.startswith(_FLAGS) or before in parted)


@lru_cache(maxsize=16)
def _run(text: str, where: str, options: tuple[str, ...]) -> tuple[str, str]:
    """Return the preprocessor's output, and its complaint if it failed."""
    if not (program := next(filter(None, map(shutil.which, PREPROCESSORS)), None)):
        raise ConfigError("this machine has no C preprocessor to read a kernel", "install gcc")
    with tempfile.TemporaryDirectory() as empty:
        try:
            result = subprocess.run(
                [program, "-E", "-dI", "-dD", "-w", *options, "-x", "c", "-"],
                input=f'#line 1 "{where}"\n{text}\n',
                cwd=empty,
                capture_output=True,
                errors="replace",
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise ConfigError(f"{where} was not preprocessed within {TIMEOUT_S} s") from None
    if not result.returncode:
        return result.stdout, ""
    said = [line for line in result.stderr.splitlines() if "error" in line]
    return result.stdout, said[0] if said else f"{where} could not be preprocessed"


def _unit(output: str) -> Unit:
    own, system, macros, depth, built_in = [], [], {}, 0, False
    for line in output.splitlines():
        if marker := _MARKER.match(line):
            depth += ("1" in marker[3]) - ("2" in marker[3])
            built_in = marker[2].startswith('"<')
            if not depth:
                own.append(f"# {marker[1]} {marker[2]}")
        elif depth or built_in:
            system.append("" if line.startswith("#") else line)
        elif macro := re.match(r"#(?:define|undef) (\w+)(.*)", line):
            macros[macro[1]] = macro[2].strip()
            # These choose what the system's headers declare.
            own.append(line if re.fullmatch(r"_\w+_SOURCE|NDEBUG", macro[1]) else "")
        else:
            own.append(line)
    text = "\n".join(own) + "\n"
    typedefs = {m[1]: " ".join(m[0].split()) for m in _SYSTEM_TYPEDEF.finditer(" ".join(system))}
    return Unit(text, tuple(_declarations(text)), typedefs, macros)


def _declarations(text: str) -> Iterator[Declaration]:
    start, depth, previous, is_function = None, 0, "", False
    for match in _TOKEN.finditer(text):
        if (token := match[0]).lstrip().startswith("#"):
            continue
        start = match.start() if start is None else start
        if token == "{" and not depth and previous == ")":
            is_function = _standard(text[start : match.start()]).rstrip().endswith(")")
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth <= 0 and (token == ";" or (token == "}" and is_function)):
            names = _names(text[start : match.end()], is_function)
            yield Declaration(start, match.end(), names, is_function and bool(names))
            start, depth, is_function = None, 0, False
        previous = token
    if start is not None:  # it is cut short, as the parser will say
        names = _names(text[start:], is_function)
        yield Declaration(start, len(text), names, is_function and bool(names))


def _names(text: str, is_function: bool) -> tuple[str, ...]:
    """Return what a declaration defines; nothing for a prototype."""
    text = re.sub(r"(?m)^#.*", "", _standard(text))
    if is_function:
        return tuple(re.findall(r"(\w+)\s*\(", text)[:1])
    names = re.findall(r"[{,]\s*([A-Za-z_]\w*)", text) if re.search(r"\benum\b", text) else []
    count = 1
    while count:
        text, count = _BRACKETED.subn(lambda match: "@" if match[0][0] == "(" else " ", text)
    return (*names, *re.findall(r"([A-Za-z_]\w*)\s*[,;]", re.sub(r"=[^,;]*", "", text)))


def _standard(text: str) -> str:
    text = _ATTRIBUTE.sub(lambda match: " " + "\n" * match[0].count("\n"), text)
    return re.sub(r"\b__(restrict|inline|const|signed|volatile)(?:__)?\b", r"\1", text)


def _blank(text: str) -> str:
    return "\n".join(line if _MARKER.match(line) else "" for line in text.split("\n"))
