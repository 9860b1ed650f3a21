"""The commented `lab.toml` that `harness init` writes."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.core.lab import DEFAULT_LAB, Ssh
from harness.core.notes import Note
from harness.core.remedies import command, option
from harness.core.summary import Block, Summarised, Table
from harness.lab.node_survey import NodeSurvey

COVERS = {
    "node": "the node's DC side",
    "cpu": "the processors",
    "dimm": "the memory",
    "gpu": "the GPUs",
}

OPENING = """\
# A lab for harness. Add your meters below, and then run `harness check`.
name = "lab"

[campaign]
# repeat = 3        # measured runs of each workload
# sample_hz = 10    # how often the nodes' counters are read
# warmup = true     # begin with one run that is flagged and left out
"""

METERS = """\
# Meters. A secret is never written here: a key that ends in _env names the environment variable
# that holds it. `harness list` shows every driver.

# A Watts Up? on a serial port:
# [[meter]]
# driver = "wattsup"
# node = {node}
# port = {port}

# A metered PDU, with the outlet or outlets of each node:
# [[meter]]
# driver = "snmp"
# host = "pdu1"
# profile = "apc"
# community_env = "PDU_COMMUNITY"
# outlets = {{ {node} = 1 }}

# A node's BMC; driver = "redfish" takes the same keys:
# [[meter]]
# driver = "ipmi"
# node = {node}
# host = "bmc1"
# user = "monitor"
# password_env = "BMC_PASSWORD"
"""


class SurveyDocument(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    host: str | None
    error: str | None
    cores: int | None
    counters: int
    sensors: list[str]
    target: list[str]
    covers: str | None
    problems: list[str]


class DraftDocument(msgspec.Struct, frozen=True):
    file: str
    nodes: list[SurveyDocument]
    serial_ports: list[str]


@dataclass(frozen=True)
class LabDraft(Summarised):
    """A lab file that has been written, and what its nodes were found to have."""

    file: Path
    nodes: list[NodeSurvey]
    serial_ports: list[str]

    @property
    def ok(self) -> bool:
        """Whether every host answered."""
        return not any(found.error for found in self.nodes)

    @property
    def notes(self) -> list[Note]:
        """The counters that are closed, and the hosts that did not answer."""
        any_answered = not all(found.error for found in self.nodes)
        notes = []
        for found in self.nodes:
            name = found.node.name
            notes += [msgspec.structs.replace(note, node=name) for note in found.problems]
            if found.error:
                code = "host_commented_out" if any_answered else "host_failed"
                notes.append(Note(code, {"error": found.error}, level="info", node=name))
        return notes

    def summary(self) -> Iterator[Block]:
        reached = [node for node in self.document().nodes if not node.error]
        rows = [[node.name, node.host, node.cores, node.counters, node.covers] for node in reached]
        headers = ["node", "host", "cores", "counters", "its own sensors cover"]
        yield Table("", headers, rows)
        yield from self.notes
        if self.serial_ports:
            yield f"\nSerial ports: {', '.join(self.serial_ports)}"
        lab = [] if self.file == DEFAULT_LAB else [option("lab", str(self.file))]
        check = command("check", options=lab)
        yield f"\nWrote {self.file}. Add your meters to it, and then run {check}."

    def document(self) -> DraftDocument:
        nodes = [
            SurveyDocument(
                name=found.node.name,
                host=found.node.host,
                error=found.error or None,
                cores=found.facts.cores if found.facts else None,
                counters=len(found.channels),
                sensors=[channel.name for channel in found.powers],
                target=[channel.name for channel in found.target],
                covers=coverage(found) or None,
                problems=[note.text for note in found.problems],
            )
            for found in self.nodes
        ]
        return DraftDocument(str(self.file), nodes, self.serial_ports)


def _value(value: object) -> str:
    """Spell a value as TOML. JSON's strings, numbers and lists are TOML's, but for DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> list[str]:
    """Return text as comment lines, which no character of a node's own words can end."""
    plain = "".join(c if c.isprintable() else " " for c in text)
    return [f"# {line}" for line in textwrap.wrap(plain, 98, break_long_words=False)]


def coverage(survey: NodeSurvey) -> str:
    """Name the parts that a node's own sensors cover, as `the processors and the memory`."""
    sites = [name for site, name in COVERS.items() if any(c.site == site for c in survey.target)]
    return " and ".join(filter(None, [", ".join(sites[:-1]), *sites[-1:]]))


def _node(survey: NodeSurvey, *, main: bool) -> Iterator[str]:
    node, facts = survey.node, survey.facts
    yield "[[node]]"
    for key in ("name", "host", "user", "port"):
        if (value := getattr(node, key)) is not None:
            yield f"{key} = {_value(value)}"
    if main:
        yield "main = true  # runs single-node jobs, servers and mpirun"
    if facts is None:
        return
    size = f"{facts.cores} cores, {facts.memory_bytes / 2**30:.0f} GiB"
    yield from _comment(f"{facts.cpu}, {size}, {len(survey.channels)} counters.")
    if heat := [channel.name for channel in survey.channels if channel.unit == "C"]:
        yield from _comment(f"Temperatures: {textwrap.shorten(', '.join(heat), 160)}")
    sensors = ", ".join(channel.name for channel in survey.powers)
    yield from _comment(f"Its own power sensors: {sensors or 'none, so it needs a [[meter]]'}.")
    for problem in survey.problems:
        yield from _comment(f"Note: {problem}.")
    if survey.target:
        yield from _comment(
            f"This sum covers only {coverage(survey)}, so it is less than the node draws from the "
            "wall. A meter of the whole node takes its place as soon as you add one."
        )
        yield f"fallback_target = {_value([channel.name for channel in survey.target])}"
    elif survey.powers:
        yield from _comment("`harness check` shows if a sensor follows the load, as a target must.")
        yield f"# target = {_value(survey.powers[0].name)}"


def draft(surveys: Sequence[NodeSurvey], ssh: Ssh, ports: Sequence[str]) -> str:
    """Return the lab file. Silent hosts are commented out; unless all are, as a lab needs one."""
    active = [survey for survey in surveys if not survey.error] or list(surveys)
    main = active[0]
    lines = [OPENING, "[ssh]"]
    lines += [f"config = {_value(ssh.config)}" if ssh.config else '# config = "~/.ssh/config"']
    lines += ["# timeout_s = 10", "", "[mpi]"]
    as_root = f"launcher = {_value(['mpirun', '--allow-run-as-root'])}"
    lines += [as_root if main.open_mpi_as_root else '# launcher = ["mpirun"]', ""]
    for survey in surveys:
        table = list(_node(survey, main=survey is main))
        if survey.error:
            lines += _comment(f"This host did not answer: {survey.error}.")
        lines += [line if main.error or not survey.error else f"# {line}" for line in table]
        lines.append("")
    lines += _comment(f"USB serial ports on this machine: {', '.join(ports) or 'none'}.")
    # A name that is not UTF-8 could not be written.
    port = next(filter(str.isprintable, ports), "/dev/ttyUSB0")
    return "\n".join([*lines, "", METERS.format(node=_value(main.node.name), port=_value(port))])
