"""The CSV that Kwollect exports."""

from harness.importers.log import Format
from harness.importers.plain_table import has_fields, read

FORMAT = Format(
    "kwollect",
    lambda head: has_fields(head, "device_id", "metric_id", "value"),
    read,
    total="wattmetre_power_watt",
    site="wall",
)
