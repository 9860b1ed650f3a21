"""One held SSH channel to a node, through Fabric."""

import getpass
import glob
import logging
import re
import shlex
import socket
import threading
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import fabric
import paramiko

from harness.core.errors import ConfigError, LabError, TransientError
from harness.core.lab import Node, Ssh
from harness.lab.hostkeys import KnownHost, known_keys

MAX_DEPTH = 16

# Without a handler, paramiko's thread prints a traceback for each fault that we report ourselves.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def read_config(settings: Ssh) -> paramiko.SSHConfig:
    """Read the OpenSSH configuration that the lab names, or else the usual ones."""
    if settings.config and not Path(settings.config).is_file():
        raise ConfigError(f"[ssh] config names {settings.config}, which does not exist")
    usual = [Path.home() / ".ssh/config", Path("/etc/ssh/ssh_config")]
    files = [Path(settings.config)] if settings.config else list(filter(Path.is_file, usual))
    try:
        return paramiko.SSHConfig.from_text("\nHost *\n".join(map(_with_includes, files)))
    except paramiko.ConfigParseError as error:
        raise ConfigError(f"cannot read the SSH configuration {files[0]}: {error}") from None


def _with_includes(file: Path, depth: int = 0) -> str:
    """Expand `Include`, which paramiko ignores, and drop comments."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"{file} includes itself")
    base = Path("/etc/ssh") if file.is_relative_to("/etc/ssh") else Path.home() / ".ssh"
    lines, block = [], "Host *"
    for line in file.read_text(errors="replace").splitlines():
        line = re.sub(r'\s+#[^"]*$', "", line)  # paramiko would keep a comment in the value
        if include := re.match(r"(?i)\s*include[\s=]+(.*)", line):
            for pattern in shlex.split(include[1]):
                for name in sorted(glob.glob(str(base / Path(pattern).expanduser()))):
                    lines += [_with_includes(Path(name), depth + 1), block]
        else:
            block = line if re.match(r"(?i)\s*(host|match)\s", line) else block
            lines.append(line)
    return "\n".join(lines)


def _route(
    config: paramiko.SSHConfig,
    settings: Ssh,
    host: str,
    user: str | None = None,
    port: int | None = None,
    before: Sequence[str] | None = None,
    depth: int = 0,
) -> fabric.Connection:
    """Return a connection that checks host keys, through the jump hosts `before` or its own.

    The options are read here, since Fabric dials a list of jump hosts backwards and takes `none`
    for one.
    """
    if depth > MAX_DEPTH:
        raise ValueError("its ProxyJump leads in a circle")
    given = urlsplit(host if host.startswith("ssh://") else f"ssh://{host}")
    plain = host.count(":") > 1 and "[" not in host  # an IPv6 address
    alias = host if plain else re.sub(r"^.*@|:\d+$|[\[\]]", "", given.netloc)
    options = config.lookup(alias)
    port = port or (None if plain else given.port) or int(options.get("port", 22))
    jumps = before or [
        j.strip() for j in options.get("proxyjump", "none").split(",") if j != "none"
    ]
    gateway = options.get("proxycommand")
    if jumps:
        gateway = _route(config, settings, jumps[-1], before=jumps[:-1], depth=depth + 1)
    identities: Sequence[str] = options.get("identityfile", [])
    name = options["hostname"] if port == 22 else f"[{options['hostname']}]:{port}"
    name = options.get("hostkeyalias", name)
    files = shlex.split(options.get("userknownhostsfile", "~/.ssh/known_hosts"))
    files += shlex.split(options.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"))
    user = user or given.username or options.get("user") or getpass.getuser()
    login = ["ssh", *(["-F", settings.config] if settings.config else [])]
    login += [*(["-p", str(port)] if port != 22 else []), f"{user}@{alias}"]
    keys = known_keys(name, (Path(file).expanduser() for file in files))
    policy = KnownHost(name, shlex.join(login), keys)
    connection = fabric.Connection(
        options["hostname"],
        user,
        port,
        config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
        gateway=gateway or False,
        forward_agent=options.get("forwardagent", "no").lower() != "no",
        connect_timeout=settings.timeout_s,
        connect_kwargs={
            "key_filename": [file for file in identities if Path(file).is_file()],
            "look_for_keys": not (identities and options.get("identitiesonly") == "yes"),
            "disabled_algorithms": {"keys": policy.unknown_algorithms()},
            "banner_timeout": settings.timeout_s,
            "auth_timeout": settings.timeout_s,
        },
    )
    connection.client.set_missing_host_key_policy(policy)
    return connection


class SshLink:
    def __init__(self, node: Node, settings: Ssh, argv: Sequence[str]) -> None:
        try:
            self._connection = _route(
                read_config(settings), settings, str(node.host), node.user, node.port
            )
        except (KeyError, ValueError, paramiko.SSHException) as error:
            raise ConfigError(
                f"cannot use host {node.host!r} with its SSH configuration ({error})",
                "correct it, or name a plainer file as [ssh] config",
            ) from None
        self.address: str = self._connection.host
        where = f"{self._connection.user}@{self.address}:{self._connection.port}"
        # Fabric's timeout covers neither a jump host's channel nor starting the command.
        watchdog = threading.Timer(2 * settings.timeout_s, self.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._channel = self._start(argv, settings.timeout_s)
        except (OSError, EOFError, paramiko.SSHException, LabError) as error:
            self.close()
            raise _explain(error, where) from None
        finally:
            watchdog.cancel()

    def _start(self, argv: Sequence[str], timeout_s: float) -> paramiko.Channel:
        self._connection.open()
        for hop in self._hops():
            if isinstance(hop.transport.sock, socket.socket):
                hop.transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel: paramiko.Channel = self._connection.transport.open_session(timeout=timeout_s)
        if self._connection.forward_agent:
            paramiko.agent.AgentRequestHandler(channel)
        channel.exec_command("exec " + shlex.join(argv))
        return channel

    def _hops(self) -> list[fabric.Connection]:
        hops = [self._connection]
        while isinstance(hops[-1].gateway, fabric.Connection):
            hops.append(hops[-1].gateway)
        return hops

    def send(self, data: bytes) -> None:
        view = memoryview(data)
        for start in range(0, len(view), 32768):  # sendall copies what is left after each packet
            self._channel.sendall(bytes(view[start : start + 32768]))

    def receive(self, timeout_s: float) -> bytes:
        self._channel.settimeout(timeout_s)
        return self._channel.recv(2**20)

    def stderr_tail(self) -> str:
        self._channel.status_event.wait(0.5)
        ready = self._channel.recv_stderr_ready()
        return self._channel.recv_stderr(2**20)[-4096:].decode(errors="replace") if ready else ""

    def end_input(self) -> None:
        self._channel.shutdown_write()

    def close(self) -> None:
        for hop in self._hops():
            hop.client.close()


def _explain(error: Exception, where: str) -> LabError:
    if isinstance(error, LabError):
        return error
    # paramiko reports the last of its attempts, which may be a key read as the wrong type.
    refusals = ("authentication", "key", "private")
    if isinstance(error, paramiko.SSHException) and any(w in str(error).lower() for w in refusals):
        return LabError(
            f"{where} accepted none of your keys ({error})",
            "load yours with `ssh-add`, or name it as IdentityFile in ~/.ssh/config",
        )
    reason = getattr(error, "strerror", None) or str(error) or "the connection closed"
    return TransientError(
        f"cannot reach {where} ({reason})", "check that it is up, and its `host` in the lab file"
    )
