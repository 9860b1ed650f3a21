"""What `--json` prints of a dataset. Importing it does not load pandas."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from harness.core.channel import Origin
    from harness.core.config import Scalar
    from harness.dataset.metadata import ChannelSummary, Condemned
    from harness.dataset.summary import Cheapest

    TableRow = dict[str, Scalar | None]


class CostsDocument(msgspec.Struct, kw_only=True):
    workloads: list[TableRow]
    cheapest_frequencies: list[Cheapest]


class DatasetDocument(msgspec.Struct, kw_only=True):
    path: str
    origin: Origin
    steps: str
    rows: dict[str, int]
    flagged: dict[str, int]
    channels: list[ChannelSummary]
    alignment: list[dict[str, object]]
    """The fields of each `Alignment`, without its trace."""
    runs: list[TableRow]
    repetitions: list[TableRow]
    condemned: list[Condemned]
    warnings: list[str]
    workloads: list[TableRow]
    cheapest_frequencies: list[Cheapest]
