"""`harness publish` and `harness verify`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli.options import comma_separated
from harness.cli.output import emit, json_option, say, table, tell
from harness.core.errors import ConfigError, DataError, LabError

if TYPE_CHECKING:
    from harness.dataset.manifest import Baseline, Manifest
    from harness.dataset.store import Dataset
    from harness.publishing.deposit import Published

MAX_LISTED = 40
# A fit is a long iteration, which lets another processor's rounding grow to some per cent.
SCORE_TOLERANCE = 0.1

CommandFunction = Callable[..., None]


def _words(name: str, metavar: str, text: str) -> Callable[[CommandFunction], CommandFunction]:
    return click.option(name, multiple=True, callback=comma_separated, metavar=metavar, help=text)


@click.command()
@click.argument(
    "directories", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The deposit's folder. Its archive is DIR.zip.",
)
@click.option("--title", metavar="TEXT")
@click.option("--author", "authors", multiple=True, metavar='"FAMILY, GIVEN"', help="Repeatable.")
@click.option("--license", "--licence", metavar="SPDX", help="Such as CC-BY-4.0 or CC0-1.0.")
@click.option("--description", metavar="TEXT", help="What was measured, on what, and why.")
@click.option(
    "--about",
    "about_file",
    type=click.Path(path_type=Path),
    metavar="FILE.toml",
    help="Read these, ORCIDs, keywords, a version and a date from a file.",
)
@_words("--keep", "NAME", "Publish the text of this parameter or metric.")
@_words("--redact", "WORD", "Hide this word too, wherever it stands.")
@click.option("--csv", is_flag=True, help="Add the tables as CSV.")
@click.option("--allow-simulated", is_flag=True, help="Publish simulated data, named as such.")
@click.option("--model", metavar="NAME", help="The baseline. Default: as `harness train` chooses.")
@click.option("--target", metavar="COLUMN", help="Default: power_w; for variants, energy_j.")
@_words("--features", "A,B", "The baseline's features. Default: all that are safe.")
@click.option("--no-model", is_flag=True, help="Publish no model and no scores.")
@click.option("--zenodo", is_flag=True, help="Upload a draft, with the token in ZENODO_TOKEN.")
@click.option(
    "--zenodo-url",
    envvar="ZENODO_URL",
    default="https://zenodo.org",
    metavar="URL",
    help="Or ZENODO_URL. To practise: https://sandbox.zenodo.org.",
)
@json_option
def publish_command(
    directories: tuple[Path, ...],
    out: Path,
    about_file: Path | None,
    csv: bool,
    allow_simulated: bool,
    model: str | None,
    target: str | None,
    features: list[str],
    no_model: bool,
    zenodo: bool,
    zenodo_url: str,
    **answers: Any,
) -> None:
    """Merge result directories into a deposit: a folder and an archive that others can cite.

    Nodes get aliases, and addresses, accounts, paths and workloads' output stay behind.
    """
    from harness.publishing.about import read_about

    about = read_about(about_file, **answers)
    if no_model and (model or target or features):
        raise ConfigError("--no-model leaves no use for --model, --target or --features")
    server = None
    if zenodo:
        from harness.publishing.zenodo import configure

        server = configure(zenodo_url)
    if model:
        from harness.models.estimator import kind

        kind(model)  # a misspelling is refused before any work

    import msgspec

    from harness.publishing import seal, structure
    from harness.publishing.deposit import publish

    def train(dataset: Dataset, file: Path) -> Baseline | None:
        try:
            return _baseline(dataset, file, model, target, features or None)
        except DataError as error:
            reason = str(error).replace(str(dataset.path), "the deposit")
            if model or target or features:
                raise DataError(reason) from None
            tell(f"No model is published: {reason}")
            return None

    published = publish(
        directories,
        out,
        about,
        allow_simulated=allow_simulated,
        csv=csv,
        train=None if no_model else train,
    )
    folder = published.dataset.path
    document = _show(published) | {"sha256": seal.digest(folder / structure.SUMS)}
    if server:
        tell(f"Uploading to {server.url.host}")
        metadata = msgspec.json.decode((folder / structure.ZENODO).read_bytes())
        try:
            draft = server.upload(metadata, [published.archive, folder / structure.README])
        except LabError as error:
            raise LabError(f"{error}. The deposit is kept; the same command tries again") from None
        say(f"Draft:   {draft['url']} (not public: review and publish it there)")
        document["zenodo"] = draft
    emit(document)


def _baseline(
    dataset: Dataset,
    file: Path | None,
    model: str | None,
    target: str | None,
    features: list[str] | None,
) -> Baseline:
    from harness.dataset.manifest import Baseline, BaselineScore
    from harness.models.scoring.splits import split_title
    from harness.models.training import train

    if target is None and dataset.metadata.kind == "variants":
        target = "energy_j" if dataset.runs["energy_j"].notna().any() else "runtime_s"
    target = target or "power_w"
    card = train(dataset, file, model=model, target=target, features=features).card
    scores = [
        BaselineScore(
            model=score.model,
            split=score.split,
            held_out=split_title(score.split),
            rows=score.rows,
            mae=score.mae,
            mae_interval=score.mae_interval,
            mape_pct=score.mape_pct,
        )
        for score in card.scores
    ]
    doubts = [note for note in card.notes if note.startswith("WARNING")]
    return Baseline(
        model=model, target=target, features=features, unit=card.unit, scores=scores, notes=doubts
    )


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - MAX_LISTED} more (see --json)" * (len(names) > MAX_LISTED)
    return ", ".join(names[:MAX_LISTED]) + more


def _show(published: Published) -> dict[str, Any]:
    manifest, metadata = published.manifest, published.dataset.metadata
    say(f"{manifest.title}: {metadata.rows['samples']} samples ({manifest.origin})")
    for source, path in published.sources.items():
        aliases = [f"{name} = {alias}" for name, alias in published.aliases[source].items()]
        say(f"  {source} is {path}: {_listed(aliases)}")
    for warning in metadata.warnings:
        if warning.startswith("the sources differ"):
            say(f"WARNING: {warning}")
    if baseline := manifest.baseline:
        rows = ([s.held_out, s.model, s.mae, s.mape_pct] for s in baseline.scores)
        headers = ["scored on", "model", f"MAE {baseline.unit}", "MAPE %"]
        table(headers, rows, f"Baseline scores for {baseline.target}")
    say("\nThese names are now in the deposit. Read them; --redact WORD hides one.")
    for kind, names in published.names.items():
        if names:
            say(f"  {kind}: {_listed(names)}")
    if published.withheld:
        say(f"Values were withheld of: {_listed(published.withheld)}. --keep NAME publishes them.")
    if published.private_in_about:
        say("WARNING: your title, description or keywords name a host or an account.")
    if manifest.origin == "simulated":
        say("\nThe watts are SIMULATED, and the deposit says so throughout.")
    say(f"\nDeposit: {published.dataset.path}\nArchive: {published.archive}")
    return {
        "directory": published.dataset.path,
        "archive": published.archive,
        "title": manifest.title,
        "origin": manifest.origin,
        "rows": metadata.rows,
        "sources": published.sources,
        "aliases": published.aliases,
        "names": published.names,
        "withheld": published.withheld,
        "scores": baseline.scores if baseline else [],
    }


@click.command()
@click.argument("deposit", type=click.Path(path_type=Path))
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Keep the rebuilt tables here."
)
@click.option("--retrain", is_flag=True, help="Also fit the model again, and compare the scores.")
@json_option
def verify_command(deposit: Path, out: Path | None, retrain: bool) -> None:
    """Check DEPOSIT, a folder or its archive: its sums, its schema, and its tables.

    The tables are built again from the raw streams. The deposit is not changed.
    """
    from harness.core.files import result_directory
    from harness.publishing.verify import verify

    out = out and result_directory(out, "")
    verdict = verify(deposit, out, _check_model, _refit_model if retrain else None)
    passed = {
        "sums": f"all {verdict.files} files match their SHA-256 sums",
        "schema": "the tables have the columns, types and units that are declared",
        "tables": "the raw streams give the same tables" + (f", kept in {out}" if out else ""),
        "model": "the model is sound"
        + f", and a new fit scores within {SCORE_TOLERANCE:.0%} of it" * retrain,
    }
    for check in verdict.passed:
        say(f"ok      {passed[check]}")
    for problem in verdict.problems[:MAX_LISTED]:
        say(f"FAILED  {problem}")
    for difference in verdict.differences[:MAX_LISTED]:
        say(f"differs {difference}")
    for note in verdict.notes:
        say(note)
    manifest = verdict.manifest
    if count := len(verdict.problems):
        say(f"{deposit} is not as published ({count} problem{'s' * (count > 1)}); fetch it again.")
    elif manifest:
        say(
            f"Verified: {manifest.title} ({manifest.origin})\nSHA-256 of its sums: {verdict.sha256}"
        )
    about = {"title": manifest.title, "origin": manifest.origin} if manifest else {}
    keys = ("passed", "problems", "differences", "notes", "files", "sha256")
    found = {key: getattr(verdict, key) for key in keys}
    emit({"ok": not count, **about, **found})
    click.get_current_context().exit(1 if count else 0)


def _stated_scores(manifest: Manifest) -> dict[tuple[str, str], float]:
    stated = manifest.baseline
    return {(s.split, s.model): s.mae for s in stated.scores} if stated else {}


def _check_model(folder: Path, manifest: Manifest) -> Iterator[str]:
    from harness.models.model import load_model

    card = load_model(folder).card
    scores = {(s.split, s.model): s.mae for s in card.scores}
    if scores != _stated_scores(manifest) or card.origin != manifest.origin:
        yield "model.json does not have the scores and origin that deposit.json states"


def _refit_model(folder: Path, manifest: Manifest) -> Iterator[str]:
    from harness.dataset.store import load
    from harness.models.scoring.splits import split_title

    if stated := manifest.baseline:
        again = _baseline(load(folder), None, stated.model, stated.target, stated.features)
        found = {(s.split, s.model): s.mae for s in again.scores}
        for (split, model), mae in _stated_scores(manifest).items():
            own = found.get((split, model), math.nan)
            if not math.isclose(own, mae, rel_tol=SCORE_TOLERANCE, abs_tol=1e-9):
                yield f"{model} on {split_title(split)} has an MAE of {own:.4g}, and not {mae:.4g}"
