"""Metered PDUs over SNMP. OIDs and units are from the makers' MIBs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import msgspec

from harness.core.channel import Channel
from harness.core.errors import ConfigError, LabError, suggest
from harness.core.lab import Positive
from harness.core.notes import Note
from harness.meters.driver import Driver, Reading, secret
from harness.meters.network import (
    J_PER_WH,
    Host,
    Index,
    Period,
    Port,
    Timeout,
    number,
    total,
    wall_channel,
)

SYS_OBJECT_ID = "1.3.6.1.2.1.1.2.0"
TRUE = 1  # TruthValue

_ARC = "(0|[1-9][0-9]{0,8})"
Oid = Annotated[
    str,
    msgspec.Meta(
        pattern=rf"^\.?1\.3(\.{_ARC}){{2,100}}\Z",
        description='an OID in numbers, such as "1.3.6.1.4.1.318"',
    ),
]
Outlet = (
    Index
    | Annotated[
        str,
        msgspec.Meta(
            pattern=rf"^{_ARC}(\.{_ARC}){{0,20}}\Z", description='numbers with dots, such as "1.3"'
        ),
    ]
)
GetValues = Callable[[Sequence[str]], Mapping[str, int | str]]


class SnmpColumn(NamedTuple):
    """One quantity in a table. A cell's OID is `oid`, the row, then `suffix`."""

    oid: str
    scale: float
    suffix: str = ""
    digits_oid: str = ""
    """The column that gives the value's decimal places."""
    available_oid: str = ""

    def cell(self, table: str, row: str) -> str:
        return table and ".".join(filter(None, (table, row, self.suffix)))


class PduProfile(NamedTuple):
    columns: dict[str, SnmpColumn]
    """By unit."""
    first_unit: str = ""
    """The indices before the outlet's number, for the first PDU of a chain."""


def _raritan(sensor: int, scale: float = 1) -> SnmpColumn:
    mib = "1.3.6.1.4.1.13742.6"
    return SnmpColumn(
        f"{mib}.5.4.3.1.4", scale, str(sensor), f"{mib}.3.5.4.1.7", f"{mib}.5.4.3.1.2"
    )


def _table(root: str, **columns: tuple[str, float]) -> dict[str, SnmpColumn]:
    return {
        u: SnmpColumn(f"1.3.6.1.4.1.{root}.{arc}", scale) for u, (arc, scale) in columns.items()
    }


PROFILES = {
    "apc": PduProfile(_table("318.1.1.26.9.4.3.1", W=("7", 1), A=("6", 0.1), J=("11", 360_000))),
    "apc-total": PduProfile(_table("318.1.1.26.4.3.1", W=("5", 10), J=("9", 360_000))),
    "apc-bank": PduProfile(_table("318.1.1.12.2.3.1.1", A=("2", 0.1))),
    "raritan": PduProfile(
        {"W": _raritan(5), "A": _raritan(1), "V": _raritan(4), "J": _raritan(8, J_PER_WH)}, "1."
    ),
    "eaton": PduProfile(
        _table("534.6.6.7.6", W=("5.1.3", 1), A=("4.1.3", 0.001), V=("3.1.2", 0.001)), "0."
    ),
    "sentry3": PduProfile(
        _table("1718.3.2.3.1", W=("14", 1), A=("7", 0.01), V=("13", 0.1), J=("18", J_PER_WH)),
        "1.1.",
    ),
    "sentry4": PduProfile(
        _table("1718.4.1.8.3.1", W=("7", 1), A=("3", 0.01), V=("6", 0.1), J=("14", J_PER_WH)),
        "1.1.",
    ),
}


class MibCell(NamedTuple):
    oid: str
    scale: float
    available_oid: str

    def decode(self, reply: Mapping[str, int | str]) -> float | None:
        if self.available_oid and reply.get(self.available_oid) != TRUE:
            return None
        value = number(reply.get(self.oid), self.scale)
        return None if value is None or value < 0 else value  # -1 stands for "not available"


@dataclass(frozen=True)
class Pdu:
    get: GetValues
    channels: list[Channel]
    cells: list[list[MibCell]]
    """For each channel, the outlets to add."""
    info: dict[str, object]

    def read(self) -> list[Reading]:
        oids = (oid for cells in self.cells for c in cells for oid in (c.oid, c.available_oid))
        reply = self.get(list(dict.fromkeys(filter(None, oids))))
        values = [total(cell.decode(reply) for cell in cells) for cells in self.cells]
        notes = [
            Note("outlet_has_no_reading", node=channel.node)
            for channel, value in zip(self.channels, values, strict=True)
            if value is None and channel.unit == "W"
        ]
        return [Reading(values, notes=notes)]


class Snmp(Driver, frozen=True, kw_only=True):
    host: Host
    port: Port = 161
    profile: str
    outlets: dict[str, Outlet | Annotated[list[Outlet], msgspec.Meta(min_length=1)]] = {}
    community_env: str | None = None
    user: (
        Annotated[
            str, msgspec.Meta(pattern=r"^[ -~]{1,32}\Z", description="up to 32 ASCII characters")
        ]
        | None
    ) = None
    auth_env: str | None = None
    auth_protocol: Literal["md5", "sha", "sha224", "sha256", "sha384", "sha512"] = "sha"
    priv_env: str | None = None
    priv_protocol: Literal["des", "aes", "aes192", "aes256"] = "aes"
    voltage_v: Positive | None = None
    power_factor: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    oid: Oid | None = None
    oid_unit: Literal["W", "A"] = "W"
    scale: Positive = 1
    period_s: Period = 1
    window_s: Period | None = None
    timeout_s: Timeout = 2

    def __post_init__(self) -> None:
        known = [*PROFILES, "custom"]
        if self.profile not in known:
            raise ConfigError(f"unknown profile {self.profile!r}", suggest(self.profile, known))
        if self.profile == "custom" and not self.oid:
            raise ConfigError('profile "custom" needs the key `oid`')
        if self.profile != "custom" and (self.oid or self.scale != 1 or self.oid_unit != "W"):
            raise ConfigError('`oid`, `oid_unit` and `scale` belong to profile "custom" only')
        if not self.outlets and not self.oid:
            raise ConfigError("add the key `outlets`, such as outlets = { n1 = 3, n2 = [4, 5] }")
        if bool(self.community_env) == bool(self.user):
            raise ConfigError("give either `community_env` (v2c) or `user` (v3)")
        if (self.auth_env and not self.user) or (self.priv_env and not self.auth_env):
            raise ConfigError("`auth_env` needs `user`, and `priv_env` needs `auth_env`")
        if (self.voltage_v is None) != (self.power_factor is None):
            raise ConfigError("watts from amperes need both `voltage_v` and `power_factor`")
        if self._measured not in self._table.columns:
            keys = "`voltage_v` and `power_factor`"
            if self.voltage_v:
                raise ConfigError("this profile gives no current", f"remove {keys}")
            raise ConfigError("this profile gives only current", f"state {keys}")
        for row, count in Counter(r for rows in self.parts().values() for r in rows).items():
            if count > 1:
                raise ConfigError(
                    f"outlet {row} is in `outlets` {count} times", "it feeds one node"
                )

    @property
    def _measured(self) -> str:
        return "A" if self.voltage_v else "W"

    @property
    def _table(self) -> PduProfile:
        if self.oid:
            return PduProfile({self.oid_unit: SnmpColumn(self.oid.lstrip("."), self.scale)})
        return PROFILES[self.profile]

    def parts(self) -> dict[str, list[str]]:
        """Return the table rows that feed each node."""
        first = self._table.first_unit
        listed = {n: o if isinstance(o, list) else [o] for n, o in self.outlets.items()}
        return {
            node: [str(outlet) if "." in str(outlet) else f"{first}{outlet}" for outlet in outlets]
            for node, outlets in listed.items()
        } or {self.node: [""]}

    def nodes(self) -> list[str]:
        return list(self.parts())

    def poll_s(self) -> float:
        return self.period_s

    @contextmanager
    def open(self) -> Iterator[Pdu]:
        from harness.meters import snmpclient  # pysnmp is slow to import

        if self.community_env:
            login = snmpclient.community(secret(self.community_env))
        else:
            auth, priv = (secret(name) if name else None for name in (self.auth_env, self.priv_env))
            login = snmpclient.user(
                str(self.user), auth, self.auth_protocol, priv, self.priv_protocol
            )
        with snmpclient.connect(self.host, self.port, login, self.timeout_s) as client:
            yield self.survey(client.get)

    def survey(self, get: GetValues) -> Pdu:
        """Ask once for all that the profile knows, and keep what this PDU has."""
        columns, parts = self._table.columns, self.parts()
        oids = [
            column.cell(table, row)
            for column in columns.values()
            for table in filter(None, (column.oid, column.digits_oid, column.available_oid))
            for rows in parts.values()
            for row in rows
        ]
        reply = get([SYS_OBJECT_ID, *oids])
        watts: list[tuple[Channel, list[MibCell]]] = []
        others: list[tuple[Channel, list[MibCell]]] = []
        for node, rows in parts.items():
            cells = self._cells(columns[self._measured], rows, reply)
            if cells is None:
                column = columns[self._measured]
                raise ConfigError(
                    f"the PDU lacks {' or '.join(column.cell(column.oid, r) for r in rows)}, for "
                    f"node {node}",
                    "check `profile` and `outlets`. If its outlets measure only "
                    "current, state `voltage_v` and `power_factor`",
                )
            gain = (self.voltage_v or 1) * (self.power_factor or 1)
            watts.append(
                self._declare(node, "W", [c._replace(scale=c.scale * gain) for c in cells])
            )
            for unit, column in columns.items():
                if unit == "W" or (unit == "V" and len(rows) > 1):
                    continue
                cells = self._cells(column, rows, reply)
                if cells and (unit == self._measured or _any_reading(cells, reply)):
                    others.append(self._declare(node, unit, cells))
        if not any(_any_reading(cells, reply) for _, cells in watts):
            raise LabError(
                "the PDU marks every outlet's reading as not available",
                "if it measures only "
                'current, state `voltage_v` and `power_factor` (on APC, with profile "apc-bank")',
            )
        info: dict[str, object] = {"profile": self.profile, "outlets": parts}
        info["sys_object_id"] = reply.get(SYS_OBJECT_ID)
        if self.voltage_v:
            info |= {"voltage_v": self.voltage_v, "power_factor": self.power_factor}
        declared = watts + others  # watts first, so that they share the first request
        return Pdu(get, [c for c, _ in declared], [cells for _, cells in declared], info)

    @staticmethod
    def _cells(
        column: SnmpColumn, rows: list[str], reply: Mapping[str, int | str]
    ) -> list[MibCell] | None:
        cells = []
        for row in rows:
            oid = column.cell(column.oid, row)
            digits = reply.get(column.cell(column.digits_oid, row)) if column.digits_oid else 0
            if oid not in reply or not isinstance(digits, int) or not 0 <= digits <= 9:
                return None
            cells.append(
                MibCell(oid, column.scale / 10**digits, column.cell(column.available_oid, row))
            )
        return cells

    def _declare(self, node: str, unit: str, cells: list[MibCell]) -> tuple[Channel, list[MibCell]]:
        step = round(max(cell.scale for cell in cells), 9)
        meaning = ""
        if unit == "W" and self.voltage_v:
            meaning = (
                f"Measured current times a stated {self.voltage_v:g} V "
                f"and power factor of {self.power_factor:g}"
            )
        kind = "mean" if self.window_s else "instant"
        channel = wall_channel(
            node, unit, self.period_s, kind=kind, window_s=self.window_s, step=step, meaning=meaning
        )
        return channel, cells


def _any_reading(cells: list[MibCell], reply: Mapping[str, int | str]) -> bool:
    return any(cell.decode(reply) is not None for cell in cells)
