"""`harness check` on real SSH nodes and emulated meters."""

import json
import os
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from harness.campaign.checked import earlier_check
from harness.campaign.preflight import inspect_lab, require_sound
from harness.core.journal import RunStart
from harness.core.lab import Node, Ssh, load_lab
from harness.core.notes import Note
from harness.core.writer import new_header
from harness.lab.remote import Probe
from harness.meters.serialport import open_port
from tests import sysfs
from tests.checks.rig import FACTOR, emulated_lab, planted_lab
from tests.support import HARNESS, harness, harness_json, program
from tests.testbed import journal, meter_tables, wait_until, workload


def of_level(document, level):
    found = [finding for finding in document["findings"] if finding["level"] == level]
    assert all(finding["remedy"] for finding in found)
    return {(f["check"], f["subject"]): f for f in found}


@pytest.mark.system
def test_the_full_check_finds_planted_faults_and_later_recordings_keep_its_figures(tmp_path):
    lab = planted_lab(tmp_path / "lab.toml")
    document = harness_json("check", "--lab", lab, "--out", tmp_path / "check", status=1)
    faults = of_level(document, "fault")
    assert faults["wiring", "n1/wall_w"]["figures"]["feeds"] == ["n2"]
    assert faults["wiring", "n2/wall_w"]["figures"]["feeds"] == ["n1"]
    assert faults["unit", "n1/plug_wall_w"]["figures"]["factor"] == pytest.approx(FACTOR, rel=0.1)
    # Its lag and window are for the benchmark, since here the load may have to share its core.
    slow = of_level(document, "info")["timing", "n2/plug_wall_w"]["figures"]
    assert slow["feeds"] == ["n2"]
    assert {row["origin"] for row in document["channels"]} == {"simulated"}
    assert (
        json.loads((tmp_path / "check/check.json").read_text())["channels"] == document["channels"]
    )

    harness("record", "--lab", lab, "--duration", "1s", "--out", tmp_path / "later")
    notes = journal(tmp_path / "later", Note)
    assert [n.figures["channels"] for n in notes if "channels" in n.figures] == [
        document["channels"]
    ]
    assert any("swapped" in note.text and note.level == "warning" for note in notes)
    lab.write_text(lab.read_text().replace("n1 = 1", "n1 = 3"))
    assert earlier_check(new_header("record", "rewired", load_lab(lab))) == []


@pytest.mark.system
def test_every_fault_is_listed_at_once_with_its_remedy(bed, tmp_path):
    meters = [
        {"name": "unplugged", "driver": "wattsup", "node": "n1", "port": str(tmp_path / "gone")},
        {"name": "taken", "driver": "wattsup", "node": "n2", "port": os.ttyname(os.openpty()[1])},
    ]
    lab = bed.lab(tmp_path / "lab.toml", meter_tables(meters), nodes=["n1", "n2"])
    more = f'[[node]]\nname = "n3"\nhost = "n3"\nport = 1\nworkdir = "{tmp_path}/n3"\n'
    more += '[[node]]\nname = "n4"\nhost = "n4"\npython = "no-such-python"\n'
    lab.write_text(lab.read_text() + more)
    mine = workload(tmp_path / "mine", "true", 'needs = ["no-such-tool"]')
    with open_port(meters[1]["port"], 9600):
        result = bed.harness(
            "check", mine, "--set", "freq=100MHz", "--lab", lab, "--json", status=1
        )
    faults = of_level(json.loads(result.stdout), "fault")
    assert set(faults) == {
        *((check, node) for check in ("programs", "frequency") for node in ("n1", "n2")),
        *(("login", node) for node in ("n3", "n4")),
        *(("meter", meter) for meter in ("unplugged", "taken")),
    }
    assert "no-such-tool (for mine)" in faults["programs", "n1"]["detail"]
    assert "port in use" in faults["meter", "taken"]["detail"]
    assert all(finding["remedy"] in result.stderr for finding in faults.values())
    assert not Path("results").exists()


@pytest.mark.system
def test_a_sound_lab_passes_and_its_planted_clocks_do_not_count_as_wrong(bed, tmp_path):
    lab = bed.lab(tmp_path / "lab.toml", nodes=["n1", "n2"])
    program("mpirun")
    document = json.loads(bed.harness("check", "--lab", lab, "--json").stdout)
    found = {(f["check"], f["subject"]): f for f in document["findings"]}
    assert found["mpi", "n1"]["level"] == "ok"
    clock = found["clock", "n2"]["figures"]
    assert abs(clock["utc_offset_s"]) < 1 + clock["uncertainty_s"]
    assert not bed.strays()


@pytest.mark.system
def test_a_counter_that_only_root_can_read_is_named_before_any_run(bed, tmp_path):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        root = sysfs.write(Path(folder), sysfs.zone(0, "package-0", 1000))
        root.chmod(0o777)
        (root / "proc").symlink_to("/proc")
        counter = root / "sys/class/powercap/intel-rapl:0/energy_uj"
        counter.chmod(0o400)
        python = f"{program('setpriv')} --reuid=65534 --regid=65534 --clear-groups python3"
        lab = bed.lab(tmp_path / "lab.toml", nodes=["n1"])
        text = lab.read_text().replace(f"{bed.folder}/n1", f"{root}/n1")
        lab.write_text(f'{text}sysroot = "{root}"\npython = "{python}"\n')
        bystander = json.loads(bed.harness("check", "--lab", lab, "--json").stdout)
        lab.write_text(lab.read_text() + 'target = "rapl_package0_j"\n')
        checked = json.loads(bed.harness("check", "--lab", lab, "--json", status=1).stdout)
        stopped = bed.harness("campaign", "command", "--lab", lab, "--", "true", status=1).stderr
    assert any(
        str(counter) in f["detail"] for f in bystander["findings"] if f["level"] == "warning"
    )
    fault = of_level(checked, "fault")["target", "n1"]
    assert str(counter) in fault["detail"] and "chmod a+r" in fault["remedy"]
    assert all(part in stopped for part in ("n1", str(counter), "chmod a+r"))
    assert not Path("results").exists()


@pytest.mark.system
def test_a_campaign_keeps_its_quick_check_and_shuts_out_a_check_and_a_rival(bed, tmp_path):
    lab = bed.lab(tmp_path / "lab.toml", "[campaign]\nrepeat = 1\nwarmup = false", nodes=["n1"])
    # Another folder on the node must not get round the lock.
    other = tmp_path / "other.toml"
    other.write_text(lab.read_text().replace(f"{bed.folder}/n1", f"{bed.folder}/elsewhere"))
    waiting = workload(tmp_path / "wait", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")

    def start(*arguments):
        argv = [*bed.inside(), *HARNESS, *map(str, arguments)]
        return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    first = start("campaign", waiting, "--lab", lab, "--out", tmp_path / "out")
    try:
        wait_until(lambda: journal(tmp_path / "out", RunStart), "the run has begun")
        for rival in [start("check", "--lab", lab), start("campaign", waiting, "--lab", other)]:
            assert "in use by another campaign" in rival.communicate(timeout=120)[0]
            assert rival.returncode == 1
    finally:
        (tmp_path / "go").touch()
        said = first.communicate(timeout=120)[0]
    assert first.returncode == 0, said
    (kept,) = (
        n.figures["findings"] for n in journal(tmp_path / "out", Note) if "findings" in n.figures
    )
    assert {"disk", "load", "governor", "clock", "meter"} <= {finding["check"] for finding in kept}


@pytest.mark.system
def test_a_lab_that_is_only_watched_is_checked_without_a_login(tmp_path):
    pdu = {"name": "pdu", "driver": "snmp", "profile": "apc", "outlets": {"a": 1}}
    plug = {"driver": "wattsup", "node": "b", "emulator": {"gain": FACTOR}}
    nodes = '[[node]]\nname = "a"\n[[node]]\nname = "b"\n'
    lab = emulated_lab(tmp_path / "lab.toml", [pdu, plug], (), nodes)
    document = harness_json("check", "--lab", lab, status=1)
    assert list(of_level(document, "fault")) == [("unit", "b/wall_w")]
    (rate,) = (f["figures"] for f in document["findings"] if f["subject"] == "pdu")
    assert rate["readings"] >= 2 and rate["period_s"] > 0 and not document["full"]


def test_doubtful_settings_warn_and_do_not_stop_a_campaign(tmp_path):
    root = sysfs.cpufreq(tmp_path / "root")
    sysfs.write(root, {f"{sysfs.CPUS}/cpufreq/policy0/scaling_governor": "powersave"})
    node = Node(name="n1", host="local", sysroot=str(root), workdir=str(tmp_path / "n1"))
    with closing(Probe(node, Ssh())) as probe:
        ahead_ns = probe.facts.utc_minus_monotonic_ns + 3600 * 10**9
        probe.facts = replace(
            probe.facts, utc_minus_monotonic_ns=ahead_ns, disk_free_bytes=50 * 2**20
        )
        spinner = subprocess.Popen(["sh", "-c", "while :; do :; done"])
        try:
            findings = list(inspect_lab([probe], {}, {"n1": []}, tmp_path, glance_s=0.5))
        finally:
            spinner.kill()
            spinner.wait()
    found = {finding.check: finding for finding in findings}
    assert found["load"].figures["busy_cores"] > 0
    assert found["clock"].figures["utc_offset_s"] == pytest.approx(3600, abs=60)
    warnings = " ".join(note.text for note in require_sound(findings) if note.level == "warning")
    assert all(word in warnings for word in ("powersave", "cpupower", "50 MiB", "its clock"))


def test_bad_usage_is_refused_before_anything_is_contacted():
    assert "harness init" in harness("check", status=2).stderr
    assert "did you mean 'npb'" in harness("check", "nbp", "--lab", "demo", status=2).stderr
    assert "limits" in harness("check", "--slot", "1d", "--lab", "demo", status=2).stderr
