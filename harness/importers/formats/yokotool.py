"""What yokotool prints of a Yokogawa meter."""

import dataclasses
import re
from collections.abc import Iterator

from harness.importers import plain_table
from harness.importers.log import Format, Log, LogBlock

_YOKOTOOL = {"P": "W", "I": "A", "V": "V", "S": "VA", "Q": "var", "J": "J", "Wh": "Wh"}


def _is_yokotool(head: list[str]) -> bool:
    names = [name.strip() for name in head[0].split(",")]
    return {"T", "P"} <= set(names) and all(re.fullmatch(r"[A-Z][a-z]{0,6}", n) for n in names)


def _yokotool(log: Log) -> Iterator[LogBlock]:
    for block in plain_table.read(log):
        columns = {
            f"{item} [{_YOKOTOOL[item]}]" if item in _YOKOTOOL else item: values
            for item, values in block.columns.items()
        }
        yield dataclasses.replace(block, columns=columns)


FORMAT = Format("yokotool", _is_yokotool, _yokotool, totals=("p_w",), site="wall", meter=True)
