"""How a winner compares with the untransformed source, with a 95% interval."""

import math
import statistics
from collections.abc import Sequence

from harness.dataset.ratios import Ratio, student_95
from harness.tuning.tuning import TuningRow


def over_baseline(
    outcome: str,
    best: TuningRow,
    history: Sequence[TuningRow],
    parameters: Sequence[str],
    baselines: Sequence[TuningRow],
) -> Ratio:
    """Return the winner's outcome over the baseline's.

    Two or three measurements say little about the noise. So each side's relative variance is at
    least that pooled over the baseline and all finalists, which were measured on the same node.
    """
    finalists: dict[tuple[object, ...], list[float]] = {}
    for row in history:
        if row["stage"] == "finalist" and row["status"] == "ok" and row.get(outcome):
            key = tuple(row[name] for name in parameters)
            finalists.setdefault(key, []).append(math.log(row[outcome]))
    plain = [row[outcome] for row in baselines if row.get(outcome)]
    if not plain or not best.get(outcome):
        return Ratio()
    value = best[outcome] / statistics.median(plain)
    sides = [finalists.get(tuple(best[name] for name in parameters), []), [*map(math.log, plain)]]
    if min(map(len, sides)) < 2:
        return Ratio(value)
    repeated = [logs for logs in [*finalists.values(), sides[1]] if len(logs) > 1]
    degrees = sum(len(logs) - 1 for logs in repeated)
    pooled = sum((len(logs) - 1) * statistics.variance(logs) for logs in repeated) / degrees
    variance = sum(max(statistics.variance(logs), pooled) / len(logs) for logs in sides)
    # The pool's degrees of freedom would miss too often where the baseline is the noisier.
    factor = math.exp(student_95(sum(map(len, sides)) - 2) * math.sqrt(variance))
    return Ratio(value, value / factor, value * factor)
