import os
import struct
import subprocess

import pytest

from harness.core.notes import Note
from harness.probe import discovery, hardware
from harness.probe.discovery import Discovery
from harness.probe.sampler import Sampler
from tests.support import program
from tests.sysfs import CPUS, write, zone


def sample(root, before, after, elapsed_s=1.0, names=None):
    """Return the channels and the one row that two readings of a tree give."""
    search = Discovery(str(write(root, before)), names)
    sampler = Sampler(search, elapsed_s)
    sampler.tick(100.0)
    write(root, after)
    sampler.tick(100.0 + elapsed_s)
    [(_, values)] = sampler.rows()
    channels = {channel["name"]: channel for channel in sampler.channels}
    return (
        dict(zip(channels, values, strict=True)),
        channels,
        [Note(**found).text for found in search.problems],
    )


def stat(total, core0, core1, interrupts):
    lines = [
        f"{name} {ticks} 0 0" for name, ticks in (("cpu ", total), ("cpu0", core0), ("cpu1", core1))
    ]
    return {
        "proc/stat": "\n".join(
            [*lines, f"intr {interrupts} 3 4", f"ctxt {2 * interrupts}", "btime 1"]
        )
    }


def test_load_of_the_node_and_of_each_core(tmp_path):
    zero = "0 0 0 0 0 0 0 0"
    after = stat("100 10 30 50 10 0 0 0", "80 0 20 0 0 0 0 0", "20 10 10 50 10 0 0 0", 700)
    row, channels, _ = sample(tmp_path, stat(zero, zero, zero, 100), after, elapsed_s=2)
    assert row["cpu_util_pct"] == 70
    assert (row["cpu_user_pct"], row["cpu_system_pct"], row["cpu_iowait_pct"]) == (55, 15, 5)
    assert (row["cpu0_util_pct"], row["cpu1_util_pct"]) == (100, 40)
    assert (row["interrupts_per_s"], row["context_switches_per_s"]) == (300, 600)
    assert channels["cpu1_util_pct"]["group"] == "core_util"


def test_traffic_counts_each_card_once(tmp_path):
    def traffic(n):
        links = "".join(
            f"\n{name}: {n} 1 0 0 0 0 0 0 {2 * n} 1" for name in ("lo", "eth0", "bond0")
        )
        return {"proc/net/dev": f"Inter-|\n face |{links}", "sys/class/net/eth0/device": ""}

    row, _, _ = sample(tmp_path, traffic(1000), traffic(6000))
    assert (row["net_rx_bytes_per_s"], row["net_tx_bytes_per_s"]) == (5000, 10000)
    row, _, _ = sample(tmp_path, traffic(6000), traffic(10))
    assert row["net_rx_bytes_per_s"] is None


def test_disk_counts_drives_and_not_what_is_built_on_them(tmp_path):
    def blocks(n):
        files = {
            f"sys/block/{name}/stat": f"{n} 0 {n} 0 {n} 0 {2 * n} 0" for name in ("sda", "dm-0")
        }
        return files | {"sys/block/sda/device": ""}

    row, _, _ = sample(tmp_path, blocks(0), blocks(10))
    assert (row["disk_read_bytes_per_s"], row["disk_write_bytes_per_s"]) == (5120, 10240)


def test_frequency_idle_states_and_temperatures(tmp_path):
    def tree(idle_us):
        files = {f"{CPUS}/cpu{n}/cpuidle/state2/name": "C6" for n in (0, 1)}
        files |= {f"{CPUS}/cpu{n}/cpuidle/state2/time": idle_us * n for n in (0, 1)}
        chip = {"name": "coretemp", "temp1_input": 45000, "temp1_label": "Package id 0"}
        files |= {f"sys/class/hwmon/hwmon3/{name}": value for name, value in chip.items()}
        return files | {f"{CPUS}/cpu0/cpufreq/scaling_cur_freq": 2300000}

    row, _, _ = sample(tmp_path, tree(0), tree(800000))
    assert row["cstate_c6_pct"] == 40
    assert row["cpu0_freq_mhz"] == 2300
    assert row["cpu_package_id_0_temp_c"] == 45
    assert "cpu1_freq_mhz" not in row


def test_a_large_nodes_idle_states_are_read_in_turns(tmp_path):
    states = [f"{CPUS}/cpu{n}/cpuidle/state2" for n in range(80)]
    write(tmp_path, {f"{s}/{k}": v for s in states for k, v in (("name", "C6"), ("time", 0))})
    sampler = Sampler(Discovery(str(tmp_path), ["cstate_c6_pct"]), 0.1)
    for tick in range(9):  # a quarter of the cores sleep
        write(tmp_path, {f"{state}/time": tick * 10**5 for state in states[:20]})
        sampler.tick(tick / 10)
    assert [value for _, [value] in sampler.rows()] == [None] * 5 + [25] * 3
    assert sampler.channels[0]["window_s"] == 0.3


def test_a_failed_read_is_missing_and_not_zero(tmp_path):
    before = zone(0, "package-0", 5000000)
    row, _, _ = sample(tmp_path, before, zone(0, "package-0", ""))
    assert row["rapl_package0_j"] is None


def test_each_rapl_domain_keeps_its_own_range_and_none_is_added_to_another(tmp_path):
    tree = zone(0, "package-0", 10**9) | zone("0:0", "core", 2) | zone("0:1", "uncore", 3)
    tree |= zone("0:2", "dram", 4, 65712999613) | zone(1, "psys", 5, None)
    tree |= zone(0, "package-0", 7 * 10**9, family="intel-rapl-mmio")
    row, channels, _ = sample(tmp_path, tree, {})
    rapl = {name: channel["wrap"] for name, channel in channels.items() if "rapl" in name}
    assert rapl == {
        "rapl_package0_j": 262143.32885,
        "rapl_core0_j": 262143.32885,
        "rapl_uncore0_j": 262143.32885,
        "rapl_dram0_j": 65712.999613,
        "rapl_psys_j": None,
    }
    assert row["rapl_package0_j"] == 1000
    assert {channels[name]["role"] for name in rapl} == {"outcome"}


def test_dies_that_mirror_one_counter_count_once(tmp_path):
    def dies(energy_uj):
        return zone(0, "package-0-die-0", energy_uj) | zone(1, "package-0-die-1", energy_uj + 900)

    row, _, _ = sample(tmp_path, dies(10**9), dies(10**9 + 68 * 10**6))
    assert {name: value for name, value in row.items() if "rapl" in name} == {
        "rapl_package0_j": 1068
    }


def test_dies_that_differ_are_unwrapped_alone_and_then_added(tmp_path):
    before = zone(0, "package-0-die-0", 10**9) | zone(1, "package-0-die-1", 262000000000)
    after = zone(0, "package-0-die-0", 10**9 + 60 * 10**6) | zone(1, "package-0-die-1", 56671150)
    row, _, _ = sample(tmp_path, before, after, elapsed_s=2)
    assert row["rapl_package0_w"] == 130


def test_a_counter_for_root_only_is_named_with_the_remedy(tmp_path, monkeypatch):
    opened = os.open

    def as_a_user(path, flags):  # root itself may read anything
        if path.endswith("energy_uj"):
            raise PermissionError
        return opened(path, flags)

    monkeypatch.setattr(discovery.os, "open", as_a_user)
    row, _, problems = sample(tmp_path, zone(0, "package-0", 1), {})
    assert not any("rapl" in name for name in row)
    assert any("intel-rapl:0/energy_uj" in problem and "chmod" in problem for problem in problems)


@pytest.mark.parametrize(
    ("microwatts", "watts"), [(4294967295000, None), (0, None), (160000000, 160)]
)
def test_the_acpi_code_for_unknown_is_not_watts(tmp_path, microwatts, watts):
    chip = "sys/class/hwmon/hwmon0/device"
    row, _, problems = sample(
        tmp_path, {f"{chip}/name": "power_meter", f"{chip}/power1_average": microwatts}, {}
    )
    assert row["power_meter_power1_w"] == watts
    assert any("no reading" in problem for problem in problems) == (watts is None)


def test_an_acpi_average_declares_its_window(tmp_path):
    chip = {"name": "power_meter", "power1_average": 10**8, "power1_average_interval": 300000}
    tree = {f"sys/class/hwmon/hwmon0/device/{name}": value for name, value in chip.items()}
    channel = sample(tmp_path, tree, {})[1]["power_meter_power1_w"]
    assert (channel["kind"], channel["window_s"]) == ("mean", 300)


def test_amds_core_domain_is_one_core_and_is_left_out(tmp_path):
    tree = zone(0, "package-0", 10**9) | zone("0:0", "core", 2)
    row, _, _ = sample(tmp_path, tree | {"proc/cpuinfo": "vendor_id\t: AuthenticAMD"}, {})
    assert [name for name in row if "rapl" in name] == ["rapl_package0_j"]


def test_energy_counters_of_hwmon_and_of_a_cray(tmp_path):
    chip = {"name": "amd_energy", "energy1_input": 5, "energy1_label": "Ecore000"}
    chip |= {"energy65_input": 7500000, "energy65_label": "Esocket0"}
    tree = {f"sys/class/hwmon/hwmon2/{name}": value for name, value in chip.items()}
    cray = {"energy": "4711 J 1700000000 us", "accel0_energy": "12 J", "power": "500 W"}
    tree |= {f"sys/cray/pm_counters/{name}": value for name, value in cray.items()}
    row, channels, _ = sample(tmp_path, tree, {})
    assert {n: (row[n], c["site"]) for n, c in channels.items() if c["kind"] == "counter"} == {
        "amd_energy_esocket0_j": (7.5, "cpu"),
        "cray_node_j": (4711, "node"),
        "cray_accel0_j": (12, "gpu"),
    }


@pytest.mark.parametrize(
    ("names", "all_events", "count"),
    [(None, False, 4), (None, True, 15), ([f"{n}_per_s" for n in hardware.EVENTS][:6], False, 6)],
)
def test_events_share_counters_only_on_request(tmp_path, monkeypatch, names, all_events, count):
    search = Discovery(str(write(tmp_path, {f"{CPUS}/cpu0/online": 1})), names, all_events)

    def with_four_counters(kind, config, cpu):
        runs = kind == hardware.SOFTWARE or len(search.event_descriptors) < 4
        (tmp_path / "event").write_bytes(struct.pack("=QQQ", 0, 2000, 2000 * runs))
        return os.open(tmp_path / "event", os.O_RDONLY)

    monkeypatch.setattr(hardware, "open_event", with_four_counters)
    found = [source.channels[0]["name"] for source in hardware.events(search)]
    search.close_events()
    kinds = [hardware.EVENTS[name.removesuffix("_per_s")][0] for name in found]
    assert len(kinds) - kinds.count(hardware.SOFTWARE) == count and found[0] == "cycles_per_s"
    assert ["wakes every core" in Note(**p).text for p in search.problems] == [True] * (count > 4)


def test_only_the_chosen_variables_are_read(tmp_path):
    tree = zone(0, "package-0", 1) | {f"{CPUS}/cpu0/cpufreq/scaling_cur_freq": 1200000}
    row, _, _ = sample(tmp_path, tree, {}, names=["cpu0_freq_mhz"])
    assert row == {"cpu0_freq_mhz": 1200}


def test_registers_give_time_awake_and_the_real_clock(tmp_path):
    (tmp_path / "dev/cpu/0").mkdir(parents=True)
    registers = bytearray(0x100)
    struct.pack_into("<Q", registers, 0x10, 77)
    (tmp_path / "dev/cpu/0/msr").write_bytes(registers)
    [source] = hardware.registers(Discovery(str(tmp_path)))
    assert source.parse(source.read()) == (77, 0, 0)
    assert source.derive((0, 0, 0), (2 * 10**9, 10**9, 15 * 10**8), 1.0) == [50, 3000]


def test_multiplexed_events_are_scaled_and_starved_ones_are_missing():
    assert hardware.scaled_rate([(0, 0, 0)] * 2, [(100, 1000, 250), (50, 1000, 1000)], 0.5) == [900]
    assert hardware.scaled_rate([(5, 0, 7)], [(5, 1000, 7)], 1) == [None]


@pytest.mark.system
def test_software_events_are_counted_by_the_real_kernel():
    search = Discovery("/", ["page_faults_per_s"])
    sampler = Sampler(search, 1)
    if search.problems:
        pytest.skip(Note(**search.problems[0]).text)
    sampler.tick(0.0)
    for _ in range(20):
        subprocess.run(["true"], check=True)
    sampler.tick(1.0)
    [(_, [faults])] = sampler.rows()
    assert faults > 20 * 20


NVML = """
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, void **d) { *d = (void *)0x123456789; return 0; }
int nvmlDeviceGetPowerUsage(void *d, unsigned *mw) {
    *mw = 123456; return d != (void *)0x123456789;
}
int nvmlDeviceGetTotalEnergyConsumption(void *d, unsigned long long *mj) {
    *mj = 5000000000500; return 0;
}
int nvmlDeviceGetCudaComputeCapability(void *d, int *major, int *minor) {
    *major = CAPABILITY / 10; *minor = CAPABILITY % 10; return 0;
}
int nvmlDeviceGetTemperature(void *d, int sensor, unsigned *c) { return 3; }
int nvmlDeviceGetUtilizationRates(void *d, unsigned *u) { u[0] = 90; u[1] = 40; return 0; }
"""


@pytest.mark.parametrize(("capability", "window_s"), [(70, None), (80, None), (86, 1), (90, 1)])
def test_nvml_units_and_what_a_board_does_not_support(tmp_path, capability, window_s):
    library = tmp_path / "libnvml.so"
    argv = [program("cc"), "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    argv.append(f"-DCAPABILITY={capability}")
    subprocess.run(argv, input=NVML, text=True, check=True)
    sources = list(hardware.nvml(Discovery(), str(library)))
    assert sources[0].channels[0].get("window_s") == window_s
    found = {source.channels[0]["name"]: source.read()[0] for source in sources}
    assert found == {
        "gpu0_w": 123.456,
        "gpu0_energy_j": 5000000000.5,
        "gpu0_util_pct": 90,
        "gpu0_mem_util_pct": 40,
    }
