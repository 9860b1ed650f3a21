"""How the probe says that something is wrong. The controller has the wording of each code."""

from typing import Dict, Union

CodedNote = Dict[str, object]


def note(code: str, **fields: Union[str, float]) -> CodedNote:
    """Return what the controller reads as a `Note`."""
    return {"code": code, "fields": fields}


class RefusalError(OSError):
    """What the node cannot do, and what the user can do about it."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__("%s; %s" % (problem, remedy))
        self.problem, self.remedy = problem, remedy
