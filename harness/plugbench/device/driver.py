"""Checked calls of the CUDA driver API."""

import ctypes
import functools
from typing import Any

from cuda.bindings import driver as cu

from plugbench.core.errors import DeviceLost, HarnessError

__all__ = ["attribute", "checked", "cu", "elapsed_seconds"]

# Errors that a kernel leaves behind, after which the context is unusable.
_STICKY = {700, 702, 710, 714, 715, 716, 717, 718, 719}
_OUT_OF_MEMORY = 2


def checked(returned: tuple[Any, ...]) -> Any:
    """Takes what a cuda-bindings function returned, and gives its value or raises."""
    status, *values = returned
    if not status:
        return values[0] if len(values) == 1 else values
    if status == _OUT_OF_MEMORY:
        raise MemoryError(status.name)
    raise (DeviceLost if status in _STICKY else HarnessError)(status.name)


def attribute(ordinal: int, name: str) -> int:
    key = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(cu.cuDeviceGetAttribute(key, checked(cu.cuDeviceGet(ordinal)))))


@functools.cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def elapsed_seconds(start: Any, stop: Any) -> float:
    """By the call's first version. cuda-bindings 13 makes that of CUDA 12.8, at which an older
    nsys stops reading its trace."""
    milliseconds, events = ctypes.c_float(), (ctypes.c_void_p(int(one)) for one in (start, stop))
    status = _libcuda().cuEventElapsedTime(ctypes.byref(milliseconds), *events)
    return float(checked((cu.CUresult(status), milliseconds.value))) / 1e3
