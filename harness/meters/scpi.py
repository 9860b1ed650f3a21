"""Bench power meters that speak SCPI, over a serial port, a TCP socket, VXI-11 or USBTMC."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, NamedTuple

import msgspec

from harness.core.errors import ConfigError, TransientError, suggest
from harness.core.notes import Note
from harness.meters import lines, visa
from harness.meters.driver import Driver, Reading
from harness.meters.network import (
    NUMBER,
    Host,
    Period,
    Port,
    Timeout,
    number,
    over_range,
    polarity,
    wall_channel,
)
from harness.meters.serialport import open_port

FIELD = re.compile(rf"(?:[A-Za-z:][A-Za-z0-9:]* +)?({NUMBER}|[+-]?NAN|[+-]?INF)")
# Stand-ins for a value: any of 1e9 or more is missing, and these mean over-range.
OVER = (9.9e37, 999.99e9, float("inf"))
RANGE_KEYS = ("current_range_a", "current_auto", "voltage_range_v", "voltage_auto")
SWITCH = {"1": True, "ON": True, "AUTO": True, "0": False, "OFF": False, "MANUAL": False}


class ScpiProfile(NamedTuple):
    """A meter's commands. `{period}` is in seconds and `{n}` is the measuring element."""

    setup: tuple[str, ...]
    query: tuple[str, ...]
    """Asks for volts, amperes and watts. Without one, the meter sends them by itself."""
    ranges: tuple[str, ...]
    """Queries for `RANGE_KEYS`."""
    period_s: float = 0.5
    periods_s: tuple[float, ...] = ()
    """The only periods that it takes. It would round another without saying so."""
    paced: bool = False
    """Whether the meter gives each of its updates once, as the mean since the one before."""
    hush: tuple[str, ...] = ()
    """Stops a stream that an earlier client left running."""
    start: tuple[str, ...] = ()
    finish: tuple[str, ...] = ()
    end: bytes = b"\n"
    port: int | None = None
    baud: int = 9600
    rtscts: bool = False
    more_fields: bool = False
    """Whether items chosen on the panel may follow ours."""


_ITEMS = (":NUM:NORM:NUM 3", ":NUM:NORM:ITEM1 U", ":NUM:NORM:ITEM2 I", ":NUM:NORM:ITEM3 P")
_UPDATES = (":SAMP:RATE {period}", ":STAT:FILT1 FALL")
_UPDATE_PERIODS_S = (0.1, 0.25, 0.5, 1, 2, 5)
_NEXT_UPDATE = (":STAT:EESR?", ":COMM:WAIT 1")


def _ranges(root: str) -> tuple[str, ...]:
    return tuple(f"{root}:{what}:{how}?" for what in ("CURR", "VOLT") for how in ("RANG", "AUTO"))


PROFILES = {
    "wt310": ScpiProfile(
        setup=("*CLS", ":COMM:HEAD OFF", ":NUM:FORM ASCII", *_ITEMS, *_UPDATES),
        query=(*_NEXT_UPDATE, ":NUM:NORM:VAL?"),
        ranges=_ranges(":INP"),
        periods_s=_UPDATE_PERIODS_S,
        paced=True,
    ),
    "wt210": ScpiProfile(
        setup=(
            *("*CLS", ":COMM:HEAD OFF", ":COMM:REM ON"),
            *(":MEAS:ITEM:V ON", ":MEAS:ITEM:A ON", ":MEAS:ITEM:W ON", *_UPDATES),
        ),
        query=(*_NEXT_UPDATE, ":MEAS:VAL?"),
        ranges=_ranges(":CONF"),
        periods_s=_UPDATE_PERIODS_S,
        paced=True,
        finish=(":COMM:REM OFF",),
        more_fields=True,
    ),
    "gpm8213": ScpiProfile(
        setup=(":NUMERIC:NORMAL:NUMBER 3", *_ITEMS[1:]),
        query=(":NUMERIC:NORMAL:VALUE?",),
        ranges=_ranges(":INP"),
        period_s=0.25,
        end=b"\r\n",
    ),
    "pw3335": ScpiProfile(
        setup=(), query=(":MEAS? U,I,P",), ranges=_ranges(""), period_s=0.2, port=3300
    ),
    "lmg95": ScpiProfile(
        hush=("cont off",),
        setup=("syst:lang short", "cycl {period}", "actn;utrms?;itrms?;p?"),
        ranges=("irng?", "iam?", "urng?", "uam?"),
        start=("cont on",),
        query=(),
        finish=("cont off", "lang scpi", "gtl"),
        paced=True,
        end=b"\r\n",
        baud=115200,
        rtscts=True,
    ),
    "lmg670": ScpiProfile(
        hush=("cont off",),
        setup=("*zlang short", "cycl {period}", "actn;utrms{n}?;itrms{n}?;p{n}?"),
        ranges=("irng{n}?", "iauto{n}?", "urng{n}?", "uauto{n}?"),
        start=("cont on",),
        query=(),
        finish=("cont off", "*zlang scpi", "gtl"),
        paced=True,
        port=5025,
    ),
}


def decode(line: str, *, more_fields: bool = False) -> tuple[list[float | None], bool]:
    """Return watts, volts and amperes from a `V,A,W` reply, and whether one was over-range."""
    fields = [FIELD.fullmatch(text.strip().upper()) for text in re.split("[,;]", line[:999])]
    figures = [float(field[1]) for field in fields[:3] if field]
    if len(figures) != 3 or (len(fields) > 3 and not more_fields):
        raise TransientError(
            f"expected volts, amperes and watts, got {line[:60]!r}", "check `profile` and `baud`"
        )
    volts, amps, watts = (figure if abs(figure) < 1e9 else None for figure in figures)
    return [watts, volts, amps], any(abs(figure) in OVER for figure in figures)


class Bench:
    def __init__(self, driver: "Scpi", link: lines.Lines, info: dict[str, object]) -> None:
        self._driver, self._link, self.info = driver, link, info
        kind = "mean" if driver.commands.paced else "instant"
        self.channels = [wall_channel(driver.node, u, driver.update_s, kind=kind) for u in "WVA"]
        self._range_a = number(info["current_range_a"]) if info["current_auto"] is False else None

    def read(self) -> list[Reading]:
        profile, node = self._driver.commands, self._driver.node
        wait_s = self._driver.timeout_s + 2 * self._driver.update_s
        if profile.query:
            self._link.discard(0, wait_s)
        for command in profile.query[:-1]:
            self._link.send(command)
            if command.endswith("?"):
                self._link.line(wait_s)
        self._link.send(*profile.query[-1:])
        values, over = decode(self._link.line(wait_s), more_fields=profile.more_fields)
        watts, volts, amps = values
        notes = polarity(node, [watts]) + over_range(node, amps, self._range_a)
        if over:
            notes.append(Note("input_over_range", level="suspect", node=node))
        # The line has no checksum, but a lost digit or point usually breaks this bound.
        if watts and volts and amps and abs(watts) > 1.1 * abs(volts * amps) + 1:
            values = [None, None, None]
            notes.append(Note("watts_above_volt_amperes", node=node))
        return [Reading(values, self._link.arrival_ns, notes)]


class Scpi(Driver, frozen=True, kw_only=True):
    profile: str
    baud: Annotated[int, msgspec.Meta(gt=0, le=10**7)] | None = None
    host: Host | None = None
    port: Port | str | None = None
    """A serial port's path, or the TCP port on `host`."""
    vxi11: bool = False
    usb: (
        Annotated[
            str,
            msgspec.Meta(
                pattern=r"^[0-9A-Fa-f]{4}:[0-9A-Fa-f]{4}(:[\w.-]+)?\Z",
                description='"VENDOR:PRODUCT" in hex, such as "0b21:0025", and then any ":SERIAL"',
            ),
        ]
        | None
    ) = None
    """A USBTMC device's vendor and product, as `lsusb` shows them, and maybe its serial number."""
    element: Annotated[int, msgspec.Meta(ge=1, le=7)] = 1
    period_s: Period | None = None
    timeout_s: Timeout = 2

    def __post_init__(self) -> None:
        if self.profile not in PROFILES:
            raise ConfigError(f"unknown profile {self.profile!r}", suggest(self.profile, PROFILES))
        if sum(map(bool, (isinstance(self.port, str), self.host, self.usb))) != 1:
            raise ConfigError(
                'give either a serial port, as port = "/dev/ttyUSB0", `host` or `usb`'
            )
        if self.vxi11 and not self.host:
            raise ConfigError("vxi11 = true needs a `host`")
        if (self.vxi11 or self.usb) and not self.commands.query:
            raise ConfigError("this meter streams, which needs a serial port or a plain socket")
        if self.host and not (self.port or self.commands.port or self.vxi11):
            raise ConfigError(
                "this meter has no plain socket",
                "set vxi11 = true, or add the `port` of its serial server",
            )
        if (periods_s := self.commands.periods_s) and self.update_s not in periods_s:
            raise ConfigError(
                f"this meter cannot update every {self.update_s:g} s",
                f"set period_s to one of {', '.join(map(str, periods_s))}",
            )
        if self.element != 1 and "{n}" not in "".join(self.commands.setup):
            raise ConfigError(f"profile {self.profile!r} reads only element 1", "remove `element`")

    @property
    def commands(self) -> ScpiProfile:
        return PROFILES[self.profile]

    @property
    def update_s(self) -> float:
        return self.period_s or self.commands.period_s

    def poll_s(self) -> float | None:
        return None if self.commands.paced else self.update_s

    @contextmanager
    def open(self) -> Iterator[Bench]:
        profile = self.commands
        with self._connect() as link:
            try:
                link.send(*profile.hush)
                link.discard(lines.QUIET_S, self.timeout_s)
                identity = link.ask("*IDN?", self.timeout_s).split(",")
                link.send(*map(self._fill, profile.setup))
                # The third field is a serial number.
                info: dict[str, object] = {
                    "profile": self.profile,
                    "model": " ".join(identity[:2])[:80],
                }
                bench = Bench(self, link, info | self._ranges(link))
                link.send(*profile.start)
                yield bench
            finally:
                with suppress(TransientError):
                    link.send(*profile.finish)

    def _fill(self, command: str) -> str:
        return command.format(period=f"{self.update_s:g}", n=self.element)

    def _ranges(self, link: lines.Lines) -> dict[str, object]:
        found: dict[str, object] = dict.fromkeys(RANGE_KEYS)
        try:
            for key, query in zip(RANGE_KEYS, self.commands.ranges, strict=True):
                reply = link.ask(self._fill(query), self.timeout_s).upper().rpartition(" ")[2]
                found[key] = SWITCH.get(reply) if key.endswith("auto") else number(reply)
        except lines.Silence:
            pass  # a query that the firmware does not know gets no reply; the range stays unknown
        return found

    @contextmanager
    def _connect(self) -> Iterator[lines.Lines]:
        profile = self.commands
        if isinstance(self.port, str):
            with open_port(self.port, self.baud or profile.baud, rtscts=profile.rtscts) as port:
                yield lines.Lines(port.read, port.write, profile.end)
        elif self.usb or self.vxi11:
            if self.usb:
                resource = visa.usb_resource(self.usb)
            else:
                resource = visa.vxi11_resource(str(self.host), self.port)
            with visa.instrument(resource, self.timeout_s, profile.end) as link:
                yield link
        else:
            address = str(self.host), self.port or profile.port or 0
            with lines.tcp(*address, self.timeout_s, profile.end) as link:
                yield link
