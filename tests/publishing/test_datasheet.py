"""What a deposit's README tells a stranger."""

import json

import numpy as np
import pandas as pd
import pytest

import harness as api
from harness.core.errors import ConfigError
from tests.dataset.recordings import T0, channel, write
from tests.publishing import sites
from tests.publishing.sites import publish


def meters(deposit):
    """Return the rows of the table of meters, by channel."""
    section = (deposit / "README.md").read_text().partition("## Meters")[2].partition("## ")[0]
    header, _, *rows = (line[2:-2].split(" | ") for line in section.splitlines() if "|" in line)
    return {row[2].split()[0]: dict(zip(header, row, strict=True)) for row in rows}


@pytest.mark.parametrize(
    ("count", "held", "period"),
    [(300, 5, "5"), (30, 5, "at most 5"), (30, 30, "unknown"), (30, 1, "1")],
)
def test_a_meters_period_is_that_of_its_new_values(tmp_path, count, held, period):
    watts = np.random.default_rng(0).uniform(100, 200, count // held).repeat(held)
    bmc = channel("bmc_w", "W", 1.0, site="bmc")
    source = write(tmp_path / "r", {"bmc": (T0 + np.arange(count), {bmc: watts})}, kind="record")
    publish([source], tmp_path / "out")
    row = meters(tmp_path / "out")["bmc_w"]
    assert (row["Period s"], row["Read every s"], row["Lag s"]) == (period, "1", "-")


@pytest.fixture
def imported(tmp_path):
    """A log with a row each second, in every fifth of which the BMC has a value."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"time": T0 + np.arange(200), "wall_w": rng.uniform(100, 200, 200)})
    log["bmc_w"] = (log["wall_w"] - 9)[::5]
    log.to_csv(tmp_path / "log.csv", index=False)
    return api.import_logs([tmp_path / "log.csv"], out=tmp_path / "r", power="wall_w").directory


def test_imported_data_has_its_own_periods_and_the_authors_account(imported, tmp_path):
    (about := tmp_path / "about.toml").write_text(
        'hardware = "Dell R640"\nmeter = "An LMG450 at the wall"\nsource = "doi:10.1000/182"\n'
        'columns = { bmc_w = "From the iDRAC" }\n'
    )
    publish([imported], out := tmp_path / "out", about=about)
    assert {name: row["Period s"] for name, row in meters(out).items()} == {
        "wall_w": "1",
        "bmc_w": "5",
    }
    readme = (out / "README.md").read_text()
    for text in (
        "Dell R640",
        "An LMG450",
        "Upstream source: doi:10.1000/182",
        "| From the iDRAC |",
    ):
        assert text in readme
    assert "do not state" not in readme
    for name in ("CITATION.cff", "zenodo.json", "croissant.json", "datapackage.json"):
        assert "doi:10.1000/182" in (out / name).read_text()

    about.write_text('columns = { bmc = "From the iDRAC" }')
    with pytest.raises(ConfigError, match="bmc_w"):
        publish([imported], tmp_path / "misspelt", about=about)


def test_what_the_authors_leave_unsaid_is_not_made_up(imported, tmp_path):
    publish([imported], out := tmp_path / "out", description="a <b>\n\nc")
    readme = (out / "README.md").read_text()
    assert "the authors do not state it" in readme and "do not state the meter" in readme
    assert meters(out)["wall_w"]["Meter"] == "-"
    assert "a &lt;b&gt;" in json.loads((out / "zenodo.json").read_text())["description"]
    times = api.load(out).samples.groupby("split")["time_s"]
    assert times.max()["train"] + 2 < times.min()["test"]


def test_no_sentence_has_a_hole_in_it(deposit):
    assert sites.leaks(deposit, ["[withheld]", r"\[withheld"]) == set()
