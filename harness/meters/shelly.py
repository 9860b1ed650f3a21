"""Shelly plugs and meters: the first generation's HTTP API, and the later ones' RPC."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.core.errors import ConfigError
from harness.core.notes import Note
from harness.meters.driver import Reading, secret
from harness.meters.network import J_PER_WH, dig, number, polarity, wall_channel
from harness.meters.plug import PlugDriver

J_PER_WATT_MINUTE = 60.0


def decode(status: object, channel: int | None) -> dict[str, float | None]:
    """Return by unit what this channel meters; nothing if it has no meter."""
    if isinstance(phases := dig(status, "em:0"), dict):
        return _three_phase(phases, channel)
    channel = channel or 0
    if isinstance(meter := dig(status, "emeters", channel), dict):
        fields = {"W": "power", "V": "voltage", "A": "current"}
        values = {unit: number(meter[key]) for unit, key in fields.items() if key in meter}
        return values if meter.get("is_valid", True) else dict.fromkeys(values)
    if isinstance(meter := dig(status, "meters", channel), dict) and "total" in meter:
        # A relay without a meter has no total, and reports a constant that its user typed in.
        counting = meter.get("timestamp") != 0  # energy stands still until NTP has answered
        energy = number(meter["total"], J_PER_WATT_MINUTE) if counting else None
        values = {"W": number(meter.get("power")), "J": energy}
        return values if meter.get("is_valid", True) else dict.fromkeys(values)
    for kind, field in (("switch", "apower"), ("pm1", "apower"), ("em1", "act_power")):
        if isinstance(meter := dig(status, f"{kind}:{channel}"), dict) and field in meter:
            fields = {"W": field, "V": "voltage", "A": "current"}
            values = {unit: number(meter[key]) for unit, key in fields.items() if key in meter}
            if "aenergy" in meter:
                values["J"] = number(dig(meter, "aenergy", "total"), J_PER_WH)
            return values
    return {}


def _three_phase(meter: dict[str, object], channel: int | None) -> dict[str, float | None]:
    """Return one phase's figures, or without a channel the power of all three."""
    if channel is None:
        return {"W": number(meter.get("total_act_power"))}
    phase = "abc"[channel : channel + 1]
    fields = {"W": f"{phase}_act_power", "V": f"{phase}_voltage", "A": f"{phase}_current"}
    return {unit: number(meter[key]) for unit, key in fields.items() if key in meter}


class ShellyPlug:
    def __init__(
        self, driver: "Shelly", status: Callable[[], object], info: dict[str, object]
    ) -> None:
        self._driver, self._status, self.info = driver, status, info
        self._channel = driver.channel
        units = decode(status(), self._channel)
        if not units:
            raise ConfigError(
                f"this Shelly has no power meter on channel {self._channel or 0}",
                "check `channel`, which counts from 0",
            )
        self.channels = [wall_channel(driver.node, unit, driver.period_s) for unit in units]
        self._uptime_s = self._energy_j = 0.0

    def read(self) -> list[Reading]:
        status, node = self._status(), self._driver.node
        values = decode(status, self._channel)
        notes = polarity(node, [values.get("W")])
        uptime_s = number(dig(status, "uptime")) or number(dig(status, "sys", "uptime")) or 0
        energy_j = values.get("J") or 0
        if uptime_s < self._uptime_s:
            # A fall marks the interval as unknown. Without one, the counter hides what it lost.
            fell = energy_j < self._energy_j
            notes.append(Note("plug_restarted", level="warning" if fell else "suspect", node=node))
        self._uptime_s, self._energy_j = uptime_s, energy_j
        return [Reading([values.get(channel.unit) for channel in self.channels], notes=notes)]


class Shelly(PlugDriver, frozen=True, kw_only=True):
    @contextmanager
    def open(self) -> Iterator[ShellyPlug]:
        with self.connect() as server:
            device = server.request("GET", "/shelly").json()
            generation = int(number(dig(device, "gen")) or 1)
            if self.password_env:
                server.login(self.user, secret(self.password_env), digest=generation > 1)

            def status() -> object:
                reply = server.request(
                    "GET", "/rpc/Shelly.GetStatus" if generation > 1 else "/status"
                )
                if reply.status == 401:
                    raise ConfigError("the Shelly refuses the login", "check `password_env`")
                return reply.json()

            info = {
                "generation": generation,
                "model": dig(device, "model") or dig(device, "type"),
                "firmware": dig(device, "fw_id") or dig(device, "fw"),
            }
            yield ShellyPlug(self, status, info)
