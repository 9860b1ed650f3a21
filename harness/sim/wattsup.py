"""A Watts Up? PRO."""

import re
import time

from harness.sim.device import SerialDevice

MAINS_V, POWER_FACTOR = 230.0, 0.95
HEADER = b"#h,-,18,W,V,A,WH,Cost,WH/Mo,Cost/Mo,Wmax,Vmax,Amax,Wmin,Vmin,Amin,PF,DC,PC,Hz,VA;\r\n"


def record(watts: float, energy_j: float) -> bytes:
    """Encode one reading as the meter's `#d` record."""
    apparent_va = watts / POWER_FACTOR
    now = [watts * 10, MAINS_V * 10, apparent_va / MAINS_V * 1000]
    fields = [*now, energy_j // 360, 0, watts * 720, 0, *now, *now]
    fields += [POWER_FACTOR * 100, 0, 0, 500, apparent_va * 10]
    return b"#d,-,18,%b;\r\n" % b",".join(b"%d" % round(field) for field in fields)


class WattsUpEmulator(SerialDevice):
    LAG_S, WINDOW_S = 0.3, 1.0
    FAULTS = (*SerialDevice.FAULTS, "noise")

    def restart(self) -> None:
        self._unread = b""
        self._due_s: float | None = None
        self._period_s, self._energy_j = 1, 0.0

    def receive(self, data: bytes) -> None:
        *commands, self._unread = (self._unread[-256:] + data).split(b";")
        for command in commands:
            if start := re.search(rb"#L,W,3,E,[^,]*,([1-9]\d{0,5})$", command):
                self._period_s = int(start[1])
                self._due_s = time.monotonic() + self._period_s
            elif b"#L," in command:
                self._due_s = None
            elif b"#H,R" in command:
                self.send(HEADER)

    def tick(self, now_s: float) -> float | None:
        while self._due_s is not None and self._due_s <= now_s:
            watts = self.wall_w(self.node, self._due_s)
            self._energy_j += watts * self._period_s
            self.send(record(watts, self._energy_j))
            self._due_s += self._period_s
        return self._due_s
