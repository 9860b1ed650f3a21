"""A BMC with DCMI power and a few sensors. pyghmi's server does the login and the encryption."""

import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypedDict
from unittest.mock import patch

from pyghmi.ipmi.private.serversession import IpmiServer
from pyghmi.ipmi.private.session import Session

from harness.sim.device import UdpDevice
from harness.sim.world import MachineState

RMCP_PLUS, OPEN_SESSION, RAKP1 = 6, 0x10, 0x12
UNSUPPORTED, NOT_PRESENT = 0xC1, 0xCB
MAX_SESSIONS = 16


class _Request(TypedDict):
    netfn: int
    command: int
    data: bytearray


class EmulatedSensor(NamedTuple):
    name: str
    entity: int
    kind: int
    unit: int
    step: int
    value: Callable[[MachineState, float], float]

    def record(self, number: int) -> bytes:
        body = bytearray(43)
        body[:9] = 0x20, 0, number, self.entity, 1, 0x67, 0x40, self.kind, 1
        body[16], body[19], body[29], body[42] = self.unit, self.step, 0xFF, 0xC0 | len(self.name)
        return (
            struct.pack("<HBBB", number, 0x51, 1, 43 + len(self.name)) + body + self.name.encode()
        )


SENSORS = (
    EmulatedSensor("CPU Temp", 3, 1, 1, 1, lambda state, _: state.cpu_temp_c),
    EmulatedSensor("Inlet Temp", 7, 1, 1, 1, lambda state, _: state.inlet_temp_c),
    EmulatedSensor("Fan1", 29, 4, 18, 100, lambda state, _: 60 * state.cpu_temp_c),
    EmulatedSensor("Pwr Consumption", 7, 3, 6, 2, lambda _, watts: watts),
)


class BmcEmulator(UdpDevice):
    LAG_S, WINDOW_S = 0.6, 1.0
    FAULTS = (*UdpDevice.FAULTS, "inactive", "login_hang")

    def restart(self) -> None:
        self._sessions: dict[tuple[str, int], Session] = {}

    def plug(self) -> dict[str, object]:
        keys = super().plug()
        # Left to itself, pyghmi would read the socket from a thread that stalls at random.
        with patch.object(Session, "_assignsocket", return_value=self.socket):
            self._server = IpmiServer(
                {self.spec.table["user"]: self.secret}, keys["port"], address=keys["host"]
            )
        self._server.handle_raw_request = self._handle
        self._server.additionaldevices, self._server.deviceid = 0b11, 0x20  # sensors and records
        return keys

    def receive(self, data: bytes, client: tuple[str, int]) -> None:
        if len(data) < 22 or (self.fault == "login_hang" and data[4:6] == bytes((6, RAKP1))):
            return
        session = self._sessions.get(client)
        in_session = data[4] == RMCP_PLUS and data[5] not in (0, OPEN_SESSION)
        with suppress(LookupError, ValueError, AttributeError, struct.error):  # malformed
            if in_session and session:
                session._handle_ipmi_packet(bytearray(data), client)
            elif not in_session:
                self._server.sessionless_data(data, client)
        if opened := Session.bmc_handlers.pop(client, {}).get(self._server.port):
            self._sessions.pop(client, None)
            self._sessions[client] = opened
            if len(self._sessions) > MAX_SESSIONS:
                del self._sessions[next(iter(self._sessions))]

    def _handle(self, request: _Request, session: Session) -> None:
        if (request["netfn"], request["command"]) == (0x06, 0x01):
            self._server.send_device_id(session)
            return
        reply = self._answer((request["netfn"], request["command"]), bytes(request["data"]))
        if isinstance(reply, int):
            session.send_ipmi_response(code=reply)
        else:
            session.send_ipmi_response(data=reply)

    def _answer(self, command: tuple[int, int], data: bytes) -> bytes | int:
        now_s = time.monotonic()
        if command == (0x2C, 0x02) and self.behaviour.dcmi:
            if self.fault == "inactive":
                return b"\xdc" + bytes(17)
            watts = [min(round(self.wall_w(self.node, now_s)), 0xFFFF)] * 4
            window_ms = round(self.window_s * 1000)
            return struct.pack("<B4HIIB", 0xDC, *watts, int(time.time()), window_ms, 0x40)
        if command == (0x04, 0x2D):
            if not 1 <= data[0] <= len(SENSORS):
                return NOT_PRESENT
            sensor, state = SENSORS[data[0] - 1], self.world.machines[self.node].at(now_s)
            value = sensor.value(state, self.wall_w(self.node, now_s))
            return bytes((min(round(value / sensor.step), 0xFF), 0xC0, 0xC0))
        if command == (0x0A, 0x20):
            return struct.pack("<BHHIIB", 0x51, len(SENSORS), 0, 1, 1, 0b10)
        if command == (0x0A, 0x22):
            return b"\1\0"
        if command == (0x0A, 0x23):
            _, number, offset, size = struct.unpack("<HHBB", data)
            if (number := number or 1) > len(SENSORS):
                return NOT_PRESENT
            following = number + 1 if number < len(SENSORS) else 0xFFFF
            record = SENSORS[number - 1].record(number)
            return struct.pack("<H", following) + record[offset : offset + size]
        return UNSUPPORTED
