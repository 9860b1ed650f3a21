"""The CSV that Kwollect exports."""

from harness.importers.log import Format, has_fields
from harness.importers.plain_table import read

FORMAT = Format(
    "kwollect",
    lambda head: has_fields(head, "device_id", "metric_id", "value"),
    read,
    totals=("wattmetre_power_watt",),
    site="wall",
)
