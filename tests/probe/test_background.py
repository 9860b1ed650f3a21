"""A start of a program is over when its work is, and a helper daemon is no work."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import harness as api
from harness.core.journal import RunEnd
from harness.core.lab import Node, Ssh
from harness.lab.remote import Probe, RemoteJob
from harness.probe.jobs import MAX_MARKS
from harness.probe.processes import IDLE_S
from tests.support import harness, program
from tests.testbed import journal, workload

LOCAL = '[campaign]\nrepeat = 1\nwarmup = false\n[[node]]\nname = "a"\nhost = "local"\n'


def run(folder, script, python=sys.executable, before="true", **more):
    """Run a measured script on a probe of its own, after an unmeasured one."""
    node = Node(name="a", host="local", python=python, workdir=str(folder))
    with closing(Probe(node, Ssh())) as probe:
        probe.run(RemoteJob(["sh", "-c", before], str(folder), str(folder / "before")))
        return probe.run(
            RemoteJob(["sh", "-c", script], str(folder), str(folder / "log"), waits=True, **more)
        )


def seconds(ended):
    return (ended.end_ns - ended.start_ns) / 1e9


@pytest.mark.parametrize("python", ["ours", pytest.param("3.6", marks=pytest.mark.system)])
@pytest.mark.parametrize("start", ["", "nohup", "setsid", "setsid env -i"])
def test_work_in_the_background_is_waited_for(tmp_path, start, python):
    python = sys.executable if python == "ours" else program("python3.6")
    ended = run(tmp_path, f"{start} sh -c '(sleep 0.4; touch done) &' &", python)
    assert ended.status == 0 and seconds(ended) >= 0.4 and (tmp_path / "done").exists()


def test_a_looped_start_is_over_only_when_its_work_is(tmp_path):
    ended = run(tmp_path, "echo begin; (sleep 0.2; echo end) &", min_s=0.7)
    lines = (tmp_path / "log.out").read_text().split()
    assert len(ended.rounds) <= 4 and lines == ["begin", "end"] * len(ended.rounds)


def test_background_work_that_fails_or_passes_the_timeout_is_named(tmp_path):
    ended = run(tmp_path, "(sleep 0.5; exit 3) &")
    assert (ended.status, ended.problem.text) == (
        None,
        "sh, in the background, ended with exit status 3",
    )
    ended = run(tmp_path, "sleep 600 &", timeout_s=1)
    assert ended.problem.text == "it left sleep running in the background, past its timeout"


def test_a_monitor_that_the_script_ends_and_a_set_ups_server_are_no_work(tmp_path):
    start_s = time.monotonic()
    ended = run(tmp_path, "sleep 600 & kill $!", before="sleep 600 & (sleep 0.1; sleep 600 &) &")
    assert ended.status == 0 and time.monotonic() - start_s < IDLE_S


@pytest.mark.aside
@pytest.mark.system
def test_what_stays_idle_is_a_helper_if_it_is_a_daemon_and_else_fails_the_run(tmp_path):
    daemon = "setsid sleep 600 &"
    cases = {
        "attached": ("sleep 600 &", {}),
        "daemon": (f"{daemon} sleep 0.3", {"timeout_s": 5}),
        "once": (f"[ -e up ] || {{ touch up; {daemon} }}; sleep 0.1", {"min_s": 3}),
        "always": (daemon, {"min_s": 3}),
    }
    with ThreadPoolExecutor(len(cases)) as pool:  # each takes IDLE_S or twice that
        futures = {n: pool.submit(run, tmp_path / n, s, **more) for n, (s, more) in cases.items()}
    ended = {name: future.result() for name, future in futures.items()}
    assert "left sleep running in the background, idle" in ended["attached"].problem.text
    assert ended["daemon"].status == 0 and 0.3 <= seconds(ended["daemon"]) < IDLE_S
    assert ended["once"].status == 0 and 3 <= seconds(ended["once"]) < IDLE_S
    assert len(ended["once"].rounds) > 1
    assert "at each start" in ended["always"].problem.text


@pytest.mark.system
def test_a_campaign_times_the_background_work_of_its_command(tmp_path):
    (tmp_path / "lab.toml").write_text(LOCAL)
    harness("campaign", "command", "--out", "c", "--", "sh", "-c", "sleep 1 &", cwd=tmp_path)
    [row] = api.load(tmp_path / "c").runs.itertuples()
    assert row.status == "ok" and row.duration_s >= 1


@pytest.mark.system
@pytest.mark.aside
def test_work_that_a_rank_leaves_on_another_node_fails_the_run(bed, tmp_path):
    script = '[ "$(hostname)" != {where} ] || sleep 3 >/dev/null 2>&1 &'
    own = workload(tmp_path / "w", script, '[parameters]\nwhere = ["n1", "n2"]', on="mpi")
    lab = bed.lab(tmp_path / "lab.toml", nodes=["n1", "n2"])
    options = ["--lab", lab, "--out", tmp_path / "c", "--repeat", 1, "--no-warmup"]
    bed.harness("campaign", own, *options, status=1)
    runs = api.load(tmp_path / "c").runs.query("node == 'n1'").set_index("where")
    assert runs.loc["n1", "status"] == "ok" and runs.loc["n1", "duration_s"] >= 3
    assert "a rank on n2 left" in runs.loc["n2", "message"]


@pytest.mark.system
def test_more_phases_than_the_limit_fail_the_run(tmp_path):
    (tmp_path / "lab.toml").write_text(LOCAL)
    own = workload(tmp_path / "w", f"seq {MAX_MARKS + 1} > $HARNESS_PHASES")
    harness("campaign", own, "--out", "c", cwd=tmp_path, status=1)
    [end] = journal(tmp_path / "c", RunEnd)
    assert end.status == "failed" and "limit of 100,000 phases" in end.text
    assert len(run(tmp_path, f"seq {MAX_MARKS} > $HARNESS_PHASES").marks) == MAX_MARKS
