"""Puts an emulator behind every meter of a lab."""

import os
import pkgutil
import secrets
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from harness.core.config import convert
from harness.core.errors import ConfigError, LabError, suggest
from harness.core.lab import Lab, Node
from harness.meters.child import Child
from harness.meters.driver import Driver, configure, meter_name
from harness.sim.server import DEVICES
from harness.sim.spec import Behaviour, FaultKind, Follow, MeterSpec, NodeSpec, SetFault, Spec

SECRET_ENV = "HARNESS_EMULATOR_SECRET"
LOGIN_KEYS = ("kg_env", "auth_env", "priv_env", "user")
# What replaces a table's own connection; the emulator then gives the real port.
CONNECTIONS: dict[str, dict[str, object]] = {
    "ipmi": {"host": "127.0.0.1", "user": "emulated", "password_env": SECRET_ENV},
    "snmp": {"host": "127.0.0.1", "community_env": SECRET_ENV},
}


def described(lab: Lab) -> Lab:
    """Return the lab with tables that `configure` accepts, though no emulator runs yet."""
    tables = []
    for number, table in enumerate(lab.meters, 1):
        kind = str(table.get("driver", ""))
        name = meter_name(table, number)
        if kind not in DEVICES:
            raise ConfigError(
                f"meter {name}: there is no emulator for driver {kind!r}", suggest(kind, DEVICES)
            )
        kept = {key: value for key, value in table.items() if key not in LOGIN_KEYS}
        connection = CONNECTIONS.get(kind, {"port": os.devnull})
        tables.append(kept | connection | {"name": name, "origin": "simulated"})
    return replace(lab, meters=tables)


def emulated_meters(lab: Lab) -> list[tuple[Driver, Behaviour]]:
    """Check a `described` lab's meter tables, and the `emulator` table of each."""
    meters = []
    for driver in configure(lab):
        where = f"meter {driver.name}: emulator"
        behaviour = convert(driver.emulator, Behaviour, where)
        for name in filter(None, [behaviour.node, *sum(behaviour.outlets.items(), ())]):
            lab.require_node(name, where)
        for fault in behaviour.faults:
            known = pkgutil.resolve_name(DEVICES[driver.driver]).FAULTS
            if fault.kind not in known:
                raise ConfigError(f"{where}: no fault {fault.kind!r}", suggest("", known))
        meters.append((driver, behaviour))
    return meters


class Simulator:
    """The running emulators. `lab` leads the real drivers to them.

    `truth` names a CSV file of monotonic_ns, node and wall_w, in which each row is the node's
    true power since its previous row.
    """

    lab: Lab

    def __init__(self, lab: Lab, *, truth: Path | None = None) -> None:
        self._described, self._truth = described(lab), truth

    def __enter__(self) -> Self:
        secret = os.environ.setdefault(SECRET_ENV, secrets.token_hex(8))
        with ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="harness-meters-"))
            spec = self._spec(directory, secret)
            self._child = Child("harness.sim.server")
            stack.callback(self._child.end, 5.0)
            self._replies = self._child.messages(dict[str, dict[str, object]])
            ports = self._ask(spec)
            wired = [table | ports[str(table["name"])] for table in self._described.meters]
            self.lab = replace(self._described, meters=wired, emulate=False)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def pid(self) -> int:
        return self._child.process.pid

    def fault(self, meter: str, kind: FaultKind | None) -> None:
        """Give a meter a fault, or with None mend it. Returns once that has happened."""
        self._ask(SetFault(meter, kind))

    def follow(self, node: str, pid: int) -> None:
        """Let a node's power follow this process and its descendants, in place of its probe."""
        self._ask(Follow(node, pid))

    def _ask(self, order: object) -> dict[str, dict[str, object]]:
        self._child.send(order)
        reply: dict[str, dict[str, object]] | None = next(self._replies, None)
        if reply is None:
            raise LabError("the emulators ended unexpectedly", "their own message is above")
        return reply

    def _spec(self, directory: str, secret: str) -> Spec:
        lab, meters = self._described, []
        nodes = {node.name: _node_spec(node) for node in lab.nodes}
        truth = self._truth
        for driver, behaviour in emulated_meters(lab):
            if behaviour.pid_file:
                node = nodes[behaviour.node or driver.nodes()[0]]
                node.pid_file, node.load = behaviour.pid_file, "processes"
            truth = truth or (Path(behaviour.truth) if behaviour.truth else None)
            table, link = msgspec.to_builtins(driver), f"{directory}/{driver.name}"
            meters.append(MeterSpec(table=table, behaviour=behaviour, link=link))
        if truth:
            truth.touch()  # so that a bad path is reported here
        return Spec(
            nodes=list(nodes.values()),
            meters=meters,
            secret=secret,
            truth=str(truth) if truth else None,
            directory=directory,
        )


def _node_spec(node: Node) -> NodeSpec:
    return NodeSpec(
        name=node.name,
        cores=node.cores or os.cpu_count() or 1,
        load="idle" if node.reference else "processes" if node.host else "tenants",
        pid_file=node.workdir and f"{node.workdir}/harness-{node.name}/probe.pid",
    )
