"""`measure`, `monitor`, and what `campaign` shares with them, on this machine."""

import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from pytest import approx

import harness as api
from harness.campaign import cooling
from harness.campaign.pacing import Pacing
from harness.campaign.plan import distinct_runs
from harness.campaign.script import ScriptContext, write_script
from harness.campaign.script_nodes import ScriptNode
from harness.core.channel import Channel
from harness.core.journal import Phase, RunStart
from harness.core.lab import Lab, Mpi
from harness.core.plan import Invocation
from harness.core.suite import find
from harness.core.workload import load_workload
from harness.lab import node_survey
from tests.campaign.counter_node import counting
from tests.support import HARNESS, harness, harness_json
from tests.testbed import journal, wait_until, workload

NODES = "emulate = true\n[campaign]\nrepeat = 1\nwarmup = false\n" + "".join(
    f'[[node]]\nname = "{name}"\nhost = "local"\n' for name in "ab"
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.toml").write_text(NODES)


def labels(lines, names=(), **settings):
    invocation = Invocation(shell=True, names=list(names))
    return [
        run.label for run in distinct_runs([find("command")], Lab(), settings, lines, invocation)
    ]


def test_labels_are_the_commands_as_they_run():
    lines = ["x -j{n} ${n}", "awk '{print}'", "awk '{print}'"]
    assert labels(lines, n=["1..2"]) == ["x -j1 ${n}", "x -j2 ${n}", lines[1], f"{lines[1]} #2"]
    assert labels(["x {n}"], ["mine"], n=["0.5..1:0.5"]) == ["mine_n-0.5", "mine_n-1"]
    assert labels(["x --token {t}"], ["x"], t=["hunter22"]) == ["x_t-secret1"]
    with pytest.raises(api.ConfigError, match="unknown parameter 'm'"):
        labels(["x {n}"], m=["1"])
    with pytest.raises(api.ConfigError, match="must rise"):
        labels(["x {n}"], n=["1..99999999"])


def test_a_label_shows_the_end_of_a_path():
    settings = {"kernel": ["ep"], "dir": ["/opt/gcc/bin", "/opt/icx/bin", "/opt/npb"]}
    endings = [
        run.label.partition("_dir-")[2] for run in distinct_runs([find("npb")], Lab(), settings, [])
    ]
    assert endings == ["gcc+bin", "icx+bin", "npb"]


def test_with_no_sensor_it_stops_and_says_how_to_get_one(tmp_path, monkeypatch):
    with pytest.raises(api.LabError, match=r"no meter.*add a \[\[meter\]\]"):
        api.measure(["true"])
    (tmp_path / "lab.toml").unlink()
    monkeypatch.setattr(node_survey, "survey", lambda node, _: node_survey.NodeSurvey(node))
    with pytest.raises(api.ConfigError, match=r"no power sensor.*init_lab"):
        api.measure(["true"])
    assert not (tmp_path / "results").exists()


@pytest.mark.system
def test_programs_are_compared_in_their_order_on_the_nodes_own_counter(tmp_path):
    with counting(tmp_path):
        lines = "sleep 0.4", "sleep {s}", "exit 3"
        options = "--set", "s=0.1,0.2", "--max-repeat", 4, "--ci-width", 60, "--out", "out"
        rows = harness_json("measure", *lines, *options, status=1)["workloads"]
    assert [row["workload"] for row in rows] == ["sleep 0.4", "sleep 0.1", "sleep 0.2", "exit 3"]
    assert [row["ratio"] for row in rows[:3]] == approx([1, 0.25, 0.5], rel=0.2)
    assert [row["mean_power_w"] for row in rows[:3]] == approx([50] * 3, rel=0.05)
    assert [row["runs"] for row in rows] == [3, 3, 3, 0] and rows[3]["ratio"] is None
    shown = api.summarise("out")
    assert shown.document().workloads == rows
    assert [(best.workload, best.ties) for best in shown.best_settings] == [("sleep 0.1", [])]
    assert not any(phase.phase.startswith("sync") for phase in journal(tmp_path / "out", Phase))
    assert not (tmp_path / "out/model.json").exists()


@pytest.mark.system
def test_a_monitor_gives_each_regions_energy_and_keeps_it_after_an_error(tmp_path):
    with counting(tmp_path) as node, pytest.raises(KeyError), api.monitor() as monitor:
        with monitor.region("all"):
            for name, node.watts in (("fit", 120.0), ("wait", 50.0)):
                with monitor.region(name):
                    time.sleep(1)
        raise KeyError
    found = monitor.regions.set_index("region")
    assert found["mean_power_w"].to_dict() == approx({"all": 85, "fit": 120, "wait": 50}, rel=0.06)
    assert "fit" in str(api.summarise(monitor.directory))


@pytest.mark.system
def test_a_remote_node_gets_files_and_gives_results_back(bed, tmp_path):
    (tmp_path / "data/deep").mkdir(parents=True)
    for name, text in {"data/deep/x": "x", "in": "i"}.items():
        (tmp_path / name).write_text(text)
    options = [
        "--copy",
        "data",
        "--fetch",
        "got",
        "--input",
        "in",
        "--env",
        "E={e}",
        "--set",
        "e=7",
    ]
    options += ["--prepare", "printf '{p}' > made", "--node", "n2", "--no-warmup", "--repeat", 1]
    lab, line = bed.lab(tmp_path / "lab.toml"), "(cat data/deep/x made -; echo $E; hostname) > got"
    bed.harness(
        "campaign", "command", "--lab", lab, "--out", "out", *options, "--", "sh", "-c", line
    )
    [got] = tmp_path.glob("out/raw/output/*/n2/got")
    assert got.read_text() == "x{p}i7\nn2\n" and not (tmp_path / "got").exists()


@pytest.mark.system
def test_a_running_campaign_is_shown_and_left_alone(tmp_path):
    script = f"echo step 1; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    argv = [*HARNESS, "campaign", workload(tmp_path / "w", script), "--out", "out", "--no-model"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as controller:
        try:
            wait_until((tmp_path / "out/.latest-output").exists, "the output is copied")
            argv = [sys.executable, "-X", "importtime", "-m", "harness", "show", "out"]
            shown = subprocess.run(argv, capture_output=True, text=True, check=True)
            document, result = harness_json("show", "."), api.summarise("out")
            harness("show", "out", "--csv", "table.csv", status=2)
            assert not (tmp_path / "out/dataset").exists()
        finally:
            (tmp_path / "go").touch()
    assert "is running: 0 of 1 runs" in shown.stdout and "| step 1" in shown.stdout
    assert "is being measured" in shown.stderr and "numpy" not in shown.stderr
    assert document.keys() == harness_json("show", "out").keys()
    assert [note.code for note in result.notes] == ["machine_being_measured"]
    assert controller.returncode == 0 and not (tmp_path / "out/.latest-output").exists()


def test_part_of_a_lab_is_extended_and_its_end_is_told(tmp_path):
    told = 'echo "$HARNESS_STATUS $HARNESS_RESULTS" >> told'
    own = workload(tmp_path / "w", "true")
    api.run_campaign(own, node="b", model=False, on_end=told, out="out")
    result = api.resume("out", repeat=3, on_end=told)
    starts = journal(tmp_path / "out", RunStart)
    assert [(start.run, start.nodes) for start in starts] == [(n, ["b"]) for n in (1, 2, 3)]
    assert not result.model_wanted
    assert (tmp_path / "told").read_text() == f"ok {tmp_path}/out\n" * 2
    with pytest.raises(api.ConfigError, match="3 repetitions already"):
        api.resume("out", repeat=2)
    with pytest.raises(api.ConfigError, match="unknown node 'c'"):
        api.run_campaign(own, node="c")


@pytest.mark.parametrize("heats", [False, True])
def test_a_run_waits_for_a_steady_temperature(tmp_path, monkeypatch, heats):
    monkeypatch.setattr(cooling, "STEADY_S", 0.05)
    channel = Channel(name="t_c", unit="C", site="cpu", node="a", period_s=0.01)
    stream, notes = SimpleNamespace(channels=[channel]), []
    rows = [(n * 10**7, [50.0 + n * heats]) for n in range(20)]

    def pause(seconds, until):
        time.sleep(0.06)
        session.writer.listeners[0](stream, rows)

    session = SimpleNamespace(channels=[channel], probes=[], pause=pause, note=notes.append)
    session.lab, session.writer = Lab(), SimpleNamespace(listeners=[])
    cooling.Cooling(session, 0.5).wait(["a"])
    assert [note.code for note in notes] == ["temperature_not_steady"] * heats


def test_thread_and_node_counts_reach_the_bundled_workloads():
    context = ScriptContext([ScriptNode(name, 8) for name in "abc"], Mpi(), 1)

    def threads(**counts):
        [run] = distinct_runs([find("npb")], Lab(), {"kernel": ["ep"], **counts}, [])
        [stage] = write_script(load_workload(find("npb")), "npb", run.parameters, context).stages[
            "phase"
        ]
        return [job.env["OMP_NUM_THREADS"] for job in stage.jobs.values()]

    assert threads() == ["8"] * 3 and threads(threads=["2"], nodes=["2"]) == ["2"] * 2
    with pytest.raises(api.ConfigError, match="nodes=4 does not fit"):
        threads(nodes=["4"])


def test_only_each_plays_a_pulse_before_every_run():
    assert Pacing("each", 1).before_run(1, 0) and not Pacing("short", 1).before_run(1, 0)
    assert Pacing("auto", 1).before_run(1, 3600)
    assert not Pacing("auto", 0.1, on_own_clock=True).opening(9, is_long=True)
    assert Pacing("full", 0.1, on_own_clock=True).opening(9, is_long=True)


def test_the_papers_suite_keeps_its_pulses(tmp_path):
    (tmp_path / "s").mkdir()
    member = '[[member]]\nname = "stress"\n'
    durations_s = []
    for top in ("", (find("dacosta") / "suite.toml").read_text().partition("[[member]]")[0]):
        (tmp_path / "s/suite.toml").write_text(top + member)
        durations_s.append(api.run_campaign("s", repeat=100, dry_run=True).duration_s)
    assert (durations_s[1] - durations_s[0]) / 100 == approx(5.6, abs=0.2)
