"""Choosing which variants to measure. A live lab and a replayed table drive the same code."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from harness.core.arrays import Array
from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.core.remedies import option
from harness.models.parallel import one_thread
from harness.models.variants.encoding import Encoding
from harness.models.variants.gaussian import Chain
from harness.tuning.acquisition import COMPROMISE, Acquisition, with_compromise
from harness.tuning.state import ChosenVariant
from harness.tuning.tuning import (
    Goal,
    TuningRow,
    Variant,
    checked,
    variants_of,
    within,
)

MeasureVariants = Callable[[list[ChosenVariant]], Sequence[TuningRow]]
"""Returns each point's outcomes, in order, with a `status` other than `ok` where one failed."""
Levels = tuple[int, ...]
"""A point, as the position of each of its values on its axis."""

INITIAL_POINTS = 10
FINALISTS = 3
RESTART_EVERY = 20
MAX_MODELLED = 300
# Past so many measurements each tells less, so the model is renewed only when they grow by a share.
ONE_BY_ONE, GROWTH = 100, 1 / 25
# Such a batch comes from a shortlist of this many for each place. It is spread over so many places.
SHORTLIST, MAX_SPREAD = 20, 32
# The model is surer of itself than it should be, until no budget is left to follow up a find.
EXPLORATION, FINAL_EXPLORATION = 1.5, 0.5
# A search has stalled if so many measurements have not gained this factor.
PATIENCE, LEAST_GAIN = 8, 1.03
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
    begun: int = 0
    """How much of the history is from before this budget was given."""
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
        while (left := self._left()) > 0:
            late = int(len(self.history) * GROWTH) if len(self.history) >= ONE_BY_ONE else 1
            count = min(left, max(self.batch, late))
            # A slowdown limit hangs on the fastest variant, so look for that first.
            seeks_fastest = self.goal.slowdown_pct is not None and len(self.history) < budget * 0.4
            goal = Goal("runtime_s", self.goal.power_cap_w) if seeks_fastest else self.goal
            with one_thread():
                chosen = self._choose(count, goal)
            if not chosen:
                break
            self._try(chosen, "guided")
        self._confirm()

    def pareto(self) -> None:
        """Search as `guided` does, each time for another point of the time and energy front."""
        self.goal = replace(self.goal, front=True)
        self.guided()

    def random(self) -> None:
        """Measure variants that are drawn uniformly."""
        self._draw_pool(self.budget)
        self._try(self._pool, "random")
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
                self._record([rest[i] for i in chosen[: self._left()]], stage, notes)
        self._confirm()

    def restore(self, measured: Iterable[tuple[ChosenVariant, TuningRow]]) -> None:
        """Take these measurements as the whole history so far."""
        self.history, self._tried = [], set()
        for chosen, outcomes in measured:
            if not self.space.valid(chosen.point) or chosen.point.keys() != self._axes.keys():
                raise ConfigError(f"the variant {chosen.point} is no longer in the space")
            self._add(chosen, outcomes)

    def reject(self, variant: TuningRow, reason: str) -> None:
        """Fail every measurement of a variant that has turned out to be wrong."""
        for row in self.history:
            if self._levels(row) == self._levels(variant):
                row |= {"status": "failed", "message": reason}

    def _finals(self) -> tuple[int, int]:
        """Return the number of finalists, and how often each is measured again."""
        budget = self.budget - self.begun
        count = min(FINALISTS, -(-budget // 10)) if self.noisy and budget > 3 else 0
        return count, 2 if budget < 60 else 3

    def _left(self) -> int:
        """Return how many more variants may be tried. None may, once the finals have begun."""
        return 0 if self._finals_made() else max(self._exploring_budget() - len(self.history), 0)

    def _finals_made(self) -> list[TuningRow]:
        return [row for row in self.history[self.begun :] if row["stage"] == "finalist"]

    def _exploring_budget(self) -> int:
        return self.budget - math.prod(self._finals())

    def _confirm(self) -> None:
        """Measure the best again, in turns, so that drift does not favour one."""
        (count, repeats), made = self._finals(), self._finals_made()
        before = self.history[: len(self.history) - len(made)]
        ranked = self.goal.ranked(variants_of(before, list(self._axes)))
        finalists = ranked[:count]
        if self.goal.slowdown_pct is not None and len(finalists) > 1:
            fastest = min(ranked, key=lambda row: row["runtime_s"])  # the limit hangs on it
            finalists[-1] = finalists[-1] if fastest in finalists else fastest
        # After an interruption, the finalists that were measured already keep their places.
        places = list(dict.fromkeys(map(self._levels, [*made, *finalists])))[:count]
        self._record((places * repeats)[len(made) :], "finalist")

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
        new = [p for p in dict.fromkeys(points) if p not in self._tried]
        self._record(new[: self._left()], stage)

    def _record(
        self, points: Sequence[Levels], stage: str, notes: Sequence[dict[str, float]] = ()
    ) -> None:
        if not points:
            return
        pairs = zip(points, notes or [{}] * len(points), strict=False)
        chosen = [ChosenVariant(self._point(levels), stage, note) for levels, note in pairs]
        for each, outcomes in zip(chosen, self.measure(chosen), strict=True):
            self._add(each, outcomes)
        if self.on_batch:
            self.on_batch(self.history)

    def _add(self, chosen: ChosenVariant, outcomes: TuningRow) -> None:
        row, point = checked(outcomes, self.goal.needs), chosen.point
        self.history.append(point | {"stage": chosen.stage} | row | chosen.predicted | point)
        self._tried.add(self._levels(point))

    def _choose(self, count: int, goal: Goal) -> list[Levels]:
        variants = self._variants()
        if len(variants) < 3:
            return [levels for levels in self._pool if levels not in self._tried][:count]
        if goal.front:
            weight = min(max(self._rng.uniform(-0.2, 1.2), 0), 1)  # the ends more often
            variants = with_compromise(variants, weight)
            goal = replace(goal, objective=COMPROMISE)
        ranked, limits = goal.ranked(variants), goal.limits(variants)
        if rival := self._rival(ranked, goal.objective, limits):
            ranked = [row for row in ranked if self._levels(row)[rival[0]] == rival[1]] or ranked
        acquisitions = self._acquisitions(variants, ranked, goal.objective, limits)
        incumbents = [self._levels(row) for row in (ranked or variants)[:3]]
        chosen: list[Levels] = []

        def best(most: int) -> list[Levels]:
            found = self._best(self._pool, self._pool_x, acquisitions, chosen, rival, most)
            for _ in range(0 if self._whole else 2):
                near = [*found, *self._mutants([*found[:3], *incumbents])]
                found = self._best(near, self._encode(near), acquisitions, chosen, rival, most)
            return found

        is_late = len(self.history) >= ONE_BY_ONE
        shortlist = best(max(SHORTLIST * min(count, MAX_SPREAD), count)) if is_late else []
        x = self._encode(shortlist) if shortlist else None
        for _ in range(min(count, MAX_SPREAD) if is_late else count):
            found = best(3) if x is None else self._best(shortlist, x, acquisitions, chosen, rival)
            if not found:
                break
            chosen.append(found[0])
            for acquisition in acquisitions:
                acquisition.add_pending(self._encode(found[:1]))
        return list(dict.fromkeys([*chosen, *shortlist]))[:count]

    def _rival(
        self, ranked: list[TuningRow], objective: str, limits: Mapping[str, float]
    ) -> tuple[int, int] | None:
        """Return a text parameter's axis and another of its values, if the search has stalled.

        Each such value may have an optimum of its own, which the model does not foresee. So two
        steps in three then improve on the best of the value that has had the least of a chance.
        """
        earlier = within([row for row in self.history[:-PATIENCE] if row["status"] == "ok"], limits)
        if not ranked or not earlier or objective == COMPROMISE or self._is_closing():
            return None
        best: float = ranked[0][objective]
        if self._steps % 3 == 0 or min(row[objective] for row in earlier) > best * LEAST_GAIN:
            return None
        rivals = []
        for axis, (name, values) in enumerate(self._axes.items()):
            if self._columns[name].dtype.kind != "U":
                continue
            tried = Counter(levels[axis] for levels in self._tried)
            bests: dict[Scalar, float] = {row[name]: row[objective] for row in reversed(ranked)}
            rivals += [
                (tried[level] * bests.get(value, best), axis, level)
                for level, value in enumerate(values)
                if value != ranked[0][name]
            ]
        return min(rivals)[1:] if rivals else None

    def _is_closing(self) -> bool:
        return len(self.history) >= 0.85 * self._exploring_budget()

    def _acquisitions(
        self,
        variants: list[TuningRow],
        ranked: list[TuningRow],
        objective: str,
        limits: Mapping[str, float],
    ) -> list[Acquisition]:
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
        acquisitions, exploration = [], FINAL_EXPLORATION if self._is_closing() else EXPLORATION
        for name, (x, y, bound, improve) in targets.items():
            centre, scale = y.mean(), y.std() or 1.0
            y = (y - centre) / scale
            if name not in self._chains or self._steps % RESTART_EVERY == 0:
                self._chains[name] = Chain(self._encoding, self._rng)
                self._chains[name].optimise(x, y, 30)
            self._chains[name].sample(x, y, 1)
            kernel = self._chains[name].kernel()
            acquisitions.append(
                Acquisition(kernel, x, y, (bound - centre) / scale, exploration * improve)
            )
        self._steps += 1
        return acquisitions

    def _best(
        self,
        points: Sequence[Levels],
        x: Array,
        acquisitions: Sequence[Acquisition],
        pending: Sequence[Levels],
        rival: tuple[int, int] | None,
        most: int = 1,
    ) -> list[Levels]:
        """Return the `most` most promising new points; those with the `rival` value go first."""
        value = np.sum([acquisition.log_value(x) for acquisition in acquisitions], axis=0)
        is_other = [bool(rival and levels[rival[0]] != rival[1]) for levels in points]
        found: dict[Levels, None] = {}
        for levels in map(points.__getitem__, np.lexsort((-value, is_other))):
            new = levels not in self._tried and levels not in pending and levels not in found
            if new and self.space.valid(self._point(levels)):
                found[levels] = None
                if len(found) == most:
                    break
        return list(found)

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


def _column(values: Sequence[Scalar]) -> Array:
    text = any(isinstance(value, str) for value in values)
    return np.array(values, dtype=str if text else float)


def _outcome(variants: Sequence[TuningRow], name: str) -> Array:
    return np.array([row[name] for row in variants], dtype=float)
