"""No command replaces raw data or a file that it did not write, and `| head` costs no file."""

import os
import shutil
import stat
import subprocess

import pandas as pd
import pytest
from click.testing import CliRunner

import harness as api
from harness.cli.main import main
from harness.core.errors import ConfigError
from harness.core.files import replacing
from harness.core.writer import Writer, new_header
from tests.support import HARNESS, harness
from tests.testbed import workload

LOCAL = '[campaign]\nrepeat = 1\nwarmup = false\n[[node]]\nname = "a"\nhost = "local"\n'
ABOUT = ["--title", "T", "--author", "A", "--license", "CC-BY-4.0", "--model", "linear"]
WRITERS = {
    "train": ["train", "r", "--model", "linear", "--no-evaluate", "--out"],
    "predict": ["predict", "m.json", "r", "--out"],
    "daily": ["predict", "m.json", "r", "--daily"],
    "report": ["report", "r", "--out"],
}


def invoke(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overwriting")
    rows = "".join(f"{1800000000 + i},{i * 7 % 100},{100 + i * 7 % 100}\n" for i in range(200))
    (folder / "meter.csv").write_text("time_s,cpu_pct,power_w\n" + rows)
    invoke("import", folder / "meter.csv", "--out", folder / "r")
    api.train(folder / "r", folder / "m.json", model="linear", evaluate=False)
    return folder


@pytest.fixture(autouse=True)
def here(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {
        path: path.read_bytes() if path.is_file() else stat.S_IFMT(path.lstat().st_mode)
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize("command", ["train", "predict", "daily"])
@pytest.mark.parametrize(
    ("out", "words"),
    [
        ("r/raw/1-meter.csv", "raw data"),
        ("r/raw/new.csv", "raw data"),
        ("shortcut/1-meter.csv", "raw data"),
        ("r/journal.jsonl", "raw data"),
        ("r/dataset/samples.parquet", "that harness wrote"),
        ("r/dataset/dataset.json", "that harness wrote"),
        ("r/report.html", "that harness wrote"),
        ("meter.csv", "that harness wrote"),
        ("photo.bin", "that harness wrote"),
        ("fifo", "not a regular file"),
        ("link", "is a link"),
        ("shortcut/..", "is a directory"),
    ],
)
def test_out_never_replaces_what_is_not_its_own(tmp_path, command, out, words):
    os.mkfifo("fifo")
    os.symlink("meter.csv", "link")
    os.symlink("r/raw", "shortcut")
    (tmp_path / "photo.bin").write_bytes(bytes(range(256)) * 9)
    before = contents(tmp_path)
    said = invoke(*WRITERS[command], out, status=2)
    assert words in said or "also an input" in said
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "out"),
    [
        ("train", "again.json"),
        ("predict", "again.csv"),
        ("predict", "again.parquet"),
        ("daily", "again.csv"),
        ("daily", "again.parquet"),
        ("report", "again.html"),
    ],
)
def test_a_command_replaces_an_empty_file_and_its_own(tmp_path, command, out):
    (tmp_path / out).touch()
    invoke(*WRITERS[command], out)
    first = (tmp_path / out).stat()
    invoke(*WRITERS[command], out)
    assert first.st_size and (tmp_path / out).stat().st_ino != first.st_ino


def test_estimates_that_the_user_has_added_a_column_to_are_kept():
    invoke(*WRITERS["predict"], "p.csv")
    pd.read_csv("p.csv").assign(remark="mine").to_csv("p.csv", index=False)
    invoke(*WRITERS["predict"], "p.csv", status=2)


def test_python_functions_have_the_same_guard(tmp_path):
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match="raw data"):
        api.train("r", "r/journal.jsonl")
    with pytest.raises(ConfigError, match="not a model"):
        api.load_model("m.json").save("meter.csv")
    with pytest.raises(ConfigError, match="holds a recording"):
        Writer(tmp_path / "r", new_header("record", "second")).__enter__()
    assert contents(tmp_path) == before


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(ConfigError, match="exists"), replacing(tmp_path / "best.c") as scratch:
        scratch.write_text("ours")
        (tmp_path / "best.c").write_text("theirs")
    assert (tmp_path / "best.c").read_text() == "theirs"


def test_the_users_files_in_a_result_directory_are_kept(tmp_path):
    mine = [tmp_path / "r" / name for name in ("report.html", "comparison.json")]
    for file in mine:
        file.write_text("mine")
    assert "not a report" in invoke("report", "r", status=2)
    assert "left as it is" in invoke("dataset", "r")
    assert "does not show these scores" in invoke("compare", "r", "--models", "linear,mean")
    assert [file.read_text() for file in mine] == ["mine", "mine"]


def test_a_deposit_keeps_its_model_and_the_archive_spares_a_fifo():
    invoke("publish", "r", "--out", "d", *ABOUT)
    assert "sealed" in invoke(*WRITERS["train"], "d/model.json", status=2)
    invoke("report", "d")
    invoke("report", "d")
    invoke("verify", "d")
    os.mkfifo("e.zip")
    assert "not a regular file" in invoke("publish", "r", "--out", "e", *ABOUT, status=2)


def into_a_closed_pipe(*arguments):
    reader, writer = os.pipe()
    os.close(reader)
    try:
        argv = [*HARNESS, *map(str, arguments)]
        return subprocess.run(argv, stdout=writer, stderr=writer, timeout=120).returncode
    finally:
        os.close(writer)


def test_a_campaign_into_a_closed_pipe_writes_its_report(tmp_path):
    (tmp_path / "lab.toml").write_text(LOCAL)
    assert into_a_closed_pipe("campaign", workload(tmp_path / "w", "true"), "--out", "c") == 0
    assert (tmp_path / "c/report.html").is_file()


def test_a_rebuild_into_a_closed_pipe_renews_the_report(tmp_path):
    old = (tmp_path / "r/report.html").read_bytes()
    assert into_a_closed_pipe("dataset", "r", "--lag", 3) == 0
    harness("report", "r", "--out", "new.html")
    assert (tmp_path / "r/report.html").read_bytes() == (tmp_path / "new.html").read_bytes() != old


def test_endless_estimates_stop_when_the_pipe_closes():
    table = pd.DataFrame({"cpu_util_pct": range(30), "power_w": [99.0 + i for i in range(30)]})
    api.train(table, "live.json", model="linear", evaluate=False)
    assert into_a_closed_pipe("estimate", "live.json", "--period", 0.05) == 0
