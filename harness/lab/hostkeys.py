"""Host keys, checked as OpenSSH checks them.

Fabric trusts any key, and paramiko's own reader knows no wildcards, revocations or authorities.
"""

import base64
import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko.pkey import PublicBlob

from harness.core.errors import LabError

CERTIFICATE = "-cert-v01@openssh.com"

HostKey = tuple[str, str]
"""Its type, and its base64."""


@dataclass(frozen=True)
class KnownKeys:
    """What the known_hosts files say of one host."""

    keys: set[HostKey]
    authorities: set[HostKey]
    revoked: set[HostKey]


@dataclass(frozen=True)
class KnownHost(paramiko.MissingHostKeyPolicy):
    name: str
    """As known_hosts spells it: `host`, or `[host]:port`."""
    principal: str
    """The name that a certificate must be for."""
    login: str
    """The `ssh` command with which the user can look at the key and accept it."""
    files: Sequence[Path]

    @cached_property
    def _known(self) -> KnownKeys:
        """Return the entries for this port or, as OpenSSH does without any, for the bare name."""
        known = known_keys(self.name, self.files)
        return known if known.keys or known.authorities else known_keys(self.principal, self.files)

    def in_order(self, algorithms: Iterable[str]) -> tuple[str, ...]:
        """Put first the host key algorithms that we can check, so that the server uses one."""
        known = self._known
        held = {kind for kind, _ in known.keys}

        def rank(algorithm: str) -> int:
            is_held = (
                re.sub(r"rsa-sha2-\d+", "ssh-rsa", algorithm.removesuffix(CERTIFICATE)) in held
            )
            if algorithm.endswith(CERTIFICATE):
                return (0 if is_held else 1) if known.authorities else 4
            return 2 if is_held else 3

        return tuple(sorted(algorithms, key=rank))

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        known, shown = self._known, (key.get_name(), key.get_base64())
        if shown in known.revoked:
            raise LabError(f"the host key of {self.name} is revoked", "ask its administrator")
        if shown in known.keys:
            return
        if key.public_blob and known.authorities:
            if fault := _certificate_fault(key.public_blob, self.principal, known):
                raise LabError(
                    f"the host certificate of {self.name} {fault}", "ask its administrator"
                )
            return
        if known_keys(self.name, self.files).keys:
            raise LabError(
                f"the host key of {self.name} has changed to {key.fingerprint}",
                f"if it was reinstalled, run `ssh-keygen -R '{self.name}'` and then `{self.login}`",
            )
        remedy = (
            f"run `{self.login}` once, and accept the key if {key.fingerprint} is that machine's"
        )
        if Path(os.devnull) in self.files:
            remedy = (
                "your SSH configuration keeps no keys for it: give it a UserKnownHostsFile, or "
                'leave the check to OpenSSH with [ssh] command = ["ssh"]'
            )
        raise LabError(f"the host key of {self.name} is not in known_hosts", remedy)


def _certificate_fault(blob: PublicBlob, principal: str, known: KnownKeys) -> str:
    """Return why a certificate does not vouch for a host; nothing if it does."""
    text = base64.b64encode(blob.key_blob).decode()
    try:
        certificate = serialization.load_ssh_public_identity(f"{blob.key_type} {text}".encode())
        if not isinstance(certificate, serialization.SSHCertificate):
            return "is no certificate"
        certificate.verify_cert_signature()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return "has no valid signature"
    signer = certificate.signature_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    names = [name.decode(errors="replace") for name in certificate.valid_principals]
    if tuple(signer.decode().split()) not in known.authorities:
        return "is signed by no authority in known_hosts"
    if (blob.key_type, text) in known.revoked:
        return "is revoked"
    if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
        return "is not a plain host certificate"
    if not certificate.valid_after <= time.time() < certificate.valid_before:
        return "has expired, or is not yet valid"
    if names and not any(_glob(name, principal) for name in names):
        return f"is for {', '.join(names)[:200]}"
    return ""


def known_keys(name: str, files: Iterable[Path]) -> KnownKeys:
    """Return a host's keys and authorities that are not revoked, and all revoked keys."""
    keys, authorities, revoked = set(), set(), set()
    for file in filter(os.path.isfile, files):
        for line in file.read_text(errors="replace").splitlines():
            match line.split():
                case ["@revoked", _, kind, key, *_]:
                    revoked.add((kind, key))
                case ["@cert-authority", hosts, kind, key, *_] if _names(hosts, name):
                    authorities.add((kind, key))
                case [hosts, kind, key, *_] if hosts[0] not in "#@" and _names(hosts, name):
                    keys.add((kind, key))
    return KnownKeys(keys - revoked, authorities - revoked, revoked)


def _names(hosts: str, name: str) -> bool:
    if re.fullmatch(r"\|1\|[\w+/]{27}=\|\S+", hosts):
        return paramiko.HostKeys.hash_host(name, hosts) == hosts
    matching = [pattern for pattern in hosts.split(",") if _glob(pattern.lstrip("!"), name)]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _glob(pattern: str, name: str) -> bool:
    # fnmatch would take the brackets of `[host]:port` for a character class.
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return bool(re.fullmatch(expression, name, re.IGNORECASE))
