"""The cost of one solution in live campaigns, against the emulators' truth."""

import sys

import numpy as np
import pandas as pd
import pytest

import harness as api
from harness.core.journal import SessionStart
from tests import sysfs
from tests.support import harness, harness_json, program
from tests.testbed import journal, workload

pytestmark = pytest.mark.system

CAMPAIGN = "[campaign]\nrepeat = 1\nwarmup = false\nmin_run_s = {}\n"
NODE = '[[node]]\nname = "{}"\nhost = "local"\ncores = 1\n'
LOOPED = "repeat = true\n"
# Keeps a core busy for the first of two times, and sleeps for the second.
BURN = "import sys, time\nend = time.monotonic() + float(sys.argv[1])\n"
BURN += "while time.monotonic() < end: pass\ntime.sleep(float(sys.argv[2]))\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.toml").write_text(CAMPAIGN.format(0.5) + NODE.format("a"))


def metered_lab(tmp_path, node=""):
    meter = f'[[meter]]\ndriver = "wattsup"\nemulator = {{ truth = "{tmp_path}/truth.csv" }}\n'
    lab = "emulate = true\n" + CAMPAIGN.format(5) + NODE.format("a") + node + meter
    (tmp_path / "lab.toml").write_text(lab)


def true_costs_j(tmp_path, runs, starts):
    """Return the truth over each run, divided by the starts that its program counted itself."""
    [session], truth = journal(tmp_path / "out", SessionStart), pd.read_csv(tmp_path / "truth.csv")
    time_s = (truth["monotonic_ns"].to_numpy() - session.monotonic_ns + session.t_ns) / 1e9
    joules = np.cumsum(np.diff(time_s, prepend=time_s[0]) * truth["wall_w"].to_numpy())
    whole_j = np.interp(runs["end_s"], time_s, joules) - np.interp(runs["start_s"], time_s, joules)
    return whole_j / [len((tmp_path / name).read_text()) for name in starts]


@pytest.mark.aside
def test_twice_the_work_costs_twice_the_joules_and_a_replay_finds_the_least(tmp_path):
    metered_lab(tmp_path)
    script = f"echo >> {tmp_path}/{{work_s}}; sleep {{work_s}}"
    more = LOOPED + 'metrics.items = { pattern = "(.*) items", unit = "item" }\n'
    more += "[parameters]\nwork_s = [0.8, 1.6]"
    own = workload(tmp_path / "w", script + "; echo 1,000,000 items", more)
    document = harness_json("campaign", own, "--out", "out")
    once, twice = (row["energy_j"] for row in document["workloads"])
    assert twice / once == pytest.approx(2, rel=0.05)
    runs = api.load("out").runs.sort_values("work_s")
    truth_j = true_costs_j(tmp_path, runs, ["0.8", "1.6"])
    assert [once, twice] == pytest.approx(truth_j, rel=0.02)
    assert list(runs["energy_j_per_items"]) == pytest.approx(truth_j / 1e6, rel=0.02)
    assert harness_json("tune", "--replay", "out")["best"]["work_s"] == 0.8


@pytest.mark.aside
def test_a_sweep_names_the_frequency_that_is_truly_cheapest(tmp_path):
    root = sysfs.cpufreq(tmp_path / "root")
    metered_lab(tmp_path, f'sysroot = "{root}"\n')
    (tmp_path / "burn.py").write_text(BURN)
    # The lowest frequency draws the least power, and the highest is the fastest.
    script = f"khz=$(cat {root}/{sysfs.CPUS}/cpufreq/policy0/scaling_setspeed); "
    script += "case $khz in 12*) t='0 0.7';; 17*) t='0.1 0.35';; *) t='0.42 0';; esac; "
    script += f"echo >> {tmp_path}/$khz; {sys.executable} -S {tmp_path}/burn.py $t"
    own = workload(tmp_path / "w", script, LOOPED)
    said = harness("campaign", own, "--set", "freq=1.2GHz,1733MHz,2.3GHz", "--out", "out").stdout
    runs = api.load("out").runs.sort_values("freq_mhz")
    truth_j = true_costs_j(tmp_path, runs, ["1200000", "1733000", "2300000"])
    assert list(runs["energy_j"]) == pytest.approx(truth_j, rel=0.03)
    cheapest = f"w takes the least energy at {runs['freq_mhz'].iloc[truth_j.argmin()]} MHz"
    assert "1200" not in cheapest
    assert cheapest in said and cheapest in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("options", [[], ["--variables", "cpu_util_pct"]])
def test_a_frequency_that_the_cores_do_not_hold_fails_the_run(tmp_path, options):
    root = sysfs.cpufreq(tmp_path / "root")
    sysfs.write(root, {f"{sysfs.CPUS}/cpu{n}/cpufreq/scaling_cur_freq": 2300000 for n in (0, 1)})
    with (tmp_path / "lab.toml").open("a") as lab:
        lab.write(f'sysroot = "{root}"')
    own = workload(tmp_path / "w", "sleep 0.6")
    options = [*options, "--set", "freq=1.2GHz,2.3GHz", "--out", "out"]
    said = harness("campaign", own, *options, status=1).stdout
    statuses = api.load("out").runs.set_index("workload")["status"].to_dict()
    assert statuses == {"w_1200MHz": "failed", "w_2300MHz": "ok"}
    assert "did not hold the pinned 1200 MHz, and ran at 2300 MHz" in said


def test_a_metric_is_read_or_the_run_fails_by_its_name(tmp_path):
    more = 'metrics.items = { pattern = "items: (.*)" }\n'
    more += 'metrics.extra = { pattern = "extra: (.*)", optional = true }\n'
    more += '[parameters]\nline = ["items: 1,234,567", "items: 12.3k", "items: many", "nothing"]'
    harness("campaign", workload(tmp_path / "w", "echo {line}", more), "--out", "out", status=1)
    runs = api.load("out").runs.set_index("line")
    good = runs[runs["status"] == "ok"]
    assert good["items"].to_dict() == {"items: 1,234,567": 1234567, "items: 12.3k": 12300}
    assert "the metric items is printed as 'many'" in runs.loc["items: many", "message"]
    assert "the metric items is not in its output" in runs.loc["nothing", "message"]


def test_a_workloads_own_metrics_are_never_taken_for_the_loops(tmp_path):
    names = {"calls": 7, "runtime_s": 0.001, "rounds": 12}
    script = "sleep 0.2; echo " + " ".join(f"{name}={value}" for name, value in names.items())
    more = "".join(f"metrics.{name} = {{ pattern = '{name}=(\\S+)' }}\n" for name in names)
    own = [workload(tmp_path / "once", script, more)]
    own.append(workload(tmp_path / "looped", script, LOOPED + more))
    harness("campaign", *own, "--out", "out")
    runs = api.load("out").runs.set_index("workload")
    for row in runs.itertuples():
        assert (row.calls, row.metric_runtime_s, row.rounds) == pytest.approx((7, 0.001, 12))
    once, looped = runs.loc["once"], runs.loc["looped"]
    assert once.runtime_s == once.duration_s
    assert looped.runtime_s == pytest.approx(looped.duration_s / looped.loop_rounds, rel=1e-4)
    assert "Performance by workload" in (tmp_path / "out/report.html").read_text()


def test_every_node_of_a_job_has_the_rounds_of_each_step(tmp_path):
    launcher = [program("mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    lab = CAMPAIGN.format(1.5) + f"[mpi]\nlauncher = {launcher}\n" + NODE.format("a")
    (tmp_path / "lab.toml").write_text(lab + NODE.format("b"))
    script = f"echo >> {tmp_path}/{{node}}.first"
    second = f'[[phase]]\nlabel = "second"\non = "mpi"\nrun = ["sleep", "0.4"]\n{LOOPED}'
    own = [workload(tmp_path / "mpi", script, f'label = "first"\n{LOOPED}{second}', on="mpi")]
    service = '[[service]]\nrun = ["sleep", "600"]'
    own.append(workload(tmp_path / "served", "sleep 0.3", LOOPED + service, on="others"))
    own.append(workload(tmp_path / "copies", "sleep 0.3", LOOPED))
    document = harness_json("campaign", *own, "--out", "out")
    nodes = {row["workload"]: row["job_nodes"] for row in document["workloads"]}
    assert nodes == {"mpi": 2, "served": 2, "copies": 1}
    dataset = api.load("out")
    for row in dataset.runs.query("workload == 'mpi'").itertuples():
        assert row.first_rounds == len((tmp_path / f"{row.node}.first").read_text())
        phases = dataset.phases.query("workload == 'mpi' and node == @row.node")
        first_s, second_s = phases.set_index("phase")["duration_s"][["first", "second"]]
        one_s = first_s / row.first_rounds + second_s / row.second_rounds
        assert row.runtime_s == pytest.approx(one_s, rel=1e-4)
    server, client = dataset.runs.query("workload == 'served'").itertuples()
    assert server.rounds == client.rounds > 1 and server.runtime_s == client.runtime_s
