"""Which workload is cheaper and by how much: within a campaign, or across several."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import pandas as pd

from harness.core.errors import ConfigError, suggest
from harness.core.formatting import number
from harness.core.notes import Note
from harness.core.plan import Plan, PlannedRun
from harness.core.remedies import option
from harness.dataset.metadata import Column
from harness.dataset.ratios import Ratio, SampleMean, outlying, ratio
from harness.dataset.store import Dataset
from harness.dataset.summary import is_sound, whole_runs

# These choose the work itself, so their cheapest value is no setting.
WORK_PARAMETERS = ("kernel", "size", "kind", "algorithm")
COLUMNS = [
    *("workload", "job_nodes", "runs", "runtime_s", "runtime_ci_s", "energy_j", "energy_ci_j"),
    *("mean_power_w", "mean_power_ci_w", "edp_js", "edp_ci_js"),
    *("ratio", "ratio_low", "ratio_high", "baseline", "outliers", "origin", "energy_source"),
]


@dataclass(frozen=True)
class Standing:
    """One workload of one campaign."""

    campaign: str
    workload: str
    row: dict[str, object]
    energy_j: SampleMean
    outliers: list[int]
    """The repetitions whose energy or time stands out. They are still counted."""
    runs: pd.DataFrame = field(repr=False, compare=False)
    """The whole runs that count."""
    columns: Mapping[str, Column] = field(repr=False, compare=False)

    @property
    def scale(self) -> tuple[object, ...]:
        """What two energies must share for their ratio to mean something."""
        return self.row["origin"] == "simulated", self.row["site"]


class BestSetting(msgspec.Struct, frozen=True):
    """The run of a sweep that took the least energy."""

    workload: str
    energy_j: float
    swept: list[str]
    ties: list[str]
    """Those that the data cannot tell from it."""
    unknown: list[str]
    """Those that gave no energy."""

    def __str__(self) -> str:
        text = f"The best {' and '.join(self.swept)}: {self.workload}, {number(self.energy_j)} J"
        if self.ties:
            text += f"; the data cannot tell it from {', '.join(self.ties)}"
        if self.unknown:
            text += f"; there is no result for {', '.join(self.unknown)}"
        return text + "."


def standings(
    dataset: Dataset, campaign: str, labels: Sequence[str] = (), only: Collection[str] | None = None
) -> list[Standing]:
    """Return a campaign's workloads, or `only` some: in natural order, or in that of `labels`.

    Those of `labels` that have not run are there too.
    """
    metadata, costs = dataset.metadata, dataset.costs.workloads
    runs = whole_runs(dataset.runs, metadata.columns["runs"])
    key = [name for name in ("source", "workload", "job_nodes") if name in costs]
    groups = dict(iter(runs[is_sound(runs)].groupby(key)))
    rows = [{str(name): value for name, value in row.items()} for row in costs.to_dict("records")]
    begun = {row["workload"] for row in rows}
    rows += [{"workload": label, "runs": 0} for label in labels if label not in begun]
    rows = [row for row in rows if only is None or row["workload"] in only]
    places = {label: place for place, label in enumerate(labels)}
    found = []
    for row in sorted(rows, key=lambda row: places.get(row["workload"], len(places))):
        own = groups.get(tuple(row.get(name) for name in key), runs[:0])
        own = metered if len(metered := own.dropna(subset="energy_j")) else own
        stands_out = outlying(own["energy_j"]) | outlying(own["runtime_s"])
        edp = SampleMean.of(metered["energy_j"] * metered["runtime_s"])
        power = SampleMean.of(metered["energy_j"] / metered["runtime_s"])
        row |= {
            "mean_power_ci_w": power.half_interval,
            "edp_js": edp.value,
            "edp_ci_js": edp.half_interval,
            "outliers": int(stands_out.sum()),
            "origin": metadata.origin,
            "site": metadata.columns["runs"]["energy_j"].site,
            "energy_source": ", ".join(sorted(metered["energy_source"].dropna().unique())) or None,
        }
        energy_j = SampleMean.of(metered["energy_j"], metered["energy_uncertainty_j"])
        name = f"{campaign}/{row['source']}" if "source" in row else campaign
        outliers, columns = list(own["run"][stands_out]), metadata.columns["runs"]
        found.append(Standing(name, row["workload"], row, energy_j, outliers, own, columns))
    return found


@dataclass(frozen=True)
class Versus:
    """A workload beside its baseline."""

    own: Standing
    baseline: Standing
    ratio: Ratio

    def sentence(self, *, with_campaigns: bool) -> str:
        """Say what the ratio shows."""
        name, base = (
            f"'{side.workload}' in {side.campaign}" if with_campaigns else f"'{side.workload}'"
            for side in (self.own, self.baseline)
        )
        if math.isnan(value := self.ratio.value):
            return f"{name} cannot be compared with {base}."
        value_text, interval = self.ratio.texts()
        of = "of" if value < 1 else "times"
        if not interval:
            return f"{name} took {value_text} {of} the energy of {base}; one run gives no interval."
        if not self.ratio.differs:
            return f"The data cannot tell {name} from {base}: {value_text} ({interval})."
        return f"{name} takes {value_text} {of} the energy of {base} ({interval})."


def with_baselines(found: Sequence[Standing], baseline: str | None) -> list[Versus]:
    """Compare each workload with the one named; else with its first namesake; else the first."""
    first: dict[str, Standing] = {}
    for standing in found:
        first.setdefault(standing.workload, standing)
    if baseline is not None and baseline not in first:
        raise ConfigError(
            f"{option('baseline')}: there is no workload {baseline!r}", suggest(baseline, first)
        )
    by_namesake = baseline is None and any(first[s.workload].campaign != s.campaign for s in found)
    compared = []
    for own in found:
        base = first[own.workload] if by_namesake else first[baseline or found[0].workload]
        result = ratio(own.energy_j, base.energy_j) if own.scale == base.scale else Ratio()
        if own is base and own.energy_j.value > 0:
            result = Ratio(1.0, 1.0, 1.0)
        compared.append(Versus(own, base, result))
    return compared


def comparison_notes(compared: Sequence[Versus]) -> Iterator[Note]:
    """Yield the runs that stand out, and why a ratio is withheld."""
    for versus in compared:
        own = versus.own
        if own.outliers:
            yield Note("outlying_runs", {"workload": own.workload, "runs": [*own.outliers]})
        if own.scale != versus.baseline.scale:
            yield Note(
                "unlike_meters", {"campaign": own.campaign, "base": versus.baseline.campaign}
            )


def as_frame(compared: Sequence[Versus], *, with_campaigns: bool) -> pd.DataFrame:
    """Return one row a workload."""
    rows = [
        versus.own.row
        | dict(zip(("ratio", "ratio_low", "ratio_high"), versus.ratio, strict=True))
        | {"baseline": versus.baseline.workload, "campaign": versus.own.campaign}
        for versus in compared
    ]
    leading = ["source"] if any("source" in row for row in rows) else []
    columns = [*(["campaign"] if with_campaigns else []), *leading, *COLUMNS]
    return pd.DataFrame(rows, columns=columns).astype({"job_nodes": "Int64"})


def best_settings(found: Sequence[Standing], plan: Plan) -> Iterator[BestSetting]:
    """Yield the cheapest run of each sweep: of the runs that differ only in what was swept."""
    swept = {key.rpartition(".")[2] for key in plan.settings} - set(WORK_PARAMETERS)
    by_label = {standing.workload: standing for standing in found}
    sweeps: dict[object, dict[str, PlannedRun]] = defaultdict(dict)
    for run in plan.runs:
        fixed = tuple(item for item in run.parameters.items() if item[0] not in swept)
        if run.label in by_label:
            sweeps[run.source, run.program, fixed][run.label] = run
    for runs in sweeps.values():
        members = [standing for label, standing in by_label.items() if label in runs]
        known = [member for member in members if member.energy_j.value > 0]
        if len(known) < 2:
            continue
        settings = [_settings(run) for run in runs.values()]
        names = dict.fromkeys(name for own in settings for name in own)
        best = min(known, key=lambda member: member.energy_j.value)
        rivals = [
            m for m in known if m is not best and not ratio(m.energy_j, best.energy_j).differs
        ]
        yield BestSetting(
            workload=best.workload,
            energy_j=best.energy_j.value,
            swept=[name for name in names if len({own.get(name) for own in settings}) > 1],
            ties=[member.workload for member in rivals],
            unknown=[member.workload for member in members if not member.energy_j.value > 0],
        )


def _settings(run: PlannedRun) -> dict[str, object]:
    return {**run.parameters, **run.knobs, "freq": run.freq_mhz, "boost": run.boost}
