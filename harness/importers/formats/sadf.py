"""What sysstat's `sadf -d` prints."""

import itertools
import re
from collections.abc import Iterator

from harness.core.errors import DataError
from harness.importers.log import Format, Log, LogBlock, blocks, number
from harness.tables import text

_SADF_ROW = re.compile(r"[^;#]+;\d+;(\d{4}-\d\d-\d\d [\d:]{8}( \w+)?|\d{10});")
# What `sar -u` and `sar -u ALL` print, for a file that has lost its header.
_SAR_CPU = {
    7: "CPU %user %nice %system %iowait %steal %idle",
    11: "CPU %usr %nice %sys %iowait %steal %irq %soft %guest %gnice %idle",
}


def _is_sadf(head: list[str]) -> bool:
    return head[0].startswith("# hostname;interval;timestamp") or bool(_SADF_ROW.match(head[0]))


def _sadf_rows(log: Log) -> Iterator[tuple[tuple[str, ...], str, dict[str, float | None]]]:
    names: tuple[str, ...] = ()
    host = None
    for line in log.lines():
        cells = line.split(";")
        if line.startswith("# hostname"):
            names = tuple(cells[3:])
        elif _SADF_ROW.match(line):
            names = names or tuple(_SAR_CPU.get(len(cells) - 3, "").split())
            if len(names) != len(cells) - 3 or cells[0] != (host := host or cells[0]):
                raise DataError(
                    f"{text.locate(log.path, line)}: this row does not fit the header, or is of "
                    "another host",
                    "keep the `# hostname;...` lines, and one host in a file",
                )
            row = dict(zip(names, cells[3:], strict=True))
            item = ""
            if names[0].isupper():  # CPU, IFACE, DEV...
                item = row.pop(names[0])
                item = "" if item in ("-1", "all") else f"{names[0]}{item} "
            values = {
                item + re.sub(r"^%(.*)", r"\1 [%]", name).replace("/", " per "): number(cell)
                for name, cell in row.items()
            }
            yield names, cells[2], values


def _sadf(log: Log) -> Iterator[LogBlock]:
    for _, section in itertools.groupby(_sadf_rows(log), lambda row: row[0]):
        records = (
            (
                float(stamp) if stamp.isdigit() else stamp,
                {header: value for row in rows for header, value in row[2].items()},
            )
            for stamp, rows in itertools.groupby(section, lambda row: row[1])
        )
        yield from blocks(log.clock("timestamp"), records)


FORMAT = Format("sadf", _is_sadf, _sadf)
