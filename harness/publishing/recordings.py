"""The result directories that are to be published."""

from collections.abc import Sequence
from pathlib import Path

from harness.core.errors import ConfigError, DataError
from harness.core.journal import SessionStart
from harness.core.notes import Note
from harness.core.recording import JOURNAL, Recording, read_recording
from harness.dataset.build import stored_options
from harness.dataset.manifest import MANIFEST
from harness.dataset.options import Options
from harness.publishing import seal
from harness.publishing.about import About
from harness.publishing.aliases import assign_aliases, machines_of
from harness.publishing.privacy import Censor, private_words
from harness.publishing.sanitise import Sanitiser


class GivenRecordings:
    """Recordings, each under its name in the deposit, and what of them stays private."""

    def __init__(self, directories: Sequence[Path], about: About) -> None:
        self._recordings = found = _named(directories)
        self.paths = {source: recording.path for source, recording in found.items()}
        self.origins = {source: recording.origin() for source, recording in found.items()}
        self.notes: list[Note] = []
        aliases = assign_aliases(machines_of(list(found.values())), about.aliases)
        self.aliases = dict(zip(found, aliases, strict=True))
        private = (word for one in found.values() for word in private_words(one, about.keep))
        self.censor = Censor(private, aliases, keep=about.keep, redact=about.redact)

    def write_public(self, source: str, folder: Path) -> Options:
        """Write a source's public copy, and return the options that its tables are built with."""
        recording = self._recordings[source]
        sanitiser = Sanitiser(recording, source, self.aliases[source], self.censor)
        sanitiser.write(folder)
        return sanitiser.options(stored_options(recording.path))


def _named(directories: Sequence[Path]) -> dict[str, Recording]:
    """Name the sources in the order of their recording, whatever the order that they come in."""
    found: dict[tuple[int, str], Recording] = {}
    for path in directories:
        if (path / MANIFEST).is_file():
            raise DataError(f"{path} is a deposit already", "give the result directories behind it")
        recording = read_recording(path)
        if not recording.channels():
            raise DataError(f"{path} holds no readings", "leave it out")
        sessions = recording.of(SessionStart)
        key = (sessions[0].t_ns, "") if sessions else (0, seal.digest(path / JOURNAL))
        if (twin := found.setdefault(key, recording)) is not recording:
            raise ConfigError(
                f"{twin.path} and {path} are the same recording, whose runs would be in both the "
                "training and the test set",
                "give it once",
            )
    ordered = (found[key] for key in sorted(found))
    return {f"{r.header.kind}-{number}": r for number, r in enumerate(ordered, 1)}
