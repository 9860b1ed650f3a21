"""A recording's latest readings, as Prometheus metrics."""

from collections.abc import Iterator, Sequence

from harness.core.channel import Channel, weakest
from harness.core.exporter import Exported
from harness.core.gaps import gap_limit_s
from harness.core.journal import Stream
from harness.core.writer import StreamRow, Writer, is_reading
from harness.recorder.recorder import Recorder
from harness.recorder.watch import Watch

UNITS = {"W": "watts", "J": "joules", "V": "volts", "A": "amperes", "C": "celsius", "rpm": "rpm"}
# Some meters hand over their readings in batches.
DELIVERY_S = 2.0


class LatestReadings:
    """Follows every channel of a recording. Calling it gives those that are still fresh."""

    def __init__(self, recorder: Recorder, watch: Watch, writer: Writer) -> None:
        self._recorder, self._watch, self._now_ns = recorder, watch, writer.timeline.now_ns
        self._latest: dict[str, tuple[Channel, int, float]] = {}
        writer.listeners.append(self._listen)

    def _listen(self, stream: Stream, rows: Sequence[StreamRow]) -> None:
        for channel, value in zip(stream.channels, rows[-1][1], strict=True):
            if value is not None and is_reading(value):
                self._latest[channel.key] = channel, self._now_ns(), value

    def __call__(self) -> Iterator[Exported]:
        origins: dict[str, set[str]] = {}
        for channel, t_ns, value in list(self._latest.values()):
            origins.setdefault(channel.node, set()).add(channel.origin)
            if (self._now_ns() - t_ns) / 1e9 > gap_limit_s(channel.period_s) + DELIVERY_S:
                continue
            labels = {"node": channel.node, "channel": channel.name, "origin": channel.origin}
            name = f"harness_reading_{UNITS[channel.unit]}" if channel.unit in UNITS else ""
            yield Exported(
                name or "harness_reading",
                "A channel's latest reading, as its meter gave it.",
                labels if name else labels | {"unit": channel.unit},
                value,
            )
        for node, watts in self._watch.watts().items():
            if watts is not None and node in origins:
                labels = {"node": node, "origin": weakest(origins[node])}
                about = "A node's measured power; absent while its readings cannot be true."
                yield Exported("harness_power_watts", about, labels, watts)
        down = self._recorder.down
        for name in (feed.driver.name for feed in self._recorder.feeds):
            about = "Whether a meter gives readings."
            yield Exported("harness_meter_up", about, {"meter": name}, float(name not in down))
