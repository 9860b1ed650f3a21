"""The programs and input files outside a workload's folder, which must not change in a campaign."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from harness.campaign.commands import filled, names_in
from harness.campaign.plan import folder_files
from harness.core.errors import ConfigError, LabError
from harness.core.notes import Note
from harness.core.plan import Plan
from harness.core.recording import Recording
from harness.lab.remote import Probe
from harness.probe.host import fingerprint

CONTROLLER = ""
FIGURE = "fingerprints"
SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".pl", ".rb", ".r", ".jl", ".js", ".lua", ".m", ".jar")

File = tuple[str, str]
"""The node, or `CONTROLLER`; and a path, or the name of a program on its PATH."""
FileState = tuple[str, int] | None
"""What `fingerprint` returns."""


def _words(plan: Plan) -> set[str]:
    """Return the command's words, and those inside a line for a shell, as each run has them."""
    texts = [*plan.command, plan.invocation.prepare]
    if names_in(texts):
        values = {tuple(run.parameters.items()) for run in plan.runs}
        texts = [filled(text, dict(own)) for own in values for text in texts]
    return {w for text in texts for w in (text, *re.split(r"""[\s;|&<>()='"]+""", text))} - {""}


def copied_files(plan: Plan) -> list[str]:
    """Return the files that go to a remote node: those named like `./input`, or to be copied."""
    paths = {word: Path(plan.cwd, word) for word in sorted(_words(plan)) if word.startswith("./")}
    files = [
        word for word, path in paths.items() if ".." not in path.parts and os.path.isfile(path)
    ]
    for name in plan.invocation.copy:
        path = Path(plan.cwd, name)
        inside = folder_files(path) if path.is_dir() else [path]
        files += [str(file.relative_to(plan.cwd)) for file in inside]
    return files


def _named_files(plan: Plan, probes: Iterable[Probe]) -> set[File]:
    """Return all that the command may name as a file, also inside the script of `sh -c`."""
    words = _words(plan)
    files = {(CONTROLLER, plan.stdin)} if plan.stdin else set()
    for probe in probes:
        is_local = probe.node.host == "local"
        ours = words if is_local else copied_files(plan)
        files |= {(CONTROLLER, os.path.normpath(Path(plan.cwd, word))) for word in ours}
        if not is_local:
            files |= {(probe.name, word) for word in words if word.startswith("/")}
    return files


def _states(files: Collection[File], probes: Sequence[Probe]) -> dict[File, FileState]:
    """Return the state of each file whose node answers."""
    present = {probe.name: probe for probe in probes}
    replies = {
        (node, name): present[node].fingerprint(name) for node, name in files if node in present
    }
    states = {(node, name): fingerprint(name) for node, name in files if node == CONTROLLER}
    for file, reply in replies.items():
        if not reply.exception():
            states[file] = reply.result()
    return states


def _spell(file: File) -> str:
    node, name = file
    return name if node == CONTROLLER else f"{name} on {node}"


def _note(code: str, contents: Mapping[File, str | None]) -> Note:
    rows = [[node, name, content] for (node, name), content in sorted(contents.items())]
    return Note(code, level="info", figures={FIGURE: rows})


class Programs:
    """Follows the files of one session. A file that the runs write themselves is not followed.

    `needs` are each node's programs. With `rebuilt`, a set-up step may be what writes them.
    """

    def __init__(
        self, plan: Plan, needs: Collection[File], probes: Sequence[Probe], *, rebuilt: bool
    ) -> None:
        named = _named_files(plan, probes)
        self._states = _states({*needs, *named}, probes)
        program = (CONTROLLER, os.path.normpath(Path(plan.cwd, *plan.command[:1])))
        is_path = bool(plan.command) and "/" in plan.command[0] and not plan.invocation.shell
        scripts = {file for file in named if file[1].lower().endswith(SCRIPT_SUFFIXES)}
        fixed = set() if rebuilt else {*needs, *scripts, *([program] if is_path else [])}
        self._fixed = {file for file in fixed if self._states.get(file)}

    def require_as_recorded(self, recording: Recording) -> None:
        """Raise if a file is not what the recording's finished runs used."""
        if not any(end and end.status == "ok" and not s.warmup for s, end in recording.runs()):
            return  # there is nothing yet that it could be averaged with
        rows = (row for note in recording.of(Note) for row in note.figures.get(FIGURE, ()))
        recorded = {(node, name): content for node, name, content in rows}
        for file, content in recorded.items():
            if content is None:
                self._states.pop(file, None)
                self._fixed.discard(file)
            elif (state := self._states.get(file)) and state[0] != content:
                raise ConfigError(
                    f"{_spell(file)} has changed since {recording.path} began, so its runs would "
                    "be of two experiments",
                    "change it back, or start a new campaign",
                )

    def note(self) -> Note:
        """Return what the journal keeps for `require_as_recorded`."""
        contents = {file: state[0] for file, state in self._states.items() if state}
        return _note("program_fingerprints", contents)

    def require_unedited(self, probes: Sequence[Probe]) -> None:
        """Raise if a program has changed since the session began."""
        for file, state in _states(self._fixed, probes).items():
            if state and (was := self._states[file]) and state[0] != was[0]:
                raise LabError(
                    f"{_spell(file)} has changed while the campaign ran",
                    "change it back and resume, or start a new campaign",
                )

    def drop_written(self, probes: Sequence[Probe]) -> Note | None:
        """Stop following the files that a run has written. Return the note that says so."""
        states = _states(self._states.keys() - self._fixed, probes)
        written = [file for file, state in states.items() if state != self._states[file]]
        for file in written:
            del self._states[file]
        return _note("files_written_by_runs", dict.fromkeys(written)) if written else None
