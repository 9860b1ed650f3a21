"""Serving the latest values to Prometheus."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.core.errors import ConfigError, cause
from harness.core.notes import Note
from harness.core.progress import OnProgress, announce
from harness.core.remedies import option

if TYPE_CHECKING:
    from prometheus_client import Metric

LOOPBACK = "127.0.0.1"
MAX_PORT = 65535


@dataclass(frozen=True)
class Exported:
    """One value of a Prometheus metric. A name that ends in `_total` is a counter's."""

    name: str
    help: str
    labels: Mapping[str, str]
    value: float


class Exporter:
    """Asks its `sources` at each scrape, so that a value which has gone stale is simply absent."""

    def __init__(self) -> None:
        self.sources: list[Callable[[], Iterable[Exported]]] = []

    def collect(self) -> "Iterable[Metric]":
        """Return the metrics, as a collector of `prometheus_client` does."""
        from prometheus_client import Metric

        metrics: dict[str, Metric] = {}
        for found in (found for source in self.sources for found in source()):
            if found.name not in metrics:
                stem = found.name.removesuffix("_total")
                kind = "gauge" if stem == found.name else "counter"
                metrics[found.name] = Metric(stem, found.help, kind)
            metrics[found.name].add_sample(found.name, dict(found.labels), found.value)
        return metrics.values()


@contextmanager
def exporting(listen: str | int | None, progress: OnProgress | None) -> Iterator[Exporter | None]:
    """Serve `/metrics` at `[HOST:]PORT` while the block runs; with no address, yield None."""
    if listen is None:
        yield None
        return
    host, port = _address(listen)
    from prometheus_client import CollectorRegistry, start_http_server

    exporter, registry = Exporter(), CollectorRegistry()
    registry.register(exporter)
    try:
        server, thread = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"{option('listen', listen)}: cannot listen there ({cause(error)})",
            "give a free port, and an address of this machine",
        ) from None
    try:
        url = f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
        announce(progress, Note("serving_metrics", {"url": url}, level="info"))
        yield exporter
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def _address(listen: str | int) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([^\]]+)\]:|([^:\[\]]*):)?([0-9]{1,5})", str(listen))
    if not found or int(found[3]) > MAX_PORT:
        raise ConfigError(
            f"{option('listen', listen)} is not of the form PORT or HOST:PORT",
            "write 9500 for this machine alone, or 0.0.0.0:9500 for the network",
        )
    return found[1] or found[2] or LOOPBACK, int(found[3])
