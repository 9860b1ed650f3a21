"""Assembling `report.html`: one file that needs no network. The same data gives the same bytes."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import jinja2

from harness.core.files import replacing, signed, to_json
from harness.core.journal import NodeFacts
from harness.core.recording import Recording
from harness.core.version import __version__
from harness.dataset.summary import holds_variants
from harness.report import parts
from harness.report.headline import headline_of
from harness.report.meters import meter_section
from harness.report.models import model_section
from harness.report.parts import Section
from harness.report.power import read_timelines
from harness.report.results import read_results
from harness.report.traces import power_section
from harness.report.variants import tuning_section, variant_section
from harness.report.workloads import workload_section

ASSETS = Path(__file__).parent / "assets"
REPORT_FILE = signed("a report", rb'<!doctype html>.*<meta name="generator" content="harness ')
FACTS = {
    "cpu": "Processor",
    "cores": "Cores",
    "kernel": "Kernel",
    "governor": "Governor",
    "compiler": "Compiler",
    "probe_cpu_pct": "Probe's CPU (%)",
}


def build_report(path: Path, out: Path | None = None) -> Path:
    """Write the report of a result directory or a deposit, and return where it is."""
    results = read_results(path)
    dataset = results.dataset
    timelines = read_timelines(dataset, results.recordings) if dataset else []
    sections = [tuning_section(results.tuning)] if results.tuning else []
    if dataset:
        sections.append(power_section(dataset, timelines))
        if not results.tuning:
            for looped, runs in dataset.runs.groupby(
                holds_variants(dataset.runs, dataset.metadata)
            ):
                sections.append((variant_section if looped else workload_section)(dataset, runs))
        sections.append(meter_section(dataset))
    sections.append(model_section(results, timelines[0].clock if len(timelines) == 1 else None))
    sections.append(_hardware(results.recordings.values()))
    sections = [section for section in sections if section.figures or section.tables]
    figures = to_json([figure for section in sections for figure in section.figures])
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").generate(
        headline=headline_of(results, timelines),
        sections=sections,
        cell=parts.cell,
        version=__version__,
        # No text of a user's can then end the script element that holds it.
        figures=figures.replace(b"<", rb"\u003c").decode(),
        style=(ASSETS / "page.css").read_text("utf-8"),
        scripts=[
            file.read_text("utf-8") for file in (_plotly(), ASSETS / "trace.js", ASSETS / "page.js")
        ],
    )
    out = out or path / "report.html"
    with replacing(out, REPORT_FILE) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(page)
    return out


def _plotly() -> Path:
    """Find the installed plotly.js without importing its package."""
    found = find_spec("plotly")
    assert found is not None and found.origin is not None
    return Path(found.origin).parent / "package_data/plotly.min.js"


def _hardware(recordings: Iterable[Recording]) -> Section:
    latest = {entry.node: entry.facts for one in recordings for entry in one.of(NodeFacts)}
    rows = [[node, *(getattr(facts, name) for name in FACTS)] for node, facts in latest.items()]
    tables = parts.table(
        "What ran the workloads", ["Node", *FACTS.values()], rows, opened=len(rows) < 9
    )
    return Section("Nodes", [], tables)
