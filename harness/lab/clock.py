"""A node's clock against the controller's, from round trips."""

from collections import deque
from typing import NamedTuple

# What two unsynchronised quartz clocks can drift apart by.
DRIFT = 100e-6


class Offset(NamedTuple):
    offset_ns: int
    """The node's monotonic clock minus the controller's."""
    uncertainty_ns: int
    at_ns: int


class NodeClock:
    def __init__(self) -> None:
        self._trips: deque[Offset] = deque(maxlen=64)
        self.best = Offset(0, 0, 0)

    def observe(self, sent_ns: int, node_ns: int, received_ns: int) -> None:
        """Take in a round trip. The node stamped within it, so a short, recent one says most."""
        middle_ns = (sent_ns + received_ns) // 2
        self._trips.append(Offset(node_ns - middle_ns, middle_ns - sent_ns + 1, middle_ns))
        aged = (
            trip._replace(
                uncertainty_ns=trip.uncertainty_ns + int(DRIFT * (middle_ns - trip.at_ns))
            )
            for trip in self._trips
        )
        self.best = min(aged, key=lambda trip: trip.uncertainty_ns)

    def to_controller_ns(self, node_ns: int) -> int:
        return node_ns - self.best.offset_ns

    def to_node_s(self, controller_ns: int) -> float:
        return (controller_ns + self.best.offset_ns) / 1e9
