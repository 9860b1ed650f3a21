"""Telling which tool wrote a log."""

import re
from pathlib import Path

from harness.importers import plain_table
from harness.importers.formats import (
    alumet,
    amd_smi,
    codecarbon,
    energibridge,
    energy_scope,
    grafana,
    hwinfo,
    influxdb,
    ipmitool,
    json_records,
    kwollect,
    mllog,
    mojitos,
    nvidia_dmon,
    nvidia_smi,
    pcm,
    perf,
    pmt,
    power_gadget,
    powerapi,
    powerjoular,
    powermetrics,
    powerstat,
    prometheus,
    ptdaemon,
    rocm_smi,
    sadf,
    scaphandre,
    tegrastats,
    turbostat,
    wattsup,
    yokotool,
)
from harness.importers.log import Format
from harness.tables import text

FORMATS = (
    energibridge.FORMAT,
    codecarbon.FORMAT,
    mojitos.FORMAT,
    alumet.FORMAT,
    powerapi.FORMAT,
    powerjoular.FORMAT,
    pcm.FORMAT,
    power_gadget.FORMAT,
    hwinfo.FORMAT,
    nvidia_dmon.FORMAT,
    rocm_smi.FORMAT,
    amd_smi.FORMAT,
    tegrastats.FORMAT,
    powermetrics.FORMAT,
    powerstat.FORMAT,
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
    grafana.FORMAT,
)
"""The first that recognises a file reads it."""
JSON_FORMATS = (
    prometheus.FORMAT,
    scaphandre.FORMAT,
    energy_scope.FORMAT,
    powerapi.JSON_FORMAT,
    json_records.FORMAT,
)
"""These are given a file's start as one line."""


def recognise(path: Path) -> Format:
    """Return a file's format, by its content. One that no tool claims is a plain table."""
    if text.is_parquet(path):
        return plain_table.PLAIN
    if re.match(rb'\s*(\[\s*)?\{\s*"', start := text.start(path, 2**16)):
        return next(form for form in JSON_FORMATS if form.recognises([text.decode(start)]))
    head = text.head(path)
    return next((form for form in FORMATS if form.recognises(head)), plain_table.PLAIN)
