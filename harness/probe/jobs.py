"""Starting a program at a deadline, and again, and telling when its work is over."""

import contextlib
import os
import subprocess
import time
from typing import Any, Dict, List, Optional, Set, Tuple

from . import host
from .account import Account
from .messages import CodedNote, note
from .processes import IDLE_S, PHASES_VARIABLE, Background, pids

MAX_MARKS = 100000
LOOK_S = 0.25

Ending = Tuple[Optional[int], Optional[CodedNote]]
"""The exit status, or None and what went wrong."""


class Job:
    """One command, started again until `min_s` has passed. Times are on the monotonic clock."""

    def __init__(
        self, request: Dict[str, Any], environment: Dict[str, str], account: Account, folder: str
    ) -> None:
        self.id = request["id"]
        self._request, self._account = request, account
        # A named pipe, since a job of another user could not open our descriptors under /proc.
        self._marks_path = os.path.join(folder, "phases-%d" % self.id)
        with account.acting():
            os.makedirs(folder, exist_ok=True)
            os.mkfifo(self._marks_path, 0o600)
            self.marks_fd = os.open(self._marks_path, os.O_RDWR | os.O_NONBLOCK)
        self._environment = dict(environment, **request["env"])
        self._environment[PHASES_VARIABLE] = self._marks_path
        self.process: Optional["subprocess.Popen[bytes]"] = None
        self.due_s: float = request["start_s"] or time.monotonic()
        """When it next needs attention: its start, its timeout, or a look at its background."""
        self._start_s: Optional[float] = None
        self._end_s: Optional[float] = None
        self._deadline_s = 0.0
        self._rounds: List[Tuple[int, int]] = []
        self._marks: List[Tuple[int, str]] = []
        self._partial = b""
        self._output_was: object = None
        self._foreign: Set[int] = set()
        self._background: Optional[Background] = None
        self._restarted = False

    def launch(self) -> Optional[Ending]:
        """Start one round. Return an ending if that fails."""
        try:
            with self._account.acting():
                self._launch()
        except (OSError, ValueError) as error:
            user = self._account.user
            if user:
                return None, note("job_not_started_as_user", user=user.name, error=str(error))
            return None, note("job_not_started", error=str(error))
        return None

    def _launch(self) -> None:
        request = self._request
        for folder in (request["cwd"], os.path.dirname(request["log"])):
            os.makedirs(folder, exist_ok=True)
        mode = "ab" if self._rounds else "wb"
        with open(request["log"] + ".out", mode) as out, open(request["log"] + ".err", mode) as err:
            if self._start_s is None:
                self._output_was = host.version(request["output"])
                self._foreign = pids() if request["waits"] else set()
                self._start_s = time.monotonic()
                self._deadline_s = self._start_s + request["timeout_s"]
            self.due_s, self._background, self._end_s = self._deadline_s, None, None
            self._rounds.append((out.tell(), err.tell()))
            with open(request["stdin"] or os.devnull, "rb", buffering=0) as stdin:
                stdin.seek(request["stdin_offset"])
                self.process = subprocess.Popen(
                    request["argv"],
                    cwd=request["cwd"],
                    env=self._environment,
                    stdin=stdin,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                    preexec_fn=self._account.before_exec(request["as_probe"]),
                )

    def advance(self, statuses: Dict[int, int]) -> Optional[Ending]:
        """Take in the children that have ended, and the time. Return an ending if it is over."""
        if self.process is None:
            return None
        if self.process.pid in statuses:
            status = self.process.returncode = statuses[self.process.pid]
            if status:
                return status, None
            if not self._request["waits"]:
                return self._end_round(time.monotonic())
            self._background = Background(self.process.pid, self._marks_path, self._foreign)
        if self._background:
            return self._follow(self._background, statuses)
        if time.monotonic() >= self._deadline_s:
            return None, note("job_timeout", timeout_s=self._request["timeout_s"])
        return None

    def _follow(self, background: Background, statuses: Dict[int, int]) -> Optional[Ending]:
        background.look(statuses)
        if background.failure:
            return None, background.failure
        if not background.orphans:
            return self._end_round(background.active_s)
        now_s = time.monotonic()
        if (background.active_s if background.only_daemons else now_s) > self._deadline_s:
            return None, note("background_past_timeout", programs=background.names)
        if not background.is_idle:
            self.due_s = now_s + LOOK_S
            return None
        if not background.only_daemons:
            return None, note("background_idle", programs=background.names, idle_s=IDLE_S)
        # An idle daemon is a helper, and no part of the work. Watching it took time, though,
        # which a loop must not hold: so the loop begins anew, beside the helper.
        if not self._wants_more(background.active_s):
            self._end_s = background.active_s
            return 0, None
        if self._restarted:
            return None, note("background_at_each_start", programs=background.names)
        self._restarted, self._start_s, self._rounds, self._marks = True, None, [], []
        return self.launch()

    def _end_round(self, end_s: float) -> Optional[Ending]:
        if self._wants_more(end_s):
            return self.launch()
        self._end_s = end_s
        return 0, None

    def _wants_more(self, end_s: float) -> bool:
        return bool(end_s - (self._start_s or 0) < self._request["min_s"])

    def read_marks(self) -> Optional[Ending]:
        """Stamp each phase that the program announced. Return an ending if they are too many."""
        now_ns = int(time.monotonic() * 1e9)
        try:
            *lines, partial = (self._partial + os.read(self.marks_fd, 65536)).split(b"\n")
        except BlockingIOError:
            return None
        self._partial = partial[:200]
        for line in lines:
            name = line[:200].decode(errors="replace").strip()
            if name and not (self._marks and self._marks[-1][1] == name):
                if len(self._marks) == MAX_MARKS:
                    return None, note("job_too_many_phases", limit=MAX_MARKS)
                self._marks.append((now_ns, name))
        return None

    def finish(self, ending: Ending) -> Dict[str, object]:
        end_s = self._end_s or time.monotonic()
        status, problem = self.read_marks() or ending
        output = self._request["output"]
        with self._account.acting():
            with contextlib.suppress(OSError):
                os.unlink(self._marks_path)
            # Only what this job wrote is its proof, and a later job may write the file again.
            if self._rounds and host.version(output) not in (None, self._output_was):
                subprocess.run(["cp", "--", output, self._request["log"] + ".txt"])
        os.close(self.marks_fd)
        end_ns = int(end_s * 1e9)
        return {
            "status": status,
            "problem": problem,
            "rounds": self._rounds,
            "start_ns": int((self._start_s or end_s) * 1e9),
            "end_ns": end_ns,
            "marks": [(min(t_ns, end_ns), name) for t_ns, name in self._marks],
        }
