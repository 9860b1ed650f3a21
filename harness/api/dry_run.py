"""A campaign's plan and its duration, worked out without touching the lab."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from harness.campaign import timing
from harness.core.config import Scalar
from harness.core.formatting import duration, plural
from harness.core.lab import Lab
from harness.core.plan import Plan
from harness.core.summary import Block, Summarised, Table

if TYPE_CHECKING:
    from harness.campaign.variant_plan import KernelChoice


class DryRunDocument(msgspec.Struct, omit_defaults=True):
    runs: list[dict[str, Scalar | None]]
    measured_runs: int
    duration_s: float
    seed: int
    space_size: int | None = None


@dataclass(frozen=True)
class DryRun(Summarised):
    """The runs that a campaign would make, in order, and how long they would take."""

    runs: list[dict[str, Scalar | None]]
    measured_runs: int
    duration_s: float
    seed: int
    blocks: list[Block]
    space_size: int | None = None
    """How many variants a kernel has."""

    def summary(self) -> Iterator[Block]:
        yield from self.blocks

    def document(self) -> DryRunDocument:
        return DryRunDocument(
            self.runs, self.measured_runs, self.duration_s, self.seed, self.space_size
        )


def dry_run_of_workloads(lab: Lab, plan: Plan, estimates_s: Mapping[str, float]) -> DryRun:
    """Describe a plan. `estimates_s` has each label's own time, or 0 where it is not known."""
    rows: list[dict[str, Scalar | None]] = []
    cells = []
    for number, run in enumerate(plan.runs, 1):
        estimate_s = estimates_s[run.label] or None
        rows.append(
            {
                "workload": run.label,
                "run": run.repetition,
                "warmup": not run.repetition,
                "estimate_s": estimate_s,
            }
        )
        cells.append([number, run.label, run.repetition or "warm-up", estimate_s])
    own_s = [estimates_s[run.label] for run in plan.runs]
    measured = sum(run.repetition > 0 for run in plan.runs)
    total_s = timing.total_s(lab, plan, own_s)
    warmup = " and a warm-up" if measured < len(rows) else ""
    bound = "about" if all(own_s) else "at least"
    if plan.width_pct:
        bound = "at most"
    blocks: list[Block] = [
        Table("", ["#", "workload", "run", "about (s)"], cells),
        f"\n{plural(measured, 'measured run')}{warmup}. "
        f"Total time: {bound} {duration(total_s)}, allowing for a 1 Hz meter.",
    ]
    return DryRun(rows, measured, total_s, plan.seed or 0, blocks)


def dry_run_of_variants(
    lab: Lab, choice: "KernelChoice", sample: int, repeat: int, seed: int
) -> DryRun:
    """Describe a draw of a kernel's variants, at the frequencies that the kernel lists."""
    from harness.campaign.variant_plan import draw
    from harness.kernels.kernel import FREQUENCY

    space = choice.kernel.space(choice.axes)
    runs = draw(choice.kernel, space, sample, repeat, seed)
    rows: list[dict[str, Scalar | None]] = [{"run": r.repetition, **r.parameters} for r in runs]
    turns = math.ceil(len(runs) / len(lab.workload_nodes))
    total_s = turns * timing.min_run_s(lab, timing.USUAL_METER_PERIOD_S)
    blocks: list[Block] = [
        Table("", ["#", *rows[0]], [[n, *row.values()] for n, row in enumerate(rows, 1)]),
        f"\n{len(runs)} measured runs of {len(runs) // repeat:,} variants, from a space of "
        f"{space.size:,}. Total time: at least {duration(total_s)}, with a 1 Hz meter.",
    ]
    if FREQUENCY in space.axes and FREQUENCY not in choice.axes:
        blocks.append(
            "Where the nodes lack these frequencies, the space and so the draw will differ."
        )
    return DryRun(rows, len(runs), total_s, seed, blocks, space.size)
