"""Logging in to a real sshd on loopback, with the user's own SSH files."""

import os
import subprocess
from contextlib import closing

import paramiko
import pytest

from harness.core.errors import ConfigError, LabError
from harness.core.lab import Node, Ssh
from harness.lab.hostkeys import known_keys
from harness.lab.remote import Probe
from tests.support import program
from tests.testbed import free_port, make_key, run, sshd_config, wait_until

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("sshd"), free_port()
    config = sshd_config(folder)
    make_key(folder / "rsa", "rsa")
    (folder / "home/.bashrc").write_text("printf 'Welcome, with no line end'\n")
    argv = [program("sshd"), "-D", "-f", config, "-h", folder / "rsa", "-E", folder / "log"]
    with subprocess.Popen([*argv, "-o", f"ListenAddress=127.0.0.1:{port}"]) as process:
        try:
            wait_until(
                lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text(),
                "sshd is up",
            )
            yield folder, port
        finally:
            process.terminate()


@pytest.fixture
def ssh(server, tmp_path, monkeypatch):
    """A ~/.ssh that knows the server as `lab`."""
    folder, port = server
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    home = tmp_path / ".ssh"
    home.mkdir()
    (home / "config").write_text("Include lab.conf\n")
    (home / "lab.conf").write_text(
        f"Host lab far\n HostName 127.0.0.1\n Port {port}\n IdentityFile {folder}/id\n"
        " IdentityFile ~/.ssh/absent\nHost far\n ProxyJump lab\n"
    )
    (home / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    return home


def log_in(ssh, host="lab", **more):
    node = Node(name="n1", host=host, workdir=str(ssh.parent / "work"), **more)
    with closing(Probe(node, Ssh(timeout_s=20))) as probe:
        return probe.facts.kernel


def test_an_alias_from_an_included_file(ssh):
    assert log_in(ssh) == os.uname().release


def test_proxy_jump(ssh, server):
    logins = (server[0] / "log").read_text().count("Accepted")
    log_in(ssh, "far")
    assert (server[0] / "log").read_text().count("Accepted") == logins + 2


def test_jump_hosts_are_dialled_in_order_and_none_is_not_one(ssh, server):
    more = f"Host second\n Port {free_port()} # closed\n HostName 127.0.0.1\n"
    more += "Host far\n ProxyJump lab,second\nHost lab\n ProxyJump none\n ConnectTimeout 10s\n"
    (ssh / "config").write_text(f"{more}Host *\nInclude lab.conf\n")
    assert log_in(ssh)
    logins = (server[0] / "log").read_text().count("Accepted")
    with pytest.raises(LabError, match="cannot reach"):
        log_in(ssh, "far")
    assert (server[0] / "log").read_text().count("Accepted") == logins + 1


def test_a_host_that_makes_no_sense(ssh):
    with pytest.raises(ConfigError, match="cannot use host 'lab:x'"):
        log_in(ssh, "lab:x")


def test_a_jump_hosts_key_is_checked_too(ssh, server):
    (ssh / "config").write_text("Include lab.conf\nHost far\n HostKeyAlias target\n")
    (ssh / "known_hosts").write_text(f"target {(server[0] / 'host.pub').read_text()}")
    with pytest.raises(LabError, match=r"127.0.0.1.* not in known_hosts"):
        log_in(ssh, "far")


def test_the_agent_supplies_the_key(ssh, server, tmp_path_factory, monkeypatch):
    with pytest.raises(LabError, match=r"accepted none of your keys.*ssh-add"):
        log_in(ssh, "127.0.0.1", port=server[1])
    path = tmp_path_factory.mktemp("a") / "socket"
    with subprocess.Popen(
        [program("ssh-agent"), "-D", "-a", path], stdout=subprocess.DEVNULL
    ) as agent:
        try:
            wait_until(path.exists, "the agent listens")
            monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
            run(program("ssh-add"), server[0] / "id")
            assert log_in(ssh, "127.0.0.1", port=server[1])
        finally:
            agent.terminate()


def test_an_unknown_host_key_is_refused(ssh):
    (ssh / "known_hosts").unlink()
    with pytest.raises(LabError, match=r"node n1: .* not in known_hosts; run `ssh -p \d+ \w+@lab`"):
        log_in(ssh)


def test_a_changed_host_key_is_refused(ssh, server):
    (ssh / "known_hosts").write_text(f"[127.0.0.1]:{server[1]} {make_key(ssh / 'other')}")
    with pytest.raises(LabError, match=r"has changed.*ssh-keygen -R"):
        log_in(ssh)


def test_a_hashed_entry_for_the_servers_other_key_type(ssh, server):
    (ssh / "known_hosts").write_text(
        f"[127.0.0.1]:{server[1]} {(server[0] / 'rsa.pub').read_text()}"
    )
    run(program("ssh-keygen"), "-H", "-f", ssh / "known_hosts")
    assert log_in(ssh)


def test_a_closed_port_and_a_missing_python(ssh):
    with pytest.raises(LabError, match=r"node n1: cannot reach .*`host` in the lab file"):
        log_in(ssh, "127.0.0.1", port=free_port())
    with pytest.raises(LabError, match=r"python9.*needs Python 3.6"):
        log_in(ssh, python="python9")


def test_wildcards_negation_and_revocation(tmp_path):
    hashed = paramiko.HostKeys.hash_host("n3")
    lines = [
        "n*,!n2 t AAA",
        "# n1 t BBB",
        "n1 t CCC",
        "@revoked * t CCC",
        f"{hashed} t DDD",
        "junk",
    ]
    (tmp_path / "known").write_text("\n".join(lines))
    found = {name: known_keys(name, [tmp_path / "known"]).keys for name in ("n1", "n2", "n3")}
    assert found == {"n1": {("t", "AAA")}, "n2": set(), "n3": {("t", "AAA"), ("t", "DDD")}}
