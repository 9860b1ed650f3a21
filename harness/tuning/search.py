"""Choosing which variants to measure. A live lab and a replayed table drive the same code."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy.special import log_ndtr, ndtr

from harness.core.arrays import Array
from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.core.remedies import option
from harness.models.parallel import one_thread
from harness.models.variants.encoding import Encoding
from harness.models.variants.gaussian import Chain, Covariance
from harness.tuning.tuning import Goal, TuningRow, Variant, checked, variants_of

MeasureVariants = Callable[[list[Variant]], Sequence[TuningRow]]
"""Returns each point's outcomes, in order, with a `status` other than `ok` where one failed."""
Levels = tuple[int, ...]
"""A point, as the position of each of its values on its axis."""

INITIAL_POINTS = 10
FINALISTS = 3
RESTART_EVERY = 20
MAX_MODELLED = 300
# The model is surer of itself than it should be, until no budget is left to follow up a find.
EXPLORATION, FINAL_EXPLORATION = 1.5, 0.5
MUTANTS = 1500
EXTREMES = 10
PAPER_POOL = 50_000


class SearchSpace(Protocol):
    """The variants to choose from."""

    @property
    def axes(self) -> Mapping[str, Sequence[Scalar]]: ...

    def sample(self, count: int, seed: int) -> Sequence[Mapping[str, Scalar]]:
        """Return distinct valid points, drawn uniformly; all of them if there are fewer."""

    def valid(self, point: Variant) -> bool: ...


@dataclass
class Search:
    """Spends a budget of measurements. `history` holds them all, also after an interruption."""

    space: SearchSpace
    measure: MeasureVariants
    goal: Goal = field(default_factory=Goal)
    budget: int = 100
    seed: int = 0
    batch: int = 1
    """How many points can be measured at once."""
    noisy: bool = True
    """Whether measuring a point again tells anything new."""
    pool_size: int = 5000
    starts: Sequence[Mapping[str, Scalar]] = ()
    on_batch: Callable[[Sequence[TuningRow]], None] | None = None
    history: list[TuningRow] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._axes = {name: list(values) for name, values in self.space.axes.items()}
        self._positions = {n: {v: i for i, v in enumerate(vs)} for n, vs in self._axes.items()}
        self._columns = {name: _column(values) for name, values in self._axes.items()}
        self._encoding = Encoding.of(self._columns)
        self._chains: dict[str, Chain] = {}
        self._tried: set[Levels] = set()
        self._steps = 0

    def guided(self) -> None:
        """Measure where a Gaussian process expects the most improvement within the limits."""
        self._draw_pool(self.pool_size)
        budget = self._exploring_budget()
        initial = [self._levels(point) for point in self.starts] + self._pool[:INITIAL_POINTS]
        self._try(
            initial[: min(budget, max(INITIAL_POINTS, self.batch, len(self.starts) + 5))], "random"
        )
        while (left := budget - len(self.history)) > 0:
            # Past the model's size, choosing costs more and each measurement tells less.
            count = min(left, max(self.batch, len(self.history) // (MAX_MODELLED // 2)))
            # A slowdown limit hangs on the fastest variant, so look for that first.
            seeks_fastest = self.goal.slowdown_pct is not None and len(self.history) < budget * 0.4
            goal = Goal("runtime_s", self.goal.power_cap_w) if seeks_fastest else self.goal
            with one_thread():
                chosen = self._choose(count, goal)
            if not chosen:
                break
            self._try(chosen, "guided")
        self._confirm()

    def random(self) -> None:
        """Measure variants that are drawn uniformly."""
        self._draw_pool(self.budget)
        self._try(self._pool[: self._exploring_budget()], "random")
        self._confirm()

    def paper(self) -> None:
        """Tiwari et al. (2012): sample at random, predict the rest, and measure both extremes."""
        from harness.models.variants.tiwari import LogNetwork

        budget = self._exploring_budget()
        extremes = min(EXTREMES, budget // 5)
        self._draw_pool(max(PAPER_POOL, budget))
        self._try(self._pool[: budget - 2 * extremes], "random")
        variants, rest = self._variants(), [p for p in self._pool if p not in self._tried]
        if extremes and rest and len(variants) > 2:
            x = self._encode(map(self._levels, variants))[:, : self._encoding.width]
            at = self._encode(rest)[:, : self._encoding.width]
            with one_thread():
                predicted = {
                    name: LogNetwork.fit(x, _outcome(variants, name), self.seed).predict(at)
                    for name in self.goal.needs
                }
            allowed = np.ones(len(rest), dtype=bool)
            for name, limit in self.goal.limits(variants).items():
                allowed &= predicted[name] <= limit
            values = predicted[self.goal.objective]
            lowest = np.lexsort((values, ~allowed))[:extremes].tolist()
            highest = [i for i in np.argsort(-values)[:extremes].tolist() if i not in lowest]
            for stage, chosen in (("lowest", lowest), ("highest", highest)):
                notes = [{f"predicted_{self.goal.objective}": float(values[i])} for i in chosen]
                self._record([rest[i] for i in chosen], stage, notes)
        self._confirm()

    def reject(self, variant: TuningRow, reason: str) -> None:
        """Fail every measurement of a variant that has turned out to be wrong."""
        for row in self.history:
            if self._levels(row) == self._levels(variant):
                row |= {"status": "failed", "message": reason}

    def _finals(self) -> tuple[int, int]:
        """Return the number of finalists, and how often each is measured again."""
        count = min(FINALISTS, -(-self.budget // 10)) if self.noisy and self.budget > 3 else 0
        return count, 2 if self.budget < 60 else 3

    def _exploring_budget(self) -> int:
        return self.budget - math.prod(self._finals())

    def _confirm(self) -> None:
        """Measure the best again, in turns, so that drift does not favour one."""
        (count, repeats), ranked = self._finals(), self.goal.ranked(self._variants())
        finalists = ranked[:count]
        if self.goal.slowdown_pct is not None and len(finalists) > 1:
            fastest = min(ranked, key=lambda row: row["runtime_s"])  # the limit hangs on it
            finalists[-1] = finalists[-1] if fastest in finalists else fastest
        self._record([self._levels(row) for row in finalists] * repeats, "finalist")

    def _draw_pool(self, count: int) -> None:
        points = self.space.sample(count, self.seed)
        if not points:
            raise ConfigError(
                "the space has no valid point", f"widen the values given with {option('set')}"
            )
        self._pool = [self._levels(points[i]) for i in self._rng.permutation(len(points))]
        self._pool_x = self._encode(self._pool)
        self._whole = len(points) < count

    def _try(self, points: Sequence[Levels], stage: str) -> None:
        self._record([p for p in dict.fromkeys(points) if p not in self._tried], stage)

    def _record(
        self, chosen: Sequence[Levels], stage: str, notes: Sequence[TuningRow] = ()
    ) -> None:
        if not chosen:
            return
        points = [self._point(levels) for levels in chosen]
        measured = zip(points, self.measure(points), notes or [{}] * len(points), strict=True)
        for point, outcomes, note in measured:
            row = checked(outcomes, self.goal.needs)
            self.history.append(point | {"stage": stage} | row | note | point)
        self._tried.update(chosen)
        if self.on_batch:
            self.on_batch(self.history)

    def _choose(self, count: int, goal: Goal) -> list[Levels]:
        variants = self._variants()
        if len(variants) < 3:
            return [levels for levels in self._pool if levels not in self._tried][:count]
        ranked, limits = goal.ranked(variants), goal.limits(variants)
        acquisitions = self._acquisitions(variants, ranked, goal.objective, limits)
        incumbents = [self._levels(row) for row in (ranked or variants)[:3]]
        chosen: list[Levels] = []
        for _ in range(count):
            found = self._best(self._pool, self._pool_x, acquisitions, chosen, 3)
            for _ in range(0 if self._whole else 2):
                near = [*found, *self._mutants([*found, *incumbents])]
                found = self._best(near, self._encode(near), acquisitions, chosen, 3)
            if not found:
                break
            chosen.append(found[0])
            for acquisition in acquisitions:
                acquisition.add_pending(self._encode(found[:1]))
        return chosen

    def _acquisitions(
        self,
        variants: list[TuningRow],
        ranked: list[TuningRow],
        objective: str,
        limits: Mapping[str, float],
    ) -> list["_Acquisition"]:
        """Model the objective, once a variant keeps to the limits, and each limited outcome."""
        if len(variants) > MAX_MODELLED:
            best = (ranked or variants)[: MAX_MODELLED // 2]
            drawn = self._rng.choice(len(variants), MAX_MODELLED // 2, replace=False)
            variants = list({id(v): v for v in [*best, *(variants[i] for i in drawn)]}.values())
        good = [self._levels(row) for row in variants]
        failed = [self._levels(row) for row in self.history if row["status"] != "ok"]
        x = self._encode(good)
        targets = {
            f"{name} limit": (x, np.log(_outcome(variants, name)), np.log(limit), False)
            for name, limit in limits.items()
        }
        if ranked:
            # As speed or efficiency, the many poor variants matter less than the best.
            y, incumbent = -1 / _outcome(variants, objective), -1 / ranked[0][objective]
            targets[objective] = (x, y, incumbent, True)
        if failed := failed[-MAX_MODELLED // 3 :]:
            broken = np.r_[np.zeros(len(good)), np.ones(len(failed))]
            targets["failure"] = (self._encode(good + failed), broken, 0.5, False)
        closing = len(self.history) >= 0.85 * self._exploring_budget()
        acquisitions, exploration = [], FINAL_EXPLORATION if closing else EXPLORATION
        for name, (x, y, bound, improve) in targets.items():
            centre, scale = y.mean(), y.std() or 1.0
            y = (y - centre) / scale
            if name not in self._chains or self._steps % RESTART_EVERY == 0:
                self._chains[name] = Chain(self._encoding, self._rng)
                self._chains[name].optimise(x, y, 30)
            self._chains[name].sample(x, y, 1)
            kernel = self._chains[name].kernel()
            acquisitions.append(
                _Acquisition(kernel, x, y, (bound - centre) / scale, exploration * improve)
            )
        self._steps += 1
        return acquisitions

    def _best(
        self,
        points: Sequence[Levels],
        x: Array,
        acquisitions: Sequence["_Acquisition"],
        pending: Sequence[Levels],
        count: int,
    ) -> list[Levels]:
        value = np.sum([acquisition.log_value(x) for acquisition in acquisitions], axis=0)
        found: list[Levels] = []
        for levels in map(points.__getitem__, np.argsort(-value, kind="stable")):
            new = levels not in self._tried and levels not in pending and levels not in found
            if new and self.space.valid(self._point(levels)):
                found.append(levels)
                if len(found) == count:
                    break
        return found

    def _mutants(self, parents: Sequence[Levels]) -> list[Levels]:
        """Move one to three parameters of each parent: by one step, or anywhere."""
        sizes = np.array([len(values) for values in self._axes.values()])
        free, rng = np.flatnonzero(sizes > 1), self._rng
        points = np.array(parents)[rng.integers(len(parents), size=MUTANTS)]
        for share in (1.0, 0.7, 0.3):
            rows = np.flatnonzero(rng.random(MUTANTS) < share)
            axes = rng.choice(free, len(rows))
            stepped = (points[rows, axes] + rng.choice([-1, 1], len(rows))).clip(0, sizes[axes] - 1)
            anywhere = rng.integers(sizes[axes])
            points[rows, axes] = np.where(rng.random(len(rows)) < 0.5, stepped, anywhere)
        return list(dict.fromkeys(map(tuple, points.tolist())))

    def _variants(self) -> list[TuningRow]:
        return variants_of(self.history, list(self._axes))

    def _levels(self, point: Mapping[str, Scalar]) -> Levels:
        return tuple(positions[point[name]] for name, positions in self._positions.items())

    def _point(self, levels: Levels) -> Variant:
        return {
            name: values[i] for (name, values), i in zip(self._axes.items(), levels, strict=True)
        }

    def _encode(self, points: Iterable[Levels]) -> Array:
        pairs = zip(self._columns.items(), np.array(list(points)).T, strict=True)
        return self._encoding.encode({name: column[at] for (name, column), at in pairs})


@dataclass
class _Acquisition:
    """One outcome's Gaussian process, and the bound that a new measurement should come in under."""

    kernel: Covariance
    x: Array
    y: Array
    bound: float
    exploration: float
    """For the objective, the factor on its uncertainty. Zero for a limit, which is just met."""

    def log_value(self, at: Array) -> Array:
        """Return the log of the expected improvement, or of the chance of keeping to a limit."""
        mean, deviation = self.kernel.posterior(self.x, self.y, at)
        if not self.exploration:
            return np.asarray(
                log_ndtr((self.bound - mean) / np.hypot(deviation, self.kernel.noise**0.5))
            )
        deviation *= self.exploration
        z = (self.bound - mean) / deviation
        near = z.clip(-6)
        gain = near * ndtr(near) + np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi)
        return np.asarray(np.log(deviation * gain) - (z**2 - near**2) / 2)

    def add_pending(self, point: Array) -> None:
        """Take a pending point to come out as predicted, so that a batch spreads out."""
        mean, _ = self.kernel.posterior(self.x, self.y, point)
        self.x, self.y = np.vstack([self.x, point]), np.r_[self.y, mean]
        if self.exploration:
            self.bound = min(self.bound, float(mean[0]))


def _column(values: Sequence[Scalar]) -> Array:
    text = any(isinstance(value, str) for value in values)
    return np.array(values, dtype=str if text else float)


def _outcome(variants: Sequence[TuningRow], name: str) -> Array:
    return np.array([row[name] for row in variants], dtype=float)
