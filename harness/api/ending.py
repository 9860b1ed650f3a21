"""The user's command that runs when a campaign ends, however it ends."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from harness.api.arguments import one_name
from harness.core.notes import Note
from harness.core.progress import OnProgress, announce

TIMEOUT_S = 600
STDERR = 2


class _Judged(Protocol):
    @property
    def ok(self) -> bool: ...


R = TypeVar("R", bound=_Judged)


def then_run(line: str | None, path: Path, progress: OnProgress | None, work: Callable[[], R]) -> R:
    """Do the work, and then run a shell line here, which is told the directory and the outcome."""
    if line is None:
        return work()
    line, status = one_name(line, "on-end"), "error"
    try:
        result = work()
        status = "ok" if result.ok else "failed"
        return result
    except KeyboardInterrupt:
        status = "interrupted"
        raise
    finally:
        env = os.environ | {"HARNESS_RESULTS": str(path.absolute()), "HARNESS_STATUS": status}
        try:  # its output must stay out of a JSON document
            subprocess.run(
                ["sh", "-c", line],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=STDERR,
                timeout=TIMEOUT_S,
                check=True,
            )
        except subprocess.CalledProcessError as error:
            announce(progress, Note("on_end_failed", {"error": f"exit status {error.returncode}"}))
        except subprocess.TimeoutExpired:
            announce(progress, Note("on_end_failed", {"error": f"it took over {TIMEOUT_S} s"}))
