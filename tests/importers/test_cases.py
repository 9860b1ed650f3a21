"""Small logs and tables in the shapes of real ones, from the file to the dataset's watts."""

import json
import tarfile
from pathlib import Path

import pytest

import harness
from harness.api import finish
from harness.core.errors import ConfigError, DataError, HarnessError
from harness.dataset.signals.supply import calibration_points
from harness.tables.reading import read_table
from tests.importers.conftest import T0
from tests.support import harness_json, shared

CASES = Path(__file__).parent / "cases"
EXPECTED = {case["file"]: case for case in json.loads((CASES / "expected.json").read_text())}
# The cause that a refusal names, and the `power` that it advises.
ASKS = {
    "two-keys-socket-scope.csv": (r"scope.*power='\*socket0\*power\*'", "*socket0*power*"),
    "two-keys-own-stamps.txt": (r"domain.*power='\*n0\*energy\*w\*'", "*n0*energy*w*"),
}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    class NoReport:
        path, notes = None, []

    monkeypatch.setattr(finish, "first_report", lambda _: NoReport)
    return lambda files, **options: (
        harness.import_logs(files, out=tmp_path / "out", **options).dataset
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_gives_its_watts(dataset, tmp_path, name):
    path, arguments = CASES / name, EXPECTED[name]["args"]
    options = {}
    for option, value in zip(arguments[::2], arguments[1::2], strict=True):
        options[option[2:]] = value if option == "--time" else [*options.get(option[2:], []), value]
    if name in ASKS:
        cause, advice = ASKS[name]
        with pytest.raises(ConfigError, match=cause):
            dataset(path, **options)
        options["power"] = [advice, advice.replace("socket0", "socket1")]
    elif name == "unquoted-decimal-comma.csv":
        with pytest.raises(DataError, match="decimal comma; write them with a decimal point"):
            dataset(path)
        header, *rows = path.read_text().splitlines()
        mended = [".".join(row.rsplit(",", 1)) for row in rows]
        (path := tmp_path / name).write_text("\n".join([header, *mended, ""]))
    samples = dataset(path, **options).samples
    assert samples["power_w"].mean() == pytest.approx(EXPECTED[name]["mean_w"], rel=0.02)


def test_what_is_read_beside_the_watts(run):
    assert run(CASES / "unit-btu.csv").values("inlet_temp_c")[0] == pytest.approx(22.44, abs=0.01)
    pcm = run(CASES / "pcm-two-headers.csv").channels
    assert pcm["skt0_proc_energy_w"].role == "outcome"
    assert run(CASES / "two-keys-socket-scope.csv").mean_w() == 169
    own_times = run(CASES / "time-column-per-series.csv").raw.dropna(subset="node/battery_power_w")
    assert (own_times["t_ns"] // 10**6).tolist() == list(range(0, 4000, 500))


def gemini(tmp_path, ending):
    with tarfile.open(shared("g5k-gemini/raw.tar.xz")) as archive:
        member = next(item for item in archive if item.name.endswith(ending))
        (path := tmp_path / "log").write_bytes(archive.extractfile(member).read())
    return path


def test_packages_and_memory_are_added_and_not_averaged(run, tmp_path):
    log = gemini(tmp_path, "21_15_51/perf_perf.csv")
    with pytest.raises(ConfigError, match=r"by socket, event.*power='\*value_joules'"):
        run(log)
    for power in ("*value_joules", "*value"):
        assert run(log, power=(power,)).mean_w() == pytest.approx(217, rel=0.02)


def test_energy_scope_agrees_with_its_own_total(run, tmp_path):
    result = run(gemini(tmp_path, "20221107234118.txt"))
    assert result.mean_w("gemini-1") == pytest.approx(96279.825 / 513, rel=0.002)
    assert result.values("socket0_core0_temp_c", "gemini-1")[0] == 45


def test_a_total_row_is_not_a_row():
    table = read_table(CASES / "total-row.csv")
    assert len(table) == len((CASES / "total-row.csv").read_text().splitlines()) - 2
    assert "Total" not in set(table["workload"]) and table.attrs["notes"]


def test_a_measured_speed_is_no_feature(tmp_path):
    model = harness.train(
        CASES / "measured-gflops.csv", target="energy_j", model="linear", out=tmp_path / "m.json"
    )
    assert sorted(model.card.features) == ["ti", "tj", "u"]


def test_a_parameter_may_be_called_sync(tmp_path):
    table = CASES / "parameter-named-sync.csv"
    document = harness_json("tune", "--replay", table, "--budget", 20, "--out", tmp_path / "t")
    assert document["best"]["energy_j"] == 50.5


def test_thousands_in_a_supplys_table_are_not_decimals(tmp_path):
    with pytest.raises(HarnessError, match="cannot tell the decimal mark of '1,100'"):
        calibration_points(str(CASES / "supply-thousands.csv"))
    settled = (CASES / "supply-thousands.csv").read_text().replace("220", "220.5")
    (tmp_path / "psu.csv").write_text(settled)
    assert calibration_points(str(tmp_path / "psu.csv"))[-1] == (1100, 1000)


def test_the_likely_total_is_proposed_first(run):
    header = "time_s,dram_w,core0_w,bmc_power_w,power_limit_w,wall_power_w\n"
    with pytest.raises(ConfigError) as refusal:
        run(header + "".join(f"{T0 + t},9,4,210,900,{199 + t}\n" for t in range(3)))
    assert "columns: wall_power_w (mean 200 W), bmc_power_w (mean 210 W), dram_w" in str(
        refusal.value
    )
    assert "power='wall_power_w'" in refusal.value.remedy


@pytest.mark.parametrize("dated", [True, False])
def test_a_folder_has_a_log_for_each_run(dataset, tmp_path, dated):
    runs = {"fft_1.csv": 100, "fft_2.csv": 110, "sha256/run1.csv": 60, "idle.csv": 40}
    for number, (name, watts) in enumerate(runs.items()):
        (path := tmp_path / "logs" / name).parent.mkdir(exist_ok=True)
        start_s = dated * (T0 + 100 * number)
        rows = (f"{start_s + t},{watts + 0.01 * (t * t % 7)}\n" for t in range(21))
        path.write_text("time_s,power_w\n" + "".join(rows))
    (tmp_path / "logs/README.md").write_text("Four runs.\n")
    found = dataset(tmp_path / "logs").runs.sort_values(["workload", "run"])
    assert list(zip(found["workload"], map(int, found["run"]), strict=True)) == [
        ("fft", 1),
        ("fft", 2),
        ("idle", 1),
        ("sha256", 1),
    ]
    assert set(found["status"]) == {"ok"}
    assert found["energy_j"].tolist() == pytest.approx([2000, 2200, 800, 1200], rel=0.002)


def test_a_log_with_no_header(dataset, tmp_path):
    (path := tmp_path / "log").write_text("".join(f"{T0 + t} {50_000 + t} 7\n" for t in range(3)))
    with pytest.raises(DataError, match="columns='time_s,power_w'"):
        dataset(path)
    with pytest.raises(DataError, match="do not have the 2 fields"):
        dataset(path, columns="time_s,power_mw")
    samples = dataset(path, columns="time_s,power_mw,load").samples
    assert samples["power_w"].tolist() == pytest.approx([50, 50.001, 50.002])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"energy": "power_w=total"}, "COLUMN=counter"),
        ({"energy": "joules=counter"}, "fits no column"),
        ({"series": "socket"}, "fits no column"),
        ({"series": 0}, "one count from 1 up"),
    ],
)
def test_a_wrong_option_is_refused(dataset, options, message):
    with pytest.raises(ConfigError, match=message):
        dataset(CASES / "unit-tenths.csv", **options)
