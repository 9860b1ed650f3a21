"""The files of a deposit."""

import hashlib
from functools import cache
from pathlib import Path

import msgspec

from harness.core.files import PACKAGE, to_json

SUMS = "SHA256SUMS"
README = "README.md"
DATAPACKAGE = "datapackage.json"
CROISSANT = "croissant.json"
CITATION = "CITATION.cff"
ZENODO = "zenodo.json"
MODEL = "model.json"


@cache
def code_sha256() -> str:
    """Return the digest of the code that turns recordings into tables and scores."""
    total = hashlib.sha256()
    for package in ("core", "dataset", "models", "publishing", "tables"):
        for file in sorted((PACKAGE / package).rglob("*")):
            if file.suffix in (".py", ".toml"):  # the notes' wording is in the tables too
                total.update(file.read_bytes())
    return total.hexdigest()


def write_json(file: Path, document: object) -> None:
    """Write a document as indented JSON."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(msgspec.json.format(to_json(document), indent=1) + b"\n")
