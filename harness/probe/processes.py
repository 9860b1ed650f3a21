"""The node's processes: which are the probe's, which a program left behind, and ending them."""

import os
import signal
import time
from typing import Callable, Dict, List, NamedTuple, Optional, Set

from .discovery import text
from .messages import CodedNote, note

OWNER_VARIABLE = "HARNESS_OWNER"
PHASES_VARIABLE = "HARNESS_PHASES"
GRACE_S = 2.0
GIVE_UP_S = 4.0
# What is left of a program is idle once it has used less than ACTIVE_CPU_S in IDLE_S.
IDLE_S = 10.0
ACTIVE_CPU_S = 0.2
# How a script's own `kill` ends a monitor that it started, directly or through a shell.
_ASKED_TO_END = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGPIPE, signal.SIGTERM)
_NO_FAILURE = {0} | {-s for s in _ASKED_TO_END} | {128 + s for s in _ASKED_TO_END}


class Process(NamedTuple):
    pid: int
    name: str
    state: str
    parent: int
    session: int
    cpu_s: float
    """Its own, and that of the children that it has waited for."""


def pids() -> Set[int]:
    return set(map(int, filter(str.isdigit, os.listdir("/proc"))))


def _read(wanted: Set[int]) -> List[Process]:
    found = []
    for pid in wanted:
        head, _, rest = text("/proc/%d/stat" % pid).rpartition(")")
        fields = rest.split()
        if fields:
            cpu_s = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
            name = head.partition("(")[2]
            found.append(Process(pid, name, fields[0], int(fields[1]), int(fields[3]), cpu_s))
    return found


def _variable(pid: int, name: str) -> Optional[str]:
    value = ("\0" + text("/proc/%d/environ" % pid)).partition("\0%s=" % name)
    return value[2].partition("\0")[0] if value[1] else None


def _with_descendants(roots: List[Process], processes: List[Process]) -> List[Process]:
    children: Dict[int, List[Process]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process)
    found = list(roots)
    for process in found:
        found += children.pop(process.pid, [])
    return found


def owned(owner: str) -> Set[int]:
    """Return this probe's descendants, and whatever carries its mark in its environment.

    The mark finds MPI ranks, which sshd starts, and what a killed probe left behind.
    """
    living = [process for process in _read(pids()) if process.state != "Z"]
    roots = [p for p in living if p.pid == os.getpid() or _variable(p.pid, OWNER_VARIABLE) == owner]
    return {process.pid for process in _with_descendants(roots, living)} - {os.getpid()}


def left_by_ranks(owner: str) -> List[str]:
    """Return the names of the processes that carry the mark, but stem from no job of a probe."""
    marked = {pid for pid in pids() if _variable(pid, OWNER_VARIABLE) == owner}
    return sorted({p.name for p in _read(marked) if _variable(p.pid, PHASES_VARIABLE) is None})


def stop_all(owner: str, pause: Callable[[], None]) -> List[int]:
    """End every owned process; return those that would not go. TERM first, for mpirun's sake."""
    start_s = time.monotonic()
    asked: Set[int] = set()
    while True:
        left, waited_s = owned(owner), time.monotonic() - start_s
        if not left or waited_s > GIVE_UP_S:
            return sorted(left)
        for pid in left if waited_s > GRACE_S else left - asked:
            try:
                os.kill(pid, signal.SIGKILL if waited_s > GRACE_S else signal.SIGTERM)
            except OSError:
                continue
        asked |= left
        pause()


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Background:
    """What one start of a program still runs after its own exit.

    The probe is a subreaper, so these orphans are its children. `session` is the program's,
    `phases_path` the value of its variable, and `foreign` the processes that were there before it.
    """

    def __init__(self, session: int, phases_path: str, foreign: Set[int]) -> None:
        self._session, self._phases_path, self._foreign = session, phases_path, foreign
        self.orphans: List[Process] = []
        self.active_s = time.monotonic()
        """When it was last seen to work."""
        self.failure: Optional[CodedNote] = None
        self._cpu_s: Optional[float] = None

    def look(self, statuses: Dict[int, int]) -> None:
        """Bring `orphans` up to date. `statuses` are those of the children that have just ended."""
        now_s = time.monotonic()
        for orphan in self.orphans:
            if orphan.pid in statuses:
                self.active_s, self._cpu_s = now_s, None
                status = statuses[orphan.pid]
                if status in _NO_FAILURE:
                    continue
                if status > 0:
                    self.failure = note("background_failed", program=orphan.name, status=status)
                else:
                    self.failure = note("background_killed", program=orphan.name, signal=-status)
        recent = _read(pids() - self._foreign) if _has_children() else []
        self.orphans = [process for process in recent if self._is_orphan(process)]
        tree = _with_descendants(self.orphans, recent)
        cpu_s = sum(process.cpu_s for process in tree)
        if self._cpu_s is None:
            self._cpu_s = cpu_s
        if cpu_s - self._cpu_s >= ACTIVE_CPU_S or any(process.state == "D" for process in tree):
            self.active_s, self._cpu_s = now_s, cpu_s

    def _is_orphan(self, process: Process) -> bool:
        if process.parent != os.getpid() or process.session in self._foreign:
            return False
        return _variable(process.pid, PHASES_VARIABLE) in (None, self._phases_path)

    @property
    def is_idle(self) -> bool:
        return time.monotonic() - self.active_s > IDLE_S

    @property
    def only_daemons(self) -> bool:
        """Whether all orphans have left the program's session, as a daemon does."""
        return all(orphan.session != self._session for orphan in self.orphans)

    @property
    def names(self) -> str:
        return ", ".join(sorted({orphan.name for orphan in self.orphans})[:5])
