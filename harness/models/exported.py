"""A node's live estimates, as Prometheus metrics."""

import math
import time
from collections.abc import Iterator

from harness.core.errors import ConfigError
from harness.core.exporter import Exported
from harness.core.gaps import gap_limit_s
from harness.core.remedies import option
from harness.models.live import Estimate
from harness.models.model import Card

# The probe's readings are fetched in batches.
DELIVERY_S = 2.0


class LatestEstimate:
    """Keeps the last estimate and the energy so far. Calling it gives them as metrics."""

    def __init__(self, card: Card, node: str, period_s: float) -> None:
        if card.unit != "W":
            raise ConfigError(
                f"{option('listen')} serves watts, and this model estimates {card.target}",
                "train one on a column in watts",
            )
        origin = "simulated" if card.origin == "simulated" else "estimated"
        self._labels = {"node": node, "target": card.target, "origin": origin}
        self._period_s = period_s
        self._latest: tuple[Estimate, float] | None = None
        self._energy_j = 0.0

    def add(self, estimate: Estimate) -> None:
        """Take the estimate for the period that has just ended. A gap adds no energy."""
        step_s = estimate.time_s - self._latest[0].time_s if self._latest else math.inf
        if not math.isnan(estimate.value):
            covered_s = step_s if 0 < step_s <= gap_limit_s(self._period_s) else self._period_s
            self._energy_j += max(estimate.value, 0) * covered_s
        self._latest = estimate, time.monotonic()

    def __call__(self) -> Iterator[Exported]:
        if self._latest is None:
            return
        latest, added_s = self._latest
        values = [("energy_joules_total", "The sum of the estimates over time.", self._energy_j)]
        if time.monotonic() - added_s <= gap_limit_s(self._period_s) + DELIVERY_S:
            values += [
                ("power_watts", "A node's power, estimated from its counters.", latest.value),
                ("power_lower_watts", "The lower end of its 90% interval.", latest.lower),
                ("power_upper_watts", "The upper end of its 90% interval.", latest.upper),
                ("out_of_range", "1 if the estimate is a guess.", float(latest.out_of_range)),
            ]
        for name, about, value in values:
            if not math.isnan(value):
                yield Exported(f"harness_estimated_{name}", about, self._labels, value)
