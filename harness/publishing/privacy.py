"""What a site's text becomes in a deposit.

Values pass an allow-list. Names, such as a workload's or a column's, are what a reader
needs, so they stay, less every private word that the recordings give away.
"""

import getpass
import ipaddress
import os
import re
import socket
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

import msgspec

from harness.core.config import Scalar
from harness.core.files import bundled
from harness.core.journal import ClockOffset, Phase
from harness.core.plan import KNOB_COLUMNS, path_names
from harness.core.recording import Recording
from harness.core.redaction import conceal, is_secret
from harness.core.workload import WORKLOAD_FILE, load_workload, spell

MAX_NAME_LENGTH = 300

# A node or account with such a name identifies nobody, and hiding it would spoil columns' names.
COMMON = re.compile(
    r"(node|host|server|client|worker|main|lab|rack|demo|test|local(host)?|slurm|root|user|debian"
    r"|ubuntu|linux|power|energy|wall|meter|bmc|ipmi|pdu|[cg]pu\d?|dimm|disk|mem(ory)?|net(work)?"
    r"|fan|load|idle|sync|run|kernel|intel|amd|arm|nvidia|xeon|epyc|harness|.?)",
    re.IGNORECASE,
)
PRIVATE_KEY = re.compile(
    r"(?i)pass(w|phrase|$|_)|pwd|secret|token$|credential|community|(^|_|api)(key|pin|auth)$"
    r"|^(user(name)?|login|account|e?mail)$|(^|_)(host(name)?|address|addr|ip|url|serial)$"
)
# A number, as in ms_per_token, is private under fewer names.
_PRIVATE_NUMBER = re.compile(r"(?i)passw|pwd|secret|^token$|(^|_)(pin|serial|account)$")
_DOMAIN = (
    r"(?:[a-z0-9-]+\.)+(?:com|org|edu|gov|lan|local|localdomain|internal|intranet|corp|example"
    r"|invalid|arpa)|(?:[a-z0-9-]+\.){2,}(?:net|test|cloud|eu|fr|de|uk|ch|it|es|nl|be|se|no|dk|fi"
    r"|at|pl|cz|pt|gr|ie|hu|ro|jp|cn|kr|tw|sg|il|ca|au|nz|br|ru|za)"
)
_SHAPES = re.compile(
    rf"""(?ix)
      (?<![a-z0-9+]) [a-z][a-z0-9+]{{1,20}}://[^\s"']+
    | (?<![\w.+-]) (?P<user>[a-z][\w.+-]*) @ (?P<server>[a-z][\w.-]*|\d+(?:\.\d+){{3}})
    | (?:/(?:home\w*|users)/|[a-z]:\\+users\\+|~) (?P<owner>[a-z][\w.-]*) [^\s"',;]*
    | (?<![a-z0-9./]) (?:~|/root|/scratch|/mnt|/tmp|/srv|/opt|/data|/work|/var|/nfs) / [^\s"',;]+
    | (?<![\d.]) \d{{1,3}}(?:\.\d{{1,3}}){{3}} (?!\.?\d)
    | (?<![0-9a-f]) [0-9a-f]{{2}}(?:[:-][0-9a-f]{{2}}){{5}} | (?<=enx|wlx) [0-9a-f]{{12}}
    | (?<![0-9a-z:]) (?P<ipv6>[0-9a-f]{{0,4}}(?::[0-9a-f]{{0,4}}){{2,7}}) (?![0-9a-z:])
    | (?<![a-z0-9.-]) (?P<host>{_DOMAIN}) (?![a-z0-9]|\.[a-z])
    | (?:passw(?:or)?d|secret|token|api_?key) [=:]\ ? (?P<secret>[^\s"',;]{{4,}})
    """
)
# Any path, wherever its root is. One slash alone is more often `read/write` or `MB/s`.
_PATH = re.compile(
    r"""(?ix) (?<![^\s"'=:,;(\[_])
    (?: (?: \.{0,2}/ | ~[\w.-]*/ | \$\{?\w+\}?/ | [a-z]:[/\\] | \\\\ ) [\w.$~-]
      | [\w.+-]{2,} [/\\] (?: [\w.+-]{2,} [/\\] [\w.+-] | [\w.+-]+ \.[a-z]\w* )
    ) [^\s"',;)\]]*"""
)
_PIECE = re.compile(r"[^\W_]+")
# A size such as 64M, a class such as A, or text with no letter.
_PLAIN_VALUE = re.compile(r"[A-Za-z]|(?!.*\d{7})[-+=*x:.,\d ]{0,20}(\d ?[kKMGTm]?(i?B|Hz|s|h)?)?")
_VERSION = re.compile(r"(?<![\d.])\d{1,4}(\.\d{1,4}){1,2}(?!\.?\d)|^harness-\d+$")


class Secret(str):
    """A private word that nobody publishes on purpose, such as a password."""


@cache
def declared_values() -> frozenset[str]:
    """Return the bundled workloads' names, and the values of their parameters and facts."""
    values = {"harness", "none"}  # what generates a kernel's variants
    values |= set(KNOB_COLUMNS)
    for file in bundled("workloads").glob(f"*/{WORKLOAD_FILE}"):
        workload = load_workload(file.parent)
        values.add(workload.name)
        for parameter in map(workload.parameter, workload.parameters):
            default = parameter.default
            listed = [*parameter.choices, *(default if isinstance(default, list) else [default])]
            values |= {part for value in listed for part in spell(value).split("+")}
        values |= {spell(fact) for case in workload.cases for fact in case.facts.values()}
    return frozenset(values)


def version_in(text: str) -> str | None:
    """Return the version number in a text. A build's suffix may name its maker or machine."""
    return found[0] if (found := _VERSION.search(text)) else None


def _shaped(text: str) -> Iterator[str]:
    """Yield what has the shape of an address, an account, a site's path or a secret."""
    for found in _SHAPES.finditer(text[:2000]):
        if found["ipv6"]:
            try:
                ipaddress.IPv6Address(found[0])
            except ValueError:
                continue
        yield Secret(found["secret"]) if found["secret"] else found[0]
        yield from filter(None, (found["user"], found["owner"]))
        yield from _host_parts(found["host"] or found["server"] or "")


def _host_parts(host: str) -> Iterator[str]:
    for part in re.split("[@/]", re.sub(r"^\w+://|:\d+(/.*)?$", "", host))[:2]:
        yield part
        if not part.replace(".", "").isdigit():
            first, _, domain = part.partition(".")
            yield from (first, domain) if "." in domain else (first,)


def _texts(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield every text in a JSON value, with the key that it stands under."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield "", name
            yield from _texts(item, "" if key == "units" else name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)


def private_words(recording: Recording, keep: Collection[str]) -> Iterator[str]:
    """Yield the hosts, accounts, paths and secrets that a journal shows or points to."""
    if lab := recording.header.lab:
        yield from (lab.name, *(node.name for node in lab.nodes))
    yield from _shaped(str(recording.path.resolve()))
    # An import respells a header, such as a mount point, so that no path shows in its name.
    for channel in recording.channels():
        yield from (path for path in _PATH.findall(channel.meaning) if path.count("/") > 1)
    worded = [entry for entry in recording.entries if not isinstance(entry, Phase | ClockOffset)]
    texts = set(_texts(msgspec.to_builtins(worded)))
    phases = {("", phase.phase) for phase in recording.of(Phase)}
    yield from private_in(texts | phases, keep)


def private_in(texts: Iterable[tuple[str, str]], keep: Collection[str]) -> Iterator[str]:
    """Yield the private words in texts, each of which comes with the key that it stands under."""
    for key, text in texts:
        yield from _shaped(text)
        yield from map(Secret, conceal([text[:2000]])[1])
        if key.endswith("_env"):
            yield Secret(os.environ.get(text, ""))
        elif (PRIVATE_KEY.search(key) or is_secret(key, text)) and key not in keep:
            yield Secret(text) if is_secret(key, text) else text
            yield from _host_parts(text) if re.search("host|addr|url", key) else ()


def this_machine() -> Iterator[str]:
    """Yield the names of the machine and the account that publish."""
    yield from _host_parts(socket.gethostname())
    with suppress(KeyError, OSError):  # a container's user may have no name
        yield getpass.getuser()


def _fold(text: str) -> str:
    return " ".join(_PIECE.findall(text.lower()))


def _finder(words: Iterable[str]) -> re.Pattern[str]:
    """Match folded words in any case and with any punctuation, as headers get respelt."""

    def pattern(word: str) -> str:
        # A short word must stand apart; a long one is found inside others too.
        def apart(edge: str) -> str:
            return r"\d" if edge.isdigit() else r"[^\W\d_]" if len(word) < 6 else "(?!)"

        body = r"[\W_]+".join(map(re.escape, word.split()))
        return f"{body[0]}(?<!{apart(word[0])}.){body[1:]}(?!{apart(word[-1])})"

    longest_first = sorted(filter(None, words), key=lambda word: (-len(word), word))
    return re.compile("|".join(map(pattern, longest_first)) or "(?!)", re.IGNORECASE)


class Censor:
    """Gives names and values their public forms, the same in all of a deposit's sources."""

    def __init__(
        self,
        private: Iterable[str],
        aliases: Sequence[Mapping[str, str]],
        *,
        keep: Collection[str] = (),
        redact: Iterable[str] = (),
    ) -> None:
        self._keep = keep
        known: dict[str, set[str]] = defaultdict(set)
        for name, alias in (item for found in aliases for item in found.items()):
            known[_fold(name)].add(alias)
        self._stand_ins = {word: min(found) for word, found in known.items() if len(found) == 1}
        private = list(private)
        found = {*this_machine(), *known, *private}
        harmless = set(map(_fold, declared_values()))
        words = {w for w in map(_fold, found) if not (COMMON.fullmatch(w) or w in harmless)}
        words = {word for word in words if not word.isdigit() or len(word) > 3}
        self._private = _finder(words | set(map(_fold, redact)))
        secrets = {_fold(word) for word in private if isinstance(word, Secret)}
        self._forbidden = _finder(secrets & words | set(map(_fold, redact)))
        self._hidden: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._names: dict[str, dict[str, str]] = defaultdict(dict)
        self._taken: set[tuple[str, str]] = set()
        self.withheld: set[str] = set()
        """The parameters and metrics that have a stand-in for some value."""

    def is_private(self, text: str) -> bool:
        """Return whether a text holds a private word."""
        return self._private.search(text) is not None

    def is_forbidden(self, text: str) -> bool:
        """Return whether a text holds a secret, or a word that the user asked to hide."""
        return self._forbidden.search(text) is not None

    def is_private_number(self, key: str, value: float) -> bool:
        """Return whether a number is private, by its name or because it is a private word."""
        return bool(_PRIVATE_NUMBER.search(key)) or self.is_private(str(value))

    def withholds_numbers(self, key: str) -> bool:
        """Return whether the numbers under a name, such as `pin`, get stand-ins."""
        return key not in self._keep and bool(_PRIVATE_NUMBER.search(key) or is_secret(key, 2))

    def clean(self, text: str) -> str:
        """Put a stand-in for each private word."""
        return self._private.sub(self._stand_in, text[: 4 * MAX_NAME_LENGTH])[:MAX_NAME_LENGTH]

    def _stand_in(self, found: re.Match[str]) -> str:
        word, hidden = _fold(found[0]), f"private{len(self._hidden) + 1}"
        return self._stand_ins.get(word) or self._hidden.setdefault(word, hidden)

    def name(self, kind: str, text: str, parameters: Mapping[str, Scalar] | None = None) -> str:
        """Return a name's public form. Two names of a kind never become one.

        A run's names repeat its `parameters`, so those that are withheld are taken out too.
        """
        names = self._names[kind]
        if text not in names:
            public = text
            for key, value in sorted((parameters or {}).items(), key=lambda p: -len(spell(p[1]))):
                if (shown := self.value(key, value)) != value:
                    edge = r"[^\W_]" if len(spell(value)) < 6 else "(?!)"
                    spelt = f"(?<!{edge}){re.escape(spell(value))}(?!{edge})"
                    public = re.sub(spelt, str(shown).replace("\\", "/"), public)
                    for part in reversed(path_names(spell(value))):
                        public = public.replace(f"_{key}-{part}", f"_{key}-{shown}")
            public = self.clean(_PATH.sub(self._stand_in, public[: 4 * MAX_NAME_LENGTH]))
            while (kind, public) in self._taken:
                public += "_"
            self._taken.add((kind, public))
            names[text] = public
        return names[text]

    def published(self, kind: str) -> Mapping[str, str]:
        """Return the public form of each name of a kind, so far."""
        return self._names[kind]

    def value(self, key: str, value: Scalar) -> Scalar:
        """Return a parameter or metric if it is known to be harmless, or else its stand-in."""
        if key in self._keep:
            return self.clean(value) if isinstance(value, str) else value
        telling = PRIVATE_KEY if isinstance(value, str) else _PRIVATE_NUMBER
        if not (telling.search(key) or is_secret(key, value)) or value in ("", 0, 1):
            if not isinstance(value, str) or set(value.split("+")) <= declared_values():
                return value
            if _PLAIN_VALUE.fullmatch(value) and not self.is_private(value):
                return value
            if key.endswith("version") and (number := version_in(value)):
                return number
        self.withheld.add(key)
        return self._values.setdefault(spell(value), f"withheld{len(self._values) + 1}")
