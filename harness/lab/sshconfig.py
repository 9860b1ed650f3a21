"""A host's SSH options, as OpenSSH itself resolves them."""

import hashlib
import os
import pwd
import re
import socket
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import ConfigError
from harness.core.lab import Ssh

_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s-]\S*)@)?"
    r"(?:(?:(?P<name>[^\s:@\[-][^\s:@]*)|\[(?P<bracketed>[\w:.%]+)\])(?::(?P<port>[0-9]{1,5}))?"
    r"|(?P<ipv6>[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*))"
)


@dataclass(frozen=True)
class Destination:
    alias: str
    user: str | None = None
    port: int | None = None

    def arguments(self, settings: Ssh) -> list[str]:
        """Return the arguments with which `ssh` reaches it."""
        config = ["-F", settings.config] if settings.config else []
        port = ["-p", str(self.port)] if self.port else []
        return [*config, *port, *(["-l", self.user] if self.user else []), self.alias]


def destination(host: str, user: str | None = None, port: int | None = None) -> Destination:
    """Read `alias`, `user@host:port` or `[::1]:22`. A `user` or `port` beside it wins."""
    match = _DESTINATION.fullmatch(host) if host.isprintable() else None
    if not match or not 0 < int(match["port"] or 22) < 2**16:
        raise ConfigError(f"cannot use host {host!r}", "write it like node1 or user@node1:2222")
    alias = match["name"] or match["bracketed"] or match["ipv6"]
    return Destination(alias, user or match["user"], port or int(match["port"] or 0) or None)


def _account_home() -> Path:
    """Return the home that OpenSSH uses, whatever $HOME says."""
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return Path.home()


def _home() -> Path:
    """Return $HOME if it has SSH files of its own, as under `sudo -E`; else the account's."""
    return Path.home() if (Path.home() / ".ssh").is_dir() else _account_home()


@dataclass(frozen=True)
class HostOptions:
    """What `ssh -G` prints, by lower-case keyword."""

    alias: str
    values: dict[str, list[str]]

    def get(self, keyword: str) -> str:
        """Return an option's value; nothing if it is unset or `none`."""
        value = self.values.get(keyword, [""])[0]
        return "" if value == "none" else value

    @property
    def hostname(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def user(self) -> str:
        return self.get("user")

    def expand(self, text: str) -> str:
        """Replace the tokens of ssh_config(5), which `ssh -G` leaves in some options."""
        local = socket.gethostname()
        tokens = {
            "%": "%",
            "d": str(_home()),
            "h": self.hostname,
            "i": str(os.getuid()),
            "j": self.get("proxyjump"),
            "k": self.get("hostkeyalias") or self.alias,
            "L": local.partition(".")[0],
            "l": local,
            "n": self.alias,
            "p": str(self.port),
            "r": self.user,
            "u": pwd.getpwuid(os.getuid()).pw_name,
        }
        tokens["C"] = hashlib.sha1("".join(tokens[t] for t in "lhprj").encode()).hexdigest()
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def paths(self, keyword: str) -> list[Path]:
        """Return the files of an option that is given once for each."""
        names = (os.path.expandvars(self.expand(name)) for name in self.values.get(keyword, ()))
        return [_located(name) for name in names if name != "none"]

    def known_hosts(self) -> list[Path]:
        """Return the files of host keys. They are printed with spaces, which names may hold too."""
        listed = f"{self.get('userknownhostsfile')} {self.get('globalknownhostsfile')}"
        names = {*listed.split(), *re.split(r" (?=[/~])", listed.strip())}
        return [_located(self.expand(name)) for name in sorted(names)]


def _located(name: str) -> Path:
    for prefix in ("~/", f"{_account_home()}/"):
        if name.startswith(f"{prefix}.ssh/"):
            return _home() / name.removeprefix(prefix)
    return Path(os.path.expanduser(name))


def resolve(where: Destination, settings: Ssh, jumps: Sequence[str] = ()) -> HostOptions:
    """Ask OpenSSH for a host's options, behind `jumps` if there are any. It does not connect."""
    if settings.config and not Path(settings.config).is_file():
        raise ConfigError(f"[ssh] config names {settings.config}, which does not exist")
    argv = ["ssh", "-G", *(["-J", ",".join(jumps)] if jumps else [])]
    own = _home() / ".ssh/config"
    if not settings.config and _home() != _account_home() and own.is_file():
        argv += ["-F", str(own)]
    try:
        result = subprocess.run(
            [*argv, *where.arguments(settings)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=max(settings.timeout_s, 10),
        )
    except OSError as error:
        raise ConfigError(
            f"cannot run ssh to read its configuration ({error.strerror})",
            "install the OpenSSH client",
        ) from None
    except subprocess.TimeoutExpired:
        raise ConfigError(
            f"`ssh -G {where.alias}` does not end", "check the configuration's `Match exec` lines"
        ) from None
    if result.returncode:
        raise ConfigError(
            f"cannot use host {where.alias!r}: {' '.join(result.stderr.split())[:400]}",
            f"correct the SSH configuration until `ssh -G {where.alias}` accepts it",
        )
    values = defaultdict(list)
    for line in result.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        values[keyword.lower()].append(value)
    return HostOptions(where.alias, dict(values))
