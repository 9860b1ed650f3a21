"""A node's live watts from its counters, with no meter."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from harness.api.labs import DEFAULT_LAB, LabName, choose_lab
from harness.api.paths import PathName, as_path
from harness.core.config import seconds
from harness.core.errors import ConfigError
from harness.core.exporter import exporting
from harness.core.files import file_errors
from harness.core.formatting import number, plural
from harness.core.lab import Lab, Node
from harness.core.notes import Note
from harness.core.progress import OnProgress, Progress, announce
from harness.core.remedies import command, option
from harness.core.summary import Block, Summarised

if TYPE_CHECKING:
    from harness.models.live import Estimate
    from harness.models.model import Model

# A slower meter's period would keep the user waiting, and the probe's counters are rates.
USUAL_PERIODS_S = (0.2, 10.0)
MIN_PERIOD_S = 0.01


class EstimatesDocument(msgspec.Struct, frozen=True):
    node: str
    target: str
    unit: str
    origin: str
    period_s: float
    mean: float | None
    estimates: "list[Estimate]"


@dataclass(frozen=True)
class LiveEstimates(Summarised):
    """What a model estimated while it watched a node."""

    node: str
    target: str
    unit: str
    origin: str
    """Of the watts that the model learnt from."""
    period_s: float
    count: int
    mean: float | None
    estimates: "list[Estimate]"
    notes: list[Note]

    def summary(self) -> Iterator[Block]:
        if self.mean is not None:
            line = f"Mean of {plural(self.count, 'estimate')}: {number(self.mean)} {self.unit}"
            yield f"{line} (simulated)" if self.origin == "simulated" else line

    def document(self) -> EstimatesDocument:
        return EstimatesDocument(
            self.node, self.target, self.unit, self.origin, self.period_s, self.mean, self.estimates
        )


@file_errors()
def estimate(
    model: "Model | PathName",
    *,
    lab: LabName = None,
    node: str | None = None,
    duration: str | float | None = None,
    period: str | float | None = None,
    keep: bool = True,
    listen: str | int | None = None,
    progress: OnProgress | None = None,
) -> LiveEstimates:
    """Estimate a node's watts from its counters, for `duration` or until an interrupt.

    Times are seconds, or text such as `10m`. With no lab.toml, the node is this machine.
    `progress` gets each estimate as it is made, and can end the watch with `KeyboardInterrupt`.
    With `keep=False` the result holds only their mean, so that a long watch takes no memory.
    `listen` is a `[HOST:]PORT` at which Prometheus can scrape the latest estimate.
    """
    from harness.lab.live_counters import live_features
    from harness.models.exported import LatestEstimate
    from harness.models.live import LiveEstimator
    from harness.models.model import Model, load_model

    if not isinstance(model, Model):
        model = load_model(as_path(model, "model"))
    card = model.card
    chosen_lab, chosen = _choose_node(lab, node)
    period_s, duration_s = _timing(period, duration, card.period_s)
    estimator = LiveEstimator(model, chosen.name)
    if not card.features:
        raise ConfigError(
            f"the model {card.model} reads no counter, and always says {number(card.mean)}",
            "train one that reads some",
        )
    notes = list(_caveats(model, chosen.name))
    for note in notes:
        announce(progress, note)
    kept: list[Estimate] = []
    total, count = 0.0, 0
    exported = None if listen is None else LatestEstimate(card, chosen.name, period_s)
    readings = live_features(chosen, chosen_lab.ssh, card.features, period_s)
    with suppress(KeyboardInterrupt), exporting(listen, progress) as exporter, closing(readings):
        if exporter and exported:
            exporter.sources.append(exported)
        for time_s, features in readings:
            latest = estimator.estimate(time_s, features)
            total, count = total + latest.value, count + 1
            if exported:
                exported.add(latest)
            if keep:
                kept.append(latest)
            if progress:
                progress(_event(model, chosen.name, latest, count))
            if (count + 0.5) * period_s >= duration_s:
                break
    mean = total / count if count else None
    return LiveEstimates(
        chosen.name, card.target, card.unit, card.origin, period_s, count, mean, kept, notes
    )


def _choose_node(lab_name: LabName, node_name: str | None) -> tuple[Lab, Node]:
    if lab_name is None and not DEFAULT_LAB.exists():
        if node_name is not None:
            raise ConfigError(
                f"{option('node', node_name)} needs a lab.toml", f"{command('init')} writes one"
            )
        return Lab(), Node(name="local", host="local")
    lab = choose_lab(lab_name)
    if node_name is not None:
        lab.require_node(node_name, option("node"))
    nodes = [node for node in lab.nodes if node.name == node_name] or lab.workload_nodes
    if not nodes or not nodes[0].host:
        raise ConfigError("the probe needs a node with a `host` in the lab file", "add one")
    return lab, nodes[0]


def _timing(
    period: str | float | None, duration: str | float | None, trained_period_s: float | None
) -> tuple[float, float]:
    """Return the period and the duration in seconds."""
    shortest_s, longest_s = USUAL_PERIODS_S
    usual_s = min(max(trained_period_s or 1.0, shortest_s), longest_s)
    period_s = usual_s if period is None else seconds(period)
    duration_s = math.inf if duration is None else seconds(duration)
    if not (MIN_PERIOD_S <= period_s < math.inf and duration_s > 0):
        raise ConfigError(
            f"{option('period')} must be at least {MIN_PERIOD_S} s, "
            f"and {option('duration')} more than zero"
        )
    return period_s, duration_s


def _caveats(model: "Model", node: str) -> Iterator[Note]:
    card = model.card
    if card.origin == "simulated":
        yield Note("estimates_simulated", level="info")
    if card.nodes and node not in card.nodes:
        yield Note("estimates_for_other_node", {"nodes": [*card.nodes[:5]]}, level="info")


def _event(model: "Model", node: str, latest: "Estimate", count: int) -> Progress:
    """Return one estimate as an event, whose task is the line that a person reads."""
    unit, simulated = model.card.unit, model.card.origin == "simulated"
    clock = time.strftime("%H:%M:%S", time.localtime(latest.time_s))
    parts = [clock, node, f"{number(latest.value)} {unit}"]
    if not math.isnan(latest.lower):
        parts.append(f"(90%: {number(latest.lower)} to {number(latest.upper)})")
    if simulated:
        parts.append("simulated")
    if latest.out_of_range:
        parts.append("outside the training range")
    watts = {node: latest.value} if unit == "W" else {}
    return Progress("  ".join(parts), done=count, watts=watts, simulated=simulated)
