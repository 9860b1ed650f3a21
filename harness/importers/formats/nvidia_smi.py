"""What `nvidia-smi --query-gpu --format=csv` prints."""

from harness.importers.log import Format
from harness.importers.plain_table import has_fields, read

FORMAT = Format(
    "nvidia-smi",
    lambda head: has_fields(head, "timestamp", "power.draw"),
    read,
    total="power_draw_w",
    site="gpu",
)
