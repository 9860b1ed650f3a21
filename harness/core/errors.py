"""Faults that are not bugs. Each names the thing and the value, and gives the remedy."""

import difflib
import re
from collections.abc import Iterable


class HarnessError(Exception):
    """What went wrong, and what to do about it. The command shows it without a traceback."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}" if self.remedy else self.problem

    def within(self, place: str) -> "HarnessError":
        """Return the same error, with the file, node or meter that it came from put first."""
        return type(self)(f"{place}: {self.problem}", self.remedy)


class ConfigError(HarnessError):
    """An option, lab file or workload file is wrong."""


class LabError(HarnessError):
    """A node, a meter or the disk did not do what was asked."""


class TransientError(LabError):
    """A lab fault that may pass, so the caller can retry."""


class DataError(HarnessError):
    """A recording, table or model cannot be used as it is."""


def cause(error: BaseException) -> str:
    """Return what the system said, without Python's error number: `Connection refused`."""
    return re.sub(r"^\[Errno -?\d+\] ", "", str(error))


def suggest(word: str, known: Iterable[str]) -> str:
    """Return the remedy for a misspelt name: the nearest known one, or else all of them."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    more = ", ..." if len(names) > 40 else ""
    return f"choose from: {', '.join(names[:40])}{more}" if names else "there are none"
