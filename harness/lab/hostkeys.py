"""Host keys, checked as OpenSSH checks them.

Fabric trusts any key, and paramiko's own reader knows neither wildcards nor revocations.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import paramiko

from harness.core.errors import LabError

# The signature algorithms that can prove each type of key.
_ALGORITHMS = {
    "ssh-ed25519": ["ssh-ed25519"],
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"],
    **{f"ecdsa-sha2-nistp{bits}": [f"ecdsa-sha2-nistp{bits}"] for bits in (256, 384, 521)},
}


@dataclass(frozen=True)
class KnownHost(paramiko.MissingHostKeyPolicy):
    name: str
    login: str
    """The `ssh` command with which the user can look at the key and accept it."""
    keys: set[tuple[str, str]]

    def unknown_algorithms(self) -> list[str]:
        """Return what not to negotiate, so that the server shows a key of a type that we hold."""
        held = {kind for kind, _ in self.keys} & _ALGORITHMS.keys()
        others = (names for kind, names in _ALGORITHMS.items() if held and kind not in held)
        return [name for names in others for name in names]

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        if (key.get_name(), key.get_base64()) in self.keys:
            return
        if self.keys:
            raise LabError(
                f"the host key of {self.name} has changed to {key.fingerprint}",
                f"if it was reinstalled, run `ssh-keygen -R '{self.name}'` and then `{self.login}`",
            )
        raise LabError(
            f"the host key of {self.name} is not in known_hosts",
            f"run `{self.login}` once, and accept the key if {key.fingerprint} is that machine's",
        )


def known_keys(name: str, files: Iterable[Path]) -> set[tuple[str, str]]:
    """Return the type and key of each entry for a host that is not revoked."""
    trusted, revoked = set(), set()
    for file in filter(Path.is_file, files):
        for line in file.read_text(errors="replace").splitlines():
            match line.split():
                case ["@revoked", _, kind, key, *_]:
                    revoked.add((kind, key))
                case [hosts, kind, key, *_] if hosts[0] not in "#@" and _names(hosts, name):
                    trusted.add((kind, key))
    return trusted - revoked


def _names(hosts: str, name: str) -> bool:
    if re.fullmatch(r"\|1\|[\w+/]{27}=\|\S+", hosts):
        return paramiko.HostKeys.hash_host(name, hosts) == hosts
    matching = [pattern for pattern in hosts.split(",") if _glob(pattern.lstrip("!"), name)]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _glob(pattern: str, name: str) -> bool:
    # fnmatch would take the brackets of `[host]:port` for a character class.
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return bool(re.fullmatch(expression, name, re.IGNORECASE))
