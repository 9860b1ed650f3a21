"""Each tool's total, units and quirks. The logs are invented, in the tools' layouts."""

import json

import pytest

from harness.core.errors import DataError
from harness.core.journal import Stream
from tests.importers.conftest import T0


def each_second(lines, header=""):
    """Return four passes, in which `{t}` is the second and `{unix}` its Unix time."""
    return header + "".join(lines.format(t=t, unix=T0 + t) for t in range(4))


def matrix(*series):
    result = [
        {"metric": labels, "values": [[T0 + t, str(value)] for t in range(4)]}
        for labels, value in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


ALUMET = "metric;timestamp;value;resource_kind;resource_id;consumer_kind;consumer_id;domain\n"
RAPL = "rapl_consumed_energy_J;2027-01-15T08:00:0{t}Z;"
TEGRA = "RAM 2274/6834MB (lfb 27x4MB) SWAP 5/34MB CPU [50%@1189,off] CPU@40C CV0@-256C "
LOGS = {
    "alumet": (
        each_second(
            f"{RAPL}40;cpu_package;0;local_machine;;package\n"
            f"{RAPL}30;cpu_package;0;local_machine;;pp0\n"
            f"{RAPL}50;cpu_package;1;local_machine;;package\n"
            "attributed_energy_J;2027-01-15T08:00:0{t}Z;3;local_machine;;process;7;\n",
            ALUMET,
        ),
        90,
    ),
    "amd-smi": (
        each_second(
            "{unix},0,100,500,40\n{unix},1,150,500,41\n",
            "timestamp,gpu,power_usage,max_power,hotspot_temperature\n",
        ),
        250,
    ),
    "codecarbon flushes": (
        "timestamp,run_id,duration,emissions,energy_consumed\n2027-01-15T08:00:36,a,36,1,0.001\n"
        "2027-01-15T08:01:12,a,72,1,0.004\n2027-01-15T09:00:00,a,36,1,0.006\n",
        (100 + 300 + 200) / 3,
    ),
    "energibridge": (
        each_second(
            "1000,{unix}000,9,12.5\n",
            f"Delta,Time,CPU_USAGE_0,SYSTEM_POWER (Watts)\n0,{T0 * 1000 - 1},9,99\n",
        ),
        12.5,
    ),
    "grafana": (
        each_second(
            "2027-01-15 08:00:0{t};25000000\n",
            'sep=;\n"Time";"rate(scaph_host_energy_microjoules{job=""a""}[1m])"\n',
        ),
        25,
    ),
    "hwinfo": (
        each_second(
            "5.1.2027,8:0:{t}.250,20.5,No,1.5\n",
            'Date,Time,"CPU Package Power [W]","Power Limit Exceeded [Yes/No]",\n',
        ),
        20.5,
    ),
    "mojitos": (
        each_second(
            "5{t}.000000000 9000000 1 8000000\n", "#timestamp package-00 dram0 package-11\n"
        ),
        17,
    ),
    "nvidia-dmon": (each_second("# gpu pwr mtemp\n# Idx W C\n 0 100 -\n 1 60 -\n"), 160),
    "pcm": (
        each_second(
            "2027-01-15;08:00:0{t}.000;1.1;30;40;5;\n",
            "System;;;Proc Energy (Joules);;DRAM Energy (Joules);\nDate;Time;IPC;SKT0;SKT1;SKT0;\n",
        ),
        70,
    ),
    "powerapi": (
        each_second(
            "".join(
                f'{{unix}}000,n1,{target},{watts},"scope: cpu, socket: {socket}"\n'
                for target, watts in {"rapl": 50, "global": 48, "db": 9}.items()
                for socket in (0, 1)
            ),
            "timestamp,sensor,target,power,metadata\n",
        ),
        100,
    ),
    "powerapi json": (
        each_second(
            '{{"timestamp": {unix}, "sensor": "n1", "target": "rapl", "power": 7, '
            '"metadata": {{"scope": "cpu", "socket": 0}}}}\n'
        ),
        7,
    ),
    "powerjoular": (
        each_second(
            "2027-01-15 08:00:0{t},0.5,30.0,20.0,10.0\n",
            "Date,CPU Utilization,Total Power,CPU Power,GPU Power\n",
        ),
        30,
    ),
    "powermetrics": (
        each_second(
            "*** Sampled system activity (Fri Jan 15 09:00:0{t} 2027 +0100) (999ms elapsed) ***\n"
            "CPU Power: 954 mW\nCombined Power (CPU + GPU + ANE): 1500 mW\n"
        )
        + "*** Summary system activity\nCombined Power (CPU + GPU + ANE): 9 mW\n",
        1.5,
    ),
    "powermetrics intel": (
        each_second(
            "*** Sampled system activity (Fri Jan  1 09:00:0{t} 2027 +0100) (999ms elapsed) ***\n"
            "Intel energy model derived package power (CPUs+GT+SA): 4.25W\n"
        ),
        4.25,
    ),
    "powerstat": (
        each_second(
            "08:00:0{t} 1 0 1 98 5.28 2.86 5.28 2.27 GHz\n",
            " Time User Nice Sys Idle Watts core pkg-0 CPU Freq\n"
            "07:59:59 1 0 1 98 0.00E 1 1 2 GHz\n",
        ),
        5.28,
    ),
    "prometheus": (
        matrix(
            ({"__name__": "DCGM_FI_DEV_POWER_USAGE", "instance": "n1:94", "gpu": "0"}, 70),
            ({"__name__": "DCGM_FI_DEV_POWER_USAGE", "instance": "n1:94", "gpu": "1"}, 80),
            ({"__name__": "node_load1", "instance": "n1:91"}, "NaN"),
        ),
        150,
    ),
    "prometheus scaphandre": (matrix(({"__name__": "scaph_host_power_microwatts"}, 4e7)), 40),
    "rocm-smi": (
        each_second(
            "{unix}\nGPU[0]\t\t: Average Graphics Package Power (W): 8.0\n"
            "GPU[2]\t\t: Average Graphics Package Power (W): 98.0\n"
        ),
        106,
    ),
    "rocm-smi summary": (
        each_second(
            "{unix}\n=== ROCm System Management Interface ===\nGPU  Temp  AvgPwr  PwrCap\n"
            "0    35.0c  42.0W   300.0W  0%\n1   2  0x740f,  1234  36.0°C  43.0W  300.0W  0%\n"
        ),
        85,
    ),
    "rocm-smi csv": (
        each_second("{unix}\ndevice,Current Socket Graphics Package Power (W)\ncard0,55.0\n"),
        55,
    ),
    "tegrastats": (each_second(TEGRA + "VDD_IN 5500/100 VDD_SOC 1200/100\n"), 5.5),
    "tegrastats orin": (
        each_second(
            f"01-02-2027 08:00:0{{t}} {TEGRA}VDD_GPU_SOC 3000mW/1mW VDD_CPU_CV 1000mW/1mW "
            "VIN_SYS_5V0 4000mW/1mW VDDQ_VDD2_1V8AO 500mW/1mW\n"
        ),
        8,
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_tools_log_needs_no_option(run, name):
    log, mean_w = LOGS[name]
    result = run(log)
    assert {stream.source for stream in result.recording.of(Stream)} == {name.split()[0]}
    assert result.mean_w(*result.targets) == pytest.approx(mean_w)


def test_powerjoulars_milliseconds_are_a_count(run):
    log = "Date,CPU Utilization,CPU Power\n2027-1-15 8:0:0.90,0.5,3\n2027-1-15 8:0:0.210,0.5,3\n"
    result = run(log)
    assert (result.seconds(), result.values("cpu_utilization_pct")) == ([0.09, 0.21], [50, 50])


def test_a_query_that_computes_has_no_known_unit(run):
    log = each_second("{unix},20\n", '"Time","scaph_host_power_microwatts / 1000000"\n')
    with pytest.raises(DataError, match="is not known"):
        run(log)
    assert run(log, units={"power [computed]": "W"}).mean_w() == 20


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ('{"data": {"resultType": "vector", "result": []}}', "query_range"),
        ("GPU[0] : Average Graphics Package Power (W): 8.0\n" * 3, "no times"),
        ("#timestamp package-00 dram0\n1.0 5 6\n2.0 5\n", "has 1 fields"),
    ],
    ids=range(3),
)
def test_a_log_that_lacks_something_is_refused(run, log, message):
    with pytest.raises(DataError, match=message):
        run(log)
