"""Telling the passwords and tokens that workloads are given, and keeping them out of results."""

import mmap
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.core.config import Scalar

STAND_IN = "secret"
# A shorter one would turn up in output by chance, where masking it could spoil a metric.
MIN_MASKED_LENGTH = 6

_PASSWORD_NAME = re.compile(r".*(passw(or)?d|passphrase|passcode|secret)|(.*_)?pwd")
_TOKEN_NAME = re.compile(
    r".*(token|credentials?|authorization|(api|access|secret|private|licen[cs]e|auth)_?key)"
)
# These also name sort keys and compiler passes, so the value must look made up too.
_VAGUE_NAME = re.compile(r"(.*_)?(key|pass|auth|pw)")
_MADE_UP = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s/]{7,}")
_URL_PASSWORD = re.compile(r"://[^\s/:@\0]*:(?P<value>[^\s/@\0]+)@")
# `--token X`, `--token=X`, `TOKEN=X` and `Authorization: Bearer X`; NUL parts two arguments.
_NAMED_VALUE = re.compile(
    r"""(?x) (?<![\w-]) (?: -{1,2}(?P<option>\w[\w-]*) (?:=|[ \0](?!-))
                          | (?P<name>\w[\w-]*) (?:=|"?:\ ?) )
    (?: (?i:bearer|basic|token)\  )? (?P<quote>["'])?
    (?= (?P<value> (?(quote) [^"'\0]+ | [^\s"'&;\0]+ ) ) )"""
)


def is_secret(name: str, value: Scalar) -> bool:
    """Return whether a parameter looks like a password, a token or a key."""
    if isinstance(value, bool) or value in ("", 0):
        return False
    name = re.sub(r"[\W_]+", "_", name.lower()).rstrip("0123456789_")
    if _PASSWORD_NAME.fullmatch(name):
        return True
    if not isinstance(value, str):  # such as `ms_per_token`
        return False
    if _TOKEN_NAME.fullmatch(name) or _URL_PASSWORD.search(value):
        return True
    return bool(_VAGUE_NAME.fullmatch(name) and _MADE_UP.fullmatch(value))


def _starts_plain_argument(text: str, position: int) -> bool:
    """Return whether an argument starts here that no shell reads, so that a space ends nothing."""
    *before, start = text[:position].split("\0")
    return not start and not (before and re.fullmatch(r"-\w*c", before[-1]))


def _secret_spans(text: str) -> list[tuple[int, int]]:
    spans = [found.span("value") for found in _URL_PASSWORD.finditer(text)]
    for found in _NAMED_VALUE.finditer(text):
        name, value = found["option"] or found["name"], found["value"]
        is_reference = value.startswith("$") or "://" in value
        if not is_reference and is_secret(name, int(value) if value.isdecimal() else value):
            start, end = found.span("value")
            if text[start - 1] in "=\0" and _starts_plain_argument(text, found.start()):
                end = f"{text}\0".index("\0", start)
            spans.append((start, end))
    return sorted(spans)


def conceal(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return a command line with a stand-in for each secret in it, and those secrets."""
    text, public, secrets, done = "\0".join(words), "", [], 0
    for start, end in _secret_spans(text):
        if start >= done:
            public += text[done:start] + STAND_IN
            secrets.append(text[start:end])
            done = end
    return (public + text[done:]).split("\0") if words else [], secrets


class SecretMasker:
    """Puts stars for known secrets in what a program says. Lengths stay, and so offsets hold."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._pattern: re.Pattern[bytes] | None = None

    def add(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            parts = [secret, *conceal(secret.split())[1]]  # a URL's password may be shown alone
            self._secrets |= {part for part in parts if len(part) >= MIN_MASKED_LENGTH}
        alternatives = (
            rf"(?<![\d.]){secret}(?!\.?\d)" if secret.isdecimal() else re.escape(secret)
            for secret in sorted(self._secrets, key=len, reverse=True)
        )
        if self._secrets:
            self._pattern = re.compile("|".join(alternatives).encode(errors="surrogateescape"))

    def text(self, text: str) -> str:
        if self._pattern is None:
            return text
        return self._pattern.sub(lambda found: b"*" * len(found[0]), text.encode()).decode()

    def file(self, path: Path) -> None:
        """Mask a file that is not empty, in place."""
        if self._pattern is not None:
            with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
                for start, end in [found.span() for found in self._pattern.finditer(content)]:
                    content[start:end] = b"*" * (end - start)
