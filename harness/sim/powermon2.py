"""A PowerMon2 with firmware 2.2. Its rails are wired as its entry in the lab file says."""

import math
import time

from harness.sim.device import SerialDevice
from harness.sim.world import MachineState

PROMPT, DONE = b"OK\r\n", b"\x20\0\0\0"
RAIL_V = 12.0


def sample(sensor: int, volts: float, amps: float, ohm: float) -> bytes:
    """Encode one rail's reading as the board's 4-byte record."""
    v, i = (min(4095, round(x * 4096)) for x in (volts / 26.52, amps * ohm / 0.10584))
    return bytes((sensor, v >> 4, i >> 4, (v & 15) << 4 | i & 15))


class PowerMon2Emulator(SerialDevice):
    LAG_S = WINDOW_S = 0.0
    FAULTS = ("unplug", "freeze", "noise", "overflow")

    def restart(self) -> None:
        self._rails = {rail["sensor"]: rail for rail in self.spec.table["rails"]}
        self._line = b""
        self._mask = self._period = self._count = 0
        self._zero_s, self._seconds_at_zero = time.monotonic(), 0
        self._running = self._overflowed = False

    def _ticks(self, t_s: float) -> int:
        return math.floor((t_s - self._zero_s) * self.behaviour.tick_hz)

    def receive(self, data: bytes) -> None:
        for byte in data:
            if self._running:
                if byte == ord("d"):
                    self._running = False
                    self.send(DONE + PROMPT)
            elif byte == ord("\n"):
                line, self._line = self._line, b""
                self._obey(line[:1], [int(w) for w in line[1:].split() if w.isdigit()] + [0, 0])
            else:
                self._line = (self._line + bytes([byte]))[:32]

    def _obey(self, command: bytes, numbers: list[int]) -> None:
        reply, first, now_s = b"", numbers[0] & 0xFFFF, time.monotonic()
        if command == b"e":
            self._running, self._overflowed, self._sent = True, False, 0
            self._tick, self._lost = self._ticks(now_s), 0
            self._second = self._tick // 1024
            return
        if command == b"v":
            reply = b"PowerMon\r\n HW v2.0\r\n SW v2.2\r\n"
        elif command == b"m":
            self._mask = first
            reply = b"M=%d\r\n" % first
        elif command == b"s":
            self._period, self._count = first, numbers[1] & 0xFFFFFFFF
            reply = b"S=%d,%d\r\n" % (self._period, self._count)
        elif command == b"t":
            if first:
                self._zero_s, self._seconds_at_zero = now_s, first
            reply = b"T=%d\r\n" % (self._seconds_at_zero + self._ticks(now_s) // 1024)
        self.send(reply + PROMPT)

    def tick(self, now_s: float) -> float | None:
        if not self._running:
            return None
        self._overflowed |= self.fault == "overflow"
        period, now = self._period or 2**16, self._ticks(now_s)
        lost = self.behaviour.lost_ticks if self._mask.bit_count() > 1 else 0
        machine, stream = self.world.machines[self.node], bytearray()
        state, sweep = None, b""
        while self._running:
            due, boundary = self._tick + period + lost, (self._second + 1) * 1024 + self._lost
            if min(due, boundary) > now:
                break
            if boundary < due:
                self._second += 1
                stream += (0x40 << 24 | self._seconds_at_zero + self._second).to_bytes(4)
                continue
            self._tick, self._sent, self._lost = due, self._sent + 1, self._lost + lost
            t_s = self._zero_s + due / self.behaviour.tick_hz - self.lag_s
            if state is not (state := machine.at(t_s)):
                sweep = self._sweep(state)
            stream += sweep
            self._running = self._sent != self._count
        if self._overflowed:
            stream[::4] = bytes(head | 0x80 for head in stream[::4])
        self.send(bytes(stream) + (b"" if self._running else DONE + PROMPT))
        # Fast sweeps go out in batches, as they do through the USB bridge.
        return max(self._zero_s + (self._tick + period) / self.behaviour.tick_hz, now_s + 0.05)

    def _sweep(self, state: MachineState) -> bytes:
        sites = {sensor: rail["site"] or rail["name"] for sensor, rail in self._rails.items()}
        parts = {"cpu": state.cpu_w, "dimm": state.dimm_w}
        others = sum(site not in parts for site in sites.values())
        records = []
        for sensor in (n for n in range(8) if self._mask >> n & 1):
            rail = self._rails.get(sensor)
            if rail is None:
                records.append(bytes((sensor, 0, 0, 0)))
                continue
            watts = self.behaviour.gain * (parts.get(sites[sensor]) or state.board_w / others)
            ohm = rail["sense_ohm"] or self.spec.table["sense_ohm"] or 0.005
            records.append(sample(sensor, RAIL_V, watts / RAIL_V, ohm))
        return b"".join(records)
