"""`harness estimate`."""

import math
import time
from contextlib import suppress
from pathlib import Path

import click

from harness.cli.labs import DEFAULT_LAB, choose_lab, lab_option
from harness.cli.model_options import model_argument
from harness.cli.output import emit, json_option, reader_has_left, say, tell, wants_json
from harness.core.config import seconds
from harness.core.errors import ConfigError
from harness.core.lab import Lab, Node

# A slower meter's period would keep the user waiting, and the probe's counters are rates.
PERIODS_S = (0.2, 10.0)


@click.command()
@model_argument
@lab_option
@click.option("--node", "node_name", metavar="NAME", help="Default: the lab's main node.")
@click.option("--duration", metavar="TIME", help="Such as 30s or 10m (default: until Ctrl-C).")
@click.option("--period", metavar="TIME", help="Default: that of the model's training data.")
@json_option
def estimate_command(
    model_path: Path,
    lab_name: str | None,
    node_name: str | None,
    duration: str | None,
    period: str | None,
) -> None:
    """Print a node's live watts from its counters, with no meter.

    With no lab.toml, the node is this machine.
    """
    from harness.lab.live_counters import live_features
    from harness.models.live import Estimate, Watcher
    from harness.models.model import load_model

    model = load_model(model_path)
    card = model.card
    lab, node = _choose_node(lab_name, node_name)
    usual_s = min(max(card.period_s or 1.0, PERIODS_S[0]), PERIODS_S[1])
    period_s = usual_s if period is None else seconds(period)
    duration_s = math.inf if duration is None else seconds(duration)
    if not (0.01 <= period_s < math.inf and duration_s > 0):
        raise ConfigError("--period must be at least 0.01 s, and --duration more than zero")
    watcher = Watcher(model, node.name)
    if not card.features:
        raise ConfigError(
            f"the model {card.model} reads no counter; it always says {card.mean:.4g}"
        )
    if card.origin == "simulated":
        tell("The model learnt from SIMULATED watts, so its estimates are simulated too.")
    if card.nodes and node.name not in card.nodes:
        tell(f"The model learnt from {', '.join(card.nodes[:5])}; it holds only for like hardware.")
    kept: list[Estimate] = []
    total, count = 0.0, 0
    with suppress(KeyboardInterrupt):
        for count, (time_s, features) in enumerate(
            live_features(node, lab.ssh, card.features, period_s), 1
        ):
            now = watcher.estimate(time_s, features)
            total += now.value
            if wants_json():
                kept.append(now)
            band = "" if math.isnan(now.lower) else f"  (90%: {now.lower:.4g} to {now.upper:.4g})"
            say(
                f"{time.strftime('%H:%M:%S', time.localtime(time_s))}  {node.name}  "
                f"{now.value:#.4g} {card.unit}{band}"
                + "  simulated" * (card.origin == "simulated")
                + "  outside the training range" * now.out_of_range
            )
            if (count + 0.5) * period_s >= duration_s or reader_has_left():
                break
    mean = total / count if count else None
    if mean is not None:
        say(f"Mean of {count} estimates: {mean:.4g} {card.unit}")
    about = {"node": node.name, "target": card.target, "unit": card.unit, "origin": card.origin}
    emit({**about, "period_s": period_s, "mean": mean, "estimates": kept})


def _choose_node(lab_name: str | None, node_name: str | None) -> tuple[Lab, Node]:
    if lab_name is None and not DEFAULT_LAB.exists():
        if node_name is not None:
            raise ConfigError(f"--node {node_name} needs a lab.toml; `harness init` writes one")
        return Lab(), Node(name="local", host="local")
    lab = choose_lab(lab_name)
    if node_name is not None:
        lab.require_node(node_name, "--node")
    nodes = [node for node in lab.nodes if node.name == node_name] or lab.workload_nodes
    if not nodes or not nodes[0].host:
        raise ConfigError("the probe needs a node with a `host` in the lab file; add one")
    return lab, nodes[0]
