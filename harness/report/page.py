"""Assembling `report.html`: one file that needs no network. The same data gives the same bytes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import jinja2

from harness.core.errors import DataError
from harness.core.files import replacing, signed, to_json
from harness.core.journal import NodeFacts
from harness.core.plan import Plan
from harness.core.recording import Recording
from harness.core.version import __version__
from harness.dataset.metadata import TABLE
from harness.dataset.standings import comparison_notes
from harness.dataset.summary import holds_variants
from harness.report import parts
from harness.report.costs import Campaign, cost_answer, costs_of
from harness.report.headline import Headline, headline_of, joint_headline
from harness.report.meters import meter_section
from harness.report.models import model_section
from harness.report.nodes import node_answer, power_section
from harness.report.parts import Answer, Section
from harness.report.plain_table import table_parts
from harness.report.power import MAX_POINTS, RecordingView, read_timelines
from harness.report.results import Results, read_results
from harness.report.variants import tuning_answer, tuning_section, variant_parts
from harness.report.workloads import region_section, workload_section

ASSETS = Path(__file__).parent / "assets"
SCRIPTS = ("scales.js", "drawing.js", "trace.js", "page.js")
REPORT_FILE = signed("a report", rb'<!doctype html>.*<meta name="generator" content="harness ')
FACTS = {
    "cpu": "Processor",
    "cores": "Cores",
    "kernel": "Kernel",
    "governor": "Governor",
    "compiler": "Compiler",
    "probe_cpu_pct": "Probe's CPU (%)",
}


def build_report(path: Path, out: Path | None = None, baseline: str | None = None) -> Path:
    """Write the report of a result directory or a deposit, and return where it is."""
    results = read_results(path)
    dataset, tuning = results.dataset, results.tuning
    timelines = read_timelines(dataset, results.recordings) if dataset else []
    headline = headline_of(results, timelines)
    answers = [tuning_answer(tuning)] if tuning else []
    sections = [tuning_section(tuning)] if tuning else []
    if dataset and dataset.metadata.kind == TABLE:
        answer, section = table_parts(dataset)
        answers.append(answer)
        sections.append(section)
    elif dataset and not tuning:
        _add_workloads({"": results}, baseline, headline, answers, sections)
        if len(variants := dataset.runs[holds_variants(dataset.runs, dataset.metadata)]):
            answer, section = variant_parts(dataset, variants)
            sections.append(replace(section, tables=answer.tables * len(answers) + section.tables))
            answers.append(answer)
    _add_power(timelines, headline, answers, sections)
    sections += [meter_section(dataset)] if dataset else []
    sections.append(model_section(results, timelines[0].clock if len(timelines) == 1 else None))
    sections.append(_hardware(results.recordings.values()))
    return _write(out or path / "report.html", headline, answers[0], sections)


def build_comparison(paths: Mapping[str, Path], out: Path, baseline: str | None = None) -> Path:
    """Write one report of several result directories or deposits, given by name."""
    named = {name: read_results(path) for name, path in paths.items()}
    headlines, timelines = {}, []
    for name, results in named.items():
        dataset = results.dataset
        if (
            not dataset
            or results.tuning
            or dataset.metadata.kind == TABLE
            or holds_variants(dataset.runs, dataset.metadata).any()
        ):
            raise DataError(
                f"{paths[name]} holds variants or a plain table, and only workloads and nodes are "
                "compared",
                "report on it alone",
            )
        own = read_timelines(dataset, results.recordings, MAX_POINTS // len(named))
        headlines[name] = headline_of(replace(results, card=None, unread=[]), own)
        timelines += [replace(one, source=f"{name}/{one.source}".rstrip("/")) for one in own]
    headline = joint_headline(headlines)
    answers: list[Answer] = []
    sections: list[Section] = []
    _add_workloads(named, baseline, headline, answers, sections)
    _add_power(timelines, headline, answers, sections)
    return _write(out, headline, answers[0], sections)


def _add_workloads(
    named: Mapping[str, Results],
    baseline: str | None,
    headline: Headline,
    answers: list[Answer],
    sections: list[Section],
) -> None:
    campaigns = []
    for name, results in named.items():
        if dataset := results.dataset:
            runs = dataset.runs[~holds_variants(dataset.runs, dataset.metadata)]
            plan = results.recordings[""].plan() if "" in results.recordings else Plan()
            campaigns += [Campaign(name, dataset, plan, runs)] if len(runs) else []
    costs = costs_of(campaigns, baseline)
    if campaigns:
        headline.notes += comparison_notes(costs.compared)
        answers.append(cost_answer(costs))
        sections += [draw(costs, headline.origin) for draw in (workload_section, region_section)]


def _add_power(
    timelines: list[RecordingView],
    headline: Headline,
    answers: list[Answer],
    sections: list[Section],
) -> None:
    """The nodes are the answer where nothing else is."""
    sections.append(power_section(timelines, headline.origin, with_table=bool(answers)))
    answers.append(node_answer(timelines) or Answer("There is no reading of power"))


def _write(out: Path, headline: Headline, answer: Answer, sections: list[Section]) -> Path:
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
        headline=headline,
        answer=answer,
        sections=sections,
        simulated=headline.origin == "simulated",
        version=__version__,
        # No text of a user's can then end the script element that holds it.
        figures=figures.replace(b"<", rb"\u003c").decode(),
        style=(ASSETS / "page.css").read_text("utf-8"),
        scripts=[(ASSETS / name).read_text("utf-8") for name in SCRIPTS],
    )
    with replacing(out, REPORT_FILE) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(page)
    return out


def _hardware(recordings: Iterable[Recording]) -> Section:
    latest = {entry.node: entry.facts for one in recordings for entry in one.of(NodeFacts)}
    rows = [[node, *(getattr(facts, name) for name in FACTS)] for node, facts in latest.items()]
    tables = parts.table(
        "What ran the workloads", ["Node", *FACTS.values()], rows, opened=len(rows) < 9
    )
    return Section("Nodes", [], tables)
