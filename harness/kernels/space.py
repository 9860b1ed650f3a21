"""A constrained space of variants, counted and sampled without being listed."""

import ast
import itertools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.config import Scalar
from harness.core.errors import ConfigError
from harness.kernels.expressions import evaluate, expression, names_in

MAX_LINKED_COMBINATIONS = 200_000

Number = int | float
Point = dict[str, Scalar]


@dataclass(frozen=True)
class _Factor:
    """Parameters that constraints link, and the combinations that are valid."""

    names: tuple[str, ...]
    rows: dict[tuple[Scalar, ...], None]


class VariantSpace:
    """The product of its factors, so a uniform number below `size` is a uniform point."""

    def __init__(self, axes: Mapping[str, Sequence[Scalar]], constraints: Sequence[str]) -> None:
        self.axes = {name: list(dict.fromkeys(values)) for name, values in axes.items()}
        rules = [expression(text, "the constraint") for text in constraints]
        groups = [{name} for name in axes]
        for rule in rules:
            if not (names := names_in(rule)):
                raise ConfigError(f"the constraint `{ast.unparse(rule)}` names no parameter")
            if unknown := names - axes.keys():
                evaluate(ast.Name(min(unknown)), dict.fromkeys(axes, 0))
            linked = set().union(*(group for group in groups if group & names))
            groups = [linked, *(group for group in groups if not group & names)]
        ordered = sorted(tuple(sorted(group)) for group in groups)
        self._factors = [self._factor(names, rules) for names in ordered]
        self.size = math.prod(len(factor.rows) for factor in self._factors)

    def _factor(self, names: tuple[str, ...], rules: list[ast.expr]) -> _Factor:
        axes = [self.axes[name] for name in names]
        if math.prod(map(len, axes)) > MAX_LINKED_COMBINATIONS:
            raise ConfigError(
                f"constraints link {', '.join(names)}, whose combinations are past the limit of "
                f"{MAX_LINKED_COMBINATIONS:,}",
                "give them fewer values",
            )
        own = [rule for rule in rules if names_in(rule) & set(names)]
        rows = dict.fromkeys(
            row
            for row in itertools.product(*axes)
            if all(evaluate(rule, dict(zip(names, row, strict=True))) for rule in own)
        )
        if not rows:
            broken = " and ".join(map(ast.unparse, own)) or "being given"
            raise ConfigError(f"no values of {', '.join(names)} meet `{broken}`", "set others")
        return _Factor(names, rows)

    def valid(self, point: Mapping[str, object]) -> bool:
        return all(tuple(map(point.get, f.names)) in f.rows for f in self._factors)

    def sample(self, count: int, seed: int) -> list[Point]:
        """Draw distinct points uniformly; all of them, shuffled, if there are no more."""
        draw = random.Random(seed)
        if self.size <= 2 * count:
            chosen = dict.fromkeys(draw.sample(range(self.size), min(count, self.size)))
        else:
            chosen = {}
            while len(chosen) < count:
                chosen[draw.randrange(self.size)] = None
        tables = [(factor.names, list(factor.rows)) for factor in self._factors]
        points = []
        for index in chosen:
            point: Point = dict.fromkeys(self.axes, 0.0)
            for names, rows in tables:
                index, at = divmod(index, len(rows))
                point.update(zip(names, rows[at], strict=True))
            points.append(point)
        return points
