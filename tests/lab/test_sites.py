"""Allocations, host ranges, paths in `env`, and file systems without locks."""

import errno
import fcntl
import os
import time

import pytest

from harness.api.labs import choose_lab
from harness.core.errors import ConfigError
from harness.core.hostranges import expand_range
from harness.core.lab import Lab, Node, load_lab
from harness.core.writer import Writer, new_header
from harness.lab.node_survey import nodes_of
from harness.lab.schedulers import time_limit
from harness.probe import host
from harness.probe.variables import expand


@pytest.fixture
def prints(tmp_path, monkeypatch):
    """Return a function that installs a program which prints a text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\ncat <<END\n{text}\nEND\n")
        (tmp_path / name).chmod(0o755)

    return install


def test_a_task_of_a_slurm_array_has_its_own_limit(prints, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "40")
    prints("squeue", "41 5:00\n40 1-00:10:00\n42 INVALID")
    assert time_limit(Lab(nodes=[Node(name="n1", host="slurm")])) == ("Slurm", 87000)


def test_an_oar_allocation(prints, tmp_path, monkeypatch):
    (tmp_path / "nodes").write_text("taurus-7.lyon.example\n" * 3 + "taurus-2.lyon.example\n")
    (tmp_path / "lab.toml").write_text(
        'node = [{ name = "taurus-[1-9]", workdir = "/tmp" }]\n'
        'meter = [{ driver = "kwollect", site = "lyon", node = "taurus-[1-9]" }]'
    )
    monkeypatch.setenv("OAR_NODEFILE", str(tmp_path / "nodes"))
    monkeypatch.setenv("OAR_JOB_ID", "7")
    prints("oarstat", f'{{"7": {{"startTime" : {int(time.time()) - 600}, "walltime" : 3600}}}}')
    lab = choose_lab("oar")
    assert [(n.name, n.host, n.cores, n.workdir) for n in lab.nodes] == [
        ("taurus-7", "taurus-7.lyon.example", 3, "/tmp"),
        ("taurus-2", "taurus-2.lyon.example", 1, "/tmp"),
    ]
    assert [meter["node"] for meter in lab.meters] == ["taurus-2", "taurus-7"]
    assert lab.ssh.command == ["oarsh"]
    assert time_limit(lab) == ("OAR", pytest.approx(3000, abs=60))
    assert time_limit(Lab(nodes=[Node(name="n1", host="elsewhere")])) is None


def test_a_pbs_allocation(prints, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match=r"inside an allocation.*qsub"):
        choose_lab("pbs")
    (tmp_path / "nodes").write_text("a.example\na.example\nb.example\n")
    monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))
    monkeypatch.setenv("PBS_JOBID", "9.server")
    prints("qstat", "  resources_used.walltime = 00:01:40\n  Resource_List.walltime = 01:00:00")
    lab = choose_lab("pbs")
    assert [(node.name, node.host) for node in lab.nodes] == [
        ("a", "a.example"),
        ("b", "b.example"),
    ]
    assert time_limit(lab) == ("PBS", 3500)


def test_ranges_keep_their_order_and_their_zeros():
    assert expand_range("r[2,1]n[09-10]") == ["r2n09", "r2n10", "r1n09", "r1n10"]
    nodes = nodes_of(["me@node[01-64]:2222", "[::1]:22"])
    assert [(n.user, n.host, n.port) for n in nodes[63:]] == [
        ("me", "node64", 2222),
        (None, "::1", 22),
    ]


def test_ranges_in_a_lab_file_are_paired(tmp_path):
    (tmp_path / "lab.toml").write_text(
        'node = [{ name = "n[1-2]", host = "h[8-9]", main = true }]\n'
        'meter = [{ driver = "ipmi", node = "n[2,1]", host = "10.0.0.[5-6]" }]'
    )
    lab = load_lab(tmp_path / "lab.toml")
    assert [(n.name, n.host, n.main) for n in lab.nodes] == [
        ("n1", "h8", True),
        ("n2", "h9", False),
    ]
    assert [(m["node"], m["host"]) for m in lab.meters] == [("n2", "10.0.0.5"), ("n1", "10.0.0.6")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('node = [{ name = "n[1-3]", host = "h[1-2]" }]', "equally long"),
        ('node = [{ name = "n[1-3]", host = "h" }]', "host = 'h' has none"),
        ('meter = [{ node = "n[1-3]", port = "/dev/ttyUSB0" }]', "port = .* has none"),
        ('node = [{ name = "n[3-1]" }]', "backwards"),
        ('node = [{ name = "n[1-999999999]" }]', "limit of 1024"),
    ],
)
def test_ranges_that_make_no_sense(tmp_path, text, message):
    (tmp_path / "lab.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_lab(tmp_path / "lab.toml")


@pytest.mark.parametrize(
    ("value", "expanded"),
    [
        ("~/bin:$PATH:~/x", "/h/bin:/bin:/h/x"),
        ("${HOME}/lib:$LD_LIBRARY_PATH", "/h/lib"),
        ("pa$$w0rd$LANG~$PATHS $NO_DIR", "pa$$w0rd$LANG~$PATHS $NO_DIR"),
    ],
)
def test_only_paths_are_expanded(value, expanded):
    assert expand(value, {"HOME": "/h", "PATH": "/bin", "LANG": "C"}) == expanded


def test_without_flock_a_second_user_is_still_kept_out(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(host, "PATIENCE_S", 0)
    host.claim(str(tmp_path), "n1", None, None)
    with pytest.raises(OSError, match="in use"):
        host.claim(str(tmp_path), "n1", None, None)
    with (
        Writer(tmp_path / "out", new_header("record", "test")),
        pytest.raises(ConfigError, match="another harness"),
    ):
        Writer(tmp_path / "out", None).__enter__()
    with Writer(tmp_path / "out", None):
        pass
