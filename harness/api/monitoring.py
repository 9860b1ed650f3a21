"""Measuring regions of the caller's own code."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from harness.api.arguments import Names, name_list, one_name
from harness.api.campaign_run import simulated_notes
from harness.api.labs import LabName, lab_or_this_machine, powered, reference_to_own
from harness.api.paths import PathName, as_path
from harness.campaign.regions import RegionLog, monitored
from harness.campaign.session import open_session, require_hosts, require_meter
from harness.core.errors import ConfigError
from harness.core.files import file_errors, result_directory
from harness.core.journal import IDLE_PHASE, SYNC_PHASES
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.plan import Plan
from harness.core.progress import OnProgress, announce
from harness.core.remedies import option
from harness.core.summary import Block, Summarised
from harness.core.writer import new_header

if TYPE_CHECKING:
    import pandas as pd

    from harness.api.showing import CostComparison
    from harness.dataset.store import Dataset


class Monitor(Summarised):
    """Records inside `with`. Afterwards, `regions` has the time and energy of each name."""

    def __init__(self, lab: Lab, plan: Plan, directory: Path, progress: OnProgress | None) -> None:
        self.directory = directory
        self._lab, self._plan, self._progress = lab, plan, progress
        self._log: RegionLog | None = None
        self._ended: tuple[Dataset, CostComparison] | None = None

    @file_errors()
    def __enter__(self) -> Self:
        lab = self._lab
        here = [node.name for node in lab.workload_nodes if node.host == "local"]
        with ExitStack() as stack:
            wired = stack.enter_context(powered(lab, dict.fromkeys(here[:1], os.getpid())))
            session = stack.enter_context(open_session(wired, self._progress))
            require_meter(session)
            header = new_header("campaign", "monitor", lab, self._plan)
            stack.enter_context(session.record(self.directory, header))
            self._log = stack.enter_context(monitored(session))
            self._stack = stack.pop_all()
        return self

    @file_errors()
    def __exit__(self, *_: object) -> None:
        """End the recording. What was measured before an exception is kept."""
        self._log = None
        self._stack.close()

        from harness.api.showing import OpenCampaign, results_of
        from harness.dataset.build import build_dataset

        dataset = build_dataset(self.directory)
        self._ended = dataset, results_of([OpenCampaign(str(self.directory), dataset)])

    @contextmanager
    def region(self, name: str) -> Iterator[None]:
        """Count the block under this name. Regions may repeat and nest. Also a decorator."""
        if self._log is None:
            raise ConfigError("the monitor is not recording", "use its regions inside its `with`")
        if not one_name(name, "name").strip() or name in (*SYNC_PHASES, IDLE_PHASE, "monitor"):
            raise ConfigError(f"a region cannot be called {name!r}", "give another name")
        with self._log.region(name):
            yield

    def _result(self) -> tuple[Dataset, CostComparison]:
        if self._ended is None:
            raise ConfigError("the monitor has no results yet", "read them after its `with`")
        return self._ended

    @property
    def dataset(self) -> Dataset:
        """The recording's tables. `phases` has each repetition of a region."""
        return self._result()[0]

    @property
    def regions(self) -> pd.DataFrame:
        """One row a region and node, with the mean time and energy of one repetition."""
        found = self._result()[1].regions
        return found[found["region"] != "monitor"].drop(columns="workload").reset_index(drop=True)

    @property
    def notes(self) -> list[Note]:
        """What a reader of the results should know."""
        return [*simulated_notes(self._lab), *self._result()[1].notes]

    def summary(self) -> Iterator[Block]:
        if self._ended is None:
            yield f"A monitor for {self.directory}, with no results yet."
        else:
            yield from self._ended[1].summary()

    def document(self) -> object:
        return self._result()[1].document()


@file_errors()
def monitor(
    lab: LabName = None,
    *,
    node: Names | None = None,
    out: PathName | None = None,
    progress: OnProgress | None = None,
) -> Monitor:
    """Return a monitor of the caller's own code, for use in `with`.

    It measures the lab's first local node; or else all of its nodes, or those that `node` names.
    With no lab file, this machine's own sensors are used.
    """
    the_lab = lab_or_this_machine(lab)
    here = [each.name for each in the_lab.workload_nodes if each.host == "local"]
    nodes = name_list(node, "node") or here[:1]
    the_lab = the_lab.only(nodes, option("node"))
    require_hosts(the_lab)
    directory = None if out is None else as_path(out, "out")
    path = result_directory(directory, "monitor", simulated=the_lab.simulated)
    for note in simulated_notes(the_lab):
        announce(progress, note)
    plan = Plan(lab_name=reference_to_own(lab), nodes=nodes, model=False)
    return Monitor(the_lab, plan, path.absolute(), progress)
