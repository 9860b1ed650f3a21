"""When a node's channel gave no sound reading, and why."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.core.gaps import gap_limit_s
from harness.core.journal import Gap, Stream
from harness.core.judge.reasons import explanation
from harness.core.recording import Recording
from harness.dataset.aligned_channels import AlignedChannel
from harness.report.thinning import Line
from harness.report.time_axis import TimeAxis

_STAND_INS = {"port": "its port", "host": "its host", "url": "its address", "user": "its user"}


@dataclass(frozen=True)
class Outage:
    node: str
    channel: str
    start_s: float
    end_s: float
    target: bool = False
    condemned: str = ""
    """What the judge found, in words that follow the channel's name."""
    error: str | None = None
    """What the meter's driver said, if it noticed. A deposit keeps none of its words."""

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


def in_words(message: str) -> str:
    """Spell out what a recording has in place of a meter's address, such as `<port>`."""
    return re.sub(f"<({'|'.join(_STAND_INS)})>", lambda found: _STAND_INS[found[1]], message)


def journalled_gaps(recording: Recording, clock: TimeAxis) -> dict[str, list[Outage]]:
    """Return the gaps that were noticed while recording, by stream: one for each of its nodes."""
    nodes = {s.name: dict.fromkeys(c.node for c in s.channels) for s in recording.of(Stream)}
    found: dict[str, list[Outage]] = defaultdict(list)
    for gap in {(gap.stream, gap.start_ns): gap for gap in recording.of(Gap)}.values():
        start_s = gap.start_ns / 1e9
        end_s = max(start_s, clock.end_s) if gap.end_ns is None else gap.end_ns / 1e9
        found[gap.stream] += [
            Outage(node, gap.stream, start_s, end_s, error=in_words(gap.reason))
            for node in nodes.get(gap.stream, ())
        ]
    return found


def outages_of(
    channel: AlignedChannel, line: Line, journalled: Sequence[Outage], clock: TimeAxis
) -> list[Outage]:
    """Return a channel's condemned stretches and gaps, in order of time."""
    found, signal = channel.alignment, channel.signal
    blank = Outage(found.node, found.channel, 0, 0, found.target)
    condemned = [
        replace(blank, start_s=c.start_s, end_s=c.end_s, condemned=explanation(c.reason).text)
        for c in channel.condemned
    ]
    journalled = [gap for gap in journalled if gap.node == found.node]
    spans_s = line.gaps_s.tolist()
    if len(line.time_s):  # a meter that was down at the start or the end leaves no step between two
        first_s, last_s = line.time_s[[0, -1]]
        if any(gap.start_s < first_s - signal.gap_s for gap in journalled):
            spans_s.append([clock.start_s, first_s])
        if any(gap.end_s > last_s + signal.gap_s for gap in journalled):
            spans_s.append([last_s, clock.end_s])
    gaps = [
        replace(blank, start_s=start_s, end_s=end_s)
        for start_s, end_s in _less(spans_s, condemned)
        if end_s - start_s > gap_limit_s(signal.period_s)
    ]
    outages = sorted(condemned + gaps, key=lambda outage: outage.start_s)
    starts_s, ends_s = np.array([(o.start_s, o.end_s) for o in outages]).reshape(-1, 2).T
    for gap in journalled if outages else ():
        shared_s = np.minimum(ends_s, gap.end_s) - np.maximum(starts_s, gap.start_s)
        if shared_s[place := int(shared_s.argmax())] > 0:
            outages[place] = replace(outages[place], error=gap.error)
    return outages


def _less(spans_s: list[list[float]], taken: Sequence[Outage]) -> list[tuple[float, float]]:
    """Return what is left of some spans without the others."""
    steps = [
        (t_s, step, 0) for span_s in spans_s for t_s, step in zip(span_s, (1, -1), strict=True)
    ]
    steps += [(t_s, 0, step) for o in taken for t_s, step in ((o.start_s, 1), (o.end_s, -1))]
    time_s, inside, covered = np.array(sorted(steps)).reshape(-1, 3).T
    left = np.flatnonzero((inside.cumsum() > 0) & (covered.cumsum() <= 0))
    return list(zip(time_s[left].tolist(), time_s[left + 1].tolist(), strict=True))


def missing_s(outages: Sequence[Outage]) -> float:
    """Return how much time these cover, counting once where they overlap."""
    spans_s = _less([[outage.start_s, outage.end_s] for outage in outages], [])
    return sum(end_s - start_s for start_s, end_s in spans_s)
