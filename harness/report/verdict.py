"""What the page opens with: how it went, the main figures, and what should worry the reader."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from harness.core.channel import Origin, weakest
from harness.core.journal import SessionEnd, SessionStart
from harness.core.recording import Recording
from harness.dataset.tables import Dataset
from harness.models.model import Card
from harness.report.estimates import held_out_on
from harness.report.parts import number, plural
from harness.report.power import Nodes, gaps_s
from harness.report.results import Results, Tuning
from harness.report.traces import Clock
from harness.report.variants import OUTCOMES

MAX_WORRIES = 300
MAX_WORRY = 600
GOOD_COVERAGE_PCT = 99
ORIGINS = {
    "measured": "by the lab's meters",
    "imported": "from another tool's logs",
    "simulated": "by emulated meters",
}


@dataclass(frozen=True)
class Tile:
    name: str
    value: str
    detail: str = ""


@dataclass
class Verdict:
    title: str
    origin: Origin
    about: list[str] = field(default_factory=list)
    headline: str = ""
    failed: bool = False
    tiles: list[Tile] = field(default_factory=list)
    worries: list[str] = field(default_factory=list)

    @property
    def level(self) -> str:
        return "bad" if self.failed else "doubt" if self.worries else "good"


def judge(results: Results, nodes: Nodes, clock: Clock | None) -> Verdict:
    dataset, tuning = results.dataset, results.tuning
    sources = [source for source in (tuning, dataset and dataset.metadata) if source]
    verdict = Verdict(sources[0].title, weakest(source.origin for source in sources))
    if results.recording:
        _ending(verdict, results.recording)
    if dataset:
        _data(verdict, dataset, nodes, clock)
    if tuning:
        _tuning(verdict, tuning)
    metered = not dataset or any(channel.target for channel in dataset.metadata.channels)
    detail = ORIGINS[verdict.origin] if metered else "with no meter"
    verdict.tiles.append(Tile("Data", verdict.origin.capitalize(), detail))
    if results.card:
        _model(verdict, results.card)
    worries = list(dict.fromkeys(verdict.worries + results.unread))
    if (more := len(worries) - MAX_WORRIES) > 0:
        worries[MAX_WORRIES:] = [f"And {more:,} more."]
    verdict.worries = [text[:MAX_WORRY] + "…" * (len(text) > MAX_WORRY) for text in worries]
    return verdict


def duration(seconds: float) -> str:
    for unit, length_s, from_s in (("days", 86400, 172800), ("h", 3600, 7200), ("min", 60, 120)):
        if seconds >= from_s:
            return f"{number(seconds / length_s)} {unit}"
    return f"{number(seconds)} s"


def _percent(share: float) -> str:
    """Round down, so that only a whole is 100%."""
    return f"{np.floor(round(1000 * share, 6)) / 10:g}%"


def _ending(verdict: Verdict, recording: Recording) -> None:
    marks = [entry for entry in recording.entries if isinstance(entry, SessionStart | SessionEnd)]
    kind = recording.header.kind
    if not marks or kind == "import":
        return
    if isinstance(last := marks[-1], SessionStart):
        verdict.worries.append("The recording has no end: it is still going, or it was killed.")
    elif last.status == "failed" or (last.status == "interrupted" and kind != "record"):
        how = "stopped on an error" if last.status == "failed" else "was interrupted"
        remedy = "; `harness resume` does the rest" * (kind != "tune")
        verdict.worries.append(f"It {how} before it was finished{remedy}.")


def _data(verdict: Verdict, dataset: Dataset, nodes: Nodes, clock: Clock | None) -> None:
    metadata = dataset.metadata
    names = {channel.node for channel in metadata.channels}
    verdict.about.append(plural(len(names), "node"))
    if clock:
        verdict.about += filter(None, [clock.started(), duration(clock.end_s - clock.start_s)])
    if metadata.rows.get("runs"):
        _runs(verdict, dataset.runs)
    else:
        length = f" over {duration(clock.end_s - clock.start_s)}" if clock else ""
        verdict.headline = f"{plural(metadata.rows.get('samples', 0), 'sample')}{length}"
        _recording(verdict, dataset, nodes, clock)
    targets = [found for found in metadata.alignment if found.target]
    if not targets:
        verdict.worries.append("No meter gave a node's power, so there is no energy.")
    elif metadata.rows.get("runs"):
        verdict.worries += [
            f"The lag of {found.node}/{found.channel} was not fitted ({found.note}), so its "
            "readings are taken as stamped."
            for found in targets
            if found.method == "declared"
        ][:3]
    verdict.worries += metadata.warnings


def _runs(verdict: Verdict, runs: pd.DataFrame) -> None:
    """A run passes only if it does on all of its nodes."""
    key = [name for name in ("source", "index") if name in runs]
    total, bad = len(runs.drop_duplicates(key)), runs[runs["status"] != "ok"].drop_duplicates(key)
    warmups = len(runs[runs["warmup"]].drop_duplicates(key))
    verdict.failed = not bad.empty
    if verdict.failed:
        verdict.headline = f"{len(bad):,} of {plural(total, 'run')} did not pass"
    else:
        verdict.headline = f"All {total:,} runs passed" if total > 1 else "The run passed"
    detail = plural(runs["workload"].nunique(), "workload")
    detail += f", {plural(warmups, 'warm-up')}" * bool(warmups)
    verdict.tiles.append(Tile("Runs passed", f"{total - len(bad):,} of {total:,}", detail))
    if (
        len(covered := runs.dropna(subset=["coverage", "duration_s"]))
        and covered["duration_s"].any()
    ):
        share = np.average(covered["coverage"], weights=covered["duration_s"])
        least = f"of the runs' time; the least is {_percent(covered['coverage'].min())}"
        verdict.tiles.append(Tile("Meter coverage", _percent(share), least))
    doubted = runs[runs["suspect"] & (runs["status"] == "ok")].drop_duplicates(key)
    for row in pd.concat([bad, doubted]).head(MAX_WORRIES + 1).to_dict("records"):
        which = "warm-up" if row["warmup"] else f"run {row['run']}"
        what = "suspect" if row["status"] == "ok" else row["status"].replace("_", " ")
        why = f" ({row['message']})" * bool(row["message"])
        verdict.worries.append(f"{row['workload']}, {which}, on {row['node']}: {what}{why}")


def _recording(verdict: Verdict, dataset: Dataset, nodes: Nodes, clock: Clock | None) -> None:
    targets = [power for powers in nodes.values() for power in powers if power.target]
    if not targets or clock is None:
        return
    missing_s = np.array([gaps_s(power, clock.end_s)[1] for power in targets])
    lengths_s = np.array(
        [(clock.end_s if p.down else p.line.time_s[-1]) - p.line.time_s[0] for p in targets]
    )
    share = 1 - missing_s.sum() / max(lengths_s.sum(), 1e-9)
    gaps = sum(len(gaps_s(power, clock.end_s)[0]) for power in targets)
    detail = f"{duration(missing_s.sum())} missing, over all meters" if gaps else "no gaps"
    verdict.tiles.append(Tile("Meter coverage", _percent(share), detail))
    if 100 * share < GOOD_COVERAGE_PCT:
        verdict.worries.append(f"The meters' readings cover only {_percent(share)} of the time.")
    means_w = [c.mean for c in dataset.metadata.channels if c.target and c.unit == "W" and c.mean]
    metered = sum(any(power.target for power in powers) for powers in nodes.values())
    if len(means_w) == len(targets):
        mean_w = f"{number(sum(means_w) / metered)} W"
        verdict.tiles.append(Tile("Mean reading", mean_w, "a node" * (metered > 1)))


def _tuning(verdict: Verdict, tuning: Tuning) -> None:
    best, baseline, objective = tuning.best, tuning.baseline, tuning.objective
    quantity, unit = OUTCOMES.get(objective, (objective, ""))
    failed = sum(row.get("status", "ok") != "ok" for row in tuning.history)
    tiles = [Tile("Measurements", f"{len(tuning.history):,}", f"{failed:,} failed")]
    limits = [f"at most {tuning.power_cap_w:g} W"] if tuning.power_cap_w is not None else []
    if tuning.slowdown_pct is not None:
        limits.append(f"at most {tuning.slowdown_pct:g}% slower than the fastest")
    verdict.about[:0] = [f"tuned for the least {quantity.lower()}", *limits]
    verdict.failed = best is None
    if best is None:
        verdict.headline = "The search found no winner"
    else:
        value = f"{number(best[objective])} {unit}"
        verdict.headline = f"The winner's {quantity.lower()} is {value}"
        tiles += [
            Tile(f"Winner's {name.lower()}", f"{number(best[key])} {its_unit}")
            for key, (name, its_unit) in OUTCOMES.items()
            if best.get(key) is not None and key != objective
        ]
        if baseline and baseline.get(objective):
            share = f"{best[objective] / baseline[objective]:.0%}"
            tiles.append(Tile(quantity, share, "of the untransformed source's"))
            if baseline[objective] <= best[objective]:
                verdict.worries.append("No variant beat the untransformed source.")
    verdict.tiles = tiles + [tile for tile in verdict.tiles if tile.name == "Meter coverage"]
    verdict.worries += tuning.notes


def _model(verdict: Verdict, card: Card) -> None:
    verdict.worries += [
        f"The model: {note.removeprefix('WARNING: ')}" for note in card.notes if "WARNING" in note
    ]
    own = next((score for score in card.scores if score.model == card.model), None)
    # An error on simulated watts is no accuracy, so it is never a headline.
    if own and card.origin != "simulated":
        relative = card.headline != "mae" and own.mape_pct is not None
        value = f"{number(own.mape_pct or 0)}%" if relative else f"{number(own.mae)} {card.unit}"
        detail = f"{'MAPE' if relative else 'MAE'} on {held_out_on(own.split)}"
        verdict.tiles.append(Tile("Model error", value, detail))
