"""One held SSH channel to a node, through Fabric."""

import logging
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress

import fabric
import paramiko

from harness.core.errors import ConfigError, LabError, TransientError
from harness.core.lab import Ssh
from harness.lab.hostkeys import KnownHost
from harness.lab.identities import Identities
from harness.lab.link import file_tail, last_lines
from harness.lab.sshconfig import Destination, HostOptions, destination, resolve

MAX_HOPS = 16
NAME_A_COMMAND = 'set [ssh] command = ["ssh"]'

# Without a handler, paramiko's thread prints a traceback for each fault that we report ourselves.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def _route(where: Destination, settings: Ssh) -> list[HostOptions]:
    """Return the options of each hop, in the order of dialling."""
    hops = [resolve(where, settings)]
    while jumps := hops[0].expand(hops[0].get("proxyjump")):
        if len(hops) > MAX_HOPS:
            raise ConfigError(f"the ProxyJump of {where.alias} leads in a circle", "correct it")
        *before, last = jumps.split(",")
        hops.insert(0, resolve(destination(last), settings, before))
    return hops


class _Proxy:
    """A `ProxyCommand`, run by the user's shell as OpenSSH runs it. paramiko uses no shell."""

    def __init__(self, options: HostOptions) -> None:
        if options.get("proxyusefdpass") == "yes":
            raise ConfigError("Fabric cannot follow ProxyUseFdpass", NAME_A_COMMAND)
        command = options.expand(options.get("proxycommand"))
        self.socket, theirs = socket.socketpair()
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the link
        with theirs:
            self._process = subprocess.Popen(
                [os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self.errors,
                start_new_session=True,
            )

    def close(self) -> None:
        self.socket.close()
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._process.kill()
            self._process.wait()


def _host_policy(options: HostOptions, settings: Ssh) -> KnownHost:
    alias, port = options.get("hostkeyalias"), options.port
    bare = alias or options.hostname
    login = ["ssh", *(["-F", settings.config] if settings.config else [])]
    login += [*(["-p", str(port)] if port != 22 else []), f"{options.user}@{options.alias}"]
    name = bare if alias or port == 22 else f"[{bare}]:{port}"
    return KnownHost(name, bare, shlex.join(login), options.known_hosts())


def _connection(
    options: HostOptions, settings: Ssh, gateway: fabric.Connection | None, proxy: _Proxy | None
) -> fabric.Connection:
    """Return a connection that checks its host's key. Fabric itself reads no configuration."""
    policy = _host_policy(options, settings)

    class Transport(paramiko.Transport):
        @property
        def preferred_keys(self) -> Sequence[str]:
            return policy.in_order(super().preferred_keys)

    connection = fabric.Connection(
        options.hostname,
        options.user,
        options.port,
        config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
        gateway=gateway or False,
        forward_agent=options.get("forwardagent") not in ("", "no"),
        connect_timeout=settings.timeout_s,
        connect_kwargs={"banner_timeout": settings.timeout_s, "auth_timeout": settings.timeout_s},
    )
    connection.connect_kwargs.update(
        auth_strategy=Identities(options),
        transport_factory=Transport,
        sock=proxy.socket if proxy else None,
    )
    connection.client.set_missing_host_key_policy(policy)
    return connection


class SshLink:
    def __init__(self, where: Destination, settings: Ssh, command: str) -> None:
        route = _route(where, settings)
        self.address = route[-1].hostname
        self._hops: list[fabric.Connection] = []
        self._proxy: _Proxy | None = None
        # Fabric's timeout covers neither a jump host's channel nor starting the command.
        watchdog = threading.Timer((1 + len(route)) * settings.timeout_s, self.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            for options in route:
                self._dial(options, settings)
            self._channel = self._start(command, settings.timeout_s)
        except (LabError, ConfigError):
            self.close()
            raise
        except (OSError, EOFError, paramiko.SSHException) as error:
            self.close()
            raise self._explain(error, options) from None
        finally:
            watchdog.cancel()

    def _dial(self, options: HostOptions, settings: Ssh) -> None:
        if self._hops:
            hop = _connection(options, settings, self._hops[-1], None)
        else:
            self._proxy = _Proxy(options) if options.get("proxycommand") else None
            hop = _connection(options, settings, None, self._proxy)
        self._hops.append(hop)
        hop.open()
        if len(self._hops) == 1 and not self._proxy:
            hop.transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _start(self, command: str, timeout_s: float) -> paramiko.Channel:
        channel: paramiko.Channel = self._hops[-1].transport.open_session(timeout=timeout_s)
        if self._hops[-1].forward_agent:
            paramiko.agent.AgentRequestHandler(channel)
        channel.exec_command(command)
        return channel

    def _explain(self, error: Exception, options: HostOptions) -> LabError:
        where = f"{options.user}@{options.hostname}:{options.port}"
        reason = getattr(error, "strerror", None) or str(error) or "the connection closed"
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
            return LabError(f"Fabric shares no algorithm with {where} ({reason})", NAME_A_COMMAND)
        if self._proxy and (said := last_lines(file_tail(self._proxy.errors))):
            return TransientError(
                f'cannot reach {where} (its ProxyCommand said "{said}")',
                f"check that `ssh {options.alias}` works without a prompt",
            )
        return TransientError(
            f"cannot reach {where} ({reason})",
            "check that it is up, and its `host` in the lab file",
        )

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
        for hop in reversed(self._hops):
            hop.client.close()
        if self._proxy:
            self._proxy.close()
