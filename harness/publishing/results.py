"""What publishing and verifying return, and how each is shown."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import msgspec

from harness.core.channel import Origin
from harness.core.formatting import plural
from harness.core.notes import Note
from harness.core.remedies import command, in_full, option
from harness.core.summary import Block, Brief, Detail, Items, Summarised, Table, next_step
from harness.dataset.manifest import BaselineScore, Manifest
from harness.dataset.store import Dataset
from harness.publishing.baseline import SCORE_TOLERANCE

MAX_NAMES_WIDTH = 150


class ZenodoDraft(msgspec.Struct, frozen=True):
    """An upload that only its owner sees."""

    id: int
    url: str


class PublishedDocument(msgspec.Struct, kw_only=True, omit_defaults=True):
    directory: Path
    archive: Path
    title: str
    origin: Origin
    rows: dict[str, int]
    sources: dict[str, Path]
    aliases: dict[str, dict[str, str]]
    names: dict[str, list[str]]
    withheld: list[str]
    scores: list[BaselineScore]
    sha256: str
    zenodo: ZenodoDraft | None = None


@dataclass(frozen=True, kw_only=True)
class Published(Summarised):
    """A deposit that has been written, and what its author should review."""

    directory: Path
    archive: Path
    dataset: Dataset
    manifest: Manifest
    sha256: str
    """Of the file of sums, and so of the whole deposit."""
    sources: dict[str, Path]
    aliases: dict[str, dict[str, str]]
    """For each source, its nodes' real names and their aliases. The deposit does not hold them."""
    names: dict[str, list[str]]
    """By kind, the names that the user chose and that are now public."""
    withheld: list[str]
    """The parameters and metrics that have stand-ins."""
    notes: list[Note]
    zenodo: ZenodoDraft | None = None

    def summary(self) -> Iterator[Block]:
        manifest, samples = self.manifest, self.dataset.metadata.rows["samples"]
        yield f"{manifest.title}: {samples} samples ({manifest.origin})"
        sources = []
        for source, path in self.sources.items():
            aliases = [f"{name}={alias}" for name, alias in self.aliases[source].items()]
            sources.append(f"  {source} is {path}: {', '.join(aliases)}".removesuffix(": "))
        yield Items("source", sources)
        if baseline := manifest.baseline:
            rows = [[s.held_out, s.model, s.mae, s.mape_pct] for s in baseline.scores]
            headers = ["scored on", "model", f"MAE {baseline.unit}", "MAPE %"]
            yield Detail(Table(f"Baseline scores for {baseline.target}", headers, rows))
        redact, keep = option("redact", "WORD"), option("keep", "NAME")
        yield f"\nThese names are now in the deposit. Read them; {redact} hides one."
        for kind, names in self.names.items():
            if names:
                yield Detail(f"  {kind}: {', '.join(names)}")
                yield Brief(f"  {kind}: {_first_names(names)}")
        if self.withheld:
            yield f"Values were withheld of: {', '.join(self.withheld)}. {keep} publishes them."
        yield from self.notes
        if manifest.origin == "simulated":
            yield "\nThe watts are SIMULATED, and the deposit says so throughout."
        yield f"\nDeposit: {self.directory}\nArchive: {self.archive}"
        if self.zenodo:
            yield f"Draft:   {self.zenodo.url} (not public: review and publish it there)"
        yield Brief(next_step(f"{command('verify', self.archive)} checks it, as a reader would."))

    def document(self) -> PublishedDocument:
        manifest = self.manifest
        return PublishedDocument(
            directory=self.directory,
            archive=self.archive,
            title=manifest.title,
            origin=manifest.origin,
            rows=self.dataset.metadata.rows,
            sources=self.sources,
            aliases=self.aliases,
            names=self.names,
            withheld=self.withheld,
            scores=manifest.baseline.scores if manifest.baseline else [],
            sha256=self.sha256,
            zenodo=self.zenodo,
        )


def _first_names(names: list[str]) -> str:
    widths = accumulate(len(name) + 2 for name in names)
    count = max(1, sum(width <= MAX_NAMES_WIDTH for width in widths))
    more = f"  and {len(names) - count:,} more (see {in_full()})" if names[count:] else ""
    return "  ".join(names[:count]) + more


class VerificationDocument(msgspec.Struct, kw_only=True, omit_defaults=True):
    ok: bool
    title: str | None = None
    origin: Origin | None = None
    """Both are left out if the sums do not hold, since nothing more is then read."""
    passed: list[str]
    problems: list[str]
    differences: list[str]
    notes: list[str]
    files: int
    sha256: str | None


@dataclass
class Verification(Summarised):
    """What checking a deposit found."""

    deposit: Path
    out: Path | None = None
    """Where the rebuilt tables are kept."""
    retrain: bool = False
    problems: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    """What this release computes otherwise than the one that wrote the deposit. Not damage."""
    notes: list[Note] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    """Of `sums`, `schema`, `tables` and `model`. One that fails ends the checking."""
    files: int = 0
    manifest: Manifest | None = None
    sha256: str | None = None
    """Of the file of sums, and so of the whole deposit."""

    @property
    def ok(self) -> bool:
        """Whether the deposit is as it was published."""
        return not self.problems

    def summary(self) -> Iterator[Block]:
        passed = {
            "sums": f"all {self.files} files match their SHA-256 sums",
            "schema": "the tables have the columns, types and units that are declared",
            "tables": "the raw streams give the same tables",
            "model": "the model is sound",
        }
        if self.out:
            passed["tables"] += f", kept in {self.out}"
        if self.retrain:
            passed["model"] += f", and a new fit scores within {SCORE_TOLERANCE:.0%} of it"
        yield from (f"ok      {passed[check]}" for check in self.passed)
        yield Items("problem", [f"FAILED  {problem}" for problem in self.problems])
        yield Items("difference", [f"differs {difference}" for difference in self.differences])
        yield from (note.text for note in self.notes)
        if self.problems:
            count = plural(len(self.problems), "problem")
            yield f"{self.deposit} is not as published ({count}); fetch it again."
        elif self.manifest:
            yield f"Verified: {self.manifest.title} ({self.manifest.origin})"
            yield f"SHA-256 of its sums: {self.sha256}"

    def document(self) -> VerificationDocument:
        return VerificationDocument(
            ok=self.ok,
            title=self.manifest.title if self.manifest else None,
            origin=self.manifest.origin if self.manifest else None,
            passed=self.passed,
            problems=self.problems,
            differences=self.differences,
            notes=[note.text for note in self.notes],
            files=self.files,
            sha256=self.sha256,
        )
