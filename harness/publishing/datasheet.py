"""A deposit's README, which serves as its data sheet."""

import datetime
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import pyarrow.compute as pc

from harness.core.journal import Gap, NodeFacts, RunStart, SessionEnd, SessionStart, Stream
from harness.dataset.manifest import CSV, MANIFEST, SOURCES, Baseline
from harness.dataset.metadata import DIRECTORY, TABLES
from harness.dataset.options import STEPS
from harness.publishing import structure
from harness.publishing.descriptors import ROWS, Contents, table_fields
from harness.publishing.merge import batches, table_file
from harness.publishing.split import SPLIT

MAX_ROWS = 60
METHOD = """\
Every reading is kept as it was read, under `sources/`. A reading stamped t is taken as the mean \
over `[t - lag - window, t - lag]` of the node's time. Where the table of meters says so, lag and \
window were fitted to a known pattern of load. In `samples`, every other channel is averaged over \
the window of the power reading in the same row. A run's duration and energy leave out its sync \
pattern and a closing idle phase, and there is no energy across a gap. A short program is started \
again and again, so `energy_j` and `runtime_s` are for one solution: one start of it, or one call \
of a kernel. `loop_energy_j` and `duration_s` are for the whole run. Where `job_nodes` is above \
1, a solution's energy is the sum over the run's nodes.

Cleaning deletes nothing. It sets the flags `sync`, `transient`, `repeat` and `warmup`, after \
Da Costa et al. (2020). A run is identified by `source`, `workload` and `run`."""
PRIVACY = """\
Nodes have aliases. The lab file, command lines and the workloads' output are not published; the \
metrics that were read from that output are. `withheldN` stands for a value, and `privateN` for a \
part of a name, that might identify the site; equal numbers mean equal text. In messages, \
`[withheld]` stands for words that harness did not write itself."""


def train_command(baseline: Baseline, data: str) -> str:
    words = ["harness", "train", data]
    words += ["--model", baseline.model] if baseline.model else []
    words += ["--target", baseline.target] if baseline.target != "power_w" else []
    words += ["--features", ",".join(baseline.features)] if baseline.features else []
    return shlex.join(words)


def write_datasheet(contents: Contents) -> None:
    mark = " (simulated)" * (contents.manifest.origin == "simulated")
    about = contents.about
    blocks = [f"# {_text(contents.manifest.title)}", *map(_text, contents.summary.split("\n\n"))]
    blocks.append(
        f"Licence: [{about.license}]({about.license_url}). Cite as: {_text(contents.citation)}"
    )
    sections: dict[str, Iterable[str]] = {
        "Files": _files(contents),
        "Sources": _sources(contents),
        "Hardware": _hardware(contents),
        f"Meters{mark}": _meters(contents),
        "Method": [METHOD, PRIVACY],
        "Known gaps": _gaps(contents),
        "Train and test split": _split(contents),
        f"Baseline scores{mark}": _scores(contents.manifest.baseline),
        "Check and rebuild": _commands(contents),
        "Columns": _columns(contents),
    }
    for title, paragraphs in sections.items():
        blocks += [f"## {title}", *filter(None, paragraphs)]
    (contents.folder / structure.README).write_bytes("\n\n".join(blocks).encode() + b"\n")


def _text(value: object) -> str:
    """Spell a value so that Markdown shows it as it is."""
    if value is None or value == "":
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    text = " ".join(str(value).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#>]", r"\\\g<0>", text)


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]], rest: str = "") -> str:
    """`rest` names the file that has the rows which a long table leaves out."""
    lines = ["| " + " | ".join(map(_text, row)) + " |" for row in rows]
    if rest and len(lines) > MAX_ROWS:
        lines[MAX_ROWS:] = ["", f"`{rest}` has the other {len(lines) - MAX_ROWS}."]
    head = ["| " + " | ".join(map(_text, headers)) + " |", "|" + "---|" * len(headers)]
    return "\n".join(head + lines) if lines else ""


def _files(contents: Contents) -> Iterator[str]:
    counts = contents.merged.dataset.metadata.rows
    files = {f"{DIRECTORY}/{t}.parquet": f"{ROWS[t]} ({counts[t]:,})" for t in TABLES}
    files[f"{DIRECTORY}/dataset.json"] = "The columns, the meters' fits and all warnings"
    if f"{CSV}/samples.csv" in contents.sums:
        files[f"{CSV}/"] = "The same tables. A ' stands before text that looks like a formula"
    files[f"{SOURCES}/"] = "Each source's journal and raw streams"
    if contents.manifest.baseline:
        files[structure.MODEL] = "A model that was fitted on all usable rows, the test set included"
    described = [structure.DATAPACKAGE, structure.CROISSANT, structure.CITATION, structure.ZENODO]
    files[", ".join(described)] = "Metadata: Data Package, Croissant, CFF and Zenodo"
    files[MANIFEST] = "The format's version, how to build the tables, and the scores"
    files[structure.SUMS] = "The SHA-256 sum of every other file"
    yield _table(["File", "Holds"], files.items())


def _day(time_s: float) -> str:
    try:
        return datetime.datetime.fromtimestamp(time_s, datetime.UTC).date().isoformat()
    except (ValueError, OverflowError, OSError):
        return ""


def _sources(contents: Contents) -> Iterator[str]:
    rows = []
    for name, part in contents.merged.parts.items():
        recording = contents.recordings[name]
        runs = [start for start, _ in recording.runs() if not start.warmup]
        first_s = min((fit.first_s for fit in part.alignment), default=None)
        steps = ", ".join(STEPS[step] for step in part.steps) if part.steps != "raw" else "none"
        rows.append(
            [
                *(name, part.origin, first_s and _day(first_s), recording.header.version),
                *(len({start.workload for start in runs}), len(runs), part.rows["samples"], steps),
            ]
        )
    headers = ["Source", "Origin", "Began (UTC)", "harness", "Workloads", "Runs", "Samples"]
    yield _table([*headers, "Cleaning"], rows)
    starts = (start for found in contents.recordings.values() for start in found.of(RunStart))
    if labels := sorted({start.workload for start in starts}):
        more = f", and {len(labels) - MAX_ROWS} more" * (len(labels) > MAX_ROWS)
        yield f"Workloads: {', '.join(map(_text, labels[:MAX_ROWS]))}{more}."


def _nodes(names: Iterable[str]) -> str:
    listed = sorted(set(names))
    return ", ".join(listed[:8]) + f" and {len(listed) - 8} more" * (len(listed) > 8)


def _hardware(contents: Contents) -> Iterator[str]:
    alike: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for entry in (e for found in contents.recordings.values() for e in found.of(NodeFacts)):
        facts = entry.facts
        memory = facts.memory_bytes and f"{facts.memory_bytes / 2**30:.1f} GiB"
        software = facts.kernel, facts.compiler, facts.governor
        alike[facts.cpu, facts.cores, memory, *software].append(entry.node)
    headers = ["Nodes", "Processor", "Cores used", "Memory", "Kernel", "Compiler", "Governor"]
    yield _table(headers, ([_nodes(names), *facts] for facts, names in alike.items()), "sources/")
    every = {channel.node for channel in contents.merged.dataset.metadata.channels}
    if unknown := every.difference(*alike.values()):
        yield f"The hardware of {_text(_nodes(unknown))} was not recorded."


def _meters(contents: Contents) -> Iterator[str]:
    rows = []
    for name, part in contents.merged.parts.items():
        streams = contents.recordings[name].of(Stream)
        found = {c.key: (stream, c) for stream in streams for c in stream.channels}
        for fit in part.alignment:
            stream, channel = found[f"{fit.node}/{fit.channel}"]
            device = [stream.source, *(stream.info.get(key) for key in ("maker", "model"))]
            how = {"manual": "set by hand", "shared": "its stream's clock"}.get(fit.method)
            how = f"fitted to the {fit.method}" if fit.fitted else how or "NOT measured"
            lag_s = f"{fit.lag_s:.3f}" + (
                f" ± {fit.uncertainty_s:.2g}" if fit.uncertainty_s else ""
            )
            title = fit.channel + " (power_w)" * fit.target
            row = [name, fit.node, title, channel.site, ", ".join(map(str, filter(None, device)))]
            timing = [channel.period_s, lag_s, fit.window_s, how]
            rows.append((not fit.target, [*row, channel.origin, *timing]))
    headers = ["Source", "Node", "Channel", "Covers", "Meter", "Origin", "Period s", "Lag s"]
    ordered = (row for _, row in sorted(rows, key=lambda row: row[0]))
    table = _table([*headers, "Window s", "Lag and window"], ordered, "dataset/dataset.json")
    yield table or "No power channel was recorded."


def _gaps(contents: Contents) -> Iterator[str]:
    metadata = contents.merged.dataset.metadata
    runs = contents.merged.dataset.runs
    failed = Counter(status for status in runs["status"] if status != "ok")
    found = [f"{count} rows of runs have the status {status}" for status, count in failed.items()]
    if suspect := int(runs["suspect"].sum()):
        found.append(f"{suspect} rows of runs are suspect: a meter doubted its readings")
    metered = {channel.node for channel in metadata.channels if channel.target}
    if unmetered := {channel.node for channel in metadata.channels} - metered:
        found.append(f"there is no power_w for {_nodes(unmetered)}")
    for name, recording in contents.recordings.items():
        ends = recording.of(SessionEnd)
        if len(ends) < len(recording.of(SessionStart)) or (ends and ends[-1].status != "done"):
            found.append(f"{name} was interrupted")
        gaps = {(gap.stream, gap.start_ns): gap for gap in recording.of(Gap)}.values()
        lost_s = sum(gap.end_ns - gap.start_ns for gap in gaps if gap.end_ns) / 1e9
        if gaps:
            still = sum(gap.end_ns is None for gap in gaps)
            rest = f", and {still} that lasted to the end" * bool(still)
            found.append(f"the streams of {name} have {lost_s:.0f} s of gaps in all{rest}")
    found += metadata.warnings
    if len(found) > MAX_ROWS:
        found[MAX_ROWS:] = [f"dataset/dataset.json has {len(found) - MAX_ROWS} more warnings"]
    yield "\n".join(f"- {_text(text)}" for text in found) or "No gap or failure was logged."
    yield "The intervals leave out the meters' own accuracy, which harness does not calibrate."


def _split(contents: Contents) -> Iterator[str]:
    split = contents.merged.split
    yield (
        f"The column `{SPLIT}` is `train` or `test`, and all nodes of a run are on one side. "
        f"{split.rule}"
        + " Warm-ups, failed runs and the time between runs are in neither."
        * bool(split.tested)
    )
    samples: Counter[str] = Counter()
    for rows in batches(table_file(contents.folder, "samples"), columns=[SPLIT]):
        samples.update({c["values"]: c["counts"] for c in pc.value_counts(rows[0]).to_pylist()})
    runs = Counter("test" if tested else "train" for tested in split.tested.values())
    yield _table(["Set", "Runs", "Samples"], [[s, runs[s], samples[s]] for s in ("train", "test")])


def _scores(baseline: Baseline | None) -> Iterator[str]:
    if baseline is None:
        yield "No model is published."
        return
    yield (
        f"Errors in estimating {_text(baseline.target)}. For each score the model was fitted anew "
        "without the rows that it is scored on. The command below, run here, gives them again: "
        "exactly with the same libraries on the same kind of processor, and to a few per cent "
        "elsewhere, since a network's fit amplifies rounding."
    )
    yield f"    {' '.join(train_command(baseline, '.').splitlines())}"
    rows = [
        [
            *(score.held_out, score.model, score.rows, score.mae),
            score.mae_interval and "{:.3g} to {:.3g}".format(*score.mae_interval),
            score.mape_pct,
        ]
        for score in baseline.scores
    ]
    headers = ["Scored on", "Model", "Rows", f"MAE {baseline.unit}", "95% interval", "MAPE %"]
    yield _table(headers, rows)
    yield from map(_text, baseline.notes)


def _commands(contents: Contents) -> Iterator[str]:
    yield f"With the Python package power-harness {contents.manifest.version}, in this folder:"
    yield (
        "    harness verify .                   # sums, schema, and tables from raw streams\n"
        "    harness verify . --out ../rebuilt  # keep the rebuilt tables"
    )
    yield (
        f"Without it, `sha256sum -c {structure.SUMS}` checks the files, and "
        '`pandas.read_parquet("dataset/samples.parquet")` reads a table.'
    )


def _columns(contents: Contents) -> Iterator[str]:
    metadata = contents.merged.dataset.metadata
    keys = ("name", "unit", "role", "origin", "description")
    for table in filter(metadata.rows.get, TABLES):
        file = table_file(contents.folder, table)
        fields = table_fields(file, metadata.columns[table], metadata.origin)
        yield f"### {table}"
        rows = ([field[key] for key in keys] for field in fields)
        yield _table(["Column", "Unit", "Role", "Origin", "Meaning"], rows, structure.DATAPACKAGE)
