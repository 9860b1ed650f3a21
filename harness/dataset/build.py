"""From a recording to its dataset. The same recording and options give the same bytes."""

import math
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.parquet as pq

from harness.core.channel import Channel, targets, weakest
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.files import INTERNAL_FILE, replacing, to_json
from harness.core.journal import Gap, Stream
from harness.core.judge.reasons import explanation
from harness.core.notes import Note, distinct
from harness.core.recording import Recording, read_recording
from harness.core.remedies import option
from harness.dataset.align.clues import Clocks
from harness.dataset.align.node import Aligned
from harness.dataset.aligned_node import AlignedNode
from harness.dataset.channels import dead_meters, judge_and_align
from harness.dataset.columns import PSU_FLAG, SAMPLE_FLAGS, SAMPLES, channel_columns
from harness.dataset.metadata import (
    DIRECTORY,
    METADATA,
    TABLES,
    ChannelSummary,
    Column,
    Condemned,
    Metadata,
    Timing,
)
from harness.dataset.options import STEPS, Options, noted_options
from harness.dataset.runs import run_tables
from harness.dataset.samples import write_samples
from harness.dataset.schedule import read_schedules
from harness.dataset.signals.raw import RawChannel, RawData, read_raw
from harness.dataset.signals.signal import Signal
from harness.dataset.signals.supply import fit_supply
from harness.dataset.signals.timing import timing_of
from harness.dataset.store import Dataset, is_dataset, load
from harness.tables.arrow_files import arrow_sink

MAX_NOTES = 200
MIN_EFFICIENCY = 0.6
MAX_CONDEMNED = 20_000


def stored_options(path: Path) -> Options:
    """Return the options of the last build, or those of a session that has begun since."""
    built = load(path).metadata if is_dataset(path) else None
    seen = built.built_from.entries if built and built.built_from else 0
    noted = noted_options(read_recording(path).entries[seen:])
    return noted or (built.options if built else Options())


def build_dataset(
    path: str | Path, options: Options | None = None, *, out: Path | None = None
) -> Dataset:
    """Build the tables of the recording in `path`, and write them there or under `out`.

    Without `options`, those of the last build are used again.
    """
    path = Path(path)
    recording = read_recording(path)
    options = stored_options(path) if options is None else options
    extent = recording.extent()
    out = out or path
    out.mkdir(parents=True, exist_ok=True)
    _check_names(recording, options)
    with read_raw(recording, scratch=out) as raw_data, ExitStack() as stack:
        notes = _journal_notes(recording) + raw_data.notes
        nodes, aligned = _nodes(recording, raw_data, options, notes)
        supplies = {n.name: t.supply for n in nodes for t in n.targets if t.supply}
        names, columns = _sample_columns(recording, nodes)
        powers = {
            name: (names[name], columns[names[name]])
            for node in nodes
            for name, signal in node.signals.items()
            if signal.is_power and name in names
        }
        # All four files are complete before any replaces its predecessor; the metadata goes last.
        described = stack.enter_context(replacing(out / DIRECTORY / METADATA, INTERNAL_FILE))
        files = {
            n: stack.enter_context(replacing(out / DIRECTORY / f"{n}.parquet", INTERNAL_FILE))
            for n in TABLES
        }
        with ThreadPoolExecutor(1) as background:
            measured = background.submit(run_tables, nodes, powers, recording.of(Note))
            counts = write_samples(
                files["samples"], nodes, names, columns, options, lambda: measured.result()[0].rows
            )
        runs, phases, run_notes = measured.result()
        for table in (runs, phases):
            table.columns["energy_j"] = msgspec.structs.replace(
                table.columns["energy_j"],
                origin=columns["power_w"].origin,
                site=columns["power_w"].site,
            )

        pq.write_table(runs.arrow(), arrow_sink(files["runs"]))
        pq.write_table(phases.arrow(), arrow_sink(files["phases"]))
        condemned = [stretch for node in nodes for stretch in node.condemned]
        steps = [step for step in STEPS if options.runs(step) and (step != "p" or supplies)]
        notes = distinct(notes + _reading_notes(condemned) + run_notes)
        if (more := len(notes) - MAX_NOTES) > 0:
            notes[MAX_NOTES:] = [Note("more_dataset_notes", {"count": more})]
        metadata = Metadata(
            title=recording.header.title,
            kind=recording.header.kind,
            origin=recording.origin(),
            main=recording.header.main,
            reference=recording.header.reference,
            columns={"samples": columns, "runs": runs.columns, "phases": phases.columns},
            rows={
                "samples": counts.pop("rows"),
                "runs": len(runs.rows),
                "phases": len(phases.rows),
            },
            channels=_summaries(raw_data, nodes),
            condemned=condemned[:MAX_CONDEMNED],
            alignment=[found for node in aligned for found in node.alignment],
            feature_alignment=[found for node in aligned for found in node.feature_alignment],
            steps="".join(steps) or "raw",
            flagged=dict(counts),
            supplies=supplies,
            options=options,
            built_from=extent,
            notes=notes,
        )
        described.write_bytes(msgspec.json.format(to_json(metadata), indent=1) + b"\n")
    return Dataset(out, metadata)


def _check_names(recording: Recording, options: Options) -> None:
    channels = recording.channels()
    powers = {name for c in channels if c.unit in ("W", "J") for name in (c.name, c.key)}
    for name in options.power:
        if name not in powers:
            raise ConfigError(
                f"{option('power')}: there is no power channel {name!r}", suggest(name, powers)
            )
    known = {name for c in channels for name in (c.name, c.key, c.node)}
    for name in (*options.lag_s, *options.window_s, *options.drift_ppm):
        if name and name not in known:
            raise ConfigError(f"there is no channel or node {name!r}", suggest(name, known))


def _nodes(
    recording: Recording, raw_data: RawData, options: Options, notes: list[Note]
) -> tuple[list[AlignedNode], list[Aligned]]:
    schedules = read_schedules(recording)
    by_node: dict[str, list[RawChannel]] = defaultdict(list)
    for raw in raw_data.channels.values():
        by_node[raw.channel.node].append(raw)
    nodes, alignment, origin = [], [], recording.origin()
    clocks: Clocks = "apart" if recording.header.kind == "import" else "shared"
    if recording.header.plan.zone_in_doubt:
        clocks = "zone in doubt"
    elif recording.header.plan.labelled_rows:
        clocks = "labelled rows"
    for name in dict.fromkeys([*by_node, *schedules]):
        channels = [raw.channel for raw in by_node[name]]
        chosen = _targets(recording, name, channels, options)
        silent = [c.key for c in chosen if not raw_data.channels[c.key].blocks]
        if silent:
            notes.append(Note("target_silent", {"channels": [*silent]}, node=name))
        target_names = [] if silent else [channel.name for channel in chosen]
        read = [raw for raw in by_node[name] if raw.blocks]
        aligned, condemned = judge_and_align(read, target_names, schedules[name], options, clocks)
        alignment.append(aligned)
        notes += aligned.notes
        is_usable = all(target in aligned.signals for target in target_names) and not any(
            found.target and found.method == "refused" for found in aligned.alignment
        )
        node = AlignedNode(
            name,
            # A node of a simulated lab is never passed off as measured, even one with no meter.
            weakest(c.origin for c in channels) if chosen else origin,
            schedules[name],
            aligned.signals,
            [aligned.signals[target] for target in target_names] if is_usable else [],
            bool(silent) or not is_usable,
            target_names,
            aligned.alignment,
            condemned,
        )
        nodes.append(_less_supply_loss(node, options) if options.runs("p") else node)
    by_name = {node.name: node for node in nodes}
    for stretch in dead_meters(nodes, imported=clocks != "shared"):
        by_name[stretch.node].condemned.append(stretch)
    calibrated = any(target.supply for node in nodes for target in node.targets)
    asked = options.steps is not None or options.psu_points or options.psu_rails
    if options.runs("p") and asked and not calibrated:
        notes.append(Note("psu_step_left_out"))
    return nodes, alignment


def _targets(
    recording: Recording, node: str, channels: list[Channel], options: Options
) -> list[Channel]:
    named = [c.name for c in channels if c.name in options.power or c.key in options.power]
    named = named or recording.header.targets.get(node, [])
    return targets(channels, node, named) if channels else []


def _less_supply_loss(node: AlignedNode, options: Options) -> AlignedNode:
    if not node.targets or any(t.channel.site not in ("wall", "bmc", "") for t in node.targets):
        return node
    if options.psu_points:
        supply = fit_supply(*np.array(options.psu_points).T)
    elif options.psu_rails and (rails := _rails(node)):
        if len(node.targets) > 1:
            raise DataError(
                f"{option('psu', 'rails')} needs one wall channel, and {node.name} adds up several"
            )
        wall = node.targets[0]
        stamp_s, wall_w = wall.thinned(20_000)
        end_s = wall.to_node(stamp_s)
        start_s = end_s - max(wall.nominal_window_s, rails[0].period_s)
        dc_w = np.sum([rail.means(start_s, end_s) for rail in rails], axis=0)
        # Errors of timing would bend the fit wherever the load is changing.
        change_w = np.abs(np.gradient(wall_w)) if len(wall_w) > 1 else wall_w
        steady = np.isfinite(dc_w) & (change_w <= np.quantile(change_w, 0.6))
        supply = fit_supply(wall_w[steady], dc_w[steady])
        if (share := float(np.max(dc_w[steady] / wall_w[steady].clip(1e-9)))) < MIN_EFFICIENCY:
            raise DataError(
                f"{option('psu', 'rails')}: the rails of {node.name} carry at most {share:.0%} of "
                "its wall power, so they are not all that the supply feeds",
                "give a table or a datasheet",
            )
    else:
        return node
    return replace(node, targets=[replace(target, supply=supply) for target in node.targets])


def _rails(node: AlignedNode) -> list[Signal]:
    """Return the power of each DC rail."""
    return [signal for signal in node.signals.values() if signal.is_power and signal.channel.rail]


def _sample_columns(
    recording: Recording, nodes: list[AlignedNode]
) -> tuple[dict[str, str], dict[str, Column]]:
    own_power = all(
        [t.channel.name for t in node.targets if not t.supply] == ["power_w"]
        for node in nodes
        if "power_w" in node.signals
    )
    names, described = channel_columns(recording.of(Stream), own_power)
    chosen = [target for node in nodes for target in node.targets]
    sites = sorted({"dc" if t.supply else t.channel.site for t in chosen} - {""})
    power = msgspec.structs.replace(
        SAMPLES["power_w"],
        origin=weakest(t.channel.origin for t in chosen) if chosen else recording.origin(),
        site="+".join(sites),
    )
    psu = PSU_FLAG if any(target.supply for target in chosen) else {}
    return names, SAMPLES | {"power_w": power} | described | SAMPLE_FLAGS | psu


def _summaries(raw_data: RawData, nodes: list[AlignedNode]) -> list[ChannelSummary]:
    by_name = {node.name: node for node in nodes}
    summaries = []
    for raw in raw_data.channels.values():
        name, node = raw.channel.name, by_name[raw.channel.node]
        signal = node.signals.get(name)
        if any(stretch.channel == name for stretch in node.condemned):
            raw = signal.raw if signal else replace(raw, blocks=[])
        timing = timing_of(signal) if signal and signal.is_power else None
        summaries.append(_summary(raw, name in node.target_names, timing))
    return summaries


def _summary(raw: RawChannel, target: bool, timing: Timing | None) -> ChannelSummary:
    channel, count = raw.channel, raw.count
    return ChannelSummary(
        name=channel.name,
        node=channel.node,
        unit=channel.unit,
        samples=count,
        mean=raw.total / count if count and math.isfinite(raw.total) else None,
        missing=raw.missing,
        target=target,
        timing=timing,
    )


def _journal_notes(recording: Recording) -> list[Note]:
    """Return the journal's warnings, and one for each stream that had gaps."""
    shown = (note for note in recording.of(Note) if note.level != "info")
    notes = [msgspec.structs.replace(note, figures={}) for note in shown]
    gaps = {(gap.stream, gap.start_ns): gap.reason for gap in recording.of(Gap)}
    last = {stream: reason for (stream, _), reason in gaps.items()}
    for stream, count in Counter(stream for stream, _ in gaps).items():
        notes.append(
            Note("stream_had_gaps", {"stream": stream, "count": count, "why": last[stream]})
        )
    return notes


def _reading_notes(condemned: list[Condemned]) -> list[Note]:
    lengths_s = defaultdict(list)
    for stretch in condemned:
        lengths_s[stretch.key, stretch.reason].append(stretch.end_s - stretch.start_s)
    notes = []
    for (key, reason), each_s in lengths_s.items():
        code = "stretch_left_out" if len(each_s) == 1 else "stretches_left_out"
        why, count = explanation(reason), len(each_s)
        notes.append(Note(code, {"channel": key, "why": why, "s": sum(each_s), "count": count}))
    return notes
