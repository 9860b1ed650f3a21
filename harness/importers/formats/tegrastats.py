"""What `tegrastats` prints on a Jetson. Each rail has its milliwatts, and their running mean."""

import re
from collections.abc import Iterator

from harness.importers.log import Format, Log, LogRecord, blocks

_LINE = re.compile(r"(?:(\d\d-\d\d-\d{4} [\d:.]+) )?RAM (\d+)/\d+MB ")
_FIELDS = {
    "{} [mW]": re.compile(r" (?!RAM|SWAP|IRAM)([A-Z]\w*) (\d+)(?:mW)?/\d+(?:mW)?(?=[ /]|$)"),
    "{} temp [C]": re.compile(r" (\w+)@(\d+(?:\.\d+)?)C"),  # one that is off reads -256
    "{} load [%]": re.compile(r" (EMC|GR3D)(?:_FREQ)? (\d+)%"),
}


def _tegrastats(log: Log) -> Iterator[LogRecord]:
    rows = (row for line in log.lines() if (row := _LINE.match(line)))
    for count, row in enumerate(rows):
        values: dict[str, float | None] = {"RAM used [MiB]": float(row[2])}
        for header, form in _FIELDS.items():
            values |= {header.format(name): float(cell) for name, cell in form.findall(row.string)}
        if cores := re.search(r" CPU \[([^\]]*)\]", row.string):
            loads = [float(load) for load in re.findall(r"(\d+)%", cores[1])]
            values["cpu util [%]"] = sum(loads) / (cores[1].count(",") + 1)
        yield row[1] or count * log.period_s(1.0), values


FORMAT = Format(
    "tegrastats",
    lambda head: any(map(_LINE.match, head[:20])),
    lambda log: blocks(log.clock("time_s", day_first=False), _tegrastats(log)),
    # An AGX has no rail for the whole module. On Orin, VDDQ is a part of VIN_SYS_5V0.
    totals=(
        "(vdd_in|pom_5v_in|vin)_w",
        "(vdd_gpu_soc|vdd_cpu_cv|vin_sys_5v0)_w",
        "(gpu|cpu|soc|cv|vddrq|sys5v)_w",
    ),
    adds=True,
    site="board",
)
