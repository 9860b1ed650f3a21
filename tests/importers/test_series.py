"""Series are never mixed, whatever the shape of the table and the units of its values."""

import json

import numpy as np
import pytest

from harness.core.errors import DataError, HarnessError
from harness.tables import text
from tests.importers.conftest import T0

# A header, and what a value in it is worth in watts or joules.
POWERS = {"power_w": 1, "Power [mW]": 1e-3, "power (kW)": 1e3, "Power (0.1 W)": 0.1}
POWERS |= {"power_uw": 1e-6, "Power (BTU/h)": 0.29307107}
ENERGIES = {"energy_j": 1, "energy_uj": 1e-6, "Energy (Wh)": 3600, "energy_kwh": 3.6e6}


def table(header, rows):
    return "\n".join(",".join(map(str, row)) for row in [header, *rows]) + "\n"


def shapes(random, times_s, values, column):
    """Yield each shape's name and text. `values` has a row for each time, a column a series."""
    count = values.shape[1]
    names = [f"dev{'abcd'[s]}" for s in range(count)]
    cells = [(t, s, row[s]) for t, row in zip(times_s, values, strict=True) for s in range(count)]
    timed = list(zip(times_s, values.tolist(), strict=True))
    wide = [f"{name} {column}" for name in names]
    yield "wide", table(["time", *wide], ([t, *row] for t, row in timed))
    yield (
        "own times",
        table(
            [cell for name in wide for cell in ("time", name)],
            ([cell for value in row for cell in (t, value)] for t, row in timed),
        ),
    )
    yield "long", table(["time", "metric", "value"], ([t, wide[s], v] for t, s, v in cells))
    key = random.choice(["what", "domain", "socket", "k"])
    skew_s = random.choice([0, 0.0002, 0.004])
    keyed = [[t + skew_s * s, s if key in ("socket", "k") else names[s], v] for t, s, v in cells]
    yield "interleaved", table(["time", key, column], keyed)
    yield "one after another", table(["time", key, column], sorted(keyed, key=lambda r: r[1]))
    yield (
        "shuffled",
        table(["time", key, column], (keyed[i] for i in random.permutation(len(keyed)))),
    )
    two_keys = ([t + skew_s * s, s // 2, "xy"[s % 2], v] for t, s, v in cells)
    yield "two keys", table(["time", "board", "part", column], two_keys)
    yield "no key", table(["time", column], ([t, v] for t, _, v in keyed))
    records = [
        {"time": t, **{n: {column: v} for n, v in zip(names, r, strict=True)}} for t, r in timed
    ]
    yield "nested", json.dumps({"samples": records})
    listed = (
        {"time": t, "parts": [{"id": n, column: v} for n, v in zip(names, row, strict=True)][::-1]}
        for t, row in timed
    )
    yield "nested lists", "\n".join(map(json.dumps, listed))
    by_series = [
        {"id": name, "readings": [{"time": t, column: row[s]} for t, row in timed]}
        for s, name in enumerate(names)
    ]
    yield "a list for each series", json.dumps(by_series)


@pytest.mark.parametrize("seed", range(12))
def test_every_shape_gives_the_same_series_or_a_refusal(run, seed):
    random = np.random.default_rng(seed)
    count, rows, period_s = (
        random.integers(2, 5),
        random.integers(12, 40),
        random.choice([0.5, 1, 5]),
    )
    watts = random.uniform(20, 300, count) * random.uniform(0.9, 1.1, (rows, count))
    times_s = (T0 + period_s * np.arange(rows)).tolist()
    kind = ("power", "counter", "interval")[seed % 3]
    units = POWERS if kind == "power" else ENERGIES
    column = str(random.choice(list(units)))
    values = {"power": watts, "counter": (watts * period_s).cumsum(0), "interval": watts * period_s}
    truth = watts if kind == "power" else watts[1:]
    for shape, log in shapes(random, times_s, values[kind] / units[column], column):
        if shape == "no key":
            with pytest.raises(HarnessError, match="no column is seen to tell their series apart"):
                run(log, power=("*",))
        result = run(log, power=("*",), turns=count if shape == "no key" else None)
        found = []
        for name in result.targets["node"]:
            own = result.raw.dropna(subset=f"node/{name}").sort_values("t_ns")[f"node/{name}"]
            found.append(np.diff(own) / period_s if kind == "counter" else own.to_numpy())
        found = np.column_stack(sorted(found, key=lambda series: series[0]))
        assert found == pytest.approx(truth[:, truth[0].argsort()], rel=1e-4), shape


def test_a_fast_logger_with_a_slow_clock_is_one_series(run):
    for rate in (4, 4.3, 20):
        rows = ([T0 + int(i / rate), 100 + 30 * np.sin(i / 9), i % 3] for i in range(200))
        assert len(run(table(["time", "power_w", "load"], rows)).values("power_w")) == 200


def test_like_devices_with_no_key_are_asked_about(run):
    noise = np.random.default_rng(0).normal(0, 1, 60)
    log = table(["time", "power_w"], ([T0 + i // 2, 100 + noise[i]] for i in range(60)))
    with pytest.raises(DataError, match="series=2"):
        run(log)
    assert len(run(log, turns=1).values("power_w")) == 60


def test_a_state_or_a_load_parts_nothing(run):
    rows = ([T0 + t, f"P{t % 2}", t * t % 5, 100 + t] for t in range(40))
    assert run(table(["time", "pstate", "cpu", "power_w"], rows)).targets == {"node": ["power_w"]}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("words", ["ab", "aaab", "abc"])
def test_words_that_fall_by_chance_part_nothing(run, seed, words):
    random = np.random.default_rng(seed)
    rows = ([T0 + t, random.choice([*words]), random.normal(100, 5)] for t in range(90))
    assert run(table(["time", "tag", "power_w"], rows)).targets == {"node": ["power_w"]}


@pytest.mark.parametrize(("order", "b_w"), [("ab", 100), ("aab", 100), ("", 30)])
def test_devices_on_one_beat_are_parted_by_their_order_or_their_readings(run, order, b_w):
    random = np.random.default_rng(0)
    sides = (order * 90)[:90] or random.choice(["a", "b"], 90)
    rows = ([T0 + t, s, random.normal(100 if s == "a" else b_w)] for t, s in enumerate(sides))
    assert len(run(table(["time", "side", "power_w"], rows), power=("*",)).targets["node"]) == 2


def test_series_at_their_own_rates_are_parted(run):
    rows = [[T0 + t, "left", 100] for t in range(20)]
    rows += [[T0 + 0.11 + 0.37 * t, "right", 10] for t in range(50)]
    assert run(table(["time", "side", "power_w"], sorted(rows)), power=("*",)).mean_w() == 110


@pytest.mark.parametrize("batches", [1, 2])
def test_a_log_that_starts_over_is_refused(run, monkeypatch, batches):
    log = table(["time", "power_w"], ([T0 + i % 300 + i // 300 * 0.4, 200 + i] for i in range(600)))
    if batches > 1:
        lines, whole = log.encode().splitlines(keepends=True), text.chunks
        halves = [b"".join(lines[:301]), b"".join(lines[301:])]
        monkeypatch.setattr(text, "chunks", lambda *a: whole(*a) if a[1:] else iter(halves))
    with pytest.raises(DataError, match="for the same time"):
        run(log)


def test_times_named_for_their_series(run):
    rows = ([T0 + t, 50, T0 + 10 * t, 200] for t in range(4))
    result = run(table(["cpu_time", "cpu_w", "gpu_time", "gpu_w"], rows), power=("gpu_w",))
    assert result.seconds() == [0, 1, 2, 3, 0, 10, 20, 30]


def test_json_with_a_list_for_each_column(run):
    log = json.dumps({"host": "n1", "data": {"time": [T0, T0 + 1], "watts": ["40.5", 41.5]}})
    assert run(log).mean_w("n1") == 41


@pytest.mark.parametrize(
    "log", ['{"a": 1} nonsense ' * 9, '{"a":' * 50_000, '[{"a": 1}, 7]'], ids=range(3)
)
def test_damaged_json_is_refused(run, log):
    with pytest.raises(DataError, match=r"JSON|records"):
        run(log)


@pytest.mark.parametrize(
    "rows",
    [
        [(T0 + 60 * t + 2 * k, k, 50 + 100 * k + t) for t in range(9) for k in range(2)],
        [(T0 + t, k, 50 + 100 * k + t) for t in range(30) for k in range(1 + (t > 15))],
        [(T0 + t + 0.003 * k, k, 50 + 100 * k + t) for t in range(2) for k in range(2)],
    ],
    ids=["polled slowly", "one starts late", "two rounds"],
)
def test_series_are_seen_without_a_telling_name(run, rows):
    assert list(run(table(["time", "k", "p_w"], rows), power=("*",)).channels) == [
        "k0_p_w",
        "k1_p_w",
    ]
    with pytest.raises(DataError, match="for the same time"):
        run(table(["time", "p_w"], (row[::2] for row in rows)))


@pytest.mark.parametrize("step_s", [0.1, 1])
def test_a_meter_that_logs_only_during_like_runs_is_one_series(run, step_s):
    rows = ([T0 + 100 * step_s * (i // 20) + step_s * (i % 20), 100 + i % 20] for i in range(200))
    assert len(run(table(["time", "power_w"], rows)).values("power_w")) == 200
