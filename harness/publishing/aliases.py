"""The names that nodes are published under."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from harness.core.errors import ConfigError, suggest
from harness.core.journal import NodeFacts, Phase, RunStart
from harness.core.lab import Lab
from harness.core.recording import Recording

PREFIXES = ("node", "machine", "server", "unit")


def node_names(recording: Recording) -> set[str]:
    """Return every node that a recording names."""
    header = recording.header
    names = {channel.node for channel in recording.channels()} | set(header.targets)
    names |= {node for start in recording.of(RunStart) for node in start.nodes}
    names |= {entry.node for entry in recording.entries if isinstance(entry, Phase | NodeFacts)}
    return names | {name for name in (header.main, header.reference) if name}


def assign_aliases(
    machines: Sequence[Mapping[str, str]], fixed: Mapping[str, str]
) -> list[dict[str, str]]:
    """Return each source's aliases. One machine has one alias, whatever each source calls it.

    They are numbers and not digests, since a digest of a host name is easily guessed.
    """
    names: dict[str, set[str]] = defaultdict(set)
    for found in machines:
        for name, machine in found.items():
            names[machine].add(name)
    real = {name for known in names.values() for name in known}
    for name in fixed.keys() - real:
        raise ConfigError(f"aliases: there is no node {name!r}", suggest(name, real))
    chosen = {m: fixed[name] for m, known in names.items() for name in sorted(known & set(fixed))}
    for alias, count in Counter(alias.lower() for alias in chosen.values()).items():
        if count > 1:
            raise ConfigError(f"aliases: {count} machines would be {alias!r}", "give each its own")
    order = sorted(names.keys() - set(chosen), key=lambda m: (min(map(_natural, names[m])), m))
    # An alias must not be some node's real name, which would mislead as well as disclose.
    taken = "\n".join([*real, *names]).lower()
    prefix = next((p for p in PREFIXES if not re.search(rf"{p}\d", taken)), "alias")
    width = max(2, len(str(len(names))))
    free = (f"{prefix}{number:0{width}}" for number in range(1, len(names) + 1))
    used = {alias.lower() for alias in chosen.values()}
    chosen |= zip(order, (alias for alias in free if alias not in used), strict=False)
    return [{name: chosen[machine] for name, machine in found.items()} for found in machines]


def machines_of(recordings: Sequence[Recording]) -> list[dict[str, str]]:
    """Tell machines apart by their SSH host, where the lab file gives one, or else by name."""
    hosts = [_hosts(recording) for recording in recordings]
    by_name: dict[str, set[str]] = defaultdict(set)
    for known in hosts:
        for name, host in known.items():
            by_name[name].add(host)
    machines = []
    for recording, known in zip(recordings, hosts, strict=True):
        found = {
            name: known.get(name) or (min(by_name[name]) if len(by_name[name]) == 1 else name)
            for name in node_names(recording)
        }
        counts = Counter(found.values())
        machines.append({name: m if counts[m] == 1 else name for name, m in found.items()})
    return machines


def _hosts(recording: Recording) -> dict[str, str]:
    found = {}
    for node in (recording.header.lab or Lab()).nodes:
        if node.host and node.host not in ("local", "slurm"):
            host = node.host.rpartition("@")[2].lower()
            short = host if host[-1:].isdigit() else host.partition(".")[0]
            found[node.name] = f"{short}:{node.port or 22}"
    return found


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)
