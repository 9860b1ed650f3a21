"""The top of the page, around its answer: what it is of, how it went, and the notes."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from harness.core.channel import Origin, weakest
from harness.core.formatting import duration, plural
from harness.core.journal import SessionEnd, SessionStart
from harness.core.notes import Note, free_text
from harness.core.recording import Recording
from harness.dataset.metadata import TABLE
from harness.dataset.store import Dataset
from harness.models.model import Card
from harness.models.scoring.splits import split_title
from harness.report.nodes import gap_notes
from harness.report.outages import in_words
from harness.report.parts import rounded
from harness.report.power import RecordingView
from harness.report.results import Results
from harness.report.variants import OUTCOMES
from harness.tuning.tuning import TuningFile

MAX_NOTES = 300
MAX_NOTE_LENGTH = 600
MAX_SCORES = 2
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
class Headline:
    title: str
    origin: Origin
    about: list[str] = field(default_factory=list)
    status: str = ""
    failed: bool = False
    tiles: list[Tile] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def texts(self) -> list[str]:
        """The notes as the page shows them: each once, and none too long."""
        texts = list(dict.fromkeys(in_words(note.text) for note in self.notes))
        if (more := len(texts) - MAX_NOTES) > 0:
            texts[MAX_NOTES:] = [f"And {more:,} more."]
        return [f"{t[:MAX_NOTE_LENGTH]}…" if len(t) > MAX_NOTE_LENGTH else t for t in texts]

    @property
    def level(self) -> str:
        return "bad" if self.failed else "doubt" if self.notes else "good"


def headline_of(results: Results, timelines: list[RecordingView]) -> Headline:
    """Return the top of the page."""
    dataset, tuning = results.dataset, results.tuning
    sources = [source for source in (tuning, dataset and dataset.metadata) if source]
    headline = Headline(sources[0].title, weakest(source.origin for source in sources))
    for source, recording in results.recordings.items():
        if note := _how_it_ended(recording):
            named = Note("of_one_recording", {"source": source, "note": note})
            headline.notes.append(named if source else note)
    if dataset and dataset.metadata.kind == TABLE:
        headline.about.append("a plain table")
        headline.status = plural(dataset.metadata.rows["samples"], "row")
        headline.notes += [Note("table_not_judged"), *dataset.notes]
    elif dataset:
        _data(headline, dataset, timelines)
    if tuning:
        _tuning(headline, tuning)
    channels = dataset.metadata.channels if dataset else []
    metered = not channels or any(channel.target for channel in channels)
    detail = ORIGINS[headline.origin] if metered else "with no meter"
    headline.tiles.append(Tile("Data", headline.origin.capitalize(), detail))
    if results.card:
        _model(headline, results.card)
    headline.notes += results.unread
    return headline


def joint_headline(headlines: dict[str, Headline]) -> Headline:
    """Return the top of a page that compares these campaigns."""
    return Headline(
        title=", ".join(headlines),
        origin=weakest(own.origin for own in headlines.values()),
        about=[f"{plural(len(headlines), 'campaign')} compared"],
        status=" ".join(f"{name}: {own.status}." for name, own in headlines.items()),
        failed=any(own.failed for own in headlines.values()),
        tiles=[
            Tile(name, own.origin.capitalize(), " · ".join([own.title, *own.about]))
            for name, own in headlines.items()
        ],
        notes=[
            Note("of_one_recording", {"source": name, "note": note})
            for name, own in headlines.items()
            for note in own.notes
        ],
    )


def _percent(share: float) -> str:
    """Round down, so that only a whole is 100%."""
    return f"{np.floor(round(1000 * share, 6)) / 10:g}%"


def _how_it_ended(recording: Recording) -> Note | None:
    marks = [entry for entry in recording.entries if isinstance(entry, SessionStart | SessionEnd)]
    kind = recording.header.kind
    if not marks or kind == "import":
        return None
    if isinstance(last := marks[-1], SessionStart):
        return Note("recording_has_no_end")
    if last.status == "done" or (last.status == "interrupted" and kind == "record"):
        return None
    how = Note("ended_by_error" if last.status == "failed" else "ended_by_interruption")
    return Note("ended_early" if kind == "tune" else "ended_early_resumable", {"how": how})


def _data(headline: Headline, dataset: Dataset, timelines: list[RecordingView]) -> None:
    metadata = dataset.metadata
    names = {channel.node for channel in metadata.channels}
    headline.about.append(plural(len(names), "node"))
    length = duration(sum(timeline.clock.length_s for timeline in timelines))
    if timelines:
        first = min((timeline.clock for timeline in timelines), key=lambda clock: clock.start_s)
        merged = f" in {len(timelines)} recordings" if len(timelines) > 1 else ""
        headline.about += filter(None, [first.started(), length + merged])
    if metadata.rows.get("runs"):
        _runs(headline, dataset.runs)
    else:
        headline.status = plural(metadata.rows.get("samples", 0), "sample")
        if timelines:
            headline.status += f" over {length}"
        _recording(headline, timelines)
    targets = [found for found in metadata.alignment if found.target]
    if not targets:
        headline.notes.append(Note("nothing_metered"))
    elif metadata.rows.get("runs"):
        headline.notes += [
            Note("lag_not_fitted", {"channel": found.key, "why": found.note})
            for found in targets
            if found.method == "declared" and found.uncertainty_s is None
        ][:3]
    headline.notes += [note for timeline in timelines for note in gap_notes(timeline)]
    # Those name a gap's node and time, where the dataset's own note names only its meter.
    headline.notes += [n for n in dataset.notes if n.code != "stream_had_gaps" or not timelines]


def _runs(headline: Headline, runs: pd.DataFrame) -> None:
    """A run passes only if it does on all of its nodes."""
    key = [name for name in ("source", "index") if name in runs]
    total, bad = len(runs.drop_duplicates(key)), runs[runs["status"] != "ok"].drop_duplicates(key)
    warmups = len(runs[runs["warmup"]].drop_duplicates(key))
    headline.failed = not bad.empty
    if total == 1:
        headline.status = "The run did not pass" if headline.failed else "The run passed"
    elif headline.failed:
        headline.status = f"{len(bad):,} of {total:,} runs did not pass"
    else:
        headline.status = f"All {total:,} runs passed"
    detail = plural(runs["workload"].nunique(), "workload")
    if warmups:
        detail += f", {plural(warmups, 'warm-up')}"
    headline.tiles.append(Tile("Runs passed", f"{total - len(bad):,} of {total:,}", detail))
    if (
        len(covered := runs.dropna(subset=["coverage", "duration_s"]))
        and covered["duration_s"].any()
    ):
        share = np.average(covered["coverage"], weights=covered["duration_s"])
        least = f"of the runs' time; the least is {_percent(covered['coverage'].min())}"
        least = least if share < 1 else "of the runs' time"
        headline.tiles.append(Tile("Meter coverage", _percent(share), least))
    doubted = runs[runs["suspect"] & (runs["status"] == "ok")].drop_duplicates(key)
    for row in pd.concat([bad, doubted]).head(MAX_NOTES + 1).to_dict("records"):
        which = "warm-up" if row["warmup"] else f"run {row['run']}"
        what = "suspect" if row["status"] == "ok" else row["status"].replace("_", " ")
        if row["message"]:
            what += f" ({row['message']})"
        fields = {"workload": row["workload"], "run": which, "status": what}
        headline.notes.append(Note("run_not_sound", fields, node=row["node"]))


def _recording(headline: Headline, timelines: list[RecordingView]) -> None:
    totals = [total for timeline in timelines for total in timeline.totals.values()]
    if not totals:
        return
    missing_s = sum(total.missing_s for total in totals)
    share = 1 - missing_s / max(missing_s + sum(total.metered_s for total in totals), 1e-9)
    detail = f"{duration(missing_s)} missing, over all nodes" if missing_s else "no gaps"
    headline.tiles.append(Tile("Meter coverage", _percent(share), detail))
    if 100 * share < GOOD_COVERAGE_PCT:
        headline.notes.append(Note("low_meter_coverage", {"share": _percent(share)}))


def _tuning(headline: Headline, tuning: TuningFile) -> None:
    best, baseline, objective = tuning.best, tuning.baseline, tuning.objective
    failed = sum(row["status"] != "ok" for row in tuning.history)
    headline.status = f"{plural(len(tuning.history), 'measurement')}, of which {failed:,} failed"
    limits = [f"at most {tuning.power_cap_w:g} W"] if tuning.power_cap_w is not None else []
    if tuning.slowdown_pct is not None:
        limits.append(f"at most {tuning.slowdown_pct:g}% slower than the fastest")
    quantity = OUTCOMES.get(objective, (objective,))[0]
    headline.about[:0] = [f"tuned for the least {quantity.lower()}", *limits]
    headline.failed = best is None
    if best and baseline and baseline.get(objective) and baseline[objective] <= best[objective]:
        headline.notes.append(Note("baseline_not_beaten"))
    headline.tiles = [tile for tile in headline.tiles if tile.name == "Meter coverage"]
    headline.notes += [free_text(text) for text in tuning.notes]


def _model(headline: Headline, card: Card) -> None:
    headline.notes += card.warnings
    if card.origin == "simulated":  # an error on such watts is no accuracy
        return
    for own in [score for score in card.scores if score.model == card.model][:MAX_SCORES]:
        relative = card.headline != "mae" and own.mape_pct is not None
        value = f"{rounded(own.mape_pct or 0)}%" if relative else f"{rounded(own.mae)} {card.unit}"
        name = f"Model's error ({'MAPE' if relative else 'MAE'})"
        headline.tiles.append(Tile(name, value, f"on {split_title(own.split)}"))
