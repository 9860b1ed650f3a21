"""A metered PDU that answers SNMP v2c, in whichever profile its entry in the lab file names."""

import time

import msgspec
from pyasn1.codec.ber import decoder, encoder
from pyasn1.error import PyAsn1Error
from pysnmp.proto.api import v2c

from harness.meters.snmp import PROFILES, TRUE, Snmp, SnmpColumn
from harness.sim.device import UdpDevice
from harness.sim.wattsup import MAINS_V, POWER_FACTOR

DIGITS = 3


class PduEmulator(UdpDevice):
    LAG_S, WINDOW_S = 0.0, 1.0

    def restart(self) -> None:
        config = msgspec.convert(self.spec.table, Snmp)
        if self.behaviour.window_s is None:
            self.window_s = config.window_s or self.WINDOW_S
        volts, factor = config.voltage_v or MAINS_V, config.power_factor or POWER_FACTOR
        columns: dict[str, SnmpColumn] = (
            {config.oid_unit: SnmpColumn(config.oid.lstrip("."), config.scale)}
            if config.oid
            else PROFILES[config.profile].columns
        )
        self._constants: dict[str, int] = {}
        self._cells: dict[str, tuple[str, float]] = {}
        for named, rows in config.parts().items():
            node = self.behaviour.outlets.get(named, self.behaviour.node or named)
            for row in rows:
                for unit, column in columns.items():
                    oid = column.cell(column.oid, row)
                    steps = (10**DIGITS if column.digits_oid else 1) / column.scale
                    self._constants[column.cell(column.digits_oid, row)] = DIGITS
                    self._constants[column.cell(column.available_oid, row)] = TRUE
                    if unit == "V":
                        self._constants[oid] = round(volts * steps)
                    elif per_watt := {"W": 1, "A": 1 / (volts * factor)}.get(unit):
                        self._cells[oid] = node, per_watt * steps / len(rows)

    def receive(self, data: bytes, client: tuple[str, int]) -> None:
        try:
            message, _ = decoder.decode(data, asn1Spec=v2c.Message())
        except PyAsn1Error:
            return
        if bytes(v2c.apiMessage.get_community(message)) != self.secret.encode():
            return
        now_s, response = time.monotonic(), v2c.apiMessage.get_response(message)
        asked = v2c.apiPDU.get_varbinds(v2c.apiMessage.get_pdu(message))
        answers = [(oid, self._value(str(oid), now_s)) for oid, _ in asked]
        v2c.apiPDU.set_varbinds(v2c.apiMessage.get_pdu(response), answers)
        self.socket.sendto(encoder.encode(response), client)

    def _value(self, oid: str, now_s: float) -> object:
        if oid in self._cells:
            node, steps_per_watt = self._cells[oid]
            return v2c.Integer(min(round(self.wall_w(node, now_s) * steps_per_watt), 2**31 - 1))
        if oid in self._constants:
            return v2c.Integer(self._constants[oid])
        return v2c.NoSuchInstance("")
