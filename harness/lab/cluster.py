"""All of a lab's probes together."""

import re
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from harness.core.lab import Lab, Node
from harness.core.redaction import SecretMasker, is_secret
from harness.lab.remote import Probe

T = TypeVar("T")
R = TypeVar("R")

# More would trip sshd's MaxStartups on a shared jump host.
PARALLEL_LOGINS = 8


def in_parallel(work: Callable[[T], R], items: Iterable[T], limit: int = 64) -> list[R]:
    """Apply `work` to each item at once. The first fault is raised after all have ended."""
    pool = ThreadPoolExecutor(limit)
    try:
        futures = [pool.submit(work, item) for item in items]
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # on Ctrl-C
    return [future.result() for future in futures]


class Cluster:
    """Holds a probe on every node that runs workloads, from `with` to its end."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.mask = SecretMasker()
        """Hides the secrets that jobs are given, in all that they say."""
        self.mask.add(v for node in lab.nodes for k, v in node.env.items() if is_secret(k, v))
        self._probes: dict[str, Probe] = {}
        # Simulated watts cannot be spoilt by a neighbour, so such labs share their machine.
        self._campaign = None if lab.simulated else secrets.token_hex(8)

    def __enter__(self) -> Self:
        try:
            in_parallel(self.connect, self.lab.workload_nodes, PARALLEL_LOGINS)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        in_parallel(Probe.close, list(self._probes.values()))

    def connect(self, node: Node) -> Probe:
        """Start a probe on the node, in place of one that was lost."""
        if lost := self._probes.pop(node.name, None):
            lost.close()
        # A local job inherits our environment, and could print a meter's password into its log.
        secret = [v for meter in self.lab.meters for k, v in meter.items() if k.endswith("_env")]
        hidden = [re.escape(str(name)) for name in secret]
        if node.host == "slurm":
            hidden.append("SLURM_.*")
        probe = Probe(
            node, self.lab.ssh, campaign=self._campaign, hidden="|".join(hidden), mask=self.mask
        )
        self._probes[node.name] = probe
        return probe

    @property
    def probes(self) -> list[Probe]:
        """The probes that still answer, the main node's first."""
        known = (self._probes.get(node.name) for node in self.lab.workload_nodes)
        return [probe for probe in known if probe and not probe.lost]

    @property
    def absent(self) -> list[Node]:
        present = {probe.name for probe in self.probes}
        return [node for node in self.lab.workload_nodes if node.name not in present]
