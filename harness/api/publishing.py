"""Publishing result directories as a deposit, and verifying one."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.api.arguments import name_list, one_name
from harness.api.paths import PathName, as_path, as_paths
from harness.core.config import convert
from harness.core.errors import ConfigError
from harness.core.files import file_errors, result_directory
from harness.core.notes import Note
from harness.core.progress import OnProgress, announce
from harness.core.remedies import option
from harness.dataset.metadata import DIRECTORY
from harness.publishing.about import read_about
from harness.publishing.baseline import BaselineChoice
from harness.publishing.deposit import write_deposit
from harness.publishing.results import Published, Verification
from harness.publishing.verify import check_deposit

ZENODO_URL = "https://zenodo.org"


@file_errors()
def publish(
    directories: PathName | Sequence[PathName],
    *,
    out: PathName,
    title: str | None = None,
    authors: str | Sequence[str | Mapping[str, str]] = (),
    license: str | None = None,
    description: str | None = None,
    about: PathName | None = None,
    keep: str | Sequence[str] = (),
    redact: str | Sequence[str] = (),
    csv: bool = False,
    allow_simulated: bool = False,
    model: str | None = None,
    target: str | None = None,
    features: str | Sequence[str] = (),
    no_model: bool = False,
    zenodo: bool = False,
    zenodo_url: str | None = None,
    progress: OnProgress | None = None,
) -> Published:
    """Merge result directories, or plain tables, into the folder `out` and an archive beside it.

    Nodes get aliases, and addresses, accounts, paths and workloads' output stay behind. An author
    is `"Family, Given"`, or a mapping with `name`, `affiliation` and `orcid`.
    """
    if not (paths := as_paths(directories, "directories")):
        raise ConfigError("there is nothing to publish", "give a result directory or a table")
    folder = as_path(out, "out")
    # Text such as "no" is true, and these two must not be given by mistake.
    allow_simulated = convert(allow_simulated, bool, option("allow-simulated"))
    zenodo = convert(zenodo, bool, option("zenodo"))
    described = read_about(
        None if about is None else as_path(about, "about"),
        title=title,
        authors=[authors] if isinstance(authors, str) else authors,
        license=license,
        description=description,
        keep=name_list(keep, "keep"),
        redact=name_list(redact, "redact"),
    )
    choice = _baseline_choice(model, target, name_list(features, "features"))
    if no_model and choice != BaselineChoice():
        unused = f"{option('model')}, {option('target')} or {option('features')}"
        raise ConfigError(f"{option('no-model', True)} leaves no use for {unused}")
    server = None
    if zenodo:
        from harness.publishing.zenodo import configure

        url = zenodo_url or os.environ.get("ZENODO_URL") or ZENODO_URL
        server = configure(one_name(url, "zenodo-url"))
    published = write_deposit(
        paths,
        folder,
        described,
        allow_simulated=allow_simulated,
        csv=csv,
        baseline=None if no_model else choice,
        progress=progress,
    )
    if server is None:
        return published
    announce(progress, Note("uploading", {"host": server.url.host}, level="info"))
    return replace(published, zenodo=server.upload_deposit(published))


@file_errors()
def verify(
    deposit: PathName,
    *,
    out: PathName | None = None,
    retrain: bool = False,
    progress: OnProgress | None = None,
) -> Verification:
    """Check a deposit's folder or archive: its sums, its schema, its tables and its model.

    Damage is not an error: see the result's `ok` and `problems`. `out` keeps the rebuilt tables.
    """
    kept = None if out is None else result_directory(as_path(out, "out"), "")
    try:
        return check_deposit(as_path(deposit, "deposit"), kept, retrain=retrain, progress=progress)
    except BaseException:
        if kept:  # half a table must not pass for one
            shutil.rmtree(kept / DIRECTORY, ignore_errors=True)
        raise


def _baseline_choice(model: str | None, target: str | None, features: list[str]) -> BaselineChoice:
    if model:
        from harness.models.estimator import kind

        kind(one_name(model, "model"))  # a misspelling is refused before any work
    target = one_name(target, "target") if target else None
    return BaselineChoice(model or None, target, features or None)
