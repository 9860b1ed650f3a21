"""A BMC's power, temperatures and fans over Redfish (DMTF DSP0266)."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal, NamedTuple

import msgspec

from harness.core.channel import Channel
from harness.core.errors import ConfigError, LabError, TransientError
from harness.core.notes import Note
from harness.meters import bmc, redfishschema, web
from harness.meters.driver import Driver, Reading, secret
from harness.meters.network import Host, Period, Port, Timeout, dig, total
from harness.meters.redfishschema import SensorLocation

SESSIONS = ("/redfish/v1/SessionService/Sessions", "/redfish/v1/Sessions")  # the second: iDRAC 8
ABSENT = (400, 403, 404, 405, 501)  # the first two: a resource that needs a licence
FULL = re.compile(rb"RAC0218|SessionLimitExceeded")
REFUSED = "the BMC refuses the login", "check `user` and the variable that `password_env` names"

Fingerprint = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^([0-9A-Fa-f]{2}:?){32}\Z",
        description="the certificate's SHA-256, as 64 hex digits",
    ),
]


class SessionToken(NamedTuple):
    token: str
    link: str

    def __repr__(self) -> str:
        return "SessionToken(...)"


# Sessions that a silent BMC would not let us end, by meter. A BMC has few slots, so the next
# connection ends the old session before it takes another.
_unended: dict[tuple[str, str], SessionToken] = {}


class RedfishSession:
    def __init__(self, server: web.Web, driver: "Redfish") -> None:
        self._server, self._driver = server, driver
        self._key = (driver.url, driver.name)
        self._token: SessionToken | None = None
        self._accepted = False

    def get(self, link: str) -> object:
        if self._driver.user and not self._token and not self._server.auth:
            self._login(self._driver.user, secret(str(self._driver.password_env)))
        headers = {"X-Auth-Token": self._token.token} if self._token else {}
        reply = self._server.request("GET", link, headers=headers)
        if reply.status == 401 and self._token:
            self.logout()
            raise TransientError("the BMC forgot our session, so we log in again")
        if reply.status == 401 and not self._accepted:
            raise ConfigError(*REFUSED)
        if reply.status in ABSENT:
            return None
        if reply.status != 200:
            raise TransientError(f"the BMC answers {link} with HTTP {reply.status}")
        self._accepted = True
        return reply.json()

    def _login(self, user: str, password: str) -> None:
        self._end_old()
        if self._driver.login == "basic":
            self._server.login(user, password)
            return
        for link in SESSIONS:
            body = {"UserName": user, "Password": password}
            reply = self._server.request("POST", link, json=body)
            if token := reply.headers.get("x-auth-token"):
                self._token = SessionToken(token, reply.headers.get("location") or _own_link(reply))
                return
            if FULL.search(reply.body):
                raise TransientError(
                    "all of the BMC's session slots are taken",
                    "end the idle ones in its web "
                    'interface, or set login = "basic", which needs none',
                )
            if reply.status in (400, 401, 403):
                raise ConfigError(*REFUSED)
            if reply.status >= 429 and reply.status != 501:
                raise TransientError(f"the BMC answers the login with HTTP {reply.status}")
        self._server.login(user, password)

    def logout(self) -> None:
        if self._token:
            _unended[self._key], self._token = self._token, None
            with suppress(LabError):
                self._end_old()

    def _end_old(self) -> None:
        if (old := _unended.get(self._key)) and old.link:
            reply = self._server.request("DELETE", old.link, headers={"X-Auth-Token": old.token})
            if reply.status == 503:
                raise TransientError("the BMC is too busy to end our previous session")
        _unended.pop(self._key, None)


def _own_link(reply: web.Reply) -> str:
    try:
        return redfishschema.link_in(reply._replace(status=200).json())
    except TransientError:
        return ""


@dataclass(frozen=True)
class Chassis:
    session: RedfishSession
    node: str
    power: list[SensorLocation]
    features: list[SensorLocation]
    channels: list[Channel]
    info: dict[str, object]

    def read(self) -> list[Reading]:
        get = cache(self.session.get)
        sensors = cache(lambda link: redfishschema.decode(get(link)))

        def value(place: SensorLocation) -> float | None:
            if place.key.startswith("#"):
                return redfishschema.number_at(get(place.link), place.key)
            sensor = sensors(place.link).get(place.key)
            return sensor.value if sensor else None

        # A request can take a second, so the stamp is the middle of the first: the power's.
        before_ns = time.monotonic_ns()
        sensors((self.power or self.features)[0].link)
        stamp_ns = (before_ns + time.monotonic_ns()) // 2
        values: list[float | None] = []
        notes = []
        if not self.power:
            notes.append(Note("bmc_offers_no_power", level="info", node=self.node))
        elif (watts := total(map(value, self.power))) is not None and watts > 0:
            values.append(watts)
        else:
            values.append(None)
            notes.append(Note("bmc_not_measuring", node=self.node))
        try:
            values += [value(place) for place in self.features]
        except TransientError as error:  # good watts are not lost with the temperatures
            values += [None] * len(self.features)
            notes.append(Note("bmc_temperatures_missing", {"error": str(error)}, node=self.node))
        return [Reading(values, stamp_ns, notes)]


class Redfish(Driver, frozen=True, kw_only=True):
    host: Host
    port: Port | None = None
    user: str | None = None
    password_env: str | None = None
    login: Literal["session", "basic"] = "session"
    tls: bool = True
    ca_file: str | None = None
    fingerprint: Fingerprint | None = None
    old_ciphers: bool = False
    chassis: str | None = None
    power: str | None = None
    """The resource of the node's watts, from the chassis on; after `#`, a field in it."""
    thermal: bool = True
    period_s: Period = 2
    timeout_s: Timeout = 10

    def __post_init__(self) -> None:
        if bool(self.user) != bool(self.password_env):
            raise ConfigError("give both `user` and `password_env`")
        if sum(map(bool, (self.ca_file, self.fingerprint, not self.tls))) > 1:
            raise ConfigError("give only one of `ca_file`, `fingerprint` and tls = false")

    @property
    def url(self) -> str:
        return web.origin(self.host, self.port, tls=self.tls)

    def poll_s(self) -> float:
        return self.period_s

    @contextmanager
    def open(self) -> Iterator[Chassis]:
        if self.fingerprint:
            tls = web.pinning(self.fingerprint, old_ciphers=self.old_ciphers)
        else:
            tls = web.trusting(self.ca_file, old_ciphers=self.old_ciphers)
        with web.connect(self.url, self.timeout_s, tls=tls) as server:
            session = RedfishSession(server, self)
            try:
                yield self._survey(session)
            finally:
                session.logout()

    def _survey(self, session: RedfishSession) -> Chassis:
        get = cache(session.get)
        chassis = redfishschema.find_chassis(get, self.chassis)
        if self.power:
            power = [redfishschema.named_power(get, chassis, self.power)]
        else:
            power = redfishschema.power(get, chassis)
        features = redfishschema.thermal(get, chassis) if self.thermal else []
        if not power and not features:
            raise LabError(
                "the chassis offers no readings",
                "check the BMC's licence and the user's role, "
                "name another in `chassis`, or try the ipmi driver",
            )
        labels = [(place.sensor.label, place.sensor.unit) for place in features]
        channels = bmc.sensor_channels(self.node, labels, self.period_s)
        info = {"maker": dig(chassis, "Manufacturer"), "model": dig(chassis, "Model")}
        if power:
            channels.insert(0, bmc.power_channel(self.node, self.period_s))
            info["power_from"] = [
                place.key if place.key.startswith("#") else place.key.partition("/")[0]
                for place in power
            ]
        return Chassis(session, self.node, power, features, channels, info)
