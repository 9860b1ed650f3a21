"""`harness campaign` and `harness resume` on one local node."""

import json
import os
import pty
import subprocess
import sys

import pytest

import harness as api
from harness.core.journal import Phase, RunEnd, Stream
from tests import sysfs
from tests.support import HARNESS, harness, harness_json
from tests.testbed import free_port, journal, workload

LOCAL = '[campaign]\nrepeat = 1\nwarmup = false\n[[node]]\nname = "a"\nhost = "local"\n'


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.toml").write_text(LOCAL)


def test_help_loads_no_heavy_library():
    code = "import sys\nfrom harness.cli.main import main\ntry: main(['--help'])\n"
    code += "finally: print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    )
    assert "click" in loaded
    assert not loaded & {"pandas", "numpy", "fabric", "paramiko", "rich", "msgspec", "scipy"}


def test_recording_loads_no_analysis():
    code = "import sys, harness.cli.campaign, harness.cli.record; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "harness.campaign.runner" in loaded and not {"pandas", "xgboost"} & set(loaded)


@pytest.mark.parametrize(
    ("inventory", "arguments", "status", "words"),
    [
        (LOCAL + 'hots = "x"', ["npb"], 2, "number 1, unknown key 'hots'; did you mean 'host'?"),
        (LOCAL, ["nbp"], 2, "unknown workload 'nbp'; did you mean 'npb'?"),
        (LOCAL, ["npb", "--set", "sise=S"], 2, "did you mean 'size'?"),
        (LOCAL, ["npb", "--set", "freq=1200"], 2, "write it like 1.2GHz"),
        (LOCAL, ["npb", "--set", "freq=1.2GHz"], 1, "cpufreq"),
        (LOCAL, ["npb", "--set", "dir=/absent"], 1, "/absent/cg.A.x"),
        (LOCAL, ["npb", "--repeat", "999999"], 2, "past the limit of 100,000"),
        (LOCAL, ["npb", "--repeat", "often"], 2, "neither a positive number nor `auto`"),
        (LOCAL, ["npb", "--lab", "absent.toml"], 2, "cannot read absent.toml"),
        (LOCAL, ["npb", "--lab", "slurm"], 2, "inside an allocation"),
        (LOCAL, ["npb", "--variables", "page_falts_per_s"], 2, "no node offers 'page_falts_per_s'"),
        (LOCAL, ["command"], 2, "`harness campaign command -- ./my-program`"),
        (
            LOCAL.replace('"local"', f'"127.0.0.1"\nport = {free_port()}'),
            ["npb"],
            1,
            "node a: cannot reach",
        ),
        (
            LOCAL + '[[meter]]\ndriver = "wattsup"\nport = "/dev/ttyABSENT"',
            ["npb"],
            1,
            "/dev/ttyABSENT",
        ),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) and "[" not in value else "",
)
def test_one_short_message_before_anything_runs(tmp_path, inventory, arguments, status, words):
    (tmp_path / "sys").mkdir()
    (tmp_path / "lab.toml").write_text(
        inventory.replace("host =", f'sysroot = "{tmp_path}"\nhost =')
    )
    result = harness("campaign", *arguments, "--json", status=status)
    assert words in result.stderr and len(result.stderr.splitlines()) == 1
    assert words in json.loads(result.stdout)["error"]
    assert not (tmp_path / "results").exists()


def test_the_users_own_program_never_meets_the_demo_lab_unasked(tmp_path):
    (tmp_path / "lab.toml").unlink()
    result = harness("campaign", "command", "--", "true", status=2)
    assert "harness init" in result.stderr and "--lab demo" in result.stderr
    assert "SIMULATED" in harness("campaign", "npb", "--dry-run").stderr


def test_a_plan_is_seeded_shuffled_and_complete():
    def order(seed):
        plan = harness_json(
            "campaign", "npb", "--dry-run", "--repeat", 4, "--warmup", "--seed", seed
        )
        assert plan["measured_runs"] == 20 and plan["duration_s"] > 20 * 20
        return [(run["workload"], run["run"]) for run in plan["runs"]]

    first = order(1)
    assert first == order(1) != order(2)
    assert first[0][1] == 0 and len(set(first)) == 21
    assert [number for _, number in first] == sorted(number for _, number in first)


@pytest.mark.parametrize("name", ["npb", "mm"])
@pytest.mark.parametrize(
    "top, table, problem",
    [
        ("", 'driver = "watsup"', "unknown driver 'watsup'"),
        ("", 'driver = "wattsup"\nport = "/dev/null"\nprot = 1', "prot"),
        ("", 'driver = "wattsup"\nport = "/dev/null"\nnode = "b"', "unknown node 'b'"),
        ("emulate = true\n", 'driver = "wattsup"\nemulator = { lag = 1 }', "lag"),
    ],
)
def test_a_dry_run_refuses_a_wrong_meter(tmp_path, name, top, table, problem):
    (tmp_path / "lab.toml").write_text(f"{top}{LOCAL}[[meter]]\n{table}\n")
    with pytest.raises(api.ConfigError, match=problem):
        api.run_campaign(name, dry_run=True)


def test_failures_are_rows_and_bytes_are_kept(tmp_path):
    script = 'case {how} in raw) printf "\\353" >&2; exit 3;; hang) sleep 600;; mute) ;; '
    script += "*) echo fine;; esac"
    more = 'expect = "fine"\ntimeout_s = 2\n[parameters]\nhow = ["good", "raw", "hang", "mute"]'
    result = harness("campaign", workload(tmp_path / "w", script, more), "--out", "out", status=1)
    runs = api.load("out").runs.set_index("how")
    assert runs["status"].to_dict() == {
        "good": "ok",
        "raw": "failed",
        "hang": "timeout",
        "mute": "failed",
    }
    assert (
        "exit status 3: \ufffd" in result.stderr and "lacks the proof of success" in result.stderr
    )
    [output] = tmp_path.glob("out/raw/output/*raw/*.err")
    assert output.read_bytes() == b"\xeb"
    assert f"Its output: {output.relative_to(tmp_path)}" in result.stdout
    assert (
        "never overwritten" in harness("campaign", tmp_path / "w", "--out", "out", status=2).stderr
    )


def test_a_command_runs_here_and_only_chosen_counters_are_sampled(tmp_path):
    (tmp_path / "model.json").write_text('{"features": ["cpu_util_pct"]}')
    script = 'echo "$1" > seen; echo load > $HARNESS_PHASES; sleep 0.5'
    options = ["--out", "out", "--variables", "model.json"]
    harness("campaign", "command", *options, "--", "sh", "-c", script, "sh", "--a; touch x")
    assert (tmp_path / "seen").read_text() == "--a; touch x\n" and not (tmp_path / "x").exists()
    [stream] = journal(tmp_path / "out", Stream)
    assert [channel.name for channel in stream.channels] == ["cpu_util_pct"]
    assert "load" in [phase.phase for phase in journal(tmp_path / "out", Phase)]


def test_each_phase_is_judged_by_the_results_file_that_it_wrote(tmp_path):
    more = 'each = "k"\noutput = "r.txt"\nexpect = "score"\n'
    more += 'metrics.score = { pattern = "score (.*)" }\n[parameters]\nk = ["1+2", "1+idle"]'
    own = workload(tmp_path / "w", "[ {k} = idle ] || echo score {k} > r.txt", more)
    harness("campaign", own, "--out", "out", status=1)
    runs = api.load("out").runs.set_index("k")
    assert runs["status"].to_dict() == {"1+2": "ok", "1+idle": "failed"}
    assert list(runs.loc["1+2", ["1_score", "2_score"]]) == [1, 2]


def test_the_users_files_in_a_workdir_are_left_alone(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/thesis").write_text("mine")
    (tmp_path / "lab.toml").write_text(f'{LOCAL}workdir = "{tmp_path}"')
    harness("campaign", "command", "--", "true")
    assert (tmp_path / "runs/thesis").read_text() == "mine"


def test_a_frequency_sweep_is_applied_and_undone_even_if_the_workload_fails(tmp_path):
    root = sysfs.cpufreq(tmp_path / "root")
    original = sysfs.snapshot(root)
    (tmp_path / "lab.toml").write_text(LOCAL + f'sysroot = "{root}"')
    speed = f"{root}/{sysfs.CPUS}/cpufreq/policy0/scaling_setspeed"
    own = workload(tmp_path / "w", f"grep 1200000 {speed}")
    assert (
        "it offers 1200, 1733, 2300 MHz"
        in harness("campaign", own, "--set", "freq=2GHz", status=1).stderr
    )
    harness("campaign", own, "--set", "freq=1.2GHz,2300MHz", "--out", "out", status=1)
    runs = api.load("out").runs.set_index("workload")
    assert runs["status"].to_dict() == {"w_1200MHz": "ok", "w_2300MHz": "failed"}
    assert sysfs.snapshot(root) == original


def test_resume_names_what_has_changed_and_repeats_nothing_that_finished(tmp_path):
    own = workload(tmp_path / "w", "true")
    harness("campaign", own, "--out", "out")
    (tmp_path / "lab.toml").write_text(LOCAL + "cores = 1\n")
    assert "node.a.cores was added" in harness("resume", "out", status=2).stderr
    (tmp_path / "lab.toml").write_text(LOCAL)
    (own / "input").write_text("new")
    assert f"workload {own} has changed" in harness("resume", "out", status=2).stderr
    (own / "input").unlink()
    harness("resume", tmp_path / "out", cwd="/")
    assert len(journal(tmp_path / "out", RunEnd)) == 1


@pytest.mark.system
@pytest.mark.aside
def test_repeat_auto_stops_for_the_steady_run_and_goes_on_for_the_unsteady(tmp_path):
    meter = '[[meter]]\ndriver = "wattsup"\n'
    (tmp_path / "lab.toml").write_text("emulate = true\n" + LOCAL + "cores = 1\n" + meter)
    count = tmp_path / "count"
    script = f"if [ {{kind}} = steady ]; then sleep 4; else echo >> {count}; "
    script += f"sleep $((2 + 2 * $(wc -l < {count}))); fi"
    own = workload(tmp_path / "w", script, '[parameters]\nkind = ["steady", "growing"]')
    harness(
        "campaign", own, "--out", "out", "--repeat", "auto", "--max-repeat", 4, "--ci-width", 80
    )
    assert api.load("out").runs.groupby("kind").size().to_dict() == {"steady": 3, "growing": 4}


@pytest.mark.system
def test_a_terminal_gets_a_live_view(tmp_path):
    screen, terminal = pty.openpty()
    argv = [*HARNESS, "campaign", workload(tmp_path / "w", "sleep 1.5")]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(argv, stderr=terminal, stdout=subprocess.DEVNULL, env=env) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):
            while True:
                shown += reader.read(4096)
    assert process.returncode == 0
    assert b"\x1b[" in shown and b"[1/1] w, run 1" in shown and b"left" in shown


def test_list_names_what_is_installed():
    listed = harness_json("list")
    assert {"npb", "dacosta", "mm"} <= {entry["name"] for entry in listed["workloads"]}
    assert all(
        entry["description"]
        for kind in ("workloads", "drivers", "models")
        for entry in listed[kind]
    )
    assert "kernel" in harness_json("list", "npb")["parameters"]
