"""Every knob, on a file tree and a stub of NVML."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import harness as api
from harness.core.journal import RunEnd
from harness.core.lab import Node, Ssh
from harness.lab.remote import Probe, RemoteJob
from harness.probe.discovery import Discovery
from harness.probe.knobs import Knobs
from tests import sysfs
from tests.dataset.jobs import Campaign, Loop
from tests.dataset.recordings import T0, channel
from tests.support import program
from tests.sysfs import CPUS
from tests.testbed import wait_until, workload

RAPL = "sys/class/powercap/intel-rapl:0"
UNCORE = f"{CPUS}/intel_uncore_frequency/package_00_die_00"
# Its settings are files, so that they outlive a process as a board's do.
NVML = r"""
#include <stdio.h>
static int get(const char *path, unsigned *v) {
    FILE *f = fopen(path, "r"); int n = fscanf(f, "%u", v); fclose(f); return n != 1;
}
static int put(const char *path, unsigned v) {
    FILE *f = fopen(path, "w"); fprintf(f, "%u", v); return fclose(f);
}
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, void **d) { *d = 0; return 0; }
int nvmlDeviceGetPowerManagementLimit(void *d, unsigned *mw) { return get(GPU "limit", mw); }
int nvmlDeviceSetPowerManagementLimit(void *d, unsigned mw) {
    return mw > 300000 ? 2 : put(GPU "limit", mw);
}
int nvmlDeviceGetApplicationsClock(void *d, int kind, unsigned *mhz) {
    return get(kind == 2 ? GPU "memory" : GPU "graphics", mhz);
}
int nvmlDeviceSetApplicationsClocks(void *d, unsigned memory, unsigned graphics) {
    return put(GPU "memory", memory) || put(GPU "graphics", graphics);
}
"""
SETTINGS = {"governor": "performance", "power_cap": "90W", "uncore_freq": "1.5GHz", "cstate": "C1"}
SETTINGS |= {"gpu_freq": "900MHz", "gpu_mem_freq": "800MHz", "gpu_power_cap": "200W"}
KNOBS = {"governor": "performance", "power_cap_w": 90, "uncore_freq_mhz": 1500, "cstate": "C1"}
KNOBS |= {"gpu_freq_mhz": 900, "gpu_mem_freq_mhz": 800, "gpu_power_cap_w": 200}
CHANGED = {
    **{f"{CPUS}/cpufreq/policy{n}/scaling_governor": "performance" for n in (0, 1)},
    **{f"{RAPL}/constraint_{n}_power_limit_uw": "90000000" for n in (0, 1)},
    **{f"{UNCORE}/{end}_freq_khz": "1500000" for end in ("min", "max")},
    f"{RAPL}/enabled": "1",
    f"{CPUS}/cpu0/cpuidle/state2/disable": "1",
    "sys/gpu/limit": "200000",
    "sys/gpu/graphics": "900",
    "sys/gpu/memory": "800",
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    files = {f"{RAPL}/name": "package-0", f"{RAPL}/enabled": 0}
    files |= {f"{RAPL}/constraint_{n}_power_limit_uw": 150_000_000 + n for n in (0, 1)}
    for prefix in ("", "initial_"):
        files |= {
            f"{UNCORE}/{prefix}min_freq_khz": 800000,
            f"{UNCORE}/{prefix}max_freq_khz": 2400000,
        }
    for number, name in enumerate(["POLL", "C1", "C6"]):
        state = f"{CPUS}/cpu0/cpuidle/state{number}"
        files |= {f"{state}/name": name, f"{state}/disable": 0}
    files |= {"sys/gpu/limit": 300000, "sys/gpu/graphics": 1400, "sys/gpu/memory": 1200}
    root = sysfs.write(sysfs.cpufreq(tmp_path / "root"), files)
    # The stub comes first on the path, so that no real GPU is ever set.
    argv = [program("cc"), "-shared", "-fPIC", f'-DGPU="{root}/sys/gpu/"', "-x", "c", "-"]
    subprocess.run([*argv, "-o", tmp_path / "libnvidia-ml.so.1"], input=NVML, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    return root


def state(root):
    files = (path for path in (root / "sys").rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_text().strip() for path in files}


def knobs_of(root):
    return Knobs(Discovery(str(root)), str(root), print, str(root.parent / "libnvidia-ml.so.1"))


@pytest.mark.parametrize("ending", ["close", "sigterm", "lost link", "killed"])
def test_every_knob_is_set_and_then_restored(root, tmp_path, ending):
    original = state(root)
    node = Node(name="a", host="local", sysroot=str(root), workdir=str(tmp_path))
    probe = Probe(node, Ssh())
    try:
        probe.set_frequency(None, None, KNOBS).result()
        probe.owe([RemoteJob(["touch", "torn"], str(tmp_path), str(tmp_path / "log"))])
        assert dict(state(root).items() - original.items()) == CHANGED
        if ending == "lost link":
            probe._link.end_input()
        elif ending != "close":
            pid = int(Path(probe.workdir, "probe.pid").read_text())
            os.kill(pid, signal.SIGKILL if ending == "killed" else signal.SIGTERM)
        wait_until(lambda: ending == "close" or probe.lost, "the probe has ended")
    finally:
        probe.close()
    if ending == "killed":
        Probe(node, Ssh()).close()
    assert state(root) == original and (tmp_path / "torn").exists()


@pytest.mark.parametrize("ending", ["true", "false", "interrupt"])
def test_a_campaign_restores_them_and_tears_down_once(root, tmp_path, ending):
    original, lab = state(root), tmp_path / "lab.toml"
    lab.write_text(f'[[node]]\nname = "a"\nhost = "local"\nsysroot = "{root}"')
    last = f"kill -INT {os.getpid()}; sleep 60" if ending == "interrupt" else ending
    more = f'[[teardown]]\nrun = ["sh", "-c", "echo >> {tmp_path}/torn"]'
    own = workload(tmp_path / "w", f"cp {root}/sys/gpu/limit {tmp_path}; {last}", more)
    options = {"lab": lab, "out": tmp_path / "out", "repeat": 1, "warmup": False, "model": False}
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        runs = api.run_campaign(own, settings=SETTINGS, **options).dataset.runs
        assert runs.loc[0, list(KNOBS)].to_dict() == KNOBS
        assert runs["status"][0] == {"true": "ok", "false": "failed"}[ending]
    except KeyboardInterrupt:
        assert ending == "interrupt"
    finally:
        signal.signal(signal.SIGINT, before)
    assert (tmp_path / "limit").read_text() == "200000"
    assert state(root) == original and (tmp_path / "torn").read_text() == "\n"


@pytest.mark.parametrize(
    ("knob", "words"),
    [
        ({"governor": "fast"}, "no governor fast, but ondemand"),
        ({"cstate": "C9"}, "no idle state C9, but POLL, C1, C6"),
        ({"uncore_freq_mhz": 100}, "offers 800 to 2400 MHz"),
        ({"gpu_power_cap_w": 999}, "NVML refused"),
    ],
)
def test_a_value_that_the_node_lacks_is_refused(root, knob, words):
    original, knobs = state(root), knobs_of(root)
    with pytest.raises(OSError, match=words):
        knobs.set(None, None, KNOBS | knob)
    knobs.ledger.restore()
    assert state(root) == original


def test_what_the_first_release_wrote_down_is_restored(root):
    policy, boost = f"{root}/{CPUS}/cpufreq/policy0", f"{root}/{CPUS}/cpufreq/boost"
    was = {"boost": [boost, "0"], "policies": {policy: ["schedutil", "1200000", "1733000", ""]}}
    (root / "settings.json").write_text(json.dumps(was))
    knobs_of(root).ledger.restore()
    found = [Path(p).read_text() for p in (boost, f"{policy}/scaling_max_freq")]
    assert found == ["0", "1733000"]


def test_a_cap_that_the_counters_contradict_fails_the_run(tmp_path):
    campaign = Campaign(nodes=("a",))
    for cap_w in (60, 100):
        campaign.run(f"w{cap_w}", Loop(1, 4), power_cap_w=cap_w)
    metrics = {"a": {"knobs_set": "power_cap_w"}}
    campaign.entries = [
        replace(e, metrics=metrics) if isinstance(e, RunEnd) else e for e in campaign.entries
    ]
    time_s = np.arange(0, campaign.now_s, 0.1)
    rapl = channel("rapl_package0_j", "J", 0.1, "a", kind="counter", site="cpu")
    runs = campaign.build(tmp_path, streams={"probe": (T0 + time_s, {rapl: 90 * time_s})}).runs
    assert runs["status"].to_list() == ["failed", "ok"]
    assert "did not hold power_cap_w = 60" in runs["message"][0]
