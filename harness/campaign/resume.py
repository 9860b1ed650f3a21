"""What is left of a campaign, and whether it is still the same one."""

from collections.abc import Iterator
from typing import Any

from harness.core.errors import ConfigError
from harness.core.inventory import Lab
from harness.core.recording import Recording
from harness.core.writer import describe

# A workload's own failure is a result. Any other ending says nothing about the workload.
FINAL = ("ok", "failed", "timeout")


def finished(recording: Recording) -> set[int]:
    """Return the positions in the plan that need no further attempt."""
    return {start.index for start, end in recording.runs() if end and end.status in FINAL}


def require_same_lab(recording: Recording, lab: Lab) -> None:
    if changes := list(_differences(recording.header.lab, describe(lab), "")):
        raise ConfigError(
            f"the lab has changed since {recording.path} began: {'; '.join(changes[:5])}. "
            "Change it back, or start a new campaign"
        )


def _differences(was: Any, now: Any, where: str) -> Iterator[str]:
    if isinstance(was, list) and isinstance(now, list) and where in ("node", "meter"):
        was, now = ({t.get("name", str(i)): t for i, t in enumerate(x, 1)} for x in (was, now))
    if isinstance(was, dict) and isinstance(now, dict):
        for key in {**was, **now}:
            yield from _differences(was.get(key), now.get(key), f"{where}.{key}".lstrip("."))
    elif was is None and now:
        yield f"{where} was added"
    elif now is None and was:
        yield f"{where} was removed"
    elif was != now and None not in (was, now):
        yield f"{where} was {was!r} and is now {now!r}"
