"""`harness record` against emulated devices: PowerMon2 at its limit, and racks of BMCs."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.figures import Figure, timed
from harness.core.journal import Gap, Stream
from harness.core.lab import Lab, Node
from harness.core.recording import read_recording
from harness.meters.driver import configure, secret
from harness.meters.ipmi import GET_POWER_READING
from harness.meters.ipmi_session import IpmiSession
from harness.sim.lab import Simulator

SETTLE_S = 5
RAILS = [{"name": name, "sensor": n} for n, name in enumerate(("cpu", "dimm", "board"))]
FULL_RATE = {"driver": "powermon2", "rails": RAILS, "rate_hz": 1024, "sense_ohm": 0.005}


@dataclass
class Trial:
    cpu_pct: float
    first_pss_mb: float
    last_pss_mb: float
    gaps: int
    readings: int
    lost: int


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def _usage(processes: list[psutil.Process]) -> tuple[float, float, float]:
    cpu_s = sum(sum(process.cpu_times()[:2]) for process in processes)
    return time.monotonic(), cpu_s, sum(p.memory_full_info().pss for p in processes) / 1e6


def trial(lab: Lab, duration_s: int) -> Trial:
    """Record in a process of its own, so that the emulators' cost is not counted."""
    with tempfile.TemporaryDirectory() as scratch, Simulator(lab) as simulator:
        file, out = Path(scratch, "lab.toml"), Path(scratch, "out")
        nodes = [{"name": node.name} for node in lab.nodes]
        file.write_text(f"node = {_toml(nodes)}\nmeter = {_toml(simulator.lab.meters)}\n")
        command = ["-m", "harness", "record", "--lab", file, "--out", out, "--duration", "1d"]
        with psutil.Popen([sys.executable, *command], stderr=subprocess.DEVNULL) as recorder:
            try:
                while not out.exists() and recorder.poll() is None:
                    time.sleep(0.1)
                time.sleep(SETTLE_S)
                processes = [recorder, *recorder.children(recursive=True)]
                first = _usage(processes)
                time.sleep(duration_s - SETTLE_S)
                last, end_ns = _usage(processes), time.time_ns()
                time.sleep(1)
            finally:
                recorder.kill()  # building the dataset is another benchmark's subject
        recording, readings, lost = read_recording(out), 0, 0
        for stream in recording.of(Stream):
            with (out / stream.file).open() as lines:
                stamps = [int(line.partition(",")[0]) for line in list(lines)[1:-1]]
            # The last line is left out, as the kill may have cut it.
            period_ns = stream.channels[0].period_s * 1e9
            due = round((stamps[-1] - stamps[0]) / period_ns) + 1
            silent = max(0, int((end_ns - stamps[-1]) / period_ns) - 2)
            readings, lost = readings + len(stamps), lost + max(0, due - len(stamps)) + silent
        cpu_pct = 100 * (last[1] - first[1]) / (last[0] - first[0])
        return Trial(cpu_pct, first[2], last[2], len(recording.of(Gap)), readings, lost)


def one_meter(table: dict[str, object]) -> Lab:
    return Lab(nodes=[Node(name="n1")], meters=[table])


def rack(count: int, period_s: float) -> Lab:
    names = [f"s{n}" for n in range(count)]
    bmc = {"driver": "ipmi", "period_s": period_s, "power": "none", "sensors": ["cpu_temp_c"]}
    pdu = {"driver": "snmp", "profile": "eaton", "period_s": 5, "window_s": 5}
    pdu |= {"voltage_v": 230, "power_factor": 0.95}
    pdu |= {"outlets": {name: n for n, name in enumerate(names[:19], 1)}}
    meters = [pdu, *(bmc | {"node": name} for name in names)]
    return Lab(nodes=[Node(name=name) for name in names], meters=meters)


def bare_read_cpu_pct(duration_s: float) -> float:
    """The floor: take the same bytes from the port, and do nothing with them."""
    with Simulator(one_meter(FULL_RATE)) as simulator, configure(simulator.lab)[0].open() as meter:
        start_s, start_cpu_s = time.monotonic(), time.thread_time()
        while time.monotonic() - start_s < duration_s:
            time.sleep(0.05)
            meter._port.read(0)
        return 100 * (time.thread_time() - start_cpu_s) / duration_s


def ipmi_requests(count: int) -> Iterator[Figure]:
    from pyghmi.ipmi.command import Command

    with Simulator(one_meter({"driver": "ipmi"})) as simulator:
        bmc = configure(simulator.lab)[0]
        password = secret(bmc.password_env)
        with closing(
            IpmiSession(bmc.host, bmc.port, bmc.user, (password, None), "user", 3)
        ) as ours:
            ours.ask(*GET_POWER_READING)
            ours_s = [timed(lambda: ours.ask(*GET_POWER_READING)) for _ in range(count)]
        usual = Command(bmc.host, bmc.user.encode(), password.encode(), port=bmc.port)
        netfn, command, data = GET_POWER_READING
        usual_s = [
            timed(lambda: usual.raw_command(netfn, command, data=data)) for _ in range(count)
        ]
        usual.ipmi_session.logout()
    for what, pick in (("mean", lambda s: sum(s) / len(s)), ("slowest", max)):
        yield Figure(
            f"IPMI request, {what} of {count}",
            pick(ours_s) * 1e3,
            "ms",
            "pyghmi's Command",
            pick(usual_s) * 1e3,
        )


def measure(quick: bool) -> Iterator[Figure]:
    yield from ipmi_requests(100 if quick else 1000)
    duration_s = 25 if quick else 600
    labs = {
        "PowerMon2 at 3,072 readings a second": one_meter(FULL_RATE),
        "19 BMCs and a PDU": rack(19, 10),
        "200 BMCs and a PDU": rack(200, 10),
        "19 BMCs at 20 times PowerHeat's rate": rack(19, 0.5),
    }
    # They can run side by side: the figures are CPU time, memory and counts.
    with ThreadPoolExecutor(len(labs) + 1) as pool:
        floor = pool.submit(bare_read_cpu_pct, 20)
        trials = list(pool.map(trial, labs.values(), [duration_s] * len(labs)))
    for name, result in zip(labs, trials, strict=True):
        what = f"{name}, {duration_s} s"
        lost, growth_mb = result.lost + result.gaps, result.last_pss_mb - result.first_pss_mb
        yield Figure(f"{what}: lost of {result.readings}", lost, "rows", goal="0", met=not lost)
        if name.startswith("PowerMon2"):
            beside = "reading the port and no more", floor.result()
            cpu_pct = result.cpu_pct
            yield Figure(f"{what}: CPU", cpu_pct, "% of a core", *beside, "under 5", cpu_pct < 5)
        else:
            pss_mb = result.last_pss_mb
            yield Figure(f"{what}: CPU", result.cpu_pct, "% of a core")
            yield Figure(f"{what}: memory (PSS)", pss_mb, "MB", goal="under 500", met=pss_mb < 500)
        yield Figure(f"{what}: memory growth", growth_mb, "MB", goal="flat", met=growth_mb < 5)
