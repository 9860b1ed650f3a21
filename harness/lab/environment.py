"""The environment of a node's jobs: its `env`, and the modules that it or a workload loads."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.core.errors import LabError
from harness.core.lab import Node
from harness.lab.link import last_lines
from harness.probe.variables import expand

# `module` is a function of the login shell. A module that counts as loaded is loaded again, since
# the login may have reset its paths. The environment is printed before and after.
_LOAD = (
    r"""env -0; exec bash -lc 'PATH=$PATH:$0; module unload "$@" >/dev/null 2>&1; """
    r"""module load "$@" >&2 && printf "\0\0" && env -0' "$PATH" "$@" """
)
_OF_THE_SHELL = re.compile(r"_.*|BASH_FUNC_.*|HARNESS_.*|(OLD)?PWD|SHLVL|PS\d|")


class Printed(NamedTuple):
    """What a short program on a node gave."""

    status: int | None
    stdout: str
    stderr: str


def _variables(text: str) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in text.split("\0"))
    return {name: value for name, _, value in pairs if not _OF_THE_SHELL.fullmatch(name)}


@dataclass
class NodeEnvironment:
    """Asks the node each thing once. The defaults ask nothing, and serve a dry run."""

    node: Node | None = None
    paths: Mapping[str, str] = field(default_factory=dict)
    """The variables that `expand` knows, before the node's `env` is applied."""
    run: Callable[[Sequence[str], Mapping[str, str]], Printed] | None = None
    which: Callable[[Sequence[str], str | None], list[str | None]] | None = None
    _printed: dict[tuple[str, ...], Printed] = field(default_factory=dict)
    _found: dict[tuple[str, str], str] = field(default_factory=dict)

    def output(self, argv: Sequence[str], env: Mapping[str, str]) -> Printed:
        """Return what a short program prints."""
        key = (env.get("PATH", ""), *argv)
        if key not in self._printed:
            self._printed[key] = self.run(argv, env) if self.run else Printed(0, "", "")
        return self._printed[key]

    def variables(self, modules: Sequence[str] = ()) -> dict[str, str]:
        """Return what the node's modules and these set, with the node's `env` applied last."""
        if not self.node:
            return {}
        loaded: dict[str, str] = {}
        if names := [*self.node.modules, *modules]:
            status, stdout, stderr = self.output(["bash", "-c", _LOAD, "bash", *names], {})
            if status != 0:
                raise LabError(
                    f"node {self.node.name}: cannot load {' '.join(names)} ({last_lines(stderr)})",
                    "check the names with `module avail` in a login shell there",
                )
            before, _, after = stdout.rpartition("\0\0")
            inherited = _variables(before)
            loaded = {k: v for k, v in _variables(after).items() if inherited.get(k) != v}
            if modules:
                loaded = self.variables() | loaded
        known = {**self.paths, **loaded}
        return loaded | {name: expand(value, known) for name, value in self.node.env.items()}

    def locate(self, name: str, env: Mapping[str, str]) -> str:
        """Return a program's path on the PATH of `env`; else its name, as it is."""
        if not self.which or "/" in name or "PATH" not in env:
            return name
        if (key := (name, env["PATH"])) not in self._found:
            self._found[key] = self.which([name], env["PATH"])[0] or name
        return self._found[key]
