"""A Python process of our own, which exchanges messages with its parent and ends with it."""

import os
import queue
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import UnionType
from typing import IO, TypeVar

import msgspec

T = TypeVar("T")

_LENGTH = struct.Struct("<I")


class Pipe:
    """Messages over a pair of pipes. object thread may send, and sending never waits."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._drain, args=(outgoing,), daemon=True)
        self._sender.start()

    def send(self, message: object) -> None:
        data = msgspec.msgpack.encode(message)
        self._outbox.put(_LENGTH.pack(len(data)) + data)

    def messages(self, kind: type[T] | UnionType) -> Iterator[T]:
        """Yield messages until the other side closes or dies."""
        decoder = msgspec.msgpack.Decoder(kind)
        with self._incoming as pipe:
            while len(head := pipe.read(_LENGTH.size)) == _LENGTH.size:
                (size,) = _LENGTH.unpack(head)
                if len(data := pipe.read(size)) < size:
                    return
                yield decoder.decode(data)

    def close(self) -> None:
        self._outbox.put(None)

    def _drain(self, outgoing: IO[bytes]) -> None:
        with suppress(BrokenPipeError), outgoing:
            while data := self._outbox.get():
                outgoing.write(data)
                outgoing.flush()


class Child(Pipe):
    """Runs `module`, which calls `parent()` and ends when its messages do."""

    def __init__(self, module: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent, which then ends us in order
        )
        assert self.process.stdin and self.process.stdout
        super().__init__(self.process.stdout, self.process.stdin)

    def end(self, grace_s: float) -> None:
        self.close()
        try:
            self.process.wait(grace_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def parent() -> Pipe:
    """Return the child's end. What libraries print then goes to stderr, not into the pipe."""
    link = Pipe(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    return link
