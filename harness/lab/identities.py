"""Offering the user's keys and certificates, in OpenSSH's order.

paramiko's own search offers every key of the agent whatever `IdentitiesOnly` says, until the server
hangs up, and it knows no `CertificateFile`.
"""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob, UnknownKeyType

from harness.core.errors import LabError
from harness.lab.sshconfig import HostOptions

_UNREADABLE = (
    *(OSError, ValueError, TypeError, UnsupportedAlgorithm),
    *(paramiko.SSHException, UnknownKeyType),
)


class _Agent(AgentSSH):
    """The agent at a socket of our choice. It holds no keys if it does not answer."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._socket = socket.socket(socket.AF_UNIX)
        with suppress(OSError, paramiko.SSHException):
            self._socket.connect(path)
            self._connect(self._socket)  # type: ignore[attr-defined]

    def close(self) -> None:
        self._socket.close()


def _agent_path(options: HostOptions) -> str:
    named = options.values.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if named == "SSH_AUTH_SOCK" or (named.startswith("$") and not named.startswith("${")):
        return os.environ.get(named.removeprefix("$"), "")
    return "".join(map(str, options.paths("identityagent")))


def _fingerprint(path: Path) -> str:
    """Return the fingerprint of the key in a file: public, private, encrypted or a certificate."""
    if not os.path.isfile(path):
        return ""
    argv = ["ssh-keygen", "-l", "-E", "sha256", "-f", str(path)]
    printed = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).stdout
    return b"".join(printed.split()[1:2]).decode()


class Identities:
    """An authentication strategy for paramiko."""

    def __init__(self, options: HostOptions) -> None:
        self._options = options
        self._unusable: list[str] = []

    def authenticate(self, transport: paramiko.Transport) -> None:
        """Log in with the first key that the server takes, or raise with what it said."""
        options, offered = self._options, 0
        methods: list[str] = []
        with closing(_Agent(_agent_path(options))) as agent:
            for key in self._keys(agent):
                offered += 1
                try:
                    methods = transport.auth_publickey(options.user, key)
                except paramiko.BadAuthenticationType as error:
                    methods = error.allowed_types
                    break
                except (paramiko.SSHException, EOFError):
                    if not transport.is_active():
                        break
                if transport.is_authenticated():
                    return
        if not offered:
            with suppress(paramiko.SSHException):
                transport.auth_none(options.user)
            if transport.is_authenticated():
                return
        details = [f"{offered} offered", *self._unusable]
        if methods:
            details.append(f"it asks for {' or '.join(methods)}")
        if banner := getattr(transport.auth_handler, "banner", None):
            details.append(f'it said "{" ".join(banner.decode(errors="replace").split())[-400:]}"')
        raise LabError(
            f"{options.user}@{options.hostname}:{options.port} accepted none of your keys "
            f"({'; '.join(details)})",
            "load yours with `ssh-add`, or name it as IdentityFile in ~/.ssh/config; "
            'for Kerberos or a shared connection, set [ssh] command = ["ssh"]',
        )

    def _keys(self, agent: _Agent) -> Iterator[paramiko.PKey]:
        """Yield the named keys that the agent holds, then its others, then the files' keys."""
        options = self._options
        files = options.paths("identityfile")
        named = {_fingerprint(file) or _fingerprint(Path(f"{file}.pub")): file for file in files}
        named.pop("", None)
        held: list[tuple[str, paramiko.PKey]] = []
        for key in agent.get_keys():
            held.append((key.fingerprint, key))
            # Or paramiko would offer a certificate's bare key.
            key.inner_key = None  # type: ignore[attr-defined]
        held.sort(key=lambda pair: pair[0] not in named)
        if options.get("identitiesonly") == "yes":
            held = [pair for pair in held if pair[0] in named]
        for fingerprint in dict(held):
            named.pop(fingerprint, None)
        paths = options.paths("certificatefile") or [Path(f"{file}-cert.pub") for file in files]
        certificates = [(_fingerprint(path), path) for path in paths]

        def forms(fingerprint: str, key: paramiko.PKey) -> Iterator[paramiko.PKey]:
            for path in (path for certified, path in certificates if certified == fingerprint):
                key.public_blob = PublicBlob.from_file(str(path))
                yield key
            key.public_blob = PublicBlob(key.get_name(), key.asbytes())
            yield key

        for pair in held:
            yield from forms(*pair)
        for fingerprint, file in named.items():
            try:
                loaded = paramiko.PKey.from_path(file)
            except _UNREADABLE:
                self._unusable.append(f"{file} is encrypted or unreadable, and not in the agent")
            else:
                yield from forms(fingerprint, loaded)
