"""Telling which tool wrote a log."""

import re
from pathlib import Path

from harness.importers import plain_table
from harness.importers.formats import (
    influxdb,
    ipmitool,
    json_records,
    kwollect,
    mllog,
    nvidia_smi,
    perf,
    pmt,
    ptdaemon,
    sadf,
    turbostat,
    wattsup,
    yokotool,
)
from harness.importers.log import Format
from harness.tables import text

FORMATS = (
    ptdaemon.FORMAT,
    mllog.FORMAT,
    wattsup.FORMAT,
    yokotool.FORMAT,
    ipmitool.FORMAT,
    turbostat.FORMAT,
    pmt.FORMAT,
    perf.FORMAT,
    sadf.FORMAT,
    influxdb.FORMAT,
    nvidia_smi.FORMAT,
    kwollect.FORMAT,
)
"""The first that recognises a file reads it."""


def recognise(path: Path) -> Format:
    """Return a file's format, by its content. One that no tool claims is a plain table."""
    if text.is_parquet(path):
        return plain_table.PLAIN
    if re.match(rb'\s*(\[\s*)?\{\s*"', text.start(path, 100)):
        return json_records.FORMAT
    head = text.head(path)
    return next((form for form in FORMATS if form.recognises(head)), plain_table.PLAIN)
