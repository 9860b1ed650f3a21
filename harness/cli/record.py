"""`harness record`: meters and BMCs only, with no login and no workload."""

import math
import time
from contextlib import suppress
from pathlib import Path

import click

from harness.campaign.checked import earlier_check
from harness.campaign.resume import require_same_lab
from harness.cli.display import live_view
from harness.cli.finish import finish
from harness.cli.labs import choose_lab, lab_option, out_option, powered, reference_to
from harness.cli.output import emit, json_option, say, tell
from harness.core.channel import Channel, targets
from harness.core.config import seconds
from harness.core.errors import ConfigError
from harness.core.files import result_directory
from harness.core.formatting import duration as spell_duration
from harness.core.journal import Header, SessionStart
from harness.core.lab import Lab
from harness.core.notes import Note, free_text
from harness.core.recording import JOURNAL, Recording, read_recording
from harness.core.writer import Writer, last_stamp_ns, new_header
from harness.dataset.options import Options, options_note
from harness.meters.driver import configure
from harness.recorder.recorder import Recorder
from harness.recorder.watch import Watch

LOOK_S = 0.5
SYNC_S = 30.0
STATUS_S = 600.0


@click.command("record")
@lab_option
@out_option
@click.option("--duration", metavar="TIME", help="Such as 90s, 10m or 5d (default: until Ctrl-C).")
@click.option("--allow-down", is_flag=True, help="Start even if some meters do not answer yet.")
@json_option
def record_command(
    lab_name: str | None, out: Path | None, duration: str | None, allow_down: bool
) -> None:
    """Record the lab's meters and BMCs, with no login and no workload, and build a dataset.

    If --out names an earlier recording of the same lab, it is continued.
    """
    duration_s = None if duration is None else seconds(duration)
    if duration_s is not None and not 0 < duration_s < math.inf:
        raise ConfigError(f"--duration {duration} records nothing; give one such as 90s or 5d")
    lab = choose_lab(lab_name)
    if not lab.meters:
        raise ConfigError("the lab has no [[meter]] table, so there is nothing to record; add one")
    if lab.simulated:
        tell("This lab's watts are SIMULATED, and are marked so in every table.")
    if out is not None and (out / JOURNAL).is_file():
        earlier = read_recording(out)
        if earlier.header.kind != "record":
            raise ConfigError(f"{out} was not made by `harness record`; give another --out")
        require_same_lab(earlier, lab)
        record(lab, out, None, duration_s)
    else:
        plan = {"duration_s": duration_s, "lab_name": reference_to(lab_name)}
        path = result_directory(out, f"record-{lab.name}", simulated=lab.simulated)
        header = new_header("record", lab.name, lab, plan=plan)
        record(lab, path, header, duration_s, allow_down=allow_down)


def resume_recording(recording: Recording, lab: Lab, options: Options) -> None:
    """Record for as long as the last session still had to go."""
    plans = [recording.header.plan, *(note.figures for note in recording.of(Note))]
    left_s = next((plan["duration_s"] for plan in reversed(plans) if "duration_s" in plan), None)
    if left_s is not None:
        start_ns = max((session.t_ns for session in recording.of(SessionStart)), default=None)
        left_s -= 0 if start_ns is None else (last_stamp_ns(recording) - start_ns) / 1e9
        if left_s <= 0:
            tell("The recording is complete.")
            emit(finish(recording.path, train=False, options=options))
            return
    record(lab, recording.path, None, left_s, options=options)


def record(
    lab: Lab,
    path: Path,
    header: Header | None,
    duration_s: float | None,
    *,
    allow_down: bool = False,
    options: Options | None = None,
) -> None:
    """Start a recording, or without a header continue one; then build its dataset and report."""
    stopped_early = False
    with (
        powered(lab) as wired,
        Recorder(configure(wired), tolerant=allow_down or header is None) as recorder,
    ):
        metered = _targets(lab, recorder)
        try:
            with (
                Writer(path, header) as writer,
                live_view(lab.simulated) as watch,
                recorder.recording(writer),
            ):
                if header is None:
                    figures = {"duration_s": duration_s}
                    now_ns = writer.timeline.now_ns()
                    writer.log(free_text("continued", level="info", t_ns=now_ns, figures=figures))
                if options is not None:
                    writer.log(options_note(options))
                for note in earlier_check(header):
                    writer.log(note)
                watch.follow(writer, metered)
                watch.activity = f"Recording to {path}"
                if duration_s is None:
                    with suppress(KeyboardInterrupt):  # the normal end of an open-ended one
                        _attend(recorder, writer, watch, "until Ctrl-C")
                else:
                    watch.ends_s = time.monotonic() + duration_s
                    _attend(recorder, writer, watch, f"for {spell_duration(duration_s)}")
        except KeyboardInterrupt:
            stopped_early = True
    document = finish(path, train=False, options=options)
    if lab.simulated:
        say("These watts are SIMULATED.")
    if stopped_early:
        raise KeyboardInterrupt(f"stopped early; `harness resume {path}` records the rest")
    gaps = {source.driver.name: source.gaps for source in recorder.sources if source.gaps}
    emit(document | {"gaps": gaps})


def _targets(lab: Lab, recorder: Recorder) -> dict[str, list[Channel]]:
    """Find each node's power now, so that an unclear one does not surface only after days."""
    down = {n for source in recorder.sources if not source.channels for n in source.driver.nodes()}
    channels = recorder.channels
    return {
        n.name: targets(channels, n.name, n.target_names) for n in lab.nodes if n.name not in down
    }


def _attend(recorder: Recorder, writer: Writer, watch: Watch, how_long: str) -> None:
    count = len(recorder.sources)
    tell(f"Recording {count} meter{'s' * (count > 1)} to {writer.path} {how_long}")
    down: dict[str, str] = {}
    synced_s = told_s = time.monotonic()
    while (left_s := (watch.ends_s or math.inf) - (now_s := time.monotonic())) > 0:
        was_down, down = down, recorder.down
        for name in sorted(down.keys() - was_down.keys()):
            watch.say(f"meter {name} is down, and will be retried: {down[name]}")
        for name in sorted(was_down.keys() - down.keys()):
            watch.say(f"meter {name} is back")
        if now_s - told_s >= STATUS_S:
            told_s = now_s
            watch.say(f"{sum(source.readings for source in recorder.sources)} readings so far")
        if now_s - synced_s >= SYNC_S:
            synced_s = now_s
            writer.sync()
        writer.check()
        time.sleep(min(LOOK_S, left_s))
