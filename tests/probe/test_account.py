"""A probe under `sudo` runs jobs as the login user, and keeps out of other users' folders.

`env` stands in for sudo: it leaves the probe what sudo would, the user root and two variables.
"""

import os
import pwd
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from harness.core.errors import LabError
from harness.core.journal import Phase, RunEnd
from harness.core.lab import Node, Ssh
from harness.lab.remote import Probe, RemoteJob
from tests import sysfs
from tests.support import harness, program
from tests.testbed import journal, workload

pytestmark = pytest.mark.system
LOGIN = pwd.getpwnam("nobody")
SUDO = f"env SUDO_UID={LOGIN.pw_uid} SUDO_GID={LOGIN.pw_gid}"


@pytest.fixture
def folder():
    """A folder of the login user, who cannot enter pytest's own."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to become another user")
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, LOGIN.pw_uid, LOGIN.pw_gid)
        yield Path(name)


def output_of(node, script):
    with closing(Probe(node, Ssh())) as probe:
        work = f"{probe.workdir}/runs/1"
        probe.put(f"{work}/given", b"x")
        ended = probe.run(RemoteJob(["sh", "-ec", script], work, f"{work}/log"))
        assert ended.status == 0, Path(work, "log.err").read_text()
        return Path(work, "log.out").read_text().splitlines()


@pytest.mark.parametrize("python", ["ours", "3.6"])
def test_a_job_is_the_login_user_for_good_and_owns_its_files(folder, python):
    python = sys.executable if python == "ours" else program("python3.6")
    node = Node(name="a", host="local", python=f"{SUDO} {python}", workdir=str(folder))
    script = "grep -E '^(Uid|Gid|Groups)' /proc/self/status; echo $HOME $USER $SUDO_UID; "
    uid, gid, groups, names = output_of(node, script + "echo >> given; touch new")
    assert uid.split()[1:] == [str(LOGIN.pw_uid)] * 4
    assert gid.split()[1:] == [str(LOGIN.pw_gid)] * 4 and "0" not in groups.split()
    assert names == f"{LOGIN.pw_dir} nobody"
    assert {path.stat().st_uid for path in folder.rglob("*")} == {LOGIN.pw_uid}


def test_run_as_names_another_user(folder):
    common = {"name": "a", "host": "local", "python": f"{SUDO} {sys.executable}"}
    assert output_of(Node(**common, run_as="root", workdir=str(folder)), "id -u") == ["0"]
    with pytest.raises(LabError, match="no user 'nobody-at-all'"):
        Probe(Node(**common, run_as="nobody-at-all", workdir=str(folder)), Ssh())


def test_a_campaign_under_sudo_sets_the_frequency_as_root_and_works_as_the_user(folder, tmp_path):
    root = sysfs.cpufreq(tmp_path / "root")  # closed to the login user
    original = sysfs.snapshot(root)
    (tmp_path / "lab.toml").write_text(
        '[campaign]\nrepeat = 1\nwarmup = false\n[[node]]\nname = "a"\nhost = "local"\n'
        f'python = "{SUDO} {sys.executable}"\nworkdir = "{folder}"\nsysroot = "{root}"\n'
    )
    more = 'output = "r.txt"\nmetrics.uid = { pattern = "uid (.*)" }'
    own = workload(tmp_path / "w", "echo load > $HARNESS_PHASES; echo uid $(id -u) > r.txt", more)
    harness("campaign", own, "--set", "freq=1.2GHz", "--out", "c", cwd=tmp_path)
    [end] = journal(tmp_path / "c", RunEnd)
    assert end.metrics["a"] == {"uid": LOGIN.pw_uid, "freq_read_back_mhz": 1200}
    assert sysfs.snapshot(root) == original
    assert {phase.phase for phase in journal(tmp_path / "c", Phase)} & {"load", "run"}


@pytest.mark.parametrize(
    ("whose", "words"),
    [("another's", "belongs to another user"), ("a link", "is a link"), ("mine", "did not put")],
)
def test_a_folder_that_is_not_the_probes_is_refused_and_untouched(folder, whose, words):
    taken = folder / ("elsewhere" if whose == "a link" else "harness-n1")
    (taken / "runs").mkdir(parents=True)
    (taken / "runs/thesis").write_text("years of work")
    if whose == "another's":
        (taken / "probe.pid").touch()
        os.chown(taken, LOGIN.pw_uid, LOGIN.pw_gid)
    elif whose == "a link":
        (folder / "harness-n1").symlink_to(taken)
    before = sorted(folder.rglob("*"))
    with pytest.raises(LabError, match=words):
        Probe(Node(name="n1", host="local", workdir=str(folder)), Ssh())
    assert sorted(folder.rglob("*")) == before
