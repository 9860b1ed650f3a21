"""The one column classifier: what a column is, by its name, and its unit."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from harness.tables.headers import Quantity, bare, fold, quantity

ColumnRole = Literal["label", "time", "feature", "parameter", "outcome"]

# For each thing that a column can stand for, its names without their units, best first.
_MOMENT = r"(_?(time|timestamp|ts|at|date))?"
_SYNONYMS = {
    "time": (
        r"((utc|local|unix|epoch|posix|sample|reading|elapsed|relative|rel|log|wall)_?)?"
        r"(time_?stamp|date_?time|time|date|epoch|unix|ts|t|stamp|elapsed|seconds|secs?|zeit|uptime)"
        r"(_?(utc|local|unix|epoch|iso))?",
    ),
    "start": (rf"(t_|time_)?(start|started|begin|from){_MOMENT}",),
    "end": (rf"(t_|time_)?(end|ended|stop|finish|finished|to){_MOMENT}",),
    "duration": ("duration|runtime|elapsed",),
    "workload": (
        "(workload|benchmark|bench|application|app|program)(_?(name|id))?",
        "job|(job|test|kernel)_?name|test|name|label",
    ),
    "run": ("run|repetition|repeat|rep|iteration|trial",),
    "phase": ("phase|stage",),
    "warmup": ("warm_?up",),
    "status": ("status",),
    "suspect": ("suspect",),
    "row": ("index|id|row|n|no|sample|seq",),
    "size": ("((problem|matrix|input|grid)_?)?size|msize|n",),
    "node": (
        *("node", "host", "hostname", "node_name", "nodename"),
        *("server", "machine", "device_id"),
    ),
    # A long table has one row a reading, with these three.
    "metric": (
        *("metric_?id", "metric", "metric_?name", "field", "sensor", "channel", "variable"),
        *("name", "key", "measurement", "quantity", "parameter", "series", "signal"),
    ),
    "value": ("value", "reading", "val"),
    "unit": ("unit", "units"),
    # Which of a node's devices a row is of.
    "device_number": (
        *("index", "gpu_index", "gpu_id", "outlet"),
        *("channel", "socket", "package", "port"),
    ),
    "device_name": (
        "uuid",
        "entity_id",
        "pci_bus_id",
        "sensor",
        "device",
        "rail",
        "domain",
        "meter",
        "gpu",
    ),
    # These part rows into series only where the rows' times show that they do.
    "series": (
        r"(\w+_)?(id|idx|index|cpu|core|gpu|card|device|dev|pid|psu|rank|slot|zone|unit|phase|node|"
        r"host|sensor|meter|rail|domain|socket|outlet|channel|plug|bank|thread)(_?(id|no|num|number))?",
    ),
    "state": (r".*(state|status|reasons?|mode|flags?|active|notes?|comments?|message)(_.*)?",),
}
# These match a name's words. They are never features, though none is taken for a log's clock.
_OTHER_TIMES = re.compile(r"(\w+ )?(time ?stamp|ts)( \w+)?|(start|end) s|(unix )?(time|t) [mun]?s")
_IDENTIFIERS = re.compile(r"unnamed( \d+)?|(\w+ )?id|seed|repetition")
_TIMES_TAKEN = ("obs", "runtime", "duration", "elapsed")
# Work over time is measured with the energy, and not known before it.
_SPEEDS = re.compile(r"(\w+ )?([kmgtp]flops?|[kmg]ops|throughput|speedup)( (per )?s)?")


@dataclass(frozen=True)
class ColumnClass:
    """What a column's name says of it."""

    role: ColumnRole
    quantity: Quantity
    stands_for: frozenset[str]
    """All that the name can mean, such as `node` for `host`. The table's shape settles which."""


@functools.lru_cache(2**14)
def classify(header: str, *, is_setting: bool = False, of_variants: bool = False) -> ColumnClass:
    """Return a column's role and unit. A name that could tell the target is never a feature.

    `is_setting` says that the table has a row a variant, and that the column holds a few whole
    numbers. So `vec_a` is then no current, and `ts` no time. `of_variants` says only the first.
    """
    found, name = quantity(header), fold(bare(header))
    stands_for = {
        meaning
        for meaning, patterns in _SYNONYMS.items()
        if any(re.fullmatch(pattern, name) for pattern in patterns)
    }
    if found.unit not in ("", "s"):
        stands_for -= {"time", "row", "size"}
    role = _role(header, found, stands_for, is_setting, of_variants)
    return ColumnClass(role, found, frozenset(stands_for))


def _role(
    header: str, found: Quantity, stands_for: set[str], is_setting: bool, of_variants: bool
) -> ColumnRole:
    parts = words(header) or [""]
    spelt_out = re.search("power|watt|energy|joule", header.lower())
    if parts[0] in _TIMES_TAKEN or "rapl" in parts:
        return "outcome"
    if found.outcome and (spelt_out or not is_setting):
        return "outcome"
    if _SPEEDS.fullmatch(" ".join(parts)) and of_variants and not is_setting:
        return "outcome"
    if is_setting:
        return "parameter"
    if header == "T" or "size" in stands_for:  # as often a temperature, and `n` a problem's size
        return "feature"
    if "time" in stands_for or _OTHER_TIMES.fullmatch(" ".join(parts)):
        return "time"
    if "row" in stands_for or _IDENTIFIERS.fullmatch(" ".join(parts)):
        return "label"
    return "feature"


def standing_for(meaning: str, headers: Iterable[str]) -> list[str]:
    """Return the columns that can stand for `meaning`, such as `node`, the likeliest first."""

    def rank(header: str) -> int:
        fits = [bool(re.fullmatch(pattern, fold(bare(header)))) for pattern in _SYNONYMS[meaning]]
        return fits.index(True)

    return sorted((h for h in headers if meaning in classify(h).stands_for), key=rank)


def words(name: str) -> list[str]:
    """Split `PkgWatt`, `cpu0_util_pct` or `power.draw [W]` into lower-case words and numbers."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def matching(columns: Iterable[str], pattern: str) -> list[str]:
    """Return the columns whose words, joined by spaces, match a regular expression in full."""
    return [column for column in columns if re.fullmatch(pattern, " ".join(words(column)))]
