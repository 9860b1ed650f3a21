"""A lab's latest full check, which later recordings of the same lab take with them."""

import hashlib
import os
from pathlib import Path

import msgspec

from harness.core.files import INTERNAL_FILE, replacing
from harness.core.journal import Header
from harness.core.lab import Lab
from harness.core.notes import Note
from harness.core.observed import CheckedChannel
from harness.core.remedies import command

FORMAT = 1


class Checked(msgspec.Struct, frozen=True, kw_only=True):
    """It is published with datasets, so it holds no address and no path."""

    format: int
    checked_at: str
    channels: list[CheckedChannel]
    doubts: list[Note | str]
    """Text comes from release 0.1.0."""


def _file(lab: Lab) -> Path:
    """Name the file by the wiring alone. Ports and `local` mean something only on this machine."""
    nodes = [[node.name, node.host, node.port, node.target] for node in lab.nodes]
    wiring = [os.uname().nodename, nodes, lab.meters, lab.emulate]
    digest = hashlib.sha256(msgspec.json.encode(wiring, order="sorted")).hexdigest()[:16]
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "harness", f"check-{digest}.json")


def remember(lab: Lab, checked: Checked) -> None:
    """Keep a full check's figures for the lab's later recordings."""
    with replacing(_file(lab), INTERNAL_FILE) as scratch:
        scratch.write_bytes(msgspec.json.encode(checked))


def earlier_check(header: Header | None) -> list[Note]:
    """Return the notes for a new recording. One that is continued has them already."""
    if header is None or header.lab is None:
        return []
    try:
        checked = msgspec.json.decode(_file(header.lab).read_bytes(), type=Checked)
    except (OSError, msgspec.DecodeError):
        return []
    date = checked.checked_at
    notes = [Note("earlier_check", {"date": date}, "info", figures=msgspec.to_builtins(checked))]
    for doubt in checked.doubts:
        notes.append(
            Note(
                "earlier_check_found", {"date": date, "finding": doubt, "command": command("check")}
            )
        )
    return notes
