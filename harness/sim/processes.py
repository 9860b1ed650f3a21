"""The CPU time of each node's own process tree. Local nodes share /proc/stat, so that is no use."""

import os
from collections.abc import Mapping

TICKS_PER_S = os.sysconf("SC_CLK_TCK")


def _stat(pid: int) -> tuple[int, int] | None:
    """Return a process's parent, and the ticks that it and its ended children have used."""
    try:
        file = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            fields = os.read(file, 1024).rpartition(b")")[2].split(None, 15)
        finally:
            os.close(file)
    except OSError:
        return None
    return (int(fields[1]), sum(map(int, fields[11:15]))) if fields else None


class Trees:
    def __init__(self) -> None:
        self._roots: dict[int, str] = {}
        self._seen: set[str] = set()
        self._members: dict[int, str] = {}

    def cpu_s(self, roots: Mapping[int, str]) -> dict[str, float]:
        """Return the CPU seconds so far of each node in `roots`, which maps a pid to a node."""
        if roots != self._roots:
            self._roots, self._seen, self._members = dict(roots), set(), dict(roots)
        if roots:
            self._adopt()
        totals = dict.fromkeys(roots.values(), 0.0)
        for pid, node in list(self._members.items()):
            if stat := _stat(pid):
                totals[node] += stat[1] / TICKS_PER_S
            else:
                del self._members[pid]
        return totals

    def _adopt(self) -> None:
        """Place new processes. Each is read once, so a busy machine costs little."""
        present = set(os.listdir("/proc"))
        new = (int(name) for name in present - self._seen if name.isdigit())
        parents = {pid: stat[0] for pid in new if (stat := _stat(pid))}
        self._seen = present
        for pid in parents:
            ancestor = pid
            while ancestor not in self._members and ancestor in parents:
                ancestor = parents[ancestor]
            if ancestor in self._members:
                self._members[pid] = self._members[ancestor]
