"""Showing results: of one campaign, finished or running; of several; or of a folder of them."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from harness.api.arguments import as_list, one_name
from harness.api.campaign_state import CampaignState, progress_only, results_in, state_of
from harness.api.datasets import load
from harness.api.paths import PathName, as_path
from harness.core.calls import utf8
from harness.core.errors import ConfigError, DataError
from harness.core.files import claim_file, file_errors, signed
from harness.core.notes import Note, distinct
from harness.core.plan import Plan
from harness.core.progress import OnProgress, Progress
from harness.core.recording import read_recording
from harness.core.remedies import command
from harness.core.summary import Block, Brief, Detail, Items, Summarised, Table, details, next_step
from harness.dataset import standings
from harness.dataset.build import build_dataset
from harness.dataset.describe import (
    contents,
    frame_table,
    job_size,
    records,
    run_problems,
    simulated_mark,
)
from harness.dataset.documents import CostsDocument
from harness.dataset.regions import COLUMNS as REGION_COLUMNS
from harness.dataset.regions import regions
from harness.dataset.standings import BestSetting, Versus
from harness.dataset.store import Dataset, is_dataset
from harness.dataset.summary import Cheapest
from harness.tables.writing import write_csv

SUMMARY_FILE = signed("a summary", rb"((campaign,)?(source,)?workload,job_nodes,runs|path,title),")
MAX_SENTENCES = 4
HEADERS = {
    "workload": "workload",
    "runs": "runs",
    "runtime_s": "time s",
    "runtime_ci_s": "± s",
    "energy_j": "energy J",
    "energy_ci_j": "± J",
    "mean_power_w": "mean W",
    "edp_js": "EDP J s",
    "ratio": "ratio",
    "ratio_low": "from",
    "ratio_high": "to",
}
REGION_HEADERS = {
    "workload": "workload",
    "node": "node",
    "region": "region",
    "count": "times",
    "runtime_s": "time s",
    "energy_j": "energy J",
    "energy_ci_j": "± J",
    "mean_power_w": "mean W",
    "method": "from",
}


class ResultsDocument(CostsDocument, kw_only=True):
    best_settings: list[BestSetting]
    regions: list[dict[str, bool | int | float | str | None]]
    campaigns: list[CampaignState]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class CostComparison(Summarised):
    """What one solution of each workload costs, beside a baseline."""

    workloads: pd.DataFrame = field(repr=False)
    """One row a workload. The `_ci_` columns are half of a 95% interval."""
    regions: pd.DataFrame = field(repr=False)
    """One row a named phase of a workload, on each node."""
    best_settings: list[BestSetting]
    cheapest_frequencies: list[Cheapest]
    campaigns: list[CampaignState]
    """How far each directory has come. For a folder of them, this is all that is filled."""
    notes: list[Note]
    compared: list[Versus] = field(repr=False)
    datasets: dict[str, Dataset] = field(default_factory=dict, repr=False)
    """By the name of their directory. A running campaign's has no files left to read."""
    is_listing: bool = False

    def summary(self) -> Iterator[Block]:
        if self.is_listing:
            yield from self._listing()
            return
        for name, dataset in self.datasets.items():
            if len(self.datasets) > 1:
                yield Detail(f"\n{name}:")
            yield from details(contents(Path(name), dataset.metadata, dataset.runs))
        yield from self._tables()
        if self.workloads.empty:
            for dataset in self.datasets.values():  # a recording's answer is its power
                yield from (block for block in dataset.contents() if isinstance(block, Brief))
            is_put_off = any(note.code == "machine_being_measured" for note in self.notes)
            has_runs = not self.datasets or any(state.planned for state in self.campaigns)
            if has_runs and not is_put_off:
                yield "No measured run is finished."
        several = len({versus.own.campaign for versus in self.compared}) > 1
        others = [versus for versus in self.compared if versus.own is not versus.baseline]
        ratios = Items("ratio", [versus.sentence(with_campaigns=several) for versus in others])
        best = [*map(str, self.cheapest_frequencies)]
        best += [str(best) for best in self.best_settings if best.swept != ["freq"]]
        if best or 0 < len(others) <= MAX_SENTENCES:
            yield ""
        yield ratios if len(others) <= MAX_SENTENCES else Detail(ratios)
        yield Items("sweep", best)
        problems = (run_problems(Path(name), of.runs).rows for name, of in self.datasets.items())
        yield Items("problem", [line for lines in problems for line in lines])
        yield from self.notes
        for state in self.campaigns:
            yield from state.lines()

    def _listing(self) -> Iterator[Block]:
        headers = ["directory", "title", "began (UTC)", "state", "runs", "of", "failed", "watts"]
        rows = [state.cells() for state in reversed(self.campaigns)]
        yield Table("Results, the latest first", headers, rows, optional=["title", "began (UTC)"])
        yield from self.notes
        if self.campaigns:
            yield Brief(next_step(f"{command('show', self.campaigns[-1].path)} opens the latest."))

    def _tables(self) -> Iterator[Block]:
        shown = self.workloads
        mark = simulated_mark("simulated" if (shown["origin"] == "simulated").any() else "measured")
        if shown["origin"].nunique() > 1:
            mark = mark.replace("(", "(some ")
        headers = {name: name for name in ("campaign", "source") if name in shown} | HEADERS
        if (shown["job_nodes"] > 1).any():
            headers["of"] = "of"
            shown = shown.assign(of=shown["job_nodes"].fillna(0).map(job_size))
        if shown["origin"].nunique() > 1:
            headers["origin"] = "watts"
        if shown["outliers"].any():
            headers["outliers"] = "outliers"
        title = f"One solution, with 95% intervals{mark}"
        if sources := sorted(shown["energy_source"].dropna().unique()):
            title += f"; energy from {', '.join(sources)}"
        yield frame_table(
            title, shown, headers, ["EDP J s", "± s", "outliers", "mean W", "runs", "time s"]
        )
        leading = {"campaign": "campaign"} if "campaign" in self.regions else {}
        title, optional = f"Regions, each time{mark}", ["from", "mean W", "times"]
        yield frame_table(title, self.regions, leading | REGION_HEADERS, optional)
        reasons = self.regions["message"].unique()
        yield Items("reason", [f"Withheld: {why}." for why in reasons if why])

    def document(self) -> ResultsDocument:
        return ResultsDocument(
            workloads=records(self.workloads),
            cheapest_frequencies=self.cheapest_frequencies,
            best_settings=self.best_settings,
            regions=records(self.regions),
            campaigns=self.campaigns,
            warnings=[note.text for note in self.notes if note.level != "info"],
        )


@file_errors()
def summarise(
    data: PathName | Dataset | Sequence[PathName | Dataset],
    *,
    baseline: str | None = None,
    csv: PathName | None = None,
    progress: OnProgress | None = None,
) -> CostComparison:
    """Return what one solution of each workload costs, in result directories or deposits.

    Ratios are to the workload `baseline`. By default they are to the first; or, where campaigns
    share workloads, to the same one in the first that has it. A folder of results is only listed.
    On a machine that is being measured, a running campaign gives only its progress.
    """
    given = [d if isinstance(d, Dataset) else as_path(d, "data") for d in as_list(data)]
    if not given:
        raise ConfigError("no result directory is named", "give one or more")
    baseline = None if baseline is None else one_name(baseline, "baseline")
    file = None if csv is None else as_path(csv, "csv")
    paths = [one for one in given if isinstance(one, Path)]
    if brief := progress_only(paths, file):
        return replace(results_of([]), campaigns=brief.campaigns, notes=[brief.note])
    if file:
        claim_file(file, SUMMARY_FILE)
    if len(given) == 1 and paths and not is_dataset(paths[0]) and (inside := results_in(paths[0])):
        results = _listing(inside)
        table = pd.DataFrame([state.row() for state in results.campaigns])
    else:
        with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
            opened = [_open(one, Path(scratch, str(n)), progress) for n, one in enumerate(given)]
            results = results_of(opened, baseline)
        table = results.workloads
    if file:
        write_csv(table, file, SUMMARY_FILE)
    return results


@dataclass(frozen=True)
class OpenCampaign:
    """A directory's dataset, with its plan and state where it has a journal."""

    name: str
    dataset: Dataset | None
    """None until something is recorded."""
    plan: Plan = field(default_factory=Plan)
    state: CampaignState | None = None


def _open(given: Path | Dataset, scratch: Path, progress: OnProgress | None) -> OpenCampaign:
    path = given.path if isinstance(given, Dataset) else given
    if progress:
        progress(Progress(f"Reading {path}"))
    recording = None
    with suppress(DataError):  # `load` says what is wrong, or opens the tables alone
        recording = read_recording(path)
    state = state_of(recording) if recording else None
    dataset: Dataset | None = None
    if isinstance(given, Dataset):
        dataset = given
    elif state and (state.state == "running" or not is_dataset(path)):
        if state.finished or state.state != "running":
            dataset = build_dataset(path, out=scratch)  # nothing is written where a campaign runs
    else:
        dataset = load(path)
    plan = recording.plan() if recording else Plan()
    return OpenCampaign(utf8(str(path)), dataset, plan, state)


def results_of(campaigns: Sequence[OpenCampaign], baseline: str | None = None) -> CostComparison:
    """Compare the workloads of these campaigns."""
    found, cheapest, notes, named = [], [], [], []
    best: list[BestSetting] = []
    several = len(campaigns) > 1
    for campaign in campaigns:
        if (dataset := campaign.dataset) is None:
            continue
        own = standings.standings(dataset, campaign.name, campaign.plan.own_order)
        found += own
        best += standings.best_settings(own, campaign.plan)
        cheapest += dataset.costs.cheapest_frequencies
        notes += dataset.notes
        if len(frame := regions(dataset)):
            named.append(frame.assign(campaign=campaign.name) if several else frame)
    compared = standings.with_baselines(found, baseline if found else None)
    return CostComparison(
        workloads=standings.as_frame(compared, with_campaigns=several),
        regions=pd.concat(named, ignore_index=True)
        if named
        else pd.DataFrame(columns=REGION_COLUMNS),
        best_settings=best,
        cheapest_frequencies=cheapest,
        campaigns=[campaign.state for campaign in campaigns if campaign.state],
        notes=distinct([*notes, *standings.comparison_notes(compared)]),
        compared=compared,
        datasets={each.name: each.dataset for each in campaigns if each.dataset},
    )


def _listing(paths: Sequence[Path]) -> CostComparison:
    states, notes = [], []
    for path in paths:
        try:
            states.append(state_of(read_recording(path)))
        except (DataError, OSError) as error:
            notes.append(Note("result_unreadable", {"error": str(error)}))
    states.sort(key=lambda state: state.began)
    return replace(results_of([]), campaigns=states, notes=notes, is_listing=True)
