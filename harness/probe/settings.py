"""The one way to change a node: write the old state down, set, read back, and later restore."""

import json
import os
from typing import Callable, Dict, List, Mapping

from .discovery import text

Undo = List[object]
"""The name of an action, and its arguments."""


class Ledger:
    """What undoes each change, on disk before the change is made. Another probe can read it."""

    def __init__(self, workdir: str, actions: Mapping[str, Callable[..., object]]) -> None:
        self._file = os.path.join(workdir, "settings.json")
        self._actions = dict(actions, write=_put_back)

    def _read(self) -> List[Undo]:
        if not os.path.exists(self._file):
            return []
        with open(self._file) as file:
            state = json.load(file)
        if "undo" in state:
            return list(state["undo"])
        # As release 0.1.0 wrote it.
        undos: List[Undo] = [["policy", p, *was] for p, was in state["policies"].items()]
        return [*undos, ["write", *state["boost"]]] if state["boost"] else undos

    def _keep(self, undos: List[Undo]) -> None:
        if undos:
            # A teardown step's arguments may hold a secret.
            descriptor = os.open(self._file + ".new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            with open(descriptor, "w") as file:
                json.dump({"undo": undos}, file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(self._file + ".new", self._file)
        elif os.path.exists(self._file):
            os.unlink(self._file)

    def note(self, undos: List[Undo]) -> None:
        """Write down how to undo the changes that are about to be made."""
        self._keep(self._read() + undos)

    def forget(self, action: str) -> None:
        """Strike out every undo of one kind."""
        self._keep([undo for undo in self._read() if undo[0] != action])

    def set_files(self, values: Dict[str, str], tolerance: float = 0.0) -> None:
        """Write these files in order, and raise unless each reads back as it was written."""
        self.note([["write", path, text(path)] for path in values])
        for path, value in values.items():
            _put_back(path, value)
            found = text(path)
            are_numbers = found.isdigit() and value.isdigit()
            if found != value and not (
                are_numbers and abs(int(found) - int(value)) <= tolerance * int(value)
            ):
                raise OSError("%s did not take the value %s, and reads %s" % (path, value, found))

    def restore(self) -> None:
        """Undo all, last first. What cannot be undone is raised, and stays written down."""
        failed: List[Undo] = []
        errors = []
        for undo in reversed(self._read()):
            try:
                self._actions[str(undo[0])](*undo[1:])
            except OSError as error:
                failed.insert(0, undo)
                errors.append(str(error))
        self._keep(failed)
        if errors:
            raise OSError("a setting in %s was not restored: %s" % (self._file, errors[0]))


def write(path: str, value: str) -> None:
    """Write one of the kernel's files."""
    with open(path, "w") as file:
        file.write(value)


def _put_back(path: str, value: str) -> None:
    if text(path) != value:
        write(path, value)
