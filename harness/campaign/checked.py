"""A lab's latest full check, which later recordings of the same lab take with them."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from harness.core.files import INTERNAL_FILE, replacing
from harness.core.journal import Header
from harness.core.notes import Note, free_text

FORMAT = 1
WIRING_KEYS = ("name", "host", "port", "target")


class Checked(msgspec.Struct, frozen=True, kw_only=True):
    """It is published with datasets, so it holds no address and no path."""

    format: int
    checked_at: str
    channels: list[dict[str, Any]]
    doubts: list[str]


def _file(lab: Mapping[str, Any]) -> Path:
    """Name the file by the wiring alone. Ports and `local` mean something only on this machine."""
    nodes = [[node.get(key) for key in WIRING_KEYS] for node in lab.get("node", ())]
    wiring = [os.uname().nodename, nodes, lab.get("meter"), lab.get("emulate")]
    digest = hashlib.sha256(msgspec.json.encode(wiring, order="sorted")).hexdigest()[:16]
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "harness", f"check-{digest}.json")


def remember(header: Header, checked: Checked) -> None:
    with replacing(_file(header.lab), INTERNAL_FILE) as scratch:
        scratch.write_bytes(msgspec.json.encode(checked))


def earlier_check(header: Header | None) -> list[Note]:
    """Return the notes for a new recording. One that is continued has them already."""
    if header is None:
        return []
    try:
        checked = msgspec.json.decode(_file(header.lab).read_bytes(), type=Checked)
    except (OSError, msgspec.DecodeError):
        return []
    title = f"the full check of {checked.checked_at}"
    return [
        free_text(
            f"meters as {title} found them", level="info", figures=msgspec.to_builtins(checked)
        ),
        *(
            free_text(f"{title} found {doubt}. Once that is mended, run `harness check` again")
            for doubt in checked.doubts
        ),
    ]
