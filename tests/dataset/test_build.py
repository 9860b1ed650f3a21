import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError, DataError
from harness.core.journal import Phase, RunEnd, RunStart
from harness.core.notes import free_text
from harness.dataset.build import build_dataset
from harness.dataset.metadata import TABLES
from harness.dataset.options import Options
from harness.dataset.signals import raw, raw_lines, signal
from harness.dataset.store import load
from tests.dataset.recordings import (
    T0,
    Load,
    channel,
    entries_of,
    feature,
    h100,
    ns,
    write,
    write_h100,
)
from tests.support import harness, harness_json

SECONDS = T0 + np.arange(60.0)


def run(attempt, start_s, end_s, nodes=("node",), index=None, parameters=None, **end):
    entries = [
        RunStart(
            attempt=attempt,
            index=attempt if index is None else index,
            t_ns=ns(T0 + start_s),
            workload="w",
            run=1,
            nodes=list(nodes),
            parameters=parameters or {},
        )
    ]
    span = {"start_ns": ns(T0 + start_s), "end_ns": ns(T0 + end_s)}
    entries += [Phase(node=node, phase="run", attempt=attempt, **span) for node in nodes]
    return [*entries, RunEnd(attempt=attempt, t_ns=ns(T0 + end_s), **{"status": "ok"} | end)]


def steady(path, entries, columns=None, **more):
    streams = {"meter": (SECONDS, columns or {channel(): [100] * 60})}
    return write(path, streams, entries, "campaign", **more)


def files(path):
    return {file.name: file.read_bytes() for file in (path / "dataset").iterdir()}


@pytest.fixture
def campaign(tmp_path):
    rng = np.random.default_rng(0)
    truth = Load().campaign(rng, 4)
    stamp_s, watts = truth.meter(rng, 0.4)
    rail_s, rail_w = truth.meter(rng, 0, 0, period_s=0.01)
    streams = {
        "meter": (stamp_s, {channel(origin="simulated"): watts}),
        "rail": (rail_s, {channel("cpu_w", period_s=0.01, site="cpu"): rail_w}),
        "probe": truth.counters(rng, 0.1),
    }
    return write(tmp_path / "campaign", streams, entries_of(truth.events), "campaign")


def test_rows_are_labelled_and_features_cover_each_reading_s_window(campaign):
    dataset = build_dataset(campaign)
    samples = dataset.samples
    assert samples.power_w.tolist() == pd.read_csv(campaign / "raw/meter.csv").iloc[:, 1].tolist()
    assert np.abs(samples.power_w - 100 - samples.cpu_pct).max() < 4
    assert samples.sync.tolist() == samples.phase.isin(["sync_high", "sync_low"]).tolist()
    for row in dataset.runs.itertuples():
        own = samples[(samples.workload == row.workload) & (samples.phase == "run")]
        assert len(own) == pytest.approx(row.duration_s, abs=1)
        assert own.power_w[~own.transient].mean() == pytest.approx(row.mean_power_w, abs=1.5)
    for name in TABLES:
        table = getattr(load(campaign), name)
        assert list(table) == list(dataset.metadata.columns[name])
        assert set(table.origin) == {"simulated"}
    roles = {name: column.role for name, column in dataset.metadata.columns["samples"].items()}
    assert [name for name, role in roles.items() if role == "feature"] == ["cpu_pct"]


def test_a_rebuild_gives_the_same_bytes_with_the_stored_options(campaign, tmp_path):
    build_dataset(campaign, Options(steps="ts", power=["cpu_w"]))
    before = files(campaign)
    assert build_dataset(campaign, out=tmp_path / "copy").runs.energy_source[0] == "cpu_w"
    assert files(tmp_path / "copy") == before


@pytest.mark.parametrize("power", ["wall_w", "cpu_w"])
def test_small_blocks_that_spill_to_disk_change_nothing(campaign, tmp_path, monkeypatch, power):
    whole = build_dataset(campaign, Options(power=[power]))
    monkeypatch.setattr(raw_lines, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(raw, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(signal, "CHUNK_VALUES", 700)
    pieces = build_dataset(campaign, out=tmp_path / "pieces")
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(whole, name), getattr(pieces, name), atol=1e-4)


def test_disorder_repeats_and_a_torn_line_are_handled_and_named(tmp_path):
    time_s = T0 + np.array([0, 2, 1, 3, 3, 4, 5])
    path = write(tmp_path, {"meter": (time_s, {channel(): [9, 9, 9, 8, 10, 9, 9]})}, run(0, 0, 5))
    with (path / "raw/meter.csv").open("a") as file:
        file.write(f"{ns(T0 + 6)},4")
    dataset = build_dataset(path)
    assert dataset.samples.time_s.tolist() == sorted(time_s)
    assert dataset.runs.energy_j[0] == pytest.approx(45)
    text = " ".join(dataset.metadata.warnings)
    assert all(word in text for word in ("out of order", "repeat a timestamp", "unfinished"))


def test_only_the_last_attempt_counts_and_an_unfinished_one_is_interrupted(tmp_path):
    entries = [*run(0, 2, 10, status="failed"), *run(1, 12, 22, index=0), *run(2, 30, 40)[:-1]]
    dataset = build_dataset(steady(tmp_path, entries))
    assert dataset.runs.status.tolist() == ["ok", "interrupted"]
    assert dataset.runs.energy_j.tolist() == pytest.approx([1000, np.nan], nan_ok=True)
    assert dataset.samples.workload[3:9].isna().all()


def test_parameters_metrics_and_doubts(tmp_path):
    metrics = {"a": {"mops": 50, "implementation": "bundled", "status": 3, "rate": 5}}
    units = {"mops": "Mop/s", "rate": "ns/day"}
    entries = run(0, 10, 20, "ab", parameters={"size": "A", "n": 4}, metrics=metrics, units=units)
    entries.append(free_text("over range", level="suspect", t_ns=ns(T0 + 15), node="b"))
    columns = {channel(node="a"): [100] * 60, channel(node="b"): [50] * 60}
    dataset = build_dataset(steady(tmp_path, entries, columns))
    a, b = (row for _, row in dataset.runs.iterrows())
    assert (a["size"], a.n, a.implementation, a.status, a.metric_status) == (
        "A",
        4,
        "bundled",
        "ok",
        3,
    )
    assert a.energy_j_per_mops == pytest.approx(3)
    assert "energy_j_per_rate" not in a
    assert (a.suspect, b.suspect, b.message) == (False, True, "b: over range")
    assert dataset.metadata.columns["runs"]["n"].role == "parameter"


def test_a_looped_kernel_s_energy_is_for_one_call(tmp_path):
    entries = run(0, 10, 20, metrics={"node": {"calls": 49, "runtime_s": 0.2}})
    row = build_dataset(steady(tmp_path, entries)).runs.iloc[0]
    assert (row.energy_j, row.loop_energy_j, row.mean_power_w) == pytest.approx((20, 1000, 100))


def test_several_targets_are_added_up(tmp_path):
    columns = {channel("psu1_w"): [60] * 60, channel("power_w"): [1] * 60}
    streams = {"a": (SECONDS, columns), "b": (SECONDS + 0.3, {channel("psu2_w"): [40] * 60})}
    path = write(
        tmp_path, streams, run(0, 10, 20), "campaign", targets={"node": ["psu1_w", "psu2_w"]}
    )
    dataset = build_dataset(path)
    assert set(dataset.samples.power_w) == {100} and set(dataset.samples.meter_power_w) == {1}
    row = dataset.runs.iloc[0]
    assert (row.energy_j, row.psu2_energy_j) == pytest.approx((1000, 400))
    assert row.energy_source == "psu1_w+psu2_w"
    with pytest.raises(ConfigError, match="did you mean 'psu1_w'"):
        build_dataset(path, Options(power=["psu1w"]))


def test_nodes_without_a_meter_still_get_rows(tmp_path):
    temperature = feature("cpu_temp_c", 10, "C", node="watched", kind="instant")
    streams = {
        "bmc": (SECONDS[::10], {temperature: range(6)}),
        "probe": (T0 + np.arange(600) / 10, {feature(period_s=0.1): np.arange(600) % 2}),
        "meter": (SECONDS, {channel(node="dead"): [np.nan] * 60}),
    }
    dataset = build_dataset(write(tmp_path, streams, run(0, 10, 20, ["node", "dead"]), "campaign"))
    by_node = dict(list(dataset.samples.groupby("node")))
    assert by_node["watched"].cpu_temp_c.tolist() == list(range(6))
    assert by_node["node"].cpu_pct[1:].tolist() == pytest.approx([0.5] * 59, abs=1e-4)
    assert dataset.samples.power_w.isna().all() and dataset.runs.energy_j.isna().all()
    assert dataset.runs.set_index("node").status.to_dict() == {"node": "ok", "dead": "low_coverage"}


def test_an_empty_recording(tmp_path):
    dataset = build_dataset(write(tmp_path, {}, kind="record"))
    assert [len(getattr(dataset, name)) for name in TABLES] == [0, 0, 0]


def test_a_later_format_is_refused_by_name(tmp_path):
    build_dataset(steady(tmp_path, []))
    (tmp_path / "dataset/dataset.json").write_text('{"format": 99}')
    with pytest.raises(DataError, match="upgrade"):
        load(tmp_path)


def test_the_command_prints_marks_and_remembers(campaign):
    text = harness("dataset", campaign, "--offset", "0.5", "--steps", "ts", "--verbose").stdout
    assert all(
        "SIMULATED" in line for line in text.splitlines() if line.startswith(("Runs", "Align"))
    )
    document = harness_json("dataset", campaign, "--window", "wall_w=1")
    assert document["steps"] == "ts"
    assert {"channel": "wall_w", "lag_s": 0.5, "window_s": 1}.items() <= document["alignment"][
        0
    ].items()
    assert {"name", "unit", "samples", "mean"} <= set(document["channels"][0])
    assert harness_json("dataset", campaign, "--reset")["alignment"][0]["method"] == "pattern"
    assert "--lag soon" in harness("dataset", campaign, "--lag", "soon", status=2).stderr


def test_ablation_shows_what_timesync_is_worth(tmp_path):
    path = write_h100(tmp_path, h100(), offset_s=3)
    document = harness_json("ablate", path, "--model", "linear", "--steps", "ts")
    errors_w = {row["steps"]: row["training_mae_w"] for row in document["ablation"]}
    assert list(errors_w) == ["raw", "t", "s", "ts"]
    assert errors_w["t"] < errors_w["raw"] / 2
    assert not (path / "dataset").exists()


MOMENTS = st.floats(-5, 40).map(lambda value: round(value, 1))
READINGS = st.lists(
    st.tuples(MOMENTS, st.sampled_from([0, 1, 50, 50.5, 200, -3, np.nan, 1e12])), max_size=60
)
PHASES = st.tuples(
    MOMENTS, st.floats(0, 9), st.sampled_from(["sync_high", "sync_low", "idle", "run"])
)


@given(
    READINGS,
    READINGS,
    st.lists(PHASES, max_size=8),
    st.sampled_from(
        [
            {},
            {"kind": "mean"},
            {"kind": "mean", "window_s": 3},
            {"kind": "counter", "unit": "J", "wrap": 300},
        ]
    ),
    st.sampled_from(["import", "campaign"]),
    st.sampled_from(
        [Options(), Options(steps="raw"), Options(literal="tus"), Options(lag_s={"": 1})]
    ),
)
def test_any_recording_builds_and_loses_no_reading_unsaid(
    meter, counters, phases, fields, kind, options
):
    meter, counters = (np.array(rows).reshape(-1, 2).T for rows in (meter, counters))
    streams = {
        "meter": (T0 + meter[0], {channel(**fields): meter[1]}),
        "counters": (T0 + counters[0], {feature(): counters[1]}),
    }
    events = [(T0 + at_s, T0 + at_s + length_s, "w", 1, name) for at_s, length_s, name in phases]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="error"):
        path = write(Path(folder), streams, entries_of(events), kind, targets={"node": ["wall_w"]})
        dataset = build_dataset(path, options)
        samples, metadata = dataset.samples, dataset.metadata
        assert samples.time_s.is_monotonic_increasing
        is_refused = any(found.method == "refused" for found in metadata.alignment)
        assert not is_refused or "--lag" in " ".join(metadata.warnings)
        if fields.get("kind") != "counter" and not (is_refused or metadata.condemned):
            assert samples.power_w.count() == np.isfinite(meter[1]).sum()
