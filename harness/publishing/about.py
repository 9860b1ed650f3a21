"""What only the user can say of a deposit: its title, authors, licence and background."""

import datetime
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from harness.core.config import Record, convert, read_toml
from harness.core.errors import ConfigError, suggest
from harness.core.lab import Name
from harness.core.remedies import option

# SPDX identifiers, which the Citation File Format requires. Zenodo takes them in lower case.
LICENSES = (
    *("CC0-1.0", "CC-BY-4.0", "CC-BY-SA-4.0", "CC-BY-NC-4.0", "CC-BY-NC-SA-4.0", "CC-BY-ND-4.0"),
    *("CC-BY-NC-ND-4.0", "CC-BY-3.0", "CC-BY-SA-3.0", "ODbL-1.0", "ODC-By-1.0", "PDDL-1.0"),
    *("CDLA-Permissive-1.0", "CDLA-Sharing-1.0", "etalab-2.0", "OGL-UK-3.0", "EUPL-1.2", "MIT"),
    *("Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "MPL-2.0", "GPL-3.0-only", "GPL-3.0-or-later"),
)
OneLine = Annotated[str, msgspec.Meta(max_length=500)]
Prose = Annotated[str, msgspec.Meta(max_length=20_000)]


class Author(Record, frozen=True, kw_only=True, omit_defaults=True):
    name: OneLine
    """`Family, Given` for a person. A name without a comma is cited as it stands."""
    affiliation: OneLine = ""
    orcid: str = ""

    @property
    def parts(self) -> tuple[str, str]:
        """The family name and the given names."""
        family, _, given = self.name.partition(",")
        return family.strip(), given.strip()


class About(Record, frozen=True, kw_only=True):
    """The answers of `--about`, and of the options that stand in for it."""

    title: OneLine = ""
    authors: list[OneLine | Author] = []
    license: str = ""
    description: Prose = ""
    hardware: Prose = ""
    meter: Prose = ""
    source: Prose = ""
    """What was measured, with what, and where the data first appeared. No import can know these."""
    columns: dict[str, OneLine] = {}
    """The meanings of columns, by their published names."""
    version: OneLine = ""
    date: datetime.date | None = None
    keywords: list[OneLine] = []
    keep: list[str] = []
    """Parameters and metrics whose text is published, though no bundled workload declares it."""
    redact: list[str] = []
    """More words that must not appear."""
    aliases: dict[str, Name] = {}
    """A node's published name, to keep it from one deposit to the next."""

    @property
    def people(self) -> list[Author]:
        """The authors, each as a record."""
        return [Author(name=a) if isinstance(a, str) else a for a in self.authors]

    @property
    def texts(self) -> list[str]:
        """What the user says of the data, which is published word for word."""
        prose = [self.title, self.description, self.hardware, self.meter, self.source]
        return [*prose, *self.keywords, *self.columns.values()]

    @property
    def license_url(self) -> str:
        return f"https://spdx.org/licenses/{self.license}.html"


def read_about(
    file: Path | None, keep: Sequence[str] = (), redact: Sequence[str] = (), **given: object
) -> About:
    """Return the file's answers, with `given` ones in their place. Word lists add up."""
    stated = convert(read_toml(file), About, str(file)) if file else About()
    document = msgspec.to_builtins(stated)
    given |= {"keep": [*stated.keep, *keep], "redact": [*stated.redact, *redact]}
    document |= {key: value for key, value in given.items() if value}
    about = convert(document, About, "the deposit's description")
    people = [_checked(author) for author in about.people if author.name.strip(" ,")]
    answers = {"title": about.title.strip(), "author": people, "license": about.license}
    if missing := [option(name) for name, answer in answers.items() if not answer]:
        raise ConfigError(
            f"give {' and '.join(missing)}, or a file with {option('about')}",
            "harness never invents them",
        )
    return msgspec.structs.replace(
        about,
        title=_one_line(about.title),
        authors=list(dict.fromkeys(people)),
        license=_license(about.license),
        keywords=[word for word in dict.fromkeys(map(_one_line, about.keywords)) if word],
    )


def _one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def _license(text: str) -> str:
    known = {name.lower(): name for name in LICENSES}
    if (found := known.get("-".join(text.lower().split()))) is None:
        remedy = suggest(text.upper(), LICENSES)
        raise ConfigError(f"the licence {text!r} is not a known SPDX identifier", remedy)
    return found


def _checked(author: Author) -> Author:
    orcid = author.orcid.strip().upper().rpartition("/")[2]
    if orcid and not _is_orcid(orcid):
        raise ConfigError(
            f"{author.name}: {author.orcid!r} is not an ORCID, such as 0000-0002-1825-0097",
            "copy it again",
        )
    name, affiliation = _one_line(author.name).strip(" ,"), _one_line(author.affiliation)
    return Author(name=name, affiliation=affiliation, orcid=orcid)


def _is_orcid(text: str) -> bool:
    """The last character checks the others (ISO 7064, MOD 11-2)."""
    if not re.fullmatch(r"([0-9]{4}-){3}[0-9]{3}[0-9X]", text):
        return False
    digits = (10 if c == "X" else int(c) for c in reversed(text.replace("-", "")))
    return sum(digit << place for place, digit in enumerate(digits)) % 11 == 1
