"""Time and energy by the name of a region: a phase that a program announced, once or many times.

A region that the meter can see gets the mean of its repetitions' own energies. A shorter one is in
the readings only as a share of their windows, so its power is fitted to all those shares at once.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from harness.core.arrays import Floats, Mask
from harness.core.journal import SYNC_PHASES
from harness.core.notes import Note
from harness.dataset.ratios import SampleMean, student_95
from harness.dataset.store import Dataset
from harness.dataset.summary import is_sound

COLUMNS = [
    *("workload", "node", "region", "count", "runtime_s", "energy_j", "energy_ci_j"),
    *("total_s", "total_energy_j", "mean_power_w", "method", "message"),
]
# A region of fewer windows has too few whole readings for its edges to be made good.
SEEN_WINDOWS = 3
MIN_REPETITIONS, MAX_NAMES = 8, 100
MAX_INTERVAL_SHARE = 0.25
# A reading with more of a say in its own fitted value cannot show an error.
MAX_LEVERAGE = 0.8
INSTANT_S = 1e-3
# The finer steps tell brief work beside a region from it. Not all readings can resolve them.
FIRST_SURROUNDING_SHARES = (0.25, 0.5)


def regions(dataset: Dataset, *, at_least: int = 2) -> pd.DataFrame:
    """Return a row for each region of each workload and node that has `at_least` so many names.

    `runtime_s` and `energy_j` are for one repetition, and `energy_ci_j` is half of a 95% interval.
    """
    runs, phases = dataset.runs, dataset.phases
    key = [name for name in ("source", "workload", "node") if name in phases]
    sound = runs.loc[is_sound(runs), [*key, "run", "end_s"]].drop_duplicates([*key, "run"])
    own = phases.merge(sound, on=[*key, "run"], suffixes=("", "_of_run"))
    own = own[~own["phase"].isin(SYNC_PHASES) & (own["start_s"] < own["end_s_of_run"] - 1e-6)]
    names = own.groupby(key)["phase"].transform("nunique")
    rows = [
        dict(zip(key, labels, strict=True)) | row
        for labels, spans in own[names >= at_least].groupby(key, sort=False)
        for row in _rows(dataset, spans.sort_values("start_s"))
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def _rows(dataset: Dataset, spans: pd.DataFrame) -> Iterator[dict[str, object]]:
    node = spans["node"].iloc[0]
    clocks = [found for found in dataset.metadata.alignment if found.target and found.node == node]
    window_s = max((found.window_s for found in clocks), default=0.0)
    by_name = {str(name): own for name, own in spans.groupby("phase", sort=False)}
    fit = None
    for name, own in by_name.items():
        length_s, known = own["duration_s"], own["loop_energy_j"].notna()
        is_seen = known.all() and (
            len(own) < MIN_REPETITIONS or length_s.median() >= SEEN_WINDOWS * window_s
        )
        method, why = "direct", None
        if is_seen:
            energy_j, half_j = _direct(own)
        elif not clocks:
            why = Note("region_unmetered")
        elif len(own) < MIN_REPETITIONS or len(by_name) > MAX_NAMES:
            why = Note("region_too_rare", {"least": MIN_REPETITIONS, "most": MAX_NAMES})
        else:
            doubt_s = max(found.uncertainty_s or 0.0 for found in clocks)
            fit = fit or _PooledFit(dataset.samples, by_name, window_s, doubt_s)
            method, (energy_j, half_j) = "pooled", fit.energy_j(name)
            if not half_j <= MAX_INTERVAL_SHARE * energy_j:
                why = Note("region_unresolved", {"share": MAX_INTERVAL_SHARE})
                if known.all():
                    method, why, (energy_j, half_j) = "direct", None, _direct(own)
        if why:
            method, energy_j, half_j = "withheld", math.nan, math.nan
        # A looped step is one phase, of which each start has its share.
        share = (own["runtime_s"] / length_s).fillna(1.0)
        total_j = energy_j * len(own)
        if method == "direct":
            energy_j, half_j = _direct(own, share)
        yield {
            "region": name,
            "count": len(own),
            "runtime_s": (length_s * (share if method == "direct" else 1.0)).mean(),
            "energy_j": energy_j,
            "energy_ci_j": half_j,
            "total_s": length_s.sum(),
            "total_energy_j": total_j,
            "mean_power_w": total_j / max(length_s.sum(), 1e-9),
            "method": method,
            "message": why.text if why else "",
        }


def _direct(spans: pd.DataFrame, share: "pd.Series[float] | float" = 1.0) -> tuple[float, float]:
    """Return the mean of the repetitions' energies, and half of its interval."""
    uncertainties_j = spans["loop_energy_uncertainty_j"] * share
    mean = SampleMean.of(spans["loop_energy_j"] * share, uncertainties_j)
    return mean.value, mean.half_interval if len(spans) > 1 else float(uncertainties_j.iloc[0])


class _Occupancy:
    """How much of any span of time one region takes."""

    def __init__(self, start_s: Floats, end_s: Floats) -> None:
        self.start_s, self.end_s = start_s, end_s
        edges_s = np.concatenate([start_s, end_s])
        order = np.argsort(edges_s, kind="stable")
        depth = np.cumsum(np.where(order < len(start_s), 1, -1))[:-1]
        self._knots_s = edges_s[order]
        self._spent_s = np.append(0, np.cumsum(np.diff(self._knots_s) * (depth > 0)))

    def within_s(self, start_s: Floats, end_s: Floats) -> Floats:
        spent_s = np.interp([start_s, end_s], self._knots_s, self._spent_s)
        within_s: Floats = spent_s[1] - spent_s[0]
        return within_s

    def surroundings(self, first_share: float, reach_s: float) -> list["_Occupancy"]:
        """Return ever longer spans just before the repetitions, and just after them.

        The first lasts `first_share` of a repetition, and each doubles the last, up to `reach_s`.
        """
        start_s, end_s = self.start_s, np.maximum.accumulate(self.end_s)
        pauses_s = (start_s[1:] - end_s[:-1]).clip(min=0)
        before_s, after_s = np.append(np.inf, pauses_s), np.append(pauses_s, np.inf)
        width_s = max(float(np.median(self.end_s - start_s)) * first_share, INSTANT_S)
        spans: list[_Occupancy] = []
        while not spans or width_s <= reach_s:
            spans.append(_Occupancy(start_s - before_s.clip(max=width_s), start_s))
            spans.append(_Occupancy(end_s, end_s + after_s.clip(max=width_s)))
            width_s *= 2
        return spans


class _PooledFit:
    """Watts as a level for each run, plus a step for each region times its share of the window.

    The time just before and after the region in question gets steps too. Without them, unnamed
    work that always comes there would count as the region's.
    """

    def __init__(
        self,
        samples: pd.DataFrame,
        by_name: dict[str, pd.DataFrame],
        window_s: float,
        doubt_s: float,
    ) -> None:
        first = next(iter(by_name.values())).iloc[0]
        rows = samples["power_w"].notna() & ~samples["repeat"]
        for name in ("source", "node"):
            if name in samples:
                rows &= samples[name] == first[name]
        # Times are counted from here, since sums of Unix times would lose their microseconds.
        origin_s = first["start_s"]
        self._end_s = samples.loc[rows, "time_s"].to_numpy() - origin_s
        self._watts = samples.loc[rows, "power_w"].to_numpy()
        self._window_s, self._doubt_s = max(window_s, INSTANT_S), doubt_s
        self._regions = {
            name: _Occupancy(*(own[["start_s", "end_s"]].to_numpy().T - origin_s))
            for name, own in by_name.items()
        }
        spans = pd.concat(by_name.values()).groupby("run").agg({"start_s": "min", "end_s": "max"})
        self._runs = _Occupancy(*(spans.to_numpy().T - origin_s))

    def energy_j(self, name: str) -> tuple[float, float]:
        """Return a region's mean energy and half of its interval; NaN if that is not known."""
        own = self._regions[name]
        start_s, reach_s = self._end_s - self._window_s, 2 * self._window_s
        spacing_s = float(np.median(np.diff(self._end_s))) if len(self._end_s) > 1 else 0.0
        reach_s = max(reach_s, 2 * spacing_s)
        is_near = own.within_s(start_s - reach_s, self._end_s + reach_s) > 0
        is_inside = self._runs.within_s(start_s, self._end_s) > 0.999 * self._window_s
        used = is_near & is_inside
        named = list(self._regions.values())
        for first_share in FIRST_SURROUNDING_SHARES:
            around = own.surroundings(first_share, self._window_s)
            energy_j, half_j = self._fit(own, named + around, used)
            if not math.isnan(half_j):
                break
        # The fit without the surroundings scatters less, but is biased by any work in them. So
        # it counts as far as the two agree, to within a standard error, and widens the interval.
        apart_j = self._fit(own, named, used)[0] - energy_j
        if not (half_j > 0 and math.isfinite(apart_j)):
            return energy_j, half_j
        shift_j = apart_j / (1 + (2 * apart_j / half_j) ** 2)
        return energy_j + shift_j, math.hypot(half_j, shift_j)

    def _fit(self, own: _Occupancy, terms: list[_Occupancy], used: Mask) -> tuple[float, float]:
        lengths_s = [other.within_s(own.start_s, own.end_s) for other in terms]
        weights_s = np.mean([own.end_s - own.start_s, *lengths_s], axis=1)

        def fitted(shift_s: float = 0.0, wider_s: float = 0.0) -> tuple[float, float]:
            window_s = max(self._window_s + wider_s, INSTANT_S)
            end_s = self._end_s[used] + shift_s + wider_s / 2
            spent_s = [other.within_s(end_s - window_s, end_s) for other in terms]
            shares = [np.ones(len(end_s)), *(each_s / window_s for each_s in spent_s)]
            return _estimate(shares, self._watts[used], weights_s)

        energy_j, half_j = fitted()
        # The window's middle and its end are each in doubt, and so its length twice as much.
        doubts_s = (-self._doubt_s, self._doubt_s)
        shifted_j = np.max([abs(fitted(shift_s=doubt_s)[0] - energy_j) for doubt_s in doubts_s])
        widened_j = np.max([abs(fitted(wider_s=2 * doubt_s)[0] - energy_j) for doubt_s in doubts_s])
        return energy_j, math.hypot(half_j, shifted_j, widened_j)


def _estimate(columns: Sequence[Floats], watts: Floats, weights: Floats) -> tuple[float, float]:
    """Return a weighted sum of least-squares coefficients, and half of its 95% interval.

    The errors may differ in size (HC3), and be alike in neighbouring readings (Newey and West).
    """
    design = np.column_stack(columns)
    if len(watts) < MIN_REPETITIONS:
        return math.nan, math.nan
    inverse = np.linalg.pinv(design, rcond=1e-4)
    influence, leverage = weights @ inverse, np.einsum("ij,ji->i", design, inverse)
    degrees = len(watts) - leverage.sum()
    is_determined = np.allclose(influence @ design, weights, atol=0.01 * weights[0])
    has_a_say = np.abs(influence) > 1e-3 * np.abs(influence).max()
    if degrees < 4 or not is_determined or (leverage[has_a_say] > MAX_LEVERAGE).any():
        return math.nan, math.nan
    residuals = watts - design @ (inverse @ watts)
    errors = influence * residuals / (1 - leverage.clip(max=MAX_LEVERAGE))
    lags = range(1, math.ceil(len(watts) ** (1 / 3)) + 1)
    shared = sum((1 - lag / (len(lags) + 1)) * errors[lag:] @ errors[:-lag] for lag in lags)
    # Few readings may carry the estimate, and then few tell its error.
    degrees = min(degrees, np.sum(influence**2) ** 2 / np.sum(influence**4))
    variance = errors @ errors + 2 * max(shared, 0)
    return float(influence @ watts), student_95(degrees) * math.sqrt(variance)
