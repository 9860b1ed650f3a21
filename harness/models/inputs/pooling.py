"""What may not be learnt from together: the same readings twice, or watts of different things."""

import filecmp
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.core.arrays import Indices
from harness.core.channel import WHOLE_NODE_SITES
from harness.core.errors import DataError
from harness.dataset.metadata import FLAGS, LABELS
from harness.models.inputs import data
from harness.models.inputs.data import Rows
from harness.tables.columns import classify

HASHED_COLUMNS = 16
# Two sources are one if they share this much of the smaller, and at least so many rows.
SHARED, FEWEST_SHARED = 0.5, 5


def row_hashes(frame: pd.DataFrame, columns: Sequence[str]) -> Indices:
    """Return 32 bits for each row's values, which a passage through a CSV file does not change."""
    hashes = np.zeros(len(frame), dtype=np.uint64)
    for name in columns[:HASHED_COLUMNS]:
        bits = np.nan_to_num(data.numbers(frame[name]) + 0.0).astype(np.float32).view(np.uint32)
        hashes = (hashes ^ bits) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return (hashes >> np.uint64(32)).astype(np.intp)


def require_distinct(parts: Sequence[Rows], target: str) -> None:
    """Refuse sources that hold the same readings, since each would give the other's away."""
    if len(parts) < 2:
        return
    common = [
        name
        for name in parts[0].frame.columns
        if name not in (*LABELS, *FLAGS, target)
        and classify(name).role == "feature"
        and all(name in part.frame for part in parts)
    ]
    hashes = [_unrepeated(part, [target, *common]) for part in parts]
    for (a, first), (b, second) in itertools.combinations(zip(parts, hashes, strict=True), 2):
        least = max(FEWEST_SHARED, SHARED * min(len(first), len(second)))
        # With no feature, coarse watts alone can agree by chance.
        if (common and len(first & second) >= least) or _same_streams(a.folder, b.folder):
            raise DataError(
                f"{a.title} and {b.title} hold the same readings, which would be both learnt from "
                "and scored",
                "give them once",
            )


def _unrepeated(rows: Rows, columns: Sequence[str]) -> set[int]:
    """Hash the rows that occur once. Others, such as an idle node's, can recur anywhere."""
    measured = ~np.isnan(data.numbers(rows.frame[columns[0]]))
    hashes, counts = np.unique(row_hashes(rows.frame, columns)[measured], return_counts=True)
    return set(hashes[counts == 1].tolist())


def _same_streams(first: Path | None, second: Path | None) -> bool:
    """Tell whether two result directories are copies, however each one's tables were built."""
    if first is None or second is None:
        return False
    names = [path.name for path in first.glob("raw/*") if path.is_file()]
    same = filecmp.cmpfiles(first / "raw", second / "raw", names, shallow=False)[0]
    return bool(names) and same == names


def require_one_boundary(parts: Sequence[Rows], target: str) -> None:
    """Refuse a target that is measured at different places, such as the wall and the DC rails."""
    found: dict[str, str] = {}
    for part in parts:
        stated = part.columns[target].site if target in part.columns else ""
        for sites in (stated, *part.summed_sites) if stated else ():
            for boundary in _boundaries(sites):
                found.setdefault(boundary, part.title)
    if len(found) > 1:
        listed = " and ".join(f"{boundary} in {title}" for boundary, title in found.items())
        raise DataError(
            f"{target} is measured at different boundaries: {listed}",
            "train a model for each, since their watts are not of the same thing",
        )


def _boundaries(sites: str) -> list[str]:
    """Components add up to one boundary. A whole node's AC or DC is a boundary by itself."""
    named = set(sites.split("+")) - {""}
    parts = "+".join(sorted(named - {*WHOLE_NODE_SITES, "dc"}))
    whole = "wall" if named.intersection(WHOLE_NODE_SITES) else ""
    return list(filter(None, [whole, "dc" if "dc" in named else "", parts]))
