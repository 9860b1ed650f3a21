"""Result directories with a known truth, for the report's tests and benchmark."""

import base64
import html
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
from msgspec.structs import replace

from harness.core import sync
from harness.core.journal import Gap, RunEnd, RunStart, Stream
from harness.core.notes import free_text
from harness.core.recording import read_recording
from harness.core.writer import Writer, new_header
from harness.dataset.build import build_dataset
from harness.report.parts import Cell
from harness.report.time_axis import TICKS
from tests.dataset.recordings import T0, Load, channel, entries_of, feature, ns

HOSTILE = "<script>alert(1)</script>"
MARKUP = '<a href="//x.invalid">a</a>&lt;%{x}'
SPIKE_W = 333.0
SERVERS = [f"compute-rack12-chassis3-blade{n}.cluster.example.org" for n in range(1, 9)]
STEADY, BURSTY, GAPPED, FAULTY, *_, UNMETERED = SERVERS


def record(path, streams, entries=(), kind="record", title="test"):
    """Write streams of (stamps in seconds, {channel: values}), of any length, and their dataset."""
    with Writer(path, new_header(kind, title)) as writer:
        for name, (_, columns) in streams.items():
            writer.declare(name, name, columns)
        for entry in entries:
            writer.log(entry)
    for stream in read_recording(path).of(Stream):
        time_s, columns = streams[stream.name]
        rows = pa.table(
            [(time_s * 1e9).astype(np.int64), *columns.values()],
            ["t", *map(str, range(len(columns)))],
        )
        with (path / stream.file).open("ab") as file:
            pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=False))
    build_dataset(path)
    return path


def campaign(path, origin="simulated"):
    """Two nodes and a frequency sweep, with hostile names. The last run fails."""
    rng, load, clocks_mhz = np.random.default_rng(1), Load(), {}
    plan = [(name, mhz, run) for run in (1, 2) for name in ("cg", MARKUP) for mhz in (1200, 2400)]
    for index, (name, mhz, run) in enumerate([*plan, (HOSTILE, None, 1), ("broken", None, 1)]):
        clocks_mhz[workload := f"{name}_{mhz}MHz" if mhz else name] = mhz
        load.pattern(sync.short_pattern(1, index), 60, workload, run)
        load.add(10 + run / 10, (mhz or 1600) / 40, "run", workload, run)
        load.add(3, 0, "idle", workload, run)
    nodes, entries, streams = ["n1", HOSTILE], [], {}
    for entry in entries_of(load.events):
        if isinstance(entry, RunStart):
            parameters = {"freq_mhz": mhz} if (mhz := clocks_mhz[entry.workload]) else {}
            entries.append(replace(entry, nodes=nodes, parameters=parameters))
        elif isinstance(entry, RunEnd) and entry.attempt > len(plan):
            entries.append(replace(entry, status="failed", message=f"exit 1: {HOSTILE}"))
        elif isinstance(entry, RunEnd):
            metrics = {node: {HOSTILE: 100.0 + entry.attempt} for node in nodes}
            entries.append(replace(entry, metrics=metrics, units={HOSTILE: "<b>%{y}/s"}))
        else:
            entries += [replace(entry, node=node) for node in nodes]
    for index, node in enumerate(nodes):
        for name, site, lag_s in (("wall_w", "wall", 0.3), ("bmc_w", "bmc", 1.5)):
            stamp_s, watts = load.meter(rng, lag_s, noise_w=0.3)
            described = channel(name, node=node, site=site, kind="mean", origin=origin)
            streams[f"{site}{index}"] = stamp_s, {described: watts}
        time_s, columns = load.counters(rng)
        streams[f"probe{index}"] = time_s, {feature(node=node): v for v in columns.values()}
    return record(path, streams, [*entries, free_text(HOSTILE)], "campaign", HOSTILE)


def recording(path, nodes=4, length_s=86400, period_s=1.0, rail_hz=0, origin="simulated"):
    """Each node's wall meter has one spike, a third of the way in, and then a gap of 5%."""
    rng, streams = np.random.default_rng(2), {}

    def readings(period_s, level_w):
        time_s = np.arange(0, length_s, period_s)
        wave = np.sin(time_s / length_s * rng.uniform(20, 60))
        return T0 + time_s, (level_w * (1 + wave / 4 + rng.normal(0, 0.01, len(time_s)))).round(2)

    for node in (f"n{number}" for number in range(1, nodes + 1)):
        own = {"node": node, "origin": origin}
        time_s, watts = readings(period_s, 100)
        watts[len(watts) // 3] = SPIKE_W
        kept = np.abs((time_s - T0) / length_s - 0.6) >= 0.025
        streams[f"{node}-wall"] = time_s[kept], {channel(period_s=period_s, **own): watts[kept]}
        if rail_hz:
            time_s, watts = readings(period_s, 95)
            streams[f"{node}-bmc"] = time_s, {channel("bmc_w", site="bmc", **own): watts}
            time_s, watts = readings(1 / rail_hz, 40)
            rails = (channel(f"{s}_w", "W", 1 / rail_hz, site=s, **own) for s in ("cpu", "dimm"))
            streams[f"{node}-rails"] = (
                time_s,
                dict(zip(rails, (watts, (watts / 5).round(2)), strict=True)),
            )
    return record(path, streams)


def servers(path):
    """Two hours of a fleet. One is steady at 300 W, and one bursts from 150 W to 780 W.

    Of the rest, one lacks 600 s from 1,800 s on, one reads 0 W for 900 s from 3,600 s on and gives
    one error code, and one has no meter.
    """
    rng, time_s, streams = np.random.default_rng(4), np.arange(7200.0), {}
    for index, node in enumerate(SERVERS[:-1]):
        levels_w = {STEADY: 300, BURSTY: np.where(time_s % 50 < 5, 780, 150)}
        watts = levels_w.get(node, 100 + 10 * index) + rng.normal(0, 0.5, len(time_s)).round(1)
        if node == FAULTY:
            watts[3600:4500], watts[6000] = 0, 65535
            streams["probe"] = T0 + time_s, {feature(node=node): rng.uniform(40, 60, len(time_s))}
        kept = (node != GAPPED) | (time_s <= 1800) | (time_s >= 2400)
        own = channel(node=node, origin="simulated")
        streams[f"meter{index}"] = T0 + time_s[kept], {own: watts[kept]}
    streams["counters"] = T0 + time_s, {feature(node=UNMETERED): rng.uniform(0, 9, len(time_s))}
    span = {"start_ns": ns(T0 + 1800), "end_ns": ns(T0 + 2400)}
    return record(path, streams, [Gap(stream="meter2", reason="cannot open <port>", **span)])


def relaxations(file):
    """Nine variants. The best takes 2 s and 100 J, the fastest 1 s and 125 J, the median 400 J."""
    costs = [(2, 100), (1, 125), (3, 200), (4, 300), (5, 400), (20, 2e3), (50, 5e3), (90, 9e3)]
    rows = [f"{1 + (i + 1) / 32},{s},{j}" for i, (s, j) in enumerate([*costs, (400, 4e4)])]
    file.write_text("\n".join(["relax,runtime_s,energy_j", *rows]))
    return file


def variants(path, count=40, metered=True):
    """A campaign over a kernel's variants, at two sizes and two frequencies."""
    rng, load = np.random.default_rng(3), Load()
    load.pattern(sync.full_pattern(1), 60)
    for index in range(count):
        load.add(6, rng.uniform(20, 60), "kernel", f"mm_{index}")
    entries = []
    for entry in entries_of(load.pattern(sync.full_pattern(1), 60).events):
        if isinstance(entry, RunStart):
            index = entry.attempt
            settings = {"size": 100 + index % 2, "ti": index, "freq_mhz": 1200 + index // 2 % 2}
            entry = replace(entry, parameters=settings)
        elif isinstance(entry, RunEnd):
            calls = int(rng.integers(400, 600))
            entry = replace(entry, metrics={"node": {"calls": calls, "runtime_s": 6 / calls}})
        entries.append(entry)
    stamp_s, watts = load.meter(rng, 0.3, noise_w=0.3)
    streams = {"probe": load.counters(rng)}
    streams |= {"wall": (stamp_s, {channel(kind="mean"): watts})} if metered else {}
    return record(path, streams, entries, "variants")


def figures(report):
    """Return the figures of a report, by title, as its script reads them."""
    text = re.search(r'id="figures">(.*?)</script>', report.read_text("utf-8"), re.DOTALL)[1]
    return {figure["title"]: figure for figure in json.loads(text)}


def verdict(report):
    """Return the words that a report opens with."""
    header = re.search(r"<header.*?</header>", report.read_text("utf-8"), re.DOTALL)[0]
    return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", header).split()))


def table(report, title):
    """Return the rows of a table, as its cells' texts and their numbers by header."""
    text = report.read_text("utf-8")
    text = re.search(rf"<summary>{title}.*?</table>", text, re.DOTALL)[0]
    headers = [html.unescape(name) for name in re.findall(r"<button[^>]*>(.*?)<", text)]
    cells = re.findall(r'<td[^>]*?(?: data-value="(.*?)")?>(.*?)</td>', text)
    cells = [Cell(html.unescape(shown), float(value) if value else None) for value, shown in cells]
    count = len(headers)
    return [
        dict(zip(headers, cells[i : i + count], strict=True)) for i in range(0, len(cells), count)
    ]


def dots(view, series=0):
    """Return a dot plot's values, by the name of their row."""
    own = view["series"][series]
    return {view["y"]["names"][row]: x for row, x in zip(own["y"], own["x"], strict=True)}


def lines(view):
    """Return a power trace's lines, by name, as times on its axis and watts."""
    start, end = view["x"]["range"]
    return {
        line["name"]: (
            start + (end - start) / TICKS * np.frombuffer(base64.b64decode(line["ticks"]), "<u4"),
            np.frombuffer(base64.b64decode(line["watts"]), "<f4"),
        )
        for line in view["trace"]["lines"]
    }
