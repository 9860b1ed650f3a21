"""What every kind of model provides, and how one is found by its name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, ClassVar, get_type_hints

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices, Mask
from harness.core.errors import ConfigError, suggest
from harness.core.mismatches import wanted
from harness.core.progress import CountDone
from harness.models.learners.storage import from_stored, to_stored

State = dict[str, Any]

COVERAGE = 0.9
"""The share of readings that a prediction interval is meant to hold."""
MAX_EFFECTS = 32
BRIEF_ROWS = 5000
BATCH_ROWS, BATCH_VALUES = 2048, 2**21


@dataclass(frozen=True)
class Task:
    """What is known of the data, beside its rows."""

    target: str
    features: tuple[str, ...]
    """The columns that may be used. They are float64, and NaN where a value is missing."""
    unit: str = "W"
    units: Mapping[str, str] = field(default_factory=dict)
    groups: Mapping[str, str] = field(default_factory=dict)
    """Each feature's variable. Columns such as the loads of all cores share one."""
    sites: Mapping[str, str] = field(default_factory=dict)
    outcomes: tuple[str, ...] = ()
    """Other measured outcomes. `fit` may learn from these columns; `predict` never has them."""
    constants: tuple[str, ...] = ()
    """Columns that would be features if they varied. Frames do not hold them."""
    metered: tuple[str, ...] = ()
    """Features that nobody named and a meter read, in data whose others came from the probe."""
    reference: str | None = None
    """The node that stays idle, where the dataset names one."""
    variants: bool = False
    """Whether a row is one whole run of a configuration, and not a reading in time."""
    in_order: bool = True
    """Whether a node's rows are in order of time. With no column of times, they are not."""
    is_fold: bool = False
    """Whether the fit only serves to score the model, so that it may be briefer."""
    seed: int = 0
    progress: CountDone | None = None


@dataclass
class Estimator:
    """A kind of model. Subclasses are dataclasses whose fields are the options of `--set`.

    Fields with `init=False` hold what `fit` learnt, and the model file keeps them: under their
    names, or their metadata's `key`. They hold JSON types, Structs and arrays of a stated dtype.

    A frame holds the features and the labels `time_s` (NaN if unknown), `node`, `workload`, `run`
    and `source` (text, empty if unknown), under a RangeIndex. It never holds the target.
    """

    splits: ClassVar[tuple[str, ...]] = ("workload", "clusters", "run", "node", "time")
    """The ways of holding rows out that suit it; `splits.choose` puts the hardest before them."""
    score: ClassVar[str] = "mae"
    """The headline score: `mae` or `mape_pct`."""
    baselines: ClassVar[tuple[str, ...]] = ("mean", "load")
    history: ClassVar[bool] = False
    """If true, frames hold every row, and the target is NaN in those not to be learnt from."""
    learns_transients: ClassVar[bool] = False
    brief_folds: ClassVar[bool] = False
    """Whether a fold of over `BRIEF_ROWS` gets a briefer fit: too brief to start a process for."""
    extrapolates: ClassVar[bool] = True
    """Whether an estimate can follow a feature any distance beyond its training range."""

    inputs: list[str] = field(init=False, default_factory=list)
    """Set by `fit`: exactly the features that `predict` reads. Saved and restored for you."""

    @classmethod
    def suits(cls, task: Task) -> str | None:
        """Say why this should be the default for such data, if it should."""
        return None

    def wants(self, task: Task) -> list[str] | None:
        """Return the only features that `fit` will read, which spares copying the others."""
        return None

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        """Learn, or raise DataError if the data lacks what this model needs."""
        raise NotImplementedError

    def predict(self, frame: pd.DataFrame) -> Floats:
        """Return one value a row, in order; NaN only where the model cannot apply."""
        raise NotImplementedError

    def interval(self, frame: pd.DataFrame, estimate: Floats) -> tuple[Floats, Floats] | None:
        """Return the bounds of a 90% prediction interval, if the model has one."""
        return None

    def bounded(self, frame: pd.DataFrame, rows: Mask | None = None) -> Floats:
        """Return the estimate and its bounds, as three columns, for all rows or only these."""
        if rows is not None and not self.history:
            frame, rows = frame[rows].reset_index(drop=True), None
        estimate = self.predict(frame)
        unknown = np.full(len(frame), np.nan)
        result = np.column_stack([estimate, *(self.interval(frame, estimate) or [unknown] * 2)])
        return result if rows is None else result[rows]

    def reads_labels(self) -> bool:
        """Return False if `predict` reads no label, which spares building them."""
        return True

    def memory_s(self) -> float:
        """Return how far back the rows lie that an estimate depends on."""
        return 3600.0 if self.history else 0.0

    def reads_other_nodes(self) -> bool:
        """Return False if an estimate depends only on its own node's rows, up to its own time."""
        return self.history

    def state(self) -> State:
        """Return what was learnt. An override may give JSON types, Structs or NumPy arrays.

        NaN comes back as None.
        """
        return {key: to_stored(getattr(self, name)) for name, key in self._stored_keys().items()}

    def restore(self, state: State) -> None:
        """Undo `state`. Any LookupError, TypeError or ValueError reads as a damaged file."""
        types = get_type_hints(type(self))
        for name, key in self._stored_keys().items():
            setattr(self, name, from_stored(state[key], types[name]))

    def _stored_keys(self) -> dict[str, str]:
        kept = [part for part in fields(self) if not part.init and part.name != "inputs"]
        if not kept:
            raise NotImplementedError("declare fields with init=False, or `state` and `restore`")
        return {part.name: part.metadata.get("key", part.name) for part in kept}

    def workings(self) -> list[str]:
        """Return lines on how it is built, which only `--verbose` shows."""
        return []

    def notes(self) -> list[str]:
        """Return lines for the summary: the procedure used, what was chosen, any limits."""
        return []

    def importances(self) -> dict[str, float]:
        """Return each variable's share, summing to one."""
        return {}

    def effects(self, frame: pd.DataFrame, task: Task) -> dict[str, float]:
        """Return how far estimates of these rows move when a variable takes another row's values.

        They are in the target's unit, largest first. A model with a history must override this.
        """
        variables = [] if self.history else list(self.importances())[:MAX_EFFECTS]
        baseline, found = self.predict(frame) if variables else np.empty(0), {}
        for variable in variables:
            if columns := [c for c in self.inputs if task.groups.get(c, c) == variable]:
                moved = frame.assign(**{c: np.roll(frame[c].to_numpy(), 1) for c in columns})
                found[variable] = float(np.nanmean(np.abs(self.predict(moved) - baseline)))
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def declines(self) -> bool:
        """Return True if `fit` found nothing better than the mean."""
        return False

    def doubtful_margin(self) -> float:
        """Return how far above its estimate an interval reaches before the row is flagged."""
        return np.inf

    def held_out_error(self) -> float | None:
        """Return the mean error to expect on a new workload, if `fit` measured it."""
        return None

    def details(self) -> dict[str, object]:
        """Return more for the report and `--json`, such as `learning_curve`."""
        return {}


@cache
def _registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="harness.models")}


def names() -> list[str]:
    """Return the name of every installed model."""
    return sorted(_registered())


def kind(name: str) -> type[Estimator]:
    """Return the class that is registered under a name."""
    if name not in _registered():
        raise ConfigError(f"there is no model {name!r}", suggest(name, names()))
    found: type[Estimator] = _registered()[name].load()
    return found


def option_names(name: str) -> list[str]:
    """Return the options that a model takes."""
    return [option.name for option in fields(kind(name)) if option.init]


def create(name: str, options: Mapping[str, object] | None = None) -> Estimator:
    """Return an unfitted estimator. An option given as text is converted to its field's type."""
    known, values = option_names(name), {}
    for key, value in (options or {}).items():
        if key not in known:
            raise ConfigError(f"the model {name} has no option {key!r}", suggest(key, known))
        hint = get_type_hints(kind(name), include_extras=True)[key]
        try:
            values[key] = msgspec.convert(value, hint, strict=False)
        except msgspec.ValidationError:
            problem = f"the option {key} of the model {name} cannot be {value!r}"
            raise ConfigError(problem, f"give {wanted(hint)}") from None
    return kind(name)(**values)


def matrix(frame: pd.DataFrame, columns: Sequence[str]) -> Floats:
    """Return these columns as a new array of rows."""
    header = frame.columns.tolist()
    if header == columns:
        chosen = frame
    elif header[: len(columns)] == columns:  # a slice is several times quicker than a list
        chosen = frame.iloc[:, : len(columns)]
    else:
        chosen = frame[list(columns)]
    return np.array(chosen.to_numpy(dtype=np.float64), order="C")


def batches(frame: pd.DataFrame, columns: Sequence[str], rows: Indices) -> Iterator[Floats]:
    """Yield these rows of these columns a few at a time, so that a wide frame is never copied."""
    step = min(BATCH_ROWS, BATCH_VALUES // max(len(columns), 1))
    whole = matrix(frame, columns) if len(frame) * len(columns) <= BATCH_VALUES else None
    apart = [frame[name].to_numpy(dtype=np.float64) for name in columns] if whole is None else []
    for start in range(0, max(len(rows), 1), step):
        batch = rows[start : start + step]
        yield np.column_stack([c[batch] for c in apart]) if whole is None else whole[batch]


def medians(values: Floats) -> Floats:
    """Return what stands in for each column's missing values."""
    known = (column[~np.isnan(column)] for column in values.T)
    return np.array([np.median(column) if len(column) else 0.0 for column in known])


def filled(values: Floats, fill: Floats) -> Floats:
    """Return the values with each column's `fill` in place of its missing ones."""
    return np.where(np.isnan(values), fill, values)


def shares(weights: Mapping[str, float], groups: Mapping[str, str]) -> dict[str, float]:
    """Sum columns' weights by variable and scale them to one, largest first."""
    totals: dict[str, float] = {}
    for column, weight in weights.items():
        variable = groups.get(column, column)
        totals[variable] = totals.get(variable, 0.0) + abs(float(weight))
    whole = sum(totals.values())
    ranked = sorted(totals.items(), key=lambda item: -item[1])
    return {variable: weight / whole for variable, weight in ranked if weight > 0}
