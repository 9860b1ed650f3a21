import json

import pytest

import harness
from harness.core.errors import DataError
from tests.support import shared


def test_t4_results_are_replayed_in_their_units(tmp_path):
    path = shared("../cases/kernels/t4-file/results.json")
    best = harness.tune(replay=path, objective="time", out=tmp_path / "out").best
    assert (best["block"], best["runtime_s"]) == (64, 0.0015)


def test_what_is_written_as_t4_reads_back_the_same(tmp_path):
    (tmp_path / "t.csv").write_text(
        "way,runtime_s,energy_j,status,origin\n"
        "a,2,30,ok,simulated\nb,3,20,ok,simulated\nc,1,1,timeout,simulated\n"
    )
    harness.tune(replay=tmp_path / "t.csv", out=tmp_path / "first")
    written = json.loads((tmp_path / "first/t4.json").read_text())["results"]
    by_way = {result["configuration"]["way"]: result for result in written}
    assert (by_way["c"]["invalidity"], by_way["c"]["correctness"]) == ("timeout", 0)
    assert {"name": "energy", "value": 20, "unit": "J"} in by_way["b"]["measurements"]

    again = harness.tune(replay=tmp_path / "first/t4.json", out=tmp_path / "second")
    assert (again.best["way"], again.best["runtime_s"], again.best["energy_j"]) == ("b", 3, 20)
    assert again.stored.origin == "simulated"


def test_an_unknown_unit_is_refused(tmp_path):
    result = {"configuration": {"a": 1}, "measurements": [{"name": "time", "unit": "cycles"}]}
    (tmp_path / "t4.json").write_text(json.dumps({"results": [result]}))
    with pytest.raises(DataError, match="unknown unit 'cycles'"):
        harness.tune(replay=tmp_path / "t4.json", objective="time", out=tmp_path / "out")
