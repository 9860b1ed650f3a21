"""The choices that a dataset is built with. They are stored in it, so a rebuild repeats them."""

import re
from collections.abc import Sequence

import msgspec

from harness.core.channel import Channel
from harness.core.config import convert
from harness.core.errors import ConfigError
from harness.core.journal import Entry
from harness.core.notes import Note

STEPS = {"p": "psu", "t": "timesync", "u": "unique", "s": "steady"}
FIGURE = "dataset_options"


class Options(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    steps: str | None = None
    """Letters of `ptus`, or `raw`. The default is all four, and `psu` only with a calibration."""
    literal: str = ""
    """The steps that take the literal form of Da Costa et al. (2020)."""
    power: list[str] = []
    """The channels to add up as `power_w`, each as `name` or `node/name`."""
    lag_s: dict[str, float] = {}
    """Set by hand, for `node/name`, a channel's name, a node's targets, or "" for all targets."""
    window_s: dict[str, float] = {}
    drift_ppm: dict[str, float] = {}
    psu_points: list[tuple[float, float]] = []
    """A supply's calibration, as wall watts and DC watts."""
    psu_rails: bool = False
    """Calibrate each node's supply from its own DC rails."""

    def updated(self, given: "Options") -> "Options":
        """Return these options, with those that were given anew in their place."""
        changes = {name: value for name, value in msgspec.structs.asdict(given).items() if value}
        for name in ("lag_s", "window_s", "drift_ppm"):
            changes[name] = getattr(self, name) | getattr(given, name)
        if given.psu_points or given.psu_rails:
            changes |= {"psu_points": given.psu_points, "psu_rails": given.psu_rails}
        return msgspec.structs.replace(self, **changes)

    def runs(self, step: str) -> bool:
        """Return whether a cleaning step is on."""
        return self.steps is None or step in parse_steps(self.steps)

    def is_literal(self, step: str) -> bool:
        """Return whether a cleaning step is on, in the paper's own form."""
        return self.runs(step) and step in parse_steps(self.literal or "raw")


def options_note(options: Options) -> Note:
    """Return the journal entry by which a session's options outlive a kill before any build."""
    figures = {FIGURE: msgspec.to_builtins(options)}
    return Note("dataset_options", level="info", figures=figures)


def noted_options(entries: Sequence[Entry]) -> Options | None:
    """Return the options of the last `options_note` among these entries."""
    for entry in reversed(entries):
        if isinstance(entry, Note) and FIGURE in entry.figures:
            return convert(entry.figures[FIGURE], Options, "the dataset's options in the journal")
    return None


def parse_steps(text: str) -> str:
    """Return the letters, in order, of `ptus`, `st` or `timesync,steady`; none for `raw`."""
    letters = ""
    for word in re.split(r"[\s,+]+", text.strip().lower()):
        if word in STEPS.values():
            letters += word[0]
        elif word and set(word) <= set(STEPS):
            letters += word
        elif word != "raw":
            raise ConfigError(
                f"unknown cleaning steps {text!r}",
                f"give `raw`, or letters of `ptus` ({', '.join(STEPS.values())})",
            )
    return "".join(letter for letter in STEPS if letter in letters)


def by_hand(values: dict[str, float], channel: Channel, *, target: bool) -> float | None:
    """Return the most specific value that was set for a channel."""
    keys = [channel.key, channel.name, *([channel.node, ""] if target else [])]
    return next((values[key] for key in keys if key in values), None)
