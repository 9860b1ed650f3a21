"""The lab file keys of a smart plug, whatever its firmware."""

from contextlib import AbstractContextManager

from harness.meters import web
from harness.meters.driver import Driver
from harness.meters.network import Host, Index, Period, Port, Timeout


class PlugDriver(Driver, frozen=True, kw_only=True):
    host: Host
    port: Port | None = None
    channel: Index | None = None
    user: str = "admin"
    password_env: str | None = None
    period_s: Period = 1
    timeout_s: Timeout = 2

    def poll_s(self) -> float:
        return self.period_s

    def connect(self) -> AbstractContextManager[web.Web]:
        return web.connect(web.origin(self.host, self.port), self.timeout_s)
