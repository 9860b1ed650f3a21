import json
import tarfile

import pandas as pd
import pytest

from harness.core.errors import ConfigError, DataError
from harness.tuning.replay import open_replay
from harness.tuning.state import ChosenVariant
from harness.tuning.tuning import Goal
from tests.support import H100, harness, harness_json, shared

VARIANTS = H100 / "variants.csv"


def test_a_replay_keeps_to_one_size_and_leaves_a_result_directory(tmp_path):
    out = tmp_path / "tuned"
    result = harness_json("tune", "--replay", VARIANTS, "--budget", 25, "--out", out)
    history = pd.DataFrame(result["history"])
    assert result["measurements"] == len(history) == 25
    assert set(history["msize"]) == {3072}
    assert result["best"]["energy_j"] == history["energy_j"].min()
    assert len(history.merge(pd.read_csv(VARIANTS))) == 25
    assert json.loads((out / "tuning.json").read_text())["best"] == result["best"]
    assert len(pd.read_csv(out / "history.csv")) == 25
    assert pd.read_csv(out / "pareto.csv")["runtime_s"].is_monotonic_increasing
    assert (out / "report.html").is_file()


def test_an_unreachable_cap_fails_and_keeps_the_history(tmp_path):
    options = ["--power-cap", 10, "--budget", 12, "--out", tmp_path / "tuned"]
    assert (
        "no variant kept to 10 W"
        in harness("tune", "--replay", VARIANTS, *options, status=1).stderr
    )
    assert len(pd.read_csv(tmp_path / "tuned/history.csv")) == 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "either a kernel"), (["mm", "--objective", "enrgy"], "did you mean 'energy'")],
)
def test_bad_usage_names_the_remedy(arguments, message, tmp_path):
    assert message in harness("tune", *arguments, status=2, cwd=tmp_path).stderr


def test_a_kernel_tuner_cache_is_read_also_when_it_was_never_closed(tmp_path):
    with tarfile.open(shared("kt-gemm-rtx4000ada/raw.tar.xz")) as archive:
        text = archive.extractfile(archive.getmembers()[0]).read()
    (tmp_path / "cache.json").write_bytes(text.rstrip()[:-1].rstrip()[:-1] + b",")
    replay = open_replay(tmp_path / "cache.json", Goal())
    points = replay.sample(10_000, 0)
    assert len(points) == 5120
    tidy = pd.read_parquet(shared("kt-gemm-rtx4000ada/tidy.parquet"))
    measured = replay.measure([ChosenVariant(point, "random") for point in points[:200]])
    rows = pd.DataFrame(points[:200]).join(pd.DataFrame(measured)).dropna()
    both = rows.merge(tidy, on=list(tidy.columns[:6]), suffixes=("", "_tidy"))
    assert 150 < len(both) == len(rows) < 200
    for name in ("runtime_s", "power_w", "energy_j"):
        assert both[name].tolist() == pytest.approx(both[f"{name}_tidy"].tolist())


def test_measured_columns_are_not_parameters_and_values_can_be_chosen(tmp_path):
    table = pd.read_csv(VARIANTS).eval("gflops = msize ** 3 / runtime_s / 1e9")
    table.rename(columns={"energy_j": "Energy_J"}).to_csv(tmp_path / "t.csv", sep=";")
    replay = open_replay(tmp_path / "t.csv", Goal(), {"size": ["2048"], "tk": ["8", "16"]})
    assert list(replay.axes) == ["ti", "tj", "tk", "ui", "uj", "msize"]
    assert (replay.axes["msize"], replay.axes["tk"]) == ([2048], [8, 16])
    with pytest.raises(ConfigError, match="one problem size"):
        open_replay(tmp_path / "t.csv", Goal(), {"size": ["2048", "3072"]})


def test_repeated_rows_are_repeated_measurements(tmp_path):
    (tmp_path / "t.csv").write_text("tile,run,runtime_s\n8,1,2.0\n8,2,2.2\n16,1,1.0\n16,2,\n")
    replay = open_replay(tmp_path / "t.csv", Goal("runtime_s"))
    assert replay.noisy
    twice = [ChosenVariant({"tile": 8}, "random")] * 2
    assert [row["runtime_s"] for row in replay.measure(twice)] == [2.0, 2.2]
    with pytest.raises(DataError, match="no column energy_j"):
        open_replay(tmp_path / "t.csv", Goal())


@pytest.mark.parametrize("text", ["", "[]", '{"cache": {}}', "[" * 100_000], ids=range(4))
def test_other_json_is_refused(text, tmp_path):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(DataError, match="not a Kernel Tuner cache"):
        open_replay(tmp_path / "c.json", Goal())
