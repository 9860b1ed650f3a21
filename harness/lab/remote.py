"""The controller's end of one probe."""

import contextlib
import io
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar

import msgspec

from harness.core.channel import Channel
from harness.core.documents import from_exact_json, to_exact_json, to_json
from harness.core.errors import LabError, TransientError
from harness.core.lab import Node, Ssh
from harness.core.machine import ProbedMachine
from harness.core.notes import Note
from harness.core.redaction import SecretMasker
from harness.core.suspend import SLEPT, sleep_since_ns, total_sleep_ns
from harness.core.writer import StreamRow
from harness.lab.clock import NodeClock
from harness.lab.environment import NodeEnvironment, Printed
from harness.lab.launch import open_link, send_program
from harness.lab.link import EXIT_WAIT_S, last_lines
from harness.lab.schedulers import allocation_env

HEARTBEAT_S = 2.0
LOST_AFTER_S = 8.0
QUERY_S = 120.0
CHUNK_BYTES = 192 * 1024

T = TypeVar("T")


class NodeLostError(TransientError):
    """The link to a probe has ended."""


@dataclass(frozen=True)
class RemoteJob:
    argv: Sequence[str]
    cwd: str
    log: str
    """Output goes to this path on the node, with `.out` and `.err` added."""
    env: Mapping[str, str] = field(default_factory=dict)
    timeout_s: float = 3600
    min_s: float = 0
    """Start it again, while it succeeds, until this long has passed."""
    output: str | None = None
    """A results file. If the job writes it, a copy is kept with `.txt` added to `log`."""
    waits: bool = False
    """A start is over only when the work that it left in the background is."""
    stdin: str | None = None
    """A file on the node, which each start reads from `stdin_offset` on."""
    stdin_offset: int = 0
    as_probe: bool = False
    """Keep the probe's own user, since root's Python may be closed to the login user."""


class Outcome(msgspec.Struct, frozen=True):
    """How a job ended. Stamps are on the node's monotonic clock."""

    status: int | None
    problem: Note | None
    """Why it does not count; None if it ended by itself."""
    rounds: list[tuple[int, int]]
    """Where each start's stdout and stderr begin in their files."""
    start_ns: int
    end_ns: int
    marks: list[tuple[int, str]]

    @property
    def timed_out(self) -> bool:
        return self.problem is not None and self.problem.code == "job_timeout"

    @property
    def was_stopped(self) -> bool:
        """Whether a sweep ended it."""
        return self.problem is not None and self.problem.code == "job_stopped"


class ProbeUsage(msgspec.Struct, frozen=True):
    """What the probe itself has used by `t_s` on the node's monotonic clock."""

    cpu_s: float
    t_s: float
    peak_bytes: int


class _Hello(msgspec.Struct):
    facts: ProbedMachine
    workdir: str
    owner: str
    python: str
    paths: dict[str, str]
    noexec: bool


class _Sampling(msgspec.Struct):
    channels: list[dict[str, object]]
    problems: list[Note]


class _Reply(msgspec.Struct):
    id: int
    result: msgspec.Raw = msgspec.Raw()
    error: str | None = None
    remedy: str = ""


def _decoded(line: bytes) -> _Reply:
    if b"\\udc" in line:  # a file name that is not UTF-8
        line = to_json(from_exact_json(line, object))
    return msgspec.json.decode(line, type=_Reply)


class _Request(NamedTuple):
    reply: Future[Any]
    result_type: object
    message: dict[str, object]


class Probe:
    """Connects on creation.

    `campaign` locks the whole machine, and `watch_only` locks and changes nothing. Jobs do not see
    the environment variables whose names match `hidden`. `mask` is applied to the files that are
    fetched.
    """

    def __init__(
        self,
        node: Node,
        ssh: Ssh,
        *,
        campaign: str | None = None,
        hidden: str = "",
        watch_only: bool = False,
        mask: SecretMasker | None = None,
    ) -> None:
        self.node, self.name = node, node.name
        self.clock = NodeClock()
        self.sleep_ns = total_sleep_ns()
        """Places its stamps on a timeline. A sleep breaks `clock`, and so loses a working probe."""
        self._watch_only, self._mask = watch_only, mask
        self.lost: str | None = None
        self.on_rows: Callable[[list[StreamRow]], None] | None = None
        """Gets the samples, stamped on the controller's monotonic clock."""
        self._numbers = itertools.count()
        self._pending: dict[int, _Request] = {}
        self._sending, self._state = threading.Lock(), threading.Lock()
        self._ended = threading.Event()
        self._reader = threading.Thread(target=self._read, name=f"{node.name} link", daemon=True)
        try:
            self._link = open_link(node, ssh)
        except LabError as error:
            raise error.within(f"node {node.name}") from None
        try:
            self._start()
            hello = self._request(
                "hello",
                _Hello,
                node=node.name,
                workdir=node.workdir,
                campaign=campaign,
                root=node.sysroot,
                env=node.env if node.host != "slurm" else allocation_env() | node.env,
                hidden=hidden,
                watch_only=watch_only,
                run_as=node.run_as,
            ).result()
            self.measure_clock()
            self.workdir, self.owner, self.python = hello.workdir, hello.owner, hello.python
            self.environment = NodeEnvironment(node, hello.paths, self._output, self.which)
            if node.modules and not watch_only:
                loaded = self._request("set_env", str | None, env=self.environment.variables())
                hello.facts = msgspec.structs.replace(hello.facts, compiler=loaded.result())
        except BaseException:
            self.close()
            raise
        self.cores = node.cores or hello.facts.cores
        self.facts = msgspec.structs.replace(hello.facts, cores=self.cores)
        self.noexec = hello.noexec
        """Whether its folder's file system forbids running programs."""
        self.address = node.address or self._link.address

    def _start(self) -> None:
        try:
            send_program(self._link)
        except LabError as error:
            raise error.within(f"node {self.name}") from None
        self._reader.start()
        threading.Thread(target=self._beat, name=f"{self.name} heart", daemon=True).start()

    def _request(
        self, operation: str, result_type: type[T] | UnionType, **arguments: object
    ) -> Future[T]:
        """Send a request. A wait for its answer is bounded, as a silent probe counts as lost."""
        reply: Future[T] = Future()
        self._send(_Request(reply, result_type, {"op": operation, **arguments}))
        return reply

    def _send(self, *requests: _Request) -> None:
        lines = b""
        for request in requests:
            with self._state:
                if not self.lost:
                    number = next(self._numbers)
                    self._pending[number] = request
                    lines += to_exact_json({"id": number, **request.message}) + b"\n"
                    continue
            request.reply.set_exception(NodeLostError(self.lost))
        # If the link is broken, the reader notices and fails every pending request.
        with self._sending, contextlib.suppress(OSError, EOFError, ValueError):
            self._link.send(lines)

    def start(self, job: RemoteJob, at_ns: int | None = None) -> Future[Outcome]:
        """Start a job, at once or at a time on the controller's monotonic clock."""
        start_s = None if at_ns is None else self.clock.to_node_s(at_ns)
        return self._request("run", Outcome, start_s=start_s, **msgspec.to_builtins(job))

    def run(self, job: RemoteJob) -> Outcome:
        """Run a job to its end."""
        return self.start(job).result()

    def _output(self, argv: Sequence[str], env: Mapping[str, str]) -> Printed:
        folder = f"{self.workdir}/runs/query-{next(self._numbers)}"
        ended = self.run(RemoteJob(argv, folder, f"{folder}/log", env, QUERY_S))
        out, err = (
            self.read(f"{folder}/log.{end}").decode(errors="replace") for end in ("out", "err")
        )
        self.remove(folder)  # it may have printed the environment's secrets
        return Printed(ended.status, out, ended.problem.text if ended.problem else err)

    def sweep(self) -> Future[list[int]]:
        """End every job and all that it started. The result is the processes that survive."""
        return self._request("sweep", list[int])

    def left_by_ranks(self) -> Future[list[str]]:
        """Ask for the names of the processes that MPI ranks have left on this node."""
        return self._request("left_by_ranks", list[str])

    def set_frequency(
        self,
        khz: int | None,
        boost: bool | None = None,
        knobs: Mapping[str, int | str] | None = None,
    ) -> Future[int | None]:
        """Restore every setting, and then apply these. The result is the kHz that is read back."""
        return self._request("knobs", int | None, khz=khz, boost=boost, others=dict(knobs or {}))

    def owe(self, teardown: Sequence[RemoteJob]) -> None:
        """Name the jobs that the probe runs if it ends before the next such call."""
        self._request("owe", NoneType, jobs=msgspec.to_builtins(teardown)).result()

    def fingerprint(self, name: str) -> Future[tuple[str, int] | None]:
        """Ask what tells a program or file from another, and when it was written, in Unix ns."""
        return self._request("fingerprint", tuple[str, int] | None, name=name)

    def which(self, names: Sequence[str], path: str | None = None) -> list[str | None]:
        """Return the path of each program, or None for one that jobs would not find."""
        return self._request("which", list[str | None], names=names, path=path).result()

    def usage(self) -> ProbeUsage:
        """Return the processor time and memory that the probe has used."""
        return self._request("usage", ProbeUsage).result()

    def free_port(self) -> int:
        """Return a TCP port on which nothing listens."""
        return self._request("free_port", int).result()

    def answers(self, address: str, port: int) -> bool:
        """Return whether the node can connect to a TCP port."""
        return self._request("answers", bool, address=address, port=port).result()

    def sample(
        self, period_s: float, names: Sequence[str] | None, *, all_events: bool = False
    ) -> tuple[list[Channel], list[Note]]:
        """Start sampling. Return the channels, and why some could not be had.

        Without `names` or `all_events`, it opens no more hardware events than there are counters.
        """
        found = self._request(
            "sample", _Sampling, period_s=period_s, names=names, all_events=all_events
        ).result()
        common = {"node": self.name, "period_s": period_s}
        channels = [msgspec.convert(declared | common, Channel) for declared in found.channels]
        return channels, found.problems

    def collect(self, *, rows: bool = True) -> Future[None]:
        """Time one round trip, and take the samples so far. One write wakes the probe only once."""
        pong: Future[int] = Future()
        samples: Future[list[StreamRow]] = Future()
        handled: Future[None] = Future()

        def observe(_: object) -> None:
            if not pong.exception():
                self.clock.observe(sent_ns, pong.result(), time.monotonic_ns())

        def deliver(_: object) -> None:
            if not samples.exception() and (on_rows := self.on_rows):
                on_rows(
                    [(self.clock.to_controller_ns(t_ns), row) for t_ns, row in samples.result()]
                )

        # Callbacks run in the reader's thread, so rows arrive in order.
        pong.add_done_callback(observe)
        samples.add_done_callback(deliver)
        requests = [_Request(pong, int, {"op": "ping"})]
        if rows:
            # With `int` among the types, a count stays whole in the recording.
            rows_type = list[tuple[int, list[int | float | None]]]
            requests.append(_Request(samples, rows_type, {"op": "rows"}))
        requests[-1].reply.add_done_callback(lambda _: handled.set_result(None))
        sent_ns = time.monotonic_ns()
        self._send(*requests)
        return handled

    def measure_clock(self, trips: int = 16) -> None:
        """Time some round trips, which sharpens `clock`."""
        for _ in range(trips):
            self.collect(rows=False).result()

    def put(self, path: str, content: bytes | Path) -> None:
        """Write a file on the node."""
        mode = 0o644 if isinstance(content, bytes) else content.stat().st_mode & 0o777
        mode |= 0o200  # the owner must be able to append the next chunk
        offset = 0
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            while (chunk := file.read(CHUNK_BYTES)) or not offset:
                self._request(
                    "put", NoneType, path=path, data=chunk, offset=offset, mode=mode
                ).result()
                offset += CHUNK_BYTES

    def read(self, path: str, offset: int = 0) -> bytes:
        """Return up to 256 KiB of a file on the node; nothing if it is absent."""
        return self._request("get", bytes, path=path, offset=offset).result()

    def remove(self, path: str) -> None:
        """Delete a file or folder on the node."""
        self._request("remove", NoneType, path=path).result()

    def fetch(self, path: str, local: Path) -> bool:
        """Copy a file from the node, unless it is absent or empty."""
        offset = 0
        try:
            while data := self.read(path, offset):
                local.parent.mkdir(parents=True, exist_ok=True)
                with local.open("ab" if offset else "wb") as file:
                    offset += file.write(data)
        finally:
            if offset and self._mask:
                self._mask.file(local)
        return offset > 0

    def fetch_logs(self, log: str, stem: Path) -> list[Path]:
        """Copy what a job wrote, and return the files that are not empty."""
        files = {suffix: Path(f"{stem}{suffix}") for suffix in (".out", ".err", ".txt")}
        return [local for suffix, local in files.items() if self.fetch(log + suffix, local)]

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_S):
            self.collect()

    def _read(self) -> None:
        reason, stalled = "its probe ended", False
        parts: list[bytes] = []
        try:
            while data := self._link.receive(LOST_AFTER_S):
                if sleep_since_ns(self.sleep_ns) and not self._watch_only:
                    stalled = True
                    break
                *ends, rest = data.split(b"\n")
                for end in ends:
                    self._dispatch(_decoded(b"".join([*parts, end])))
                    parts = []
                parts.append(rest)
            if said := last_lines(self._link.stderr_tail(), 1):
                reason += f" ({said})"
        except TimeoutError:
            reason, stalled = f"no answer for {LOST_AFTER_S:.0f} s", True
        except (OSError, EOFError, ValueError, msgspec.DecodeError) as error:
            reason = str(error)
        finally:
            if slept_ns := sleep_since_ns(self.sleep_ns):  # whatever the link made of it
                reason = f"{SLEPT} for {slept_ns / 1e9:.0f} s"
            with self._state:
                self.lost = f"node {self.name} was lost: {reason}"
            self._ended.set()
            for request in self._pending.values():
                request.reply.set_exception(NodeLostError(self.lost))
            if stalled:
                self._link.close()  # or a sender would wait for ever

    def _dispatch(self, reply: _Reply) -> None:
        request = self._pending[reply.id]
        if reply.error is None:
            request.reply.set_result(msgspec.json.decode(reply.result, type=request.result_type))
        else:
            request.reply.set_exception(LabError(f"node {self.name}: {reply.error}", reply.remedy))
        del self._pending[reply.id]  # last, so that an unreadable answer fails with the link

    def close(self) -> None:
        """End the probe, and wait until it has stopped its jobs and restored its settings."""
        if self._reader.is_alive():
            with contextlib.suppress(OSError, EOFError):
                self._link.end_input()
            self._reader.join(EXIT_WAIT_S)
        self._link.close()
