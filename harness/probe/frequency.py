"""Pinning the processor's frequency through cpufreq, and choosing its governor."""

import os
import time
from typing import Dict, List, Optional, Tuple

from .discovery import Discovery, text
from .settings import Ledger, write
from .sysfs import CPUS

# A table such as 1600000, 1733000... is asked for as 1.6 and 1.73 GHz.
TOLERANCE = 0.01
# These drivers list no frequencies. They round a request down to a step, and read back the request.
STEPPED_DRIVERS, STEP_KHZ = ("intel_pstate", "intel_cpufreq"), 100000


class Frequency:
    def __init__(self, search: Discovery, ledger: Ledger) -> None:
        policies = search.entries(CPUS + "/cpufreq", r"policy\d+")
        self._policies = [policy for policy in policies if text(policy, "scaling_governor")]
        self._ledger = ledger
        # Each switch, and the text that turns boost on.
        switches = (("intel_pstate/no_turbo", "0"), ("cpufreq/boost", "1"))
        found = [(search.path(CPUS, name), on) for name, on in switches]
        self._boost = next((switch for switch in found if text(switch[0])), None)

    def describe(self) -> Optional[Dict[str, object]]:
        if not self._policies:
            return None
        first = self._policies[0]
        return {
            "driver": text(first, "scaling_driver"),
            "governor": text(first, "scaling_governor"),
            "min_khz": max(int(text(p, "cpuinfo_min_freq")) for p in self._policies),
            "max_khz": min(int(text(p, "cpuinfo_max_freq")) for p in self._policies),
            "steps_khz": _steps_khz(first),
            "boost": text(self._boost[0]) == self._boost[1] if self._boost else None,
            "writable": os.access(first + "/scaling_max_freq", os.W_OK),
        }

    def set(self, khz: Optional[int], boost: Optional[bool]) -> Optional[int]:
        """Apply both settings. Return the frequency read back."""
        if khz is None and boost is None:
            return None
        if self._boost:
            # A pinned frequency means nothing while the processor may boost past it.
            path, on = self._boost
            self._ledger.set_files({path: on if boost else "10"[int(on)]})
        if khz is None:
            return None
        self._write_down()
        return min(self._pin(policy, khz) for policy in self._policies)

    def set_governor(self, name: str) -> None:
        """Give every core this governor."""
        if not self._policies:
            raise OSError("it has no cpufreq, so no governor can be set")
        self._write_down()
        for policy in self._policies:
            offered = text(policy, "scaling_available_governors").split()
            if name not in offered:
                raise OSError("it has no governor %s, but %s" % (name, ", ".join(offered)))
        self._ledger.set_files({policy + "/scaling_governor": name for policy in self._policies})

    def _pin(self, policy: str, khz: int) -> int:
        steps = _steps_khz(policy)
        step = min(steps, key=lambda s: abs(s - khz)) if steps else khz
        # Where the hardware chooses the frequency, `userspace` alone would set only a floor.
        _limit(policy, str(step), str(step))
        read_back = ["scaling_min_freq", "scaling_max_freq"]
        if "userspace" in text(policy, "scaling_available_governors").split():
            write(policy + "/scaling_governor", "userspace")
            write(policy + "/scaling_setspeed", str(step))
            read_back.append("scaling_setspeed")
        for name in read_back:
            found = _settled(os.path.join(policy, name), khz)
        return found

    def _write_down(self) -> None:
        names = ("scaling_governor", "scaling_min_freq", "scaling_max_freq", "scaling_setspeed")
        self._ledger.note([["policy", p, *(text(p, n) for n in names)] for p in self._policies])


def restore_policy(policy: str, governor: str, low: str, high: str, speed: str) -> None:
    """Put back what was written down of one policy."""
    was = [text(policy, "scaling_" + name) for name in ("governor", "min_freq", "max_freq")]
    if was == [governor, low, high] and governor != "userspace":
        return  # also where this user could never change it
    _limit(policy, low, high)
    write(policy + "/scaling_governor", governor)
    if governor == "userspace":
        write(policy + "/scaling_setspeed", speed)


def _steps_khz(policy: str) -> List[int]:
    """Return the frequencies that a policy can hold; none if it can hold any."""
    if text(policy, "scaling_driver") in STEPPED_DRIVERS:
        low, high = (int(text(policy, "cpuinfo_%s_freq" % end)) for end in ("min", "max"))
        return list(range(low + -low % STEP_KHZ, high + 1, STEP_KHZ))
    return sorted(map(int, text(policy, "scaling_available_frequencies").split()))


def _settled(path: str, khz: int) -> int:
    """Read a setting back. Since Linux 5.4 a new limit takes effect a moment after the write."""
    for _ in range(50):
        found = text(path)
        if found.isdigit() and abs(int(found) - khz) <= TOLERANCE * khz:
            return int(found)
        time.sleep(0.01)
    raise OSError("asked for %d kHz, but %s reads %s" % (khz, path, found))


def _limit(policy: str, low: str, high: str) -> None:
    writes: List[Tuple[str, str]] = [("scaling_min_freq", low), ("scaling_max_freq", high)]
    if int(low) > int(text(policy, "scaling_max_freq")):  # older kernels refuse min above max
        writes.reverse()
    for name, value in writes:
        write(os.path.join(policy, name), value)
