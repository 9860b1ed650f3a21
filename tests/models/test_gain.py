"""The interval of a winner's gain over the untransformed source."""

import statistics

import numpy as np
import pytest

from harness.tuning.gain import over_baseline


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
