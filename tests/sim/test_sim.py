import csv
import itertools
import statistics
import subprocess
import sys

import pytest

from harness.core.errors import ConfigError
from harness.core.files import bundled
from harness.core.lab import Lab, Node, load_lab
from harness.meters import contract
from harness.meters.driver import configure
from harness.sim.lab import Simulator, described
from harness.sim.processes import Trees
from harness.sim.spec import MEMORY_S, NodeSpec
from harness.sim.world import DAY_S, EmulatedNode
from tests.metering import emulated_meter, idle_lab, until

BURN = "import time\nwhile time.process_time() < 0.5: pass"


def machine(load="processes", cores=1):
    return EmulatedNode(NodeSpec(name="n1", cores=cores, load=load), 0.0)


@pytest.mark.parametrize("path", sorted(bundled("inventory").glob("*.toml")), ids=lambda p: p.name)
def test_every_bundled_inventory_loads(path):
    lab = load_lab(path)
    drivers = configure(described(lab) if lab.emulate else lab)
    assert drivers and {d.origin for d in drivers} == {"simulated" if lab.emulate else "measured"}


def test_a_quarter_of_a_core_stands_far_above_the_noise():
    node, watts = machine(cores=2), []
    for step in range(1, 401):
        now_s = step * 0.05
        cpu_s = max(0, now_s - 10) * 0.5 // 0.01 * 0.01
        watts.append(node.step(node.process_load(cpu_s, now_s), now_s).wall_w)
    assert node.mean_wall_w(11, 20) - node.mean_wall_w(1, 10) > 40 * statistics.stdev(watts[:200])
    assert node.mean_wall_w(9.975, 10.1) == pytest.approx(
        (watts[199] / 2 + watts[200] + watts[201]) / 2.5
    )


def test_a_day_of_tenants_and_coolant_in_bounded_memory():
    def day(load):
        node = machine(load)
        states = [node.step(node.tenant_load(t_s), t_s) for t_s in range(10, DAY_S, 10)]
        assert len(node._states) < MEMORY_S
        return states

    busy, idle = day("tenants"), day("idle")
    assert busy == day("tenants")
    assert max(s.wall_w for s in busy) > 95 and max(s.wall_w for s in idle) < 66
    assert 5 < max(s.cpu_temp_c for s in idle) - min(s.cpu_temp_c for s in idle) < 8
    assert all(s.wall_w > s.cpu_w + s.dimm_w + s.board_w for s in busy)


def test_only_a_nodes_own_descendants_count():
    shell = ["sh", "-c", 'read go; "$0" -c "$1"; echo done; read end', sys.executable, BURN]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(shell, **pipes) as busy, subprocess.Popen(["cat"], **pipes) as quiet:
        trees, roots = Trees(), {busy.pid: "busy", quiet.pid: "quiet"}
        assert trees.cpu_s(roots)["busy"] < 0.1
        busy.stdin.write(b"\n")
        until(lambda: trees.cpu_s(roots)["busy"] > 0.2)
        busy.stdout.readline()
        totals = trees.cpu_s(roots)
    assert 0.45 < totals["busy"] < 0.9 and totals["quiet"] < 0.1


def test_a_meter_shows_the_truth_of_the_node_that_it_is_really_wired_to(tmp_path):
    nodes = [Node(name=n, host="local", cores=1, workdir=str(tmp_path / n)) for n in ("n1", "n2")]
    wiring = {"node": "n2", "gain": 10, "lag_s": 0.2, "window_s": 0.5}
    meter = {"driver": "ipmi", "node": "n1", "emulator": wiring}
    truth = tmp_path / "truth.csv"
    with (
        Simulator(Lab(nodes=nodes, meters=[meter]), truth=truth) as simulator,
        configure(simulator.lab)[0].open() as bmc,
        subprocess.Popen(["sh", "-c", "while :; do :; done"]) as load,
    ):
        try:
            idle_w = bmc.read()[0].values[0]
            (tmp_path / "n2/harness-n2").mkdir(parents=True)
            (tmp_path / "n2/harness-n2/probe.pid").write_text(str(load.pid))
            shown_w = until(lambda: (w := bmc.read()[0].values[0]) > idle_w + 30 and w)
        finally:
            load.kill()
    by_node = itertools.groupby(
        sorted(csv.DictReader(truth.read_text().splitlines()), key=lambda row: row["node"]),
        lambda row: row["node"],
    )
    peaks_w = {node: max(float(row["wall_w"]) for row in group) for node, group in by_node}
    assert peaks_w["n1"] < 66 and peaks_w["n2"] >= shown_w / 10 - 0.1


@pytest.mark.parametrize("profile", ["apc", "raritan", "sentry4"])
def test_the_pdu_answers_in_the_drivers_profile(profile):
    table = {"driver": "snmp", "profile": profile, "outlets": {"n1": [1, 2]}, "period_s": 0.1}
    with emulated_meter(**table) as (_, driver):
        assert 54 < contract.check(driver, readings=1)["n1/wall_w"] < 67


def test_a_fault_from_the_inventory_comes_by_itself():
    faults = [{"kind": "inactive", "at_s": 0.1}]
    table = {"driver": "ipmi", "power": "dcmi", "emulator": {"faults": faults}}
    with emulated_meter(**table) as (_, driver), driver.open() as meter:
        assert until(lambda: meter.read()[0].notes)[0].text == "power measurement inactive"


@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        ({"driver": "redfish"}, "no emulator for driver 'redfish'"),
        ({"driver": "wattsup", "emulator": {"lag": 1}}, "did you mean 'lag_s'"),
        ({"driver": "wattsup", "emulator": {"node": "n9"}}, "unknown node"),
        ({"driver": "wattsup", "emulator": {"faults": [{"kind": "inactive"}]}}, "no fault"),
    ],
)
def test_mistakes_name_the_remedy(table, remedy):
    with pytest.raises(ConfigError, match=remedy), Simulator(idle_lab(table)):
        pass
