import csv
import json

import numpy as np
import pytest

import harness as api
from harness.core.errors import ConfigError, DataError
from harness.dataset.build import build_dataset
from harness.dataset.options import Options
from tests.dataset.recordings import channel, write
from tests.publishing import sites
from tests.publishing.sites import publish
from tests.support import harness, harness_json


def test_publishing_twice_gives_identical_bytes(deposit, publish_both, tmp_path):
    publish_both(tmp_path / "other name", order=-1, TZ="Asia/Tokyo", OMP_NUM_THREADS="1")
    assert sites.contents(tmp_path / "other name") == sites.contents(deposit)
    assert (tmp_path / "other name.zip").read_bytes() == deposit.with_suffix(".zip").read_bytes()


def test_the_data_sheets_command_gives_the_published_scores(copy):
    readme = (copy / "README.md").read_text()
    command = next(line for line in readme.splitlines() if "    harness train" in line).split()
    again = harness_json(*command[1:], cwd=copy)["scores"]
    assert again == json.loads((copy / "model.json").read_text())["scores"]
    assert again[0]["split"] == "published"
    assert f"| linear | {again[0]['rows']} | {again[0]['mae']:.4g} |" in readme
    samples = api.load(copy).samples
    assert again[0]["rows"] == (samples["split"] == "test").sum()
    assert len(api.load_model(copy).predict(copy)) == len(samples)


def test_runs_stay_apart_and_whole_in_the_split(deposit):
    dataset = api.load(deposit)
    runs, key = dataset.runs, ["source", "workload", "run"]
    assert len(runs) == 2 * 9 * 2 == len(runs.drop_duplicates([*key, "node"]))
    assert set(runs[runs["status"] != "ok"]["split"].isna()) == {True}
    sides = runs.dropna(subset="split").groupby(key)["split"].unique().map(tuple)
    assert sides.value_counts().to_dict() == {("train",): 11, ("test",): 5}
    for table in (dataset.samples, dataset.phases):
        assert table.dropna(subset="split").groupby(key)["split"].unique().map(tuple).equals(sides)


def test_workloads_that_ran_once_are_held_out_whole(tmp_path):
    source = sites.record(tmp_path / "r", repeat=1, workloads=[f"w{n}" for n in range(9)])
    runs = publish([source], tmp_path / "out").dataset.runs
    assert runs.groupby("split")["workload"].nunique().to_dict() == {"train": 6, "test": 2}


def test_the_numbers_are_those_of_the_campaign_with_its_own_options(tmp_path):
    source = sites.record(tmp_path / "r")
    options = Options(steps="tu", lag_s={"quokka-7": 0.4, "quokka-12/wall_w": 0.7})
    own = build_dataset(source, options)
    public = publish([source], tmp_path / "out").dataset
    assert [fit.lag_s for fit in public.metadata.alignment] == [0.4, 0.7]
    for column in ("time_s", "power_w", "cpu_pct", "transient"):
        assert public.samples[column].equals(own.samples[column])
    assert public.runs[["energy_j", "mops"]].equals(own.runs[["energy_j", "mops"]])
    assert "energy_j_per_mops" not in public.runs
    assert set(public.runs["parameter_source"]) == {2}


def test_two_units_never_share_a_column(tmp_path):
    sources = [sites.record(tmp_path / u, day=n, unit=u) for n, u in enumerate(["%", "MHz"])]
    dataset = publish(sources, tmp_path / "out").dataset
    columns = dataset.metadata.columns["samples"]
    assert (columns["cpu_pct"].unit, columns["feature_cpu_pct"].unit) == ("%", "MHz")
    assert set(dataset.samples.dropna(subset="cpu_pct")["source"]) == {"campaign-1"}


def test_users_text_stays_text(deposit):
    for table in ("samples", "runs", "phases"):
        with (deposit / f"csv/{table}.csv").open() as file:
            rows = list(csv.DictReader(file))
        assert len(rows) == api.load(deposit).metadata.rows[table]
        assert "'=1+1" in {row["workload"] for row in rows}
        assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert "=1+1" in set(api.load(deposit).runs["workload"])
    assert "&lt;script>alert(1)" in (readme := (deposit / "README.md").read_text())
    assert "<script" not in readme


def test_every_column_has_a_unit_a_meaning_and_an_origin(deposit):
    resources = json.loads((deposit / "datapackage.json").read_text())["resources"]
    fields = [field for r in resources for field in r.get("schema", {}).get("fields", [])]
    assert all(f["description"] and f["origin"] == "measured" and "unit" in f for f in fields)
    assert {field["unit"] for field in fields if field["name"] == "power_w"} == {"W"}


def test_simulated_data_needs_consent_and_is_named_throughout(tmp_path, campaigns):
    sources = [campaigns[0], sites.record(tmp_path / "r", day=5, origin="simulated")]
    with pytest.raises(ConfigError, match="allow_simulated=True"):
        publish(sources, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["r"]
    dataset = publish(sources, tmp_path / "out", allow_simulated=True).dataset
    for name in ("README.md", "CITATION.cff", "zenodo.json", "croissant.json", "datapackage.json"):
        assert "[SIMULATED" in (tmp_path / "out" / name).read_text()
    assert dataset.metadata.origin == "simulated"
    assert dataset.samples.groupby("source")["origin"].max().tolist() == ["measured", "simulated"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"title": " ", "authors": []}, "give `title` and `authors`"),
        ({"license": None}, "give `license`"),
        ({"license": "cc-by"}, "did you mean 'CC-BY-"),
        ({"authors": [{"name": "Doe", "orcid": "0000-0002-1825-0098"}]}, "not an ORCID"),
        ({"title": object()}, "title"),
        ({"keep": 3}, "`keep`"),
        ({"allow_simulated": "no"}, "`allow_simulated`"),
        ({"model": "linear"}, "no_model=True leaves no use"),
        ({"model": "linaer", "no_model": False}, "did you mean 'linear'"),
    ],
)
def test_nothing_is_invented(campaigns, tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        publish(campaigns, tmp_path / "out", **changes)
    assert not any(tmp_path.iterdir())


def test_nothing_is_overwritten_or_counted_twice(campaigns, deposit, tmp_path):
    first, out = campaigns[0], tmp_path / "out"
    out.mkdir()
    publish([first], out)
    before = sites.contents(tmp_path)
    publish([first], out)
    for occupied in (out, first):
        with pytest.raises(ConfigError, match="never overwritten"):
            publish([first], occupied, title="Another")
    with pytest.raises(ConfigError, match="same recording"):
        publish([first, first], tmp_path / "twice")
    with pytest.raises(DataError, match="a deposit already"):
        publish([deposit], tmp_path / "again")
    assert sites.contents(tmp_path) == before


def test_data_with_no_feature_is_published_without_a_model(tmp_path):
    source = write(tmp_path / "r", {"meter": (np.arange(50), {channel(): np.arange(50) + 99})})
    result = harness("publish", source, "--out", tmp_path / "out", *sites.OPTIONS)
    assert "No model is published" in result.stderr
    assert not (tmp_path / "out/model.json").exists()


def test_the_functions_print_nothing_and_report_their_progress(campaigns, tmp_path, capfd):
    events, out = [], tmp_path / "out"
    options = sites.ABOUT | {"title": "Power of wombat", "model": "linear"}
    published = api.publish(str(campaigns[0]), out=str(out), progress=events.append, **options)
    verified = api.verify(str(published.archive))
    assert verified.ok and verified.sha256 == published.sha256
    assert [note.code for note in published.notes] == ["private_word_in_about"]
    assert "Building the tables" in {event.task for event in events}
    assert f"Deposit: {out}" in str(published) and "Verified: Power of" in str(verified)
    assert capfd.readouterr() == ("", "")
