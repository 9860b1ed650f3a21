"""Variant campaigns and live tuning, through the command line."""

import json
import os
import signal
import subprocess

import pytest

import harness
from harness.core.journal import Phase, RunEnd, RunStart
from tests import sysfs
from tests.kernels.building import own_kernel
from tests.kernels.nests import NESTS
from tests.support import HARNESS, harness_json
from tests.support import harness as run_harness
from tests.testbed import journal, wait_until

SHORT = "[campaign]\nmin_run_s = 0.1"
TILED = '[constants]\nN = "size"\n[parameters]\nsize = [40]\ntile = [4, 8]\njam = [1, 2]'


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path):
    plan = harness_json("campaign", "mm", "--sample", 7, "--repeat", 2, "--dry-run", cwd=tmp_path)
    assert (plan["space_size"], plan["measured_runs"]) == (647_360, 14)
    assert len({json.dumps(row | {"run": 0}) for row in plan["runs"]}) == 7
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["campaign", "mm", "--set", "sise=9"], "did you mean 'size'"),
        (["campaign", "mm", "--set", "ti=2", "--set", "ui=8"], "no values of ti, ui"),
        (["campaign", "mm", "--set", "generator=no-such-chill"], "is not a program"),
        (["campaign", "./seidel", "--lab", "demo"], "breaks a dependence on a"),
        (["tune", "mm", "--lab", "demo", "--set", "size=50,60"], "within one problem size"),
    ],
)
def test_bad_usage_stops_before_anything_is_recorded(tmp_path, arguments, message):
    own_kernel(tmp_path / "seidel", NESTS["seidel"], "permute([1, 3, 2])")
    assert message in run_harness(*arguments, status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.system
def test_variants_spread_over_nodes_and_never_run_beside_a_compiler(bed, tmp_path):
    for index in (1, 2):
        original = sysfs.snapshot(sysfs.cpufreq(tmp_path / f"root{index}"))
    sysroot, out = f'sysroot = "{tmp_path}/root{{index}}"', tmp_path / "out"
    lab = bed.lab(tmp_path / "lab.toml", SHORT, sysroot, nodes=["n1", "n2"])
    bed.harness("campaign", "mm", "--sample", 6, "--set", "size=50", "--lab", lab, "--out", out)

    runs = harness.load(out).runs
    assert runs.groupby("node").size().to_dict() == {"n1": 3, "n2": 3}
    assert set(runs["status"]) == {"ok"} and set(runs["generator"]) == {"harness"}
    assert set(runs["freq_mhz"]) <= {1200, 1733, 2300}
    assert (runs["freq_read_back_mhz"] == runs["freq_mhz"]).all()
    assert sysfs.snapshot(tmp_path / "root1") == original
    phases = journal(out, Phase)
    assert {phase.phase for phase in phases if phase.attempt} == {"kernel"}
    built_ns = max(phase.end_ns for phase in phases if phase.phase == "build")
    assert all(phase.start_ns > built_ns for phase in phases if phase.attempt)


@pytest.mark.system
def test_failed_variants_stay_as_rows_and_a_sites_chill_is_recorded(bed, tmp_path):
    folder, out = tmp_path / "mine", tmp_path / "out"
    own_kernel(folder, NESTS["symmetric update"], "tile(0, 1, tile)\nunroll(0, 2, jam)", TILED)
    # In CHiLL's place: it refuses one variant, spoils two, and copies the source for the last.
    (chill := tmp_path / "chill").write_text(
        "#!/bin/sh\ncase $(tail -n 2 $1 | tr -d '\\n') in\n"
        "*4*1\\)) echo 'loop error' >&2; exit 1;;\n"
        "*4*2\\)) sed 's/j <= i/j < i/' kernel.c;;\n"
        "*8*1\\)) echo 'not C';;\n"
        "*) cat kernel.c;;\nesac > variant.c\n"
    )
    chill.chmod(0o755)
    lab = bed.lab(tmp_path / "lab.toml", SHORT, nodes=["n1"])
    options = ["--set", f"generator={chill}", "--lab", lab, "--out", out]
    bed.harness("campaign", folder, *options, status=1)

    runs = harness.load(out).runs.sort_values(["tile", "jam"])
    assert list(runs["status"]) == ["failed", "failed", "failed", "ok"]
    causes = ["loop error", "wrong result", "did not compile"]
    assert all(cause in text for cause, text in zip(causes, runs["message"], strict=False))
    assert runs["runtime_s"].notna().tolist() == [False, False, False, True]
    assert set(runs["generator"]) == {"chill"}


@pytest.mark.system
def test_an_interrupted_campaign_resumes_from_its_stored_plan(bed, tmp_path):
    folder, out = tmp_path / "mine", tmp_path / "out"
    own_kernel(folder, NESTS["symmetric update"], "tile(0, 1, tile)\nunroll(0, 2, jam)", TILED)
    lab = bed.lab(tmp_path / "lab.toml", "[campaign]\nmin_run_s = 1", nodes=["n1"])
    argv = [*bed.inside(), *HARNESS, "campaign", folder, "--lab", lab, "--out", out]
    with subprocess.Popen(["env", "--default-signal", *argv]) as controller:
        try:
            wait_until(lambda: len(journal(out, RunStart)) > 1, "the second variant runs")
            controller.send_signal(signal.SIGINT)
            assert controller.wait(120) == 130
        finally:
            controller.kill()
    (folder / "k.c").unlink()
    resumed = bed.harness("resume", out)

    assert [end.status for end in journal(out, RunEnd)] == ["ok"] * 4
    assert len(set(harness.load(out).runs["workload"])) == 4
    assert "runs are finished" in resumed.stderr


@pytest.mark.system
def test_tuning_for_time_needs_no_meter_and_no_cpufreq(bed, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/proc").symlink_to("/proc")
    node = f'[[node]]\nname = "here"\nhost = "local"\nsysroot = "{tmp_path}/root"'
    (tmp_path / "lab.toml").write_text(f'{SHORT}\n{node}\nworkdir = "{tmp_path}/work"')
    refused = bed.harness("tune", "mm", status=2, cwd=tmp_path)
    assert "--objective runtime_s" in refused.stderr
    options = ["--objective", "runtime_s", "--set", "size=100", "--budget", 6, "--out", "out"]
    result = bed.harness("tune", "mm", *options, "--json", cwd=tmp_path)

    document = json.loads(result.stdout)
    assert document["measurements"] == 6 and document["best"]["runtime_s"] > 0
    assert "freq_mhz" not in document["best"] and "frequency axis was dropped" in result.stderr
    assert f"ti={document['best']['ti']} " in (tmp_path / "out/best.c").read_text()


@pytest.mark.system
def test_energy_is_for_one_call_in_the_search_and_in_the_dataset(bed, tmp_path):
    (tmp_path / "lab.toml").write_text(
        'emulate = true\n[campaign]\nmin_run_s = 2\nsync = "short"\n'
        '[[node]]\nname = "n1"\nhost = "local"\ncores = 1\ntarget = ["cpu_w", "dimm_w"]\n'
        f'workdir = "{tmp_path}/work"\n'
        '[[meter]]\ndriver = "powermon2"\nnode = "n1"\nrate_hz = 16\nsense_ohm = 0.005\n'
        'rails = [{ name = "cpu", sensor = 3 }, { name = "dimm", sensor = 4 }]\n'
    )
    options = ["--set", "size=60", "--budget", 2, "--out", "out"]
    best = json.loads(bed.harness("tune", "stencil", "--json", *options, cwd=tmp_path).stdout)[
        "best"
    ]

    assert best["energy_j"] == pytest.approx(best["power_w"] * best["runtime_s"])
    runs = harness.load(tmp_path / "out").runs
    assert (runs["calls"] > 10).all() and set(runs["origin"]) == {"simulated"}
    for energy, power in (("energy_j", "mean_power_w"), ("cpu_energy_j", "cpu_power_w")):
        assert list(runs[energy]) == pytest.approx(list(runs[power] * runs["runtime_s"]), rel=1e-3)


@pytest.mark.system
def test_a_lost_nodes_variants_are_run_again(bed, tmp_path):
    out = tmp_path / "out"
    lab = bed.lab(tmp_path / "lab.toml", "[campaign]\nmin_run_s = 1", nodes=["n1", "n2"])
    options = ["--sample", "4", "--set", "size=30", "--lab", lab, "--out", out]
    with subprocess.Popen([*bed.inside(), *HARNESS, "campaign", "stencil", *options]) as controller:
        try:
            wait_until(lambda: len(journal(out, RunStart)) > 1, "both nodes are measured")
            os.kill(bed.probe_pid("n2"), signal.SIGKILL)
            assert controller.wait(300) == 0
        finally:
            controller.kill()
    runs = harness.load(out).runs
    assert list(runs["status"]) == ["ok"] * 4 and sorted(runs["index"]) == [0, 1, 2, 3]


@pytest.mark.system
def test_a_winner_with_undefined_behaviour_gives_way(bed, tmp_path):
    source = "void f(double a[N]) { for (int i = 0; i < N; i++) a[i] += 1; }"
    own_kernel(
        tmp_path / "mine", source, "tile(0, 1, t)", "[constants]\nN = 99\n[parameters]\nt = [4, 8]"
    )
    # In CHiLL's place: one variant is slow, and the other overflows an int to no effect.
    (chill := tmp_path / "chill").write_text(
        "#!/bin/sh\ncase $(tail -n 1 $1) in\n"
        "*4*) sed 's/{ for/{ for (volatile int k = 0; k < 999999; k++); for/' kernel.c;;\n"
        "*) sed 's/{ for/{ volatile int k = 2147483647; k++; for/' kernel.c;;\nesac > variant.c\n"
    )
    chill.chmod(0o755)
    lab = bed.lab(tmp_path / "lab.toml", SHORT, nodes=["n1"])
    options = ["--objective", "runtime_s", "--budget", 2, "--set", f"generator={chill}", "--json"]
    result = bed.harness("tune", "./mine", *options, "--lab", lab, "--out", "out", cwd=tmp_path)

    [failed] = [row for row in json.loads(result.stdout)["history"] if row["status"] == "failed"]
    assert failed["t"] == 8 and "second check" in failed["message"]
    assert "999999" in (tmp_path / "out/best.c").read_text()
