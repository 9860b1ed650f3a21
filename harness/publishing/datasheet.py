"""A deposit's README, which serves as its data sheet. The wording is in `datasheet.md.jinja`."""

import datetime
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import jinja2
import pyarrow.compute as pc

from harness.core.formatting import number
from harness.core.journal import Gap, NodeFacts, RunStart, SessionEnd, SessionStart, Stream
from harness.core.notes import Note
from harness.dataset.manifest import Baseline
from harness.dataset.metadata import TABLES, Alignment, Timing
from harness.dataset.options import parse_steps
from harness.publishing import structure
from harness.publishing.descriptors import Contents
from harness.publishing.merge import batches, table_file
from harness.publishing.split import SPLIT
from harness.tables.times import DATED_NS

MAX_ROWS = 60
MAX_NODES = 8
CLEANING = {
    "t": "meters' lag taken off, where it is known",
    "u": "repeated readings flagged",
    "s": "changes of phase flagged",
    "p": "the power supply's loss taken off",
}
FITTED_TO = {
    "pattern": "fitted to a known pattern of load",
    "phases": "fitted to the runs' starts and ends",
    "counters": "fitted to the node's counters",
    "manual": "given by the authors",
    "shared": "on the clock of another channel of its meter",
}
_OPTION_HINT = re.compile(r" \(see (--[\w-]+|`\w+`)\)")

SheetRows = list[list[object]]


def write_datasheet(contents: Contents) -> None:
    """Write a deposit's README."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        finalize=as_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "nodes": _nodes,
        "train_command": _train_command,
        "paragraphs": _paragraphs,
    }
    metadata, recordings = contents.merged.dataset.metadata, contents.recordings.values()
    described = {entry.node for found in recordings for entry in found.of(NodeFacts)}
    text = environment.get_template("datasheet.md.jinja").render(
        MAX_ROWS=MAX_ROWS,
        contents=contents,
        about=contents.about,
        manifest=contents.manifest,
        metadata=metadata,
        baseline=contents.manifest.baseline,
        split=contents.merged.split,
        sources=_sources(contents),
        workloads=sorted({start.workload for found in recordings for start in found.of(RunStart)}),
        hardware=_hardware(contents),
        undescribed={channel.node for channel in metadata.channels} - described,
        meters=_meters(contents),
        unfitted=sorted({fit.note for fit in metadata.alignment if fit.method == "declared"}),
        has_jobs=bool((contents.merged.dataset.runs["job_nodes"] > 1).any()),
        warnings=list(dict.fromkeys([*map(str, _gaps(contents)), *_warnings(contents)])),
        sides=_sides(contents),
        scores=_scores(contents.manifest.baseline),
        columns={table: _columns(contents, table) for table in TABLES if metadata.rows[table]},
    )
    (contents.folder / structure.README).write_bytes(text.rstrip().encode() + b"\n")


def as_markdown(value: object) -> str:
    """Spell a value so that Markdown shows it as it is."""
    if hasattr(value, "__html__"):  # the template has marked it `safe`
        return str(value)
    if value is None or value == "":
        return "-"
    if isinstance(value, float):
        return number(value)
    text = " ".join(str(value).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#>]", r"\\\g<0>", text)


def _train_command(baseline: Baseline) -> str:
    words = ["harness", "train", "."]
    if baseline.model:
        words += ["--model", baseline.model]
    if baseline.target != "power_w":
        words += ["--target", baseline.target]
    if baseline.features:
        words += ["--features", ",".join(baseline.features)]
    return " ".join(shlex.join(words).splitlines())


def _paragraphs(text: str) -> list[str]:
    return [paragraph for paragraph in re.split(r"\n\s*\n", text) if paragraph.strip()]


def _nodes(names: Iterable[str]) -> str:
    listed = sorted(set(names))
    shown = ", ".join(listed[:MAX_NODES])
    return f"{shown} and {len(listed) - MAX_NODES} more" if listed[MAX_NODES:] else shown


def _day(time_s: float) -> str:
    if time_s * 1e9 < DATED_NS:  # the log had no dates
        return ""
    try:
        return datetime.datetime.fromtimestamp(time_s, datetime.UTC).date().isoformat()
    except (ValueError, OverflowError, OSError):
        return ""


def _sources(contents: Contents) -> SheetRows:
    rows: SheetRows = []
    for name, recording in contents.recordings.items():
        part = contents.merged.parts[name]
        runs = [start for start, _ in recording.runs() if not start.warmup]
        began = _day(min((fit.first_s for fit in part.alignment), default=0))
        steps = "; ".join(CLEANING[step] for step in parse_steps(part.steps)) or "none"
        counts = [len({start.workload for start in runs}), len(runs), f"{part.rows['samples']:,}"]
        rows.append([name, part.origin, began, recording.header.version, *counts, steps])
    return rows


def _hardware(contents: Contents) -> SheetRows:
    alike: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for entry in (e for found in contents.recordings.values() for e in found.of(NodeFacts)):
        facts = entry.facts
        memory = facts.memory_bytes and f"{facts.memory_bytes / 2**30:.1f} GiB"
        software = facts.kernel, facts.compiler, facts.governor
        alike[facts.cpu, facts.cores, memory, *software].append(entry.node)
    return [[_nodes(names), *facts] for facts, names in alike.items()]


def _meters(contents: Contents) -> SheetRows:
    targets: SheetRows = []
    others: SheetRows = []
    for name, recording in contents.recordings.items():
        part, streams = contents.merged.parts[name], recording.of(Stream)
        found = {c.key: (stream, c) for stream in streams for c in stream.channels}
        timings = {(c.node, c.name): c.timing for c in part.channels}
        for fit in part.alignment:
            stream, channel = found[fit.key]
            device = [stream.source, stream.info.get("maker"), stream.info.get("model")]
            meter = ", ".join(str(word) for word in device if word)
            if recording.header.kind == "import":
                meter = "" if stream.source == "table" else f"a log of {meter}"
            title = f"{fit.channel} (power_w)" if fit.target else fit.channel
            timing = [*_periods(timings.get((fit.node, fit.channel))), *_placing(fit)]
            rows = targets if fit.target else others
            rows.append([name, fit.node, title, channel.site, meter, channel.origin, *timing])
    return targets + others


def _periods(timing: Timing | None) -> list[str]:
    """Spell the time between new values, and that between readings."""
    if timing is None:
        return ["", ""]
    period = "unknown" if timing.period_s is None else _seconds(timing.period_s)
    return [f"at most {period}" if timing.at_most else period, _seconds(timing.read_every_s)]


def _seconds(time_s: float) -> str:
    """Spell a period without the digits that are only the jitter of its stamps."""
    return f"{float(f'{time_s:.2g}' if time_s < 10 else f'{time_s:.3g}'):g}"


def _placing(fit: Alignment) -> list[object]:
    """Spell a channel's lag and window, and say how they are known."""
    if fit.method == "refused":
        return ["", "", "in doubt, so there is no energy"]
    if fit.method == "declared":
        return ["", fit.window_s or "", "not measured"]
    lag_s = (
        f"{fit.lag_s:.3f} ± {fit.uncertainty_s:.2g}" if fit.uncertainty_s else f"{fit.lag_s:.3f}"
    )
    return [lag_s, fit.window_s, FITTED_TO[fit.method]]


def _warnings(contents: Contents) -> Iterator[str]:
    """Yield what was seen, without the remedies, which are of no use to a reader."""
    yield from (note.problem for note in contents.merged.differences)
    for name, part in contents.merged.parts.items():
        prefix = f"{name}: " if len(contents.merged.parts) > 1 else ""
        yield from (prefix + _OPTION_HINT.sub("", note.problem) for note in part.notes)


def _gaps(contents: Contents) -> Iterator[Note]:
    channels, runs = contents.merged.dataset.metadata.channels, contents.merged.dataset.runs
    for status, count in Counter(status for status in runs["status"] if status != "ok").items():
        yield Note("rows_with_status", {"count": count, "status": status})
    if suspect := int(runs["suspect"].sum()):
        yield Note("rows_suspect", {"count": suspect})
    metered = {channel.node for channel in channels if channel.target}
    if unmetered := {channel.node for channel in channels} - metered:
        yield Note("nodes_without_power", {"nodes": _nodes(unmetered)})
    for name, recording in contents.recordings.items():
        ends = recording.of(SessionEnd)
        if len(ends) < len(recording.of(SessionStart)) or (ends and ends[-1].status != "done"):
            yield Note("source_interrupted", {"source": name})
        gaps = {(gap.stream, gap.start_ns): gap for gap in recording.of(Gap)}.values()
        lost_s = sum(gap.end_ns - gap.start_ns for gap in gaps if gap.end_ns) / 1e9
        if still := sum(gap.end_ns is None for gap in gaps):
            yield Note("source_gaps_to_end", {"source": name, "lost_s": lost_s, "count": still})
        elif gaps:
            yield Note("source_gaps", {"source": name, "lost_s": lost_s})


def _sides(contents: Contents) -> SheetRows:
    samples: Counter[str] = Counter()
    for rows in batches(table_file(contents.folder, "samples"), columns=[SPLIT]):
        samples.update({c["values"]: c["counts"] for c in pc.value_counts(rows[0]).to_pylist()})
    runs = Counter(contents.merged.split.tested.values())
    if not (samples["train"] or samples["test"] or runs):
        return []
    return [
        [side, f"{samples[side]:,}", *([runs[side == "test"]] if runs else [])]
        for side in ("train", "test")
    ]


def _scores(baseline: Baseline | None) -> SheetRows:
    if baseline is None:
        return []
    rows: SheetRows = []
    for score in baseline.scores:
        interval = score.mae_interval and "{:.3g} to {:.3g}".format(*score.mae_interval)
        rows.append([score.held_out, score.model, score.rows, score.mae, interval, score.mape_pct])
    return rows


def _columns(contents: Contents, table: str) -> SheetRows:
    keys = ("name", "unit", "role", "origin", "description")
    return [[field[key] for key in keys] for field in contents.fields(table)]
