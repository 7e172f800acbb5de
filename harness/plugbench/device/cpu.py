"""The `cpu` device: the same variant sources, over host memory."""

import contextlib
import ctypes
import mmap
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from plugbench.device import abi
from plugbench.device.base import Device
from plugbench.plan import Array


class Cpu(Device):
    def __init__(self, native: ctypes.CDLL | None = None) -> None:
        self._mappings: dict[int, mmap.mmap] = {}
        super().__init__(native or abi.library("cpu"), stream=0)

    def allocate(self, nbytes: int) -> int:
        try:
            mapping = mmap.mmap(-1, max(nbytes, 1), flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise MemoryError(str(error)) from error
        with contextlib.suppress(OSError):  # large pages only save page faults
            mapping.madvise(mmap.MADV_HUGEPAGE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        self._mappings[address] = mapping
        return address

    def release(self, address: int) -> None:
        self._mappings.pop(address).close()

    def free_bytes(self) -> int:
        found = re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
        assert found
        return int(found[1]) * 1024

    def upload(self, address: int, array: Array) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        array = np.empty(nbytes, np.uint8)
        ctypes.memmove(array.ctypes.data, address, nbytes)
        return array

    def synchronize(self) -> None:
        """Host work is done when its call returns."""
