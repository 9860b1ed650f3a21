"""Starting programs at a deadline, and making sure that none outlives its run."""

import os
import signal
import subprocess
import time
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

from .sources import text

OWNER_VARIABLE = "HARNESS_OWNER"
GRACE_S = 2.0
GIVE_UP_S = 4.0
MAX_MARKS = 100000


class Job:
    """One command, started again until `min_s` has passed. Times are on the monotonic clock."""

    def __init__(self, request: Dict[str, Any], environment: Dict[str, str]) -> None:
        self.id = request["id"]
        self._request = request
        self.marks_fd, self._marks_writer = os.pipe()
        os.set_blocking(self.marks_fd, False)
        marks_path = "/proc/%d/fd/%d" % (os.getpid(), self._marks_writer)
        self._environment = dict(environment, **request["env"], HARNESS_PHASES=marks_path)
        self.process: Optional["subprocess.Popen[bytes]"] = None
        self.due_s: float = request["start_s"] or time.monotonic()
        self._start_s: Optional[float] = None
        self._rounds: List[Tuple[int, int]] = []
        self._marks: List[Tuple[int, str]] = []
        self._partial = b""
        self._output_was: object = None

    def launch(self) -> None:
        request = self._request
        for folder in (request["cwd"], os.path.dirname(request["log"])):
            os.makedirs(folder, exist_ok=True)
        mode = "ab" if self._rounds else "wb"
        with open(request["log"] + ".out", mode) as out, open(request["log"] + ".err", mode) as err:
            if self._start_s is None:
                self._output_was = _version(request["output"])
                self._start_s = time.monotonic()
                self.due_s = self._start_s + request["timeout_s"]
            self._rounds.append((out.tell(), err.tell()))
            self.process = subprocess.Popen(
                request["argv"],
                cwd=request["cwd"],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def wants_more(self) -> bool:
        return bool(time.monotonic() - (self._start_s or 0) < self._request["min_s"])

    def read_marks(self) -> None:
        """Stamp each phase name that the program has announced."""
        now_ns = int(time.monotonic() * 1e9)
        try:
            *lines, partial = (self._partial + os.read(self.marks_fd, 65536)).split(b"\n")
        except BlockingIOError:
            return
        self._partial = partial[:200]
        names = [line[:200].decode(errors="replace").strip() for line in lines]
        self._marks += [(now_ns, name) for name in names if name][: MAX_MARKS - len(self._marks)]

    def finish(self, status: Optional[int], problem: str = "") -> Dict[str, Any]:
        end_s = time.monotonic()
        self.read_marks()
        os.close(self.marks_fd)
        os.close(self._marks_writer)
        output = self._request["output"]
        # Only what this job wrote is its proof, and a later job may write the file again.
        if self._rounds and _version(output) not in (None, self._output_was):
            subprocess.run(["cp", "--", output, self._request["log"] + ".txt"])
        return {
            "status": status,
            "problem": problem,
            "rounds": self._rounds,
            "start_ns": int((self._start_s or end_s) * 1e9),
            "end_ns": int(end_s * 1e9),
            "marks": self._marks,
        }


def _version(path: Optional[str]) -> object:
    if not path or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def owned(owner: str) -> Set[int]:
    """Return this probe's descendants, and whatever carries its mark in its environment.

    The mark finds MPI ranks, which sshd starts, and what a killed probe left behind.
    """
    mark = "%s=%s" % (OWNER_VARIABLE, owner)
    children: Dict[int, List[int]] = {}
    found = [os.getpid()]
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        fields = text("/proc/%d/stat" % pid).rpartition(")")[2].split()
        if fields and fields[0] != "Z":
            children.setdefault(int(fields[1]), []).append(pid)
            if mark in text("/proc/%d/environ" % pid).split("\0"):
                found.append(pid)
    for pid in found:
        found += children.pop(pid, [])
    return set(found) - {os.getpid()}


def stop_all(owner: str, pause: Callable[[], None]) -> List[int]:
    """End every owned process; return those that would not go. TERM first, for mpirun's sake."""
    start_s = time.monotonic()
    asked: Set[int] = set()
    while True:
        pids, waited_s = owned(owner), time.monotonic() - start_s
        if not pids or waited_s > GIVE_UP_S:
            return sorted(pids)
        for pid in pids if waited_s > GRACE_S else pids - asked:
            try:
                os.kill(pid, signal.SIGKILL if waited_s > GRACE_S else signal.SIGTERM)
            except OSError:
                continue
        asked |= pids
        pause()
