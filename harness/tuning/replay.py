"""A measured table, a Kernel Tuner cache or T4 results, standing in for a lab.

The space is built from the parameter columns alone. A row's outcomes are read in `measure`, and
nowhere else.
"""

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.core.channel import Origin
from harness.core.config import Scalar
from harness.core.errors import ConfigError, DataError, suggest
from harness.core.notes import Note
from harness.core.remedies import option
from harness.dataset import store
from harness.dataset.current import load_current
from harness.dataset.metadata import FLAGS, LABELS, TABLE
from harness.dataset.summary import whole_runs
from harness.models.inputs import data
from harness.tables.columns import classify, standing_for
from harness.tables.reading import read_table
from harness.tuning.state import ChosenVariant
from harness.tuning.t4 import read_t4
from harness.tuning.tuning import EDP, Goal, TuningRow, Variant

MAX_CACHE_BYTES = 128 * 2**20
MAX_ROWS = 1_000_000
MAX_PARAMETERS = 64
OUTCOMES = ("runtime_s", "power_w", "energy_j")
_NOT_PARAMETERS = {*LABELS, *FLAGS, "status", "message", "stage", "measurements", EDP}
_NOT_PARAMETERS |= {"job_nodes"}
# These say nothing about the variant.
_SPOILT = ("suspect", "low_coverage", "node_lost", "interrupted")
_NOT_A_CACHE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Replay:
    """A table of measured variants, which a search reads as it would measure a lab."""

    def __init__(self, frame: pd.DataFrame, parameters: Sequence[str], origin: Origin) -> None:
        self.origin = origin
        self.covers = ""
        self.notes: list[Note] = []
        outcomes = frame.drop(columns=list(parameters))
        self._outcomes = {n: data.numbers(outcomes[n]) for n in outcomes.columns if n != "status"}
        status = data.text(outcomes["status"]).str.lower() if "status" in outcomes else None
        self._statuses: list[str] = [""] * len(frame) if status is None else status.tolist()
        self._rows: dict[tuple[Scalar, ...], list[int]] = {}
        values = [_values(frame[name]) for name in parameters]
        for number, key in enumerate(zip(*values, strict=True)):
            self._rows.setdefault(key, []).append(number)
        self.axes = {n: sorted(set(v)) for n, v in zip(parameters, values, strict=True)}
        self._visits: Counter[tuple[Scalar, ...]] = Counter()

    @property
    def noisy(self) -> bool:
        """Whether most points have several rows, so that measuring again tells something."""
        return len(self._statuses) >= 1.5 * len(self._rows)

    def sample(self, count: int, seed: int) -> list[Variant]:
        """Return `count` of the table's variants, drawn at random."""
        keys = sorted(self._rows)
        chosen = np.random.default_rng(seed).permutation(len(keys))[:count]
        return [dict(zip(self.axes, keys[i], strict=True)) for i in chosen]

    def valid(self, point: Variant) -> bool:
        """Return whether the table has this variant."""
        return tuple(point.values()) in self._rows

    def measure(self, chosen: Sequence[ChosenVariant]) -> list[TuningRow]:
        """Return each variant's next row. Its rows are given in turn."""
        return [self._next_row(tuple(each.point.values())) for each in chosen]

    def _next_row(self, key: tuple[Scalar, ...]) -> TuningRow:
        rows = self._rows[key]
        row = rows[self._visits[key] % len(rows)]
        self._visits[key] += 1
        found: TuningRow = {name: float(values[row]) for name, values in self._outcomes.items()}
        status = self._statuses[row]
        return found | {"status": "ok" if status in ("", "success", "correct") else status}


def _values(column: pd.Series) -> list[Scalar]:
    """Return whole numbers as ints, and a column with any text or blank in it as text."""
    if column.dtype == bool:
        return list(column.tolist())
    if not pd.api.types.is_numeric_dtype(column) or not np.isfinite(column.astype(float)).all():
        return list(data.text(column).tolist())
    spelt = {v: int(v) if v % 1 == 0 else float(str(v)) for v in column.unique()}
    return [spelt[value] for value in column.to_numpy()]


def open_replay(
    path: Path,
    goal: Goal,
    chosen: Mapping[str, Sequence[str]] | None = None,
    parameters: Sequence[str] = (),
) -> Replay:
    """Open a table, a cache or a variant campaign, keeping the `chosen` values of parameters."""
    notes: list[Note] = []
    covers, declared = "", list(parameters)
    if path.is_dir():
        dataset, notes = load_current(path)
        frame, roles = _measurements(dataset), dataset.metadata.columns["runs"]
        if dataset.metadata.kind == TABLE:
            frame = dataset.samples.drop(columns="split", errors="ignore")
            frame, roles = data.respelt(frame, ["status", *OUTCOMES, *declared]), {}
        declared = declared or [n for n in frame if n in roles and roles[n].role == "parameter"]
    elif path.name.lower().endswith((".json", ".json.gz")):
        frame, keys, covers = _cache(path)
        declared = declared or keys
    else:
        frame = data.respelt(read_table(path, declared), ["status", *OUTCOMES, *declared])
        notes += frame.attrs.pop("notes", [])
    if len(frame) > MAX_ROWS:
        raise DataError(f"{path} has {len(frame)} rows, and the limit for a replay is {MAX_ROWS}")
    _require_outcomes(path, frame, goal)
    names = declared or parameters_of(frame, notes)
    for name in names:
        if name not in frame or name in OUTCOMES:
            others = set(map(str, frame)) - set(OUTCOMES)
            raise ConfigError(f"{path} has no parameter {name!r}", suggest(name, others))
    if not 0 < len(names) <= MAX_PARAMETERS or frame.empty:
        raise DataError(
            f"{path} has {len(frame)} rows and {len(names)} parameters",
            f"a replay needs rows, and 1 to {MAX_PARAMETERS} parameters, "
            f"which {option('parameters')} can name",
        )
    frame = _without_doubts(frame, names)
    frame = _narrowed(frame, names, dict(chosen or {}), notes)
    origin = data.origin_of(frame)
    kept = [name for name in (*OUTCOMES, "status") if name in frame and name not in names]
    replay = Replay(frame[[*names, *kept]], names, origin)
    replay.notes, replay.covers = notes, covers
    return replay


def _measurements(dataset: store.Dataset) -> pd.DataFrame:
    """Return one row a run, for one solution on all the nodes of its job."""
    runs = whole_runs(dataset.runs, dataset.metadata.columns["runs"])
    runs = runs[~runs["warmup"]]
    if "power_w" in runs:
        return runs
    return runs.assign(power_w=runs["energy_j"] / runs["runtime_s"])


def _without_doubts(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Leave out the runs that the lab spoilt. A variant that has no other run counts as failed."""
    status = data.text(frame["status"]) if "status" in frame else pd.Series("", frame.index)
    if "suspect" in frame and "suspect" not in names:
        status = status.mask(np.nan_to_num(data.numbers(frame["suspect"])) == 1, "suspect")
    if not (spoilt := status.isin(_SPOILT)).any():
        return frame
    alone = spoilt.groupby(data.codes(frame, names)).transform("all")
    return frame.assign(status=status)[alone | ~spoilt]


def _require_outcomes(path: Path, frame: pd.DataFrame, goal: Goal) -> None:
    present = [name for name in OUTCOMES if name in frame]
    if len(present) < 2 and (lacking := [name for name in goal.needs if name not in present]):
        raise DataError(
            f"{path} has no column {lacking[0]}, nor two of {', '.join(OUTCOMES)} to derive it "
            "from",
            f"rename its columns, or give another {option('objective')}",
        )


def parameters_of(frame: pd.DataFrame, notes: list[Note]) -> list[str]:
    """Tell settings from outcomes. A column of many fractions, such as GFLOP/s, was measured."""
    names: list[str] = []
    measured: list[str] = []
    # Only samples lie in a sync pattern. Elsewhere `sync` is a program's setting.
    not_parameters = _NOT_PARAMETERS - (set() if "time_s" in frame else {"sync"})
    for name in frame.columns:
        column = frame[name]
        levels = column.nunique()
        role = classify(name, is_setting=data.is_setting(column)).role
        if name in not_parameters or not levels or role in ("outcome", "time", "label"):
            continue
        varied = not data.is_whole(column) or levels > 0.9 * len(frame)
        unique = levels > data.MAX_LEVELS and varied
        (measured if unique else names).append(name)
    if measured:
        how = option("parameters")
        notes.append(Note("not_parameters", {"columns": [*measured], "option": how}, level="info"))
    return names


def _narrowed(
    frame: pd.DataFrame, names: Sequence[str], chosen: dict[str, Sequence[str]], notes: list[Note]
) -> pd.DataFrame:
    """Keep the chosen values, and one problem size: the smallest would always win."""
    size = next(iter(standing_for("size", names)), None)
    if size and "size" in chosen:
        chosen[size] = chosen.pop("size")
    for name, wanted in chosen.items():
        if name not in names:
            raise ConfigError(f"there is no parameter {name!r}", suggest(name, names))
        spelt = pd.Series(list(map(str, _values(frame[name]))), index=frame.index)
        if list(wanted) == ["any"]:
            continue
        if unknown := [value for value in wanted if value not in set(spelt)]:
            raise ConfigError(f"no row has {name} = {unknown[0]}", suggest("", set(spelt)))
        if name == size and len(set(wanted)) > 1:
            raise ConfigError("variants are compared within one problem size", f"give one {size}")
        frame = frame[spelt.isin(wanted)]
    if size and size not in chosen and len(sizes := sorted(set(_values(frame[size])))) > 1:
        notes.append(
            Note(
                "largest_size_only",
                {
                    "option": option("size"),
                    "any": option("size", "any"),
                    "parameter": size,
                    "size": str(sizes[-1]),
                    "count": len(sizes),
                },
                level="info",
            )
        )
        frame = frame[[value == sizes[-1] for value in _values(frame[size])]]
    return frame


def _cache(path: Path) -> tuple[pd.DataFrame, list[str], str]:
    """Return the rows of a Kernel Tuner cache or of T4 results, the parameters and the observer."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_CACHE_BYTES + 1).strip()
        if len(content) >= MAX_CACHE_BYTES:
            raise DataError(f"{path} is past the limit of {MAX_CACHE_BYTES >> 20} MiB for a cache")
        # Kernel Tuner closes the two outer braces only when a run ends cleanly.
        document = json.loads(content[:-1] + b"}}" if content.endswith(b",") else content)
        if "results" in document and "cache" not in document:
            return read_t4(document, path)
        keys = [str(key) for key in document["tune_params_keys"]]
        records = pd.DataFrame(list(document["cache"].values()))
        frame = records[keys].map(lambda value: str(value) if isinstance(value, list) else value)
    except (*_NOT_A_CACHE, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(
            f"{path} is not a Kernel Tuner cache with results in it",
            "give the file that its `cache` argument names",
        ) from error
    # A failed variant has a word, or nothing, in place of its numbers.
    if "time" in records:
        frame["runtime_s"] = data.numbers(records["time"]) / 1000
    observed = (re.fullmatch(r"(\w+)_(energy|power)", str(name)) for name in records)
    # NVML's sensor is slow, so any other observer is believed first.
    observers = sorted(
        {m[1] for m in observed if m and m[0] not in keys}, key=lambda o: (o == "nvml", o)
    )
    for quantity, name in (("energy", "energy_j"), ("power", "power_w")):
        if (column := "_".join([*observers[:1], quantity])) in records:
            frame[name] = data.numbers(records[column])
    return frame, keys, f"the observer {observers[0]}" if observers else ""
