"""The lab: its nodes, its meters, and which feeds which."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from harness.core.channel import Channel, targets
from harness.core.config import Record, Scalar, convert, read_toml
from harness.core.errors import ConfigError, suggest
from harness.core.hostranges import MAX_HOSTS, expand_table
from harness.core.mismatches import MOVE_UP
from harness.core.remedies import command

DEFAULT_LAB = Path("lab.toml")
RANGE_KEYS = {"node": ("name", "host", "address"), "meter": ("node", "host", "name", "device")}

# Names become file names and column names.
Name = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,79}\Z",
        description="a letter or digit, and then up to 79 letters, digits and _ . -",
    ),
]
ModuleName = Annotated[
    str,
    msgspec.Meta(pattern=r"^[^\s-]\S*\Z", description='a name with no spaces, such as "gcc/13"'),
]
LauncherFamily = Literal["openmpi", "hydra", "srun"]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
SyncMode = Literal["auto", "short", "full", "each"]


class Node(Record, frozen=True, kw_only=True):
    name: Name
    host: str | None = None
    """An SSH host or alias, `local` or `slurm`. Without one, only its meters watch the node."""
    user: str | None = None
    port: int | None = None
    main: bool = False
    """Runs single-node jobs, servers and `mpirun`. The default is the first node with a host."""
    reference: bool = False
    """Stays idle, so that its temperature stands for the coolant's."""
    target: str | list[str] = []
    """The channel that is `power_w`, or several to add up."""
    fallback_target: list[str] = []
    """The channels to add up as `power_w` as long as no meter sees the whole node."""
    address: str | None = None
    """How the other nodes reach this one. The default is the SSH host name."""
    cores: Annotated[int, msgspec.Meta(gt=0)] | None = None
    python: str | None = None
    """The command that starts Python there, such as `sudo -n python3`."""
    run_as: str | None = None
    """The user of the workloads, where the probe is root. The default is the login user."""
    workdir: str | None = None
    sysroot: str = "/"
    """Where /proc, /sys and /dev are found, as in a container that mounts the host's."""
    env: dict[str, str] = {}
    modules: list[ModuleName] = []
    """Environment modules to load for all its jobs."""

    @property
    def target_names(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target

    @property
    def named_channels(self) -> list[str]:
        """The channels that the lab file names, any of which may be needed for `power_w`."""
        return self.target_names or self.fallback_target

    def target_channels(self, channels: Sequence[Channel]) -> list[Channel]:
        """Return the channels whose sum is `power_w`; none if the node is not metered."""
        chosen = targets(channels, self.name, self.target_names)
        return chosen or targets(channels, self.name, self.fallback_target)


class Ssh(Record, frozen=True, kw_only=True):
    config: str | None = None
    """An OpenSSH client configuration to read in place of `~/.ssh/config`."""
    timeout_s: Positive = 10
    command: list[str] = []
    """A program like `ssh` that carries the probe in place of Fabric, and checks host keys."""


class Mpi(Record, frozen=True, kw_only=True):
    launcher: Annotated[list[str], msgspec.Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: ["mpirun"]
    )
    family: LauncherFamily | None = None
    """Whose options the launcher takes. The default is to ask it."""
    ranks_per_node: Annotated[int, msgspec.Meta(gt=0)] | None = None


class CampaignSettings(Record, frozen=True, kw_only=True):
    """How campaigns run in this lab."""

    repeat: Annotated[int, msgspec.Meta(gt=0)] = 3
    sample_hz: Annotated[float, msgspec.Meta(ge=0.1, le=100)] = 10
    min_run_s: Positive | None = None
    """How long a short kernel repeats. The default is 20 readings of the slowest target meter."""
    min_coverage: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.9
    sync: SyncMode = "auto"
    warmup: bool = True
    all_events: bool = False
    """Open every hardware event, even if the kernel must then share the counters among them."""
    steady_temp_c: Positive | None = None
    """Before each run, wait until no processor's temperature moves by more in 10 s."""
    steady_wait_s: Annotated[float, msgspec.Meta(ge=10, le=1e9)] = 300


class Lab(Record, frozen=True, kw_only=True):
    name: str = "lab"
    nodes: list[Node] = msgspec.field(name="node", default_factory=list)
    meters: list[dict[str, object]] = msgspec.field(name="meter", default_factory=list)
    """Each table is checked by its driver; see `harness.meters.driver.configure`."""
    ssh: Ssh = Ssh()
    mpi: Mpi = msgspec.field(default_factory=Mpi)
    campaign: CampaignSettings = CampaignSettings()
    workloads: dict[str, dict[str, Scalar | list[Scalar]]] = {}
    """This lab's defaults for each workload's parameters."""
    emulate: bool = False
    """Start an emulator behind every meter. All its readings are then marked as simulated."""

    @property
    def workload_nodes(self) -> list[Node]:
        """The nodes that run workloads, the main one first."""
        reachable = [node for node in self.nodes if node.host and not node.reference]
        return sorted(reachable, key=lambda node: not node.main)

    @property
    def simulated(self) -> bool:
        return self.emulate or any(meter.get("origin") == "simulated" for meter in self.meters)

    def with_all_events(self) -> "Lab":
        """Return the same lab, with `campaign.all_events` set."""
        settings = msgspec.structs.replace(self.campaign, all_events=True)
        return msgspec.structs.replace(self, campaign=settings)

    def require_node(self, name: str, where: str) -> None:
        """Raise unless the lab has this node. `where` names the key or option that gave it."""
        known = [node.name for node in self.nodes]
        if name not in known:
            raise ConfigError(f"{where}: unknown node {name!r}", suggest(str(name), known))

    def only(self, names: Sequence[str], where: str) -> "Lab":
        """Return the part of the lab that has these nodes; all of it if none is named."""
        for name in names:
            self.require_node(name, where)
        if not names:
            return self
        replace = msgspec.structs.replace
        meters = [meter for meter in self.meters if meter.get("node", names[0]) in names]
        nodes = [node for node in self.nodes if node.name in names]
        # A PDU's table may also name other nodes, which are then only watched.
        if any("node" not in meter for meter in meters):
            others = (node for node in self.nodes if node.name not in names)
            nodes += [
                replace(node, host=None, main=False, target=[], fallback_target=[])
                for node in others
            ]
        return replace(self, nodes=nodes, meters=meters)


def _with_ranges(document: dict[str, object]) -> dict[str, object]:
    """Replace each node's and each meter's table that has host ranges with one for each host."""
    for kind, keys in RANGE_KEYS.items():
        tables = document.get(kind)
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            continue
        expanded: list[dict[str, object]] = []
        for table in tables:
            first, *others = expand_table(table, keys)
            if others:
                _require_own_hosts(table, first, kind)
            expanded += [first, *({k: v for k, v in t.items() if k != "main"} for t in others)]
            if others and len(expanded) > 8 * MAX_HOSTS:
                raise ConfigError(f"its ranges are past the limit of {8 * MAX_HOSTS} {kind}s")
        document[kind] = expanded
    return document


def _require_own_hosts(table: dict[str, object], first: dict[str, object], kind: str) -> None:
    """Raise if a range would make one machine or meter stand for several nodes, or the reverse."""
    for key in (*RANGE_KEYS[kind], *(["port"] if "host" not in table else [])):
        if key in table and first[key] == table[key] and table[key] not in ("local", "slurm"):
            raise ConfigError(
                f"a [[{kind}]] table has a range, but {key} = {table[key]!r} has none",
                "give it a range of the same length, or write a table for each node",
            )


def load_lab(path: Path) -> Lab:
    """Read and check a lab file. Its relative paths start at its own folder."""
    document = read_toml(path)
    try:
        document = _with_ranges(document)
    except ConfigError as error:
        raise error.within(str(path)) from None
    lab = convert(document, Lab, str(path))
    if not lab.nodes:
        raise ConfigError(f"{path} has no [[node]] table", f"{command('init')} writes an example")
    for name, count in Counter(node.name for node in lab.nodes).items():
        if count > 1:
            raise ConfigError(f"{path}: {count} nodes are named {name!r}", "give each its own name")
    if len(mains := [node.name for node in lab.nodes if node.main]) > 1:
        raise ConfigError(f"{path}: {' and '.join(mains)} all say main = true", "keep one")
    if any("emulate" in meter for meter in lab.meters):
        raise ConfigError(f"{path}: `emulate` is in a [[meter]] table", MOVE_UP)

    def located(file: str) -> str:
        return str(path.resolve().parent / Path(file).expanduser())

    meters = [
        meter | {"ca_file": located(file)}
        if isinstance(file := meter.get("ca_file"), str) and file
        else meter
        for meter in lab.meters
    ]
    ssh = msgspec.structs.replace(lab.ssh, config=lab.ssh.config and located(lab.ssh.config))
    return msgspec.structs.replace(lab, meters=meters, ssh=ssh)
