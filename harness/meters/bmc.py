"""Channel names for a BMC's sensors, the same whatever its maker calls them."""

import itertools
import re
from collections.abc import Sequence

from harness.core.channel import Channel

SUFFIXES = {"C": "temp_c", "rpm": "rpm", "%": "pct"}
CPU = re.compile(r"(?:cpu|proc|processor)_?(\d{0,3})")
# Where HPE has this sensor, the one that it calls `CPU 1` stands at 40 °C.
PACKAGE = re.compile(r"cpu_?(\d{0,3})_pkgtmp")
INLET = re.compile(r"(?:(?:system|sys|board|front|panel|air|inlet|intake|ambient)(?:_|\Z))+")


def power_channel(node: str, period_s: float, meaning: str = "") -> Channel:
    """Declare `bmc_w`, the whole node's power as its BMC gives it."""
    return Channel(
        name="bmc_w", unit="W", node=node, site="bmc", period_s=period_s, meaning=meaning
    )


def sensor_channels(
    node: str, sensors: Sequence[tuple[str, str]], period_s: float
) -> list[Channel]:
    """Declare a feature for each (label, unit), in order. The unit is C, or a fan's rpm or %.

    Sockets become `cpu_temp_c`, `cpu2_temp_c`..., whether the maker counts from 0 or from 1.
    """
    stems = [_stem(label) for label, _ in sensors]
    processor = PACKAGE if any(map(PACKAGE.fullmatch, stems)) else CPU
    sockets = [
        int(match[1] or 1) if unit == "C" and (match := processor.fullmatch(stem)) else None
        for stem, (_, unit) in zip(stems, sensors, strict=True)
    ]
    channels: dict[str, Channel] = {}
    for (label, unit), stem, socket in zip(sensors, stems, sockets, strict=True):
        site = "" if unit == "C" else "fan"
        if socket is not None:
            site, stem = "cpu", f"cpu{socket + (0 in sockets)}"
            stem = "cpu" if stem == "cpu1" else stem
        elif unit == "C" and CPU.fullmatch(stem):
            stem = f"nominal_{stem}"
        elif unit == "C" and INLET.fullmatch(stem) and re.search("inlet|intake|ambient", stem):
            site = stem = "inlet"
        elif unit != "C" and "fan" not in stem:
            stem = f"fan_{stem}"
        # Twins keep their order: cpu, cpu2 for sockets that share a label; fan1, fan1_2 otherwise.
        joint = "" if stem == "cpu" else "_"
        tries = itertools.chain([stem], (f"{stem}{joint}{n}" for n in itertools.count(2)))
        name = next(n for t in tries if (n := f"{t}_{SUFFIXES[unit]}") not in channels)
        channels[name] = Channel(
            name=name,
            unit=unit,
            node=node,
            site=site,
            period_s=period_s,
            role="feature",
            meaning=label[:80],
        )
    return list(channels.values())


def _stem(label: str) -> str:
    text = re.sub(r"^\d+-|temperature|temp", " ", label[:80].lower())  # HPE numbers its labels
    return "_".join(re.findall(r"[a-z0-9]+", text)) or "sensor"
