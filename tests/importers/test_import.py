"""From files to a recording. The logs written here are invented, in each tool's layout."""

import json
import tarfile

import pytest

from harness.core.errors import ConfigError, DataError
from harness.core.journal import Phase, Stream
from tests.importers.conftest import T0
from tests.support import shared

METER = f"time_s,power_w\n{T0},100\n{T0 + 1},110\n{T0 + 2},120\n{T0 + 3},130\n"


def test_other_tools_logs_give_the_published_counts_and_means(run):
    expected = json.loads(shared("logs/expected.json").read_text())
    assert len(expected) == 13
    for log in expected:
        result = run(shared("logs") / log["file"])
        if log["mean_w"] is not None:
            ((node, (name,)),) = result.targets.items()
            values, mean = result.values(name, node), log["mean_w"]
        elif "sum_instructions" in log:
            values, mean = result.values("instructions"), log["sum_instructions"] / log["samples"]
        else:
            values, mean = result.values("idle_pct"), log["mean_idle_pct"]
        assert len(values) == log["samples"], log["file"]
        assert sum(values) / len(values) == pytest.approx(mean, abs=1e-4), log["file"]


def test_microwatts_do_not_pass_as_watts(run, tmp_path):
    with tarfile.open(shared("bmcdata/raw.tar.xz")) as archive:
        member = next(item for item in archive if item.name.endswith("202307191736.csv"))
        log = archive.extractfile(member).read().decode()
    power = ("PSU1_Total_Power", "PSU2_Total_Power")
    with pytest.raises(DataError, match=r"microwatts, add unit='PSU1_Total_Power=uW'"):
        run(log, power=power)
    assert [path.name for path in tmp_path.iterdir()] == ["log0.txt"]
    result = run(log, power=power, units={"PSU*_Power": "uW"})
    assert result.targets == {"node": list(power)}
    assert result.values("PSU1_Total_Power")[0] == 120
    assert result.channels["Cpu1_Temp"].unit == ""  # 46000 is not Celsius


def test_units_are_converted_and_no_power_is_a_feature(run):
    log = f"Time,Power [mW],Fan (kW),Energy (Wh),I (mA),Temp\n{T0},127033,0.02,1,500,40\n"
    with pytest.raises(
        ConfigError, match=r"columns: power_w \(mean 127 W\), fan_w \(mean 20 W\).*power='power_w'"
    ):
        run(log)
    result = run(log, power=("Power [mW]",))
    assert result.raw.iloc[0, 1:].tolist() == [127.033, 20, 3600, 0.5, 40]
    assert [name for name, c in result.channels.items() if c.role == "feature"] == ["Temp"]
    assert result.channels["energy_j"].kind == "counter"
    with pytest.raises(ConfigError, match="did you mean 'fan_w'"):
        run(log, power=("fans_w",))


def test_a_target_with_no_unit_brings_its_like_along(run):
    result = run(f"time,P1,P2,busy\n{T0},50,60,7\n", power=("P1",))
    assert {n: c.role for n, c in result.channels.items()} == {
        "P1": "outcome",
        "P2": "outcome",
        "busy": "feature",
    }


def test_energy_for_each_row_becomes_watts(run):
    rows = (f"{T0 + 2 * i},{joules}\n" for i, joules in enumerate([10, 30, 20, 40, 10]))
    assert run("time_s,energy_j\n" + "".join(rows)).values("energy_w") == [15, 10, 20, 5]


def test_an_unknown_code_is_kept_in_the_raw_stream_for_the_judge(run):
    assert run(METER.replace(",110", ",4294967295")).values("power_w") == [100, 2**32 - 1, 120, 130]


def test_long_tables_and_several_nodes(run):
    rows = [
        f"{T0 + t},{host},{metric},{value + t},{unit}\n"
        for t in range(2)
        for host in ("a", "b")
        for metric, value, unit in [("draw", 1, "kW"), ("cpu", 50, "%")]
    ]
    log = "timestamp,host,metric,value,unit\n" + "".join(rows)
    result = run(log)
    assert result.targets == {"a": ["draw_w"], "b": ["draw_w"]}
    assert (result.values("draw_w", "b"), result.values("cpu_pct", "a")) == ([1000, 2000], [50, 51])
    with pytest.raises(ConfigError, match="does not say which node"):
        run(METER, log)


def test_a_log_joins_the_only_node(run):
    result = run(METER, f"time_s,host,busy\n{T0},n7,5\n{T0 + 1},n7,6\n")
    assert result.targets == {"n7": ["power_w"]}


def test_several_gpus_are_not_mixed(run):
    rows = [
        f"2027/01/15 08:00:0{t}.00{gpu}, {gpu}, {100 * gpu + t + 50}.00 W, [N/A]\n"
        for t in range(3)
        for gpu in range(2)
    ]
    log = "timestamp, index, power.draw [W], fan.speed [%]\n" + "".join(rows)
    result = run(log, power=("gpu0_power_draw_w", "gpu1_power_draw_w"))
    assert result.values("gpu1_power_draw_w") == [150, 151, 152]
    assert "read as UTC" in result.notes


def test_files_continue_one_another_unless_they_overlap(run):
    later = METER.replace("180000000", "180000001")
    result = run(later, METER)
    assert len({stream.name for stream in result.recording.of(Stream)}) == 1
    assert result.seconds() == [0, 1, 2, 3, 10, 11, 12, 13]
    with pytest.raises(DataError, match="both give power_w for the same 3 s"):
        run(METER, METER)
    assert set(run(METER, METER, nodes=["a", "b"]).targets) == {"a", "b"}


def test_a_date_and_a_time_in_two_columns(run):
    result = run("Date;Time;Watts\n15.01.2027;08:00:00;41,5\n15.01.2027;08:00:02;42\n")
    assert (result.seconds(), result.values("Watts")) == ([0, 2], [41.5, 42])


def test_a_log_with_no_dates_needs_its_start(run):
    frames = "#d,-,18,972,2277,433,5,0,0,0,0,0,0,0,0,0,95,0,0,500,1020;\r\n"
    log = frames + "#d,-,18,97\r\n" + frames
    with pytest.raises(DataError, match="start='2027"):
        run(log, METER, power=("Watts",))
    result = run(log, start_ns=T0 * 10**9, period_s=2)
    assert (result.seconds(), result.values("Watts")) == ([0, 4], [97.2, 97.2])


def test_ptdaemon_keeps_watts_and_drops_minus_one(run):
    line = "Time,01-02-2027 10:00:0{}.000,Watts,{},Volts,-1.000000,Amps,-1.000000,PF,-1.0,Mark,m\n"
    result = run(line.format(0, 606.412) + line.format(1, -11.112) + line.format(2, -1.0))
    assert (result.values("Watts"), result.values("Volts")) == ([606.412, -11.112], [])
    assert "polarity" in result.notes


@pytest.mark.parametrize(
    "layout",
    [
        "{t:15.9f},{joules:.2f},Joules,power/energy-pkg/,1,100.00\n{t:15.9f},7000,,cycles,1,100\n",
        "{t:15.9f};S0;4;{joules:.2f};Joules;power/energy-pkg/\n{t:15.9f};S0;4;7000;;cycles\n",
        "{t:15.9f}   {joules:.2f} Joules power/energy-pkg/\n{t:15.9f}   7,000   cycles  # 2 GHz\n",
    ],
)
def test_perf_joules_become_watts(run, layout):
    result = run(layout.format(t=0.5, joules=20.25) + layout.format(t=2.5, joules=100))
    assert result.values(result.targets["node"][0]) == [40.5, 50]
    assert result.values("cycles") == [7000, 7000]


def test_turbostat_summary_in_joules(run):
    result = run("Avg_MHz\tBusy%\tPkg_J\n" + "800\t1.5\t100.0\n" * 3, period_s=2)
    assert result.values("PkgWatt") == [50, 50]


def test_sadf_sections(run):
    log = "# hostname;interval;timestamp;CPU;%user\n# hostname;interval;timestamp;IFACE;rxkB/s\n"
    cpu, network = log.splitlines(keepends=True)
    stamp = "n1;5;2027-01-15 08:00:00 UTC"
    result = run(f"{cpu}{stamp};-1;9.5\n{stamp};0;19\n{network}{stamp};lo;3\n")
    assert [result.values(name) for name in result.channels] == [[9.5], [19], [3]]


@pytest.mark.parametrize(
    "line",
    [
        "Sys Power | 270 Watts | ok",
        "Sys Power | 77h | ok | 7.1 | 270 Watts",
        "Sys Power | 270.000 | Watts | ok | na | na | 900.000",
        "    Instantaneous power reading:      270 Watts",
    ],
)
def test_ipmitool_loops(run, line):
    result = run(f"{T0}\n{line}\nFri Jan 15 08:00:05 UTC 2027\n{line}\n")
    assert (result.seconds(), result.values(result.targets["node"][0])) == ([0, 5], [270, 270])


def test_kwollect_json(run):
    record = {"device_id": "n1", "metric_id": "wattmetre_power_watt", "labels": {}}
    records = [record | {"timestamp": f"2027-01-15T09:00:0{t}+01:00", "value": t} for t in (1, 2)]
    result = run(json.dumps(records))
    assert (result.seconds(), result.values("wattmetre_power_watt", "n1")) == ([1, 2], [1, 2])


def events(*rows, header="start_s,end_s,workload,run,phase"):
    return "\n".join([header, *(f"{T0 + i},{T0 + i + 1},{row}" for i, row in enumerate(rows)), ""])


def test_events_become_runs_and_phases(run):
    rows = [",,sync_high", "a,1,Sync High", "a,1,load", "a,1,sync_low", "a,1,solve", "b,1,run"]
    result = run(events(*rows), METER)
    assert result.runs == [("a", 1), ("b", 1)]
    assert [(phase.phase, phase.attempt) for phase in result.recording.of(Phase)] == [
        ("sync_high", None),
        ("sync_high", 0),
        ("load", 0),
        ("sync_low", 0),
        ("solve", 0),
        ("run", 1),
    ]


def test_runs_with_no_numbers_are_counted(run):
    result = run(METER, events("a", "a", "b", "a", header="Start,Stop,Benchmark"))
    assert result.runs == [("a", 1), ("a", 2), ("b", 1), ("a", 3)]


def test_an_event_that_ends_early_is_named(run):
    with pytest.raises(DataError, match=r"event 2 \(b\) ends before it starts"):
        run(METER, events("a,1,run", "b,1,run").replace(f"{T0 + 2}", f"{T0}"))


def test_a_tables_own_labels_become_runs(run):
    rows = (f"{T0 + t},{'ab'[t // 3]},1,100\n" for t in range(6))
    result = run("time_s,workload,run,power_w\n" + "".join(rows))
    assert result.runs == [("a", 1), ("b", 1)]
    assert [(p.end_ns - p.start_ns) / 1e9 for p in result.recording.of(Phase)] == [3, 3]
    assert list(result.channels) == ["power_w"]


def test_a_counter_written_newest_first_is_still_a_counter(run):
    rows = (f"{T0 + t},{100 * t}\n" for t in reversed(range(8)))
    assert run("time_s,energy_j\n" + "".join(rows)).channels["energy_j"].kind == "counter"


def test_the_unit_of_a_bare_time_column_can_be_given(run):
    log = "time,power_w\n0,5\n500,6\n"
    assert "taken as seconds" in run(log).notes
    assert run(log, units={"time": "ms"}, start_ns=T0 * 10**9).seconds() == [0, 0.5]


def test_a_candidate_for_the_target_is_listed_with_its_mean_over_all_files(run):
    first = f"time,a_w,b_w\n{T0},10,30\n{T0 + 1},10,30\n{T0 + 2},10,30\n"
    second = f"time,a_w,b_w\n{T0 + 3},40,30\n{T0 + 4},40,30\n"
    with pytest.raises(ConfigError, match=r"b_w \(mean 30 W\), a_w \(mean 22 W\)"):
        run(first, second)
