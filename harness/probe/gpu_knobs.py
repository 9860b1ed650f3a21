"""The clocks and the power limit of NVIDIA GPUs, through NVML."""

import ctypes
from typing import List, Optional

from .settings import Ledger

GRAPHICS, MEMORY = 0, 2
NO_PERMISSION = 4


class Gpus:
    """Every GPU of the node gets the same settings."""

    def __init__(self, library: str) -> None:
        self._library = library
        self._api: Optional[ctypes.CDLL] = None

    def _call(self, name: str, *arguments: object) -> None:
        if self._api is None:
            try:
                self._api = ctypes.CDLL(self._library)
            except OSError:
                raise OSError("it has no NVIDIA driver, so no GPU can be set") from None
            self._call("Init_v2")
        function = getattr(self._api, "nvml" + name, None)
        code = function(*arguments) if function else -1
        if code:
            why = "only root may set a GPU" if code == NO_PERMISSION else "error %d" % code
            raise OSError("NVML refused %s: %s" % (name, why))

    def _number(self, name: str, *arguments: object) -> int:
        result = ctypes.c_uint()
        self._call(name, *arguments, ctypes.byref(result))
        return result.value

    def _device(self, index: int) -> ctypes.c_void_p:
        device = ctypes.c_void_p()
        self._call("DeviceGetHandleByIndex_v2", index, ctypes.byref(device))
        return device

    def _indices(self) -> range:
        count = self._number("DeviceGetCount_v2")
        if not count:
            raise OSError("it has no GPU to set")
        return range(count)

    def _clocks(self, index: int) -> List[int]:
        device = self._device(index)
        return [self._number("DeviceGetApplicationsClock", device, c) for c in (MEMORY, GRAPHICS)]

    def _limit_mw(self, index: int) -> int:
        return self._number("DeviceGetPowerManagementLimit", self._device(index))

    def put_clocks(self, index: int, memory_mhz: int, graphics_mhz: int) -> None:
        """Set one GPU's application clocks, which unlike locked clocks can be read back."""
        wanted = [memory_mhz, graphics_mhz]
        if self._clocks(index) != wanted:
            self._call("DeviceSetApplicationsClocks", self._device(index), *wanted)
        if self._clocks(index) != wanted:
            raise OSError("GPU %d did not take the clocks %s MHz" % (index, wanted))

    def put_limit(self, index: int, limit_mw: int) -> None:
        """Set one GPU's power limit, and read it back."""
        if self._limit_mw(index) != limit_mw:
            self._call("DeviceSetPowerManagementLimit", self._device(index), limit_mw)
        if self._limit_mw(index) != limit_mw:
            raise OSError("GPU %d did not take the limit %d W" % (index, limit_mw // 1000))

    def set_clocks(self, ledger: Ledger, memory_mhz: int, graphics_mhz: int) -> None:
        """Set every GPU's clocks. One that is 0 stays as it is."""
        for index in self._indices():
            was = self._clocks(index)
            ledger.note([["gpu_clocks", index, *was]])
            self.put_clocks(index, memory_mhz or was[0], graphics_mhz or was[1])

    def set_limit(self, ledger: Ledger, watts: int) -> None:
        """Set every GPU's power limit."""
        for index in self._indices():
            ledger.note([["gpu_limit", index, self._limit_mw(index)]])
            self.put_limit(index, 1000 * watts)
