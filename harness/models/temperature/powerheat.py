"""PowerHeat (Agusti et al., 2024): one boosted model a server, from its CPU temperature alone."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import msgspec
import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Indices
from harness.core.errors import ConfigError, DataError
from harness.core.remedies import setting
from harness.models.estimator import Estimator, Task
from harness.models.learners.forest import Forest
from harness.models.parallel import parallel_map
from harness.models.scoring.scores import mape_pct
from harness.models.temperature import sensors
from harness.models.temperature.sensors import Sensors

if TYPE_CHECKING:
    from optuna import Trial

FOLDS = 5
MAX_TREES = 2000
PATIENCE = 50
MIN_ROWS = 10


class ServerModel(msgspec.Struct, frozen=True):
    """One server's trees, and the search that chose their settings."""

    forest: Forest
    settings: dict[str, int | float]
    search_mape_pct: float | None


def _search_folds(count: int, as_paper: bool, seed: int) -> list[tuple[Indices, Indices, Indices]]:
    """Return each fold's rows to learn from, to stop by and to score on. Rows are in time order."""
    blocks, parts = np.array_split(np.arange(count), FOLDS), []
    for k, test in enumerate(blocks):
        rest = np.setdiff1d(np.arange(count), test)
        stop = blocks[(k + 2) % FOLDS]
        if as_paper:
            stop = np.random.default_rng([seed, k]).choice(rest, len(test), replace=False)
        parts.append((np.setdiff1d(rest, stop), stop, test))
    return parts


def _suggest(trial: "Trial", as_paper: bool) -> dict[str, float]:
    settings = {
        "eta": trial.suggest_float("eta", 0.01, 3 if as_paper else 0.3, log=True),
        "max_depth": trial.suggest_int("max_depth", 1, 9),
        "subsample": trial.suggest_float("subsample", 0.1, 1),
        "gamma": trial.suggest_float("gamma", 1e-8, 1),
    }
    if as_paper:
        settings["colsample_bytree"] = trial.suggest_float("colsample_bytree", 0.1, 1)
    return settings


def fit_server(x: Floats, y: Floats, trials: int, as_paper: bool, seed: int) -> ServerModel:
    """Search by TPE for the lowest mean MAPE over five folds, then fit all rows with the winner."""
    import optuna
    import xgboost

    def rows(chosen: Indices) -> xgboost.DMatrix:
        return xgboost.DMatrix(x[chosen, None], y[chosen], nthread=1)

    shared = {"nthread": 1, "seed": seed, "verbosity": 0}
    folds = [
        (rows(a), rows(b), rows(c), y[b], y[c]) for a, b, c in _search_folds(len(y), as_paper, seed)
    ]

    def error(trial: optuna.Trial) -> float:
        settings, errors, sizes = _suggest(trial, as_paper) | shared, [], []
        for train, stop, test, stop_y, test_y in folds:
            # The same rule as xgboost's early stopping, whose callbacks cost more than the trees.
            booster, least, size = xgboost.Booster(settings, [train, stop]), np.inf, 1
            for trees in range(1, MAX_TREES + 1):
                booster.update(train, trees - 1)
                residuals = booster.predict(stop, validate_features=False) - stop_y
                if (loss := residuals @ residuals) < least:
                    least, size = loss, trees
                elif trees - size >= PATIENCE:
                    break
            errors.append(mape_pct(test_y, booster.predict(test, iteration_range=(0, size))))
            sizes.append(size)
        trial.set_user_attr("trees", int(np.median(sizes)))
        return float(np.nan_to_num(np.mean(errors), nan=np.inf))  # A rate above 2 diverges.

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(error, n_trials=trials)
    trees = study.best_trial.user_attrs["trees"]
    booster = xgboost.train(study.best_params | shared, rows(np.arange(len(y))), trees)
    settings = study.best_params | {"trees": trees}
    return ServerModel(Forest.from_xgboost(booster), settings, study.best_value)


@dataclass
class AbsTemp(Estimator):
    """PowerHeat's ABS_TEMP: xgboost for each server, on its mean CPU temperature."""

    trials: int = 150
    procedure: Literal["blocked", "paper"] = "blocked"
    temperatures: str = ""
    reference: str = ""

    chips: list[str] = field(init=False, repr=False)
    idle: str | None = field(init=False, repr=False)
    servers: dict[str, ServerModel] = field(init=False, repr=False)

    splits = ("blocks",)
    score = "mape_pct"
    baselines = ("mean", "linear")
    history = True
    learns_transients = True

    def choose(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        """Settle the columns to read, and the idle server if there is one."""
        found = Sensors.of(task, self.temperatures).require()
        self.inputs = self.chips = found.heated if self.temperatures else found.chips
        self.idle = self.reference or task.reference

    def feature(self, frame: pd.DataFrame) -> Floats:
        """Return the one feature of each row."""
        return sensors.mean_of(frame, self.chips)

    def fit(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        if self.trials < 1:
            raise ConfigError(
                f"trials={self.trials} leaves nothing to choose from", "give 1 or more"
            )
        self.choose(frame, target, task)
        x = self.feature(frame)
        usable = frame[~np.isnan(x) & (target > 0) & (frame["node"] != self.idle)]
        by_node = usable.sort_values("time_s", kind="stable").groupby("node").groups
        rows = {str(node): np.array(at) for node, at in by_node.items() if len(at) >= MIN_ROWS}
        if not rows:
            raise DataError(f"no server has {MIN_ROWS} rows with a temperature and {task.target}")
        as_paper = self.procedure == "paper"
        jobs = [(x[at], target[at], self.trials, as_paper, task.seed) for at in rows.values()]
        fits = parallel_map(fit_server, jobs, progress=task.progress)
        self.servers = dict(zip(rows, fits, strict=True))

    def predict(self, frame: pd.DataFrame) -> Floats:
        x, estimate = self.feature(frame), np.full(len(frame), np.nan)
        for node, rows in frame.groupby("node").indices.items():
            # Where either side has no name, a lone server is the same machine.
            lone = len(self.servers) == 1 and "" in (node, *self.servers)
            server = next(iter(self.servers.values())) if lone else self.servers.get(str(node))
            if server:
                estimate[rows] = server.forest.predict(x[rows, None])
        return np.where(np.isnan(x), np.nan, estimate)

    def reads_other_nodes(self) -> bool:
        return False

    def notes(self) -> list[str]:
        trees = np.median([server.settings["trees"] for server in self.servers.values()])
        how = (
            "the paper's ranges and random stopping rows"
            if self.procedure == "paper"
            else "a block of time to stop by (--set procedure=paper is the literal one)"
        )
        notes = [
            f"One model for each of {len(self.servers)} servers, on the mean of "
            f"{', '.join(self.chips)}; the median has {trees:.0f} trees. Others get no estimate.",
            f"{self.trials} TPE trials on {FOLDS} folds, with {how}.",
        ]
        if self.idle:
            notes.append(f"The reference server {self.idle} is left out of the scores.")
        return notes

    def details(self) -> dict[str, object]:
        return {"servers": {node: server.settings for node, server in self.servers.items()}}


@dataclass
class RelTemp(AbsTemp):
    """PowerHeat's REL_TEMP: the same, on the rise over an idle server's or the coolant's."""

    coolant: str = ""

    def choose(self, frame: pd.DataFrame, target: Floats, task: Task) -> None:
        super().choose(frame, target, task)
        if self.idle and not self.coolant:
            sensors.require_idle(frame, self.idle, super().feature(frame), target)
        elif coolant := Sensors.of(task, self.temperatures, self.coolant).coolant:
            self.inputs = [*self.chips, *coolant]
        else:
            raise DataError(
                "rel-temp needs an idle server or an inlet or coolant sensor",
                f"write reference = true in the lab file, or give {setting('reference', 'NODE')} "
                f"or {setting('coolant', 'COLUMN')}",
            )

    def feature(self, frame: pd.DataFrame) -> Floats:
        own = super().feature(frame)
        if coolant := self.inputs[len(self.chips) :]:
            return own - sensors.mean_of(frame, coolant)
        return own - sensors.reference_temperature(frame, str(self.idle), own)

    def reads_other_nodes(self) -> bool:
        return self.inputs == self.chips

    def notes(self) -> list[str]:
        base = ", ".join(self.inputs[len(self.chips) :]) or f"{self.idle}, which was found idle"
        return [*super().notes(), f"Temperatures are relative to {base}."]
