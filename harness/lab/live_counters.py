"""A node's counters as they happen, without a recording."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing

from harness.core.errors import LabError
from harness.core.lab import Node, Ssh
from harness.core.remedies import option
from harness.core.writer import StreamRow
from harness.lab.remote import NodeLostError, Probe


def live_features(
    node: Node, ssh: Ssh, names: Sequence[str], period_s: float
) -> Generator[tuple[float, dict[str, float | None]], None, None]:
    """Yield the Unix time and the named counters, each over the period that has just ended."""
    with closing(Probe(node, ssh, watch_only=True)) as probe:
        rows: list[StreamRow] = []
        probe.on_rows = rows.extend
        channels, problems = probe.sample(period_s, names)
        columns = [channel.name for channel in channels]
        if missing := [name for name in names if name not in columns]:
            left_out = option("without", ",".join(missing))
            remedy = problems[0].text if problems else f"train again with {left_out}"
            raise LabError(f"node {node.name} does not offer {', '.join(missing)}", remedy)
        while not probe.lost:
            time.sleep(period_s / 4)
            probe.collect().result()
            while rows:
                monotonic_ns, values = rows.pop(0)
                time_s = time.time() - (time.monotonic_ns() - monotonic_ns) / 1e9
                yield time_s, dict(zip(columns, values, strict=True))
        raise NodeLostError(probe.lost)
