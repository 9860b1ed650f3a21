"""Kills, rivals, odd paths, and too little disk or memory: told by path, with nothing lost."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import harness
from harness.core.calls import file_errors, hold
from harness.core.files import INTERNAL_FILE, claim_file, replacing, result_directory, to_json
from harness.core.plan import Plan
from harness.core.recording import read_recording
from harness.core.scratch import scratch_folder
from harness.core.writer import Writer, new_header
from harness.models.parallel import parallel_map
from tests.support import ROOT, program

CAFE = os.fsdecode(b"caf\xe9")
ABOUT = {"title": "T", "authors": ["A"], "license": "MIT", "model": "linear"}

# Each takes the folder of inputs, the output, and a progress callback.
OFFLINE = {
    "import": lambda at, out, **more: harness.import_logs(at / f"{CAFE}.csv", out=out, **more),
    "train": lambda at, out, **more: harness.train(at / "r", out, model="linear", **more),
    "predict.csv": lambda at, out, **more: harness.predict(at / "m", at / "r", out=out, **more),
    "p.parquet": lambda at, out, **more: harness.predict(at / "m", at / "r", out=out, **more),
    "show.csv": lambda at, out, **more: harness.summarise([at / "c", at / "r"], csv=out, **more),
    "report.html": lambda at, out, **more: harness.write_report(at / "r", out=out, **more),
    "publish": lambda at, out, **more: harness.publish(at / "r", out=out, **ABOUT, **more),
    "verify": lambda at, out, **more: harness.verify(at / "d", out=out, **more),
    "replay": lambda at, out, **more: harness.tune(replay=at / "v.csv", budget=4, out=out, **more),
    "variant.c": lambda at, out, **more: harness.write_variant("mm", out=out),
}
LIVE = {
    "init": lambda at, out, **more: harness.init_lab(out=out, **more),
    "check": lambda at, out, **more: harness.check(lab="demo", out=out, **more),
    "campaign": lambda at, out, **more: harness.run_campaign("npb", lab="demo", out=out, **more),
    "measure": lambda at, out, **more: harness.measure("true", lab="demo", out=out, **more),
    "record": lambda at, out, **more: harness.record(lab="demo", duration=1, out=out, **more),
    "monitor": lambda at, out, **more: harness.monitor("demo", out=out, **more),
    "tune": lambda at, out, **more: harness.tune(
        "command", command=["echo", "{x}"], settings={"x": [1, 2]}, lab="demo", out=out, **more
    ),
}
WRITERS = OFFLINE | LIVE


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A log, its import, a model, a deposit and more, in a folder with a Latin-1 name."""
    (at := tmp_path_factory.mktemp("inputs") / CAFE).mkdir()
    load = np.repeat(np.arange(15) % 5 * 20.0, 20)
    watts = 50 + load + np.random.default_rng(0).normal(0, 1, len(load))
    log = pd.DataFrame({"time": 1.8e9 + np.arange(len(load)), "power_w": watts, "cpu_pct": load})
    log.to_csv(at / f"{CAFE}.csv", index=False)
    shutil.copy(ROOT / "tests/importers/cases/measured-gflops.csv", at / "v.csv")
    shutil.copytree(ROOT / "tests/formats/2/campaign", at / "c")
    for name, out in (("import", "r"), ("train", "m"), ("publish", "d")):
        OFFLINE[name](at, at / out)
    return at


def no_work(event):
    assert event.note, f"the work began: {event}"


def hidden_in(folder):
    return [path.name for path in folder.rglob(".*")]


@contextmanager
def limited(kind, amount):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (amount, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize("name", OFFLINE)
def test_latin_1_paths_work(inputs, tmp_path, name):
    result = OFFLINE[name](inputs, out := tmp_path / CAFE / f"{CAFE}{name}")
    assert out.exists() and not hidden_in(tmp_path)
    assert json.loads(to_json(result.document()))


def test_a_plan_keeps_a_latin_1_folder_exactly_and_refuses_such_a_command(tmp_path):
    with Writer(tmp_path, new_header("campaign", CAFE, plan=Plan(cwd=f"/{CAFE}"))):
        pass
    header = read_recording(tmp_path).header
    assert (header.title, header.plan.cwd) == ("caf\\xe9", f"/{CAFE}")
    with pytest.raises(harness.ConfigError, match=r"caf\\xe9 is not UTF-8"):
        new_header("campaign", "t", plan=Plan(command=["cat", CAFE]))


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_that_cannot_be_made_is_refused_before_the_work(inputs, tmp_path, name):
    (tmp_path / "file").touch()  # in place of a folder, which stops root too
    with pytest.raises(harness.ConfigError, match=f"{tmp_path}/file"):
        WRITERS[name](inputs, tmp_path / "file" / name, progress=no_work)


@pytest.mark.system
def test_a_read_only_folder_is_refused_before_the_work(inputs, tmp_path):
    script = """
import pathlib, pytest, sys, harness
from tests.cli.test_system_faults import WRITERS, no_work
inputs, folder = map(pathlib.Path, sys.argv[1:])
cases = [(name, folder / name) for name in WRITERS] + [("import", folder), ("measure", folder)]
for name, out in cases:
    with pytest.raises(harness.ConfigError, match=f"^{out}: Read-only file system"):
        WRITERS[name](inputs, out, progress=no_work)
"""
    mounting = f'mount -t tmpfs -o ro none {tmp_path} && exec "$@"'
    prefix = [program("unshare"), "--mount", "--map-root-user", "sh", "-c", mounting, "sh"]
    subprocess.run([*prefix, sys.executable, "-c", script, inputs, tmp_path], cwd=ROOT, check=True)


@pytest.mark.parametrize("name", WRITERS)
def test_a_second_command_on_one_output_is_refused(inputs, tmp_path, name):
    out = tmp_path / name

    @file_errors()
    def first():
        if name == "publish":
            hold(scratch_folder(out))
        elif "." in name or name in ("train", "init"):
            claim_file(out, INTERNAL_FILE)
        else:
            result_directory(out, "")
        with pytest.raises(harness.ConfigError, match=f"another harness is writing to {out}"):
            WRITERS[name](inputs, out, progress=no_work)

    first()
    assert list(tmp_path.iterdir()) == []


def test_two_commands_in_one_second_get_a_default_directory_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    both = file_errors()(lambda: {result_directory(None, "t"), result_directory(None, "t")})
    assert len(both()) == 2


@pytest.mark.parametrize("name", OFFLINE)
def test_a_full_disk_is_told_by_path_and_leaves_nothing(inputs, tmp_path, name):
    out = tmp_path / name
    with pytest.raises(harness.HarnessError) as caught, limited(resource.RLIMIT_FSIZE, 100):
        OFFLINE[name](inputs, out)
    assert os.strerror(errno.EFBIG) in caught.value.problem
    assert "/" in caught.value.problem and ".partial" not in caught.value.problem
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_leaves_the_last_dataset(inputs, tmp_path):
    result = Path(shutil.copytree(inputs / "r", tmp_path / "r"))
    before = {file: file.read_bytes() for file in result.rglob("*.*")}
    with (
        pytest.raises(harness.ConfigError, match=f"^{result}/dataset"),
        limited(resource.RLIMIT_FSIZE, 2000),
    ):
        harness.build_dataset(result, steps="raw")
    assert {file: file.read_bytes() for file in result.rglob("*.*")} == before


KILLED_IMPORT = """
import importlib, os, sys, harness
module, _, name = sys.argv[1].rpartition(".")
setattr(importlib.import_module(module), name, lambda *_, **__: os.kill(os.getpid(), 9))
harness.import_logs(sys.argv[2], out=sys.argv[3])
"""


@pytest.mark.parametrize(
    "where", ["harness.importers.recording.choose_targets", "harness.dataset.build.write_samples"]
)
def test_a_killed_import_does_not_block_the_next(inputs, tmp_path, where):
    out = tmp_path / "r"
    argv = [sys.executable, "-c", KILLED_IMPORT, where, inputs / f"{CAFE}.csv", out]
    assert subprocess.run(argv).returncode == -signal.SIGKILL
    assert hidden_in(tmp_path)
    if (out / "raw").exists():
        (other := tmp_path / "other.csv").write_text("time,power_w\n1800000000,5\n1800000001,6\n")
        with pytest.raises(harness.ConfigError, match="never overwritten"):
            harness.import_logs(other, out=out)
    samples = OFFLINE["import"](inputs, out).dataset.samples
    pd.testing.assert_frame_equal(samples, harness.load(inputs / "r").samples)
    assert not hidden_in(tmp_path)


def test_a_link_in_place_of_a_scratch_folder_is_not_followed(tmp_path):
    with scratch_folder(tmp_path / "a") as work:
        hidden = work.parent
    (kept := tmp_path / "mine/work/kept").mkdir(parents=True)
    hidden.symlink_to(tmp_path / "mine")
    with pytest.raises(harness.ConfigError, match="is a link"), replacing(tmp_path / "a"):
        pass
    assert kept.exists()


def test_a_worker_that_is_killed_is_an_error_with_the_path(tmp_path, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    work = file_errors()(lambda _: parallel_map(signal.raise_signal, [(signal.SIGKILL,)] * 2))
    with pytest.raises(harness.HarnessError, match=f"^{tmp_path}: a worker process was killed"):
        work(tmp_path)


def in_arrow():
    import pyarrow as pa

    pa.allocate_buffer(2**60)


def in_xgboost():
    import xgboost

    rows = xgboost.DMatrix(np.zeros((10**5, 1)), label=np.zeros(10**5))
    with limited(resource.RLIMIT_AS, psutil.Process().memory_info().vms + 2**32):
        xgboost.train({"objective": "multi:softprob", "num_class": 10**6, "nthread": 1}, rows, 1)


@pytest.mark.parametrize("work", [lambda: np.empty(2**58), in_arrow, in_xgboost])
def test_each_librarys_lack_of_memory_is_an_error_with_the_path(tmp_path, work):
    with pytest.raises(harness.HarnessError, match=f"^{tmp_path}: there is too little memory"):
        file_errors()(lambda data: work())(tmp_path)


@pytest.mark.system
def test_a_disk_that_fills_at_any_point_leaves_no_partial_file(inputs, tmp_path):
    script = """
import pathlib, shutil, subprocess, sys, harness, pandas
from tests.cli.test_system_faults import OFFLINE
inputs, disk = map(pathlib.Path, sys.argv[1:])
for kib in (4, 8, 12, 16, 24, 48):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={kib}k", "none", disk], check=True)
    for name in ("import", "verify"):
        try:
            OFFLINE[name](inputs, disk / name)
            assert kib > 16
        except harness.ConfigError as error:
            assert f"{disk / name}" in error.problem and "No space left" in error.problem, error
        assert not list(disk.rglob(".*"))
        for table in disk.rglob("*.parquet"):
            pandas.read_parquet(table)
        shutil.rmtree(disk / name, ignore_errors=True)
"""
    prefix = [program("unshare"), "--mount", "--map-root-user"]
    subprocess.run([*prefix, sys.executable, "-c", script, inputs, tmp_path], cwd=ROOT, check=True)
