"""The whole chain on four SSH nodes, against a known truth."""

import signal
import subprocess

import numpy as np
import pandas as pd
import pytest

import harness
from harness.core.journal import ClockOffset, NodeFacts, RunEnd, SessionStart
from harness.core.lab import load_lab
from harness.sim.lab import Simulator
from tests import sysfs
from tests.ipmi_sim import PASSWORD, PASSWORD_ENV, ipmi_sim
from tests.support import HARNESS
from tests.testbed import PLANTED_OFFSET_S, journal, meter_tables, wait_until, workload

pytestmark = pytest.mark.system


def true_energy_j(truth, out, row):
    [session] = journal(out, SessionStart)
    own = truth[truth["node"] == row.node]
    time_s = (own["monotonic_ns"].to_numpy() - session.monotonic_ns + session.t_ns) / 1e9
    joules = np.concatenate([[0], np.cumsum(np.diff(time_s) * own["wall_w"].to_numpy()[1:])])
    return np.interp(row.end_s, time_s, joules) - np.interp(row.start_s, time_s, joules)


@pytest.mark.last
def test_npb_on_four_ssh_nodes(bed, tmp_path, monkeypatch):
    monkeypatch.setenv(PASSWORD_ENV, PASSWORD)
    rails = [{"name": "cpu", "sensor": 3}, {"name": "dimm", "sensor": 4}]
    tables = [{"driver": "wattsup", "node": node} for node in bed.nodes]
    tables += [
        {"driver": "powermon2", "node": "n1", "rate_hz": 64, "rails": rails, "sense_ohm": 0.005}
    ]
    emulated = load_lab(bed.lab(tmp_path / "emulated.toml", meter_tables(tables)))
    out, truth = tmp_path / "out", tmp_path / "truth.csv"
    with (
        Simulator(emulated, truth=truth) as meters,
        ipmi_sim(tmp_path / "bmc", prefix=bed.inside()) as bmc,
    ):
        top = meter_tables([*meters.lab.meters, bmc.table(node="n1")])
        lab = bed.lab(tmp_path / "lab.toml", top + "[campaign]\nrepeat = 1\nmin_run_s = 5")
        bed.harness("campaign", "npb", "--lab", lab, "--out", out, "--set", "size=S")

    dataset = harness.load(out)
    runs = dataset.runs
    measured = runs[~runs["warmup"]]
    assert (len(measured), runs["warmup"].sum()) == (20, 4)
    assert set(runs["status"]) == {"ok"} and (runs["mops"] > 0).all()
    assert set(runs["implementation"]) == {"bundled"}
    assert set(runs["origin"]) == set(dataset.samples["origin"]) == {"simulated"}
    main = dataset.samples.query("node == 'n1'")
    assert main["bmc_w"].median() == 180 and main["cpu_temp_c"].median() == 41
    assert main["cpu_w"].notna().any() and main["sync"].any() and main["transient"].any()

    for clock in journal(out, ClockOffset):
        assert abs(clock.offset_ns - int(clock.node[1:]) * PLANTED_OFFSET_S * 10**9) < 10**6
    truth = pd.read_csv(truth)
    true_j = [true_energy_j(truth, out, row) / row.rounds for row in runs.itertuples()]
    errors = runs["energy_j"] / true_j - 1
    print(f"worst energy error {100 * max(map(abs, errors)):.2f}%")
    assert max(map(abs, errors)) < 0.02

    facts = journal(out, NodeFacts)[-1].facts
    assert facts.probe_cpu_pct > 0 and facts.compiler and facts.kernel
    assert harness.load_model(out / "model.json").card.scores
    assert (out / "report.html").is_file()
    assert bed.strays() == []
    assert not any(PASSWORD.encode() in p.read_bytes() for p in out.rglob("*") if p.is_file())


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name
)
def test_an_interruption_leaves_nothing_and_keeps_the_finished_runs(bed, tmp_path, number):
    for i in range(1, 5):
        original = sysfs.snapshot(sysfs.cpufreq(tmp_path / f"root{i}"))
    lab = bed.lab(tmp_path / "lab.toml", node=f'sysroot = "{tmp_path}/root{{index}}"')
    flag, out = tmp_path / "$(hostname).ran", tmp_path / "out"
    script = f"if [ -e {flag} ]; then setsid sleep 601 & sleep 600; fi; touch {flag}; sleep 1"
    argv = [*HARNESS, "campaign", workload(tmp_path / "w", script), "--lab", lab, "--out", out]
    argv += ["--no-warmup", "--repeat", "2", "--set", "freq=1.2GHz"]
    # A shell starts background jobs with SIGINT ignored, and children would inherit that.
    with subprocess.Popen(["env", "--default-signal", *bed.inside(), *argv]) as controller:
        try:
            wait_until(lambda: bed.strays().count("sleep\x00601\x00") == 4, "the second run hangs")
            assert sysfs.snapshot(tmp_path / "root1") != original
            controller.send_signal(number)
            assert controller.wait(120) == 130
        finally:
            controller.kill()
    wait_until(lambda: not bed.strays(), "the probes have left", 5)
    assert all(sysfs.snapshot(tmp_path / f"root{i}") == original for i in range(1, 5))
    assert [end.status for end in journal(out, RunEnd)] == ["ok"]
    runs = harness.load(out).runs
    assert runs.groupby("run")["status"].first().to_dict() == {1: "ok", 2: "interrupted"}
    assert set(runs.query("run == 1")["freq_read_back_mhz"]) == {1200}
