"""The interval of a winner's gain over the untransformed source."""

import itertools
import statistics
from types import SimpleNamespace

import numpy as np
import pytest

from harness.report.variants import tuning_answer
from harness.tuning.gain import over_baseline
from harness.tuning.job import TuningJob
from harness.tuning.search import Search
from harness.tuning.tuning import Goal


@pytest.mark.parametrize(("repeats", "plain_noise"), [(2, 0.05), (3, 0.05), (3, 0.08), (2, 0.02)])
def test_the_interval_holds_the_true_ratio(repeats, plain_noise):
    rng, held, widths = np.random.default_rng(0), 0, []
    for _ in range(400):
        times = {tile: rng.lognormal(0, 0.05, repeats).tolist() for tile in (2, 4, 8)}
        history = [
            {"tile": tile, "stage": "finalist", "status": "ok", "runtime_s": each}
            for tile, measured in times.items()
            for each in measured
        ]
        tile = min(times, key=lambda tile: statistics.median(times[tile]))
        best = {"tile": tile, "runtime_s": statistics.median(times[tile])}
        plain = [{"runtime_s": 3 * each} for each in rng.lognormal(0, plain_noise, 2).tolist()]
        ratio = over_baseline("runtime_s", best, history, ["tile"], plain)
        held += ratio.low <= 1 / 3 <= ratio.high
        widths.append(ratio.high / ratio.low)
    assert held >= 0.93 * 400 and statistics.median(widths) < 1.8


@pytest.mark.parametrize(("plain_s", "is_doubted"), [((1.0, 1.1), True), ((3.0, 3.1), False)])
def test_a_gain_that_may_be_noise_is_called_so(tmp_path, plain_s, is_doubted):
    times_s, plain = itertools.cycle([0.98, 1.02]), iter(plain_s)
    search = Search(
        SimpleNamespace(axes={"tile": [2]}, sample=lambda *_: [{"tile": 2}], valid=bool),
        lambda chosen: [{"status": "ok", "runtime_s": next(times_s)} for _ in chosen],
        Goal("runtime_s"),
        budget=5,
    )
    job = TuningJob(search, "random", tmp_path, "k", "measured", "", [])
    result = job.run(None, lambda: {"status": "ok", "runtime_s": next(plain)})
    assert ("gain_within_noise" in [note.code for note in result.notes]) == is_doubted
    low, high = result.stored.ratio_intervals["runtime_s"]
    assert low < 1 / statistics.mean(plain_s) < high
    assert f"(95% interval {1 / high:.2f} to {1 / low:.2f})" in " ".join(str(result).split())
    assert f"its time is {low:.0%} to {high:.0%} of" in str(tuning_answer(result.stored))
