"""`harness campaign` and `harness resume`, for a kernel's variants."""

from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from harness.campaign import timing
from harness.campaign.resume import finished
from harness.campaign.session import Session, min_run_s, open_session
from harness.campaign.settings import assignments
from harness.campaign.variant_plan import Choice, VariantPlan, choose, draw
from harness.campaign.variants import VariantRun, VariantRunner
from harness.cli.campaign import simulated_notice
from harness.cli.display import live_view
from harness.cli.finish import conclude
from harness.cli.labs import powered
from harness.cli.output import emit, say, table, tell
from harness.core.config import convert
from harness.core.files import result_directory
from harness.core.formatting import duration
from harness.core.journal import Header
from harness.core.lab import Lab
from harness.core.notes import free_text
from harness.core.recording import Recording
from harness.core.writer import new_header
from harness.dataset.options import Options, options_note
from harness.kernels.kernel import FREQUENCY, load_kernel

DEFAULT_SAMPLE = 100


def variant_campaign(
    folder: Path,
    lab: Lab,
    lab_name: str | None,
    out: Path | None,
    settings: Sequence[str],
    sample: int | None,
    repeat: int,
    seed: int,
    dry_run: bool,
    options: Options,
    variables: list[str] | None = None,
) -> None:
    kernel = load_kernel(folder)
    choice = choose(kernel, lab, assignments(settings))
    choice.require_variants()
    count = sample or DEFAULT_SAMPLE
    if dry_run:
        _show_plan(choice, lab, count, repeat, seed)
        return
    path = result_directory(out, kernel.name, simulated=lab.simulated)

    def acquire() -> None:
        with (
            powered(lab) as wired,
            live_view(lab.simulated) as watch,
            open_session(wired, watch, variables, pinning=True) as session,
        ):
            space, notes = choice.space_in(session.probes)
            points, runs = draw(space, count, repeat, seed)
            tell(f"{kernel.name}: {len(points):,} of {space.size:,} variants, drawn uniformly")
            plan = VariantPlan(
                kernel=kernel,
                tools=choice.tools,
                seed=seed,
                lab_name=lab_name,
                points=points,
                runs=runs,
                notes=[note.text for note in notes],
                variables=variables,
            )
            header = new_header("variants", kernel.name, lab, plan=msgspec.to_builtins(plan))
            _carry_out(session, plan, (), path, header, options)

    conclude(path, acquire, simulated_notice(lab), options)


def resume_variants(recording: Recording, lab: Lab, options: Options) -> None:
    plan = convert(recording.header.plan, VariantPlan, f"the plan in {recording.path}")
    done = finished(recording)
    tell(f"{len(done)} of {len(plan.runs)} runs are finished")

    def acquire() -> None:
        if len(done) < len(plan.runs):
            with (
                powered(lab) as wired,
                live_view(lab.simulated) as watch,
                open_session(wired, watch, plan.variables, pinning=True) as session,
            ):
                _carry_out(session, plan, done, recording.path, None, options)

    conclude(recording.path, acquire, simulated_notice(lab), options)


def _carry_out(
    session: Session,
    plan: VariantPlan,
    done: Collection[int],
    path: Path,
    header: Header | None,
    options: Options,
) -> None:
    trials = [
        VariantRun(index, plan.points[position], repetition)
        for index, (position, repetition) in enumerate(plan.runs)
        if index not in done
    ]
    runner = VariantRunner(session, plan.kernel, plan.tools)
    runner.prepare(trials[0].point, session.probes)
    with session.record(path, header, [options_note(options)]):
        for text in plan.notes if header else ():
            session.note(free_text(text))
        runner.campaign(trials)


def _show_plan(choice: Choice, lab: Lab, sample: int, repeat: int, seed: int) -> None:
    space = choice.kernel.space(choice.axes)
    points, runs = draw(space, sample, repeat, seed)
    rows = [{"run": repetition, **points[position]} for position, repetition in runs]
    table(["#", *rows[0]], [[n, *row.values()] for n, row in enumerate(rows, 1)])
    turns = -(-len(runs) // len(lab.workload_nodes))
    total_s = turns * min_run_s(lab, timing.USUAL_METER_PERIOD_S)
    say(
        f"\n{len(runs)} measured runs of {len(points):,} variants, from a space of "
        f"{space.size:,}. Total time: at least {duration(total_s)}, with a 1 Hz meter."
    )
    if FREQUENCY in space.axes and FREQUENCY not in choice.axes:
        say("Where the nodes lack these frequencies, the space and so the draw will differ.")
    document = {"runs": rows, "measured_runs": len(runs), "duration_s": total_s, "seed": seed}
    emit(document | {"space_size": space.size})
