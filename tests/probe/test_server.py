"""The real probe, as a child process, on the oldest Python that it supports and on ours."""

import itertools
import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from harness.core.errors import LabError
from harness.core.files import PACKAGE
from harness.core.lab import Node, Ssh
from harness.lab.live_counters import live_features
from harness.lab.remote import NodeLostError, Probe, RemoteJob
from tests.support import program
from tests.sysfs import cpufreq, snapshot
from tests.testbed import wait_until

# Forks twice, leaves its session, drops its environment and ignores TERM.
STUBBORN = "(setsid env -i sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600' &); sleep 600"


@pytest.fixture(params=["ours", pytest.param("3.6", marks=pytest.mark.system)])
def node(request, tmp_path):
    python = sys.executable if request.param == "ours" else program("python3.6")
    root = str(cpufreq(tmp_path / "root"))
    return Node(name="a", host="local", python=python, workdir=str(tmp_path / "a"), sysroot=root)


@pytest.fixture
def probe(node):
    with closing(Probe(node, Ssh())) as running:
        yield running


def shell(folder, script, **more):
    return RemoteJob(["sh", "-c", script], str(folder), str(folder / "log"), **more)


def started_pid(folder):
    return int(
        wait_until(lambda: (folder / "pid").exists() and (folder / "pid").read_text(), "it runs")
    )


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_samples_arrive_in_order_on_the_controllers_clock(probe):
    rows = []
    probe.on_rows = rows.extend
    start_ns = time.monotonic_ns()
    channels, _ = probe.sample(0.05, None)
    wait_until(lambda: probe.collect().result() or len(rows) >= 4, "samples arrive")
    stamps = [t_ns for t_ns, _ in rows]
    assert start_ns < stamps[0] and stamps == sorted(stamps) and stamps[-1] < time.monotonic_ns()
    row = dict(zip((channel.name for channel in channels), rows[0][1], strict=True))
    assert row["mem_used_bytes"] > 10**6
    assert abs(probe.clock.best.offset_ns) <= probe.clock.best.uncertainty_ns + 1000


def test_a_job_waits_for_its_deadline_and_announces_phases(probe, tmp_path):
    at_ns = time.monotonic_ns() + 200_000_000
    job = shell(tmp_path, "echo one > $HARNESS_PHASES; echo two > $HARNESS_PHASES; exit 3")
    ended = probe.start(job, at_ns).result()
    assert ended.status == 3
    assert probe.clock.to_controller_ns(ended.start_ns) >= at_ns - 10**6
    assert [name for _, name in ended.marks] == ["one", "two"]


def test_a_short_job_repeats_and_each_round_is_located(probe, tmp_path):
    ended = probe.run(shell(tmp_path, "echo abc", min_s=0.5))
    assert ended.end_ns - ended.start_ns >= 0.5e9
    assert [out for out, _ in ended.rounds] == list(
        range(0, (tmp_path / "log.out").stat().st_size, 4)
    )


def test_the_sync_pattern_plays(probe, tmp_path):
    source = (PACKAGE / "probe/pulse.py").read_text()
    slots = [str(time.monotonic()), "sync_low", "0.1", "sync_high", "0.1"]
    ended = probe.run(
        RemoteJob([probe.python, "-ISc", source, "2", *slots], "/", str(tmp_path / "log"))
    )
    assert (ended.status, [name for _, name in ended.marks]) == (0, ["sync_low", "sync_high"])


def test_large_output_on_both_streams_is_kept_whole(probe, tmp_path):
    size = 10 * 2**20
    ended = probe.run(shell(tmp_path, f"head -c {size} /dev/urandom | tee /dev/stderr | cat"))
    assert ended.status == 0
    for suffix in (".out", ".err"):
        assert probe.fetch(f"{tmp_path}/log{suffix}", tmp_path / "copy")
        assert (tmp_path / "copy").stat().st_size == size
        assert (tmp_path / "copy").read_bytes() == (tmp_path / "log.out").read_bytes()


def test_a_timeout_ends_the_whole_tree(probe, tmp_path):
    reply = probe.start(shell(tmp_path, STUBBORN, timeout_s=2))
    pid = started_pid(tmp_path)
    assert reply.result().timed_out
    assert probe.sweep().result() == []
    assert not alive(pid)


def test_a_missing_program_is_reported(probe, tmp_path):
    ended = probe.run(RemoteJob(["no-such-program"], str(tmp_path), str(tmp_path / "log")))
    assert "no-such-program" in ended.problem.text


@pytest.mark.parametrize("ending", ["close", "sigterm"])
def test_nothing_is_left_when_the_probe_ends(node, probe, tmp_path, ending):
    original = snapshot(tmp_path / "root")
    probe.set_frequency(1200000).result()
    reply = probe.start(shell(tmp_path, STUBBORN))
    pid = started_pid(tmp_path)
    if ending == "close":
        probe.close()
    else:
        os.kill(int(Path(probe.workdir, "probe.pid").read_text()), signal.SIGTERM)
    with pytest.raises(NodeLostError):
        reply.result()
    assert not alive(pid)
    assert snapshot(tmp_path / "root") == original


def test_the_next_probe_clears_up_after_one_that_was_killed(node, probe, tmp_path):
    original = snapshot(tmp_path / "root")
    probe.set_frequency(1200000).result()
    probe.start(shell(tmp_path, "echo $$ > pid; exec sleep 600"))
    pid = started_pid(tmp_path)
    os.kill(int(Path(probe.workdir, "probe.pid").read_text()), signal.SIGKILL)
    wait_until(lambda: probe.lost, "the loss is noticed")
    assert alive(pid)
    Probe(node, Ssh()).close()
    assert not alive(pid)
    assert snapshot(tmp_path / "root") == original


def test_hidden_variables_do_not_reach_jobs(tmp_path, monkeypatch):
    monkeypatch.setenv("BMC_PASSWORD", "hunter2")
    node = Node(name="a", host="local", workdir=str(tmp_path / "a"), env={"SEEN": "yes"})
    with closing(Probe(node, Ssh(), hidden="BMC_PASSWORD")) as probe:
        probe.run(shell(tmp_path, "env"))
    assert "SEEN=yes" in (tmp_path / "log.out").read_text()
    assert "hunter2" not in (tmp_path / "log.out").read_text()


def test_live_features_names_what_the_node_lacks():
    node = Node(name="here", host="local")
    with closing(live_features(node, Ssh(), ["mem_used_bytes"], 0.05)) as live:
        (first_s, row), (second_s, _) = itertools.islice(live, 2)
    assert row["mem_used_bytes"] > 0 and abs(first_s - time.time()) < 60 and second_s > first_s
    with pytest.raises(LabError, match="does not offer warp_factor"):
        next(live_features(node, Ssh(), ["warp_factor"], 0.05))
