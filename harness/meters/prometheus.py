"""One metric, from a Prometheus server's stored samples or straight from an exporter."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal
from urllib.parse import urlencode, urlsplit

from harness.core.errors import ConfigError, TransientError
from harness.core.lab import Name
from harness.meters import web
from harness.meters.command import CommandColumn
from harness.meters.driver import Driver, Reading, secret
from harness.meters.network import Period, Timeout, Url, dig, members, number, polarity, total

SELECTOR = re.compile(r'([A-Za-z_:][\w:]*)(\{(?:[^"{}]|"(?:[^"\\]|\\.)*")*\})?', re.ASCII)
MIN_DELAY_S = 60

Labels = tuple[tuple[str, str], ...]
SeriesByTime = dict[int, dict[Labels, float | None]]
"""By Unix nanosecond: the value of each series."""


def decode_matrix(reply: object) -> SeriesByTime:
    """Return the samples in a server's answer to a range selector."""
    if dig(reply, "data", "resultType") != "matrix":
        raise TransientError("the reply is not that of a Prometheus server", "check `url`")
    moments: SeriesByTime = defaultdict(dict)
    for series in members(reply, "data", "result"):
        named, samples = series.get("metric"), series.get("values")
        if isinstance(named, dict) and isinstance(samples, list):
            labels = tuple(sorted((name, str(value)) for name, value in named.items()))
            for sample in samples:
                if (unix_s := number(dig(sample, 0))) is not None:
                    moments[round(unix_s * 1000) * 10**6][labels] = number(dig(sample, 1))
    return moments


def decode_page(text: str, selector: str, now_ns: int) -> SeriesByTime:
    """Return the samples of an exporter's page that match. Without a stamp, one is of `now_ns`."""
    from prometheus_client.parser import text_string_to_metric_families as parse

    try:
        [wanted] = next(iter(parse(f"{selector} 0"))).samples
    except (ValueError, IndexError):
        raise ConfigError(
            f"cannot match {selector} on an exporter's page", 'write labels as {name="value"}'
        ) from None
    lines = [line for line in text.splitlines() if line.startswith(wanted.name)]
    try:
        samples = [sample for family in parse("\n".join(lines)) for sample in family.samples]
    except (ValueError, IndexError):
        raise TransientError("the page is not in Prometheus's format", "check `url`") from None
    moments: SeriesByTime = defaultdict(dict)
    for sample in samples:
        if sample.name == wanted.name and wanted.labels.items() <= sample.labels.items():
            unix_s = number(sample.timestamp)
            unix_ns = round(unix_s * 1000) * 10**6 if unix_s else now_ns
            moments[unix_ns][tuple(sorted(sample.labels.items()))] = number(sample.value)
    return moments


class PrometheusFeed:
    """Gives each sample once, at its own stamp. `fetch` takes the Unix times from and to."""

    def __init__(self, driver: "Prometheus", fetch: Callable[[int, int], SeriesByTime]) -> None:
        self._driver, self._fetch = driver, fetch
        column, period_s = driver.column, driver.period_s or 1
        self._column = column if isinstance(column, CommandColumn) else CommandColumn(name=column)
        self.channels = [self._column.channel(driver.node, period_s)]
        self._delay_ns = round(max(MIN_DELAY_S, 3 * period_s) * 1e9)
        # Fixed once, like the recording's timeline, so that a clock step bends neither.
        self._done_ns = time.time_ns()
        self._shift_ns = self._done_ns - time.monotonic_ns()
        recent = fetch(self._done_ns - self._delay_ns, self._done_ns)
        self._series = {labels for values in recent.values() for labels in values}
        if not self._series:
            raise self._silence()
        self._require_count()
        self.info = {"source": driver.source, "series": len(self._series)}

    def read(self) -> list[Reading]:
        now_ns, node = time.monotonic_ns() + self._shift_ns, self._driver.node
        overdue_ns = now_ns - self._delay_ns
        moments = self._fetch(max(self._done_ns, overdue_ns), now_ns)
        self._series |= {labels for values in moments.values() for labels in values}
        self._require_count()
        now_ns = time.monotonic_ns() + self._shift_ns
        readings = []
        for unix_ns, values in sorted(moments.items()):
            if self._done_ns < unix_ns <= now_ns:
                value = number(total(map(values.get, self._series)), self._column.scale)
                notes = polarity(node, [value]) if self._column.unit == "W" else []
                readings.append(Reading([value], unix_ns - self._shift_ns, notes))
                self._done_ns = unix_ns
        if self._done_ns < overdue_ns or (not moments and self._driver.source == "exporter"):
            raise self._silence()
        return readings

    def _require_count(self) -> None:
        if (count := len(self._series)) != self._driver.series:
            pairs = {pair for labels in self._series for pair in labels}
            telling = {pair[0] for pair in pairs if any(pair not in own for own in self._series)}
            raise TransientError(
                f"`metric` matches {count} series, not {self._driver.series}",
                f"name more labels ({', '.join(sorted(telling)) or 'none differ'}), "
                f"or set series = {count} to add them",
            )

    def _silence(self) -> TransientError:
        return TransientError(
            "`metric` has no recent sample", "check its name and labels, and this machine's clock"
        )


class Prometheus(Driver, frozen=True, kw_only=True):
    url: Url
    metric: str
    """A selector, in which `{node}` stands for the node's name."""
    source: Literal["server", "exporter"] = "server"
    series: int = 1
    """How many series it matches. They are added."""
    column: Name | CommandColumn = "wall_w"
    user: str | None = None
    password_env: str | None = None
    token_env: str | None = None
    ca_file: str | None = None
    period_s: Period | None = None
    timeout_s: Timeout = 10

    def __post_init__(self) -> None:
        if bool(self.user) != bool(self.password_env):
            raise ConfigError("give both `user` and `password_env`")
        if not SELECTOR.fullmatch(self.selector):
            raise ConfigError(
                "`metric` is not a plain selector, and an expression has no stamps of its own",
                'write it like name{label="value"}',
            )
        if self.source == "server" and not self.period_s:
            raise ConfigError("add `period_s`, the server's scrape interval for this metric")

    @property
    def selector(self) -> str:
        return self.metric.replace("{node}", self.node).strip()

    def poll_s(self) -> float:
        period_s = self.period_s or 1
        return min(period_s, 2) if self.source == "server" else period_s

    @contextmanager
    def open(self) -> Iterator[PrometheusFeed]:
        path = urlsplit(self.url).path.rstrip("/")
        headers = {"Authorization": f"Bearer {secret(self.token_env)}"} if self.token_env else {}
        with web.connect(self.url, self.timeout_s, tls=web.trusting(self.ca_file)) as server:
            if self.user and self.password_env:
                server.login(self.user, secret(self.password_env))

            def get(link: str, accept: str) -> web.Reply:
                reply = server.request("GET", link, headers=headers | {"Accept": accept})
                if reply.status in (401, 403):
                    raise ConfigError("the login is refused", "check `password_env` or `token_env`")
                if reply.status == 400:
                    raise ConfigError(f"the server cannot read {self.selector}", "check `metric`")
                if reply.status != 200:
                    raise TransientError(f"it answers HTTP {reply.status}", "check `url`, `source`")
                return reply

            def stored(start_ns: int, end_ns: int) -> SeriesByTime:
                # A plain query would repeat the last sample for five minutes, under new stamps.
                query = f"{self.selector}[{math.ceil((end_ns - start_ns) / 1e9) + 1}s]"
                fields = urlencode({"query": query, "time": f"{end_ns / 1e9:.3f}"})
                return decode_matrix(
                    get(f"{path}/api/v1/query?{fields}", "application/json").json()
                )

            def scraped(_: int, end_ns: int) -> SeriesByTime:
                before_ns = time.monotonic_ns()
                text = get(path or "/metrics", "text/plain").body.decode(errors="replace")
                middle_ns = end_ns + (time.monotonic_ns() - before_ns) // 2
                return decode_page(text, self.selector, middle_ns)

            yield PrometheusFeed(self, stored if self.source == "server" else scraped)
