"""Made-up data with a known truth, for the tests and benchmarks of the models."""

import numpy as np
import pandas as pd

PLANTED = ["x7", "x23", "x41"]


def campaign(workloads=8, runs=2, rows=25, nodes=1, seed=0):
    """A node whose watts follow its load, clock, cache misses and traffic."""
    random = np.random.default_rng(seed)
    parts = []
    for number, (run, workload) in enumerate(np.ndindex(runs, workloads)):
        levels = np.random.default_rng(workload).uniform(0.1, 0.9, 6)
        for node in range(nodes):
            load, clock, loads, stores, sent, received = (
                (levels + random.normal(0, 0.15, (rows, 6))).clip(0, 1).T
            )
            part = {
                "time_s": 1.8e9 + number * rows + np.arange(rows),
                "node": f"n{node + 1}",
                "workload": f"w{workload}",
                "run": run + 1,
                "cpu_util_pct": 100 * load,
                "cpu0_freq_mhz": 1200 + 1000 * clock,
                "cpu1_freq_mhz": 1200 + 1000 * clock,
                "core0_temp_c": random.uniform(40, 60, rows),
                "llc_load_misses_per_s": 1e7 * loads,
                "llc_store_misses_per_s": 1e7 * stores,
                "net_tx_bytes_per_s": 1e8 * sent,
                "net_rx_bytes_per_s": 1e8 * received,
            }
            power_w = 20 + 1e-4 * part["cpu_util_pct"] * 2 * part["cpu0_freq_mhz"]
            power_w += 0.1 * part["core0_temp_c"] + 8 * loads + 4 * stores + 3 * sent + 2 * received
            parts.append(pd.DataFrame({**part, "power_w": power_w + random.normal(0, 0.1, rows)}))
    return pd.concat(parts, ignore_index=True)


def decoys(rows, columns=63, seed=0):
    """Three columns set the watts, one of them downwards and two together. The rest are noise."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.random((rows, columns))).add_prefix("x")
    a, b, c = frame[PLANTED].to_numpy().T
    power_w = 50 + 30 * np.sqrt(a) - 15 * b + 20 * a * c + random.normal(0, 0.5, rows)
    return frame.assign(time_s=np.arange(rows), power_w=power_w)
