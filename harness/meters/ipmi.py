"""A BMC over IPMI 2.0: whole-node power from DCMI or a sensor, temperatures and fans."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from typing import Annotated, ClassVar, Literal, Protocol

import msgspec
from msgspec.structs import replace

from harness.core.channel import Channel
from harness.core.errors import ConfigError, TransientError, suggest
from harness.core.notes import Note
from harness.meters.bmc import power_channel
from harness.meters.driver import Driver, Reading, secret
from harness.meters.ipmi_sensors import BUSY, IpmiSensor, Repository, declare, parse, slug
from harness.meters.network import Host, Port

GET_POWER_READING = (0x2C, 0x02, b"\xdc\x01\0\0")
GET_SENSOR_READING = (0x04, 0x2D)
GET_DEVICE_ID = (0x06, 0x01, b"")
GET_REPOSITORY_INFO = (0x0A, 0x20, b"")
NO_PRIVILEGE = 0xD4
READ_FAILED = 0xFF  # from OpenBMC, this tells of one read and not of the next
USUAL_SENSORS = ("cpu_temp_c", "cpu[0-9]_temp_c", "inlet_temp_c", "*_rpm", "*_pct")
# Names under which makers report the whole node.
WHOLE_NODE_SENSORS = (
    *("pwr_consumption", "system_level", "power_meter", "pw_consumption"),
    *("sys_power", "system_power", "total_power"),
)


class Bmc(Protocol):
    def ask(self, netfn: int, command: int, data: Sequence[int], lun: int = 0) -> tuple[int, bytes]:
        """Return the completion code and the data of the reply."""


class Ipmi(Driver, frozen=True, kw_only=True):
    host: Host
    port: Port = 623
    user: Annotated[str, msgspec.Meta(max_length=16)]
    password_env: str
    kg_env: str | None = None
    privilege: Literal["user", "operator", "administrator"] = "user"
    period_s: Annotated[float, msgspec.Meta(ge=0.05, le=3600)] = 1.0
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=30)] = 3.0
    power: str | Annotated[list[str], msgspec.Meta(min_length=1)] = "auto"
    """What `bmc_w` is: auto, dcmi, none, a sensor, or several sensors to add up."""
    sensors: list[str] | None = None
    """Other sensors, by the BMC's name or the channel's, with wildcards."""

    isolated: ClassVar[bool] = True

    def poll_s(self) -> float:
        return self.period_s

    @contextmanager
    def open(self) -> Iterator["IpmiConnection"]:
        from harness.meters.ipmi_session import IpmiSession

        secrets = secret(self.password_env), secret(self.kg_env) if self.kg_env else None
        session = IpmiSession(
            self.host, self.port, self.user, secrets, self.privilege, self.timeout_s
        )
        with closing(session):
            yield IpmiConnection(self, session)


def decode_dcmi(code: int, reply: bytes, *, even_inactive: bool = False) -> float | Note:
    """Return the present watts of a Get Power Reading reply (DCMI 1.5, 6.6.1), or why not.

    Its average field is never used: that can cover two weeks. `even_inactive` is for OpenBMC before
    July 2023, which sends good watts with the active bit clear.
    """
    if code == NO_PRIVILEGE:
        return Note("dcmi_needs_privilege")
    if code == READ_FAILED:
        return Note("dcmi_read_failed")
    if code:
        return Note("dcmi_unsupported", {"completion_code": code})
    if len(reply) < 18 or reply[0] != 0xDC:
        return Note("dcmi_malformed")
    watts = int.from_bytes(reply[1:3], "little")
    if not reply[17] & 0x40 and not (watts and even_inactive):
        return Note("dcmi_inactive_with_watts") if watts else Note("dcmi_inactive")
    if watts in (0, 0xFFFF):
        return Note("dcmi_no_measurement", {"watts": watts})
    return float(watts)


_listed: dict[tuple[str, str, int], tuple[bytes, list[bytes]]] = {}


def _records(config: Ipmi, bmc: Bmc) -> list[bytes]:
    """List the sensor records. That can take a minute, so an unchanged list is remembered."""
    key = config.name, config.host, config.port
    code, version = bmc.ask(*GET_REPOSITORY_INFO)
    if code or key not in _listed or _listed[key][0] != version:
        _listed[key] = version, list(Repository(bmc.ask).records())
    return _listed[key][1]


def _matching(pattern: str, sensors: dict[str, IpmiSensor]) -> list[str]:
    return [
        name
        for name, sensor in sensors.items()
        if pattern == sensor.label
        or any(fnmatchcase(text, pattern.lower()) for text in (name, sensor.label.lower()))
    ]


def _require(pattern: str, sensors: dict[str, IpmiSensor], kind: str) -> list[str]:
    if not (found := _matching(pattern, sensors)):
        labels = {sensor.label for sensor in sensors.values()}
        raise ConfigError(f"the BMC has no {kind} {pattern!r}", suggest(pattern, labels))
    return found


class IpmiConnection:
    def __init__(self, config: Ipmi, bmc: Bmc) -> None:
        self._bmc, self._even_inactive = bmc, config.power == "dcmi"
        self._standing_notes: list[Note] = []
        self.info: dict[str, object] = self._device()
        listed = config.sensors != [] or config.power != "dcmi"
        records = _records(config, bmc) if listed else []
        found = declare(list(filter(None, map(parse, records))), config.node, config.period_s)
        channels = {channel.name: channel for channel in found}
        sensors = {channel.name: sensor for channel, sensor in found.items()}
        watts = {name: sensor for name, sensor in sensors.items() if sensor.unit == "W"}
        self._dcmi, self._supplies = self._choose_power(config.power, watts)
        if config.sensors is None:
            names = [name for pattern in USUAL_SENSORS for name in _matching(pattern, sensors)]
        else:
            names = [n for pattern in config.sensors for n in _require(pattern, sensors, "sensor")]
        self._sensors = {name: sensors[name] for name in names}
        self.channels = self._power_channels(config) + [channels[name] for name in self._sensors]
        if not self.channels:
            raise ConfigError(
                "the BMC offers no whole-node power, and none of the usual temperatures",
                f"name its sensors in `sensors` or `power`: {suggest('', sensors)}",
            )
        self.info["watt_sensors"] = [sensor.label for sensor in watts.values()]

    def read(self) -> list[Reading]:
        notes = list(self._standing_notes)
        values: list[float | None] = []
        start_ns = time.monotonic_ns()
        if self._dcmi:
            watts = decode_dcmi(
                *self._bmc.ask(*GET_POWER_READING), even_inactive=self._even_inactive
            )
            if isinstance(watts, Note):
                values.append(None)
                notes.append(watts)
            else:
                values.append(watts)
        elif self._supplies:
            parts = [self._read(sensor) for sensor in self._supplies]
            values.append(None if None in parts else sum(filter(None, parts)) or None)
        # The stamp is that of the power, however long the other sensors take.
        stamp_ns = (start_ns + time.monotonic_ns()) // 2 if values else None
        values += map(self._read, self._sensors.values())
        return [Reading(values, stamp_ns, notes)]

    def _read(self, sensor: IpmiSensor) -> float | None:
        code, reply = self._bmc.ask(*GET_SENSOR_READING, [sensor.number], sensor.lun)
        return None if code else sensor.decode(reply)

    def _device(self) -> dict[str, object]:
        code, reply = self._bmc.ask(*GET_DEVICE_ID)
        if code or len(reply) < 11:
            return {}
        return {
            "manufacturer_id": int.from_bytes(reply[6:9], "little"),
            "product_id": int.from_bytes(reply[9:11], "little"),
            "firmware": f"{reply[2] & 0x7F}.{reply[3]:02x}",
        }

    def _choose_power(
        self, power: str | list[str], watts: dict[str, IpmiSensor]
    ) -> tuple[bool, list[IpmiSensor]]:
        """Return whether `bmc_w` comes from DCMI, or else the sensors that add up to it."""
        if power == "none":
            return False, []
        if power not in ("auto", "dcmi"):
            if isinstance(power, str) and len(found := _require(power, watts, "watt sensor")) > 1:
                raise ConfigError(
                    f"several sensors match power = {power!r}",
                    f'set power = "{found[0]}" for one, or power = {found} for their sum',
                )
            patterns = [power] if isinstance(power, str) else power
            names = {n for pattern in patterns for n in _require(pattern, watts, "watt sensor")}
            return False, [watts[name] for name in sorted(names)]
        code, reply = self._bmc.ask(*GET_POWER_READING)
        if code == READ_FAILED:
            code, reply = self._bmc.ask(*GET_POWER_READING)
        if code in BUSY:
            raise TransientError(f"the BMC is busy (completion code {code:02X})", "try again")
        reason = decode_dcmi(code, reply)
        if not isinstance(reason, Note):
            return True, []
        whole = [sensor for sensor in watts.values() if slug(sensor.label) in WHOLE_NODE_SENSORS]
        if power == "auto" and len(whole) == 1:
            return False, whole
        if code in (0, READ_FAILED):
            return True, []  # if idle now, it may start measuring when the node is switched on
        labels = ", ".join(repr(sensor.label) for sensor in watts.values())
        if watts:
            note = Note("bmc_power_not_chosen", {"reason": reason, "sensors": labels})
        else:
            note = Note("bmc_has_no_watt_sensor", {"reason": reason})
        if power == "dcmi":
            raise ConfigError(note.problem, note.remedy)
        self.info["power"] = "unsupported"
        self._standing_notes.append(note)
        return False, []

    def _power_channels(self, config: Ipmi) -> list[Channel]:
        if not self._dcmi and not self._supplies:
            return []
        source = self.info["power"] = " + ".join(s.label for s in self._supplies) or "DCMI"
        step = max((sensor.step or 0 for sensor in self._supplies), default=1.0) or None
        return [replace(power_channel(config.node, config.period_s, source), step=step)]
