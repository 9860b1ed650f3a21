"""The controller's end of one probe."""

import base64
import contextlib
import functools
import io
import itertools
import shlex
import sys
import threading
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from harness.core.channel import Channel
from harness.core.errors import LabError, TransientError
from harness.core.files import PACKAGE
from harness.core.lab import Node, Ssh
from harness.core.redaction import SecretMasker
from harness.core.suspend import SLEPT, sleep_since_ns, total_sleep_ns
from harness.core.writer import StreamRow
from harness.lab.clock import NodeClock
from harness.lab.link import EXIT_WAIT_S, Link, ProcessLink
from harness.lab.slurm import allocation_env, srun

HEARTBEAT_S = 2.0
LOST_AFTER_S = 8.0
START_TIMEOUT_S = 30.0
CHUNK_BYTES = 192 * 1024
GREETING = b"\nharness-probe\n"

Request = tuple[Future[Any], dict[str, Any]]

# In order of dependence. They become modules in the node's memory, and are never written there.
_MODULES = "discovery procfs sysfs hardware sampler frequency account processes host jobs server"
_LOADER = """
import sys
probe = sys.modules["probe"] = type(sys)("probe")
probe.__path__ = []
while SOURCES:
    name, source = SOURCES.pop(0)
    module = sys.modules["probe." + name] = type(sys)("probe." + name)
    module.__package__ = "probe"
    setattr(probe, name, module)
    exec(compile(source, "probe/%s.py" % name, "exec"), vars(module))
probe.server.main()
"""


@functools.cache
def _program() -> bytes:
    sources = [(n, (PACKAGE / f"probe/{n}.py").read_text()) for n in _MODULES.split()]
    return zlib.compress(f"SOURCES = {sources!r}\n{_LOADER}".encode())


def _open_link(node: Node, ssh: Ssh) -> Link:
    default = [sys.executable] if node.host == "local" else ["python3"]
    start = f"import sys,zlib;exec(zlib.decompress(sys.stdin.buffer.read({len(_program())})))"
    argv = [*(shlex.split(node.python) if node.python else default), "-I", "-S", "-c", start]
    if node.host == "local":
        return ProcessLink(argv, "localhost")
    if node.host == "slurm":
        return ProcessLink([*srun(node.name), *argv], node.name)
    from harness.lab.ssh import SshLink

    return SshLink(node, ssh, argv)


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
    problem: str
    """`timeout`, `stopped`, or why else it does not count; empty if it ended by itself."""
    rounds: list[tuple[int, int]]
    """Where each start's stdout and stderr begin in their files."""
    start_ns: int
    end_ns: int
    marks: list[tuple[int, str]]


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
        self._pending: dict[int, Future[Any]] = {}
        self._sending, self._state = threading.Lock(), threading.Lock()
        self._ended = threading.Event()
        self._reader = threading.Thread(target=self._read, name=f"{node.name} link", daemon=True)
        try:
            self._link = _open_link(node, ssh)
        except LabError as error:
            raise type(error)(f"node {node.name}: {error}") from None
        try:
            self._greet()
            self._reader.start()
            threading.Thread(target=self._beat, name=f"{node.name} heart", daemon=True).start()
            hello = self.call(
                "hello",
                node=node.name,
                workdir=node.workdir,
                campaign=campaign,
                root=node.sysroot,
                env=node.env if node.host != "slurm" else allocation_env() | node.env,
                hidden=hidden,
                watch_only=watch_only,
                run_as=node.run_as,
            )
            self.measure_clock()
        except BaseException:
            self.close()
            raise
        self.facts: dict[str, Any] = hello["facts"]
        self.workdir: str = hello["workdir"]
        self.owner: str = hello["owner"]
        self.python: str = hello["python"]
        self.address = node.address or self._link.address
        self.cores: int = node.cores or self.facts["cores"]

    def _greet(self) -> None:
        """Push the program, and skip whatever the login shell prints before it."""
        seen = b""
        with contextlib.suppress(OSError, EOFError):
            self._link.send(_program())
            while data := self._link.receive(START_TIMEOUT_S):
                if (seen := seen[-len(GREETING) :] + data).endswith(GREETING):
                    return
        complaint = self._link.complaint().strip().rpartition("\n")[2] or "no answer"
        raise LabError(
            f"node {self.name}: the probe did not start ({complaint}). It needs Python 3.6 or "
            "later; name it with `python` in the lab file"
        )

    def request(self, operation: str, **arguments: Any) -> Future[Any]:
        reply: Future[Any] = Future()
        self._send((reply, {"op": operation, **arguments}))
        return reply

    def _send(self, *requests: Request) -> None:
        lines = b""
        for reply, message in requests:
            with self._state:
                if not self.lost:
                    self._pending[number := next(self._numbers)] = reply
                    lines += msgspec.json.encode({"id": number, **message}) + b"\n"
                    continue
            reply.set_exception(NodeLostError(self.lost))
        # If the link is broken, the reader notices and fails every pending request.
        with self._sending, contextlib.suppress(OSError, EOFError, ValueError):
            self._link.send(lines)

    def call(self, operation: str, **arguments: Any) -> Any:
        """Wait for the answer. The wait is bounded, since a silent probe counts as lost."""
        return self.request(operation, **arguments).result()

    def start(self, job: RemoteJob, at_ns: int | None = None) -> Future[Any]:
        """Start a job at a time on the controller's monotonic clock; see `outcome`."""
        start_s = None if at_ns is None else self.clock.to_node_s(at_ns)
        return self.request("run", start_s=start_s, **msgspec.to_builtins(job))

    def run(self, job: RemoteJob) -> Outcome:
        return outcome(self.start(job))

    def sample(
        self, period_s: float, names: Sequence[str] | None
    ) -> tuple[list[Channel], list[str]]:
        """Start sampling. Return the channels, and why some could not be had."""
        found = self.call("sample", period_s=period_s, names=names)
        common: dict[str, Any] = {"node": self.name, "period_s": period_s}
        return [Channel(**declared, **common) for declared in found["channels"]], found["problems"]

    def collect(self, *, rows: bool = True) -> Future[None]:
        """Time one round trip, and take the samples so far. One write wakes the probe only once."""
        pong: Future[Any] = Future()
        samples: Future[Any] = Future()
        handled: Future[None] = Future()

        def observe(_: object) -> None:
            if not pong.exception():
                self.clock.observe(sent_ns, pong.result(), time.monotonic_ns())

        def deliver(_: object) -> None:
            if not samples.exception() and (on_rows := self.on_rows):
                on_rows([(self.clock.to_controller_ns(r[0]), r[1:]) for r in samples.result()])

        # Callbacks run in the reader's thread, so rows arrive in order.
        pong.add_done_callback(observe)
        samples.add_done_callback(deliver)
        requests: list[Request] = [(pong, {"op": "ping"}), (samples, {"op": "rows"})][: 1 + rows]
        requests[-1][0].add_done_callback(lambda _: handled.set_result(None))
        sent_ns = time.monotonic_ns()
        self._send(*requests)
        return handled

    def measure_clock(self, trips: int = 16) -> None:
        for _ in range(trips):
            self.collect(rows=False).result()

    def put(self, path: str, content: bytes | Path) -> None:
        mode, offset = 0o644 if isinstance(content, bytes) else content.stat().st_mode & 0o777, 0
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            while (chunk := file.read(CHUNK_BYTES)) or not offset:
                # msgspec sends bytes as base64. The owner must be able to append the next chunk.
                self.call("put", path=path, data=chunk, offset=offset, mode=mode | 0o200)
                offset += CHUNK_BYTES

    def fetch(self, path: str, local: Path) -> bool:
        """Copy a file from the node, unless it is absent or empty."""
        offset = 0
        try:
            while data := base64.b64decode(self.call("get", path=path, offset=offset) or ""):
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
                    self._dispatch(msgspec.json.decode(b"".join([*parts, end])))
                    parts = []
                parts.append(rest)
            if complaint := self._link.complaint().strip().rpartition("\n")[2]:
                reason += f" ({complaint})"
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
            for reply in self._pending.values():
                reply.set_exception(NodeLostError(self.lost))
            if stalled:
                self._link.close()  # or a sender would wait for ever

    def _dispatch(self, message: dict[str, Any]) -> None:
        reply = self._pending.pop(message["id"])
        if "error" in message:
            reply.set_exception(LabError(f"node {self.name}: {message['error']}"))
        else:
            reply.set_result(message["result"])

    def close(self) -> None:
        """End the probe, and wait until it has stopped its jobs and restored its settings."""
        if self._reader.is_alive():
            with contextlib.suppress(OSError, EOFError):
                self._link.end_input()
            self._reader.join(EXIT_WAIT_S)
        self._link.close()


def outcome(reply: Future[Any]) -> Outcome:
    return msgspec.convert(reply.result(), Outcome)
