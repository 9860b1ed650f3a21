"""What `harness init` learns of a host. It changes nothing there."""

import ipaddress
import itertools
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.channel import Channel
from harness.core.errors import ConfigError, LabError
from harness.core.hostranges import MAX_HOSTS, expand_range
from harness.core.lab import Node, Ssh
from harness.core.machine import ProbedMachine
from harness.core.notes import Note
from harness.core.progress import CountDone
from harness.core.remedies import option
from harness.lab.cluster import PARALLEL_LOGINS, in_parallel
from harness.lab.remote import Probe
from harness.lab.sshconfig import destination


@dataclass(frozen=True)
class NodeSurvey:
    """One node's facts and counters, or the `error` that kept them from us."""

    node: Node
    error: str = ""
    facts: ProbedMachine | None = None
    channels: list[Channel] = field(default_factory=list)
    problems: list[Note] = field(default_factory=list)
    open_mpi_as_root: bool = False

    @property
    def powers(self) -> list[Channel]:
        return [channel for channel in self.channels if channel.unit in ("W", "J")]

    @property
    def target(self) -> list[Channel]:
        """The sensors that do not overlap, and that the node counts on its own clock."""
        if whole := [channel for channel in self.powers if channel.site == "node"]:
            return whole
        has_rapl = any(channel.name.startswith("rapl_package") for channel in self.powers)
        parts = r"rapl_(package|dram)\d*_[jw]|gpu\d+_energy_j"
        parts += "" if has_rapl else r"|(amd_energy|zenergy)_esocket\d+_j"
        return [channel for channel in self.powers if re.fullmatch(parts, channel.name)]


def nodes_of(hosts: Sequence[str]) -> list[Node]:
    """Read `host`, `user@host:port`, `[::1]:22` and `node[01-64]`. None is this machine."""
    if len(hosts) <= MAX_HOSTS:
        hosts = [host for text in hosts for host in expand_range(text)]
    if len(hosts) > MAX_HOSTS:
        raise ConfigError(f"{len(hosts)} hosts are past the limit of {MAX_HOSTS}", "give fewer")
    nodes: dict[str, Node] = {}
    distinct = dict.fromkeys(map(_parsed, hosts or ["local"]))
    for number, (user, host, port) in enumerate(distinct, 1):
        stem = _stem(host) or f"node{number}"
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        name = next(name for name in names if name not in nodes)
        nodes[name] = Node(name=name, host=host, user=user, port=port)
    return list(nodes.values())


def _parsed(text: str) -> tuple[str | None, str, int | None]:
    try:
        where = destination(text)
    except ConfigError:
        where = None
    if not where or len(text) > 512 or not re.fullmatch(r"[\w:][\w.+:%-]*", where.alias):
        raise ConfigError(
            f"{text[:80]!r} is not a host",
            "write each like node1, user@node1 or user@node1:2222, with spaces between them",
        )
    host = where.alias
    if host == "slurm":
        raise ConfigError(
            "Slurm's nodes need no lab file", f"pass `{option('lab', 'slurm')}` in an allocation"
        )
    if host == "local" and text != host:
        raise ConfigError("`local` is this machine without SSH", f"for {text!r}, write localhost")
    return where.user, host, where.port


def _stem(host: str) -> str:
    """Name a node after its host. Names are published with the data, so no address is one."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return re.sub(r"[^A-Za-z0-9_-]", "", host.partition(".")[0]).lstrip("_-")[:70]
    return ""


def survey(node: Node, ssh: Ssh) -> NodeSurvey:
    """Log in to a node and list its counters. A failure is returned as the `error`."""
    try:
        with closing(Probe(node, ssh, watch_only=True)) as probe:
            channels, problems = probe.sample(1, None)
            status = probe.read("/proc/self/status")
            as_root = b"\nUid:\t0\t" in status and probe.which(["ompi_info"])[0]
    except LabError as error:
        return NodeSurvey(node, str(error).removeprefix(f"node {node.name}: "))
    return NodeSurvey(node, "", probe.facts, channels, problems, bool(as_root))


def survey_all(nodes: Sequence[Node], ssh: Ssh, count: CountDone) -> list[NodeSurvey]:
    """Survey several nodes at once."""
    done = itertools.count(1)

    def counted(node: Node) -> NodeSurvey:
        found = survey(node, ssh)
        count(next(done), len(nodes))
        return found

    return in_parallel(counted, nodes, PARALLEL_LOGINS)


def serial_ports(root: Path = Path("/")) -> list[str]:
    """List USB serial ports, by their lasting names. Opening one would reset some devices."""
    lasting = sorted(root.glob("dev/serial/by-id/*"))
    named = {link.resolve() for link in lasting}
    plain = sorted([*root.glob("dev/ttyUSB*"), *root.glob("dev/ttyACM*")])
    return [str(port) for port in [*lasting, *(p for p in plain if p.resolve() not in named)]]
