"""What one solution of each workload costs: the figures of `harness show`, as the page's answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from harness.core.formatting import listed, plural
from harness.core.plan import Plan
from harness.dataset import standings
from harness.dataset.columns import METRIC, PER_WORK
from harness.dataset.ratios import SampleMean
from harness.dataset.standings import Standing, Versus
from harness.dataset.store import Dataset
from harness.report import parts
from harness.report.parts import Answer, Cell, ReportTable, mean_cell, with_unit

MAX_FINDINGS = 12
MAX_WORK_COLUMNS = 2
PER_UNIT = "Energy for a unit of work"


class Measure(NamedTuple):
    """A column of `runs`, and what to call it."""

    column: str
    name: str
    unit: str


ENERGY = Measure("energy_j", "Energy", "J")
TIME = Measure("runtime_s", "Time", "s")
POWER = Measure("mean_power_w", "Mean power", "W")
_INTERVALS = {ENERGY: "energy_ci_j", TIME: "runtime_ci_s", POWER: "mean_power_ci_w"}


@dataclass(frozen=True)
class Campaign:
    """The runs of one directory's workloads, without those of a kernel's variants."""

    name: str
    dataset: Dataset
    plan: Plan
    runs: pd.DataFrame


@dataclass(frozen=True)
class Costs:
    """The workloads of one or more campaigns, each beside its baseline."""

    campaigns: list[Campaign]
    compared: list[Versus]
    best: list[str]
    """The cheapest setting of each sweep, in words."""
    total: int
    """How many workloads there are, of which only the first may be compared."""

    @property
    def standings(self) -> list[Standing]:
        return [versus.own for versus in self.compared]

    @property
    def several(self) -> bool:
        return len({standing.campaign for standing in self.standings}) > 1

    def outcomes(self) -> tuple[list[Measure], list[Measure]]:
        """Return each energy for a unit of work, and each metric that a workload printed."""
        columns = [
            item for c in self.campaigns for item in c.dataset.metadata.columns["runs"].items()
        ]
        per_work = [
            Measure(name, f"Energy for a unit of {name.removeprefix(PER_WORK)}", column.unit)
            for name, column in columns
            if name.startswith(PER_WORK) and column.role == "outcome" and column.meaning != METRIC
        ]
        metrics = [
            Measure(n, n, c.unit) for n, c in columns if (c.meaning, c.role) == (METRIC, "outcome")
        ]
        per_work = list(dict.fromkeys(per_work))
        if len(per_work) == 1:
            per_work = [per_work[0]._replace(name=PER_UNIT)]
        return per_work, list(dict.fromkeys(metrics))


def costs_of(campaigns: list[Campaign], baseline: str | None) -> Costs:
    """Compare the campaigns' workloads, as `harness show` does."""
    found: list[Standing] = []
    best, total = [], 0
    for campaign in campaigns:
        dataset, plan = campaign.dataset, campaign.plan
        means = dataset.costs.workloads
        means = means[means["workload"].isin(campaign.runs["workload"])].set_index("workload")
        names = means.index
        shown = {*names[: parts.MAX_TABLE_ROWS], *plan.own_order, baseline or ""}
        for measure in (ENERGY, TIME):  # the first line names the extremes of them all
            ranked = means[measure.column].dropna().sort_values().index
            shown |= {*ranked[:1], *ranked[-1:]}
        own = standings.standings(dataset, campaign.name, plan.own_order, only=shown)
        found += own
        total += len(names)
        said = [str(cheapest) for cheapest in dataset.costs.cheapest_frequencies]
        if len(names) <= parts.MAX_TABLE_ROWS:
            said += [str(b) for b in standings.best_settings(own, plan) if b.swept != ["freq"]]
        best += [f"{campaign.name}: {text}" for text in said] if len(campaigns) > 1 else said
    return Costs(campaigns, standings.with_baselines(found, baseline), best, total)


def mean_of(standing: Standing, measure: Measure) -> tuple[float, float]:
    """Return a workload's mean and half of its 95% interval. What is not known is NaN."""
    if measure in _INTERVALS:
        value, half = (standing.row.get(name) for name in (measure.column, _INTERVALS[measure]))
        return (math.nan, math.nan) if value is None else (float(str(value)), float(str(half)))
    described = standing.columns.get(measure.column)
    if described is None or described.unit != measure.unit:
        return math.nan, math.nan
    mean = SampleMean.of(standing.runs[measure.column].dropna())
    return mean.value, mean.half_interval if mean.runs > 1 else math.nan


def is_known(found: Sequence[Standing], measure: Measure) -> bool:
    """Return whether any of these workloads has this measure."""
    return any(math.isfinite(mean_of(standing, measure)[0]) for standing in found)


def cost_answer(costs: Costs) -> Answer:
    """Say which workload is cheapest, or by how much, beside a table of them all."""
    others = [versus for versus in costs.compared if versus.own is not versus.baseline]
    ratios = [v.sentence(with_campaigns=costs.several) for v in others if v.ratio.value > 0]
    findings = costs.best[:MAX_FINDINGS]
    if len(others) == len(ratios) == 1:
        sentence = ratios[0]
    elif ratios and all(v.own.workload == v.baseline.workload for v in others):
        sentence = _changes(others)
    elif len(costs.best) == 1 and not costs.several:
        sentence = findings.pop()
    else:
        sentence = _range(costs)
    return Answer(sentence.removesuffix("."), _table(costs), findings)


def _changes(others: list[Versus]) -> str:
    """Count the workloads that each later campaign makes surely cheaper, or dearer."""
    said = []
    for pair in dict.fromkeys((v.own.campaign, v.baseline.campaign) for v in others):
        own = [v.ratio for v in others if (v.own.campaign, v.baseline.campaign) == pair]
        less, more = sum(ratio.high < 1 for ratio in own), sum(ratio.low > 1 for ratio in own)
        name, base = (campaign.removeprefix("/") for campaign in pair)
        counts = [f"{how} in {n}" for how, n in (("less", less), ("more", more)) if n]
        workloads = plural(len(own), "workload")
        if not counts:
            said.append(f"The data cannot tell {name} from {base} in energy, over {workloads}.")
        else:
            changes = " and ".join(counts).replace(" in", f" energy than {base} in", 1)
            said.append(f"{name} takes {changes} of {workloads}.")
    return " ".join(said)


def _range(costs: Costs) -> str:
    measure = ENERGY if is_known(costs.standings, ENERGY) else TIME
    known = [standing for standing in costs.standings if is_known([standing], measure)]
    if not known:
        return "No run gave a sound result"
    if len({standing.scale for standing in known}) > 1 and measure == ENERGY:
        return "These campaigns' energies cannot be compared"
    low, high = (pick(known, key=lambda one: mean_of(one, measure)[0]) for pick in (min, max))

    def name(standing: Standing) -> str:
        return f"{standing.workload} in {standing.campaign}" if costs.several else standing.workload

    def amount(standing: Standing, measure: Measure = measure) -> str:
        return f"{mean_cell(*mean_of(standing, measure)).text} {measure.unit}"

    if low is not high:
        return (
            f"One solution takes from {amount(low)} ({name(low)}) to {amount(high)} ({name(high)})"
        )
    time = f" and {amount(low, TIME)}" if measure == ENERGY else ""
    return f"One solution of {name(low)} takes {amount(low)}{time}"


def _table(costs: Costs) -> list[ReportTable]:
    per_work = [measure for measure in costs.outcomes()[0] if is_known(costs.standings, measure)]
    in_columns = per_work if len(per_work) <= MAX_WORK_COLUMNS else []
    measures = [ENERGY, TIME, POWER, *in_columns]
    metered = {c.node for one in costs.campaigns for c in one.dataset.metadata.channels if c.target}
    has_jobs = any(_job_nodes(standing) > 1 for standing in costs.standings)
    rows = [
        [
            (own := versus.own).workload,
            own.campaign.removeprefix("/") if costs.several else None,
            *(mean_cell(*mean_of(own, measure)) for measure in measures),
            None if in_columns else _first_known(own, per_work),
            _ratio(versus) if len(costs.compared) > 1 else None,
            own.row["runs"],
            _job_nodes(own) or None if has_jobs else None,
            _why_no_energy(own, metered),
        ]
        for versus in costs.compared
    ]
    headers = ["Workload", "Campaign", *(with_unit(m.name, m.unit) for m in measures)]
    headers += [PER_UNIT, "Ratio to baseline", "Runs", "Nodes added up", "Note"]
    caption = (
        "A solution is one start of the program. Means over the sound runs, with 95% intervals"
    )
    if any(standing.row["runs"] == 1 for standing in costs.standings):
        caption += "; a single run has none"
    caption += ". " + " ".join(dict.fromkeys(boundary(c.dataset) for c in costs.campaigns))
    title = f"One solution of {'each workload' if len(rows) > 1 else 'the workload'}"
    return parts.table(title, headers, rows, opened=True, caption=caption, total=costs.total)


def _job_nodes(standing: Standing) -> int:
    nodes = standing.row.get("job_nodes")
    return nodes if isinstance(nodes, int) else 0


def _first_known(standing: Standing, per_work: list[Measure]) -> Cell | None:
    """Where workloads count many kinds of work, each shows its own with the unit."""
    for measure in per_work:
        if (found := mean_cell(*mean_of(standing, measure))).text:
            return Cell(f"{found.text} {measure.unit}", found.value)
    return None


def _ratio(versus: Versus) -> Cell | None:
    if math.isnan(versus.ratio.value):
        return None
    if versus.own is versus.baseline:
        return Cell("baseline", 1.0)
    value, interval = versus.ratio.texts()
    return Cell(f"{value} ({interval})" if interval else value, versus.ratio.value)


def _why_no_energy(standing: Standing, metered: set[str]) -> str | None:
    if is_known([standing], ENERGY):
        return None
    if standing.runs.empty:
        return "no sound run"
    if lacking := [
        node for node in standing.runs["node"].iloc[0].split("+") if node not in metered
    ]:
        return f"no power meter on {listed(lacking)}"
    return next(filter(None, standing.runs["message"].dropna()), "no run gave an energy")


def boundary(dataset: Dataset) -> str:
    """Say what the joules cover, since a component's are not its node's."""
    sources = ", ".join(sorted(dataset.runs["energy_source"].dropna().unique())[:6])
    site = dataset.metadata.columns["runs"]["energy_j"].site
    return with_unit(f"Energy is from {sources}", site) + "." if sources else ""
