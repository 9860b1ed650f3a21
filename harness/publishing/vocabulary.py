"""The allow-lists of text: what harness itself wrote cannot be a site's secret."""

import ast
import itertools
import re
from collections.abc import Callable
from functools import cache

from harness.core.files import PACKAGE, bundled
from harness.core.workload import WORKLOAD_FILE, load_workload, spell

WITHHELD = "[withheld]"
MAX_WORDS = 200
# The packages that write notes and messages into a journal.
WRITERS = (
    *("campaign", "checks", "cli", "dataset", "importers"),
    *("lab", "meters", "probe", "recorder", "tables"),
)

_EDGED = re.compile(r"([(\[`'\"]*)(.*?)((?:'s)?[)\]`'\",.:;]*)")
_NUMBER = re.compile(r"[-+]?\d{1,5}(,\d{3})*(\.\d{1,6})?(%|x)?")
_UNIT = re.compile(
    r"[mµnkMG]?(s|W|J|V|A|Hz|i?B|C)|min|h|ppm|ohm|readings|rows|runs|of|and|to|in|for|is|at|on"
)


@cache
def declared_values() -> frozenset[str]:
    """Return the bundled workloads' names, and the values of their parameters and facts."""
    values = {"harness", "none"}  # what generates a kernel's variants
    for file in bundled("workloads").glob(f"*/{WORKLOAD_FILE}"):
        workload = load_workload(file.parent)
        values.add(workload.name)
        for parameter in map(workload.parameter, workload.parameters):
            default = parameter.default
            listed = [*parameter.choices, *(default if isinstance(default, list) else [default])]
            values |= {part for value in listed for part in spell(value).split("+")}
        values |= {spell(fact) for case in workload.cases for fact in case.facts.values()}
    return frozenset(values)


@cache
def _own_pairs() -> frozenset[tuple[str, str]]:
    """Return each two words that follow one another in harness's own texts."""
    pairs: set[tuple[str, str]] = set()
    for file in (file for package in WRITERS for file in (PACKAGE / package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                pairs.update(itertools.pairwise(_split(w)[1] for w in node.value.split()))
    return frozenset(pairs)


def _split(token: str) -> tuple[str, str, str]:
    found = _EDGED.fullmatch(token[:200])
    assert found
    return found[1], found[2], found[3]


def own_words(text: str, published: Callable[[str], str | None]) -> str:
    """Return a message without the words that a device, a program or a site put into it.

    A word stays if harness writes it next to the same neighbour, and a short number stays beside
    such a word. `published` gives the public form of a name, and None for any other word.
    """
    tokens = [_split(token) for token in text.split()[:MAX_WORDS]]
    words = [word for _, word, _ in tokens]
    names = [published(word) for word in words]
    paired = [False, *(pair in _own_pairs() for pair in itertools.pairwise(words)), False]
    own = [paired[i] or paired[i + 1] for i in range(len(words))]
    kept: list[str] = []
    for i, (before, word, after) in enumerate(tokens):
        follows = bool(kept) and kept[-1] != WITHHELD
        leads = i + 1 < len(words) and (own[i + 1] or names[i + 1] not in (None, WITHHELD))
        figure = (_NUMBER.fullmatch(word) or _UNIT.fullmatch(word)) and (follows or leads)
        shown = names[i] or (word if own[i] or figure or word in ("meter", "node") else WITHHELD)
        if shown != WITHHELD:
            kept.append(before + shown + after)
        elif follows or not kept:
            kept.append(WITHHELD)
    return " ".join(kept)
