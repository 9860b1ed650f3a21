"""The additive models of Da Costa et al. (2020): a few physical terms, fitted by least squares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from harness.core.arrays import Floats
from harness.core.errors import DataError
from harness.core.remedies import setting
from harness.models.baselines import Linear
from harness.models.estimator import Task, matrix
from harness.models.inputs.columns import mapped
from harness.tables.columns import matching
from harness.tables.features import load_columns

_CPU = r"(cpu|core|package|pkg|socket|proc)"
_FREQUENCY = r"(freq|frequency|clock|mhz|ghz)( [mgk]hz)?"
_TEMPERATURE = r"(temp|temperature|tmp)( c)?"
_RATE = r"( per s)?"
# For each input: what it is, and the names that it goes by, best first.
INPUTS = {
    "load": ("processor load", ()),
    "frequency": (
        "core frequency",
        (rf"{_CPU} \d+ {_FREQUENCY}", rf"((cpu|sm|avg|bzy) )?{_FREQUENCY}( \d+)?"),
    ),
    "temperature": (
        "core temperature",
        (
            rf"(cpu \d+ )?core( \d+)? {_TEMPERATURE}",
            rf"{_CPU}( id)?( \d+)? {_TEMPERATURE}",
            rf"(gpu( \d+)? )?{_TEMPERATURE}( \d+)?",
        ),
    ),
    "load_misses": ("last-level cache load misses", (rf"llc load misses{_RATE}",)),
    "store_misses": ("last-level cache store misses", (rf"llc store misses{_RATE}",)),
    "sent": ("bytes sent", (rf"(net )?(tx bytes|bytes (out|sent)){_RATE}",)),
    "received": ("bytes received", (rf"(net )?(rx bytes|bytes (in|recv|received)){_RATE}",)),
}
OMIT = "none"


def _recognised(role: str, columns: Sequence[str]) -> list[str]:
    if role == "load":
        return load_columns(columns)
    return next(filter(None, (matching(columns, pattern) for pattern in INPUTS[role][1])), [])


@dataclass
class Cap(Linear):
    """Capacitive: P = w0 + w1 * load * sum of the cores' frequencies.

    Each option names that input's columns, or is `none` to do without it.
    """

    roles: ClassVar[tuple[str, ...]] = ("load", "frequency")

    load: str = ""
    frequency: str = ""

    columns: dict[str, list[str]] = field(init=False, repr=False)
    """The columns of each role that varied."""

    def choose(self, task: Task) -> list[str]:
        self.columns = {}
        lacking = []
        for role in self.roles:
            if (option := getattr(self, role)) == OMIT:
                continue
            # An input that never varied is a constant, which the weights absorb.
            offered = replace(task, features=task.features + task.constants)
            found = mapped(option, offered) or _recognised(role, offered.features)
            if varying := [column for column in found if column in task.features]:
                self.columns[role] = varying
            if not found:
                lacking.append(role)
        if lacking:
            settings = " ".join(setting(role, "COLUMNS") for role in lacking)
            raise DataError(
                f"the data lacks {', '.join(INPUTS[role][0] for role in lacking)}",
                f"name the columns with {settings}, "
                f"or do without an input, as in {setting(lacking[0], OMIT)}",
            )
        if not self.columns:
            raise DataError("none of this model's inputs varies in the data")
        return list(dict.fromkeys(name for found in self.columns.values() for name in found))

    def terms(self, frame: pd.DataFrame) -> Floats:
        roles = [role for role in self.roles if role in self.columns]  # JSON keeps no order
        sums = {role: matrix(frame, self.columns[role]).sum(axis=1) for role in roles}
        if "load" in sums:
            sums["load"] *= sums.pop("frequency", 1) / len(self.columns["load"])
        return np.column_stack(list(sums.values()))

    def term_names(self) -> list[str]:
        roles = list(self.columns)
        return ["load * frequency", *roles[2:]] if roles[:2] == ["load", "frequency"] else roles

    def term_units(self, task: Task) -> list[str]:
        units = {role: task.units.get(found[0], "") for role, found in self.columns.items()}
        factors = ([units[role] for role in term.split(" * ")] for term in self.term_names())
        return [" ".join(own) if all(own) else "" for own in factors]

    def notes(self) -> list[str]:
        given = "; ".join(f"{role}: {', '.join(found)}" for role, found in self.columns.items())
        absent = [role for role in self.roles if role not in self.columns]
        without = [f"Constant or omitted: {', '.join(absent)}"] if absent else []
        return [*super().notes(), f"Inputs, each a sum but for the mean load. {given}", *without]


@dataclass
class CapLeak(Cap):
    """Capacitive and leakage: `cap` + w2 * sum of the cores' temperatures."""

    roles = (*Cap.roles, "temperature")

    temperature: str = ""


@dataclass
class Aggr(CapLeak):
    """Aggregate: `capleak` + last-level cache misses + network bytes, each with its weight."""

    roles = tuple(INPUTS)

    load_misses: str = ""
    store_misses: str = ""
    sent: str = ""
    received: str = ""
