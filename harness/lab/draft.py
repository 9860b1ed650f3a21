"""The commented `lab.toml` that `harness init` writes."""

import json
import textwrap
from collections.abc import Iterator, Sequence

from harness.core.lab import Ssh
from harness.lab.node_survey import NodeSurvey

COVERS = {"cpu": "the processors", "dimm": "the memory", "gpu": "the GPUs"}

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


def _value(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's, but for DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> list[str]:
    """A node's own words must not end the comment."""
    plain = "".join(c if c.isprintable() else " " for c in text)
    return [f"# {line}" for line in textwrap.wrap(plain, 98, break_long_words=False)]


def coverage(survey: NodeSurvey) -> str:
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
    """Comment out the hosts that did not answer; unless none did, since a lab needs a node."""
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
