import json
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import harness as api
from harness import verify
from harness.core.errors import ConfigError, DataError
from harness.publishing import seal
from tests.publishing import sites
from tests.support import harness_json


def flipped(content, place, bits=1):
    return content[:place] + bytes([content[place] ^ bits]) + content[place + 1 :]


def rewrite(folder, name, change):
    table = pq.read_table(file := folder / "dataset/samples.parquet")
    column = pa.array(change(table[name].to_numpy()), table[name].type, from_pandas=True)
    pq.write_table(table.set_column(table.column_names.index(name), name, column), file)
    sites.reseal(folder)


def edit(folder, name, old, new):
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new, 1))
    sites.reseal(folder)


def test_the_archive_verifies_and_gives_the_tables_again(deposit, tmp_path):
    found = harness_json("verify", f"{deposit}.zip", "--retrain", "--out", tmp_path / "rebuilt")
    assert found["ok"] and found["passed"] == ["sums", "schema", "tables", "model"]
    assert api.load(tmp_path / "rebuilt").samples.equals(api.load(deposit).samples)
    with pytest.raises(ConfigError, match="must not change"):
        verify(deposit, out=deposit / "rebuilt")


def test_one_changed_byte_in_any_file_is_caught(copy):
    rng = np.random.default_rng(0)
    for name, content in sites.contents(copy).items():
        places = [0, rng.integers(len(content)), len(content) - 1]
        for place in [*places, *range(200)] if name == "SHA256SUMS" else places:
            (copy / name).write_bytes(flipped(content, place, 1 << place % 8))
            problems = verify(copy).problems
            assert problems == [f"{name} has changed"] or (name == "SHA256SUMS" and problems)
        (copy / name).write_bytes(content)


def test_one_changed_byte_in_the_archive_is_caught(deposit, tmp_path):
    content = deposit.with_suffix(".zip").read_bytes()
    for place in [*range(60), *range(60, len(content), 9973), *range(-200, -1), len(content) - 1]:
        (tmp_path / "a.zip").write_bytes(flipped(content, place))
        assert verify(tmp_path / "a.zip").problems, place


def test_added_and_removed_files_are_caught(copy):
    for name, content in sites.contents(copy).items():
        (copy / name).unlink()
        assert verify(copy).problems == [f"{name} is missing"]
        (copy / name).write_bytes(content)
    (copy / "dataset/.more").touch()
    (copy / "report.html").touch()
    found = harness_json("verify", copy, status=1)
    assert found["problems"] == ["dataset/.more was added"]
    assert "report.html is not part" in found["notes"][0]


def test_rounding_on_another_machine_is_tolerated(copy):
    shutil.rmtree(copy / "csv")
    sums = {name: value for name, value in seal.read_sums(copy).items() if "csv/" not in name}
    seal.write_sums(copy, sums)
    package = json.loads((copy / "datapackage.json").read_text())
    package["resources"] = [r for r in package["resources"] if r["path"] in sums]
    (copy / "datapackage.json").write_text(json.dumps(package))
    rewrite(copy, "cpu_pct", lambda values: values * (1 + 1e-12))
    rewrite(copy, "time_s", lambda values: np.nextafter(values, 0))
    assert verify(copy).problems == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("power_w", lambda values: values + 0.01 * (np.arange(len(values)) == 7)),
        ("time_s", lambda values: values + 0.001),
        ("split", lambda values: np.where(values == "test", "train", values)),
    ],
)
def test_a_doctored_table_is_caught_though_its_sums_fit(copy, name, change):
    rewrite(copy, name, change)
    verdict = verify(copy)
    assert verdict.passed == ["sums", "schema"] and f"has {name} = " in verdict.problems[0]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("datapackage.json", '"unit": "W"', '"unit": "kW"', "does not have the columns"),
        ("deposit.json", '"measured"', '"imported"', "calls measured data imported"),
        ("dataset/dataset.json", '"lag_s": 0', '"lag_s": 1', "lags or windows"),
        ("csv/runs.csv", "failed", "ok", "not the same table"),
        ("sources/campaign-1/journal.jsonl", '"raw/', '"../../../', "outside the result"),
    ],
)
def test_doctored_metadata_is_caught(copy, name, old, new, message):
    edit(copy, name, old, new)
    assert message in verify(copy).problems[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"format": 1', '"format": 99', "upgrade"), ('"campaign-1"', '"../campaign-1"', "damaged")],
)
def test_a_manifest_that_cannot_be_followed_is_refused(copy, old, new, message):
    edit(copy, "deposit.json", old, new)
    with pytest.raises(DataError, match=message):
        verify(copy)


def test_links_and_outside_paths_are_not_followed(copy, tmp_path):
    with (copy / "SHA256SUMS").open("a") as sums:
        sums.write(f"{'0' * 64}  ../outside\n")
    assert "SHA256SUMS is damaged" in verify(copy).problems[0]
    (copy / "README.md").rename(tmp_path / "outside")
    (copy / "README.md").symlink_to(tmp_path / "outside")
    assert "is a link" in verify(copy).problems[0]


def test_a_hostile_archive_is_refused(tmp_path):
    def archive(name, content=b"x"):
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as packed:
            packed.writestr(name, content)
        return tmp_path / "a.zip"

    link = zipfile.ZipInfo("d/link")
    link.external_attr = 0o120777 << 16
    for name in ("d/../../escaped", f"d/{tmp_path}/escaped", link):
        assert "as no deposit does" in verify(archive(name)).problems[0]
    assert not (tmp_path / "escaped").exists()
    with pytest.raises(DataError, match="100 times its size"):
        verify(archive("d/large", bytes(seal.SMALL_BYTES + 1)))


def test_an_archive_that_was_packed_anew_still_verifies(copy, tmp_path):
    verdict = verify(tmp_path / shutil.make_archive(tmp_path / "again", "zip", copy))
    assert not verdict.problems and "packed anew" in verdict.notes[0].text


def test_a_result_directory_is_not_a_deposit(campaigns):
    with pytest.raises(DataError, match="is not a deposit"):
        verify(campaigns[0])
