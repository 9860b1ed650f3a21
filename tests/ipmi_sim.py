"""OpenIPMI's `ipmi_sim`: somebody else's BMC, whose sensors read files that a test can write."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.meters.devices import free_port
from tests.support import UNPACKED_ENV, program

USER, PASSWORD = "lab", "s1m-Pa55w0rd"
PASSWORD_ENV = "HARNESS_TEST_BMC_PASSWORD"
CELSIUS, WATTS, RPM = (0x01, 1), (0x0B, 6), (0x04, 18)  # sensor type and unit


@dataclass(frozen=True)
class SimSensor:
    name: str
    kind: tuple[int, int]
    value: int
    step: int = 1
    entity: tuple[int, int] = (7, 1)


USUAL = (SimSensor("CPU Temp", CELSIUS, 41), SimSensor("Sys Power", WATTS, 180, step=2))


@dataclass
class IpmiSim:
    directory: Path
    host: str
    port: int
    sensors: tuple[SimSensor, ...]
    prefix: tuple[str, ...]
    process: subprocess.Popen | None = None

    def table(self, **keys):
        """Return its [[meter]] table. The reader needs PASSWORD in PASSWORD_ENV."""
        login = {"host": self.host, "port": self.port, "user": USER, "password_env": PASSWORD_ENV}
        return {"driver": "ipmi", "origin": "simulated", **login, **keys}

    def set(self, name, value):
        for number, sensor in enumerate(self.sensors, 1):
            if sensor.name == name:
                (scratch := self.directory / "next").write_text(f"{round(value)}\n")
                scratch.replace(self.directory / f"sensor{number}")

    def start(self):
        command = [program("ipmi_sim"), "-c", "lan.conf", "-f", "sim.emu", "-s", "state", "-n"]
        self.process = subprocess.Popen(
            [*self.prefix, *command],
            cwd=self.directory,
            env=os.environ | UNPACKED_ENV,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        deadline_s = time.monotonic() + 30
        while f":{self.port:04X} " not in Path(f"/proc/{self.process.pid}/net/udp").read_text():
            assert self.process.poll() is None and time.monotonic() < deadline_s, "no ipmi_sim"
            time.sleep(0.02)
        time.sleep(0.2)  # until it has read each sensor's file once

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def ipmi_sim(directory, *, host="127.0.0.1", port=None, sensors=USUAL, prefix=(), more_lan=()):
    """Run one. `prefix` must exec its command, as `ip netns exec NAME` does."""
    sim = IpmiSim(
        Path(directory), host, port or free_port(socket.SOCK_DGRAM), tuple(sensors), tuple(prefix)
    )
    (sim.directory / "state").mkdir(parents=True)
    levels = ("callback", "user", "operator", "admin")
    lan = [f"addr {host} {sim.port}", "priv_limit admin", f"guid {'0123456789abcdef' * 2}"]
    lan += more_lan
    lan += [f"allowed_auths_{level} md5" for level in levels]
    user = f'user 2 true "{USER}" "{PASSWORD}" admin 10 md5'
    config = ['name "bmc"', "set_working_mc 0x20", "startlan 1", *lan, "endlan", user, ""]
    (sim.directory / "lan.conf").write_text("\n".join(config))
    script = ["mc_setbmc 0x20", "mc_add 0x20 0 no-device-sdrs 1 1 0 0x9f 0 1"]
    script.append("sel_enable 0x20 100 0x0a")
    for number, sensor in enumerate(sim.sensors, 1):
        (file := sim.directory.resolve() / f"sensor{number}").write_text(f"{sensor.value}\n")
        kind, unit = sensor.kind
        record = bytearray(48)
        record[2:5] = 0x51, 1, 43 + len(sensor.name)
        record[5:14] = 0x20, 0, number, *sensor.entity, 0x67, 0x40, kind, 1
        record[21], record[24], record[34] = unit, sensor.step, 255
        record[47] = 0xC0 | len(sensor.name)
        script += [
            f'sensor_add 0x20 0 {number} {kind} 1 poll 50 file "{file}" div={sensor.step}',
            f"sensor_set_event_support 0x20 0 {number} enable scanning none" + f" {'0' * 15}" * 4,
            "main_sdr_add 0x20 " + " ".join(map(hex, record + sensor.name.encode())),
        ]
    (sim.directory / "sim.emu").write_text("\n".join([*script, "mc_enable 0x20", ""]))
    try:
        sim.start()
        yield sim
    finally:
        if sim.process:
            sim.stop()
