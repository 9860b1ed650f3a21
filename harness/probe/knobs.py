"""All the settings of a node that a run can ask for."""

import os
from typing import Callable, Dict, Optional, Union

from .discovery import Discovery, text
from .frequency import TOLERANCE, Frequency, restore_policy
from .gpu_knobs import Gpus
from .settings import Ledger
from .sysfs import CPUS


class Knobs:
    """Sets a node's knobs, and restores them. `run` carries out a teardown step that is owed."""

    def __init__(
        self,
        search: Discovery,
        workdir: str,
        run: Callable[..., object],
        library: str = "libnvidia-ml.so.1",
    ) -> None:
        self._search, self._gpus = search, Gpus(library)
        actions: Dict[str, Callable[..., object]] = {
            "policy": restore_policy,
            "gpu_clocks": self._gpus.put_clocks,
            "gpu_limit": self._gpus.put_limit,
            "teardown": run,
        }
        self.ledger = Ledger(workdir, actions)
        self.frequency = Frequency(search, self.ledger)

    def set(
        self,
        khz: Optional[int],
        boost: Optional[bool] = None,
        others: Optional[Dict[str, Union[int, str]]] = None,
    ) -> Optional[int]:
        """Apply these settings to the original state. Return the frequency read back."""
        self.ledger.restore()
        others = others or {}
        if "governor" in others:
            self.frequency.set_governor(str(others["governor"]))
        if "power_cap_w" in others:
            self._cap_packages(int(others["power_cap_w"]))
        if "uncore_freq_mhz" in others:
            self._pin_uncore(1000 * int(others["uncore_freq_mhz"]))
        if "cstate" in others:
            self._limit_sleep(str(others["cstate"]))
        if "gpu_power_cap_w" in others:
            self._gpus.set_limit(self.ledger, int(others["gpu_power_cap_w"]))
        clocks_mhz = [int(others.get(name, 0)) for name in ("gpu_mem_freq_mhz", "gpu_freq_mhz")]
        if any(clocks_mhz):
            self._gpus.set_clocks(self.ledger, *clocks_mhz)
        return self.frequency.set(khz, boost)

    def _cap_packages(self, watts: int) -> None:
        """Set both of each package's limits, since the short one would let a brief run past."""
        zones = self._search.entries("sys/class/powercap", r"intel-rapl:\d+")
        packages = [zone for zone in zones if text(zone, "name").startswith("package")]
        values = {}
        for zone in packages:
            for path in self._search.entries(zone, r"constraint_\d+_power_limit_uw"):
                if text(path.replace("power_limit_uw", "name")) != "peak_power":
                    values[path] = str(watts * 10**6)
        if not values:
            raise OSError("it has no RAPL power limit to set")
        values.update((zone + "/enabled", "1") for zone in packages if text(zone, "enabled"))
        self.ledger.set_files(values, TOLERANCE)

    def _pin_uncore(self, khz: int) -> None:
        folder = CPUS + "/intel_uncore_frequency"
        domains = self._search.entries(folder, r"package_\d+_die_\d+")
        if not domains:
            raise OSError("it has no uncore frequency to set; load intel_uncore_frequency")
        values: Dict[str, str] = {}
        for domain in domains:
            low, high = (int(text(domain, "initial_%s_freq_khz" % end)) for end in ("min", "max"))
            if not low <= khz <= high:
                raise OSError("its uncore offers %d to %d MHz" % (low // 1000, high // 1000))
            # The kernel refuses a minimum above the maximum.
            ends = ("max", "min") if khz > int(text(domain, "max_freq_khz")) else ("min", "max")
            values.update((os.path.join(domain, end + "_freq_khz"), str(khz)) for end in ends)
        self.ledger.set_files(values, TOLERANCE)

    def _limit_sleep(self, deepest: str) -> None:
        values = {}
        for cpu in self._search.entries(CPUS, r"cpu\d+"):
            found = self._search.entries(cpu + "/cpuidle", r"state\d+")
            states = sorted(found, key=lambda state: int(state.rpartition("state")[2]))
            names = [text(state, "name").upper() for state in states]
            if names and deepest.upper() not in names:
                raise OSError("it has no idle state %s, but %s" % (deepest, ", ".join(names)))
            for depth, state in enumerate(states):
                values[state + "/disable"] = str(int(depth > names.index(deepest.upper())))
        if not values:
            raise OSError("it has no idle states to set")
        self.ledger.set_files(values)
