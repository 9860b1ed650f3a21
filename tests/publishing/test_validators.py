"""The tools that strangers open a deposit with accept each kind, at their newest releases."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest

import harness as api
from tests.dataset.recordings import T0, Load, channel, write
from tests.publishing import sites
from tests.support import validator

pytestmark = pytest.mark.system

EVERY_ANSWER = """
title = "Züge: #1 \\"quoted\\""
license = "cc0-1.0"
version = "1.0.0"
date = 2026-05-04
keywords = ["power", "power"]
description = "a <b>\\n\\nc"
authors = ["Power Lab", {name = "Doe, Jane", orcid = "0000-0002-1825-0097"}]
source = "https://example.org/data"
"""
READ_RECORDS = """
import json, mlcroissant
dataset = mlcroissant.Dataset("croissant.json")
tables = {table.id: list(dataset.records(table.id)) for table in dataset.metadata.record_sets}
watts = [record["samples/power_w"] for record in tables["samples"]]
print(json.dumps([{name: len(records) for name, records in tables.items()}, watts]))
"""


def campaign(folder):
    return sites.record(folder / "r", repeat=2, one_job=True)


def recording(folder):
    """It has no runs, and so two empty tables and a column of integers that are all missing."""
    rng, load = np.random.default_rng(0), Load()
    for _ in range(20):
        load.add(10, rng.uniform(0, 50))
    stamps_s, watts = load.meter(rng)
    time_s, counters = load.counters(rng)
    odd = {channel("=odd name (%)", "%", 0.25, role="feature"): time_s * 0}
    streams = {"meter": (stamps_s, {channel(): watts}), "counters": (time_s, counters | odd)}
    return write(folder / "r", streams, kind="record")


def imported(folder):
    rng = np.random.default_rng(0)
    busy = np.arange(120) % 40 >= 20
    log = {"time_s": T0 + np.arange(120), "power_w": (90 + 50 * busy + rng.normal(0, 1, 120))}
    log |= {"workload": np.where(busy, "solve", None), "Temp (C)": np.where(busy, 61.5, np.nan)}
    pd.DataFrame(log).to_csv(folder / "log.csv", index=False)
    return api.import_logs([folder / "log.csv"], out=folder / "r").directory


def table(folder):
    frame = sites.readings()
    odd = {"=Fan speed [rpm]": [None, *range(79)], "turbo": [None, *[True] * 79]}
    odd["finished"] = pd.date_range("2026-05-04", periods=80, freq="h")
    frame.assign(**odd).to_parquet(folder / "t.parquet")
    return folder / "t.parquet"


def run(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", [campaign, recording, imported, table])
def test_frictionless_mlcroissant_and_cffconvert_accept_a_deposit(source, tmp_path):
    (about := tmp_path / "about.toml").write_text(EVERY_ANSWER)
    answers = {"about": about} if source in (recording, table) else sites.ABOUT
    out = tmp_path / "out"
    dataset = api.publish(source(tmp_path), out=out, csv=True, no_model=True, **answers).dataset
    assert api.verify(out).passed == ["sums", "schema", "tables"]

    run(out, validator("cffconvert"), "--validate")
    report = json.loads(
        run(out, validator("frictionless"), "validate", "--json", "datapackage.json")
    )
    read = {task["name"]: task["stats"].get("rows") for task in report["tasks"]}
    rows = {name: count for name, count in dataset.metadata.rows.items() if count}
    assert report["valid"] and rows.items() <= read.items()

    # Opening the file validates it, as `mlcroissant validate` does.
    counts, watts = json.loads(run(out, validator("mlcroissant", "python"), "-c", READ_RECORDS))
    assert counts == rows
    assert np.array(watts, float) == pytest.approx(dataset.samples["power_w"], nan_ok=True)
