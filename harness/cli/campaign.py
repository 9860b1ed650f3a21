"""`harness campaign`."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from harness.campaign import timing
from harness.campaign.plan import Plan, digest, distinct_runs, schedule, source_of
from harness.campaign.runner import Runner
from harness.campaign.session import open_session
from harness.campaign.settings import assignments
from harness.cli.dataset import dataset_options
from harness.cli.display import live_view
from harness.cli.finish import conclude
from harness.cli.labs import choose_lab, lab_option, out_option, powered, reference_to
from harness.cli.output import emit, json_option, say, table, tell
from harness.cli.stdin import redirected_file, refuse_piped_input
from harness.core.errors import ConfigError, DataError
from harness.core.files import result_directory
from harness.core.formatting import duration
from harness.core.journal import Header
from harness.core.lab import Lab
from harness.core.recording import read_recording
from harness.core.suite import find, is_bundled, kind_of, load_suite
from harness.core.writer import new_header
from harness.dataset.options import Options, options_note


def simulated_notice(lab: Lab) -> str:
    which = "demo lab" if lab.name == "demo" else "emulate = true"
    notice = f"SIMULATED WATTS ({which}): the workloads and counters are real, the power is not."
    return notice if lab.emulate else ""


class WithCommand(click.Command):
    """Keeps what follows `--` apart from the workloads' names."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[cut + 1 :]
        own, program = args[:cut], "command" in args[:cut]
        try:
            return super().parse_args(ctx, own)
        except click.NoSuchOption as error:
            name = error.option_name
            if ctx.info_name != "campaign":
                raise
            hint = f"A workload's parameter is given as --set {name.lstrip('-')}=VALUE."
            if program:
                hint = "A program follows `--`: harness campaign command -- ./my-program"
            raise click.UsageError(f"{error.format_message()}\n{hint}", ctx) from None


@click.command(cls=WithCommand)
@click.argument("names", nargs=-1, required=True, metavar="NAME... [-- PROGRAM ARGS]")
@lab_option
@out_option
@click.option(
    "--repeat", metavar="N|auto", help="Repetitions of each run (default: the lab's, or 3)."
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=V1,V2",
    help="Sweep a parameter, freq or boost.",
)
@click.option(
    "--ci-width",
    type=click.FloatRange(0, min_open=True),
    default=5.0,
    show_default=True,
    metavar="PCT",
    help="With --repeat auto: the full width of the energy's 95% interval to reach.",
)
@click.option(
    "--max-repeat",
    type=click.IntRange(3),
    default=10,
    show_default=True,
    help="With --repeat auto: the cap.",
)
@click.option("--sample", type=click.IntRange(1), help="For a kernel: how many variants to draw.")
@click.option(
    "--variables", metavar="MODEL.json|A,B", help="Sample only these counters, or a model's."
)
@click.option("--warmup/--no-warmup", default=None, help="Begin with one flagged run.")
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the order of the runs.")
@click.option("--dry-run", is_flag=True, help="Print the plan and its duration; run nothing.")
@dataset_options
@json_option
def campaign_command(
    names: tuple[str, ...],
    lab_name: str | None,
    out: Path | None,
    repeat: str | None,
    settings: tuple[str, ...],
    ci_width: float,
    max_repeat: int,
    sample: int | None,
    variables: str | None,
    warmup: bool | None,
    seed: int,
    dry_run: bool,
    options: Options,
) -> None:
    """Run workloads, suites or a kernel's variants; then build the dataset, a model and a report.

    NAME is a bundled one (see `harness list`) or the path of your own folder.
    """
    command: list[str] = click.get_current_context().meta["command"]
    folders = [find(name) for name in names]
    if command and "command" not in names and all(map(is_bundled, folders)):
        raise ConfigError(
            "only `command` takes a program: harness campaign command -- ./my-program"
        )
    ours = all(map(is_bundled, folders)) and "command" not in names
    lab = choose_lab(lab_name, demo_by_default=ours)
    if not lab.workload_nodes:
        raise ConfigError('no node has a `host`; give one an SSH host, or host = "local"')
    if repeat not in (None, "auto") and not (str(repeat).isdecimal() and int(str(repeat)) > 0):
        raise ConfigError(f"--repeat {repeat!r} is neither a positive number nor `auto`")
    if lab.emulate:
        tell(simulated_notice(lab))
    if len(folders) == 1 and kind_of(folders[0]) == "kernel":
        from harness.cli.variants import variant_campaign

        if repeat == "auto":
            raise ConfigError("--repeat auto is for workloads; give a kernel a number")
        variant_campaign(
            folders[0],
            lab,
            reference_to(lab_name),
            out,
            settings,
            sample,
            int(repeat or 1),
            seed,
            dry_run,
            options,
            _variables(variables),
        )
        return
    if sample:
        raise ConfigError("--sample draws variants of one kernel, such as mm; see `harness list`")
    suites = [load_suite(folder).repeat for folder in folders if kind_of(folder) == "suite"]
    usual = max(filter(None, suites), default=lab.campaign.repeat)
    runs = distinct_runs(folders, lab, assignments(settings), command)
    estimates_s = timing.estimates_s(lab, runs, command)
    shortest = min(runs, key=lambda run: estimates_s[run.label])
    warm = lab.campaign.warmup if warmup is None else warmup
    stdin, stdin_offset = redirected_file() if command and not dry_run else (None, 0)
    plan = Plan(
        runs=schedule(
            runs,
            max_repeat if repeat == "auto" else int(repeat or usual),
            seed,
            shortest if warm else None,
        ),
        seed=seed,
        digests={source: digest(find(source)) for source in {run.source for run in runs}},
        command=command,
        cwd=str(Path.cwd()),
        variables=_variables(variables),
        width_pct=ci_width if repeat == "auto" else None,
        lab_name=reference_to(lab_name),
        stdin=stdin,
        stdin_offset=stdin_offset,
        folders=list(map(source_of, folders)),
        settings=assignments(settings),
    )
    if dry_run:
        _show_plan(lab, plan, estimates_s)
        return
    title = "+".join(folder.name for folder in folders)
    path = result_directory(out, title, simulated=lab.simulated)
    header = new_header("campaign", title, lab, plan=msgspec.to_builtins(plan.stored()))
    carry_out(lab, plan, range(len(plan.runs)), path, header, options)


def _variables(text: str | None) -> list[str] | None:
    if text is None or not (text.endswith(".json") or Path(text).is_file()):
        return None if text is None else [name.strip() for name in text.split(",")]
    try:
        return msgspec.convert(msgspec.json.decode(Path(text).read_bytes())["features"], list[str])
    except (msgspec.DecodeError, KeyError, TypeError):
        raise DataError(f"{text} is not a model file; `harness train` writes one") from None


def _show_plan(lab: Lab, plan: Plan, estimates_s: dict[str, float]) -> None:
    own_s = [estimates_s[run.label] for run in plan.runs]
    rows = [
        {
            "workload": run.label,
            "run": run.repetition,
            "warmup": not run.repetition,
            "estimate_s": s or None,
        }
        for run, s in zip(plan.runs, own_s, strict=True)
    ]
    table(
        ["#", "workload", "run", "about (s)"],
        [[n, r["workload"], r["run"] or "warm-up", r["estimate_s"]] for n, r in enumerate(rows, 1)],
    )
    measured, total_s = sum(run.repetition > 0 for run in plan.runs), timing.total_s(lab, own_s)
    bound = "at most" if plan.width_pct else "about" if all(own_s) else "at least"
    say(
        f"\n{measured} measured runs{' and a warm-up' * (measured < len(rows))}. "
        f"Total time: {bound} {duration(total_s)}, allowing for a 1 Hz meter."
    )
    emit({"runs": rows, "measured_runs": measured, "duration_s": total_s, "seed": plan.seed})


def carry_out(
    lab: Lab,
    plan: Plan,
    pending: Sequence[int],
    path: Path,
    header: Header | None,
    options: Options,
) -> None:
    pinning = any(run.freq_mhz for run in plan.runs)

    def acquire() -> None:
        with (
            powered(lab) as wired,
            live_view(lab.simulated) as watch,
            open_session(wired, watch, plan.variables, pinning=pinning) as session,
        ):
            runner = Runner(session, plan, pending, _steady(path, plan.width_pct or 0))
            if header and plan.command:  # the left side of a pipe may be slow to start
                runner.before_run = refuse_piped_input
            runner.prepare()
            if header is None:
                runner.programs.require_as_recorded(read_recording(path))
            with session.record(path, header, [options_note(options), runner.programs.note()]):
                runner.run()

    conclude(path, acquire if pending else lambda: None, simulated_notice(lab), options)


def _steady(path: Path, width_pct: float) -> Callable[[], list[str]]:
    def labels() -> list[str]:
        # In a process of its own, so that the analysis cannot make the recorder late.
        argv = [sys.executable, "-m", "harness", "dataset", "--json", str(path)]
        built = subprocess.run(argv, capture_output=True, check=False)
        if built.returncode:
            return []
        document = json.loads(built.stdout)
        rows: list[dict[str, Any]] = [row for row in document["workloads"] if row["energy_j"]]
        # A job with an unmetered node has no total, so its metered nodes decide.
        totalled = {row["workload"] for row in rows}
        rows += [row for row in document["repetitions"] if row["workload"] not in totalled]
        wide = {
            row["workload"]
            for row in rows
            if row["energy_j"]
            and not 0 <= 200 * (row["energy_ci_j"] or -1) / row["energy_j"] <= width_pct
        }
        return [row["workload"] for row in rows if row["energy_j"] and row["workload"] not in wide]

    return labels
