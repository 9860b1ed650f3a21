"""The `psu` step: a power supply's loss, from a calibration and never from a guess."""

import re
from pathlib import Path

import numpy as np

from harness.core.arrays import Floats
from harness.core.errors import ConfigError, DataError
from harness.core.remedies import option
from harness.dataset.metadata import Supply
from harness.tables.reading import TableReader, is_number

MAX_TABLE_BYTES = 4 * 2**20
_COLUMNS = ["wall_w", "dc_w"]
FORMS = (
    "give a CSV file with the columns wall_w and dc_w, a datasheet's rating and efficiencies "
    "such as 750W:20=90,50=94,100=91, or `rails`"
)


def calibration_points(text: str) -> list[tuple[float, float]]:
    """Return (wall, DC) watts from a table's path, or from `RATING:LOAD%=EFFICIENCY%,...`."""
    number = r"\s*(\d+(?:\.\d+)?)\s*"
    if rating := re.fullmatch(rf"{number}[Ww]?\s*:(.*=.*)", text):
        points = []
        for item in rating[2].split(","):
            if not (point := re.fullmatch(rf"{number}%?\s*={number}%?\s*", item)):
                raise ConfigError(f"{option('psu')}: cannot read {item!r}", FORMS)
            if not (1 < float(point[1]) <= 120 and 1 < float(point[2]) <= 100):
                raise ConfigError(
                    f"{option('psu')}: {item!r} is out of range",
                    "give load and efficiency in per cent",
                )
            dc_w = float(rating[1]) * float(point[1]) / 100
            points.append((dc_w / float(point[2]) * 100, dc_w))
        return points
    if not Path(text).is_file():
        raise ConfigError(f"{option('psu')}: there is no file {text!r}", FORMS)
    return _table_points(Path(text))


def _table_points(path: Path) -> list[tuple[float, float]]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MAX_TABLE_BYTES >> 20} MiB")
    reader = TableReader(path, _COLUMNS)
    if not set(_COLUMNS) <= set(reader.names()):
        raise ConfigError(f"{option('psu')}: {path} has no columns wall_w and dc_w")
    table = reader.read().select(_COLUMNS)
    if not all(is_number(column.type) and not column.null_count for column in table.columns):
        raise ConfigError(f"{option('psu')}: {path} needs numbers under wall_w and dc_w")
    return [(float(row["wall_w"]), float(row["dc_w"])) for row in table.to_pylist()]


def fit_supply(wall_w: Floats, dc_w: Floats) -> Supply:
    """Fit the loss as a quadratic in the DC load."""
    loss_w = wall_w - dc_w
    if not np.isfinite(loss_w).all() or len(np.unique(dc_w)) < 3:
        raise DataError("a supply's calibration needs numbers at three or more different loads")
    if np.median(loss_w) < 0 or dc_w.min() < 0:
        raise DataError("the calibration has more DC watts than wall watts", "are they swapped?")
    a_w, b, c_per_w = map(float, np.polynomial.polynomial.polyfit(dc_w, loss_w, 2))
    if min(1 + b + 2 * c_per_w * load_w for load_w in (0, dc_w.max())) <= 0:
        raise DataError("in the calibration, wall watts do not rise with the DC load", "check it")
    low_w, high_w = float(wall_w.min()), float(wall_w.max())
    return Supply(a_w=a_w, b=b, c_per_w=c_per_w, low_w=low_w, high_w=high_w)


def to_dc_w(supply: Supply, wall_w: Floats) -> Floats:
    """Solve `wall = dc + a + b*dc + c*dc**2`, in a form that also holds for c = 0."""
    slope, net_w = 1 + supply.b, np.maximum(wall_w - supply.a_w, 0)
    dc_w: Floats = (
        2 * net_w / (slope + np.sqrt(np.maximum(slope**2 + 4 * supply.c_per_w * net_w, 0)))
    )
    return np.minimum(dc_w, wall_w)
