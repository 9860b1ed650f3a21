"""The networks of Tiwari et al. (2012): CPU power, DIMM power and time, combined into energy."""

from dataclasses import dataclass, field
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Array, Floats
from harness.core.errors import DataError
from harness.core.remedies import option
from harness.models.estimator import Estimator, Task
from harness.models.inputs.columns import all_features
from harness.models.learners import levenberg
from harness.models.learners.levenberg import Network
from harness.models.parallel import parallel_map
from harness.models.scoring.scores import mape_pct
from harness.models.variants.encoding import Encoding, columns_of

FOLDS = 5
EPOCHS = 50
DECAY = 0.03
MAX_PREDICTORS = 40
TIME = "runtime_s"
RAILS = (("cpu_power_w", "dimm_power_w"), ("cpu_w", "dimm_w"))
REST = "the rest of the power"


class LogNetwork(msgspec.Struct, frozen=True):
    """One sigmoid layer with two units a predictor, on the log of an outcome."""

    members: list[Network]
    centre: float
    scale: float = msgspec.field(name="spread")
    fold_mape_pct: float

    @classmethod
    def fit(cls, x: Array, outcome: Floats, seed: int, best_fold: bool = False) -> Self:
        """Train on each fold's complement. Keep the network that did best on its fold, or all."""
        if x.shape[1] > MAX_PREDICTORS:
            raise DataError(
                f"there are {x.shape[1]} predictors, and the paper's network is limited to "
                f"{MAX_PREDICTORS}",
                f"name some with {option('features')}, or use the model surrogate",
            )
        rng, logs = np.random.default_rng(seed), np.log(outcome)
        centre, deviation = float(logs.mean()), float(logs.std()) or 1.0
        inputs, y = 2 * x.T, (logs - centre) / deviation
        members, errors = [], []
        for test in np.array_split(rng.permutation(len(y)), min(FOLDS, len(y))):
            start = Network.initial((len(inputs), 2 * len(inputs)), rng)
            rest = np.delete(inputs, test, axis=1), np.delete(y, test)
            members.append(levenberg.fit(start, *rest, decay=DECAY, epochs=EPOCHS)[0])
            estimate = np.exp(centre + deviation * members[-1].output(inputs[:, test]))
            errors.append(mape_pct(outcome[test], estimate))
        kept = [members[int(np.argmin(errors))]] if best_fold else members
        return cls(kept, centre, deviation, float(np.mean(errors)))

    def predict(self, x: Array) -> Floats:
        """Return the outcome of each row: the geometric mean of the networks' estimates."""
        chunks = np.array_split(2 * x.T, 1 + len(x) // 8192, axis=1)
        outputs = [np.concatenate([m.output(chunk) for chunk in chunks]) for m in self.members]
        return np.asarray(np.exp(self.centre + self.scale * np.mean(outputs, axis=0)))


def factors(frame: pd.DataFrame, target: Floats, task: Task) -> dict[str, Floats]:
    """Split energy into time and the powers that add up to it, where the rails were measured."""
    known = {name: frame[name].to_numpy() for name in task.outcomes if (frame[name] > 0).all()}
    if task.unit != "J" or TIME not in known:
        return {task.target: target}
    power = target / known[TIME]
    for rails in RAILS:
        if set(rails) <= set(known):
            parts = {name: known[name] for name in rails}
            rest = power - sum(parts.values())
            if np.abs(rest / power).mean() < 0.02:
                return {TIME: known[TIME], **parts}
            # The rails alone would be a believable wrong answer for a whole node's energy.
            if (rest > 0).all():
                return {TIME: known[TIME], **parts, REST: rest}
    return {task.target: target}


@dataclass
class Tiwari(Estimator):
    """The 2012 paper's networks on logs: time and each rail's power, combined into energy."""

    best_fold: bool = False

    encoding: Encoding = field(init=False, repr=False)
    networks: list[tuple[str, LogNetwork]] = field(init=False, repr=False)
    """By outcome: the target alone, or time and then the powers that add up."""

    score = "mape_pct"
    baselines = ("mean", "linear")

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        self.inputs = all_features(task)
        if (target <= 0).any():
            raise DataError(f"tiwari models the log of {task.target}, which is not always positive")
        self.encoding = Encoding.of(columns_of(frame, self.inputs))
        x, parts = self._encode(frame), factors(frame, target, task)
        if not x.shape[1]:
            raise DataError("no parameter varies in the training rows", "measure more variants")
        jobs = [(x, values, task.seed, self.best_fold) for values in parts.values()]
        fits = parallel_map(LogNetwork.fit, jobs, threads=True, progress=task.progress)
        self.networks = list(zip(parts, fits, strict=True))

    def _encode(self, frame: pd.DataFrame) -> Array:
        return self.encoding.encode(columns_of(frame, self.inputs), curves=False)

    def predict(self, frame: pd.DataFrame) -> Floats:
        x = self._encode(frame)
        first, *powers = (model.predict(x) for _, model in self.networks)
        return first * np.sum(powers, axis=0) if powers else first

    def reads_labels(self) -> bool:
        return False

    def workings(self) -> list[str]:
        first, *powers = (name for name, _ in self.networks)
        errors = ", ".join(f"{n} {m.fold_mape_pct:.1f}%" for n, m in self.networks)
        kept = (
            "the best fold's is kept, as in the paper"
            if self.best_fold
            else "their logs are averaged (--set best_fold=true keeps the best, as in the paper)"
        )
        return [
            *([f"Energy = {first} * ({' + '.join(powers)})."] if powers else []),
            f"Networks of {2 * self.encoding.width} units on {FOLDS} folds; {kept}.",
            f"Mean error of one network on its fold: {errors}.",
        ]
