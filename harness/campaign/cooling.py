"""Waiting until the processors' temperatures are steady, so that each run starts alike."""

import statistics
import time
from collections import defaultdict, deque
from collections.abc import Collection, Sequence

from harness.campaign.session import Session
from harness.core.channel import Channel
from harness.core.errors import LabError
from harness.core.journal import Stream
from harness.core.notes import Note
from harness.core.writer import StreamRow

# A sensor's mean over the last half of this time is compared with that over the first half.
STEADY_S = 10.0


def _is_followed(channel: Channel) -> bool:
    return channel.unit == "C" and channel.site in ("cpu", "gpu")


class Cooling:
    """Follows the sensors of a session's processors and GPUs. Each node must have one."""

    def __init__(self, session: Session, within_c: float) -> None:
        self._session, self._within_c = session, within_c
        self._readings: dict[Channel, deque[tuple[float, float]]] = defaultdict(deque)
        sensed = {channel.node for channel in session.channels if _is_followed(channel)}
        if blind := [probe.name for probe in session.probes if probe.name not in sensed]:
            raise LabError(
                f"{', '.join(blind)}: no processor's temperature is read, so none can be awaited",
                "take `steady_temp_c` out of the lab file",
            )

    def wait(self, nodes: Collection[str]) -> None:
        """Return when these nodes are steady, or with a warning after the lab's limit."""
        session = self._session
        if self._listen not in session.writer.listeners:
            session.writer.listeners.append(self._listen)
        limit_s, since_s = session.lab.campaign.steady_wait_s, time.monotonic()

        def is_steady() -> bool:
            return time.monotonic() - since_s >= STEADY_S and self._is_steady(nodes)

        session.pause(limit_s, is_steady)
        if not is_steady():
            session.note(Note("temperature_not_steady", {"nodes": [*nodes], "wait_s": limit_s}))

    def _listen(self, stream: Stream, rows: Sequence[StreamRow]) -> None:
        for column, channel in enumerate(stream.channels):
            if _is_followed(channel):
                own = self._readings[channel]
                own.extend((t / 1e9, c) for t, row in rows if (c := row[column]) is not None)
                while len(own) > 2 and own[-1][0] - own[1][0] >= STEADY_S:
                    own.popleft()

    def _is_steady(self, nodes: Collection[str]) -> bool:
        followed = {c: list(own) for c, own in self._readings.copy().items() if c.node in nodes}
        if {channel.node for channel in followed} != set(nodes):
            return False
        for own in filter(None, followed.values()):
            if own[-1][0] - own[0][0] < STEADY_S:
                return False
            values_c, half = [value_c for _, value_c in own], len(own) // 2
            change_c = statistics.fmean(values_c[half:]) - statistics.fmean(values_c[:half])
            if 2 * abs(change_c) > self._within_c:
                return False
        return True
