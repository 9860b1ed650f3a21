"""The names and descriptions of the tables' columns."""

from collections.abc import Collection, Iterable

import msgspec

from harness.core.channel import Channel, weakest
from harness.core.journal import Stream
from harness.dataset.metadata import Column

METRIC = "Reported by the workload"
"""The meaning of a metric's column."""
PER_WORK = "energy_j_per_"
"""Before a metric's name, the column of the energy for each unit of it."""


def _label(meaning: str, unit: str = "") -> Column:
    return Column(role="label", unit=unit, meaning=meaning)


def _flag(meaning: str) -> Column:
    return Column(role="flag", meaning=meaning)


def _outcome(unit: str, meaning: str) -> Column:
    return Column(role="outcome", unit=unit, meaning=meaning)


_WHO = {
    "node": _label("The node that was measured"),
    "workload": _label("The workload, with its parameters"),
    "run": _label("The repetition's number; 0 is a warm-up"),
}
_PHASE = {"phase": _label("What the node was doing")}
_ORIGIN = {"origin": _label("Whether the readings are measured, imported or simulated")}
_WARMUP = {"warmup": _flag("Part of a warm-up run")}
_ENERGY = {
    "start_s": _label("The start, in Unix time (UTC)", "s"),
    "end_s": _label("The end, in Unix time (UTC)", "s"),
    "duration_s": _outcome("s", "The length; a run's leaves out its sync pattern and closing idle"),
    "runtime_s": _outcome("s", "The time of one solution: a start of the program, or a call"),
    "energy_j": _outcome("J", "The energy of one solution; missing where it cannot be vouched for"),
    "energy_uncertainty_j": _outcome("J", "Half of a 95% interval, without the meter's accuracy"),
    "loop_energy_j": _outcome("J", "The energy of the whole duration, with all its solutions"),
    "loop_energy_uncertainty_j": _outcome("J", "Half of a 95% interval for loop_energy_j"),
    "mean_power_w": _outcome("W", "loop_energy_j over the duration"),
    "coverage": _outcome("", "The share of the duration that the meter's readings cover"),
    "dynamic_energy_j": _outcome("J", "The energy of one solution above the node's idle power"),
}

SAMPLES = {
    "time_s": _label("The end of the reading's window, in the node's Unix time (UTC)", "s"),
    **_WHO,
    **_PHASE,
    **_ORIGIN,
    "power_w": _outcome("W", "The node's power, from its target channels"),
}
SAMPLE_FLAGS = {
    "sync": _flag("Part of a sync pattern"),
    "transient": _flag("Near a change of phase"),
    "repeat": _flag("A value that the meter had not yet renewed"),
    **_WARMUP,
    "run_failed": _flag("Part of a run whose status is not ok"),
    "suspect": _flag("Part of a run during which a meter doubted its readings"),
}
PSU_FLAG = {"psu_outside": _flag("Outside the range of the power supply's calibration")}
RUNS = {
    **_WHO,
    "status": _label("ok, failed, timeout, node_lost, low_coverage, unaligned or interrupted"),
    **_ENERGY,
    "idle_power_w": _outcome("W", "The node's median power in idle and sync_low phases"),
    "energy_source": _label("The channels that the energy comes from"),
    **_ORIGIN,
    **_WARMUP,
    "suspect": _flag("A meter doubted its readings during the run"),
    "message": _label("Why the run failed, has no energy, or is suspect"),
    "index": _label("The run's place in the plan"),
    "job_nodes": _label("How many nodes made each solution together; 1 for an independent copy"),
}
PHASES = {**_WHO, **_PHASE, **_ENERGY, **_ORIGIN, **_WARMUP}


def unused(name: str, taken: Collection[str], prefix: str) -> str:
    """Return the name, with `prefix_` before it as often as it takes to be free."""
    while name in taken:
        name = f"{prefix}_{name}"
    return name


def over_the_loop(metric: Column) -> Column:
    """Describe the column that keeps a withheld metric as release 0.1.0 stored it."""
    meaning = "As release 0.1.0 stored it: the sum or the arithmetic mean over all rounds"
    return msgspec.structs.replace(metric, meaning=meaning)


def channel_columns(
    streams: Iterable[Stream], own_power: bool
) -> tuple[dict[str, str], dict[str, Column]]:
    """Return the column of `samples` for each channel name, and those columns' descriptions.

    `own_power` says that every channel named `power_w` is that column as it stands.
    """
    alike: dict[str, list[Channel]] = {}
    sources: dict[str, str] = {}
    for stream in streams:
        for channel in stream.channels:
            alike.setdefault(channel.name, []).append(channel)
            sources.setdefault(channel.name, stream.source)
    names: dict[str, str] = {}
    columns: dict[str, Column] = {}
    reserved = {*SAMPLES, *SAMPLE_FLAGS, *PSU_FLAG, "source"}
    taken = reserved | set(alike)
    for name, (channel, *others) in alike.items():
        if name == "power_w" and own_power:
            continue
        column, unit, meaning = name, channel.unit, channel.meaning
        if channel.kind == "counter":
            column, unit = f"{name}_per_s", f"{unit or 1}/s"
            if channel.unit == "J":
                column, unit = name.removesuffix("_j") + "_w", "W"
            meaning = f"The rate of the counter {name}. {meaning}".strip()
        if column != name or name in reserved or name in columns:
            column = unused(column, taken, "counted" if channel.kind == "counter" else "meter")
        names[name] = column
        taken.add(column)
        roles = {other.role for other in (channel, *others)}
        columns[names[name]] = Column(
            role="feature" if roles == {"feature"} and unit not in ("W", "J") else "outcome",
            unit=unit,
            meaning=meaning,
            origin=weakest(other.origin for other in (channel, *others)),
            site=channel.site,
            group=channel.group,
            source=sources[name],
        )
    return names, columns


def energy_columns(column: str, described: Column) -> dict[str, Column]:
    """Return the mean power and energy columns of `runs` for a power column of `samples`."""
    stem = column.removesuffix("_w").removesuffix("_power")
    if stem.endswith("energy"):  # the rate of an energy counter
        stem = stem.removesuffix("energy") + "counter"
    covers = f"{column}, which covers: {described.site}" if described.site else column
    return {
        f"{stem}_power_w": msgspec.structs.replace(described, meaning=f"The mean of {covers}"),
        f"{stem}_energy_j": msgspec.structs.replace(
            described, unit="J", meaning=f"The energy, for one solution, of {covers}"
        ),
    }
