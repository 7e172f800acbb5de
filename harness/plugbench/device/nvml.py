"""One GPU's clocks, temperature and throttling, from NVML."""

from collections.abc import Callable
from typing import Any

import pynvml

from plugbench.core.result import GpuState

# The clock event reasons that mean throttling; the others are idleness and chosen settings.
_THROTTLING = {
    0x04: "software power cap",
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "hardware power brake",
}


def throttling_in(mask: int) -> list[str]:
    """
    >>> throttling_in(0x01), throttling_in(0x05)
    ([], ['software power cap'])
    """
    return [name for bit, name in _THROTTLING.items() if mask & bit]


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    """None where NVML, or this reading, is not available: containers and MIG hide some."""
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None


class Monitor:
    """Found by UUID, because NVML and CUDA number their devices differently."""

    def __init__(self, uuid: str) -> None:
        _ask(pynvml.nvmlInit)
        self._handle = _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)

    def _read(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return None if self._handle is None else _ask(function, self._handle, *arguments)

    def index(self) -> int | None:
        index: int | None = self._read(pynvml.nvmlDeviceGetIndex)
        return index

    def used_bytes(self) -> int | None:
        memory = self._read(pynvml.nvmlDeviceGetMemoryInfo)
        return None if memory is None else int(memory.used)

    def driver_version(self) -> str | None:
        version: str | None = _ask(pynvml.nvmlSystemGetDriverVersion)
        return version

    def throttle_reasons(self) -> list[str] | None:
        mask = self._read(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if mask is None:  # its name before driver 535
            mask = self._read(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        return None if mask is None else throttling_in(mask)

    def state(self) -> GpuState:
        return GpuState(
            sm_clock_mhz=self._read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=self._read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            temperature_c=self._read(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
            throttle_reasons=self.throttle_reasons(),
        )
