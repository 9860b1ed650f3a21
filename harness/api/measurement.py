"""What `measure` returns, and when it has measured enough."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict

from harness.api.campaign_state import state_of
from harness.api.showing import CostComparison, OpenCampaign, ResultsDocument, results_of
from harness.campaign.runner import MIN_REPETITIONS
from harness.core.calls import utf8
from harness.core.errors import DataError
from harness.core.notes import Note
from harness.core.plan import Plan
from harness.core.progress import OnProgress, Progress
from harness.core.recording import read_recording
from harness.core.remedies import in_full, option
from harness.core.summary import Block, Brief, next_step
from harness.dataset.build import build_dataset
from harness.dataset.ratios import are_known
from harness.dataset.standings import standings
from harness.dataset.store import Dataset


class MeasurementDocument(ResultsDocument, kw_only=True):
    directory: Path


@dataclass(frozen=True, kw_only=True)
class Measurement(CostComparison):
    """Each command's costs and ratio to the first, with the `directory` and its `dataset`."""

    directory: Path
    dataset: Dataset

    @property
    def ok(self) -> bool:
        """Whether every run succeeded, and every command has an energy."""
        is_metered = self.workloads["energy_j"].notna().all()
        return bool(is_metered and (self.dataset.runs["status"] == "ok").all())

    def summary(self) -> Iterator[Block]:
        yield from super().summary()
        yield f"\nResults: {self.directory}"
        yield Brief(next_step(f"{in_full(self.directory)} has every run."))

    def document(self) -> MeasurementDocument:
        return MeasurementDocument(**asdict(super().document()), directory=self.directory)


def measurement_of(path: Path, progress: OnProgress | None) -> Measurement:
    """Build the dataset of a finished comparison, and compare its commands."""
    if progress:
        progress(Progress("Building the dataset"))
    dataset, recording = build_dataset(path), read_recording(path)
    plan = recording.plan()
    results = results_of([OpenCampaign(utf8(str(path)), dataset, plan, state_of(recording))])
    means = [versus.own.energy_j for versus in results.compared if versus.own.energy_j.runs]
    is_capped = len(recording.runs()) == len(plan.runs)
    if plan.width_pct and is_capped and means and not are_known(means, plan.width_pct, 0):
        results.notes.append(Note("comparison_capped", {"option": option("max-repeat")}))
    return Measurement(**vars(results), directory=path, dataset=dataset)


def settled_labels(path: Path, plan: Plan) -> list[str]:
    """Return the commands that need no more runs.

    Those that work stop together, since a drift would favour one that went on alone.
    """
    with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
        try:
            found = standings(build_dataset(path, out=Path(scratch)), "", plan.labels)
        except DataError:
            return []
    means = [standing.energy_j for standing in found if standing.energy_j.runs]
    if means and not are_known(means, plan.width_pct or 0, MIN_REPETITIONS):
        worked = {
            s.workload for s, end in read_recording(path).runs() if end and end.status == "ok"
        }
        return [label for label in plan.labels if label not in worked]
    return plan.labels
