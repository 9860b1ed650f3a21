"""The live view of a campaign or recording."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.cli.output import tell
from harness.core.formatting import duration, printable
from harness.recorder.watch import Watch

MAX_NODES_SHOWN = 24


def status(watch: Watch, simulated: bool) -> str:
    parts = []
    if watch.ends_s is not None:
        parts.append(f"{duration(max(0, watch.ends_s - time.monotonic()))} left")
    watts = watch.watts()
    shown = list(watts.items())[:MAX_NODES_SHOWN]
    parts += [f"{node} {'-' if w is None else format(w, '.1f')} W" for node, w in shown]
    if len(watts) > len(shown):
        parts.append(f"and {len(watts) - len(shown)} more")
    return ", ".join(parts) + (" (simulated)" if simulated and watts else "")


@contextmanager
def live_view(simulated: bool) -> Iterator[Watch]:
    """Yield a `Watch` that is drawn on a terminal, and told in plain lines anywhere else."""
    watch = Watch()
    if not sys.stderr.isatty():
        watch.say = lambda text: tell(f"{text} | {status(watch, simulated)}".rstrip(" |"))
        yield watch
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    def draw() -> Text:
        return Text.assemble((printable(watch.activity), "bold"), "\n", status(watch, simulated))

    console = Console(stderr=True)
    watch.say = lambda text: console.print(Text(printable(text)), soft_wrap=True)
    with Live(get_renderable=draw, console=console, refresh_per_second=2, transient=True):
        yield watch
