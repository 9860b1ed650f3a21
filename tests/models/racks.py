"""A made-up water-cooled rack, for testing mechanisms. s0 stays idle."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def rack(servers, readings, seed=0):
    rng, parts = np.random.default_rng(seed), []
    for number in range(servers):
        time_s = 10.0 * np.arange(readings) + number + rng.random(readings)
        load = np.repeat(rng.random(readings), rng.integers(5, 20, readings))[:readings]
        power_w = 60 + 45 * load * (number > 0)
        rise_c = 0.5 * (power_w[0] + lfilter([0.6], [1, -0.4], power_w - power_w[0]))
        cpu_c = 10 + 4 * np.sin(time_s / 200) + rise_c + rng.normal(0, 0.7)
        columns = {"time_s": time_s, "node": f"s{number}", "cpu_temp_c": cpu_c.round(1)}
        parts.append(pd.DataFrame(columns).assign(power_w=power_w + rng.normal(0, 0.2, readings)))
    return pd.concat(parts, ignore_index=True)
