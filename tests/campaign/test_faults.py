from contextlib import closing

import pytest

from harness.core.journal import RunEnd, RunStart, Stream
from harness.core.lab import load_lab
from harness.lab.remote import LOST_AFTER_S, Probe, RemoteJob
from tests import sysfs
from tests.faults import Trial
from tests.testbed import journal, wait_until, workload

pytestmark = [pytest.mark.system, pytest.mark.aside]


@pytest.mark.parametrize(
    "faults",
    [
        ("stepped clock", "killed controller"),
        ("cut link",),
        ("killed probe",),
        ("unplugged meter", "frozen BMC"),
        ("full disk",),
    ],
    ids=" and ".join,
)
def test_a_fault_costs_one_run_at_most(tmp_path, faults):
    Trial(tmp_path, faults, seed=len(faults[0])).run()


def test_behind_a_cut_link_the_node_is_given_up_and_tidies_itself(bed, tmp_path):
    root = sysfs.cpufreq(tmp_path / "root")
    original = sysfs.snapshot(root)
    lab = load_lab(bed.lab(tmp_path / "lab.toml", node=f'sysroot = "{root}"'))
    with bed.entered(), closing(Probe(lab.nodes[0], lab.ssh)) as probe:
        probe.set_frequency(1200000).result()
        probe.start(RemoteJob(["sleep", "600"], "/", f"{tmp_path}/log"))
        wait_until(lambda: "sleep\x00600\x00" in bed.strays(), "the job runs")
        bed.cut("n1")
        wait_until(lambda: probe.lost, "the loss is noticed")
        assert f"no answer for {LOST_AFTER_S:.0f} s" in probe.lost
        wait_until(lambda: not bed.strays(), "the probe has stopped by itself")
    assert sysfs.snapshot(root) == original


def test_a_node_that_stays_away_is_left_out_while_the_others_go_on(bed, tmp_path):
    # In its first run, n3 takes its own link down.
    script = 'if [ "$(hostname)" = n3 ]; then sleep 5; ip link set eth0 down; fi; sleep 1'
    lab = bed.lab(tmp_path / "lab.toml", "[campaign]\nwarmup = false")
    lab.write_text(lab.read_text().replace("[ssh]", "[ssh]\ntimeout_s = 2"))
    out = tmp_path / "out"
    options = ["--lab", lab, "--out", out, "--repeat", 2]
    result = bed.harness("campaign", workload(tmp_path / "w", script), *options)
    assert "node n3 was lost, and is left out" in result.stderr
    assert [end.status for end in journal(out, RunEnd)] == ["node_lost", "ok", "ok"]
    assert journal(out, RunStart)[-1].nodes == ["n1", "n2", "n4"]
    [kept] = [stream for stream in journal(out, Stream) if stream.name == "probe-n3"]
    assert len((out / kept.file).read_text().splitlines()) > 2


def test_an_mpi_run_does_not_count_if_a_rank_s_node_was_lost(bed, tmp_path):
    # Once only, the rank on n2 kills its node's probe. Each rank needs its node's `env`.
    once = f"mkdir {tmp_path}/once && kill -9 $(cat ../../probe.pid)"
    own = workload(
        tmp_path / "w", f'test "$MARK" = n2 && {once}; sleep 2; test -n "$MARK"', on="mpi"
    )
    lab = bed.lab(tmp_path / "lab.toml", node='env = { MARK = "{node}" }')
    options = ["--lab", lab, "--out", tmp_path / "out", "--repeat", 1, "--no-warmup"]
    bed.harness("campaign", own, *options)
    assert [end.status for end in journal(tmp_path / "out", RunEnd)] == ["node_lost", "ok"]
