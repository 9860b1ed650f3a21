"""Plugs that run Tasmota, through its `Status 10` command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.core.errors import ConfigError
from harness.meters import web
from harness.meters.driver import Reading, secret
from harness.meters.network import J_PER_WH, dig, number, polarity, wall_channel
from harness.meters.plug import PlugDriver

FIELDS = {
    "W": ("Power", 1),
    "V": ("Voltage", 1),
    "A": ("Current", 1),
    "J": ("Total", 1e3 * J_PER_WH),
}


def decode(status: object, channel: int | None) -> dict[str, float | None]:
    """Return by unit what this channel meters; nothing if it has no meter."""
    energy = dig(status, "StatusSNS", "ENERGY")
    several = isinstance(dig(energy, "Power"), list)
    if several and channel is None:
        raise ConfigError("this plug meters several channels", "add `channel`, which counts from 0")
    values = {}
    for unit, (field, scale) in FIELDS.items():
        value = dig(energy, field)
        if isinstance(value, list):
            value = dig(value, channel or 0)
        elif unit != "V" and (several or channel):
            continue  # one figure for all channels, which share only their voltage
        if value is not None:
            values[unit] = number(value, scale)
    return values if "W" in values else {}


class TasmotaPlug:
    def __init__(self, driver: "Tasmota", status: Callable[[], object]) -> None:
        self._driver, self._status = driver, status
        units = decode(status(), driver.channel)
        if not units:
            raise ConfigError(
                "the plug reports no power",
                "check `channel`, and that its Tasmota template names the metering chip",
            )
        self.channels = [wall_channel(driver.node, unit, driver.period_s) for unit in units]
        self.info = {"channel": driver.channel or 0}

    def read(self) -> list[Reading]:
        values = decode(self._status(), self._driver.channel)
        notes = polarity(self._driver.node, [values.get("W")])
        return [Reading([values.get(channel.unit) for channel in self.channels], notes=notes)]


class Tasmota(PlugDriver, frozen=True, kw_only=True):
    @contextmanager
    def open(self) -> Iterator[TasmotaPlug]:
        login = self.password_env and {"user": self.user, "password": secret(self.password_env)}
        # With `SetOption128 0`, the plug answers only requests that come from its own pages.
        headers = {"Referer": f"{web.origin(self.host, self.port)}/"}
        with self.connect() as server:

            def status() -> object:
                reply = server.request(
                    "GET", "/cm?cmnd=Status%2010", headers=headers, private_query=login or None
                )
                # Before version 8.2.3 a refusal came with status 200.
                if reply.status == 401 or b"Need user=" in reply.body:
                    raise ConfigError("the plug refuses the login", "check `password_env`")
                return reply.json()

            yield TasmotaPlug(self, status)
