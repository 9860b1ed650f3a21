import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from harness import load_model, train
from tests.models.planted import campaign
from tests.support import H100, harness, harness_json


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    campaign().to_csv(folder / "data.csv", index=False)
    train(folder / "data.csv", folder / "model.json", evaluate=False)
    return folder / "model.json", folder / "data.csv"


def test_real_streams_import_and_train_with_no_power_among_the_features(tmp_path):
    streams = [H100 / "apps_meter.csv.gz", H100 / "apps_counters.csv.gz"]
    events = ["--events", H100 / "apps_events.csv"]
    harness("import", *streams, *events, "--power", "power_avg_w", "--out", tmp_path / "apps")
    document = harness_json(
        "train", tmp_path / "apps", "--model", "linear", "--out", tmp_path / "m.json"
    )
    assert {"power_instant_w", "power_avg_w"} <= set(document["left_out"])
    assert not [name for name in document["features"] if "power" in name or "energy" in name]
    errors = {(s["split"], s["model"]): s["mae"] for s in document["scores"]}
    assert (
        errors["run", "linear"] < errors["run", "load"]
        and errors["run", "linear"] < errors["run", "mean"]
    )
    assert document["origin"] == "imported" and document["rows_left_out"]["in sync patterns"]
    assert str(tmp_path) not in (tmp_path / "m.json").read_text()


def test_the_summary_reports_each_split_beside_the_baselines(tmp_path):
    campaign(5, 2, 8, nodes=2).assign(origin="simulated").to_csv(tmp_path / "d.csv", index=False)
    options = ["--out", tmp_path / "m.json", "--folds", 2, "--verbose"]
    shown = harness("train", tmp_path / "d.csv", *options).stdout
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    for split in ("unseen workloads", "unseen runs", "unseen nodes", "later time"):
        for model in ("auto", "mean", "load"):
            assert any(line.startswith(f"{split} {model} ") for line in lines)
    assert "By workload" in shown and "SIMULATED" in shown
    model = load_model(tmp_path / "m.json")
    assert "Blend for new loads" in shown and "Blend" not in str(model)
    card = model.card
    assert card.origin == "simulated" and len(card.scores) == 12 and card.held_out


def test_predict_keeps_the_rows_in_order_and_needs_no_target(files, tmp_path):
    frame = campaign(seed=3).sample(frac=1, random_state=0).drop(columns="power_w")
    frame.rename(columns=str.upper).to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",")
    harness(
        "predict",
        files[0],
        tmp_path / "in.csv",
        "--out",
        tmp_path / "out.csv",
        "--daily",
        tmp_path / "days.csv",
    )
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["time_s"].tolist() == frame["time_s"].tolist()
    np.testing.assert_allclose(written["predicted_power_w"], load_model(files[0]).predict(frame))
    (mean_w,) = pd.read_csv(tmp_path / "days.csv")["mean_w"]
    assert mean_w == pytest.approx(written["predicted_power_w"].mean(), rel=0.01)


def test_predicting_loads_no_fitting_library(files):
    code = "import harness, sys as s; harness.load_model(s.argv[1]).predict(s.argv[2])"
    code += "; print(*s.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, *files], text=True).split()
    assert not {"xgboost", "sklearn", "scipy", "joblib", "fabric"} & set(loaded)


def test_evaluate_scores_new_workloads_apart(files, tmp_path):
    campaign(12, 1, seed=2).to_parquet(tmp_path / "new.parquet")
    scores = harness_json("evaluate", files[0], tmp_path / "new.parquet")["scores"]
    assert {s["split"]: s["rows"] for s in scores} == {"all": 300, "known": 200, "workload": 100}
    assert scores[0]["mae"] < 0.2 * scores[1]["mae"]


def test_compare_scores_the_papers_models_in_its_three_cases(tmp_path):
    frame = campaign(4, 2).drop(columns="net_rx_bytes_per_s")
    names = {"w0": "generic", "w1": "npb_A", "w2": "npb_B", "w3": "npb_C"}
    frame.assign(workload=frame["workload"].map(names)).to_csv(tmp_path / "d.csv", index=False)
    document = harness_json(
        "compare", tmp_path / "d.csv", "--case", "1,2,3", "--quick", "--set", "shape=2"
    )
    assert "bytes received" in document["skipped"]["aggr"]
    assert len(document["scores"]) == 3 * 10 and {s["rows"] for s in document["scores"]} == {100}
    assert train(tmp_path / "d.csv", model="cap", case=2).card.workloads == ["generic", "npb_B"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train DATA --model xgbost", "did you mean 'xgboost'"),
        ("train DATA --target power", "did you mean 'power_w'"),
        ("train DATA --out DATA", "also an input"),
        ("predict DATA DATA --out x.csv", "not a model file"),
    ],
)
def test_bad_usage_gets_one_message(arguments, message, files, tmp_path):
    words = [files[1] if word == "DATA" else word for word in arguments.split()]
    assert message in harness(*words, status=2, cwd=tmp_path).stderr


def test_estimate_watches_this_machine_with_no_meter(tmp_path):
    train(campaign(), tmp_path / "m.json", features=["cpu_util_pct"], evaluate=False)
    document = harness_json(
        "estimate", "m.json", "--period", "0.2", "--duration", "0.6", cwd=tmp_path
    )
    assert len(document["estimates"]) == 3
    assert all(20 < estimate["value"] < 100 for estimate in document["estimates"])


@pytest.mark.system
def test_one_core_all_cores_and_a_dask_cluster_write_the_same_file(files, tmp_path):
    from distributed import LocalCluster

    def written(*options, **settings):
        harness(
            "train", files[1], "--out", tmp_path / "m.json", "--split", "run", *options, **settings
        )
        return (tmp_path / "m.json").read_bytes()

    one_core = {"env": os.environ | {"LOKY_MAX_CPU_COUNT": "1"}}
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, local_directory=tmp_path, **local
    ) as cluster:
        for model in ([], ["--model", "ann-red-res", "--set", "shape=5", "--set", "repeats=4"]):
            remote = written(*model, "--scheduler", cluster.scheduler_address)
            assert remote == written(*model) == written(*model, **one_core)
        assert cluster.scheduler.n_tasks > 20
