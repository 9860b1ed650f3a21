"""Blocking SNMP GETs, v2c or v3, on pysnmp's asyncio client."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from pyasn1.type import univ
from pysnmp.error import PySnmpError
from pysnmp.hlapi.v3arch import asyncio as api
from pysnmp.proto import errind

from harness.core.errors import ConfigError, TransientError

# Small agents drop or refuse long requests.
BATCH = 24
TOO_BIG = 1
AUTH = {
    "md5": api.USM_AUTH_HMAC96_MD5,
    "sha": api.USM_AUTH_HMAC96_SHA,
    "sha224": api.USM_AUTH_HMAC128_SHA224,
    "sha256": api.USM_AUTH_HMAC192_SHA256,
    "sha384": api.USM_AUTH_HMAC256_SHA384,
    "sha512": api.USM_AUTH_HMAC384_SHA512,
}
PRIV = {
    "des": api.USM_PRIV_CBC56_DES,
    "aes": api.USM_PRIV_CFB128_AES,
    "aes192": api.USM_PRIV_CFB192_AES_BLUMENTHAL,
    "aes256": api.USM_PRIV_CFB256_AES_BLUMENTHAL,
}
REFUSALS = (
    errind.UnknownUserName,
    errind.WrongDigest,
    errind.DecryptionError,
    errind.UnsupportedSecurityLevel,
)

Login: TypeAlias = "api.CommunityData | api.UsmUserData"
Target: TypeAlias = "api.UdpTransportTarget | api.Udp6TransportTarget"


def community(name: str) -> api.CommunityData:
    """Return an SNMPv2c login."""
    return api.CommunityData("harness", name.encode())


def user(
    name: str, auth: str | None, auth_kind: str, priv: str | None, priv_kind: str
) -> api.UsmUserData:
    """Return an SNMPv3 login."""
    if any(key is not None and len(key.encode()) < 8 for key in (auth, priv)):
        raise ConfigError("an SNMPv3 passphrase has at least 8 characters", "check the variables")
    keys: dict[str, object] = {}
    if auth:
        keys |= {"authKey": auth.encode(), "authProtocol": AUTH[auth_kind]}
    if priv:
        keys |= {"privKey": priv.encode(), "privProtocol": PRIV[priv_kind]}
    return api.UsmUserData(name.encode(), **keys)


class Client:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, engine: api.SnmpEngine, login: Login, target: Target
    ) -> None:
        self._loop, self._engine, self._login, self._target = loop, engine, login, target
        self._batch = BATCH
        self._objects: dict[str, api.ObjectType] = {}

    def get(self, oids: Sequence[str]) -> dict[str, int | str]:
        """Return the values by OID. One that the agent does not have is left out."""
        found: dict[str, int | str] = {}
        while oids:
            asked = oids[: self._batch]
            status, bindings = self._loop.run_until_complete(self._request(asked))
            if status == TOO_BIG and len(asked) > 1:
                self._batch = len(asked) // 2
                continue
            if status:
                raise TransientError(
                    f"the PDU answers {status.prettyPrint()}", "check this login's access rights"
                )
            if [str(name) for name, _ in bindings] != list(asked):
                raise TransientError("the PDU answers for other OIDs than were asked")
            for oid, (_, value) in zip(asked, bindings, strict=True):
                if isinstance(value, univ.Integer):
                    found[oid] = int(value)
                elif not isinstance(value, univ.Null):  # noSuchInstance and its like are Null
                    found[oid] = str(value)
            oids = oids[len(asked) :]
        return found

    async def _request(self, oids: Sequence[str]) -> tuple[univ.Integer, Sequence[api.ObjectType]]:
        for oid in oids:
            if oid not in self._objects:  # resolving an OID costs more than asking for it
                self._objects[oid] = api.ObjectType(api.ObjectIdentity(oid))
        objects = [self._objects[oid] for oid in oids]
        request = api.get_cmd(
            self._engine, self._login, self._target, api.ContextData(), *objects, lookupMib=False
        )
        try:
            # pysnmp has its own timeout, but forgets a request whose reply it cannot decode.
            fault, status, _, bindings = await asyncio.wait_for(
                request, 4 * self._target.timeout + 2
            )
        except TimeoutError:
            fault = errind.requestTimedOut
        if isinstance(fault, REFUSALS):
            raise ConfigError(
                f"the PDU refuses the SNMPv3 login ({fault})",
                "check `user`, the passphrases, `auth_protocol` and `priv_protocol`",
            )
        if fault:
            raise TransientError(
                f"no SNMP reply from the PDU ({fault})",
                "check `host` and `port`, and the community "
                "or privacy passphrase: an agent ignores a wrong one",
            )
        return status, bindings


@contextmanager
def connect(host: str, port: int, login: Login, timeout_s: float) -> Iterator[Client]:
    """Open a client for one agent, with an event loop of its own."""
    loop = asyncio.new_event_loop()
    # The default handler would log a damaged datagram, community included. It ends as a timeout.
    loop.set_exception_handler(lambda *_: None)
    engine = api.SnmpEngine()
    kind = api.Udp6TransportTarget if ":" in host else api.UdpTransportTarget
    try:
        try:
            create = kind.create((host, port), timeout=timeout_s / 2, retries=1)
            target = loop.run_until_complete(create)
        except (PySnmpError, UnicodeError):
            raise TransientError("the PDU's name is not known", "check `host`") from None
        yield Client(loop, engine, login, target)
    finally:
        engine.close_dispatcher()
        loop.run_until_complete(asyncio.sleep(0))  # sockets close on the loop's next turn
        loop.close()
