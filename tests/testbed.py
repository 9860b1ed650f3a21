"""Real sshd nodes in network namespaces, joined by a bridge in a hub namespace.

Node i has its own host name, and a monotonic clock that is exactly i x 1000 s ahead. The controller
runs inside the hub, so no packet leaves the namespaces.

In a bed that is `apart`, no file system is shared either: each node has its own /home, /tmp and
/var/tmp, and the login is the ordinary user `lab`, for whom MPICH is an environment module.
"""

import contextlib
import ctypes
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness.core.errors import DataError
from harness.core.recording import read_recording
from tests.support import UNPACKED, harness, program

SUBNET = "10.77.0"
PLANTED_OFFSET_S = 1000
CUT = (
    "add table inet cut;"
    "add chain inet cut arriving { type filter hook input priority 0; policy drop; };"
    "add chain inet cut leaving { type filter hook output priority 0; policy drop; }"
)
LAB_ID = 47110
# On a node that is apart, /opt holds the unpacked packages.
MODULE_COMMAND = f"/opt/usr/lib/{os.uname().machine}-linux-gnu/modulecmd.tcl"
SITE_FILES = {
    "home/lab/.profile": (
        f'module() {{ eval "$(tclsh8.6 {MODULE_COMMAND} sh "$@")"; }}\n'
        "export MODULEPATH=/home/lab/modules\n"
    ),
    "home/lab/modules/mpich": (
        "#%Module\nprepend-path PATH /home/lab/mpich\n"
        "setenv MPIR_CVAR_CH4_NETMOD ofi\nsetenv FI_PROVIDER tcp\n"
    ),
    "home/lab/mpich/mpirun": '#!/bin/sh\nexec /opt/mpich/bin/mpiexec.hydra "$@"\n',
    "home/lab/mpich/mpicc": (
        '#!/bin/sh\nexec cc -I/opt/mpich/include "$@" '
        "-L/opt/mpich/lib -Wl,-rpath,/opt/mpich/lib -lmpi\n"
    ),
}


def run(*argv, **options):
    return subprocess.run(
        list(map(str, argv)), check=True, capture_output=True, text=True, **options
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def make_key(path, kind="ed25519"):
    run(program("ssh-keygen"), "-q", "-t", kind, "-N", "", "-C", "test", "-f", path)
    return Path(f"{path}.pub").read_text()


def sshd_config(folder):
    """Write keys and a server configuration that admits the key `id`. Return the latter's path."""
    (folder / "home").mkdir()
    make_key(folder / "id")
    make_key(folder / "host")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = {
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "id.pub",
        "StrictModes": "no",
        "UsePAM": "no",
        "PasswordAuthentication": "no",
        "KbdInteractiveAuthentication": "no",
        "PermitUserRC": "no",
        "PidFile": "none",
        "SetEnv": f"HOME={folder}/home",
    }
    (folder / "sshd_config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
    return folder / "sshd_config"


def wait_until(condition, what, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline_s, f"gave up waiting until {what}"
        time.sleep(0.05)
    return found


def meter_tables(tables):
    """Spell [[meter]] tables as TOML, in which JSON's scalars are valid."""

    def spell(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{k} = {spell(v)}" for k, v in value.items()) + "}"
        return f"[{', '.join(map(spell, value))}]" if isinstance(value, list) else json.dumps(value)

    return f"meter = {spell(list(tables))}\n"


def workload(folder, script, more="", on="all"):
    """Write a workload that runs a shell script."""
    folder.mkdir()
    argv = json.dumps(["sh", "-c", script])
    (folder / "workload.toml").write_text(f'[[phase]]\non = "{on}"\nrun = {argv}\n{more}\n')
    return folder


def journal(path, kind):
    """Return the entries of a kind, from a recording that may not have begun."""
    try:
        return read_recording(path).of(kind)
    except DataError:
        return []


@dataclass
class Bed:
    folder: Path
    count: int
    apart: bool = False
    name: str = field(default_factory=lambda: f"harness-{secrets.token_hex(3)}")
    servers: dict = field(default_factory=dict)

    @property
    def nodes(self):
        return [f"n{i}" for i in range(1, self.count + 1)]

    def inside(self, node="hub"):
        """Return the prefix that runs a command on a node's network, or on the controller's."""
        return [program("ip"), "netns", "exec", f"{self.name}-{node}"]

    def harness(self, *arguments, **options):
        return harness(*arguments, prefix=self.inside(), **options)

    def lab(self, path, top="", node="", meters="", nodes=None, launcher=None):
        """Write an inventory: `top` first, `node` in each node's table, then `meters`.

        Both of those may say {node} and {index}, and `meters` is repeated for each node.
        """
        config = self.folder / "ssh_config"
        mca = {
            "plm_rsh_args": f"-F {'/home/lab/.ssh/config' if self.apart else config}",
            "btl": "tcp,self",
            "pml": "ob1",
            "btl_tcp_if_include": f"{SUBNET}.0/24",
            "oob_tcp_if_include": f"{SUBNET}.0/24",
            "mpi_yield_when_idle": "1",  # all nodes share this machine's cores
        }
        if launcher is None:
            launcher = ["mpirun", *([] if self.apart else ["--allow-run-as-root"])]
            launcher += ["--bind-to", "none"]
            launcher += [word for key, value in mca.items() for word in ("--mca", key, value)]
        text = f'{top}\n[ssh]\nconfig = "{self.folder}/ssh_config"\n[mpi]\nlauncher = {launcher}\n'
        for name in nodes or self.nodes:
            text += f'[[node]]\nname = "{name}"\nhost = "{name}"\ncores = 1\n'
            if not self.apart:
                text += f'workdir = "{self.folder}/{name}"\n'
            text += f"{node}\n{meters}\n".replace("{node}", name).replace("{index}", name[1:])
        path.write_text(text)
        return path

    def emulated_lab(self, path, campaign="", **more):
        """Write an inventory with an emulated Watts Up? on each node, and short runs."""
        top = f"emulate = true\n[campaign]\nrepeat = 1\nwarmup = false\nmin_run_s = 3\n{campaign}"
        return self.lab(path, top, meters='[[meter]]\ndriver = "wattsup"\nnode = "{node}"', **more)

    @contextlib.contextmanager
    def entered(self):
        """Move this thread, and all that it starts, onto the controller's network."""
        libc = ctypes.CDLL(None)
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.name}-hub") as hub:
            assert libc.setns(hub.fileno(), 0) == 0
            try:
                yield
            finally:
                assert libc.setns(home.fileno(), 0) == 0

    def probe_pid(self, node):
        return int((self.folder / node / f"harness-{node}/probe.pid").read_text())

    def cut(self, node):
        run(*self.inside(node), program("nft"), CUT)

    def heal(self, node):
        run(*self.inside(node), program("nft"), "flush ruleset")

    def pids(self, node):
        return set(
            map(int, run(program("ip"), "netns", "pids", f"{self.name}-{node}").stdout.split())
        )

    def strays(self):
        """Return the command line of every process on the nodes but their SSH servers."""
        found = []
        for pid in (pid for node in self.nodes for pid in self.pids(node)):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text().strip() not in ("sshd", "unshare"):
                    found.append(Path(f"/proc/{pid}/cmdline").read_text(errors="replace"))
        return [line for line in found if line]

    def home(self, node):
        """Return where this process sees the home of `lab` on a node that is apart."""
        return self.folder / node / "home/lab"

    def _own_files(self, node):
        """Write a node's own file systems. Return the commands that mount them."""
        folder, root = self.folder, self.folder / node

        def moved(name, target):
            return (folder / name).read_text().replace(str(folder), target)

        hosts = "".join(f"{SUBNET}.{name[1:]} {name}\n" for name in self.nodes)
        server = moved("sshd_config", "/home/sshd").replace("/home/sshd/home", "/home/lab")
        account = f"lab:*:{LAB_ID}:{LAB_ID}::/home/lab:/bin/sh\n"
        files = SITE_FILES | {
            "passwd": Path("/etc/passwd").read_text() + account,
            "hosts": f"127.0.0.1 localhost\n{hosts}",
            "home/sshd/config": server,
            "home/lab/.ssh/config": moved("ssh_config", "/home/lab/.ssh"),
        }
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            (root / name).chmod(0o755)
        for target, names in (("sshd", ["host", "id.pub"]), ("lab/.ssh", ["id", "known_hosts"])):
            for name in names:
                shutil.copy(folder / name, root / "home" / target)
        (folder / f"{node}.log").symlink_to(root / "home/sshd/log")
        run("chmod", "-R", "a+rX", root / "home/sshd/id.pub", root / "home")
        run("chmod", "600", root / "home/sshd/host", root / "home/lab/.ssh/id")
        run("chown", "-R", f"{LAB_ID}:{LAB_ID}", self.home(node))
        mounts = [f"--bind {UNPACKED.resolve()} /opt", f"--bind {root}/home /home"]
        mounts += [f"--bind {root}/{name} /etc/{name}" for name in ("passwd", "hosts")]
        mounts += [f"-t tmpfs none {path}" for path in ("/tmp", "/var/tmp", "/dev/shm")]
        mounts.append("-t tmpfs -o noexec none /mnt")
        return " && ".join(f"mount -n {mount}" for mount in mounts)

    def up(self):
        ip, folder, hub = program("ip"), self.folder, f"{self.name}-hub"
        config = sshd_config(folder)
        (folder / "known_hosts").write_text(f"{SUBNET}.* {(folder / 'host.pub').read_text()}")
        aliases = "".join(f"Host {node}\n HostName {SUBNET}.{node[1:]}\n" for node in self.nodes)
        (folder / "ssh_config").write_text(
            f"{aliases}Host *\n IdentityFile {folder}/id\n IdentitiesOnly yes\n"
            f" UserKnownHostsFile {folder}/known_hosts\n BatchMode yes\n"
            + (" User lab\n" if self.apart else "")
        )
        run(ip, "netns", "add", hub)
        bridge = ["link set lo up", "link add br0 type bridge", f"addr add {SUBNET}.254/24 dev br0"]
        run(ip, "-n", hub, "-batch", "-", input="\n".join([*bridge, "link set br0 up"]))
        for i, node in enumerate(self.nodes, 1):
            space = f"{self.name}-{node}"
            run(ip, "netns", "add", space)
            wire = (
                f"link add v{i} type veth peer name eth0 netns {space}\nlink set v{i} master br0 up"
            )
            run(ip, "-n", hub, "-batch", "-", input=wire)
            card = f"addr add {SUBNET}.{i}/24 dev eth0\nlink set eth0 up\nlink set lo up"
            run(ip, "-n", space, "-batch", "-", input=card)
            server = f"exec {program('sshd')} -D -o ListenAddress={SUBNET}.{i}"
            if self.apart:
                server = (
                    f"{self._own_files(node)} && {server} -f /home/sshd/config -E /home/sshd/log"
                )
            else:
                server += f" -f {config} -E {folder}/{node}.log"
            clock = ["--time", "--monotonic", str(i * PLANTED_OFFSET_S), "--fork"]
            self.servers[node] = subprocess.Popen(
                [
                    *self.inside(node),
                    "unshare",
                    "--uts",
                    *(["--mount", "--ipc"] if self.apart else []),
                    *clock,
                    "sh",
                    "-c",
                    f"hostname {node}; {server}",
                ],
                stdin=subprocess.DEVNULL,
            )
        logs = [folder / f"{node}.log" for node in self.nodes]
        wait_until(
            lambda: all(p.exists() and "listening" in p.read_text() for p in logs), "sshd is up"
        )

    def down(self):
        for node in [*self.nodes, "hub"]:
            with contextlib.suppress(subprocess.CalledProcessError):
                for pid in self.pids(node):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                run(program("ip"), "netns", "del", f"{self.name}-{node}")
        for server in self.servers.values():
            server.wait()


@contextlib.contextmanager
def running_bed(folder, count=4, apart=False):
    if os.geteuid() != 0:
        pytest.skip("needs root, for network namespaces; and `make system-deps`")
    bed = Bed(folder, count, apart)
    try:
        bed.up()
        yield bed
    finally:
        bed.down()
