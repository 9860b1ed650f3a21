"""Grid'5000's wattmeters, PDUs and BMCs, through the Kwollect metrics API."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal
from urllib.parse import urlencode, urlsplit

from harness.core.errors import ConfigError, TransientError
from harness.core.lab import Name
from harness.meters import bmc, web
from harness.meters.driver import Driver, Reading, secret
from harness.meters.network import Period, Timeout, Url, dig, number, polarity, total, wall_channel

PERIODS_S = {"wattmetre_power_watt": 1, "pdu_outlet_power_watt": 1, "bmc_node_power_watt": 5}

Ports = frozenset[str]
ValuesByTime = dict[int, dict[Ports, float | None]]
"""By Unix nanosecond: the watts, by the meter ports that each figure covers."""


def decode(records: object, device: str, metric: str) -> ValuesByTime:
    """Return one device's values of one metric in a reply."""
    if not isinstance(records, list):
        raise TransientError("Kwollect's reply is not a list of records", "check `url`")
    moments: ValuesByTime = defaultdict(dict)
    for record in records:
        if (dig(record, "device_id"), dig(record, "metric_id")) == (device, metric):
            ports = dig(record, "labels", "_device_orig")
            covered = frozenset(map(str, ports if isinstance(ports, list) and ports else [ports]))
            moments[_unix_ns(dig(record, "timestamp"))][covered] = number(dig(record, "value"))
    return moments


def _unix_ns(stamp: object) -> int:
    seconds = number(stamp)
    try:
        if seconds is None and (moment := datetime.fromisoformat(str(stamp))).tzinfo:
            seconds = moment.timestamp()
    except ValueError:
        pass
    if seconds is None:
        raise TransientError(f"Kwollect's timestamp {str(stamp)[:40]!r} names no moment in UTC")
    return round(seconds * 1e6) * 1000


class Feed:
    """Readings arrive late and in batches, each with the service's own UTC stamp."""

    def __init__(self, driver: "Kwollect", fetch: Callable[[float, float], ValuesByTime]) -> None:
        self._driver, self._fetch = driver, fetch
        period_s = driver.period_s or PERIODS_S[driver.metric]
        if driver.metric.startswith("bmc"):
            self.channels = [bmc.power_channel(driver.node, period_s)]
        else:
            kind = "mean" if driver.metric.startswith("wattmetre") else "instant"
            self.channels = [wall_channel(driver.node, "W", period_s, kind=kind)]
        # Fixed once, like the recording's timeline, so that a clock step bends neither.
        self._done_ns = time.time_ns()
        self._shift_ns = self._done_ns - time.monotonic_ns()
        now_s = self._done_ns / 1e9
        recent = fetch(now_s - driver.max_delay_s, now_s)
        if not recent:
            raise self._silence()
        self._ports = _ports(recent)
        self.info = {"metric": driver.metric, "ports": len(self._ports)}

    def read(self) -> list[Reading]:
        now_ns, node = time.monotonic_ns() + self._shift_ns, self._driver.node
        overdue_ns = now_ns - round(self._driver.max_delay_s * 1e9)
        moments = self._fetch(max(self._done_ns, overdue_ns) / 1e9, now_ns / 1e9)
        self._ports |= _ports(moments)
        fresh = [
            (unix_ns, self._watts(parts))
            for unix_ns, parts in sorted(moments.items())
            if self._done_ns < unix_ns <= now_ns
        ]
        while fresh and fresh[-1][1] is None:  # the other supply's figure may be on its way
            fresh.pop()
        if fresh:
            self._done_ns = fresh[-1][0]
        elif self._done_ns < overdue_ns:
            raise self._silence()
        return [Reading([w], unix_ns - self._shift_ns, polarity(node, [w])) for unix_ns, w in fresh]

    def _watts(self, parts: dict[Ports, float | None]) -> float | None:
        if self._ports in parts:
            return parts[self._ports]
        each_once = sorted(port for ports in parts for port in ports) == sorted(self._ports)
        return total(parts.values()) if each_once else None

    def _silence(self) -> TransientError:
        driver = self._driver
        return TransientError(
            f"Kwollect has no whole {driver.metric} value in the last {driver.max_delay_s:g} s",
            "check `site`, `device` and `metric`, and this machine's clock",
        )


def _ports(moments: ValuesByTime) -> Ports:
    return frozenset(port for parts in moments.values() for ports in parts for port in ports)


class Kwollect(Driver, frozen=True, kw_only=True):
    site: Name
    device: Name | None = None
    metric: Literal["wattmetre_power_watt", "pdu_outlet_power_watt", "bmc_node_power_watt"] = (
        "wattmetre_power_watt"
    )
    url: Url = "https://api.grid5000.fr/stable"
    user: str | None = None
    password_env: str | None = None
    period_s: Period | None = None
    fetch_s: Period = 2
    max_delay_s: Period = 60
    timeout_s: Timeout = 10

    def __post_init__(self) -> None:
        if bool(self.user) != bool(self.password_env):
            raise ConfigError("give both `user` and `password_env`")

    def poll_s(self) -> float:
        return self.fetch_s

    @contextmanager
    def open(self) -> Iterator[Feed]:
        device = self.device or self.node.partition(".")[0]
        path = f"{urlsplit(self.url).path.rstrip('/')}/sites/{self.site}/metrics"
        with web.connect(self.url, self.timeout_s, proxied=True) as server:
            if self.user and self.password_env:
                server.login(self.user, secret(self.password_env))

            def fetch(start_s: float, end_s: float) -> ValuesByTime:
                span = {"start_time": math.floor(start_s), "end_time": math.ceil(end_s)}
                query = urlencode({"nodes": device, "metrics": self.metric, **span})
                reply = server.request("GET", f"{path}?{query}")
                if reply.status == 401:
                    raise ConfigError("Grid'5000 refuses the login", "check `user`, `password_env`")
                if reply.status != 200:
                    raise TransientError(f"Kwollect answers HTTP {reply.status}", "check `site`")
                return decode(reply.json(), device, self.metric)

            yield Feed(self, fetch)
