"""The probe's main loop: JSON lines in, JSON lines out, until the link or its heartbeat ends."""

import contextlib
import ctypes
import json
import os
import re
import resource
import select
import signal
import subprocess
import sys
import time
from typing import Any, Callable, Dict, List, Optional, Tuple

from . import host
from .account import Account, job_user
from .discovery import Discovery
from .jobs import Ending, Job
from .knobs import Knobs
from .messages import RefusalError, note
from .processes import OWNER_VARIABLE, left_by_ranks, stop_all
from .sampler import Sampler
from .variables import PATH_NAME, expand

SILENCE_S = 10.0
OWED_TEARDOWN_S = 5.0
PR_SET_CHILD_SUBREAPER = 36
SYSTEM_PATH = ":/usr/sbin:/sbin"
GREETING = b"harness-probe\n"


class Server:
    def __init__(self) -> None:
        self._jobs: List[Job] = []
        self._sampler: Optional[Sampler] = None
        self._search = Discovery()
        self._knobs: Optional[Knobs] = None
        self._account = Account(None)
        self._owner = self._workdir = ""
        self._environment: Dict[str, str] = {}
        self._inbox, self._outbox = b"", bytearray(b"\n" + GREETING)
        self._alive = True
        self._heard_s = time.monotonic()
        self._operations: Dict[str, Callable[..., object]] = {
            "hello": self._hello,
            "sample": self._sample,
            "set_env": self._as_user(self._set_env),
            "ping": lambda: int(time.monotonic() * 1e9),
            "rows": lambda: self._sampler.rows() if self._sampler else [],
            "usage": _usage,
            "which": self._as_user(self._which),
            "fingerprint": self._as_user(lambda name: host.fingerprint(self._which([name])[0])),
            "left_by_ranks": lambda: left_by_ranks(self._owner),
            "sweep": self._sweep,
            "put": self._as_user(host.put),
            "get": self._as_user(host.get),
            "remove": self._as_user(host.remove),
            "answers": host.answers,
            "free_port": host.free_port,
        }

    def _hello(
        self,
        node: str,
        workdir: Optional[str],
        campaign: Optional[str],
        root: str,
        env: Dict[str, str],
        hidden: str,
        watch_only: bool,
        run_as: Optional[str],
    ) -> Dict[str, object]:
        self._root = root
        user = job_user(run_as)
        self._account = Account(user)
        inherited = {k: v for k, v in os.environ.items() if not re.fullmatch(hidden, k)}
        self._environment = self._account.environment(inherited)
        self._environment.setdefault("PATH", os.defpath)
        paths = {k: v for k, v in self._environment.items() if re.fullmatch(PATH_NAME, k)}
        self._environment.update({name: expand(value, paths) for name, value in env.items()})
        self._environment["PATH"] += SYSTEM_PATH
        home = user.home if user else None
        with self._account.acting():
            self._workdir = "/" if watch_only else host.claim(workdir, node, campaign, home)
        knobs = Knobs(Discovery(root), self._workdir, self._tear_down)
        if not watch_only:
            self._owner = "%s:%s" % (os.uname().nodename, self._workdir)
            self._environment[OWNER_VARIABLE] = self._owner
            self._knobs = knobs
            self._operations.update(knobs=knobs.set, owe=self._owe)
            self._clean_up()  # after a probe that was killed
        with self._account.acting():
            facts = host.facts(Discovery(root), self._workdir, self._environment)
        cpufreq = facts["cpufreq"] = knobs.frequency.describe()
        facts["governor"] = cpufreq["governor"] if cpufreq else None
        where = {"workdir": self._workdir, "owner": self._owner, "python": sys.executable}
        noexec = bool(os.statvfs(self._workdir).f_flag & os.ST_NOEXEC)
        return {"facts": facts, "paths": paths, "noexec": noexec, **where}

    def _set_env(self, env: Dict[str, str]) -> Optional[str]:
        """Give all later jobs these variables. Return the version of their compiler."""
        self._environment.update(env)
        if "PATH" in env:
            self._environment["PATH"] += SYSTEM_PATH
        return host.compiler_version(self._environment)

    def _sample(
        self, period_s: float, names: Optional[List[str]], all_events: bool = False
    ) -> Dict[str, object]:
        self._search.close_events()
        search = self._search = Discovery(self._root, names, all_events)
        self._sampler = Sampler(search, period_s)
        return {"channels": self._sampler.channels, "problems": search.problems}

    def _sweep(self) -> List[int]:
        for job in list(self._jobs):
            self._finish(job, (None, note("job_stopped")))
        survivors = stop_all(self._owner, self._pause)
        self._reap()
        return survivors

    def _pause(self) -> None:
        time.sleep(0.02)
        self._sample_if_due()

    def _sample_if_due(self) -> None:
        if self._sampler and time.monotonic() >= self._sampler.due_s:
            self._sampler.tick(time.monotonic())

    def _owe(self, jobs: List[Dict[str, object]]) -> None:
        assert self._knobs
        self._knobs.ledger.forget("teardown")
        self._knobs.ledger.note([["teardown", job] for job in reversed(jobs)])

    def _tear_down(self, request: Dict[str, object]) -> None:
        """Run a teardown step that the controller did not get to. Nobody is left to hear of it."""
        folder = os.path.join(self._workdir, "runs")
        request = dict(request, id=0, start_s=None, as_probe=False)
        with self._account.acting():
            host.remove(os.path.join(folder, "phases-0"))
        job = Job(request, self._environment, self._account, folder)
        if job.launch() is None and job.process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.process.wait(OWED_TEARDOWN_S)
        job.finish((0, None))
        stop_all(self._owner, self._pause)

    def _clean_up(self) -> None:
        if self._knobs:
            self._sweep()
            self._knobs.ledger.restore()
            with self._account.acting():
                host.remove(os.path.join(self._workdir, "runs"))

    def _send(self, **message: object) -> None:
        self._outbox += json.dumps(message, separators=(",", ":")).encode() + b"\n"

    def _handle(self, request: Dict[str, Any]) -> None:
        operation, number = request.pop("op"), request["id"]
        try:
            if operation == "run":
                self._add_job(request)
                return
            del request["id"]
            self._send(id=number, result=self._operations[operation](**request))
        except RefusalError as error:
            self._send(id=number, error=error.problem, remedy=error.remedy)
        except (OSError, ValueError) as error:
            self._send(id=number, error=str(error))
        if operation == "ping":
            self._flush()  # at once, since the round trip bounds the clock's error

    def _as_user(self, operation: Callable[..., object]) -> Callable[..., object]:
        def acting(**arguments: object) -> object:
            with self._account.acting():
                return operation(**arguments)

        return acting

    def _which(self, names: List[str], path: Optional[str] = None) -> List[Optional[str]]:
        return [host.which(name, path or self._environment["PATH"]) for name in names]

    def _add_job(self, request: Dict[str, Any]) -> None:
        job = Job(request, self._environment, self._account, os.path.join(self._workdir, "runs"))
        self._jobs.append(job)
        self._poller.register(job.marks_fd, select.POLLIN)

    def _finish(self, job: Job, ending: Ending) -> None:
        self._jobs.remove(job)
        self._poller.unregister(job.marks_fd)
        self._send(id=job.id, result=job.finish(ending))

    def _attend(self, job: Job, ending: Optional[Ending]) -> None:
        """Finish a job if it has an ending, and stop what still runs if that is not its own."""
        if ending is None:
            return
        self._finish(job, ending)
        if ending[0] is None and job.process:
            self._sweep()
            self._heard_s = time.monotonic()

    def _reap(self) -> None:
        """Collect every child that has ended: jobs, and orphans that came to this subreaper."""
        statuses = {}
        with contextlib.suppress(ChildProcessError):
            for pid, wait in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
                statuses[pid] = -os.WTERMSIG(wait) if os.WIFSIGNALED(wait) else os.WEXITSTATUS(wait)
        for job in self._jobs[:]:
            if job in self._jobs:
                self._attend(job, job.advance(statuses))

    def _flush(self) -> None:
        try:
            del self._outbox[: os.write(1, self._outbox)]
        except BlockingIOError:
            pass
        except OSError:
            self._alive = False

    def _receive(self) -> None:
        data = os.read(0, 65536)
        self._alive = self._alive and bool(data)
        *lines, self._inbox = (self._inbox + data).split(b"\n")
        for line in lines:
            self._handle(json.loads(line.decode()))
        self._heard_s = time.monotonic()

    def _stop(self, *_: object) -> None:
        self._alive = False

    def serve(self) -> None:
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, self._stop)
        os.set_blocking(1, False)  # a stalled link must not keep us from noticing the silence
        self._poller = select.poll()
        self._poller.register(0, select.POLLIN)
        self._poller.register(signals, select.POLLIN)
        try:
            while self._alive:
                self._turn(signals)
        finally:
            self._clean_up()

    def _wait(self, due_s: float) -> List[Tuple[int, int]]:
        """Sample until something happens. Most wake-ups do nothing else, so this loop is short."""
        sampler, poll, now_s = self._sampler, self._poller.poll, time.monotonic
        while sampler and sampler.due_s < due_s:
            events = poll(max(0.0, sampler.due_s - now_s()) * 1000)
            if events:
                return events
            sampler.tick(now_s())
        return poll(max(0.0, due_s - now_s()) * 1000)

    def _turn(self, signals: int) -> None:
        due_s = self._heard_s + SILENCE_S
        for job in self._jobs:
            # poll counts in milliseconds, so wake early for a start and sleep off the rest.
            due_s = min(due_s, job.due_s - (0 if job.process else 0.002))
        if self._outbox:
            self._flush()
            if self._outbox:
                due_s = min(due_s, time.monotonic() + 0.002)
        for descriptor, _ in self._wait(due_s):
            if descriptor == 0:
                self._receive()
            elif descriptor == signals:
                os.read(signals, 4096)
                self._reap()
            for job in [job for job in self._jobs if job.marks_fd == descriptor]:
                self._attend(job, job.read_marks())
        now_s = time.monotonic()
        for job in self._jobs[:]:
            if job not in self._jobs:
                continue
            if job.process is None and job.due_s - now_s <= 0.002:
                time.sleep(max(0.0, job.due_s - time.monotonic()))
                self._attend(job, job.launch())
            elif job.process and now_s >= job.due_s:
                self._reap()
        self._sample_if_due()
        if now_s > self._heard_s + SILENCE_S:
            self._alive = False


def _usage() -> Dict[str, float]:
    with open("/proc/self/status") as status:
        peak_kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return {"cpu_s": time.process_time(), "t_s": time.monotonic(), "peak_bytes": peak_kib * 1024}


def main() -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A large node needs a descriptor for each event on each core.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 64 * (os.cpu_count() or 1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(needed, hard)), hard))
    Server().serve()
