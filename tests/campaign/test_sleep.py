"""The controller sleeps for an hour: `CLOCK_BOOTTIME` moves on, and `CLOCK_MONOTONIC` does not."""

import os
import subprocess
import time

import numpy as np
import pytest

import harness as api
from harness.core import suspend
from harness.core.journal import Gap, Phase, RunEnd, RunStart, SessionStart, Stream
from tests.metering import rows
from tests.support import HARNESS
from tests.testbed import journal, meter_tables, wait_until, workload

pytestmark = [pytest.mark.system, pytest.mark.aside]
HOUR_NS = 3600 * 10**9
WATTS = 100

# Every Python process of the test loads this. The hour passes when the file `slept` appears.
CLOCKS = """
import os, time
real_ns = time.clock_gettime_ns
def clock_gettime_ns(clock):
    slept = clock == time.CLOCK_BOOTTIME and os.path.exists(os.environ["SLEPT"])
    return real_ns(clock) + 3600 * 10**9 * slept
time.clock_gettime_ns = clock_gettime_ns
"""
# The meter stays awake, so its counter holds the hour's joules.
COUNTER = f"""
import time
while True:
    print({WATTS} * time.clock_gettime_ns(time.CLOCK_BOOTTIME) / 1e9, flush=True)
    time.sleep(0.1)
"""


def slept_through(folder, arguments, is_time_to_sleep, host=""):
    """Run a command, and let the hour pass. Return its result directory and when that was."""
    (folder / "sitecustomize.py").write_text(CLOCKS)
    meter = {
        "name": "m",
        "driver": "command",
        "run": [HARNESS[0], "-c", COUNTER],
        "columns": ["wall_j"],
        "period_s": 0.1,
        "origin": "simulated",
    }
    (folder / "lab.toml").write_text(
        f"{meter_tables([meter])}[campaign]\nrepeat = 1\nwarmup = false\n"
        f'[[node]]\nname = "a"\ntarget = "wall_j"\ncores = 1\nworkdir = "{folder}"\n{host}'
    )
    env = os.environ | {"PYTHONPATH": str(folder), "SLEPT": str(folder / "slept")}
    argv = [*HARNESS, *map(str, arguments), "--out", "out"]
    with subprocess.Popen(argv, cwd=folder, env=env) as process:
        wait_until(is_time_to_sleep, "it is at work")
        monotonic_ns = time.monotonic_ns()
        (folder / "slept").touch()
    assert process.returncode == 0
    [session] = journal(folder / "out", SessionStart)
    return folder / "out", monotonic_ns - session.monotonic_ns + session.t_ns


def require_true_timeline(out, asleep_ns):
    gaps = [gap for gap in journal(out, Gap) if gap.reason == "the controller slept for 3600 s"]
    hours = [gap for gap in gaps if gap.end_ns and gap.end_ns - gap.start_ns >= HOUR_NS]
    assert {gap.stream for gap in hours} == {stream.name for stream in journal(out, Stream)}
    for gap in hours:
        stamps_ns = np.array([row[0] for row in rows(out, gap.stream)])
        after_ns = stamps_ns[stamps_ns > asleep_ns + 10**9]
        assert len(after_ns) > 3 and after_ns.min() >= asleep_ns + HOUR_NS
    # The counter is a clock of its own, which the stamps must keep step with.
    t_ns, joules = np.array(rows(out, "m")).T
    assert np.ptp(t_ns / 1e9 - joules / WATTS) < 5
    samples = api.load(out).samples
    assert samples["power_w"].median() == pytest.approx(WATTS, rel=0.05)
    assert samples["power_w"].max() < 100 * WATTS
    assert not samples["time_s"].between(asleep_ns / 1e9 + 1, asleep_ns / 1e9 + 3599).any()


def test_a_recording_keeps_true_time_and_has_a_gap(tmp_path):
    def has_readings():
        return journal(tmp_path / "out", Stream) and len(rows(tmp_path / "out", "m")) > 10

    require_true_timeline(*slept_through(tmp_path, ["record", "--duration", "6s"], has_readings))


def test_a_campaign_repeats_the_run_that_the_sleep_hit(tmp_path):
    own = workload(tmp_path / "w", f"sleep 2; touch {tmp_path}/working; sleep 2")
    out, asleep_ns = slept_through(
        tmp_path, ["campaign", own, "--lag", 0], (tmp_path / "working").exists, 'host = "local"'
    )
    require_true_timeline(out, asleep_ns)
    hit, repeated = journal(out, RunEnd)
    assert hit.status == "node_lost" and "the controller slept" in hit.text
    start_ns = journal(out, RunStart)[1].t_ns
    phases = [phase for phase in journal(out, Phase) if phase.attempt == repeated.attempt]
    assert all(start_ns <= phase.start_ns < phase.end_ns <= repeated.t_ns for phase in phases)
    [run] = api.load(out).runs.itertuples()
    assert run.status == "ok" and run.energy_j == pytest.approx(WATTS * run.duration_s, rel=0.05)


def test_a_thread_that_is_held_up_between_the_clocks_has_not_slept(monkeypatch):
    awake_ns, real_ns, delays_s = suspend.total_sleep_ns(), time.clock_gettime_ns, [0.2, 0.2]

    def held_up(clock):
        time.sleep(delays_s.pop() if delays_s else 0)
        return real_ns(clock)

    monkeypatch.setattr(time, "clock_gettime_ns", held_up)
    assert suspend.sleep_since_ns(awake_ns) == 0
