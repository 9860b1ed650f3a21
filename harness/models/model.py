"""A trained model, and the one JSON file that holds it."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Array, Floats, Mask
from harness.core.channel import Origin
from harness.core.documents import read_document
from harness.core.errors import ConfigError, DataError
from harness.core.files import file_errors, replacing, signed, to_json
from harness.core.formatting import number, plural
from harness.core.notes import Note
from harness.core.remedies import command, option
from harness.core.summary import Block, Brief, Detail, Summarised, Table, details, next_step
from harness.core.version import __version__
from harness.models.adaptation import AdaptedModel
from harness.models.domain import Domain, RangeCheck
from harness.models.estimator import Estimator, State, batches, create, matrix
from harness.models.inputs import data
from harness.models.inputs.data import DataInput, Rows
from harness.models.inputs.sources import Source, open_source
from harness.models.parallel import one_thread
from harness.models.scoring import summaries
from harness.models.scoring.scores import CurvePoint, Points, Score
from harness.models.scoring.splits import split_title

FORMAT = 2
MODEL_FILE = signed("a model", rb'\{\s*"format":\s*\d+,\s*"written_by":\s*"harness ')
SKETCH_ROWS = 1000
MAX_BYTES = 128 * 2**20

Readings = DataInput | Array | Mapping[str, object]
"""Data; or an array, or a mapping from each feature to its value or values."""


class _Description(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    written_by: str = f"harness {__version__}"
    automatic: bool = False
    """Whether a campaign fitted it unasked, so that its resumption may replace it."""
    model: str
    options: dict[str, object] = {}
    target: str
    unit: str
    origin: Origin
    datasets: list[str] = []
    """The fingerprints of the result directories that it learnt from."""
    features: list[str]
    """Exactly the columns that the model needs."""
    units: dict[str, str] = {}
    ranges: dict[str, tuple[float, float]] = {}
    """The least and greatest value in training, of the target and each numeric feature."""
    categories: dict[str, list[str]] = {}
    variants: bool = False
    """Whether a row was one whole run of a configuration, and not a reading in time."""
    period_s: float | None = None
    """The usual time between a node's rows."""
    rows: int
    mean: float
    workloads: list[str] = []
    workload_columns: list[str] = []
    """The columns that named the workloads, if `workload` did not."""
    nodes: list[str] = []
    left_out: dict[str, str] = {}
    rows_left_out: dict[str, int] = {}
    notes: list[str] = []
    """Lines for people to read. Code reads `Card.warnings`."""
    importances: dict[str, float] = {}
    effects: dict[str, float] = {}
    """How far estimates move, in the target's unit, when a variable takes another row's values."""
    lacking_loads: dict[str, str] = {}
    """Each kind of load that the training rows lack, and a workload that has it."""
    declined: bool = False
    """Whether fitting found nothing better than the mean."""
    adapted: bool = False
    """Whether it was adapted from another machine's model."""
    headline: str = "mae"
    scores: list[Score] = []
    """Held-out scores, of this model and its baselines, by split."""
    interval_margin: float = 0.0
    """What is added to each side of the estimator's interval, because those scores need it."""
    details: dict[str, object] = {}


class ModelDocument(_Description, kw_only=True):
    """What `harness train --json` prints."""

    path: Path | None


class Card(_Description, kw_only=True):
    """All that the file says of a model, beside what it has learnt."""

    held_out: Points | None = None
    domain: Domain | None = None
    workings: list[str] = []
    """Those of `notes` that only a specialist needs."""
    row_sketch: list[int] = []
    """The least hashes of the training rows, by which `evaluate` knows those rows again."""

    @property
    def warnings(self) -> list[Note]:
        """What the held-out scores say against using the model. They hold no text of a user's."""
        if self.declined:
            return [Note("model_declined")]
        of_the_mean = {score.split: score.mae for score in self.scores if score.model == "mean"}
        lost = [
            split_title(score.split)
            for score in self.scores
            if score.model == self.model and score.mae >= of_the_mean.get(score.split, np.inf)
        ]
        if not lost or self.model in ("mean", "avg"):
            return []
        return [Note("model_no_better_than_mean", {"splits": ", ".join(lost)})]

    @property
    def learning_curve(self) -> list[CurvePoint]:
        """The errors of growing training sets, if `curve` was asked for."""
        return msgspec.convert(self.details.get("learning_curve", []), list[CurvePoint])


class _File(Card, kw_only=True):
    inputs: list[str]
    state: State
    checksum: str


@dataclass(frozen=True)
class Model(Summarised):
    """A trained model: what it has learnt, and its `card` of features, ranges and scores."""

    card: Card
    estimator: Estimator
    notes: Sequence[Note] = ()
    """What was passed over in reading its data. These name files, so they are not saved."""
    path: Path | None = None
    """The file that training saved it to."""
    report: Path | None = None
    """The report that training wrote again, since it shows that file."""

    def __repr__(self) -> str:
        card = self.card
        return f"<Model {card.model} of {card.target}, from {len(card.features)} features>"

    @property
    def features(self) -> list[str]:
        """The columns that the model needs."""
        return self.card.features

    def predict(self, frame: Readings) -> Floats:
        """Return one estimate a row, in order. The target column need not be there.

        An array's columns are in the order of `features`.
        """
        prepared = self.prepared(frame, labelled=self.estimator.reads_labels())
        with one_thread(fitting=False):
            return self.estimator.predict(prepared)

    def estimates(self, source: Readings | Rows) -> pd.DataFrame:
        """Return `predicted_<target>`, its 90% interval if any, and the flag `out_of_range`.

        They are under a DataFrame's own index.
        """
        frame = self.prepared(source, labelled=self.estimator.reads_labels())
        with one_thread(fitting=False):
            bounded, flags = self.bounded(frame)
        table = self.tabulated(bounded, flags)
        return table.set_axis(source.index) if isinstance(source, pd.DataFrame) else table

    def tabulated(self, bounded: Floats, flags: Mask) -> pd.DataFrame:
        """Return what `bounded` gave as the columns of `estimates`."""
        (estimate, low, high), target = bounded.T, self.card.target
        columns = {f"predicted_{target}": estimate}
        if np.isnan(estimate).all() or not np.isnan(low).all():
            columns |= {f"lower_{target}": low, f"upper_{target}": high}
        return pd.DataFrame({**columns, "out_of_range": flags})

    def bounded(self, frame: pd.DataFrame, rows: Mask | None = None) -> tuple[Floats, Mask]:
        """Return prepared rows' estimates with their bounds, and flag those that are a guess."""
        bounded = self.estimator.bounded(frame, rows)
        wanted = np.arange(len(frame)) if rows is None else np.flatnonzero(rows)
        doubt = np.concatenate(
            [*map(self._range_check.doubt, batches(frame, self._numeric, wanted))]
        )
        flags = (doubt > 0) | (bounded[:, 2] - bounded[:, 0] > self.estimator.doubtful_margin())
        for name, levels in self.card.categories.items():
            flags |= ~matrix(frame, [f"{name}={level}" for level in levels])[wanted].any(axis=1)
        least, most = self.card.ranges[self.card.target]
        if margin := self.card.interval_margin:
            floor = np.minimum(bounded[:, 1], 0) if least >= 0 else -np.inf
            bounded[:, 1] = np.maximum(bounded[:, 1] - margin, floor)
            bounded[:, 2] += margin
        if self.card.domain and not self.card.variants:
            bounded[:, 1] -= doubt * np.maximum(bounded[:, 1] - least, 0)
            bounded[:, 2] += doubt * np.maximum(most - bounded[:, 2], 0)
        return bounded, flags

    def open(self, source: DataInput) -> Source:
        """Open data, with its columns spelt as the model spells them."""
        return open_source(source, self.card.target, self.features)

    def prepared(self, source: Readings | Rows, *, labelled: bool = True) -> pd.DataFrame:
        """Return the frame that the estimator reads."""
        prepared = self.prepared_batch(source, labelled=labelled)
        if self.is_blank(prepared):
            raise self.blank_error()
        return prepared

    def prepared_batch(self, source: Readings | Rows, *, labelled: bool) -> pd.DataFrame:
        """Return that frame for some of a table's rows, whose features may all be missing."""
        if isinstance(source, np.ndarray | Mapping | pd.Series | list | tuple):
            source = data.tabulated(source, self.features)
        if isinstance(source, pd.DataFrame) and self._is_tidy(source, labelled):
            frame = source
        else:
            rows = source if isinstance(source, Rows) else self.open(source).whole()
            data.require(rows, self.features, "the model needs it: record it, or train without it")
            frame = rows.frame
        if labelled and (named := [n for n in self.card.workload_columns if n in frame]):
            frame = frame.assign(workload=frame[named[0]])
        known = data.labels(frame) if labelled else None
        return data.as_inputs(frame, self.features, self.card.categories, known)

    def is_blank(self, prepared: pd.DataFrame) -> bool:
        """Tell whether there are rows, and none has a number among its features."""
        names = self._numeric if len(prepared) > 1 and not self.card.categories else []
        return bool(names) and bool(data.is_blank(prepared, names).all())

    def blank_error(self) -> DataError:
        """Return the refusal of data that `is_blank`."""
        names = ", ".join(self._numeric[:6])
        return DataError(f"the model's features ({names}) hold no number here")

    def _is_tidy(self, frame: pd.DataFrame, labelled: bool) -> bool:
        needed = [*self.features, "time_s"] if labelled else self.features
        return frame.columns.is_unique and set(frame.columns.tolist()).issuperset(needed)

    @cached_property
    def _numeric(self) -> list[str]:
        return [name for name in self.features if name not in self.card.categories]

    @cached_property
    def _range_check(self) -> RangeCheck:
        card, extrapolates = self.card, self.estimator.extrapolates
        return RangeCheck(self._numeric, card.ranges, card.domain, extrapolates=extrapolates)

    def summary(self, *, brief: bool = False) -> Iterator[Block]:
        """Yield the model's size, choices and scores. A `brief` screen has only one score."""
        card = self.card
        warnings = [f"WARNING: {note}" for note in card.warnings]
        if brief:
            yield Brief(summaries.in_a_sentence(card.scores, card.model, card.target, card.unit))
        yield from warnings
        yield from details(self._description()) if brief else self._description()
        yield from self.notes
        yield from (line for line in card.notes if line not in [*warnings, *card.workings])
        yield from map(Detail, card.workings)
        if card.lacking_loads:
            lacking = (f"{load} ({workload})" for load, workload in card.lacking_loads.items())
            line = f"Its data lacks these loads, which the workload named has: {', '.join(lacking)}"
            yield Detail(line) if brief else line
        yield from details(self._scores()) if brief else self._scores()

    def _description(self) -> Iterator[Block]:
        card = self.card
        counts = {"workloads": len(card.workloads), "nodes": len(card.nodes)}
        spans = "".join(f", {count} {what}" for what, count in counts.items() if count > 1)
        yield (
            f"Model {card.model} of {card.target}: {card.rows} rows ({card.origin}), "
            f"{plural(len(card.features), 'feature')}{spans}"
        )
        yield from map(Detail, summaries.left_out_lines(card.left_out, card.rows_left_out))
        if top := [item for item in card.importances.items() if item[1] >= 0.01][:8]:
            shares = [f"{name} {share:.0%}" for name, share in top]
            effects = list(card.effects.items())[: len(top)]
            sized = [f"{name} {number(size, 3)} {card.unit}".strip() for name, size in effects]
            yield Brief("Features that matter: " + ", ".join((sized or shares)[:3]))
            yield Detail("Features that matter: " + ", ".join(sized or shares))

    def _scores(self) -> Iterator[Block]:
        card = self.card
        yield Detail(summaries.score_table(card.scores, card.unit, card.headline, "Held-out error"))
        title = "Held-out error: how far off it is, on average, on data it did not learn from"
        yield from summaries.beside_baselines(
            card.scores, card.model, card.unit, card.headline, title
        )
        if own := next((score for score in card.scores if score.model == card.model), None):
            yield from details(summaries.group_tables(own, card.unit))
        curve = [msgspec.structs.astuple(point) for point in card.learning_curve]
        yield Table("Learning curve", ["of", "variants learnt from", "MAPE %", "deviation"], curve)
        if card.origin == "simulated":
            yield summaries.SIMULATED
        if self.path:
            yield f"\nModel:   {self.path}"
        if self.report:
            yield f"Report:  {self.report}"
        if self.path:
            use = command("predict", self.path, "DATA", options=[option("out", "FILE.csv")])
            yield Brief(next_step(f"{use} estimates other data."))

    def document(self) -> ModelDocument:
        described = {name: getattr(self.card, name) for name in _Description.__struct_fields__}
        return ModelDocument(path=self.path, **described)

    @file_errors()
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. Only an earlier model is replaced."""
        state = msgspec.json.decode(encode(self.estimator.state()))
        inputs = self.estimator.inputs
        saved = _File(
            **msgspec.structs.asdict(self.card),
            inputs=inputs,
            state=state,
            checksum=_checksum(self.features, inputs, state),
        )
        with replacing(Path(path), MODEL_FILE) as scratch:
            scratch.write_bytes(to_json(saved) + b"\n")


@file_errors()
def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a file that `harness train` wrote, or the `model.json` of a result directory."""
    path = Path(path, "model.json") if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise DataError(f"there is no model file {path}", f"{command('train')} writes one")
    saved = read_document(
        path, _File, FORMAT, "if it is not a model file, give one; or train again", MAX_BYTES
    )
    try:
        if saved.checksum != _checksum(saved.features, saved.inputs, saved.state):
            raise DataError(f"{path} is damaged: its checksum does not match", "train it again")
        estimator = create(saved.model, saved.options)
        estimator = AdaptedModel(estimator) if saved.adapted else estimator
        estimator.inputs = saved.inputs
        estimator.restore(saved.state)
    except ConfigError as error:
        raise DataError(f"{path} needs a model that is not installed: {error}") from None
    except (msgspec.MsgspecError, LookupError, TypeError, ValueError, RecursionError) as error:
        problem = f"{path} is damaged: it does not hold a whole model"
        raise DataError(problem, "train the model again") from error
    card = Card(**{name: getattr(saved, name) for name in Card.__struct_fields__})
    return Model(card, estimator)


def encode(value: object) -> bytes:
    """Return JSON, with arrays as lists."""
    return msgspec.json.encode(value, enc_hook=lambda array: array.tolist())


def _checksum(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()
