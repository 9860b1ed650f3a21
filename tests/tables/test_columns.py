"""One answer to "what is this column?", for importers, models and replays."""

import numpy as np
import pandas as pd
import pytest

from harness.core.journal import Stream
from harness.core.recording import read_recording
from harness.importers.log import ImportOptions
from harness.importers.recording import LogFile, write_recording
from harness.models.inputs.problem import build_problem
from harness.tables.columns import classify, standing_for

ROLES = {
    "outcome": ["Power [mW]", "PkgWatt", "vec_a", "runtime_s", "elapsed", "rapl_dram", "ops_per_j"],
    "time": ["time_s", "Time (ms)", "gpu_timestamp", "start_s", "seconds", "local_time", "uptime"],
    "label": ["Unnamed: 0", "job_id", "seq", "sample", "seed"],
    "feature": ["cpu_pct", "T", "t_c", "n", "power_limit", "io_time_pct", "tile_j"],
}


@pytest.mark.parametrize("role", ROLES)
def test_roles(role):
    assert {name: classify(name).role for name in ROLES[role]} == dict.fromkeys(ROLES[role], role)


def test_a_setting_is_a_parameter_unless_its_name_spells_out_an_outcome():
    names = ["vec_a", "ts", "seed", "power_w", "runtime_s"]
    roles = [classify(name, is_setting=True).role for name in names]
    assert roles == ["parameter", "parameter", "parameter", "outcome", "outcome"]


def test_the_unit_comes_with_the_role():
    found = classify("Power [mW]").quantity
    assert (found.unit, found.scale) == ("W", 0.001)


def test_the_likeliest_column_comes_first():
    assert standing_for("node", ["machine", "load", "Host"]) == ["Host", "machine"]


def test_no_model_learns_from_what_an_importer_takes_for_a_time_or_a_row_number():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((50, 2)), columns=["cpu_pct", "power_w"])
    table["seconds"] = table["seq"] = np.arange(50)
    assert build_problem(table).task.features == ("cpu_pct",)


def test_a_temperature_named_t_is_not_the_clock_of_a_log_that_has_one(tmp_path):
    (log := tmp_path / "log.csv").write_text("T,time,power_w\n41,0,100\n45,2,110\n43,4,120\n")
    write_recording([LogFile(log)], tmp_path / "r", ImportOptions())
    (stream,) = read_recording(tmp_path / "r").of(Stream)
    assert [(c.name, c.period_s) for c in stream.channels] == [("T", 2), ("power_w", 2)]
