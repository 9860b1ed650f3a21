"""Where Redfish keeps a node's power, temperatures and fans, in the old and the new schemas."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from harness.core.errors import ConfigError, LabError, TransientError, suggest
from harness.meters.network import dig, members, number

MAX_MEMBERS = 512
# Kinds of chassis, and contexts of a power reading, that are not one whole node.
SHARED = ("Rack", "RackGroup", "Row", "Pod", "Zone", "Enclosure", "PowerStrip")
PARTS = ("CPU", "Memory", "GPU", "Accelerator", "Fan", "Storage", "FPGA", "ASIC")
TOTALS = ("SystemBoardPwrConsumption", "TotalPower", "total_power", "power_total_power")
# NVIDIA's DGX H100 gives its total no unit.
UNITLESS_TOTALS = ("PWR_SYSTEM",)

GetResource = Callable[[str], object]
"""Returns the document at a link, or None if the BMC has none."""


class RedfishSensor(NamedTuple):
    label: str
    unit: str
    value: float | None


class SensorLocation(NamedTuple):
    """A sensor, and where to read it again."""

    link: str
    key: str
    sensor: RedfishSensor


def decode(document: object) -> dict[str, RedfishSensor]:
    """Return the sensors in any resource, by keys that do not depend on their order."""
    found: dict[str, RedfishSensor] = {}
    for section, item, unit, field in _candidates(document):
        state = dig(item, "Status", "State")
        if field not in item or state == "Absent":
            continue
        names = [item.get(key) for key in ("Name", "FanName", "DeviceName")]
        uri = str(item.get("DataSourceUri") or "").rpartition("/")[2]
        label = str(next(filter(None, names), uri or section))
        if section == "TemperatureReadingsCelsius" and not any(names) and not uri:
            label = str(item.get("PhysicalContext") or label)
        key = f"{section}/{item.get('MemberId') or uri}/{label}"
        while key in found:
            key += "+"
        value = number(item[field]) if state in (None, "Enabled") else None
        found[key] = RedfishSensor(label, unit, value)
    return found


def _candidates(document: object) -> Iterator[tuple[str, dict[str, object], str, str]]:
    for item in members(document, "PowerControl"):
        if not str(item.get("PhysicalContext")).startswith(PARTS):
            yield "PowerControl", item, "W", "PowerConsumedWatts"
    # A supply's PowerInputWatts is left alone: some makers put its rating there.
    for section in ("PowerWatts", "InputPowerWatts"):
        if isinstance(excerpt := dig(document, section), dict):
            yield section, excerpt, "W", "Reading"
    if isinstance(inspur := dig(document, "Oem", "Public"), dict):
        yield "Oem", inspur, "W", "TotalPower"
    for item in members(document, "Temperatures"):
        yield "Temperatures", item, "C", "ReadingCelsius"
    for item in members(document, "TemperatureReadingsCelsius"):
        yield "TemperatureReadingsCelsius", item, "C", "Reading"
    for item in members(document, "Fans"):
        unit = "%" if (item.get("ReadingUnits") or item.get("Units")) == "Percent" else "rpm"
        yield "Fans", item, unit, "CurrentReading" if "CurrentReading" in item else "Reading"
    for item in members(document, "FanSpeedsPercent"):
        rpm = "SpeedRPM" in item
        yield "FanSpeedsPercent", item, "rpm" if rpm else "%", "SpeedRPM" if rpm else "Reading"
    if isinstance(document, dict) and document.get("ReadingUnits") == "W":
        yield "Sensor", document, "W", "Reading"


def link_in(document: object, *path: str) -> str:
    """Return the link at `path` in a document, or nothing."""
    link = dig(document, *path, "@odata.id")
    return link if isinstance(link, str) else ""


def collection(get: GetResource, link: str) -> list[str]:
    """Return the links of a collection's members, over all its pages."""
    found: dict[str, None] = {}  # pages can overlap
    pages: set[str] = set()
    while link and link not in pages:
        pages.add(link)
        page = get(link)
        found |= dict.fromkeys(filter(None, map(link_in, members(page, "Members"))))
        if max(len(found), len(pages)) > MAX_MEMBERS:
            raise LabError(f"a Redfish collection passes the limit of {MAX_MEMBERS} members")
        link = str(dig(page, "Members@odata.nextLink") or "")
    return list(found)


def _places(get: GetResource, link: str, *units: str) -> list[SensorLocation]:
    sensors = decode(get(link)) if link else {}
    return [
        SensorLocation(link, key, sensor) for key, sensor in sensors.items() if sensor.unit in units
    ]


def number_at(document: object, pointer: str) -> float | None:
    """Return the number at a JSON pointer such as `#/Oem/Watts`, unless its sensor is off."""
    steps = [int(step) if step.isdecimal() else step for step in pointer.split("/")[1:]]
    is_on = dig(document, *steps[:-1], "Status", "State") in (None, "Enabled")
    return number(dig(document, *steps)) if is_on else None


def _field(get: GetResource, link: str, pointer: str) -> SensorLocation:
    return SensorLocation(link, pointer, RedfishSensor(pointer, "W", number_at(get(link), pointer)))


def named_power(get: GetResource, chassis: object, name: str) -> SensorLocation:
    """Return the place that the lab file names, as `Sensors/PWR` or `Power#/Oem/Watts`."""
    resource, _, pointer = name.partition("#")
    link = resource if resource.startswith("/") else f"{link_in(chassis).rstrip('/')}/{resource}"
    if (document := get(link)) is None:
        raise ConfigError(f"the BMC has no resource {link}", "check `power`")
    if not pointer and (units := dig(document, "ReadingUnits")) not in (None, "", "W", "Watts"):
        raise ConfigError(f"{link} is in {units}, not in watts", "check `power`")
    place = _field(get, link, "#/" + (pointer.lstrip("/") or "Reading"))
    if place.sensor.value is None and not (isinstance(document, dict) and "Reading" in document):
        raise TransientError(f"{link} has no number at {place.key}", "check `power`")
    return place


def _power_sources(get: GetResource, chassis: object) -> Iterator[list[SensorLocation]]:
    """Yield the ways to read the chassis' power, cheapest first. A way's places are added."""
    for resource in ("Power", "EnvironmentMetrics"):
        places = _places(get, link_in(chassis, resource), "W")
        controls = [place for place in places if place.key.startswith("PowerControl/")]
        # Later PowerControl entries are parts of the first, even where they do not say so.
        yield from ([place] for place in places if place not in controls[1:])
    for link in collection(get, link_in(chassis, "Sensors")):
        name = link.rstrip("/").rpartition("/")[2]
        if name in TOTALS:
            yield _places(get, link, "W")
        elif name in UNITLESS_TOTALS:
            yield [_field(get, link, "#/Reading")]
    if subsystem := link_in(chassis, "PowerSubsystem"):
        supplies = map(get, collection(get, link_in(get(subsystem), "PowerSupplies")))
        fitted = [supply for supply in supplies if dig(supply, "Status", "State") != "Absent"]
        inputs = [_places(get, link_in(supply, "Metrics"), "W") for supply in fitted]
        if all(inputs):
            yield [places[0] for places in inputs]


def power(get: GetResource, chassis: object) -> list[SensorLocation]:
    """Return the first source that is measuring, or else the first that exists."""
    idle: list[SensorLocation] = []
    for places in _power_sources(get, chassis):
        if any(place.sensor.value for place in places):
            return places
        idle = idle or places
    return idle


def thermal(get: GetResource, chassis: object) -> list[SensorLocation]:
    """Return the chassis' temperatures and fans, from the old schema or else the new."""
    if old := _places(get, link_in(chassis, "Thermal"), "C", "rpm", "%"):
        return old
    subsystem = link_in(chassis, "ThermalSubsystem")
    metrics = link_in(get(subsystem), "ThermalMetrics") if subsystem else ""
    fans = _places(get, link_in(chassis, "EnvironmentMetrics"), "rpm", "%")
    return _places(get, metrics, "C") + fans


def find_chassis(get: GetResource, wanted: str | None) -> object:
    """Return the chassis that is this node. An enclosure's power must not pass for a blade's."""
    links = {
        link.rstrip("/").rpartition("/")[2]: link for link in collection(get, "/redfish/v1/Chassis")
    }
    if not links:
        raise LabError("the service lists no chassis", "check `host`, and the user's role")
    if wanted is not None:
        if wanted not in links:
            raise ConfigError(f"the BMC has no chassis {wanted!r}", suggest(wanted, links))
        return get(links[wanted])
    chassis = {name: get(link) for name, link in links.items()}
    systems = {n: len(members(c, "Links", "ComputerSystems")) for n, c in chassis.items()}
    own = [
        name
        for name, count in systems.items()
        if count == 1 or (count == 0 and dig(chassis[name], "ChassisType") not in SHARED)
    ]
    # A card or a drive cage can have a power reading too, so one that holds the computer wins.
    own = [name for name in own if systems[name]] or own
    if len(own) > 1:
        own = [name for name in own if power(get, chassis[name])] or [
            name for name in own if thermal(get, chassis[name])
        ]
    if len(own) != 1:
        raise ConfigError(
            "cannot tell which chassis is this node alone",
            f"set `chassis` to one of: {', '.join(links)}",
        )
    return chassis[own[0]]
