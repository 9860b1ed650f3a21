import json
import re
import subprocess
import tomllib
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import ConfigError
from harness.core.journal import RunEnd
from harness.core.lab import Lab, Node, Ssh, load_lab
from harness.core.machine import Machine
from harness.core.notes import free_text
from harness.core.recording import read_recording
from harness.lab.draft import draft
from harness.lab.node_survey import NodeSurvey, nodes_of, serial_ports, survey
from harness.meters.driver import configure
from tests import sysfs
from tests.support import HARNESS, harness, harness_json
from tests.testbed import SUBNET, journal, workload


def loaded(text):
    return msgspec.convert(tomllib.loads(text), Lab)


def test_hosts_are_read_as_people_write_them_and_named_without_addresses():
    hosts = ["a", "me@a.lab.org:2222", "10.0.0.5", "ssh://root@[fe80::1]:22", "::1", "a", "local"]
    assert [(n.name, n.user, n.host, n.port) for n in nodes_of(hosts)] == [
        ("a", None, "a", None),
        ("a-2", "me", "a.lab.org", 2222),
        ("node3", None, "10.0.0.5", None),
        ("node4", "root", "fe80::1", 22),
        ("node5", None, "::1", None),
        ("local", None, "local", None),
    ]


@pytest.mark.parametrize(
    "host", ["", "a b", "a,b", "a:0", "a:99999", "a:x", "@a", "-oProxyCommand=x", "$(id)", "a\n"]
)
def test_what_is_not_a_host_is_refused(host):
    with pytest.raises(ConfigError, match="is not a host; write each like"):
        nodes_of([host])


@given(st.text(), st.text(), st.lists(st.text(), max_size=2))
def test_any_text_stays_text(words, error, ports):
    node = Node(name="n1", host=words, user=words)
    facts = Machine(cpu=words, cores=2, memory_bytes=1)
    surveys = [
        NodeSurvey(Node(name="n0", host=words), error or "?"),
        NodeSurvey(node, "", facts, [], [free_text(error)]),
    ]
    lab = loaded(draft(surveys, Ssh(config=words), ports))
    assert lab.nodes == [msgspec.structs.replace(node, main=True)]
    assert (lab.ssh.config, lab.meters) == (words or None, [])


def test_the_target_adds_only_sensors_that_do_not_overlap(tmp_path):
    zones = [(0, "package-0"), ("0:0", "core"), ("0:1", "dram"), (1, "package-1"), (2, "psys")]
    for number, name in zones:
        sysfs.write(tmp_path, sysfs.zone(number, name, 1000))
    hwmon = {"name": "power_meter", "power1_average": 160_000_000}
    sysfs.write(tmp_path, {f"sys/class/hwmon/hwmon0/{k}": v for k, v in hwmon.items()})
    (tmp_path / "proc").symlink_to("/proc")
    text = draft([survey(Node(name="n1", host="local", sysroot=str(tmp_path)), Ssh())], Ssh(), [])
    rapl = {name for name in loaded(text).nodes[0].fallback_target if not name.startswith("gpu")}
    assert rapl == {"rapl_package0_j", "rapl_dram0_j", "rapl_package1_j"}
    assert "covers only the processors" in text and "power_meter_power1_w" in text


def test_serial_ports_are_listed_once_by_their_lasting_names(tmp_path):
    sysfs.write(tmp_path, {"dev/ttyUSB0": "", "dev/ttyACM0": "", "dev/ttyS0": ""})
    (link := tmp_path / "dev/serial/by-id/usb-FTDI").parent.mkdir(parents=True)
    link.symlink_to("../../ttyUSB0")
    assert serial_ports(tmp_path) == [str(link), str(tmp_path / "dev/ttyACM0")]


def test_this_machine_is_the_default_and_the_examples_are_valid_and_nothing_is_overwritten():
    assert [node["host"] for node in harness_json("init")["nodes"]] == ["local"]
    text = Path("lab.toml").read_text()
    assert load_lab(Path("lab.toml")).workload_nodes[0].host == "local"
    uncommented = loaded(re.sub(r"(?m)^# (\[\[meter\]\]|\w+ = )", r"\1", text))
    assert [driver.driver for driver in configure(uncommented)] == ["wattsup", "snmp", "ipmi"]
    assert "never overwritten" in harness("init", status=2).stderr
    assert Path("lab.toml").read_text() == text


@pytest.mark.system
def test_a_dead_host_is_reported_and_a_campaign_runs_on_the_rest(bed):
    config = bed.folder / "ssh_config"
    hosts = ["n3:1", "n1", f"root@{SUBNET}.2:22"]
    result = bed.harness("init", *hosts, "--ssh-config", config, "--json", status=1)
    assert "n3 is commented out: cannot reach" in result.stderr
    assert [bool(node["error"]) for node in json.loads(result.stdout)["nodes"]] == [1, 0, 0]
    assert [node.name for node in load_lab(Path("lab.toml")).workload_nodes] == ["n1", "node3"]
    assert "Accepted" not in (bed.folder / "n4.log").read_text()
    arguments = ["--repeat", 1, "--no-warmup", "--out", "out", "--", "sleep", "0.3"]
    bed.harness("campaign", "command", *arguments)
    assert [end.status for end in journal(Path("out"), RunEnd)] == ["ok"]


@pytest.mark.system
@pytest.mark.parametrize(
    ("meter", "source"),
    [
        # With no emulated meter the watts are the machine's own, so the campaign locks it.
        pytest.param("", "rapl_package0_j", id="alone"),
        pytest.param(
            '[[meter]]\ndriver = "wattsup"\nnode = "local"\n',
            "wall_w",
            id="with a wall meter",
            marks=pytest.mark.aside,
        ),
    ],
)
def test_a_wall_meter_takes_the_place_of_the_sensors_that_init_found(tmp_path, meter, source):
    root = sysfs.write(tmp_path / "root", sysfs.zone("0", "package-0", 1000))
    node = Node(name="local", host="local", sysroot=str(root))
    text = draft([survey(node, Ssh())], Ssh(), [])
    text = text.replace('host = "local"', f'host = "local"\ncores = 1\nsysroot = "{root}"')
    (tmp_path / "lab.toml").write_text(f"emulate = true\n{text}{meter}")
    own = workload(tmp_path / "w", "sleep 3")
    argv = [*HARNESS, "campaign", own, "--out", "out", "--repeat", "1", "--no-warmup"]
    subprocess.run(argv, cwd=tmp_path, check=False)  # the fake RAPL counter stands still
    chosen = [channel.name for channel in read_recording(tmp_path / "out").targets("local")]
    assert chosen[0] == source and all(name.startswith("gpu") for name in chosen[1:])
    argv = [*HARNESS, "check", "--quick", "--json"]
    checked = subprocess.run(argv, cwd=tmp_path, capture_output=True, check=False)
    findings = json.loads(checked.stdout)["findings"]
    [found] = [finding for finding in findings if finding["check"] == "target"]
    assert found["level"] == "ok" and source in found["detail"]
