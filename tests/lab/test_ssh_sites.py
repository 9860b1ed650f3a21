"""Sites' SSH configurations: where OpenSSH logs in to a real sshd, so does harness."""

import getpass
import os
import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager

import pytest

from harness.core.errors import ConfigError, LabError
from harness.core.lab import Node, Ssh
from harness.lab.remote import Probe
from tests.support import ROOT, program, recent_programs
from tests.testbed import free_port, make_key, run, sshd_config, wait_until

pytestmark = pytest.mark.system

CASES = ROOT.parent / "shared/cases/ssh"
CASE_NAMES = "identities-only match-equals match-final-all match-localnetwork proxy-in-a-shell"
# The first value of an option wins, so these follow each configuration.
USUAL = "Host n1 gate\n HostName 127.0.0.1\nHost *\n Port {port}\n UserKnownHostsFile {f}/known\n"
KEY = "IdentityFile {f}/id\nIdentityAgent none\n"
ONLY = "IdentitiesOnly yes\n"
CONFIGURATIONS = {
    "first of two proxies": f"{KEY}Host n1\n ProxyCommand ./proxy -W %h:%p\n ProxyJump absent",
    "two jump hosts": f"{KEY}Host n1\n ProxyJump gate,{{user}}@gate:{{port}}\n ProxyCommand false",
    "tokens in known hosts": f"{KEY}UserKnownHostsFile {{f}}/known-%h",
    "a space in a file's name": f'{KEY}UserKnownHostsFile "{{f}}/known hosts" /absent',
    "an entry without the port": f"{KEY}UserKnownHostsFile {{f}}/bare",
    "a name in capitals": f"{KEY}HostName LOCALHOST\nAddressFamily inet",
    "tokens in a key's name": "IdentityFile {f}/id-%n-%r\nIdentityAgent none",
    "match exec": 'Match exec "test %n = n1"\n IdentityFile {f}/id\n IdentityAgent none',
    "a host certificate": f"{KEY}UserKnownHostsFile {{f}}/authority",
    "a certificate beside its key": "IdentityFile {f}/signed\nIdentityAgent none",
    "an RSA certificate": "IdentityFile {f}/rsa\nCertificateFile {f}/rsa.crt\nIdentityAgent none",
    "a certificate in another agent": "IdentityAgent {f}/other.sock\nIdentityFile none",
    "a certificate for the agent's key": f"{ONLY}IdentityFile {{f}}/3\nCertificateFile {{f}}/3.crt",
    "only the public key on disk": f"{ONLY}IdentityFile {{f}}/lab_key.pub",
    "a login that starts another shell": f"{KEY}Port {{shell}}",
}


def sign(folder, key, target, *options):
    run("ssh-keygen", "-s", folder / "ca", "-I", "test", *options, folder / f"{key}.pub")
    return (folder / f"{key}-cert.pub").rename(folder / target)


@contextmanager
def serving(*argv):
    with subprocess.Popen(list(map(str, argv)), stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Yield the folder, and a port for each way in which the server behaves."""
    f, user = tmp_path_factory.mktemp("site"), getpass.getuser()
    config = sshd_config(f)
    keys = {name: make_key(f / name) for name in ("ca", "signed", "lab_key", *"1234567")}
    make_key(f / "rsa", "rsa")
    (f / "id.pub").rename(f / "authorized")
    with (f / "authorized").open("a") as file:
        file.write(f"{keys['lab_key']}cert-authority {keys['ca']}")
    shutil.copy(f / "id", f / f"id-n1-{user}")
    for key, target in (("signed", "signed-cert.pub"), ("rsa", "rsa.crt"), ("3", "3.crt")):
        sign(f, key, target, "-n", user)
    good = ["-h", "-n", "127.0.0.1"]
    certificates = {
        "port": good,
        "expired": [*good, "-V", "20200101:20200102"],
        "misnamed": ["-h", "-n", "elsewhere"],
    }
    servers = {
        name: [f"HostCertificate={sign(f, 'host', f'{name}.crt', *options)}"]
        for name, options in certificates.items()
    }
    (f / "banner").write_text("Closed for maintenance\n")
    servers["shell"] = ["ForceCommand=exec sh"]
    servers["adopt"] = ["ForceCommand=echo Access denied: no active jobs", f"Banner={f}/banner"]
    ports, host = {name: free_port() for name in servers}, (f / "host.pub").read_text()
    for name in ("known", "known-127.0.0.1", "known hosts"):
        (f / name).write_text(f"[127.0.0.1]:*,[localhost]:*,[lyon.g5k]:* {host}")
    (f / "bare").write_text(f"127.0.0.1 {host}")
    (f / "wrong").write_text(f"* {keys['1']}")
    (f / "authority").write_text(f"@cert-authority * {keys['ca']}")
    (f / "stranger").write_text(f"@cert-authority * {keys['1']}")
    (f / "revoked").write_text(f"@cert-authority * {keys['ca']}@revoked * {host}")
    (f / "gate").write_text((KEY + USUAL).format(f=f, **ports))
    (f / "proxy").write_text(
        f"#!/bin/sh\ncase $2 in lyon:*|127.0.0.1:*) exec ssh -F {f}/gate "
        '-W "127.0.0.1:${2#*:}" gate; esac\necho "no route to $2" >&2\n'
    )
    (f / "proxy").chmod(0o755)
    with ExitStack() as stack:
        for name, options in servers.items():
            options += [
                f"ListenAddress=127.0.0.1:{ports[name]}",
                f"AuthorizedKeysFile={f}/authorized",
            ]
            argv = [program("sshd"), "-D", "-f", config, "-E", (log := f / f"{name}.log")]
            stack.enter_context(serving(*argv, *(f"-o{option}" for option in options)))
            wait_until(
                lambda log=log: log.exists() and "listening" in log.read_text(), "sshd is up"
            )
        for name, held in (("agent", [*"1234567", "lab_key"]), ("other", ["signed"])):
            stack.enter_context(serving(program("ssh-agent"), "-D", "-a", f / f"{name}.sock"))
            wait_until((f / f"{name}.sock").exists, "the agent listens")
            run("ssh-add", *held, cwd=f, env=os.environ | {"SSH_AUTH_SOCK": f"{f}/{name}.sock"})
        run("ssh-keygen", "-p", "-N", "a passphrase", "-a", "1", "-f", f / "lab_key")
        yield f, ports


@pytest.fixture
def configure(site, tmp_path, monkeypatch):
    """Return a function that writes a configuration, and returns its path."""
    folder, ports = site
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(folder / "agent.sock"))

    def write(text):
        filled = f"{text}\n{USUAL}".format(f=folder, user=getpass.getuser(), **ports)
        (tmp_path / "config").write_text(filled)
        return tmp_path / "config"

    return write


def log_in(config, host="n1", **settings):
    node = Node(name="n1", host=host)
    with closing(Probe(node, Ssh(config=str(config), **settings), watch_only=True)) as probe:
        return probe.facts.kernel


def openssh_logs_in(config, host="n1"):
    argv = ["ssh", "-F", config, "-oBatchMode=yes", host, "true"]
    return not subprocess.run(argv, stdin=subprocess.DEVNULL).returncode


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_where_openssh_logs_in_harness_does(configure, name):
    config = configure(CONFIGURATIONS[name])
    assert openssh_logs_in(config)
    assert log_in(config) == os.uname().release


@pytest.mark.parametrize("name", CASE_NAMES.split())
def test_configurations_from_real_sites(configure, monkeypatch, name):
    if not CASES.exists():
        pytest.skip("needs the outside data in ../shared/cases/ssh")
    monkeypatch.setenv("PATH", recent_programs())
    text = (CASES / f"{name}.cfg").read_text()
    text = text.replace("22622", "{port}").replace("22623", "{shell}")
    config = configure(text if "IdentityFile" in text else f"{KEY}{text}")
    host = "lyon.g5k" if "g5k" in text else "n1"
    assert openssh_logs_in(config, host)
    assert log_in(config, host) == os.uname().release


@pytest.mark.parametrize(
    ("known", "port", "message"),
    [
        ("wrong", "port", "has changed"),
        ("stranger", "port", "signed by no authority"),
        ("revoked", "port", "is revoked"),
        ("authority", "expired", "has expired"),
        ("authority", "misnamed", "is for elsewhere"),
        ("authority", "shell", "not in known_hosts"),
    ],
)
def test_a_host_that_openssh_refuses_is_refused(configure, known, port, message):
    config = configure(f"{KEY}UserKnownHostsFile {{f}}/{known}\nPort {{{port}}}")
    assert not openssh_logs_in(config)
    with pytest.raises(LabError, match=message):
        log_in(config)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{KEY}Port {{adopt}}", 'it said "Access denied: no active jobs"'),
        (
            f"{ONLY}IdentityFile {{f}}/1\nPort {{adopt}}",
            'none of your keys.*"Closed for maintenance"',
        ),
        ("IdentityFile {f}/lab_key\nIdentityAgent none", "lab_key is encrypted.*ssh-add"),
        ("ProxyCommand ./proxy -W far:%p", 'ProxyCommand said "no route to far:'),
        ("UserKnownHostsFile /dev/null\nStrictHostKeyChecking no", "keeps no keys for it"),
        ("Colour blue", "Bad configuration option: colour"),
        ("ProxyJump gate", "circle|loop"),
    ],
)
def test_a_failed_login_gives_its_cause(configure, text, message):
    with pytest.raises((LabError, ConfigError), match=message) as caught:
        log_in(configure(text))
    assert "Python" not in str(caught.value)


def test_a_named_command_uses_a_shared_connection_and_checks_the_host_itself(configure, site):
    shared = f"{ONLY}IdentityFile {{f}}/1\nControlPath {{f}}/master"
    config, batch = configure(shared), ["ssh", "-oBatchMode=yes"]
    with serving(*batch, "-F", config, "-i", site[0] / "id", "-MN", "n1"):
        wait_until((site[0] / "master").exists, "the master is up")
        with pytest.raises(LabError, match=r"\[ssh\] command"):
            log_in(config)
        assert log_in(config, command=["ssh"]) == os.uname().release
    with pytest.raises(LabError, match="Host key verification failed"):
        log_in(configure(f"{KEY}UserKnownHostsFile {{f}}/wrong"), command=batch)
