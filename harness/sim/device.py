"""What all emulated meters share: a view of the truth, faults, and a port to speak on."""

import os
import pty
import selectors
import socket
import tty
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from harness.sim.spec import FaultKind, MeterSpec
from harness.sim.world import World


class Device:
    LAG_S: ClassVar[float]
    WINDOW_S: ClassVar[float]
    FAULTS: ClassVar[tuple[FaultKind, ...]] = ("unplug", "freeze", "stale")

    def __init__(
        self, spec: MeterSpec, world: World, selector: selectors.BaseSelector, secret: str
    ) -> None:
        self.spec, self.world, self.selector, self.secret = spec, world, selector, secret
        behaviour = self.behaviour = spec.behaviour
        self.node: str = behaviour.node or spec.table["node"]
        self.lag_s = self.LAG_S if behaviour.lag_s is None else behaviour.lag_s
        self.window_s = self.WINDOW_S if behaviour.window_s is None else behaviour.window_s
        self.fault: FaultKind | None = None
        self._shown_w: dict[str, float] = {}
        self.restart()

    def restart(self) -> None:
        """Take the state of a device that was just switched on."""

    def plug(self) -> dict[str, object]:
        """Open its port, and return the keys that lead a driver there."""
        raise NotImplementedError

    def unplug(self) -> None:
        raise NotImplementedError

    def tick(self, now_s: float) -> float | None:
        """Send what is due, and return when more will be, if that is known."""
        return None

    def set_fault(self, kind: FaultKind | None) -> None:
        before, self.fault = self.fault, kind
        if kind == "unplug" != before:
            self.unplug()
        elif before == "unplug" != kind:
            self.restart()
            self.plug()

    def wall_w(self, node: str, t_s: float) -> float:
        """Return what the device shows at `t_s`, before its rounding."""
        if self.fault != "stale" or node not in self._shown_w:
            end_s = t_s - self.lag_s
            true_w = self.world.machines[node].mean_wall_w(end_s - self.window_s, end_s)
            self._shown_w[node] = self.behaviour.gain * true_w
        return self._shown_w[node]


class SerialDevice(Device):
    """A pseudo-terminal behind a link that outlives an unplugging, as /dev/serial/by-id does."""

    def plug(self) -> dict[str, object]:
        self._master, self._slave = pty.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        Path(self.spec.link).symlink_to(os.ttyname(self._slave))
        self.selector.register(self._master, selectors.EVENT_READ, self._readable)
        return {"port": self.spec.link}

    def unplug(self) -> None:
        self.selector.unregister(self._master)
        Path(self.spec.link).unlink()
        os.close(self._master)
        os.close(self._slave)

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def send(self, data: bytes) -> None:
        if self.fault == "noise":
            data = data[: len(data) // 2] + b"\xff" + data[len(data) // 2 :]
        if data and self.fault not in ("unplug", "freeze"):
            with suppress(BlockingIOError):  # a serial line does not wait for its reader
                os.write(self._master, data)

    def _readable(self) -> None:
        with suppress(BlockingIOError):
            if (data := os.read(self._master, 4096)) and self.fault != "freeze":
                self.receive(data)


class UdpDevice(Device):
    """Listens on loopback only. Unplugged, it keeps its port number and says nothing."""

    socket: socket.socket

    def plug(self) -> dict[str, object]:
        if not hasattr(self, "socket"):
            self.socket = socket.socket(type=socket.SOCK_DGRAM)
            self.socket.bind(("127.0.0.1", 0))
            self.selector.register(self.socket, selectors.EVENT_READ, self._readable)
        return dict(zip(("host", "port"), self.socket.getsockname(), strict=True))

    def unplug(self) -> None:
        pass

    def receive(self, data: bytes, client: tuple[str, int]) -> None:
        raise NotImplementedError

    def _readable(self) -> None:
        data, client = self.socket.recvfrom(65535)
        if self.fault not in ("unplug", "freeze"):
            self.receive(data, client)
